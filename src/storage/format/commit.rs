//! A commit is the difference between two states of a table.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    DataFile, Deletes, Dialect, IndexRun, Inputs, Joint, LoadedFile, Origin, Query, RelationName, TableSchema,
};
use crate::time::{Grammar, WrittenTime};
use crate::{Error, Result};

/// The number of a commit. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

impl Version {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A point in a table's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    /// Just after the commit with this number.
    Version(u64),
    /// Just after the last commit that was made by this time.
    Time(DateTime<Utc>),
}

impl Moment {
    /// Reads a date or a timestamp, which is in UTC unless it has an offset.
    pub fn parse_time(text: &str) -> Result<Self> {
        let time = WrittenTime::parse(text, Grammar::File).and_then(WrittenTime::in_utc);
        let time = time.and_then(|time| DateTime::from_timestamp_micros(time.micros));
        time.map(Self::Time).ok_or_else(|| Error::query(format!("`{text}` is not a time such as 2025-03-01 14:30:00")))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => write!(f, "version {version}"),
            Self::Time(time) => time.fmt(f),
        }
    }
}

/// What a write did to a table's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    /// Rows that replace no stored row.
    pub inserted: u64,
    /// Rows written in place of a stored row with the same key.
    pub updated: u64,
    /// Stored rows that left, with no row in their place.
    pub deleted: u64,
    /// Rows that were sent again, found equal to the stored ones, and not written.
    pub unchanged: u64,
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, more: Self) {
        self.inserted += more.inserted;
        self.updated += more.updated;
        self.deleted += more.deleted;
        self.unchanged += more.unchanged;
    }
}

/// What a commit did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operation {
    /// Stored a query.
    View,
    /// Wrote all the rows.
    Replace,
    /// Added a batch.
    Append,
    /// Applied a batch by `delete+insert`.
    DeleteInsert,
    /// Applied a batch by `merge`.
    Merge,
    /// Applied a batch by `insert_overwrite`.
    Overwrite,
    /// Applied the changes of its inputs.
    Maintain,
    /// Changed no row, and only recorded what a build had read.
    Record,
    /// Fixed the rows that differed from a full refresh.
    Repair,
    /// Added the rows of files.
    Load,
    /// Ran `delete` or `truncate`.
    Delete,
    /// Ran `update`.
    Update,
    /// Ran `alter table`.
    Alter,
    /// Ran several kinds of statement.
    Transaction,
    /// Ended the table. The log goes on, and a later commit starts a new table of the same name.
    Drop,
    /// Went back to an earlier version.
    Restore,
    /// Took another table's state.
    Clone,
    /// Moved rows to better files.
    Compact,
    /// Gave up old versions, or unreferenced files.
    Vacuum,
    /// Was part of a commit of several tables that did not go through, and so changed nothing.
    Aborted,
}

impl Operation {
    /// Whether the operation leaves every answer as it was.
    pub fn is_upkeep(self) -> bool {
        matches!(self, Self::Record | Self::Compact | Self::Vacuum | Self::Aborted)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Table {
        schema: TableSchema,
        cluster_by: Vec<String>,
    },
    View(View),
    /// The table or view was dropped, and its name is free.
    #[default]
    Dropped,
}

/// A query, with all that its names need to mean the same to any reader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: Query,
    pub dialect: Dialect,
    pub namespace: Option<(String, String)>,
    /// Where the view's relative file paths start, if any, for a reader with no project. It may be `..` from the lake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// A random id, which tells a writer whether a commit is its own.
    pub id: Uuid,
    /// The id of the previous commit.
    pub parent: Option<Uuid>,
    pub table: Uuid,
    pub version: Version,
    /// The commit's time, which is always later than its parent's, whatever the writers' clocks say.
    pub time: DateTime<Utc>,
    pub operation: Operation,
    pub rows: RowCounts,
    /// How many rows the table has after the commit.
    pub live_rows: u64,
    pub definition: Definition,
    /// Data files to add. Each replaces any entry with its path, which is how a deletion vector shrinks or goes.
    pub add: Vec<Arc<DataFile>>,
    /// The paths of data files and index runs that leave.
    pub remove: Vec<String>,
    /// New deletion vectors of files that stay. Each replaces the file's last.
    pub deletes: BTreeMap<String, Deletes>,
    pub add_index: Vec<Arc<IndexRun>>,
    pub origin: Origin,
    /// The build's inputs, as a difference from the last commit's.
    pub inputs: Inputs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention_seconds: Option<u64>,
    /// Set when the commit expires versions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest: Option<Oldest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied: Option<Copied>,
    /// Set when only this many of the loaded files, from the first, stay on record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_loaded: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub add_loaded: Vec<Arc<LoadedFile>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joint: Option<Joint>,
}

impl Commit {
    /// What is left of an entry whose joint commit was aborted: its place in the history.
    pub(crate) fn aborted(mut self, Joint { rows_before, .. }: Joint) -> Self {
        (self.rows, self.add, self.deletes, self.add_index, self.origin, self.copied) = Default::default();
        Self { operation: Operation::Aborted, live_rows: rows_before, joint: None, ..self }
    }

    /// The data files, deletion vectors and index runs that the commit brings into the table, and its state.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let files = self.add.iter().flat_map(|file| file.paths());
        files
            .chain(self.deletes.values().map(|deletes| &deletes.path))
            .chain(self.add_index.iter().map(|run| &run.path))
            .chain(self.origin.paths())
    }
}

/// The table and version that a restore or a clone took its state from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    pub table: RelationName,
    pub version: Version,
}

/// The oldest version that can be read. It has a checkpoint, unless it is the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Oldest {
    pub version: Version,
    pub time: DateTime<Utc>,
    /// When a later commit first did more than expire versions. Until there is one, expiring frees nothing.
    pub superseded: Option<DateTime<Utc>>,
}
