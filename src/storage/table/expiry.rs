//! Giving up old versions. The new oldest version is committed before anything is removed, so a restore that races
//! with it either comes first and is seen, or loses and finds its version gone.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};

use super::folder::REQUESTS_AT_ONCE;
use super::{Publish, Snapshot, Transaction, log, pins};
use crate::Result;
use crate::format::{Commit, Oldest, Operation, TableState, Version};
use crate::store::Place;

const DEFAULT_RETENTION: Duration = Duration::from_hours(7 * 24);
/// The most versions that one build expires.
const VERSIONS_PER_BUILD: u64 = 40;
/// A build waits this fraction of the retention longer, so that frequent builds expire many versions at a time.
const SLACK: u32 = 16;

/// Versions that are past their retention.
pub(super) struct Expiry {
    /// The version that becomes the oldest.
    pub floor: TableState,
    superseded: Option<DateTime<Utc>>,
    /// The last version that was looked at.
    seen: Version,
    /// The paths that the expiring versions need, and `floor` does not.
    pub released: HashSet<String>,
    /// Whether a statement took values out of the table in one of those versions.
    pub erases: bool,
}

pub(super) fn ago(period: Duration) -> DateTime<Utc> {
    let time = TimeDelta::from_std(period).ok().and_then(|period| Utc::now().checked_sub_signed(period));
    time.unwrap_or(DateTime::<Utc>::MIN_UTC)
}

impl Snapshot {
    /// How long the table keeps a version after the next has replaced it.
    pub(super) fn retention(&self) -> Duration {
        self.state.retention_seconds.map_or(DEFAULT_RETENTION, Duration::from_secs)
    }

    /// A build's share of expiry. It makes no request unless versions are due, and gives way to any other writer.
    /// Gives the table after its commit, if it made one.
    pub async fn expire_some(&self) -> Result<Option<Self>> {
        let (retention, old) = (self.retention(), self.state.oldest);
        if old.superseded.is_none_or(|time| time > ago(retention + retention / SLACK)) {
            return Ok(None);
        }
        let last = self.state.version.min(Version(old.version.0 + VERSIONS_PER_BUILD));
        let Some(mut expiry) = self.plan_expiry(retention, last, false).await? else { return Ok(None) };
        let Publish::Done(after) = self.commit_vacuum(Some(&expiry)).await? else { return Ok(None) };

        let table = self.folder.place();
        for restore in &after.state.restores {
            let commit: Commit = log::read_sealed(log::entry(table, *restore)).await?;
            commit.paths().for_each(|path| _ = expiry.released.remove(path));
        }
        let pinned = pins::all_paths(&self.folder).await?;
        let is_free = |path: &&String| self.folder.owner(path).1 == *path && !pinned.contains(*path);
        let mut doomed: Vec<_> = expiry.released.iter().filter(is_free).map(|path| table.join(path)).collect();
        for version in (old.version.0..expiry.floor.version.0).map(Version) {
            doomed.push(log::entry(table, version));
            if version == old.version || version == log::checkpoint_due_by(version) {
                doomed.push(log::checkpoint(table, version));
            }
        }
        after.release_delta_log().await?;
        delete_all(doomed).await?;
        Ok(Some(after))
    }

    /// Reads the log no further than `last`. A purge does not keep what a statement has erased for a follower's sake.
    pub(super) async fn plan_expiry(
        &self,
        retention: Duration,
        last: Version,
        is_purge: bool,
    ) -> Result<Option<Expiry>> {
        let (table, cutoff) = (self.folder.place(), ago(retention));
        if self.state.oldest.superseded.is_none_or(|time| time > cutoff) {
            return Ok(None);
        }
        let mut floor = self.state_at(self.state.oldest.version).await?;
        let (mut released, mut superseded): (HashSet<_>, _) = (floor.paths().cloned().collect(), None);
        let erases = is_purge && self.has_erasure(last).await?;
        let followed = if erases { None } else { self.oldest_followed(floor.changed).await? };
        let mut commits = log::commits(&self.folder, floor.version.next(), last);
        while let Some(commit) = commits.try_next().await? {
            if followed.is_some_and(|read| commit.version > read && !commit.operation.is_upkeep()) {
                superseded = Some(commit.time);
                break;
            } else if commit.time <= cutoff {
                released.extend(commit.paths().cloned());
                log::advance(table, &mut floor, commit)?;
            } else if commit.operation != Operation::Vacuum {
                superseded = Some(commit.time);
                break;
            }
        }
        floor.paths().for_each(|path| _ = released.remove(path));
        Ok((floor.version > self.state.oldest.version).then_some(Expiry {
            floor,
            superseded,
            seen: last,
            released,
            erases,
        }))
    }

    async fn has_erasure(&self, last: Version) -> Result<bool> {
        use Operation::{Alter, Delete, Drop, Transaction, Update};
        let erases = |commit: Commit| matches!(commit.operation, Delete | Update | Alter | Drop | Transaction);
        let commits = log::commits(&self.folder, self.state.oldest.version.next(), last);
        commits.try_any(|commit| std::future::ready(erases(commit))).await
    }

    /// Also makes every write in flight lose its race, so that none can publish a file that is about to go.
    pub(super) async fn commit_vacuum(&self, expiry: Option<&Expiry>) -> Result<Publish> {
        let (table, mut oldest) = (self.folder.place(), None);
        if let Some(Expiry { floor, superseded, seen, .. }) = expiry {
            log::write_checkpoint(&self.folder, floor, true).await?;
            // A guess that is too early only makes a later build look again.
            let superseded = superseded.or((*seen < self.state.version).then_some(floor.time));
            oldest = Some(Oldest { version: floor.version, time: floor.time, superseded });
        }
        let transaction = Transaction::begin(self.folder.clone(), Some(self));
        let published = transaction.publish_as(Operation::Vacuum, |commit| commit.oldest = oldest).await?;
        if let (Publish::Done(after), Some(oldest)) = (&published, oldest)
            && oldest.version > log::checkpoint_due_by(after.state.version)
        {
            self.folder.lake.with_room((0, true), || log::point_at(table, oldest.version)).await?;
        }
        Ok(published)
    }
}

pub(super) async fn delete_all(places: Vec<Place>) -> Result<()> {
    let deletes = stream::iter(places).map(|place| async move { place.delete().await });
    deletes.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}
