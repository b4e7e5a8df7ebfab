//! Exact percentiles of doubles and decimals. DataFusion's own has no decimals, and interpolates to six digits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Float64Type};
use datafusion::error::Result;

use crate::engine::operators::sort_keys::Grouped;

/// A number from 0 to 1, which is exact if it was written with up to 15 places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fraction(u64);

impl Fraction {
    const ONE: u64 = 10_u64.pow(15);
    pub const HALF: Self = Self(Self::ONE / 2);

    pub fn new(value: f64) -> Option<Self> {
        (0.0..=1.0).contains(&value).then(|| Self((value * Self::ONE as f64).round() as u64))
    }

    /// The place of the first of some values by which this share of them is reached.
    pub(super) fn reached_at(self, count: usize) -> usize {
        ((count as u128 * u128::from(self.0)).div_ceil(Self::ONE.into()) as usize).saturating_sub(1)
    }
}

/// Interpolates some way through values, and keeps their type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Percentile {
    pub fraction: Fraction,
    pub descending: bool,
    /// Whether a decimal is rounded, rather than cut.
    pub rounds: bool,
    /// Set when the result is the same percentile of the values' distances from their percentile, as for `mad`.
    pub of_deviations: bool,
}

impl Percentile {
    /// The percentile of each group of `values`, which have no NULL.
    pub(super) fn of(self, values: &ArrayRef, groups: &Grouped) -> Result<ArrayRef> {
        match values.data_type() {
            DataType::Float64 => {
                self.typed::<Float64Type>(values, groups, |low, high, share| low * (1.0 - share) + high * share)
            }
            _ if self.rounds => self.typed::<Decimal128Type>(values, groups, |low, high, share| {
                let step = distance(low, high) * share;
                let below = low + step.floor() as i128;
                below + i128::from(step - step.floor() > 0.5 || (step - step.floor() == 0.5 && below >= 0))
            }),
            _ => self.typed::<Decimal128Type>(values, groups, |low, high, share| {
                match low.unsigned_abs() >> f64::MANTISSA_DIGITS {
                    0 => (low as f64 + distance(low, high) * share) as i128,
                    _ => low + (distance(low, high) * share) as i128,
                }
            }),
        }
    }

    fn typed<T: ArrowPrimitiveType>(
        self,
        array: &ArrayRef,
        groups: &Grouped,
        between: Between<T::Native>,
    ) -> Result<ArrayRef> {
        let all = array.as_primitive::<T>().values();
        let mut all: Vec<_> = groups.places.iter().map(|&row| all[row as usize]).collect();
        let results = groups.ranges().map(|group| {
            let values = &mut all[group];
            if values.is_empty() {
                return Ok(None);
            }
            let result = self.select(values, between);
            if !self.of_deviations {
                return Ok(Some(result));
            }
            for value in values.iter_mut() {
                *value = if value.is_lt(result) { result.sub_checked(*value)? } else { value.sub_checked(result)? };
            }
            Ok(Some(self.select(values, between)))
        });
        Ok(Arc::new(results.collect::<Result<PrimitiveArray<T>>>()?.with_data_type(array.data_type().clone())))
    }

    fn select<N: ArrowNativeTypeOp>(self, values: &mut [N], between: Between<N>) -> N {
        let order = |a: &N, b: &N| if self.descending { b.compare(*a) } else { a.compare(*b) };
        let place = (values.len() - 1) as f64 * (self.fraction.0 as f64 / Fraction::ONE as f64);
        let (_, low, later) = values.select_nth_unstable_by(place as usize, order);
        match later.iter().copied().min_by(order) {
            Some(high) if place.fract() > 0.0 && high != *low => between(*low, high, place.fract()),
            _ => *low,
        }
    }
}

/// Subtracts before it rounds, so that two long numbers that are close keep their difference.
fn distance(low: i128, high: i128) -> f64 {
    (high.abs_diff(low) as f64).copysign(if high < low { -1.0 } else { 1.0 })
}

/// The value that lies some share of the way from one value to the next.
type Between<N> = fn(N, N, f64) -> N;
