//! A read-only Delta Lake log beside ours, through which other engines read a table's files in place.
//!
//! Delta's version N is our version N. Its files follow from our states alone and are written after our commit, so it
//! does not matter who writes one, how often, or how late. A writer that does not find the previous version whole
//! writes a checkpoint first, which makes readers pass over whatever is missing before it.

mod actions;
mod checkpoint;
mod listing;
mod statistics;

use futures::FutureExt;
use futures::future::BoxFuture;

use self::actions::Mirrored;
use self::listing::Kind;
pub(super) use self::listing::Listing;
use super::{Folder, Snapshot, log};
use crate::format::{TableState, Version};
use crate::{Error, Result};

/// Why a version has no Delta log.
enum Unmirrored {
    /// It is no table, or the log is switched off.
    Unwanted,
    Inexpressible(String),
}

impl Folder {
    /// Lists the log while a commit is being made, which saves a round trip. A log that is to go is listed afterwards,
    /// so that nothing written meanwhile is missed.
    pub(super) async fn list_delta_log_ahead(&self, staged: &TableState) -> Option<Listing> {
        self.mirrored(staged).ok()?;
        self.list_delta_log().await.ok()
    }

    async fn list_delta_log(&self) -> Result<Listing> {
        Listing::of(self.place()).await
    }

    fn mirrored<'a>(&'a self, state: &'a TableState) -> Result<Mirrored<'a>, Unmirrored> {
        let schema = state.schema().filter(|schema| self.lake.has_delta_logs && !schema.columns.is_empty());
        Mirrored::new(self, state, schema.ok_or(Unmirrored::Unwanted)?).map_err(Unmirrored::Inexpressible)
    }
}

impl Snapshot {
    /// Follows the commit that made this version from `before`. A failure is said, and the next commit makes up for it.
    pub(super) async fn mirror_commit(&self, before: &TableState, listed: Option<Listing>) {
        if let Err(Unmirrored::Inexpressible(cause)) = self.folder.mirrored(&self.state)
            && !matches!(self.folder.mirrored(before), Err(Unmirrored::Inexpressible(same)) if same == cause)
        {
            tracing::warn!("`{}` has no Delta log, so other engines cannot read it: {cause}", self.folder.name());
        }
        self.warn_if_behind(self.mirror(Some(before), listed).boxed().await);
    }

    /// Makes up for an earlier failure, when there is nothing to commit.
    pub(super) async fn heal_delta_log(&self) {
        self.warn_if_behind(self.mirror(None, None).boxed().await);
    }

    /// Makes sure that Delta readers need no file of an earlier version, if need be by removing their log.
    pub(super) async fn release_delta_log(&self) -> Result<()> {
        let Err(error) = self.mirror(None, None).boxed().await else { return Ok(()) };
        self.warn_if_behind(Err(error));
        self.folder.list_delta_log().await?.remove_up_to(self.state.version).await
    }

    /// Like [`Self::release_delta_log`], but also replaces a log that is damaged. After a purge, no version that has
    /// expired stays in it, since its statistics hold values.
    pub(super) async fn repair_delta_log(&self, is_purge: bool) -> Result<()> {
        if !self.delta_log_problems().await?.is_empty() {
            self.folder.list_delta_log().await?.remove_up_to(self.state.version).await?;
        }
        self.release_delta_log().await?;
        if !is_purge {
            return Ok(());
        }
        let listed = self.folder.list_delta_log().await?;
        let (Ok(now), true) = (self.folder.mirrored(&self.state), listed.has_version_before(self.state.oldest.version))
        else {
            return Ok(());
        };
        match self.write_delta_checkpoint(&now, &listed).await {
            Ok(()) => futures::try_join!(listed.prune(self.state.version), self.yield_if_overtaken()).map(drop),
            Err(_) => self.folder.list_delta_log().await?.remove_up_to(self.state.version).await,
        }
    }

    /// The files of the Delta log that are torn. A log that is only behind is sound.
    pub async fn delta_log_problems(&self) -> Result<Vec<Error>> {
        let torn = self.folder.list_delta_log().await?.torn().await?;
        let problem = |place| Error::damaged(format!("`{place}` is damaged; `incx vacuum` writes the Delta log again"));
        Ok(torn.iter().map(problem).collect())
    }

    fn warn_if_behind(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let (name, version, cause) = (self.folder.name(), self.state.version, error.message());
            tracing::warn!("`{name}` is at version {version}, but its Delta log is not, until the next build: {cause}");
        }
    }

    async fn mirror(&self, before: Option<&TableState>, listed: Option<Listing>) -> Result<()> {
        let (table, version) = (self.folder.place(), self.state.version);
        if version.0 == 0 {
            return Ok(());
        }
        let mut listed = match listed {
            Some(listed) => listed,
            None => self.folder.list_delta_log().await?,
        };
        if listed.last() > version {
            // Racing writers' versions stay. Any past the end of our log are of a table that was deleted by hand.
            listed.remove_after(log::last_after(table, version).await?).await?;
        }
        let Ok(now) = self.folder.mirrored(&self.state) else { return listed.remove_up_to(version).await };
        let (previous, mut read) = (Version(version.0 - 1), None);
        let before = match before {
            None if listed.is_whole_at(version) => return Ok(()),
            None if previous >= self.state.oldest.version => {
                Some(&*read.insert(self.state_at(previous).boxed().await?))
            }
            known => known,
        };
        let before = before.and_then(|before| self.folder.mirrored(before).ok());
        let is_continued = before.is_some() && listed.is_whole_at(previous);
        // One that is there already may be of a commit that was undone by hand.
        let is_renewed = listed.checkpoint_by(version) == Some(version);
        let needs_checkpoint = !is_continued || is_renewed || log::checkpoint_due_by(version) == version;
        if needs_checkpoint {
            self.write_delta_checkpoint(&now, &listed).await?;
        }
        listed.place(Kind::Entry, version).put_unsynced(now.entry(before.as_ref()).into()).await?;
        if !needs_checkpoint {
            return Ok(());
        }
        // Readers that are under way may still want the last checkpoint.
        let kept = listed.checkpoint_by(previous).filter(|_| before.is_some()).unwrap_or(version);
        futures::try_join!(listed.prune(kept), self.yield_if_overtaken()).map(drop)
    }

    async fn write_delta_checkpoint(&self, now: &Mirrored<'_>, listed: &Listing) -> Result<()> {
        let (actions, version) = (now.all_actions(), self.state.version);
        listed.place(Kind::Checkpoint, version).put_unsynced(checkpoint::encode(&actions)?.into()).await?;
        listed.point_at(version, actions.len()).await
    }

    /// A checkpoint that comes late would take the pointer back, or bring back a log that a drop has removed.
    async fn yield_if_overtaken(&self) -> Result<()> {
        if log::last_after(self.folder.place(), self.state.version).await? == self.state.version {
            return Ok(());
        }
        let (latest, listed) = (self.folder.existing().boxed().await?, self.folder.list_delta_log().await?);
        match self.folder.mirrored(&latest.state) {
            Ok(_) if listed.checkpoint_by(Version(u64::MAX)) <= Some(self.state.version) => Ok(()),
            Ok(now) => {
                latest.write_delta_checkpoint(&now, &listed).await?;
                latest.yield_again().await
            }
            Err(_) => listed.remove_up_to(latest.state.version).await,
        }
    }

    fn yield_again(&self) -> BoxFuture<'_, Result<()>> {
        self.yield_if_overtaken().boxed()
    }
}
