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
