//! Functions of numbers.

use std::sync::Arc;

use arrow::datatypes::DataType::{Float32, Float64, Int8};
use datafusion::functions::math;
use datafusion::logical_expr::{Operator, ScalarUDF};

use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE};
use crate::Result;
use crate::format::Dialect;
use crate::sql::dialect::kernels::arithmetic::{Checked, Rounding};
use crate::sql::dialect::kernels::floats::Doubles;
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::meaning::arithmetic::arithmetic;
use crate::sql::dialect::meaning::compare::compare;
use crate::sql::dialect::meaning::unify::case;

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "abs", 1..=1, |call| Typed::builtin(math::abs(), vec![call.number(0)?])),
    (BOTH, "sign", 1..=1, |call| Ok(call.builtin_of(&Float64, math::signum())?.plain_cast(&Int8))),
    (DUCKDB, "round", 1..=2, |call| round(&call, Rounding::HalfAwayFromZero)),
    (SNOWFLAKE, "round", 1..=3, |call| {
        match call.constant_text_or(2, "half_away_from_zero")?.to_lowercase().as_str() {
            "half_away_from_zero" => round(&call, Rounding::HalfAwayFromZero),
            "half_to_even" => round(&call, Rounding::HalfToEven),
            _ => Err(call.not_constant(2, "'HALF_AWAY_FROM_ZERO' or 'HALF_TO_EVEN'")),
        }
    }),
    (BOTH, "floor", 1..=2, |call| round_one_way(&call, Rounding::Down)),
    (BOTH, "ceil ceiling", 1..=2, |call| round_one_way(&call, Rounding::Up)),
    (DUCKDB, "trunc", 1..=2, truncate),
    (BOTH, "mod", 2..=2, |call| arithmetic(call.arg(0), Checked::Remainder, call.arg(1), call.dialect)),
    (SNOWFLAKE, "div0", 2..=2, |call| divide_or_zero(&call, false)),
    (SNOWFLAKE, "div0null", 2..=2, |call| divide_or_zero(&call, true)),
    (BOTH, "pow power", 2..=2, |call| call.builtin_of(&Float64, math::power())),
    (BOTH, "sqrt", 1..=1, |call| call.builtin_of(&Float64, math::sqrt())),
    (BOTH, "cbrt", 1..=1, |call| call.builtin_of(&Float64, math::cbrt())),
    (BOTH, "exp", 1..=1, |call| call.builtin_of(&Float64, math::exp())),
    (BOTH, "ln", 1..=1, |call| partial(&call, math::ln(), 0)),
    (SNOWFLAKE, "log", 2..=2, logarithm),
    (DUCKDB, "log", 1..=2, |call| if call.has(1) { logarithm(call) } else { partial(&call, math::log10(), 0) }),
    (DUCKDB, "log10", 1..=1, |call| partial(&call, math::log10(), 0)),
    (DUCKDB, "log2", 1..=1, |call| partial(&call, math::log2(), 0)),
    (BOTH, "sin", 1..=1, |call| call.builtin_of(&Float64, math::sin())),
    (BOTH, "cos", 1..=1, |call| call.builtin_of(&Float64, math::cos())),
    (BOTH, "tan", 1..=1, |call| call.builtin_of(&Float64, math::tan())),
    (BOTH, "asin", 1..=1, |call| partial(&call, math::asin(), 0)),
    (BOTH, "acos", 1..=1, |call| partial(&call, math::acos(), 0)),
    (BOTH, "atan", 1..=1, |call| call.builtin_of(&Float64, math::atan())),
    (BOTH, "atan2", 2..=2, |call| call.builtin_of(&Float64, math::atan2())),
    (BOTH, "degrees", 1..=1, |call| call.builtin_of(&Float64, math::degrees())),
    (BOTH, "radians", 1..=1, |call| call.builtin_of(&Float64, math::radians())),
    (BOTH, "pi", 0..=0, |_| Ok(Typed::literal(std::f64::consts::PI))),
    (DUCKDB, "isnan", 1..=1, |call| call.builtin_of(&Float64, math::isnan())),
    (DUCKDB, "random", 0..=0, |_| Typed::builtin(math::random(), Vec::new())),
];

fn round(call: &Call, rounding: Rounding) -> Result<Typed> {
    let (number, places) = (call.number(0)?, call.constant_integer_or(1, 0_i8)?.clamp(-38, 38));
    let original = number.data_type.clone();
    let rounded = number.round(rounding, places);
    Ok(if original.is_integer() || original == Float32 { rounded.plain_cast(&original) } else { rounded })
}

/// DuckDB has no `floor` or `ceil` of integers, so it makes them doubles.
fn round_one_way(call: &Call, rounding: Rounding) -> Result<Typed> {
    let rounded = round(call, rounding)?;
    let to_double = call.dialect == Dialect::DuckDb && rounded.data_type.is_integer();
    Ok(if to_double { rounded.plain_cast(&Float64) } else { rounded })
}

pub(super) fn truncate(call: Call) -> Result<Typed> {
    round(&call, Rounding::TowardZero)
}

fn divide_or_zero(call: &Call, null_is_zero: bool) -> Result<Typed> {
    let (dividend, divisor) = (call.number(0)?, call.number(1)?);
    let mut is_zero = compare(divisor.clone(), Operator::Eq, Typed::literal(0_i8), call.dialect)?.expr;
    if null_is_zero {
        is_zero = is_zero.or(divisor.expr.clone().is_null());
    }
    let gives_zero = is_zero.and(dividend.expr.clone().is_not_null());
    let quotient = arithmetic(dividend, Checked::Divide, divisor, call.dialect)?;
    case(None, vec![(gives_zero, Typed::literal(0_i8))], quotient, call.dialect)
}

fn logarithm(call: Call) -> Result<Typed> {
    let log10 = |index| partial(&call, math::log10(), index);
    arithmetic(log10(1)?, Checked::Divide, log10(0)?, call.dialect)
}

/// A function that not every number has a value for. Snowflake fails on the others, and DuckDB gives NaN or infinity.
fn partial(call: &Call, function: Arc<ScalarUDF>, index: usize) -> Result<Typed> {
    let check = if call.dialect == Dialect::Snowflake { Doubles::Finite } else { Doubles::PositiveNan };
    Ok(Typed::kernel(check, [Typed::builtin(function, vec![call.cast(index, &Float64)?])?], Float64))
}
