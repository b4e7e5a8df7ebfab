//! The arguments of a call.

use minijinja::Value;

use super::type_name;
use crate::template::syntax::Name;
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(in crate::template) struct Arguments {
    pub positional: Vec<Value>,
    pub named: Vec<(Name, Value)>,
}

impl Arguments {
    pub fn of(positional: impl Into<Vec<Value>>) -> Self {
        Self { positional: positional.into(), named: Vec::new() }
    }

    pub fn keyword(&self, name: &str) -> Option<&Value> {
        self.named.iter().rfind(|(given, _)| **given == *name).map(|(_, value)| value)
    }

    pub fn get(&self, index: usize, name: &str) -> Option<&Value> {
        self.positional.get(index).or_else(|| self.keyword(name))
    }

    /// The first argument, however it is passed.
    pub fn first(&self) -> Value {
        self.positional.first().or(self.named.first().map(|(_, value)| value)).cloned().unwrap_or_default()
    }

    /// The value of each parameter, which is undefined if none was given.
    pub fn bind<const N: usize>(&self, parameters: [&str; N]) -> Result<[Value; N]> {
        if self.positional.len() > N {
            return Err(Error::query(format!("this call takes at most {N} arguments, not {}", self.positional.len())));
        }
        if let Some((name, _)) = self.named.iter().find(|(name, _)| !parameters.contains(&&**name)) {
            return Err(Error::query(format!("this call takes no argument `{name}`")).with_suggestion(name, parameters));
        }
        Ok(std::array::from_fn(|index| self.get(index, parameters[index]).cloned().unwrap_or_default()))
    }
}

/// Reads an argument as the type that a function needs.
pub(in crate::template) trait Given {
    /// The value, unless it is undefined or `None`.
    fn given(&self) -> Option<&Value>;
    fn or_none(self) -> Value;
    fn string(&self) -> Result<&str>;
    fn integer(&self) -> Result<i64>;

    fn string_or<'a>(&'a self, default: &'a str) -> Result<&'a str> {
        self.given().map_or(Ok(default), Value::string)
    }

    fn integer_or(&self, default: i64) -> Result<i64> {
        self.given().map_or(Ok(default), Value::integer)
    }

    /// A count, of which a negative one is 0.
    fn size_or(&self, default: i64) -> Result<usize> {
        Ok(usize::try_from(self.integer_or(default)?).unwrap_or_default())
    }
}

impl Given for Value {
    fn given(&self) -> Option<&Value> {
        (!self.is_undefined() && !self.is_none()).then_some(self)
    }

    fn or_none(self) -> Value {
        if self.is_undefined() { Value::from(()) } else { self }
    }

    fn string(&self) -> Result<&str> {
        self.as_str().ok_or_else(|| Error::query(format!("expected a string, but got {}", type_name(self))))
    }

    fn integer(&self) -> Result<i64> {
        self.as_i64().ok_or_else(|| Error::query(format!("expected a 64-bit integer, but got {}", type_name(self))))
    }
}
