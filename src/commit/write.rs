//! One attempt at building one table: what it has read, what it has staged, and the tally of both.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::remote;
use crate::build::dry_run::Rehearsal;
use crate::build::{Action, Built, LateRows};
use crate::engine::{Engine, Progress, Scope, Session};
use crate::scan::{Dataset, FileCounts};
use crate::write::{Checks, Clustering, Key, Stored, TableWriter, update_index};
use crate::{ErrorKind, Result, upkeep};
use incx_storage::format::{
    Basis, CompleteWindows, Computed, Condition, Coverage, DataFile, Input, Inputs, Operation, Origin, Query,
    RelationName, RowCounts, TableSchema,
};
use incx_storage::table::{Publish, Snapshot, Transaction};

pub struct Job {
    pub session: Session,
    pub existing: Option<Snapshot>,
    pub transaction: Transaction,
    pub rows: RowCounts,
    pub notices: Vec<String>,
    pub late: Option<LateRows>,
    /// Set when the table is known to hold every row of the query.
    pub coverage: Option<Coverage>,
    /// Set when it is known to hold nothing else.
    pub computed: Option<Computed>,
    /// How it is built, when the operation does not tell, and why.
    pub action: Option<Action>,
    pub reason: Option<String>,
    /// The constraints that new rows must meet.
    pub checks: Option<Arc<Checks>>,
    /// The windows that a microbatch model has loaded.
    pub loaded: Option<CompleteWindows>,
    /// The query that an incremental model's rows came from.
    pub basis: Option<Basis>,
    /// The node's query as it was last rendered.
    pub(crate) rendered: Option<Query>,
    /// The columns that keep their case in Snowflake.
    pub(crate) quoted: BTreeSet<String>,
    /// The lower bounds in the query, once an incremental model is built in full.
    pub floors: Option<Vec<Condition>>,
    /// Set in a dry run, which stages nothing.
    pub rehearsal: Option<Rehearsal>,
    name: RelationName,
    pub(crate) fingerprint: String,
    /// The committed version that the transaction builds on. `existing` also has what hooks did to it.
    pub(crate) base: Option<Snapshot>,
    /// What hooks did to rows, which joins `rows` in the commit.
    pub(crate) hook_rows: RowCounts,
    /// New files, and their size.
    pub(crate) written: (u64, u64),
}

impl Job {
    pub async fn start(
        engine: &Engine,
        scope: &Scope,
        name: &RelationName,
        fingerprint: &str,
        progress: Progress,
    ) -> Result<Self> {
        let mut session = Session::new(engine, scope, progress);
        let (head, existing) = (session.catalog.head(name).await?, session.catalog.snapshot(name).await?);
        Ok(Self {
            transaction: Transaction::begin(engine.lake.folder(name)?, head.as_ref()),
            session,
            checks: None,
            loaded: existing.as_ref().and_then(|table| table.state.origin.complete_windows.clone()),
            basis: existing.as_ref().and_then(|table| table.state.origin.basis.clone()),
            rendered: None,
            quoted: existing.as_ref().map(|table| table.state.origin.quoted.clone()).unwrap_or_default(),
            floors: None,
            rehearsal: None,
            base: head,
            hook_rows: RowCounts::default(),
            existing,
            rows: RowCounts::default(),
            notices: Vec::new(),
            late: None,
            coverage: None,
            computed: None,
            action: None,
            reason: None,
            name: name.folded(),
            fingerprint: fingerprint.to_owned(),
            written: (0, 0),
        })
    }

    /// The name by which the table appears among a query's inputs.
    pub fn this(&self) -> String {
        self.name.quoted()
    }

    pub fn name(&self) -> &RelationName {
        &self.name
    }

    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Whether the queries that have been resolved read the job's own table.
    pub fn reads_itself(&self) -> bool {
        let this = self.this();
        self.session.catalog.datasets().any(|dataset| dataset.name == this)
    }

    /// Whether this is a dry run, which then notes that these plans would run.
    pub fn rehearses<'a>(&mut self, plans: impl IntoIterator<Item = &'a LogicalPlan>) -> bool {
        self.rehearsal.as_mut().map(|rehearsal| rehearsal.plans.extend(plans.into_iter().cloned())).is_some()
    }

    /// Leaves the table, and what it records, as they are.
    pub fn keep(&mut self) -> Operation {
        self.action = Some(Action::Current);
        Operation::Maintain
    }

    /// The table with the writes so far.
    pub fn stored(&mut self) -> Stored {
        let (snapshot, resources) = (self.transaction.snapshot(), self.session.engine.resources.clone());
        let is_untouched = self.existing.as_ref().is_some_and(|existing| Arc::ptr_eq(&existing.state, &snapshot.state));
        let dataset = match is_untouched {
            true => self.session.catalog.table(&self.name, &snapshot),
            false => Dataset::of_table(self.this(), &snapshot, resources.tuning.pruning, Progress::default()),
        };
        Stored { snapshot, dataset, resources }
    }

    pub fn writer(&self, schema: &TableSchema, clustering: &Clustering) -> TableWriter {
        let (resources, progress) = (self.session.engine.resources.clone(), self.session.catalog.progress.clone());
        TableWriter::new(self.transaction.snapshot().folder, schema.clone(), clustering.clone(), resources, progress)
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

    /// Removes every stored row.
    pub fn clear(&mut self) {
        self.rows.deleted += self.transaction.snapshot().state.live_rows();
        self.transaction.remove(|_| true);
        self.loaded = None;
    }

    pub async fn index(&mut self, key: &Key) -> Result<()> {
        let table = self.stored();
        let runs = match remote::index(self, &table, key).await? {
            Some(runs) => runs,
            None => update_index(&table, key).await?,
        };
        self.transaction.set_index(runs);
        Ok(())
    }

    /// Publishes what was staged, or removes it if staging failed. `None` if the job must be done again.
    pub async fn finish(mut self, staged: Result<Operation>) -> Result<Option<Built>> {
        self.commit(staged).await
    }

    /// Like [`Self::finish`], but after a success the job goes on from the new version. Its inputs stay pinned.
    pub async fn commit(&mut self, staged: Result<Operation>) -> Result<Option<Built>> {
        let spent = Transaction::begin(self.transaction.snapshot().folder, None);
        let transaction = std::mem::replace(&mut self.transaction, spent);
        let error = match staged {
            Ok(operation) => return self.publish(transaction, operation).await,
            Err(error) => error,
        };
        transaction.abandon().await;
        let lost_to_vacuum = error.kind() == ErrorKind::Damaged && self.session.catalog.is_outdated().await;
        if lost_to_vacuum { Ok(None) } else { Err(error) }
    }

    async fn publish(&mut self, mut transaction: Transaction, operation: Operation) -> Result<Option<Built>> {
        self.rows += std::mem::take(&mut self.hook_rows);
        let (this, catalog) = (self.this(), &self.session.catalog);
        let (own, inputs): (Vec<_>, Vec<_>) = catalog.datasets().partition(|dataset| dataset.name == this);
        let count = |datasets: &[&Dataset]| {
            let mut counts = FileCounts::default();
            datasets.iter().for_each(|dataset| counts += dataset.counts());
            counts
        };
        // A view holds no rows, so it stays the same however its inputs change.
        let recorded = inputs.iter().filter(|_| operation != Operation::View);
        let recorded = Inputs(recorded.map(|input| (input.name.clone(), Input::clone(&input.state))).collect());
        let (engine, dialect) = (&self.session.engine, self.session.scope.dialect);
        let (fingerprint, coverage, loaded) = (self.fingerprint.clone(), self.coverage.take(), self.loaded.clone());
        if self.action != Some(Action::Current) {
            let base = self.base.as_ref().map(|base| &base.state);
            let (computed, clock) = (self.computed.take(), base.and_then(|base| base.origin.clock));
            let mut origin = Origin {
                fingerprint,
                dialect,
                coverage,
                complete_windows: loaded,
                computed,
                clock,
                basis: self.basis.clone(),
                quoted: self.quoted.clone(),
            };
            // The time alone is not worth a commit.
            if !transaction.changes_no_answer()
                || base.is_none_or(|base| (&base.origin, &base.inputs) != (&origin, &recorded))
            {
                origin.clock = self.session.state.execution_props().query_execution_start_time;
            }
            transaction.record(origin, recorded);
        }
        // What reads the table stays current.
        let logged = if transaction.changes_no_answer() { Operation::Record } else { operation };
        if let Some(retention) = engine.resources.tuning.retention {
            transaction.set_retention(retention);
        }
        let remember = futures::future::join_all(catalog.sources().map(|source| source.remember()).collect::<Vec<_>>());
        let (published, _) = futures::join!(transaction.publish(logged, self.rows), remember);
        let Publish::Done(table) = published? else { return Ok(None) };
        let version = table.state.version;
        // A run that changes no row writes no data, though it may commit to record that its window moved.
        let before = self.base.as_ref().filter(|_| self.rows.inserted + self.rows.updated + self.rows.deleted > 0);
        let (upkeep, table) = upkeep::after_build(engine, before, table).await;
        self.notices.extend(catalog.sources().flat_map(|source| source.notices.clone()).chain(upkeep.failures));
        let built = Built {
            reason: self.reason.take(),
            action: self.action.take().unwrap_or(match operation {
                Operation::View => Action::View,
                Operation::Replace => Action::Full,
                _ => Action::Incremental,
            }),
            version: version.0,
            rows: std::mem::take(&mut self.rows),
            input_files: count(&inputs),
            table_files: count(&own),
            bytes_read: inputs.iter().map(|input| input.bytes_opened()).sum(),
            rows_read: catalog.progress.rows_read(),
            table_rows: table.state.live_rows(),
            late: self.late.take(),
            files_described: catalog.sources().map(|source| source.described).sum(),
            files_written: self.written.0,
            bytes_written: self.written.1,
            executors: catalog.progress.executors(),
            files_compacted: upkeep.files_compacted,
            notices: std::mem::take(&mut self.notices),
        };
        self.transaction = Transaction::begin(table.folder.clone(), Some(&table));
        self.session.catalog.pin(&table);
        (self.existing, self.base, self.written) = (Some(table.clone()), Some(table), (0, 0));
        Ok(Some(built))
    }
}
