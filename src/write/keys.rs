//! Keys, in a form that is quick to hash and compare. NULL equals NULL here; callers decide what that means.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayAccessor, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, Int64Array, RecordBatch, new_empty_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::rows::Rows;
use crate::Result;
use crate::scan::Formula;
use incx_storage::format::{FieldId, TableSchema};
use incx_storage::time::{self, Kind, WITH_OFFSET};

/// A `unique_key` or a `partition_by`, over a table's columns.
#[derive(Clone, Debug)]
pub struct Key {
    pub parts: Arc<[Formula]>,
    /// Differs between any two keys whose values may differ.
    pub identity: String,
}

impl Key {
    pub fn new(parts: Vec<Formula>) -> Self {
        Self { identity: parts.iter().map(|part| part.identity.as_str()).join(", "), parts: parts.into() }
    }

    /// The columns that the key reads.
    pub fn columns(&self) -> Vec<usize> {
        self.parts.iter().flat_map(|part| part.columns.iter().copied()).sorted().dedup().collect()
    }

    /// The key's column, if the key is just one column.
    pub fn field(&self, table: &TableSchema) -> Option<FieldId> {
        Some(table.columns[self.parts.iter().exactly_one().ok()?.plain?].id)
    }

    pub fn of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|part| part.evaluate(batch)).collect()
    }

    /// The keys of a batch that has just [`Self::columns`].
    pub fn of_projected(&self, batch: &RecordBatch) -> Result<Keys> {
        Keys::new(&self.parts_of_projected(batch)?)
    }

    pub fn parts_of_projected(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let columns = self.columns();
        let column = |at: usize| batch.column(columns.partition_point(|&other| other < at)).clone();
        self.parts.iter().map(|part| part.evaluate_with(batch.num_rows(), &column)).collect()
    }

    pub fn of_rows(&self, rows: &Rows) -> Result<Keys> {
        self.join(&rows.batches.iter().map(|batch| self.of(batch)).collect::<Result<Vec<_>>>()?)
    }

    /// The keys of several batches, one after another.
    pub fn join(&self, batches: &[Vec<ArrayRef>]) -> Result<Keys> {
        Keys::new(&self.concat(batches)?)
    }

    /// The keys of several batches, as one array for each part.
    pub fn concat(&self, batches: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let whole = |(at, part): (usize, &Formula)| match batches {
            [] => Ok(new_empty_array(&part.data_type)),
            _ => concat(&batches.iter().map(|parts| parts[at].as_ref()).collect::<Vec<_>>()),
        };
        Ok(self.parts.iter().enumerate().map(whole).try_collect()?)
    }

    /// One row's key, for a message.
    pub fn show(&self, row: &RecordBatch) -> Result<String> {
        let parts: Vec<_> = self.of(row)?.iter().map(|part| show_value(part, 0)).try_collect()?;
        Ok(if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) })
    }
}

/// One value, for a message.
pub fn show_value(values: &ArrayRef, row: usize) -> Result<String> {
    match values.is_null(row) {
        true => Ok("NULL".to_owned()),
        false => Ok(array_value_to_string(&time::printed(&values.slice(row, 1))?, 0)?),
    }
}

/// The keys of some rows.
#[derive(Clone, Debug)]
pub struct Keys {
    pub columns: Vec<KeyColumn>,
    pub len: usize,
}

#[derive(Clone, Debug)]
pub enum KeyColumn {
    Int(Int64Array),
    Wide(Decimal128Array),
    Bytes(BinaryViewArray),
}

impl Keys {
    pub fn supports(kind: &DataType) -> bool {
        use DataType::{Binary, BinaryView, Boolean, Decimal128, Interval};
        let is_time = kind.is_temporal() && !matches!(kind, Interval(_));
        let is_number = kind.is_signed_integer() || kind.is_floating() || matches!(kind, Decimal128(..));
        let is_bytes = kind.is_string() || matches!(kind, Binary | BinaryView);
        is_time || is_number || is_bytes || *kind == Boolean || *kind == WITH_OFFSET
    }

    /// Takes at least one array, each of a [supported](Self::supports) type.
    pub fn new(parts: &[ArrayRef]) -> Result<Self> {
        Ok(Self { columns: parts.iter().map(KeyColumn::new).try_collect()?, len: parts[0].len() })
    }

    /// The key index stores these hashes, so they are part of the table format.
    pub fn hashes(&self) -> Vec<u64> {
        let mut hashes = vec![0; self.len];
        for column in &self.columns {
            match column {
                KeyColumn::Int(values) => fold(&mut hashes, values, |row| values.value(row) as u64),
                KeyColumn::Wide(values) => fold(&mut hashes, values, |row| xxh3_64(&values.value(row).to_le_bytes())),
                KeyColumn::Bytes(values) => fold(&mut hashes, values, |row| xxh3_64(values.value(row))),
            }
        }
        hashes
    }

    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        fn value<A: ArrayAccessor>(values: A, row: usize) -> Option<A::Item> {
            values.is_valid(row).then(|| values.value(row))
        }
        self.columns.iter().zip(&other.columns).all(|pair| match pair {
            (KeyColumn::Int(a), KeyColumn::Int(b)) => value(a, row) == value(b, other_row),
            (KeyColumn::Wide(a), KeyColumn::Wide(b)) => value(a, row) == value(b, other_row),
            (KeyColumn::Bytes(a), KeyColumn::Bytes(b)) => value(a, row) == value(b, other_row),
            _ => false,
        })
    }

    /// The rows of `other` whose key may not be that of the row here that `paired` names. A row past the last is none.
    pub fn differing(&self, paired: &[u32], other: &Self) -> Vec<usize> {
        let mut rows = Vec::new();
        for pair in self.columns.iter().zip(&other.columns) {
            match pair {
                (KeyColumn::Int(a), KeyColumn::Int(b)) => {
                    let (a, b): (&[i64], &[i64]) = (a.values(), b.values());
                    rows.extend(unequal(paired, self.len, |own, row| a[own] == b[row]));
                }
                (KeyColumn::Bytes(a), KeyColumn::Bytes(b)) => {
                    rows.extend(unequal(paired, self.len, |own, row| a.value(own) == b.value(row)));
                }
                _ => rows.extend(unequal(paired, self.len, |own, row| self.same(own, other, row))),
            }
            let [a, b] = [pair.0, pair.1].map(|column| column.array().nulls().filter(|nulls| nulls.null_count() > 0));
            if a.or(b).is_some() {
                let is_null = |nulls: Option<&NullBuffer>, row| nulls.is_some_and(|nulls| nulls.is_null(row));
                rows.extend(unequal(paired, self.len, |own, row| is_null(a, own) == is_null(b, row)));
            }
        }
        rows
    }

    /// The first row whose key is wholly NULL.
    pub fn first_null(&self) -> Option<u32> {
        let nulls: Vec<_> = self.columns.iter().map(|column| column.array().nulls()).collect::<Option<_>>()?;
        (0..self.len).find(|&row| nulls.iter().all(|nulls| nulls.is_null(row))).map(|row| row as u32)
    }
}

impl KeyColumn {
    /// Keeps the order of every type but floats.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Decimal128(..=18, _) => {
                Self::Int(array.as_primitive::<Decimal128Type>().unary(|value| value as i64))
            }
            DataType::Decimal128(..) => Self::Wide(array.as_primitive().clone()),
            kind if kind.is_floating() => {
                let one_form = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
                let floats = cast(array, &DataType::Float64)?;
                Self::Int(floats.as_primitive::<Float64Type>().unary(|value| one_form(value).to_bits() as i64))
            }
            kind if kind.is_string() => {
                Self::Bytes(cast(array, &DataType::Utf8View)?.as_string_view().clone().to_binary_view())
            }
            &WITH_OFFSET => Self::new(&time::cast_exactly(array, &Kind::Instant.data_type(true))?)?,
            DataType::Binary | DataType::BinaryView => {
                Self::Bytes(cast(array, &DataType::BinaryView)?.as_binary_view().clone())
            }
            _ => Self::Int(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone()),
        })
    }

    pub fn array(&self) -> &dyn Array {
        match self {
            Self::Int(values) => values,
            Self::Wide(values) => values,
            Self::Bytes(values) => values,
        }
    }
}

fn unequal(paired: &[u32], rows: usize, is_same: impl Fn(usize, usize) -> bool) -> impl Iterator<Item = usize> {
    (0..paired.len()).filter(move |&row| (paired[row] as usize) < rows && !is_same(paired[row] as usize, row))
}

fn fold(hashes: &mut [u64], array: &impl Array, value: impl Fn(usize) -> u64) {
    const NULL: u64 = 0x6e75_6c6c_6b65_7921;
    if array.null_count() == 0 {
        return hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = mix(*hash ^ value(row)));
    }
    for (row, hash) in hashes.iter_mut().enumerate() {
        *hash = mix(*hash ^ if array.is_valid(row) { value(row) } else { NULL });
    }
}

/// SplitMix64's step: a bijection in which every input bit reaches every output bit.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Proves, almost for free, that a stream's keys are distinct when they arrive in rising runs, as ids usually do.
#[derive(Default, Serialize, Deserialize)]
pub struct AscendingKeys {
    runs: Vec<(i64, i64)>,
    disproved: bool,
}

impl AscendingKeys {
    pub fn observe(&mut self, key: &Key, batch: &RecordBatch) -> Result<()> {
        if self.disproved {
            return Ok(());
        }
        match &Keys::new(&key.of(batch)?)?.columns[..] {
            [KeyColumn::Int(ids), ..] if ids.null_count() == 0 => {
                let runs = ids.values().chunk_by(|a, b| a < b).map(|run| (run[0], run[run.len() - 1]));
                let before = self.runs.len();
                self.runs.extend(runs);
                self.disproved = self.runs.len() - before > 16;
            }
            _ => self.disproved = true,
        }
        Ok(())
    }

    /// The same proof in less space, for a stream whose keys no other stream's fall among.
    pub fn condensed(self) -> Self {
        let runs = self.runs.into_iter().coalesce(|a, b| if a.1 < b.0 { Ok((a.0, b.1)) } else { Err((a, b)) });
        Self { runs: runs.collect(), ..self }
    }

    /// Adds what was seen of another stream.
    pub fn absorb(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.disproved |= other.disproved;
    }

    pub fn are_distinct(mut self) -> bool {
        self.runs.sort_unstable();
        !self.disproved && self.runs.is_sorted_by(|a, b| a.1 < b.0)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    #[test]
    fn hashes_never_change_since_indexes_store_them() {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![Some(0), None]));
        let names: ArrayRef = Arc::new(StringViewArray::from(vec![Some("a"), None]));
        assert_eq!(Keys::new(std::slice::from_ref(&ids)).unwrap().hashes()[0], 0xe220_a839_7b1d_cdaf);
        assert_eq!(Keys::new(&[ids, names]).unwrap().hashes(), [13752882615890029796, 5324518365720148163]);
    }
}
