//! A dbt project's files, as validated nodes.
//!
//! Loading fails for what leaves the graph in doubt, such as bad YAML, an unknown `ref` or a cycle. A fault that
//! concerns one node, or a feature that incx lacks, is kept in that node and fails it only when it is selected.
//!
//! `load` builds a [`Project`] from `files` for a `target`, and validates each node's `config`. After that, `render`
//! gives a node's SQL, `select` picks nodes, `manifest` writes dbt's artifacts and `state` reads earlier ones.

mod config;
mod files;
mod load;
mod manifest;
mod names;
mod node;
mod render;
mod select;
mod state;
mod target;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;

pub use config::*;
pub(crate) use files::dependencies::{Dependencies, LOCK_FILE, Listed};
pub use files::project_file::ProjectOptions;
pub use files::workspace::{Cleaned, Workspace};
pub use manifest::{Manifest, Secrets, invocation_id, read_artifact, timestamp};
pub(crate) use node::spelled;
pub use node::{Column, Node, NodeId};
pub use render::{BatchWindow, Input, Rendered, Rendering, TextOf};
pub use select::{Indirect, Selection, Selectors};
pub use state::State;
pub use target::{Attachment, AttachmentKind, Target};

use self::files::yaml::Yaml;
use self::names::Names;
use self::node::{Body, Draft, Resource, items};
use self::select::NamedSelector;
use crate::Error;
use crate::template::Jinja;

/// A loaded project.
#[derive(Debug)]
pub struct Project {
    target: Target,
    target_path: PathBuf,
    nodes: Vec<Node>,
    jinja: Arc<Jinja>,
    warnings: Vec<Error>,
    disabled: Vec<Node>,
    names: Names,
    groups: Vec<Json>,
    /// The `on-run-start` and `on-run-end` hooks, indexed by [`HookTime`].
    hooks: [Vec<ProjectHook>; 2],
    selectors: Vec<NamedSelector>,
}

impl Project {
    /// The `name` in `dbt_project.yml`.
    pub fn name(&self) -> &str {
        &self.jinja.globals.project_name
    }

    /// Where and how the project is built.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The folder for compiled SQL and artifacts.
    pub fn target_path(&self) -> &Path {
        &self.target_path
    }

    /// What looks like a mistake, but does not stop the project from loading.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// The hooks of the installed packages, in order of name, and then the root project's.
    pub fn hooks(&self, time: HookTime) -> &[ProjectHook] {
        &self.hooks[time as usize]
    }

    /// The nodes that are disabled, with the tests and exposures of such nodes. They have no ids or edges.
    pub fn disabled(&self) -> &[Node] {
        &self.disabled
    }

    /// The exposures among [`Self::nodes`].
    pub fn exposures(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.resource == Resource::Exposure)
    }

    /// The YAML entry of each group, with its `package_name` and `original_file_path`.
    pub fn groups(&self) -> &[Json] {
        &self.groups
    }

    /// The enabled nodes, parents first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// One of [`Self::nodes`].
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
