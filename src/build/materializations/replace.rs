//! `table`, seeds, and an incremental model's first build: the query's rows replace whatever was there.

use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::StreamExt;

use super::strategy::{Plan, bind_strategy, describe};
use crate::Result;
use crate::analysis::window::floors;
use crate::analysis::{Identified, RowWise};
use crate::build::model::inputs::{identity, identity_of_rows, is_current};
use crate::commit::batch::{Batch, write_here};
use crate::commit::write::Job;
use crate::engine::FormulaBinder;
use crate::write::{Conform, Destination, keys_are_distinct};
use incx_dbt::project::{Incremental, Layout};
use incx_storage::format::{Computed, DataFile, Definition, Operation, Query, TableSchema};

/// With `incremental`, that config is checked now, and later runs are prepared for.
pub async fn stage_query(
    job: &mut Job,
    query: &Query,
    layout: &Layout,
    incremental: Option<&Incremental>,
) -> Result<Operation> {
    let planned = job.session.plan(query).await?;
    stage_plan(job, &planned.plan, layout, incremental).await
}

/// Like [`stage_query`], but a table that is current is kept if `may_skip`.
pub async fn stage_unless_current(job: &mut Job, query: &Query, layout: &Layout, may_skip: bool) -> Result<Operation> {
    let Identified { plan: resolved, identity: query, varies } = job.session.identify(query).await?;
    let repeats = varies.is_none() && !job.reads_itself();
    let computed = repeats.then(|| Computed { query: identity(job, &query), shape: None });
    if may_skip && computed.as_ref().is_some_and(|computed| is_current(job, &computed.query)) {
        return Ok(job.keep());
    }
    let planned = job.session.prepare(resolved).await?;
    job.computed = computed;
    stage_plan(job, &planned.plan, layout, None).await
}

pub async fn stage_plan(
    job: &mut Job,
    plan: &LogicalPlan,
    layout: &Layout,
    incremental: Option<&Incremental>,
) -> Result<Operation> {
    let schema = TableSchema::for_rows(plan.schema().as_arrow())?;
    if job.rehearses([plan]) {
        return Ok(Operation::Replace);
    }
    job.floors = incremental.map(|_| floors(plan));
    let mut keyed = None;
    if let Some(config) = incremental
        && let Plan::Upsert { key, predicates, .. } = bind_strategy(&mut job.session, &schema, &config.strategy).await?
    {
        keyed = Some((RowWise::of(plan, describe(config, &key)).filter(|_| predicates.is_none()), key));
    }
    let clustering = FormulaBinder::new(&mut job.session, &schema)?.clustering(&layout.cluster_by).await?;
    let batch = Batch::new(plan, &schema, &clustering);
    let unique_key = keyed.as_ref().filter(|(row_wise, _)| row_wise.is_some()).map(|(_, key)| key.clone());
    let (files, tally) = batch.write(job, &Destination { unique_key, ..batch.destination(job) }, 0).await?;
    replace(job, schema, layout, files);
    if let Some((row_wise, key)) = keyed {
        job.index(&key).await?;
        if let Some(query) = row_wise {
            let distinct = tally.unique_keys.are_distinct() || keys_are_distinct(&job.stored(), &key).await?;
            job.coverage = Some(query.coverage(distinct));
            if let Some(column) = job.transaction.snapshot().state.schema().and_then(|table| key.field(table))
                && distinct
            {
                job.transaction.certify(column);
            }
        }
    }
    Ok(Operation::Replace)
}

pub async fn stage_rows(
    job: &mut Job,
    rows: &(dyn Fn() -> SendableRecordBatchStream + Sync),
    may_skip: bool,
) -> Result<Operation> {
    let query = identity_of_rows(job, rows()).await?;
    if may_skip && is_current(job, &query) {
        return Ok(job.keep());
    }
    if job.rehearses([]) {
        return Ok(Operation::Replace);
    }
    job.computed = Some(Computed { query, shape: None });
    let rows = rows();
    let destination = Destination { table: TableSchema::for_rows(&rows.schema())?, ..Destination::default() };
    let conform = Conform::new(&rows.schema(), &destination.table);
    let (files, _) = write_here(job, rows.map(move |batch| conform.apply(&batch?)).boxed(), &destination).await?;
    replace(job, destination.table, &Layout::default(), files);
    Ok(Operation::Replace)
}

/// Makes the files the table's only ones.
fn replace(job: &mut Job, schema: TableSchema, layout: &Layout, files: Vec<DataFile>) {
    job.clear();
    job.transaction.define(Definition::Table { schema, cluster_by: layout.cluster_by.clone() });
    job.rows.inserted = job.add(files);
}
