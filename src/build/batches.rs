//! `microbatch`: a run is a series of batches, each a commit that replaces one window of event time.
//!
//! A commit also records which windows are complete, so the next run loads whatever failed or was missed.

use chrono::{DateTime, Utc};
use itertools::Itertools;

use super::decide::Content;
use super::materializations::{Microbatch, complete_windows};
use super::model::Model;
use super::run::{commit, stage};
use crate::commit::{Attempt, Built, Publish, TableWrite, retry};
use crate::engine::Session;
use crate::{Error, ErrorKind, Result};
use incx_dbt::project::{Incremental, Microbatch as Batching};
use incx_storage::format::{CompleteWindows, RowCounts, Window};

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
    config: (&Incremental, &Batching),
    request: &Request<'_>,
) -> Result<Batches> {
    let early_notices = model.run_alone(&model.hooks.before_begin).await?;
    let (session, write) = model.begin(Attempt::default()).await?;
    let due = schedule(model, config, request, &write)?;
    let windows = due.iter().map(|batch| batch.window).collect_vec();
    let replaced = model.base(&write).filter(|table| !due[0].continues && table.state.live_rows() > 0);
    let replaced = replaced.map(|table| table.state.version);

    let (mut run, mut batches) = (Run { next: Some((session, write)), is_filtered: false }, Batches::default());
    for (at, batch) in due.into_iter().enumerate() {
        match run.load(model, batch, request).await {
            Ok(built) => {
                batches.successful.push(batch.window);
                batches.built = batches.built.take().into_iter().chain(built).reduce(sum);
            }
            Err(error) => {
                let stops = batch.is_first || error.kind() == ErrorKind::Cancelled;
                batches.error.get_or_insert(error.context(format!("batch {}", batch.id())));
                run.next = if stops { None } else { model.begin(Attempt::default()).await.ok() };
                if run.next.is_none() {
                    batches.failed.extend(&windows[at..]);
                    break;
                }
                batches.failed.push(batch.window);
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

/// The batches of a run, in order. There is at least one.
pub fn schedule<'a>(
    model: &Model<'_>,
    (config, batching): (&'a Incremental, &'a Batching),
    request: &Request<'_>,
    write: &TableWrite,
) -> Result<Vec<Microbatch<'a>>> {
    let continues = continues(model, request, write);
    let mut windows = due_windows(batching, request, continues.then(|| complete_windows(write, batching)))?;
    if model.is_empty_run() {
        windows.drain(..windows.len() - 1);
    }
    let batch = |(at, &window): (usize, &Window)| Microbatch {
        config,
        batching,
        window,
        is_first: at == 0,
        is_last: at + 1 == windows.len(),
        continues: continues || at > 0,
        completes: window.1 <= request.now && !model.is_empty_run(),
        is_filtered: false,
    };
    Ok(windows.iter().enumerate().map(batch).collect())
}

/// Whether a run adds to the table. A retry does, even of a full refresh.
fn continues(model: &Model<'_>, request: &Request<'_>, write: &TableWrite) -> bool {
    model.is_incremental(write) || (request.retry.is_some() && model.has_table(write))
}

/// `complete` is absent when the table is built afresh.
fn due_windows(batching: &Batching, request: &Request, complete: Option<CompleteWindows>) -> Result<Vec<Window>> {
    let (size, begin) = (batching.batch_size, batching.batch_size.floor(batching.begin));
    let end = size.ceiling(request.now);
    let windows = match (request.retry, request.range, complete) {
        (Some(failed), _, Some(_)) => {
            let windows: Vec<_> = failed.iter().map(|&window| size.windows(window)).flatten_ok().try_collect()?;
            windows.into_iter().sorted().dedup().collect()
        }
        (_, Some(range), _) => size.windows(range)?,
        // A model that has not begun yet still gets its table.
        (.., None) => size.windows((begin, end.max(size.shift(begin, 1))))?,
        (.., Some(complete)) => {
            let recent = size.shift(end, -1 - batching.lookback as i32);
            let all = size.windows((begin.min(recent), end))?;
            all.into_iter().filter(|&window| window.0 >= recent || !complete.covers(window)).collect()
        }
    };
    if windows.is_empty() {
        return Err(Error::query("the event times that were asked for hold no batch"));
    }
    Ok(windows)
}

struct Run {
    /// The session goes on from batch to batch, so that inputs are listed and pinned once.
    next: Option<(Session, TableWrite)>,
    /// Set once a batch has given rows outside its window.
    is_filtered: bool,
}

impl Run {
    /// `None` if the batch changed nothing, in which case the next commit records it.
    async fn load(&mut self, model: &Model<'_>, batch: Microbatch<'_>, request: &Request<'_>) -> Result<Option<Built>> {
        let (mut carried, is_filtered) = (self.next.take(), self.is_filtered);
        let (built, run) = retry(|attempt| {
            let carried = carried.take();
            async move {
                let _turn = model.take_turn(attempt).await;
                let (mut session, mut write) = match carried {
                    Some(carried) => carried,
                    None => model.begin(attempt).await?,
                };
                let continues = !batch.is_first || continues(model, request, &write);
                let content = Content::Batch(Microbatch { continues, is_filtered, ..batch });
                let staged = model.connection.unless_cancelled(stage(model, content, &mut session, &mut write)).await;
                let left_out = staged.as_ref().ok().map(|executed| executed.left_out);
                let is_filtered = is_filtered || left_out > Some(0);
                if left_out.is_some() && !batch.is_first && !batch.is_last && is_idle(&write) {
                    return Ok(Publish::Done((None, Run { next: Some((session, write)), is_filtered })));
                }
                let built = commit(&mut session, write, staged).await?;
                let write = TableWrite::begin(&mut session, model.name).await?;
                Ok(built.map(|built| (Some(built), Run { next: Some((session, write)), is_filtered })))
            }
        })
        .await?;
        *self = run;
        Ok(built)
    }
}

fn is_idle(write: &TableWrite) -> bool {
    write.rows == RowCounts::default()
        && write.base().is_some_and(|base| base.state.definition == write.state().definition)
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
