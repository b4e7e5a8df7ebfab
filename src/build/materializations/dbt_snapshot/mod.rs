//! Snapshots: each key has at most one current version, and a run writes only the versions that it ends or begins.

mod changed;
mod queries;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Fields, Schema};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::Itertools;

use self::changed::Changed;
use self::queries::{Queries, unquoted};
use super::Reads;
use super::replace::Replacement;
use super::strategy::BoundStrategy;
use crate::build::model::{Model, quoted, unsound_keys};
use crate::commit::{Columns, TableWrite};
use crate::engine::{FormulaBinder, Session};
use crate::write::{Conform, Keys, Spool, TableWriter, Upsert};
use crate::{Error, Result};
use incx_dbt::project::{HardDeletes, Matching, NullKeys, OnSchemaChange, SnapshotConfig, Strategy, UpdateColumns};
use incx_storage::format::{Operation, Query, TableSchema};

pub struct History<'a> {
    /// The keys of the query's rows, which must be distinct.
    keys: LogicalPlan,
    run: Run<'a>,
    changed: Changed,
}

enum Run<'a> {
    First(Box<Replacement>),
    Later(Box<Changes<'a>>),
}

/// A run on a table that has versions.
struct Changes<'a> {
    config: &'a SnapshotConfig,
    /// The keys of the current versions, and the last versions that are left open, if the history must be checked.
    audit: Option<(LogicalPlan, Option<LogicalPlan>)>,
    /// Each query's rows end versions, and may begin them too.
    plans: Vec<(LogicalPlan, bool)>,
    columns: Columns,
    identity: Identity,
    /// The condition that a stored version is current.
    is_current: String,
}

impl<'a> History<'a> {
    pub async fn decide(
        model: &Model<'_>,
        session: &mut Session,
        write: &TableWrite,
        (query, config): (&Query, &'a SnapshotConfig),
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let (plan, base, this) = (session.resolve(query).await?, model.base(write), write.this());
        let (sent, source) = (plan.schema().as_arrow(), &TableSchema::for_rows(plan.schema().as_arrow())?);
        let stored = base.as_ref().map(|base| base.state.schema().ok_or_else(|| not_a_snapshot(&this, "is a view")));
        let queries = Queries { config, query, source, stored: stored.transpose()?.map(|stored| (this, stored)) };
        queries.stored.iter().try_for_each(|(_, stored)| stored.refuse_constraints())?;
        check_config(session, &queries).await?;
        let changed = Changed::find(model, session, write, (query, config), source).await?;
        let narrowed = Query::from(format!("select * from {}", changed::SOURCE).as_str());
        let queries = match (&changed.locals, &queries.stored) {
            (Some(_), Some((_, stored))) => {
                Queries { query: &narrowed, stored: Some((changed::HISTORY.to_owned(), stored)), ..queries }
            }
            _ => queries,
        };
        let locals = changed.locals.clone().unwrap_or_default();
        let planned = async {
            let keys = session.plan_beside(&queries.keys(), &locals).await?;
            let Some((_, stored)) = queries.stored else {
                let plan = session.plan(&queries.first_versions()).await?.plan;
                let first = Replacement::decide(session, plan, &config.layout, None).await?;
                return Ok(Self { keys, run: Run::First(Box::new(first)), changed });
            };
            // Only another writer or another config can leave a history that a run would give overlapping versions.
            let mut audit = None;
            if write.state().origin.fingerprint != model.recorded_fingerprint() {
                let (current, mut left_open) = (session.plan(&queries.current_keys()).await?.plan, None);
                if let Some(query) = queries.left_open() {
                    left_open = Some(session.plan(&query).await?.plan);
                }
                audit = Some((current, left_open));
            }
            let identity = Identity::of(session, config, stored).await?;
            let mut plans = vec![(session.plan_beside(&queries.changes(&identity.columns)?, &locals).await?, true)];
            if config.hard_deletes != HardDeletes::Ignore {
                let deletions = session.plan_beside(&queries.deletions(&identity.columns), &locals).await?;
                plans.push((deletions, config.hard_deletes == HardDeletes::NewRecord));
            }
            let meta = queries.meta_columns().into_iter().filter_map(|name| stored.columns.get(stored.position(name)?));
            let meta = meta.map(|column| column.kind.field(&column.name).into());
            let sent = Schema::new(sent.fields().iter().cloned().chain(meta).collect::<Fields>());
            let (rule, cluster_by) = (OnSchemaChange::AppendNewColumns, &config.layout.cluster_by);
            let columns = Columns::evolved(session, (stored, &sent), rule, cluster_by, notices).await?;
            let changes = Changes { config, audit, plans, columns, identity, is_current: queries.is_current() };
            Ok(Self { keys, run: Run::Later(Box::new(changes)), changed })
        };
        planned.await.map_err(in_our_sql)
    }

    pub fn is_first(&self) -> bool {
        matches!(self.run, Run::First(_))
    }

    pub fn reads(&self) -> Reads {
        match &self.run {
            Run::First(first) => Reads::of([&first.plan]),
            Run::Later(changes) => Reads { has_begun: true, ..Reads::of(changes.plans.iter().map(|(plan, _)| plan)) },
        }
    }

    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        if let Some(keys) = unsound_keys(session, LogicalPlanBuilder::from(self.keys)).await.map_err(in_our_sql)? {
            return Err(Error::data(format!("the snapshot's `unique_key` is repeated or NULL in its query: {keys}"))
                .with_hint("keep one row for each key, for example with `qualify row_number() over (partition by ... order by ...) = 1`, and leave out NULL keys"));
        }
        let staged = match self.run {
            Run::First(first) => first.stage(session, write).await,
            Run::Later(changes) => changes.stage(session, write).await,
        };
        self.changed.record(session, write).await;
        staged.map_err(in_our_sql)
    }
}

/// The user's own SQL has been planned already, so an error's position would be in ours.
fn in_our_sql(error: Error) -> Error {
    error.at_sql(None).outside_ctes()
}

fn not_a_snapshot(table: &str, fault: &str) -> Error {
    Error::query(format!("{table} {fault}, so it cannot hold this snapshot"))
}

async fn check_config(session: &mut Session, queries: &Queries<'_>) -> Result<()> {
    let Queries { config, source, .. } = *queries;
    let meta = queries.meta_columns();
    if let Some(name) = meta.iter().find(|name| source.position(name).is_some()) {
        return Err(Error::query(format!("the query has a column `{name}`, which the snapshot adds"))
            .with_hint("leave it out of the query, or rename the added one with `snapshot_meta_column_names`"));
    }
    if let Some((table, stored)) = &queries.stored {
        let missing =
            meta.iter().filter(|name| stored.position(name).is_none()).map(|name| format!("`{name}`")).join(", ");
        if !missing.is_empty() {
            return Err(not_a_snapshot(table, &format!("lacks the column(s) {missing}"))
                .with_hint("add them with `alter table`, set `snapshot_meta_column_names` to its own, or drop it"));
        }
    }
    queries.checked_columns()?;
    let mut binder = FormulaBinder::new(session, source)?;
    let times = [("updated_at", &config.updated_at), ("dbt_valid_to_current", &config.valid_to_current)];
    let times = times.into_iter().filter_map(|(key, sql)| Some((key, sql.as_ref()?)));
    for (key, sql) in config.key.iter().map(|sql| ("unique_key", sql)).chain(times).collect_vec() {
        binder.expressions(key, sql).await?;
    }
    Ok(())
}

impl Changes<'_> {
    async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        if let Some((current_keys, left_open)) = self.audit {
            check_history(session, current_keys, left_open).await?;
        }
        self.columns.stage(session, write).await?;
        let mut versions = Versions {
            writer: write.writer(session, &self.columns),
            endings: Spool::new(&session.engine.resources),
            schema: &self.columns.schema,
            config: self.config,
            identity: self.identity,
            begun: 0,
        };
        for (plan, begins) in self.plans {
            let mut rows = session.execute(&plan).await?;
            while let Some(batch) = rows.try_next().await? {
                versions.end(&batch)?;
                if begins {
                    versions.begin(&batch).await?;
                }
            }
        }
        versions.write(session, write, self.is_current).await?;
        Ok(Operation::Merge)
    }
}

/// Refuses a history that this run would give overlapping versions.
async fn check_history(session: &Session, current_keys: LogicalPlan, left_open: Option<LogicalPlan>) -> Result<()> {
    if let Some(keys) = unsound_keys(session, LogicalPlanBuilder::from(current_keys)).await? {
        return Err(Error::data(format!(
            "the snapshot's table has several current versions for the `unique_key` {keys}"
        ))
        .with_hint("restore its `unique_key`, or end all but one of them with `incx query \"update ...\"`"));
    }
    let Some(left_open) = left_open else { return Ok(()) };
    let found: Vec<_> = session.execute(&left_open).await?.try_collect().await?;
    if found.iter().any(|rows| rows.num_rows() > 0) {
        return Err(Error::data(
            "the snapshot's table has last versions that end in the future, and do not count as current",
        )
        .with_hint("set `dbt_valid_to_current` to their end, or set that to NULL with `incx query \"update ...\"`"));
    }
    Ok(())
}

/// What tells a current version from the others. Its id does not: NULL and '' hash alike, and so do `a|b, c` and `a, b|c`.
struct Identity {
    /// The id, and the parts of the `unique_key` that stored rows can be looked up by.
    key: Vec<String>,
    /// The table's columns that those read.
    columns: Vec<String>,
}

impl Identity {
    async fn of(session: &mut Session, config: &SnapshotConfig, stored: &TableSchema) -> Result<Self> {
        let (mut binder, mut key, mut columns) = (FormulaBinder::new(session, stored)?, Vec::new(), Vec::new());
        for sql in config.key.iter().cloned().chain([quoted(unquoted(&config.columns.scd_id))]).collect_vec() {
            let parts = binder.expressions("unique_key", &sql).await?;
            let [part] = &parts[..] else { continue };
            let formula = binder.formula(part)?;
            if Keys::supports(&formula.data_type) && !formula.columns.is_empty() {
                columns.extend(formula.columns.iter().map(|&at| stored.columns[at].name.clone()));
                key.push(sql);
            }
        }
        Ok(Self { key, columns: columns.into_iter().unique().collect() })
    }
}

/// The versions that a run ends and begins. It takes the rows of [`Queries::changes`].
struct Versions<'a> {
    writer: TableWriter,
    /// The identity and the end of each version that ends, among the table's columns.
    endings: Spool,
    schema: &'a TableSchema,
    config: &'a SnapshotConfig,
    identity: Identity,
    begun: u64,
}

impl Versions<'_> {
    async fn begin(&mut self, changes: &RecordBatch) -> Result<()> {
        let rows = changes.project(&(2 + self.identity.columns.len()..changes.num_columns()).collect_vec())?;
        self.begun += rows.num_rows() as u64;
        self.writer.write(Conform::new(rows.schema_ref(), self.schema).apply(&rows)?).await
    }

    fn end(&mut self, changes: &RecordBatch) -> Result<()> {
        let names = [unquoted(&self.config.columns.valid_to)].into_iter();
        let names = names.chain(self.identity.columns.iter().map(String::as_str));
        let endings = RecordBatch::try_from_iter(names.zip(changes.columns()[1..].iter().cloned()))?;
        let endings = filter_record_batch(&endings, changes.column(0).as_boolean())?;
        if endings.column(0).logical_null_count() > 0 {
            return Err(Error::data("a changed row has a NULL `updated_at`, so its old version would never end")
                .with_hint("give it a default with coalesce(), or remove `updated_at` to use the time of the run"));
        }
        self.endings.push(Conform::new(endings.schema_ref(), self.schema).apply(&endings)?)
    }

    /// An id recurs when a row changes and keeps its time, so only current versions are matched.
    async fn write(mut self, session: &mut Session, write: &mut TableWrite, is_current: String) -> Result<()> {
        let (columns, null_keys) = (&self.config.columns, NullKeys::Match);
        let matching = Matching { key: self.identity.key, predicates: vec![is_current], null_keys };
        let ending = Strategy::Merge(matching, UpdateColumns::Only(vec![columns.valid_to.clone()]));
        if self.endings.rows > 0
            && let BoundStrategy::Upsert { key, rule, predicates, .. } =
                BoundStrategy::new(session, self.schema, &ending).await?
        {
            let upsert = Upsert { table: write.stored(session), key, rule, null_keys, predicates };
            let ended = upsert.run(self.endings, &mut self.writer).await;
            let ended = ended.map_err(|error| error.context("cannot end versions"))?;
            write.rows = ended.counts;
            write.transaction.hide(ended.hidden).await?;
        }
        write.rows.inserted = self.begun;
        write.add(self.writer.finish().await?);
        Ok(())
    }
}
