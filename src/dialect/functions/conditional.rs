//! Functions that choose among their arguments.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions::core;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF};

use super::{BOTH, Binding, Call, DUCKDB, MANY, SNOWFLAKE};
use crate::Result;
use crate::dialect::kernels::arithmetic::Rounding;
use crate::dialect::kernels::{FAIL, FIRST_PRESENT};
use crate::dialect::meaning::compare::compare;
use crate::dialect::meaning::unify::{case, unify, unify_results, unless_null};
use crate::dialect::meaning::{Typed, chain};
use crate::dialect::refusal::unsupported;
use incx_storage::format::Dialect;
use incx_storage::time::Kind;

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "coalesce", 1..=MANY, |call| coalesce(call.args, call.dialect)),
    (BOTH, "ifnull", 2..=2, |call| coalesce(call.args, call.dialect)),
    (SNOWFLAKE, "nvl", 2..=2, |call| coalesce(call.args, call.dialect)),
    (SNOWFLAKE, "zeroifnull", 1..=1, |call| coalesce(vec![call.number(0)?, Typed::literal(0_i8)], call.dialect)),
    (BOTH, "nullif", 2..=2, |call| null_if(call.arg(0), call.arg(1), call.dialect)),
    (SNOWFLAKE, "nullifzero", 1..=1, |call| null_if(call.number(0)?, Typed::literal(0_i8), call.dialect)),
    (SNOWFLAKE, "iff", 3..=3, |call| choose(&call, call.cast(0, &DataType::Boolean)?)),
    (DUCKDB, "if", 3..=3, |call| choose(&call, call.cast(0, &DataType::Boolean)?)),
    (SNOWFLAKE, "nvl2", 3..=3, |call| choose(&call, Typed::boolean(call.arg(0).expr.is_not_null()))),
    (SNOWFLAKE, "decode", 3..=MANY, decode),
    (SNOWFLAKE, "equal_null", 2..=2, |c| compare(c.arg(0), Operator::IsNotDistinctFrom, c.arg(1), c.dialect)),
    (SNOWFLAKE, "regr_valx", 2..=2, |call| if_present(&call, 0, 1)),
    (SNOWFLAKE, "regr_valy", 2..=2, |call| if_present(&call, 1, 0)),
    (SNOWFLAKE, "booland", 2..=2, |call| Ok(chain(truths(&call)?, Operator::And))),
    (SNOWFLAKE, "boolor", 2..=2, |call| Ok(chain(truths(&call)?, Operator::Or))),
    (SNOWFLAKE, "boolxor", 2..=2, |call| Ok(chain(truths(&call)?, Operator::NotEq))),
    (SNOWFLAKE, "boolnot", 1..=1, |call| Ok(Typed::boolean(Expr::Not(Box::new(truths(&call)?.remove(0).expr))))),
    (DUCKDB, "error", 1..=1, |call| Ok(Typed::kernel(FAIL, [call.text(0)?], DataType::Null))),
    (DUCKDB, "cast_to_type", 2..=2, |call| call.cast(0, &call.args[1].data_type)),
    (DUCKDB, "constant_or_null", 2..=MANY, |call| {
        call.args[1..].iter().try_fold(call.arg(0), |value, tested| unless_null(tested, value, call.dialect))
    }),
    (DUCKDB, "greatest", 1..=MANY, |call| extreme(call, core::greatest())),
    (DUCKDB, "least", 1..=MANY, |call| extreme(call, core::least())),
    (SNOWFLAKE, "greatest_ignore_nulls", 1..=MANY, |call| extreme(call, core::greatest())),
    (SNOWFLAKE, "least_ignore_nulls", 1..=MANY, |call| extreme(call, core::least())),
    (SNOWFLAKE, "greatest", 1..=MANY, |call| extreme_or_null(call, core::greatest())),
    (SNOWFLAKE, "least", 1..=MANY, |call| extreme_or_null(call, core::least())),
];

/// DataFusion's `coalesce` computes an argument only where it is needed, but writes each one out twice. So it is used
/// only when a later argument could fail, and calls within calls are flattened.
pub(in crate::dialect) fn coalesce(values: Vec<Typed>, dialect: Dialect) -> Result<Typed> {
    let mut flat = Vec::new();
    for Typed { expr, data_type } in unify_results(values, dialect)? {
        match expr {
            Expr::ScalarFunction(inner) if inner.func == core::coalesce() => {
                flat.extend(inner.args.into_iter().map(|arg| Typed::new(arg, data_type.clone())));
            }
            other => flat.push(Typed::new(other, data_type)),
        }
    }
    if flat[1..].iter().all(|value| matches!(value.expr, Expr::Column(_) | Expr::Literal(..))) {
        let returns = flat[0].data_type.clone();
        return Ok(Typed::kernel(FIRST_PRESENT, flat, returns));
    }
    Typed::builtin(core::coalesce(), flat)
}

pub(super) fn null_if(value: Typed, unwanted: Typed, dialect: Dialect) -> Result<Typed> {
    let pair = unify(vec![value.clone(), unwanted.clone()], dialect)?;
    if pair[0].data_type == value.data_type && (value.data_type.is_integer() || value.data_type.is_string()) {
        return Typed::builtin(core::nullif(), pair);
    }
    let equal = compare(value.clone(), Operator::Eq, unwanted, dialect)?;
    case(None, vec![(equal.expr, Typed::null())], value, dialect)
}

fn choose(call: &Call, condition: Typed) -> Result<Typed> {
    case(None, vec![(condition.expr, call.arg(1))], call.arg(2), call.dialect)
}

fn if_present(call: &Call, tested: usize, given: usize) -> Result<Typed> {
    unless_null(&call.args[tested], call.cast(given, &DataType::Float64)?, call.dialect)
}

/// Snowflake rounds a number before it tests it for zero.
fn truths(call: &Call) -> Result<Vec<Typed>> {
    let truth = |index: usize| match call.args[index].data_type.is_numeric() {
        true => call.arg(index).round(Rounding::HalfAwayFromZero, 0).cast(&DataType::Boolean, call.dialect),
        false => call.cast(index, &DataType::Boolean),
    };
    (0..call.args.len()).map(truth).collect()
}

/// Snowflake's `decode`. Unlike `case`, it matches NULL with NULL.
fn decode(call: Call) -> Result<Typed> {
    let pairs = call.args[1..].chunks_exact(2);
    let otherwise = pairs.remainder().first().cloned().unwrap_or_else(Typed::null);
    let branches = pairs.map(|pair| {
        Ok((compare(call.arg(0), Operator::IsNotDistinctFrom, pair[0].clone(), call.dialect)?.expr, pair[1].clone()))
    });
    case(None, branches.collect::<Result<_>>()?, otherwise, call.dialect)
}

/// Whether the first of two types would give way to the second, where Snowflake's manual has the first decide.
fn gives_way(first: &DataType, other: &DataType) -> bool {
    match first {
        DataType::Utf8View => other.is_numeric(),
        DataType::Date32 => Kind::of(other) > Some(Kind::Date),
        _ => false,
    }
}

fn extreme(call: Call, function: Arc<ScalarUDF>) -> Result<Typed> {
    let first = &call.args[0].data_type;
    if call.dialect == Dialect::Snowflake && call.args.iter().any(|arg| gives_way(first, &arg.data_type)) {
        return Err(unsupported(format!("`{}` with a first argument of a narrower type than the others", call.name))
            .with_hint("cast the arguments to one type"));
    }
    if call.args.iter().any(|arg| matches!(arg.data_type, DataType::Interval(_))) {
        return Err(call.mismatch());
    }
    Typed::builtin(function, unify_results(call.args, call.dialect)?)
}

fn extreme_or_null(call: Call, function: Arc<ScalarUDF>) -> Result<Typed> {
    let nulls = call.args.iter().map(|arg| Typed::boolean(arg.expr.clone().is_null()));
    let (any_null, dialect) = (chain(nulls.collect(), Operator::Or), call.dialect);
    case(None, vec![(any_null.expr, Typed::null())], extreme(call, function)?, dialect)
}
