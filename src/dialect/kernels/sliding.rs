//! Aggregates over the frames of a window, at a constant cost for each row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, PrimitiveArray, UInt32Array};
use arrow::compute::{SortOptions, cast, take};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use datafusion::functions_aggregate::{bit_and_or_xor, count, min_max, sum};
use datafusion::logical_expr::AggregateUDF;

use super::aggregate::aggregate_of;
use super::gathered::Gathered;
use super::statistics::Statistic;
use super::sum::EXACT_SUM;
use crate::Result;
use crate::engine::operators::sort_keys::SortKeys;

/// An aggregate of each frame of rows. `None` if it has no small state that can be joined to another.
pub(crate) fn over_frames(
    function: &AggregateUDF,
    args: &[ArrayRef],
    frames: &[Range<usize>],
    returns: &DataType,
) -> Result<Option<ArrayRef>> {
    if let Some(statistic) = aggregate_of::<Statistic>(function) {
        return Ok(Some(statistic.over_frames(args, frames)));
    }
    if let Some(gathered) = aggregate_of::<Arc<Gathered>>(function) {
        return gathered.over_frames(args, frames);
    }
    let ([values], is) = (args, |other: Arc<AggregateUDF>| *function == *other) else { return Ok(None) };
    let nulls = values.logical_nulls();
    let is_known = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let of_bits = |join| cast(&folded::<Int64Type>(&cast(values, &DataType::Int64)?, frames, join), returns);
    Ok(Some(match returns {
        _ if is(count::count_udaf()) => {
            Arc::new(Int64Array::from_iter_values(slide(frames, 0, |row| i64::from(is_known(row)), |a, b| a + b)))
        }
        _ if is(EXACT_SUM.clone()) => super::sum::over_frames(values, frames, returns)?,
        DataType::Float64 if is(sum::sum_udaf()) => folded::<Float64Type>(values, frames, |a, b| a + b),
        DataType::Int64 if is(sum::sum_udaf()) => folded::<Int64Type>(values, frames, i64::wrapping_add),
        DataType::UInt64 if !is(min_max::min_udaf()) && !is(min_max::max_udaf()) => return Ok(None),
        _ if is(bit_and_or_xor::bit_and_udaf()) => of_bits(|a, b| a & b)?,
        _ if is(bit_and_or_xor::bit_or_udaf()) => of_bits(|a, b| a | b)?,
        _ if is(bit_and_or_xor::bit_xor_udaf()) => of_bits(|a, b| a ^ b)?,
        _ if !returns.is_nested() && (is(min_max::min_udaf()) || is(min_max::max_udaf())) => {
            let keys = SortKeys::new(args, &[SortOptions::new(is(min_max::max_udaf()), false)], values.len())?;
            chosen(values, frames, |earlier, later| keys.compare(later, earlier).is_lt())?
        }
        _ => return Ok(None),
    }))
}

/// The value of each frame's winning row.
pub(super) fn chosen(
    values: &ArrayRef,
    frames: &[Range<usize>],
    later_wins: impl Fn(u32, u32) -> bool,
) -> Result<ArrayRef> {
    let join = |a, b| either(a, b, |earlier, later| if later_wins(earlier, later) { later } else { earlier });
    Ok(take(values, &slide(frames, None, |row| Some(row as u32), join).collect::<UInt32Array>(), None)?)
}

fn folded<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    frames: &[Range<usize>],
    join: fn(T::Native, T::Native) -> T::Native,
) -> ArrayRef {
    let values = values.as_primitive::<T>();
    let results = slide(frames, None, |row| values.is_valid(row).then(|| values.value(row)), |a, b| either(a, b, join));
    Arc::new(results.collect::<PrimitiveArray<T>>())
}

#[inline]
fn either<T: Copy>(one: Option<T>, other: Option<T>, join: impl Fn(T, T) -> T) -> Option<T> {
    one.zip(other).map(|(one, other)| join(one, other)).or(one).or(other)
}

/// The state of each frame, from a queue of two stacks. Nothing is subtracted, so no rounding error outlives its row.
pub(super) fn slide<S: Copy>(
    frames: &[Range<usize>],
    empty: S,
    of_row: impl Fn(usize) -> S,
    join: impl Fn(S, S) -> S,
) -> impl Iterator<Item = S> {
    // For each older row, the state of it and the older rows after it. The oldest is on top.
    let (mut held, mut older, mut newer) = (0..0, Vec::new(), empty);
    frames.iter().map(move |frame| {
        if frame.start < held.start || frame.end < held.end || frame.start >= held.end {
            (held, newer) = (frame.start..frame.start, empty);
            older.clear();
        }
        newer = (held.end..frame.end).fold(newer, |all, row| join(all, of_row(row)));
        if frame.start - held.start > older.len() {
            let mut after = empty;
            newer = empty;
            older.clear();
            older.extend(frame.clone().rev().map(|row| {
                after = join(of_row(row), after);
                after
            }));
        } else {
            older.truncate(older.len() - (frame.start - held.start));
        }
        held = frame.clone();
        older.last().map_or(newer, |older| join(*older, newer))
    })
}
