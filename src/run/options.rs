//! What a run is asked to do.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio_util::sync::CancellationToken;

use super::warnings::Treatment;
use super::{Invocation, WarningRules, Window};
use crate::{Error, Result};
use incx_dbt::project::{Node, NodeId, Project, Selectors, State};

/// Which kinds of node run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    /// Seeds, snapshots, models and tests. A failed test skips what is built from the nodes that it tests.
    #[default]
    Build,
    /// Models.
    Run,
    /// Data tests and unit tests.
    Test,
    /// Seeds.
    Seed,
    /// Snapshots.
    Snapshot,
}

impl Command {
    pub(super) fn covers(self, node: &Node) -> bool {
        let own_command = match node.resource_type() {
            "model" if !node.is_ephemeral() => Self::Run,
            "seed" => Self::Seed,
            "snapshot" => Self::Snapshot,
            "test" | "unit_test" => Self::Test,
            _ => return false,
        };
        (self == Self::Build || self == own_command) && !node.is_blank()
    }
}

/// dbt's flags that choose nodes, under the names that `run_results.json` gives them. The default is every node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Selectors of nodes to include.
    pub select: Vec<String>,
    /// Selectors of nodes to leave out.
    pub exclude: Vec<String>,
    /// A selector in `selectors.yml`, in place of those.
    pub selector: Option<String>,
    /// Which tests come with a node: `eager`, `cautious`, `buildable` or `empty`.
    pub indirect_selection: Option<String>,
    /// The only kinds of node to include.
    pub resource_types: Vec<String>,
    /// Kinds of node to leave out.
    pub exclude_resource_types: Vec<String>,
    /// The folder of an earlier run's artifacts, relative to the project.
    pub state: Option<PathBuf>,
}

/// Reads the nodes that a run does not build from the tables of an earlier run, such as production's.
#[derive(Clone, Debug)]
pub struct Deferral {
    /// The folder of that run's manifest, relative to the project.
    pub state: PathBuf,
    /// Reads its tables even where this target has its own.
    pub favor_state: bool,
}

/// What a run leaves in the target folder.
#[derive(Clone, Debug, Default)]
pub enum Artifacts {
    /// Nothing.
    #[default]
    None,
    /// Each node's SQL, under `compiled/` and `run/`.
    Sql,
    /// That, `manifest.json`, and `run_results.json` with what [`Retry`](super::Retry) needs.
    All(Invocation),
}

/// The choices of one run. The default builds everything.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Which kinds of node run.
    pub command: Command,
    /// Which nodes run.
    pub nodes: Choice,
    /// The unique ids of the nodes that run, in place of [`Self::nodes`].
    pub only: Option<HashSet<String>>,
    /// Rebuilds incremental models, unless their config says otherwise. Jinja sees `ProjectOptions::full_refresh`.
    pub full_refresh: bool,
    /// How many nodes run at once. It defaults to the target's `threads`, or else to 4.
    pub threads: Option<NonZeroUsize>,
    /// Starts no node after one has failed. Those that are running finish.
    pub fail_fast: bool,
    /// Fails a test that would warn, and refuses a project or a selection that has warnings.
    pub warn_error: bool,
    /// The same, warning by warning. The default is the project's `flags`.
    pub warning_rules: Option<WarningRules>,
    /// The event times that microbatch models load, in place of those that are due.
    pub event_time: Option<Window>,
    /// The only batches to load, by the unique id of their microbatch model.
    pub batches: HashMap<String, Vec<Window>>,
    /// Reads no row of any `ref()` or `source()`. Incremental models and snapshots keep the rows that they have.
    pub empty: bool,
    /// Stores the failing rows of each test whose config does not say.
    pub store_failures: bool,
    /// Where the nodes that are not built are read from, if not from this target.
    pub defer: Option<Deferral>,
    /// The lake of those tables, in place of the one that their manifest names.
    pub defer_lake: Option<String>,
    /// Publishes all that the run writes at once, and none of it if anything fails. The default is the target's.
    pub atomic: Option<bool>,
    /// What is left in the target folder.
    pub artifacts: Artifacts,
    /// Cancelling it stops the run. A commit that has begun is finished, so the report says what the lake has.
    pub cancel: CancellationToken,
}

impl RunOptions {
    /// The chosen nodes, of every kind and parents first. The project's warnings and the selectors' go to `warn`.
    pub fn select(&self, project: &Project, warn: &mut dyn FnMut(&Error)) -> Result<Vec<NodeId>> {
        let (nodes, unmatched) = match &self.only {
            Some(ids) => {
                let nodes = project.nodes().iter().filter(|node| ids.contains(&node.unique_id));
                (nodes.map(|node| node.id).collect(), Vec::new())
            }
            None => {
                let choice = &self.nodes;
                let state = choice.state.as_ref().map(|folder| State::at(project, folder));
                let selection = project.selected(&Selectors {
                    select: &choice.select,
                    exclude: &choice.exclude,
                    selector: choice.selector.as_deref(),
                    indirect: choice.indirect_selection.as_deref().map(str::parse).transpose()?,
                    resource_types: &choice.resource_types,
                    exclude_resource_types: &choice.exclude_resource_types,
                    state: state.as_ref(),
                })?;
                (selection.nodes, selection.unmatched)
            }
        };
        for warning in project.warnings().iter().chain(&unmatched) {
            self.weigh(project, warning, warn)?;
        }
        Ok(nodes)
    }

    /// Passes a warning on, drops it or fails with it.
    pub(super) fn weigh(&self, project: &Project, warning: &Error, warn: &mut dyn FnMut(&Error)) -> Result<()> {
        match self.treatment(project, warning.event())? {
            Treatment::Error => return Err(warning.clone()),
            Treatment::Warn => warn(warning),
            Treatment::Silence => {}
        }
        Ok(())
    }

    pub(super) fn treatment(&self, project: &Project, warning: Option<&str>) -> Result<Treatment> {
        let warn_error = self.warn_error || project.flag("warn_error") == true;
        let rules = match (&self.warning_rules, project.flag("warn_error_options")) {
            (Some(rules), _) => rules.clone(),
            (None, Json::Null) => WarningRules::default(),
            (None, written) => written.clone().try_into()?,
        };
        Ok(rules.treatment(warning, warn_error))
    }
}
