//! Small objects that templates are given.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use minijinja::value::{Enumerator, Object, ObjectRepr, Value};

use crate::template::python::Shape;
use crate::{Error, Result};

/// What a Snowflake profile always has, and a lake's need not.
const PROFILE_KEYS: [&str; 2] = ["user", "account"];

/// dbt's `target`, whose fields cannot be changed.
#[derive(Debug)]
pub(crate) struct Record {
    pub fields: Vec<(&'static str, Value)>,
    /// The fields that dbt would have had.
    pub withheld: Vec<&'static str>,
}

impl Record {
    /// Refuses a field that dbt would have had, since printing nothing for it could name the wrong schema.
    pub(in crate::template) fn check_absent(owner: &Value, key: &Value) -> Result<()> {
        let is_snowflake = || owner.get_attr("type").is_ok_and(|kind| kind.as_str() == Some("snowflake"));
        match (owner.downcast_object_ref::<Self>(), key.as_str()) {
            (Some(Self { withheld, .. }), Some(key)) if withheld.contains(&key) => Err(Error::query(format!(
                "the profile's `{key}` is not in `target`: it cannot be evaluated, or may be secret"
            ))
            .with_hint("set the environment variables that it reads, or use a var in its place")),
            (Some(_), Some(key)) if PROFILE_KEYS.contains(&key) && is_snowflake() => {
                Err(Error::query(format!("`target.{key}` has no value"))
                    .with_hint(format!("set `{key}` in the profile")))
            }
            _ => Ok(()),
        }
    }
}

impl Object for Record {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.fields.iter().find(|(name, _)| Some(*name) == key.as_str()).map(|(_, value)| value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields.iter().map(|(name, _)| Value::from(*name)).collect())
    }
}

/// Jinja's `cycler()`, or its `joiner()`, which gives nothing at first and then its separator.
#[derive(Debug)]
pub(in crate::template) struct Cycler {
    items: Value,
    wraps: bool,
    turns: AtomicUsize,
}

impl Cycler {
    pub fn over(items: &[Value]) -> Value {
        Value::from_object(Self { items: Shape::List.of(items), wraps: true, turns: 0.into() })
    }

    pub fn joiner(separator: &str) -> Value {
        Value::from_object(Self { items: Shape::List.of(["", separator]), wraps: false, turns: 0.into() })
    }

    fn after(&self, turns: usize) -> Value {
        let index = if self.wraps { turns.checked_rem(self.items.len().unwrap_or(0)) } else { Some(turns.min(1)) };
        index.and_then(|index| self.items.get_item_by_index(index).ok()).unwrap_or_default()
    }

    pub fn advance(&self) -> Value {
        self.after(self.turns.fetch_add(1, Ordering::Relaxed))
    }

    pub fn method(&self, name: &str) -> Option<Value> {
        match name {
            "next" => Some(self.advance()),
            "reset" => {
                self.turns.store(0, Ordering::Relaxed);
                Some(().into())
            }
            _ => None,
        }
    }
}

impl Object for Cycler {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str()? == "current").then(|| self.after(self.turns.load(Ordering::Relaxed)))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<cycler>")
    }
}
