//! Arithmetic that fails rather than wraps, and rounding.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};
use arrow::error::ArrowError;

use super::{Kernel, failed, overflow};
use crate::Result;
use crate::sql::dialect::types::{MAX_DIGITS, digits};

/// An operator on two integers of one type, or on two decimals. Division by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) enum Checked {
    Add,
    Subtract,
    /// Decimals are rounded to the result's scale.
    Multiply,
    /// Integers are truncated, and decimals are rounded to the result's scale.
    Divide,
    /// Division of whole numbers, towards zero.
    Quotient,
    Remainder,
}

impl Kernel for Checked {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let (left, right) = (&args[0], &args[1]);
        let result = match (self, returns) {
            (Self::Add, _) => numeric::add(left, right),
            (Self::Subtract, _) => numeric::sub(left, right),
            (Self::Multiply | Self::Divide | Self::Quotient, DataType::Decimal128(_, scale)) => {
                self.scale_decimals(left.as_primitive(), right.as_primitive(), *scale)
            }

            (Self::Multiply, _) => numeric::mul(left, right),
            (Self::Divide | Self::Quotient, _) => numeric::div(left, right),
            (Self::Remainder, _) => numeric::rem(left, right),
        };
        let result = result.map_err(|error| failed(error, returns))?;
        match result.as_primitive_opt() {
            Some(decimals) => fit(decimals.clone(), returns),
            None => Ok(result),
        }
    }
}

impl Checked {
    fn scale_decimals(
        self,
        left: &Decimal128Array,
        right: &Decimal128Array,
        scale: i8,
    ) -> Result<ArrayRef, ArrowError> {
        let shift = match self {
            Self::Multiply => left.scale() + right.scale() - scale,
            _ => scale - left.scale() + right.scale(),
        };
        let power = 10_i128.checked_pow(shift as u32).ok_or_else(too_large)?;
        let result: Decimal128Array = match self {
            Self::Multiply if shift == 0 => try_binary(left, right, |a, b| a.checked_mul(b).ok_or_else(too_large))?,
            Self::Multiply => try_binary(left, right, |a, b| rounded_ratio(a, b, power))?,
            Self::Quotient => try_binary(left, right, |a, b| a.checked_div(b).ok_or(ArrowError::DivideByZero))?,
            _ => try_binary(left, right, |a, b| rounded_ratio(a, power, b))?,
        };
        Ok(Arc::new(result))
    }
}

fn too_large() -> ArrowError {
    ArrowError::ArithmeticOverflow(String::new())
}

/// `a * b / divisor`, with halves rounded away from zero.
fn rounded_ratio(a: i128, b: i128, divisor: i128) -> Result<i128, ArrowError> {
    if divisor == 0 {
        return Err(ArrowError::DivideByZero);
    }
    let half = divisor.abs() / 2 * a.signum() * b.signum();
    match a.checked_mul(b).and_then(|product| product.checked_add(half)?.checked_div(divisor)) {
        Some(ratio) => Ok(ratio),
        None => {
            let [a, b, half, divisor] = [a, b, half, divisor].map(i256::from_i128);
            ((a * b + half) / divisor).to_i128().ok_or_else(too_large)
        }
    }
}

/// Gives decimals their type. Only a type that was cut to 38 digits can be too small for them.
fn fit(decimals: Decimal128Array, returns: &DataType) -> Result<ArrayRef> {
    if matches!(returns, DataType::Decimal128(precision, _) if *precision as i8 == MAX_DIGITS) {
        decimals.validate_decimal_precision(MAX_DIGITS as u8).map_err(|_| overflow(returns))?;
    }
    Ok(Arc::new(decimals.with_data_type(returns.clone())))
}

/// Which of two neighbours a number becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) enum Rounding {
    HalfAwayFromZero,
    HalfToEven,
    Down,
    Up,
    TowardZero,
}

/// Rounds doubles or decimals to `places` after the point, which are fewer than a decimal has and may be negative.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) struct Round {
    pub rounding: Rounding,
    pub places: i8,
}

impl Kernel for Round {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let Some((_, scale)) = digits(args[0].data_type()) else {
            let doubles = args[0].as_primitive::<Float64Type>();
            return Ok(Arc::new(doubles.unary::<_, Float64Type>(|value| self.double(value))));
        };
        let power = |exponent: i8| 10_i128.checked_pow(exponent.max(0) as u32).ok_or_else(|| overflow(returns));
        let (step, zeros) = (power(scale - self.places)?, power(-self.places)?);
        let decimals = args[0].as_primitive::<Decimal128Type>();
        fit(
            decimals.try_unary(|value| self.steps(value, step).checked_mul(zeros).ok_or_else(|| overflow(returns)))?,
            returns,
        )
    }
}

impl Round {
    fn double(&self, value: f64) -> f64 {
        let power = 10_f64.powi(i32::from(self.places).abs());
        let shifted = if self.places < 0 { value / power } else { value * power };
        // The double 2.55 is a little less than that, yet ten times it is 25.5. What the product lost breaks the tie.
        let is_short_of_half =
            || self.places > 0 && shifted.fract().abs() == 0.5 && value.mul_add(power, -shifted) * value < 0.0;
        let whole = match self.rounding {
            Rounding::HalfAwayFromZero if is_short_of_half() => shifted.trunc(),
            Rounding::HalfAwayFromZero => shifted.round(),
            Rounding::HalfToEven => shifted.round_ties_even(),
            Rounding::Down => shifted.floor(),
            Rounding::Up => shifted.ceil(),
            Rounding::TowardZero => shifted.trunc(),
        };
        let rounded = if self.places < 0 { whole * power } else { whole / power };
        if rounded.is_finite() { rounded } else { value }
    }

    /// `value / step`, rounded.
    fn steps(&self, value: i128, step: i128) -> i128 {
        let (whole, rest) = (value / step, value % step);
        let against_half = rest.abs().cmp(&(step - rest.abs()));
        let away = match self.rounding {
            Rounding::HalfAwayFromZero => against_half.is_ge(),
            Rounding::HalfToEven => against_half.is_gt() || (against_half.is_eq() && whole % 2 != 0),
            Rounding::Down => rest < 0,
            Rounding::Up => rest > 0,
            Rounding::TowardZero => false,
        };
        whole + if away { rest.signum() } else { 0 }
    }
}
