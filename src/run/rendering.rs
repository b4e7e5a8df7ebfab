//! What a run's options mean for Jinja: `--empty`, `--defer`, and the names that describe the run.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value as Json, json};

use super::warehouse::Blocking;
use super::{Deferral, RunOptions, Runner};
use crate::Result;
use crate::statement::Connection;
use incx_dbt::project::{Input, NodeId, Rendering, State};
use incx_storage::format::RelationName;

/// How many tables are looked for at once.
const LOOKUPS: usize = 32;

impl Runner {
    /// This runner as it must be to compile or show nodes under `options`: with `--defer` worked out.
    pub async fn for_reading(&self, nodes: Option<&[NodeId]>, options: &RunOptions, command: &str) -> Result<Self> {
        let mut arguments = super::invocation::arguments(options, None);
        arguments["which"] = command.into();
        self.prepared(options, &[], nodes, arguments).await
    }

    /// This runner for one call, which builds `built` and renders `readers`, or else a text that may read any node.
    pub(super) async fn prepared(
        &self,
        options: &RunOptions,
        built: &[NodeId],
        readers: Option<&[NodeId]>,
        arguments: Json,
    ) -> Result<Self> {
        let (mut runner, project, mut names) = (self.clone(), self.project(), Map::new());
        (runner.cancel, runner.engine.pins) = (options.cancel.clone(), Some(Arc::default()));
        if let Some(deferral) = &options.defer {
            let read = match readers {
                Some(readers) => self.read_by(readers.iter().copied()),
                None => project.nodes().iter().map(|node| node.id).collect(),
            };
            let unbuilt = read.into_iter().filter(|id| built.binary_search(id).is_err()).collect();
            runner.deferred = Arc::new(self.stand_ins(deferral, options.defer_lake.as_deref(), unbuilt).await?);
        }
        names.insert("flags".to_owned(), json!({ "WHICH": arguments["which"] }));
        names.insert("invocation_args_dict".to_owned(), arguments);
        // Every node gets a copy of this list, which is as long as the run.
        if project.mentions("selected_resources") {
            let ids = readers.unwrap_or_default().iter().map(|&id| project.node(id).unique_id.as_str());
            names.insert("selected_resources".to_owned(), ids.collect());
        }
        runner.names = Arc::new(names);
        Ok(runner)
    }

    /// The earlier run's table for each of these nodes that is to be read from there.
    async fn stand_ins(
        &self,
        deferral: &Deferral,
        lake: Option<&str>,
        nodes: Vec<NodeId>,
    ) -> Result<HashMap<NodeId, RelationName>> {
        let state = State::at(self.project(), &deferral.state);
        let (relations, recorded, engine) = (state.relations(self.project(), &nodes)?, &state.lake()?, &self.engine);
        let exists = |name: &RelationName| {
            let name = name.clone();
            async move { engine.relation_kind(&name).await.map(|kind| kind.is_some()) }
        };
        let mut lookups = Vec::new();
        for (id, other) in relations {
            lookups.push(async move {
                let own = &self.project().node(id).relation;
                if !deferral.favor_state && exists(own).await? {
                    return Ok(None);
                }
                let Some(location) = lake.or(recorded.as_deref()) else { return Ok(Some((id, other))) };
                let there = engine.name_in(location, &other)?;
                // This lake may be a copy of the one that the manifest names, or that one may have been moved here.
                let is_here = lake.is_none()
                    && (!there.is_foreign()
                        || (own.folded() != other.folded() && exists(&other).await?)
                        || !exists(&there).await?);
                Ok(Some((id, if is_here { other } else { there })))
            });
        }
        let found: Result<Vec<_>> = stream::iter(lookups).buffer_unordered(LOOKUPS).try_collect().await;
        Ok(found?.into_iter().flatten().collect())
    }

    /// A new connection, whose bare names mean what they would in dbt.
    pub(super) fn connection(&self) -> Connection {
        Connection::new(&self.engine, &self.scope()).cancelled_by(&self.cancel)
    }

    /// The circumstances in which a node is rendered.
    pub(super) fn rendering(&self, id: NodeId, options: &RunOptions) -> Rendering {
        Rendering { inputs: self.inputs(id, options), ..self.text_rendering(options, &self.connection()) }
    }

    /// What stands in for the nodes that a node reads, under `--defer` and `--empty`.
    pub(super) fn inputs(&self, id: NodeId, options: &RunOptions) -> HashMap<NodeId, Input> {
        let input = |parent: NodeId| match (self.deferred.get(&parent), options.empty) {
            (Some(other), true) => Some(Input::Sql(format!("(select * from {} where false limit 0)", other.quoted()))),
            (Some(other), false) => Some(Input::Relation(other.clone())),
            (None, is_empty) => is_empty.then_some(Input::Empty),
        };
        self.read_by([id]).into_iter().filter_map(|parent| Some((parent, input(parent)?))).collect()
    }

    /// The circumstances of a text that is no node's.
    /// It reads whole tables even under `--empty`, since it may write to them.
    pub(super) fn text_rendering(&self, options: &RunOptions, connection: &Connection) -> Rendering {
        let inputs = self.deferred.iter().map(|(&id, other)| (id, Input::Relation(other.clone()))).collect();
        let mut extra = (*self.names).clone();
        let RunOptions { empty, full_refresh, store_failures, fail_fast, warn_error, .. } = options;
        let flags = extra.entry("flags").or_insert_with(|| json!({}));
        for (name, value) in [
            ("EMPTY", empty),
            ("FULL_REFRESH", full_refresh),
            ("STORE_FAILURES", store_failures),
            ("FAIL_FAST", fail_fast),
            ("WARN_ERROR", warn_error),
        ] {
            flags[name] = json!(value);
        }
        Rendering { inputs, extra, warehouse: Some(Arc::new(Blocking(connection.clone()))), ..Rendering::default() }
    }

    /// Narrows what a parent gives to the rows that meet a condition, wherever it is read from.
    pub(super) fn restrict(&self, rendering: &mut Rendering, parent: NodeId, condition: String) {
        let narrowed = match rendering.inputs.get(&parent) {
            None | Some(Input::Where(_)) => Input::Where(condition),
            Some(Input::Relation(other)) => Input::Sql(format!("(select * from {} where {condition})", other.quoted())),
            Some(Input::Empty | Input::Sql(_)) => return,
        };
        rendering.inputs.insert(parent, narrowed);
    }

    /// The nodes that these refer to, themselves or through ephemeral models. A unit test needs its model's too.
    pub(super) fn read_by(&self, readers: impl IntoIterator<Item = NodeId>) -> BTreeSet<NodeId> {
        let (project, mut found) = (self.project(), BTreeSet::new());
        let mut pending: Vec<_> = readers.into_iter().collect();
        while let Some(reader) = pending.pop().map(|id| project.node(id)) {
            for &parent in &reader.parents {
                let is_inlined = project.node(parent).is_ephemeral() && !found.contains(&parent);
                found.insert(parent);
                if is_inlined || reader.resource_type() == "unit_test" {
                    pending.push(parent);
                }
            }
        }
        found
    }
}
