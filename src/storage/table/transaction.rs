//! A transaction stages any number of writes to one table, reads its own, and publishes them as one commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::{Chain, Folder, Publish, Snapshot, joint, read_deletes};
use crate::Result;
use crate::format::{
    Commit, DataFile, Definition, Deletes, FieldId, IndexRun, Inputs, LoadedFile, Operation, Origin, RowCounts,
    TableState, Version, deletion_vector,
};

/// Some Delta readers fetch a whole file for each deletion vector in it.
const DELETES_FILE_BYTES: usize = 4 << 20;

/// A clone is a savepoint: either may be published, but not both.
#[derive(Clone)]
pub struct Transaction {
    folder: Folder,
    base: Arc<TableState>,
    staged: Arc<TableState>,
}

impl Transaction {
    /// Starts from a snapshot, or from nothing for a new table.
    pub fn begin(folder: Folder, base: Option<&Snapshot>) -> Self {
        let base = base.map_or_else(|| Arc::new(TableState::empty(Uuid::new_v4())), |base| base.state.clone());
        Self { folder: folder.for_transaction(base.version), staged: base.clone(), base }
    }

    /// The table with the writes so far.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { folder: self.folder.clone(), state: self.staged.clone() }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn state(&self) -> &TableState {
        &self.staged
    }

    /// Whether the table existed, and has the rows and the definition that it had.
    pub fn changes_no_answer(&self) -> bool {
        self.base.version.0 > 0 && self.base.has_rows_of(&self.staged)
    }

    fn edit(&mut self) -> &mut TableState {
        Arc::make_mut(&mut self.staged)
    }

    pub fn define(&mut self, definition: Definition) {
        self.edit().definition = definition;
    }

    /// Ends the table. Its files stay until its versions expire, and whatever is written next has another id.
    pub fn drop_table(&mut self) {
        self.copy(&TableState { definition: Definition::Dropped, ..TableState::default() });
        self.edit().id = Uuid::new_v4();
    }

    pub fn origin(&mut self) -> &mut Origin {
        &mut self.edit().origin
    }

    /// Notes that the table is no longer as its model left it, so that no build assumes that.
    pub fn disown(&mut self) {
        let origin = self.origin();
        (origin.fingerprint, origin.coverage, origin.computed) = Default::default();
    }

    pub fn record(&mut self, origin: Origin, inputs: Inputs) {
        let state = self.edit();
        (state.origin, state.inputs) = (origin, inputs);
    }

    pub fn set_retention(&mut self, retention: Duration) {
        self.edit().retention_seconds = Some(retention.as_secs());
    }

    /// Takes the rows, the columns and the origin of another state, whose paths are as this table writes them.
    /// Files that do not hold just the rows that they hold now count as new.
    pub fn copy(&mut self, other: &TableState) {
        let (base, added) = (self.base.clone(), self.base.version.next());
        let same_columns = base.schema() == other.schema();
        let held: HashMap<_, _> = base.files.iter().filter(|_| same_columns).map(|file| (&file.path, file)).collect();
        let files = other.files.iter().map(|file| match held.get(&file.path) {
            Some(&now) if now.deletes == file.deletes => now.clone(),
            _ => Arc::new(DataFile { added, distinct: None, ..DataFile::clone(file) }),
        });
        self.edit().files = files.collect();
        self.define(other.definition.clone());
        self.set_index(other.index.clone());
        self.record(other.origin.clone(), other.inputs.clone());
        self.set_loaded(other.loaded.clone());
    }

    pub fn set_loaded(&mut self, loaded: Vec<Arc<LoadedFile>>) {
        self.edit().loaded = loaded;
    }

    /// Records that no two rows share a value of the column. All the table's files are new.
    pub fn certify(&mut self, column: FieldId) {
        self.edit().files.iter_mut().for_each(|file| Arc::make_mut(file).distinct = Some(column));
    }

    /// Adds files of new rows.
    pub fn add(&mut self, files: Vec<DataFile>) {
        self.add_since(self.base.version.next(), files);
    }

    /// Adds files whose rows the table has had since the version `added`.
    pub fn add_since(&mut self, added: Version, files: Vec<DataFile>) {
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
    pub async fn hide(&mut self, rows: HashMap<String, RoaringBitmap>) -> Result<()> {
        let folder = self.folder.clone();
        hide(&folder, &mut self.edit().files, rows).await?;
        self.remove(|_| false);
        Ok(())
    }

    /// Whether another writer has taken its version already, so that it could only lose.
    pub async fn is_overtaken(&self) -> Result<bool> {
        Ok(!self.folder.lake.is_staged() && joint::settle(&self.folder, self.base.version.next()).await?)
    }

    /// Removes the files that were written for it.
    pub async fn abandon(self) {
        self.folder.discard_drafts().await;
    }

    /// Gives the table afterwards, which has its old version if nothing is staged.
    pub async fn publish(self, operation: Operation, rows: RowCounts) -> Result<Publish> {
        Ok(self.into_chain(operation, rows).publish().await?.map(|published| published.table))
    }

    pub(super) async fn publish_as(self, operation: Operation, complete: impl FnOnce(&mut Commit)) -> Result<Publish> {
        Ok(self.into_chain_as(operation, complete).publish().await?.map(|published| published.table))
    }

    /// Its commit, or none if nothing is staged.
    pub fn into_chain(mut self, operation: Operation, rows: RowCounts) -> Chain {
        // What takes a table's place has loaded nothing.
        if (operation == Operation::Replace || self.staged.schema().is_none()) && !self.staged.loaded.is_empty() {
            self.set_loaded(Vec::new());
        }
        if self.staged == self.base {
            return Chain::new(self.folder, self.base, Vec::new());
        }
        self.into_chain_as(operation, |commit| commit.rows = rows)
    }

    /// Has a commit even if nothing is staged, and lets `complete` fill in what the staged state cannot say.
    pub fn into_chain_as(self, operation: Operation, complete: impl FnOnce(&mut Commit)) -> Chain {
        let mut commit = self.base.commit_to(&self.staged, operation);
        complete(&mut commit);
        Chain::new(self.folder, self.base, vec![commit])
    }
}

/// Gives some files new deletion vectors, which are drafts in the folder. A file with no rows left leaves the list.
pub async fn hide(
    folder: &Folder,
    files: &mut Vec<Arc<DataFile>>,
    mut rows: HashMap<String, RoaringBitmap>,
) -> Result<()> {
    let touched = files.iter().enumerate().filter_map(|(at, file)| {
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
        let file = Arc::make_mut(&mut files[at]);
        let mut deletes = Deletes { path: String::new(), offset: 0, size: 0, rows: positions.len() };
        if deletes.rows < file.rows {
            if packs.last().is_none_or(|(_, pack)| pack.len() >= DELETES_FILE_BYTES) {
                let path = format!("data/deletion_vector_{}.bin", Uuid::new_v4());
                packs.push((path, vec![deletion_vector::FILE_VERSION]));
            }
            let last = packs.len() - 1;
            let (path, pack) = &mut packs[last];
            (deletes.path, deletes.offset) = (path.clone(), pack.len() as u64);
            deletes.size = deletion_vector::append(pack, positions)?;
        }
        file.deletes = Some(deletes);
    }
    files.retain(|file| file.live_rows() > 0);
    for (path, pack) in packs {
        folder.put_draft(&path, pack.into()).await?;
    }
    Ok(())
}
