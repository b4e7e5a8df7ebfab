//! Publishing. A table's commits that are to be published at once are a chain, and any number of chains are one step.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};

use super::delta_lake::Listing;
use super::{Folder, Lake, Publish, REQUESTS_AT_ONCE, Snapshot, joint, log};
use crate::format::{Commit, Operation, RelationName, TableState};
use crate::store::Created;
use crate::{Error, Result};

/// Commits that follow one another from a base. There may be none.
#[derive(Clone, Debug)]
pub struct Chain {
    /// It has the drafts of all the commits.
    pub(super) folder: Folder,
    pub(super) base: Arc<TableState>,
    pub(super) commits: Vec<Commit>,
    /// The table after them.
    pub(super) state: Arc<TableState>,
    /// Set when the commits only add rows, which do not depend on the table's. They can follow any other writer's.
    pub is_blind: bool,
    /// Set when compaction should follow.
    pub wants_compaction: bool,
}

/// One table after a step.
pub struct Published {
    pub table: Snapshot,
    /// The table before, if compaction should follow.
    pub compact_since: Option<Arc<TableState>>,
}

impl Chain {
    pub(super) fn new(folder: Folder, base: Arc<TableState>, commits: Vec<Commit>) -> Self {
        let mut state = base.clone();
        commits.iter().for_each(|commit| Arc::make_mut(&mut state).apply(commit.clone()));
        Self { folder, base, commits, state, is_blind: false, wants_compaction: false }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Publishes it by itself, in the lake that it was begun in.
    pub async fn publish(self) -> Result<Publish<Published>> {
        let lake = self.folder.lake.clone();
        Ok(lake.publish(vec![self]).await?.map(|mut published| published.remove(0)))
    }

    pub(super) fn published(&self) -> Published {
        let compact_since = (self.wants_compaction && self.base.version.0 > 0).then(|| self.base.clone());
        Published { table: Snapshot { folder: self.folder.clone(), state: self.state.clone() }, compact_since }
    }

    pub(super) fn frees_space(&self) -> bool {
        self.commits.iter().all(|commit| matches!(commit.operation, Operation::Drop | Operation::Vacuum))
    }

    /// Whether the chain's one commit became part of the table's history. Creating its entry does not prove that, since
    /// the number is free again once its version has expired.
    async fn lands(&self) -> Result<bool> {
        let (folder, table, commit) = (&self.folder, self.folder.place(), &self.commits[0]);
        if log::append(folder, commit, self.frees_space()).await? == Created::AlreadyExists {
            return joint::settle(folder, commit.version).boxed().await.map(|_| false);
        }
        let (last, ()) =
            futures::join!(log::last_after(table, commit.version), log::note_reached(table, commit.version));
        // The last entry never expires.
        if last.is_ok_and(|last| last == commit.version) {
            return Ok(true);
        }
        let latest =
            log::read(folder).await.map_err(|error| error.context("the commit was written, but not confirmed"))?;
        let Some(latest) = latest.filter(|latest| latest.oldest.version > commit.version) else {
            return Ok(true);
        };
        let landed = latest.descends_from(commit).ok_or_else(|| {
            let (version, name) = (commit.version, folder.name());
            Error::storage(format!("cannot tell whether version {version} of `{name}` was committed: it has expired"))
                .with_hint("look at the table before running again")
        })?;
        log::entry(table, commit.version).discard().await;
        Ok(landed)
    }

    /// Writes what follows from commits that have landed. None of it can fail them.
    async fn follow_up(self, listed: Option<Listing>) -> Published {
        let (published, folder) = (self.published(), &self.folder);
        let Some((last, earlier)) = self.commits.split_last() else {
            published.table.heal_delta_log().await;
            return published;
        };
        let mut before = self.base.clone();
        for commit in earlier {
            Arc::make_mut(&mut before).apply(commit.clone());
            log::checkpoint_if_due(folder, &before).await;
        }
        let notes = async {
            if last.joint.is_some() {
                log::note_reached(folder.place(), last.version).await;
            }
            if self.base.version.0 == 0 && !folder.drafts().is_empty() {
                folder.end_first_write().await;
            }
            if !self.frees_space() {
                folder.lake.fill_reserve(&self.state).await;
            }
        };
        futures::join!(
            notes,
            log::checkpoint_if_due(folder, &self.state),
            published.table.mirror_commit(&before, listed)
        );
        published
    }
}

impl Lake {
    /// Publishes all the chains or none, and gives their tables in order. After a lost race, their drafts are removed.
    pub async fn publish(&self, mut chains: Vec<Chain>) -> Result<Publish<Vec<Published>>> {
        for chain in &mut chains {
            chain.folder.check_writable()?;
            chain.folder.lake = self.clone();
        }
        let (mut changed, mut listed) = (chains.iter().filter(|chain| !chain.commits.is_empty()), None);
        let lost: Option<RelationName> = match (&self.stage, changed.next(), changed.next()) {
            (Some(stage), ..) => match stage.add(&chains) {
                None => return Ok(Publish::Done(chains.iter().map(Chain::published).collect())),
                lost => lost,
            },
            (_, None, _) => None,
            (_, Some(only), None) if only.commits.len() == 1 => {
                let lands;
                (lands, listed) = futures::join!(only.lands(), only.folder.list_delta_log_ahead(&only.state));
                // After an error the commit may exist, so its files must stay.
                (!lands?).then(|| only.folder.name().clone())
            }
            _ => joint::commit(self, &mut chains).boxed().await?,
        };
        if let Some(table) = lost {
            discard_drafts(&chains).await;
            return Ok(Publish::LostRace(table));
        }
        let follow_up = |chain: Chain| {
            let listed = listed.take_if(|_| !chain.commits.is_empty());
            chain.follow_up(listed).boxed()
        };
        let follow_ups: Vec<_> = chains.into_iter().map(follow_up).collect();
        Ok(Publish::Done(stream::iter(follow_ups).buffered(REQUESTS_AT_ONCE).collect().await))
    }
}

pub(super) async fn discard_drafts(chains: &[Chain]) {
    for chain in chains {
        chain.folder.discard_drafts().await;
    }
}
