//! What the lake holds, as one session sees it: with its temporary tables and its uncommitted writes.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::Result;
use crate::engine::{Engine, Progress, Scope, Session};
use incx_storage::format::{ColumnType, RelationName, TableSchema};
use incx_storage::table::{Namespace, REQUESTS_AT_ONCE, Snapshot};

#[derive(Clone)]
pub struct Directory {
    pub(super) engine: Engine,
    /// The session's own states of tables, which win over the lake's.
    pub(super) pinned: Arc<HashMap<RelationName, Option<Snapshot>>>,
}

impl Directory {
    /// The names that may be tables' or views', in order. None is opened.
    pub async fn names(&self, within: &Namespace) -> Result<Vec<RelationName>> {
        let pinned = self.pinned.iter().filter(|(name, table)| table.is_some() && within.holds(name));
        let stored = self.engine.lake.names_in(within).await?;
        Ok(stored.into_iter().chain(pinned.map(|(name, _)| name.clone())).sorted().dedup().collect())
    }

    /// The tables and views that have these names.
    async fn open(&self, names: Vec<RelationName>) -> Result<Vec<Snapshot>> {
        let open = |name: RelationName| async move {
            match self.pinned.get(&name) {
                Some(pinned) => Ok(pinned.clone().filter(|table| !table.state.is_dropped())),
                None => self.engine.lake.snapshot(&name).await,
            }
        };
        let opened: Vec<_> = stream::iter(names).map(open).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        Ok(opened.into_iter().flatten().collect())
    }

    pub async fn relations(&self, within: &Namespace) -> Result<Vec<Snapshot>> {
        self.chosen(within, Ok).await
    }

    /// The tables and views whose names are chosen. A commit of several shows in all of them or in none.
    pub async fn chosen(
        &self,
        within: &Namespace,
        choose: impl Fn(Vec<RelationName>) -> Result<Vec<RelationName>>,
    ) -> Result<Vec<Snapshot>> {
        self.engine.lake.consistently(|| async { self.open(choose(self.names(within).await?)?).await }).await
    }

    /// The databases, for names of 1 part, or the schemas, for 2. The scope's own always exist.
    pub async fn namespaces(&self, within: &Namespace, parts: usize, scope: &Scope) -> Result<Vec<Namespace>> {
        let mut found = Vec::new();
        for namespace in self.engine.lake.namespaces(within, parts).await? {
            if self.engine.lake.has(&namespace).await? {
                found.push(namespace);
            }
        }
        let own =
            scope.namespace.iter().map(|(database, schema)| Namespace::new(&[database.as_str(), schema][..parts]));
        Ok(found.into_iter().chain(own.filter(|own| own.0.starts_with(&within.0))).sorted().dedup().collect())
    }

    /// Whether a table is kept outside the lake.
    pub fn is_temporary(&self, table: &Snapshot) -> bool {
        let in_lake = self.engine.lake.folder(table.folder.name());
        in_lake.is_ok_and(|folder| folder.place().to_string() != table.folder.place().to_string())
    }

    /// A table's columns, or those that a view's query has now.
    pub async fn columns(&self, relation: &Snapshot, scope: &Scope) -> Result<TableSchema> {
        if let Some(schema) = relation.state.schema() {
            return Ok(schema.clone());
        }
        let mut session = Session::new(&self.engine, scope, Progress::default());
        self.pinned.values().flatten().for_each(|table| session.catalog.pin(table));
        let all = format!("select * from {}", relation.folder.name().quoted());
        let plan = session.resolve(&all.as_str().into()).await.map_err(|error| error.at_sql(None))?;
        let mut schema = TableSchema::default();
        for field in plan.schema().fields() {
            schema.add(field.name(), ColumnType::of_field(field)?).declared =
                field.metadata().get(incx_storage::format::DECLARED_TYPE).cloned();
        }
        Ok(schema)
    }
}
