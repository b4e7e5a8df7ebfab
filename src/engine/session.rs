//! One piece of work, with one clock reading and one snapshot of everything that it reads.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::catalog::{Catalog, Locals};
use super::execute::execute;
use super::optimizer::simplify_untyped;
use super::plans::reads;
use super::runtime::{roomy, with_room};
use super::{Engine, Progress, Scope};
use crate::{Error, ErrorKind, Result};
use incx_storage::format::Query;

pub struct Session {
    pub engine: Engine,
    pub scope: Scope,
    pub catalog: Catalog,
    pub state: SessionState,
    /// Set when the engine is a stage for this session alone, which is published with its next write.
    pub has_own_stage: bool,
}

/// A query whose watermarks have been evaluated.
pub struct Planned {
    /// The optimised plan.
    pub plan: LogicalPlan,
    pub watermarks: Vec<Watermark>,
}

/// A scalar subquery that was evaluated.
pub struct Watermark {
    /// The names of the datasets that the subquery read.
    pub inputs: Vec<String>,
    pub value: ScalarValue,
}

/// What the clock said at another time, and the texts of the watermarks then.
type Earlier<'a> = (Option<DateTime<Utc>>, &'a [Option<String>]);

impl Watermark {
    /// The value as text, or as `None` for NULL, unless it is long or has no such form.
    pub fn text(&self) -> Option<Option<String>> {
        let ScalarValue::Utf8(text) = self.value.cast_to(&arrow::datatypes::DataType::Utf8).ok()? else { return None };
        Some(text).filter(|text| text.as_ref().is_none_or(|text| text.len() <= 256))
    }
}

impl Planned {
    pub fn watermarks_over<'a>(&'a self, dataset: &'a str) -> impl Iterator<Item = &'a Watermark> {
        self.watermarks.iter().filter(move |watermark| watermark.inputs.iter().any(|input| input == dataset))
    }

    pub fn has_null_watermark(&self, dataset: &str) -> bool {
        self.watermarks_over(dataset).any(|watermark| watermark.value.is_null())
    }

    /// Whether the query reads a dataset for more than watermarks.
    pub fn reads(&self, dataset: &str) -> bool {
        reads(&self.plan, dataset)
    }

    pub fn schema(&self) -> &SchemaRef {
        self.plan.schema().inner()
    }
}

impl Session {
    pub fn new(engine: &Engine, scope: &Scope, progress: Progress) -> Self {
        let mut state = SessionState::clone(&engine.state);
        state.mark_start_execution();
        Self {
            engine: engine.clone(),
            scope: scope.clone(),
            catalog: Catalog::new(engine, progress),
            state,
            has_own_stage: false,
        }
    }

    /// Resolves a query's names and types, and reads no rows.
    pub async fn resolve(&mut self, query: &Query) -> Result<LogicalPlan> {
        crate::dialect::in_stored_types(self.catalog.plan(&self.state, &self.scope, query, Locals::new()).await?)
    }

    pub async fn plan(&mut self, query: &Query) -> Result<Planned> {
        let resolved = self.resolve(query).await?;
        self.prepare(resolved).await
    }

    /// The optimised plan of a query that can also read these tables.
    pub async fn plan_beside(&mut self, query: &Query, locals: &Locals) -> Result<LogicalPlan> {
        let resolved = self.catalog.plan(&self.state, &self.scope, query, locals.clone()).await?;
        Ok(self.prepare(crate::dialect::in_stored_types(resolved)?).await?.plan)
    }

    /// Evaluates the watermarks of a resolved plan, and optimises it.
    pub async fn prepare(&self, resolved: LogicalPlan) -> Result<Planned> {
        let mut watermarks = Vec::new();
        let folded = roomy(self.fold_subqueries(resolved, &mut watermarks, &[])).await?;
        Ok(Planned { plan: with_room(|| self.state.optimize(&folded))?, watermarks })
    }

    /// Evaluates the watermarks of a resolved plan.
    pub async fn fold(&self, resolved: LogicalPlan) -> Result<LogicalPlan> {
        self.fold_subqueries(resolved, &mut Vec::new(), &[]).await
    }

    /// Like [`Self::prepare`], but the plan's made-up names do not depend on what was planned before.
    /// With `earlier`, it is the plan that was made then.
    pub async fn prepare_afresh(&self, resolved: LogicalPlan, earlier: Option<Earlier<'_>>) -> Result<Planned> {
        let (mut state, mut watermarks) = (self.state.clone(), Vec::new());
        let (clock, known) = earlier.unwrap_or((state.execution_props().query_execution_start_time, &[]));
        let folded = roomy(self.fold_subqueries(resolved, &mut watermarks, known)).await?;
        let properties = state.execution_props_mut();
        (properties.alias_generator, properties.query_execution_start_time) = (Arc::default(), clock);
        Ok(Planned { plan: with_room(|| state.optimize(&folded))?, watermarks })
    }

    /// An expression with its constants folded.
    pub fn simplify(&self, expr: Expr, columns: &DFSchema) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(columns.clone()))
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        Ok(simplify_untyped(expr, &context.build())?)
    }

    /// Plans and starts a query.
    pub async fn stream(&mut self, query: &Query) -> Result<SendableRecordBatchStream> {
        roomy(self.start(query)).await
    }

    async fn start(&mut self, query: &Query) -> Result<SendableRecordBatchStream> {
        let planned = self.plan(query).await?;
        loop {
            let mut rows = self.execute(&planned.plan).await?;
            // A join that does not fit fails before it gives a row, so there is still time for another plan.
            match rows.try_next().await.map_err(Error::from) {
                Err(error) if error.kind() == ErrorKind::Memory && self.plan_for_little_memory() => {}
                first => {
                    let (schema, first) = (rows.schema(), stream::iter(first?.map(Ok)));
                    return Ok(Box::pin(RecordBatchStreamAdapter::new(schema, first.chain(rows))));
                }
            }
        }
    }

    /// Starts an optimised plan.
    pub fn execute<'a>(&'a self, plan: &'a LogicalPlan) -> BoxFuture<'a, Result<SendableRecordBatchStream>> {
        execute(&self.state, plan)
    }

    /// Makes later joins and distinct aggregates take the slower ways that can spill. False if they do already.
    pub fn plan_for_little_memory(&mut self) -> bool {
        let options = self.state.config_mut().options_mut();
        // DataFusion only sorts for a join that it runs in partitions.
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        std::mem::replace(&mut options.optimizer.prefer_hash_join, false)
    }
}
