//! dbt's `Relation`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use minijinja::value::{DynObject, Enumerator, Object, Value};

use crate::template::python::{Arguments, Dict, Given, text, type_name};
use crate::{Dialect, Error, RelationName, Result};

const PARTS: [&str; 3] = ["database", "schema", "identifier"];

/// A name as SQL. dbt quotes every name for DuckDB, and for Snowflake only what must be.
pub fn sql_identifier(name: &str, dialect: Dialect) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && dialect == Dialect::Snowflake { name.to_owned() } else { quoted(name) }
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// What `ref()`, `source()` and `this` give.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    parts: [Option<String>; 3],
    included: [bool; 3],
    /// Whether each part is quoted, where the project or a macro has said.
    quoting: [Option<bool>; 3],
    kind: Option<String>,
    dialect: Dialect,
    /// The SQL that reads the relation, where its name does not.
    reading: Option<String>,
    /// What the relation prints as, where that is only some of its rows.
    narrowed: Option<String>,
}

impl Relation {
    fn new(parts: [Option<String>; 3], dialect: Dialect) -> Self {
        Self { parts, included: [true; 3], quoting: [None; 3], kind: None, dialect, reading: None, narrowed: None }
    }

    /// A table or a view in the lake.
    pub fn stored(name: &RelationName, quoting: [Option<bool>; 3], dialect: Dialect) -> Self {
        let parts = [&name.database, &name.schema, &name.name].map(|part| Some(part.clone()));
        Self { quoting, ..Self::new(parts, dialect) }
    }

    /// The same relation, with dbt's word for what it is: `table`, `view` or `cte`.
    pub fn of_kind(self, kind: &str) -> Self {
        Self { kind: Some(kind.to_owned()), ..self }
    }

    /// The same relation, read by other SQL: a file function, a CTE's name or a subquery.
    pub fn read_by(self, sql: String) -> Self {
        Self { reading: Some(sql), narrowed: None, ..self }
    }

    /// The same relation, which prints as a query of the rows that `clauses` keep. `render()` still gives all of them.
    pub fn narrowed(self, clauses: &str) -> Self {
        Self { narrowed: Some(format!("(select * from {} {clauses})", self.rendered())), ..self }
    }

    /// The SQL that the relation prints as.
    pub fn sql(&self) -> String {
        self.narrowed.clone().unwrap_or_else(|| self.rendered())
    }

    fn rendered(&self) -> String {
        let spell = |at: usize| {
            let part = self.parts[at].as_ref().filter(|_| self.included[at])?;
            Some(match self.quoting[at] {
                Some(true) => quoted(part),
                Some(false) => part.clone(),
                // Projects for Snowflake write quotes into the names that need them.
                None => sql_identifier(&unquoted(part), self.dialect),
            })
        };
        self.reading.clone().unwrap_or_else(|| (0..3).filter_map(spell).join("."))
    }

    /// The relation's database, schema and identifier.
    pub(super) fn parts(&self) -> [Option<String>; 3] {
        self.parts.each_ref().map(|part| part.as_deref().map(unquoted))
    }

    pub(super) fn of(value: &Value) -> Result<&Self> {
        value.downcast_object_ref().ok_or_else(|| {
            Error::query(format!("expected a relation, but got {}", type_name(value)))
                .with_hint("pass `ref(...)`, `source(...)`, `this` or `api.Relation.create(...)`")
        })
    }

    /// The relation with these parts, of which any may be `None`.
    pub(super) fn from_parts(parts: [&Value; 3], dialect: Dialect) -> Result<Self> {
        let mut relation = Self::new([None, None, None], dialect);
        relation.set_parts(|at| Some(parts[at].clone()))?;
        Ok(relation)
    }

    fn set_parts(&mut self, given: impl Fn(usize) -> Option<Value>) -> Result<()> {
        for at in 0..3 {
            if let Some(part) = given(at) {
                self.parts[at] = part.given().map(|part| text(part).map(String::from)).transpose()?;
                (self.reading, self.narrowed) = (None, None);
            }
        }
        Ok(())
    }

    /// Takes the keywords of `incorporate()` and `create()`.
    fn incorporate(&mut self, arguments: &Arguments) -> Result<()> {
        let within = |keyword, at: usize| {
            arguments.keyword(keyword)?.get_attr(PARTS[at]).ok().filter(|part| !part.is_undefined())
        };
        self.set_parts(|at| within("path", at))?;
        self.included =
            [0, 1, 2].map(|at| within("include_policy", at).map_or(self.included[at], |flag| flag.is_true()));
        self.quoting = [0, 1, 2].map(|at| within("quote_policy", at).map(|flag| flag.is_true()).or(self.quoting[at]));
        if let Some(kind) = arguments.get(3, "type") {
            self.kind = kind.given().map(|kind| text(kind).map(|kind| kind.to_lowercase())).transpose()?;
        }
        Ok(())
    }

    pub(super) fn method(&self, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        let (mut changed, given) = (self.clone(), |at: usize| arguments.get(at, PARTS[at]).cloned());
        let flag = |at| given(at).as_ref().and_then(Value::given).map(Value::is_true);
        match name {
            "render" => return Ok(Some(self.rendered().into())),
            "render_limited" | "render_event_time_filtered" => return Ok(Some(self.sql().into())),
            "quoted" => return Ok(Some(quoted(arguments.bind(["identifier"])?[0].string()?).into())),
            "matches" => {
                let fits = |at: usize| match given(at).as_ref().and_then(Value::as_str) {
                    Some(sought) => self.parts[at].as_ref().is_some_and(|part| part.eq_ignore_ascii_case(sought)),
                    None => true,
                };
                return Ok(Some((0..3).all(fits).into()));
            }
            "include" => changed.included = [0, 1, 2].map(|at| flag(at).unwrap_or(self.included[at])),
            "quote" => changed.quoting = [0, 1, 2].map(|at| flag(at).or(self.quoting[at])),
            "replace_path" => changed.set_parts(given)?,
            "incorporate" => changed.incorporate(arguments)?,
            "without_identifier" => changed.set_parts(|at| (at == 2).then(|| ().into()))?,
            "information_schema" | "information_schema_only" => {
                let view = arguments.get(0, "view_name").cloned().unwrap_or_default();
                changed.set_parts(|at| [None, Some("information_schema".into()), Some(view.clone())][at].clone())?;
                changed.quoting = [self.quoting[0], Some(false), Some(false)];
            }
            _ => return Ok(None),
        }
        Ok(Some(Value::from_object(changed)))
    }
}

fn unquoted(part: &str) -> String {
    let inner = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
    inner.map_or_else(|| part.to_owned(), |inner| inner.replace("\"\"", "\""))
}

/// Calls a member of `api.Relation`.
pub(super) fn call(name: &str, arguments: &Arguments, dialect: Dialect) -> Result<Value> {
    if name == "add_ephemeral_prefix" {
        return Ok(format!("__dbt__cte__{}", text(&arguments.bind(["name"])?[0])?).into());
    }
    let mut relation = Relation::new([None, None, None], dialect);
    relation.set_parts(|at| arguments.get(at, PARTS[at]).cloned())?;
    relation.incorporate(arguments)?;
    Ok(Value::from_object(relation))
}

/// As in dbt, a relation is a mapping whose `metadata` says that it is a relation.
impl Object for Relation {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let by_part = |value: &dyn Fn(usize) -> Value| Dict::of((0..3).map(|at| (PARTS[at], value(at))));
        let is_duckdb = self.dialect != Dialect::Snowflake;
        Some(match key.as_str()? {
            "database" => self.parts[0].clone().into(),
            "schema" => self.parts[1].clone().into(),
            "identifier" | "name" | "table" => self.parts[2].clone().into(),
            "type" => self.kind.clone().into(),
            "path" => by_part(&|at| self.parts[at].clone().into()),
            "include_policy" => by_part(&|at| self.included[at].into()),
            "quote_policy" => by_part(&|at| self.quoting[at].unwrap_or(is_duckdb).into()),
            "quote_character" => "\"".into(),
            "metadata" => Dict::of([("type", if is_duckdb { "DuckDBRelation" } else { "SnowflakeRelation" })]),
            "can_be_renamed" | "can_be_replaced" => matches!(self.kind.as_deref(), Some("table" | "view")).into(),
            key @ ("is_table" | "is_view" | "is_cte" | "is_materialized_view" | "is_dynamic_table") => {
                (self.kind.as_deref() == key.strip_prefix("is_")).into()
            }
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["database", "schema", "identifier", "type"])
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.rendered().to_lowercase().cmp(&other.downcast_ref::<Self>()?.rendered().to_lowercase()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql())
    }
}
