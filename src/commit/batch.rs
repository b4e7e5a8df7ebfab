//! A query's rows, on their way into a table's columns and files: here, or on the engine's cluster.

use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt};

use super::{Columns, TableWrite, write_remotely};
use crate::Result;
use crate::engine::Session;
use crate::scan::Batches;
use crate::write::{Conform, Destination, TableWriter, Tally};
use incx_storage::format::DataFile;

pub struct Batch<'a> {
    pub plan: &'a LogicalPlan,
    pub columns: &'a Columns,
    pub conform: Conform,
}

impl<'a> Batch<'a> {
    pub fn new(plan: &'a LogicalPlan, columns: &'a Columns) -> Self {
        Self { plan, columns, conform: Conform::new(plan.schema().as_arrow(), &columns.schema) }
    }

    /// The rows of the batch's plan, or of a part of it, with the table's columns.
    pub async fn rows(&self, session: &Session, plan: &LogicalPlan) -> Result<Batches> {
        let conform = self.conform.clone();
        Ok(session.execute(plan).await?.map(move |batch| conform.apply(&batch?)).boxed())
    }

    /// A destination that takes every row.
    pub fn destination(&self, write: &TableWrite) -> Destination {
        let (table, clustering) = (self.columns.schema.clone(), self.columns.clustering.clone());
        Destination { table, clustering, checks: write.checks.clone(), ..Destination::default() }
    }

    /// Writes files that are not yet the table's: on the cluster, if there is one and the plan reads `least_rows`.
    pub async fn write(
        &self,
        session: &Session,
        write: &TableWrite,
        destination: &Destination,
        least_rows: u64,
    ) -> Result<(Vec<DataFile>, Tally)> {
        match write_remotely(session, write, self.plan, destination, least_rows).await? {
            Some(written) => Ok(written),
            None => {
                write_rows(self.rows(session, self.plan).await?, write.writer(session, self.columns), destination).await
            }
        }
    }

    /// Adds the rows to those that the table has.
    pub async fn append(&self, session: &Session, write: &mut TableWrite, destination: &Destination) -> Result<Tally> {
        let least_rows = session.engine.resources.tuning.cluster_rows;
        let (files, tally) = self.write(session, write, destination, least_rows).await?;
        write.rows.inserted += write.add(files);
        Ok(tally)
    }
}

/// Writes rows that have the table's columns, in this process.
pub async fn write_rows(
    mut rows: Batches,
    mut writer: TableWriter,
    destination: &Destination,
) -> Result<(Vec<DataFile>, Tally)> {
    let mut tally = Tally::default();
    while let Some(batch) = rows.try_next().await? {
        writer.write(destination.admit(batch, &mut tally)?).await?;
    }
    Ok((writer.finish().await?, tally))
}
