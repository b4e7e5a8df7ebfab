//! Arithmetic that fails rather than wraps, and rounding.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, PrimitiveArray, UInt32Array};
use arrow::compute::kernels::numeric;
use arrow::compute::{binary, take, try_binary};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, i256};
use arrow::error::ArrowError;

use super::{Kernel, any_null, failed, overflow, row_count};
use crate::Result;
use crate::dialect::types::{MAX_DIGITS, digits};

/// An operator on two integers of one type, or on two decimals. Division by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Checked {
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
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        if let Some(result) = self.without_branches(args, returns) {
            return Ok(result);
        }
        let rows = row_count(args);
        let whole = |arg: &ArrayRef| match arg.len() == rows {
            true => Ok(arg.clone()),
            false => take(arg, &UInt32Array::from_value(0, rows), None).map_err(|error| failed(error, returns)),
        };
        let (left, right) = (&whole(&args[0])?, &whole(&args[1])?);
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

/// Computes every row, NULL or not, with no branch. `None` if `step` says that one of its results may be wrong.
fn undoubted<T: ArrowPrimitiveType>(
    args: &[ArrayRef],
    returns: &DataType,
    step: impl Fn(T::Native, T::Native) -> (T::Native, bool),
) -> Option<ArrayRef> {
    let mut doubted = false;
    let mut step = |a, b| {
        let (value, doubt) = step(a, b);
        doubted |= doubt;
        value
    };
    let (left, right) = (args[0].as_primitive_opt::<T>()?.values(), args[1].as_primitive_opt::<T>()?.values());
    let values: Vec<_> = match (&left[..], &right[..]) {
        (&[a], right) => right.iter().map(|b| step(a, *b)).collect(),
        (left, &[b]) => left.iter().map(|a| step(*a, b)).collect(),
        (left, right) => left.iter().zip(right).map(|(a, b)| step(*a, *b)).collect(),
    };
    let result = PrimitiveArray::<T>::new(values.into(), any_null(args)).with_data_type(returns.clone());
    (!doubted).then(|| Arc::new(result) as ArrayRef)
}

/// A step on decimals that fit 64 bits, as nearly all do. Their product has at most 38 digits.
fn narrow(step: impl Fn(i128, i128) -> i128) -> impl Fn(i128, i128) -> (i128, bool) {
    move |a, b| {
        let (low_a, low_b) = (i128::from(a as i64), i128::from(b as i64));
        (step(low_a, low_b), (low_a != a) | (low_b != b))
    }
}

impl Checked {
    /// The usual case, in which nothing comes near overflowing.
    fn without_branches(self, args: &[ArrayRef], returns: &DataType) -> Option<ArrayRef> {
        match (self, returns) {
            (Self::Add, DataType::Int32) => undoubted::<Int32Type>(args, returns, i32::overflowing_add),
            (Self::Add, DataType::Int64) => undoubted::<Int64Type>(args, returns, i64::overflowing_add),
            (Self::Subtract, DataType::Int32) => undoubted::<Int32Type>(args, returns, i32::overflowing_sub),
            (Self::Subtract, DataType::Int64) => undoubted::<Int64Type>(args, returns, i64::overflowing_sub),
            (Self::Multiply, DataType::Int32) => undoubted::<Int32Type>(args, returns, i32::overflowing_mul),
            (Self::Multiply, DataType::Int64) => undoubted::<Int64Type>(args, returns, i64::overflowing_mul),
            (Self::Add | Self::Subtract | Self::Multiply, DataType::Decimal128(_, scale)) => {
                let (left, right) = (digits(args[0].data_type())?.1, digits(args[1].data_type())?.1);
                if self == Self::Multiply {
                    let is_exact = left + right == *scale;
                    return is_exact.then(|| undoubted::<Decimal128Type>(args, returns, narrow(|a, b| a * b)))?;
                }
                let factor = |from: i8| 10_i64.checked_pow((scale - from) as u32);
                let (left, right) = (factor(left)?, factor(right)? * if self == Self::Add { 1 } else { -1 });
                undoubted::<Decimal128Type>(args, returns, narrow(|a, b| a * i128::from(left) + b * i128::from(right)))
            }
            _ => None,
        }
    }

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
pub(in crate::dialect) enum Rounding {
    HalfAwayFromZero,
    HalfToEven,
    Down,
    Up,
    TowardZero,
}

/// Rounds doubles or decimals to `places` after the point, which are fewer than a decimal has and may be negative.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Round {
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

/// Rounds to the places in a second argument. They differ from row to row, so a decimal keeps its scale.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct RoundEach(pub Rounding);

impl Kernel for RoundEach {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let places = args[1].as_primitive::<Int64Type>();
        let round = |places: i64| Round { rounding: self.0, places: places.clamp(-38, 38) as i8 };
        let Some((_, scale)) = digits(args[0].data_type()) else {
            let rounded: Result<Float64Array, _> =
                binary(args[0].as_primitive::<Float64Type>(), places, |value, places| round(places).double(value));
            return Ok(Arc::new(rounded.map_err(|error| failed(error, returns))?));
        };
        let rounded = try_binary(args[0].as_primitive::<Decimal128Type>(), places, |value, places| {
            let round = round(places);
            let step = 10_i128.checked_pow((scale - round.places).max(0) as u32).ok_or_else(too_large)?;
            round.steps(value, step).checked_mul(step).ok_or_else(too_large)
        });
        fit(rounded.map_err(|error| failed(error, returns))?, returns)
    }
}

impl Round {
    fn double(&self, value: f64) -> f64 {
        let power = 10_f64.powi(i32::from(self.places).abs());
        let shifted = if self.places < 0 { value / power } else { value * power };
        // The double 2.55 is a little less than that, yet ten times it is 25.5. What the product lost breaks the tie.
        let past_half = || match self.places > 0 && shifted.fract().abs() == 0.5 {
            true => value.mul_add(power, -shifted) * value,
            false => 0.0,
        };
        let whole = match self.rounding {
            Rounding::HalfAwayFromZero | Rounding::HalfToEven if past_half() < 0.0 => shifted.trunc(),
            Rounding::HalfToEven if past_half() > 0.0 => shifted.round(),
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
