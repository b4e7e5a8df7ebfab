//! Where floating-point numbers need more care than Arrow gives them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::error::ArrowError;

use super::arithmetic::Checked;
use super::{Kernel, Named, failed};
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// The processor sets the sign of NaN, and Arrow then sorts it first, where the dialects sort it last.
pub(in crate::dialect) fn positive_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// An operator on two doubles. Division by zero is an error in Snowflake, and infinity or NaN in DuckDB.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct FloatArithmetic {
    pub op: Checked,
    pub dialect: Dialect,
}

impl Kernel for FloatArithmetic {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let [left, right] = [0, 1].map(|index| args[index].as_primitive::<Float64Type>());
        let divides = matches!(self.op, Checked::Divide | Checked::Quotient | Checked::Remainder);
        if divides
            && self.dialect == Dialect::Snowflake
            && left.iter().zip(right).any(|row| matches!(row, (Some(_), Some(0.0))))
        {
            return Err(failed(ArrowError::DivideByZero, returns));
        }
        let result: Result<Float64Array, _> = match self.op {
            Checked::Add => binary(left, right, |a, b| positive_nan(a + b)),
            Checked::Subtract => binary(left, right, |a, b| positive_nan(a - b)),
            Checked::Multiply => binary(left, right, |a, b| positive_nan(a * b)),
            Checked::Divide | Checked::Quotient => binary(left, right, |a, b| positive_nan(a / b)),
            Checked::Remainder => binary(left, right, |a, b| positive_nan(a % b)),
        };
        Ok(Arc::new(result.map_err(|error| failed(error, returns))?))
    }
}

/// A check or a change of doubles.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Doubles {
    /// Clears the sign of NaN and of zero, so that equal values have equal bits.
    Comparable,
    /// Clears the sign of NaN, which a sum of both infinities has.
    PositiveNan,
    /// An integer that sorts as the double does.
    ToRank,
    FromRank,
    /// Fails on NaN and the infinities.
    Finite,
}

impl Kernel for Doubles {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let doubles = || args[0].as_primitive::<Float64Type>();
        // The bits of negative numbers sort backwards.
        let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
        Ok(match self {
            Self::Comparable => Arc::new(doubles().unary::<_, Float64Type>(|value| positive_nan(value + 0.0))),
            Self::PositiveNan => Arc::new(doubles().unary::<_, Float64Type>(positive_nan)),
            Self::ToRank => {
                Arc::new(doubles().unary::<_, Int64Type>(|value| flip(positive_nan(value).to_bits() as i64)))
            }
            Self::FromRank => {
                let ranks = args[0].as_primitive::<Int64Type>();
                Arc::new(ranks.unary::<_, Float64Type>(|rank| f64::from_bits(flip(rank) as u64)))
            }
            Self::Finite if doubles().iter().flatten().all(f64::is_finite) => args[0].clone(),
            Self::Finite => return Err(Error::data("a number is outside the range that its function takes")),
        })
    }
}

/// A function of one double, which its name stands for.
pub(in crate::dialect) type Real = Named<fn(f64) -> f64>;

impl Kernel for Real {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let doubles = args[0].as_primitive::<Float64Type>();
        Ok(Arc::new(doubles.unary::<_, Float64Type>(|value| positive_nan((self.value)(value)))))
    }
}

/// C's `%g`: so many significant digits, which need not show the zeros at their end.
pub(super) fn general(value: f64, significant: usize, keeps_zeros: bool) -> String {
    let trimmed = |digits: &str| match digits.contains('.') && !keeps_zeros {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let places = significant.max(1) - 1;
    let (mantissa, exponent) = scientific(value, places);
    match (-4..=places as i32).contains(&exponent) {
        true => trimmed(&format!("{value:.*}", (places as i32 - exponent) as usize)),
        false => format!("{}e{exponent:+03}", trimmed(&mantissa)),
    }
}

/// A finite number's mantissa, with so many places, and its exponent.
pub(super) fn scientific(value: f64, places: usize) -> (String, i32) {
    let written = format!("{value:.places$e}");
    let (mantissa, exponent) = written.split_once('e').unwrap_or((&written, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}
