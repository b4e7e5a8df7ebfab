//! Comparisons with constants, turned so that a bare column is on the left. Only those prune.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

use super::simplify::truth;

/// Up to this many comparisons are faster than a search of a list.
const SHORT_LIST: usize = 3;

pub fn rewrite(BinaryExpr { left, op, right }: &BinaryExpr, context: &SimplifyContext) -> Result<Option<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) {
        return Ok(None);
    }
    let constant = match (left.as_literal(), right.as_literal()) {
        (None, Some(constant)) => constant,
        (Some(_), None) => return Ok(op.swap().map(|op| binary_expr(*right.clone(), op, *left.clone()))),
        _ => return Ok(None),
    };
    if let (Eq | NotEq, Some(value)) = (op, truth(right)) {
        return Ok(Some(if value == (*op == Eq) { *left.clone() } else { Expr::Not(left.clone()) }));
    }
    if let Some((value, mut constants)) = before_cast(left, &[constant], context) {
        return Ok(Some(binary_expr(value, *op, constants.remove(0))));
    }
    let Expr::ScalarFunction(call) = left.as_ref() else { return Ok(None) };
    if constant.is_null() || left.is_volatile() {
        return Ok(None);
    }
    let PreimageResult::Range { expr, interval } = call.func.preimage(&call.args, right, context)? else {
        return Ok(None);
    };
    let (start, end) = interval.into_bounds();
    Ok(match op {
        Lt => Some(expr.lt(lit(start))),
        LtEq => Some(expr.lt(lit(end))),
        Gt => Some(expr.gt_eq(lit(end))),
        GtEq => Some(expr.gt_eq(lit(start))),
        Eq => Some(expr.clone().gt_eq(lit(start)).and(expr.lt(lit(end)))),
        NotEq => Some(expr.clone().lt(lit(start)).or(expr.gt_eq(lit(end)))),
        _ => None,
    })
}

pub fn rewrite_list(InList { expr, list, negated }: &InList, context: &SimplifyContext) -> Result<Option<Expr>> {
    let Some(constants) = list.iter().map(Expr::as_literal).collect::<Option<Vec<_>>>() else { return Ok(None) };
    if let Some((value, constants)) = before_cast(expr, &constants, context) {
        return Ok(Some(value.in_list(constants, *negated)));
    }
    let has_ranges = |call: &Expr| match (call, list.first()) {
        (Expr::ScalarFunction(call), Some(item)) => {
            matches!(call.func.preimage(&call.args, item, context), Ok(PreimageResult::Range { .. }))
        }
        _ => false,
    };
    let is_cheap = expr.try_as_col().is_some() || (has_ranges(expr) && !expr.is_volatile());
    if list.len() > if is_cheap { SHORT_LIST } else { 1 } {
        return Ok(None);
    }
    let any = disjunction(list.iter().map(|item| Expr::eq(*expr.clone(), item.clone()))).unwrap_or(lit(false));
    Ok(Some(if *negated { Expr::Not(Box::new(any)) } else { any }))
}

/// The operand of a cast, and the constants in its type, if they compare with it just as they did with the cast.
fn before_cast(value: &Expr, constants: &[&ScalarValue], context: &SimplifyContext) -> Option<(Expr, Vec<Expr>)> {
    let Expr::Cast(cast) = value else { return None };
    let (from, to) = (context.get_data_type(&cast.expr).ok()?, cast.field.data_type());
    if !keeps_values_apart(&from, to) {
        return None;
    }
    let narrowed = constants.iter().map(|constant| {
        let narrow = constant.cast_to(&from).ok()?;
        (narrow.cast_to(to).ok()? == **constant).then(|| lit(narrow))
    });
    Some((*cast.expr.clone(), narrowed.collect::<Option<_>>()?))
}

/// Whether a cast keeps the order of values, and gives no two the same result.
fn keeps_values_apart(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Timestamp, Utf8, Utf8View};
    match (from, to) {
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (_, Decimal128(_, scale)) => from.is_integer() && *scale >= 0,
        (Int8 | Int16 | Int32 | Float32, Float64) | (Utf8 | Utf8View, Utf8 | Utf8View) => true,
        (Date32, Timestamp(_, zone)) => zone.as_deref().is_none_or(|zone| zone == "UTC"),
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) => {
            from <= to && from_zone.as_deref().unwrap_or("UTC") == to_zone.as_deref().unwrap_or("UTC")
        }
        _ => from.is_integer() && to.is_integer(),
    }
}
