//! `incremental`: the query's rows are a batch, which the model's strategy applies to the table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::config::{Plan, bind_strategy, describe};
use super::job::Job;
use super::schema_change::{Evolution, evolve};
use super::{Model, is_incremental, table};
use crate::format::{Definition, Operation, TableSchema};
use crate::project::{Incremental, Strategy};
use crate::sql::{Binder, Planned, RelationKind, RowWise};
use crate::write::{Changes, Clustering, Conform, Partitions, Rule, Spool, TableWriter, Upsert, size_of};
use crate::{Error, Result};

pub async fn stage(job: &mut Job, model: &Model<'_>, config: &Incremental) -> Result<Operation> {
    if model.calls_is_incremental && matches!(&config.strategy, Strategy::Overwrite(by) if by.fields.is_empty()) {
        return Err(Error::query(
            "without `partition_by`, insert_overwrite would replace the whole table with one batch",
        )
        .with_hint("set `partition_by`, or remove the is_incremental() filter"));
    }
    let existing = job.existing.clone();
    let incremental =
        is_incremental(model.materialization, existing.as_ref().map(RelationKind::of), model.full_refresh);
    if let Some((stored, schema)) =
        existing.as_ref().filter(|_| incremental).and_then(|table| Some((table, table.state.schema()?)))
    {
        let planned = job.session.plan(&(model.render)(true)?).await?;
        let operation = stage_batch(job, &planned, schema, config).await?;
        let rows = job.rows;
        if !planned.null_watermarks.contains(&job.this()) || rows.inserted + rows.updated + rows.unchanged > 0 {
            return Ok(operation);
        }
        if stored.state.live_rows() > 0 || config.full_refresh == Some(false) {
            job.notices
                .push("the watermark is NULL, so no row was loaded; give it a default with coalesce()".to_owned());
            return Ok(operation);
        }
        job.notices = vec!["the table was empty and its watermark NULL, so it was built as on a first run".to_owned()];
    }
    table::stage_query(job, &(model.render)(false)?, &config.layout, Some(config)).await
}

async fn stage_batch(
    job: &mut Job,
    planned: &Planned,
    stored: &TableSchema,
    config: &Incremental,
) -> Result<Operation> {
    let evolution = evolve(stored, planned.schema(), config.on_schema_change)?;
    let schema = &evolution.schema;
    let clustering = Binder::new(&mut job.session, schema)?.clustering(&config.layout.cluster_by).await?;
    let plan = bind_strategy(&mut job.session, schema, &config.strategy).await?;
    if schema != stored {
        change_schema(job, &evolution, &clustering).await?;
    }
    job.notices.extend(evolution.notices.iter().cloned());
    let table = job.stored();
    job.transaction.define(Definition::Table { schema: schema.clone(), cluster_by: config.layout.cluster_by.clone() });

    let batch = Batch { plan: &planned.plan, table: schema, conform: Conform::new(planned.schema(), schema) };
    let writer = job.writer(schema, &clustering);
    match plan {
        Plan::Append => batch.append(job, writer, None).await.map(|()| Operation::Append),
        Plan::OverwriteAll => {
            job.clear();
            batch.append(job, writer, None).await.map(|()| Operation::Overwrite)
        }
        Plan::Overwrite(mut partitions) => {
            batch.append(job, writer, Some(&mut partitions)).await?;
            let replaced = partitions.stored_rows(&table).await?;
            job.transaction.hide(replaced).await?;
            job.rows.deleted =
                table.snapshot.state.live_rows() + job.rows.inserted - job.transaction.snapshot().state.live_rows();
            Ok(Operation::Overwrite)
        }
        Plan::Upsert { key, mut rule, null_keys, predicates } => {
            let operation = if let Rule::Merge { kept } = &mut rule {
                let keeps = |column: &usize| kept.contains(column) || batch.conform.source_of(*column).is_none();
                *kept = (0..schema.columns.len()).filter(keeps).collect();
                Operation::Merge
            } else {
                Operation::DeleteInsert
            };
            let row_wise = RowWise::of(batch.plan, &describe(config, &key)).filter(|_| predicates.is_none());
            batch.upsert(job, writer, &Upsert { table, key, rule, null_keys, predicates }, row_wise).await?;
            Ok(operation)
        }
    }
}

/// Gives the table its new columns, and rewrites the files that would contradict them.
async fn change_schema(
    job: &mut Job,
    Evolution { schema, stale, .. }: &Evolution,
    clustering: &Clustering,
) -> Result<()> {
    let is_stale = |file: &crate::format::DataFile| stale.iter().any(|id| file.stats.contains_key(id));
    let old = job.stored().dataset.keeping(|file| file.stored().is_some_and(is_stale));
    let conform = Conform::new(&old.schema, schema);
    let plan = LogicalPlanBuilder::scan("stale", provider_as_source(Arc::new(old)), None)?.build()?;
    let (mut rows, mut writer) = (conformed(job, &plan, &conform).await?, job.writer(schema, clustering));
    while let Some(batch) = rows.try_next().await.map_err(|error| error.context("cannot retype the stored rows"))? {
        writer.write(batch).await?;
    }
    job.transaction.remove(is_stale);
    job.transaction.define(Definition::Table { schema: schema.clone(), cluster_by: Vec::new() });
    job.add(writer.finish().await?);
    Ok(())
}

async fn conformed(
    job: &Job,
    plan: &LogicalPlan,
    conform: &Conform,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let conform = conform.clone();
    Ok(job.session.execute(plan).await?.map(move |batch| conform.apply(&batch?)).boxed())
}

struct Batch<'a> {
    plan: &'a LogicalPlan,
    table: &'a TableSchema,
    conform: Conform,
}

impl Batch<'_> {
    async fn append(
        &self,
        job: &mut Job,
        mut writer: TableWriter,
        mut partitions: Option<&mut Partitions>,
    ) -> Result<()> {
        let mut rows = conformed(job, self.plan, &self.conform).await?;
        while let Some(batch) = rows.try_next().await? {
            if let Some(partitions) = &mut partitions {
                partitions.add(&partitions.key.of(&batch)?)?;
            }
            writer.write(batch).await?;
        }
        job.rows.inserted = job.add(writer.finish().await?);
        Ok(())
    }

    async fn upsert(
        &self,
        job: &mut Job,
        mut writer: TableWriter,
        upsert: &Upsert,
        row_wise: Option<RowWise>,
    ) -> Result<()> {
        let (resources, state) = (&upsert.table.resources, &upsert.table.snapshot.state);
        let distinct = state.origin.coverage.as_ref().is_some_and(|stored| stored.distinct);
        let split = match (&row_wise, &state.origin.coverage) {
            (Some(query), Some(stored)) if resources.tuning.skip_stored_inputs => query.split(stored, &state.inputs)?,
            _ => None,
        };
        let (mut staged, mut changes) = (Spool::new(resources), Changes::default());
        let mut rest = Some(self.plan);
        if let Some([new_files, old_files]) = &split {
            self.stage(job, new_files, &mut staged).await?;
            rest = Some(old_files);
            // A new row with a stored key may share it with a row of the old files, so then those are needed too.
            if staged.fits(resources.step_memory())
                && let located = upsert.locate(&staged).await?
                && located.is_all_new()
                && (distinct || self.is_settled(job, old_files, upsert, &mut changes).await?)
            {
                upsert.apply(located, &mut writer, &mut changes).await?;
                rest = None;
            }
        }
        if let Some(plan) = rest {
            self.stage(job, plan, &mut staged).await?;
            upsert.run(staged, &mut writer, &mut changes).await?;
        }
        job.rows = changes.counts;
        job.coverage = row_wise.map(|query| query.coverage(!changes.irregular_keys));
        let (files, ()) = futures::try_join!(writer.finish(), job.transaction.hide(changes.hidden))?;
        job.add(files);
        job.index(&upsert.key).await
    }

    /// Whether the plan's rows, which are stored, need not be applied again. It reads only their keys.
    async fn is_settled(&self, job: &Job, plan: &LogicalPlan, upsert: &Upsert, changes: &mut Changes) -> Result<bool> {
        let columns = upsert.key.columns().into_iter().filter_map(|column| self.conform.source_of(column));
        let narrow = LogicalPlanBuilder::from(plan.clone()).select(columns)?.build()?;
        let narrow = job.session.state.optimize(&narrow)?;
        let conform = Conform::new(narrow.schema().as_arrow(), self.table);
        let (mut rows, mut keys, mut bytes) = (job.session.execute(&narrow).await?, Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            bytes += size_of(&batch);
            if bytes > upsert.table.resources.step_memory() {
                return Ok(false);
            }
            keys.push(upsert.key.of(&conform.apply(&batch)?)?);
        }
        upsert.is_settled(upsert.key.join(&keys)?, changes).await
    }

    async fn stage(&self, job: &Job, plan: &LogicalPlan, staged: &mut Spool) -> Result<()> {
        let mut rows = conformed(job, plan, &self.conform).await?;
        while let Some(batch) = rows.try_next().await? {
            staged.push(batch)?;
        }
        Ok(())
    }
}
