//! Drives a run: its hooks, and a schedule with a task for each running node.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use chrono::Utc;
use futures::future::OptionFuture;
use serde_json::{Map, Value as Json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::artifacts::Recorder;
use super::invocation::arguments;
use super::schedule::{Schedule, Turn, Vertex};
use super::task::Task;
use super::warnings::Treatment;
use super::{Command, Event, Listener, NodeResult, Outcome, Report, RunOptions};
use crate::engine::{Engine, Progress, Scope, Session};
use crate::{Error, ErrorKind, Result};
use incx_dbt::project::{HookTime, Node, NodeId, Project, Target};
use incx_storage::format::RelationName;

const DEFAULT_THREADS: usize = 4;

/// A project and the lake that it is built on. Jinja that asks about the lake needs a multi-threaded runtime.
#[derive(Clone)]
pub struct Runner {
    project: Arc<Project>,
    pub(super) engine: Engine,
    /// The tables that stand in for nodes under `--defer`.
    pub(super) deferred: Arc<HashMap<NodeId, RelationName>>,
    /// What Jinja is told of the run.
    pub(super) names: Arc<Map<String, Json>>,
    pub(super) cancel: CancellationToken,
}

impl Runner {
    /// Pairs a project with a lake.
    pub fn new(project: Project, engine: Engine) -> Self {
        let (deferred, names, cancel) = Default::default();
        let engine = engine.attach(project.target().attachments());
        Self { project: Arc::new(project), engine, deferred, names, cancel }
    }

    /// The project, for looking up the nodes that results name.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// What names mean in the project's own SQL.
    pub(super) fn scope(&self) -> Scope {
        let target = self.project.target();
        Scope { namespace: Some((target.database.clone(), target.session_schema().to_owned())), ..target.into() }
    }

    pub(super) fn session(&self) -> Session {
        Session::new(&self.engine, &self.scope(), Progress::default())
    }

    /// Runs the selected nodes, each after its parents and independent ones at once, between the project's hooks.
    ///
    /// An error means that nothing ran. A node's failure is in the report.
    pub async fn run(&self, options: &RunOptions, on_event: Listener<'_>) -> Result<Report> {
        let selected = self.select(options, on_event)?;
        let called = arguments(&RunOptions { atomic: Some(self.is_atomic(options)), ..options.clone() }, None);
        let runner = self.prepared(options, &selected, Some(&selected), called.clone()).await?;
        let warn_error = options.treatment(&self.project, Some("LogTestResult"))? == Treatment::Error;
        let options = RunOptions { warn_error, ..options.clone() };
        on_event(Event::Selected { nodes: selected.len() });
        let mut recorder = Recorder::start(self, &options, on_event);
        match self.is_atomic(&options) {
            _ if selected.is_empty() => {}
            true => runner.run_atomically(&selected, &options, &mut recorder).await,
            false => runner.run_with_hooks(&selected, &options, &mut recorder).await?,
        }
        let (results, is_published) = (std::mem::take(&mut recorder.report.results), recorder.report.is_published());
        // What `--empty` builds says nothing of a real run.
        let recorded = (!options.empty && !selected.is_empty()).then(|| self.record(&results, is_published));
        let (report, _) = futures::join!(recorder.finish(called), OptionFuture::from(recorded));
        Ok(Report { results, ..report })
    }

    pub(super) async fn run_with_hooks(
        &self,
        selected: &[NodeId],
        options: &RunOptions,
        to: &mut Recorder<'_>,
    ) -> Result<()> {
        self.run_hooks(HookTime::Start, options, &[], &mut |result| to.operation(result)).await;
        if to.report.succeeded() || options.cancel.is_cancelled() {
            self.run_nodes(selected, &Arc::new(options.clone()), to).await?;
        } else {
            selected.iter().for_each(|&id| to.node(NodeResult::new(id, Outcome::Skipped { because_of: None })));
        }
        let results = std::mem::take(&mut to.report.results);
        self.run_hooks(HookTime::End, options, &results, &mut |result| to.operation(result)).await;
        to.report.results = results;
        Ok(())
    }

    /// The chosen nodes that the command runs, in ascending order.
    fn select(&self, options: &RunOptions, on_event: Listener<'_>) -> Result<Vec<NodeId>> {
        let mut warn = |warning: &Error| on_event(Event::Warning(warning));
        let mut selected = options.select(&self.project, &mut warn)?;
        selected.retain(|&id| options.command.covers(self.project.node(id)));
        if selected.is_empty() {
            let nothing = Error::project("nothing to do: no node of this command's kind is selected");
            options.weigh(&self.project, &nothing.named("NothingToDo"), &mut warn)?;
        }
        Ok(selected)
    }

    async fn run_nodes(&self, selected: &[NodeId], options: &Arc<RunOptions>, to: &mut Recorder<'_>) -> Result<()> {
        let is_build = options.command == Command::Build;
        let mut schedule = Schedule::new(&self.graph(selected, is_build), is_build);
        let threads = options.threads.map(NonZeroUsize::get).or(self.project.target().threads);
        let threads = threads.unwrap_or(DEFAULT_THREADS).max(1);
        let (nodes, started) = (self.project.nodes(), Utc::now());
        let skipped = |node: usize, failed: usize| {
            NodeResult::new(nodes[node].id, Outcome::Skipped { because_of: Some(nodes[failed].id) })
        };
        let (mut running, mut stopped_by, built) = (JoinSet::new(), None, Arc::<[NodeId]>::from(selected));
        loop {
            let turn = if running.len() < threads { schedule.next_turn() } else { None };
            let is_cancelled = options.cancel.is_cancelled();
            let result = match (turn, stopped_by) {
                (Some(Turn::Run(node)), _) if is_cancelled => {
                    schedule.finish(node, false);
                    NodeResult::new(nodes[node].id, Outcome::Cancelled)
                }
                (Some(Turn::Run(node)), None) => {
                    let (id, progress) = (nodes[node].id, Progress::default());
                    (to.on_event)(Event::Started { node: &nodes[node], progress: &progress });
                    let (runner, options, selected) = (self.clone(), options.clone(), built.clone());
                    running.spawn(async move {
                        if let Some(kept) = runner.keep_rows(id, &selected, &options).await {
                            return kept;
                        }
                        Task::new(runner, id, options, started, progress).run().await
                    });
                    continue;
                }
                (Some(Turn::Run(node)), Some(failed)) => {
                    schedule.finish(node, false);
                    skipped(node, failed)
                }
                (Some(Turn::Skip { node, failed }), _) => skipped(node, failed),
                (None, _) => {
                    let Some(joined) = running.join_next().await else { return Ok(()) };
                    let mut result = joined?;
                    if matches!(&result.outcome, Outcome::Error(error) if error.kind() == ErrorKind::Cancelled) {
                        result.outcome = Outcome::Cancelled;
                    }
                    let (node, has_failed) = (result.node.index(), result.outcome.is_failure());
                    // Its children are cancelled, and not skipped.
                    let has_failed = has_failed && !matches!(result.outcome, Outcome::Cancelled);
                    let lets_children_run = nodes[node].config.get("on_error").is_some_and(|rule| rule == "continue");
                    schedule.finish(node, has_failed && !lets_children_run);
                    stopped_by = stopped_by.or((has_failed && options.fail_fast).then_some(node));
                    result
                }
            };
            to.node(result);
        }
    }

    /// Every node. In a build, a unit test takes its model's place after that model's parents, and the model waits.
    fn graph(&self, selected: &[NodeId], is_build: bool) -> Vec<Vertex> {
        let parents = |node: &Node| node.parents.iter().map(|parent| parent.index()).collect();
        let vertex = |node: &Node| Vertex {
            parents: parents(node),
            is_test: node.resource_type() == "test",
            is_selected: selected.binary_search(&node.id).is_ok(),
        };
        let mut graph: Vec<_> = self.project.nodes().iter().map(vertex).collect();
        let tests = selected.iter().map(|&id| self.project.node(id));
        for test in tests.filter(|node| is_build && node.resource_type() == "unit_test") {
            let mut models = test.parents.iter().map(|&parent| self.project.node(parent));
            let Some(model) = models.find(|model| test.properties["model"] == model.name.as_str()) else { continue };
            graph[test.id.index()].parents = parents(model);
            graph[model.id.index()].parents.push(test.id.index());
        }
        graph
    }
}

impl From<&Target> for Scope {
    fn from(target: &Target) -> Self {
        let namespace = Some((target.database.clone(), target.schema.clone()));
        let (base_dir, time_zone) = (target.root.clone(), target.time_zone.unwrap_or_default());
        Self { dialect: target.dialect, namespace, base_dir, time_zone }
    }
}
