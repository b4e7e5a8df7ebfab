//! The keys that a join has hashed, by which a scan drops the rows that the join would not match.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use futures::StreamExt;

use super::{Batches, Formula, Pruner};
use crate::Result;

/// Keys that span more values than this are known only by their bounds.
const MAX_SPAN: u64 = 1 << 28;
/// A join filter is judged once it has seen this many rows.
const TRIAL_ROWS: u64 = 1 << 16;

/// A set of whole numbers or dates.
#[derive(Debug)]
pub struct JoinKeys {
    bounds: (i64, i64),
    /// A bit for each value from the lower bound on, and then an empty word.
    bits: Option<Vec<u64>>,
}

impl JoinKeys {
    pub fn takes(kind: &DataType) -> bool {
        matches!(kind, DataType::Int32 | DataType::Int64 | DataType::Date32)
    }

    pub fn new(arrays: &[ArrayRef]) -> Result<Self> {
        let arrays = arrays.iter().map(whole_numbers).collect::<Result<Vec<_>>>()?;
        let bound = |of: fn(&Int64Array) -> Option<i64>| arrays.iter().filter_map(of);
        let (low, high) = bound(arrow::compute::min).min().zip(bound(arrow::compute::max).max()).unwrap_or((1, 0));
        let bits = (high.abs_diff(low) < MAX_SPAN).then(|| {
            let mut bits = vec![0_u64; high.abs_diff(low) as usize / 64 + 2];
            for at in arrays.iter().flatten().flatten().map(|key| key.abs_diff(low) as usize) {
                bits[at / 64] |= 1 << (at % 64);
            }
            bits
        });
        Ok(Self { bounds: (low, high), bits })
    }

    fn has<T: Copy + Into<i64>>(&self, values: &[T]) -> Option<BooleanBuffer> {
        let (bits, low) = (self.bits.as_deref()?, self.bounds.0);
        // Values outside the bounds go to the last word, so that the loop has no branch.
        let last = bits.len().checked_sub(1)?;
        let word = |values: &[T]| {
            let (bits, low, mut word) = (&bits[..=last], low, 0);
            for value in values.iter().rev() {
                let at = (*value).into().wrapping_sub(low) as u64;
                word = 2 * word + (bits[((at / 64) as usize).min(bits.len() - 1)] >> (at % 64) & 1);
            }
            word
        };
        Some(BooleanBuffer::new(values.chunks(64).map(word).collect::<Vec<u64>>().into(), 0, values.len()))
    }
}

fn whole_numbers(array: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// One column of a scan, and the keys that it must be among. Until the join has all its keys, every row passes.
#[derive(Debug)]
pub struct JoinFilter {
    /// The column's number in the scan's output.
    pub(super) column: usize,
    formula: Formula,
    keys: Arc<OnceLock<JoinKeys>>,
    seen: AtomicU64,
    passed: AtomicU64,
}

impl JoinFilter {
    pub(super) fn new(column: usize, formula: Formula, keys: Arc<OnceLock<JoinKeys>>) -> Self {
        Self { column, formula, keys, seen: AtomicU64::new(0), passed: AtomicU64::new(0) }
    }

    pub(super) fn narrow(&self, pruner: Pruner) -> Result<Pruner> {
        let Some(JoinKeys { bounds: (low, high), .. }) = self.keys.get() else { return Ok(pruner) };
        let bound = |value: i64| ScalarValue::from(value).cast_to(&self.formula.data_type);
        Ok(pruner.and_between(&self.formula, bound(*low)?, bound(*high)?))
    }

    /// The share of rows that have passed, once enough have been seen.
    pub(super) fn share(&self) -> Option<f64> {
        let seen = self.seen.load(Relaxed);
        (seen >= TRIAL_ROWS).then(|| self.passed.load(Relaxed) as f64 / seen as f64)
    }

    /// False until the keys are known, and once so many rows have passed that testing is a waste.
    pub(super) fn is_useful(&self) -> bool {
        self.keys.get().is_some_and(|keys| keys.bits.is_some()) && self.share().is_none_or(|share| share < 0.7)
    }

    /// Which values may match, if the filter is useful.
    pub(super) fn test(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        let keys = self.keys.get().filter(|_| self.is_useful())?;
        let passes = match values.data_type() {
            DataType::Int32 => keys.has(values.as_primitive::<Int32Type>().values()),
            DataType::Date32 => keys.has(values.as_primitive::<Date32Type>().values()),
            _ => keys.has(values.as_primitive_opt::<Int64Type>()?.values()),
        }?;
        let passes = values.nulls().map_or(passes.clone(), |known| &passes & known.inner());
        self.seen.fetch_add(passes.len() as u64, Relaxed);
        self.passed.fetch_add(passes.count_set_bits() as u64, Relaxed);
        Some(passes)
    }
}

/// The rows that pass every filter.
pub(super) fn passing(batches: Batches, filters: Vec<Arc<JoinFilter>>) -> Batches {
    let keep = move |batch: RecordBatch| match filters
        .iter()
        .filter_map(|filter| filter.test(batch.column(filter.column)))
        .reduce(|a, b| &a & &b)
    {
        Some(passes) => Ok(filter_record_batch(&batch, &BooleanArray::new(passes, None))?),
        None => Ok(batch),
    };
    batches.map(move |batch| keep(batch?)).boxed()
}
