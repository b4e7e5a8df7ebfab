//! What the names of tables and views in a statement mean.

use itertools::Itertools;

use super::work::Work;
use crate::dialect::statement::{Name, Object};
use crate::engine::RelationKind;
use crate::{Error, Result};
use incx_storage::format::{Operation, RelationName, RowCounts};
use incx_storage::table::{Namespace, Snapshot};

/// A project's defaults, for a scope that has none.
const DATABASE: &str = "lake";
pub const SCHEMA: &str = "main";

/// Fails unless a table or a view is the kind of object that a statement is for.
pub fn check_kind(found: &Snapshot, wanted: Object) -> Result<()> {
    let kind = if RelationKind::of(found) == RelationKind::Table { Object::Table } else { Object::View };
    match kind == wanted {
        true => Ok(()),
        false => Err(Error::query(format!("`{}` is a {}, not a {}", found.folder.name(), kind.word(), wanted.word()))),
    }
}

impl Work<'_> {
    /// The table or view that a name means. With `if_exists`, there need not be one.
    pub async fn find(&mut self, name: &Name, if_exists: bool) -> Result<Option<Snapshot>> {
        let (catalog, scope) = (&mut self.session.catalog, &self.session.scope);
        let found = match if_exists {
            true => catalog.look_up(scope, &name.parts).await,
            false => catalog.find(scope, &name.parts).await.map(Some),
        };
        Ok(found.map_err(|error| name.blame(error))?.map(|(_, table)| table))
    }

    /// The scope's database or, if it has none, the lake's only one.
    pub async fn database(&mut self) -> Result<String> {
        if let Some((database, _)) = &self.session.scope.namespace {
            return Ok(database.clone());
        }
        let databases =
            self.session.catalog.directory().namespaces(&Namespace::default(), 1, &self.session.scope).await?;
        let only = databases.into_iter().flat_map(|database| database.0).exactly_one();
        Ok(only.unwrap_or_else(|_| DATABASE.to_owned()))
    }

    /// The full name for a table that is to be made.
    pub async fn new_name(&mut self, name: &Name) -> Result<RelationName> {
        if self.session.scope.namespace.is_none()
            && let Some(existing) = self.find(name, true).await?
        {
            return Ok(existing.folder.name().clone());
        }
        let own_schema = self.session.scope.namespace.as_ref().map_or(SCHEMA, |(_, schema)| schema).to_owned();
        let full = match &name.parts[..] {
            [database, schema, table] => RelationName::new(database, schema, table),
            [schema, table] => RelationName::new(self.database().await?, schema, table),
            _ => RelationName::new(self.database().await?, own_schema, name.last()),
        };
        match full.schema.eq_ignore_ascii_case("information_schema") {
            true => Err(Error::query("`information_schema` cannot be written")),
            false => Ok(full.folded()),
        }
    }

    pub async fn drop_relation(&mut self, name: &RelationName) -> Result<()> {
        let write = self.write(name).await?;
        let deleted = write.clear();
        write.transaction.drop_table();
        write.note_statement(Operation::Drop, RowCounts { deleted, ..RowCounts::default() });
        Ok(())
    }
}

pub fn exists_already(object: Object, name: &dyn std::fmt::Display) -> Error {
    Error::query(format!("`{name}` exists already"))
        .with_hint(format!("write `create or replace {0}` or `create {0} if not exists`", object.word()))
}
