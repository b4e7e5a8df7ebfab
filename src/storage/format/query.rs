use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The database whose syntax and semantics SQL follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Snowflake's.
    #[default]
    Snowflake,
    /// DuckDB's.
    DuckDb,
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "snowflake" => Ok(Self::Snowflake),
            "duckdb" => Ok(Self::DuckDb),
            _ => Err(Error::project(format!("unknown dialect `{name}`")).with_hint("use `snowflake` or `duckdb`")),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snowflake => "snowflake",
            Self::DuckDb => "duckdb",
        })
    }
}

/// A `select`, with the ephemeral models that it reads. They are kept apart so that an error has a place in one text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    /// The statement.
    pub sql: String,
    /// Queries that the statement, and later entries, can read by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ctes: Vec<Cte>,
}

/// A named part of a [`Query`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cte {
    /// The bare table name that reads the CTE.
    pub name: String,
    /// The CTE's `select`.
    pub sql: String,
}

impl From<&str> for Query {
    fn from(sql: &str) -> Self {
        Self { sql: sql.to_owned(), ctes: Vec::new() }
    }
}
