//! Kernels that compute an expression, or an aggregate, on the items of lists.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_empty_array, new_null_array};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, Volatility, ident};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::scalar::ScalarValue;
use indexmap::IndexSet;
use itertools::Itertools;

use super::lists::{items_of, list_array};
use crate::dialect::exprs::{has_part, replace_parts};
use crate::dialect::kernels::{Kernel, Named};
use crate::dialect::refusal::refuse_present;
use crate::engine::optimizer::simplify_untyped;
use crate::scan::Digest;
use crate::{Error, Result};

/// Expressions over numbered columns: first some parameters, and then the values that they take from their row.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Body(Named<Vec<Expr>>);

impl Body {
    /// The body of some expressions, and the values that it takes from its row.
    pub(in crate::dialect) fn close(exprs: Vec<Expr>, parameters: &[Expr]) -> Result<(Self, Vec<Expr>)> {
        let is_unnest = |expr: &Expr| has_part(expr, |part| matches!(part, Expr::Unnest(_)));
        refuse_present(&[
            (exprs.iter().any(Expr::is_volatile), "a random value in a lambda"),
            (exprs.iter().any(is_unnest), "`unnest` in a lambda"),
        ])?;
        let mut columns: IndexSet<_> = parameters.iter().cloned().collect();
        let mut number =
            |part: &Expr| comes_from_row(part).then(|| ident(columns.insert_full(part.clone()).0.to_string()));
        let value: Vec<_> = exprs.into_iter().map(|expr| replace_parts(expr, &mut number)).try_collect()?;
        let name = Digest::of("lambda").and_exprs(&value).finish();
        Ok((Self(Named { name, value }), columns.into_iter().skip(parameters.len()).collect()))
    }

    fn compile(&self, columns: &[ArrayRef]) -> Result<(SchemaRef, Vec<Arc<dyn PhysicalExpr>>)> {
        let fields = columns.iter().enumerate();
        let fields = fields.map(|(place, column)| Field::new(place.to_string(), column.data_type().clone(), true));
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect_vec()))?);
        let context = SimplifyContext::builder().with_schema(schema.clone()).build();
        let compiled = self.0.value.iter().map(|expr| {
            let expr = simplify_untyped(expr.clone(), &context)?;
            create_physical_expr(&expr, &schema, &ExecutionProps::new(), &Default::default())
        });
        Ok((schema.inner().clone(), compiled.collect::<Result<_, _>>()?))
    }
}

fn comes_from_row(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Stable && call.args.is_empty(),
        Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::AggregateFunction(_) | Expr::WindowFunction(_) => true,
        other => matches!(other, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_)),
    }
}

fn evaluate(expr: &Arc<dyn PhysicalExpr>, schema: &SchemaRef, columns: Vec<ArrayRef>) -> Result<ArrayRef> {
    let batch = RecordBatch::try_new(schema.clone(), columns)?;
    Ok(expr.evaluate(&batch)?.into_array(batch.num_rows())?)
}

fn rows_of(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    Ok(columns.iter().map(|column| take(column, rows, None)).collect::<Result<_, _>>()?)
}

/// Each list's length, and a row for each item: the item, its place from 1, and the later arguments.
fn item_rows(args: &[ArrayRef]) -> Result<(Vec<Option<usize>>, Vec<ArrayRef>)> {
    let (lengths, items) = items_of(&args[0])?;
    let counts = || lengths.iter().map(|length| length.unwrap_or(0));
    let places = Int64Array::from_iter_values(counts().flat_map(|count| 1..=count as i64));
    let rows = UInt32Array::from_iter_values(counts().zip(0..).flat_map(|(count, row)| repeat_n(row, count)));
    let columns = [vec![items, Arc::new(places) as ArrayRef], rows_of(&args[1..], &rows)?].concat();
    Ok((lengths, columns))
}

/// Replaces each item of a list. The parameters are the item and its place.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Transform(pub Body);

impl Kernel for Transform {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let (lengths, columns) = item_rows(args)?;
        if let (DataType::List(item), true) = (returns, columns[0].is_empty()) {
            return list_array(&lengths, new_empty_array(item.data_type()));
        }
        let (schema, body) = self.0.compile(&columns)?;
        list_array(&lengths, evaluate(&body[0], &schema, columns)?)
    }
}

/// Folds a list into the second argument. The parameters are the value so far, the next item and its place.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Reduce {
    pub body: Body,
    /// Whether the second argument is the list's first item, which is then passed over.
    pub starts_with_item: bool,
}

impl Kernel for Reduce {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let lists = args[0].as_list::<i32>();
        let has_item = |row: &u32, index| lists.is_valid(*row as usize) && index < lists.value_length(*row as usize);
        let place = |row: u32, index: i32| (lists.value_offsets()[row as usize] + index) as u32;
        let mut rows = (0..lists.len() as u32).collect_vec();
        if self.starts_with_item && rows.iter().any(|row| lists.is_valid(*row as usize) && !has_item(row, 0)) {
            return Err(Error::data("cannot reduce an empty list").with_hint("give an initial value"));
        }
        let starts: UInt32Array = rows.iter().map(|row| lists.is_valid(*row as usize).then_some(*row)).collect();
        let mut totals = take(&args[1], &starts, None)?;
        let parameters = [totals.clone(), lists.values().clone(), new_empty_array(&DataType::Int64)];
        let (schema, body) = self.body.compile(&[&parameters, &args[2..]].concat())?;
        for index in i32::from(self.starts_with_item).. {
            rows.retain(|row| has_item(row, index));
            if rows.is_empty() {
                break;
            }
            let items = UInt32Array::from_iter_values(rows.iter().map(|row| place(*row, index)));
            let mut columns = rows_of(&[&[totals.clone()], &args[2..]].concat(), &UInt32Array::from(rows.clone()))?;
            columns.insert(1, take(lists.values(), &items, None)?);
            columns.insert(2, Arc::new(Int64Array::from_value(i64::from(index) + 1, rows.len())));
            let next = evaluate(&body[0], &schema, columns)?;
            let mut sources = (0..lists.len()).map(|row| (0, row)).collect_vec();
            rows.iter().enumerate().for_each(|(at, row)| sources[*row as usize] = (1, at));
            totals = interleave(&[totals.as_ref(), next.as_ref()], &sources)?;
        }
        Ok(totals)
    }
}

/// DuckDB's `try`: NULL in the rows for which an expression fails. Its one parameter only gives the number of rows.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Try(pub Body);

impl Kernel for Try {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        // Compiling fails only if a constant within the expression fails.
        let Ok((schema, body)) = self.0.compile(args) else { return Ok(new_null_array(returns, args[0].len())) };
        let (mut runs, mut results) = (Vec::from([(0, args[0].len())]), Vec::new());
        while let Some((start, rows)) = runs.pop() {
            match evaluate(&body[0], &schema, args.iter().map(|arg| arg.slice(start, rows)).collect()) {
                Ok(values) => results.push(values),
                Err(_) if rows <= 1 => results.push(new_null_array(returns, rows)),
                Err(_) => runs.extend([(start + rows / 2, rows - rows / 2), (start, rows / 2)]),
            }
        }
        Ok(concat(&results.iter().map(AsRef::as_ref).collect_vec())?)
    }
}

/// Aggregates each list. The parameters of the aggregate's arguments are the item and its place.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Summarize {
    function: Named<Arc<AggregateUDF>>,
    arguments: Body,
}

impl Summarize {
    pub(in crate::dialect) fn new(function: Arc<AggregateUDF>, arguments: Body) -> Self {
        let name = format!("{}{}", function.name(), Digest::of(&function).finish());
        Self { function: Named { name, value: function }, arguments }
    }
}

impl Kernel for Summarize {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let (lengths, columns) = item_rows(args)?;
        if lengths.is_empty() {
            return Ok(new_empty_array(returns));
        }
        let (schema, exprs) = self.arguments.compile(&columns)?;
        let values: Vec<_> = exprs.iter().map(|expr| evaluate(expr, &schema, columns.clone())).try_collect()?;
        let aggregate = AggregateExprBuilder::new(self.function.value.clone(), exprs).schema(schema).alias("items");
        let (aggregate, mut start) = (aggregate.build()?, 0);
        let results = lengths.into_iter().map(|length| {
            let Some(length) = length else { return ScalarValue::try_from(returns) };
            let mut accumulator = aggregate.create_accumulator()?;
            accumulator.update_batch(&values.iter().map(|values| values.slice(start, length)).collect_vec())?;
            start += length;
            accumulator.evaluate()
        });
        Ok(ScalarValue::iter_to_array(results.collect::<Result<Vec<_>, _>>()?)?)
    }
}
