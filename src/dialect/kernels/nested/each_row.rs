//! A kernel made of a function of one row, for work on text and lists that has no faster form over whole arrays.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Int64Array, LargeStringArray, StringViewArray, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};

use super::Named;
use super::json::Json;
use super::lists::list_array;
use crate::dialect::kernels::Kernel;
use crate::{Error, Result};

/// One value of a result. NULL is `None`, so that `?` on a NULL argument gives NULL.
pub(in crate::dialect) enum Cell<'a> {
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
    pub(in crate::dialect) fn text(text: impl Into<Cow<'a, str>>) -> Option<Self> {
        Some(Self::Text(text.into()))
    }

    pub(in crate::dialect) fn count(count: usize) -> Option<Self> {
        Some(Self::Integer(count as i64))
    }

    pub(in crate::dialect) fn boolean(value: bool) -> Option<Self> {
        Some(Self::Boolean(value))
    }

    pub(in crate::dialect) fn several(cells: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        Some(Self::Several(cells.into_iter().collect()))
    }

    /// Stops the query.
    pub(in crate::dialect) fn fail(error: Error) -> Option<Self> {
        Some(Self::Failure(Box::new(error)))
    }

    /// Text, or else the error that stops the query.
    pub(in crate::dialect) fn text_or_fail(text: Result<String>) -> Option<Self> {
        text.map_or_else(Self::fail, Self::text)
    }
}

/// One row of the arguments. Each getter gives `None` for NULL, and for an argument that was left out.
pub(in crate::dialect) struct Row<'a> {
    args: &'a [ArrayRef],
    index: usize,
}

impl<'a> Row<'a> {
    /// The number of arguments.
    pub(in crate::dialect) fn width(&self) -> usize {
        self.args.len()
    }

    fn valid(&self, arg: usize) -> Option<&'a ArrayRef> {
        self.args.get(arg).filter(|array| array.is_valid(self.index))
    }

    pub(in crate::dialect) fn text(&self, arg: usize) -> Option<&'a str> {
        text_at(self.args.get(arg)?, self.index)
    }

    pub(in crate::dialect) fn json(&self, arg: usize) -> Option<Json<'a>> {
        self.text(arg).map(|text| Json(text.trim_ascii()))
    }

    pub(in crate::dialect) fn integer(&self, arg: usize) -> Option<i64> {
        Some(self.valid(arg)?.as_primitive_opt::<Int64Type>()?.value(self.index))
    }

    pub(in crate::dialect) fn double(&self, arg: usize) -> Option<f64> {
        Some(self.valid(arg)?.as_primitive_opt::<Float64Type>()?.value(self.index))
    }

    pub(in crate::dialect) fn boolean(&self, arg: usize) -> Option<bool> {
        Some(self.valid(arg)?.as_boolean_opt()?.value(self.index))
    }

    pub(in crate::dialect) fn bytes(&self, arg: usize) -> Option<&'a [u8]> {
        Some(self.valid(arg)?.as_binary_view_opt()?.value(self.index))
    }

    pub(in crate::dialect) fn interval(&self, arg: usize) -> Option<IntervalMonthDayNano> {
        Some(self.valid(arg)?.as_primitive_opt::<IntervalMonthDayNanoType>()?.value(self.index))
    }

    fn list(&self, arg: usize) -> Option<(&'a ArrayRef, Range<usize>)> {
        let list = self.valid(arg)?.as_list_opt::<i32>()?;
        Some((list.values(), list.value_offsets()[self.index] as usize..list.value_offsets()[self.index + 1] as usize))
    }

    /// The length of a list.
    pub(in crate::dialect) fn length(&self, arg: usize) -> Option<usize> {
        Some(self.list(arg)?.1.len())
    }

    /// The items of a list, each as a row of one argument.
    pub(in crate::dialect) fn items(&self, arg: usize) -> Option<impl Iterator<Item = Row<'a>> + Clone + use<'a>> {
        let (values, range) = self.list(arg)?;
        Some(range.map(move |index| Row { args: std::slice::from_ref(values), index }))
    }

    /// The items of a list of keys.
    pub(in crate::dialect) fn keys(&self, arg: usize) -> Option<Vec<Option<&'a [u8]>>> {
        Some(self.items(arg)?.map(|item| item.bytes(0)).collect())
    }
}

pub(super) fn text_at(array: &ArrayRef, index: usize) -> Option<&str> {
    match array.data_type() {
        _ if array.is_null(index) => None,
        DataType::LargeUtf8 => Some(array.as_string::<i64>().value(index)),
        _ => Some(array.as_string_view_opt()?.value(index)),
    }
}

type Function = Box<dyn for<'a> Fn(&Row<'a>) -> Option<Cell<'a>> + Send + Sync>;

/// Applies a function to each row.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct EachRow(Named<Function>);

impl EachRow {
    /// Functions of one name must give the same results for the same arguments.
    pub(in crate::dialect) fn new(
        name: impl Into<String>,
        function: impl for<'a> Fn(&Row<'a>) -> Option<Cell<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self(Named { name: name.into(), value: Box::new(function) })
    }
}

impl Kernel for EachRow {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let cells = (0..args[0].len()).map(|index| match (self.0.value)(&Row { args, index }) {
            Some(Cell::Failure(error)) => Err(*error),
            cell => Ok(cell),
        });
        build(cells.collect::<Result<_>>()?, returns)
    }
}

fn build(cells: Vec<Option<Cell>>, to: &DataType) -> Result<ArrayRef> {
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
            list_array(&lengths, build(lists.into_iter().flatten().flatten().collect(), item.data_type())?)?
        }
        DataType::Struct(fields) => {
            let mut rows: Vec<_> = all!(Several).map(|row| row.unwrap_or_default().into_iter()).collect();
            let columns = fields
                .iter()
                .map(|field| build(rows.iter_mut().map(|row| row.next().flatten()).collect(), field.data_type()));
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, None)?)
        }
        _ => cast(&all!(Integer).collect::<Int64Array>(), to)?,
    })
}
