//! Access to files through `object_store`. A write is durable once it returns, and an error names its file.

mod durable;
mod listing;

use std::fmt;
use std::ops::Range;
use std::path::Path as FilePath;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use uuid::Uuid;

use crate::{Error, Result};
pub use listing::{Entry, Listed, list_pattern};

/// A file or a folder in a store.
#[derive(Clone, Debug)]
pub struct Place {
    store: Arc<LocalFileSystem>,
    path: Path,
}

/// The outcome of a write that must not replace a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Created {
    Yes,
    AlreadyExists,
}

impl Place {
    /// The place that a user's path names. It need not exist.
    pub fn parse(location: &str) -> Result<Self> {
        refuse_url(location)?;
        Self::local(FilePath::new(location))
    }

    fn local(path: &FilePath) -> Result<Self> {
        let invalid = |cause: &dyn fmt::Display| Error::project(format!("cannot use `{}`: {cause}", path.display()));
        let absolute = std::path::absolute(path).map_err(|error| invalid(&error))?;
        // A store's paths cannot hold `..`, and only the part that exists can be resolved.
        let existing = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute);
        let rest = absolute.strip_prefix(existing).map_err(|error| invalid(&error))?;
        let resolved = existing.canonicalize().map_err(|error| invalid(&error))?.join(rest);
        let path = Path::from_absolute_path(resolved).map_err(|error| invalid(&error))?;
        Ok(Self { store: Arc::new(LocalFileSystem::new()), path })
    }

    /// The entry of this folder for a name, which is escaped and so cannot lead out of it.
    pub fn child(&self, name: &str) -> Self {
        Self { store: self.store.clone(), path: self.path.clone().join(name) }
    }

    /// The place at a relative path of names that need no escaping.
    pub fn join(&self, relative: &str) -> Self {
        relative.split('/').fold(self.clone(), |place, name| place.child(name))
    }

    pub async fn get(&self) -> Result<Bytes> {
        self.get_if_exists().await?.ok_or_else(|| self.missing())
    }

    pub async fn get_if_exists(&self) -> Result<Option<Bytes>> {
        match self.store.get(&self.path).await {
            Ok(found) => found.bytes().await.map(Some).map_err(|error| self.failed("read", error)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", error)),
        }
    }

    /// Exactly these bytes of the file.
    pub async fn get_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = self.store.get_ranges(&self.path, ranges).await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => self.missing(),
            error => self.failed("read", error),
        })?;
        if parts.iter().zip(ranges).any(|(part, range)| part.len() as u64 != range.end - range.start) {
            return Err(Error::damaged(format!("`{self}` is shorter than it should be")));
        }
        Ok(parts)
    }

    pub async fn get_range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.get_ranges(&[range]).await?.pop().unwrap_or_default())
    }

    /// Writes a file whose loss in a crash does no harm.
    pub async fn put_unsynced(&self, bytes: PutPayload) -> Result<()> {
        self.store.put(&self.path, bytes).await.map(drop).map_err(|error| self.failed("write", error))
    }

    pub async fn put(&self, bytes: PutPayload) -> Result<()> {
        let folders = durable::folders_to_sync(&self.file_path()?);
        self.put_unsynced(bytes).await?;
        durable::sync([vec![self.file_path()?], folders].concat()).await
    }

    /// Writes the file unless it exists. No reader, and no crash, ever leaves a part of it visible.
    pub async fn create(&self, bytes: PutPayload) -> Result<Created> {
        let staged = Path::parse(format!("{}.{}.staged", self.path, Uuid::new_v4()));
        let staged = Self { store: self.store.clone(), path: staged.map_err(|error| self.failed("write", error))? };
        let folders = durable::folders_to_sync(&self.file_path()?);
        staged.put_unsynced(bytes).await?;
        let linked = async {
            durable::sync(vec![staged.file_path()?]).await?;
            match self.store.copy_if_not_exists(&staged.path, &self.path).await {
                Ok(()) => durable::sync(folders).await.map(|()| Created::Yes),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(Created::AlreadyExists),
                Err(error) => Err(self.failed("write", error)),
            }
        };
        let outcome = linked.await;
        staged.discard().await;
        outcome
    }

    /// Removes the file. One that is absent counts as removed.
    pub async fn delete(&self) -> Result<()> {
        // The store refuses to name its own staging files, which a crash leaves behind.
        match tokio::fs::remove_file(self.on_disk()?).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(self.failed("delete", error)),
            _ => Ok(()),
        }
    }

    /// Every file in or below this folder, in no particular order. An absent folder is empty.
    pub async fn list(&self) -> Result<Vec<Entry>> {
        let folder = self.clone();
        tokio::task::spawn_blocking(move || listing::walk(&folder)).await?
    }

    fn on_disk(&self) -> Result<std::path::PathBuf> {
        let name = self.path.filename().unwrap_or_default();
        let sibling = Path::parse(format!("{}_", self.path)).map_err(|error| self.failed("use", error))?;
        Ok(Self { store: self.store.clone(), path: sibling }.file_path()?.with_file_name(name))
    }

    /// Removes a file that nothing refers to. If that fails, the file only takes up space.
    pub async fn discard(&self) {
        if let Err(error) = self.store.delete(&self.path).await {
            tracing::debug!("left `{self}` behind: {error}");
        }
    }

    /// The names of this folder's files that sort after `name`.
    pub async fn names_after(&self, name: &str) -> Result<Vec<String>> {
        let listing = self.store.list_with_offset(Some(&self.path), &self.child(name).path);
        let names = listing.map_ok(|file| file.location.filename().unwrap_or_default().to_owned());
        names.try_collect().await.map_err(|error| self.failed("list", error))
    }

    /// The folders in this one.
    pub async fn folders(&self) -> Result<Vec<Self>> {
        let listing = self.store.list_with_delimiter(Some(&self.path)).await.map_err(|e| self.failed("list", e))?;
        Ok(listing.common_prefixes.into_iter().map(|path| Self { store: self.store.clone(), path }).collect())
    }

    /// The last part of the path, as it was before [`Self::child`] escaped it.
    pub fn name(&self) -> String {
        let escaped = self.path.filename().unwrap_or_default();
        Path::from_url_path(escaped).map_or_else(|_| escaped.to_owned(), String::from)
    }

    pub fn file_path(&self) -> Result<std::path::PathBuf> {
        self.store.path_to_filesystem(&self.path).map_err(|error| self.failed("use", error))
    }

    fn missing(&self) -> Error {
        Error::damaged(format!("`{self}` is missing"))
    }

    fn failed(&self, verb: &str, cause: impl fmt::Display) -> Error {
        Error::storage(format!("cannot {verb} `{self}`: {cause}"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.path)
    }
}

/// Names only the scheme, since the rest of a URL may hold credentials.
fn refuse_url(location: &str) -> Result<()> {
    match location.split_once("://") {
        Some((scheme, _)) => {
            Err(Error::project(format!("`{scheme}://` locations are not supported")).with_hint("use a local path"))
        }
        None => Ok(()),
    }
}
