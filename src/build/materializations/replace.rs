//! `table`, and any other model's first build: the query's rows replace whatever was there.

use datafusion::logical_expr::LogicalPlan;

use super::strategy::BoundStrategy;
use crate::Result;
use crate::analysis::RowWise;
use crate::commit::{Batch, Columns, TableWrite};
use crate::engine::Session;
use crate::write::{Destination, Key, keys_are_distinct};
use incx_dbt::project::{Incremental, Layout};
use incx_storage::format::{Computed, Operation, TableSchema};

pub struct Replacement {
    pub plan: LogicalPlan,
    pub columns: Columns,
    /// The proof to record, if the same inputs would give the same rows again.
    pub computed: Option<Computed>,
    /// The key by which later runs upsert.
    key: Option<Key>,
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
        let (schema, mut key, mut row_wise) = (TableSchema::for_rows(plan.schema().as_arrow())?, None, None);
        if let Some(config) = incremental {
            let strategy = BoundStrategy::new(session, &schema, &config.strategy).await?;
            row_wise = strategy.row_wise(&plan, config);
            key = if let BoundStrategy::Upsert { key, .. } = strategy { Some(key) } else { None };
        }
        let columns = Columns::new(session, schema, &layout.cluster_by).await?;
        Ok(Self { plan, columns, computed: None, key, row_wise })
    }

    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        let (batch, unique_key) = (Batch::new(&self.plan, &self.columns), self.row_wise.as_ref().and(self.key.clone()));
        let destination = Destination { unique_key, ..batch.destination(write) };
        let (files, tally) = batch.write(session, write, &destination, 0).await?;
        self.columns.replace(write, files);
        write.proofs.computed = self.computed;
        let Some(key) = self.key else { return Ok(Operation::Replace) };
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
