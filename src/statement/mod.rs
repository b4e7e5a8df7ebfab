//! Statements, as hooks, macros and `incx query` send them.
//!
//! A statement only ever stages its changes, as one [`TableWrite`] for each table. They are committed when it ends, or
//! when its transaction does. The write to a table that is being built goes back to the build, and joins its commit.

mod alter;
mod apply;
mod change;
mod constraints;
mod create;
mod hook;
mod load;
mod names;
mod namespaces;
mod script;
mod show;
mod staged;
mod work;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub(crate) use self::change::Merge;
pub(crate) use self::create::view_definition;
pub use self::load::{LoadOptions, LoadReport, OnChange};
pub use self::script::Script;
use crate::commit::TableWrite;
pub use crate::dialect::statement::StatementText;
use crate::engine::runtime::roomy;
use crate::engine::{Engine, Progress, RelationKind, Scope, Session};
use crate::scan::FileCounts;
use crate::{Error, ErrorKind, Result, TimeZone};
use incx_storage::format::{Query, RelationName};
use incx_storage::store::Janitor;
use incx_storage::table::{Namespace, Snapshot};

/// Runs statements on a lake. It holds temporary tables and the schema in use, which its clones share.
#[derive(Clone)]
pub struct Connection {
    engine: Engine,
    shared: Arc<Mutex<Shared>>,
    /// That of the run which it serves.
    cancel: CancellationToken,
}

#[derive(Default)]
struct Shared {
    scope: Scope,
    /// The zone that `reset timezone` goes back to.
    first_zone: TimeZone,
    temporary: HashMap<RelationName, Snapshot>,
    /// Where temporary tables are.
    folder: Option<(TempDir, Janitor)>,
    /// The write of the build whose hook or Jinja is running.
    lent: Option<TableWrite>,
    /// That build's engine, which may be a stage.
    lent_engine: Option<Engine>,
    is_read_only: bool,
}

/// What a statement gave.
#[derive(Default)]
pub struct Executed {
    /// A query's rows, which are computed as they are read. The stream's errors convert to [`crate::Error`].
    /// Times are in the form that [`crate::RowWriter`] takes; [`Connection::query`] gives them as plain Arrow.
    pub rows: Option<SendableRecordBatchStream>,
    /// The kind of statement, such as `SELECT`, `INSERT` or `CREATE TABLE`. It is empty if there was none.
    pub command: &'static str,
    /// The rows that it inserted, updated or deleted.
    pub rows_affected: u64,
    /// The rows that it wrote to new files.
    pub rows_written: u64,
    /// The files of the table that it changed.
    pub table_files: FileCounts,
    /// What the author should know, such as statements that were skipped.
    pub notices: Vec<String>,
    /// The columns of its rows that keep their case in Snowflake.
    pub(crate) quoted: BTreeSet<String>,
}

impl Executed {
    /// Computes its rows and throws them away, so that a query that fails is not missed.
    pub async fn drain(&mut self) -> Result<()> {
        if let Some(mut rows) = self.rows.take() {
            while rows.try_next().await?.is_some() {}
        }
        Ok(())
    }
}

impl Connection {
    /// A connection whose names mean what they do in `scope`. It costs nothing until it is used.
    pub fn new(engine: &Engine, scope: &Scope) -> Self {
        let shared = Shared { scope: scope.clone(), first_zone: scope.time_zone, ..Shared::default() };
        Self { engine: engine.clone(), shared: Arc::new(Mutex::new(shared)), cancel: CancellationToken::new() }
    }

    pub(crate) fn cancelled_by(self, cancel: &CancellationToken) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Drops the work, and with it the tasks that it started, as soon as the run is cancelled.
    pub(crate) fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        let ran = self.cancel.run_until_cancelled(Box::pin(work));
        ran.map(|ran| ran.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "the run was cancelled"))))
    }

    /// Runs statements for their effects, and gives its notices.
    pub(crate) async fn run_to_end(&self, query: &Query) -> Result<Vec<String>> {
        let run = async {
            let mut executed = self.execute(query).await?;
            executed.drain().await?;
            Ok(executed.notices)
        };
        self.unless_cancelled(run).await
    }

    /// Runs every statement of the text in turn, and gives the last one's result with the notices of all.
    /// A transaction that the text leaves open is committed, as dbt would commit it.
    pub async fn execute(&self, query: &Query) -> Result<Executed> {
        let (mut script, mut last) = (Script::new(self, None), Executed::default());
        let statements = script.statements(&query.sql)?;
        let outcome = async {
            for (at, statement) in statements.iter().enumerate() {
                let mut next = script.run_with(statement, &query.ctes).await?;
                if at + 1 < statements.len() {
                    next.drain().await.map_err(|error| statement.locate(error))?;
                }
                next.notices.splice(..0, std::mem::take(&mut last.notices));
                last = next;
            }
            script.commit(&mut last.notices).await
        };
        let outcome = outcome.await;
        script.close().await;
        outcome.map(|()| last)
    }

    /// The names and types of a query's columns, as the dialect spells them. No rows are read.
    pub async fn columns(&self, query: &Query) -> Result<Vec<(String, String)>> {
        roomy(show::query_columns(&mut self.session(), query)).await
    }

    /// The tables and views of a schema, in name order.
    pub async fn relations(&self, database: &str, schema: &str) -> Result<Vec<(RelationName, RelationKind)>> {
        let found = self.session().catalog.directory().relations(&Namespace::new(&[database, schema])).await?;
        Ok(found.iter().map(|relation| (relation.folder.name().clone(), RelationKind::of(relation))).collect())
    }

    /// The names in the whole lake, and of temporary tables. None is opened, so some may have been dropped.
    pub async fn names(&self) -> Result<Vec<RelationName>> {
        self.session().catalog.directory().names(&Namespace::default()).await
    }

    /// Whether there is a table or a view of this name.
    pub async fn kind(&self, name: &RelationName) -> Result<Option<RelationKind>> {
        let mut catalog = self.session().catalog;
        Ok(match catalog.is_attached_table(name).await? {
            Some(exists) => exists.then_some(RelationKind::Table),
            None => catalog.snapshot(name).await?.as_ref().map(RelationKind::of),
        })
    }

    /// Makes every later statement that would write an error, for a dry run.
    pub(crate) fn refuse_writes(&self) {
        self.shared.lock().is_read_only = true;
    }

    fn scope(&self) -> Scope {
        self.shared.lock().scope.clone()
    }

    fn engine(&self) -> Engine {
        self.shared.lock().lent_engine.as_ref().unwrap_or(&self.engine).clone()
    }

    /// A session that sees the temporary tables, and a build's table as it is staged.
    fn session(&self) -> Session {
        let (engine, shared) = (self.engine(), self.shared.lock());
        let mut session = Session::new(&engine, &shared.scope, Progress::default());
        shared.temporary.values().for_each(|table| session.catalog.pin(table));
        shared.lent.iter().for_each(|write| session.catalog.pin(&write.transaction.snapshot()));
        session
    }
}
