//! Where a batch's window starts in time. Its floor is evaluated, so the SQL may spell the subtraction in any way.

use chrono::{DateTime, Utc};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use super::{Floor, in_filters, instant};
use crate::Result;
use crate::engine::Session;
use crate::engine::plans::{any_node, lowered, reads};
use incx_storage::format::{Column, TableSchema};
use incx_storage::time::is_date_or_timestamp;

/// A floor on a time.
#[derive(PartialEq)]
pub struct TimeFloor {
    pub start: DateTime<Utc>,
    pub is_inclusive: bool,
    /// The names of the columns that the floor tests.
    pub names: Vec<String>,
}

impl TimeFloor {
    /// The window of a model's resolved batch query, and the column of its table `this` that gives the watermark.
    pub async fn of<'a>(
        session: &Session,
        [full, batch]: &[LogicalPlan; 2],
        this: &str,
        columns: &'a TableSchema,
    ) -> Result<Option<(Self, &'a Column)>> {
        let (fixed, mut moving) = (Self::all(session, full).await?, Self::all(session, batch).await?);
        moving.retain(|floor| !fixed.contains(floor));
        // A watermark that Jinja fetched is in no plan, so the filtered columns are tried too.
        let names = maximised(batch, this).into_iter().chain(moving.iter().flat_map(|floor| floor.names.clone()));
        let mut named = names.filter_map(|name| Some(&columns.columns[columns.position(&name)?]));
        let Some(column) = named.find(|column| is_date_or_timestamp(&column.kind.arrow())) else { return Ok(None) };
        let is_on_column = |floor: &Self| floor.names.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
        Ok(moving.into_iter().max_by_key(|floor| (is_on_column(floor), floor.start)).zip(Some(column)))
    }

    async fn all(session: &Session, resolved: &LogicalPlan) -> Result<Vec<Self>> {
        Ok(in_filters(&session.fold(resolved.clone()).await?, |condition, input| {
            // A watermark that is joined in has become a constant column of the input.
            let constant = |limit: &Expr| {
                session.simplify(lowered(limit, input)?.1, &DFSchema::empty()).ok()?.as_literal().cloned()
            };
            let Floor { value, limit, is_inclusive } = Floor::evaluating(condition, constant)?;
            Some(Self { start: instant(&limit)?, is_inclusive, names: names_in(&value, input) })
        }))
    }
}

/// The columns that an expression over a plan reads, by their names there and below its projections.
fn names_in(expr: &Expr, input: &LogicalPlan) -> Vec<String> {
    let below = lowered(expr, input);
    let columns = expr.column_refs().into_iter().chain(below.iter().flat_map(|(_, expr)| expr.column_refs()));
    columns.map(|column| column.name.clone()).sorted().dedup().collect()
}

/// The columns of a table whose maxima a plan takes.
fn maximised(plan: &LogicalPlan, table: &str) -> Vec<String> {
    let is_max = |expr: &Expr| Ok(matches!(expr, Expr::AggregateFunction(call) if call.func.name() == "max"));
    let mut found = Vec::new();
    any_node(plan, &mut |node| {
        if let LogicalPlan::Aggregate(aggregate) = node
            && reads(node, table)
        {
            let maxima = aggregate.aggr_expr.iter().filter(|expr| expr.exists(is_max).unwrap_or(false));
            found.extend(maxima.flat_map(|expr| names_in(expr, &aggregate.input)));
        }
        false
    });
    found
}
