//! YAML as dbt reads it, with a place for every value.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use minijinja::value::{Serde, Value};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value as Json;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::read_optional;
use crate::template::{Jinja, Session, SourceFile, SourcePlace, has_jinja};
use crate::{Error, Result};

/// A value in a YAML file.
#[derive(Clone, Debug)]
pub(crate) struct Yaml {
    shape: Shape<Yaml>,
    pub place: SourcePlace,
}

#[derive(Clone, Debug)]
enum Shape<Child> {
    Scalar(Json),
    List(Vec<Child>),
    Map(Vec<(Child, Child)>),
}

impl Yaml {
    /// Reads a file, if it exists. Messages do not quote one that `holds_secrets`, such as URLs with tokens.
    pub fn read(root: &Path, path: impl AsRef<Path>, holds_secrets: bool) -> Result<Option<Self>> {
        let parse = |file| Self::parse(&Arc::new(SourceFile { holds_secrets, ..file }));
        read_optional(root, path.as_ref())?.map(parse).transpose()
    }

    pub fn parse(file: &Arc<SourceFile>) -> Result<Self> {
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            // The parser's other booleans include `Y` and `N`, which dbt reads as text.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
        };
        match serde_saphyr::from_str_with_options(&file.text, options) {
            Ok(raw) => Ok(Self::placed(raw, file)),
            Err(error) => {
                let offset = error.location().and_then(|at| file.text.char_indices().nth(at.span().offset() as usize));
                let cause = error.render_with_formatter(&UserMessageFormatter);
                let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
                // The parser's message can quote the file.
                let message =
                    if file.holds_secrets { "invalid YAML".to_owned() } else { format!("invalid YAML: {cause}") };
                let place = SourcePlace { file: file.clone(), offset: offset.map(|(offset, _)| offset) };
                Err(Error::project(message).at(place.location()))
            }
        }
    }

    fn placed(raw: Spanned<Raw>, file: &Arc<SourceFile>) -> Self {
        let span = raw.defined.span();
        let offset = span.byte_offset().unwrap_or(0) as usize;
        let written = file.text.get(offset..offset + span.byte_len().unwrap_or(0) as usize).unwrap_or_default();
        let placed = |child| Self::placed(child, file);
        let shape = match raw.value.0 {
            Shape::Scalar(scalar) => Shape::Scalar(as_dbt_reads(scalar, written)),
            Shape::List(items) => Shape::List(items.into_iter().map(placed).collect()),
            Shape::Map(entries) => Shape::Map(entries.into_iter().map(|(k, v)| (placed(k), placed(v))).collect()),
        };
        Self { shape, place: file.at(offset) }
    }

    /// A fault in this value.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::project(message).at(self.place.location())
    }

    pub fn is_map(&self) -> bool {
        matches!(self.shape, Shape::Map(_))
    }

    fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Json::Null))
    }

    /// A scalar's text, before Jinja.
    pub fn text(&self) -> Option<String> {
        match &self.shape {
            Shape::Scalar(Json::String(text)) => Some(text.clone()),
            Shape::Scalar(Json::Null) | Shape::List(_) | Shape::Map(_) => None,
            Shape::Scalar(other) => Some(other.to_string()),
        }
    }

    /// A map's entry, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Yaml> {
        let Shape::Map(entries) = &self.shape else { return None };
        let entry = entries.iter().rfind(|(name, _)| match &name.shape {
            Shape::Scalar(Json::String(name)) => name == key,
            _ => name.text().is_some_and(|name| name == key),
        });
        entry.map(|(_, value)| value).filter(|value| !value.is_null())
    }

    /// The entries of `what`, which must be a map or nothing.
    pub fn entries(&self, what: &str) -> Result<Vec<(String, &Yaml)>> {
        match &self.shape {
            Shape::Map(entries) => {
                Ok(entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value)).collect())
            }
            Shape::Scalar(Json::Null) => Ok(Vec::new()),
            _ => Err(self.error(format!("{what} must be a map of `key: value` lines"))),
        }
    }

    /// The items of the list under `key`, if there is one.
    pub fn list(&self, key: &str) -> Result<&[Yaml]> {
        match self.get(key) {
            None => Ok(&[]),
            Some(Yaml { shape: Shape::List(items), .. }) => Ok(items),
            Some(other) => Err(other.error(format!("`{key}` must be a list")).with_hint("start each item with `- `")),
        }
    }

    /// The value, with each string replaced by what `string` makes of it.
    pub fn to_value(&self, string: &dyn Fn(&str, &SourcePlace) -> Result<Value>) -> Result<Value> {
        match &self.shape {
            Shape::Scalar(Json::String(text)) => string(text, &self.place),
            Shape::Scalar(other) => Ok(Value::from(Serde(other))),
            Shape::List(items) => items.iter().map(|item| item.to_value(string)).collect(),
            Shape::Map(entries) => {
                let pairs = entries.iter().map(|(key, value)| Ok((key.unrendered()?, value.to_value(string)?)));
                Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?))
            }
        }
    }

    /// The value as it is written.
    pub fn unrendered(&self) -> Result<Value> {
        self.to_value(&|text, _| Ok(Value::from(text)))
    }

    /// The value, after the Jinja in its strings.
    pub fn render(&self, jinja: &Arc<Jinja>) -> Result<Value> {
        self.to_value(&|text, place| {
            if has_jinja(text) { Session::new(jinja, None).evaluate(text, place) } else { Ok(Value::from(text)) }
        })
    }

    /// The value as it is written, as JSON.
    pub fn written(&self) -> Json {
        match &self.shape {
            Shape::Scalar(scalar) => scalar.clone(),
            Shape::List(items) => items.iter().map(Self::written).collect(),
            Shape::Map(entries) => {
                entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value.written())).collect()
            }
        }
    }

    /// The value as JSON, after the Jinja in all its strings but those under a key that is `deferred`.
    pub fn rendered(&self, jinja: &Arc<Jinja>, deferred: &[&str]) -> Result<Json> {
        match &self.shape {
            Shape::Scalar(Json::String(text)) if has_jinja(text) => serde_json::to_value(self.render(jinja)?)
                .map_err(|error| self.error(format!("cannot use what this Jinja gives: {error}"))),
            Shape::Scalar(scalar) => Ok(scalar.clone()),
            Shape::List(items) => items.iter().map(|item| item.rendered(jinja, deferred)).collect(),
            Shape::Map(entries) => {
                let entry = |(key, value): &(Self, Self)| {
                    let key = key.text().unwrap_or_default();
                    let is_deferred = deferred.contains(&key.as_str());
                    Ok((key, if is_deferred { value.written() } else { value.rendered(jinja, deferred)? }))
                };
                entries.iter().map(entry).collect()
            }
        }
    }

    /// The map, with only the entries whose key passes a test.
    pub fn retaining(&self, keep: impl Fn(&str) -> bool) -> Self {
        let entries = self.pairs().iter().filter(|(key, _)| keep(&key.text().unwrap_or_default()));
        Self { shape: Shape::Map(entries.cloned().collect()), place: self.place.clone() }
    }

    /// The map, with the entries of `other` in place of its own. Their `config`s are merged likewise.
    pub fn overlaid(&self, other: &Self) -> Self {
        let kept = self.pairs().iter().filter(|(key, _)| key.text().is_none_or(|key| other.get(&key).is_none()));
        let added = other.pairs().iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| {
            let own = self.get("config").filter(|_| key.text().is_some_and(|key| key == "config"));
            (key.clone(), own.map_or_else(|| value.clone(), |own| own.overlaid(value)))
        });
        Self { shape: Shape::Map(kept.cloned().chain(added).collect()), place: self.place.clone() }
    }

    /// The map, with a list under `key`.
    pub fn with_list(&self, key: &str, items: Vec<Self>) -> Self {
        let here = |shape| Self { shape, place: self.place.clone() };
        self.overlaid(&here(Shape::Map(vec![(here(Shape::Scalar(key.into())), here(Shape::List(items)))])))
    }

    fn pairs(&self) -> &[(Self, Self)] {
        if let Shape::Map(entries) = &self.shape { entries } else { &[] }
    }

    /// The scalar under `key` as text, after Jinja.
    pub fn string(&self, key: &str, jinja: &Arc<Jinja>) -> Result<Option<String>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        match value.shape {
            Shape::Scalar(_) => {
                Ok(Some(value.render(jinja)?).filter(|text| !text.is_none()).map(|text| text.to_string()))
            }
            _ => Err(value.error(format!("`{key}` must be text")).with_hint("put quotes around it")),
        }
    }

    /// The items of the list under `key` as text, after Jinja.
    pub fn strings(&self, key: &str, jinja: &Arc<Jinja>) -> Result<Vec<String>> {
        self.list(key)?.iter().map(|item| Ok(item.render(jinja)?.to_string())).collect()
    }

    /// The `name` that `what` must have.
    pub fn name(&self, what: &str, jinja: &Arc<Jinja>) -> Result<String> {
        self.string("name", jinja)?.ok_or_else(|| self.error(format!("{what} needs a `name:`")))
    }
}

/// Corrects the parser's reading of an unquoted scalar to that of YAML 1.1, as dbt's parser has it.
fn as_dbt_reads(scalar: Json, written: &str) -> Json {
    match (&scalar, written) {
        (_, "yes" | "Yes" | "YES" | "on" | "On" | "ON") => Json::Bool(true),
        (_, "no" | "No" | "NO" | "off" | "Off" | "OFF") => Json::Bool(false),
        (Json::Number(number), _) if number.is_f64() && !written.contains('.') => Json::from(written),
        _ => scalar,
    }
}

struct Raw(Shape<Spanned<Raw>>);

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor).map(Raw)
    }
}

struct RawVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Self::Value, E> {
            Ok(Shape::Scalar(scalar.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Shape<Spanned<Raw>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a list, a map or a number that fits 64 bits")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Shape::Scalar(Json::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose()).collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Shape::Map)
    }
}
