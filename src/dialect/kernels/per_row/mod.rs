//! Functions that are written for one row, for work such as hashing and parsing that no vector instruction speeds up.

mod output;
mod row;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type};

use super::{Kernel, Named, any_null, convert, row_count};
use crate::Result;
use incx_storage::format::Dialect;

pub use output::{Cell, Output, array_of};
use row::{Nullable, Strict};
pub use row::{NullableRow, Row};

fn rows<N: Copy>(args: &[ArrayRef], nulls: N) -> impl Iterator<Item = Row<'_, N>> {
    (0..row_count(args)).map(move |at| Row { args, at, nulls })
}

/// Calls a function for each row of the arguments that has no NULL. The other rows give NULL.
pub fn map_rows<'a, R: Output>(
    args: &'a [ArrayRef],
    dialect: Dialect,
    mut function: impl FnMut(Row<'a>) -> Result<R>,
) -> Result<ArrayRef> {
    let nulls = any_null(args);
    R::collect(&mut rows(args, Strict(dialect)).map(|row| match &nulls {
        Some(nulls) if nulls.is_null(row.at) => Ok(None),
        _ => function(row).map(Some),
    }))
}

type Run = Box<dyn Fn(&[ArrayRef], &DataType) -> Result<ArrayRef> + Send + Sync>;
type NullableFunction = Box<dyn for<'a> Fn(&NullableRow<'a>) -> Option<Cell<'a>> + Send + Sync>;

/// A function of one row, as a kernel. Functions of one name must give the same results for the same arguments.
pub(in crate::dialect) type PerRow = Named<Run>;

impl PerRow {
    /// A function that is NULL wherever an argument is. It reads dates as integers of days, and timestamps and times
    /// as integers of microseconds.
    pub fn new<R: Output + 'static>(name: &str, dialect: Dialect, function: fn(Row) -> Result<R>) -> Self {
        Self::fallible(name, dialect, false, function)
    }

    /// Like [`Self::new`]. With `or_null`, a row for which the function fails gives NULL.
    pub fn fallible<R: Output + 'static>(
        name: &str,
        dialect: Dialect,
        or_null: bool,
        function: fn(Row) -> Result<R>,
    ) -> Self {
        let run = move |args: &[ArrayRef], returns: &DataType| {
            let args = args.iter().map(time_as_integer).collect::<Result<Vec<_>>>()?;
            let values = map_rows(&args, dialect, |row| match function(row) {
                Err(_) if or_null => Ok(None),
                value => value.map(Some),
            })?;
            match values.as_primitive_opt::<Decimal128Type>() {
                Some(unscaled) => Ok(Arc::new(unscaled.clone().with_data_type(returns.clone())) as ArrayRef),
                None => convert(&values, returns),
            }
        };
        Self { name: format!("{dialect}.{name}{}", if or_null { " or null" } else { "" }), value: Box::new(run) }
    }

    /// A function that sees NULL arguments, and whose arguments and result may be nested.
    pub fn nullable(
        name: impl Into<String>,
        function: impl for<'a> Fn(&NullableRow<'a>) -> Option<Cell<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), value: run_nullable(Box::new(function)) }
    }
}

/// The function is boxed so that this loop is compiled once.
fn run_nullable(function: NullableFunction) -> Run {
    Box::new(move |args, returns| {
        let cells = rows(args, Nullable).map(|row| match function(&row) {
            Some(Cell::Failure(error)) => Err(*error),
            cell => Ok(cell),
        });
        array_of(cells.collect::<Result<_>>()?, returns)
    })
}

fn time_as_integer(arg: &ArrayRef) -> Result<ArrayRef> {
    match arg.data_type() {
        DataType::Date32 | DataType::Timestamp(..) | DataType::Time64(_) => convert(arg, &DataType::Int64),
        _ => Ok(arg.clone()),
    }
}

impl Kernel for PerRow {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        (self.value)(args, returns)
    }
}
