//! What Jinja can ask of the lake while a node runs.

use std::collections::BTreeSet;
use std::fmt::Debug;

use arrow::array::RecordBatch;

use crate::Result;
use incx_storage::format::RelationName;

/// Runs SQL for `run_query()`, `statement` blocks and `adapter`. Every call blocks until it is answered.
pub trait Warehouse: Debug + Send + Sync {
    /// Runs every statement of a text, and gives the last one's result. Its rows are read only if `fetch` is set.
    fn execute(&self, sql: &str, fetch: bool) -> Result<Answer>;

    /// A query's column names and types, as the dialect spells them.
    fn columns(&self, sql: &str) -> Result<Vec<(String, String)>>;

    /// The tables and views of a schema, each with dbt's word for it: `table` or `view`.
    fn relations(&self, database: &str, schema: &str) -> Result<Vec<(RelationName, &'static str)>>;

    /// dbt's word for a relation, if it exists.
    fn kind(&self, name: &RelationName) -> Result<Option<&'static str>>;
}

/// The result of a statement.
#[derive(Debug)]
pub struct Answer {
    pub rows: Option<RecordBatch>,
    /// The columns that keep their case in Snowflake.
    pub quoted: BTreeSet<String>,
    pub command: &'static str,
    pub rows_affected: u64,
    pub notices: Vec<String>,
}
