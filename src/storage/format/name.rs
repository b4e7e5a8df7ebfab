use std::fmt;

use serde::{Deserialize, Serialize};

/// The full name of a table or a view. The lake matches names regardless of case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RelationName {
    /// The first part.
    pub database: String,
    /// The second part.
    pub schema: String,
    /// The table's or the view's own name.
    pub name: String,
}

impl RelationName {
    /// A name from its three parts.
    pub fn new(database: impl Into<String>, schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { database: database.into(), schema: schema.into(), name: name.into() }
    }

    /// The spelling that all spellings of this name share.
    pub fn folded(&self) -> Self {
        Self::new(self.database.to_lowercase(), self.schema.to_lowercase(), self.name.to_lowercase())
    }

    /// The database's own name, and the location of another lake if that follows it after an `@`.
    pub(crate) fn split_database(database: &str) -> (&str, Option<&str>) {
        match ["@/", "@s3://", "@gs://", "@az://"].iter().filter_map(|start| database.find(start)).min() {
            Some(at) => (&database[..at], Some(&database[at + 1..])),
            None => (database, None),
        }
    }

    /// Whether the name is of a table in another lake.
    #[doc(hidden)]
    pub fn is_foreign(&self) -> bool {
        Self::split_database(&self.database).1.is_some()
    }

    /// What this name means in the lake that `other` is in.
    #[doc(hidden)]
    pub fn beside(self, other: &Self) -> Self {
        match Self::split_database(&other.database).1.filter(|_| !self.is_foreign()) {
            Some(lake) => Self { database: format!("{}@{lake}", self.database), ..self },
            None => self,
        }
    }

    /// The name as SQL, with each part quoted.
    pub fn quoted(&self) -> String {
        [&self.database, &self.schema, &self.name].map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".")
    }
}

impl fmt::Display for RelationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.database, self.schema, self.name)
    }
}
