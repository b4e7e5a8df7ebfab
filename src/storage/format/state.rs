//! A table's state is the sum of its commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Commit, DataFile, Definition, IndexRun, Input, Inputs, LoadedFile, Oldest, Operation, Origin, RowCounts,
    TableSchema, Version,
};

const RECENT_COMMITS: usize = 32;

/// A table at one version. A checkpoint is this, written out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub id: Uuid,
    pub version: Version,
    pub time: DateTime<Utc>,
    /// The last version that was not upkeep.
    pub changed: Version,
    /// The last version that was a vacuum, or 0.
    pub vacuumed: Version,
    /// The ids of the last commits, ending with this version's.
    pub recent: Vec<Uuid>,
    pub oldest: Oldest,
    /// The restores after the oldest version. They may have brought back files that expired versions let go.
    pub restores: Vec<Version>,
    pub retention_seconds: Option<u64>,
    pub definition: Definition,
    /// The data files, in the order of [`DataFile::added`].
    pub files: Vec<Arc<DataFile>>,
    pub index: Vec<Arc<IndexRun>>,
    pub origin: Origin,
    pub inputs: Inputs,
    /// The files that `incx load` has taken, in the order of their loading.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loaded: Vec<Arc<LoadedFile>>,
    /// The last joint commit that changed the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joint: Option<Uuid>,
}

impl TableState {
    /// A table before its first commit.
    pub fn empty(id: Uuid) -> Self {
        let definition = Definition::Table { schema: TableSchema::default(), cluster_by: Vec::new() };
        Self { id, definition, ..Self::default() }
    }

    /// The columns, unless this is a view.
    pub fn schema(&self) -> Option<&TableSchema> {
        match &self.definition {
            Definition::Table { schema, .. } => Some(schema),
            Definition::View(_) | Definition::Dropped => None,
        }
    }

    /// The data files of the table's rows and of its state.
    pub fn all_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.iter().chain(self.origin.files())
    }

    /// What a commit records of this version, as one of its inputs.
    pub fn as_input(&self) -> Input {
        Input::Table { id: self.id, version: self.changed }
    }

    pub fn is_dropped(&self) -> bool {
        self.definition == Definition::Dropped
    }

    /// Whether the two states are of one table, with the same definition and the same rows.
    pub fn has_rows_of(&self, other: &Self) -> bool {
        let is_same = |(own, other): (&Arc<DataFile>, _)| Arc::ptr_eq(own, other) || own == other;
        (self.id, &self.definition, self.files.len()) == (other.id, &other.definition, other.files.len())
            && self.files.iter().zip(&other.files).all(is_same)
    }

    pub fn live_rows(&self) -> u64 {
        self.files.iter().map(|file| file.live_rows()).sum()
    }

    /// The paths of the table's data files, deletion vectors, index runs and state.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let files = self.files.iter().flat_map(|file| file.paths());
        files.chain(self.index.iter().map(|run| &run.path)).chain(self.origin.paths())
    }

    /// Whether a commit whose version has expired is in this state's history, if that can still be told.
    pub(crate) fn descends_from(&self, commit: &Commit) -> Option<bool> {
        match self.recent.iter().rev().nth((self.version.0 - commit.version.0) as usize) {
            Some(id) => Some(*id == commit.id),
            None => (self.oldest.time <= commit.time).then_some(false),
        }
    }

    /// The commit that turns this state into `next`.
    pub(crate) fn commit_to(&self, next: &Self, operation: Operation) -> Commit {
        let before: HashMap<_, _> = self.files.iter().map(|file| (&file.path, file)).collect();
        let is_kept = |file: &&Arc<DataFile>| before.get(&file.path).is_some_and(|old| old.added == file.added);
        let redeleted = next.files.iter().filter(is_kept).filter(|file| before[&file.path].deletes != file.deletes);
        let staying: HashSet<_> = next.paths().collect();
        let held = self.files.iter().map(|file| &file.path).chain(self.index.iter().map(|run| &run.path));
        let is_new = |run: &&Arc<IndexRun>| self.index.iter().all(|old| old.path != run.path);
        let still_loaded = self.loaded.iter().zip(&next.loaded).take_while(|(old, new)| old == new).count();
        Commit {
            id: Uuid::new_v4(),
            parent: self.recent.last().copied(),
            table: next.id,
            version: self.version.next(),
            time: Utc::now().trunc_subsecs(6).max(self.time + TimeDelta::microseconds(1)),
            operation,
            rows: RowCounts::default(),
            live_rows: next.live_rows(),
            definition: next.definition.clone(),
            add: next.files.iter().filter(|file| !is_kept(file)).cloned().collect(),
            remove: held.filter(|path| !staying.contains(path)).cloned().collect(),
            deletes: redeleted.filter_map(|file| Some((file.path.clone(), file.deletes.clone()?))).collect(),
            add_index: next.index.iter().filter(is_new).cloned().collect(),
            origin: next.origin.clone(),
            inputs: next.inputs.difference(&self.inputs),
            retention_seconds: next.retention_seconds,
            oldest: None,
            copied: None,
            keep_loaded: (still_loaded < self.loaded.len()).then_some(still_loaded),
            add_loaded: next.loaded[still_loaded..].to_vec(),
            joint: None,
        }
    }

    pub fn apply(&mut self, mut commit: Commit) {
        self.follow(&commit);
        if commit.operation == Operation::Aborted {
            if commit.parent.is_none() {
                (self.id, self.definition) = (commit.table, Definition::Dropped);
            }
            return;
        }
        (self.id, self.retention_seconds) = (commit.table, commit.retention_seconds);
        self.joint = commit.joint.map(|joint| joint.id).or(self.joint);
        let leaving: HashSet<_> = commit.remove.iter().chain(commit.add.iter().map(|file| &file.path)).collect();
        self.files.retain(|file| !leaving.contains(&file.path));
        self.index.retain(|run| !leaving.contains(&run.path));
        for file in &mut self.files {
            if let Some(deletes) = commit.deletes.remove(&file.path) {
                Arc::make_mut(file).deletes = Some(deletes);
            }
        }
        self.files.extend(commit.add);
        self.files.sort_by_key(|file| file.added);
        self.index.extend(commit.add_index);
        self.inputs.apply(commit.inputs);
        self.loaded.truncate(commit.keep_loaded.unwrap_or(usize::MAX));
        self.loaded.extend(commit.add_loaded);
        (self.definition, self.origin) = (commit.definition, commit.origin);
    }

    /// Notes a commit's place in the history.
    fn follow(&mut self, commit: &Commit) {
        let Commit { version, time, operation, .. } = *commit;
        (self.version, self.time) = (version, time);
        self.recent.push(commit.id);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_COMMITS));
        if !operation.is_upkeep() {
            self.changed = version;
        }
        if operation == Operation::Restore {
            self.restores.push(version);
        }
        if operation == Operation::Vacuum {
            (self.vacuumed, self.oldest) = (version, commit.oldest.unwrap_or(self.oldest));
            self.restores.retain(|restore| *restore > self.oldest.version);
        } else if commit.parent.is_none() {
            self.oldest = Oldest { version, time, superseded: None };
        } else {
            self.oldest.superseded.get_or_insert(time);
        }
    }
}
