//! Version N exists exactly when log entry N exists. Data is written first, so a crash can leave an
//! unreferenced file but never a dangling reference. Checkpoints only save reading: the log is the truth.

use futures::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::format::{Commit, TableState, Version, envelope};
use crate::store::{Created, Place};
use crate::{Error, Result};

const CHECKPOINT_EVERY: u64 = 10;

fn entry_name(version: Version) -> String {
    format!("{:020}.json", version.0)
}

fn entries(table: &Place) -> Place {
    table.join("_incx/log")
}

fn checkpoint(table: &Place, version: Version) -> Place {
    table.join("_incx/checkpoints").child(&entry_name(version))
}

fn last_checkpoint(table: &Place) -> Place {
    table.join("_incx/last_checkpoint.json")
}

async fn read_sealed<T: DeserializeOwned>(place: Place) -> Result<T> {
    open(&place, &place.get().await?)
}

fn open<T: DeserializeOwned>(place: &Place, bytes: &[u8]) -> Result<T> {
    envelope::open(bytes).map_err(|error| error.context(format!("cannot read `{place}`")))
}

/// The latest state: the last checkpoint, and the few commits after it.
pub async fn read(table: &Place) -> Result<Option<TableState>> {
    let pointer = last_checkpoint(table);
    // The pointer is not synced, so a crash can tear it. The log alone gives the same state.
    let start = pointer.get_if_exists().await?.and_then(|bytes| open::<Version>(&pointer, &bytes).ok());
    let mut state: Option<TableState> = match start {
        Some(version) => Some(read_sealed(checkpoint(table, version)).await?),
        None => None,
    };
    let start = start.unwrap_or_default();
    let names = entries(table).names_after(&entry_name(start)).await?;
    let last = names.iter().filter_map(|name| name.strip_suffix(".json")?.parse::<u64>().ok()).max().unwrap_or(start.0);
    // Reading every number, not every listed name, makes a gap an error.
    let mut versions = (start.0 + 1..=last).map(Version).peekable();
    while versions.peek().is_some() {
        let some = versions.by_ref().take(2 * CHECKPOINT_EVERY as usize);
        let reads = some.map(|version| read_sealed::<Commit>(entries(table).child(&entry_name(version))));
        for commit in try_join_all(reads.collect::<Vec<_>>()).await? {
            let state = state.get_or_insert_with(|| TableState::empty(commit.table));
            if commit.version != state.version.next() || commit.table != state.id {
                let place = entries(table).child(&entry_name(state.version.next()));
                return Err(Error::damaged(format!("`{place}` belongs to another version or table")));
            }
            state.apply(commit);
        }
    }
    Ok(state)
}

/// Publishes a commit, unless another writer has taken its version.
pub async fn append(table: &Place, commit: &Commit) -> Result<Created> {
    entries(table).child(&entry_name(commit.version)).create(envelope::seal(commit)?.into()).await
}

/// Writes a checkpoint of a published state, when one is due.
pub async fn checkpoint_if_due(table: &Place, state: &TableState) -> Result<()> {
    if !state.version.0.is_multiple_of(CHECKPOINT_EVERY) {
        return Ok(());
    }
    checkpoint(table, state.version).put(envelope::seal(state)?.into()).await?;
    last_checkpoint(table).put_unsynced(envelope::seal(&state.version)?.into()).await
}
