//! The keys that a join has hashed or that are looked up, by which a scan drops the rows that would not match.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use futures::StreamExt;

use super::{Among, Batches, Formula, Pruner};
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

    /// Which values are keys, unless only bounds are known.
    pub(super) fn contains(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        let found = match values.data_type() {
            DataType::Int32 => self.has(values.as_primitive::<Int32Type>().values()),
            DataType::Date32 => self.has(values.as_primitive::<Date32Type>().values()),
            _ => self.has(values.as_primitive_opt::<Int64Type>()?.values()),
        }?;
        Some(values.nulls().map_or(found.clone(), |known| &found & known.inner()))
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

/// One column of a scan, and the keys that it must be among.
#[derive(Debug)]
pub struct JoinFilter {
    /// The column's number in the scan's output.
    pub(super) column: usize,
    keys: Wanted,
    seen: AtomicU64,
    passed: AtomicU64,
}

#[derive(Debug)]
pub(super) enum Wanted {
    /// The column, and a join's keys. Until the join has them all, every row passes.
    Hashed(Formula, Arc<OnceLock<JoinKeys>>),
    Listed(Among),
}

impl JoinFilter {
    pub(super) fn new(column: usize, keys: Wanted) -> Self {
        Self { column, keys, seen: AtomicU64::new(0), passed: AtomicU64::new(0) }
    }

    pub(super) fn narrow(&self, pruner: Pruner) -> Result<Pruner> {
        let Wanted::Hashed(formula, keys) = &self.keys else { return Ok(pruner) };
        let Some(JoinKeys { bounds: (low, high), .. }) = keys.get() else { return Ok(pruner) };
        let bound = |value: i64| ScalarValue::from(value).cast_to(&formula.data_type);
        Ok(pruner.and_between(formula, bound(*low)?, bound(*high)?))
    }

    /// The share of rows that have passed, once enough have been seen.
    pub(super) fn share(&self) -> Option<f64> {
        let seen = self.seen.load(Relaxed);
        (seen >= TRIAL_ROWS).then(|| self.passed.load(Relaxed) as f64 / seen as f64)
    }

    /// False until the keys are known, and once so many rows have passed that testing is a waste.
    pub(super) fn is_useful(&self) -> bool {
        let is_known = match &self.keys {
            Wanted::Hashed(_, keys) => keys.get().is_some_and(|keys| keys.bits.is_some()),
            Wanted::Listed(_) => true,
        };
        is_known && self.share().is_none_or(|share| share < 0.7)
    }

    /// Which values may match, if the keys are known.
    pub(super) fn matching(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        match &self.keys {
            Wanted::Hashed(_, keys) => keys.get()?.contains(values),
            Wanted::Listed(keys) => keys.contains(std::slice::from_ref(values)).ok(),
        }
    }

    /// Counts the outcome of a test of rows towards the filter's share.
    pub(super) fn note(&self, passes: &BooleanBuffer) {
        self.seen.fetch_add(passes.len() as u64, Relaxed);
        self.passed.fetch_add(passes.count_set_bits() as u64, Relaxed);
    }

    /// Which rows may match, if the filter is useful.
    pub(super) fn test(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        self.is_useful().then(|| self.matching(values))?.inspect(|passes| self.note(passes))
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
