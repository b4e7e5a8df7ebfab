//! Writes that are staged, and not yet published.

use std::sync::Arc;
use std::time::SystemTime;

use indexmap::IndexMap;

use super::Connection;
use crate::{Error, Result, upkeep};
use incx_storage::format::{Copied, DataFile, Dialect, Operation, Origin, RelationName, RowCounts};
use incx_storage::table::{Folder, Namespace, Publish, Snapshot, Transaction, pins};

/// One table's staged writes. A clone is a savepoint.
#[derive(Clone)]
pub struct Draft {
    pub transaction: Transaction,
    pub home: Home,
    pub rows: RowCounts,
    /// New files, and their size.
    pub written: (u64, u64),
    /// `None` until a statement has changed something.
    pub operation: Option<Operation>,
    /// What it has cloned, and when the files were pinned.
    pub copied: Option<(Copied, SystemTime)>,
    base: Option<Snapshot>,
}

/// Who publishes a draft, and where.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Lake,
    Temporary,
    Job,
}

impl Draft {
    pub fn begin(folder: Folder, base: Option<Snapshot>, home: Home) -> Self {
        Self::resume(Transaction::begin(folder, base.as_ref()), base, home)
    }

    pub fn resume(transaction: Transaction, base: Option<Snapshot>, home: Home) -> Self {
        Self { transaction, home, rows: RowCounts::default(), written: (0, 0), operation: None, copied: None, base }
    }

    pub fn name(&self) -> RelationName {
        self.transaction.snapshot().folder.name().clone()
    }

    /// Whether a state of its table is the committed one that it builds on.
    pub fn started_from(&self, table: &Snapshot) -> bool {
        self.base.as_ref().is_some_and(|base| Arc::ptr_eq(&base.state, &table.state))
    }

    pub fn add(&mut self, files: Vec<DataFile>) {
        self.written.0 += files.len() as u64;
        self.written.1 += files.iter().map(|file| file.size).sum::<u64>();
        self.transaction.add(files);
    }

    /// Removes every row, and returns their count.
    pub fn clear(&mut self) -> u64 {
        let rows = self.transaction.snapshot().state.live_rows();
        self.transaction.remove(|_| true);
        rows
    }

    /// Records the dialect of the SQL in the table's definition.
    pub fn set_dialect(&mut self, dialect: Dialect) {
        let state = self.transaction.snapshot().state;
        if state.origin.dialect != dialect {
            self.transaction.record(Origin { dialect, ..state.origin.clone() }, state.inputs.clone());
        }
    }

    /// Notes what a statement did. The table is then no longer as its model left it, so no run may assume that.
    pub fn note(&mut self, operation: Operation, rows: RowCounts) {
        let state = self.transaction.snapshot().state;
        if operation != Operation::Clone {
            let origin = Origin { fingerprint: String::new(), coverage: None, computed: None, ..state.origin.clone() };
            self.transaction.record(origin, state.inputs.clone());
        }
        self.rows += rows;
        self.operation = Some(match (self.operation, operation) {
            (None, _) | (_, Operation::Replace | Operation::View | Operation::Drop | Operation::Clone) => operation,
            (Some(earlier), _) if earlier == operation || earlier == Operation::Replace => earlier,
            _ => Operation::Transaction,
        });
    }

    /// False if another writer came first.
    async fn publish(mut self, connection: &Connection, notices: &mut Vec<String>) -> Result<bool> {
        let Some(operation) = self.operation else { return Ok(true) };
        let (engine, rows) = (&connection.engine, self.rows);
        if let Some(retention) = engine.resources.tuning.retention {
            self.transaction.set_retention(retention);
        }
        let published = match self.copied {
            Some((_, pinned)) if pinned.elapsed().is_ok_and(|age| age > pins::ABANDONED_AFTER / 2) => Publish::LostRace,
            Some((copied, _)) => {
                let copied = Some(copied).filter(|_| operation == Operation::Clone);
                self.transaction.publish_as(operation, |commit| (commit.rows, commit.copied) = (rows, copied)).await?
            }
            None => self.transaction.publish(operation, rows).await?,
        };
        let Publish::Done(table) = published else { return Ok(false) };
        if self.home == Home::Temporary {
            let (name, temporary) = (table.folder.name().clone(), &mut connection.shared.lock().temporary);
            if table.state.is_dropped() {
                temporary.remove(&name)
            } else {
                temporary.insert(name, table)
            };
        } else {
            let before = self.base.as_ref().filter(|_| self.written.0 > 0);
            notices.extend(upkeep::after_build(engine, before, table).await.0.failures);
        }
        Ok(true)
    }
}

/// All that a statement or a transaction has staged.
#[derive(Clone, Default)]
pub struct Staged {
    pub drafts: IndexMap<RelationName, Draft>,
    /// Databases and schemas, and whether each is to exist.
    pub marks: Vec<(Namespace, bool)>,
}

impl Staged {
    /// Commits each table in turn. Gives the first table's name, with nothing committed, if it lost a race.
    pub async fn publish(mut self, connection: &Connection, notices: &mut Vec<String>) -> Result<Option<RelationName>> {
        // Drops come last, so that rows are never without a table if this is cut short.
        self.drafts
            .sort_by_cached_key(|_, draft| (draft.home == Home::Job, draft.transaction.snapshot().state.is_dropped()));
        let mut done = Vec::new();
        while let Some((name, draft)) = self.drafts.shift_remove_index(0) {
            let changes = draft.operation.is_some();
            let outcome = match draft.home {
                Home::Job => Ok(connection.shared.lock().lent.replace(draft).is_some()),
                _ => draft.publish(connection, notices).await,
            };
            let error = match outcome {
                Ok(true) => {
                    done.extend(changes.then(|| format!("`{name}`")));
                    continue;
                }
                Ok(false) => lost_race(&name),
                Err(error) if done.is_empty() => return self.abandon_for(error).await,
                Err(error) => error,
            };
            if done.is_empty() {
                self.abandon().await;
                return Ok(Some(name));
            }
            let error = error.context(format!("only the changes to {} were committed", done.join(", ")));
            return self.abandon_for(error.with_hint("see `incx history`; `incx restore` can undo them")).await;
        }
        for (namespace, exists) in &self.marks {
            connection.engine.lake.mark(namespace, *exists).await?;
        }
        Ok(None)
    }

    async fn abandon_for<T>(self, error: Error) -> Result<T> {
        self.abandon().await;
        Err(error)
    }

    /// Removes the files that were written. A job removes its own.
    pub async fn abandon(self) {
        for draft in self.drafts.into_values().filter(|draft| draft.home != Home::Job) {
            draft.transaction.abandon().await;
        }
    }
}

pub fn lost_race(name: &RelationName) -> Error {
    Error::storage(format!("another writer changed `{name}` first"))
}
