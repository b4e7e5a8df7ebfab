//! `table`, and any other model's first build: the query's rows replace whatever was there.

use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;

use super::strategy::BoundStrategy;
use crate::Result;
use crate::analysis::RowWise;
use crate::commit::{Batch, Columns, TableWrite};
use crate::engine::Session;
use crate::write::{Destination, keys_are_distinct};
use incx_dbt::project::{Incremental, Layout};
use incx_storage::format::{Computed, Operation, TableSchema};

pub struct Replacement {
    pub plan: LogicalPlan,
    pub columns: Columns,
    /// The proof to record, if the same inputs would give the same rows again.
    pub computed: Option<Computed>,
    /// How later runs apply their batches.
    strategy: Option<BoundStrategy>,
    /// Set if those runs may skip the input files that are read now.
    row_wise: Option<RowWise>,
}

impl Replacement {
    /// With `incremental`, that config is checked now, and later runs are prepared for.
    pub async fn decide(
        session: &mut Session,
        plan: LogicalPlan,
        layout: &Layout,
        incremental: Option<&Incremental>,
    ) -> Result<Self> {
        let (schema, mut strategy, mut row_wise) = (TableSchema::for_rows(plan.schema().as_arrow())?, None, None);
        if let Some(config) = incremental {
            let bound = strategy.insert(BoundStrategy::new(session, &schema, &config.strategy).await?);
            row_wise = bound.row_wise(&plan, config);
        }
        let columns = Columns::new(session, schema, &layout.cluster_by).await?;
        Ok(Self { plan, columns, computed: None, strategy, row_wise })
    }

    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        let batch = Batch::new(&self.plan, &self.columns);
        let (key, clauses) = match self.strategy {
            Some(BoundStrategy::Upsert { key, .. }) => (Some(key), None),
            Some(BoundStrategy::Clauses(clauses)) => (None, Some(clauses)),
            // A feed's first rows are changes too.
            Some(BoundStrategy::Feed(feed)) => {
                self.columns.replace(write, Vec::new());
                return feed
                    .stage(session, write, (&batch, &self.plan), self.row_wise)
                    .boxed()
                    .await
                    .map(|()| Operation::Replace);
            }
            _ => (None, None),
        };
        let unique_key = self.row_wise.as_ref().and(key.clone());
        let destination = Destination { unique_key, ..batch.destination(write) };
        let (files, tally) = batch.write(session, write, &destination, 0).await?;
        self.columns.replace(write, files);
        write.proofs.computed = self.computed;
        if let Some(clauses) = clauses {
            clauses.check(session, write, &batch).boxed().await?;
        }
        let Some(key) = key else { return Ok(Operation::Replace) };
        write.index(session, &key).await?;
        if let Some(query) = self.row_wise {
            let distinct = tally.unique_keys.are_distinct() || keys_are_distinct(&write.stored(session), &key).await?;
            write.proofs.coverage = Some(query.coverage(distinct));
            if let Some(column) = key.field(&self.columns.schema).filter(|_| distinct) {
                write.transaction.certify(column);
            }
        }
        Ok(Operation::Replace)
    }
}
