//! The value of an expression that reads no row.

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::physical_expr::create_physical_expr;

/// `None` if the expression fails. It is then left to fail when the query runs, since a `case` may pass it by.
pub(crate) fn evaluate_constant(expr: &Expr, settings: &ExecutionProps) -> Option<ScalarValue> {
    let (schema, one_row) = (DFSchema::empty(), RecordBatchOptions::new().with_row_count(Some(1)));
    let row = RecordBatch::try_new_with_options(schema.inner().clone(), Vec::new(), &one_row).ok()?;
    match create_physical_expr(expr, &schema, settings, &Default::default()).ok()?.evaluate(&row).ok()? {
        ColumnarValue::Scalar(value) => Some(value),
        ColumnarValue::Array(values) if values.len() == 1 => ScalarValue::try_from_array(&values, 0).ok(),
        ColumnarValue::Array(_) => None,
    }
}
