//! A query's rows, on their way into a table's columns and files.

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::job::Job;
use crate::Result;
use crate::format::TableSchema;
use crate::write::{Clustering, Conform, TableWriter};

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
    pub async fn rows(&self, job: &Job, plan: &LogicalPlan) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let conform = self.conform.clone();
        Ok(job.session.execute(plan).await?.map(move |batch| conform.apply(&batch?)).boxed())
    }

    pub fn writer(&self, job: &Job) -> TableWriter {
        job.writer(self.table, self.clustering)
    }

    /// Adds every row to the table, showing each to `observe`, and returns their count.
    pub async fn append(
        &self,
        job: &mut Job,
        observe: &mut (dyn FnMut(&RecordBatch) -> Result<()> + Send),
    ) -> Result<u64> {
        let (mut rows, mut writer) = (self.rows(job, self.plan).await?, self.writer(job));
        while let Some(batch) = rows.try_next().await? {
            observe(&batch)?;
            writer.write(batch).await?;
        }
        Ok(job.add(writer.finish().await?))
    }
}
