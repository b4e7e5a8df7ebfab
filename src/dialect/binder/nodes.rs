//! Plan nodes, with DataFusion's reasons for not building one as our errors.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::logical_expr::{
    Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, SubqueryAlias, TableSource, Union,
};

use super::distinct_names;
use super::rows::row_number;
use crate::Result;
use crate::dialect::refusal::rejected;

pub(super) fn build(builder: datafusion::error::Result<LogicalPlanBuilder>) -> Result<LogicalPlan> {
    builder.and_then(LogicalPlanBuilder::build).map_err(rejected)
}

pub(super) fn column_exprs(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn scan_of(name: String, table: Arc<dyn TableSource>) -> Result<LogicalPlan> {
    build(LogicalPlanBuilder::scan(TableReference::bare(name), table, None))
}

pub(super) fn projection(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection).map_err(rejected)
}

/// A projection under names that may repeat.
pub(super) fn project(
    input: LogicalPlan,
    exprs: impl IntoIterator<Item = Expr>,
    names: &[String],
) -> Result<LogicalPlan> {
    let named = exprs.into_iter().zip(distinct_names(names)).map(|(expr, name)| match &expr {
        Expr::Column(column) if column.name == name => expr,
        _ => expr.alias(name),
    });
    projection(input, named.collect())
}

/// The plan's columns, and more.
pub(super) fn extend(plan: LogicalPlan, more: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let columns = column_exprs(&plan).into_iter().chain(more).collect();
    projection(plan, columns)
}

pub(super) fn qualify(plan: LogicalPlan, qualifier: &str) -> Result<LogicalPlan> {
    let alias = SubqueryAlias::try_new(Arc::new(plan), TableReference::bare(qualifier));
    alias.map(LogicalPlan::SubqueryAlias).map_err(rejected)
}

pub(super) fn filter_rows(plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    build(LogicalPlanBuilder::from(plan).filter(condition))
}

/// The plan with a further column, `name`, that numbers the rows of each partition from 1.
pub(super) fn numbered(plan: LogicalPlan, keys: Vec<Expr>, order: Vec<SortExpr>, name: &str) -> Result<LogicalPlan> {
    build(LogicalPlanBuilder::from(plan).window([row_number(keys, order).alias(name)]))
}

pub(super) fn joined(left: LogicalPlan, right: LogicalPlan, kind: JoinType, condition: Expr) -> Result<LogicalPlan> {
    build(LogicalPlanBuilder::from(left).join_on(right, kind, [condition]))
}

pub(super) fn union_of(sides: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let sides = sides.into_iter().map(Arc::new).collect();
    Union::try_new_with_loose_types(sides).map(LogicalPlan::Union).map_err(rejected)
}
