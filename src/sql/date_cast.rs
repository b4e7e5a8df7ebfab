//! `timestamp::date` as a division, and a timestamp plus days or hours as an addition. Arrow goes through a calendar
//! for both, and nearly every model has one per row.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::Error;
use crate::write::day_of;

pub static TO_DATE: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(ToDate(Signature::any(1, Volatility::Immutable)).into()));
pub static SHIFT: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(Shift(Signature::any(2, Volatility::Immutable)).into()));

/// Runs last, and leaves scans alone, since pruning needs to see the cast.
pub fn divide(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &plan {
        LogicalPlan::Projection(projection) => projection.input.schema().clone(),
        LogicalPlan::Filter(filter) => filter.input.schema().clone(),
        LogicalPlan::Aggregate(aggregate) => aggregate.input.schema().clone(),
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
            Expr::BinaryExpr(sum) if is_utc_micros(&sum.left) => Ok(match shift(&sum) {
                Some(micros) => Transformed::yes(SHIFT.call(vec![*sum.left, lit(micros)])),
                None => Transformed::no(Expr::BinaryExpr(sum)),
            }),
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

/// Adds a constant number of microseconds.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Shift(Signature);

/// The microseconds that are added. `None` unless the interval is a constant with no months.
fn shift(sum: &BinaryExpr) -> Option<i64> {
    let ScalarValue::IntervalMonthDayNano(Some(interval)) = sum.right.as_literal()? else { return None };
    let sign = match sum.op {
        Operator::Plus => 1,
        Operator::Minus => -1,
        _ => return None,
    };
    let micros = i64::from(interval.days)
        .checked_mul(86_400_000_000)?
        .checked_add(interval.nanoseconds / 1000)?
        .checked_mul(sign)?;
    (interval.months == 0 && interval.nanoseconds % 1000 == 0).then_some(micros)
}

impl ScalarUDFImpl for Shift {
    fn name(&self) -> &str {
        "plus_micros"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(args[0].clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = args.args[0].to_array(args.number_rows)?;
        let ColumnarValue::Scalar(ScalarValue::Int64(Some(micros))) = args.args[1] else {
            return Err(Error::internal("a timestamp is shifted by no constant").into());
        };
        let calendar = DateTime::<Utc>::MIN_UTC.timestamp_micros()..=DateTime::<Utc>::MAX_UTC.timestamp_micros();
        let shifted =
            times.as_primitive::<TimestampMicrosecondType>().try_unary::<_, TimestampMicrosecondType, _>(|time| {
                time.checked_add(micros).filter(|time| calendar.contains(time)).ok_or(())
            });
        let shifted = shifted.map_err(|()| Error::data("a timestamp is out of range"))?;
        Ok(ColumnarValue::Array(Arc::new(shifted.with_data_type(times.data_type().clone()))))
    }
}
