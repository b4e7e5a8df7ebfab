//! `incremental`: the query's rows are a batch, which the model's strategy applies to the table.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;

use super::strategy::{Plan, bind_strategy, describe};
use super::{replace, upsert};
use crate::analysis::RowWise;
use crate::build::{Model, Pass, notices};
use crate::commit::batch::Batch;
use crate::commit::schema_change::{Evolution, evolve, refuse_zone_casts};
use crate::commit::write::Job;
use crate::engine::{FormulaBinder, Planned};
use crate::write::{Clustering, Destination, Partitions, Rule, Stored, Upsert};
use crate::{Error, Result};
use incx_dbt::project::{Incremental, Layout, OnSchemaChange, Strategy};
use incx_storage::format::{DataFile, Definition, Operation, TableSchema};

pub fn check_config(model: &Model<'_>, config: &Incremental) -> Result<()> {
    if model.calls_is_incremental && matches!(&config.strategy, Strategy::Overwrite(by) if by.fields.is_empty()) {
        return Err(Error::query(
            "without `partition_by`, insert_overwrite would replace the whole table with one batch",
        )
        .with_hint("set `partition_by`, or remove the is_incremental() filter"));
    }
    Ok(())
}

pub async fn stage(job: &mut Job, model: &Model<'_>, config: &Incremental, pass: &mut Pass) -> Result<Operation> {
    check_config(model, config)?;
    pass.is_incremental = model.is_incremental(job);
    let query = model.begin(job, &model.hooks.before, pass).await?;
    let mut query = model.contracted(job, query).await?;
    let (existing, incremental) = (job.existing.clone(), pass.is_incremental);
    if let Some((stored, schema)) =
        existing.as_ref().filter(|_| incremental).and_then(|table| Some((table, table.state.schema()?)))
    {
        let planned = job.session.plan(&query).await?;
        notices::check_window(job, &planned, config, model.label).await;
        let operation = stage_batch(job, &planned, schema, config).await?;
        let rows = job.rows;
        if !planned.has_null_watermark(&job.this()) || rows.inserted + rows.updated + rows.unchanged > 0 {
            return Ok(operation);
        }
        if stored.state.live_rows() > 0 || config.full_refresh == Some(false) {
            job.notices
                .push("the watermark is NULL, so no row was loaded; give it a default with coalesce()".to_owned());
            return Ok(operation);
        }
        job.notices = vec!["the table was empty and its watermark NULL, so it was built as on a first run".to_owned()];
        pass.is_incremental = false;
        query = model.render(job, None, *pass)?;
        query = model.contracted(job, query).await?;
    }
    replace::stage_query(job, &query, &config.layout, Some(config)).await
}

pub async fn stage_batch(
    job: &mut Job,
    planned: &Planned,
    stored: &TableSchema,
    config: &Incremental,
) -> Result<Operation> {
    let (schema, clustering) =
        adopt_columns(job, stored, planned.schema(), config.on_schema_change, &config.layout).await?;
    let plan = bind_strategy(&mut job.session, &schema, &config.strategy).await?;
    let (table, schema) = (job.stored(), &schema);

    let batch = Batch::new(&planned.plan, schema, &clustering);
    match plan {
        Plan::Append => {
            batch.append(job, &batch.destination(job)).await?;
            Ok(Operation::Append)
        }
        Plan::OverwriteAll => {
            job.clear();
            batch.append(job, &batch.destination(job)).await?;
            Ok(Operation::Overwrite)
        }
        Plan::Overwrite(mut partitions) => {
            let destination = Destination { partition_by: Some(partitions.key.clone()), ..batch.destination(job) };
            partitions.add(batch.append(job, &destination).await?.partitions);
            delete_partitions(job, &partitions, &table).await?;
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
            let row_wise = RowWise::of(batch.plan, describe(config, &key)).filter(|_| predicates.is_none());
            upsert::stage(job, &batch, &Upsert { table, key, rule, null_keys, predicates }, row_wise).await?;
            Ok(operation)
        }
    }
}

/// Applies `on_schema_change` to the table, and gives its columns and clustering afterwards.
pub async fn adopt_columns(
    job: &mut Job,
    stored: &TableSchema,
    sent: &Schema,
    rule: OnSchemaChange,
    layout: &Layout,
) -> Result<(TableSchema, Clustering)> {
    let evolution = evolve(stored, sent, rule)?;
    refuse_zone_casts(stored, &evolution.schema, sent, job.session.scope.time_zone)?;
    let clustering = FormulaBinder::new(&mut job.session, &evolution.schema)?.clustering(&layout.cluster_by).await?;
    if evolution.schema != *stored {
        change_schema(job, &evolution, &clustering).await?;
    }
    let definition = Definition::Table { schema: evolution.schema.clone(), cluster_by: layout.cluster_by.clone() };
    // A table that is left alone keeps its pinned files, whose reads are counted.
    if definition != job.transaction.snapshot().state.definition {
        job.transaction.define(definition);
    }
    job.notices.extend(evolution.notices);
    Ok((evolution.schema, clustering))
}

/// Removes the rows that `table` has in the partitions.
pub async fn delete_partitions(job: &mut Job, partitions: &Partitions, table: &Stored) -> Result<()> {
    let before = job.transaction.snapshot().state.live_rows();
    job.transaction.hide(partitions.stored_rows(table).await?).await?;
    job.rows.deleted += before - job.transaction.snapshot().state.live_rows();
    Ok(())
}

/// Gives the table its new columns, and rewrites the files that would contradict them.
async fn change_schema(
    job: &mut Job,
    Evolution { schema, stale, .. }: &Evolution,
    clustering: &Clustering,
) -> Result<()> {
    let is_stale = |file: &DataFile| stale.iter().any(|id| file.stats.contains_key(id));
    let old = job.stored().dataset.keeping(|file| file.stored().is_some_and(is_stale));
    let plan = LogicalPlanBuilder::scan("stale", provider_as_source(Arc::new(old)), None)?.build()?;
    job.transaction.remove(is_stale);
    job.transaction.define(Definition::Table { schema: schema.clone(), cluster_by: Vec::new() });
    let batch = Batch::new(&plan, schema, clustering);
    let rewritten = batch.write(job, &batch.destination(job), job.session.engine.resources.tuning.cluster_rows).await;
    job.add(rewritten.map_err(|error| error.context("cannot retype the stored rows"))?.0);
    Ok(())
}
