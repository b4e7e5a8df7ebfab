//! The two sides of a comparison, the query and the table, as streams of rows with the table's columns.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::terms::Terms;
use crate::dialect::utc_date;
use crate::engine::Session;
use crate::scan::{Batches, Dataset};
use crate::write::{Conform, Day, compute};
use crate::{Error, Result};
use incx_storage::format::find_name;

/// Work on one batch, which may run on any core.
pub type Step<T> = Arc<dyn Fn(&Terms, RecordBatch) -> Result<T> + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub session: &'a Session,
    pub terms: &'a Arc<Terms>,
    /// The dates to read, among which `Day::MAX` is NULL and infinity. `None` for all rows.
    pub days: Option<&'a [RangeInclusive<Day>]>,
}

impl<'a> Reader<'a> {
    /// Does a step on each batch of some folded plans, in parallel. A batch has the table's columns and then, if the
    /// plan has it, the column of places.
    pub fn each<T: Send + 'static>(self, plans: &'a [LogicalPlan], step: Step<T>) -> BoxStream<'a, Result<T>> {
        let batches = stream::iter(plans).then(move |plan| self.start(plan).boxed()).try_flatten();
        let work = move |batch| {
            let (step, terms) = (step.clone(), self.terms.clone());
            compute(move || step(&terms, batch))
        };
        batches.map_ok(work).try_buffered(2 * self.session.engine.resources.cores).boxed()
    }

    async fn start(self, plan: &LogicalPlan) -> Result<Batches> {
        let plan = self.session.state.optimize(&self.within(plan)?)?;
        let rows = self.session.execute(&plan).await?.map_err(Error::from);
        if plan.schema().has_column_with_unqualified_name(Dataset::PLACE_COLUMN) {
            return Ok(rows.boxed());
        }
        let conform = Conform::new(plan.schema().as_arrow(), &self.terms.table);
        Ok(rows.map(move |batch| conform.apply(&batch?)).boxed())
    }

    /// An expression over the table's columns, as one over a plan's.
    pub fn over(self, plan: &LogicalPlan, expr: Expr) -> Result<Expr> {
        let (schema, table) = (plan.schema(), &self.terms.table);
        let moved = expr.transform_up(|expr| {
            let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
            let sent = find_name(schema.fields().iter().map(|field| field.name().as_str()), &column.name);
            let Some((sent, stored)) = sent.zip(table.position(&column.name)) else { return Ok(Transformed::no(expr)) };
            let (own, kind) = (Expr::Column(schema.qualified_field(sent).into()), table.columns[stored].kind.arrow());
            Ok(Transformed::yes(if *schema.field(sent).data_type() == kind { own } else { cast(own, kind) }))
        });
        Ok(moved?.data)
    }

    /// A plan with only the columns of the key. Its batches have NULL in the others.
    pub fn keys_of(self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let conform = Conform::new(plan.schema().as_arrow(), &self.terms.table);
        let columns = self.terms.key.iter().flat_map(|key| key.columns()).filter_map(|at| conform.source_of(at));
        Ok(LogicalPlanBuilder::from(self.within(plan)?).select(columns)?.build()?)
    }

    fn within(self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let Some((days, (date, formula))) = self.days.zip(self.terms.date.as_ref()) else { return Ok(plan.clone()) };
        let date = utc_date(self.over(plan, date.clone())?, formula.data_type.clone());
        let day = |day: Day| lit(ScalarValue::Date32(Some(day)));
        let condition = |range: &RangeInclusive<Day>| match (*range.start(), *range.end()) {
            (Day::MAX, _) => date.clone().is_null().or(date.clone().eq(day(Day::MAX))),
            (Day::MIN, last) => date.clone().lt_eq(day(last)),
            (first, Day::MAX) => date.clone().gt_eq(day(first)).and(date.clone().lt(day(Day::MAX))),
            (first, last) => date.clone().gt_eq(day(first)).and(date.clone().lt_eq(day(last))),
        };
        let condition = days.iter().map(condition).reduce(Expr::or).unwrap_or(lit(false));
        Ok(LogicalPlanBuilder::from(plan.clone()).filter(condition)?.build()?)
    }
}
