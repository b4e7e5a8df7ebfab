//! Hashes by which work is skipped. Things that could give different rows never share one, and none is the same in two
//! builds of incx, so a fix also ends the proofs that the fault had made.
//!
//! They come from structure, never from printed text, which leaves out subqueries and shows `['']` as `[]`.

use std::hash::Hash;

use arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::Dataset;

static BUILD: (&str, &str) = (env!("INCX_SOURCE_HASH"), datafusion::DATAFUSION_VERSION);

#[derive(Clone)]
pub struct Digest(Xxh3);

impl Digest {
    /// Starts a digest with a value that holds no expression or plan.
    pub fn of(value: &(impl Hash + ?Sized)) -> Self {
        Self(Xxh3::new()).and(&BUILD).and(value)
    }

    pub fn and(mut self, value: &(impl Hash + ?Sized)) -> Self {
        value.hash(&mut self.0);
        self
    }

    pub fn and_exprs<'a>(mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Self {
        let exprs: Vec<_> = exprs.into_iter().collect();
        exprs.hash(&mut self.0);
        let walked = exprs.into_iter().try_for_each(|expr| self.add_details(expr).map(drop));
        self.unless_failed(walked)
    }

    pub fn and_plan(mut self, plan: &LogicalPlan) -> Self {
        plan.hash(&mut self.0);
        let walked = self.add_plan_details(plan);
        self.unless_failed(walked)
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }

    /// When in doubt, the hash matches nothing, and the work is done.
    fn unless_failed(self, walked: Result<()>) -> Self {
        if walked.is_ok() { self } else { self.and(&Uuid::new_v4()) }
    }

    /// Adds what DataFusion's own `Hash` leaves out: which dataset a scan reads, and all about a constant.
    fn add_plan_details(&mut self, plan: &LogicalPlan) -> Result<()> {
        let walked = plan.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                Dataset::behind(&scan.source).map(|dataset| &dataset.name).hash(&mut self.0);
            }
            node.apply_expressions(|expr| self.add_details(expr))
        });
        walked.map(drop)
    }

    fn add_details(&mut self, expr: &Expr) -> Result<TreeNodeRecursion> {
        expr.apply(|part| {
            match part {
                Expr::Literal(value, _) => self.add_constant(value)?,
                Expr::ScalarSubquery(inner) => self.add_plan_details(&inner.subquery)?,
                Expr::InSubquery(test) => self.add_plan_details(&test.subquery.subquery)?,
                Expr::Exists(test) => self.add_plan_details(&test.subquery.subquery)?,
                Expr::SetComparison(test) => self.add_plan_details(&test.subquery.subquery)?,
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })
    }

    fn add_constant(&mut self, value: &ScalarValue) -> Result<()> {
        (value.data_type(), value.is_null()).hash(&mut self.0);
        match value {
            _ if value.is_null() => {}
            ScalarValue::List(list) => self.add_items(&list.value(0))?,
            ScalarValue::LargeList(list) => self.add_items(&list.value(0))?,
            ScalarValue::FixedSizeList(list) => self.add_items(&list.value(0))?,
            ScalarValue::Map(map) => self.add_items(&map.value(0))?,
            ScalarValue::Struct(fields) => fields.columns().iter().try_for_each(|field| self.add_items(field))?,
            plain => plain.hash(&mut self.0),
        }
        Ok(())
    }

    fn add_items(&mut self, items: &dyn Array) -> Result<()> {
        items.len().hash(&mut self.0);
        (0..items.len()).try_for_each(|at| self.add_constant(&ScalarValue::try_from_array(items, at)?))
    }
}
