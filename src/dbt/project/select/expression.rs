//! The grammar of selectors, on the command line and in `selectors.yml`.
//!
//! On the command line, terms separated by spaces are a union, and criteria joined by commas an intersection.

use serde_json::Value as Json;

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use crate::project::Yaml;
use crate::project::config::choose;
use crate::template::Jinja;
use crate::{Error, Result};

/// Which tests come with the nodes that a criterion picks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Indirect {
    /// The tests that read any picked node.
    #[default]
    Eager,
    /// The tests that read only picked nodes.
    Cautious,
    /// The tests that read only picked nodes, their ancestors and sources.
    Buildable,
    /// No tests.
    Empty,
}

impl FromStr for Indirect {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let modes = [
            ("eager", Self::Eager),
            ("cautious", Self::Cautious),
            ("buildable", Self::Buildable),
            ("empty", Self::Empty),
        ];
        choose(word, &modes).map_err(|hint| Error::project(format!("there is no indirect selection `{word}`: {hint}")))
    }
}

/// A set of nodes.
#[derive(Clone, Debug)]
pub(super) enum Expression {
    Criterion(Criterion),
    Group(Operator, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Union,
    Intersection,
    /// The first, less the others.
    Difference,
}

/// A pattern with its graph operators.
#[derive(Clone, Debug, Default)]
pub(super) struct Criterion {
    /// How messages name the criterion.
    pub text: String,
    pub method: String,
    pub value: String,
    /// How many edges up and down the criterion reaches.
    pub parents: usize,
    pub children: usize,
    /// `@`: also the descendants, and all their ancestors.
    pub with_inputs: bool,
    /// The criterion's own indirect selection, in place of the command's.
    pub indirect: Option<Indirect>,
}

impl Expression {
    pub fn parse(arguments: &[impl AsRef<str>]) -> Result<Self> {
        let intersection = |term: &str| {
            let criteria = term.split(',').map(|text| Criterion::parse(text).map(Self::Criterion));
            Ok(Self::Group(Operator::Intersection, criteria.collect::<Result<_>>()?))
        };
        let terms = arguments.iter().flat_map(|terms| terms.as_ref().split_whitespace());
        Ok(Self::Group(Operator::Union, terms.map(intersection).collect::<Result<_>>()?))
    }
}

impl Criterion {
    fn parse(whole: &str) -> Result<Self> {
        let depth =
            |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse().unwrap_or(usize::MAX));
        let with_inputs = whole.starts_with('@');
        let text = whole.strip_prefix('@').unwrap_or(whole);
        let leading = text.split_once('+').filter(|(_, rest)| !rest.is_empty());
        let (parents, text) = leading.and_then(|(digits, rest)| Some((depth(digits)?, rest))).unwrap_or((0, text));
        let trailing = text.rsplit_once('+').and_then(|(rest, digits)| Some((depth(digits)?, rest)));
        let (children, pattern) = trailing.unwrap_or((0, text));
        let is_file = |name: &str| [".sql", ".py", ".csv"].iter().any(|end| name.to_lowercase().ends_with(end));
        let (method, value) = match pattern.split_once(':') {
            Some(split) => split,
            None if pattern.contains('/') => ("path", pattern),
            None if is_file(pattern) => ("file", pattern),
            None => ("fqn", pattern),
        };
        let (text, method, value) = (whole.to_owned(), method.to_owned(), value.to_owned());
        let criterion = Self { text, method, value, parents, children, with_inputs, indirect: None };
        let error = match (pattern.is_empty(), with_inputs, trailing) {
            (true, ..) => Error::project("a name is missing").with_hint("put no space around `,`, `+` or `@`"),
            (_, true, Some(_)) => Error::project("`@` already selects descendants").with_hint("remove the last `+`"),
            _ => return Ok(criterion),
        };
        Err(criterion.blame(error))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.context(format!("in the selector `{}`", self.text))
    }
}

/// A selector that `--selector` or `selector:` can name.
#[derive(Debug)]
pub(in crate::project) struct NamedSelector {
    pub name: String,
    /// The selector's whole entry, after Jinja.
    pub entry: Json,
    pub(super) expression: Expression,
}

impl NamedSelector {
    pub fn read_all(root: &Path, jinja: &Arc<Jinja>) -> Result<Vec<Self>> {
        let Some(file) = Yaml::read(root, "selectors.yml", false)? else { return Ok(Vec::new()) };
        let mut selectors = Vec::<Self>::new();
        for entry in file.list("selectors")? {
            let name = entry.name("this selector", jinja)?;
            let definition =
                entry.get("definition").ok_or_else(|| entry.error("this selector needs a `definition:`"))?;
            let selector =
                Self { name, entry: entry.rendered(jinja, &[])?, expression: Reader(jinja).any(definition)? };
            if selectors.iter().any(|first| first.name == selector.name) {
                return Err(entry.error(format!("there are two selectors named `{}`", selector.name)));
            }
            if let Some(first) = selectors.iter().find(|first| first.is_default() && selector.is_default()) {
                return Err(
                    entry.error(format!("`{}` and `{}` are both the default selector", first.name, selector.name))
                );
            }
            selectors.push(selector);
        }
        Ok(selectors)
    }

    /// Whether the selector applies when a command has no selectors of its own.
    pub(super) fn is_default(&self) -> bool {
        is_true(&self.entry["default"])
    }
}

fn is_true(value: &Json) -> bool {
    *value == true || value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("true"))
}

struct Reader<'a>(&'a Arc<Jinja>);

impl Reader<'_> {
    fn any(&self, definition: &Yaml) -> Result<Expression> {
        let here = |error: Error| error.at(definition.place.location());
        if definition.text().is_some() {
            return Expression::parse(&[definition.render(self.0)?.to_string()]).map_err(here);
        }
        let groups = [("union", Operator::Union), ("intersection", Operator::Intersection)];
        let group = groups.into_iter().find(|(key, _)| definition.get(key).is_some());
        let mut excluded = self.all(definition.list("exclude")?)?;
        let included = match group {
            None => Expression::Criterion(self.criterion(definition)?),
            Some((key, operator)) => {
                // An item that is only an `exclude` applies to its whole group.
                let is_exclusion = |item: &&Yaml| {
                    item.entries("").is_ok_and(|keys| matches!(&keys[..], [(key, _)] if key == "exclude"))
                };
                let (exclusions, items): (Vec<_>, Vec<_>) = definition.list(key)?.iter().partition(is_exclusion);
                for exclusion in exclusions {
                    excluded.extend(self.all(exclusion.list("exclude")?)?);
                }
                Expression::Group(operator, self.all(items)?)
            }
        };
        Ok(Expression::Group(Operator::Difference, [included].into_iter().chain(excluded).collect()))
    }

    fn all<'a>(&self, definitions: impl IntoIterator<Item = &'a Yaml>) -> Result<Vec<Expression>> {
        definitions.into_iter().map(|definition| self.any(definition)).collect()
    }

    /// `{method: tag, value: daily, ...}`, or `{tag: daily}`.
    fn criterion(&self, definition: &Yaml) -> Result<Criterion> {
        let text = |key: &str| definition.string(key, self.0);
        let (method, value) = match &definition.entries("a selector's definition")?[..] {
            [(method, _)] if method != "exclude" => (Some(method.clone()), text(method)?),
            _ => (text("method")?, text("value")?),
        };
        let (method, value) = method.zip(value).ok_or_else(|| {
            definition.error("this needs `method` and `value`").with_hint("or else write `union:` or `intersection:`")
        })?;
        let flags = definition.retaining(|key| key != "exclude").rendered(self.0, &[])?;
        let depth = |direction: &str| {
            let key = format!("{direction}_depth");
            let wrong = |_| definition.error(format!("`{key}` must be a count of edges"));
            let limit = text(&key)?.map(|depth| depth.parse().map_err(wrong)).transpose()?;
            // As in dbt, a depth of 0 is no limit.
            let limit = limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
            Ok::<_, Error>(if is_true(&flags[direction]) { limit } else { 0 })
        };
        let indirect = text("indirect_selection")?.map(|mode| mode.parse()).transpose();
        Ok(Criterion {
            text: format!("{method}:{value}"),
            method,
            value,
            parents: depth("parents")?,
            children: depth("children")?,
            with_inputs: is_true(&flags["childrens_parents"]),
            indirect: indirect.map_err(|error: Error| error.at(definition.place.location()))?,
        })
    }
}
