//! Arithmetic on numbers, dates and intervals.

use arrow::datatypes::DataType::{self, *};
use datafusion::logical_expr::Expr;
use datafusion::scalar::ScalarValue;

use super::declared::unsigned_result;
use super::time::{clock_of, shift};
use super::unify::{NUMBER_FROM_TEXT, common_type, number_from_literal};
use super::{Typed, mismatch};
use crate::Result;
use crate::dialect::date_part::DatePart;
use crate::dialect::kernels::arithmetic::Checked::{self, *};
use crate::dialect::kernels::calendar;
use crate::dialect::kernels::floats::FloatArithmetic;
use crate::dialect::kernels::intervals::{self, Intervals};
use crate::dialect::kernels::per_row::PerRow;
use crate::dialect::kernels::shift::{Calendar, Difference};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{INTERVAL, JSON, MAX_DIGITS, TIMESTAMP, decimal, digits};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::time::{Kind, WITH_OFFSET, has_nanos, is_date_or_timestamp};

pub(in crate::dialect) fn arithmetic(left: Typed, op: Checked, right: Typed, dialect: Dialect) -> Result<Typed> {
    if let Some(unsigned) = unsigned_result(&left, &right).filter(|_| op != Divide) {
        return arithmetic(left.undeclared(), op, right.undeclared(), dialect)?.cast(&unsigned, dialect);
    }
    let (left, right) = (left.undeclared(), right.undeclared());
    if [&left, &right].iter().any(|side| side.data_type.is_temporal() || side.time_kind().is_some()) {
        return temporal(left, op, right, dialect);
    }
    let (left, right) = (operand(left, dialect)?, operand(right, dialect)?);
    let is_number = |value: &Typed| value.data_type.is_numeric() || value.data_type == Null;
    if !is_number(&left) || !is_number(&right) {
        return Err(mismatch(symbol(op), [&left, &right]));
    }
    let common = match common_type(&left.data_type, &right.data_type, dialect)? {
        Null => Int64,
        common => common,
    };
    let [left, right] = [left, right].map(|side| if side.data_type == Null { side.plain_cast(&common) } else { side });
    let is_whole = matches!(digits(&common), Some((_, 0)));
    let op = if op == Quotient && !is_whole { Divide } else { op };
    match (digits(&left.data_type), digits(&right.data_type)) {
        _ if op == Divide && dialect == DuckDb && common != Float32 => Ok(floats(left, op, right, Float64, dialect)),
        _ if common.is_integer() && op != Divide => {
            Ok(Typed::kernel(op, [left.plain_cast(&common), right.plain_cast(&common)], common))
        }
        (Some(a), Some(b)) => {
            let returns = decimal_result(a, op, b, dialect)?;
            Ok(Typed::kernel(op, [left.plain_cast(&decimal(a.0, a.1)), right.plain_cast(&decimal(b.0, b.1))], returns))
        }
        _ => Ok(floats(left, op, right, common, dialect)),
    }
}

/// Snowflake has one width of integer and of float, and reads text as a number.
pub(in crate::dialect) fn operand(value: Typed, dialect: Dialect) -> Result<Typed> {
    if dialect == DuckDb {
        return Ok(value);
    }
    let value = number_from_literal(value);
    match value.data_type {
        Int8 | Int16 | Int32 => Ok(value.plain_cast(&Int64)),
        Float32 => Ok(value.plain_cast(&Float64)),
        JSON => value.cast(&Float64, dialect),
        Utf8View => value.cast(&NUMBER_FROM_TEXT, dialect),
        _ => Ok(value),
    }
}

pub(in crate::dialect) fn negate(value: Typed, dialect: Dialect) -> Result<Typed> {
    let value = operand(value, dialect)?;
    let is_nan = |value: &ScalarValue| match value {
        ScalarValue::Float32(Some(value)) => value.is_nan(),
        ScalarValue::Float64(Some(value)) => value.is_nan(),
        _ => false,
    };
    if let Some(Ok(negated)) =
        value.expr.as_literal().filter(|value| !is_nan(value)).map(ScalarValue::arithmetic_negate)
    {
        return Ok(Typed::literal(negated));
    }
    match value.data_type {
        Decimal128(..) => Ok(Typed::new(Expr::Negative(Box::new(value.expr)), value.data_type)),
        _ => arithmetic(value, Multiply, Typed::literal(-1_i8), dialect),
    }
}

fn symbol(op: Checked) -> &'static str {
    match op {
        Add => "+",
        Subtract => "-",
        Multiply => "*",
        Divide => "/",
        Quotient => "//",
        Remainder => "%",
    }
}

/// A double holds the result of two floats well enough to be rounded to the same float.
fn floats(left: Typed, op: Checked, right: Typed, returns: DataType, dialect: Dialect) -> Typed {
    let operands = [left, right].map(|side| side.plain_cast(&returns).plain_cast(&Float64));
    Typed::kernel(FloatArithmetic { op, dialect }, operands, Float64).plain_cast(&returns)
}

/// Operands are given as their digits before and after the point.
fn decimal_result((w1, s1): (i8, i8), op: Checked, (w2, s2): (i8, i8), dialect: Dialect) -> Result<DataType> {
    Ok(match op {
        Add | Subtract => decimal(w1.max(w2) + 1, s1.max(s2)),
        Remainder => decimal(w1.max(w2), s1.max(s2)),
        Quotient => decimal(w1, 0),
        Divide => decimal(w1 + s2, s1.max((s1 + 6).min(12))),
        Multiply if dialect == Snowflake => decimal(w1 + w2, (s1 + s2).min(s1.max(s2).max(12))),
        Multiply if s1 + s2 > MAX_DIGITS => {
            return Err(unsupported("a product with over 38 decimal places").with_hint("cast an operand to double"));
        }
        Multiply => decimal(w1 + w2, s1 + s2),
    })
}

fn temporal(left: Typed, op: Checked, right: Typed, dialect: Dialect) -> Result<Typed> {
    let is_whole = |data_type| matches!(digits(data_type), Some((_, 0))) || *data_type == Null;
    let (a, b) = (&left.data_type.clone(), &right.data_type.clone());
    match (a, op, b) {
        (Interval(_), Add | Subtract, Interval(_)) => Ok(Typed::kernel(op, [left, right], INTERVAL)),
        (Interval(_), Multiply, _) if is_whole(b) => {
            Ok(Typed::kernel(Intervals::Multiply, [left, right.plain_cast(&Int64)], INTERVAL))
        }
        (Interval(_), Multiply | Divide, _) if b.is_numeric() => {
            let mut args = [left, right.plain_cast(&Float64), Typed::literal(1.0)];
            if op == Divide {
                args.swap(1, 2);
            }
            Ok(Typed::kernel(PerRow::new("scale", dialect, intervals::scaled), args, INTERVAL))
        }
        (_, Multiply, Interval(_)) if a.is_numeric() || *a == Null => temporal(right, op, left, dialect),
        (Interval(_), Add, Time64(_)) => temporal(right, op, left, dialect),
        (Date32, Add, Time64(_)) if dialect == DuckDb => Ok(combine(left, right, dialect)),
        (_, Add, _) if is_date_or_timestamp(b) && !is_date_or_timestamp(a) => temporal(right, op, left, dialect),
        (Date32 | Timestamp(..) | Time64(_) | &WITH_OFFSET | Null, Add | Subtract, Interval(_)) => {
            let within_day = matches!(right.expr.as_literal(),
                Some(ScalarValue::IntervalMonthDayNano(Some(interval))) if interval.nanoseconds != 0);
            let shifted = shift(left, op, right);
            Ok(if dialect == Snowflake && *a == Date32 && !within_day { shifted.plain_cast(a) } else { shifted })
        }
        (Utf8View, Add | Subtract, Interval(_)) if dialect == Snowflake => {
            temporal(left.convert_in_full(&TIMESTAMP, dialect, false)?, op, right, dialect)
        }
        (Date32, Add | Subtract, _) if is_whole(b) => {
            Ok(shift(left, op, units(DatePart::Day, right, dialect)?).plain_cast(a))
        }
        (Date32, Subtract, Date32) => {
            Ok(Typed::kernel(op, [left, right].map(|date| date.plain_cast(&Int32).plain_cast(&Int64)), Int64))
        }
        (_, Subtract, _) if is_date_or_timestamp(a) && is_date_or_timestamp(b) => difference(left, right, dialect),
        (_, Subtract, Utf8View) if is_date_or_timestamp(a) && right.as_text().is_some() => {
            temporal(left, op, right.convert_in_full(a, dialect, false)?, dialect)
        }
        _ => Err(mismatch(symbol(op), [&left, &right])),
    }
}

/// The interval of `count` of a part.
pub(in crate::dialect) fn units(part: DatePart, count: Typed, dialect: Dialect) -> Result<Typed> {
    let unit = Typed::literal(ScalarValue::IntervalMonthDayNano(Some(part.unit()?)));
    Ok(Typed::kernel(Intervals::Multiply, [unit, count.cast(&Int64, dialect)?], INTERVAL))
}

/// The timestamp of a date and a time of day.
pub(in crate::dialect) fn combine(date: Typed, clock: Typed, dialect: Dialect) -> Typed {
    let returns = Kind::Naive.data_type(has_nanos(&clock.data_type));
    let clock = clock.plain_cast(&Kind::TimeOfDay.data_type(true));
    let step = Typed::kernel(PerRow::new("since_midnight", dialect, calendar::since_midnight), [clock], INTERVAL);
    shift(date.plain_cast(&returns), Add, step)
}

/// One timestamp less another. DuckDB counts the days of the session's clock, and Snowflake days of 24 hours.
fn difference(end: Typed, start: Typed, dialect: Dialect) -> Result<Typed> {
    let [end, start] =
        [end, start].map(|time| if dialect == DuckDb { time.in_micros(dialect) } else { time }.instant());
    let common = common_type(&end.data_type, &start.data_type, dialect)?;
    let clock = clock_of(&common).filter(|_| dialect == DuckDb);
    Ok(Typed::kernel(Difference(Calendar(clock)), [end, start].map(|time| time.plain_cast(&common)), INTERVAL))
}
