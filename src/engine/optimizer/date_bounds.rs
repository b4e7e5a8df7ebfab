//! A date plus an interval is a timestamp, so a window on a date often casts every row. This rule casts the bound instead.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit};

use crate::scan::Order;
use crate::write::day_of;
use incx_storage::time::is_finite;

pub fn compare_dates(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let columns = filter.input.schema().clone();
    let rewrite = |expr: Expr| Ok(on_date(&expr, &columns).map_or(Transformed::no(expr), Transformed::yes));
    plan.map_expressions(|condition| condition.transform_up(rewrite))
}

fn on_date(test: &Expr, columns: &DFSchema) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
    let (Expr::ScalarFunction(cast), ScalarValue::TimestampMicrosecond(Some(time), None)) =
        (left.as_ref(), right.as_literal()?)
    else {
        return None;
    };
    let [date] = &cast.args[..] else { return None };
    if Order::of(&cast.func) != Some(Order::Kept) || !is_finite(*time) {
        return None;
    }
    let day = match op {
        Operator::Gt | Operator::LtEq => day_of(*time),
        Operator::GtEq | Operator::Lt => day_of(time.checked_sub(1)?) + 1,
        _ => return None,
    };
    let is_date = date.get_type(columns).is_ok_and(|kind| kind == DataType::Date32);
    is_date.then(|| binary_expr(date.clone(), *op, lit(ScalarValue::Date32(Some(day)))))
}
