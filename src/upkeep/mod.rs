//! Looking after tables: compaction, vacuum and checks, and the ways back: history, restore and clone.
//!
//! These are methods of [`Engine`]. Each is safe beside builds and queries, and none takes a lock.

mod check;
mod choose;
mod compact;
mod scrub;
mod undo;

pub use check::Checked;
pub use compact::Compacted;
pub use undo::{Change, Reproduced};

use crate::dialect::parse_name;
use crate::engine::{Engine, Progress, Scope, Session};
use crate::{ErrorKind, Result};
use incx_storage::format::RelationName;
pub use incx_storage::table::Vacuumed;
use incx_storage::table::{Publish, Published, Snapshot};

/// What was done for a table after a write to it was committed.
#[derive(Default)]
pub(crate) struct Upkeep {
    pub files_compacted: u64,
    /// The write is committed, so these are only notices.
    pub failures: Vec<String>,
}

/// One bounded step each of compaction and expiry, for a table that has just been published.
/// Also gives the table after the last commit that was made.
pub(crate) async fn after_commit(
    engine: &Engine,
    Published { mut table, compact_since }: Published,
) -> (Upkeep, Snapshot) {
    let mut upkeep = Upkeep::default();
    if let Some(before) = compact_since.filter(|_| engine.resources.tuning.compaction) {
        let policy = choose::Policy::after_build(&engine.resources.tuning, &before, &table.state);
        match compact::step(engine, &table, &policy).await {
            Ok(Publish::Done(Some((after, compacted)))) => {
                (table, upkeep.files_compacted) = (after, compacted.files_read)
            }
            Ok(Publish::Done(None)) => {}
            Ok(Publish::LostRace(_)) => return (upkeep, table),
            Err(error) => upkeep.failures.push(format!("compaction failed, and changed no row: {}", error.message())),
        }
    }
    match table.expire_some().await {
        Ok(after) => table = after.unwrap_or(table),
        Err(error) => {
            upkeep.failures.push(format!("old versions were not removed: {}; run `incx vacuum`", error.message()))
        }
    }
    (upkeep, table)
}

impl Engine {
    /// The names of the lake's table folders, in order. One whose first build failed holds no table.
    pub async fn tables(&self) -> Result<Vec<RelationName>> {
        let mut names = self.lake.names().await?;
        names.sort();
        Ok(names)
    }

    /// The table or view that a name of one to three parts means, as it would in a query. It may be damaged or dropped.
    pub async fn resolve(&self, scope: &Scope, name: &str) -> Result<RelationName> {
        let parts = parse_name(name, scope.dialect)?;
        let mut catalog = Session::new(self, scope, Progress::default()).catalog;
        catalog.finds_dropped = true;
        let found = catalog.find(scope, &parts).await;
        match (found, &catalog.candidates(scope, &parts).await?[..]) {
            (Err(error), [only]) if error.kind() == ErrorKind::Damaged => Ok(only.clone()),
            (found, _) => Ok(found?.0),
        }
    }

    /// Expires a table's versions that are past their retention, and removes every file that nothing needs.
    /// [`Tuning`](crate::Tuning) has the periods. A dry run changes nothing.
    pub async fn vacuum(&self, table: &RelationName, dry_run: bool) -> Result<Vacuumed> {
        self.lake.folder(table)?.vacuum(&self.resources.tuning, dry_run).await
    }

    /// Removes what belongs to no one table: rows that are held back, and the decisions of commits that have expired.
    pub async fn vacuum_lake(&self) -> Result<()> {
        self.lake.discard_held_back().await?;
        self.lake.vacuum_decisions().await
    }
}

impl Scope {
    /// The full name for a new table. Parts that `name` leaves out are the namespace's or, without one, `beside`'s.
    pub fn new_name(&self, name: &str, beside: &RelationName) -> Result<RelationName> {
        let mut parts = parse_name(name, self.dialect)?;
        let (database, schema) = self.namespace.clone().unwrap_or((beside.database.clone(), beside.schema.clone()));
        let (name, schema) = (parts.pop().unwrap_or_default(), parts.pop().unwrap_or(schema));
        Ok(RelationName::new(parts.pop().unwrap_or(database), schema, name).folded())
    }
}
