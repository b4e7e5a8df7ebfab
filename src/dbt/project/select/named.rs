//! The named selectors of `selectors.yml`.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use super::expression::{Criterion, Expression, Operator};
use crate::project::files::yaml::Yaml;
use crate::template::Jinja;
use crate::{Error, Result};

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
