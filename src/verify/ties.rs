//! When rows tie for a key's first place, `row_number()` may keep any of them. With `rank()` in its place, the query
//! gives them all, and a stored row that is among them is as right as the one that this run chose.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFunctionDefinition};
use futures::TryStreamExt;

use super::drift::Drift;
use super::sides::Reader;
use super::terms::Terms;
use crate::Result;
use crate::analysis::any_node;
use crate::write::Spool;

/// The most differing rows whose hashes are held.
const MAX_ROWS: usize = 8_000_000;

/// Takes ties out of the drift, and counts them. `None` if ties cannot be told from real drift.
pub async fn set_aside(reader: Reader<'_>, query: &[LogicalPlan], drift: &mut Drift) -> Result<Option<u64>> {
    let mut sums_ties =
        |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(_)) && any_node(node, &mut numbers_rows);
    let before = drift.changed[0].rows;
    if reader.terms.key.is_none() || before > MAX_ROWS || query.iter().any(|plan| any_node(plan, &mut sums_ties)) {
        return Ok(None);
    }
    let mut unexplained = HashSet::new();
    for pair in drift.pairs() {
        unexplained.extend(reader.terms.fingerprints(&pair?[1])?.1);
    }
    if unexplained.is_empty() {
        return Ok(Some(0));
    }
    let ranked = query.iter().map(ranked).collect::<Result<Vec<_>>>()?;
    let hashes = Arc::new(|terms: &Terms, rows: RecordBatch| Ok(terms.fingerprints(&rows)?.1));
    let mut candidates = reader.each(&ranked, hashes);
    while let Some(hashes) = candidates.try_next().await? {
        for hash in &hashes {
            unexplained.remove(hash);
        }
    }
    let [mut new, mut old] = std::mem::replace(&mut drift.changed, [(); 2].map(|()| Spool::new(&drift.resources)));
    for at in 0..new.len() {
        let pair = [new.take(at)?, old.take(at)?];
        let is_real = reader.terms.fingerprints(&pair[1])?.1.into_iter().map(|hash| unexplained.contains(&hash));
        drift.add_changed(&pair, &BooleanArray::from(is_real.collect::<Vec<_>>()))?;
    }
    Ok(Some((before - drift.changed[0].rows) as u64))
}

fn is_row_number(expr: &Expr) -> bool {
    matches!(expr, Expr::WindowFunction(call) if call.fun.name() == "row_number")
}

fn numbers_rows(node: &LogicalPlan) -> bool {
    node.expressions().iter().any(|expr| expr.exists(|expr| Ok(is_row_number(expr))).unwrap_or(false))
}

fn ranked(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let ranked = plan.clone().transform_up(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let replaced = expr.transform_up(|mut expr| {
                let (true, Expr::WindowFunction(call)) = (is_row_number(&expr), &mut expr) else {
                    return Ok(Transformed::no(expr));
                };
                call.fun = WindowFunctionDefinition::WindowUDF(rank_udwf());
                Ok(Transformed::yes(expr))
            });
            Ok(replaced?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(ranked?.data)
}
