//! What a run tells its caller, as it goes and when it ends.

use std::time::Duration;

use crate::Error;
use crate::materialize::Built;
use crate::project::{Node, NodeId, Verdict};
use crate::sql::Progress;

/// A step of a run.
#[non_exhaustive]
pub enum Event<'a> {
    /// Something is odd in the project or the selection, and the run goes on.
    Warning(&'a Error),
    /// The nodes are chosen, and each will have one [`Event::Finished`].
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
}

/// What came of a node.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// A model or a seed is in the lake.
    Built(Built),
    /// A test ran.
    Tested {
        /// What its config makes of the count.
        verdict: Verdict,
        /// How many rows its query gave.
        failures: u64,
    },
    /// The node could not run to its end, and changed nothing.
    Error(Error),
    /// The node did not start.
    Skipped {
        /// The node whose failure stopped it.
        because_of: NodeId,
    },
}

impl Outcome {
    /// Whether the node stops its descendants. A warning does not.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Error(_) | Self::Skipped { .. } | Self::Tested { verdict: Verdict::Fail, .. })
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
}

/// The results of a run.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// One for each selected node, in the order that they finished.
    pub results: Vec<NodeResult>,
}

impl Report {
    /// Whether every node was built or passed, warnings included.
    pub fn succeeded(&self) -> bool {
        !self.results.iter().any(|result| result.outcome.is_failure())
    }
}
