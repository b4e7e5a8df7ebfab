//! The statements on databases and schemas, which act on each table that they hold.

use super::names::{SCHEMA, check_kind, exists_already};
use super::staged::Home;
use super::work::Work;
use crate::dialect::statement::{Content, Create, IfExists, Name, Object};
use crate::{Error, Result};
use incx_storage::format::{Dialect, RelationName};
use incx_storage::table::{Namespace, Snapshot};

impl Work<'_> {
    pub async fn namespace(&mut self, object: Object, name: &Name) -> Result<Namespace> {
        match (object, &name.parts[..]) {
            _ if name.parts.iter().any(String::is_empty) => Err(Error::query("a name cannot be empty")),
            (Object::Database, [database]) => Ok(Namespace::new(&[database])),
            (Object::Schema, [database, schema]) => Ok(Namespace::new(&[database, schema])),
            (Object::Schema, [schema]) => Ok(Namespace::new(&[&self.database().await?, schema])),
            _ => Err(Error::query(format!("`{}` is not a {}'s name", name.parts.join("."), object.word()))),
        }
    }

    async fn has(&mut self, namespace: &Namespace) -> Result<bool> {
        if let Some((_, exists)) = self.staged.marks.iter().rfind(|(marked, _)| marked == namespace) {
            return Ok(*exists);
        }
        self.session.engine.lake.has(namespace).await
    }

    /// Like [`Self::namespace`], for one that must exist. The scope's own always do.
    pub async fn existing_namespace(&mut self, object: Object, name: &Name) -> Result<Namespace> {
        let namespace = self.namespace(object, name).await?;
        let own = self.session.scope.namespace.as_ref().map(|(database, schema)| Namespace::new(&[database, schema]));
        match own.is_some_and(|own| own.0.starts_with(&namespace.0)) || self.has(&namespace).await? {
            true => Ok(namespace),
            false => Err(Error::query(format!("the lake has no {} `{}`", object.word(), namespace.0.join(".")))),
        }
    }

    pub async fn use_namespace(&mut self, object: Option<Object>, name: &Name) -> Result<()> {
        let dialect = self.session.scope.dialect;
        let object = match (object, &name.parts[..]) {
            (Some(object), _) => object,
            (None, [only]) if dialect == Dialect::Snowflake || self.has(&Namespace::new(&[only])).await? => {
                Object::Database
            }
            _ => Object::Schema,
        };
        let mut parts = self.existing_namespace(object, name).await?.0.into_iter();
        let database = parts.next().unwrap_or_default();
        let is_public = dialect == Dialect::Snowflake && self.has(&Namespace::new(&[&database, "public"])).await?;
        let schema = parts.next().unwrap_or_else(|| if is_public { "public" } else { SCHEMA }.to_owned());
        self.connection.shared.lock().scope.namespace = Some((database, schema));
        Ok(())
    }

    pub async fn create_namespace(&mut self, create: &Create) -> Result<()> {
        let namespace = self.namespace(create.object, &create.name).await?;
        let original = match &create.content {
            Content::Clone(name) => {
                Some(self.existing_namespace(create.object, name).await.map_err(|e| name.blame(e))?)
            }
            _ => None,
        };
        if create.temporary || original.as_ref() == Some(&namespace) {
            return Err(Error::query(format!("a {} cannot be temporary, or its own clone", create.object.word())));
        }
        match create.if_exists {
            _ if !self.has(&namespace).await? => {}
            IfExists::Keep => return Ok(()),
            IfExists::Replace => self.drop_contents(&namespace).await?,
            IfExists::Fail => return Err(exists_already(create.object, &namespace.0.join("."))),
        }
        if let Some(original) = original {
            for (table, copy) in self.counterparts(&original, &namespace).await? {
                self.copy(&table, &copy).await?;
            }
        }
        self.staged.marks.push((namespace, true));
        Ok(())
    }

    /// What one database or schema holds in the lake, each with the name that it would have in another.
    async fn counterparts(&mut self, from: &Namespace, to: &Namespace) -> Result<Vec<(Snapshot, RelationName)>> {
        let mut tables = self.session.catalog.directory().relations(from).await?;
        tables.retain(|table| self.home(table.folder.name()) != Home::Temporary);
        // A rename must drop the very versions that it copies.
        tables.iter().for_each(|table| self.session.catalog.pin(table));
        let pair = |table: Snapshot| {
            let RelationName { schema, name, .. } = table.folder.name();
            let other = RelationName::new(&to.0[0], to.0.get(1).unwrap_or(schema), name);
            (table, other)
        };
        Ok(tables.into_iter().map(pair).collect())
    }

    pub async fn rename_namespace(
        &mut self,
        object: Object,
        name: &Name,
        if_exists: bool,
        to: &Name,
        swap: bool,
    ) -> Result<()> {
        let (old, new) = (self.namespace(object, name).await?, self.namespace(object, to).await?);
        if old == new || (if_exists && !self.has(&old).await?) {
            return Ok(());
        }
        self.existing_namespace(object, name).await?;
        let mut moves = self.counterparts(&old, &new).await?;
        if swap {
            self.existing_namespace(object, to).await.map_err(|error| to.blame(error))?;
            moves.extend(self.counterparts(&new, &old).await?);
        } else if self.has(&new).await? {
            return Err(
                to.blame(Error::query(format!("`{}` exists already", new.0.join("."))).with_hint("drop it first"))
            );
        } else {
            self.drop_empty_schemas(&old).await?;
        }
        for (table, other) in &moves {
            self.copy(table, other).await?;
        }
        for (table, _) in &moves {
            if moves.iter().all(|(_, taken)| taken != table.folder.name()) {
                self.drop_relation(table.folder.name()).await?;
            }
        }
        self.staged.marks.extend([(new, true), (old, swap)]);
        Ok(())
    }

    pub async fn drop(&mut self, object: Object, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        if matches!(object, Object::Table | Object::View) {
            let Some(table) = self.find(name, if_exists).await? else { return Ok(()) };
            check_kind(&table, object)?;
            return self.drop_relation(table.folder.name()).await;
        }
        let namespace = match if_exists {
            true => self.namespace(object, name).await?,
            false => self.existing_namespace(object, name).await?,
        };
        if !cascade && let Some(table) = self.session.catalog.directory().relations(&namespace).await?.first() {
            return Err(Error::query(format!("the {} still holds `{}`", object.word(), table.folder.name()))
                .with_hint("add `cascade` to drop all that it holds"));
        }
        self.drop_contents(&namespace).await?;
        self.staged.marks.push((namespace, false));
        Ok(())
    }

    async fn drop_contents(&mut self, namespace: &Namespace) -> Result<()> {
        for table in self.session.catalog.directory().relations(namespace).await? {
            self.drop_relation(table.folder.name()).await?;
        }
        self.drop_empty_schemas(namespace).await
    }

    async fn drop_empty_schemas(&mut self, namespace: &Namespace) -> Result<()> {
        if namespace.0.len() == 1 {
            let schemas = self.session.engine.lake.namespaces(namespace, 2).await?;
            self.staged.marks.extend(schemas.into_iter().map(|schema| (schema, false)));
        }
        Ok(())
    }
}
