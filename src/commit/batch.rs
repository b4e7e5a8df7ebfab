//! A query's rows, on their way into a table's columns and files: here, or on the engine's cluster.

use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt};

use super::remote;
use super::write::Job;
use crate::Result;
use crate::scan::Batches;
use crate::write::{Clustering, Conform, Destination, TableWriter, Tally};
use incx_storage::format::{DataFile, TableSchema};

pub struct Batch<'a> {
    pub plan: &'a LogicalPlan,
    pub table: &'a TableSchema,
    pub conform: Conform,
    clustering: &'a Clustering,
}

impl<'a> Batch<'a> {
    pub fn new(plan: &'a LogicalPlan, table: &'a TableSchema, clustering: &'a Clustering) -> Self {
        Self { plan, table, conform: Conform::new(plan.schema().as_arrow(), table), clustering }
    }

    /// The rows of the plan, or of a part of it, with the table's columns.
    pub async fn rows(&self, job: &Job, plan: &LogicalPlan) -> Result<Batches> {
        let conform = self.conform.clone();
        Ok(job.session.execute(plan).await?.map(move |batch| conform.apply(&batch?)).boxed())
    }

    pub fn writer(&self, job: &Job) -> TableWriter {
        job.writer(self.table, self.clustering)
    }

    /// One that takes every row.
    pub fn destination(&self, job: &Job) -> Destination {
        let (table, clustering, checks) = (self.table.clone(), self.clustering.clone(), job.checks.clone());
        Destination { table, clustering, checks, ..Destination::default() }
    }

    /// Writes the rows, on the cluster if there is one and the plan reads `least_rows`. They are not yet the table's.
    pub async fn write(&self, job: &Job, destination: &Destination, least_rows: u64) -> Result<(Vec<DataFile>, Tally)> {
        match remote::write(job, self.plan, destination, least_rows).await? {
            Some(written) => Ok(written),
            None => write_here(job, self.rows(job, self.plan).await?, destination).await,
        }
    }

    /// Adds the rows to those that the table has.
    pub async fn append(&self, job: &mut Job, destination: &Destination) -> Result<Tally> {
        let (files, tally) = self.write(job, destination, job.session.engine.resources.tuning.cluster_rows).await?;
        job.rows.inserted += job.add(files);
        Ok(tally)
    }
}

/// Writes rows that have the table's columns.
pub async fn write_here(job: &Job, mut rows: Batches, destination: &Destination) -> Result<(Vec<DataFile>, Tally)> {
    let (mut writer, mut tally) = (job.writer(&destination.table, &destination.clustering), Tally::default());
    while let Some(batch) = rows.try_next().await? {
        writer.write(destination.admit(batch, &mut tally)?).await?;
    }
    Ok((writer.finish().await?, tally))
}
