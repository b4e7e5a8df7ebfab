//! One node's entry. dbt's schema allows each kind of node its own keys, and no others.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_128;

use super::properties::{self, known_keys};
use crate::project::load::generic_test::GenericTest;
use crate::project::{Body, Node, NodeId, Project};
use crate::template::{Reference, sql_identifier};

/// dbt does not read a seed above this size, and so misses changes to it. Here it gets a faster hash.
const LARGE_SEED_BYTES: usize = 1 << 20;

pub(super) fn sha256(bytes: &[u8]) -> Json {
    json!({ "name": "sha256", "checksum": hex::encode(Sha256::digest(bytes.trim_ascii())) })
}

fn extend(entry: &mut Json, more: Json) {
    if let (Json::Object(entry), Json::Object(more)) = (entry, more) {
        entry.extend(more);
    }
}

impl Project {
    /// A node as version 12 of dbt's manifest has it, but for the macros that it calls and its compiled SQL.
    pub fn manifest_entry(&self, id: NodeId) -> Json {
        self.entry(self.node(id))
    }

    /// The name of a node's table in SQL, if it has one.
    #[doc(hidden)]
    pub fn relation_name(&self, node: &Node) -> Option<String> {
        let is_stored =
            matches!(node.resource_type(), "model" | "seed" | "snapshot" | "source") && !node.is_ephemeral();
        let parts = [&node.relation.database, &node.relation.schema, &node.relation.name];
        is_stored.then(|| parts.map(|part| sql_identifier(part, self.target.dialect)).join("."))
    }

    /// A node's group. A generic test is in that of the node that it is attached to.
    pub(super) fn group_of<'a>(&'a self, node: &'a Node) -> Option<&'a str> {
        node.group().or_else(|| self.subject(node)?.group())
    }

    fn subject(&self, node: &Node) -> Option<&Node> {
        let Body::Generic(test) = &node.body else { return None };
        node.links.iter().find(|(reference, _)| *reference == test.subject).map(|&(_, id)| self.node(id))
    }

    pub(in crate::project) fn entry(&self, node: &Node) -> Json {
        let (kind, written) = (node.resource_type(), &node.properties);
        let mut entry = properties::identity(kind, node.package(), &node.name, &node.original_path.to_string_lossy());
        (entry["unique_id"], entry["fqn"]) = (json!(node.unique_id), json!(node.fqn));
        (entry["description"], entry["config"]) = (json!(node.description), properties::config(node));
        if kind != "source" {
            entry["path"] = path(node).to_string_lossy().into();
            entry["depends_on"] = json!({ "macros": [], "nodes": self.listed_ids(&node.parents) });
        }
        if kind == "unit_test" {
            let mut own = properties::unit_test(written);
            own["checksum"] = hex::encode(Sha256::digest(own.to_string())).into();
            let model = node.parents.first().map_or(node, |&model| self.node(model));
            (own["schema"], own["version"]) = (json!(model.relation.schema), json!(node.version));
            extend(&mut entry, own);
            return entry;
        }
        (entry["tags"], entry["meta"]) = (json!(node.tags), entry["config"]["meta"].clone());
        entry["unrendered_config"] = node.unrendered_config.clone().into();
        match kind {
            "source" => self.add_source(node, &mut entry),
            "model" | "seed" | "snapshot" | "test" | "analysis" => self.add_buildable(node, &mut entry),
            "exposure" => {
                let own = json!({ "type": "application", "label": null, "maturity": null, "url": null });
                extend(&mut entry, known_keys(written, own));
                entry["owner"] = properties::owner(&written["owner"]);
                add_references(node, &mut entry);
            }
            _ => {
                let mut declared = written.clone();
                extend(&mut declared, entry);
                return declared;
            }
        }
        entry
    }

    fn add_source(&self, node: &Node, entry: &mut Json) {
        let (written, config) = (&node.properties, &entry["config"]);
        let setting = |key: &str| [&config[key], &written[key]].into_iter().find(|value| !value.is_null());
        let source = &written["source"];
        let text = |key: &str| source[key].as_str().unwrap_or_default();
        let quoting = json!({ "database": null, "schema": null, "identifier": null, "column": null });
        let own = json!({
            "database": node.relation.database,
            "schema": node.relation.schema,
            "identifier": node.relation.name,
            "source_name": node.source_name(),
            "source_description": text("description"),
            "loader": text("loader"),
            "quoting": known_keys(&written["quoting"], known_keys(&source["quoting"], quoting)),
            "loaded_at_field": setting("loaded_at_field"),
            "loaded_at_query": setting("loaded_at_query"),
            "freshness": properties::freshness(setting("freshness").unwrap_or(&Json::Null)),
            "external": written.get("external").filter(|external| external.is_object()),
            "columns": properties::columns(node),
            "source_meta": known_keys(&source["config"], known_keys(source, json!({ "meta": {} })))["meta"],
            "relation_name": self.relation_name(node),
        });
        extend(entry, own);
    }

    fn add_buildable(&self, node: &Node, entry: &mut Json) {
        let patch_path = node.properties_path.as_ref().map(|file| format!("{}://{}", node.package(), file.display()));
        let own = json!({
            "database": node.relation.database,
            "schema": node.relation.schema,
            "alias": node.relation.name,
            "relation_name": self.relation_name(node),
            "checksum": self.checksum(node),
            "columns": properties::columns(node),
            "group": self.group_of(node),
            "docs": known_keys(&entry["config"]["docs"], json!({ "show": true, "node_color": null })),
            "patch_path": patch_path,
            "raw_code": raw_code(node),
        });
        extend(entry, own);
        if node.resource_type() == "seed" {
            entry["depends_on"] = json!({ "macros": [] });
            let file = self.target.root.join(&node.path);
            let root = file.ancestors().nth(node.original_path.components().count());
            entry["root_path"] = root.map(|root| root.to_string_lossy()).into();
            return;
        }
        entry["language"] = if is_python(node) { "python" } else { "sql" }.into();
        entry["contract"] = known_keys(&entry["config"]["contract"], json!({ "enforced": false, "alias_types": true }));
        add_references(node, entry);
        if let Body::Generic(test) = &node.body {
            self.add_generic_test(node, test, entry);
        } else if node.resource_type() == "model" {
            let own = json!({
                "access": entry["config"]["access"],
                "constraints": properties::constraints(&node.properties["constraints"], true),
                "time_spine": properties::time_spine(&node.properties["time_spine"]),
                "version": node.version,
                "latest_version": node.latest_version,
                "deprecation_date": node.properties["deprecation_date"].as_str(),
            });
            extend(entry, own);
        }
    }

    /// A column of a model that has a `unique` test of all its rows.
    pub fn unique_column(&self, model: &Node) -> Option<String> {
        model.children.iter().map(|&id| self.node(id)).find_map(|node| match &node.body {
            Body::Generic(test) if test.name == "unique" && node.setting("where").is_none() => test.column.clone(),
            _ => None,
        })
    }

    fn add_generic_test(&self, node: &Node, test: &GenericTest, entry: &mut Json) {
        let written = test.written_arguments().ok().and_then(|arguments| serde_json::to_value(arguments).ok());
        let mut kwargs = written.unwrap_or_else(|| json!({}));
        kwargs["model"] = format!("{{{{ get_where_subquery({}) }}}}", test.subject).into();
        let subject = self.subject(node);
        let file_key = match &test.subject {
            Reference::Source { source, .. } => Some(format!("sources.{source}")),
            Reference::Ref { .. } => subject.map(|subject| format!("{}s.{}", subject.resource_type(), subject.name)),
        };
        let own = json!({
            "column_name": test.column,
            "file_key_name": file_key,
            "attached_node": subject.filter(|subject| subject.resource_type() != "source").map(|subject| &subject.unique_id),
            "test_metadata": { "name": test.name, "kwargs": kwargs, "namespace": test.package },
        });
        extend(entry, own);
    }

    fn checksum(&self, node: &Node) -> Json {
        match &node.body {
            Body::Generic(_) => json!({ "name": "none", "checksum": "" }),
            _ if node.resource_type() == "seed" => {
                match fs::read(self.target.root.join(&node.path)).unwrap_or_default() {
                    bytes if bytes.len() > LARGE_SEED_BYTES => {
                        json!({ "name": "xxh3", "checksum": format!("{:032x}", xxh3_128(&bytes)) })
                    }
                    bytes => sha256(&bytes),
                }
            }
            _ => sha256(node.place.file.text.as_bytes()),
        }
    }
}

fn is_python(node: &Node) -> bool {
    node.path.extension().is_some_and(|extension| extension == "py")
}

fn raw_code(node: &Node) -> String {
    match &node.body {
        Body::Sql(sql) if node.resource_type() == "snapshot" => sql.text().to_owned(),
        Body::Sql(sql) => sql.text().trim().to_owned(),
        Body::Generic(test) => {
            let package = test.package.as_ref().map(|package| format!("{package}.")).unwrap_or_default();
            format!("{{{{ {package}test_{}(**_dbt_generic_test_kwargs) }}}}", test.name)
        }
        _ if is_python(node) => node.place.file.text.trim().to_owned(),
        _ => String::new(),
    }
}

/// The node's file below its resource folder, which is the part of its folders that its `fqn` repeats.
fn path(node: &Node) -> PathBuf {
    if let Body::Generic(test) = &node.body {
        return format!("{}.sql", test.short_name).into();
    }
    let (parts, is_analysis): (Vec<_>, _) = (node.original_path.iter().collect(), node.resource_type() == "analysis");
    let named = node.fqn.get(1 + usize::from(is_analysis)..node.fqn.len().saturating_sub(1)).unwrap_or_default();
    let named: Vec<_> = named.iter().map(OsStr::new).collect();
    let folders = &parts[..parts.len().saturating_sub(1)];
    let is_repeated = |&from: &usize| named.starts_with(&folders[from..]);
    let below: PathBuf = parts[(0..folders.len()).find(is_repeated).unwrap_or(folders.len())..].iter().collect();
    if is_analysis { PathBuf::from("analysis").join(below) } else { below }
}

fn add_references(node: &Node, entry: &mut Json) {
    let (mut refs, mut sources) = (Vec::new(), Vec::new());
    for (reference, _) in &node.links {
        match reference {
            Reference::Ref { package, name, version } => {
                let version =
                    version.as_ref().map(|version| version.parse::<u64>().map_or_else(|_| json!(version), Json::from));
                refs.push(json!({ "name": name, "package": package, "version": version }));
            }
            Reference::Source { source, table } => sources.push(json!([source, table])),
        }
    }
    extend(entry, json!({ "refs": refs, "sources": sources, "metrics": [] }));
}
