//! Recognises what a data test asserts of one table: that no row passes a filter, or that a column is unique.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, EmptyRelation, Expr, LogicalPlan, Operator, lit};

use super::RowWise;
use crate::Result;
use crate::engine::plans::{lowered, under_projections};
use crate::scan::{Dataset, Digest};
use incx_storage::format::Coverage;

/// The part of a test's plan that gives no row when the test passes.
pub struct Assertion<'a> {
    pub node: &'a LogicalPlan,
    /// The rows that are tested, each of which comes from one row of `table`.
    pub rows: &'a LogicalPlan,
    pub table: Dataset,
    pub coverage: Coverage,
    /// Set when a column of `rows` must be unique. Otherwise `rows` must be empty.
    pub unique: Option<UniqueColumn>,
}

pub struct UniqueColumn {
    pub in_rows: Column,
    pub in_table: usize,
    /// Whether the test filters NULL out. Otherwise two NULLs are a repeat.
    pub excludes_null: bool,
}

impl<'a> Assertion<'a> {
    /// The topmost one in a test's optimised plan, above any join or union.
    pub fn of(plan: &'a LogicalPlan) -> Option<Self> {
        let only_input = |node: &&'a LogicalPlan| if let [input] = node.inputs()[..] { Some(input) } else { None };
        std::iter::successors(Some(plan), only_input).find_map(|node| Self::unique(node).or_else(|| Self::empty(node)))
    }

    fn empty(node: &'a LogicalPlan) -> Option<Self> {
        let query = RowWise::of(node, Digest::of("filter")).filter(RowWise::has_filter)?;
        let table = query.only_input()?.clone();
        Some(Self { node, rows: node, table, coverage: query.coverage(false), unique: None })
    }

    /// Matches `group by column having count(*) > 1`.
    fn unique(node: &'a LogicalPlan) -> Option<Self> {
        let LogicalPlan::Filter(filter) = node else { return None };
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt, right }) = &filter.predicate else { return None };
        let (LogicalPlan::Aggregate(groups), Expr::Column(compared)) = lowered(left, &filter.input)? else {
            return None;
        };
        let ([Expr::Column(column)], [count]) = (&groups.group_expr[..], &groups.aggr_expr[..]) else { return None };
        let is_count =
            matches!(count.clone().unalias_nested().data, Expr::AggregateFunction(call) if call.func.name() == "count");
        let tests_count = is_count && groups.schema.maybe_index_of_column(&compared) == Some(1);
        if !tests_count || right.as_literal() != Some(&ScalarValue::Int64(Some(1))) {
            return None;
        }
        let rows = &*groups.input;
        let query = RowWise::of(rows, Digest::of(&("repeats", column)))?;
        let (table, (name, excludes_null)) = (query.only_input()?.clone(), scanned(&groups.group_expr[0], rows)?);
        let unique =
            UniqueColumn { in_rows: column.clone(), in_table: table.schema.index_of(&name).ok()?, excludes_null };
        Some(Self { node, rows, table, coverage: query.coverage(false), unique: Some(unique) })
    }
}

/// What is left of a test's plan when one of its nodes gives no row.
pub fn without_rows_of(empty: &LogicalPlan, plan: &LogicalPlan) -> Result<LogicalPlan> {
    let nothing = EmptyRelation { produce_one_row: false, schema: empty.schema().clone() };
    let cut = plan.clone().transform_down(|node| match node == *empty {
        true => Ok(Transformed::yes(LogicalPlan::EmptyRelation(nothing.clone()))),
        false => Ok(Transformed::no(node)),
    });
    Ok(cut?.data)
}

/// The failing rows in a test's optimised plan, if its first column is their number.
pub fn counted_rows(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let (LogicalPlan::Aggregate(total), values) = under_projections(plan)? else { return None };
    let counts_all = matches!(&total.aggr_expr[..], [only] if only.clone().unalias_nested().data == count(lit(1_i64)));
    (counts_all && total.group_expr.is_empty() && matches!(values[0], Expr::Column(_))).then_some(&total.input)
}

/// The scan's name for a column that reaches `plan` unchanged, and whether a filter on the way says `is not null` of it.
fn scanned(column: &Expr, plan: &LogicalPlan) -> Option<(String, bool)> {
    match lowered(column, plan)? {
        (LogicalPlan::TableScan(_), Expr::Column(column)) => Some((column.name, false)),
        (LogicalPlan::Filter(filter), column) => {
            let (name, excludes_null) = scanned(&column, &filter.input)?;
            Some((name, excludes_null || split_conjunction(&filter.predicate).contains(&&column.is_not_null())))
        }
        _ => None,
    }
}
