//! A transaction stages any number of writes to one table, reads its own, and publishes them as one commit.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::{Snapshot, log, read_deletes};
use crate::Result;
use crate::format::{
    DataFile, Definition, Deletes, IndexRun, Inputs, Operation, Origin, RowCounts, TableState, Version, deletion_vector,
};
use crate::store::{Created, Place};

/// Some Delta readers fetch a whole file for each deletion vector in it.
const DELETES_FILE_BYTES: usize = 4 << 20;

pub struct Transaction {
    folder: Place,
    base: Arc<TableState>,
    staged: Arc<TableState>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Publish {
    /// The table is at this version. It is the old one if nothing changed.
    Done(Version),
    /// Another writer committed first, so what this one read is out of date.
    LostRace,
}

impl Transaction {
    /// Starts from a snapshot, or from nothing for a new table.
    pub fn begin(folder: Place, base: Option<&Snapshot>) -> Self {
        let base = base.map_or_else(|| Arc::new(TableState::empty(Uuid::new_v4())), |base| base.state.clone());
        Self { folder, staged: base.clone(), base }
    }

    /// The table with the writes so far.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { folder: self.folder.clone(), state: self.staged.clone() }
    }

    fn edit(&mut self) -> &mut TableState {
        Arc::make_mut(&mut self.staged)
    }

    pub fn define(&mut self, definition: Definition) {
        self.edit().definition = definition;
    }

    pub fn record(&mut self, origin: Origin, inputs: Inputs) {
        let state = self.edit();
        (state.origin, state.inputs) = (origin, inputs);
    }

    pub fn add(&mut self, files: Vec<DataFile>) {
        let added = self.base.version.next();
        self.edit().files.extend(files.into_iter().map(|file| Arc::new(DataFile { added, ..file })));
    }

    pub fn remove(&mut self, leaves: impl Fn(&DataFile) -> bool) {
        let state = self.edit();
        state.files.retain(|file| !leaves(file));
        if state.files.is_empty() {
            state.index.clear();
        }
    }

    pub fn set_index(&mut self, runs: Vec<Arc<IndexRun>>) {
        self.edit().index = runs;
    }

    /// Deletes rows by their file's path and their position. A file with no rows left leaves the table.
    pub async fn hide(&mut self, mut rows: HashMap<String, RoaringBitmap>) -> Result<()> {
        let folder = self.folder.clone();
        let touched = self.staged.files.iter().enumerate().filter_map(|(at, file)| {
            let (mut positions, file, folder) = (rows.remove(&file.path)?, file.clone(), folder.clone());
            Some(async move {
                if let Some(deletes) = &file.deletes {
                    positions |= read_deletes(&folder, deletes).await?;
                }
                Ok::<_, crate::Error>((at, positions))
            })
        });
        let touched: Vec<_> = stream::iter(touched.collect::<Vec<_>>()).buffered(16).try_collect().await?;

        let mut packs: Vec<(String, Vec<u8>)> = Vec::new();
        for (at, positions) in touched {
            let file = Arc::make_mut(&mut self.edit().files[at]);
            let mut deletes = Deletes { path: String::new(), offset: 0, size: 0, rows: positions.len() };
            if deletes.rows < file.rows {
                if packs.last().is_none_or(|(_, pack)| pack.len() >= DELETES_FILE_BYTES) {
                    packs.push((
                        format!("data/deletion_vector_{}.bin", Uuid::new_v4()),
                        vec![deletion_vector::FILE_VERSION],
                    ));
                }
                let last = packs.len() - 1;
                let (path, pack) = &mut packs[last];
                (deletes.path, deletes.offset) = (path.clone(), pack.len() as u64);
                deletes.size = deletion_vector::append(pack, positions)?;
            }
            file.deletes = Some(deletes);
        }
        self.remove(|file| file.live_rows() == 0);
        for (path, pack) in packs {
            self.folder.join(&path).put(pack.into()).await?;
        }
        Ok(())
    }

    pub async fn publish(mut self, operation: Operation, rows: RowCounts) -> Result<Publish> {
        if self.staged == self.base {
            return Ok(Publish::Done(self.base.version));
        }
        let commit = self.base.commit_to(&self.staged, operation, rows);
        if log::append(&self.folder, &commit).await? == Created::AlreadyExists {
            for path in commit.add.iter().map(|file| &file.path).chain(commit.add_index.iter().map(|run| &run.path)) {
                self.folder.join(path).discard().await;
            }
            return Ok(Publish::LostRace);
        }
        self.edit().version = commit.version;
        if let Err(error) = log::checkpoint_if_due(&self.folder, &self.staged).await {
            tracing::warn!("version {} is committed, but has no checkpoint: {error}", commit.version);
        }
        Ok(Publish::Done(commit.version))
    }
}
