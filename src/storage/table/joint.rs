//! Commits of several log entries. Each entry names a decision, and counts only if that says "committed".
//!
//! The writer creates all the entries, and then the decision if it is absent. Until then, readers stop before those
//! entries, and no writer can get past them. A rival that has waited long enough creates the decision itself, as
//! "aborted". So one put-if-absent settles every table, and no clock has to be right.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use uuid::Uuid;

use super::chain::{Chain, discard_drafts};
use super::expiry::{ago, delete_all};
use super::{Folder, Lake, REQUESTS_AT_ONCE, log};
use crate::format::{Commit, Decision, Joint, Member, RelationName, Version, envelope};
use crate::store::{Created, Place};
use crate::{Error, Result};

const DECISIONS: &str = "_incx/decisions";
/// How long a rival waits for a decision, and how much longer for each entry.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_EACH: Duration = Duration::from_millis(30);
const POLL: Duration = Duration::from_millis(20);
/// How many decisions a process keeps in memory, and how many names of those that it has seen take effect.
const MOST_DECISIONS: usize = 64;
const MOST_SEEN: usize = 1 << 16;

/// What this process knows of joint commits.
#[derive(Debug, Default)]
pub struct Known {
    decisions: Mutex<HashMap<Uuid, Arc<Decision>>>,
    seen: Mutex<HashSet<Uuid>>,
    news: AtomicU64,
    /// Held while appends are moved past other writers' and published, so that our own threads do not race in that.
    pub rebasing: tokio::sync::Mutex<()>,
}

impl Known {
    /// Notes a joint commit that a table has been read with.
    pub fn see(&self, id: Uuid) {
        let mut seen = self.seen.lock();
        if seen.len() > MOST_SEEN {
            seen.clear();
        }
        if seen.insert(id) {
            self.news.fetch_add(1, SeqCst);
        }
    }

    /// A number that rises whenever a table is read with a joint commit that none had been read with before.
    pub fn news(&self) -> u64 {
        self.news.load(SeqCst)
    }

    fn keep(&self, id: Uuid, decision: Decision) -> Arc<Decision> {
        let mut decisions = self.decisions.lock();
        if decisions.len() > MOST_DECISIONS {
            decisions.clear();
        }
        decisions.entry(id).or_insert(Arc::new(decision)).clone()
    }
}

impl Lake {
    fn decision_place(&self, id: Uuid) -> Place {
        self.root.join(DECISIONS).child(&format!("{id}.json"))
    }

    pub(super) async fn decision(&self, id: Uuid) -> Result<Option<Arc<Decision>>> {
        if let Some(known) = self.shared.joints.decisions.lock().get(&id) {
            return Ok(Some(known.clone()));
        }
        let place = self.decision_place(id);
        let Some(bytes) = place.get_if_exists().await? else { return Ok(None) };
        Ok(Some(self.shared.joints.keep(id, log::open(&place, &bytes)?)))
    }

    pub(super) fn lost_decision(&self, id: Uuid) -> Error {
        Error::damaged(format!("`{}` is missing", self.decision_place(id)))
    }

    /// Decides unless another has, and says whether the commit stands.
    async fn decide(&self, id: Uuid, is_committed: bool, members: &[Member], frees_space: bool) -> Result<bool> {
        let (place, decision) =
            (self.decision_place(id), Decision { writer: Uuid::new_v4(), is_committed, members: members.to_vec() });
        let bytes = bytes::Bytes::from(envelope::seal(&decision)?);
        if self.with_room((bytes.len(), frees_space), || place.create(bytes.clone())).await? == Created::Yes {
            return Ok(self.shared.joints.keep(id, decision).is_committed);
        }
        Ok(self.decision(id).await?.ok_or_else(|| self.lost_decision(id))?.is_committed)
    }

    /// Removes the decisions whose entries have all expired. A rival's stays, since the writer may yet come to decide.
    pub async fn vacuum_decisions(&self) -> Result<()> {
        let (mut oldest, mut spent) = (HashMap::new(), Vec::new());
        for file in self.root.join(DECISIONS).list().await?.into_iter().filter(|file| file.relative.ends_with(".json"))
        {
            let Some(bytes) = file.place.get_if_exists().await? else { continue };
            let Decision { members, .. } = log::open(&file.place, &bytes)?;
            let mut is_spent = !members.is_empty();
            for Member { table, last, .. } in members {
                if is_spent && !oldest.contains_key(&table) {
                    // A table that cannot be read keeps all its decisions.
                    let latest = self.folder(&table)?.latest().await;
                    let first =
                        latest.map(|latest| latest.map_or(Version(u64::MAX), |latest| latest.state.oldest.version));
                    oldest.insert(table.clone(), first.unwrap_or_default());
                }
                is_spent = is_spent && oldest[&table] > last;
            }
            spent.extend(is_spent.then_some(file.place));
        }
        delete_all(spent).await
    }
}

/// Commits the chains, or gives the table in which another writer came first.
pub(super) async fn commit(lake: &Lake, chains: &mut [Chain]) -> Result<Option<RelationName>> {
    let id = stamp(chains);
    let mut changed: Vec<_> = chains.iter().filter(|chain| !chain.commits.is_empty()).collect();
    changed.sort_by_key(|chain| chain.folder.name());
    let member = |chain: &&Chain| Member {
        table: chain.folder.name().clone(),
        first: chain.base.version.next(),
        last: chain.state.version,
    };
    let members: Vec<_> = changed.iter().map(member).collect();
    let frees_space = changed.iter().all(|chain| chain.frees_space());

    // Of two rivals for the same tables, one gets the first, and the other gives way before it takes any.
    let mut claims: Vec<_> = changed.iter().map(|chain| claim(chain).boxed()).collect();
    let mut outcomes = vec![claims.remove(0).await];
    if matches!(outcomes[0], Ok(None)) {
        outcomes.extend(stream::iter(claims).buffer_unordered(REQUESTS_AT_ONCE).collect::<Vec<_>>().await);
    }
    let taken = outcomes.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>();
    if !taken.as_ref().is_ok_and(Vec::is_empty) {
        // Should this fail, a rival aborts the commit. It can no longer go through.
        lake.decide(id, false, &members, true).await.ok();
        discard_drafts(chains).await;
        let taken = taken?;
        let settled: Vec<_> = taken.iter().map(|(folder, version)| settle(folder, *version).boxed()).collect();
        stream::iter(settled).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<Vec<_>>().await?;
        return Ok(taken.first().map(|(folder, _)| folder.name().clone()));
    }
    match lake.decide(id, true, &members, frees_space).await {
        Ok(is_committed) => Ok((!is_committed).then(|| members[0].table.clone())),
        Err(error) => match lake.decide(id, false, &members, true).await {
            Ok(true) => Ok(None),
            Ok(false) => {
                discard_drafts(chains).await;
                Err(error)
            }
            // The commit may stand, so its files must stay.
            Err(_) => Err(error),
        },
    }
}

/// Makes the commits one joint commit. They get one time, so that no moment falls between them.
fn stamp(chains: &mut [Chain]) -> Uuid {
    let commits = || chains.iter().flat_map(|chain| &chain.commits);
    let (id, entries) = (Uuid::now_v7(), commits().count() as u64);
    let now = chrono::SubsecRound::trunc_subsecs(chrono::Utc::now(), 6);
    let time = commits().map(|commit| commit.time).fold(now, Ord::max);
    for chain in chains {
        let joint = Some(Joint { id, last: chain.state.version, entries, rows_before: chain.base.live_rows() });
        let commits = chain.commits.drain(..).map(|commit| Commit { time, joint, ..commit }).collect();
        let Chain { commits, state, .. } = Chain::new(chain.folder.clone(), chain.base.clone(), commits);
        (chain.commits, chain.state) = (commits, state);
    }
    id
}

/// Creates a chain's entries, or gives the version that another writer has.
async fn claim(chain: &Chain) -> Result<Option<(Folder, Version)>> {
    for (at, commit) in chain.commits.iter().enumerate() {
        let is_own = log::append(&chain.folder, commit, chain.frees_space()).await? == Created::Yes
            // The number of a version that has expired is free again, but is not the last.
            && (at > 0 || log::last_after(chain.folder.place(), commit.version).await? == commit.version);
        if !is_own {
            return Ok(Some((chain.folder.clone(), commit.version)));
        }
    }
    Ok(None)
}

/// Whether a version's entry exists. If so, sees to it that it is decided, so that a writer can get past it.
pub(super) async fn settle(folder: &Folder, version: Version) -> Result<bool> {
    let place = log::entry(folder.place(), version);
    let Some(bytes) = place.get_if_exists().await? else { return Ok(false) };
    if let Commit { joint: Some(Joint { id, entries, .. }), time, .. } = log::open(&place, &bytes)? {
        let (patience, began) = (PATIENCE + PATIENCE_EACH * entries as u32, Instant::now());
        while folder.lake.decision(id).await?.is_none() {
            if began.elapsed() > patience || time < ago(10 * patience) {
                folder.lake.decide(id, false, &[], true).await?;
                break;
            }
            tokio::time::sleep(POLL.max(began.elapsed() / 4)).await;
        }
    }
    Ok(true)
}
