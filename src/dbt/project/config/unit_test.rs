//! A unit test: rows for a model's inputs, and the rows that its query must then give.

use serde_json::{Map, Value as Json};

use crate::project::Node;
use crate::template::Overrides;
use crate::{Error, Result};

/// The fixtures and overrides of a unit test. Its node's parent is the model.
#[derive(Clone, Debug)]
pub struct UnitTest {
    /// Each input, as the Jinja that names it, with its rows.
    #[doc(hidden)]
    pub given: Vec<(String, Fixture)>,
    #[doc(hidden)]
    pub expect: Fixture,
    #[doc(hidden)]
    pub overrides: Overrides,
    #[doc(hidden)]
    pub is_incremental: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Fixture {
    /// Values by column. A column that a row leaves out is NULL.
    Rows(Vec<Map<String, Json>>),
    Sql(String),
}

impl UnitTest {
    pub(super) fn read(node: &Node) -> Result<Self> {
        Self::from_entry(&node.properties).map_err(|error| error.at(node.place.location()))
    }

    fn from_entry(entry: &Json) -> Result<Self> {
        let given = entry["given"].as_array().ok_or_else(|| {
            Error::query("a unit test needs `given`, a list of inputs").with_hint("for a model with none, write `[]`")
        })?;
        let input = |entry: &Json| {
            let input =
                entry["input"].as_str().ok_or_else(|| Error::query("each entry of `given` needs an `input`"))?;
            let fixture = Fixture::read(entry).map_err(|error| error.context(format!("the fixture of {input}")))?;
            Ok((input.trim().to_owned(), fixture))
        };
        if !entry["expect"].is_object() {
            return Err(Error::query("a unit test needs `expect`, with the `rows` that the model must give"));
        }
        let overridden = |key: &str| match &entry["overrides"][key] {
            Json::Null => Ok(Map::new()),
            Json::Object(values) => Ok(values.clone()),
            other => Err(Error::query(format!("`{key}` under `overrides` must be a map, not {other}"))),
        };
        let overrides =
            Overrides { macros: overridden("macros")?, vars: overridden("vars")?, env_vars: overridden("env_vars")? };
        Ok(Self {
            given: given.iter().map(input).collect::<Result<_>>()?,
            expect: Fixture::read(&entry["expect"]).map_err(|error| error.context("`expect`"))?,
            is_incremental: overrides.macros.get("is_incremental").and_then(Json::as_bool),
            overrides,
        })
    }
}

impl Fixture {
    fn read(entry: &Json) -> Result<Self> {
        match (entry["format"].as_str().unwrap_or("dict"), &entry["rows"]) {
            ("dict" | "csv", Json::Null) => Ok(Self::Rows(Vec::new())),
            ("dict", Json::Array(rows)) if rows.iter().all(Json::is_object) => {
                Ok(Self::Rows(rows.iter().filter_map(Json::as_object).cloned().collect()))
            }
            ("dict", _) => Err(Error::query("`rows` must be a list of maps")
                .with_hint("for rows that are written as text, set `format` to `csv` or `sql`")),
            ("csv", Json::String(text)) => {
                csv_rows(text).map(Self::Rows).map_err(|error| Error::query(error.to_string()))
            }
            ("sql", Json::String(sql)) => Ok(Self::Sql(sql.clone())),
            (format @ ("csv" | "sql"), _) => Err(Error::query(format!("`rows` must be text in the format `{format}`"))),
            (format, _) => {
                Err(Error::query(format!("`{format}` is not a format")).with_hint("use `dict`, `csv` or `sql`"))
            }
        }
    }
}

/// An empty field is NULL, and so are the last fields of a short row.
fn csv_rows(text: &str) -> Result<Vec<Map<String, Json>>, Box<dyn std::error::Error>> {
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(text.trim_start().as_bytes());
    let (names, mut rows) = (reader.headers()?.clone(), Vec::new());
    for row in reader.records() {
        let row = row?;
        if row.len() > names.len() {
            return Err(format!("row {} has more fields than the header", rows.len() + 1).into());
        }
        let value = |at| row.get(at).filter(|text: &&str| !text.is_empty()).map_or(Json::Null, Json::from);
        rows.push(names.iter().enumerate().map(|(at, name)| (name.trim().to_owned(), value(at))).collect());
    }
    Ok(rows)
}
