//! The changes to one table that are staged, and not yet published.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Columns, remote};
use crate::Result;
use crate::engine::{ChangedRows, Engine, Progress, Session};
use crate::scan::Dataset;
use crate::write::{Checks, Key, Stored, TableWriter, update_index};
use incx_storage::format::{
    Computed, Copied, Coverage, DataFile, Input, Inputs, Operation, Origin, RelationName, RowCounts, TableState,
};
use incx_storage::table::{Chain, Folder, Snapshot, Transaction, pins};

/// A clone is a savepoint: either may be published, but not both.
#[derive(Clone)]
pub struct TableWrite {
    pub transaction: Transaction,
    /// What the log will call the commit. `None` while there is nothing to publish.
    pub operation: Option<Operation>,
    /// What a build, a load or a program did to rows.
    pub rows: RowCounts,
    /// What statements did to rows, hooks included.
    pub statement_rows: RowCounts,
    pub proofs: Proofs,
    /// The constraints that each new row must meet.
    pub checks: Option<Arc<Checks>>,
    /// What the author should know about the write.
    pub notices: Vec<String>,
    /// Set while the write is only `insert`s whose rows do not depend on the table's.
    pub is_blind: bool,
    /// The committed version that the write builds on. It may be a drop.
    base: Option<Snapshot>,
    /// The number of new files, and their size.
    pub(super) written: (u64, u64),
    /// The table that was cloned into this one, and when its files were pinned.
    cloned: Option<(Copied, SystemTime)>,
}

/// What lets a later build save work. A write starts with none, so no proof outlives a change to the rows.
#[derive(Clone, Default)]
pub struct Proofs {
    /// Set when the table holds every row of its query's window.
    pub coverage: Option<Coverage>,
    /// Set when the table holds exactly its query's rows.
    pub computed: Option<Computed>,
    /// Set when these are all the rows that the write removes and adds.
    pub changes: Option<Arc<ChangedRows>>,
}

impl TableWrite {
    /// An empty write to the version of a table that the session reads.
    pub async fn begin(session: &mut Session, name: &RelationName) -> Result<Self> {
        let head = session.catalog.head(name).await?;
        let folder = head.as_ref().map_or_else(|| session.engine.lake.folder(name), |head| Ok(head.folder.clone()))?;
        Ok(Self::new(folder, head))
    }

    pub fn new(folder: Folder, base: Option<Snapshot>) -> Self {
        let transaction = Transaction::begin(folder, base.as_ref());
        let (operation, rows, statement_rows, proofs, checks, notices, is_blind, written, cloned) = Default::default();
        Self { transaction, operation, rows, statement_rows, proofs, checks, notices, is_blind, base, written, cloned }
    }

    pub fn name(&self) -> &RelationName {
        self.transaction.folder().name()
    }

    /// The name by which the table appears among a query's inputs.
    pub fn this(&self) -> String {
        self.name().quoted()
    }

    pub fn base(&self) -> Option<&Snapshot> {
        self.base.as_ref()
    }

    /// The table's state with the writes so far.
    pub fn state(&self) -> &TableState {
        self.transaction.state()
    }

    /// The table or view with the writes so far, if there is one.
    pub fn table(&self) -> Option<Snapshot> {
        let exists = !self.state().is_dropped() && self.state().schema().is_none_or(|table| !table.columns.is_empty());
        exists.then(|| self.transaction.snapshot())
    }

    /// The rows with the writes so far. Reads of them count towards the session's files until the first write.
    pub fn stored(&self, session: &mut Session) -> Stored {
        let (snapshot, resources) = (self.transaction.snapshot(), session.engine.resources.clone());
        let dataset = match session.catalog.pinned(&self.this()) {
            Some(pinned) if pinned.state.has_rows_of(&snapshot.state) => session.catalog.table(self.name(), &snapshot),
            _ => Dataset::of_table(self.this(), &snapshot, resources.tuning.pruning, Progress::default()),
        };
        Stored { snapshot, dataset, resources }
    }

    /// A writer of files that are not the table's until they are [added](Self::add).
    pub fn writer(&self, session: &Session, Columns { schema, clustering, .. }: &Columns) -> TableWriter {
        let (resources, progress) = (session.engine.resources.clone(), session.catalog.progress.clone());
        TableWriter::new(self.transaction.folder().clone(), schema.clone(), clustering.clone(), resources, progress)
            .checking(self.checks.clone())
    }

    /// Adds files to the table, and returns their row count.
    pub fn add(&mut self, files: Vec<DataFile>) -> u64 {
        self.written.0 += files.len() as u64;
        self.written.1 += files.iter().map(|file| file.size).sum::<u64>();
        let rows = files.iter().map(|file| file.rows).sum();
        self.transaction.add(files);
        rows
    }

    /// Removes every row, and returns their count. Complete windows and a feed's deletes are forgotten too.
    pub fn clear(&mut self) -> u64 {
        let rows = self.state().live_rows();
        self.transaction.remove(|_| true);
        let origin = self.transaction.origin();
        (origin.complete_windows, origin.tombstones) = (None, None);
        rows
    }

    /// Brings the key index up to the table's files.
    pub async fn index(&mut self, session: &mut Session, key: &Key) -> Result<()> {
        let table = self.stored(session);
        let runs = match remote::index(session, &table, key).await? {
            Some(runs) => runs,
            None => update_index(&table, key).await?,
        };
        self.transaction.set_index(runs);
        Ok(())
    }

    /// Makes the table share the files of another's committed version.
    pub async fn clone_table(&mut self, original: &Snapshot) -> Result<()> {
        let (table, now) = (original.folder.name().clone(), SystemTime::now());
        let rows = self.transaction.stage_clone(original).await?;
        self.note_statement(Operation::Clone, rows);
        let pinned = self.cloned.as_ref().map_or(now, |(_, earlier)| *earlier);
        self.cloned = Some((Copied { table, version: original.state.version }, pinned));
        Ok(())
    }

    /// Notes what a statement did. The table is then no longer as its model left it, so no build may assume that.
    pub fn note_statement(&mut self, operation: Operation, rows: RowCounts) {
        if operation != Operation::Clone {
            self.transaction.disown();
        }
        (self.proofs, self.is_blind) = Default::default();
        self.statement_rows += rows;
        self.operation = Some(match (self.operation, operation) {
            (None, _) | (_, Operation::Replace | Operation::View | Operation::Drop | Operation::Clone) => operation,
            (Some(earlier), _) if earlier == operation || earlier == Operation::Replace => earlier,
            _ => Operation::Transaction,
        });
    }

    /// Records where the rows came from: the model with this fingerprint, and the inputs that the session read.
    pub fn record(&mut self, session: &Session, operation: Operation, fingerprint: &str) {
        let this = self.this();
        // A view holds no rows, so it stays the same however its inputs change.
        let inputs = session.catalog.datasets().filter(|input| input.name != this && operation != Operation::View);
        let inputs = Inputs(inputs.map(|input| (input.name.clone(), Input::clone(&input.state))).collect());
        let (Proofs { coverage, computed, .. }, base) =
            (self.proofs.clone(), self.base.as_ref().map(|base| &base.state));
        let mut origin = Origin {
            fingerprint: fingerprint.to_owned(),
            dialect: session.scope.dialect,
            coverage,
            computed,
            clock: base.and_then(|base| base.origin.clock),
            ..self.state().origin.clone()
        };
        // The time alone is not worth a commit.
        let is_as_before = base.is_some_and(|base| (&base.origin, &base.inputs) == (&origin, &inputs));
        if !is_as_before || !self.transaction.changes_no_answer() {
            origin.clock = session.state.execution_props().query_execution_start_time;
        }
        self.transaction.record(origin, inputs);
        (self.operation, self.is_blind) = (Some(operation), false);
    }

    pub(super) fn all_rows(&self) -> RowCounts {
        let mut rows = self.rows;
        rows += self.statement_rows;
        rows
    }

    /// Whether it is a clone that has waited so long that its files may no longer be pinned.
    pub(super) fn has_stale_pins(&self) -> bool {
        self.cloned
            .as_ref()
            .is_some_and(|(_, pinned)| pinned.elapsed().is_ok_and(|age| age > pins::ABANDONED_AFTER / 2))
    }

    /// The table, its version before the write, and all the rows that the write removes and adds, if those are known.
    pub(super) fn changed_rows(&self) -> Option<(RelationName, Input, Arc<ChangedRows>)> {
        Some((self.name().clone(), self.base.as_ref()?.state.as_input(), self.proofs.changes.clone()?))
    }

    pub(super) fn into_chain(mut self, engine: &Engine) -> Chain {
        let (operation, rows) = (self.operation.unwrap_or(Operation::Record), self.all_rows());
        if let Some(retention) = engine.resources.tuning.retention {
            self.transaction.set_retention(retention);
        }
        let mut chain = match self.cloned.filter(|_| operation == Operation::Clone) {
            Some((copied, _)) => {
                self.transaction.into_chain_as(operation, |commit| (commit.rows, commit.copied) = (rows, Some(copied)))
            }
            None => self.transaction.into_chain(operation, rows),
        };
        // A run that changes no row compacts nothing, though it may commit to record that its window moved.
        (chain.wants_compaction, chain.is_blind) = (self.written.0 + self.rows.deleted > 0, self.is_blind);
        chain
    }
}
