//! Tables of an attached PostgreSQL database, which are only read.
//!
//! One connection holds a snapshot open. Every other takes that snapshot, so all ranges of all tables are of one moment.

mod connect;
mod copy;
mod decode;
mod describe;
mod filter;
mod settings;
mod snapshot;
mod socket;
mod tls;
mod types;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::copy::CopyOut;
use self::decode::Decoder;
use self::describe::Description;
pub use self::snapshot::Snapshot;
use super::{Batches, Progress, Pruner};
use crate::Result;

/// A range is worth a connection from this many pages of 8 kB.
const PAGES_PER_RANGE: u64 = 1024;
/// Servers allow about a hundred connections, and several models read at once.
const MOST_RANGES: u64 = 8;

#[derive(Clone)]
pub struct PostgresTable {
    snapshot: Arc<Snapshot>,
    table: Arc<Description>,
    pruning: bool,
    progress: Progress,
}

impl PostgresTable {
    /// `None` if the database has no table or view of this name.
    pub async fn open(
        snapshot: Arc<Snapshot>,
        name: [&str; 2],
        pruning: bool,
        progress: Progress,
    ) -> Result<Option<Self>> {
        Ok(snapshot.describe(name).await?.map(|table| Self { snapshot, table, pruning, progress }))
    }

    /// The table behind a plan's, if it is one of these.
    pub fn behind(source: &Arc<dyn TableSource>) -> Option<&Self> {
        source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The server's own estimate.
    pub fn rows(&self) -> Option<f64> {
        self.table.rows
    }

    fn plan(
        &self,
        session: &dyn Session,
        columns: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<StreamingTableExec> {
        let Description { name, schema, pages, .. } = &*self.table;
        let pruner =
            Pruner::new(session, if self.pruning { filters } else { &[] }, &DFSchema::try_from(schema.clone())?);
        let condition = filter::condition(&pruner, &self.table).unwrap_or_else(|| "true".to_owned());
        let list = columns.iter().map(|&at| &self.table.columns[at].sql).join(", ");
        let most = if limit.is_some() { 1 } else { MOST_RANGES.min(session.config().target_partitions() as u64) };
        let count = (pages / PAGES_PER_RANGE).clamp(1, most);
        let schema = Arc::new(schema.project(&columns)?);
        let range = |at: u64| {
            // The first and last are open, so no row is missed whatever the table's size has become.
            let from = (at > 0).then(|| format!(" and ctid >= '({},0)'", pages * at / count));
            let to = (at + 1 < count).then(|| format!(" and ctid < '({},0)'", pages * (at + 1) / count));
            let rest: String = [from, to, limit.map(|rows| format!(" limit {rows}"))].into_iter().flatten().collect();
            let sql = format!("copy (select {list} from {name} where {condition}{rest}) to stdout (format binary)");
            Arc::new(Range { table: self.clone(), columns: columns.clone(), schema: schema.clone(), sql }) as _
        };
        Ok(StreamingTableExec::try_new(schema.clone(), (0..count).map(range).collect(), None, [], false, None)?)
    }
}

/// The rows of some of a table's pages.
#[derive(Clone, Debug)]
struct Range {
    table: PostgresTable,
    columns: Vec<usize>,
    schema: SchemaRef,
    sql: String,
}

impl Range {
    async fn read(self) -> Result<Batches> {
        let PostgresTable { snapshot, table, progress, .. } = self.table;
        let connection = snapshot.join().await?;
        snapshot.lock(&connection, &table.name).await?;
        let decoder = Decoder::new(self.schema, self.columns.iter().map(|&at| &table.columns[at]));
        let in_table = move |error: crate::Error| error.context(format!("{}, in {}", snapshot.doing(), table.name));
        let rows = CopyOut::start(connection, &self.sql).await.map_err(&in_table)?;
        let batches = stream::try_unfold((rows, decoder), |(mut rows, mut decoder)| async move {
            rows.fill(&mut decoder).await?;
            Ok(decoder.take()?.map(|batch| (batch, (rows, decoder))))
        });
        Ok(batches.map_err(in_table).inspect_ok(move |batch| progress.add_read(batch.num_rows() as u64)).boxed())
    }
}

impl PartitionStream for Range {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::once(self.clone().read()).try_flatten().map_err(Into::into);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl fmt::Debug for PostgresTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresTable({})", self.table.name)
    }
}

impl TableProvider for PostgresTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The server may give more rows than pass, so the query's own filter still decides.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    fn scan<'a: 'future, 'b: 'future, 'c: 'future, 'd: 'future, 'future>(
        &'a self,
        session: &'b dyn Session,
        projection: Option<&'c Vec<usize>>,
        filters: &'d [Expr],
        limit: Option<usize>,
    ) -> futures::future::BoxFuture<'future, DfResult<Arc<dyn ExecutionPlan>>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.table.columns.len()).collect());
        let plan = self.plan(session, columns, filters, limit.filter(|_| filters.is_empty()));
        Box::pin(std::future::ready(plan.map(|plan| Arc::new(plan) as _).map_err(Into::into)))
    }
}
