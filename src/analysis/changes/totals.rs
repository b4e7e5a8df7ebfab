//! Counts and exact sums by group, which a change can be added to and taken from.
//!
//! A sum is NULL, and a group is gone, when nothing is left of it, so each needs a count that the query may not show.
//! The totals are therefore a table of their own, and the query reads that in place of its `group by`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::{count, count_udaf};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, ident, lit, when,
};
use itertools::Itertools;

use super::{Exact, all_of, is_row_wise, shaped};
use crate::Result;
use crate::engine::plans::any_node;
use crate::scan::Dataset;
use crate::write::Keys;
use incx_storage::format::ColumnType;

const ROWS: &str = "rows";

pub struct Totals {
    /// The `group by` in the query.
    written: Aggregate,
    keys: Vec<Expr>,
    /// The aggregates that are stored, each with the name of its column.
    totals: Vec<(AggregateFunction, String)>,
}

impl Totals {
    /// The first `group by` that has only counts and exact sums, of rows whose changes are known exactly.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let mut found = None;
        let _ = plan.exists(|node| {
            if let LogicalPlan::Aggregate(written) = node {
                found = Self::new(written);
            }
            Ok(found.is_some())
        });
        found
    }

    fn new(written: &Aggregate) -> Option<Self> {
        let schema = written.input.schema();
        let is_stored =
            |kind: DataType| Keys::supports(&kind) && ColumnType::of(&kind).is_some_and(|own| own.arrow() == kind);
        let is_key = |key: &Expr| !matches!(key, Expr::GroupingSet(_)) && key.get_type(schema).is_ok_and(is_stored);
        let breaks = &mut |node: &LogicalPlan| match node {
            LogicalPlan::Join(join) => join.join_type == JoinType::Full,
            LogicalPlan::TableScan(_) | LogicalPlan::Union(_) | LogicalPlan::Values(_) => false,
            other => !is_row_wise(other),
        };
        if written.aggr_expr.is_empty() || !written.group_expr.iter().all(is_key) || any_node(&written.input, breaks) {
            return None;
        }
        let mut totals = vec![(call_of(count(lit(1_i64)))?, ROWS.to_owned())];
        for (at, expr) in written.aggr_expr.iter().enumerate() {
            let call = call_of(expr.clone()).filter(|call| !call.params.distinct && call.params.order_by.is_empty())?;
            match (call.func.name(), expr.get_type(schema).ok()?) {
                ("count", _) => {}
                ("sum", DataType::Decimal128(38, _)) => {
                    totals.push((AggregateFunction { func: count_udaf(), ..call.clone() }, format!("values_{at}")));
                }
                _ => return None,
            }
            totals.push((call, format!("total_{at}")));
        }
        let keys =
            written.group_expr.iter().enumerate().map(|(at, key)| key.clone().unalias().alias(format!("key_{at}")));
        Some(Self { written: written.clone(), keys: keys.collect(), totals })
    }

    /// The rows that are totalled.
    pub fn input(&self) -> &LogicalPlan {
        &self.written.input
    }

    pub fn key_columns(&self) -> Vec<usize> {
        (0..self.keys.len()).collect()
    }

    /// The totals of some rows that are like the input's.
    pub fn over(&self, rows: &LogicalPlan) -> Result<LogicalPlan> {
        let totals = self.totals.iter().map(|(call, name)| Expr::AggregateFunction(call.clone()).alias(name));
        Ok(LogicalPlan::Aggregate(Aggregate::try_new(rows.clone().into(), self.keys.clone(), totals.collect())?))
    }

    /// What a change of the input adds to the totals.
    pub fn differences(&self, change: Exact) -> Result<Option<LogicalPlan>> {
        let like = self.over(self.input())?;
        let negated = |rows: LogicalPlan| {
            let columns = like.schema().columns().into_iter().map(Expr::Column).enumerate();
            let values = columns.map(|(at, own)| Some(if at < self.keys.len() { own } else { -own }));
            shaped(self.over(&rows)?, values, &like)
        };
        let parts = change.added.map(|rows| self.over(&rows)).into_iter().chain(change.removed.map(negated));
        all_of(parts.collect::<Result<Vec<_>>>()?, &like)
    }

    /// The groups that are left once differences are added to their stored totals.
    pub fn merged(&self, stored: LogicalPlan, differences: LogicalPlan) -> Result<LogicalPlan> {
        let all = all_of([stored, differences.clone()], &differences)?.unwrap_or(differences);
        let keys = all.schema().columns().into_iter().take(self.keys.len()).map(Expr::Column).collect();
        let totals = self.totals.iter().map(|(call, name)| match call.func.name() {
            "count" => sum(ident(name)).alias(name),
            _ => call.func.call(vec![ident(name)]).alias(name),
        });
        let merged = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(all), keys, totals.collect())?);
        let is_left = ident(ROWS).gt(lit(0_i64)).or(lit(self.keys.is_empty()));
        Ok(LogicalPlanBuilder::from(merged).filter(is_left)?.build()?)
    }

    /// The query, reading the table of totals.
    pub fn read_by(&self, plan: LogicalPlan, table: Dataset) -> Result<LogicalPlan> {
        let scan = table.into_plan("totals")?;
        let keys = (0..self.keys.len()).map(|at| Ok(ident(format!("key_{at}"))));
        let totals = (0..self.written.aggr_expr.len()).map(|at| {
            let (total, values) = (ident(format!("total_{at}")), format!("values_{at}"));
            match self.totals.iter().any(|(_, name)| *name == values) {
                true => when(ident(values).gt(lit(0_i64)), total).end(),
                false => Ok(total),
            }
        });
        let written = LogicalPlan::Aggregate(self.written.clone());
        let read = shaped(scan, keys.chain(totals).map_ok(Some).collect::<Result<Vec<_>, _>>()?, &written)?;
        let replaced = plan.transform_up(|node| match node == written {
            true => Ok(Transformed::yes(read.clone())),
            false => node.recompute_schema().map(Transformed::yes),
        });
        Ok(replaced?.data)
    }
}

fn call_of(expr: Expr) -> Option<AggregateFunction> {
    if let Expr::AggregateFunction(call) = expr.unalias() { Some(call) } else { None }
}
