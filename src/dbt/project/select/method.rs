//! The methods of selectors: what each makes of its value.

use std::cmp::Ordering;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;
use serde_json::Value as Json;

use super::expression::Criterion;
use crate::project::config::choose;
use crate::project::load::access::LEVELS;
use crate::project::load::versions;
use crate::project::node::RESOURCES;
use crate::project::{Body, Node, Project, Resource, State};
use crate::{Error, Result};

const METHODS: &str = "fqn path file tag config source resource_type test_type test_name package group access version \
    exposure metric semantic_model saved_query unit_test state result source_status selector";

type Matcher = Box<dyn Fn(&Node) -> bool>;

/// Whether each node meets a criterion, graph operators aside.
pub(super) fn matches(project: &Project, criterion: &Criterion, state: Option<&State>) -> Result<Vec<bool>> {
    let Criterion { method, value, .. } = criterion;
    if matches!(method.as_str(), "state" | "result" | "source_status") {
        let state = state.ok_or_else(|| {
            Error::project("there is no earlier run to compare with")
                .with_hint("give the folder of its artifacts with `--state`")
        })?;
        return project.nodes.iter().map(|node| state.matches(project, node, method, value)).collect();
    }
    Ok(project.nodes.iter().map(matcher(project, method, value)?).collect())
}

fn matcher(project: &Project, method: &str, value: &str) -> Result<Matcher> {
    if let Some(keys) = method.strip_prefix("config.") {
        return Ok(by_config(keys, value));
    }
    let wildcard = || Wildcard::new(value, false);
    Ok(match method {
        "fqn" => by_fqn(value)?,
        "path" => by_path(value, &project.target.root)?,
        "source" => by_source(value)?,
        "test_type" => by_test_type(value)?,
        "version" => by_version(value)?,
        "exposure" | "metric" | "semantic_model" | "saved_query" | "unit_test" => by_name(resource(method)?, value)?,
        "tag" => by_any(wildcard()?, |node| node.tags.iter().map(String::as_str).collect()),
        "group" => by_any(wildcard()?, |node| node.group().into_iter().collect()),
        "package" if value == "this" => by_any(Wildcard::Exact(project.name().to_owned()), |node| vec![node.package()]),
        "package" => by_any(wildcard()?, |node| vec![node.package()]),
        "file" => by_any(wildcard()?, |node| {
            [node.path.file_name(), node.path.file_stem()].into_iter().filter_map(|name| name?.to_str()).collect()
        }),
        "test_name" => by_any(wildcard()?, |node| match &node.body {
            Body::Generic(test) => vec![&test.name],
            _ if node.resource == Resource::UnitTest => vec![&node.name],
            _ => Vec::new(),
        }),
        "access" => {
            let wanted = choose(value, &LEVELS).map_err(|hint| unknown("access", value).with_hint(hint))?;
            Box::new(move |node| node.access().is_ok_and(|level| level == Some(wanted)))
        }
        "resource_type" => {
            let wanted = resource(value)?;
            Box::new(move |node| node.resource == wanted)
        }
        "config" => return Err(Error::project("`config` needs a key").with_hint("as in `config.materialized:table`")),
        _ => {
            let error = unknown("method", method).with_hint(format!("use one of {}", METHODS.split(' ').join(", ")));
            return Err(error.with_suggestion(method, METHODS.split(' ')));
        }
    })
}

fn resource(name: &str) -> Result<Resource> {
    let names = RESOURCES.map(|(resource, name, _)| (name, resource));
    choose(name, &names).map_err(|hint| unknown("resource type", name).with_hint(hint))
}

/// The resources that `--resource-type` names.
pub(super) fn resources(names: &[String]) -> Result<Vec<Resource>> {
    let all = || RESOURCES.into_iter().map(|(resource, ..)| resource);
    let named = names.iter().flat_map(|names| names.split_whitespace()).map(|name| match name {
        "all" => Ok(all().collect()),
        "default" => Ok(all().filter(|&resource| resource != Resource::Analysis).collect()),
        _ => resource(name).map(|resource| vec![resource]),
    });
    named.flatten_ok().collect()
}

fn unknown(what: &str, name: &str) -> Error {
    Error::project(format!("there is no {what} `{name}`"))
}

fn by_any(wildcard: Wildcard, names: fn(&Node) -> Vec<&str>) -> Matcher {
    Box::new(move |node| names(node).into_iter().any(|name| wildcard.matches(name)))
}

/// A node's own name, or the start of its dotted fqn with or without the package. A wildcard covers all that is left.
fn by_fqn(value: &str) -> Result<Matcher> {
    let wildcard = Wildcard::new(value, false)?;
    let folder = format!("{value}.");
    let name_and_version = value.split('.').tail(2).join("_");
    Ok(Box::new(move |node| {
        let dotted = node.fqn.join(".");
        let mut spellings = [&dotted[..], &dotted[node.package().len() + 1..]].into_iter();
        let is_version = node.latest_version.is_some() && node.versioned_name() == name_and_version;
        node.resource != Resource::Source
            && (is_version
                || wildcard.matches(&node.name)
                || spellings.any(|fqn| wildcard.matches(fqn) || fqn.starts_with(&folder)))
    }))
}

fn by_path(value: &str, root: &Path) -> Result<Matcher> {
    let path = Path::new(value);
    let path: PathBuf =
        path.strip_prefix(root).unwrap_or(path).components().filter(|part| *part != Component::CurDir).collect();
    let (wildcard, root) = (Wildcard::new(&path.to_string_lossy(), true)?, root.to_owned());
    Ok(Box::new(move |node| {
        let matches = |path: &Path| wildcard.matches(&path.to_string_lossy());
        // As in dbt, a path that the root project has also picks what packages have at that path.
        let mut in_package = node.original_path.ancestors().chain(node.properties_path.as_deref());
        node.path.ancestors().any(matches) || in_package.any(|path| matches(path) && root.join(path).exists())
    }))
}

fn by_source(value: &str) -> Result<Matcher> {
    let parts = match value.split('.').collect::<Vec<_>>()[..] {
        [source] => ["*", source, "*"],
        [source, table] => ["*", source, table],
        [package, source, table] => [package, source, table],
        _ => return Err(Error::project("too many dots").with_hint("write `source:name` or `source:name.table`")),
    };
    let parts = parts.into_iter().map(|part| Wildcard::new(part, false)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |node| match (node.resource, &node.fqn[..]) {
        (Resource::Source, [package, .., source, table]) => {
            parts.iter().zip([package, source, table]).all(|(part, name)| part.matches(name))
        }
        _ => false,
    }))
}

/// `name` or `package.name`.
fn by_name(resource: Resource, value: &str) -> Result<Matcher> {
    let (package, name) = value.split_once('.').unwrap_or(("*", value));
    let (package, name) = (Wildcard::new(package, false)?, Wildcard::new(name, false)?);
    Ok(Box::new(move |node| {
        node.resource == resource
            && package.matches(node.package())
            && (name.matches(&node.name) || name.matches(&node.versioned_name()))
    }))
}

fn by_version(value: &str) -> Result<Matcher> {
    let ages = [
        ("latest", Some(Ordering::Equal)),
        ("prerelease", Some(Ordering::Greater)),
        ("old", Some(Ordering::Less)),
        ("none", None),
    ];
    let wanted = choose(value, &ages).map_err(|hint| unknown("kind of version", value).with_hint(hint))?;
    Ok(Box::new(move |node| {
        let versions = node.version.as_ref().zip(node.latest_version.as_ref());
        node.resource == Resource::Model && versions.map(|(own, latest)| versions::compare(own, latest)) == wanted
    }))
}

fn by_test_type(value: &str) -> Result<Matcher> {
    type IsOfType = fn(&Node) -> bool;
    let is_generic: IsOfType = |node| matches!(node.body, Body::Generic(_));
    let types: [(_, IsOfType); 5] = [
        ("generic", is_generic),
        ("schema", is_generic),
        ("singular", |node| node.resource == Resource::Test && matches!(node.body, Body::Sql(_))),
        ("data", |node| node.resource == Resource::Test),
        ("unit", |node| node.resource == Resource::UnitTest),
    ];
    Ok(Box::new(choose(value, &types).map_err(|hint| unknown("test type", value).with_hint(hint))?))
}

/// A config, or a key within one, that is the value or a list that holds it.
fn by_config(keys: &str, value: &str) -> Matcher {
    let (keys, value) = (keys.to_owned(), value.to_owned());
    Box::new(move |node| {
        let is_value = |found: &Json| match found {
            Json::String(text) if keys == "severity" => text.eq_ignore_ascii_case(&value),
            Json::String(text) => *text == value,
            other => other.to_string().eq_ignore_ascii_case(&value),
        };
        let mut path = keys.split('.');
        let has_config = node.resource <= Resource::Analysis && node.resource != Resource::UnitTest;
        let top = path.next().and_then(|key| node.setting(key)).filter(|_| has_config);
        match path.fold(top, |found, key| found?.get(key)) {
            Some(Json::Array(items)) => items.iter().any(is_value),
            found => found.is_some_and(is_value),
        }
    })
}

/// A name, or a shell pattern.
enum Wildcard {
    Exact(String),
    Glob(GlobMatcher),
}

impl Wildcard {
    fn new(pattern: &str, is_path: bool) -> Result<Self> {
        if !pattern.contains(['*', '?', '[']) {
            return Ok(Self::Exact(pattern.to_owned()));
        }
        let glob = GlobBuilder::new(pattern).literal_separator(is_path).build();
        Ok(Self::Glob(glob.map_err(|error| Error::project(error.kind().to_string()))?.compile_matcher()))
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == name,
            Self::Glob(glob) => glob.is_match(name),
        }
    }
}
