//! Access to files on a local disk or in a bucket. A write is durable once it returns, and an error names its file.

mod backend;
mod bucket;
mod cache;
mod checked;
mod delivery;
mod failure;
mod glob;
mod janitor;
mod listing;
mod odd_keys;
mod outage;
mod read;
mod s3;
mod table_folders;
mod transport;
mod write;

use std::fmt;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use self::backend::{Backend, Shared};
use crate::{Error, Result};
pub use backend::{Access, Requests};
pub(crate) use checked::Checksums;
pub use delivery::{Delivery, Existing};
pub use failure::with_causes;
pub use janitor::Janitor;
pub use listing::{Entry, Listed};
pub use write::Created;

/// A file or a folder in a store.
#[derive(Clone, Debug)]
pub struct Place {
    store: Arc<Backend>,
    path: Path,
    /// The ETag that a source's object was listed with. Reading any other version of it fails.
    e_tag: Option<Arc<String>>,
    /// What each ranged read is checked against.
    checksums: Option<Arc<Checksums>>,
}

/// A place as another process can be told of it. It holds no settings and no credentials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    bucket: Option<String>,
    path: String,
    e_tag: Option<Arc<String>>,
}

impl Place {
    /// The lake that a user's path or URL names. It need not exist.
    pub fn lake(location: &str, access: Access) -> Result<Self> {
        Self::lake_with(&Arc::new(Shared::new(access)), location)
    }

    /// Another lake, reached with this one's settings.
    pub fn other_lake(&self, location: &str) -> Result<Self> {
        Self::lake_with(&self.store.shared, location)
    }

    /// A file or a folder of another program's, reached with this one's settings. A relative path starts at `base_dir`.
    pub fn locate(&self, location: &str, base_dir: &FilePath) -> Result<Self> {
        let location = location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
        match bucket::split_url(location)? {
            Some((bucket, key)) => Self::in_bucket(&self.store.shared, &bucket, key, None),
            None => Self::local(&self.store.shared, &base_dir.join(location)),
        }
    }

    /// This folder as a store of its own, for a library that makes its own requests.
    pub fn as_store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.store.files.clone(), self.path.clone()))
    }

    /// The environment variables that this lake was opened with.
    pub fn env(&self) -> std::collections::HashMap<String, String> {
        self.store.shared.env()
    }

    fn lake_with(shared: &Arc<Shared>, location: &str) -> Result<Self> {
        match bucket::split_url(location)? {
            Some((bucket, key)) => Self::in_bucket(shared, &bucket, key, cache::Cache::of(shared)?),
            None => Self::local(shared, FilePath::new(location)),
        }
    }

    fn in_bucket(shared: &Arc<Shared>, bucket: &str, key: &str, cache: Option<cache::Cache>) -> Result<Self> {
        let invalid = |error| Error::project(format!("cannot use `{bucket}/{key}`: {error}"));
        let path = Path::parse(key).map_err(invalid)?;
        Ok(Self {
            store: Arc::new(Backend::bucket(shared, bucket, path.clone(), cache)?),
            path,
            e_tag: None,
            checksums: None,
        })
    }

    fn local(shared: &Arc<Shared>, path: &FilePath) -> Result<Self> {
        let invalid = |cause: &dyn fmt::Display| Error::project(format!("cannot use `{}`: {cause}", path.display()));
        let absolute = std::path::absolute(path).map_err(|error| invalid(&error))?;
        // A store's paths cannot hold `..`, and only the part that exists can be resolved.
        let existing = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute);
        let rest = absolute.strip_prefix(existing).map_err(|error| invalid(&error))?;
        let resolved = existing.canonicalize().map_err(|error| invalid(&error))?.join(rest);
        let path = Path::from_absolute_path(resolved).map_err(|error| invalid(&error))?;
        Ok(Self { store: Arc::new(Backend::disk(shared, path.clone())), path, e_tag: None, checksums: None })
    }

    fn at(&self, path: Path) -> Self {
        Self { store: self.store.clone(), path, e_tag: None, checksums: None }
    }

    /// The entry of this folder for a name, which is escaped and so cannot lead out of it.
    pub fn child(&self, name: &str) -> Self {
        self.at(self.path.clone().join(name))
    }

    /// The place at a relative path of names that need no escaping.
    pub fn join(&self, relative: &str) -> Self {
        relative.split('/').fold(self.clone(), |place, name| place.child(name))
    }

    /// The last part of the path, as it was before [`Self::child`] escaped it.
    pub fn name(&self) -> String {
        let escaped = self.path.filename().unwrap_or_default();
        percent_encoding::percent_decode_str(escaped).decode_utf8().map_or_else(|_| escaped.to_owned(), String::from)
    }

    pub fn address(&self) -> Address {
        Address { bucket: self.store.bucket.clone(), path: self.path.to_string(), e_tag: self.e_tag.clone() }
    }

    /// The place at an address, reached with this one's settings. It has no cache, and nothing is committed there.
    pub fn reach(&self, Address { bucket, path, e_tag }: &Address) -> Result<Self> {
        let path = Path::parse(path).map_err(|error| Error::internal(error.to_string()))?;
        let store = match bucket {
            Some(bucket) => Backend::bucket(&self.store.shared, bucket, path.clone(), None)?,
            None => Backend::disk(&self.store.shared, path.clone()),
        };
        let store = Arc::new(Backend { is_exclusive: OnceCell::from(()), ..store });
        Ok(Self { store, path, e_tag: e_tag.clone(), checksums: None })
    }

    /// Whether each request costs a round trip.
    pub fn is_remote(&self) -> bool {
        self.store.bucket.is_some()
    }

    /// The requests made so far for this lake and its sources.
    pub fn requests(&self) -> Requests {
        *self.store.shared.requests.lock()
    }

    /// The path on this machine, unless the place is in a bucket.
    pub fn local_path(&self) -> Option<PathBuf> {
        self.on_disk().ok().filter(|_| !self.is_remote())
    }

    /// Where a local place is.
    fn on_disk(&self) -> Result<PathBuf> {
        // The store refuses to name its own staging files, which a crash leaves behind, so it is asked for a sibling.
        let sibling = Path::parse(format!("{}_", self.path)).map_err(|error| self.failed("use", &error))?;
        let sibling =
            LocalFileSystem::new().path_to_filesystem(&sibling).map_err(|error| self.failed("use", &error))?;
        Ok(sibling.with_file_name(self.path.filename().unwrap_or_default()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.store.bucket {
            Some(bucket) => write!(f, "{bucket}/{}", self.path),
            None => write!(f, "/{}", self.path),
        }
    }
}
