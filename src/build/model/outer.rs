//! SQL that we write around a node's own query.

use incx_dbt::template::sql_identifier;
use incx_storage::format::{Cte, Dialect, Query};

/// The name by which such SQL reads the node's query.
pub const INNER: &str = "dbt_internal_query";

/// `sql`, which can read `query` by a name.
pub fn around(query: &Query, name: &str, sql: String) -> Query {
    let inner = Cte { name: name.to_owned(), sql: query.sql.clone() };
    Query { sql, ctes: query.ctes.iter().cloned().chain([inner]).collect() }
}

/// A column's name as SQL, in either dialect.
pub fn quoted(name: &str) -> String {
    sql_identifier(name, Dialect::DuckDb)
}
