//! What a run tells its caller, as it goes and when it ends.

use std::time::Duration;

use super::Window;
use crate::commit::Built;
use crate::engine::Progress;
use crate::scan::FileCounts;
use crate::{Error, Result};
use incx_dbt::project::{Node, NodeId, Verdict};

/// Hears of each step of a run.
pub type Listener<'a> = &'a mut (dyn FnMut(Event<'_>) + Send);

/// A step of a run.
#[non_exhaustive]
pub enum Event<'a> {
    /// Something is odd in the project or the selection, and the run goes on.
    Warning(&'a Error),
    /// The nodes are chosen, and each will have one [`Event::Finished`]. It comes again if an atomic run starts again.
    Selected {
        /// How many there are.
        nodes: usize,
    },
    /// A node began.
    Started {
        /// The node.
        node: &'a Node,
        /// Counters that can be polled until it finishes.
        progress: &'a Progress,
    },
    /// A node ended, or was skipped.
    Finished {
        /// The node.
        node: &'a Node,
        /// What came of it.
        result: &'a NodeResult,
    },
    /// A hook of the project's, or a macro that was called by name, ended or was skipped.
    Operation(&'a OperationResult),
}

/// What came of a node.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// A model or a seed is in the lake.
    Built(Built),
    /// Some batches of a microbatch model are in the lake, and others failed.
    PartlyBuilt {
        /// What the stored batches did.
        built: Built,
        /// Why the first of the others failed.
        error: Error,
    },
    /// Under `--empty`, a query was checked, and its table keeps its rows.
    Kept,
    /// A test ran.
    Tested {
        /// What its config makes of the count.
        verdict: Verdict,
        /// How many rows its query gave.
        failures: u64,
        /// More to say, such as a unit test's differences or where failures are stored.
        detail: Option<String>,
        /// The files that it read, of those that its inputs have. `None` if it had passed on the same inputs before.
        files: Option<FileCounts>,
    },
    /// The node could not run to its end, and changed nothing.
    Error(Error),
    /// The node did not start.
    Skipped {
        /// The node whose failure stopped it, unless an `on-run-start` hook did.
        because_of: Option<NodeId>,
    },
    /// The run was cancelled before the node started, or while it ran.
    Cancelled,
}

impl Outcome {
    /// Whether the node stops its descendants. A warning does not.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::Built(_) | Self::Kept | Self::Tested { verdict: Verdict::Pass | Verdict::Warn, .. })
    }
}

/// One selected node's part in a run.
#[derive(Clone, Debug)]
pub struct NodeResult {
    /// The node.
    pub node: NodeId,
    /// What came of it.
    pub outcome: Outcome,
    /// What its Jinja printed.
    pub logs: Vec<String>,
    /// How long it ran.
    pub elapsed: Duration,
    /// Its SQL, if that could be rendered.
    pub compiled: Option<String>,
    /// The batches of a microbatch model.
    pub batches: Option<BatchResults>,
}

impl NodeResult {
    /// The result of a node that has done no work.
    pub(super) fn new(node: NodeId, outcome: Outcome) -> Self {
        Self { node, outcome, logs: Vec::new(), elapsed: Duration::ZERO, compiled: None, batches: None }
    }
}

/// What came of a hook of the project's, or of a macro that was called by name.
#[derive(Clone, Debug)]
pub struct OperationResult {
    /// dbt's id for it.
    pub unique_id: String,
    /// The hook's name, such as `shop-on-run-end-0`, or the macro's.
    pub name: String,
    /// How it ended. A hook has no outcome if one before it failed, or the run was cancelled.
    pub outcome: Option<Result<()>>,
    /// What its Jinja printed, and its statements' notices.
    pub logs: Vec<String>,
    /// A hook's SQL, if that could be rendered.
    pub compiled: Option<String>,
    /// How long it ran.
    pub elapsed: Duration,
}

impl OperationResult {
    /// The result of work that has not run.
    pub(super) fn new(unique_id: String, name: String) -> Self {
        Self { unique_id, name, outcome: None, logs: Vec::new(), compiled: None, elapsed: Duration::ZERO }
    }
}

/// What came of a microbatch model's batches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchResults {
    /// Those that are stored.
    pub successful: Vec<Window>,
    /// Those that failed, or did not start.
    pub failed: Vec<Window>,
}

/// The results of a run.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// One for each selected node, in the order that they finished.
    pub results: Vec<NodeResult>,
    /// One for each hook of the project's, in order, or one for the macro that was called.
    pub operations: Vec<OperationResult>,
    /// What became of an atomic run's writes.
    pub publication: Option<Publication>,
}

/// How an atomic run ended.
#[derive(Clone, Debug)]
pub enum Publication {
    /// All that it wrote is in the lake.
    Published,
    /// Something failed, so none of it is. [`Engine::with_held_back`](crate::Engine::with_held_back) reads it.
    HeldBack {
        /// The tables and views that it would have changed.
        relations: usize,
    },
    /// Publishing failed, or holding back did.
    Failed(Error),
}

impl Report {
    pub(super) fn is_published(&self) -> bool {
        matches!(self.publication, None | Some(Publication::Published))
    }

    /// Whether every node was built or passed, warnings included, and every hook ran.
    pub fn succeeded(&self) -> bool {
        self.is_published()
            && !self.results.iter().any(|result| result.outcome.is_failure())
            && self.operations.iter().all(|result| matches!(result.outcome, Some(Ok(()))))
    }
}
