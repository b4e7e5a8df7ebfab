//! The files that a source's pattern names, each with an identity that changes whenever its bytes may have.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use globset::GlobBuilder;
use object_store::path::Path as StorePath;
use walkdir::WalkDir;

use super::{Place, refuse_url};
use crate::{Error, Result};

/// A file in or below a folder.
#[derive(Clone, Debug)]
pub struct Entry {
    pub place: Place,
    /// The path from the folder, with `/` between its names.
    pub relative: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

/// Unlike the store's own listing, this shows the staging files that a crash leaves behind.
pub fn walk(folder: &Place) -> Result<Vec<Entry>> {
    let root = folder.on_disk()?;
    let mut entries = Vec::new();
    for found in WalkDir::new(&root).min_depth(1) {
        let (metadata, found) = match found.and_then(|found| Ok((found.metadata()?, found))) {
            Ok(both) => both,
            Err(error) if error.io_error().is_some_and(|io| io.kind() == std::io::ErrorKind::NotFound) => continue,
            Err(error) => return Err(folder.failed("list", error)),
        };
        if metadata.is_file() {
            let names = found.path().strip_prefix(&root).unwrap_or(found.path()).iter();
            let relative = names.map(|name| name.to_string_lossy()).collect::<Vec<_>>().join("/");
            let path = StorePath::parse(format!("{}/{relative}", folder.path));
            let place =
                Place { store: folder.store.clone(), path: path.map_err(|error| folder.failed("list", error))? };
            let modified = metadata.modified().map_err(|error| folder.failed("list", error))?.into();
            entries.push(Entry { place, relative, size: metadata.len(), modified });
        }
    }
    Ok(entries)
}

/// One file of a source.
#[derive(Clone, Debug)]
pub struct Listed {
    pub place: Place,
    pub size: u64,
    pub identity: String,
}

impl Listed {
    /// Fails if the file is no longer the one that was listed.
    pub fn check_unchanged(&self) -> Result<()> {
        match std::fs::metadata(self.place.file_path()?) {
            Ok(now) if identity(&now) == self.identity => Ok(()),
            _ => Err(Error::storage(format!("`{}` changed while it was being read", self.place))
                .with_hint("run again; land files under a name that the source does not match, then rename them")),
        }
    }
}

/// The files that match a path or a glob, in name order. A relative pattern starts at `base_dir`.
pub fn list_pattern(pattern: &str, base_dir: &Path) -> Result<Vec<Listed>> {
    refuse_url(pattern)?;
    let parts: Vec<_> = Path::new(pattern).iter().collect();
    let is_plain = |part: &&&std::ffi::OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
    let (plain, wild) = parts.split_at(parts.iter().take_while(is_plain).count().min(parts.len().saturating_sub(1)));
    let folder = base_dir.join(plain.iter().collect::<PathBuf>());
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let glob = wild.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
    let matcher = GlobBuilder::new(&glob).literal_separator(true).build();
    let matcher = matcher.map_err(|error| Error::query(error.to_string()))?.compile_matcher();
    let depth = if glob.contains("**") { usize::MAX } else { wild.len() };

    let root = Place::local(&folder)?;
    let unreadable = |error: walkdir::Error| Error::storage(format!("cannot list `{pattern}`: {error}"));
    let mut files = Vec::new();
    for entry in WalkDir::new(&folder).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(unreadable)?;
        let relative = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
        if entry.file_type().is_file() && matcher.is_match(relative) {
            let metadata = entry.metadata().map_err(unreadable)?;
            let path = StorePath::parse(format!("{}/{}", root.path, relative.display()));
            let place = Place { store: root.store.clone(), path: path.map_err(|error| root.failed("list", error))? };
            files.push(Listed { place, size: metadata.len(), identity: identity(&metadata) });
        }
    }
    Ok(files)
}

/// The change time is part of it, since a copy can keep a file's size and modification time.
#[cfg(unix)]
fn identity(file: &Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{}-{:x}-{:x}.{:x}-{:x}.{:x}", file.len(), file.ino(), modified.0, modified.1, changed.0, changed.1)
}

#[cfg(not(unix))]
fn identity(file: &Metadata) -> String {
    format!("{}-{:?}-{:?}", file.len(), file.modified().ok(), file.created().ok())
}
