//! What is known of one column of one file. Bounds cover every row that was written, deleted since or not.

use std::ops::Not;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::ColumnType;
use crate::time::pack;

/// A value in its column's own units: days, micro- or nanoseconds, a decimal's unscaled digits, 0 and 1 for booleans.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bound {
    Int(i64),
    Float(f64),
    Text(String),
}

impl Bound {
    /// The values of an array. NULLs, infinities, decimals past 64 bits and unordered types give no bound.
    pub fn from_array(array: &dyn Array) -> Vec<Option<Self>> {
        let converted = || -> Option<Vec<Option<Self>>> {
            Some(match array.data_type() {
                DataType::Decimal128(..) => {
                    let values = array.as_primitive::<Decimal128Type>().iter();
                    values.map(|value| i64::try_from(value?).ok().map(Self::Int)).collect()
                }
                DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                    let text = cast(array, &DataType::Utf8View).ok()?;
                    text.as_string_view().iter().map(|value| Some(Self::Text(value?.to_owned()))).collect()
                }
                kind if kind.is_floating() => {
                    let floats = cast(array, &DataType::Float64).ok()?;
                    let values = floats.as_primitive::<Float64Type>().iter();
                    values.map(|value| value.filter(|value| value.is_finite()).map(Self::Float)).collect()
                }
                kind if kind.is_integer() || kind.is_temporal() || *kind == DataType::Boolean => {
                    let integers = cast(array, &DataType::Int64).ok()?;
                    integers.as_primitive::<Int64Type>().iter().map(|value| value.map(Self::Int)).collect()
                }
                _ => return None,
            })
        };
        converted().unwrap_or_else(|| vec![None; array.len()])
    }

    /// Bounds as an array of their column's type.
    pub fn to_array(bounds: &[Option<&Self>], kind: &DataType) -> Result<ArrayRef, ArrowError> {
        let integers = bounds.iter().map(|bound| if let Some(Self::Int(value)) = bound { Some(*value) } else { None });
        match kind {
            DataType::Decimal128(..) => {
                let decimals: Decimal128Array = integers.map(|value| value.map(i128::from)).collect();
                Ok(Arc::new(decimals.with_data_type(kind.clone())))
            }
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
                let text = bounds.iter().map(|b| if let Some(Self::Text(value)) = b { Some(value) } else { None });
                cast(&text.collect::<StringViewArray>(), kind)
            }
            _ if kind.is_floating() => {
                let floats = bounds.iter().map(|b| if let Some(Self::Float(value)) = b { Some(*value) } else { None });
                cast(&floats.collect::<Float64Array>(), kind)
            }
            _ => cast(&integers.collect::<Int64Array>(), kind),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<Bound>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Bound>,
    /// Set when the lower bound may be below every value, as a shortened text is.
    #[serde(default, skip_serializing_if = "<&bool>::not")]
    pub loose_min: bool,
    #[serde(default, skip_serializing_if = "<&bool>::not")]
    pub loose_max: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nulls: Option<u64>,
    /// How many floats are NaN. Parquet's bounds leave NaN out, so a column has bounds only when this is zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nans: Option<u64>,
    /// Set when a table's file holds the column's times, and so its bounds, in nanoseconds.
    #[serde(default, skip_serializing_if = "<&bool>::not")]
    pub nanos: bool,
}

impl ColumnStats {
    /// The statistics of a column that a file of this many rows does not have.
    pub fn all_null(rows: u64) -> Self {
        Self { nulls: Some(rows), ..Self::default() }
    }

    /// These statistics of a table's file, in the unit of its column's type. Bounds on instants say nothing of offsets.
    pub fn in_unit_of(mut self, kind: &ColumnType) -> Self {
        use ColumnType::{TimeNs, TimestampNs, TimestampOffset, TimestampTzNs};
        if matches!(kind, TimeNs | TimestampNs | TimestampTzNs | TimestampOffset) && !self.nanos {
            let packed =
                |bound| if let Bound::Int(micros) = bound { pack(micros, 0).ok().map(Bound::Int) } else { None };
            (self.min, self.max, self.nanos) = (self.min.and_then(packed), self.max.and_then(packed), true);
        }
        let is_loose = *kind == TimestampOffset;
        Self { loose_min: self.loose_min || is_loose, loose_max: self.loose_max || is_loose, ..self }
    }

    /// The value of every row, when there is just one.
    pub fn constant(&self) -> Option<&Bound> {
        let exact = !self.loose_min && !self.loose_max && self.nulls == Some(0);
        self.min.as_ref().filter(|_| exact && self.min == self.max)
    }
}
