//! The identity of a query: the one value on which skipping a table, a maintained model or a test rests.
//!
//! Two queries with one identity give the same rows from the same inputs, unless they [vary](Identified::varies). It
//! covers the text, dialect and time zone of the query and of every view under it, and the plan with each value that was
//! folded into it.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Volatility};

use crate::Result;
use crate::engine::Session;
use crate::engine::catalog::Trace;
use crate::engine::plans::{any_node, scans};
use crate::engine::runtime::with_room;
use crate::scan::postgres::PostgresTable;
use crate::scan::{Dataset, Digest};
use incx_storage::format::Query;

/// A query whose names and types are resolved.
pub struct Identified {
    pub plan: LogicalPlan,
    pub identity: Digest,
    /// Why the same inputs might not give the same rows again, if there is a reason.
    pub varies: Option<&'static str>,
    pub varies_only_by_clock: bool,
}

impl Session {
    /// Like [`Self::resolve`], for a query whose work may be skipped.
    pub async fn identify(&mut self, query: &Query) -> Result<Identified> {
        self.catalog.trace = Trace::default();
        let plan = self.resolve(query).await?;
        let Trace { texts, read_clock } = std::mem::take(&mut self.catalog.trace);
        let (identity, other) = with_room(|| (Digest::of(&texts).and_plan(&plan), varies_apart_from_clock(&plan)));
        let clock = (read_clock || with_room(|| reads_clock(&plan))).then_some("the query depends on the clock");
        Ok(Identified {
            plan,
            identity,
            varies: other.or(clock),
            varies_only_by_clock: clock.is_some() && other.is_none(),
        })
    }
}

pub fn reads_clock(plan: &LogicalPlan) -> bool {
    calls(plan, Volatility::Stable)
}

fn calls(plan: &LogicalPlan, volatility: Volatility) -> bool {
    let is_so =
        |expr: &Expr| Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == volatility));
    any_node(plan, &mut |node| node.expressions().iter().any(|expr| expr.exists(is_so).unwrap_or(true)))
}

fn varies_apart_from_clock(plan: &LogicalPlan) -> Option<&'static str> {
    let is_covered = |scan: &TableScan| {
        let name = scan.table_name.table();
        Dataset::behind(&scan.source).is_some() || name.ends_with(')') || name.starts_with("__recursion")
    };
    if calls(plan, Volatility::Volatile) {
        Some("the query depends on chance")
    } else if scans(plan).iter().any(|scan| PostgresTable::behind(&scan.source).is_some()) {
        Some("the query reads Postgres, which does not say what has changed")
    } else {
        (!scans(plan).iter().all(is_covered)).then_some("the query depends on chance, or on the lake's catalog")
    }
}
