//! `timestamp::date` as a division. Arrow's cast goes through a calendar, and nearly every model has one per row.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

use crate::write::day_of;

static TO_DATE: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(ToDate(Signature::any(1, Volatility::Immutable)).into()));

/// Runs last, and leaves scans alone, since pruning needs to see the cast.
pub fn divide(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &plan {
        LogicalPlan::Projection(projection) => projection.input.schema().clone(),
        LogicalPlan::Filter(filter) => filter.input.schema().clone(),
        _ => return Ok(Transformed::no(plan)),
    };
    let is_utc_micros = |expr: &Expr| matches!(expr.get_type(&schema), Ok(DataType::Timestamp(TimeUnit::Microsecond, zone)) if zone.as_deref().is_none_or(|zone| zone == "UTC"));
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        let divided = expr.transform_up(|expr| match expr {
            Expr::Cast(cast) if *cast.field.data_type() == DataType::Date32 && is_utc_micros(&cast.expr) => {
                Ok(Transformed::yes(TO_DATE.call(vec![*cast.expr])))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(divided.update_data(|expr| name.restore(expr)))
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToDate(Signature);

impl ScalarUDFImpl for ToDate {
    fn name(&self) -> &str {
        "date"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Date32)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<arrow::datatypes::FieldRef> {
        Ok(Arc::new(arrow::datatypes::Field::new(self.name(), DataType::Date32, args.arg_fields[0].is_nullable())))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = args.args[0].to_array(args.number_rows)?;
        Ok(ColumnarValue::Array(Arc::new(
            times.as_primitive::<TimestampMicrosecondType>().unary::<_, Date32Type>(day_of),
        )))
    }
}
