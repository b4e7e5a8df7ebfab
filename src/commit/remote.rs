//! Hands a write's heavy steps to the engine's cluster. Each gives `None` if it is for this process to do.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::TableWrite;
use crate::Result;
use crate::engine::Session;
use crate::write::{Destination, Key, Stored, Tally};
use incx_storage::format::{DataFile, IndexRun};

/// Writes a plan's rows as files, if it reads at least `least_rows`.
#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
pub async fn write_remotely(
    session: &Session,
    write: &TableWrite,
    plan: &LogicalPlan,
    destination: &Destination,
    least_rows: u64,
) -> Result<Option<(Vec<DataFile>, Tally)>> {
    #[cfg(feature = "cluster")]
    if let Some(caller) = crate::distributed::Caller::of(session, write.transaction.folder().clone()) {
        return Box::pin(caller.write(plan, destination, least_rows)).await;
    }
    Ok(None)
}

/// The runs that a table's key index should have, if many rows must join it.
#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
pub async fn index(session: &Session, table: &Stored, key: &Key) -> Result<Option<Vec<Arc<IndexRun>>>> {
    #[cfg(feature = "cluster")]
    if let Some(caller) = crate::distributed::Caller::of(session, table.snapshot.folder.clone()) {
        return Box::pin(caller.index(table, key)).await;
    }
    Ok(None)
}
