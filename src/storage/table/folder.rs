//! Where a table's files are: in its own folder or, for a clone, in the folder of the table that wrote them.

use std::sync::Arc;

use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Lake, Publish, Snapshot, log};
use crate::format::RelationName;
use crate::store::Place;
use crate::{Error, Result};

/// How many small requests upkeep has in flight.
pub const REQUESTS_AT_ONCE: usize = 32;

#[derive(Clone, Debug)]
pub struct Folder {
    pub(super) lake: Lake,
    name: RelationName,
    place: Place,
    /// The files that the transaction in hand has written.
    drafts: Arc<Mutex<Vec<Place>>>,
}

impl Folder {
    /// `name` is folded.
    pub(super) fn new(lake: Lake, name: RelationName) -> Self {
        let place = lake.root.child(&name.database).child(&name.schema).child(&name.name);
        Self { lake, name, place, drafts: Arc::default() }
    }

    pub fn name(&self) -> &RelationName {
        &self.name
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    pub fn is_in(&self, lake: &Lake) -> bool {
        self.lake.root.address() == lake.root.address()
    }

    /// Another table's folder in the same lake.
    pub fn sibling(&self, name: RelationName) -> Self {
        Self::new(self.lake.clone(), name)
    }

    /// The latest version, if there is any. It may be a drop.
    pub async fn latest(&self) -> Result<Option<Snapshot>> {
        Ok(log::read(&self.place).await?.map(|state| Snapshot { folder: self.clone(), state: Arc::new(state) }))
    }

    pub async fn existing(&self) -> Result<Snapshot> {
        self.latest().await?.ok_or_else(|| Error::query(format!("the lake has no table or view `{}`", self.name)))
    }

    pub fn lost_race<T>(&self) -> Publish<T> {
        Publish::LostRace(self.name.clone())
    }

    /// The file at a path that a commit records.
    pub fn join(&self, path: &str) -> Place {
        match borrowed(path) {
            Some((owner, path)) => self.sibling(owner).place.join(path),
            None => self.place.join(path),
        }
    }

    /// The table that has a file in its folder, and the path there.
    pub fn owner<'a>(&self, path: &'a str) -> (RelationName, &'a str) {
        borrowed(path).unwrap_or_else(|| (self.name.clone(), path))
    }

    /// How this table records a file that another table records as `path`.
    pub(super) fn borrow(&self, other: &Self, path: &str) -> String {
        let (owner, path) = other.owner(path);
        if owner == self.name {
            return path.to_owned();
        }
        let parts = [owner.database, owner.schema, owner.name].map(|part| part.replace('%', "%25").replace('/', "%2F"));
        format!("/{}/{path}", parts.join("/"))
    }

    /// The place for a new file, which is removed if its transaction is abandoned.
    pub fn draft(&self, path: &str) -> Place {
        let place = self.join(path);
        self.drafts.lock().push(place.clone());
        place
    }

    pub(super) fn without_drafts(self) -> Self {
        Self { drafts: Arc::default(), ..self }
    }

    pub(super) async fn discard_drafts(&self) {
        let drafts = std::mem::take(&mut *self.drafts.lock());
        discard_all(drafts).await;
    }

    /// Removes files that no commit names.
    pub async fn discard(&self, paths: impl IntoIterator<Item = String>) {
        discard_all(paths.into_iter().map(|path| self.join(&path)).collect()).await;
    }
}

async fn discard_all(places: Vec<Place>) {
    stream::iter(places).for_each_concurrent(REQUESTS_AT_ONCE, |place| async move { place.discard().await }).await;
}

fn borrowed(path: &str) -> Option<(RelationName, &str)> {
    let (database, schema, name, path) = path.strip_prefix('/')?.splitn(4, '/').collect_tuple()?;
    let [database, schema, name] = [database, schema, name].map(|part| part.replace("%2F", "/").replace("%25", "%"));
    Some((RelationName { database, schema, name }, path))
}
