//! `alter table`. Rows are written again only where other readers, which match columns by name, would misread them.

use super::names::check_kind;
use super::staged::Home;
use super::work::Work;
use crate::dialect::statement::{Alteration, Altered, Name, Object};
use crate::{Error, Result};
use incx_storage::format::{Definition, Dialect, Operation, RelationName, RowCounts};

impl Work<'_> {
    pub async fn alter(
        &mut self,
        object: Object,
        name: &Name,
        if_exists: bool,
        alterations: &[Alteration],
    ) -> Result<()> {
        let Some(table) = self.find(name, if_exists).await?.filter(|_| !alterations.is_empty()) else { return Ok(()) };
        check_kind(&table, object)?;
        let Definition::Table { schema, cluster_by } = &table.state.definition else {
            let error = Error::query("a view's columns are those of its query");
            return Err(error.with_hint("use `create or replace view`"));
        };
        let (mut next, dialect) = (Altered::new(schema, cluster_by), self.session.scope.dialect);
        for alteration in alterations {
            next.apply(alteration, &table.state, dialect)?;
        }
        let rewrite = next.rewrite(name).filter(|_| !table.state.files.is_empty());
        let (full, Altered { schema, cluster_by, .. }) = (table.folder.name(), next);
        if alterations.iter().any(|alteration| matches!(alteration, Alteration::ClusterBy(_))) {
            self.write(full).await?.transaction.origin().dialect = dialect;
        }
        self.check_defaults(&schema).await?;
        let writer = self.writer(full, &schema, &cluster_by).await;
        let writer =
            writer.map_err(|error| error.with_hint("change the keys with `cluster by` or `drop clustering key`"))?;
        if let Some(rewrite) = &rewrite {
            self.apply(rewrite, &table, &schema, writer).await?;
        }
        let (write, definition) = (self.write(full).await?, Definition::Table { schema, cluster_by });
        if rewrite.is_some() || definition != table.state.definition {
            write.transaction.define(definition);
            write.note_statement(Operation::Alter, RowCounts::default());
            self.check_constraints(full).await?;
        }
        Ok(())
    }

    /// A name is a folder, so the table is cloned to its new name, and its old name is dropped.
    pub async fn rename(&mut self, name: &Name, if_exists: bool, to: &Name, swap: bool) -> Result<()> {
        let Some(table) = self.find(name, if_exists).await? else { return Ok(()) };
        let old = table.folder.name();
        let new = match &to.parts[..] {
            [only] if self.session.scope.dialect == Dialect::DuckDb || self.session.scope.namespace.is_none() => {
                RelationName::new(&old.database, &old.schema, only).folded()
            }
            _ => self.new_name(to).await.map_err(|error| to.blame(error))?,
        };
        match (self.session.catalog.snapshot(&new).await?, swap) {
            _ if new == *old => Ok(()),
            (Some(other), true) => {
                check_kind(&table, Object::Table).map_err(|error| name.blame(error))?;
                check_kind(&other, Object::Table).map_err(|error| to.blame(error))?;
                if (self.home(old) == Home::Temporary) != (self.home(&new) == Home::Temporary) {
                    return Err(to.blame(Error::query("a temporary table can be swapped only with another")));
                }
                self.copy(&table, &new).await?;
                self.copy(&other, old).await
            }
            (None, true) => Err(to.blame(Error::query(format!("the lake has no table `{new}`")))),
            (Some(_), false) => {
                Err(to.blame(Error::query(format!("`{new}` exists already")).with_hint("drop it first")))
            }
            (None, false) => {
                if self.home(old) == Home::Temporary {
                    self.make_temporary(&new)?;
                }
                self.copy(&table, &new).await?;
                self.drop_relation(old).await
            }
        }
    }
}
