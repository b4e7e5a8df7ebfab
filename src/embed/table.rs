//! A table by its name: writes go to its latest version, whichever that is by then.
//!
//! A program's rows take the path of an incremental model's batch.

use std::fmt;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::{RowStream, TableVersion, Write, intake};
use crate::build::{BoundStrategy, Increment};
use crate::commit::{Built, Columns, TableWrite, begin, finish, retry};
use crate::engine::runtime::roomy;
use crate::engine::{Progress, Scope, Session};
use crate::{Engine, Error, Result};
use incx_dbt::project::{Incremental, Layout, OnSchemaChange, Strategy};
use incx_storage::format::{Definition, Moment, Operation, RelationName, TableSchema};
use incx_storage::table::Snapshot;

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

/// One commit's worth of work.
enum Direct<'a> {
    Create(&'a TableSchema, &'a Layout),
    /// The plan is run again after a lost race. With no rule for a change of columns, it must have the table's.
    Write(&'a LogicalPlan, &'a Strategy, Option<OnSchemaChange>),
    /// Brings the key index up to date for a strategy's key.
    Index(&'a Strategy),
}

impl Direct<'_> {
    async fn commit(&self, engine: &Engine, name: &RelationName) -> Result<Built> {
        retry(|attempt| async move {
            let (mut session, mut write) = begin(engine, &Scope::default(), name, Progress::default(), attempt).await?;
            let staged = self.stage(&mut session, &mut write).await;
            finish(&mut session, write, staged).await
        })
        .await
    }

    async fn stage(&self, session: &mut Session, write: &mut TableWrite) -> Result<()> {
        match *self {
            Self::Create(..) if write.table().is_some() => {
                let error = Error::query(format!("`{}` exists already", write.name()));
                return Err(error.with_hint("open it with `Engine::table`"));
            }
            Self::Create(schema, layout) => {
                Columns::new(session, schema.clone(), &layout.cluster_by).await?.stage(session, write).await?;
                write.record(session, Operation::Replace, "");
            }
            Self::Write(plan, strategy, rule) => {
                let (stored, layout) = definition(session, write)?;
                if rule.is_none() {
                    check_names(&stored, &TableSchema::for_rows(plan.schema().as_arrow())?)?;
                }
                let (strategy, on_schema_change) = (strategy.clone(), rule.unwrap_or_default());
                let config = Incremental { layout, strategy, on_schema_change, full_refresh: None };
                let mut notices = Vec::new();
                let increment = Increment::decide(session, write, plan.clone(), &config, &mut notices).await?;
                write.notices.extend(notices);
                let operation = increment.stage(session, write).await?;
                write.record(session, operation, "");
            }
            Self::Index(strategy) => {
                let (stored, _) = definition(session, write)?;
                if let BoundStrategy::Upsert { key, .. } = BoundStrategy::new(session, &stored, strategy).await? {
                    write.index(session, &key).await?;
                }
            }
        }
        Ok(())
    }
}

/// The columns of what must be a table.
pub(super) fn columns_of<'a>(table: Option<&'a Snapshot>, name: &RelationName) -> Result<&'a TableSchema> {
    match table.map(|table| &table.state.definition) {
        Some(Definition::Table { schema, .. }) => Ok(schema),
        Some(Definition::View(_)) => {
            Err(Error::query(format!("`{name}` is a view, not a table")).with_hint("read it with SQL"))
        }
        _ => Err(Error::query(format!("the lake has no table `{name}`"))),
    }
}

/// The table's columns and layout. The session goes on in the dialect of the table's clustering.
fn definition(session: &mut Session, write: &TableWrite) -> Result<(TableSchema, Layout)> {
    let (schema, state) = (columns_of(write.table().as_ref(), write.name())?.clone(), write.state());
    session.scope.dialect = state.origin.dialect;
    let cluster_by = match &state.definition {
        Definition::Table { cluster_by, .. } => cluster_by.clone(),
        _ => Vec::new(),
    };
    Ok((schema, Layout { cluster_by }))
}

fn check_names(stored: &TableSchema, sent: &TableSchema) -> Result<()> {
    for (one, other, fault) in
        [(sent, stored, "the table lacks the rows'"), (stored, sent, "the rows lack the table's")]
    {
        let names =
            one.names().filter(|name| other.position(name).is_none()).map(|name| format!("`{name}`")).join(", ");
        if !names.is_empty() {
            return Err(Error::query(format!("{fault} column(s) {names}"))
                .with_hint("to allow that, set `Write::on_schema_change`"));
        }
    }
    Ok(())
}
