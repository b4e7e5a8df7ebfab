//! An expression over a few of a table's columns: a key, a clustering, or one side of a filter.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::{Digest, Order, Zones, batch_of};
use crate::Result;
use incx_storage::format::ColumnType;
use incx_storage::time::{MICROS_PER_DAY, Time, Times, WITH_OFFSET, is_date_or_timestamp};

#[derive(Clone, Debug)]
pub struct Formula {
    /// The columns that the formula reads, as positions in the schema that it was made for.
    pub columns: Vec<usize>,
    pub data_type: DataType,
    /// The column, when the expression is nothing more.
    pub plain: Option<usize>,
    /// The column, when the expression never falls as that column rises.
    pub rises_with: Option<usize>,
    /// The column, when its bounds give bounds on the expression, and the days by which to widen them first.
    pub bounded_by: Option<(usize, i32)>,
    /// Differs between any two formulas whose values may differ.
    pub identity: String,
    /// The schema of `columns`, which `physical` is bound to.
    pub inputs: SchemaRef,
    pub physical: Arc<dyn PhysicalExpr>,
}

impl Formula {
    pub fn new(session: &dyn Session, expr: &Expr, schema: &DFSchema) -> Result<Self> {
        let expr = expr.clone().unalias_nested().data;
        let columns = expr.column_refs().into_iter().map(|column| schema.index_of_column(column));
        let columns: Vec<_> = columns.process_results(|columns| columns.sorted().dedup().collect())?;
        let fields = columns.iter().map(|&at| schema.qualified_field(at));
        let inputs = fields.map(|(table, field)| (table.cloned(), field.clone())).collect();
        let inputs = DFSchema::new_with_metadata(inputs, Default::default())?;
        let physical = session.create_physical_expr(expr.clone(), &inputs)?;
        let only = columns.first().copied();
        Ok(Self {
            data_type: physical.data_type(inputs.as_arrow())?,
            plain: only.filter(|_| matches!(expr, Expr::Column(_))),
            rises_with: only.filter(|_| is_monotone(&expr, schema)),
            bounded_by: only.zip(local_steps(&expr, schema)),
            identity: identity(&expr, inputs.as_arrow()),
            inputs: inputs.inner().clone(),
            columns,
            physical,
        })
    }

    /// Evaluates the formula on `rows` rows, whose columns are given by position.
    pub fn evaluate_with(&self, rows: usize, column: &dyn Fn(usize) -> ArrayRef) -> Result<ArrayRef> {
        if let Some(at) = self.plain {
            return Ok(column(at));
        }
        let arrays = self.columns.iter().map(|&at| column(at)).collect();
        Ok(self.physical.evaluate(&batch_of(self.inputs.clone(), arrays, rows)?)?.into_array(rows)?)
    }

    /// Evaluates the formula on rows that have all the table's columns.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.evaluate_with(batch.num_rows(), &|at| batch.column(at).clone())
    }

    /// Bounds on the formula's values, from bounds on its column's.
    pub fn zones(&self, of_column: &dyn Fn(usize) -> Option<Zones>) -> Option<Zones> {
        let (column, days) = self.bounded_by?;
        let zones = of_column(column)?;
        let through = |bounds: &ArrayRef, days: i32| {
            let later = |time: Time| time.plus_micros(i64::from(days) * MICROS_PER_DAY);
            let bounds =
                if days == 0 { bounds.clone() } else { Times::of(bounds).ok()?.map(bounds.data_type(), later).ok()? };
            self.evaluate_with(bounds.len(), &|_| bounds.clone()).ok()
        };
        Some(Zones { min: through(&zones.min, -days)?, max: through(&zones.max, days)?, ..zones })
    }
}

/// A plain column's identity is the same in every release, so that its key index outlives an upgrade.
fn identity(expr: &Expr, inputs: &Schema) -> String {
    let types = inputs.fields().iter().filter_map(|field| ColumnType::of(field.data_type())).join(", ");
    match expr {
        Expr::Column(column) => format!("{:?} {types}", column.name),
        _ => Digest::of(&types).and_exprs([expr]).finish(),
    }
}

/// Whether `expr` reads one column, keeps its order (ties allowed), and is NULL only where the column is.
pub fn is_monotone(expr: &Expr, schema: &DFSchema) -> bool {
    local_steps(expr, schema) == Some(0)
}

/// If `expr` keeps the order of one column but for its [local](Order::Local) steps, how many of those it has.
pub(super) fn local_steps(expr: &Expr, schema: &DFSchema) -> Option<i32> {
    match expr {
        Expr::Column(_) => Some(0),
        Expr::Alias(alias) => local_steps(&alias.expr, schema),
        Expr::Cast(cast) if cast_keeps_order(&cast.expr.get_type(schema).ok()?, cast.field.data_type()) => {
            local_steps(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) => {
            let order = Order::of(&call.func)?;
            // Months do not keep order: they clamp the 30th and the 31st to one day, and leave the hours.
            let is_fixed = |arg: &&Expr| match arg.as_literal() {
                Some(ScalarValue::IntervalMonthDayNano(step)) => step.is_some_and(|step| step.months == 0),
                other => other.is_some_and(|value| !value.is_null()),
            };
            let time = call.args.iter().filter(|arg| !is_fixed(arg)).exactly_one().ok()?;
            let is_plain =
                is_date_or_timestamp(&time.get_type(schema).ok()?) && expr.get_type(schema).ok()? != WITH_OFFSET;
            Some(local_steps(time, schema).filter(|_| is_plain)? + i32::from(order == Order::Local))
        }
        _ => None,
    }
}

/// Whether a cast of Arrow's keeps order. Its casts of times come only from programs that embed incx.
fn cast_keeps_order(from: &DataType, to: &DataType) -> bool {
    let is_utc = |kind: &DataType| match kind {
        DataType::Timestamp(_, Some(zone)) => matches!(&**zone, "UTC" | "+00:00"),
        other => matches!(other, DataType::Date32 | DataType::Timestamp(..)),
    };
    (is_utc(from) && is_utc(to)) || (from.is_numeric() && to.is_numeric()) || (from.is_string() && to.is_string())
}
