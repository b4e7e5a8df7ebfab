//! Hands files over to a user's path or URL. They are drafted on the local disk, so nothing arrives before all is written.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutPayload};
use tempfile::TempDir;

use super::backend::Request;
use super::{Entry, Janitor, Place, bucket, write};
use crate::{Error, Result};

/// A bucket cannot rename a folder, so a file of this name is in the folder for as long as its files are arriving.
const INCOMPLETE: &str = "_INCOMPLETE";
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const FILES_AT_ONCE: usize = 8;

/// What may happen to what is at the destination already.
#[derive(Clone, Copy)]
pub enum Existing {
    Keep,
    /// A file is replaced. So is a folder, if the test accepts the name of every file in it.
    Replace(fn(&str) -> bool),
}

/// A file or a folder on its way. Dropping it leaves the destination as it was.
pub struct Delivery {
    place: Place,
    is_folder: bool,
    existing: Existing,
    drafts: TempDir,
    /// Local drafts have none, since for a moment they hold the files that are being replaced.
    _janitor: Option<Janitor>,
}

impl Delivery {
    /// Fails at once if the destination is taken, or is in the lake, whose settings it is reached with.
    pub async fn begin(lake: &Place, destination: &str, is_folder: bool, existing: Existing) -> Result<Self> {
        let shared = &lake.store.shared;
        let place = match bucket::split_url(destination)? {
            Some((bucket, key)) => Place::in_bucket(shared, &bucket, key, None)?,
            None => Place::local(shared, Path::new(destination))?,
        };
        if place.store.bucket == lake.store.bucket && place.path.prefix_matches(&lake.path) {
            return Err(Error::project(format!("`{place}` is in the lake")).with_hint("choose a place outside it"));
        }
        place.replaced(is_folder, existing).await?;
        // A rename stays within one file system.
        let near = if place.is_remote() { std::env::temp_dir() } else { place.on_disk()?.with_file_name("") };
        let drafts = fs::create_dir_all(&near).and_then(|()| TempDir::with_prefix_in(".incx-draft-", &near));
        let drafts = drafts.map_err(|error| place.failed("write", &error))?;
        let _janitor = place.is_remote().then(|| Janitor::of(drafts.path()));
        Ok(Self { place, is_folder, existing, drafts, _janitor })
    }

    /// Where the caller makes the file or the folder.
    pub fn draft(&self) -> PathBuf {
        self.drafts.path().join("new")
    }

    pub fn failed(&self, error: &io::Error) -> Error {
        Error::storage(format!("cannot write `{}`: {error}", self.place))
    }

    pub async fn finish(self) -> Result<()> {
        let replaced = self.place.replaced(self.is_folder, self.existing).await?;
        let drafted = match self.is_folder {
            true => Place::local(&self.place.store.shared, &self.draft())?.list().await?,
            false => Vec::new(),
        };
        match (self.place.is_remote(), self.is_folder) {
            (true, true) => self.upload_folder(drafted, replaced).await,
            (true, false) => self.place.upload_file(self.draft()).await,
            (false, _) => {
                let (target, files) =
                    (self.place.on_disk()?, drafted.iter().map(|file| self.draft().join(&file.relative)));
                write::sync(files.chain((!self.is_folder).then(|| self.draft())).collect()).await?;
                self.rename(&target, !replaced.is_empty()).map_err(|error| self.failed(&error))?;
                write::sync(write::folders_to_sync(&target)).await
            }
        }
    }

    fn rename(&self, target: &Path, holds_files: bool) -> io::Result<()> {
        if !self.is_folder && matches!(self.existing, Existing::Keep) {
            return tempfile::TempPath::try_from_path(self.draft())?
                .persist_noclobber(target)
                .map_err(|failure| failure.error);
        }
        if !holds_files {
            return fs::rename(self.draft(), target);
        }
        let old = self.drafts.path().join("old");
        fs::rename(target, &old)?;
        fs::rename(self.draft(), target).or_else(|error| fs::rename(&old, target).and(Err(error)))
    }

    async fn upload_folder(&self, drafted: Vec<Entry>, replaced: Vec<Entry>) -> Result<()> {
        let mark = self.place.child(INCOMPLETE);
        mark.put_unsynced("incx has not finished writing this folder\n".into()).await?;
        let old: Vec<_> =
            replaced.into_iter().filter(|file| file.relative != INCOMPLETE).map(|file| file.place).collect();
        let deletes = stream::iter(old).map(|place| async move { place.delete().await });
        deletes.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        let pair = |file: Entry| Ok((self.place.below(&file.relative)?, self.draft().join(&file.relative)));
        let pairs = drafted.into_iter().map(pair).collect::<Result<Vec<_>>>()?;
        let uploads = stream::iter(pairs.clone()).map(|(place, file)| async move { place.upload_file(file).await });
        if let Err(error) = uploads.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await {
            // The mark stays, as an upload that was given up may still land.
            for (place, _) in pairs {
                if place.delete().await.is_err() {
                    break;
                }
            }
            return Err(error);
        }
        mark.delete().await
    }
}

impl Place {
    /// The files of a folder that a delivery would replace, or why it must not be made.
    async fn replaced(&self, is_folder: bool, existing: Existing) -> Result<Vec<Entry>> {
        let taken = |what: &str, hint: &str| Err(Error::project(format!("`{self}` {what}")).with_hint(hint));
        let (elsewhere, overwrite) =
            ("choose another destination", "choose another destination, or give `--overwrite`");
        if !self.is_remote()
            && fs::metadata(self.on_disk()?)
                .is_ok_and(|found| if is_folder { !found.is_dir() } else { !found.is_file() })
        {
            return taken(if is_folder { "is not a folder" } else { "is not a plain file" }, elsewhere);
        }
        if !is_folder {
            let is_refused = matches!(existing, Existing::Keep) && self.exists().await?;
            return if is_refused { taken("exists", overwrite) } else { Ok(Vec::new()) };
        }
        let files = self.list().await?;
        let Existing::Replace(is_ours) = existing else {
            return if files.is_empty() { Ok(files) } else { taken("is not empty", overwrite) };
        };
        match files.iter().find(|file| file.relative != INCOMPLETE && !is_ours(&file.place.name())) {
            Some(file) => {
                taken(&format!("is not replaced, as it holds `{}`, which is no export", file.relative), elsewhere)
            }
            None => Ok(files),
        }
    }

    /// Uploads a local file, with one part in memory at a time.
    async fn upload_file(&self, path: PathBuf) -> Result<()> {
        let (store, failed) = (&self.store, |error: object_store::Error| self.failed("write", &error));
        let unreadable = |error: io::Error| Error::storage(format!("cannot read `{}`: {error}", path.display()));
        let file = File::open(&path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let next_part = || {
            let mut part = Vec::new();
            (&file).take(part_bytes).read_to_end(&mut part).map(|_| PutPayload::from(part)).map_err(unreadable)
        };
        if size <= part_bytes {
            return self.put_unsynced(next_part()?).await;
        }
        let mut upload = store.call(Request::Write, store.files.put_multipart(&self.path)).await.map_err(failed)?;
        let send = async {
            for _ in 0..size.div_ceil(part_bytes) {
                store.call(Request::Write, upload.put_part(next_part()?)).await.map_err(failed)?;
            }
            store.call(Request::Write, upload.complete()).await.map(drop).map_err(failed)
        };
        let outcome = send.await;
        if outcome.is_err() {
            store.call(Request::Delete, upload.abort()).await.ok();
        }
        outcome
    }
}
