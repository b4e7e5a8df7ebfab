//! The artifacts of an earlier run, by incx or by dbt, which selectors compare the project with.

mod compare;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value as Json;

use self::compare::{ASPECTS, Pair};
use super::config::choose;
use super::manifest::{MacroGraph, read_artifact, section};
use super::{Node, NodeId, Project};
use crate::{Error, RelationName, Result};

const STATUSES: [&str; 9] =
    ["success", "error", "skipped", "pass", "fail", "warn", "no-op", "partial success", "runtime error"];

/// The folder that `--state` names. Each of its files is read when it is first needed.
#[derive(Debug)]
pub struct State {
    folder: PathBuf,
    manifest: OnceCell<Result<Json>>,
    results: OnceCell<Result<HashMap<String, String>>>,
    fresher: OnceCell<Result<HashSet<String>>>,
    /// The nodes that call a changed macro, themselves or through others.
    callers: OnceCell<HashSet<NodeId>>,
}

#[derive(Deserialize)]
struct Results {
    results: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    unique_id: String,
    status: String,
    max_loaded_at: Option<DateTime<Utc>>,
}

fn cached<T>(cell: &OnceCell<Result<T>>, read: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(read).as_ref().map_err(Error::clone)
}

impl State {
    /// The artifacts in a folder, which is relative to the project.
    pub fn at(project: &Project, folder: &Path) -> Self {
        let (manifest, results, fresher, callers) = Default::default();
        Self { folder: project.target.root.join(folder), manifest, results, fresher, callers }
    }

    /// Whether a node meets a criterion whose method is `state`, `result` or `source_status`.
    pub(super) fn matches(&self, project: &Project, node: &Node, method: &str, value: &str) -> Result<bool> {
        let unknown = |hint: String| Error::project(format!("incx does not know `{method}:{value}`")).with_hint(hint);
        match method {
            "result" => {
                // A selector cannot hold a space.
                let wanted =
                    choose(&value.replace('_', " "), &STATUSES.map(|status| (status, status))).map_err(unknown)?;
                Ok(self.results()?.get(&node.unique_id).is_some_and(|status| status == wanted))
            }
            "source_status" => {
                choose(value, &[("fresher", ())]).map_err(unknown)?;
                Ok(self.fresher(project)?.contains(&node.unique_id))
            }
            _ => {
                let whole = ["new", "old", "modified", "unmodified", "modified.macros"];
                let tests: Vec<_> = whole.into_iter().chain(ASPECTS.map(|(name, _)| name)).map(|it| (it, it)).collect();
                self.passes(project, node, choose(value, &tests).map_err(unknown)?)
            }
        }
    }

    fn passes(&self, project: &Project, node: &Node, test: &str) -> Result<bool> {
        let manifest = self.manifest()?;
        let Some(section) = section(node) else { return Ok(false) };
        let old = manifest[section].get(&node.unique_id);
        let is_by_incx = manifest["metadata"]["env"].get("incx_version").is_some();
        let differs = |differs: fn(&Pair) -> bool| {
            old.is_none_or(|old| differs(&Pair { old, new: &project.entry(node), is_by_incx }))
        };
        let calls_changed_macro =
            || self.callers.get_or_init(|| callers(project, &manifest["macros"])).contains(&node.id);
        Ok(match test {
            "new" => old.is_none(),
            "old" => old.is_some(),
            "modified" | "unmodified" => (differs(compare::anything) || calls_changed_macro()) == (test == "modified"),
            "modified.macros" => calls_changed_macro(),
            _ => ASPECTS.into_iter().any(|(name, aspect)| name == test && differs(aspect)),
        })
    }

    /// Where the earlier run stored each of these nodes that it knew.
    #[doc(hidden)]
    pub fn relations(&self, project: &Project, nodes: &[NodeId]) -> Result<Vec<(NodeId, RelationName)>> {
        let earlier = &self.manifest()?["nodes"];
        let relation = |&id: &NodeId| {
            let node = project.node(id);
            let old = earlier.get(&node.unique_id).filter(|old| old["relation_name"].is_string())?;
            let database = old["database"].as_str().unwrap_or(&project.target.database);
            let relation = RelationName::new(database, old["schema"].as_str()?, old["alias"].as_str()?);
            project.relation_name(node).map(|_| (id, relation))
        };
        Ok(nodes.iter().filter_map(relation).collect())
    }

    /// The lake that the earlier run's tables are in, if its manifest says.
    pub fn lake(&self) -> Result<Option<String>> {
        let lake = self.manifest()?["metadata"]["env"]["incx_lake"].as_str();
        Ok(lake.filter(|lake| !lake.contains(crate::project::Secrets::MASK)).map(str::to_owned))
    }

    fn manifest(&self) -> Result<&Json> {
        cached(&self.manifest, || {
            let hint = "name the target folder of an earlier run, or a copy of it; `incx parse` writes a manifest";
            read_artifact(&self.folder, "manifest.json", "manifest").map_err(|error| error.with_hint(hint))
        })
    }

    fn results(&self) -> Result<&HashMap<String, String>> {
        cached(&self.results, || {
            let Results { results } = read_artifact(&self.folder, "run_results.json", "run-results")?;
            Ok(results.into_iter().map(|entry| (entry.unique_id, entry.status)).collect())
        })
    }

    /// The sources whose last load, by the target folder's `sources.json`, is later than it was.
    fn fresher(&self, project: &Project) -> Result<&HashSet<String>> {
        let load_times = |folder: &Path| -> Result<HashMap<_, _>> {
            let hint = "`incx source freshness` writes it; one is needed in the state and one in the target folder";
            let Results { results } =
                read_artifact(folder, "sources.json", "sources").map_err(|error| error.with_hint(hint))?;
            Ok(results.into_iter().filter_map(|entry| Some((entry.unique_id, entry.max_loaded_at?))).collect())
        };
        cached(&self.fresher, || {
            let (before, now) = (load_times(&self.folder)?, load_times(&project.target_path)?);
            Ok(now.into_iter().filter(|(id, time)| before.get(id) < Some(time)).map(|(id, _)| id).collect())
        })
    }
}

fn callers(project: &Project, old_macros: &Json) -> HashSet<NodeId> {
    let graph = MacroGraph::of(project);
    let is_changed = |&index: &usize| {
        let old = old_macros[graph.macros[index].unique_id()]["macro_sql"].as_str();
        old.is_none_or(|old| !compare::same_text(old, graph.macros[index].text))
    };
    let mut changed: HashSet<_> = (0..graph.macros.len()).filter(is_changed).collect();
    let calls: Vec<_> = (0..graph.macros.len()).map(|index| graph.called_by_macro(index)).collect();
    let mut pending: Vec<_> = changed.iter().copied().collect();
    while let Some(callee) = pending.pop() {
        pending.extend((0..calls.len()).filter(|&caller| calls[caller].contains(&callee) && changed.insert(caller)));
    }
    let nodes = project.nodes.iter().filter(|node| graph.called_by(node).iter().any(|index| changed.contains(index)));
    nodes.map(|node| node.id).collect()
}
