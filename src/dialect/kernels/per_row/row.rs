//! The arguments of one row.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    IntervalMonthDayNanoArray, LargeStringArray, ListArray, StringViewArray,
};
use arrow::datatypes::{DataType, IntervalMonthDayNano};

use crate::dialect::kernels::nested::json::Json;
use incx_storage::format::Dialect;

/// Whether a function sees NULL arguments, which decides what the getters of its [`Row`] return.
pub trait Nulls: Copy {
    const ARE_SEEN: bool;
    type Value<T>;

    fn value<T>(found: Option<T>) -> Self::Value<T>;
}

/// The function is not called for a row that has a NULL argument, so a getter returns the value itself.
#[derive(Clone, Copy)]
pub struct Strict(pub(super) Dialect);

impl Nulls for Strict {
    const ARE_SEEN: bool = false;
    type Value<T> = T;

    fn value<T>(found: Option<T>) -> T {
        found.expect("a function's binding casts each argument to the type that the function reads")
    }
}

/// A getter returns `None` for an argument that is NULL, is of another type, or was left out.
#[derive(Clone, Copy)]
pub struct Nullable;

impl Nulls for Nullable {
    const ARE_SEEN: bool = true;
    type Value<T> = Option<T>;

    fn value<T>(found: Option<T>) -> Option<T> {
        found
    }
}

/// One row of a function's arguments. A constant argument is an array of one value.
#[derive(Clone, Copy)]
pub struct Row<'a, N = Strict> {
    pub(super) args: &'a [ArrayRef],
    pub(super) at: usize,
    pub(super) nulls: N,
}

pub type NullableRow<'a> = Row<'a, Nullable>;

impl<'a, N: Nulls> Row<'a, N> {
    fn read<A: Array + 'static, T>(self, index: usize, value: impl Fn(&'a A, usize) -> T) -> Option<T> {
        let array: &A = self.args.get(index)?.as_any().downcast_ref()?;
        let at = self.at.min(array.len() - 1);
        (!N::ARE_SEEN || array.is_valid(at)).then(|| value(array, at))
    }

    /// The number of arguments.
    pub fn width(self) -> usize {
        self.args.len()
    }

    pub fn has(self, index: usize) -> bool {
        index < self.args.len()
    }

    pub fn data_type(self, index: usize) -> Option<&'a DataType> {
        self.args.get(index).map(|arg| arg.data_type())
    }

    /// Text, or the text of JSON.
    pub fn text(self, index: usize) -> N::Value<&'a str> {
        N::value(self.read(index, StringViewArray::value).or_else(|| self.read(index, LargeStringArray::value)))
    }

    /// The bytes of binary or of text.
    pub fn bytes(self, index: usize) -> N::Value<&'a [u8]> {
        let of_text = || self.read(index, StringViewArray::value).map(str::as_bytes);
        N::value(self.read(index, BinaryViewArray::value).or_else(of_text))
    }

    pub fn boolean(self, index: usize) -> N::Value<bool> {
        N::value(self.read(index, BooleanArray::value))
    }

    pub fn integer(self, index: usize) -> N::Value<i64> {
        N::value(self.read(index, Int64Array::value))
    }

    /// A decimal's digits, without its point.
    pub fn unscaled(self, index: usize) -> N::Value<i128> {
        N::value(self.read(index, Decimal128Array::value))
    }

    pub fn double(self, index: usize) -> N::Value<f64> {
        N::value(self.read(index, Float64Array::value))
    }

    pub fn interval(self, index: usize) -> N::Value<IntervalMonthDayNano> {
        N::value(self.read(index, IntervalMonthDayNanoArray::value))
    }
}

impl<'a> Row<'a> {
    pub fn dialect(self) -> Dialect {
        self.nulls.0
    }

    pub fn text_or(self, index: usize, default: &'a str) -> &'a str {
        if self.has(index) { self.text(index) } else { default }
    }

    pub fn integer_or(self, index: usize, default: i64) -> i64 {
        if self.has(index) { self.integer(index) } else { default }
    }
}

impl<'a> NullableRow<'a> {
    pub(in crate::dialect) fn json(self, index: usize) -> Option<Json<'a>> {
        // JSON's own type is tried first, since few arguments that are read as JSON are plain text.
        let text = self.read(index, LargeStringArray::value).or_else(|| self.text(index))?;
        Some(Json(text.trim_ascii()))
    }

    fn list(self, index: usize) -> Option<(&'a ArrayRef, Range<usize>)> {
        self.read(index, |list: &'a ListArray, at| {
            (list.values(), list.value_offsets()[at] as usize..list.value_offsets()[at + 1] as usize)
        })
    }

    /// The length of a list.
    pub fn length(self, index: usize) -> Option<usize> {
        Some(self.list(index)?.1.len())
    }

    /// The items of a list, each as a row of one argument.
    pub fn items(self, index: usize) -> Option<impl Iterator<Item = Self> + Clone + use<'a>> {
        let (values, range) = self.list(index)?;
        Some(range.map(move |at| Row { args: std::slice::from_ref(values), at, nulls: Nullable }))
    }

    /// The items of a list of keys.
    pub fn keys(self, index: usize) -> Option<Vec<Option<&'a [u8]>>> {
        Some(self.items(index)?.map(|item| item.bytes(0)).collect())
    }
}
