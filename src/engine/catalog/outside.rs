//! What a query reads outside the lake: files, Delta and Iceberg tables, and attached databases.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Catalog, Table};
use crate::dialect::{self, TableRef};
use crate::engine::{Engine, Scope};
use crate::scan::postgres::{self, PostgresTable};
use crate::scan::{Address, ExternalTable, FileSet, Source, TableAt};
use crate::{Error, Result};
use incx_dbt::project::{Attachment, AttachmentKind};
use incx_storage::format::{Dialect, Moment, RelationName};

/// The version of each Delta and Iceberg table, and the snapshot of each database, that a run or a query reads.
#[derive(Default)]
pub struct Pins {
    tables: Pinned<ExternalTable>,
    databases: Pinned<postgres::Snapshot>,
}

/// Values that are opened once, by name.
struct Pinned<T>(Mutex<HashMap<String, Arc<OnceCell<Arc<T>>>>>);

impl<T> Default for Pinned<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pinned<T> {
    async fn get(&self, name: &str, open: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let cell = self.0.lock().entry(name.to_owned()).or_default().clone();
        cell.get_or_try_init(|| async { open.await.map(Arc::new) }).await.cloned()
    }
}

impl Catalog {
    /// The files, or the Delta or Iceberg table, at a path.
    pub(super) async fn at_path(&mut self, scope: &Scope, table: &TableRef) -> Result<Table> {
        let paths = match table {
            TableRef::Files { patterns, .. } => &patterns[..],
            TableRef::External { path, .. } => std::slice::from_ref(path),
            _ => &[],
        };
        let is_relative = |path: &String| !path.contains("://") && Path::new(path).is_relative();
        self.used_base_dir |= self.open_views.is_empty() && paths.iter().any(is_relative);
        let (key, base_dir) = ((table.clone(), scope.base_dir.clone()), base_dir(scope));
        if let Some(source) = self.sources.get(&key) {
            return Ok(source.dataset.clone().into_source());
        }
        let source = match table {
            TableRef::Files { format, patterns, options } => {
                let (Engine { lake, resources, .. }, format, time_zone) = (&self.engine, *format, scope.time_zone);
                let parse_type = |name: &str| dialect::parse_type(name, Dialect::DuckDb);
                let files =
                    FileSet { format, patterns, options, base_dir, parse_type, time_zone, keeps_offsets: false };
                let mut source = Source::find(&files, lake, &resources.tuning, self.progress.clone()).await?;
                if let Some(recorded) = &mut self.recorded {
                    source.dataset = recorded.source(&source.dataset);
                }
                source
            }
            TableRef::External { format, path, options } => {
                self.external(TableAt { address: Address::Path(*format, path), options, moment: None, base_dir })
                    .await?
            }
            _ => return Err(Error::internal("a name has no path")),
        };
        Ok(self.sources.entry(key).or_insert(source).dataset.clone().into_source())
    }

    async fn external(&mut self, at: TableAt<'_>) -> Result<Source> {
        let Engine { lake, resources, .. } = &self.engine;
        let table = self.pins.tables.get(&at.name(), ExternalTable::open(&at, lake, &resources.tuning).boxed()).await?;
        let dataset = table.dataset(resources.tuning.pruning, self.progress.clone());
        Ok(Source::of_table(match &mut self.recorded {
            Some(recorded) => recorded.external(&dataset).boxed().await?,
            None => dataset,
        }))
    }

    fn attachment(&self, database: &str) -> Option<Attachment> {
        self.engine.attachments.iter().rfind(|own| own.alias() == database.to_lowercase()).cloned()
    }

    /// The attached database that a name is in, with the schema and the table. As in DuckDB, `app.users` is in `public`.
    fn attached_name<'a>(&self, parts: &'a [String]) -> Option<(Attachment, [&'a str; 2])> {
        match parts {
            [database, schema, name] => Some((self.attachment(database)?, [schema, name])),
            [database, name] => Some((
                self.attachment(database).filter(|own| own.kind() == AttachmentKind::Postgres)?,
                ["public", name],
            )),
            _ => None,
        }
    }

    /// A schema of the lake comes before a database of the same name.
    pub(super) async fn is_attached(&mut self, scope: &Scope, parts: &[String]) -> Result<bool> {
        Ok(self.attached_name(parts).is_some() && (parts.len() == 3 || self.look_up(scope, parts).await?.is_none()))
    }

    pub(super) async fn attached(
        &mut self,
        scope: &Scope,
        table: &TableRef,
        parts: &[String],
        moment: Option<Moment>,
    ) -> Result<Table> {
        let (database, name) = self.attached_name(parts).ok_or_else(|| Error::internal("no database is attached"))?;
        if database.kind() == AttachmentKind::Iceberg {
            let (key, address) = ((table.clone(), scope.base_dir.clone()), Address::Catalog(&database, name));
            if !self.sources.contains_key(&key) {
                let source =
                    self.external(TableAt { address, options: &[], moment, base_dir: base_dir(scope) }).await?;
                self.sources.insert(key.clone(), source);
            }
            return Ok(self.sources[&key].dataset.clone().into_source());
        }
        if moment.is_some() {
            return Err(Error::query("a Postgres table has no earlier versions"));
        }
        let found = self.postgres(&database, name).await?;
        let missing = || {
            Error::query(format!(
                "the Postgres database `{}` has no table or view `{}`",
                database.alias(),
                name.join(".")
            ))
        };
        Ok(provider_as_source(Arc::new(found.ok_or_else(missing)?)))
    }

    async fn postgres(&self, database: &Attachment, name: [&str; 2]) -> Result<Option<PostgresTable>> {
        let (env, pruning) = (self.engine.lake.root().env(), self.engine.resources.tuning.pruning);
        let snapshot =
            self.pins.databases.get(database.alias(), postgres::Snapshot::take(database, &env).boxed()).await?;
        PostgresTable::open(snapshot, name, pruning, self.progress.clone()).boxed().await
    }

    /// Whether an attached database has a table of this name. `None` if the name is the lake's.
    pub async fn is_attached_table(&self, name: &RelationName) -> Result<Option<bool>> {
        let parts = [&name.database, &name.schema, &name.name].map(String::clone);
        let Some((database, name)) = self.attached_name(&parts) else { return Ok(None) };
        Ok(Some(match database.kind() {
            AttachmentKind::Postgres => self.postgres(&database, name).await?.is_some(),
            AttachmentKind::Iceberg => ExternalTable::is_in(&database, name).await?,
        }))
    }

    /// The lake has nothing under an attached database's name, since no query could read it.
    pub(super) fn refuse_attached(&self, name: &RelationName) -> Result<()> {
        match self.attachment(&name.database) {
            Some(database) => Err(Error::query(format!(
                "`{}` is an attached database, which incx only selects from",
                database.alias()
            ))
            .with_hint("build the table in the lake's own database")),
            None => Ok(()),
        }
    }
}

fn base_dir(scope: &Scope) -> &Path {
    if scope.base_dir.as_os_str().is_empty() { Path::new(".") } else { &scope.base_dir }
}
