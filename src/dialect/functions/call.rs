//! A call whose arguments are bound, and the ways in which a lowering takes them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, ScalarUDF, SortExpr, WindowFrame, WindowFunctionDefinition};
use datafusion::scalar::ScalarValue;

use crate::dialect::date_part::DatePart;
use crate::dialect::exprs::evaluate_constant;
use crate::dialect::kernels::per_row::{Output, PerRow, Row};
use crate::dialect::meaning::arithmetic::operand;
use crate::dialect::meaning::{Typed, mismatch};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{JSON, TEXT, TIMESTAMP};
use crate::{Error, Result};
use incx_storage::format::Dialect;
use incx_storage::time::{Kind, is_date_or_timestamp};

#[derive(Clone)]
pub(in crate::dialect) struct Call<'a> {
    /// The function's name, in lower case.
    pub name: &'a str,
    pub dialect: Dialect,
    pub args: Vec<Typed>,
    pub clauses: Clauses,
    /// Set for the `try_` form of a function, which gives NULL where the plain form fails.
    pub or_null: bool,
}

/// The clauses that only aggregates and window functions take.
#[derive(Clone, Default)]
pub(in crate::dialect) struct Clauses {
    pub distinct: bool,
    pub ignore_nulls: bool,
    pub filter: Option<Expr>,
    /// The sort keys from within the brackets, or from `within group`, each with its type.
    pub order_by: Vec<(SortExpr, DataType)>,
    pub over: Option<Over>,
}

#[derive(Clone)]
pub(in crate::dialect) struct Over {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    pub frame: Option<WindowFrame>,
}

impl Over {
    /// A call over this window, with the frame to use when none was written.
    pub(in crate::dialect) fn call(
        &self,
        fun: WindowFunctionDefinition,
        args: Vec<Expr>,
        clauses: &Clauses,
        default_frame: WindowFrame,
    ) -> Expr {
        let params = WindowFunctionParams {
            args,
            partition_by: self.partition_by.clone(),
            order_by: self.order_by.clone(),
            window_frame: self.frame.clone().unwrap_or(default_frame),
            filter: clauses.filter.clone().map(Box::new),
            null_treatment: clauses.ignore_nulls.then_some(NullTreatment::IgnoreNulls),
            distinct: clauses.distinct,
        };
        Expr::from(WindowFunction { fun, params })
    }

    /// The standard frame: up to the last row that sorts with this one.
    pub(in crate::dialect) fn running_frame(&self) -> WindowFrame {
        WindowFrame::new((!self.order_by.is_empty()).then_some(false))
    }
}

impl<'a> Call<'a> {
    pub(in crate::dialect) fn new(name: &'a str, dialect: Dialect, args: Vec<Typed>, clauses: Clauses) -> Self {
        Self { name, dialect, args, clauses, or_null: false }
    }

    pub(in crate::dialect) fn arg(&self, index: usize) -> Typed {
        self.args.get(index).cloned().unwrap_or_else(Typed::null)
    }

    pub(in crate::dialect) fn has(&self, index: usize) -> bool {
        index < self.args.len()
    }

    pub(in crate::dialect) fn mismatch(&self) -> Error {
        mismatch(self.name, &self.args)
    }

    pub(in crate::dialect) fn cast(&self, index: usize, to: &DataType) -> Result<Typed> {
        self.arg(index).cast(to, self.dialect)
    }

    pub(in crate::dialect) fn text(&self, index: usize) -> Result<Typed> {
        self.cast(index, &TEXT)
    }

    pub(in crate::dialect) fn integer(&self, index: usize) -> Result<Typed> {
        self.cast(index, &DataType::Int64)
    }

    pub(in crate::dialect) fn all_as(&self, to: &DataType) -> Result<Vec<Typed>> {
        (0..self.args.len()).map(|index| self.cast(index, to)).collect()
    }

    /// One of DataFusion's functions, on the arguments cast to one type.
    pub(in crate::dialect) fn builtin_of(&self, to: &DataType, function: Arc<ScalarUDF>) -> Result<Typed> {
        Typed::builtin(function, self.all_as(to)?)
    }

    /// A function of each row, on the arguments cast to some types. The last type is that of any further arguments.
    pub(super) fn per_row<R: Output + 'static>(
        &self,
        types: &[DataType],
        function: fn(Row) -> Result<R>,
    ) -> Result<Typed> {
        let args = (0..self.args.len()).map(|index| self.cast(index, &types[index.min(types.len() - 1)]));
        Ok(self.compute(args.collect::<Result<_>>()?, function))
    }

    /// A function of each row of `args`. The kernel is known by the call's name, so two that one call makes must differ
    /// in their `args`.
    pub(super) fn compute<R: Output + 'static>(&self, args: Vec<Typed>, function: fn(Row) -> Result<R>) -> Typed {
        Typed::kernel(PerRow::fallible(self.name, self.dialect, self.or_null, function), args, R::TYPE)
    }

    pub(super) fn integer_or(&self, index: usize, default: i64) -> Result<Typed> {
        if self.has(index) { self.integer(index) } else { Ok(Typed::literal(default)) }
    }

    pub(super) fn text_or(&self, index: usize, default: &str) -> Result<Typed> {
        if self.has(index) { self.text(index) } else { Ok(Typed::text(default)) }
    }

    /// An argument as it is if it is binary, and else as text.
    pub(super) fn bytes(&self, index: usize) -> Result<Typed> {
        if self.args[index].data_type == DataType::BinaryView { Ok(self.arg(index)) } else { self.text(index) }
    }

    /// A date, a timestamp or a time of day, with all its digits.
    pub(super) fn time_or_clock(&self, index: usize) -> Result<Typed> {
        if self.args[index].time_kind() == Some(Kind::TimeOfDay) { Ok(self.arg(index)) } else { self.time(index) }
    }

    /// The items of an argument that is written as a list.
    pub(super) fn written_list(&self, index: usize) -> Option<Vec<Typed>> {
        let DataType::List(_) = self.args.get(index)?.data_type else { return None };
        let ScalarValue::List(list) = constant(&self.args[index].expr)? else { return None };
        let items = list.iter().next()??;
        (0..items.len()).map(|at| Some(Typed::literal(ScalarValue::try_from_array(&items, at).ok()?))).collect()
    }

    /// Works out arguments such as `2 * 3`, so that they count as literals.
    pub(super) fn fold_constants(&mut self) {
        for arg in self.args.iter_mut().filter(|arg| arg.expr.as_literal().is_none() && !arg.data_type.is_nested()) {
            if let Some(value) = constant(&arg.expr).filter(|value| value.data_type() == arg.data_type) {
                *arg = Typed::literal(value);
            }
        }
    }

    pub(in crate::dialect) fn number(&self, index: usize) -> Result<Typed> {
        match operand(self.arg(index), self.dialect)? {
            value if value.data_type.is_numeric() => Ok(value),
            value if value.data_type.is_null() => Ok(value.plain_cast(&DataType::Int64)),
            _ => Err(self.mismatch()),
        }
    }

    /// A date or a timestamp of any kind, with all its digits.
    pub(in crate::dialect) fn time(&self, index: usize) -> Result<Typed> {
        match self.arg(index) {
            value if is_date_or_timestamp(&value.data_type) => Ok(value),
            value @ Typed { data_type: TEXT | DataType::Null | JSON, .. } => {
                value.convert_in_full(&TIMESTAMP, self.dialect, false)
            }
            _ => Err(self.mismatch()),
        }
    }

    /// What the clock of a date or a timestamp shows, in microseconds, as a function of a row needs it.
    pub(in crate::dialect) fn wall_clock(&self, index: usize) -> Result<Typed> {
        self.time(index)?.cast(&TIMESTAMP, self.dialect)
    }

    pub(in crate::dialect) fn constant_text(&self, index: usize) -> Result<&str> {
        self.args.get(index).and_then(Typed::as_text).ok_or_else(|| self.not_constant(index, "text in quotes"))
    }

    pub(in crate::dialect) fn constant_text_or(&self, index: usize, default: &'static str) -> Result<&str> {
        if self.has(index) { self.constant_text(index) } else { Ok(default) }
    }

    pub(in crate::dialect) fn constant_integer_or<T: TryFrom<i64>>(&self, index: usize, default: T) -> Result<T> {
        let Some(arg) = self.args.get(index) else { return Ok(default) };
        let value = arg.as_integer().ok_or_else(|| self.not_constant(index, "a whole number"))?;
        T::try_from(value).map_err(|_| Error::query(format!("{value} is out of range for `{}`", self.name)))
    }

    pub(in crate::dialect) fn date_part(&self, index: usize) -> Result<DatePart> {
        DatePart::parse(self.constant_text(index)?, self.dialect)
    }

    pub(in crate::dialect) fn not_constant(&self, index: usize, kind: &str) -> Error {
        unsupported(format!("`{}` unless its argument {} is written as {kind}", self.name, index + 1))
    }
}

/// The value of an expression that needs no row, clock or chance, and does not fail.
fn constant(expr: &Expr) -> Option<ScalarValue> {
    (!expr.any_column_refs() && !expr.is_volatile()).then(|| evaluate_constant(expr, &ExecutionProps::new()))?
}
