//! All that a statement, or a transaction of statements, has staged.

use indexmap::IndexMap;

use super::Connection;
use crate::Result;
use crate::commit::{Publish, TableWrite, abandon, commit};
use incx_storage::format::RelationName;
use incx_storage::table::Namespace;

/// Where a table's writes go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Lake,
    Temporary,
    /// Back to the build that lent the table, to join its commit.
    Build,
}

/// A clone is a savepoint.
#[derive(Clone, Default)]
pub struct Staged {
    pub writes: IndexMap<RelationName, (Home, TableWrite)>,
    /// Databases and schemas, and whether each is to exist.
    pub marks: Vec<(Namespace, bool)>,
}

impl Staged {
    pub fn has_changes(&self) -> bool {
        !self.marks.is_empty() || self.writes.values().any(|(_, write)| write.operation.is_some())
    }

    pub async fn commit(self, connection: &Connection, notices: &mut Vec<String>) -> Result<Publish<()>> {
        let changed = self.writes.into_values().filter(|(_, write)| write.operation.is_some());
        let (mut lent, mut own): (Vec<_>, Vec<_>) = changed.partition(|(home, _)| *home == Home::Build);
        own.sort_by_key(|(home, _)| *home == Home::Temporary);
        let (engine, (homes, writes)): (_, (Vec<_>, Vec<_>)) = (connection.engine(), own.into_iter().unzip());
        let committed = match commit(&engine, writes).await? {
            Publish::Done(committed) => committed,
            Publish::LostRace(table) => return Ok(Publish::LostRace(table)),
        };
        let has_tables = !committed.is_empty();
        for (home, committed) in homes.into_iter().zip(committed) {
            notices.extend(committed.upkeep.failures);
            let (name, temporary) = (committed.table.folder.name().clone(), &mut connection.shared.lock().temporary);
            match home {
                Home::Temporary if committed.table.state.is_dropped() => drop(temporary.remove(&name)),
                Home::Temporary => drop(temporary.insert(name, committed.table)),
                Home::Lake | Home::Build => {}
            }
        }
        if let Some((_, write)) = lent.pop() {
            connection.shared.lock().lent = Some(write);
        }
        for (namespace, exists) in &self.marks {
            match engine.lake.mark(namespace, *exists).await {
                // The tables are committed, and a swap that was run again would be undone.
                Err(error) if has_tables => notices.push(format!("an empty schema may be left or lost: {error}")),
                marked => marked?,
            }
        }
        Ok(Publish::Done(()))
    }

    /// A statement can be run again, and a whole transaction cannot. So each table is looked at as it joins one, which
    /// gets it past what a writer that was killed has left undecided.
    pub async fn unless_overtaken(mut self, before: &Self) -> Result<Publish<Self>> {
        let is_new = |name: &RelationName| !before.writes.contains_key(name);
        let joined = self.writes.iter().filter(|(name, (home, _))| *home == Home::Lake && is_new(name));
        for (name, transaction) in
            joined.map(|(name, (_, write))| (name.clone(), write.transaction.clone())).collect::<Vec<_>>()
        {
            if transaction.is_overtaken().await? {
                self.writes.retain(|name, _| is_new(name));
                self.abandon().await;
                return Ok(Publish::LostRace(name));
            }
        }
        Ok(Publish::Done(self))
    }

    /// Removes the files that were written. A build removes those of its own table.
    pub async fn abandon(self) {
        let own = self.writes.into_values().filter(|(home, _)| *home != Home::Build);
        abandon(own.map(|(_, write)| write).collect()).await;
    }
}
