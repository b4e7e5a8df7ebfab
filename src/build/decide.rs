//! Chooses how a node is built, from its query, its inputs and its table.
//!
//! Nothing is written. Rows are read only where the choice depends on them: for watermarks, for late rows, and for a
//! maintained model's changes.

use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;

use super::materializations::{
    History, Increment, Maintenance, Microbatch, Replacement, Rows, Seed, WindowReplacement,
};
use super::model::inputs::{changed_inputs, is_current};
use super::model::{FIRST_BUILD, FULL_REFRESH, Model, Pass, WRITTEN_OTHERWISE, contract};
use super::notices::{self, Lookback};
use super::plan::{BuildPlan, Step};
use crate::commit::TableWrite;
use crate::engine::{Planned, Session};
use crate::statement::view_definition;
use crate::{Error, Result};
use incx_dbt::project::{Incremental, Layout, Materialization, SnapshotConfig, Strategy};
use incx_storage::format::Query;

/// What a node puts in its table.
#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    Query(&'a Materialization),
    /// One window of its query's rows.
    Batch(Microbatch<'a>),
    /// The history of its query's rows.
    History(&'a SnapshotConfig),
    Rows(Rows<'a>),
}

impl Content<'_> {
    /// What the node's Jinja is told about the table as it is.
    pub(super) fn pass(self, model: &Model<'_>, write: &TableWrite) -> Result<Pass> {
        match self {
            Self::Batch(batch) => Ok(Pass { is_incremental: batch.continues, window: Some(batch.window) }),
            Self::Query(Materialization::Incremental(config)) => {
                let replaces_all = matches!(&config.strategy, Strategy::Overwrite(by) if by.fields.is_empty());
                if model.calls_is_incremental && replaces_all {
                    let fault = "without `partition_by`, insert_overwrite would replace the whole table with one batch";
                    return Err(
                        Error::query(fault).with_hint("set `partition_by`, or remove the is_incremental() filter")
                    );
                }
                Ok(Pass { is_incremental: model.is_incremental(write), window: None })
            }
            _ => Ok(Pass::default()),
        }
    }
}

/// `rendered` is the node's query, if it was rendered before hooks ran.
pub async fn decide<'a>(
    model: &Model<'_>,
    content: Content<'a>,
    (pass, rendered): (Pass, Option<Query>),
    session: &mut Session,
    write: &mut TableWrite,
) -> Result<BuildPlan<'a>> {
    let mut decision = Decision { model, session, write, plan: BuildPlan { query: rendered, ..BuildPlan::new(pass) } };
    match content {
        Content::Rows(rows) => decision.seed(rows).await?,
        Content::History(config) => decision.history(config).await?,
        Content::Batch(batch) => decision.batch(batch).await?,
        Content::Query(Materialization::View) => decision.view().await?,
        Content::Query(Materialization::Table(layout)) => decision.maintained(layout, true).await?,
        Content::Query(Materialization::Maintained(layout)) => decision.maintained(layout, false).await?,
        Content::Query(Materialization::Incremental(config)) => decision.incremental(config).await?,
        Content::Query(Materialization::Ephemeral) => return Err(Error::internal("an ephemeral model is never built")),
    }
    let Decision { session, write, mut plan, .. } = decision;
    if plan.pass.is_incremental {
        plan.is_sql_stale = notices::is_sql_stale(model, write).await;
    }
    match content {
        Content::Batch(batch) if !(batch.is_first && plan.pass.is_incremental) => {}
        _ => plan.notices.extend(notices::lost_files(session, write, model.label, plan.pass)),
    }
    Ok(plan)
}

struct Decision<'a, 'b> {
    model: &'b Model<'b>,
    session: &'b mut Session,
    write: &'b mut TableWrite,
    plan: BuildPlan<'a>,
}

impl<'a> Decision<'a, '_> {
    fn query(&mut self) -> Result<Query> {
        let query = match self.plan.query.take() {
            Some(query) => query,
            None => self.model.render(self.session, self.write, None, self.plan.pass)?,
        };
        Ok(self.plan.query.insert(query).clone())
    }

    /// The query as its contract shapes it.
    async fn contracted(&mut self) -> Result<Query> {
        let query = self.query()?;
        let contracted = self.model.contracted(self.session, query).await?;
        self.plan.checks = contracted.checks;
        self.plan.notices.extend(contracted.notices);
        Ok(contracted.query)
    }

    async fn view(&mut self) -> Result<()> {
        let query = self.query()?;
        match &self.model.contract {
            Some(contract) => drop(contract::check_columns(self.session, contract, &query).await?),
            None => drop(self.session.resolve(&query).await?),
        }
        let definition = view_definition(self.session, query)?;
        let is_new = self.write.state().definition != definition;
        self.plan.choose(Step::View(definition), if is_new { "its query is stored" } else { "its query is as stored" });
        self.plan.may_change = is_new;
        Ok(())
    }

    async fn seed(&mut self, rows: Rows<'a>) -> Result<()> {
        let seed = Seed::new(rows, &self.model.recorded_fingerprint()).await?;
        if let Some(reason) = self.why_not_current(&seed.identity) {
            self.plan.choose(Step::Seed(seed), reason);
        }
        Ok(())
    }

    /// Why a seed with this identity must be written.
    fn why_not_current(&self, identity: &str) -> Option<&'static str> {
        let (model, origin) = (self.model, &self.write.state().origin);
        Some(match model.may_skip() {
            true if is_current(self.session, self.write, identity) => return None,
            _ if !model.has_table(self.write) => FIRST_BUILD,
            _ if model.full_refresh => FULL_REFRESH,
            false => "it has hooks",
            _ if !model.engine.resources.tuning.skip_current => "`skip_current` is off",
            _ if origin.computed.is_none() => WRITTEN_OTHERWISE,
            _ if origin.fingerprint != model.recorded_fingerprint() => "its SQL or config changed",
            _ => "its content changed",
        })
    }

    async fn maintained(&mut self, layout: &Layout, is_table: bool) -> Result<()> {
        let query = self.contracted().await?;
        let decided = Maintenance::decide(self.model, self.session, self.write, (&query, layout), is_table).await?;
        if let Some((maintenance, reason)) = decided {
            self.plan.choose(Step::Maintain(Box::new(maintenance)), reason);
        }
        Ok(())
    }

    async fn history(&mut self, config: &'a SnapshotConfig) -> Result<()> {
        let query = self.query()?;
        let (notices, model) = (&mut self.plan.notices, self.model);
        let history = History::decide(model, self.session, self.write, (&query, config), notices).await?;
        let reason = if history.is_first() { FIRST_BUILD } else { "its rows are compared with its history" };
        self.plan.choose(Step::History(Box::new(history)), reason);
        Ok(())
    }

    async fn batch(&mut self, batch: Microbatch<'_>) -> Result<()> {
        let (query, batch) =
            (self.contracted().await?, Microbatch { continues: self.plan.pass.is_incremental, ..batch });
        let window = WindowReplacement::decide(self.session, self.write, &query, batch, &mut self.plan.notices).await?;
        self.plan.choose(Step::Window(Box::new(window)), self.why_incremental_or_not(batch.config));
        Ok(())
    }

    async fn incremental(&mut self, config: &Incremental) -> Result<()> {
        let (mut query, mut reason) = (self.contracted().await?, self.why_incremental_or_not(config));
        if self.plan.pass.is_incremental {
            let identified = self.session.identify(&query).await?;
            let is_steady =
                identified.varies.is_none() && !matches!(config.strategy, Strategy::Append | Strategy::Clauses(..));
            let planned = self.session.prepare(identified.plan).await?;
            let is_stuck = self.is_stuck(&planned, config).await?;
            // Even a batch that is given up must suit the table, as `on_schema_change` asks.
            self.increment(planned, config, is_steady).await?;
            if !is_stuck {
                return Ok(());
            }
            self.plan = BuildPlan::new(Pass::default());
            self.plan
                .notices
                .push("the table was empty and its watermark NULL, so it was built as on a first run".into());
            (query, reason) = (self.contracted().await?, "its table is empty, so its watermark is NULL".into());
        }
        let plan = self.session.plan(&query).await?.plan;
        let replacement = Replacement::decide(self.session, plan, &config.layout, Some(config)).await?;
        self.plan.choose(Step::Replace(Box::new(replacement)), reason);
        Ok(())
    }

    /// `is_steady` says that the same inputs leave the table as it is.
    async fn increment(&mut self, planned: Planned, config: &Incremental, is_steady: bool) -> Result<()> {
        let (model, reason) = (self.model, self.why_incremental_or_not(config));
        let (session, write, plan) = (&mut *self.session, &*self.write, &mut self.plan);
        let is_edited = write.state().origin.fingerprint != model.recorded_fingerprint();
        // Which files of a Delta or an Iceberg table are new is known only once its versions have been compared.
        for input in session.catalog.datasets().collect::<Vec<_>>() {
            if let Some(then) = write.state().inputs.0.get(&input.name).filter(|then| **then != *input.state) {
                input.external_changes(then).await?;
            }
        }
        plan.lookback = Lookback::of(&planned, write);
        plan.late = plan.lookback.check(session, write, (config, model.label), &mut plan.notices).await;
        let increment = Increment::decide(session, write, planned.plan, config, &mut plan.notices).await?;
        plan.choose(Step::Increment(Box::new(increment)), reason);
        plan.may_change = !is_steady || is_edited || changed_inputs(session, write).is_some();
        Ok(())
    }

    /// Whether an empty table's NULL watermark lets no row in, so that it would stay empty for ever.
    async fn is_stuck(&self, planned: &Planned, config: &Incremental) -> Result<bool> {
        let may_restart = self.write.state().live_rows() == 0 && config.full_refresh != Some(false);
        if !may_restart || !planned.has_null_watermark(&self.write.this()) {
            return Ok(false);
        }
        let first_row = LogicalPlanBuilder::from(planned.plan.clone()).limit(0, Some(1))?.build()?;
        Ok(self.session.execute(&first_row).await?.try_all(|rows| async move { rows.num_rows() == 0 }).await?)
    }

    fn why_incremental_or_not(&self, config: &Incremental) -> String {
        match self.plan.pass.is_incremental {
            true => format!("its table exists; by {}", config.strategy.name()),
            false => if self.model.has_table(self.write) { FULL_REFRESH } else { FIRST_BUILD }.into(),
        }
    }
}
