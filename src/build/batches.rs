//! `microbatch`: a run is a series of batches, each a commit that replaces one window of event time.
//!
//! A commit also records which windows are complete, so the next run loads whatever failed or was missed.

use chrono::{DateTime, Utc};
use itertools::Itertools;

use super::Built;
pub(crate) use super::materializations::microbatch::window_condition;
use super::model::{Attempts, Model, Pass};
use super::notices::{check_files, judge_sql};
use crate::commit::write::Job;
use crate::{Error, ErrorKind, Result};
use incx_dbt::project::{Incremental, Microbatch};
use incx_storage::format::{CompleteWindows, Operation, RowCounts, Window};

/// Which batches a run is asked for.
pub(crate) struct Request<'a> {
    /// When the run began. It is the same for all its nodes, so that none counts on more than its parents loaded.
    pub now: DateTime<Utc>,
    /// `--event-time-start` and `--event-time-end`.
    pub range: Option<Window>,
    /// The batches that failed in the run that is being retried.
    pub retry: Option<&'a [Window]>,
}

/// What came of a run's batches.
#[derive(Default)]
pub(crate) struct Batches {
    /// The sum of those that were committed.
    pub built: Option<Built>,
    pub successful: Vec<Window>,
    /// Those that failed or did not run.
    pub failed: Vec<Window>,
    /// The first failure.
    pub error: Option<Error>,
}

pub(crate) async fn build_batches(
    model: &Model<'_>,
    (config, batching): (&Incremental, &Microbatch),
    request: &Request<'_>,
) -> Result<Batches> {
    let early_notices = model.run_alone(&model.hooks.before_begin).await?;
    let attempts = Attempts::default();
    let job = attempts.start(model).await?;
    let mut run = Run { model, config, batching, request, attempts, job, has_strays: false };
    let loaded = run.continues().then(|| loaded(&run.job, batching));
    let replaced = model.base(&run.job).filter(|table| loaded.is_none() && table.state.live_rows() > 0);
    let replaced = replaced.map(|table| table.state.version);
    let mut windows = choose_windows(batching, request, loaded.as_ref())?;
    if model.is_empty_run() {
        windows.drain(..windows.len().saturating_sub(1));
    }

    let mut batches = Batches::default();
    for (at, &window) in windows.iter().enumerate() {
        match run.load(Step { window, is_first: at == 0, is_last: at + 1 == windows.len() }).await {
            Ok(built) => {
                batches.successful.push(window);
                batches.built = batches.built.take().into_iter().chain(built).reduce(sum);
            }
            Err(error) => {
                let stops = at == 0 || error.kind() == ErrorKind::Cancelled;
                batches.error.get_or_insert(error.context(format!("batch {}", batching.batch_size.id(window.0))));
                let restarted = if stops { None } else { run.attempts.start(model).await.ok() };
                let Some(job) = restarted else {
                    batches.failed.extend(&windows[at..]);
                    break;
                };
                batches.failed.push(window);
                run.job = job;
            }
        }
    }
    if let Some(built) = &mut batches.built {
        built.notices.extend(early_notices);
        if batches.successful.last() == windows.last() {
            let hooks = model.after_commit(built).await;
            batches.error = batches.error.or(hooks.err());
        }
        if let Some(version) = replaced.filter(|_| !batches.failed.is_empty()) {
            built.notices.push(format!(
                "the full refresh replaced the table, which now lacks the failed batches; run again without \
                 `--full-refresh` to load them, or go back with `incx restore {} --version {version}`",
                model.name
            ));
        }
    }
    Ok(batches)
}

/// The batches of a run, in order. `loaded` is absent when the table is built afresh.
pub(crate) fn choose_windows(
    batching: &Microbatch,
    request: &Request,
    loaded: Option<&CompleteWindows>,
) -> Result<Vec<Window>> {
    let (size, begin) = (batching.batch_size, batching.batch_size.floor(batching.begin));
    let end = size.ceiling(request.now);
    let windows = match (request.retry, request.range, loaded) {
        (Some(failed), _, Some(_)) => {
            let windows: Vec<_> = failed.iter().map(|&window| size.windows(window)).flatten_ok().try_collect()?;
            windows.into_iter().sorted().dedup().collect()
        }
        (_, Some(range), _) => size.windows(range)?,
        // A model that has not begun yet still gets its table.
        (.., None) => size.windows((begin, end.max(size.shift(begin, 1))))?,
        (.., Some(loaded)) => {
            let recent = size.shift(end, -1 - batching.lookback as i32);
            let all = size.windows((begin.min(recent), end))?;
            all.into_iter().filter(|&window| window.0 >= recent || !loaded.covers(window)).collect()
        }
    };
    if windows.is_empty() {
        return Err(Error::query("the event times that were asked for hold no batch"));
    }
    Ok(windows)
}

/// A table that another strategy filled is taken to be complete up to its last commit.
pub(crate) fn loaded(job: &Job, batching: &Microbatch) -> CompleteWindows {
    job.loaded.clone().unwrap_or_else(|| {
        let (size, mut loaded) = (batching.batch_size, CompleteWindows::default());
        let filled = job.existing.as_ref().filter(|table| table.state.live_rows() > 0);
        let span = filled.map(|table| (size.floor(batching.begin), size.floor(table.state.time)));
        span.into_iter().filter(|(start, end)| start < end).for_each(|span| loaded.add(span));
        loaded
    })
}

#[derive(Clone, Copy)]
struct Step {
    window: Window,
    is_first: bool,
    is_last: bool,
}

struct Run<'a> {
    model: &'a Model<'a>,
    config: &'a Incremental,
    batching: &'a Microbatch,
    request: &'a Request<'a>,
    attempts: Attempts,
    /// It goes on from batch to batch, so that inputs are listed and pinned once.
    job: Job,
    /// Whether a batch has given rows outside its window.
    has_strays: bool,
}

impl Run<'_> {
    /// Whether the run adds to the table. A retry does, even of a full refresh.
    fn continues(&self) -> bool {
        self.model.is_incremental(&self.job) || (self.request.retry.is_some() && self.model.has_table(&self.job))
    }

    /// `None` if the batch changed nothing, in which case the next commit records it.
    async fn load(&mut self, step: Step) -> Result<Option<Built>> {
        loop {
            let staged = self.model.connection.unless_cancelled(self.stage(step)).await;
            if staged.is_ok() && !step.is_first && !step.is_last && self.is_idle() {
                return Ok(None);
            }
            let finished = self.job.commit(staged).await;
            if let Some(built) = self.attempts.judge(self.model, finished).await? {
                return Ok(Some(built));
            }
            self.job = self.attempts.start(self.model).await?;
        }
    }

    fn is_idle(&self) -> bool {
        let staged = self.job.transaction.snapshot().state;
        self.job.rows == RowCounts::default()
            && self.job.existing.as_ref().is_some_and(|table| table.state.definition == staged.definition)
    }

    async fn stage(&mut self, Step { window, is_first, is_last }: Step) -> Result<Operation> {
        let model = self.model;
        let mut pass = Pass { is_incremental: !is_first || self.continues(), window: Some(window) };
        let query = model.begin(&mut self.job, if is_first { &model.hooks.before[..] } else { &[] }, &mut pass).await?;
        let mut loaded =
            if pass.is_incremental { loaded(&self.job, self.batching) } else { CompleteWindows::default() };
        let job = &mut self.job;
        let query = model.contracted(job, query).await?;
        let replacement =
            super::materializations::microbatch::Replacement { config: self.config, batching: self.batching, window };
        let strays = replacement.stage(job, &query, pass.is_incremental, self.has_strays).await?;
        if is_first && pass.is_incremental {
            check_files(job, model.label);
        }
        if strays > 0 {
            self.has_strays = true;
            job.notices.push(format!(
                "left out rows whose `{}` is NULL or outside their batch, first {strays} in batch {}; set `event_time` \
                 on the inputs, so that each batch reads only its own rows",
                self.batching.event_time,
                self.batching.batch_size.id(window.0),
            ));
        }
        if window.1 <= self.request.now && !model.is_empty_run() {
            loaded.add(window);
        } else {
            loaded.remove(window);
        }
        job.loaded = Some(loaded);
        judge_sql(job, model, pass).await;
        model.end(job, if is_last { &model.hooks.after[..] } else { &[] }, pass).await?;
        Ok(if pass.is_incremental { Operation::Overwrite } else { Operation::Replace })
    }
}

/// Inputs stay pinned, so the later commit's counts of their files include the earlier one's.
fn sum(mut total: Built, next: Built) -> Built {
    total.rows += next.rows;
    total.table_files.read += next.table_files.read;
    Built {
        version: next.version,
        input_files: next.input_files,
        bytes_read: next.bytes_read,
        rows_read: next.rows_read,
        table_rows: next.table_rows,
        files_described: next.files_described,
        files_written: total.files_written + next.files_written,
        bytes_written: total.bytes_written + next.bytes_written,
        executors: next.executors.max(total.executors),
        files_compacted: total.files_compacted + next.files_compacted,
        notices: total.notices.into_iter().chain(next.notices).unique().collect(),
        ..total
    }
}
