//! Tables as a log of commits. This layer knows nothing of the query engine.

mod chain;
mod changes;
mod checksums;
mod consistent;
mod copy;
mod delta_lake;
mod expiry;
mod folder;
mod followers;
mod foreign;
mod held_back;
mod joint;
pub mod log;
mod namespaces;
mod past;
pub mod pins;
mod reserve;
mod retry;
mod stage;
#[cfg(test)]
mod tests;
mod transaction;
mod vacuum;

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::format::{Deletes, RelationName, TableState, deletion_vector};
use crate::store::Place;
use crate::{Error, ErrorKind, Result};
pub use chain::{Chain, Published};
pub use changes::{Difference, Part};
pub use consistent::ConsistentReads;
pub use folder::{Folder, REQUESTS_AT_ONCE};
pub use namespaces::Namespace;
pub use retry::{Attempt, Publish, retry};
pub use transaction::{Transaction, hide};
pub use vacuum::Vacuumed;

/// Where the lake keeps its caches and records, beside the databases.
const OWN_FOLDER: &str = "_incx";

/// A folder of tables, at `<database>/<schema>/<table>/`.
#[derive(Clone, Debug)]
pub struct Lake {
    root: Place,
    has_delta_logs: bool,
    has_reserve: bool,
    /// Set while commits are held in memory, and not published.
    stage: Option<Arc<stage::Stage>>,
    shared: Arc<Shared>,
}

/// What a lake's clones and stages share, with the other lakes that it reads.
#[derive(Debug)]
struct Shared {
    cache: Place,
    joints: joint::Known,
    block_tables: checksums::BlockTables,
}

/// A table as it was at one version. It never changes.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub folder: Folder,
    pub state: Arc<TableState>,
}

impl Snapshot {
    /// Takes a missing file for a lost race, if this version has been vacuumed.
    pub async fn unless_vacuumed<T>(&self, error: Error) -> Result<Publish<T>> {
        let is_explained = error.kind() == ErrorKind::Damaged && self.has_been_vacuumed().await;
        if is_explained { Ok(self.folder.lost_race()) } else { Err(error) }
    }

    /// Whether files may have been removed since this version, which explains a missing file.
    pub async fn has_been_vacuumed(&self) -> bool {
        let latest = self.folder.latest().await;
        matches!(latest, Ok(Some(latest)) if latest.state.vacuumed > self.state.version)
    }
}

impl Lake {
    pub fn new(root: Place) -> Self {
        let (joints, block_tables) = Default::default();
        let shared = Arc::new(Shared { cache: root.join("_incx/cache"), joints, block_tables });
        Self { root, has_delta_logs: false, has_reserve: false, stage: None, shared }
    }

    /// Sets whether commits also publish a Delta log.
    pub fn with_delta_logs(self, has_delta_logs: bool) -> Self {
        Self { has_delta_logs, ..self }
    }

    pub fn root(&self) -> &Place {
        &self.root
    }

    pub fn folder(&self, name: &RelationName) -> Result<Folder> {
        let name = name.folded();
        if [&name.database, &name.schema, &name.name].iter().any(|part| part.is_empty()) {
            return Err(Error::query(format!("`{name}` has an empty part")));
        }
        if name.database == OWN_FOLDER {
            return Err(Error::query(format!("a database cannot be named `{OWN_FOLDER}`: the lake uses that folder")));
        }
        Ok(Folder::new(self.holding(&name.database)?, name))
    }

    /// Where a cache that can always be rebuilt is kept.
    pub fn cache(&self, name: &str) -> Place {
        self.shared.cache.child(name)
    }

    /// The latest version of a table or a view, if there is one.
    pub async fn snapshot(&self, name: &RelationName) -> Result<Option<Snapshot>> {
        Ok(self.folder(name)?.latest().await?.filter(|table| !table.state.is_dropped()))
    }

    /// The names of all table folders. One that holds no commit yet, or ends in a drop, is not a table.
    pub async fn names(&self) -> Result<Vec<RelationName>> {
        self.names_in(&Namespace::default()).await
    }
}

/// The positions of a file's deleted rows.
pub async fn read_deletes(folder: &Folder, deletes: &Deletes) -> Result<RoaringBitmap> {
    let place = folder.join(&deletes.path);
    let framed = place.get_range(deletes.offset..deletes.offset + deletes.size + deletion_vector::FRAME).await?;
    deletion_vector::decode(&framed).map_err(|error| error.context(format!("cannot read `{place}`")))
}
