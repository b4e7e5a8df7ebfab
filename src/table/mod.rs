//! Tables as a log of commits. This layer knows nothing of the query engine.

mod log;
mod transaction;

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::format::{Deletes, RelationName, TableState, deletion_vector};
use crate::store::Place;
use crate::{Error, Result};
pub use transaction::{Publish, Transaction};

/// A folder of tables, at `<database>/<schema>/<table>/`.
#[derive(Clone, Debug)]
pub struct Lake {
    root: Place,
}

/// A table as it was at one version. It never changes.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub folder: Place,
    pub state: Arc<TableState>,
}

impl Lake {
    pub fn new(root: Place) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Place {
        &self.root
    }

    pub fn folder(&self, name: &RelationName) -> Result<Place> {
        let name = name.folded();
        if [&name.database, &name.schema, &name.name].iter().any(|part| part.is_empty()) {
            return Err(Error::query(format!("`{name}` has an empty part")));
        }
        Ok(self.root.child(&name.database).child(&name.schema).child(&name.name))
    }

    /// Where a cache that can always be rebuilt is kept.
    pub fn cache(&self, name: &str) -> Place {
        self.root.join("_incx/cache").child(name)
    }

    /// The latest version of a table or a view, if there is one.
    pub async fn snapshot(&self, name: &RelationName) -> Result<Option<Snapshot>> {
        let folder = self.folder(name)?;
        Ok(log::read(&folder).await?.map(|state| Snapshot { folder, state: Arc::new(state) }))
    }

    /// The names of all table folders. One that holds no commit yet is not a table.
    pub async fn names(&self) -> Result<Vec<RelationName>> {
        let mut names = Vec::new();
        for database in self.root.folders().await? {
            for schema in database.folders().await? {
                let tables = schema.folders().await?;
                names
                    .extend(tables.iter().map(|table| RelationName::new(database.name(), schema.name(), table.name())));
            }
        }
        Ok(names)
    }
}

/// The positions of a file's deleted rows.
pub async fn read_deletes(folder: &Place, deletes: &Deletes) -> Result<RoaringBitmap> {
    let place = folder.join(&deletes.path);
    let framed = place.get_range(deletes.offset..deletes.offset + deletes.size + deletion_vector::FRAME).await?;
    deletion_vector::decode(&framed).map_err(|error| error.context(format!("cannot read `{place}`")))
}
