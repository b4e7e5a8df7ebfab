//! How a query's rows have changed, as plans over the changes of its inputs.
//!
//! Where a query only filters, projects, unites and joins, `exact` gives the very rows that came and went. For the
//! rest, `touched` gives keys and `confined` gives ranges, outside which nothing changed. Those rows are computed again.

mod confined;
mod exact;
mod region;
mod totals;
mod touched;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, ScalarValue};
use datafusion::logical_expr::{
    Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, TableScan, TableSource, Union,
};
use itertools::Itertools;

use crate::engine::optimizer::joins::{swapped, with_inputs};
use crate::engine::plans::{any_node, has_subquery};
use crate::scan::Dataset;
use crate::{Error, Result};
use incx_storage::format::ColumnStats;

pub use exact::Exact;
pub use region::{Region, ranges};
pub use totals::Totals;

/// How one input differs from what the last build read.
pub struct InputChange {
    pub before: Dataset,
    pub added: Option<Arc<dyn TableSource>>,
    pub removed: Option<Arc<dyn TableSource>>,
    /// For each source file whose rows can no longer be read, what is known of each column.
    pub lost: Vec<Vec<ColumnStats>>,
}

/// The changed inputs, by their datasets' names.
#[derive(Default)]
pub struct InputChanges(pub HashMap<String, InputChange>);

impl InputChanges {
    fn of_scan(&self, scan: &TableScan) -> Option<&InputChange> {
        self.0.get(&Dataset::behind(&scan.source)?.name)
    }

    fn reaches(&self, plan: &LogicalPlan) -> bool {
        any_node(plan, &mut |node| matches!(node, LogicalPlan::TableScan(scan) if self.of_scan(scan).is_some()))
    }

    /// The plan over the inputs as they were.
    fn before(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let earlier = plan.clone().transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            Ok(match self.of_scan(scan) {
                Some(change) => Transformed::yes(reading(scan, &change.before.clone().into_source())),
                None => Transformed::no(node),
            })
        });
        Ok(earlier?.data)
    }
}

/// An error whose message says why a model is rebuilt.
fn unsupported(what: &str) -> Error {
    Error::query(format!("incx cannot maintain {what}"))
}

fn reading(scan: &TableScan, source: &Arc<dyn TableSource>) -> LogicalPlan {
    let filters = if Dataset::behind(source).is_some() { scan.filters.clone() } else { Vec::new() };
    LogicalPlan::TableScan(TableScan { source: source.clone(), filters, ..scan.clone() })
}

/// Whether the node makes its rows from each row of its one input, with no regard to the others.
fn is_row_wise(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, Sort, SubqueryAlias, Unnest};
    match node {
        Filter(_) | Projection(_) => !node.expressions().iter().any(has_subquery),
        Sort(sort) => sort.fetch.is_none(),
        other => matches!(other, SubqueryAlias(_) | Unnest(_)),
    }
}

/// A row-wise node, with another input.
fn over(node: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut input = Some(input);
    Ok(node.clone().map_children(|own| Ok(Transformed::yes(input.take().unwrap_or(own))))?.data)
}

/// The rows of all the plans, under the column names of `like`.
fn all_of(plans: impl IntoIterator<Item = LogicalPlan>, like: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut plans = plans.into_iter().collect_vec();
    let all = match plans.len() {
        0 => return Ok(None),
        1 => plans.remove(0),
        _ => {
            let numbered = |plan: LogicalPlan| {
                let columns = plan.schema().columns().into_iter().enumerate();
                let columns = columns.map(|(at, column)| Expr::Column(column).alias(format!("__{at}"))).collect();
                Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?)))
            };
            LogicalPlan::Union(Union::try_new_with_loose_types(
                plans.into_iter().map(numbered).collect::<Result<_>>()?,
            )?)
        }
    };
    let columns = all.schema().columns().into_iter().map(|column| Some(Expr::Column(column))).collect_vec();
    shaped(all, columns, like).map(Some)
}

/// Values under the column names of `like`. A missing one is NULL.
fn shaped(
    input: LogicalPlan,
    values: impl IntoIterator<Item = Option<Expr>>,
    like: &LogicalPlan,
) -> Result<LogicalPlan> {
    let mut values = values.into_iter();
    let columns = like.schema().iter().map(|(table, field)| {
        let null = || ScalarValue::try_from(field.data_type()).map(|null| Expr::Literal(null, None));
        let value = values.next().flatten().map_or_else(null, |value| Ok(value.unalias()))?;
        Ok(match &value {
            Expr::Column(own) if own.relation.as_ref() == table && own.name == *field.name() => value,
            _ => value.alias_qualified(table.cloned(), field.name()),
        })
    });
    Ok(LogicalPlan::Projection(Projection::try_new(columns.collect::<Result<_>>()?, Arc::new(input))?))
}

fn keeps_right(kind: JoinType) -> bool {
    matches!(kind, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
}

/// A join that keeps its right side, as one that keeps its left.
fn facing_left(join: &Join) -> Result<Option<LogicalPlan>> {
    Ok(keeps_right(join.join_type).then(|| swapped(join)).transpose()?)
}

fn joined(join: &Join, kind: JoinType, left: &LogicalPlan, right: &LogicalPlan) -> Result<LogicalPlan> {
    let join = Join { join_type: kind, ..join.clone() };
    Ok(with_inputs(&join, Arc::new(left.clone()), Arc::new(right.clone()))?)
}

/// The rows that share the values of `keys` with some row of `others`, which has the same columns.
fn sharing(rows: &LogicalPlan, keys: &[Expr], others: &LogicalPlan) -> Result<LogicalPlan> {
    let names = (0..keys.len()).map(|at| format!("__key_{at}")).collect_vec();
    let theirs = keys.iter().zip(&names).map(|(key, name)| key.clone().alias(name)).collect();
    let theirs = LogicalPlanBuilder::from(LogicalPlan::Projection(Projection::try_new(theirs, others.clone().into())?));
    let on = keys.iter().cloned().zip(names.iter().map(datafusion::logical_expr::ident)).collect();
    let (kind, constraint) = (JoinType::LeftSemi, datafusion::logical_expr::JoinConstraint::On);
    let (rows, theirs) = (rows.clone().into(), theirs.distinct()?.build()?.into());
    Ok(LogicalPlan::Join(Join::try_new(rows, theirs, on, None, kind, constraint, NullEquality::NullEqualsNull, false)?))
}
