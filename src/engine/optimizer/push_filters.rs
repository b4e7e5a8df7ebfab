//! Moves each test of a filter as near to the scans as it can go. Columns are followed by position, never by name.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, TableProviderFilterPushDown, TableScan, Unnest, Window};
use datafusion::optimizer::OptimizerConfig;
use indexmap::IndexSet;
use itertools::Itertools;

use super::join_conditions;
use crate::engine::plans::{LARGEST_INLINED, has_subquery, inline, is_subquery, size};

/// Moves a filter's tests below its input. The caller goes on to the filters that this makes there.
pub fn push_down(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        return Ok(Transformed::no(plan));
    }
    // Inner filters come first, since they may keep rows from a later test that would fail on them.
    let (mut input, mut tests) = (plan, Vec::new());
    while let LogicalPlan::Filter(filter) = input {
        tests.splice(0..0, split_conjunction_owned(filter.predicate));
        input = Arc::unwrap_or_clone(filter.input);
    }
    let (movable, fixed): (Vec<_>, Vec<_>) = tests.into_iter().partition(is_movable);
    let (input, kept) = pass(input, IndexSet::<Expr>::from_iter(movable).into_iter().collect())?;
    filtered(input, kept.into_iter().chain(fixed).collect()).map(Transformed::yes)
}

/// Whether a test depends on its row alone.
pub fn is_movable(test: &Expr) -> bool {
    let is_tied = |part: &Expr| {
        Ok(match part {
            Expr::ScalarSubquery(query) => !query.outer_ref_columns.is_empty(),
            Expr::OuterReferenceColumn(..) | Expr::Unnest(_) => true,
            _ => is_subquery(part) || part.is_volatile_node(),
        })
    };
    !test.exists(is_tied).unwrap_or(true)
}

pub fn filtered(input: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(tests) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

/// Gives a node's inputs the tests that they can take. Returns the node, and the tests that must stay above it.
fn pass(node: LogicalPlan, tests: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
    let Some(sources) = sources(&node) else {
        return match node {
            LogicalPlan::Join(join) => join_conditions::place(join, tests),
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => offer(scan, tests),
            other => Ok((other, tests)),
        };
    };
    let definitions = sources.iter().map(|source| {
        let padded = source.iter().cloned().pad_using(node.schema().fields().len(), |_| None);
        padded.map(Option::unwrap_or_default).collect_vec()
    });
    let definitions = definitions.collect_vec();
    let over = |test: &Expr, input: usize| {
        let is_known = |at: usize| sources[input].get(at).is_some_and(Option::is_some);
        let passes =
            test.column_refs().into_iter().all(|c| node.schema().maybe_index_of_column(c).is_some_and(is_known));
        let moved = passes.then(|| inline(test, node.schema(), &definitions[input]))??.unalias_nested().data;
        (is_movable(&moved) && size(&moved) <= LARGEST_INLINED.max(2 * size(test))).then_some(moved)
    };
    let (mut moved, mut kept) = (vec![Vec::new(); sources.len()], Vec::new());
    for test in tests {
        match (0..sources.len()).map(|input| over(&test, input)).collect::<Option<Vec<_>>>() {
            Some(copies) => moved.iter_mut().zip(copies).for_each(|(tests, copy)| tests.push(copy)),
            None => kept.push(test),
        }
    }
    let mut moved = moved.into_iter();
    let node = node.map_children(|input| filtered(input, moved.next().unwrap_or_default()).map(Transformed::yes))?;
    Ok((node.data, kept))
}

/// For each input, the node's first columns as expressions over it, where a test of them can be made there.
pub fn sources(node: &LogicalPlan) -> Option<Vec<Vec<Option<Expr>>>> {
    let columns_of = |input: &LogicalPlan| input.schema().columns().into_iter().map(|c| Some(c.into())).collect();
    Some(match node {
        LogicalPlan::Projection(projection) => vec![projection.expr.iter().cloned().map(Some).collect()],
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => node.inputs().into_iter().map(columns_of).collect(),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => vec![columns_of(&sort.input)],
        // A total has a row even when its input has none.
        LogicalPlan::Aggregate(groups) if !matches!(groups.group_expr[..], [] | [Expr::GroupingSet(_), ..]) => {
            vec![groups.group_expr.iter().cloned().map(Some).collect()]
        }
        LogicalPlan::Window(window) => vec![partition_columns(window)],
        LogicalPlan::Unnest(unnest) => vec![carried_columns(unnest)],
        _ => return None,
    })
}

/// A test of the columns that every call partitions by keeps or drops whole partitions.
fn partition_columns(window: &Window) -> Vec<Option<Expr>> {
    let partitions_by = |call: &Expr, column: &Expr| matches!(call.clone().unalias(), Expr::WindowFunction(call) if call.params.partition_by.contains(column));
    let columns = window.input.schema().columns().into_iter().map(Expr::Column);
    columns.map(|column| window.window_expr.iter().all(|call| partitions_by(call, &column)).then_some(column)).collect()
}

fn carried_columns(unnest: &Unnest) -> Vec<Option<Expr>> {
    let is_unnested = |at: &usize| {
        unnest.struct_type_columns.contains(at) || unnest.list_type_columns.iter().any(|(list, _)| list == at)
    };
    let columns = unnest.input.schema().columns();
    unnest.dependency_indices.iter().map(|at| (!is_unnested(at)).then(|| columns[*at].clone().into())).collect()
}

/// A scan prunes by the tests that it takes, and may still give rows that fail them.
fn offer(mut scan: TableScan, tests: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
    let offered = tests.iter().filter(|test| !has_subquery(test)).collect_vec();
    for (test, answer) in offered.iter().zip(scan.source.supports_filters_pushdown(&offered)?) {
        if answer != TableProviderFilterPushDown::Unsupported && !scan.filters.contains(test) {
            scan.filters.push((*test).clone());
        }
    }
    Ok((LogicalPlan::TableScan(scan), tests))
}
