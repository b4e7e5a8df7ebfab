//! Values to and from JSON.

use itertools::Itertools;
use minijinja::value::{Value, ValueKind};
use serde_json::Value as Json;

use super::print::{float, is_collection};
use super::{Dict, Shape, entries, items, operators, text};
use crate::Result;
use crate::template::limits::{check_text, spend_deeply};

/// A value whose lists and dicts can be changed.
pub(crate) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), operators::whole),
        Json::String(text) => text.into(),
        Json::Array(items) => Shape::List.of(items.iter().map(from_json)),
        Json::Object(entries) => Dict::of(entries.iter().map(|(key, item)| (key, from_json(item)))),
    }
}

/// What JSON has no type for, such as a date or a relation, becomes its text.
pub(in crate::template) fn to_json(value: &Value) -> Result<Json> {
    fn convert(value: &Value) -> Result<Json> {
        Ok(match value.kind() {
            ValueKind::Undefined | ValueKind::None => Json::Null,
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Seq => Json::Array(items(value)?.iter().map(convert).collect::<Result<_>>()?),
            ValueKind::Map if is_collection(value) => {
                let entries = entries(value)?.into_iter().map(|(key, item)| {
                    let key =
                        key.as_str().map_or_else(|| convert(&key).map(|key| key.to_string()), |key| Ok(key.into()));
                    Ok((key?, convert(&item)?))
                });
                Json::Object(entries.collect::<Result<_>>()?)
            }
            _ if value.is_integer() => serde_json::to_value(value).unwrap_or_else(|_| value.to_string().into()),
            _ => operators::float(value).map_or_else(|| text(value).map(Json::from), |number| Ok(number.into()))?,
        })
    }
    spend_deeply(value).and_then(|()| convert(value))
}

/// JSON as Python's `json.dumps` writes it.
pub(crate) fn python_json(json: &Json, sort_keys: bool) -> String {
    // Only an indent can pass a limit.
    JsonStyle { sort_keys, indent: None }.spell(json, 0).unwrap_or_default()
}

/// How Python is to write JSON.
pub(in crate::template) struct JsonStyle {
    pub sort_keys: bool,
    pub indent: Option<usize>,
}

impl JsonStyle {
    pub fn write(&self, value: &Value) -> Result<String> {
        self.spell(&to_json(value)?, 0)
    }

    fn spell(&self, json: &Json, depth: usize) -> Result<String> {
        let (open, close, parts): (_, _, Result<Vec<_>>) = match json {
            Json::Array(items) => ('[', ']', items.iter().map(|item| self.spell(item, depth + 1)).collect()),
            Json::Object(entries) => {
                let entries = entries.iter().sorted_by_key(|(key, _)| self.sort_keys.then_some(*key));
                let spell = |(key, item): (&String, _)| {
                    Ok(format!("{}: {}", self.spell(&key.as_str().into(), 0)?, self.spell(item, depth + 1)?))
                };
                ('{', '}', entries.map(spell).collect())
            }
            Json::Number(number) if number.is_f64() => return Ok(float(number.as_f64().unwrap_or_default())),
            scalar => {
                let mut ascii = String::new();
                for unit in scalar.to_string().encode_utf16() {
                    match u8::try_from(unit).ok().filter(u8::is_ascii) {
                        Some(byte) => ascii.push(byte.into()),
                        None => ascii.push_str(&format!("\\u{unit:04x}")),
                    }
                }
                return Ok(ascii);
            }
        };
        let parts = parts?;
        Ok(match self.indent.filter(|_| !parts.is_empty()) {
            Some(indent) => {
                check_text(indent.saturating_mul((depth + 1) * parts.len()))?;
                let (outer, inner) = (" ".repeat(indent * depth), " ".repeat(indent * (depth + 1)));
                format!("{open}\n{inner}{}\n{outer}{close}", parts.join(&format!(",\n{inner}")))
            }
            None => format!("{open}{}{close}", parts.join(", ")),
        })
    }
}
