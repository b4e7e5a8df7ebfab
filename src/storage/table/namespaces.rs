//! Databases and schemas are folders. One exists while it holds a table, or a mark that `create` left in it.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Lake, OWN_FOLDER, REQUESTS_AT_ONCE};
use crate::Result;
use crate::format::RelationName;
use crate::store::Place;

/// No table's folder has this name, since those are in lower case.
const MARK: &str = "_INCX_CREATED";

/// The folded name of a database, or of a schema in one. With no parts, it is the whole lake.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namespace(pub Vec<String>);

impl Namespace {
    pub fn new(parts: &[&str]) -> Self {
        Self(parts.iter().map(|part| part.to_lowercase()).collect())
    }

    pub fn holds(&self, name: &RelationName) -> bool {
        self.0.iter().zip([&name.database, &name.schema]).all(|(own, part)| own == part)
    }
}

impl Lake {
    fn place_of(&self, namespace: &Namespace) -> Result<Place> {
        let Some((database, rest)) = namespace.0.split_first() else { return Ok(self.root.clone()) };
        let database = self.holding(database)?.root.child(RelationName::split_database(database).0);
        Ok(rest.iter().fold(database, |place, part| place.child(part)))
    }

    /// The full names that stages have, of tables and of marks.
    fn staged_names(&self) -> Vec<Vec<String>> {
        let mut names = Vec::new();
        for contents in self.stages().map(|stage| stage.contents.lock()) {
            let tables = contents.chains.keys().cloned();
            names.extend(tables.map(|RelationName { database, schema, name }| vec![database, schema, name]));
            names.extend(contents.marks.keys().map(|namespace| namespace.0.clone()));
        }
        names
    }

    async fn is_marked(&self, namespace: &Namespace) -> Result<bool> {
        let staged = self.stages().find_map(|stage| stage.contents.lock().marks.get(namespace).copied());
        match staged {
            Some(exists) => Ok(exists),
            None => Ok(self.place_of(namespace)?.child(MARK).get_if_exists().await?.is_some()),
        }
    }

    /// The folders at or below `within` whose names have this many parts: 1 for databases, and 2 for schemas.
    pub async fn namespaces(&self, within: &Namespace, parts: usize) -> Result<Vec<Namespace>> {
        let mut found = vec![within.clone()];
        for _ in within.0.len()..parts {
            let children = |parent: Namespace| async move {
                let folders = self.place_of(&parent)?.folders().await?;
                Ok::<Vec<_>, crate::Error>(
                    folders.iter().map(|at| Namespace([&parent.0[..], &[at.name()]].concat())).collect(),
                )
            };
            found = stream::iter(found).map(children).buffered(REQUESTS_AT_ONCE).try_concat().await?;
            found.retain(|namespace| namespace.0[0] != OWN_FOLDER);
        }
        let staged = self.staged_names().into_iter().filter(|name| name.starts_with(&within.0) && name.len() >= parts);
        found.extend(staged.filter(|_| within.0.len() < parts).map(|name| Namespace(name[..parts].to_vec())));
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// The names of the table folders in a database or a schema, in order.
    pub async fn names_in(&self, within: &Namespace) -> Result<Vec<RelationName>> {
        let folders = self.namespaces(within, 3).await?.into_iter();
        let name = |Namespace(parts)| <[String; 3]>::try_from(parts).ok();
        Ok(folders.filter_map(name).map(|[database, schema, name]| RelationName { database, schema, name }).collect())
    }

    pub async fn has(&self, namespace: &Namespace) -> Result<bool> {
        let mut marked = vec![namespace.clone()];
        if namespace.0.len() < 2 {
            marked.extend(self.namespaces(namespace, 2).await?);
        }
        for namespace in marked {
            if self.is_marked(&namespace).await? {
                return Ok(true);
            }
        }
        for name in self.names_in(namespace).await? {
            if self.snapshot(&name).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes a database or a schema exist, or no longer, while it is empty.
    pub async fn mark(&self, namespace: &Namespace, exists: bool) -> Result<()> {
        if let Some(database) = namespace.0.first() {
            self.folder(&RelationName::new(database, MARK, MARK))?.check_writable()?;
        }
        if let Some(stage) = &self.stage {
            stage.contents.lock().marks.insert(namespace.clone(), exists);
            return Ok(());
        }
        let mark = self.place_of(namespace)?.child(MARK);
        if exists { mark.put("incx\n".into()).await } else { mark.delete().await }
    }
}
