//! Functions that are written for one row, for work such as hashing and parsing that no vector instruction speeds up.
//! A row with a NULL argument gives NULL, and is not computed.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryViewArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    IntervalMonthDayNanoArray, StringViewArray,
};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};

use super::floats::positive_nan;
use super::{Kernel, any_null, convert, row_count};
use crate::Result;
use crate::dialect::types::{INTERVAL, TEXT};
use incx_storage::format::Dialect;

/// A function, which is equal to any other of its name.
pub struct Named<F> {
    pub name: String,
    pub function: F,
}

impl<F> fmt::Debug for Named<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<F> PartialEq for Named<F> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<F> Eq for Named<F> {}

impl<F> Hash for Named<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// The arguments of one row. Dates are integers of days, and timestamps and times are integers of microseconds.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    args: &'a [ArrayRef],
    at: usize,
    pub dialect: Dialect,
}

impl<'a> Row<'a> {
    fn place(self, index: usize) -> usize {
        self.at.min(self.args[index].len() - 1)
    }

    pub fn data_type(self, index: usize) -> Option<&'a DataType> {
        self.args.get(index).map(|arg| arg.data_type())
    }

    pub fn has(self, index: usize) -> bool {
        index < self.args.len()
    }

    pub fn text(self, index: usize) -> &'a str {
        self.args[index].as_string_view().value(self.place(index))
    }

    pub fn text_or(self, index: usize, default: &'a str) -> &'a str {
        if self.has(index) { self.text(index) } else { default }
    }

    /// Of binary or of text.
    pub fn bytes(self, index: usize) -> &'a [u8] {
        match self.args[index].as_binary_view_opt() {
            Some(binary) => binary.value(self.place(index)),
            None => self.text(index).as_bytes(),
        }
    }

    pub fn boolean(self, index: usize) -> bool {
        self.args[index].as_boolean().value(self.place(index))
    }

    pub fn integer(self, index: usize) -> i64 {
        self.args[index].as_primitive::<Int64Type>().value(self.place(index))
    }

    pub fn integer_or(self, index: usize, default: i64) -> i64 {
        if self.has(index) { self.integer(index) } else { default }
    }

    /// A decimal's digits, without its point.
    pub fn unscaled(self, index: usize) -> i128 {
        self.args[index].as_primitive::<Decimal128Type>().value(self.place(index))
    }

    pub fn double(self, index: usize) -> f64 {
        self.args[index].as_primitive::<Float64Type>().value(self.place(index))
    }

    pub fn interval(self, index: usize) -> IntervalMonthDayNano {
        self.args[index].as_primitive::<IntervalMonthDayNanoType>().value(self.place(index))
    }
}

/// What a function of a row can give.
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

/// Computes each row of arguments, some of which may be constants.
pub fn map_rows<'a, R: Output>(
    args: &'a [ArrayRef],
    dialect: Dialect,
    mut function: impl FnMut(Row<'a>) -> Result<R>,
) -> Result<ArrayRef> {
    let nulls = any_null(args);
    R::collect(&mut (0..row_count(args)).map(|at| match &nulls {
        Some(nulls) if nulls.is_null(at) => Ok(None),
        _ => function(Row { args, at, dialect }).map(Some),
    }))
}

/// A function of a row, as a kernel. If its name starts with `try_`, it gives NULL where it would fail.
pub type PerRow<R> = Named<(Dialect, fn(Row) -> Result<R>)>;

impl<R> PerRow<R> {
    pub fn new(name: &str, dialect: Dialect, function: fn(Row) -> Result<R>) -> Self {
        Self { name: name.to_owned(), function: (dialect, function) }
    }
}

impl<R: Output + 'static> Kernel for PerRow<R> {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let plain = |arg: &ArrayRef| match arg.data_type() {
            DataType::Date32 | DataType::Timestamp(..) | DataType::Time64(_) => convert(arg, &DataType::Int64),
            _ => Ok(arg.clone()),
        };
        let (args, (dialect, function)) = (args.iter().map(plain).collect::<Result<Vec<_>>>()?, self.function);
        let or_null = self.name.starts_with("try_");
        let values = map_rows(&args, dialect, |row| match function(row) {
            Err(_) if or_null => Ok(None),
            value => value.map(Some),
        })?;
        match values.as_primitive_opt::<Decimal128Type>() {
            Some(unscaled) => Ok(Arc::new(unscaled.clone().with_data_type(returns.clone()))),
            None => convert(&values, returns),
        }
    }

    fn name(&self, returns: &DataType) -> String {
        format!("{}.{}::{returns}", self.function.0, self.name)
    }
}
