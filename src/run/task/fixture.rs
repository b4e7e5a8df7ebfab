//! A unit test's rows as SQL. Their values stay values, whatever characters they have.

use itertools::Itertools;
use serde_json::{Map, Value as Json};

use crate::build::quoted;
use crate::{Error, Result};
use incx_storage::format::{Dialect, find_name};

/// Names and SQL types.
pub type Columns = Vec<(String, String)>;

type Row = Map<String, Json>;

/// Where the columns that any row names are, in the order of `columns`.
pub fn named_columns(rows: &[Row], columns: &Columns) -> Result<Vec<usize>> {
    let find = |name: &String| position(columns, name);
    let named: Vec<_> = rows.iter().flat_map(Row::keys).unique().map(find).try_collect()?;
    Ok(named.into_iter().sorted().dedup().collect())
}

pub fn position(columns: &Columns, name: &str) -> Result<usize> {
    let names = columns.iter().map(|(name, _)| name.as_str());
    find_name(names.clone(), name.trim_matches('"')).ok_or_else(|| {
        Error::query(format!("there is no column `{name}`"))
            .with_hint(format!("the columns are {}", names.clone().join(", ")))
            .with_suggestion(name, names)
    })
}

/// A query for the rows, with all the columns.
pub fn select(rows: &[Row], columns: &Columns, dialect: Dialect) -> Result<String> {
    let named = named_columns(rows, columns)?;
    let outputs = columns.iter().enumerate().map(|(at, (name, sql_type))| {
        let value = if named.contains(&at) { format!("c{at}") } else { format!("cast(null as {sql_type})") };
        format!("{value} as {}", quoted(name))
    });
    let outputs = outputs.format(", ");
    if rows.is_empty() {
        return Ok(format!("select {outputs} where false"));
    }
    let mut tuples = Vec::new();
    for row in rows {
        let mut values = vec![&Json::Null; columns.len()];
        for (name, value) in row {
            values[position(columns, name)?] = value;
        }
        let cells = named.iter().map(|&at| format!(", cast({} as {})", literal(values[at], dialect), columns[at].1));
        // A row may name no column, and a tuple needs one.
        tuples.push(format!("(0{})", cells.format("")));
    }
    let names = named.iter().map(|at| format!(", c{at}")).format("");
    Ok(format!("select {outputs} from (values {}) as dbt_fixture(dbt_row{names})", tuples.join(", ")))
}

fn literal(value: &Json, dialect: Dialect) -> String {
    let text = |text: &str| match dialect {
        Dialect::Snowflake => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
        Dialect::DuckDb => format!("'{}'", text.replace('\'', "''")),
    };
    match value {
        Json::String(value) => text(value),
        Json::Array(items) => format!("[{}]", items.iter().map(|item| literal(item, dialect)).join(", ")),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{}: {}", text(key), literal(value, dialect)));
            format!("{{{}}}", fields.format(", "))
        }
        plain => plain.to_string(),
    }
}
