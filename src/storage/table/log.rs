//! Version N exists exactly when log entry N exists. Data is written first, so a crash can leave an
//! unreferenced file but never a dangling reference.
//!
//! Each commit names its parent, so an entry that a slow writer left under an expired number is never applied.
//! An entry of a joint commit is read as its decision says, and the log ends before one that is undecided.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::Folder;
use crate::format::{Commit, Joint, TableState, Version, envelope};
use crate::store::{Created, Place};
use crate::{Error, ErrorKind, Result};

pub const CHECKPOINT_EVERY: u64 = 10;
pub const ENTRIES: &str = "_incx/log";
pub const CHECKPOINTS: &str = "_incx/checkpoints";
const LAST_CHECKPOINT: &str = "_incx/last_checkpoint.json";
const LAST_VERSION: &str = "_incx/last_version.json";

fn entry_name(version: Version) -> String {
    format!("{:020}.json", version.0)
}

/// The number in the name of a log entry or a checkpoint.
pub fn version_of(name: &str) -> Option<Version> {
    name.strip_suffix(".json")?.parse().ok().map(Version)
}

pub fn entry(table: &Place, version: Version) -> Place {
    table.join(ENTRIES).child(&entry_name(version))
}

pub fn checkpoint(table: &Place, version: Version) -> Place {
    table.join(CHECKPOINTS).child(&entry_name(version))
}

/// The last version up to this one for which a checkpoint was due, or 0.
pub fn checkpoint_due_by(version: Version) -> Version {
    Version(version.0 - version.0 % CHECKPOINT_EVERY)
}

pub async fn read_sealed<T: DeserializeOwned>(place: Place) -> Result<T> {
    open(&place, &place.get().await?)
}

pub fn open<T: DeserializeOwned>(place: &Place, bytes: &[u8]) -> Result<T> {
    envelope::open(bytes).map_err(|error| error.context(format!("cannot read `{place}`")))
}

/// The latest state: the last checkpoint, and the few commits after it.
pub async fn read(folder: &Folder) -> Result<Option<TableState>> {
    let table = folder.place();
    let (mut start, reached) = futures::try_join!(read_hint(table, LAST_CHECKPOINT), read_hint(table, LAST_VERSION))?;
    loop {
        match read_from(folder, start, reached).await {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let newest = last_in(&table.join(CHECKPOINTS), start).await?;
                if newest == start {
                    return Err(error);
                }
                start = newest;
            }
            outcome => return outcome,
        }
    }
}

/// A crash can tear a hint, and a slow writer can set it back, even to an expired version. It is never too high.
async fn read_hint(table: &Place, hint: &str) -> Result<Version> {
    Ok(table.join(hint).get_if_exists().await?.and_then(|bytes| envelope::open(&bytes).ok()).unwrap_or_default())
}

async fn read_from(folder: &Folder, start: Version, reached: Version) -> Result<Option<TableState>> {
    let table = folder.place();
    let (mut state, listed) = futures::try_join!(read_checkpoint(table, start), last_after(table, start))?;
    let mut last = listed.max(reached);
    'log: while state.version < last {
        let mut entries = entries(folder, state.version.next(), last);
        while let Some(entry) = entries.try_next().await? {
            match entry {
                Entry::Decided(commit) => {
                    // The rest of a joint commit may have come after the listing.
                    last = commit.joint.map_or(last, |joint| joint.last.max(last));
                    advance(table, &mut state, *commit)?;
                }
                Entry::Undecided(joint) if last <= joint.last && reached <= state.version => break 'log,
                Entry::Undecided(joint) => return Err(folder.lake.lost_decision(joint.id)),
            }
        }
    }
    Ok((state.version.0 > 0).then_some(state))
}

/// Version 0 is the state before the first commit.
pub async fn read_checkpoint(table: &Place, version: Version) -> Result<TableState> {
    if version.0 == 0 {
        return Ok(TableState::empty(uuid::Uuid::nil()));
    }
    let state: TableState = read_sealed(checkpoint(table, version)).await?;
    if state.version == version { Ok(state) } else { Err(misplaced(&checkpoint(table, version))) }
}

/// The number of the last log entry, or `version` if none comes after it.
pub async fn last_after(table: &Place, version: Version) -> Result<Version> {
    last_in(&table.join(ENTRIES), version).await
}

async fn last_in(folder: &Place, version: Version) -> Result<Version> {
    let names = folder.names_after(&entry_name(version)).await?;
    Ok(names.iter().filter_map(|name| version_of(name)).max().unwrap_or(version))
}

enum Entry {
    Decided(Box<Commit>),
    Undecided(Joint),
}

async fn read_entry(folder: Folder, version: Version) -> Result<Entry> {
    let mut commit = match folder.staged_commit(version) {
        Some(commit) => commit,
        None => read_sealed(entry(folder.place(), version)).await?,
    };
    if let Some(joint) = commit.joint {
        let Some(decision) = folder.lake.decision(joint.id).await? else { return Ok(Entry::Undecided(joint)) };
        commit = if decision.is_committed { commit } else { commit.aborted(joint) };
    }
    Ok(Entry::Decided(Box::new(commit)))
}

/// Reads every number, not every listed name, so that a gap is an error.
fn entries(folder: &Folder, first: Version, last: Version) -> BoxStream<'static, Result<Entry>> {
    let folder = folder.clone();
    let reads = stream::iter(first.0..=last.0).map(move |version| read_entry(folder.clone(), Version(version)));
    reads.buffered(2 * CHECKPOINT_EVERY as usize).boxed()
}

/// The commits of versions that the table is known to have.
pub fn commits(folder: &Folder, first: Version, last: Version) -> BoxStream<'static, Result<Commit>> {
    let lake = folder.lake.clone();
    let decided = move |entry| match entry? {
        Entry::Decided(commit) => Ok(*commit),
        Entry::Undecided(joint) => Err(lake.lost_decision(joint.id)),
    };
    entries(folder, first, last).map(decided).boxed()
}

/// Brings a state forward to a version.
pub async fn replay(folder: &Folder, state: &mut TableState, to: Version) -> Result<()> {
    let mut commits = commits(folder, state.version.next(), to);
    while let Some(commit) = commits.try_next().await? {
        advance(folder.place(), state, commit)?;
    }
    Ok(())
}

/// Applies a commit, which must be the state's next.
pub fn advance(table: &Place, state: &mut TableState, commit: Commit) -> Result<()> {
    if commit.version != state.version.next() || commit.parent.as_ref() != state.recent.last() {
        return Err(misplaced(&entry(table, state.version.next())));
    }
    state.apply(commit);
    Ok(())
}

fn misplaced(place: &Place) -> Error {
    Error::damaged(format!("`{place}` belongs to another version or table"))
}

/// Creates a commit's entry, unless another writer has taken its version.
pub async fn append(folder: &Folder, commit: &Commit, frees_space: bool) -> Result<Created> {
    let (place, bytes) = (entry(folder.place(), commit.version), Bytes::from(envelope::seal(commit)?));
    folder.lake.with_room((bytes.len(), frees_space), || place.create(bytes.clone())).await
}

/// Records that an entry exists. Without that, losing the newest entry would silently undo its commit.
pub async fn note_reached(table: &Place, version: Version) {
    if let Err(error) = async { table.join(LAST_VERSION).put_unsynced(envelope::seal(&version)?.into()).await }.await {
        tracing::warn!("version {version} is committed, but is not noted as the last: {error}");
    }
}

/// Writes a checkpoint of a published state, when one is due.
pub async fn checkpoint_if_due(folder: &Folder, state: &TableState) {
    let write = async {
        write_checkpoint(folder, state, false).await?;
        point_at(folder.place(), state.version).await
    };
    if checkpoint_due_by(state.version) == state.version
        && let Err(error) = write.await
    {
        tracing::warn!("version {} is committed, but has no checkpoint: {error}", state.version);
    }
}

pub async fn write_checkpoint(folder: &Folder, state: &TableState, frees_space: bool) -> Result<()> {
    let (place, bytes) = (checkpoint(folder.place(), state.version), Bytes::from(envelope::seal(state)?));
    folder.lake.with_room((bytes.len(), frees_space), || place.create(bytes.clone())).await.map(drop)
}

/// Tells readers which checkpoint to start from.
pub async fn point_at(table: &Place, version: Version) -> Result<()> {
    table.join(LAST_CHECKPOINT).put_unsynced(envelope::seal(&version)?.into()).await
}
