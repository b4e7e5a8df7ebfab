//! Where a table's files are: in its own folder or, for a clone, in the folder of the table that wrote them.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use object_store::PutPayload;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Lake, Publish, Snapshot, log};
use crate::format::{RelationName, TableState, Version};
use crate::store::Place;
use crate::{Error, ErrorKind, Result};

/// How many small requests upkeep has in flight.
pub const REQUESTS_AT_ONCE: usize = 32;
/// Is in a folder from before its first data file until after its first commit. Data with neither has lost its log.
const FIRST_WRITE: &str = "_incx/first_write";

#[derive(Clone, Debug)]
pub struct Folder {
    pub(super) lake: Lake,
    name: RelationName,
    place: Place,
    drafts: Arc<Drafts>,
}

/// The files that the transaction in hand has written.
#[derive(Debug, Default)]
struct Drafts {
    paths: Mutex<Vec<String>>,
    /// Present when the table has no log yet, and set once [`FIRST_WRITE`] says so.
    first_write: Option<OnceCell<()>>,
}

impl Folder {
    /// `name` is folded, and `lake` holds it.
    pub(super) fn new(lake: Lake, name: RelationName) -> Self {
        let place =
            lake.root.child(RelationName::split_database(&name.database).0).child(&name.schema).child(&name.name);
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
        Self::new(self.lake.clone(), name.beside(&self.name))
    }

    /// The latest version, if there is any. It may be a drop.
    pub async fn latest(&self) -> Result<Option<Snapshot>> {
        if let Some(state) = self.in_stages(|chain| Some(chain.state.clone())).next() {
            return Ok(Some(Snapshot { folder: self.clone(), state }));
        }
        let state = match log::read(self).await? {
            None => self.unless_log_is_lost().boxed().await?,
            state => state,
        };
        state.iter().filter_map(|state| state.joint).for_each(|id| self.lake.shared.joints.see(id));
        Ok(state.map(|state| Snapshot { folder: self.clone(), state: Arc::new(state) }))
    }

    /// Looks into a folder that seemed to have no log. Its first commit may come at any moment.
    async fn unless_log_is_lost(&self) -> Result<Option<TableState>> {
        let has_data = self.place.child("data").names_after("!").await?.iter().any(|name| name.ends_with(".parquet"));
        if !has_data || self.place.join(FIRST_WRITE).get_if_exists().await?.is_some() {
            return Ok(None);
        }
        log::read(self).await?.map(Some).ok_or_else(|| {
            Error::damaged(format!("`{}` has data files, but has lost its log", self.place))
                .with_hint("put its `_incx` folder back from a backup; to start the table afresh, move its folder away")
        })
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

    /// The same folder for a transaction that starts from this version.
    pub(super) fn for_transaction(self, base: Version) -> Self {
        let first_write = (self.last_stored().unwrap_or(base).0 == 0).then(OnceCell::new);
        Self { drafts: Arc::new(Drafts { first_write, ..Drafts::default() }), ..self }
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        if self.name.is_foreign() {
            return Err(Error::query(format!("`{}` is in another lake, which is only read", self.place))
                .with_hint("build or clone the table in this lake first"));
        }
        match self.lake.stages().any(|stage| stage.is_read_only) {
            true => Err(Error::query("rows that are held back cannot be written").with_hint("leave out `--staged`")),
            false => Ok(()),
        }
    }

    /// Must come before any file is written for the transaction in hand.
    pub async fn begin_writing(&self) -> Result<()> {
        self.check_writable()?;
        let Some(first_write) = &self.drafts.first_write else { return Ok(()) };
        let mark = || async {
            match self.place.join(FIRST_WRITE).put("incx\n".into()).await {
                // A rival has made the first commit, and removed the mark.
                Err(error) if error.kind() == ErrorKind::Damaged => Ok(()),
                marked => marked,
            }
        };
        first_write.get_or_try_init(mark).boxed().await.copied()
    }

    pub(super) async fn end_first_write(&self) {
        self.place.join(FIRST_WRITE).discard().await;
    }

    /// The place of a new file, which is removed if its transaction is abandoned.
    pub fn draft(&self, path: &str) -> Place {
        self.drafts.paths.lock().push(path.to_owned());
        self.join(path)
    }

    pub async fn put_draft(&self, path: &str, bytes: PutPayload) -> Result<()> {
        self.begin_writing().await?;
        self.draft(path).put(bytes).await
    }

    pub(super) fn drafts(&self) -> Vec<String> {
        self.drafts.paths.lock().clone()
    }

    pub(super) fn adopt_drafts(&self, other: &Self) {
        let paths = other.drafts();
        self.drafts.paths.lock().extend(paths);
    }

    pub(super) async fn discard_drafts(&self) {
        let paths = std::mem::take(&mut *self.drafts.paths.lock());
        self.discard(paths).await;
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
