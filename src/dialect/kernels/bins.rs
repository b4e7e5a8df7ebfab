//! The upper bounds of bins of one width, as DuckDB's `equi_width_bins` gives them.

use std::iter::successors;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use itertools::{Itertools, izip};

use super::{Stateless, stateless};
use crate::{Error, Result};

const MAX_BINS: i64 = 1_000_000;
/// Bins of integers are measured in thousandths, so that their widths need not be whole.
const PARTS: i128 = 1_000;

/// Takes the two ends, as bigints or doubles, a number of bins, and whether the bounds are to be round numbers.
pub const EQUI_WIDTH_BINS: Stateless = stateless("EquiWidthBins", |args, _| match args[0].data_type() {
    DataType::Int64 => lists::<Int64Type>(args, of_integers),
    _ => lists::<Float64Type>(args, of_doubles),
});

/// Gives the bounds from the highest down, and none if the range cannot be split.
type Split<N> = fn(N, N, usize, bool) -> Option<Vec<N>>;

fn lists<T: ArrowPrimitiveType>(args: &[ArrayRef], split: Split<T::Native>) -> Result<ArrayRef> {
    let bounds = |low: T::Native, high: T::Native, count: i64, is_nice: bool| {
        if high < low || !(1..=MAX_BINS).contains(&count) {
            return Err(Error::data(format!("`equi_width_bins` needs its ends in order, and 1 to {MAX_BINS} bins")));
        }
        let bounds = if low == high { Some(vec![high]) } else { split(low, high, count as usize, is_nice) };
        let mut bounds = bounds
            .filter(|bounds| !bounds.is_empty())
            .ok_or_else(|| Error::data(format!("cannot split the range from {low:?} to {high:?} into {count} bins")))?;
        if bounds[0] < high {
            bounds[0] = high;
        }
        Ok(bounds.into_iter().rev().map(Some))
    };
    let (lows, highs) = (args[0].as_primitive::<T>(), args[1].as_primitive::<T>());
    let rows = izip!(lows, highs, args[2].as_primitive::<Int64Type>(), args[3].as_boolean());
    let lists = rows.map(|(low, high, count, is_nice)| Some(bounds(low?, high?, count?, is_nice?)));
    let lists = lists.map(Option::transpose).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(ListArray::from_iter_primitive::<T, _, _>(lists)))
}

/// The multiples of a power of ten to which a width may be rounded. The nearer wins, and in a tie the second.
fn multiples(reaches_two: bool, reaches_three: bool) -> [u8; 2] {
    [if reaches_three { 10 } else { 2 }, if reaches_two { 5 } else { 1 }]
}

fn of_integers(low: i64, high: i64, count: usize, is_nice: bool) -> Option<Vec<i64>> {
    let (bottom, mut top) = (i128::from(low) * PARTS, i128::from(high) * PARTS);
    let mut width = Some((top - bottom) / count as i128).filter(|width| *width > 0)?;
    if is_nice {
        let power = 10_i128.pow((width - 1).max(1).ilog10());
        let [first, second] = multiples(width >= 2 * power, width >= 3 * power)
            .map(|multiple| power * i128::from(multiple))
            .map(|unit| (width + unit / 2) / unit * unit);
        let nice = if (width - first).abs() < (width - second).abs() { first } else { second };
        let rounded = (top + nice - 1).checked_div(nice)? * nice;
        if rounded != bottom {
            (top, width) = (rounded, nice);
        }
    }
    let bounds = successors(Some(top), |bound| Some(bound - width)).take_while(|bound| *bound > bottom);
    let bounds = bounds.map(|bound| (bound / PARTS).clamp(i64::MIN.into(), i64::MAX.into()) as i64);
    Some(bounds.dedup().take(if is_nice { 2 * count } else { count }).collect())
}

fn of_doubles(low: f64, high: f64, count: usize, is_nice: bool) -> Option<Vec<f64>> {
    let bins = count as f64;
    let width = if (high - low).is_finite() { (high - low) / bins } else { high / bins - low / bins };
    let mut width = Some(width).filter(|width| width.is_normal())?;
    let power = match width < 1.0 {
        true => successors(Some(1.0_f64), |power| Some(power / 10.0)).find(|power| *power <= width)?,
        false => successors(Some(1.0_f64), |power| Some(power * 10.0)).find(|power| *power >= width)? / 10.0,
    };
    let mut top = high;
    if is_nice {
        let [first, second] = multiples(width >= 2.0 * power, width >= 3.0 * power)
            .map(|multiple| power * f64::from(multiple))
            .map(|unit| (width / unit).round() * unit);
        width = if (width - first).abs() < (width - second).abs() { first } else { second };
        top = Some((high / width).ceil() * width).filter(|top| top.is_finite())?;
    }
    let scale = 10.0 / power;
    let bounds = successors(Some(top), |bound| Some(bound - width)).take_while(|bound| *bound > low);
    let bounds = bounds.take(if is_nice { 2 * count } else { count });
    let bounds = bounds.map(|bound| if is_nice { (bound * scale).round() / scale } else { bound });
    Some(bounds.take_while(|bound| *bound > low).dedup().collect())
}
