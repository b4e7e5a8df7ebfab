//! A table's state is the sum of its commits. A commit is the difference between two states.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::AddAssign;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{DataFile, Deletes, Dialect, IndexRun, Inputs, Origin, Query, TableSchema};

/// The number of a commit. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    View,
    Replace,
    Append,
    DeleteInsert,
    Merge,
    Overwrite,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Table { schema: TableSchema, cluster_by: Vec<String> },
    View(View),
}

/// A query, with all that its names need to mean the same to any reader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: Query,
    pub dialect: Dialect,
    pub namespace: Option<(String, String)>,
    pub base_dir: PathBuf,
}

/// A table at one version. A checkpoint is this, written out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub id: Uuid,
    pub version: Version,
    pub definition: Definition,
    pub files: Vec<Arc<DataFile>>,
    pub index: Vec<Arc<IndexRun>>,
    pub origin: Origin,
    pub inputs: Inputs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// Tells a writer whether a commit is its own.
    pub id: Uuid,
    pub table: Uuid,
    pub version: Version,
    pub time: DateTime<Utc>,
    pub operation: Operation,
    pub rows: RowCounts,
    pub definition: Definition,
    pub add: Vec<Arc<DataFile>>,
    /// The paths of data files and index runs that leave.
    pub remove: Vec<String>,
    /// New deletion vectors of files that stay. Each replaces the file's last.
    pub deletes: BTreeMap<String, Deletes>,
    pub add_index: Vec<Arc<IndexRun>>,
    pub origin: Origin,
    /// A difference from the last commit's inputs.
    pub inputs: Inputs,
}

impl TableState {
    /// A table before its first commit.
    pub fn empty(id: Uuid) -> Self {
        Self {
            id,
            version: Version::default(),
            definition: Definition::Table { schema: TableSchema::default(), cluster_by: Vec::new() },
            files: Vec::new(),
            index: Vec::new(),
            origin: Origin::default(),
            inputs: Inputs::default(),
        }
    }

    /// The columns, unless this is a view.
    pub fn schema(&self) -> Option<&TableSchema> {
        match &self.definition {
            Definition::Table { schema, .. } => Some(schema),
            Definition::View(_) => None,
        }
    }

    pub fn live_rows(&self) -> u64 {
        self.files.iter().map(|file| file.live_rows()).sum()
    }

    fn paths(&self) -> impl Iterator<Item = &String> {
        self.files.iter().map(|file| &file.path).chain(self.index.iter().map(|run| &run.path))
    }

    /// The commit that turns this state into `next`.
    pub fn commit_to(&self, next: &Self, operation: Operation, rows: RowCounts) -> Commit {
        let before: HashMap<_, _> = self.files.iter().map(|file| (&file.path, &file.deletes)).collect();
        let staying: HashSet<_> = next.paths().collect();
        let redeleted =
            next.files.iter().filter(|file| before.get(&file.path).is_some_and(|old| **old != file.deletes));
        let is_new = |run: &&Arc<IndexRun>| self.index.iter().all(|old| old.path != run.path);
        Commit {
            id: Uuid::new_v4(),
            table: next.id,
            version: self.version.next(),
            time: Utc::now(),
            operation,
            rows,
            definition: next.definition.clone(),
            add: next.files.iter().filter(|file| !before.contains_key(&file.path)).cloned().collect(),
            remove: self.paths().filter(|path| !staying.contains(path)).cloned().collect(),
            deletes: redeleted.filter_map(|file| Some((file.path.clone(), file.deletes.clone()?))).collect(),
            add_index: next.index.iter().filter(is_new).cloned().collect(),
            origin: next.origin.clone(),
            inputs: next.inputs.difference(&self.inputs),
        }
    }

    pub fn apply(&mut self, mut commit: Commit) {
        let leaving: HashSet<_> = commit.remove.iter().collect();
        self.files.retain(|file| !leaving.contains(&file.path));
        self.index.retain(|run| !leaving.contains(&run.path));
        for file in &mut self.files {
            if let Some(deletes) = commit.deletes.remove(&file.path) {
                Arc::make_mut(file).deletes = Some(deletes);
            }
        }
        self.files.extend(commit.add);
        self.index.extend(commit.add_index);
        self.inputs.apply(commit.inputs);
        (self.id, self.version) = (commit.table, commit.version);
        (self.definition, self.origin) = (commit.definition, commit.origin);
    }
}
