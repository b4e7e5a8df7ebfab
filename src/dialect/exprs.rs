//! DataFusion's expressions, whatever their types: finding and replacing their parts, and computing constants.

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::physical_expr::create_physical_expr;

use super::refusal::rejected;
use crate::Result;

pub(super) fn has_part(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

/// Replaces the outermost parts for which `replacement` gives something, and does not look within those.
pub(super) fn replace_parts(expr: Expr, mut replacement: impl FnMut(&Expr) -> Option<Expr>) -> Result<Expr> {
    let replaced = expr.transform_down(|part| match replacement(&part) {
        Some(new) => Ok(Transformed::new(new, true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(part)),
    });
    Ok(replaced.map_err(rejected)?.data)
}

/// The value of an expression that reads no row. `None` if the expression fails. It is then left to fail when the
/// query runs, since a `case` may pass it by.
pub(crate) fn evaluate_constant(expr: &Expr, settings: &ExecutionProps) -> Option<ScalarValue> {
    let (schema, one_row) = (DFSchema::empty(), RecordBatchOptions::new().with_row_count(Some(1)));
    let row = RecordBatch::try_new_with_options(schema.inner().clone(), Vec::new(), &one_row).ok()?;
    match create_physical_expr(expr, &schema, settings, &Default::default()).ok()?.evaluate(&row).ok()? {
        ColumnarValue::Scalar(value) => Some(value),
        ColumnarValue::Array(values) if values.len() == 1 => ScalarValue::try_from_array(&values, 0).ok(),
        ColumnarValue::Array(_) => None,
    }
}
