//! `incremental`: the query's rows are a batch, which the model's strategy applies to the table.

use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;

use super::Reads;
use super::strategy::BoundStrategy;
use super::upsert::Shortcuts;
use crate::commit::{Batch, Columns, TableWrite};
use crate::engine::Session;
use crate::write::{Destination, Partitions, Rule, Stored, Upsert};
use crate::{Error, Result};
use incx_dbt::project::Incremental;
use incx_storage::format::Operation;

pub struct Increment {
    plan: LogicalPlan,
    columns: Columns,
    strategy: BoundStrategy,
    shortcuts: Shortcuts,
}

impl Increment {
    pub async fn decide(
        session: &mut Session,
        write: &TableWrite,
        plan: LogicalPlan,
        config: &Incremental,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let stored = write.state().schema().ok_or_else(|| Error::internal("a batch has no table"))?;
        let (sent, cluster_by) = (plan.schema().as_arrow(), &config.layout.cluster_by);
        let columns = Columns::evolved(session, (stored, sent), config.on_schema_change, cluster_by, notices).await?;
        let mut strategy = BoundStrategy::new(session, &columns.schema, &config.strategy).await?;
        let batch = Batch::new(&plan, &columns);
        if let BoundStrategy::Upsert { rule: Rule::Merge { kept }, .. } = &mut strategy {
            let keeps = |column: &usize| kept.contains(column) || batch.conform.source_of(*column).is_none();
            *kept = (0..columns.schema.columns.len()).filter(keeps).collect();
        }
        let shortcuts = Shortcuts::find(session, write, &batch, &strategy, config)?;
        Ok(Self { plan, columns, strategy, shortcuts })
    }

    pub fn reads(&self) -> Reads {
        self.shortcuts.reads().unwrap_or_else(|| Reads::of([&self.plan]))
    }

    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        self.columns.stage(session, write).await?;
        let (table, batch) = (write.stored(session), Batch::new(&self.plan, &self.columns));
        let mut destination = batch.destination(write);
        match self.strategy {
            BoundStrategy::Append => batch.append(session, write, &destination).await.map(|_| Operation::Append),
            BoundStrategy::Clauses(clauses) => {
                clauses.stage(session, write, &batch).boxed().await.map(|()| Operation::Merge)
            }
            BoundStrategy::Feed(feed) => {
                self.shortcuts.stage_feed(session, write, &batch, *feed).boxed().await.map(|()| Operation::Merge)
            }
            BoundStrategy::OverwriteAll => {
                write.rows.deleted += write.clear();
                batch.append(session, write, &destination).await.map(|_| Operation::Overwrite)
            }
            BoundStrategy::Overwrite(mut partitions) => {
                destination = Destination { partition_by: Some(partitions.key.clone()), ..destination };
                partitions.add(batch.append(session, write, &destination).await?.partitions);
                delete_partitions(write, &partitions, &table).await.map(|()| Operation::Overwrite)
            }
            BoundStrategy::Upsert { key, rule, null_keys, predicates } => {
                let operation = if let Rule::Merge { .. } = rule { Operation::Merge } else { Operation::DeleteInsert };
                let upsert = Upsert { table, key, rule, null_keys, predicates };
                self.shortcuts.stage(session, write, &batch, &upsert).await.map(|()| operation)
            }
        }
    }
}

/// Removes the rows that `table` has in the partitions.
pub async fn delete_partitions(write: &mut TableWrite, partitions: &Partitions, table: &Stored) -> Result<()> {
    let before = write.state().live_rows();
    write.transaction.hide(partitions.stored_rows(table).await?).await?;
    write.rows.deleted += before - write.state().live_rows();
    Ok(())
}
