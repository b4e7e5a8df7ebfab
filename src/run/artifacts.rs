//! Where results go as they come: to the listener, the report and the artifacts. Artifacts are written on other
//! threads while the run goes on, so that little is left to do at its end.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Instant;

use serde_json::{Value as Json, json};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use super::results::hold_back;
use super::{Artifacts, Event, Listener, NodeResult, OperationResult, Report, RunOptions, Runner};
use crate::{Error, Result};
use incx_dbt::project::{Manifest, NodeId, Secrets};
use incx_dbt::template::INVOCATION;

pub(super) struct Recorder<'a> {
    pub on_event: Listener<'a>,
    pub report: Report,
    runner: Runner,
    started: Instant,
    saves_sql: bool,
    /// Absent when no JSON is written.
    manifest: Option<JoinHandle<Manifest>>,
    writes: JoinSet<Result<()>>,
    compiled: HashMap<NodeId, String>,
    entries: Vec<Json>,
}

impl<'a> Recorder<'a> {
    pub fn start(runner: &Runner, options: &RunOptions, on_event: Listener<'a>) -> Self {
        // Its start is when it is first asked for, which would otherwise be at the end.
        LazyLock::force(&INVOCATION);
        let manifest = matches!(options.artifacts, Artifacts::All(_)).then(|| {
            // If this run is killed, the last one's results must not pass for its own. A folder that forbids this
            // also fails the write at the end, which is reported.
            std::fs::remove_file(runner.project().target_path().join("run_results.json")).ok();
            let runner = runner.clone();
            spawn_blocking(move || runner.manifest())
        });
        Self {
            on_event,
            report: Report::default(),
            runner: runner.clone(),
            started: Instant::now(),
            saves_sql: !matches!(options.artifacts, Artifacts::None),
            manifest,
            writes: JoinSet::new(),
            compiled: HashMap::new(),
            entries: Vec::new(),
        }
    }

    pub fn node(&mut self, result: NodeResult) {
        self.save(&result);
        (self.on_event)(Event::Finished { node: self.runner.project().node(result.node), result: &result });
        self.report.results.push(result);
    }

    fn save(&mut self, result: &NodeResult) {
        if self.manifest.is_some() {
            self.entries.push(result.entry(self.runner.project()));
        }
        let Some(sql) = result.compiled.clone().filter(|_| self.saves_sql) else { return };
        self.compiled.insert(result.node, sql.clone());
        let (runner, id) = (self.runner.clone(), result.node);
        self.writes.spawn_blocking(move || {
            let (project, node) = (runner.project(), runner.project().node(id));
            let write = |folder| project.write_artifact(node.sql_file(folder), &sql).map(drop);
            ["compiled", "run"].into_iter().try_for_each(write)
        });
    }

    pub fn operation(&mut self, result: OperationResult) {
        self.entries.push(result.entry());
        (self.on_event)(Event::Operation(&result));
        self.report.operations.push(result);
    }

    pub fn start_again(&mut self, cause: &Error, nodes: usize) {
        (self.report, self.entries) = Default::default();
        (self.on_event)(Event::Warning(cause));
        (self.on_event)(Event::Selected { nodes });
    }

    /// The tables are built whatever happens here, so a file that cannot be written is a warning.
    pub async fn finish(mut self, arguments: Json) -> Report {
        let mut outcome = Ok(());
        if let Some(manifest) = self.manifest {
            let (runner, compiled) = (self.runner.clone(), self.compiled);
            match manifest.await {
                Ok(manifest) => {
                    drop(self.writes.spawn_blocking(move || manifest.write(runner.project(), &compiled).map(drop)))
                }
                Err(error) => outcome = Err(error.into()),
            }
            let project = self.runner.project();
            if !self.report.is_published() {
                self.entries.iter_mut().for_each(hold_back);
            }
            let mut results = json!({ "metadata": project.artifact_metadata("run-results/v6"), "elapsed_time": self.started.elapsed().as_secs_f64() });
            (results["results"], results["args"]) = (self.entries.into(), arguments);
            // An operation's arguments can bring any secret.
            if let Some(given) = results["args"].get_mut("args") {
                Secrets::of_process().hide_in(given);
            }
            outcome = outcome.and(project.write_json("run_results.json", &results).map(drop));
        }
        while let Some(written) = self.writes.join_next().await {
            outcome = outcome.and(written.unwrap_or_else(|error| Err(error.into())));
        }
        if let Err(error) = outcome {
            (self.on_event)(Event::Warning(&error.with_hint("name another folder with `--target-path`")));
        }
        self.report
    }
}

impl Runner {
    /// The project's manifest, which also says where its lake is.
    pub fn manifest(&self) -> Manifest {
        Manifest::of(self.project()).in_lake(&self.engine.lake.root().to_string())
    }
}
