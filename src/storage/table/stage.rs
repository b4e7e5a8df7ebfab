//! A staged lake holds its commits in memory, where its own readers find them as later versions of their tables. Then
//! it publishes all of them in one step, or none. The lake below it may be staged too.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::chain::{Chain, Published, discard_drafts};
use super::expiry::ago;
use super::pins::ABANDONED_AFTER;
use super::{Folder, Lake, Namespace, Publish, Transaction};
use crate::format::{Commit, DataFile, Operation, RelationName, RowCounts, Version};
use crate::store::Place;
use crate::{Error, Result};

#[derive(Debug)]
pub struct Stage {
    pub below: Lake,
    /// Set for a stage that shows what was held back.
    pub is_read_only: bool,
    pub contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
pub struct Contents {
    /// Their folders are in the lake below.
    pub chains: BTreeMap<RelationName, Chain>,
    /// Databases and schemas, and whether each is to exist.
    pub marks: BTreeMap<Namespace, bool>,
    /// Files of the cache that speak of staged versions.
    records: Vec<(Place, Bytes)>,
}

impl Stage {
    /// Adds all the chains, or gives a table that has gone on since its chain began.
    pub fn add(&self, chains: &[Chain]) -> Option<RelationName> {
        let staged = &mut self.contents.lock().chains;
        let is_behind = |chain: &&Chain| {
            let own = staged.get(chain.folder.name()).filter(|own| !own.commits.is_empty());
            !chain.commits.is_empty() && own.is_some_and(|own| own.state.recent.last() != chain.base.recent.last())
        };
        if let Some(behind) = chains.iter().find(is_behind) {
            return Some(behind.folder.name().clone());
        }
        for chain in chains {
            match staged.get_mut(chain.folder.name()).filter(|own| !own.commits.is_empty()) {
                Some(_) if chain.commits.is_empty() => {}
                Some(own) => {
                    own.folder.adopt_drafts(&chain.folder);
                    own.commits.extend(chain.commits.iter().cloned());
                    (own.state, own.is_blind) = (chain.state.clone(), own.is_blind && chain.is_blind);
                    own.wants_compaction |= chain.wants_compaction;
                }
                None => {
                    let mut own = chain.clone();
                    own.folder.lake = self.below.clone();
                    staged.insert(own.folder.name().clone(), own);
                }
            }
        }
        None
    }
}

impl Lake {
    /// This lake with an empty stage over it.
    pub fn staged(&self) -> Self {
        self.with_stage(Contents::default(), false)
    }

    pub(super) fn with_stage(&self, contents: Contents, is_read_only: bool) -> Self {
        let stage = Stage { below: self.clone(), is_read_only, contents: Mutex::new(contents) };
        Self { stage: Some(Arc::new(stage)), ..self.clone() }
    }

    pub fn is_staged(&self) -> bool {
        self.stage.is_some()
    }

    /// From the top one down.
    pub(super) fn stages(&self) -> impl Iterator<Item = &Arc<Stage>> {
        std::iter::successors(self.stage.as_ref(), |stage| stage.below.stage.as_ref())
    }

    /// Empties the stage, and gives the lake below with what it held.
    pub(super) fn take_staged(&self) -> (&Self, Contents) {
        match &self.stage {
            Some(stage) => (&stage.below, std::mem::take(&mut stage.contents.lock())),
            None => (self, Contents::default()),
        }
    }

    /// Writes a file of the cache that speaks of tables' versions, once those are published.
    pub async fn remember(&self, record: Place, bytes: Bytes) -> Result<()> {
        match &self.stage {
            Some(stage) => stage.contents.lock().records.push((record, bytes)),
            None => record.put_unsynced(bytes.into()).await?,
        }
        Ok(())
    }

    /// Publishes what is staged in the lake below. Whatever comes of that, the stage is empty afterwards.
    pub async fn publish_staged(&self) -> Result<Publish<Vec<Published>>> {
        let (below, Contents { chains, marks, mut records }) = self.take_staged();
        let mut chains: Vec<_> = chains.into_values().collect();
        let has_stale_pins = |commit: &Commit| {
            commit.time < ago(ABANDONED_AFTER / 2) && commit.paths().any(|path| path.starts_with('/'))
        };
        if chains.iter().flat_map(|chain| &chain.commits).any(has_stale_pins) {
            discard_drafts(&chains).await;
            return Err(
                Error::storage("a clone has waited too long to be published").with_hint("make it before the build")
            );
        }
        let is_read = |name: String| chains.iter().any(|chain| chain.state.inputs.0.contains_key(&name));
        let is_movable = |at: &usize| chains[*at].is_blind && !is_read(chains[*at].folder.name().quoted());
        let movable: Vec<_> = (0..chains.len()).filter(is_movable).collect();
        let turn = if movable.is_empty() { None } else { Some(self.shared.joints.rebasing.lock().await) };
        for at in movable {
            if chains[at].rebase().await {
                records.clear();
            }
        }
        let published = below.publish(chains).await?;
        drop(turn);
        if let Publish::Done(_) = published {
            for (namespace, exists) in marks {
                if let Err(error) = below.mark(&namespace, exists).await {
                    tracing::warn!("an empty schema may be left or lost: {error}");
                }
            }
            let saves: Vec<_> = records.into_iter().map(|(record, bytes)| below.remember(record, bytes)).collect();
            if let Some(Err(error)) = futures::future::join_all(saves).await.into_iter().find(Result::is_err) {
                tracing::warn!("a test's pass is not saved: {error}");
            }
        }
        Ok(published)
    }

    /// Empties the stage, and removes the files that were written for it.
    pub async fn abandon_staged(&self) {
        discard_drafts(&self.take_staged().1.chains.into_values().collect::<Vec<_>>()).await;
    }

    /// A staged table that a vacuum has been through since, so that staged files may be gone.
    pub async fn vacuumed_under_stage(&self) -> Option<RelationName> {
        let chains: Vec<_> = self.stage.as_ref()?.contents.lock().chains.values().cloned().collect();
        for Chain { folder, base, .. } in chains {
            if matches!(folder.latest().await, Ok(Some(latest)) if latest.state.vacuumed > base.version) {
                return Some(folder.name().clone());
            }
        }
        None
    }
}

impl Chain {
    /// Moves a blind chain to the table's latest version, if that has gone on and still has its columns and its drafts.
    async fn rebase(&mut self) -> bool {
        let Ok(Some(latest)) = self.folder.latest().await else { return false };
        let (now, base) = (&latest.state, &self.base);
        if now.version == base.version
            || (now.id, &now.definition, now.vacuumed) != (base.id, &base.definition, base.vacuumed)
        {
            return false;
        }
        let (mut moved, mut rows) = (Transaction::begin(self.folder.clone(), Some(&latest)), RowCounts::default());
        for commit in &self.commits {
            moved.add(commit.add.iter().map(|file| DataFile::clone(file)).collect());
            rows += commit.rows;
        }
        moved.disown();
        let Chain { base, commits, state, .. } = moved.into_chain(Operation::Append, rows);
        (self.base, self.commits, self.state) = (base, commits, state);
        true
    }
}

impl Folder {
    /// What each stage that has commits of the table gives, from the top one down.
    pub(super) fn in_stages<T>(&self, look: impl Fn(&Chain) -> Option<T>) -> impl Iterator<Item = T> {
        self.lake.stages().filter_map(move |stage| {
            stage.contents.lock().chains.get(self.name()).filter(|chain| !chain.commits.is_empty()).and_then(&look)
        })
    }

    pub(super) fn staged_commit(&self, version: Version) -> Option<Commit> {
        let find =
            |chain: &Chain| chain.commits.get(version.0.checked_sub(chain.base.version.0 + 1)? as usize).cloned();
        self.in_stages(find).next()
    }

    /// The last version that is in the log, if later ones are staged.
    pub(super) fn last_stored(&self) -> Option<Version> {
        self.in_stages(|chain| Some(chain.base.version)).min()
    }
}
