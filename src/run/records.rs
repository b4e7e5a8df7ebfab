//! What each node's recent runs cost and did. Only advice and reports read this, so it is never synced, and may be lost.
//!
//! Each invocation writes a file of its own, so builds at once do not meet. Now and then one folds the files that it
//! sees into a new one, and only then removes them. A record that is in two files counts once.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{NodeResult, Outcome, Runner};
use crate::commit::{Action, LateRows};
use crate::{FileCounts, Result};
use incx_storage::format::{RowCounts, envelope};
use incx_storage::store::Place;

const RUNS_KEPT: usize = 30;
const FILES_KEPT: usize = 10;
/// A node that has not run for this long is forgotten.
const DAYS_KEPT: i64 = 400;

/// Runs by their node's unique id, the oldest first.
pub type RunRecords = BTreeMap<String, Vec<RunRecord>>;

/// One run of one node. It holds no SQL and no message, since those may quote secrets or rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRecord {
    /// When its invocation ended. All nodes of one invocation have the same.
    pub time: DateTime<Utc>,
    /// How long the node ran.
    pub seconds: f64,
    /// As [`Outcome::status`] gives it.
    pub status: String,
    /// How a model, a seed or a snapshot was built.
    pub action: Option<Action>,
    /// The table's version afterwards.
    pub version: Option<u64>,
    /// The table's rows afterwards.
    pub table_rows: u64,
    /// What happened to rows.
    pub rows: RowCounts,
    /// Rows that scans produced.
    pub rows_read: u64,
    /// Input files that were opened.
    pub files_read: u64,
    /// All input files.
    pub files_total: u64,
    /// The whole size of the input files that were opened.
    pub bytes_read: u64,
    /// New data files.
    pub files_written: u64,
    /// Their size.
    pub bytes_written: u64,
    /// A test's failing rows.
    pub failures: Option<u64>,
    /// New input rows that the model's window left out.
    pub late: Option<LateRows>,
}

impl RunRecord {
    fn of(result: &NodeResult, time: DateTime<Utc>, is_published: bool) -> Self {
        let (seconds, status) = (result.elapsed.as_secs_f64(), result.outcome.status().to_owned());
        let plain = Self { time, seconds, status, ..Self::default() };
        match &result.outcome {
            Outcome::Built(_) if !is_published => Self { status: "skipped".to_owned(), ..plain },
            Outcome::PartlyBuilt { .. } if !is_published => plain,
            Outcome::Built(built) | Outcome::PartlyBuilt { built, .. } => Self {
                action: Some(built.action),
                version: Some(built.version),
                table_rows: built.table_rows,
                rows: built.rows,
                rows_read: built.rows_read,
                files_read: built.input_files.read,
                files_total: built.input_files.total,
                bytes_read: built.bytes_read,
                files_written: built.files_written,
                bytes_written: built.bytes_written,
                late: built.late,
                ..plain
            },
            Outcome::Tested { failures, files, .. } => {
                let FileCounts { read, total } = files.unwrap_or_default();
                Self { failures: Some(*failures), files_read: read, files_total: total, ..plain }
            }
            _ => plain,
        }
    }
}

impl Runner {
    /// The last 30 runs of each node on this target. Files that are damaged are passed over.
    pub async fn records(&self) -> Result<RunRecords> {
        let (records, is_whole) = read(&list(&self.records_folder()).await?).await?;
        // A build has just folded some of them into a file that was not listed.
        if is_whole { Ok(records) } else { Ok(read(&list(&self.records_folder()).await?).await?.0) }
    }

    pub(super) async fn record(&self, results: &[NodeResult], is_published: bool) {
        let time = Utc::now();
        let ran = results.iter().filter(|result| !matches!(result.outcome, Outcome::Kept));
        let entry = |result: &NodeResult| {
            (self.project().node(result.node).unique_id.clone(), vec![RunRecord::of(result, time, is_published)])
        };
        let is_idle = |result: &NodeResult| {
            matches!(result.outcome, Outcome::Error(_) | Outcome::Skipped { .. } | Outcome::Cancelled)
        };
        // A run that got nowhere must not make a lake where there is none.
        if !results.iter().all(is_idle) || list(&self.records_folder()).await.is_ok_and(|files| !files.is_empty()) {
            let saved = save(&self.records_folder(), ran.map(entry).collect()).await;
            saved.unwrap_or_else(|error| tracing::debug!("the run was not recorded: {error}"));
        }
    }

    fn records_folder(&self) -> Place {
        let target = self.project().target();
        let name = format!("{}.{}", target.database, target.schema).to_lowercase();
        self.engine.lake.root().join("_incx/runs").child(&name)
    }
}

async fn save(folder: &Place, records: RunRecords) -> Result<()> {
    write(folder, &records).await?;
    let files = list(folder).await?;
    if files.len() > FILES_KEPT {
        write(folder, &read(&files).await?.0).await?;
        join_all(files.iter().map(Place::discard)).await;
    }
    Ok(())
}

async fn write(folder: &Place, records: &RunRecords) -> Result<()> {
    folder.child(&format!("{}.json", Uuid::new_v4())).put_unsynced(envelope::seal(records)?.into()).await
}

async fn list(folder: &Place) -> Result<Vec<Place>> {
    let entries = folder.list().await?.into_iter().filter(|entry| entry.relative.ends_with(".json"));
    Ok(entries.map(|entry| entry.place).collect())
}

/// Also tells whether every file was still there.
async fn read(files: &[Place]) -> Result<(RunRecords, bool)> {
    let (contents, mut all) = (try_join_all(files.iter().map(Place::get_if_exists)).await?, RunRecords::new());
    for (node, runs) in contents.iter().flatten().filter_map(|bytes| envelope::open::<RunRecords>(bytes).ok()).flatten()
    {
        all.entry(node).or_default().extend(runs);
    }
    for runs in all.values_mut() {
        runs.sort_by_key(|run| run.time);
        runs.dedup_by_key(|run| run.time);
        runs.drain(..runs.len().saturating_sub(RUNS_KEPT));
    }
    all.retain(|_, runs| runs.last().is_some_and(|last| (Utc::now() - last.time).num_days() < DAYS_KEPT));
    Ok((all, contents.iter().all(Option::is_some)))
}
