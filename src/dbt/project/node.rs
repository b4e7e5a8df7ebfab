//! The things that a project builds, checks and reads.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::NodeKind;
use super::load::generic_test::GenericTest;
use crate::template::{Excerpt, Reference, SourcePlace};
use crate::{Error, RelationName, Result};

/// A node's place in its project's order, which has parents first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub(super) usize);

impl NodeId {
    /// The node's index in [`Project::nodes`](super::Project::nodes).
    pub fn index(self) -> usize {
        self.0
    }
}

/// A model, a seed, a test, a source, or any other resource of dbt's graph.
#[derive(Debug)]
pub struct Node {
    /// The node's position in the project.
    pub id: NodeId,
    /// dbt's id, such as `model.shop.orders`.
    pub unique_id: String,
    /// The name that `ref()` and selectors use. For a source, its table's.
    pub name: String,
    /// The package, the folders and the name, and then any version.
    pub fqn: Vec<String>,
    /// The file that defines the node, relative to the root project.
    pub path: PathBuf,
    /// That file, relative to the node's own package.
    pub original_path: PathBuf,
    /// The node's version, if it is a model that has versions or a unit test of one: a number or a text.
    pub version: Option<Json>,
    /// The version that a `ref()` of its model means by default.
    pub latest_version: Option<Json>,
    /// The node's YAML entry, or null. Jinja is rendered, except in its tests and hooks.
    pub properties: Json,
    /// What the node is, with its validated config.
    pub kind: NodeKind,
    /// The node's name in the lake. Tests and ephemeral models are not stored.
    pub relation: RelationName,
    /// The nodes that this one refers to, in ascending order.
    pub parents: Vec<NodeId>,
    /// The nodes that refer to this one, in ascending order.
    pub children: Vec<NodeId>,
    /// The node's tags.
    pub tags: Vec<String>,
    /// The node's description, with docs blocks filled in.
    pub description: String,
    /// The columns that the node's properties describe.
    pub columns: Vec<Column>,
    /// A hash of the node's text, its config, and the macros and vars that parsing it used.
    pub fingerprint: String,
    /// Whether the node's Jinja asks `is_incremental()`.
    pub calls_is_incremental: bool,
    /// The node's merged config, unknown keys included.
    pub config: Map<String, Json>,
    /// The last value that each config was given, with YAML's Jinja as it is written.
    pub unrendered_config: Map<String, Json>,
    pub(super) resource: Resource,
    pub(super) body: Body,
    pub(super) place: SourcePlace,
    /// The YAML file that describes the node, relative to that file's package.
    pub(super) properties_path: Option<PathBuf>,
    /// Where each config key was last set.
    pub(super) origins: Vec<(String, SourcePlace)>,
    /// Whether the node's Jinja failed before a `config()` call, so that its tags and config may be incomplete.
    pub(super) has_unread_config: bool,
    pub(super) links: Vec<(Reference, NodeId)>,
    pub(super) quoting: Quoting,
}

/// Whether Jinja quotes a relation's database, schema and identifier, where the project has said.
pub(super) type Quoting = [Option<bool>; 3];

/// A column, as properties describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// The column's name.
    pub name: String,
    /// The column's description, with docs blocks filled in.
    pub description: String,
}

/// dbt's resource types, in the order in which nodes that are ready together are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Resource {
    Source,
    Seed,
    Snapshot,
    Model,
    UnitTest,
    Test,
    Analysis,
    Function,
    SemanticModel,
    Metric,
    SavedQuery,
    Exposure,
}

/// Each resource's name, and its section in `dbt_project.yml` and in properties files.
pub(super) const RESOURCES: [(Resource, &str, &str); 12] = [
    (Resource::Source, "source", "sources"),
    (Resource::Seed, "seed", "seeds"),
    (Resource::Snapshot, "snapshot", "snapshots"),
    (Resource::Model, "model", "models"),
    (Resource::UnitTest, "unit_test", "unit_tests"),
    (Resource::Test, "test", "data_tests"),
    (Resource::Analysis, "analysis", "analyses"),
    (Resource::Function, "function", "functions"),
    (Resource::SemanticModel, "semantic_model", "semantic_models"),
    (Resource::Metric, "metric", "metrics"),
    (Resource::SavedQuery, "saved_query", "saved_queries"),
    (Resource::Exposure, "exposure", "exposures"),
];

impl Resource {
    pub fn name(self) -> &'static str {
        RESOURCES[self as usize].1
    }

    pub fn section(self) -> &'static str {
        RESOURCES[self as usize].2
    }

    pub fn is_test(self) -> bool {
        matches!(self, Self::Test | Self::UnitTest)
    }

    /// Whether `ref()` can name a resource of this type.
    pub fn is_refable(self) -> bool {
        matches!(self, Self::Seed | Self::Snapshot | Self::Model)
    }
}

/// Where a node's SQL comes from.
#[derive(Debug)]
pub(super) enum Body {
    /// The node has no SQL.
    Nothing,
    Sql(Excerpt),
    Generic(Arc<GenericTest>),
    /// A source that is files: the SQL that reads them.
    Files(Result<String>),
}

impl Node {
    /// dbt's word for the node's kind, such as `model`, `unit_test` or `exposure`.
    pub fn resource_type(&self) -> &str {
        self.resource.name()
    }

    /// The package that defines the node, which may be the root project.
    pub fn package(&self) -> &str {
        &self.fqn[0]
    }

    /// A selector that names the node.
    pub fn selector(&self) -> String {
        use Resource::*;
        let named = |name: &str| format!("{}:{}.{name}", self.resource.name(), self.package());
        match self.resource {
            Source => named(&self.listed_name()),
            UnitTest | SemanticModel | Metric | SavedQuery | Exposure => named(&self.versioned_name()),
            Seed | Snapshot | Model | Test | Analysis | Function => self.fqn.join("."),
        }
    }

    /// The node's name in a listing: `source.table` for a source, and `model.v2` for a model with versions.
    pub fn listed_name(&self) -> String {
        match (self.resource, &self.version) {
            (Resource::Source, _) | (Resource::Model, Some(_)) => self.fqn[self.fqn.len() - 2..].join("."),
            _ => self.name.clone(),
        }
    }

    /// The node's name and any version, as in `orders_v2`.
    pub(super) fn versioned_name(&self) -> String {
        match &self.version {
            Some(version) => format!("{}_v{}", self.name, spelled(version)),
            None => self.name.clone(),
        }
    }

    /// Whether the node's file is blank. dbt lists such a node, but does not run it.
    pub fn is_blank(&self) -> bool {
        matches!(&self.body, Body::Sql(sql) if sql.text().trim().is_empty())
    }

    /// Where the node's SQL goes under `target/compiled/<package>/`.
    pub fn compiled_path(&self) -> PathBuf {
        // A model folder outside the project must not lead outside the target folder.
        let path: PathBuf =
            self.original_path.components().filter(|part| matches!(part, std::path::Component::Normal(_))).collect();
        match &self.body {
            Body::Generic(test) => path.join(format!("{}.sql", test.short_name.replace(['/', '\\'], "_"))),
            _ => path,
        }
    }

    /// Where the node's SQL goes in the target folder, under `compiled` or `run`.
    #[doc(hidden)]
    pub fn sql_file(&self, folder: &str) -> PathBuf {
        Path::new(folder).join(self.package()).join(self.compiled_path())
    }

    /// For a source's table, the name of the source.
    pub fn source_name(&self) -> &str {
        self.fqn.iter().rev().nth(1).map_or("", String::as_str)
    }

    /// Whether the node is a source with an `external_location`.
    #[doc(hidden)]
    pub fn reads_files(&self) -> bool {
        matches!(self.body, Body::Files(_))
    }

    /// Whether the node is a model that its readers inline.
    pub fn is_ephemeral(&self) -> bool {
        self.resource == Resource::Model && self.setting("materialized").is_some_and(|kind| kind == "ephemeral")
    }
}

/// A scalar as text, with no quotes.
pub(crate) fn spelled(scalar: &Json) -> String {
    scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned)
}

/// The items of a list. Anything else has none.
pub(super) fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// A node that is still being loaded: it has no id, edges or validated config yet.
#[derive(Debug)]
pub(super) struct Draft {
    pub node: Node,
    pub enabled: bool,
    pub references: Vec<Reference>,
    /// Calls of `ref()` and `source()` in the node's YAML, without braces.
    pub calls: Vec<String>,
    /// The parents that no `ref()` can name, such as metrics.
    pub needs: Vec<Need>,
    /// The texts of the macros and vars that shape the node's SQL.
    pub shaped_by: String,
    /// Why the node cannot run. Its references are then only as good as could be found out.
    pub problem: Option<Error>,
}

/// A parent in dbt's semantic layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Need {
    Metric(String),
    /// The semantic model that has this measure.
    Measure(String),
}

impl Draft {
    /// Records why the node cannot run, unless a reason is already known.
    pub fn refuse(&mut self, problem: Error) {
        self.problem.get_or_insert(problem);
    }
}
