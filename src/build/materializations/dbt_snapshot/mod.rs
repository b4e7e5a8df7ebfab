//! Snapshots: each key has at most one current version, and a run writes only the versions that it ends or begins.

mod queries;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Fields, Schema};
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use itertools::Itertools;

use self::queries::{Queries, unquoted};
use super::increment::adopt_columns;
use super::replace;
use super::strategy::{Plan, bind_strategy};
use crate::build::model::outer::quoted;
use crate::build::model::unique_keys::unsound_keys;
use crate::commit::write::Job;
use crate::engine::FormulaBinder;
use crate::write::{Conform, Keys, Spool, TableWriter, Upsert};
use crate::{Error, Result};
use incx_dbt::project::{HardDeletes, Matching, NullKeys, OnSchemaChange, SnapshotConfig, Strategy, UpdateColumns};
use incx_storage::format::{Operation, Query, TableSchema};
use incx_storage::table::Snapshot;

pub async fn stage(job: &mut Job, query: &Query, config: &SnapshotConfig, base: Option<Snapshot>) -> Result<Operation> {
    let plan = job.session.resolve(query).await?;
    let (sent, source) = (plan.schema().as_arrow(), &TableSchema::for_rows(plan.schema().as_arrow())?);
    let stored = base.as_ref().map(|base| base.state.schema().ok_or_else(|| not_a_snapshot(job, "is a view")));
    let queries = Queries { config, query, source, stored: stored.transpose()?.map(|stored| (job.this(), stored)) };
    queries.stored.iter().try_for_each(|(_, stored)| stored.refuse_constraints())?;
    check_config(job, &queries).await?;
    let staged = stage_versions(job, &queries, sent).await;
    // The user's own SQL has been planned already, so a position would be in ours.
    staged.map_err(|error| error.at_sql(None).outside_ctes())
}

fn not_a_snapshot(job: &Job, fault: &str) -> Error {
    Error::query(format!("{} {fault}, so it cannot hold this snapshot", job.this()))
}

async fn check_config(job: &mut Job, queries: &Queries<'_>) -> Result<()> {
    let Queries { config, source, .. } = *queries;
    let meta = queries.meta_columns();
    if let Some(name) = meta.iter().find(|name| source.position(name).is_some()) {
        return Err(Error::query(format!("the query has a column `{name}`, which the snapshot adds"))
            .with_hint("leave it out of the query, or rename the added one with `snapshot_meta_column_names`"));
    }
    if let Some((_, stored)) = queries.stored {
        let missing =
            meta.iter().filter(|name| stored.position(name).is_none()).map(|name| format!("`{name}`")).join(", ");
        if !missing.is_empty() {
            return Err(not_a_snapshot(job, &format!("lacks the column(s) {missing}"))
                .with_hint("add them with `alter table`, set `snapshot_meta_column_names` to its own, or drop it"));
        }
    }
    queries.checked_columns()?;
    let mut binder = FormulaBinder::new(&mut job.session, source)?;
    let times = [("updated_at", &config.updated_at), ("dbt_valid_to_current", &config.valid_to_current)];
    let times = times.into_iter().filter_map(|(key, sql)| Some((key, sql.as_ref()?)));
    for (key, sql) in config.key.iter().map(|sql| ("unique_key", sql)).chain(times).collect_vec() {
        binder.expressions(key, sql).await?;
    }
    Ok(())
}

async fn stage_versions(job: &mut Job, queries: &Queries<'_>, sent: &Schema) -> Result<Operation> {
    let config = queries.config;
    let keys = LogicalPlanBuilder::from(job.session.plan(&queries.keys()).await?.plan);
    if let Some(keys) = unsound_keys(&job.session, keys).await? {
        return Err(Error::data(format!("the snapshot's `unique_key` is repeated or NULL in its query: {keys}"))
            .with_hint("keep one row for each key, for example with `qualify row_number() over (partition by ... order by ...) = 1`, and leave out NULL keys"));
    }
    let Some((_, stored)) = queries.stored else {
        return replace::stage_query(job, &queries.first_versions(), &config.layout, None).await;
    };
    if job.existing.as_ref().is_some_and(|table| table.state.origin.fingerprint != job.fingerprint()) {
        check_history(job, queries).await?;
    }
    let identity = Identity::of(job, config, stored).await?;
    let mut plans = vec![(job.session.plan(&queries.changes(&identity.columns)?).await?, true)];
    if config.hard_deletes != HardDeletes::Ignore {
        let deletions = job.session.plan(&queries.deletions(&identity.columns)).await?;
        plans.push((deletions, config.hard_deletes == HardDeletes::NewRecord));
    }
    let meta = queries.meta_columns().into_iter().filter_map(|name| stored.columns.get(stored.position(name)?));
    let meta = meta.map(|column| column.kind.field(&column.name).into());
    let sent = Schema::new(sent.fields().iter().cloned().chain(meta).collect::<Fields>());
    let (schema, clustering) =
        adopt_columns(job, stored, &sent, OnSchemaChange::AppendNewColumns, &config.layout).await?;

    let mut versions = Versions {
        writer: job.writer(&schema, &clustering),
        endings: Spool::new(&job.session.engine.resources),
        schema: &schema,
        config,
        identity,
        begun: 0,
    };
    for (planned, begins) in plans {
        let mut rows = job.session.execute(&planned.plan).await?;
        while let Some(batch) = rows.try_next().await? {
            versions.end(&batch)?;
            if begins {
                versions.begin(&batch).await?;
            }
        }
    }
    versions.write(job, queries.is_current()).await?;
    Ok(Operation::Merge)
}

/// Refuses a history that this run would give overlapping versions. Only another writer or another config can leave one.
async fn check_history(job: &mut Job, queries: &Queries<'_>) -> Result<()> {
    let keys = LogicalPlanBuilder::from(job.session.plan(&queries.current_keys()).await?.plan);
    if let Some(keys) = unsound_keys(&job.session, keys).await? {
        return Err(Error::data(format!(
            "the snapshot's table has several current versions for the `unique_key` {keys}"
        ))
        .with_hint("restore its `unique_key`, or end all but one of them with `incx query \"update ...\"`"));
    }
    let Some(left_open) = queries.left_open() else { return Ok(()) };
    let planned = job.session.plan(&left_open).await?;
    let found: Vec<_> = job.session.execute(&planned.plan).await?.try_collect().await?;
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
    async fn of(job: &mut Job, config: &SnapshotConfig, stored: &TableSchema) -> Result<Self> {
        let (mut binder, mut key, mut columns) =
            (FormulaBinder::new(&mut job.session, stored)?, Vec::new(), Vec::new());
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
    async fn write(mut self, job: &mut Job, is_current: String) -> Result<()> {
        let (columns, null_keys) = (&self.config.columns, NullKeys::Match);
        let matching = Matching { key: self.identity.key, predicates: vec![is_current], null_keys };
        let ending = Strategy::Merge(matching, UpdateColumns::Only(vec![columns.valid_to.clone()]));
        if self.endings.rows > 0
            && let Plan::Upsert { key, rule, predicates, .. } =
                bind_strategy(&mut job.session, self.schema, &ending).await?
        {
            let upsert = Upsert { table: job.stored(), key, rule, null_keys, predicates };
            let ended = upsert.run(self.endings, &mut self.writer).await;
            let ended = ended.map_err(|error| error.context("cannot end versions"))?;
            job.rows = ended.counts;
            job.transaction.hide(ended.hidden).await?;
        }
        job.rows.inserted = self.begun;
        job.add(self.writer.finish().await?);
        Ok(())
    }
}
