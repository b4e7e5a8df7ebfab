//! Puts the rows of one batch in order of their group, and then of some keys. Only positions move, and ties keep theirs.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, Rows, SortField};
use itertools::Itertools;
use rayon::slice::ParallelSliceMut;

use crate::Result;

/// A group of more rows than this is sorted on all cores.
const PARALLEL_ROWS: usize = 1 << 19;

/// Each row's keys as one value that compares as they do.
pub enum SortKeys {
    Narrow(Vec<u64>),
    Wide(Vec<u128>),
    Encoded(Rows),
}

impl SortKeys {
    pub fn new(columns: &[ArrayRef], order: &[SortOptions], rows: usize) -> Result<Self> {
        let digits: Option<Vec<_>> = columns.iter().zip(order).map(|(column, how)| Digit::new(column, *how)).collect();
        let bits = digits.iter().flatten().map(|digit| digit.bits).sum::<u32>();
        Ok(match digits {
            Some(digits) if bits <= u64::BITS => {
                let mut keys = vec![0; rows];
                digits.iter().for_each(|digit| digit.append_to(&mut keys, |key| key.into(), |key| key as u64));
                Self::Narrow(keys)
            }
            Some(digits) if bits <= u128::BITS => {
                let mut keys = vec![0; rows];
                digits.iter().for_each(|digit| digit.append_to(&mut keys, |key| key, |key| key));
                Self::Wide(keys)
            }
            _ => Self::Encoded(encoder(columns, order)?.convert_columns(columns)?),
        })
    }

    #[inline]
    pub fn compare(&self, one: u32, other: u32) -> Ordering {
        let (one, other) = (one as usize, other as usize);
        match self {
            Self::Narrow(keys) => keys[one].cmp(&keys[other]),
            Self::Wide(keys) => keys[one].cmp(&keys[other]),
            Self::Encoded(keys) => keys.row(one).cmp(&keys.row(other)),
        }
    }
}

pub fn encoder(columns: &[ArrayRef], order: &[SortOptions]) -> Result<RowConverter> {
    let field =
        |(column, how): (&ArrayRef, &SortOptions)| SortField::new_with_options(column.data_type().clone(), *how);
    Ok(RowConverter::new(columns.iter().zip(order).map(field).collect())?)
}

/// The first bytes of an encoded row, which decide most comparisons.
#[inline]
pub fn prefix(bytes: &[u8]) -> u128 {
    let (mut first, length) = ([0; 16], bytes.len().min(16));
    first[..length].copy_from_slice(&bytes[..length]);
    u128::from_be_bytes(first)
}

/// Integers in the order of an array's values, if they have such a form. Those of NULLs mean nothing.
pub fn integers(array: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    match array.data_type() {
        DataType::UInt64 => {
            Some(array.as_primitive::<UInt64Type>().values().iter().map(|n| *n as i64 ^ i64::MIN).collect())
        }
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            values.iter().all(|n| i64::try_from(*n).is_ok()).then(|| values.iter().map(|n| *n as i64).collect())
        }
        kind if kind.is_floating() => {
            let ordered = |value: &f64| value.to_bits() as i64 ^ ((value.to_bits() as i64 >> 63) as u64 >> 1) as i64;
            Some(
                cast(array, &DataType::Float64)
                    .ok()?
                    .as_primitive::<Float64Type>()
                    .values()
                    .iter()
                    .map(ordered)
                    .collect(),
            )
        }
        DataType::Interval(_) => None,
        kind if kind.is_integer() || kind.is_temporal() || *kind == DataType::Boolean => {
            Some(cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>().values().clone())
        }
        _ => None,
    }
}

/// One key, as its distance from the first value in its order.
struct Digit<'a> {
    array: &'a ArrayRef,
    values: ScalarBuffer<i64>,
    first: i64,
    /// What is added to each distance, and what stands for NULL.
    offset: u128,
    null: u128,
    bits: u32,
}

impl<'a> Digit<'a> {
    fn new(array: &'a ArrayRef, how: SortOptions) -> Option<Self> {
        let (values, has_nulls) = (integers(array)?, array.null_count() > 0);
        let widen = |(min, max): (i64, i64), value: i64| (min.min(value), max.max(value));
        let (min, max) = match array.nulls().filter(|_| has_nulls) {
            Some(nulls) => nulls.valid_indices().map(|row| values[row]).fold((i64::MAX, i64::MIN), widen),
            None => values.iter().copied().fold((i64::MAX, i64::MIN), widen),
        };
        let largest = u128::from(max.abs_diff(min)) + u128::from(has_nulls);
        let (offset, null) = if how.nulls_first { (has_nulls.into(), 0) } else { (0, largest) };
        let (first, bits) = (if how.descending { max } else { min }, u128::BITS - largest.leading_zeros());
        Some(Self { array, values, first, offset, null, bits })
    }

    fn append_to<K: Copy>(&self, keys: &mut [K], widen: impl Fn(K) -> u128, narrow: impl Fn(u128) -> K) {
        let nulls = self.array.nulls();
        for (row, (key, value)) in keys.iter_mut().zip(self.values.iter()).enumerate() {
            let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
            let digit = if is_null { self.null } else { u128::from(value.abs_diff(self.first)) + self.offset };
            *key = narrow(widen(*key) << self.bits | digit);
        }
    }
}

/// Rows in order of their group.
#[derive(Clone)]
pub struct Grouped {
    pub places: Vec<u32>,
    /// Where each group starts among the places, and then where the last one ends.
    pub starts: Vec<u32>,
}

impl Grouped {
    /// `groups` has each row's group, which is under `count`.
    pub fn new(groups: impl Iterator<Item = usize> + Clone, count: usize) -> Self {
        let mut starts = vec![0_u32; count + 2];
        groups.clone().for_each(|group| starts[group + 2] += 1);
        (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut places = vec![0; starts[count + 1] as usize];
        for (row, group) in groups.enumerate() {
            places[starts[group + 1] as usize] = row as u32;
            starts[group + 1] += 1;
        }
        starts.pop();
        Self { places, starts }
    }

    /// Groups whose rows are together already.
    pub fn adjacent(starts: Vec<u32>) -> Self {
        Self { places: (0..starts.last().copied().unwrap_or(0)).collect(), starts }
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        self.starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }

    pub fn indices(&self) -> UInt32Array {
        self.places.clone().into()
    }

    /// Sorts each group.
    pub fn sort(&mut self, keys: &SortKeys) {
        let is_equal = |_, _| Ordering::Equal;
        match keys {
            SortKeys::Narrow(values) => self.sort_by(keys, |row| values[row], is_equal),
            SortKeys::Wide(values) => self.sort_by(keys, |row| values[row], is_equal),
            SortKeys::Encoded(rows) => {
                self.sort_by(keys, |row| prefix(rows.row(row).data()), |a, b| keys.compare(a, b))
            }
        }
    }

    fn sort_by<K: Ord + Copy + Send>(
        &mut self,
        keys: &SortKeys,
        first: impl Fn(usize) -> K,
        rest: impl Fn(u32, u32) -> Ordering + Sync,
    ) {
        let order = |a: &(K, u32), b: &(K, u32)| a.0.cmp(&b.0).then_with(|| rest(a.1, b.1)).then(a.1.cmp(&b.1));
        let mut pairs = Vec::new();
        for (&start, &end) in self.starts.iter().tuple_windows() {
            let places = &mut self.places[start as usize..end as usize];
            if places.is_sorted_by(|a, b| keys.compare(*a, *b).is_le()) {
                continue;
            }
            pairs.clear();
            pairs.extend(places.iter().map(|&row| (first(row as usize), row)));
            if pairs.len() > PARALLEL_ROWS {
                pairs.par_sort_unstable_by(order)
            } else {
                pairs.sort_unstable_by(order)
            }
            places.iter_mut().zip(&pairs).for_each(|(place, pair)| *place = pair.1);
        }
    }

    /// The stretches of each sorted group whose keys are equal.
    pub fn peers(&self, keys: &SortKeys) -> Vec<Range<usize>> {
        let mut peers = Vec::new();
        for group in self.ranges() {
            let mut start = group.start;
            for run in self.places[group].chunk_by(|a, b| keys.compare(*a, *b).is_eq()) {
                peers.push(start..start + run.len());
                start += run.len();
            }
        }
        peers
    }
}
