//! Model versions: each is a model of its own, whose YAML entry is the model's with the version's laid over it.

use std::cmp::Ordering;

use itertools::Itertools;
use serde_json::Value as Json;

use super::Loader;
use crate::Result;
use crate::project::{Yaml, spelled};

/// One of a model's `versions`.
#[derive(Debug)]
pub(super) struct ModelVersion {
    pub number: Json,
    pub latest: Json,
    /// The stems that the version's file may have. The first that exists is used.
    pub stems: Vec<String>,
}

/// A version's YAML.
pub(super) struct Entries {
    pub own: Yaml,
    /// An entry with just the model's columns that the version describes anew. Their tests still apply.
    pub replaced_columns: Yaml,
}

/// Compares two versions: as numbers if both are, and otherwise as text.
pub(crate) fn compare(a: &Json, b: &Json) -> Ordering {
    let (a, b) = (spelled(a), spelled(b));
    a.parse::<f64>().ok().zip(b.parse().ok()).map_or_else(|| a.cmp(&b), |(a, b)| a.total_cmp(&b))
}

impl Loader {
    pub(super) fn versions(&self, name: &str, model: &Yaml) -> Result<Vec<(ModelVersion, Entries)>> {
        let listed = model.list("versions")?;
        let mut numbers = Vec::<Json>::new();
        for version in listed {
            let number = version.get("v").ok_or_else(|| version.error("this version needs a `v:`"))?;
            let number = number.rendered(&self.jinja, &[])?;
            if numbers.iter().any(|other| spelled(other) == spelled(&number)) {
                return Err(version.error(format!("model `{name}` has version {number} twice")));
            }
            numbers.push(number);
        }
        let Some(mut latest) = numbers.iter().max_by(|a, b| compare(a, b)) else { return Ok(Vec::new()) };
        if let Some(chosen) = model.get("latest_version") {
            let wanted = spelled(&chosen.rendered(&self.jinja, &[])?);
            latest = numbers.iter().find(|number| spelled(number) == wanted).ok_or_else(|| {
                let error = chosen.error(format!("model `{name}` has no version {wanted}"));
                error.with_hint(format!("its versions are {}", numbers.iter().map(spelled).join(", ")))
            })?;
        }
        let read = |(version, number): (&Yaml, &Json)| {
            let stem = version.string("defined_in", &self.jinja)?;
            let stem = stem.unwrap_or_else(|| format!("{name}_v{}", spelled(number)));
            let stems = [stem].into_iter().chain((number == latest).then(|| name.to_owned())).collect();
            Ok((ModelVersion { number: number.clone(), latest: latest.clone(), stems }, entries(model, version)?))
        };
        listed.iter().zip(&numbers).map(read).collect()
    }
}

fn entries(model: &Yaml, version: &Yaml) -> Result<Entries> {
    let name = |column: &Yaml| column.get("name").and_then(Yaml::text);
    let (added, filters): (Vec<_>, Vec<_>) = version.list("columns")?.iter().partition(|own| name(own).is_some());
    if let Some(second) = filters.get(1) {
        return Err(second.error("a version can have only one `include` or `exclude` entry"));
    }
    let filter = filters.first().map_or(Json::Null, |filter| filter.written());
    let mut columns = model.list("columns")?.to_vec();
    columns.retain(|column| is_included(&filter, &name(column).unwrap_or_default()));
    let mut replaced = Vec::new();
    for own in added {
        match columns.iter_mut().find(|column| name(column) == name(own)) {
            Some(column) => replaced.push(std::mem::replace(column, own.clone())),
            None => columns.push(own.clone()),
        }
    }
    let is_tests = |key: &str| matches!(key, "tests" | "data_tests");
    let has_tests = version.get("tests").or(version.get("data_tests")).is_some();
    let inherited =
        model.retaining(|key| !(matches!(key, "versions" | "deprecation_date") || has_tests && is_tests(key)));
    Ok(Entries {
        own: inherited.overlaid(version).with_list("columns", columns),
        replaced_columns: model.retaining(|_| false).with_list("columns", replaced),
    })
}

/// Whether an item passes a map's `include` and `exclude`. An `include` that is no list, such as `all`, takes any.
pub(super) fn is_included(filter: &Json, item: &str) -> bool {
    let lists = |key: &str| filter[key].as_array().map(|items| items.iter().any(|listed| spelled(listed) == item));
    lists("include").unwrap_or(true) && !lists("exclude").unwrap_or(false)
}
