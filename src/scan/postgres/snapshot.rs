//! One moment of a database, which any number of connections read.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::connect::{Connection, Server, cause};
use super::describe::{Description, describe};
use super::settings::Settings;
use crate::{Error, Result};
use incx_dbt::project::Attachment;

const BEGIN: &str = "begin isolation level repeatable read read only";
/// The types that are read as text are spelt the same for every role, and a sample is of the same rows each time.
const SETTINGS: &str = "set local idle_in_transaction_session_timeout = 0; set local datestyle = 'ISO'; \
    set local intervalstyle = 'postgres'; set local timezone = 'UTC'; set local extra_float_digits = 3; \
    set local synchronize_seqscans = off";
/// The tables that this connection has locked, and whose files are not those that the snapshot knows.
const REWRITTEN: &str = "select c.oid::regclass::text from pg_catalog.pg_locks l join pg_catalog.pg_class c on c.oid = l.relation \
    where l.pid = pg_backend_pid() and c.relkind in ('r', 'm') and c.relfilenode <> 0 \
    and c.relfilenode is distinct from pg_relation_filenode(c.oid) limit 1";

pub struct Snapshot {
    alias: String,
    server: Server,
    id: String,
    /// It takes no lock, since a migration that waited for one would block our other connections for ever.
    _holder: Connection,
    tables: Mutex<HashMap<[String; 2], Option<Arc<Description>>>>,
}

impl Snapshot {
    pub async fn take(database: &Attachment, env: &HashMap<String, String>) -> Result<Self> {
        let (alias, given) = (database.alias().to_owned(), database.settings()?);
        let begun = async {
            let server = Server::new(&Settings::new(given, env)?)?;
            let holder = server.connect().await?;
            let exported = async {
                holder.client.batch_execute(&format!("{BEGIN}; {SETTINGS}")).await?;
                holder.client.query_typed_one("select pg_export_snapshot()", &[]).await?.try_get(0)
            };
            let id = exported.await.map_err(|error| Error::storage(cause(&error)))?;
            Ok::<_, Error>((server, holder, id))
        };
        let (server, _holder, id) =
            begun.await.map_err(|error| error.context(format!("cannot open the Postgres database `{alias}`")))?;
        Ok(Self { alias, server, id, _holder, tables: Mutex::default() })
    }

    /// A new connection that sees the snapshot.
    pub(super) async fn join(&self) -> Result<Connection> {
        let connection = self.server.connect().await.map_err(|error| error.context(self.doing()))?;
        let sql = format!("{BEGIN}; set transaction snapshot {}; {SETTINGS}", super::types::literal(&self.id));
        connection.client.batch_execute(&sql).await.map_err(|error| self.failure(error))?;
        Ok(connection)
    }

    /// Keeps a table as it is while a connection reads it. To an earlier snapshot, one that was rewritten would seem empty.
    pub(super) async fn lock(&self, Connection { client, .. }: &Connection, table: &str) -> Result<()> {
        let select = format!("select from {table} limit 0");
        let checked = futures::try_join!(client.batch_execute(&select), client.query_typed(REWRITTEN, &[]));
        match checked.map_err(|error| self.failure(error))?.1.first() {
            None => Ok(()),
            Some(row) => {
                let name: &str = row.try_get(0).unwrap_or(table);
                let error = Error::storage(format!("`{name}` was truncated or rewritten after this run began"));
                Err(error.context(self.doing()).with_hint("run again"))
            }
        }
    }

    pub(super) async fn describe(&self, name: [&str; 2]) -> Result<Option<Arc<Description>>> {
        let (mut tables, key) = (self.tables.lock().await, name.map(str::to_owned));
        if !tables.contains_key(&key) {
            let described = describe(&self.join().await?.client, name).await.map_err(|error| self.failure(error))?;
            tables.insert(key.clone(), described.map(Arc::new));
        }
        Ok(tables[&key].clone())
    }

    fn failure(&self, error: tokio_postgres::Error) -> Error {
        Error::storage(cause(&error)).context(self.doing())
    }

    pub(super) fn doing(&self) -> String {
        format!("cannot read the Postgres database `{}`", self.alias)
    }
}
