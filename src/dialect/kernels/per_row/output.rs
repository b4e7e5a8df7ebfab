//! The results of functions of one row, and how they become arrays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    LargeStringArray, StringViewArray, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalMonthDayNano};

use crate::dialect::kernels::floats::positive_nan;
use crate::dialect::kernels::nested::lists::list_array;
use crate::dialect::types::{INTERVAL, TEXT};
use crate::{Error, Result};

/// A result whose Rust type decides its SQL type, so that it goes straight into an array.
pub trait Output: Sized {
    const TYPE: DataType;

    fn collect(values: &mut dyn Iterator<Item = Result<Option<Self>>>) -> Result<ArrayRef>;
}

macro_rules! output {
    ($($value:ty, $array:ty, $data_type:expr;)*) => {$(
        impl Output for $value {
            const TYPE: DataType = $data_type;

            fn collect(values: &mut dyn Iterator<Item = Result<Option<Self>>>) -> Result<ArrayRef> {
                Ok(Arc::new(values.collect::<Result<$array>>()?))
            }
        }
    )*};
}

output! {
    String, StringViewArray, TEXT;
    &str, StringViewArray, TEXT;
    Vec<u8>, BinaryViewArray, DataType::BinaryView;
    bool, BooleanArray, DataType::Boolean;
    i64, Int64Array, DataType::Int64;
    IntervalMonthDayNano, IntervalMonthDayNanoArray, INTERVAL;
}

impl Output for f64 {
    const TYPE: DataType = DataType::Float64;

    fn collect(values: &mut dyn Iterator<Item = Result<Option<Self>>>) -> Result<ArrayRef> {
        Ok(Arc::new(values.map(|value| Ok(value?.map(positive_nan))).collect::<Result<Float64Array>>()?))
    }
}

impl Output for i128 {
    const TYPE: DataType = DataType::Decimal128(38, 0);

    fn collect(values: &mut dyn Iterator<Item = Result<Option<Self>>>) -> Result<ArrayRef> {
        Ok(Arc::new(values.collect::<Result<Decimal128Array>>()?.with_data_type(Self::TYPE)))
    }
}

impl<R: Output> Output for Option<R> {
    const TYPE: DataType = R::TYPE;

    fn collect(values: &mut dyn Iterator<Item = Result<Option<Self>>>) -> Result<ArrayRef> {
        R::collect(&mut values.map(|value| value.map(Option::flatten)))
    }
}

/// A result of any type, which may be nested and may borrow from the arguments.
/// NULL is `None`, so that `?` on a NULL argument gives NULL.
pub enum Cell<'a> {
    /// Text, or JSON.
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    Integer(i64),
    Boolean(bool),
    /// A list's items, or a struct's fields.
    Several(Vec<Option<Cell<'a>>>),
    Failure(Box<Error>),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Option<Self> {
        Some(Self::Text(text.into()))
    }

    pub fn count(count: usize) -> Option<Self> {
        Some(Self::Integer(count as i64))
    }

    pub fn boolean(value: bool) -> Option<Self> {
        Some(Self::Boolean(value))
    }

    pub fn several(cells: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        Some(Self::Several(cells.into_iter().collect()))
    }

    /// Stops the query.
    pub fn fail(error: Error) -> Option<Self> {
        Some(Self::Failure(Box::new(error)))
    }

    /// Text, or else the error that stops the query.
    pub fn text_or_fail(text: Result<String>) -> Option<Self> {
        text.map_or_else(Self::fail, Self::text)
    }
}

/// The array of type `to` that holds the cells.
pub fn array_of(cells: Vec<Option<Cell>>, to: &DataType) -> Result<ArrayRef> {
    macro_rules! all {
        ($kind:ident) => {
            cells.into_iter().map(|cell| if let Some(Cell::$kind(value)) = cell { Some(value) } else { None })
        };
    }
    Ok(match to {
        DataType::Utf8View => Arc::new(all!(Text).collect::<StringViewArray>()),
        DataType::LargeUtf8 => Arc::new(all!(Text).collect::<LargeStringArray>()),
        DataType::BinaryView => Arc::new(all!(Bytes).collect::<BinaryViewArray>()),
        DataType::Boolean => Arc::new(all!(Boolean).collect::<BooleanArray>()),
        DataType::List(item) => {
            let lists: Vec<_> = all!(Several).collect();
            let lengths: Vec<_> = lists.iter().map(|items| items.as_ref().map(Vec::len)).collect();
            list_array(&lengths, array_of(lists.into_iter().flatten().flatten().collect(), item.data_type())?)?
        }
        DataType::Struct(fields) => {
            let mut rows: Vec<_> = all!(Several).map(|row| row.unwrap_or_default().into_iter()).collect();
            let columns = fields
                .iter()
                .map(|field| array_of(rows.iter_mut().map(|row| row.next().flatten()).collect(), field.data_type()));
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, None)?)
        }
        _ => cast(&all!(Integer).collect::<Int64Array>(), to)?,
    })
}
