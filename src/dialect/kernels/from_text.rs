//! Casts from text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, IntervalMonthDayNanoType,
};

use super::Kernel;
use super::floats::positive_nan;
use super::time_format::TimeFormat;
use super::time_text::{self, grammar};
use super::zones::wall_clock_in;
use crate::dialect::types::describe;
use crate::{Error, Result};
use incx_storage::decimal::Decimal;
use incx_storage::format::Dialect;
use incx_storage::time::parse::time_of_day;
use incx_storage::time::{self, Kind, Time, TimeZone, WrittenTime};

/// Reads text as the result's type. An instant with no offset is in the zone that a second argument
/// names, or else that the type is labelled with.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct FromText {
    pub dialect: Dialect,
    /// Whether text that cannot be read gives NULL, rather than an error.
    pub or_null: bool,
    /// The layout of a date or time, in place of the dialect's usual ones.
    pub format: Option<TimeFormat>,
}

impl Kernel for FromText {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let texts = args[0].as_string_view();
        if let Some(kind) = Kind::of(returns) {
            let named = args.get(1).and_then(|names| names.as_string_view().iter().next()?);
            let zone = named.map_or_else(|| Ok(TimeZone::of(returns)), str::parse)?;
            return self.times(texts, kind, zone, returns);
        }
        match returns {
            DataType::Int8 => self.primitives::<Int8Type>(texts, returns, |text| self.integer(text)),
            DataType::Int16 => self.primitives::<Int16Type>(texts, returns, |text| self.integer(text)),
            DataType::Int32 => self.primitives::<Int32Type>(texts, returns, |text| self.integer(text)),
            DataType::Int64 => self.primitives::<Int64Type>(texts, returns, |text| self.integer(text)),
            DataType::Float32 => {
                let parse = |text: &str| text.parse().ok().map(|value: f32| positive_nan(value.into()) as f32);
                self.primitives::<Float32Type>(texts, returns, |text| self.number(text, parse))
            }
            DataType::Float64 => {
                let parse = |text: &str| text.parse().ok().map(positive_nan);
                self.primitives::<Float64Type>(texts, returns, |text| self.number(text, parse))
            }
            DataType::Decimal128(precision, scale) => {
                let limit = 10_i128.pow(u32::from(*precision));
                self.primitives::<Decimal128Type>(texts, returns, |text| {
                    self.number(text, Decimal::parse)?.rounded((*scale).into()).filter(|value| value.abs() < limit)
                })
            }
            DataType::Interval(_) => self
                .primitives::<IntervalMonthDayNanoType>(texts, returns, |text| time_text::interval(text, self.dialect)),
            _ => {
                let booleans = texts.iter().map(|text| self.read(text, returns, |text| boolean(text, self.dialect)));
                Ok(Arc::new(booleans.collect::<Result<BooleanArray>>()?))
            }
        }
    }
}

impl FromText {
    fn times(&self, texts: &StringViewArray, kind: Kind, zone: TimeZone, returns: &DataType) -> Result<ArrayRef> {
        let is_clock = kind == Kind::TimeOfDay && self.dialect == Dialect::DuckDb;
        if is_clock && texts.iter().flatten().any(time_text::is_end_of_day) {
            return Err(Error::data("incx does not support the time 24:00:00").with_hint("read it as an interval"));
        }
        let has_infinity = self.dialect == Dialect::DuckDb && kind >= Kind::Date;
        let fixed = self.format.as_ref().and_then(TimeFormat::fixed);
        let written = |text: &str| {
            let finite = match &self.format {
                Some(format) => {
                    fixed.as_ref().and_then(|fixed| fixed.read(text.as_bytes())).or_else(|| format.read(text))
                }
                None => {
                    let alone = (kind == Kind::TimeOfDay).then(|| time_of_day(text, grammar(self.dialect))).flatten();
                    let alone = alone.map(|nanos| WrittenTime { clock: Some(nanos), ..WrittenTime::default() });
                    alone.or_else(|| time_text::date_and_time(text, self.dialect))
                }
            };
            finite.or_else(|| WrittenTime::infinite(text).filter(|_| has_infinity))
        };
        if kind == Kind::Date {
            return self.primitives::<Date32Type>(texts, returns, |text| written(text)?.day.try_into().ok());
        }
        let (clock, has_nanos) = (wall_clock_in(zone, self.dialect), time::has_nanos(returns));
        let time = |text: &str| {
            let time = written(text)?.time(kind, clock)?;
            Some(Time { nanos: if has_nanos { time.nanos } else { 0 }, ..time })
        };
        time::collect(texts.iter().map(|text| self.read(text, returns, time)), returns)
    }

    /// DuckDB also reads a number with single underscores between its digits.
    fn number<T>(&self, text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        parse(text).or_else(|| {
            let is_digit = |c: char| c.is_ascii_digit();
            let is_between_digits = |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
            let is_grouped = text.contains('_') && text.match_indices('_').all(is_between_digits);
            (self.dialect == Dialect::DuckDb && is_grouped).then(|| parse(&text.replace('_', "")))?
        })
    }

    /// DuckDB also reads `0x10` and `0b11`.
    fn integer<T: TryFrom<i128>>(&self, text: &str) -> Option<T> {
        let in_radix = || {
            let radix = match text.get(..2).filter(|_| self.dialect == Dialect::DuckDb)? {
                "0x" | "0X" => 16,
                "0b" | "0B" => 2,
                _ => return None,
            };
            let is_grouped = text[2..].split('_').all(|digits| !digits.is_empty()) && !text.contains(['+', '-']);
            i128::from_str_radix(&text[2..].replace('_', ""), radix).ok().filter(|_| is_grouped)
        };
        let plain = text.parse::<i64>().map(i128::from).ok();
        plain.or_else(|| self.number(text, Decimal::parse)?.rounded(0)).or_else(in_radix)?.try_into().ok()
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        texts: &StringViewArray,
        returns: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        let values = texts.iter().map(|text| self.read(text, returns, &parse));
        Ok(Arc::new(values.collect::<Result<PrimitiveArray<T>>>()?.with_data_type(returns.clone())))
    }

    fn read<T>(&self, text: Option<&str>, returns: &DataType, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = text else { return Ok(None) };
        match parse(text.trim_ascii()) {
            None if !self.or_null => Err(Error::data(format!("cannot read '{text:.100}' as {}", describe(returns)))),
            value => Ok(value),
        }
    }
}

fn boolean(text: &str, dialect: Dialect) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let switches = dialect == Dialect::Snowflake;
    if is_any(&["true", "t", "yes", "y", "1"]) || (switches && is_any(&["on"])) {
        return Some(true);
    }
    (is_any(&["false", "f", "no", "n", "0"]) || (switches && is_any(&["off"]))).then_some(false)
}
