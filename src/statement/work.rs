//! One attempt at one statement: what it has read, and what it has staged.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use tempfile::TempDir;
use uuid::Uuid;

use super::staged::{Home, Staged};
use super::{Connection, Executed};
use crate::commit::{Columns, TableWrite};
use crate::dialect::statement::{Object, Statement};
use crate::engine::Session;
use crate::scan::adapt;
use crate::write::TableWriter;
use crate::{Error, Result, TimeZone};
use incx_storage::format::{Cte, Moment, Query, RelationName, TableSchema};
use incx_storage::store::{Access, Janitor, Place};
use incx_storage::table::Lake;
use incx_storage::time::map_batch;

pub struct Work<'a> {
    pub connection: &'a Connection,
    pub session: Session,
    pub staged: Staged,
    /// The ephemeral models that the statement can read.
    pub ctes: &'a [Cte],
    pub executed: Executed,
}

impl<'a> Work<'a> {
    pub fn new(connection: &'a Connection, mut staged: Staged, ctes: &'a [Cte], moment: Option<Moment>) -> Self {
        let mut session = connection.session();
        session.catalog.moment = moment;
        if let Some(lent) = &connection.shared.lock().lent {
            staged.writes.entry(lent.name().clone()).or_insert_with(|| (Home::Build, lent.clone()));
        }
        staged.writes.values().for_each(|(_, write)| session.catalog.pin(&write.transaction.snapshot()));
        Self { connection, session, staged, ctes, executed: Executed::default() }
    }

    pub async fn run(&mut self, statement: &Statement, sql: &str) -> Result<Executed> {
        match statement {
            Statement::Query => {
                let rows = self.session.stream(&self.query(sql)).await?;
                self.executed.quoted = self.quoted_columns(sql);
                self.answer(labelled(rows, self.session.scope.time_zone));
            }
            Statement::Change(change) => self.change(change).await?,
            Statement::Explain(change) => self.explain(change).await?,
            Statement::Create(create) if matches!(create.object, Object::Table | Object::View) => {
                self.create(create, sql).await.map_err(|error| create.name.blame(error))?;
            }
            Statement::Create(create) => {
                self.create_namespace(create).await.map_err(|error| create.name.blame(error))?
            }
            Statement::Alter { object, name, if_exists, alterations } => {
                self.alter(*object, name, *if_exists, alterations).await.map_err(|error| name.blame(error))?;
            }
            Statement::Rename { object: Object::Table | Object::View, name, if_exists, to, swap } => {
                self.rename(name, *if_exists, to, *swap).await?
            }
            Statement::Rename { object, name, if_exists, to, swap } => {
                self.rename_namespace(*object, name, *if_exists, to, *swap).await.map_err(|error| name.blame(error))?;
            }
            Statement::Drop { object, names, if_exists, cascade } => {
                for name in names {
                    self.drop(*object, name, *if_exists, *cascade).await.map_err(|error| name.blame(error))?;
                }
            }
            Statement::Describe(name) => self.describe(name).await?,
            Statement::DescribeQuery(sql) => self.describe_query(sql).await?,
            Statement::Show { listing, like, within } => self.show(*listing, like.as_deref(), within.as_ref()).await?,
            Statement::Use(object, name) => {
                self.use_namespace(*object, name).await.map_err(|error| name.blame(error))?
            }
            Statement::SetTimeZone(zone) => {
                let mut shared = self.connection.shared.lock();
                shared.scope.time_zone = zone.unwrap_or(shared.first_zone);
            }
            Statement::Begin | Statement::Commit | Statement::Rollback | Statement::Skipped => {}
        }
        self.executed.notices.extend(self.session.catalog.sources().flat_map(|source| source.notices.clone()));
        Ok(Executed { command: statement.command(), ..std::mem::take(&mut self.executed) })
    }

    pub fn query(&self, sql: &str) -> Query {
        Query { sql: sql.to_owned(), ctes: self.ctes.to_vec() }
    }

    pub fn quoted_columns(&self, sql: &str) -> BTreeSet<String> {
        self.session.catalog.directory().quoted_columns(&self.query(sql), self.session.scope.dialect)
    }

    /// Makes these the statement's rows. They keep the connection, and so its temporary tables, until they are read.
    pub fn answer(&mut self, rows: SendableRecordBatchStream) {
        let (schema, connection) = (rows.schema(), self.connection.clone());
        let rows = rows.inspect(move |_| drop(connection.clone()));
        self.executed.rows = Some(Box::pin(RecordBatchStreamAdapter::new(schema, rows)));
    }

    /// Where writes to a name go now.
    pub fn home(&self, name: &RelationName) -> Home {
        match self.staged.writes.get(name) {
            Some((home, _)) => *home,
            None if self.connection.shared.lock().temporary.contains_key(name) => Home::Temporary,
            None => Home::Lake,
        }
    }

    /// The write to a table, which starts from the version that the statement has read.
    pub async fn write(&mut self, name: &RelationName) -> Result<&mut TableWrite> {
        let empty = (self.home(name), TableWrite::begin(&mut self.session, name).await?);
        Ok(&mut self.staged.writes.entry(name.clone()).or_insert(empty).1)
    }

    /// Makes the next writes to a name go to a temporary table, which hides any table of the lake.
    pub fn make_temporary(&mut self, name: &RelationName) -> Result<()> {
        if self.home(name) == Home::Temporary {
            return Ok(());
        }
        if self.staged.writes.contains_key(name) {
            return Err(Error::query(format!("a temporary table cannot hide `{name}`, which is being written")));
        }
        let mut shared = self.connection.shared.lock();
        let made = shared.folder.take().map_or_else(private_folder, Ok);
        let made =
            made.map_err(|error| Error::storage(format!("cannot make a folder for temporary tables: {error}")))?;
        let root = shared.folder.insert(made).0.path().join(Uuid::new_v4().to_string());
        let folder = Lake::new(Place::lake(&root.to_string_lossy(), Access::default())?).folder(name)?;
        self.staged.writes.insert(name.clone(), (Home::Temporary, TableWrite::new(folder, None)));
        Ok(())
    }

    /// A writer of new files for a table that is to have these columns and keys.
    pub async fn writer(
        &mut self,
        name: &RelationName,
        schema: &TableSchema,
        cluster_by: &[String],
    ) -> Result<TableWriter> {
        let write = self.write(name).await?.clone();
        let own = std::mem::replace(&mut self.session.scope.dialect, write.state().origin.dialect);
        let columns = Columns::new(&mut self.session, schema.clone(), cluster_by).await;
        self.session.scope.dialect = own;
        Ok(write.writer(&self.session, &columns?))
    }
}

/// A temporary folder that only its owner can read, and that does not outlive the process.
pub fn private_folder() -> std::io::Result<(TempDir, Janitor)> {
    let folder = tempfile::Builder::new().prefix("incx-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    let janitor = Janitor::of(folder.path());
    Ok((folder, janitor))
}

/// Rows whose instants are shown in a zone.
fn labelled(rows: SendableRecordBatchStream, zone: TimeZone) -> SendableRecordBatchStream {
    if zone.is_utc() {
        return rows;
    }
    let label = move |batch: &RecordBatch| map_batch(batch, |values| adapt(values, &zone.label(values.data_type())));
    let schema = label(&RecordBatch::new_empty(rows.schema())).map_or_else(|_| rows.schema(), |none| none.schema());
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map(move |batch| Ok(label(&batch?)?))))
}
