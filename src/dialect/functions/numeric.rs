//! Functions of numbers.

use arrow::datatypes::DataType::{self, Float32, Float64, Int8, Int64};
use datafusion::functions::math;
use datafusion::logical_expr::Operator;

use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE};
use crate::dialect::kernels::arithmetic::{Checked, RoundEach, Rounding};
use crate::dialect::kernels::bins::EQUI_WIDTH_BINS;
use crate::dialect::kernels::floats::{Doubles, Real};
use crate::dialect::kernels::numbers;
use crate::dialect::kernels::per_row::{PerRow, Row};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::arithmetic;
use crate::dialect::meaning::compare::compare;
use crate::dialect::meaning::unify::{case, unify};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{MAX_DIGITS, decimal, digits, is_date_or_timestamp, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect;

const WHOLE: DataType = DataType::Decimal128(38, 0);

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
    (DUCKDB, "round_even roundbankers", 2..=2, |call| round(&call, Rounding::HalfToEven)),
    (DUCKDB, "even", 1..=1, |call| real(&call, |x| ((x.abs() / 2.0).ceil() * 2.0).copysign(x))),
    (DUCKDB, "trunc", 1..=2, truncate),
    (BOTH, "mod", 2..=2, |call| operator(&call, Checked::Remainder)),
    (SNOWFLAKE, "div0", 2..=2, |call| divide_or_zero(&call, false)),
    (SNOWFLAKE, "div0null", 2..=2, |call| divide_or_zero(&call, true)),
    (DUCKDB, "add", 2..=2, |call| operator(&call, Checked::Add)),
    (DUCKDB, "subtract", 2..=2, |call| operator(&call, Checked::Subtract)),
    (DUCKDB, "multiply", 2..=2, |call| operator(&call, Checked::Multiply)),
    (DUCKDB, "divide", 2..=2, |call| operator(&call, Checked::Quotient)),
    (DUCKDB, "fdiv", 2..=2, |call| Ok(operator(&call, Checked::Divide)?.round(Rounding::Down, 0))),
    (DUCKDB, "fmod", 2..=2, |call| {
        call.per_row(&[Float64], |row| Ok(row.double(0) - row.double(1) * (row.double(0) / row.double(1)).floor()))
    }),
    (BOTH, "pow power", 2..=2, |call| call.per_row(&[Float64], |row| Ok(row.double(0).powf(row.double(1))))),
    (SNOWFLAKE, "square", 1..=1, |call| real(&call, |x| x * x)),
    (BOTH, "sqrt", 1..=1, |call| partial(&call, f64::sqrt)),
    (BOTH, "cbrt", 1..=1, |call| real(&call, f64::cbrt)),
    (BOTH, "exp", 1..=1, |call| real(&call, f64::exp)),
    (BOTH, "ln", 1..=1, |call| partial(&call, f64::ln)),
    (SNOWFLAKE, "log", 2..=2, logarithm),
    (DUCKDB, "log", 1..=2, |call| if call.has(1) { logarithm(call) } else { partial(&call, f64::log10) }),
    (DUCKDB, "log10", 1..=1, |call| partial(&call, f64::log10)),
    (DUCKDB, "log2", 1..=1, |call| partial(&call, f64::log2)),
    (BOTH, "sin", 1..=1, |call| real(&call, f64::sin)),
    (BOTH, "cos", 1..=1, |call| real(&call, f64::cos)),
    (BOTH, "tan", 1..=1, |call| real(&call, f64::tan)),
    (BOTH, "asin", 1..=1, |call| partial(&call, f64::asin)),
    (BOTH, "acos", 1..=1, |call| partial(&call, f64::acos)),
    (BOTH, "atan", 1..=1, |call| real(&call, f64::atan)),
    (BOTH, "atan2", 2..=2, |call| call.builtin_of(&Float64, math::atan2())),
    (BOTH, "degrees", 1..=1, |call| call.builtin_of(&Float64, math::degrees())),
    (BOTH, "radians", 1..=1, |call| call.builtin_of(&Float64, math::radians())),
    (BOTH, "pi", 0..=0, |_| Ok(Typed::literal(std::f64::consts::PI))),
    (DUCKDB, "isnan", 1..=1, |call| call.builtin_of(&Float64, math::isnan())),
    (DUCKDB, "isinf", 1..=1, |call| is_finite(&call, |row| Ok(row.double(0).is_infinite()))),
    (DUCKDB, "isfinite", 1..=1, |call| is_finite(&call, |row| Ok(row.double(0).is_finite()))),
    (DUCKDB, "signbit", 1..=1, |call| call.per_row(&[Float64], |row| Ok(row.double(0).is_sign_negative()))),
    (DUCKDB, "nextafter", 2..=2, next_after),
    (DUCKDB, "decimal_division", 2..=3, decimal_division),
    (DUCKDB, "equi_width_bins", 4..=4, equi_width_bins),
    (BOTH, "cot", 1..=1, |call| real(&call, |x| 1.0 / x.tan())),
    (BOTH, "sinh", 1..=1, |call| real(&call, f64::sinh)),
    (BOTH, "cosh", 1..=1, |call| real(&call, f64::cosh)),
    (BOTH, "tanh", 1..=1, |call| real(&call, f64::tanh)),
    (BOTH, "asinh", 1..=1, |call| real(&call, f64::asinh)),
    (BOTH, "acosh", 1..=1, |call| partial(&call, f64::acosh)),
    (BOTH, "atanh", 1..=1, |call| partial(&call, f64::atanh)),
    (SNOWFLAKE, "haversine", 4..=4, |call| call.per_row(&[Float64], numbers::haversine)),
    (SNOWFLAKE, "width_bucket", 4..=4, width_bucket),
    (BOTH, "factorial", 1..=1, |call| call.per_row(&[Int64], numbers::factorial)),
    (DUCKDB, "binom", 2..=2, |call| call.per_row(&[Int64], numbers::binomial)),
    (DUCKDB, "gamma", 1..=1, |call| real(&call, numbers::gamma)),
    (DUCKDB, "lgamma", 1..=1, |call| real(&call, numbers::log_gamma)),
    (DUCKDB, "gcd greatest_common_divisor", 2..=2, |call| call.per_row(&[Int64], numbers::gcd)),
    (DUCKDB, "lcm least_common_multiple", 2..=2, |call| call.per_row(&[Int64], numbers::lcm)),
    (SNOWFLAKE, "bitand bit_and", 2..=2, |call| call.per_row(&[WHOLE], |row| numbers::bits(row, |a, b| a & b))),
    (SNOWFLAKE, "bitor bit_or", 2..=2, |call| call.per_row(&[WHOLE], |row| numbers::bits(row, |a, b| a | b))),
    (SNOWFLAKE, "bitxor bit_xor", 2..=2, |call| call.per_row(&[WHOLE], |row| numbers::bits(row, |a, b| a ^ b))),
    (SNOWFLAKE, "bitnot bit_not", 1..=1, |c| {
        arithmetic(Typed::literal(-1), Checked::Subtract, c.cast(0, &WHOLE)?, c.dialect)
    }),
    (SNOWFLAKE, "bitshiftleft bit_shiftleft", 2..=2, |call| call.per_row(&[WHOLE], numbers::shift_left)),
    (SNOWFLAKE, "bitshiftright bit_shiftright", 2..=2, |call| call.per_row(&[WHOLE], numbers::shift_right)),
    (SNOWFLAKE, "getbit", 2..=2, |call| call.per_row(&[WHOLE], |row| Ok(numbers::shift_right(row)? & 1))),
    (DUCKDB, "xor", 2..=2, |call| match &unify(vec![call.number(0)?, call.number(1)?], call.dialect)?[..] {
        [a, b] if a.data_type.is_integer() => {
            Ok(a.clone().operate(Operator::BitwiseXor, b.clone(), a.data_type.clone()))
        }
        [a, _] if a.data_type == WHOLE => call.per_row(&[WHOLE], |row| numbers::bits(row, |a, b| a ^ b)),
        _ => Err(call.mismatch()),
    }),
    (DUCKDB, "bit_count", 1..=1, bit_count),
    (DUCKDB, "random", 0..=0, |_| chance()),
    (SNOWFLAKE, "random", 0..=1, |call| match call.has(0) {
        true => {
            Err(unsupported("`random` with a seed, whose values only Snowflake knows").with_hint("leave out the seed"))
        }
        false => Ok(call.compute(vec![chance()?], |_| Ok(rand::random::<i64>()))),
    }),
    (SNOWFLAKE, "uniform", 3..=3, uniform),
    (SNOWFLAKE, "normal", 3..=3, |call| {
        Ok(call.compute(vec![call.cast(0, &Float64)?, call.cast(1, &Float64)?, generator(&call)?], numbers::normal))
    }),
];

fn operator(call: &Call, op: Checked) -> Result<Typed> {
    arithmetic(call.arg(0), op, call.arg(1), call.dialect)
}

fn round(call: &Call, rounding: Rounding) -> Result<Typed> {
    let (number, places) = (call.number(0)?, call.integer_or(1, 0)?);
    let original = number.data_type.clone();
    let rounded = match (places.as_integer(), digits(&original)) {
        (Some(places), _) => number.round(rounding, places.clamp(-38, 38) as i8),
        (None, None) => Typed::kernel(RoundEach(rounding), [number.plain_cast(&Float64), places], Float64),
        (None, Some((whole, scale))) => {
            let args = [number.plain_cast(&decimal(whole, scale)), places];
            Typed::kernel(RoundEach(rounding), args, decimal(MAX_DIGITS, scale))
        }
    };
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
    let log10 = |index| partial(&Call { name: "log10", args: vec![call.arg(index)], ..call.clone() }, f64::log10);
    arithmetic(log10(1)?, Checked::Divide, log10(0)?, call.dialect)
}

fn real(call: &Call, function: fn(f64) -> f64) -> Result<Typed> {
    Ok(Typed::kernel(Real { name: call.name.to_owned(), value: function }, [call.cast(0, &Float64)?], Float64))
}

/// A function that not every number has a value for. Snowflake fails on the others, and DuckDB gives NaN or infinity.
fn partial(call: &Call, function: fn(f64) -> f64) -> Result<Typed> {
    let value = real(call, function)?;
    Ok(if call.dialect == Dialect::Snowflake { Typed::kernel(Doubles::Finite, [value], Float64) } else { value })
}

/// Tests a number for infinity or NaN.
fn is_finite(call: &Call, test: fn(Row) -> Result<bool>) -> Result<Typed> {
    let value = if is_date_or_timestamp(&call.args[0].data_type) { call.arg(0).extent() } else { call.arg(0) };
    Ok(call.compute(vec![value.cast(&Float64, call.dialect)?], test))
}

/// The first few arguments, as doubles or as decimals of one type.
fn alike(call: &Call, count: usize) -> Result<Vec<Typed>> {
    let numbers = unify((0..count).map(|index| call.number(index)).collect::<Result<_>>()?, call.dialect)?;
    let common = digits(&numbers[0].data_type).map_or(Float64, |(whole, scale)| decimal(whole, scale));
    Ok(numbers.into_iter().map(|number| number.plain_cast(&common)).collect())
}

fn width_bucket(call: Call) -> Result<Typed> {
    Ok(call.compute([alike(&call, 3)?, vec![call.integer(3)?]].concat(), numbers::width_bucket))
}

fn next_after(call: Call) -> Result<Typed> {
    let has = |data_type: DataType| call.args.iter().any(|arg| arg.data_type == data_type);
    if !has(Float32) || has(Float64) {
        return call.per_row(&[Float64], |row| Ok(numbers::next_after(row, f64::next_up, f64::next_down)));
    }
    let floats = call.all_as(&Float32)?.into_iter().map(|float| float.plain_cast(&Float64)).collect();
    let next =
        |row: Row| Ok(numbers::next_after(row, |x| (x as f32).next_up().into(), |x| (x as f32).next_down().into()));
    Ok(Call { name: "next_float", ..call.clone() }.compute(floats, next).plain_cast(&Float32))
}

fn decimal_division(call: Call) -> Result<Typed> {
    let (dividend, divisor) = (call.number(0)?, call.number(1)?);
    let ((whole, places), (divisor_whole, divisor_places)) =
        digits(&dividend.data_type).zip(digits(&divisor.data_type)).ok_or_else(|| call.mismatch())?;
    let scale = call.constant_integer_or(2, (places + divisor_whole + divisor_places + 1).max(6))?;
    if scale < 0 || (whole + divisor_places).saturating_add(scale) > MAX_DIGITS {
        return Err(Error::query("the result of `decimal_division` needs a scale of 0 or more, and at most 38 digits")
            .with_hint("give a smaller scale as its third argument, or cast to narrower decimals"));
    }
    let args = [
        dividend.plain_cast(&decimal(whole, places)),
        divisor.plain_cast(&decimal(divisor_whole, divisor_places)),
        Typed::literal(i64::from(divisor_places + scale - places)),
    ];
    let kernel = PerRow::new(call.name, call.dialect, numbers::quotient_to_even);
    Ok(Typed::kernel(kernel, args, decimal(MAX_DIGITS, scale)).plain_cast(&decimal(whole + divisor_places, scale)))
}

/// The bounds have the type of the high end.
fn equi_width_bins(call: Call) -> Result<Typed> {
    let (low, high) = (call.number(0)?, call.number(1)?);
    // The lowest bigint is a decimal when it is written as a literal.
    let is_whole = low.data_type.is_integer()
        || (low.expr.as_literal().is_some() && matches!(digits(&low.data_type), Some((_, 0))));
    let (computed_as, item) = match high.data_type {
        own if own.is_integer() && is_whole => (Int64, own),
        Float64 | DataType::Decimal128(_, 1..) => (Float64, Float64),
        _ => return Err(call.mismatch()),
    };
    let ends = [call.cast(0, &computed_as)?, call.cast(1, &computed_as)?];
    let args = ends.into_iter().chain([call.integer(2)?, call.cast(3, &DataType::Boolean)?]);
    Typed::kernel(EQUI_WIDTH_BINS, args, list_of(computed_as)).cast(&list_of(item), call.dialect)
}

/// A negative number has as many bits as its type.
fn bit_count(call: Call) -> Result<Typed> {
    let number = call.number(0)?;
    let bytes = number.data_type.primitive_width().filter(|_| number.data_type.is_integer());
    let mask = Typed::literal((u64::MAX >> (64 - 8 * bytes.ok_or_else(|| call.mismatch())?)) as i64);
    let count = |row: Row| Ok(i64::from((row.integer(0) & row.integer(1)).count_ones()));
    Ok(call.compute(vec![number.plain_cast(&Int64), mask], count).plain_cast(&Int8))
}

/// A random double. A function that takes it as an argument is computed anew for each row.
pub(super) fn chance() -> Result<Typed> {
    Typed::builtin(math::random(), Vec::new())
}

fn generator(call: &Call) -> Result<Typed> {
    if call.args[2].expr.is_volatile() { chance() } else { Err(call.not_constant(2, "`random()`")) }
}

fn uniform(call: Call) -> Result<Typed> {
    let args = [alike(&call, 2)?, vec![generator(&call)?]].concat();
    let returns = args[0].data_type.clone();
    Ok(match returns {
        Float64 => call.compute(args, |row| Ok(row.double(0) + (row.double(1) - row.double(0)) * row.double(2))),
        _ => Typed::kernel(PerRow::new(call.name, call.dialect, numbers::uniform), args, returns),
    })
}
