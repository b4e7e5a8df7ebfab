//! Every write to a table is staged in a [`TableWrite`], and published by [`commit`].
//!
//! Builds, statements, loads, repairs and programs all write this way, inside [`retry`]. Nothing that is staged can be
//! seen by another reader, and work that fails or loses a race removes the files that it wrote.

mod batch;
mod built;
mod columns;
mod remote;
mod schema_change;
mod write;

use itertools::Itertools;

pub(crate) use self::batch::{Batch, write_rows};
pub(crate) use self::built::finish;
pub use self::built::{Action, Built, LateRows};
pub(crate) use self::columns::Columns;
pub(crate) use self::remote::write_remotely;
pub(crate) use self::write::TableWrite;
use crate::engine::{Engine, Progress, Scope, Session};
use crate::upkeep::Upkeep;
use crate::{Error, ErrorKind, Result};
use incx_storage::format::{RelationName, Version};
use incx_storage::table::Snapshot;
pub(crate) use incx_storage::table::{Attempt, Publish, retry};

/// One table after a commit.
pub(crate) struct Committed {
    /// The version that the write made. It is the old one if the write changed nothing.
    pub version: Version,
    /// The table after the upkeep that followed.
    pub table: Snapshot,
    pub upkeep: Upkeep,
}

/// A session for one attempt, and an empty write to the table's latest version.
pub(crate) async fn begin(
    engine: &Engine,
    scope: &Scope,
    table: &RelationName,
    progress: Progress,
    attempt: Attempt,
) -> Result<(Session, TableWrite)> {
    let mut session = Session::new(engine, scope, progress);
    if attempt.has_little_memory {
        session.plan_for_little_memory();
    }
    let write = TableWrite::begin(&mut session, table).await?;
    Ok((session, write))
}

/// Publishes the writes in order. A lost race means that none was published; a later failure names those that were.
pub(crate) async fn commit(engine: &Engine, writes: Vec<TableWrite>) -> Result<Publish<Vec<Committed>>> {
    let (mut pending, mut done) = (writes.into_iter(), Vec::<Committed>::new());
    let failure = loop {
        let Some(write) = pending.next() else { return Ok(Publish::Done(done)) };
        match write.publish(engine).await {
            Ok(Publish::Done(committed)) => done.push(committed),
            Ok(Publish::LostRace(table)) => break Ok(table),
            Err(error) => break Err(error),
        }
    };
    abandon(pending.collect()).await;
    if done.is_empty() {
        return failure.map(Publish::LostRace);
    }
    let names = done.iter().map(|committed| format!("`{}`", committed.table.folder.name())).join(", ");
    let error = failure.map_or_else(|error| error, |table| lost_race(&table));
    Err(error
        .context(format!("only the changes to {names} were committed"))
        .with_hint("see `incx history`; `incx restore` can undo them"))
}

/// Removes the files that the writes made.
pub(crate) async fn abandon(writes: Vec<TableWrite>) {
    for write in writes {
        write.transaction.abandon().await;
    }
}

/// A session that misses a file has only lost a race, if a vacuum has been through a table since the session read it.
pub(crate) async fn unless_vacuumed<T>(session: &Session, error: Error) -> Result<Publish<T>> {
    if error.kind() != ErrorKind::Damaged {
        return Err(error);
    }
    session.catalog.vacuumed_table().await.map(Publish::LostRace).ok_or(error)
}

/// For a race that cannot be run again.
pub(crate) fn lost_race(table: &RelationName) -> Error {
    Error::storage(format!("another writer changed `{table}` first"))
}
