//! Keys, in a form that is quick to hash and compare. NULL equals NULL here; callers decide what that means.

use arrow::array::{Array, ArrayAccessor, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use incx_storage::time::{self, Kind, WITH_OFFSET};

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
                (KeyColumn::Wide(a), KeyColumn::Wide(b)) => {
                    let (a, b): (&[i128], &[i128]) = (a.values(), b.values());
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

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
