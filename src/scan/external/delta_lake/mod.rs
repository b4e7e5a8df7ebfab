//! Delta Lake tables. The kernel reads a version whole; from one that is known, commits that only add and remove files
//! are followed directly, so a run costs the commits since the last.

mod actions;
mod files;
mod kernel;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::DateTime;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use self::actions::{Commit, Definition, Listing};
use self::files::Files;
use super::{Cache, Log, Opened, REQUESTS_AT_ONCE, Step, TableAt, hash, moment_of, unknown_option};
use crate::scan::ScanFile;
use crate::{Error, Result};
use incx_storage::format::{Input, Moment};
use incx_storage::store::Place;

/// Over more commits than this, a checkpoint is quicker.
const MOST_FOLLOWED: i64 = 1000;
/// How far back the last change to a row is looked for.
const MOST_UPKEEP: usize = 64;

/// What has been read of a table's log.
struct History {
    table: Place,
    commits: Mutex<HashMap<i64, Option<Arc<Commit>>>>,
    listings: Mutex<BTreeMap<i64, Arc<Listing>>>,
}

struct DeltaLog {
    history: History,
    open: Arc<Listing>,
    /// A hash of the open version's commit, if the cache is of another.
    unsaved: Option<String>,
    files: Files,
}

pub async fn open(path: &str, at: &TableAt<'_>, lake: &Place, cache: &Cache) -> Result<Opened> {
    let mut moment = None;
    for option @ (name, value) in at.options {
        moment = Some(match (name.as_str(), value.parse()) {
            ("version", Ok(version)) => Moment::Version(version),
            ("timestamp", _) => moment_of(value)?,
            _ => return Err(unknown_option("delta_scan", option, "a `version` number or a `timestamp`")),
        });
    }
    let (commits, listings) = Default::default();
    let history = History { table: lake.locate(path, at.base_dir)?, commits, listings };
    let mut cached = None;
    // The folder may hold another table by now, or another history of this one.
    if let Some((mark, listing)) = cache.load::<(String, Listing)>().await
        && history.commit(listing.version).await?.is_some_and(|commit| commit.mark == mark)
    {
        cached = Some(history.keep(listing).version);
    }
    let open = match (moment, cached) {
        (None, Some(cached)) => history.listing(history.latest(cached).await?).await?,
        (Some(Moment::Version(version)), _) => history.listing(version as i64).await?,
        _ => history.keep(kernel::listing(&history.table, moment).await?),
    };
    let mark = history.commit(open.version).await?.map(|commit| commit.mark.clone());
    let changed = history.last_change(open.version).await?;
    let state = match &changed {
        Some((version, commit)) => Input::External { version: *version, identity: identity(&open.definition, commit) },
        None => Input::External { version: open.version, identity: hash(&open) },
    };
    let (version, columns) = (open.version, open.definition.columns.clone());
    let files = Files::new(history.table.clone(), open.definition.clone());
    let log = Box::new(DeltaLog { history, unsaved: mark.filter(|_| cached != Some(version)), open, files });
    let changed_at = changed.and_then(|(_, commit)| DateTime::from_timestamp_millis(commit.millis?));
    Ok(Opened { log, columns, version, state, changed_at })
}

fn identity(definition: &Definition, commit: &Commit) -> String {
    hash(&(definition, &commit.mark))
}

impl History {
    fn keep(&self, listing: Listing) -> Arc<Listing> {
        self.listings.lock().entry(listing.version).or_insert_with(|| Arc::new(listing)).clone()
    }

    async fn commit(&self, version: i64) -> Result<Option<Arc<Commit>>> {
        if let Some(known) = self.commits.lock().get(&version) {
            return Ok(known.clone());
        }
        let place = self.table.join(&format!("_delta_log/{version:020}.json"));
        let commit = place.get_if_exists().await?.map(|text| Commit::parse(&text).map(Arc::new)).transpose();
        let commit = commit.map_err(|error| Error::damaged(format!("`{place}` is not a commit: {error}")))?;
        self.commits.lock().insert(version, commit.clone());
        Ok(commit)
    }

    /// The commits after one version and up to another, unless some are gone or there are too many.
    async fn commits(&self, after: i64, last: i64) -> Result<Option<Vec<Arc<Commit>>>> {
        if !(0..=MOST_FOLLOWED).contains(&(last - after)) {
            return Ok(None);
        }
        let reads = (after + 1..=last).map(|version| self.commit(version).boxed()).collect_vec();
        let commits: Vec<_> = stream::iter(reads).buffered(REQUESTS_AT_ONCE).boxed().try_collect().await?;
        Ok(commits.into_iter().collect())
    }

    async fn latest(&self, known: i64) -> Result<i64> {
        let names = self.table.child("_delta_log").names_after(&format!("{known:020}")).await?;
        let versions = names.iter().filter_map(|name| {
            let (number, rest) = name.split_once('.')?;
            number.parse().ok().filter(|_| number.len() == 20 && (rest == "json" || rest.starts_with("checkpoint.")))
        });
        Ok(versions.fold(known, i64::max))
    }

    async fn listing(&self, version: i64) -> Result<Arc<Listing>> {
        let known = self.listings.lock().range(..=version).next_back().map(|(_, listing)| listing.clone());
        if let Some(known) = known {
            match self.commits(known.version, version).await? {
                Some(commits) if commits.is_empty() => return Ok(known),
                Some(commits) if commits.iter().all(|commit| commit.is_of_files) => {
                    return Ok(self.keep(known.after(&commits)));
                }
                _ => {}
            }
        }
        Ok(self.keep(kernel::listing(&self.table, Some(Moment::Version(version as u64))).await?))
    }

    /// The earliest version that is known to have the same rows, with its commit.
    async fn last_change(&self, version: i64) -> Result<Option<(i64, Arc<Commit>)>> {
        let mut found = None;
        for version in (0..=version).rev().take(MOST_UPKEEP) {
            let Some(commit) = self.commit(version).await? else { break };
            if !found.insert((version, commit)).1.keeps_rows {
                break;
            }
        }
        Ok(found)
    }
}

impl Log for DeltaLog {
    fn files(&self, version: i64) -> BoxFuture<'_, Result<Option<Vec<Arc<ScanFile>>>>> {
        async move {
            let files = async {
                let listing = self.history.listing(version).await?;
                match listing.definition == self.open.definition {
                    true => self.files.of(&listing).await.map(Some),
                    false => Ok(None),
                }
            };
            // An earlier version only saves work, and a vacuum may have taken any part of it.
            files.await.or_else(|error| if version == self.open.version { Err(error) } else { Ok(None) })
        }
        .boxed()
    }

    fn identity(&self, version: i64) -> BoxFuture<'_, Result<Option<String>>> {
        async move { Ok(self.history.commit(version).await?.map(|commit| identity(&self.open.definition, &commit))) }
            .boxed()
    }

    fn steps(&self, version: i64) -> BoxFuture<'_, Result<Option<Vec<Step>>>> {
        async move {
            let Some(commits) = self.history.commits(version, self.open.version).await? else { return Ok(None) };
            let steps = commits.iter().zip(version + 1..);
            Ok(Some(steps.map(|(commit, version)| Step { version, keeps_rows: commit.keeps_rows }).collect()))
        }
        .boxed()
    }

    fn cache(&self) -> Option<Result<Vec<u8>>> {
        Some(Cache::seal(&(self.unsaved.as_ref()?, &self.open)))
    }
}
