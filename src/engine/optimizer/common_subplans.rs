//! Computes an aggregate or a window once when a query has it several times, as it does for each reader of a CTE or view.
//!
//! The rule runs once filters have been pushed down, so a copy that a filter prunes stays by itself. Copies that differ
//! only in the columns that are read become one plan with the columns of them all.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias, TableScan, Union,
    Window, ident,
};
use itertools::Itertools;

use super::joins::{under_picks, with_columns_of, with_inputs};
use super::scalar_subqueries::varies;
use crate::engine::operators::once::computed_in_parallel;
use crate::engine::plans::{any_node, has_subquery};

/// Each pair of candidates is compared, so only this many are.
const MAX_CANDIDATES: usize = 128;

pub fn share(mut plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    for number in 0..MAX_CANDIDATES {
        let Some(common) = find(&plan)? else { break };
        let (columns, name) = (common.schema().columns(), |at: usize| format!("column_{at}"));
        let numbered = columns.iter().enumerate().map(|(at, column)| Expr::Column(column.clone()).alias(name(at)));
        let rows = computed_in_parallel(state, LogicalPlanBuilder::from(common.clone()).project(numbered)?.build()?)?;
        let replaced = plan.transform_down(|node| {
            if !is_candidate(&node) || merged(&common, &node).is_none_or(|both| both.schema().columns() != columns) {
                return Ok(Transformed::no(node));
            }
            let own = node.schema().columns();
            let places: Vec<_> = own.iter().map(|column| common.schema().index_of_column(column)).try_collect()?;
            let named =
                places.iter().zip(own).map(|(&at, own)| ident(name(at)).alias_qualified(own.relation, own.name));
            let scan = LogicalPlanBuilder::scan(format!("__common_{number}"), rows.clone(), None)?;
            Ok(Transformed::new(scan.project(named)?.build()?, true, TreeNodeRecursion::Jump))
        });
        plan = replaced?.data;
    }
    Ok(plan)
}

/// The highest subplan that occurs more than once, with the columns of all its copies.
fn find(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut candidates = Vec::new();
    plan.apply(|node| {
        candidates.extend(is_candidate(node).then_some(node));
        Ok(if candidates.len() < MAX_CANDIDATES { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    })?;
    let is_tied = &mut |node: &LogicalPlan| varies(node) || node.expressions().iter().any(has_subquery);
    Ok(candidates.iter().enumerate().find_map(|(at, &first)| {
        let with =
            |all: Option<LogicalPlan>, other: &&LogicalPlan| merged(all.as_ref().unwrap_or(first), other).or(all);
        candidates[at + 1..].iter().fold(None, with).filter(|common| !any_node(common, is_tied))
    }))
}

/// A filter stays with its window, since the two may become one operator.
fn is_candidate(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Filter(filter) => matches!(under_picks(&filter.input), LogicalPlan::Window(_)),
        _ => matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)),
    }
}

/// One plan that has the columns of both under their own names, if the two give the same rows.
fn merged(one: &LogicalPlan, other: &LogicalPlan) -> Option<LogicalPlan> {
    use LogicalPlan as Plan;
    let both = |one: &Plan, other: &Plan| merged(one, other).map(Arc::new);
    match (one, other) {
        (Plan::Projection(_), _) | (_, Plan::Projection(_)) => {
            let (one, other) = (as_projection(one), as_projection(other));
            let input = both(one.1, other.1)?;
            Projection::try_new(united(&one.0, &other.0)?, input).map(Plan::Projection)
        }
        (Plan::Aggregate(one), Plan::Aggregate(other)) if one.group_expr == other.group_expr => {
            let calls = united(&one.aggr_expr, &other.aggr_expr)?;
            Aggregate::try_new(both(&one.input, &other.input)?, one.group_expr.clone(), calls).map(Plan::Aggregate)
        }
        (Plan::Window(one), Plan::Window(other)) if one.window_expr == other.window_expr => {
            Window::try_new(one.window_expr.clone(), both(&one.input, &other.input)?).map(Plan::Window)
        }
        (Plan::Filter(one), Plan::Filter(other)) if one.predicate == other.predicate => {
            Filter::try_new(one.predicate.clone(), both(&one.input, &other.input)?).map(Plan::Filter)
        }
        (Plan::SubqueryAlias(one), Plan::SubqueryAlias(other)) if one.alias == other.alias => {
            // An alias would rename one of two columns that share a name.
            let input = both(&one.input, &other.input)?;
            let input = input.schema().fields().iter().map(|field| field.name()).all_unique().then(|| input.clone())?;
            SubqueryAlias::try_new(input, one.alias.clone()).map(Plan::SubqueryAlias)
        }
        (Plan::Join(one), Plan::Join(other)) if pairing(one) == pairing(other) => {
            with_inputs(one, both(&one.left, &other.left)?, both(&one.right, &other.right)?)
        }
        (Plan::Union(one), Plan::Union(other))
            if one.schema == other.schema && one.inputs.len() == other.inputs.len() =>
        {
            let inputs = one.inputs.iter().zip(&other.inputs).map(|(one, other)| {
                let all = merged(one, other).filter(|_| one.schema() == other.schema())?;
                with_columns_of(all, one).ok().map(Arc::new)
            });
            Ok(Plan::Union(Union { inputs: inputs.collect::<Option<_>>()?, schema: one.schema.clone() }))
        }
        // Scans of one name may be of different files.
        (Plan::TableScan(one), Plan::TableScan(other)) if Arc::ptr_eq(&one.source, &other.source) => {
            let is_same = one.table_name == other.table_name && one.filters == other.filters;
            let read = one.projection.as_ref().zip(other.projection.as_ref());
            let read = read.map(|(one, other)| one.iter().chain(other).copied().sorted().dedup().collect());
            let scan = Some(one).filter(|_| is_same && one.fetch.or(other.fetch).is_none())?.clone();
            let TableScan { table_name, source, filters, .. } = scan;
            LogicalPlanBuilder::scan_with_filters(table_name, source, read, filters).and_then(LogicalPlanBuilder::build)
        }
        _ => return None,
    }
    .ok()
}

fn pairing(join: &Join) -> impl PartialEq {
    (&join.on, &join.filter, join.join_type, join.null_equality, join.null_aware)
}

fn as_projection(plan: &LogicalPlan) -> (Vec<Expr>, &LogicalPlan) {
    match plan {
        LogicalPlan::Projection(projection) => (projection.expr.clone(), &projection.input),
        _ => (plan.schema().columns().into_iter().map(Expr::Column).collect(), plan),
    }
}

/// The expressions of both lists, unless one name stands for two.
fn united(one: &[Expr], other: &[Expr]) -> Option<Vec<Expr>> {
    let all = one.iter().chain(other).unique().cloned().collect_vec();
    all.iter().map(Expr::qualified_name).all_unique().then_some(all)
}
