//! No reader, and no crash, ever sees a part of a file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path as StorePath;
use object_store::{ObjectStoreExt, PutMode, PutPayload};
use uuid::Uuid;

use super::Place;
use super::backend::Request;
use super::failure::{failure_on_disk, is_absent};
use crate::{Error, Result};

/// A multipart upload takes two more round trips, which only a large file repays.
const MULTIPART_BYTES: usize = 32 << 20;
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 8;
const CREATE_ATTEMPTS: u32 = 3;
const CREATE_PAUSE: Duration = Duration::from_millis(50);
const PROBE: &str = "_incx/conditional_write_probe";

/// The outcome of a write that must not replace a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Created {
    Yes,
    AlreadyExists,
}

impl Place {
    /// Writes a file whose loss in a crash does no harm.
    pub async fn put_unsynced(&self, bytes: PutPayload) -> Result<()> {
        let written = match self.is_remote() && bytes.content_length() > MULTIPART_BYTES {
            true => self.put_in_parts(bytes.into()).boxed().await,
            false => self.store.call(Request::Write, self.store.files.put(&self.path, bytes)).await.map(drop),
        };
        written.map_err(|error| match self.is_remote() {
            true => self.failed("write", &error),
            false => failure_on_disk(&error).context(format!("cannot write `{self}`")),
        })
    }

    pub async fn put(&self, bytes: PutPayload) -> Result<()> {
        if self.is_remote() {
            return self.upload(bytes).boxed().await;
        }
        let file = self.on_disk()?;
        let folders = folders_to_sync(&file);
        self.put_unsynced(bytes).await?;
        sync([vec![file], folders].concat()).await
    }

    async fn upload(&self, bytes: PutPayload) -> Result<()> {
        let cached = self.cached();
        let kept = OptionFuture::from(cached.as_ref().map(|cached| cached.keep(0, bytes.clone())));
        // A commit will follow, so the check that it needs is made now, when it adds no round trip.
        let (_, checked, written) = futures::join!(kept, self.check_exclusive(), self.put_unsynced(bytes));
        written.and(checked)
    }

    async fn put_in_parts(&self, bytes: Bytes) -> object_store::Result<()> {
        let store = &self.store;
        let mut upload = store.call(Request::Write, store.files.put_multipart(&self.path)).await?;
        let part = |start: usize| bytes.slice(start..bytes.len().min(start + PART_BYTES)).into();
        let parts = (0..bytes.len()).step_by(PART_BYTES).map(|start| upload.put_part(part(start)));
        let parts: Vec<_> = parts.map(|part| store.call(Request::Write, part)).collect();
        let mut outcome = stream::iter(parts).buffer_unordered(PARTS_AT_ONCE).try_collect().await;
        if outcome.is_ok() {
            outcome = store.call(Request::Write, upload.complete()).await.map(drop);
        }
        if outcome.is_err() && store.call(Request::Delete, upload.abort()).await.is_err() {
            tracing::debug!("left the parts of `{self}` behind");
        }
        outcome
    }

    /// Writes the file unless it exists. The bytes must hold a unique id.
    ///
    /// A write can land and still be reported as failed, or as refused when the client repeats it. So after anything
    /// but a plain success, only the stored bytes tell whose the file is.
    pub(crate) async fn create(&self, bytes: Bytes) -> Result<Created> {
        if self.is_remote() {
            self.check_exclusive().boxed().await?;
        }
        let mut attempt = 1;
        loop {
            let failure = match self.try_create(bytes.clone().into()).await {
                Ok(Created::Yes) => return Ok(Created::Yes),
                Ok(Created::AlreadyExists) => None,
                Err(error) => Some(error),
            };
            let failure = match self.get_if_exists().await {
                Ok(Some(stored)) if stored == bytes => return self.sync_folders().await.map(|()| Created::Yes),
                Ok(Some(_)) => return Ok(Created::AlreadyExists),
                // S3 also refuses a write while a rival's is in flight, and that one may come to nothing.
                Ok(None) => failure.unwrap_or_else(|| Error::storage(format!("others kept writing `{self}` at once"))),
                Err(unreadable) => failure.unwrap_or(unreadable).context("the commit may or may not have been made"),
            };
            if attempt == CREATE_ATTEMPTS {
                return Err(failure);
            }
            tokio::time::sleep(CREATE_PAUSE * (attempt - 1)).await;
            attempt += 1;
        }
    }

    async fn try_create(&self, bytes: PutPayload) -> Result<Created> {
        if self.is_remote() {
            return self.put_if_absent(bytes).boxed().await;
        }
        let staged = StorePath::parse(format!("{}.{}.staged", self.path, Uuid::new_v4()));
        let staged = self.at(staged.map_err(|error| self.failed("write", &error))?);
        let folders = folders_to_sync(&self.on_disk()?);
        staged.put_unsynced(bytes).await?;
        let linked = async {
            sync(vec![staged.on_disk()?]).await?;
            let created = self.created(self.store.files.copy_if_not_exists(&staged.path, &self.path).await)?;
            if created == Created::Yes {
                sync(folders).await?;
            }
            Ok(created)
        };
        let outcome = linked.await;
        staged.discard().await;
        outcome
    }

    /// Makes a link durable.
    pub(crate) async fn sync_folders(&self) -> Result<()> {
        if self.is_remote() {
            return Ok(());
        }
        sync(folders_between(&self.on_disk()?, &self.at(self.store.root.clone()).on_disk()?)).await
    }

    async fn put_if_absent(&self, bytes: PutPayload) -> Result<Created> {
        let put = self.store.files.put_opts(&self.path, bytes, PutMode::Create.into());
        self.created(self.store.call(Request::Write, put).await.map(drop))
    }

    fn created(&self, outcome: object_store::Result<()>) -> Result<Created> {
        match outcome {
            Ok(()) => Ok(Created::Yes),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(Created::AlreadyExists),
            Err(error) => Err(self.failed("write", &error)),
        }
    }

    /// Fails unless the bucket refuses a second create of one name. Otherwise racing writers would silently overwrite
    /// each other's commits.
    async fn check_exclusive(&self) -> Result<()> {
        let check = || async {
            let lake = self.at(self.store.root.clone());
            for _ in 0..2 {
                if lake.join(PROBE).put_if_absent(Bytes::from_static(b"incx\n").into()).await? != Created::Yes {
                    return Ok(());
                }
            }
            Err(Error::storage(format!("the store of `{lake}` ignores conditional writes, so commits could be lost"))
                .with_hint(super::failure::NEEDS_CONDITIONAL_WRITES))
        };
        self.store.is_exclusive.get_or_try_init(check).await.copied()
    }

    /// Gives a local file this second name. False if the file system refuses, as it does across devices.
    pub(crate) async fn link_to(&self, original: &Self) -> Result<bool> {
        let (Some(link), Some(original)) = (self.local_path(), original.local_path()) else { return Ok(false) };
        let make =
            move || link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::hard_link(original, link));
        Ok(tokio::task::spawn_blocking(make).await?.is_ok())
    }

    /// Removes the file. One that is absent counts as removed.
    pub async fn delete(&self) -> Result<()> {
        if self.is_remote() {
            OptionFuture::from(self.cached().map(|cached| cached.forget())).await;
            return match self.store.call(Request::Delete, self.store.files.delete(&self.path)).await {
                Err(error) if !is_absent(&error) => Err(self.failed("delete", &error)),
                _ => Ok(()),
            };
        }
        match tokio::fs::remove_file(self.on_disk()?).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(self.failed("delete", &error)),
            _ => Ok(()),
        }
    }

    /// Removes a local folder that holds nothing. A bucket has no such thing.
    pub(crate) async fn discard_if_empty(&self) {
        if let (false, Ok(folder)) = (self.is_remote(), self.on_disk()) {
            tokio::fs::remove_dir(folder).await.ok();
        }
    }

    /// Removes a file that nothing refers to. If that fails, the file only takes up space.
    pub async fn discard(&self) {
        if let Err(error) = self.delete().await {
            tracing::debug!("left a file behind: {error}");
        }
    }
}

/// The folders whose entries change when `file` is written: its own, and the parent of each that must be made.
pub fn folders_to_sync(file: &Path) -> Vec<PathBuf> {
    folders_between(file, file.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(file))
}

/// The folders that hold `file`, up to and including `top`.
fn folders_between(file: &Path, top: &Path) -> Vec<PathBuf> {
    // Windows cannot open a folder, and journals its entries.
    if cfg!(windows) {
        return Vec::new();
    }
    file.ancestors().skip(1).take_while(|folder| folder.starts_with(top)).map(Path::to_owned).collect()
}

/// `object_store` never syncs local files, so we do.
pub async fn sync(paths: Vec<PathBuf>) -> Result<()> {
    let sync_all = move || {
        paths.iter().try_for_each(|path| {
            let synced = File::options().read(true).write(cfg!(windows)).open(path).and_then(|file| file.sync_all());
            synced.map_err(|error| failure_on_disk(&error).context(format!("cannot sync `{}`", path.display())))
        })
    };
    tokio::task::spawn_blocking(sync_all).await?
}
