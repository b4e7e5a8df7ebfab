//! Unpacks a package. Only folders and plain files are ever made, so no path can lead out of the package's folder.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use tar::{Archive, Entry, EntryType};
use walkdir::WalkDir;

use crate::{Error, Result};

/// The most that a package may take, packed or unpacked.
pub(super) const MAX_BYTES: u64 = 500_000_000;

const MAX_FILES: u64 = 100_000;

/// How many links may lead one to another.
const MAX_LINK_DEPTH: usize = 8;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) fn too_large() -> Error {
    Error::project(format!("it is larger than {} MB or {MAX_FILES} files", MAX_BYTES / 1_000_000))
}

fn unreadable(error: io::Error) -> Error {
    Error::storage(format!("cannot unpack it: {error}"))
}

/// Unpacks a tar archive, gzipped or not, into an empty folder. Gives a warning for each link that is left out.
pub(super) fn unpack(mut packed: impl BufRead, folder: &Path) -> Result<Vec<Error>> {
    let is_gzipped = packed.fill_buf().map_err(unreadable)?.starts_with(&GZIP_MAGIC);
    let plain: Box<dyn Read + '_> = if is_gzipped { Box::new(MultiGzDecoder::new(packed)) } else { Box::new(packed) };
    let mut archive = Archive::new(plain.take(MAX_BYTES));
    let mut unpacker = Unpacker { folder, bytes: 0, files: 0, links: Vec::new() };
    let unpacked =
        archive.entries().map_err(unreadable)?.try_for_each(|entry| unpacker.add(entry.map_err(unreadable)?));
    let mut rest = archive.into_inner();
    // Reading to the end checks gzip's checksum.
    let unpacked = unpacked.and_then(|()| io::copy(&mut rest, &mut io::sink()).map_err(unreadable));
    if rest.limit() == 0 {
        return Err(too_large());
    }
    unpacked?;
    unpacker.copy_links()
}

struct Unpacker<'a> {
    folder: &'a Path,
    bytes: u64,
    files: u64,
    /// Each link, with its target if that is in the archive.
    links: Vec<(PathBuf, Option<PathBuf>)>,
}

impl Unpacker<'_> {
    fn add(&mut self, mut entry: Entry<impl Read>) -> Result<()> {
        self.spend(entry.size())?;
        let path = entry.path().map_err(unreadable)?.into_owned();
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::project(format!("its file `{}` would be outside its own folder", path.display())));
        }
        let target = entry.link_name().map_err(unreadable)?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => fs::create_dir_all(self.folder.join(path)).map_err(unreadable)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.write(&path, &mut entry).map_err(unreadable)?;
            }
            EntryType::Symlink => self.links.push((path.clone(), inside(&path.with_file_name("").join(target)))),
            EntryType::Link => self.links.push((path, inside(&target))),
            _ => {}
        }
        Ok(())
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.files += 1;
        if self.bytes > MAX_BYTES || self.files > MAX_FILES { Err(too_large()) } else { Ok(()) }
    }

    fn write(&self, path: &Path, content: &mut dyn Read) -> io::Result<()> {
        fs::create_dir_all(self.folder.join(path.with_file_name("")))?;
        io::copy(content, &mut File::create(self.folder.join(path))?).map(drop)
    }

    /// Puts a copy of its target in place of each link. A link waits for the links that its target is or holds.
    fn copy_links(mut self) -> Result<Vec<Error>> {
        let mut waiting = std::mem::take(&mut self.links);
        for _ in 0..MAX_LINK_DEPTH {
            let (ready, rest): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|(path, target)| {
                let target = target.as_ref().map(|target| self.folder.join(target));
                let path = self.folder.join(path);
                !path.exists() && target.is_some_and(|target| target.exists() && !path.starts_with(target))
            });
            waiting = rest;
            let holders: HashSet<_> = ready.iter().flat_map(|(path, _)| path.ancestors()).collect();
            for (path, target) in &ready {
                match target.as_deref().filter(|target| !holders.contains(target)) {
                    Some(target) => self.copy(&self.folder.join(target), path)?,
                    None => waiting.push((path.clone(), target.clone())),
                }
            }
        }
        let warn = |(path, _): (PathBuf, _)| {
            Error::project(format!("its link `{}` is left out: it leads to no other part of it", path.display()))
        };
        Ok(waiting.into_iter().map(warn).collect())
    }

    fn copy(&mut self, from: &Path, to: &Path) -> Result<()> {
        for entry in WalkDir::new(from) {
            let entry = entry.map_err(|error| unreadable(error.into()))?;
            if entry.file_type().is_file() {
                let mut file = File::open(entry.path()).map_err(unreadable)?;
                self.spend(file.metadata().map_err(unreadable)?.len())?;
                let below = entry.path().strip_prefix(from).into_iter().flat_map(Path::components);
                self.write(&to.components().chain(below).collect::<PathBuf>(), &mut file).map_err(unreadable)?;
            }
        }
        Ok(())
    }
}

/// The path without `..`, unless it leaves the folder that it is relative to.
fn inside(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}
