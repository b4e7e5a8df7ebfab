//! A table's history, and the commits that copy a version of it.

use chrono::{DateTime, Utc};
use futures::TryStreamExt;

use crate::Result;
use crate::engine::Engine;
use incx_storage::format::{Commit, Copied, Moment, Operation, RelationName, RowCounts};
use incx_storage::table::{Snapshot, log};

/// One version of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Its number.
    pub version: u64,
    /// When it was committed.
    pub time: DateTime<Utc>,
    /// What made it.
    pub operation: Operation,
    /// What happened to rows. A restore or a clone counts them file by file, so a row that only moved is in two counts.
    pub rows: RowCounts,
    /// The rows that the table had then.
    pub total_rows: u64,
    /// The table and version that a restore or a clone copied.
    pub copied_from: Option<(RelationName, u64)>,
}

/// What a restore or a clone did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reproduced {
    /// The new version.
    pub version: u64,
    /// The version that was copied.
    pub from_version: u64,
    /// The rows that the table has now.
    pub total_rows: u64,
}

impl Engine {
    /// The versions that a table retains, oldest first.
    pub async fn history(&self, table: &RelationName) -> Result<Vec<Change>> {
        let Snapshot { folder, state } = self.lake.folder(table)?.existing().await?;
        let change = |Commit { version, time, operation, rows, live_rows, copied, .. }| {
            let copied_from = copied.map(|Copied { table, version }| (table, version.0));
            Change { version: version.0, time, operation, rows, total_rows: live_rows, copied_from }
        };
        log::commits(&folder, state.oldest.version, state.version).map_ok(change).try_collect().await
    }

    /// Gives a table the rows and columns that it had at a moment, as a new version. No rows are written.
    pub async fn restore(&self, table: &RelationName, moment: Moment) -> Result<Reproduced> {
        self.lake.folder(table)?.restore(moment).await.map(Reproduced::of)
    }

    /// The name by which this engine reads or clones a table of the lake at another path or URL. Nothing is written there.
    pub fn name_in(&self, lake: &str, table: &RelationName) -> Result<RelationName> {
        self.lake.name_in(lake, table)
    }

    /// Makes `destination` a copy of `source` that shares its files. Later writes to either leave the other alone.
    /// Gives `None`, and does nothing, if `destination` exists and `replace` is false.
    pub async fn clone_table(
        &self,
        source: &RelationName,
        destination: &RelationName,
        replace: bool,
    ) -> Result<Option<Reproduced>> {
        Ok(self.lake.folder(destination)?.clone_table(&self.lake.folder(source)?, replace).await?.map(Reproduced::of))
    }
}

impl Reproduced {
    fn of((table, copied): (Snapshot, Copied)) -> Self {
        Self { version: table.state.version.0, from_version: copied.version.0, total_rows: table.state.live_rows() }
    }
}
