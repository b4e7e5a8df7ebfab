//! The project as version 12 of dbt's `manifest.json` describes it.
//!
//! Everything is turned to text before a run ends, so that only each node's compiled SQL is left to add.

mod artifacts;
mod entry;
mod macros;
mod properties;
mod secrets;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use serde_json::{Map, Value as Json, json};

pub use self::artifacts::{invocation_id, read_artifact, timestamp};
pub(super) use self::macros::MacroGraph;
pub use self::secrets::Secrets;
use super::{HookTime, Node, NodeId, Project, ProjectHook};
use crate::Result;

/// The part of the manifest that holds a node. The semantic layer is left out.
pub(super) fn section(node: &Node) -> Option<&'static str> {
    match node.resource_type() {
        "model" | "seed" | "snapshot" | "test" | "analysis" => Some("nodes"),
        "source" => Some("sources"),
        "unit_test" => Some("unit_tests"),
        "exposure" => Some("exposures"),
        _ => None,
    }
}

/// A project's manifest, ready to be saved.
pub struct Manifest {
    /// The text of each entry under `nodes`, less its closing brace, with its key.
    nodes: Vec<(Option<NodeId>, String)>,
    /// The text of the other sections, as an object.
    rest: String,
    /// Where `--defer` finds the tables.
    lake: String,
}

impl Manifest {
    /// Describes a project.
    pub fn of(project: &Project) -> Self {
        let (macros, secrets) = (MacroGraph::of(project), project.secrets());
        let open_entry = |unique_id: &str, mut entry: Json| {
            secrets.hide_in(&mut entry);
            let mut text = format!("{}:{entry}", Json::from(unique_id));
            text.pop();
            text
        };
        let empty = ["sources", "exposures", "unit_tests", "metrics", "saved_queries", "semantic_models", "disabled"];
        let mut rest: Json = empty.into_iter().map(|section| (section, json!({}))).collect();
        let mut nodes = Vec::new();
        for (node, section) in project.nodes.iter().filter_map(|node| Some((node, section(node)?))) {
            let mut entry = project.entry(node);
            if section == "nodes" {
                entry["depends_on"]["macros"] = macros.ids(macros.called_by(node)).into();
                nodes.push((Some(node.id), open_entry(&node.unique_id, entry)));
            } else {
                rest[section][&node.unique_id] = entry;
            }
        }
        let (mut parent_map, mut child_map) =
            (project.edges(|node| &node.parents), project.edges(|node| &node.children));
        for time in [HookTime::Start, HookTime::End] {
            for hook in project.hooks(time) {
                let unique_id = hook.unique_id(time);
                nodes.push((None, open_entry(&unique_id, project.hook_entry(hook, time, &macros))));
                parent_map.insert(unique_id.clone(), json!([]));
                child_map.insert(unique_id, json!([]));
            }
        }
        for node in project.disabled().iter().filter(|node| section(node).is_some()) {
            match &mut rest["disabled"][&node.unique_id] {
                Json::Array(namesakes) => namesakes.push(project.entry(node)),
                first => *first = json!([project.entry(node)]),
            }
        }
        (rest["parent_map"], rest["child_map"]) = (parent_map.into(), child_map.into());
        (rest["macros"], rest["docs"]) = (macros.entries(&project.target.root), project.docs_entries());
        (rest["groups"], rest["group_map"]) = (project.group_entries(), project.group_map());
        rest["selectors"] =
            project.selectors.iter().map(|selector| (selector.name.as_str(), selector.entry.clone())).collect();
        secrets.hide_in(&mut rest);
        Self { nodes, rest: rest.to_string(), lake: project.target.lake.clone() }
    }

    /// Says that the project's tables are in another lake than its target's.
    pub fn in_lake(self, lake: &str) -> Self {
        Self { lake: lake.to_owned(), ..self }
    }

    /// Saves the manifest in the target folder, with the SQL of the nodes that were compiled, and gives its path.
    pub fn write(&self, project: &Project, compiled: &HashMap<NodeId, String>) -> Result<PathBuf> {
        let mut metadata = project.artifact_metadata("manifest/v12");
        metadata["project_name"] = project.name().into();
        metadata["project_id"] = hex::encode(Md5::digest(project.name())).into();
        metadata["adapter_type"] = project.target.dialect.to_string().into();
        metadata["send_anonymous_usage_stats"] = false.into();
        let secrets = project.secrets();
        metadata["env"]["incx_lake"] = Secrets::of_process().hide(secrets.hide(self.lake.clone())).into();
        project.replace_artifact(Path::new("manifest.json"), &mut |out| -> io::Result<()> {
            write!(out, "{{\"metadata\":{metadata},\"nodes\":{{")?;
            for (index, (id, entry)) in self.nodes.iter().enumerate() {
                write!(out, "{}{entry}", if index == 0 { "" } else { "," })?;
                if let Some((id, sql)) = id.and_then(|id| compiled.get_key_value(&id)) {
                    let file = project.target_path.join(project.node(*id).sql_file("compiled"));
                    let file = Json::from(file.strip_prefix(&project.target.root).unwrap_or(&file).to_string_lossy());
                    write!(
                        out,
                        ",\"compiled\":true,\"extra_ctes_injected\":true,\"compiled_path\":{file},\"compiled_code\":"
                    )?;
                    serde_json::to_writer(&mut *out, &secrets.hide(sql.clone()))?;
                }
                out.write_all(b"}")?;
            }
            write!(out, "}},{}", &self.rest[1..])
        })
    }
}

#[doc(hidden)]
impl ProjectHook {
    /// dbt's name for the hook.
    pub fn name(&self, time: HookTime) -> String {
        format!("{}-{}-{}", self.package, time.key(), self.index)
    }

    pub fn unique_id(&self, time: HookTime) -> String {
        format!("operation.{}.{}", self.package, self.name(time))
    }
}

impl Project {
    /// One of the `flags` in `dbt_project.yml`, or null.
    pub fn flag(&self, name: &str) -> &Json {
        &self.jinja.globals.flags[name]
    }

    fn edges(&self, ends: fn(&Node) -> &Vec<NodeId>) -> Map<String, Json> {
        let listed = self.nodes.iter().filter(|node| section(node).is_some());
        listed.map(|node| (node.unique_id.clone(), json!(self.listed_ids(ends(node))))).collect()
    }

    /// The unique ids of these nodes, but for any that the manifest leaves out.
    fn listed_ids(&self, ids: &[NodeId]) -> Vec<&str> {
        let listed = ids.iter().map(|&id| self.node(id)).filter(|node| section(node).is_some());
        listed.map(|node| node.unique_id.as_str()).collect()
    }

    fn hook_entry(&self, hook: &ProjectHook, time: HookTime, macros: &MacroGraph) -> Json {
        let name = hook.name(time);
        json!({
            "database": self.target.database,
            "schema": self.target.schema,
            "name": name,
            "resource_type": "operation",
            "package_name": hook.package,
            "path": format!("hooks/{name}.sql"),
            "original_file_path": "./dbt_project.yml",
            "unique_id": hook.unique_id(time),
            "fqn": [&hook.package, "hooks", &name],
            "alias": name,
            "checksum": entry::sha256(hook.sql.as_bytes()),
            "config": properties::defaults("operation"),
            "tags": [time.key()],
            "meta": {},
            "description": "",
            "raw_code": hook.sql,
            "language": "sql",
            "depends_on": { "macros": macros.ids(macros.called_in(&hook.sql)), "nodes": [] },
            "index": hook.index,
        })
    }

    fn docs_entries(&self) -> Json {
        let blocks: BTreeMap<_, _> = self.jinja.globals.docs.iter().collect();
        let entries = blocks.into_iter().map(|(name, text)| {
            let (package, name) = name.split_once('.').unwrap_or((self.name(), name));
            let mut entry = properties::identity("doc", package, name, "");
            entry["block_contents"] = text.as_str().into();
            (format!("doc.{package}.{name}"), entry)
        });
        entries.collect()
    }

    pub(super) fn group_entries(&self) -> Json {
        let entries = self.groups().iter().filter_map(|group| {
            let name = group["name"].as_str()?;
            let (package, file) = (group["package_name"].as_str()?, group["original_file_path"].as_str()?);
            let mut entry = properties::identity("group", package, name, file);
            entry["owner"] = properties::owner(&group["owner"]);
            Some((format!("group.{package}.{name}"), entry))
        });
        entries.collect()
    }

    fn group_map(&self) -> Json {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for node in self.nodes.iter().filter(|node| section(node).is_some()) {
            if let Some(group) = self.group_of(node) {
                members.entry(group).or_default().push(&node.unique_id);
            }
        }
        json!(members)
    }
}
