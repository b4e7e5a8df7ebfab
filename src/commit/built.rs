//! The commit of one session's write, and the report of what was read and written.

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Committed, Publish, TableWrite, abandon, abandon_staged, commit, publish_staged, unless_vacuumed};
use crate::engine::Session;
use crate::scan::{Dataset, FileCounts};
use crate::{ErrorKind, Result};
use incx_storage::format::{Operation, RowCounts};

/// What building a model or a seed did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Built {
    /// How it was built.
    pub action: Action,
    /// Why a `table` or a `materialized_view` was maintained, or why all its rows were written.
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
    /// It is a `materialized_view`, but all its rows were written.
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

/// Commits a write, or removes its files if staging it failed. The session reads the new version from then on.
pub async fn finish(session: &mut Session, mut write: TableWrite, staged: Result<()>) -> Result<Publish<Built>> {
    if let Err(error) = staged {
        abandon(vec![write]).await;
        if session.has_own_stage {
            let vacuumed = session.engine.lake.vacuumed_under_stage().await;
            abandon_staged(&session.engine).await;
            if let Some(table) = vacuumed.filter(|_| error.kind() == ErrorKind::Damaged) {
                return Ok(Publish::LostRace(table));
            }
        }
        return unless_vacuumed(session, error).await;
    }
    let action = match write.operation {
        Some(Operation::View) => Action::View,
        Some(Operation::Replace) => Action::Full,
        _ => Action::Incremental,
    };
    // Whatever reads the table stays current after a commit that only records.
    if write.transaction.changes_no_answer() {
        write.operation = Some(Operation::Record);
    }
    let (this, rows, (files_written, bytes_written)) = (write.this(), write.all_rows(), write.written);
    let (mut notices, catalog) = (std::mem::take(&mut write.notices), &session.catalog);
    let remember = join_all(catalog.sources().map(|source| source.remember()).collect::<Vec<_>>());
    let (published, _) = futures::join!(commit_with_stage(session, write), remember);
    Ok(published?.map(|Committed { version, table, upkeep }| {
        let catalog = &mut session.catalog;
        let (own, inputs): (Vec<_>, Vec<_>) = catalog.datasets().partition(|dataset| dataset.name == this);
        notices.extend(catalog.sources().flat_map(|source| source.notices.clone()).chain(upkeep.failures));
        let built = Built {
            action,
            reason: None,
            version: version.0,
            rows,
            input_files: file_counts(&inputs),
            table_files: file_counts(&own),
            bytes_read: inputs.iter().map(|input| input.bytes_opened()).sum(),
            rows_read: catalog.progress.rows_read(),
            table_rows: table.state.live_rows(),
            late: None,
            files_described: catalog.sources().map(|source| source.described).sum(),
            files_written,
            bytes_written,
            executors: catalog.progress.executors(),
            files_compacted: upkeep.files_compacted,
            notices,
        };
        catalog.pin(&table);
        built
    }))
}

/// Commits a write, and with it all that is on the session's own stage.
async fn commit_with_stage(session: &Session, write: TableWrite) -> Result<Publish<Committed>> {
    let (engine, name) = (&session.engine, write.name().clone());
    let published = match commit(engine, vec![write]).await {
        Ok(Publish::Done(_)) if session.has_own_stage => publish_staged(engine).await?,
        failed if session.has_own_stage => {
            abandon_staged(engine).await;
            failed?
        }
        published => published?,
    };
    Ok(published.map(|mut all| {
        let mut own = all.remove(all.iter().position(|own| *own.table.folder.name() == name).unwrap_or_default());
        own.upkeep.failures.extend(all.into_iter().flat_map(|other| other.upkeep.failures));
        own
    }))
}

fn file_counts(datasets: &[&Dataset]) -> FileCounts {
    let mut counts = FileCounts::default();
    datasets.iter().for_each(|dataset| counts += dataset.counts());
    counts
}
