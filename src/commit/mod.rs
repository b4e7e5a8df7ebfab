//! Every write to a table is staged in a [`TableWrite`], and published by [`commit`].
//!
//! Builds, statements, loads, repairs and programs all write this way, inside [`retry`]. Nothing that is staged can be
//! seen by another reader, and work that fails or loses a race removes the files that it wrote.
//!
//! On a [staged engine](Engine::staged), a commit is seen by that engine alone, until [`publish_staged`].

mod batch;
mod built;
mod columns;
mod remote;
mod schema_change;
mod write;

use futures::{FutureExt, StreamExt, stream};

pub(crate) use self::batch::{Batch, write_rows};
pub(crate) use self::built::finish;
pub use self::built::{Action, Built, LateRows};
pub(crate) use self::columns::Columns;
pub(crate) use self::remote::write_remotely;
pub(crate) use self::write::TableWrite;
use crate::engine::{Engine, Progress, Scope, Session};
use crate::upkeep::{Upkeep, after_commit};
use crate::{Error, ErrorKind, Result};
use incx_storage::format::{RelationName, Version};
pub(crate) use incx_storage::table::{Attempt, Publish, retry};
use incx_storage::table::{Chain, Published, Snapshot};

/// How many tables are given their upkeep at once.
const UPKEEP_AT_ONCE: usize = 8;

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

/// Publishes all the writes to the engine's lake, or none. Then come those to temporary tables, as in the result.
pub(crate) async fn commit(engine: &Engine, writes: Vec<TableWrite>) -> Result<Publish<Vec<Committed>>> {
    if let Some(stale) = writes.iter().find(|write| write.has_stale_pins()).map(|write| write.name().clone()) {
        abandon(writes).await;
        return Ok(Publish::LostRace(stale));
    }
    let changes: Vec<_> = writes.iter().filter_map(TableWrite::changed_rows).collect();
    let chains = writes.into_iter().map(|write| write.into_chain(engine));
    let (own, temporary): (Vec<Chain>, Vec<_>) = chains.partition(|chain| chain.folder().is_in(&engine.lake));
    let mut published = match engine.lake.publish(own).await? {
        Publish::Done(published) => published,
        Publish::LostRace(table) => return Ok(Publish::LostRace(table)),
    };
    for chain in temporary {
        match chain.publish().await? {
            Publish::Done(table) => published.push(table),
            Publish::LostRace(table) => return Err(lost_race(&table)),
        }
    }
    for (name, before, rows) in changes {
        let after = published.iter().map(|own| &own.table).filter(|table| *table.folder.name() == name);
        after.for_each(|after| {
            engine.recent.note([before.clone(), after.state.as_input()], rows.clone(), &engine.resources)
        });
    }
    Ok(Publish::Done(kept_up(engine, published).await))
}

/// Publishes all that a staged engine has committed, or none of it.
pub(crate) async fn publish_staged(engine: &Engine) -> Result<Publish<Vec<Committed>>> {
    let published = engine.lake.publish_staged().await;
    engine.recent.end_stage(matches!(published, Ok(Publish::Done(_))), &engine.resources);
    Ok(match published? {
        Publish::Done(published) => Publish::Done(kept_up(engine.below.as_deref().unwrap_or(engine), published).await),
        Publish::LostRace(table) => Publish::LostRace(table),
    })
}

/// Undoes all that a staged engine has committed.
pub(crate) async fn abandon_staged(engine: &Engine) {
    engine.recent.end_stage(false, &engine.resources);
    engine.lake.abandon_staged().await;
}

/// Gives each table of the engine's lake one step of upkeep, unless it is only staged.
async fn kept_up(engine: &Engine, published: Vec<Published>) -> Vec<Committed> {
    let keep_up = |published: Published| async move {
        let version = published.table.state.version;
        let (upkeep, table) = match published.table.folder.is_in(&engine.lake) && !engine.lake.is_staged() {
            true => after_commit(engine, published).await,
            false => (Upkeep::default(), published.table),
        };
        Committed { version, table, upkeep }
    };
    let tables: Vec<_> = published.into_iter().map(|published| keep_up(published).boxed()).collect();
    stream::iter(tables).buffered(UPKEEP_AT_ONCE).collect().await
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
