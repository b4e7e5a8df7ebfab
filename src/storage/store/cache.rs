//! Local copies of a remote lake's immutable files, which any number of processes may share with no lock.
//!
//! Each file has a folder of extents, named `<start>-<end>`. An extent is synced before it gets its name and never
//! changes, so it is either right or absent. Any failure here is a miss.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use object_store::PutPayload;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use super::Place;
use super::backend::Shared;
use crate::{Error, Result};

const DEFAULT_MEGABYTES: u64 = 5_000;
/// The extensions of data files, deletion vectors and index runs. Their names are unique, and they are never rewritten.
const IMMUTABLE: [&str; 3] = ["parquet", "bin", "keys"];
/// Sizes are rounded up to this, which also bounds the number of extents.
const UNIT_BYTES: u64 = 64 << 10;
/// A file that gains a byte for each unit added since the last sweep, so that a run need not measure the cache.
const LEDGER: &str = "added";

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    limit_units: u64,
}

/// One file's share of the cache.
#[derive(Clone)]
pub struct Cached {
    cache: Cache,
    folder: PathBuf,
}

impl Place {
    pub(super) fn cached(&self) -> Option<Cached> {
        let is_immutable = self.path.extension().is_some_and(|extension| IMMUTABLE.contains(&extension));
        Some(self.store.cache.as_ref().filter(|_| is_immutable)?.file(&self.to_string()))
    }
}

impl Cache {
    /// The cache, or `None` if it is turned off, or there is no home folder for it.
    pub fn of(shared: &Shared) -> Result<Option<Self>> {
        let env = shared.env();
        let megabytes = env.get("INCX_CACHE_MB").map_or(Ok(DEFAULT_MEGABYTES), |megabytes| megabytes.parse());
        let megabytes = megabytes.map_err(|_| Error::project("INCX_CACHE_MB must be a whole number"))?;
        let of_user = env
            .get("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(env.get("HOME")?).join(".cache")));
        let folder = env.get("INCX_CACHE_DIR").map(PathBuf::from).or_else(|| Some(of_user?.join("incx")));
        let limit_units = megabytes.saturating_mul(1_000_000) / UNIT_BYTES;
        // Sweeps remove files, so they are given a folder that nothing else uses.
        Ok(folder.filter(|_| megabytes > 0).map(|folder| Self { folder: folder.join("lake-extents"), limit_units }))
    }

    fn file(&self, url: &str) -> Cached {
        Cached { cache: self.clone(), folder: self.folder.join(format!("{:032x}", xxh3_128(url.as_bytes()))) }
    }

    /// What a sweep leaves free, and so what may be added before the next.
    fn headroom(&self) -> u64 {
        self.limit_units / 8
    }

    fn account(&self, units: u64) -> io::Result<()> {
        let path = self.folder.join(LEDGER);
        let mut ledger = File::options().create(true).append(true).open(&path)?;
        ledger.write_all(&vec![b'.'; units as usize])?;
        if ledger.metadata()?.len() > self.headroom() {
            File::create(path)?;
            self.sweep();
        }
        Ok(())
    }

    /// Keeps the most recently used extents.
    fn sweep(&self) {
        let found = WalkDir::new(&self.folder).min_depth(2).max_depth(2).into_iter().flatten().filter_map(|extent| {
            let metadata = extent.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().div_ceil(UNIT_BYTES), extent.into_path()))
        });
        let mut extents: Vec<_> = found.collect();
        extents.sort_unstable();
        let mut total = 0;
        for (_, units, path) in extents.iter().rev() {
            total += units.max(&1);
            // Another process may be sweeping too, and a folder goes only once it is empty.
            if total > self.limit_units - self.headroom() && fs::remove_file(path).is_ok() {
                path.parent().map(fs::remove_dir);
            }
        }
    }
}

impl Cached {
    /// The bytes of each range that one extent holds.
    pub async fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Option<Bytes>>> {
        let folder = self.folder.clone();
        Ok(spawn_blocking(move || read(&folder, &ranges)).await?)
    }

    pub async fn keep(&self, start: u64, bytes: PutPayload) {
        let cached = self.clone();
        if let Ok(Err(error)) = spawn_blocking(move || cached.write(start, &bytes)).await {
            tracing::debug!("cannot write to the cache: {error}");
        }
    }

    pub async fn forget(self) {
        tokio::fs::remove_dir_all(self.folder).await.ok();
    }

    fn write(&self, start: u64, bytes: &PutPayload) -> io::Result<()> {
        let size = bytes.content_length() as u64;
        let units = size.div_ceil(UNIT_BYTES);
        if units == 0 || units > self.cache.limit_units / 2 {
            return Ok(());
        }
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.folder)?;
        let mut draft = NamedTempFile::new_in(&self.folder)?;
        bytes.iter().try_for_each(|chunk| draft.write_all(chunk))?;
        draft.as_file().sync_data()?;
        draft.as_file().set_modified(SystemTime::now())?;
        draft.persist(self.folder.join(format!("{start}-{}", start + size)))?;
        self.cache.account(units)
    }
}

fn read(folder: &Path, ranges: &[Range<u64>]) -> Vec<Option<Bytes>> {
    let extent = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (start, end) = name.to_str()?.split_once('-')?;
        Some((start.parse::<u64>().ok()?..end.parse().ok()?, entry.path(), None))
    };
    let mut extents: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(extent).collect();
    let read_one = |range: &Range<u64>| {
        let (held, path, opened) =
            extents.iter_mut().find(|(held, ..)| held.start <= range.start && range.end <= held.end)?;
        let mut file: &File = match opened {
            Some(file) => file,
            None => opened.insert(open_and_touch(path).ok()?),
        };
        let size = range.end - range.start;
        let mut bytes = Vec::with_capacity(size as usize);
        file.seek(SeekFrom::Start(range.start - held.start)).ok()?;
        (file.take(size).read_to_end(&mut bytes).ok()? as u64 == size).then(|| bytes.into())
    };
    ranges.iter().map(read_one).collect()
}

fn open_and_touch(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).open(path)?;
    file.set_modified(SystemTime::now()).map(|()| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_range_within_a_whole_extent_is_a_hit() {
        let folder = tempfile::tempdir().unwrap();
        let file = Cache { folder: folder.path().to_owned(), limit_units: 100 }.file("a");
        file.write(10, &"abcdef".into()).unwrap();
        assert_eq!(
            read(&file.folder, &[11..13, 9..12, 15..17, 10..16]),
            [Some("bc".into()), None, None, Some("abcdef".into())]
        );
        fs::write(file.folder.join("10-16"), "abc").unwrap();
        assert_eq!(read(&file.folder, &[12..14, 10..16]), [None, None]);
    }

    #[test]
    fn the_limit_holds_and_what_is_in_use_stays() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().to_owned(), limit_units: 16 };
        let has = |number: u32| read(&cache.file(&number.to_string()).folder, &[0..1, 1..2])[0].is_some();
        for number in 0..40 {
            cache.file(&number.to_string()).write(0, &vec![1; UNIT_BYTES as usize].into()).unwrap();
            assert!(has(0) && has(number));
            assert!(fs::read_dir(folder.path()).unwrap().count() <= 16 + 1);
        }
        assert!(has(30) && !has(1));
    }
}
