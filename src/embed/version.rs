//! One version of a table, held open.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use futures::FutureExt;
use itertools::Itertools;

use super::stream::plain_times;
use super::table::columns_of;
use super::{RowStream, intake};
use crate::engine::{Progress, Session};
use crate::scan::{Dataset, Pruner, ScanExec, adapt, in_step};
use crate::write::{Conform, Finder, Stored};
use crate::{Engine, Error, FileCounts, Result, Scope};
use incx_storage::format::TableSchema;
use incx_storage::table::Snapshot;
use incx_storage::time::{from_arrow, map_batch, to_arrow};

/// A table as it was at one version. Later writes do not show in it, and it can be read until that version expires.
///
/// It keeps what it learns of the files, so hold it for many lookups. Clones share that.
#[derive(Clone)]
pub struct TableVersion {
    finder: Arc<Finder>,
    state: Arc<SessionState>,
}

impl TableVersion {
    pub(super) fn open(engine: &Engine, snapshot: Snapshot) -> Result<Self> {
        let name = snapshot.folder.name();
        columns_of(Some(&snapshot), name)?;
        let mut session = Session::new(engine, &Scope::default(), Progress::default());
        let dataset = session.catalog.table(name, &snapshot);
        let table = Stored { snapshot, dataset, resources: engine.resources.clone() };
        Ok(Self { finder: Arc::new(Finder::new(table)), state: Arc::new(session.state) })
    }

    /// The number of the commit that made it.
    pub fn version(&self) -> u64 {
        self.stored().snapshot.state.version.0
    }

    /// Its columns, in the types that reads give.
    pub fn schema(&self) -> SchemaRef {
        plain_times(&self.stored().dataset.schema)
    }

    /// How many rows it has. None is read.
    pub fn row_count(&self) -> u64 {
        self.stored().dataset.live_rows()
    }

    /// How many of its files have been opened so far.
    pub fn files(&self) -> FileCounts {
        self.stored().dataset.counts()
    }

    /// All its rows, in no particular order.
    pub async fn scan(&self) -> Result<RowStream> {
        Ok(self.read(self.stored().dataset.clone())?.with_plain_times())
    }

    /// The rows whose columns equal these values. As in SQL, NULL equals nothing.
    ///
    /// It reads a page of each column when the table is in the key's order, or has an index on it.
    pub async fn lookup(&self, key: &[(&str, ScalarValue)]) -> Result<RecordBatch> {
        if key.is_empty() {
            return Err(Error::project("the key must name at least one column"));
        }
        let values = key.iter().map(|(name, value)| self.typed(name, value)).try_collect()?;
        map_batch(&self.finder.find(self.state.as_ref(), values).boxed().await?, to_arrow)
    }

    /// A column's position, and a value as the column would store it.
    fn typed(&self, name: &str, value: &ScalarValue) -> Result<(usize, ArrayRef)> {
        let snapshot = &self.stored().snapshot;
        let table = columns_of(Some(snapshot), snapshot.folder.name())?;
        let at = table.position(name).ok_or_else(|| {
            Error::query(format!("`{}` has no column `{name}`", snapshot.folder.name()))
                .with_suggestion(name, table.names())
        })?;
        let value = from_arrow(&adapt(&value.to_array()?, &intake::plain(&value.data_type()))?)?;
        let row = RecordBatch::try_from_iter([(name, value)])?;
        let column = TableSchema { columns: vec![table.columns[at].clone()], ..TableSchema::default() };
        let fitted = Conform::placing(&[0], 0, &column).apply(&row);
        Ok((at, fitted.map_err(|error| error.with_hint("give a value of the column's type"))?.column(0).clone()))
    }

    pub(super) fn stored(&self) -> &Stored {
        &self.finder.table
    }

    pub(super) fn read(&self, rows: Dataset) -> Result<RowStream> {
        let all = (0..rows.schema.fields().len()).collect_vec();
        let partitions = in_step(&rows, self.stored().resources.cores);
        let scan = ScanExec::new(rows, &all, Pruner::default(), partitions)?;
        Ok(execute_stream(Arc::new(scan), self.state.task_ctx())?.into())
    }
}

impl fmt::Debug for TableVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableVersion({} at {})", self.stored().snapshot.folder.name(), self.version())
    }
}
