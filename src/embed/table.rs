//! A table by its name: writes go to its latest version, whichever that is by then.

use std::fmt;

use arrow::datatypes::Schema;

use super::direct::{Direct, columns_of};
use super::{RowStream, TableVersion, Write, intake};
use crate::commit::Built;
use crate::engine::runtime::roomy;
use crate::{Engine, Result};
use incx_dbt::project::Layout;
use incx_storage::format::{Moment, RelationName, TableSchema};

/// A table to write to, or to open a version of. It is safe beside any other writer, in this process or another.
///
/// Each write is one commit. After an error, the table has none of its rows or, if the store failed as it committed,
/// perhaps all of them.
#[derive(Clone)]
pub struct Table {
    engine: Engine,
    name: RelationName,
}

impl Engine {
    /// Creates an empty table, whose files will group rows by the columns or SQL expressions in `cluster_by`.
    /// Every column takes NULL. It is an error if the name is taken.
    pub async fn create_table(&self, name: &RelationName, columns: &Schema, cluster_by: &[&str]) -> Result<Table> {
        let schema = TableSchema::for_rows(&intake::columns(columns, &TableSchema::default()))?;
        let layout = Layout { cluster_by: cluster_by.iter().map(|&part| part.to_owned()).collect() };
        let table = Table { engine: self.clone(), name: name.folded() };
        table.commit(Direct::Create(&schema, &layout)).await?;
        Ok(table)
    }

    /// A table that exists, however it was made.
    pub async fn table(&self, name: &RelationName) -> Result<Table> {
        columns_of(self.lake.snapshot(name).await?.as_ref(), name)?;
        Ok(Table { engine: self.clone(), name: name.folded() })
    }
}

impl Table {
    /// Its full name.
    pub fn name(&self) -> &RelationName {
        &self.name
    }

    /// Adds rows.
    pub async fn append(&self, rows: impl Into<RowStream>) -> Result<Built> {
        self.write_stream(rows.into(), &Write::append()).await
    }

    /// Merges rows by their key, as [`Write::merge`] does. A row that is stored already is not written again.
    pub async fn upsert(&self, rows: impl Into<RowStream>, key: &[&str]) -> Result<Built> {
        self.write_stream(rows.into(), &Write::merge(key)).await
    }

    /// Applies rows to the table. Columns are matched by name, and a value that its column cannot hold is an error.
    ///
    /// The rows are first read to their end, and spill to disk past a third of the memory limit.
    pub async fn write(&self, rows: impl Into<RowStream>, how: &Write) -> Result<Built> {
        self.write_stream(rows.into(), how).await
    }

    /// Indexes a key whose values are scattered over the files, such as a UUID, so that lookups need not scan it.
    /// Upserts do this for their key. A table has an index on one key at a time, and none if it is small or in that
    /// key's order.
    pub async fn index(&self, key: &[&str]) -> Result<()> {
        self.commit(Direct::Index(Write::merge(key).strategy()?)).await.map(drop)
    }

    /// Opens the table as it is now.
    pub async fn latest(&self) -> Result<TableVersion> {
        TableVersion::open(&self.engine, self.engine.lake.folder(&self.name)?.existing().await?)
    }

    /// Opens the table as it was at a version or a time that it still retains.
    pub async fn at(&self, moment: Moment) -> Result<TableVersion> {
        let latest = self.engine.lake.folder(&self.name)?.existing().await?;
        TableVersion::open(&self.engine, latest.at(moment).await?)
    }

    async fn write_stream(&self, rows: RowStream, how: &Write) -> Result<Built> {
        let (strategy, table) = (how.strategy()?, self.engine.lake.snapshot(&self.name).await?);
        let plan = intake::stage(rows, columns_of(table.as_ref(), &self.name)?, &self.engine.resources).await?;
        self.commit(Direct::Write(&plan, strategy, how.on_schema_change)).await
    }

    fn commit<'a>(&'a self, work: Direct<'a>) -> futures::future::BoxFuture<'a, Result<Built>> {
        Box::pin(roomy(async move { work.commit(&self.engine, &self.name).await }))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({})", self.name)
    }
}
