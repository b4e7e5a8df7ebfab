//! One decoded page of a column. Its NULLs and its dictionary are applied only to the rows that are asked for.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, FixedSizeBinaryArray, Int32Array, Int64Array, StringViewArray,
    UInt32Array, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, Int32Type, Int64Type};
use arrow::error::ArrowError;
use bytes::Bytes;
use itertools::Itertools;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::Page as Stored;

use super::encodings::{codes, deltas, levels, plain, plain_texts, texts_after_lengths};

type Result<T> = std::result::Result<T, ArrowError>;

/// A page is decoded whole, so a larger one is left to the library.
const MAX_ROWS: u32 = 1 << 22;

/// How a column that is not nested is stored, and the type that it is read as.
pub struct Form {
    pub physical: Physical,
    /// The bytes of each value, if they are fixed.
    pub width: i32,
    pub is_optional: bool,
    pub kind: DataType,
}

pub struct Page {
    /// The page's rows, among its row group's.
    pub rows: Range<usize>,
    present: Option<Present>,
    /// One for each row that is present, or else the dictionary.
    values: ArrayRef,
    codes: Option<ScalarBuffer<u32>>,
}

/// Which rows are not NULL.
struct Present {
    words: ScalarBuffer<u64>,
    /// The bits set before each word.
    before: Vec<u32>,
}

impl Form {
    /// Whether the stored values need no more than a new label, or more bits.
    pub fn is_simple(&self) -> bool {
        use DataType::{Date32, Decimal128, Float64, Int32, Int64, Timestamp, Utf8View};
        matches!(
            (self.physical, &self.kind),
            (Physical::INT32, Int32 | Date32 | Decimal128(..))
                | (Physical::INT64, Int64 | Timestamp(..) | Decimal128(..))
                | (Physical::DOUBLE, Float64)
                | (Physical::BYTE_ARRAY, Utf8View)
        ) || matches!((self.physical, &self.kind, self.width), (Physical::FIXED_LEN_BYTE_ARRAY, Decimal128(..), 1..=16))
    }

    pub fn dictionary(&self, stored: Stored) -> Option<ArrayRef> {
        let Stored::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY, .. } =
            stored
        else {
            return None;
        };
        self.finished(self.values(&buf, num_values as usize, Encoding::PLAIN)?).ok()
    }

    fn values(&self, bytes: &Bytes, count: usize, encoding: Encoding) -> Option<ArrayRef> {
        Some(match (self.physical, encoding) {
            (Physical::INT32, Encoding::PLAIN) => Arc::new(Int32Array::from(plain(bytes, count, i32::from_le_bytes)?)),
            (Physical::INT64 | Physical::DOUBLE, Encoding::PLAIN) => {
                Arc::new(Int64Array::from(plain(bytes, count, i64::from_le_bytes)?))
            }
            (Physical::INT32, Encoding::DELTA_BINARY_PACKED) => {
                Arc::new(Int32Array::from(deltas(bytes, count, |value| value as i32)?.0))
            }
            (Physical::INT64, Encoding::DELTA_BINARY_PACKED) => {
                Arc::new(Int64Array::from(deltas(bytes, count, |value| value)?.0))
            }
            (Physical::FIXED_LEN_BYTE_ARRAY, Encoding::PLAIN) => {
                let values = bytes.slice_ref(bytes.get(..count.checked_mul(self.width as usize)?)?);
                Arc::new(FixedSizeBinaryArray::try_new(self.width, values.into(), None).ok()?)
            }
            (Physical::BYTE_ARRAY, Encoding::PLAIN) => Arc::new(plain_texts(bytes, count)?),
            (Physical::BYTE_ARRAY, Encoding::DELTA_LENGTH_BYTE_ARRAY) => Arc::new(texts_after_lengths(bytes, count)?),
            _ => return None,
        })
    }

    /// Values in the type that the column is read as.
    fn finished(&self, values: ArrayRef) -> Result<ArrayRef> {
        let kind = self.kind.clone();
        Ok(match (values.data_type(), &self.kind) {
            (own, wanted) if own == wanted => values,
            (DataType::Utf8, _) => Arc::new(StringViewArray::from(values.as_string::<i32>())),
            (DataType::FixedSizeBinary(_), _) => Arc::new(decimals(values.as_fixed_size_binary()).with_data_type(kind)),
            (DataType::Int32, DataType::Decimal128(..)) => {
                Arc::new(values.as_primitive::<Int32Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(kind))
            }
            (DataType::Int64, DataType::Decimal128(..)) => {
                Arc::new(values.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(kind))
            }
            _ => make_array(values.to_data().into_builder().data_type(kind).build()?),
        })
    }
}

impl Page {
    /// Rows that the library has decoded.
    pub fn of(start: usize, values: ArrayRef) -> Self {
        Self { rows: start..start + values.len(), present: None, values, codes: None }
    }

    /// `None` if the page is in a rare encoding, or is damaged.
    pub fn decode(start: usize, stored: &Stored, form: &Form, dictionary: Option<&ArrayRef>) -> Option<Self> {
        let (bytes, rows) = (stored.buffer(), Some(stored.num_values()).filter(|rows| *rows <= MAX_ROWS)? as usize);
        let at = match stored {
            Stored::DataPage { .. } if !form.is_optional => 0..0,
            Stored::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                4..4 + u32::from_le_bytes(*bytes.first_chunk()?) as usize
            }
            Stored::DataPageV2 { def_levels_byte_len, rep_levels_byte_len: 0, .. } => 0..*def_levels_byte_len as usize,
            _ => return None,
        };
        let (defined, bytes) = (bytes.get(at.clone())?, bytes.slice(at.end..));
        let present = if form.is_optional { Some(Present::new(levels(defined, rows)?)) } else { None };
        let count = present.as_ref().map_or(rows, |present| present.rank(rows));
        let (values, codes) = match stored.encoding() {
            _ if count == 0 => return Some(Self::of(start, new_null_array(&form.kind, rows))),
            Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => {
                (dictionary?.clone(), Some(codes(&bytes, count, dictionary?.len())?.into()))
            }
            encoding => (form.values(&bytes, count, encoding)?, None),
        };
        Some(Self { rows: start..start + rows, present: present.filter(|_| count < rows), values, codes })
    }

    /// Each row's entry in the dictionary, if the page has one and no NULL.
    pub fn codes_of_all(&self) -> Option<&[u32]> {
        self.codes.as_deref().filter(|_| self.present.is_none())
    }

    /// Rows that follow one another.
    pub fn run(&mut self, rows: Range<usize>, form: &Form) -> Result<ArrayRef> {
        let (start, count) = (rows.start - self.rows.start, rows.len());
        if matches!(self.values.data_type(), DataType::Utf8 | DataType::FixedSizeBinary(_)) {
            self.values = form.finished(self.values.clone())?;
        }
        let Some(present) = &self.present else {
            return form.finished(match &self.codes {
                Some(codes) => take(&self.values, &UInt32Array::new(codes.slice(start, count), None), None)?,
                None => self.values.slice(start, count),
            });
        };
        let known = BooleanBuffer::new(present.words.inner().clone(), start, count);
        let (first, nulls) = (present.rank(start), Some(NullBuffer::new(known.clone())));
        form.finished(match (&self.codes, self.values.data_type()) {
            (Some(codes), _) => take(&self.values, &UInt32Array::new(spread(&codes[first..], &known), nulls), None)?,
            (None, DataType::Int32) => {
                let values = self.values.as_primitive::<Int32Type>().values();
                Arc::new(Int32Array::new(spread(&values[first..], &known), nulls))
            }
            (None, DataType::Int64) => {
                let values = self.values.as_primitive::<Int64Type>().values();
                Arc::new(Int64Array::new(spread(&values[first..], &known), nulls))
            }
            (None, _) => {
                let places = (first as u32..self.values.len().min(first + count) as u32).collect_vec();
                take(&self.values, &UInt32Array::new(spread(&places, &known), nulls), None)?
            }
        })
    }

    /// Some rows, in order.
    pub fn picked(&self, rows: &[u32], form: &Form) -> Result<ArrayRef> {
        let own = |row: &u32| *row as usize - self.rows.start;
        let Some(present) = &self.present else {
            return self.at(rows.iter().map(|row| own(row) as u32).collect(), None, form);
        };
        let known = BooleanBuffer::collect_bool(rows.len(), |at| present.has(own(&rows[at])));
        self.at(rows.iter().map(|row| present.rank(own(row)) as u32).collect(), Some(known), form)
    }

    /// The values at some places among those that are present. A NULL's place may be the one after the last.
    fn at(&self, mut places: Vec<u32>, known: Option<BooleanBuffer>, form: &Form) -> Result<ArrayRef> {
        let count = self.codes.as_ref().map_or(self.values.len(), |codes| codes.len()) as u32;
        places.iter_mut().rev().take_while(|place| **place == count).for_each(|place| *place = 0);
        if let Some(codes) = &self.codes {
            places.iter_mut().for_each(|place| *place = codes[*place as usize]);
        }
        let nulls = known.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        form.finished(take(&self.values, &UInt32Array::new(places.into(), nulls), None)?)
    }
}

/// Signed integers of up to 16 bytes, with the highest byte first.
fn decimals(stored: &FixedSizeBinaryArray) -> Decimal128Array {
    let (width, bytes) = (stored.value_length() as usize, stored.value_data());
    let values: Vec<i128> = match width {
        16 => bytes.as_chunks().0.iter().map(|value| i128::from_be_bytes(*value)).collect(),
        _ => {
            let value = |bytes: &[u8]| {
                bytes[1..].iter().fold(i128::from(bytes[0] as i8), |high, byte| high << 8 | i128::from(*byte))
            };
            bytes.chunks_exact(width).map(value).collect()
        }
    };
    Decimal128Array::new(values.into(), stored.nulls().cloned())
}

/// The next of the values for each bit that is set. The others get any of them, or zero.
fn spread<T: ArrowNativeType>(mut values: &[T], known: &BooleanBuffer) -> ScalarBuffer<T> {
    let mut all = vec![T::default(); known.len().next_multiple_of(64)];
    for (out, word) in all.as_chunks_mut::<64>().0.iter_mut().zip(known.bit_chunks().iter_padded()) {
        let mut padded;
        let next: &[T; 64] = match values.first_chunk() {
            Some(next) => next,
            None => {
                padded = [T::default(); 64];
                padded[..values.len()].copy_from_slice(values);
                &padded
            }
        };
        let mut taken = 0;
        for (at, out) in out.iter_mut().enumerate() {
            *out = next[taken % 64];
            taken += (word >> at & 1) as usize;
        }
        values = &values[taken..];
    }
    all.truncate(known.len());
    all.into()
}

impl Present {
    fn new(words: Vec<u64>) -> Self {
        let mut count = 0;
        let before = words.iter().map(|word| {
            count += word.count_ones();
            count - word.count_ones()
        });
        Self { before: before.collect_vec(), words: words.into() }
    }

    #[inline]
    fn has(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    /// How many rows before this one are present.
    #[inline]
    fn rank(&self, row: usize) -> usize {
        (self.before[row / 64] + (self.words[row / 64] & ((1 << (row % 64)) - 1)).count_ones()) as usize
    }
}
