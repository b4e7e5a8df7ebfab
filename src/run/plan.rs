//! A dry run of a build. Each node is planned on the lake as it is, and one that waits for another says so.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chrono::Utc;
use itertools::Itertools;

use super::task::Task;
use super::{RunOptions, Runner};
use crate::build::Forecast;
use crate::commit::Action;
use crate::engine::Progress;
use crate::{Error, Result};
use incx_dbt::project::{Materialization, Node, NodeId, NodeKind};

/// What a build would do with one model, seed or snapshot.
#[derive(Clone, Debug)]
pub struct NodePlan {
    /// The node.
    pub node: NodeId,
    /// What it would do, or why it would fail.
    pub forecast: Result<Forecast>,
    /// The selected nodes that it reads, and that the build may change first. The figures are from before that.
    pub waits_for: Vec<NodeId>,
}

impl Runner {
    /// Plans the selected models, seeds and snapshots, parents first. Nothing is written, and no hook runs.
    pub async fn plan(&self, options: &RunOptions, warn: &mut (dyn FnMut(&Error) + Send)) -> Result<Vec<NodePlan>> {
        let mut selected = options.select(self.project(), warn)?;
        selected.retain(|&id| is_stored(self.project().node(id)));
        let arguments = super::invocation::arguments(options, None);
        let runner = self.prepared(options, &selected, Some(&selected), arguments).await?;
        let (shared, mut changing, mut plans) = (Arc::new(options.clone()), HashMap::new(), Vec::new());
        for id in selected {
            let node = self.project().node(id);
            let inputs = self.inputs_of(node);
            let waits_for = inputs.iter().copied().filter(|input| changing.get(input) == Some(&true)).collect_vec();
            let mut forecast = runner.forecast(id, &shared).await;
            if !waits_for.is_empty() && node.kind.error().is_none() {
                forecast = Ok(runner.after(node, &waits_for, forecast, options).await?);
            }
            changing.insert(id, forecast.as_ref().is_ok_and(|forecast| forecast.may_change));
            plans.push(NodePlan { node: id, forecast, waits_for });
        }
        Ok(plans)
    }

    pub(super) async fn forecast(&self, id: NodeId, options: &Arc<RunOptions>) -> Result<Forecast> {
        Task::new(self.clone(), id, options.clone(), Utc::now(), Progress::default()).dry_run().await
    }

    /// The nodes that a node reads, itself or through views and ephemeral models.
    fn inputs_of(&self, node: &Node) -> BTreeSet<NodeId> {
        let (mut pending, mut found) = (node.parents.clone(), BTreeSet::new());
        while let Some(parent) = pending.pop().map(|id| self.project().node(id)) {
            if found.insert(parent.id) && is_inlined(parent) {
                pending.extend(&parent.parents);
            }
        }
        found
    }

    /// Whether a `table`'s last build prepared for maintaining it, on inputs that were large enough for that.
    async fn is_kept_up(&self, node: &Node) -> Result<bool> {
        let table = self.engine.lake.snapshot(&node.relation).await?;
        Ok(table.as_ref().map(|table| &table.state.origin).is_some_and(|origin| {
            let is_prepared = origin.computed.as_ref().is_some_and(|computed| computed.shape.is_some());
            is_prepared && (origin.costs.is_some() || !self.engine.resources.tuning.cost_choice)
        }))
    }

    /// What a forecast becomes, given that the build changes some inputs first. An error may be only for want of that.
    async fn after(
        &self,
        node: &Node,
        inputs: &[NodeId],
        now: Result<Forecast>,
        options: &RunOptions,
    ) -> Result<Forecast> {
        let names =
            |ids: &[NodeId]| ids.iter().map(|&id| format!("`{}`", self.project().node(id).listed_name())).join(", ");
        let (exists, is_refreshed) = (self.real_table(node).await?, self.is_refreshed(node.id, options)?);
        let action = match &node.kind {
            NodeKind::Model(Ok(Materialization::View)) => Action::View,
            NodeKind::Model(Ok(Materialization::Maintained(_))) if exists && !is_refreshed => Action::Maintained,
            NodeKind::Model(Ok(Materialization::Maintained(_))) => Action::Rebuilt,
            NodeKind::Model(Ok(Materialization::Incremental(_))) if exists && !is_refreshed => Action::Incremental,
            NodeKind::Model(Ok(Materialization::Table(_))) if !is_refreshed && self.is_kept_up(node).await? => {
                Action::Maintained
            }
            NodeKind::Snapshot(_) if exists => Action::Incremental,
            _ => Action::Full,
        };
        let error = match now {
            Ok(now) if now.action == Action::Current => {
                return Ok(Forecast::new(action, format!("it is current, but {} may change first", names(inputs))));
            }
            Ok(now) => return Ok(Forecast { may_change: now.may_change || action != Action::View, ..now }),
            Err(error) => error,
        };
        let mut unbuilt = Vec::new();
        for &input in inputs {
            if self.engine.relation_kind(&self.project().node(input).relation).await?.is_none() {
                unbuilt.push(input);
            }
        }
        let reason = match unbuilt.len() {
            0 => format!("it cannot be planned before {} changes: {}", names(inputs), error.message()),
            1 => format!("{} is not built yet", names(&unbuilt)),
            _ => format!("{} are not built yet", names(&unbuilt)),
        };
        Ok(Forecast::new(action, reason))
    }
}

fn is_stored(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Model(_) | NodeKind::Seed(_) | NodeKind::Snapshot(_)) && !node.is_ephemeral()
}

/// Whether a node's readers run its query, since it is a view or an ephemeral model.
pub(super) fn is_inlined(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Model(Ok(Materialization::View | Materialization::Ephemeral)))
}
