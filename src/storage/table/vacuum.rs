//! Removes every file of a table that no retained version, clone or write in flight needs.
//!
//! The folder is listed first, and a commit is made before a file that no commit names is removed. Whoever wrote such
//! a file started from an earlier version, and so can no longer publish it. No clock has to be right for that.

use std::collections::HashSet;
use std::time::Duration;

use super::expiry::{Expiry, ago, delete_all};
use super::{Folder, Publish, Snapshot, log, pins, retry};
use crate::format::Version;
use crate::store::{Entry, Place};
use crate::{Result, Tuning};

/// What a vacuum removed, or would remove.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vacuumed {
    /// Versions that can no longer be read.
    pub versions: u64,
    /// The files, by their paths in the table's folder.
    pub files: Vec<String>,
    /// Their size.
    pub bytes: u64,
}

#[derive(Default)]
struct Garbage {
    files: Vec<Entry>,
    /// Whether any of them could be a slow writer's.
    has_drafts: bool,
    spent_pins: Vec<Place>,
}

impl Folder {
    /// A folder with no commit is left alone, since nothing could stop the writer of its files.
    pub async fn vacuum(&self, tuning: &Tuning, dry_run: bool) -> Result<Vacuumed> {
        self.check_writable()?;
        if !dry_run {
            self.lake.discard_held_back().await?;
        }
        retry(|_| async move {
            let listed = self.place().list().await?;
            let Some(table) = self.latest().await? else { return Ok(Publish::Done(Vacuumed::default())) };
            match table.vacuum(listed, tuning, dry_run).await {
                Ok(vacuumed) => Ok(Publish::Done(vacuumed)),
                Err(error) => table.unless_vacuumed(error).await,
            }
        })
        .await
    }
}

impl Snapshot {
    async fn vacuum(&self, listed: Vec<Entry>, tuning: &Tuning, dry_run: bool) -> Result<Vacuumed> {
        let retention = tuning.retention.unwrap_or(self.retention());
        let expiry = self.plan_expiry(retention, self.state.version, retention.is_zero()).await?;
        let floor = expiry.as_ref().map_or(self.state.oldest.version, |expiry| expiry.floor.version);
        let released = expiry.as_ref().map(|expiry| expiry.released.clone()).unwrap_or_default();
        let mut latest = self.clone();
        let mut garbage = self.garbage(listed, floor, &released, tuning.grace).await?;
        if !dry_run && (expiry.is_some() || garbage.has_drafts) {
            let after = self.fence(expiry.as_ref()).await?;
            garbage = after.garbage(garbage.files, after.state.oldest.version, &released, tuning.grace).await?;
            latest = after;
        }
        let Garbage { mut files, spent_pins, .. } = garbage;
        if !dry_run {
            latest.repair_delta_log(retention.is_zero()).await?;
            delete_all(files.iter().map(|file| file.place.clone()).collect()).await?;
            delete_all(spent_pins).await?;
            if expiry.is_some_and(|expiry| expiry.erases) {
                self.forget_sources().await?;
            }
            // On a full disk, there was no room for these before.
            futures::join!(latest.heal_delta_log(), self.folder.lake.fill_reserve(&latest.state));
        }
        files.sort_by(|a, b| a.relative.cmp(&b.relative));
        let (versions, bytes) = (floor.0 - self.state.oldest.version.0, files.iter().map(|file| file.size).sum());
        Ok(Vacuumed { versions, bytes, files: files.into_iter().map(|file| file.relative).collect() })
    }

    /// Removes the statistics of source files, whose bounds may be values that were erased.
    async fn forget_sources(&self) -> Result<()> {
        let is_of_source =
            |name: &str| name.strip_suffix(".json").is_some_and(|hash| u128::from_str_radix(hash, 16).is_ok());
        let files = self.folder.lake.shared.cache.list().await?.into_iter();
        delete_all(files.filter(|file| is_of_source(&file.relative)).map(|file| file.place).collect()).await
    }

    /// A later version of the table, in which the expiry has taken place.
    async fn fence(&self, expiry: Option<&Expiry>) -> Result<Self> {
        retry(|attempt| async move {
            let table = if attempt.races_lost == 0 { self.clone() } else { self.folder.existing().await? };
            if expiry.is_some_and(|expiry| table.state.oldest.version >= expiry.floor.version) {
                return Ok(Publish::Done(table));
            }
            table.commit_vacuum(expiry).await
        })
        .await
    }

    /// Those of `files` that can go once `floor` is the oldest version. Files that a commit is known to have named
    /// need no grace.
    async fn garbage(
        &self,
        files: Vec<Entry>,
        floor: Version,
        released: &HashSet<String>,
        grace: Duration,
    ) -> Result<Garbage> {
        let needed = self.needs_from(floor).await?;
        let pinned = pins::survey(&self.folder).await?;
        let (mut garbage, old) = (Garbage { spent_pins: pinned.spent, ..Garbage::default() }, ago(grace));
        for file in files {
            let path = &file.relative;
            let Some((folder, name)) = path.rsplit_once('/') else { continue };
            let is_garbage = match (folder, log::version_of(name)) {
                (log::ENTRIES | log::CHECKPOINTS, Some(version)) => version < floor,
                _ if name.ends_with(".json") || needed.contains(path) || pinned.needed.contains(path) => false,
                _ if released.contains(path) || pinned.named.contains(path) => true,
                ("data" | "_incx" | "_incx/index" | log::ENTRIES | log::CHECKPOINTS | pins::PINS, _) => {
                    garbage.has_drafts |= file.modified <= old;
                    file.modified <= old
                }
                _ => false,
            };
            garbage.files.extend(is_garbage.then_some(file));
        }
        Ok(garbage)
    }
}
