//! What a folder holds.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path as StorePath;
use object_store::{ListResult, ObjectMeta};
use walkdir::WalkDir;

use super::Place;
use super::backend::Request;
use crate::Result;

/// A file in or below a folder.
#[derive(Clone, Debug)]
pub struct Entry {
    pub place: Place,
    /// The path from the folder, with `/` between its names.
    pub relative: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

/// One file of a source.
#[derive(Clone, Debug)]
pub struct Listed {
    pub place: Place,
    pub size: u64,
    /// A text that changes whenever the file's bytes may have.
    pub identity: String,
}

impl Listed {
    /// Fails if the file is no longer the one that was listed. In a bucket, every read checks that by itself.
    pub fn check_unchanged(&self) -> Result<()> {
        let is_same = self.place.is_remote()
            || std::fs::metadata(self.place.on_disk()?).is_ok_and(|now| identity(&now) == self.identity);
        if is_same { Ok(()) } else { Err(self.place.changed()) }
    }
}

impl Place {
    /// Every file in or below this folder, in no particular order. An absent folder is empty.
    pub async fn list(&self) -> Result<Vec<Entry>> {
        if !self.is_remote() {
            let folder = self.clone();
            return tokio::task::spawn_blocking(move || folder.walk()).await?;
        }
        let entry = |object: ObjectMeta| {
            let (relative, size, modified) = (self.path_to(&object)?, object.size, object.last_modified);
            Some(Entry { place: self.at(object.location), relative, size, modified })
        };
        Ok(self.objects().await?.into_iter().filter_map(entry).collect())
    }

    /// The names of this folder's files that sort after `name`.
    pub async fn names_after(&self, name: &str) -> Result<Vec<String>> {
        if !self.is_remote() {
            // The store's own listing parses every path, which would make a run slow down as its log grows.
            let (folder, name) = (self.on_disk()?, name.to_owned());
            let list = move || {
                let names = fs::read_dir(folder)?.map_ok(|entry| entry.file_name().to_string_lossy().into_owned());
                names.filter_ok(|other| *other > name).collect::<io::Result<Vec<_>>>()
            };
            return match tokio::task::spawn_blocking(list).await? {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
                names => names.map_err(|error| self.failed("list", &error)),
            };
        }
        let listing = self.store.files.list_with_offset(Some(&self.path), &self.child(name).path);
        let names = listing.map_ok(|file| file.location.filename().unwrap_or_default().to_owned());
        // Azure's own offset is inclusive, and its emulator has none.
        let names = names.try_filter(|other| std::future::ready(other.as_str() > name));
        self.store.call(Request::List, names.try_collect()).await.map_err(|error| self.failed("list", &error))
    }

    /// The folders in this one.
    pub(crate) async fn folders(&self) -> Result<Vec<Self>> {
        Ok(self.children().await?.common_prefixes.into_iter().map(|path| self.at(path)).collect())
    }

    pub(super) async fn children(&self) -> Result<ListResult> {
        let listing = self.store.call(Request::List, self.store.files.list_with_delimiter(Some(&self.path)));
        listing.await.map_err(|error| self.failed("list", &error))
    }

    pub(super) async fn objects(&self) -> Result<Vec<ObjectMeta>> {
        let listing = self.store.call(Request::List, self.store.files.list(Some(&self.path)).try_collect());
        listing.await.map_err(|error| self.failed("list", &error))
    }

    /// An object's path from this folder, or `None` for the marker that some tools store as the folder itself.
    pub(super) fn path_to(&self, object: &ObjectMeta) -> Option<String> {
        let path = object.location.prefix_match(&self.path)?.map(|name| name.as_ref().to_owned()).join("/");
        (!path.is_empty()).then_some(path)
    }

    /// The place at a relative path, which is taken as it is.
    pub fn below(&self, relative: &str) -> Result<Self> {
        let path = StorePath::parse(format!("{}/{relative}", self.path));
        Ok(self.at(path.map_err(|error| self.failed("list", &error))?))
    }

    /// Lists a local folder. Unlike the store's own listing, this shows the staging files that a crash leaves behind.
    fn walk(&self) -> Result<Vec<Entry>> {
        let (root, mut entries) = (self.on_disk()?, Vec::new());
        for found in WalkDir::new(&root).min_depth(1) {
            let (metadata, found) = match found.and_then(|found| Ok((found.metadata()?, found))) {
                Ok(both) => both,
                Err(error) if error.io_error().is_some_and(|io| io.kind() == io::ErrorKind::NotFound) => continue,
                Err(error) => return Err(self.failed("list", &error)),
            };
            if metadata.is_file() {
                let relative = with_slashes(found.path().strip_prefix(&root).unwrap_or(found.path()));
                let modified = metadata.modified().map_err(|error| self.failed("list", &error))?.into();
                entries.push(Entry { place: self.below(&relative)?, relative, size: metadata.len(), modified });
            }
        }
        Ok(entries)
    }
}

pub(super) fn with_slashes(relative: &Path) -> String {
    relative.iter().map(|name| name.to_string_lossy()).join("/")
}

/// A local file's identity. The change time is part of it, since a copy can keep a file's size and modification time.
#[cfg(unix)]
pub(super) fn identity(file: &Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{}-{:x}-{:x}.{:x}-{:x}.{:x}", file.len(), file.ino(), modified.0, modified.1, changed.0, changed.1)
}

#[cfg(not(unix))]
pub(super) fn identity(file: &Metadata) -> String {
    format!("{}-{:?}-{:?}", file.len(), file.modified().ok(), file.created().ok())
}
