//! Walks over a logical plan, and follows its expressions through projections. The optimizer and `analysis` share these.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use crate::scan::Dataset;

/// An expression is not inlined past this many nodes. Each projection that it passes can double it.
pub const LARGEST_INLINED: usize = 2000;

pub fn size(expr: &Expr) -> usize {
    let mut nodes = 0;
    let counted = expr.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(usize::MAX / 2, |_| nodes)
}

/// `expr` with each column of `schema` replaced by its definition, and without aliases.
pub fn inline(expr: &Expr, schema: &DFSchema, definitions: &[Expr]) -> Option<Expr> {
    let inlined = expr.clone().transform_up(|expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(definitions[schema.index_of_column(&column)?].clone())),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    });
    inlined.ok().map(|inlined| inlined.data)
}

/// The node under any projections and aliases, and the plan's columns as expressions over that node's, unless they are huge.
pub fn under_projections(plan: &LogicalPlan) -> Option<(&LogicalPlan, Vec<Expr>)> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => under_projections(&alias.input),
        LogicalPlan::Projection(projection) => {
            let (base, inputs) = under_projections(&projection.input)?;
            let columns = projection.expr.iter().map(|expr| inline(expr, projection.input.schema(), &inputs));
            let columns: Vec<_> = columns.collect::<Option<_>>()?;
            let is_small = |(inlined, own): (&Expr, &Expr)| size(inlined) <= LARGEST_INLINED.max(2 * size(own));
            columns.iter().zip(&projection.expr).all(is_small).then_some((base, columns))
        }
        base => Some((base, base.schema().columns().into_iter().map(Expr::Column).collect())),
    }
}

/// The node under any projections and aliases, and an expression over the plan as one over that node.
pub fn lowered<'a>(expr: &Expr, plan: &'a LogicalPlan) -> Option<(&'a LogicalPlan, Expr)> {
    let (base, columns) = under_projections(plan)?;
    Some((base, inline(expr, plan.schema(), &columns)?))
}

/// Whether any node of the plan, or of its subqueries, passes the test.
pub fn any_node(plan: &LogicalPlan, test: &mut dyn FnMut(&LogicalPlan) -> bool) -> bool {
    let walk = |node: &LogicalPlan| Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    matches!(plan.apply_with_subqueries(walk), Ok(TreeNodeRecursion::Stop))
}

pub fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_))
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_subquery(part))).unwrap_or(true)
}

/// Whether the plan, or one of its subqueries, scans the dataset of this name.
pub fn reads(plan: &LogicalPlan, dataset: &str) -> bool {
    scans(plan).iter().any(|scan| Dataset::behind(&scan.source).is_some_and(|read| read.name == dataset))
}

/// Every scan in the plan and in its subqueries.
pub fn scans(plan: &LogicalPlan) -> Vec<TableScan> {
    let mut found = Vec::new();
    any_node(plan, &mut |node| {
        if let LogicalPlan::TableScan(scan) = node {
            found.push(scan.clone());
        }
        false
    });
    found
}

/// The plan, reading `files` wherever it read the dataset that they are from.
pub fn with_files(plan: LogicalPlan, files: &Dataset) -> datafusion::error::Result<Transformed<LogicalPlan>> {
    plan.transform_up(|node| match node {
        LogicalPlan::TableScan(scan) if Dataset::behind(&scan.source).is_some_and(|whole| whole.name == files.name) => {
            let source = provider_as_source(Arc::new(files.clone()));
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        }
        other => Ok(Transformed::no(other)),
    })
}
