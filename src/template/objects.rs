//! Values that dbt gives to templates.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, from_args};
use minijinja::{ErrorKind, State, Value};

use super::Session;
use super::failure::{raise, unsupported};
use crate::format::{Dialect, RelationName};

/// A name as SQL. dbt quotes every name for DuckDB, and for Snowflake only what must be.
pub(crate) fn sql_identifier(name: &str, dialect: Dialect) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && dialect == Dialect::Snowflake {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// What `ref()`, `source()` and `this` give.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    name: RelationName,
    dialect: Dialect,
    /// What it prints as.
    sql: String,
}

impl Relation {
    /// A table or a view in the lake.
    pub fn stored(name: &RelationName, dialect: Dialect) -> Self {
        Self { name: name.clone(), dialect, sql: spell(name, dialect, [true; 3]) }
    }

    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// The same relation, read by other SQL: a file function, a CTE's name or a subquery.
    pub fn read_by(self, sql: String) -> Self {
        Self { sql, ..self }
    }
}

fn spell(name: &RelationName, dialect: Dialect, included: [bool; 3]) -> String {
    let parts = [&name.database, &name.schema, &name.name].into_iter().zip(included);
    parts.filter(|(_, included)| *included).map(|(part, _)| sql_identifier(part, dialect)).collect::<Vec<_>>().join(".")
}

impl Object for Relation {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "database" => Value::from(&self.name.database),
            "schema" => Value::from(&self.name.schema),
            "identifier" | "name" | "table" => Value::from(&self.name.name),
            other => Value::from(raise(unsupported(&format!("relation.{other}")))),
        })
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Result<Value, minijinja::Error> {
        match method {
            "render" => Ok(Value::from(&self.sql)),
            "include" if self.sql == spell(&self.name, self.dialect, [true; 3]) => {
                let (parts,): (Kwargs,) = from_args(args)?;
                let has = |part| parts.get::<Option<bool>>(part).map(|included| included.unwrap_or(true));
                let sql = spell(&self.name, self.dialect, [has("database")?, has("schema")?, has("identifier")?]);
                Ok(Value::from_object(Relation::clone(self).read_by(sql)))
            }
            _ => Err(raise(unsupported(&format!("relation.{method}")))),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

/// One of dbt's objects, of which incx has some fields. Reading another is an error, where a map would print nothing.
#[derive(Debug)]
pub(crate) struct Record {
    name: &'static str,
    fields: Vec<(&'static str, Value)>,
}

impl Record {
    pub fn value(name: &'static str, fields: impl Into<Vec<(&'static str, Value)>>) -> Value {
        Value::from_object(Self { name, fields: fields.into() })
    }
}

impl Object for Record {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let field = self.fields.iter().find(|(name, _)| Some(*name) == key.as_str());
        Some(
            field
                .map_or_else(|| raise(unsupported(&format!("{}.{key}", self.name))).into(), |(_, value)| value.clone()),
        )
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields.iter().map(|(name, _)| Value::from(*name)).collect())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Result<Value, minijinja::Error> {
        match (method, args.first().and_then(|key| self.get_value(key))) {
            ("get", Some(value)) => Ok(value),
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

/// What `range()` gives. Each item read is a step of the session, which is what ends a runaway loop.
#[derive(Debug)]
pub(super) struct CountedRange {
    pub session: Arc<Session>,
    pub start: i64,
    pub step: i64,
    pub len: usize,
}

impl Object for CountedRange {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = key.as_usize().filter(|&index| index < self.len)?;
        Some(match self.session.spend_step() {
            Ok(()) => Value::from(self.start.wrapping_add(self.step.wrapping_mul(index as i64))),
            Err(error) => Value::from(raise(error)),
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.len)
    }
}
