//! The order in which a filter's `and`s and `or`s are evaluated.
//!
//! These rewrites run after the logical rules, which have to see the tests as they were written.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::compute::and_kleene;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_binary_owned, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr, lit,
};

/// An `and` that evaluates all its tests on all rows.
pub static ALL: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(All(Signature::variadic_any(Volatility::Immutable)).into()));

/// DataFusion's `and` copies out the rows that pass its left side, which costs more than comparing a number in them all.
pub fn compare_at_once(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let columns = filter.input.schema().clone();
    let is_number = |side: &Expr| {
        matches!(side, Expr::Column(_) | Expr::Literal(..))
            && side.get_type(&columns).is_ok_and(|kind| kind.is_primitive())
    };
    let is_cheap = |test: &Expr| matches!(test, Expr::BinaryExpr(BinaryExpr { left, right, .. }) if is_number(left) && is_number(right));
    plan.map_expressions(|condition| {
        let (cheap, rest): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition.clone()).into_iter().partition(is_cheap);
        let joined = (cheap.len() > 1).then(|| conjunction([ALL.call(cheap)].into_iter().chain(rest))).flatten();
        Ok(joined.map_or(Transformed::no(condition), Transformed::yes))
    })
}

/// In `b <> 0 and a / b > 1`, the first test must keep rows from the second. DataFusion only does so in a `case`.
pub fn guard_in_turn(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Filter(_) => plan.map_expressions(|condition| Ok(Transformed::yes(guarded(condition)))),
        other => Ok(Transformed::no(other)),
    }
}

/// A test that is true for the same rows as `condition`, though it may be false where that is NULL.
fn guarded(condition: Expr) -> Expr {
    let can_fail = |test: &Expr| test.exists(|part| Ok(matches!(part, Expr::ScalarFunction(_)))).unwrap_or(true);
    let operator = match &condition {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) if can_fail(&condition) => *op,
        _ => return condition,
    };
    let mut turns: Vec<Expr> = Vec::new();
    for test in split_binary_owned(condition, operator).into_iter().map(guarded) {
        match turns.pop_if(|_| !can_fail(&test)) {
            Some(turn) => turns.push(binary_expr(turn, operator, test)),
            None => turns.push(test),
        }
    }
    let last = turns.pop().unwrap_or_default();
    let settles = |turn: Expr| match operator {
        Operator::And => (Box::new(turn.is_not_true()), Box::new(lit(false))),
        _ => (Box::new(turn), Box::new(lit(true))),
    };
    match turns.into_iter().map(settles).collect::<Vec<_>>() {
        branches if branches.is_empty() => last,
        branches => Expr::Case(Case::new(None, branches, Some(Box::new(last)))),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct All(Signature);

impl ScalarUDFImpl for All {
    fn name(&self) -> &str {
        "all"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let tests = ColumnarValue::values_to_arrays(&call.args)?;
        let all =
            tests[1..].iter().try_fold(tests[0].as_boolean().clone(), |all, test| and_kleene(&all, test.as_boolean()));
        Ok(ColumnarValue::Array(Arc::new(all?)))
    }
}
