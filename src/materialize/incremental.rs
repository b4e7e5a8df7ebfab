//! `incremental`: the query's rows are a batch, which the model's strategy applies to the table.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;

use super::batch::Batch;
use super::config::{Plan, bind_strategy, describe};
use super::job::Job;
use super::schema_change::{Evolution, evolve};
use super::{Model, is_incremental, table, upsert};
use crate::format::{DataFile, Definition, Operation, TableSchema};
use crate::project::{Incremental, Strategy};
use crate::sql::{Binder, Planned, RelationKind, RowWise};
use crate::write::{Clustering, Rule, Upsert};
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

    let batch = Batch::new(&planned.plan, schema, &clustering);
    match plan {
        Plan::Append => {
            job.rows.inserted = batch.append(job, &mut |_| Ok(())).await?;
            Ok(Operation::Append)
        }
        Plan::OverwriteAll => {
            job.clear();
            job.rows.inserted = batch.append(job, &mut |_| Ok(())).await?;
            Ok(Operation::Overwrite)
        }
        Plan::Overwrite(mut partitions) => {
            job.rows.inserted = batch.append(job, &mut |rows| partitions.add(&partitions.key.of(rows)?)).await?;
            let before = job.transaction.snapshot().state.live_rows();
            job.transaction.hide(partitions.stored_rows(&table).await?).await?;
            job.rows.deleted = before - job.transaction.snapshot().state.live_rows();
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
            upsert::stage(job, &batch, &Upsert { table, key, rule, null_keys, predicates }, row_wise).await?;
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
    let is_stale = |file: &DataFile| stale.iter().any(|id| file.stats.contains_key(id));
    let old = job.stored().dataset.keeping(|file| file.stored().is_some_and(is_stale));
    let plan = LogicalPlanBuilder::scan("stale", provider_as_source(Arc::new(old)), None)?.build()?;
    job.transaction.remove(is_stale);
    job.transaction.define(Definition::Table { schema: schema.clone(), cluster_by: Vec::new() });
    let rewritten = Batch::new(&plan, schema, clustering).append(job, &mut |_| Ok(())).await;
    rewritten.map(drop).map_err(|error| error.context("cannot retype the stored rows"))
}
