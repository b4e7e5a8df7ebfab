//! The order of a subquery, a CTE or a view, which DuckDB keeps for the query that reads it.
//!
//! Our operators keep no order, so its keys are carried up as hidden columns. Whatever depends on the order of rows then
//! sorts by them. As in DuckDB, the order passes through filters, select lists and limits, and ends at a join or a group.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, Filter, Limit, LogicalPlan, Projection, Sort, SortExpr, SubqueryAlias, WindowFrameUnits,
};
use itertools::Itertools;

use super::Binder;
use crate::Result;
use crate::dialect::refusal::rejected;
use incx_storage::format::Dialect;

/// Sort keys, each with its type.
pub(super) type Order = [(SortExpr, DataType)];

impl Binder<'_> {
    /// The rows with the keys of their order as further columns, and those keys.
    pub(super) fn with_source_order(&self, rows: LogicalPlan) -> Result<(LogicalPlan, Vec<(SortExpr, DataType)>)> {
        let Some(sort) = sort_under(&rows).filter(|_| self.dialect == Dialect::DuckDb) else {
            return Ok((rows, Vec::new()));
        };
        let names = sort.expr.iter().map(|_| self.make_up("order")).collect_vec();
        let exposed = expose(&rows, &names).map_err(rejected)?;
        let columns = exposed.schema().iter().skip(rows.schema().fields().len());
        let keys = sort.expr.iter().zip(columns).map(|(key, c)| (key.with_expr(c.into()), c.1.data_type().clone()));
        let keys = keys.collect();
        Ok((exposed, keys))
    }
}

fn sort_under(rows: &LogicalPlan) -> Option<&Sort> {
    match rows {
        LogicalPlan::Sort(sort) => Some(sort),
        LogicalPlan::Projection(Projection { input, .. })
        | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. })
        | LogicalPlan::Filter(Filter { input, .. })
        | LogicalPlan::Limit(Limit { input, .. }) => sort_under(input),
        _ => None,
    }
}

/// Adds the keys of the sort under `rows` as its last columns.
fn expose(rows: &LogicalPlan, names: &[String]) -> DfResult<LogicalPlan> {
    let keys_of = |plan: &LogicalPlan| plan.schema().columns().into_iter().tail(names.len()).map(Expr::Column);
    let exposed = |input: &LogicalPlan| expose(input, names).map(Arc::new);
    Ok(match rows {
        LogicalPlan::Sort(sort) => {
            // A random key must be computed only once.
            let own = sort.input.schema().columns().into_iter().map(Expr::Column);
            let keys = sort.expr.iter().zip(names).map(|(key, name)| key.expr.clone().alias(name));
            let input = LogicalPlan::Projection(Projection::try_new(own.chain(keys).collect(), sort.input.clone())?);
            let expr = sort.expr.iter().zip(keys_of(&input)).map(|(key, column)| key.with_expr(column)).collect();
            LogicalPlan::Sort(Sort { expr, input: Arc::new(input), fetch: sort.fetch })
        }
        LogicalPlan::Projection(projection) => {
            let input = exposed(&projection.input)?;
            let columns = projection.expr.iter().cloned().chain(keys_of(&input)).collect();
            LogicalPlan::Projection(Projection::try_new(columns, input)?)
        }
        LogicalPlan::SubqueryAlias(alias) => {
            LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(exposed(&alias.input)?, alias.alias.clone())?)
        }
        LogicalPlan::Filter(filter) => {
            LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), exposed(&filter.input)?)?)
        }
        LogicalPlan::Limit(limit) => LogicalPlan::Limit(Limit { input: exposed(&limit.input)?, ..limit.clone() }),
        other => other.clone(),
    })
}

/// Whether an aggregate's result depends on the order of its rows, if only among ties.
pub(super) fn follows_order(aggregate: &str) -> bool {
    const NAMES: &str = "string_agg listagg group_concat list array_agg first last arbitrary any_value mode \
        json_group_array json_group_object min_by max_by arg_min arg_max argmin argmax arg_min_null arg_max_null";
    NAMES.split(' ').any(|name| name == aggregate)
}

/// Gives the order to a window that has none, unless the call takes all such rows for peers.
pub(super) fn order_window(call: &mut WindowFunction, order: &Order) {
    let ranks = matches!(call.fun.name(), "rank" | "dense_rank" | "percent_rank" | "cume_dist");
    if call.params.order_by.is_empty() && call.params.window_frame.units == WindowFrameUnits::Rows && !ranks {
        call.params.order_by = order.iter().map(|(key, _)| key.clone()).collect();
    }
}
