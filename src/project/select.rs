//! dbt's node selection.
//!
//! Terms separated by spaces are a union, and criteria joined by commas an intersection. Each criterion brings the
//! tests of what it selects before it is combined with others, and so does each excluded one.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde_json::Value as Json;

use super::Project;
use super::config::choose;
use super::node::{Body, Node, NodeId, Resource};
use crate::{Error, Result};

/// The nodes that selectors pick.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The nodes, of every kind, parents first.
    pub nodes: Vec<NodeId>,
    /// A warning for each criterion that matches no node, and each node that one may have missed.
    pub unmatched: Vec<Error>,
}

const METHODS: [&str; 10] =
    ["fqn", "path", "file", "tag", "config", "source", "resource_type", "test_type", "test_name", "package"];

const MISSING_METHODS: &str =
    "state result source_status selector group access version exposure metric semantic_model saved_query unit_test";

/// dbt's other resource types, of which a project here has no nodes.
const OTHER_RESOURCES: [&str; 6] = ["analysis", "exposure", "metric", "semantic_model", "saved_query", "function"];

type Matcher = Box<dyn Fn(&Node) -> bool>;

impl Project {
    /// The nodes that `select` picks, or all if it is empty, less those that `exclude` picks.
    pub fn select(&self, select: &[String], exclude: &[String]) -> Result<Selection> {
        if select.iter().any(|terms| terms.trim().is_empty()) {
            // An unset shell variable must not turn a narrow run into a full one.
            return Err(Error::project("the selector is empty").with_hint("leave `--select` out to select everything"));
        }
        let mut unmatched = Vec::new();
        let included = self.union(select, &mut unmatched)?;
        let excluded = self.union(exclude, &mut unmatched)?;
        let is_selected = |&index: &usize| (select.is_empty() || included[index]) && !excluded[index];
        Ok(Selection { nodes: (0..self.nodes.len()).filter(is_selected).map(NodeId).collect(), unmatched })
    }

    fn union(&self, terms: &[String], unmatched: &mut Vec<Error>) -> Result<Vec<bool>> {
        let mut union = vec![false; self.nodes.len()];
        for term in terms.iter().flat_map(|terms| terms.split_whitespace()) {
            let sets =
                term.split(',').map(|criterion| self.criterion(criterion, unmatched)).collect::<Result<Vec<_>>>()?;
            for (index, selected) in union.iter_mut().enumerate() {
                *selected |= sets.iter().all(|set| set[index]);
            }
        }
        Ok(union)
    }

    fn criterion(&self, text: &str, unmatched: &mut Vec<Error>) -> Result<Vec<bool>> {
        let in_selector = |error: Error| error.context(format!("in the selector `{text}`"));
        let criterion = Criterion::parse(text).map_err(in_selector)?;
        let matches = matcher(criterion.pattern, &self.target.root).map_err(in_selector)?;
        let matched: Vec<_> = self.nodes.iter().map(matches).collect();
        if !matched.contains(&true) {
            let warning = Error::project(format!("the selector `{text}` matches no enabled node"));
            unmatched
                .push(warning.with_suggestion(criterion.pattern, self.nodes.iter().map(|node| node.name.as_str())));
        }
        if ["tag:", "config."].iter().any(|method| criterion.pattern.starts_with(method)) {
            for node in self.nodes.iter().filter(|node| node.has_unread_config && !matched[node.id.0]) {
                let message =
                    format!("`{text}` may be missing `{}`, whose Jinja fails before its config is set", node.name);
                let hint = format!("see why with `incx compile --select {}`", node.name);
                unmatched.push(Error::project(message).at(node.place.location()).with_hint(hint));
            }
        }
        let descendants = self.reach(&matched, criterion.children, |node| &node.children);
        let ancestors_of = if criterion.with_inputs { &descendants } else { &matched };
        let ancestors = self.reach(ancestors_of, criterion.parents, |node| &node.parents);
        let is_direct = |id: &NodeId| descendants[id.0] || ancestors[id.0];
        let is_indirect = |node: &Node| node.resource.is_test() && node.parents.iter().any(is_direct);
        Ok(self.nodes.iter().map(|node| is_direct(&node.id) || is_indirect(node)).collect())
    }

    /// The nodes at most `depth` edges from one of `start`.
    fn reach(&self, start: &[bool], depth: usize, edges: fn(&Node) -> &Vec<NodeId>) -> Vec<bool> {
        let mut reached = start.to_vec();
        let mut frontier: Vec<_> = self.nodes.iter().filter(|node| start[node.id.0]).collect();
        for _ in 0..depth.min(self.nodes.len()) {
            let new = frontier.into_iter().flat_map(edges).filter(|id| !std::mem::replace(&mut reached[id.0], true));
            frontier = new.map(|&id| self.node(id)).collect();
        }
        reached
    }
}

/// A pattern with its graph operators.
struct Criterion<'a> {
    pattern: &'a str,
    parents: usize,
    children: usize,
    /// `@`: also the ancestors of the descendants.
    with_inputs: bool,
}

impl<'a> Criterion<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let depth =
            |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse().unwrap_or(usize::MAX));
        let with_inputs = text.starts_with('@');
        let text = text.strip_prefix('@').unwrap_or(text);
        let leading = text.split_once('+').filter(|(_, rest)| !rest.is_empty());
        let (parents, text) = leading.and_then(|(digits, rest)| Some((depth(digits)?, rest))).unwrap_or((0, text));
        let trailing = text.rsplit_once('+').and_then(|(rest, digits)| Some((depth(digits)?, rest)));
        let (children, pattern) = trailing.unwrap_or((0, text));
        match (pattern.is_empty(), with_inputs, trailing) {
            (true, ..) => Err(Error::project("a name is missing").with_hint("put no space around `,`, `+` or `@`")),
            (_, true, Some(_)) => {
                Err(Error::project("`@` already selects descendants").with_hint("remove the last `+`"))
            }
            (_, true, None) => Ok(Self { pattern, parents: usize::MAX, children: usize::MAX, with_inputs }),
            (_, false, _) => Ok(Self { pattern, parents, children, with_inputs }),
        }
    }
}

fn matcher(pattern: &str, root: &Path) -> Result<Matcher> {
    let (method, value) = match pattern.split_once(':') {
        Some(split) => split,
        None if pattern.contains('/') => ("path", pattern),
        None if [".sql", ".py", ".csv"].iter().any(|extension| pattern.ends_with(extension)) => ("file", pattern),
        None => ("fqn", pattern),
    };
    if let Some(keys) = method.strip_prefix("config.") {
        return Ok(by_config(keys, value));
    }
    let wildcard = || Wildcard::new(value, false);
    Ok(match method {
        "fqn" => by_fqn(value)?,
        "path" => by_path(value, root)?,
        "source" => by_source(value)?,
        "test_type" => by_test_type(value)?,
        "tag" => by_any(wildcard()?, |node| node.tags.iter().map(String::as_str).collect()),
        "package" if value == "this" => Box::new(|_| true),
        "package" => by_any(wildcard()?, |node| vec![&node.fqn[0]]),
        "file" => by_any(wildcard()?, |node| {
            [node.path.file_name(), node.path.file_stem()].into_iter().filter_map(|name| name?.to_str()).collect()
        }),
        "test_name" => by_any(wildcard()?, |node| match &node.body {
            Body::Generic(test) => vec![&test.name],
            _ => Vec::new(),
        }),
        "resource_type" if OTHER_RESOURCES.contains(&value) => Box::new(|_| false),
        "resource_type" => {
            use Resource::*;
            let types = [Model, Seed, Test, Source, Snapshot, UnitTest].map(|resource| (resource.name(), resource));
            let wanted = choose(value, &types).map_err(|hint| unknown("resource type", value).with_hint(hint))?;
            Box::new(move |node| node.resource == wanted)
        }
        "config" => return Err(Error::project("`config` needs a key").with_hint("as in `config.materialized:table`")),
        _ if MISSING_METHODS.split(' ').any(|missing| missing == method) => {
            return Err(Error::project(format!("incx does not support the method `{method}:` yet")));
        }
        _ => {
            let error = unknown("method", method).with_hint(format!("use one of {}", METHODS.join(", ")));
            return Err(error.with_suggestion(method, METHODS));
        }
    })
}

fn unknown(what: &str, name: &str) -> Error {
    Error::project(format!("there is no {what} `{name}`"))
}

fn by_any(wildcard: Wildcard, names: fn(&Node) -> Vec<&str>) -> Matcher {
    Box::new(move |node| names(node).into_iter().any(|name| wildcard.matches(name)))
}

/// A node's own name, or the start of its dotted fqn with or without the project. A wildcard covers all that is left.
fn by_fqn(value: &str) -> Result<Matcher> {
    let wildcard = Wildcard::new(value, false)?;
    let folder = format!("{value}.");
    Ok(Box::new(move |node| {
        let dotted = node.fqn.join(".");
        let mut spellings = [&dotted[..], &dotted[node.fqn[0].len() + 1..]].into_iter();
        node.resource != Resource::Source
            && (wildcard.matches(&node.name) || spellings.any(|fqn| wildcard.matches(fqn) || fqn.starts_with(&folder)))
    }))
}

fn by_path(value: &str, root: &Path) -> Result<Matcher> {
    let path = Path::new(value);
    let path: PathBuf =
        path.strip_prefix(root).unwrap_or(path).components().filter(|part| *part != Component::CurDir).collect();
    let wildcard = Wildcard::new(&path.to_string_lossy(), true)?;
    Ok(Box::new(move |node| {
        let mut paths = node.path.ancestors().chain(node.properties_path.as_deref());
        paths.any(|path| wildcard.matches(&path.to_string_lossy()))
    }))
}

fn by_source(value: &str) -> Result<Matcher> {
    let parts = match value.split('.').collect::<Vec<_>>()[..] {
        [source] => ["*", source, "*"],
        [source, table] => ["*", source, table],
        [project, source, table] => [project, source, table],
        _ => return Err(Error::project("too many dots").with_hint("write `source:name` or `source:name.table`")),
    };
    let parts = parts.into_iter().map(|part| Wildcard::new(part, false)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |node| match (node.resource, &node.fqn[..]) {
        (Resource::Source, [project, .., source, table]) => {
            parts.iter().zip([project, source, table]).all(|(part, name)| part.matches(name))
        }
        _ => false,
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
        let top = path.next().and_then(|key| node.setting(key));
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
