//! Where in a query's result a source file can have had an effect, when only its statistics are left.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, lit};
use itertools::Itertools;

use super::InputChanges;
use super::plans::columns;
use crate::engine::plans::{has_subquery, inline};
use crate::scan::{Dataset, is_monotone};
use incx_storage::format::{Bound, ColumnStats};

/// For each column, constants that its values lie between, unless it is NULL.
type Bounds = Vec<Option<(Expr, Expr)>>;

impl InputChanges {
    /// A condition on the plan's columns that holds for every row that a lost file may have given or changed.
    pub(super) fn confined(&self, plan: &LogicalPlan) -> Option<Expr> {
        let columns = &columns(plan);
        let files = self.0.iter().flat_map(|(name, change)| change.lost.iter().map(move |stats| (name, stats)));
        let boxes = files.flat_map(|(name, stats)| effects(plan, name, stats)).map(|bounds| {
            let tests = bounds.into_iter().zip(columns).filter_map(|(bounds, column)| {
                bounds.map(|(low, high)| column.clone().between(low, high).or(column.clone().is_null()))
            });
            tests.reduce(Expr::and).unwrap_or(lit(true))
        });
        boxes.unique().reduce(Expr::or)
    }
}

/// The bounds that a lost file's statistics set on the plan's columns, once for each scan of the file's input.
fn effects(plan: &LogicalPlan, input: &str, stats: &[ColumnStats]) -> Vec<Bounds> {
    let width = plan.schema().fields().len();
    if let LogicalPlan::TableScan(scan) = plan {
        let Some(dataset) = Dataset::behind(&scan.source).filter(|dataset| dataset.name == input) else {
            return Vec::new();
        };
        let bounds = |at: usize| {
            let (stats, kind) = (stats.get(at)?, dataset.schema.field(at).data_type());
            let ends = Bound::to_array(&[Some(stats.min.as_ref()?), Some(stats.max.as_ref()?)], kind).ok()?;
            let end = |at| ScalarValue::try_from_array(&ends, at).ok().filter(|end| !end.is_null()).map(lit);
            end(0).zip(end(1)).filter(|_| scan.fetch.is_none() && !kind.is_floating())
        };
        return vec![scan.projection.clone().unwrap_or_else(|| (0..width).collect()).into_iter().map(bounds).collect()];
    }
    let each = plan.inputs().into_iter().enumerate().flat_map(|(side, child)| {
        effects(child, input, stats).into_iter().map(move |bounds| through(plan, side, child, bounds))
    });
    each.map(|bounds| bounds.into_iter().pad_using(width, |_| None).collect()).collect()
}

/// The bounds of a node's first columns, from those of one of its inputs.
fn through(node: &LogicalPlan, side: usize, input: &LogicalPlan, bounds: Bounds) -> Bounds {
    let of = |expr: &Expr| {
        let expr = expr.clone().unalias_nested().data;
        let column =
            expr.column_refs().into_iter().exactly_one().ok().filter(|_| is_monotone(&expr, input.schema()))?;
        let (low, high) = bounds[input.schema().maybe_index_of_column(column)?].clone()?;
        let at = |end: Expr| inline(&expr, input.schema(), &vec![end; bounds.len()]);
        at(low).zip(at(high))
    };
    let only = |keys: &[Expr]| {
        let columns = input.schema().columns().into_iter().map(Expr::Column);
        columns.map(|column| of(&column).filter(|_| keys.contains(&column))).collect()
    };
    match node {
        _ if node.expressions().iter().any(has_subquery) => Vec::new(),
        LogicalPlan::Projection(own) => own.expr.iter().map(of).collect(),
        LogicalPlan::Aggregate(own) if !matches!(own.group_expr.first(), Some(Expr::GroupingSet(_))) => {
            own.group_expr.iter().map(of).collect()
        }
        LogicalPlan::Window(own) => {
            match &own.window_expr.iter().map(|call| call.clone().unalias_nested().data).collect_vec()[..] {
                [Expr::WindowFunction(call)] => only(&call.params.partition_by),
                _ => Vec::new(),
            }
        }
        LogicalPlan::Join(Join { join_type: JoinType::Inner, left, .. }) if side == 1 => {
            vec![None; left.schema().fields().len()].into_iter().chain(bounds).collect()
        }
        LogicalPlan::Join(join) if side == 0 && join.join_type != JoinType::Full => bounds,
        LogicalPlan::Union(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => bounds,
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => bounds,
        _ => Vec::new(),
    }
}
