//! `--empty` gives a model no rows to read. To a snapshot that looks as if all were deleted, and a count of them would
//! be merged over the true one. So a table whose rows a later run could not bring back is only checked, and no
//! later run stores rows that it computed from what `--empty` left.

use std::collections::HashSet;
use std::time::Instant;

use super::plan::is_inlined;
use super::{NodeResult, Outcome, RunOptions, Runner};
use crate::build::EMPTY_FINGERPRINT;
use crate::engine::RelationKind;
use crate::{Error, Result};
use incx_dbt::project::{Materialization, Node, NodeId, NodeKind};

impl Runner {
    /// The result of a node that must not be built, because of this run's `--empty` or an earlier one's. The run
    /// builds the `selected` nodes.
    pub(super) async fn keep_rows(&self, id: NodeId, selected: &[NodeId], options: &RunOptions) -> Option<NodeResult> {
        let (started, mut result) = (Instant::now(), NodeResult::new(id, Outcome::Kept));
        let node = self.project().node(id);
        let checked = if options.empty {
            match self.has_history(node, options).await {
                Ok(false) => return None,
                Ok(true) => self.check(options, &mut result).await,
                Err(error) => Err(error),
            }
        } else if stores_query(node) {
            Err(self.check_inputs(node, selected).await.err()?)
        } else {
            return None;
        };
        if let Err(error) = checked {
            result.outcome = Outcome::Error(self.project().locate(id, error));
        }
        Some(NodeResult { elapsed: started.elapsed(), ..result })
    }

    /// Fails if a node reads a table or a view that is as `--empty` left it. Those that are `built` first are not.
    pub(super) async fn check_inputs(&self, reader: &Node, built: &[NodeId]) -> Result<()> {
        let (mut pending, mut seen) = (reader.parents.clone(), HashSet::new());
        while let Some(id) = pending.pop() {
            let node = self.project().node(id);
            if !seen.insert(id) || node.reads_files() || matches!(node.kind, NodeKind::Declared) {
                continue;
            }
            // Its children run even when it fails, and leaves its table as it was.
            let may_stay = node.config.get("on_error").is_some_and(|rule| rule == "continue");
            let mut is_query = is_inlined(node);
            if !node.is_ephemeral() && (may_stay || built.binary_search(&id).is_err()) {
                let deferred = self.deferred.get(&id);
                let Some(stored) = self.engine.lake.snapshot(deferred.unwrap_or(&node.relation)).await? else {
                    continue;
                };
                if stored.state.origin.fingerprint == EMPTY_FINGERPRINT {
                    let message =
                        format!("`{}` was last built with `--empty`, so its rows would seem deleted", node.name);
                    let hint = match node.kind {
                        NodeKind::Source => format!("build `{}` again without `--empty`", node.relation),
                        _ => format!("run `incx build --select +{}`", reader.name),
                    };
                    return Err(Error::data(message).with_hint(hint));
                }
                is_query = deferred.is_none() && RelationKind::of(&stored) == RelationKind::View;
            }
            if is_query {
                pending.extend(&node.parents);
            }
        }
        Ok(())
    }

    async fn has_history(&self, node: &Node, options: &RunOptions) -> Result<bool> {
        let keeps_rows = match &node.kind {
            NodeKind::Model(Ok(Materialization::Incremental(_))) => {
                !(options.full_refresh && self.is_refreshed(node.id, options)?)
            }
            kind => matches!(kind, NodeKind::Snapshot(_)),
        };
        Ok(keeps_rows && self.real_table(node).await?)
    }

    /// Whether a node has a table that `--empty` did not make.
    pub(super) async fn real_table(&self, node: &Node) -> Result<bool> {
        let table = self.engine.lake.snapshot(&node.relation).await?;
        Ok(table.is_some_and(|table| {
            RelationKind::of(&table) == RelationKind::Table && table.state.origin.fingerprint != EMPTY_FINGERPRINT
        }))
    }

    /// Renders and plans the node's query.
    async fn check(&self, options: &RunOptions, result: &mut NodeResult) -> Result<()> {
        let rendered = self.render_now(result.node, options).await;
        let Some(rendered) = rendered.inspect_err(|error| result.logs = error.logs().to_vec())? else { return Ok(()) };
        (result.logs, result.compiled) = (rendered.logs.clone(), Some(rendered.compiled()));
        self.connection().columns(&rendered.query).await.map(drop).map_err(|error| rendered.locate(error))
    }
}

/// Whether a node's table holds rows of its query.
fn stores_query(node: &Node) -> bool {
    use Materialization::{Incremental, Maintained, Table};
    matches!(node.kind, NodeKind::Snapshot(Ok(_)) | NodeKind::Model(Ok(Table(_) | Maintained(_) | Incremental(_))))
}
