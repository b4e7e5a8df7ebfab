//! From a model and the state of its table to one commit. A run that fails commits nothing.

mod batches;
pub(crate) mod dry_run;
pub(crate) mod materializations;
pub(crate) mod model;
pub(crate) mod notices;

use datafusion::execution::SendableRecordBatchStream;
use serde::{Deserialize, Serialize};

pub(crate) use self::batches::{Request, build_batches, window_condition};
pub(crate) use self::dry_run::rehearse;
pub use self::dry_run::{Amount, Forecast, InputPlan, Obstacle};
pub(crate) use self::materializations::maintained::is_maintainable;
use self::materializations::{dbt_snapshot, increment as incremental, maintained, replace as table};
use self::model::Attempts;
use self::model::contract;
pub(crate) use self::model::outer::{around, quoted};
pub(crate) use self::model::{EMPTY_FINGERPRINT, Model, Pass};
use crate::commit::write::Job;
use crate::scan::FileCounts;
use crate::statement::view;
use crate::{Error, Result};
use incx_dbt::project::{Materialization, SnapshotConfig};
use incx_storage::format::{Operation, RowCounts};

/// What a node puts in its table.
#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    Query(&'a Materialization),
    /// The history of its query's rows.
    History(&'a SnapshotConfig),
    /// These rows, which are asked for again after a lost race.
    Rows(&'a (dyn Fn() -> SendableRecordBatchStream + Sync)),
}

/// What building a model or a seed did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Built {
    /// How it was built.
    pub action: Action,
    /// Why a `materialized_view` was rebuilt.
    pub reason: Option<String>,
    /// The table's version. It is the old one if nothing changed.
    pub version: u64,
    /// What happened to rows. Rows of input files that were skipped are in no count.
    pub rows: RowCounts,
    /// The files of sources and of other tables.
    pub input_files: FileCounts,
    /// The table's own files, as they were before the run.
    pub table_files: FileCounts,
    /// The whole size of the input files that were opened.
    pub bytes_read: u64,
    /// Rows that scans produced.
    pub rows_read: u64,
    /// The table's rows afterwards.
    pub table_rows: u64,
    /// New input rows that the model's window left out.
    pub late: Option<LateRows>,
    /// Source files whose columns and statistics were not known yet.
    pub files_described: u64,
    /// New data files.
    pub files_written: u64,
    /// Their size.
    pub bytes_written: u64,
    /// The executors of a cluster that wrote some of them.
    pub executors: u64,
    /// Small or heavily deleted files that were rewritten afterwards, in a commit of their own.
    pub files_compacted: u64,
    /// What the author should know, such as columns that were left out.
    pub notices: Vec<String>,
}

/// Newly landed rows that fall before a model's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LateRows {
    /// How many there are.
    pub rows: u64,
    /// How long before the window's start the earliest is, if the window is one of time.
    pub seconds: Option<i64>,
}

/// How a node was built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Its query was stored.
    View,
    /// All its rows were written.
    Full,
    /// A batch was applied to its stored rows.
    Incremental,
    /// The changes of its inputs were applied to its stored rows.
    Maintained,
    /// It maintains itself, but all its rows were written.
    Rebuilt,
    /// Nothing that it depends on had changed, so it was left alone.
    Current,
}

impl Action {
    /// Its word in a build's output.
    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Full => "full",
            Self::Incremental => "incremental",
            Self::Maintained => "maintained",
            Self::Rebuilt => "rebuilt",
            Self::Current => "current",
        }
    }
}

/// Builds a node and runs its hooks, in one commit.
pub(crate) async fn build(model: &Model<'_>, content: Content<'_>) -> Result<Built> {
    let (notices, mut attempts) = (model.run_alone(&model.hooks.before_begin).await?, Attempts::default());
    loop {
        let mut job = attempts.start(model).await?;
        let staged = model.connection.unless_cancelled(stage(&mut job, model, content)).await;
        if let Some(mut built) = attempts.judge(model, job.finish(staged).await).await? {
            built.notices.extend(notices);
            model.after_commit(&mut built).await?;
            return Ok(built);
        }
    }
}

async fn stage(job: &mut Job, model: &Model<'_>, content: Content<'_>) -> Result<Operation> {
    let (before, mut pass) = (&model.hooks.before, Pass::default());
    let may_skip = model.may_skip();
    let operation = match content {
        Content::Rows(rows) => {
            model.run_hooks(job, before, pass).await?;
            table::stage_rows(job, rows, may_skip).await?
        }
        Content::History(config) => {
            let query = model.begin(job, before, &mut pass).await?;
            let base = model.base(job).cloned();
            dbt_snapshot::stage(job, &query, config, base).await?
        }
        Content::Query(Materialization::View) => {
            let query = model.begin(job, before, &mut pass).await?;
            if let Some(contract) = &model.contract {
                contract::check_columns(&mut job.session, contract, &query).await?;
            }
            view::stage(job, query).await?
        }
        Content::Query(Materialization::Table(layout)) => {
            let query = model.begin(job, before, &mut pass).await?;
            let query = model.contracted(job, query).await?;
            table::stage_unless_current(job, &query, layout, may_skip).await?
        }
        Content::Query(Materialization::Maintained(layout)) => {
            let query = model.begin(job, before, &mut pass).await?;
            let query = model.contracted(job, query).await?;
            maintained::stage(job, &query, layout, model.full_refresh).await?
        }
        Content::Query(Materialization::Incremental(config)) => {
            incremental::stage(job, model, config, &mut pass).await?
        }
        Content::Query(Materialization::Ephemeral) => return Err(Error::internal("an ephemeral model is never built")),
    };
    // Only a microbatch model knows which of its windows are complete.
    job.loaded = None;
    notices::judge_sql(job, model, pass).await;
    if !pass.is_incremental {
        notices::check_files_in_full(job);
    }
    let staged = job.transaction.snapshot().state;
    model.end(job, &model.hooks.after, pass).await?;
    if job.transaction.snapshot().state != staged {
        job.computed = None;
    }
    Ok(operation)
}
