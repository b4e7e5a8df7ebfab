//! Building a model, a seed or a snapshot.

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;

use super::Task;
use super::own_macros::Creation;
use crate::Result;
use crate::analysis::label;
use crate::build::{
    Content, EMPTY_FINGERPRINT, Forecast, Model, Pass, Request, build, build_batches, dry_run, window_condition,
};
use crate::commit::Built;
use crate::dialect::words;
use crate::run::{BatchResults, Outcome, seed};
use crate::scan::BATCH_ROWS;
use incx_dbt::project::{
    BatchWindow, Incremental, Materialization, Microbatch, ModelHook, ModelHooks, NodeKind, SeedConfig, SnapshotConfig,
    Strategy, TextOf, invocation_id,
};
use incx_storage::format::Query;

type Render<'a> = dyn Fn(Option<&ModelHook>, Pass) -> Result<Query> + Sync + 'a;

impl Task {
    pub(super) async fn model(&self, materialization: &Materialization) -> Result<Outcome> {
        let Some(batching) = self.batching() else {
            return self.build(Content::Query(materialization)).await.map(Outcome::Built);
        };
        let retry = self.options.batches.get(&self.node().unique_id).map(Vec::as_slice);
        let request = Request { now: self.started, range: self.options.event_time, retry };
        let render = |hook: Option<&ModelHook>, pass| self.render_part(hook, pass);
        let batches = build_batches(&self.with_config(&render)?, batching, &request).await?;
        self.notes.lock().batches = Some(BatchResults { successful: batches.successful, failed: batches.failed });
        match (batches.built, batches.error) {
            (Some(built), None) => Ok(Outcome::Built(built)),
            (Some(built), Some(error)) => Ok(Outcome::PartlyBuilt { built, error: self.locate(error) }),
            (None, error) => Err(error.unwrap_or_else(|| crate::Error::internal("no batch ran"))),
        }
    }

    pub(super) async fn seed(&self, config: &SeedConfig) -> Result<Built> {
        let seed::Seed { rows, notices } = seed::read(&self.node().path, config, &self.scope())?;
        let batches = || in_batches(rows.clone());
        let mut built = self.build(Content::Rows(&batches)).await?;
        built.notices.extend(notices);
        Ok(built)
    }

    pub(super) async fn snapshot(&self, config: &SnapshotConfig) -> Result<Built> {
        self.build(Content::History(&self.with_clock(config)?)).await
    }

    fn with_clock(&self, config: &SnapshotConfig) -> Result<SnapshotConfig> {
        let clock = self.render_text(TextOf::Node(self.id), "{{ snapshot_get_time() }}", &self.rendering(self.id))?;
        Ok(SnapshotConfig { clock: clock.sql, ..config.clone() })
    }

    pub(super) async fn forecast(&self) -> Result<Forecast> {
        let render = |hook: Option<&ModelHook>, pass| self.render_part(hook, pass);
        let request = &Request { now: self.started, range: self.options.event_time, retry: None };
        let model = &self.with_config(&render)?;
        match &self.node().kind {
            NodeKind::Model(Ok(materialization)) => dry_run(model, Content::Query(materialization), request).await,
            NodeKind::Snapshot(Ok(config)) => {
                dry_run(model, Content::History(&self.with_clock(config)?), request).await
            }
            NodeKind::Seed(Ok(config)) => {
                let rows = seed::read(&self.node().path, config, &self.scope())?.rows;
                dry_run(model, Content::Rows(&|| in_batches(rows.clone())), request).await
            }
            other => Err(other.error().cloned().unwrap_or_else(|| crate::Error::internal("the node has no table"))),
        }
    }

    pub(super) async fn build(&self, content: Content<'_>) -> Result<Built> {
        let render = |hook: Option<&ModelHook>, pass| self.render_part(hook, pass);
        build(&self.with_config(&render)?, content).await
    }

    /// The node, with no hooks and no contract.
    pub(super) fn bare<'a>(&'a self, render: &'a Render<'a>) -> Model<'a> {
        let node = self.node();
        let is_emptied = self.options.empty && !matches!(node.kind, NodeKind::Seed(_));
        Model {
            engine: &self.runner.engine,
            scope: self.scope(),
            connection: &self.connection,
            name: &node.relation,
            fingerprint: if is_emptied { EMPTY_FINGERPRINT } else { &node.fingerprint },
            label: &self.label,
            sql_hash: self.sql_hash(),
            calls_is_incremental: node.calls_is_incremental,
            full_refresh: self.options.full_refresh,
            hooks: ModelHooks::default(),
            contract: None,
            unique_indexes: Vec::new(),
            is_maintained: false,
            unique_column: None,
            quotes_columns: node.config.get("quote_columns").is_some_and(|quotes| quotes == true),
            render,
            progress: self.progress.clone(),
        }
    }

    pub(super) fn with_config<'a>(&'a self, render: &'a Render<'a>) -> Result<Model<'a>> {
        let (node, dialect) = (self.node(), self.runner.project().target().dialect);
        let contract = if matches!(node.kind, NodeKind::Model(_)) { node.contract(dialect)? } else { None };
        let (hooks, unique_indexes) = (node.model_hooks()?, node.unique_indexes(dialect)?);
        let (is_maintained, unique_column) = (node.is_maintained()?, self.runner.project().unique_column(node));
        let full_refresh = self.is_refreshed()?;
        Ok(Model { hooks, contract, unique_indexes, is_maintained, unique_column, full_refresh, ..self.bare(render) })
    }

    /// What an incremental model's SQL says, apart from its layout, its comments and its `is_incremental()` parts.
    fn sql_hash(&self) -> Option<String> {
        let NodeKind::Model(Ok(Materialization::Incremental(_))) = &self.node().kind else { return None };
        let project = self.runner.project();
        let outline = project.outline(self.id)?;
        let mut words = words(&outline.sql.replace(&invocation_id().to_string(), ""), project.target().dialect)?;
        // A time that Jinja made, such as `run_started_at`, differs on every run.
        words.retain(|word| !has_date(word) || outline.written.contains(word.trim_matches('\'')));
        Some(label(&(words, outline.references)))
    }

    fn batching(&self) -> Option<(&Incremental, &Microbatch)> {
        let NodeKind::Model(Ok(Materialization::Incremental(config))) = &self.node().kind else { return None };
        if let Strategy::Microbatch(batching) = &config.strategy { Some((config, batching)) } else { None }
    }

    pub(super) fn render_part(&self, hook: Option<&ModelHook>, pass: Pass) -> Result<Query> {
        let project = self.runner.project();
        // A hook may write to what it names, so it gets whole tables.
        let mut rendering = match hook {
            Some(_) => self.runner.text_rendering(&self.options, &self.connection),
            None => self.rendering(self.id),
        };
        let batch = pass.window.zip(self.batching());
        rendering.is_incremental = pass.is_incremental;
        rendering.batch = batch.map(|((start, end), (_, by))| BatchWindow { id: by.batch_size.id(start), start, end });
        if let Some(hook) = hook {
            rendering.inputs.remove(&self.id);
            let rendered = self.render_text(TextOf::Node(self.id), &hook.text, &rendering);
            return rendered.map_err(|error| error.context(format!("in `{}`", hook.config)));
        }
        self.runner.align(self.id, pass, self.is_refreshed()?, &mut rendering)?;
        if let Some(window) = pass.window {
            for &parent in &self.node().parents {
                if let Some(event_time) = project.node(parent).event_time()? {
                    self.runner.restrict(&mut rendering, parent, window_condition(event_time, window));
                }
            }
        }
        let query = self.render(self.id, &rendering)?;
        let creation = match &self.node().kind {
            NodeKind::Model(Ok(Materialization::Maintained(_))) => return Ok(query),
            NodeKind::Model(Ok(Materialization::View)) => Creation::View,
            _ if pass.is_incremental => Creation::Batch,
            _ => Creation::Table,
        };
        self.created(query, creation, rendering)
    }
}

fn in_batches(rows: RecordBatch) -> SendableRecordBatchStream {
    let (schema, total) = (rows.schema(), rows.num_rows());
    let batches = (0..total).step_by(BATCH_ROWS).map(move |at| Ok(rows.slice(at, BATCH_ROWS.min(total - at))));
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(batches)))
}

fn has_date(text: &str) -> bool {
    let fits = |(byte, form): (&u8, &u8)| if *form == b'0' { byte.is_ascii_digit() } else { byte == form };
    text.as_bytes().windows(10).any(|part| part.iter().zip(b"0000-00-00").all(fits))
}
