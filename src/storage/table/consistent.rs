//! Tables are opened one after another, and a joint commit can come between. A reader must see it in all or in none.
//!
//! A table that is opened later has every joint commit that an earlier one has. So when one shows a joint commit that
//! is new to this process, the earlier ones are looked at again, and later ones are read from before any that they lack.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;

use super::{Folder, Lake, Snapshot, log};
use crate::format::{RelationName, Version};
use crate::{Error, Result};

/// The tables that one piece of work has opened.
#[derive(Default)]
pub struct ConsistentReads {
    opened: HashMap<RelationName, (Folder, Version)>,
    /// The process's count of joint commits when those were last known to be current.
    news: u64,
    /// For each table of a joint commit that they lack, the first version that must not be read.
    limits: HashMap<RelationName, Version>,
}

impl ConsistentReads {
    /// The latest version of a table that agrees with those opened so far.
    pub async fn open(&mut self, folder: Folder) -> Result<Option<Snapshot>> {
        let joints = &folder.lake.shared.joints;
        let (began, mut table) = (joints.news(), folder.latest().await?);
        if joints.news() != self.news {
            let missed = self.opened.values().map(|(folder, version)| missed_since(folder, *version));
            let missed = Box::pin(try_join_all(missed.collect::<Vec<_>>())).await?;
            self.limit(missed.concat());
            self.news = began;
        }
        if let (Some(latest), Some(&limit)) = (&table, self.limits.get(folder.name()))
            && latest.state.version >= limit
            && folder.last_stored().is_none()
        {
            table = Box::pin(self.before(latest, limit)).await?;
        }
        let version = table.as_ref().map(|table| table.state.version).unwrap_or_default();
        self.opened.insert(folder.name().clone(), (folder, version));
        Ok(table)
    }

    /// Notes that the work has moved on to a version that it wrote.
    pub fn move_on(&mut self, table: &Snapshot) {
        let opened = self.opened.get_mut(table.folder.name());
        if let Some((_, version)) = opened.filter(|(folder, _)| folder.is_in(&table.folder.lake)) {
            *version = table.state.version;
        }
    }

    fn limit(&mut self, missed: Vec<(RelationName, Version)>) {
        for (table, first) in missed {
            self.limits.entry(table).and_modify(|limit| *limit = first.min(*limit)).or_insert(first);
        }
    }

    async fn before(&mut self, latest: &Snapshot, limit: Version) -> Result<Option<Snapshot>> {
        let (folder, version) = (latest.folder.clone(), Version(limit.0 - 1));
        let missed = missed_since(&folder, version).await?;
        if missed.iter().any(|(table, first)| self.opened.get(table).is_some_and(|(_, opened)| opened >= first)) {
            let message =
                format!("`{}` was changed twice, with other tables, while those were being opened", folder.name());
            return Err(Error::storage(message).with_hint("run it again"));
        }
        self.limit(missed);
        match version.0 {
            0 => Ok(None),
            _ => Ok(Some(Snapshot { folder, state: Arc::new(latest.state_at(version).await?) })),
        }
    }
}

/// The tables of the joint commits that a table has had since a version, each with its first version in that commit.
async fn missed_since(folder: &Folder, version: Version) -> Result<Vec<(RelationName, Version)>> {
    let mut missed = Vec::new();
    if folder.last_stored().is_some() || log::last_after(folder.place(), version).await? == version {
        return Ok(missed);
    }
    let Some(Snapshot { state, .. }) = folder.latest().await? else { return Ok(missed) };
    let mut commits = log::commits(folder, version.next().max(state.oldest.version), state.version);
    while let Some(commit) = commits.try_next().await? {
        let Some(joint) = commit.joint.filter(|joint| joint.last == commit.version) else { continue };
        let decision = folder.lake.decision(joint.id).await?.ok_or_else(|| folder.lake.lost_decision(joint.id))?;
        missed.extend(decision.members.iter().map(|member| (member.table.clone().beside(folder.name()), member.first)));
    }
    Ok(missed)
}

impl Lake {
    /// Repeats a read of many tables until no joint commit can have come between them.
    pub async fn consistently<T, F: Future<Output = Result<T>>>(&self, read: impl Fn() -> F) -> Result<T> {
        loop {
            let (began, outcome) = (self.shared.joints.news(), read().await?);
            if self.shared.joints.news() == began {
                return Ok(outcome);
            }
        }
    }
}
