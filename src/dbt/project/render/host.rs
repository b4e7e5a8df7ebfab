//! What Jinja learns from the project: relations, `model` and `graph`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::{Input, Rendering, cte_name};
use crate::project::manifest::{MacroGraph, section};
use crate::project::{Body, Node, NodeId, Project, Resource, Target};
use crate::template::{
    Host, Jinja, NodeContext, Phase, Reference, Relation, Session, from_json, set_entry, sql_identifier, utc_value,
};
use crate::{Dialect, Error, RelationName, Result};

pub(crate) type Relations = HashMap<Reference, Result<Relation>>;

/// Sets up the rendering of nodes while their project is being loaded.
pub(crate) struct Renderer<'a> {
    pub jinja: &'a Arc<Jinja>,
    pub dialect: Dialect,
}

impl<'a> Renderer<'a> {
    /// A session that parses a node. A reference that is not among `relations` stands for the node itself, as in dbt.
    pub fn session(&self, node: &'a Node, is_incremental: bool, relations: Relations) -> Session<'a> {
        let context = NodeContext {
            phase: Phase::Parse,
            package: node.package(),
            dialect: self.dialect,
            is_incremental,
            config: Some(&node.config),
            host: Box::new(Loading { node, dialect: self.dialect, relations }),
            warehouse: None,
            overrides: None,
            extra: None,
        };
        Session::new(self.jinja, Some(context))
    }

    /// What each of a linked node's references prints as.
    pub fn relations(&self, node: &Node, nodes: &[Node]) -> Relations {
        node.links.iter().map(|(reference, id)| (reference.clone(), nodes[id.index()].as_input(self.dialect))).collect()
    }

    /// dbt's rules for a relation's three parts, or the project's macros that replace them.
    pub fn relation_name(&self, node: &Node, target: &Target) -> Result<RelationName> {
        let part = |key: &str, default: &dyn Fn(Option<&str>) -> String| {
            let (custom, generator) = (node.text(key)?, format!("generate_{key}_name"));
            let name = if self.jinja.globals.macros.is_own(node.package(), &generator) == Some(true) {
                let session = self.session(node, false, Relations::new());
                let arguments = vec![Value::from(custom), node.to_value()];
                session.call(&generator, arguments, &Value::UNDEFINED, &node.place)?.trim().to_owned()
            } else {
                default(custom.map(str::trim).filter(|name| !name.is_empty()))
            };
            if name.is_empty() {
                return Err(node.config_error(key, format!("`{generator}` gives `{}` an empty name", node.name)));
            }
            Ok(name)
        };
        let fixed =
            |key| Ok::<_, Error>(node.text(key)?.filter(|_| node.resource == Resource::Snapshot).map(str::to_owned));
        let schema =
            || part("schema", &|custom| [&*target.schema].into_iter().chain(custom).collect::<Vec<_>>().join("_"));
        let database = || part("database", &|custom| custom.unwrap_or(&target.database).to_owned());
        Ok(RelationName {
            database: fixed("target_database")?.map_or_else(database, Ok)?,
            schema: fixed("target_schema")?.map_or_else(schema, Ok)?,
            name: part("alias", &|custom| custom.unwrap_or(&node.relation.name).to_owned())?,
        })
    }
}

struct Loading<'a> {
    node: &'a Node,
    dialect: Dialect,
    relations: Relations,
}

impl Host for Loading<'_> {
    fn relation(&self, reference: &Reference) -> Result<Relation> {
        self.relations.get(reference).cloned().unwrap_or_else(|| Ok(self.node.stored(self.dialect)))
    }

    fn this(&self) -> Option<Relation> {
        Some(self.node.stored(self.dialect))
    }

    fn model(&self) -> Option<Value> {
        Some(self.node.to_value())
    }
}

/// A node that is about to run, or else a package's hook or operation.
#[derive(Clone, Copy)]
pub(super) struct Running<'a> {
    pub project: &'a Project,
    pub package: &'a str,
    pub node: Option<&'a Node>,
    pub rendering: &'a Rendering,
    /// Whether the node is an ephemeral model within another node.
    pub is_inlined: bool,
}

impl<'a> Running<'a> {
    pub fn session(self) -> Session<'a> {
        let context = NodeContext {
            phase: Phase::Run,
            package: self.package,
            dialect: self.project.target.dialect,
            is_incremental: self.rendering.is_incremental && !self.is_inlined,
            config: self.node.map(|node| &node.config),
            host: Box::new(self),
            warehouse: self.rendering.warehouse.as_deref(),
            overrides: Some(&self.rendering.overrides),
            extra: Some(&self.rendering.extra),
        };
        Session::new(&self.project.jinja, Some(context))
    }

    /// The node that a reference means.
    pub fn resolve(&self, reference: &Reference) -> Result<NodeId> {
        let Some(node) = self.node else { return self.project.resolve(self.package, reference) };
        if let Some(&(_, id)) = node.links.iter().find(|(linked, _)| linked == reference) {
            return Ok(id);
        }
        // The same node can be named in several ways, and a hook may name its own. No source is ever built.
        let id = self.project.resolve(self.package, reference)?;
        if id == node.id || node.parents.contains(&id) || matches!(reference, Reference::Source { .. }) {
            return Ok(id);
        }
        Err(Error::query(format!("`{reference}` was not reached while the project was parsed"))
            .with_hint(format!("add `-- depends_on: {{{{ {reference} }}}}` at the top of the file")))
    }

    /// A node's relation, or what stands in for it.
    fn input(&self, node: &Node, plain: Result<Relation>) -> Result<Relation> {
        let dialect = self.project.target.dialect;
        match self.rendering.inputs.get(&node.id) {
            Some(Input::Sql(sql)) => Ok(node.stored(dialect).read_by(sql.clone())),
            Some(Input::Relation(other)) => Ok(Relation::stored(other, node.quoting, dialect)),
            Some(Input::Where(condition)) if !self.is_inlined => Ok(plain?.narrowed(&format!("where {condition}"))),
            Some(Input::Empty) => Ok(plain?.narrowed("where false limit 0")),
            Some(Input::Where(_)) | None => plain,
        }
    }
}

impl Host for Running<'_> {
    fn relation(&self, reference: &Reference) -> Result<Relation> {
        let node = self.project.node(self.resolve(reference)?);
        self.input(node, node.as_input(self.project.target.dialect))
    }

    fn this(&self) -> Option<Relation> {
        let node = self.node?;
        let own = node.stored(self.project.target.dialect);
        if self.is_inlined { Some(own) } else { self.input(node, Ok(own)).ok() }
    }

    fn model(&self) -> Option<Value> {
        let model = from_json(&self.project.manifest_entry(self.node?.id));
        let batch = self.rendering.batch.as_ref().map(|batch| {
            let described = from_json(&json!({ "id": batch.id }));
            set_entry(&described, "event_time_start", utc_value(batch.start));
            set_entry(&described, "event_time_end", utc_value(batch.end));
            described
        });
        set_entry(&model, "batch", batch.into());
        Some(model)
    }

    fn graph(&self) -> Option<Value> {
        let parts =
            ["nodes", "sources", "exposures", "unit_tests", "metrics", "semantic_models", "saved_queries", "groups"];
        let mut graph: Json = parts.into_iter().map(|part| (part, json!({}))).collect();
        graph["groups"] = self.project.group_entries();
        let macros = MacroGraph::of(self.project);
        for node in self.project.nodes() {
            let mut entry = self.project.manifest_entry(node.id);
            if let Some(called) = entry.pointer_mut("/depends_on/macros") {
                *called = called_macros(node, &macros).into();
            }
            graph[section(node).unwrap_or(node.resource.section())][&node.unique_id] = entry;
        }
        Some(from_json(&graph))
    }

    fn files_named(&self, name: &RelationName) -> Result<Option<Relation>> {
        let (target, folded) = (&self.project.target, name.folded());
        let builds_there =
            |node: &Node| node.resource.is_refable() && node.relation.database.eq_ignore_ascii_case(&name.database);
        let mut files = self.project.nodes.iter().filter(|node| node.reads_files());
        match files.find(|node| node.relation.name.len() == folded.name.len() && node.relation.folded() == folded) {
            Some(source) => Ok(Some(source.as_input(target.dialect)?.of_kind("table"))),
            None if self.project.nodes.iter().any(builds_there) => Ok(None),
            None => target.external.refuse_attached(&name.database).map(|()| None),
        }
    }
}

/// The ids of the macros that a node calls. Packages tell a built-in test by its macro, which the manifest leaves out.
fn called_macros(node: &Node, macros: &MacroGraph) -> Vec<String> {
    let mut ids = macros.ids(macros.called_by(node));
    if let Body::Generic(test) = &node.body {
        let name = format!(".test_{}", test.name);
        if !ids.iter().any(|id| id.ends_with(&name)) {
            ids.push(format!("macro.dbt{name}"));
        }
    }
    ids
}

impl Node {
    /// The node's relation in the lake.
    pub(super) fn stored(&self, dialect: Dialect) -> Relation {
        Relation::stored(&self.relation, self.quoting, dialect)
    }

    /// The relation that other nodes read this one by.
    fn as_input(&self, dialect: Dialect) -> Result<Relation> {
        let stored = self.stored(dialect);
        match &self.body {
            Body::Files(sql) => sql.clone().map(|sql| stored.read_by(sql)),
            _ if self.is_ephemeral() => {
                Ok(stored.of_kind("cte").read_by(sql_identifier(&cte_name(self), Dialect::Snowflake)))
            }
            _ => Ok(stored),
        }
    }

    /// Jinja's `model`, as far as it is known before the graph is linked.
    fn to_value(&self) -> Value {
        let mut config = self.config.clone();
        let unset = ["database", "schema", "alias"].map(|key| (key, Json::Null));
        for (key, default) in unset.into_iter().chain([("tags", json!([])), ("meta", json!({}))]) {
            config.entry(key).or_insert(default);
        }
        from_json(&json!({
            "name": self.name,
            "unique_id": self.unique_id,
            "resource_type": self.resource_type(),
            "package_name": self.package(),
            "fqn": self.fqn,
            "path": self.original_path.iter().skip(1).collect::<PathBuf>().to_string_lossy(),
            "original_file_path": self.original_path.to_string_lossy(),
            "database": self.relation.database,
            "schema": self.relation.schema,
            "alias": self.relation.name,
            "version": self.version,
            "latest_version": self.latest_version,
            "description": self.description,
            "columns": {},
            "refs": [],
            "sources": [],
            "depends_on": { "macros": [], "nodes": [] },
            "batch": null,
            "tags": self.tags,
            "meta": config["meta"],
            "config": config,
        }))
    }
}
