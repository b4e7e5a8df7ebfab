//! Generic tests: a macro named `test_<name>`, applied in YAML to a model or to one of its columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use md5::{Digest, Md5};
use minijinja::value::{Value, ValueKind};

use super::Loader;
use crate::project::{Body, Draft, Node, Resource, Setting, Yaml};
use crate::template::{Macros, Reference, Session, SourcePlace, has_jinja};
use crate::{Error, Result};

/// The configs that may stand among a test's arguments.
const INLINE_CONFIGS: &str = "severity tags enabled where limit warn_if error_if fail_calc store_failures \
    store_failures_as meta database schema alias";

/// One use of a generic test.
#[derive(Debug)]
pub(crate) struct GenericTest {
    /// The test, without its package.
    pub name: String,
    pub package: Option<String>,
    /// The node's name, cut to fit a file name.
    pub short_name: String,
    pub subject: Reference,
    pub column: Option<String>,
    arguments: Vec<(String, Yaml)>,
}

/// What a list of tests is attached to.
pub(super) struct Subject<'a> {
    pub reference: &'a Reference,
    /// The folders of the YAML file.
    pub folders: &'a [String],
    /// The column, as SQL.
    pub column: Option<String>,
    /// The tags that the tests inherit.
    pub tags: Vec<Setting>,
}

impl Loader {
    /// The tests that a model's, a source's or a column's `entry` lists.
    pub(super) fn generic_tests(&self, entry: &Yaml, subject: &Subject) -> Result<Vec<Draft>> {
        if let (Some(_), Some(second)) = (entry.get("tests"), entry.get("data_tests")) {
            let error = second.error("`tests` and `data_tests` are both set");
            return Err(error.with_hint("list them all under `data_tests`"));
        }
        let tests = entry.list("tests")?.iter().chain(entry.list("data_tests")?);
        tests.map(|test| self.generic_test(test, subject)).collect()
    }

    fn generic_test(&self, entry: &Yaml, subject: &Subject) -> Result<Draft> {
        let (qualified, details) = split_entry(entry)?;
        let mut arguments = Vec::new();
        for (key, value) in details.entries("a test's arguments").unwrap_or_default() {
            match key.as_str() {
                "arguments" => arguments.extend(value.entries("`arguments`")?.into_iter().map(|(k, v)| (k, v.clone()))),
                "config" | "name" | "description" | "test_name" => {}
                _ if INLINE_CONFIGS.split_whitespace().contains(&key.as_str()) => {}
                _ => arguments.push((key, value.clone())),
            }
        }
        let (package, name) = match qualified.split_once('.') {
            Some((package, name)) => (Some(package.to_owned()), name.to_owned()),
            None => (None, qualified),
        };
        let (reference, column) = (subject.reference.clone(), subject.column.clone());
        let mut test = GenericTest { name, package, short_name: String::new(), subject: reference, column, arguments };
        let written = test.written_arguments()?;
        let (name, short_name) = match details.string("name", &self.jinja)? {
            Some(name) => (name.clone(), name),
            None => test.names(&written),
        };
        test.short_name = short_name;
        let hash = test.hash(&name, written);
        let body = Body::Generic(Arc::new(test));
        let mut draft = self.draft(Resource::Test, subject.folders, &[&name], entry.place.clone(), body);
        draft.node.unique_id = format!("{}.{hash}", draft.node.unique_id);
        draft.node.description = details.string("description", &self.jinja)?.unwrap_or_default();
        draft.node.configure(subject.tags.iter().cloned());
        draft.node.configure(Setting::of_entry(details, INLINE_CONFIGS, &self.jinja)?);
        draft.references.push(subject.reference.clone());
        Ok(draft)
    }
}

/// A test's name, and the map that holds the rest: `unique`, `unique: {...}` or `{test_name: unique, ...}`.
fn split_entry(entry: &Yaml) -> Result<(String, &Yaml)> {
    if let Some(name) = entry.get("test_name").unwrap_or(entry).text() {
        return Ok((name, entry));
    }
    match entry.entries("a test")?.as_slice() {
        [(name, details)] => details.entries(&format!("what follows `{name}:`")).map(|_| (name.clone(), *details)),
        _ => Err(entry.error("a test must be one name").with_hint("indent its arguments further than its name")),
    }
}

impl GenericTest {
    pub fn written_arguments(&self) -> Result<BTreeMap<String, Value>> {
        let column = self.column.iter().map(|column| Ok(("column_name".to_owned(), Value::from(column))));
        self.arguments.iter().map(|(key, value)| Ok((key.clone(), value.unrendered()?))).chain(column).collect()
    }

    /// dbt's name for the test, and its short form.
    fn names(&self, arguments: &BTreeMap<String, Value>) -> (String, String) {
        let package = self.package.as_ref().map(|package| format!("{package}_")).unwrap_or_default();
        let start = match &self.subject {
            Reference::Ref { name, version: None, .. } => format!("{package}{}_{name}", self.name),
            Reference::Ref { name, version: Some(version), .. } => format!("{package}{}_{name}_v{version}", self.name),
            Reference::Source { source, table } => format!("{package}source_{}_{source}_{table}", self.name),
        };
        let parts = arguments.values().flat_map(|value| children(value).unwrap_or_else(|| vec![value.clone()]));
        let mut words = parts.map(|part| {
            let text = part.to_string();
            let runs = text.chars().chunk_by(|c| c.is_ascii_alphanumeric() || *c == '_');
            runs.into_iter().map(|(is_word, run)| if is_word { run.collect() } else { "_".to_owned() }).join("")
        });
        let full = format!("{start}_{}", words.join("__"));
        let short =
            if full.len() < 64 { full.clone() } else { format!("{}_{}", start.chars().take(30).join(""), md5(&full)) };
        (full, short)
    }

    /// The end of dbt's id for the test.
    fn hash(&self, node_name: &str, mut arguments: BTreeMap<String, Value>) -> String {
        arguments.insert("model".into(), format!("{{{{ get_where_subquery({}) }}}}", self.subject).into());
        let (name, package) = (Value::from(&self.name), Value::from(&self.package));
        let metadata =
            Value::from_pairs([("kwargs", Value::from_pairs(arguments)), ("name", name), ("namespace", package)]);
        md5(&format!("{node_name}{}", sorted_texts(&metadata)))[22..].to_owned()
    }

    /// The macro to call for a node, and whether it is built in.
    pub fn find_macro(&self, node: &Node, macros: &Macros) -> Result<(String, bool)> {
        let prefix = self.package.as_ref().map(|package| format!("{package}.")).unwrap_or_default();
        let name = format!("{prefix}test_{}", self.name);
        if let Some(is_own) = macros.is_own(node.package(), &name) {
            return Ok((name, !is_own));
        }
        let hint = match &self.package {
            Some(package) if !macros.has_package(package) => {
                format!("add `{package}` to packages.yml, and run `incx deps`")
            }
            _ => format!("define it in a macro folder, with `{{% test {}(model, column_name) %}}`", self.name),
        };
        let (sought, names) = (format!("{prefix}{}", self.name), macros.names(node.package()));
        let tests = names.iter().filter(|name| name.starts_with("test_") || name.contains(".test_"));
        let tests: Vec<_> = tests.map(|name| name.replacen("test_", "", 1)).collect();
        let error = Error::query(format!("there is no generic test `{sought}`")).with_hint(hint);
        Err(error.with_suggestion(&sought, tests.iter().map(String::as_str)).at(node.place.location()))
    }

    /// The macro's keyword arguments, but for `model`. As in dbt, `ref('x')` and its like need no braces.
    pub fn arguments(&self, session: &Session) -> Result<Vec<(String, Value)>> {
        let evaluate = |text: &str, place: &SourcePlace| {
            let function =
                text.trim().strip_suffix(')').and_then(|call| call.split_once('(')).map(|(name, _)| name.trim());
            match function {
                Some("ref" | "source" | "var" | "env_var" | "doc") => {
                    session.evaluate(&format!("{{{{ {text} }}}}"), place)
                }
                _ if has_jinja(text) => session.evaluate(text, place),
                _ => Ok(Value::from(text)),
            }
        };
        let column = self.column.iter().map(|column| Ok(("column_name".to_owned(), Value::from(column))));
        self.arguments.iter().map(|(key, value)| Ok((key.clone(), value.to_value(&evaluate)?))).chain(column).collect()
    }

    /// Calls the test's macro, on only the rows that its `where` keeps.
    pub fn call(&self, node: &Node, macro_name: &str, session: &Session) -> Result<String> {
        let model = session.relation(&self.subject).map_err(|error| error.at(node.place.location()))?;
        let model = match node.text("where")?.filter(|condition| !condition.trim().is_empty()) {
            _ if session.is_own_macro("get_where_subquery") => {
                let model = vec![Value::from_object(model)];
                session.call("get_where_subquery", model, &Value::UNDEFINED, &node.place)?.into()
            }
            Some(condition) => {
                let filtered = format!("(select * from {} where {condition}\n) dbt_subquery", model.sql());
                Value::from_object(model.read_by(filtered))
            }
            None => Value::from_object(model),
        };
        let mut arguments = self.arguments(session)?;
        arguments.push(("model".to_owned(), model));
        if !session.is_own_macro(macro_name) && !arguments.iter().any(|(key, _)| key == "column_name") {
            let error = Error::query(format!("the test `{}` needs a column", self.name)).at(node.place.location());
            return Err(error.with_hint("list it under a column, or give it `column_name`"));
        }
        session.call(macro_name, Vec::new(), &Value::from_pairs(arguments), &node.place)
    }
}

/// The items of a list or the values of a map.
fn children(value: &Value) -> Option<Vec<Value>> {
    let object = value.as_object()?;
    Some(match value.kind() {
        ValueKind::Map => object.try_iter_pairs()?.map(|(_, child)| child).collect(),
        _ => object.try_iter()?.collect(),
    })
}

/// The value with its keys in order and its scalars as text, which is how dbt hashes it.
fn sorted_texts(value: &Value) -> Value {
    match value.as_object().filter(|_| value.kind() == ValueKind::Map).and_then(|map| map.try_iter_pairs()) {
        Some(pairs) => Value::from_pairs(pairs.sorted().map(|(key, child)| (key, sorted_texts(&child)))),
        None => {
            children(value).map_or_else(|| value.to_string().into(), |items| items.iter().map(sorted_texts).collect())
        }
    }
}

fn md5(text: &str) -> String {
    hex::encode(Md5::digest(text))
}
