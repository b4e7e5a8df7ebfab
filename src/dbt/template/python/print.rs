//! Values as Python prints them.

use std::borrow::Cow;
use std::fmt::{self, Write};

use minijinja::value::{Value, ValueKind};

use super::{Sequence, Shape};
use crate::Result;
use crate::template::limits::spend_deeply;

/// The key by which dbt's macros tell a relation from a dict. A relation prints as its name.
const RELATION_MARK: &str = "quote_policy";

/// Whether a value is only its items.
pub(super) fn is_collection(value: &Value) -> bool {
    match value.kind() {
        ValueKind::Map => {
            value.downcast_object_ref::<super::Dict>().is_some()
                || value.get_attr(RELATION_MARK).is_ok_and(|mark| mark.is_undefined())
        }
        kind => kind == ValueKind::Seq,
    }
}

/// Python's `str()`.
pub(in crate::template) fn text(value: &Value) -> Result<Cow<'_, str>> {
    match (value.as_str(), value.kind()) {
        (Some(text), _) => Ok(Cow::Borrowed(text)),
        (_, ValueKind::Undefined) => Ok(Cow::Borrowed("")),
        _ => repr(value).map(Cow::Owned),
    }
}

/// Python's `repr()`.
pub(super) fn repr(value: &Value) -> Result<String> {
    if is_collection(value) {
        spend_deeply(value)?;
    }
    Ok(fmt::from_fn(|f| write_repr(f, value)).to_string())
}

fn write_repr(f: &mut fmt::Formatter<'_>, value: &Value) -> fmt::Result {
    match (value.as_str(), value.kind()) {
        (Some(text), _) => write_quoted(f, text),
        (_, ValueKind::Undefined) => f.write_str("Undefined"),
        (_, ValueKind::Number) if !value.is_integer() => f.write_str(&float(value.clone().try_into().unwrap_or(0.0))),
        _ if is_collection(value) => write_collection(f, value),
        _ => write!(f, "{value}"),
    }
}

pub(super) fn write_collection(f: &mut fmt::Formatter<'_>, value: &Value) -> fmt::Result {
    let shape = Sequence::shape_of(value);
    let (open, close) = match (shape, value.len()) {
        (Some(Shape::Set), Some(0)) => ("set(", ")"),
        (Some(Shape::Tuple), Some(1)) => ("(", ",)"),
        (Some(Shape::Tuple), _) => ("(", ")"),
        (Some(Shape::List | Shape::Generator), _) => ("[", "]"),
        (Some(Shape::Set) | None, _) => ("{", "}"),
    };
    f.write_str(open)?;
    let pairs = value.as_object().and_then(|object| object.try_iter_pairs());
    for (index, (key, item)) in pairs.into_iter().flatten().enumerate() {
        f.write_str(if index == 0 { "" } else { ", " })?;
        if shape.is_none() {
            write_repr(f, &key)?;
            f.write_str(": ")?;
        }
        write_repr(f, &item)?;
    }
    f.write_str(close)
}

fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    f.write_char(quote)?;
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' | '\\' => write!(f, "{}", c.escape_default())?,
            _ if c == quote => write!(f, "\\{c}")?,
            _ if c.is_control() || c == '\u{a0}' => write!(f, "\\x{:02x}", u32::from(c))?,
            _ => f.write_char(c)?,
        }
    }
    f.write_char(quote)
}

pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// What a value is, for messages.
pub(in crate::template) fn type_name(value: &Value) -> Cow<'static, str> {
    Cow::Borrowed(match (value.kind(), Sequence::shape_of(value)) {
        (_, Some(Shape::Tuple)) => "a tuple",
        (_, Some(Shape::Set)) => "a set",
        (_, Some(_)) => "a list",
        (ValueKind::Undefined, _) => "an undefined value",
        (ValueKind::None, _) => "None",
        (ValueKind::Bool, _) => "a boolean",
        (ValueKind::Number, _) if value.is_integer() => "an integer",
        (ValueKind::Number, _) => "a float",
        (ValueKind::String, _) => "a string",
        (ValueKind::Map, _) if is_collection(value) => "a dict",
        _ => return Cow::Owned(format!("`{value}`")),
    })
}
