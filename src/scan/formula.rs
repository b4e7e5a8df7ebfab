//! An expression over a few of a table's columns: a key, a clustering, or one side of a filter.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::{Digest, Zones};
use crate::Result;
use crate::format::ColumnType;

#[derive(Clone, Debug)]
pub struct Formula {
    /// The columns that it reads, as positions in the schema that it was made for.
    pub columns: Vec<usize>,
    pub data_type: DataType,
    /// The column, when the expression is nothing more.
    pub plain: Option<usize>,
    /// The column, when the expression never falls as that column rises.
    pub rises_with: Option<usize>,
    /// Differs between any two formulas whose values may differ.
    pub identity: String,
    /// The columns that it reads, which `physical` is bound to.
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
            identity: identity(&expr, inputs.as_arrow()),
            inputs: inputs.inner().clone(),
            columns,
            physical,
        })
    }

    /// Evaluates it on `rows` rows, whose columns are given by position.
    pub fn evaluate_with(&self, rows: usize, column: &dyn Fn(usize) -> ArrayRef) -> Result<ArrayRef> {
        if let Some(at) = self.plain {
            return Ok(column(at));
        }
        let arrays = self.columns.iter().map(|&at| column(at)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.inputs.clone(), arrays, &options)?;
        Ok(self.physical.evaluate(&batch)?.into_array(rows)?)
    }

    /// Evaluates it on rows that have all the columns.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.evaluate_with(batch.num_rows(), &|at| batch.column(at).clone())
    }

    /// Bounds on its values, from bounds on its column's.
    pub fn zones(&self, of_column: &dyn Fn(usize) -> Option<Zones>) -> Option<Zones> {
        let zones = of_column(self.rises_with?)?;
        let through = |bounds: &ArrayRef| self.evaluate_with(bounds.len(), &|_| bounds.clone()).ok();
        Some(Zones { min: through(&zones.min)?, max: through(&zones.max)?, ..zones })
    }
}

/// A plain column's is the same in every release, so that its key index outlives an upgrade.
fn identity(expr: &Expr, inputs: &Schema) -> String {
    let types = inputs.fields().iter().filter_map(|field| ColumnType::of(field.data_type())).join(", ");
    match expr {
        Expr::Column(column) => format!("{:?} {types}", column.name),
        _ => Digest::of(&types).and_exprs([expr]).finish(),
    }
}

/// Whether `expr` reads one column, keeps its order (ties allowed), and is NULL only where the column is.
pub fn is_monotone(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Column(_) => true,
        Expr::Alias(alias) => is_monotone(&alias.expr, schema),
        Expr::Cast(cast) => {
            cast.expr.get_type(schema).is_ok_and(|from| cast_keeps_order(&from, cast.field.data_type()))
                && is_monotone(&cast.expr, schema)
        }
        Expr::ScalarFunction(call) if call.name() == "date_trunc" => {
            matches!(&call.args[..], [Expr::Literal(..), time] if is_monotone(time, schema))
        }
        // Months do not keep order: they clamp the 30th and the 31st to one day, and leave the hours.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            matches!(**right, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(step)), _) if step.months == 0)
                && left.get_type(schema).is_ok_and(|kind| is_instant(&kind))
                && is_monotone(left, schema)
        }
        _ => false,
    }
}

fn is_instant(kind: &DataType) -> bool {
    match kind {
        DataType::Date32 | DataType::Timestamp(_, None) => true,
        DataType::Timestamp(_, Some(zone)) => matches!(&**zone, "UTC" | "+00:00"),
        _ => false,
    }
}

fn cast_keeps_order(from: &DataType, to: &DataType) -> bool {
    (is_instant(from) && is_instant(to))
        || (from.is_numeric() && to.is_numeric())
        || (from.is_string() && to.is_string())
}
