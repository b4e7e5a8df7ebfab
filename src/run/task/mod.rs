//! One node's work. Whatever goes wrong, a panic included, becomes that node's error, placed in its own file.

mod build;
mod data_test;
mod difference;
mod fixture;
mod own_macros;
mod test_cache;
mod unit_test;
mod verify;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use chrono::{DateTime, Utc};
use futures::FutureExt;
use itertools::Itertools;
use parking_lot::Mutex;

pub use self::verify::Verified;
use super::{BatchResults, NodeResult, Outcome, RunOptions, Runner};
use crate::build::Forecast;
use crate::engine::runtime::{blocking, roomy};
use crate::engine::{Progress, Scope};
use crate::statement::Connection;
use crate::{Error, Result};
use incx_dbt::project::{Node, NodeId, NodeKind, Rendered, Rendering, TextOf};
use incx_storage::format::Query;

pub(super) struct Task {
    runner: Runner,
    id: NodeId,
    /// The name that selects the node.
    label: String,
    options: Arc<RunOptions>,
    /// When the whole run began.
    started: DateTime<Utc>,
    progress: Progress,
    /// The node's hooks and its Jinja share it.
    connection: Connection,
    /// Whether the node is built afresh, once that has been asked.
    is_refreshed: OnceLock<Result<bool>>,
    notes: Mutex<Notes>,
}

/// What a node's result has beside its outcome.
#[derive(Default)]
struct Notes {
    /// The text that the position of a SQL error refers to.
    last_rendered: Option<Rendered>,
    /// Those of each render.
    logs: Vec<Vec<String>>,
    batches: Option<BatchResults>,
}

impl Task {
    pub fn new(
        runner: Runner,
        id: NodeId,
        options: Arc<RunOptions>,
        started: DateTime<Utc>,
        progress: Progress,
    ) -> Self {
        let label = runner.project().node(id).listed_name();
        let (connection, is_refreshed, notes) = (runner.connection(), OnceLock::new(), Mutex::default());
        Self { connection, runner, id, label, options, started, progress, is_refreshed, notes }
    }

    pub async fn run(self) -> NodeResult {
        let began = Instant::now();
        let outcome =
            roomy(contain_panic(self.execute())).await.unwrap_or_else(|error| Outcome::Error(self.locate(error)));
        let Notes { last_rendered, logs, batches } = self.notes.into_inner();
        // A node is rendered again after a lost race, and for each batch.
        let (logs, compiled) =
            (logs.into_iter().dedup().flatten().collect(), last_rendered.as_ref().map(Rendered::compiled));
        NodeResult { node: self.id, outcome, logs, elapsed: began.elapsed(), compiled, batches }
    }

    /// What running a model, a seed or a snapshot would do.
    pub async fn dry_run(self) -> Result<Forecast> {
        self.connection.refuse_writes();
        contain_panic(self.forecast().boxed()).await.map_err(|error| self.locate(error))
    }

    async fn execute(&self) -> Result<Outcome> {
        match &self.node().kind {
            NodeKind::Model(Ok(materialization)) => self.model(materialization).boxed().await,
            NodeKind::Seed(Ok(config)) => self.seed(config).boxed().await.map(Outcome::Built),
            NodeKind::Snapshot(Ok(config)) => self.snapshot(config).boxed().await.map(Outcome::Built),
            NodeKind::Test(Ok(config)) => self.connection.unless_cancelled(self.data_test(config).boxed()).await,
            NodeKind::UnitTest(Ok(test)) => self.connection.unless_cancelled(self.unit_test(test).boxed()).await,
            other => {
                Err(other.error().cloned().unwrap_or_else(|| Error::internal("a node that never runs was scheduled")))
            }
        }
    }

    fn node(&self) -> &Node {
        self.runner.project().node(self.id)
    }

    fn is_refreshed(&self) -> Result<bool> {
        self.is_refreshed.get_or_init(|| self.runner.is_refreshed(self.id, &self.options)).clone()
    }

    fn scope(&self) -> Scope {
        self.runner.scope()
    }

    fn rendering(&self, id: NodeId) -> Rendering {
        let inputs = self.runner.inputs(id, &self.options);
        Rendering { inputs, ..self.runner.text_rendering(&self.options, &self.connection) }
    }

    fn render(&self, id: NodeId, rendering: &Rendering) -> Result<Query> {
        let mut rendered =
            blocking(|| self.runner.project().render(id, rendering)).inspect_err(|error| self.keep_logs(error))?;
        let mut notes = self.notes.lock();
        notes.logs.push(std::mem::take(&mut rendered.logs));
        Ok(notes.last_rendered.insert(rendered).query.clone())
    }

    fn render_text(&self, of: TextOf, text: &str, rendering: &Rendering) -> Result<Query> {
        let rendered = blocking(|| self.runner.project().render_text(of, text, rendering));
        let Rendered { query, logs, .. } = rendered.inspect_err(|error| self.keep_logs(error))?;
        self.notes.lock().logs.push(logs);
        Ok(query)
    }

    fn keep_logs(&self, error: &Error) {
        self.notes.lock().logs.push(error.logs().to_vec());
    }

    fn locate(&self, error: Error) -> Error {
        match &self.notes.lock().last_rendered {
            Some(rendered) => rendered.locate(error),
            None => self.runner.project().locate(self.id, error),
        }
    }
}

async fn contain_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let describe = |panic: Box<dyn Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Error::internal(format!("incx panicked: {}", text.unwrap_or("no message")))
            .with_hint("this is a fault in incx; please report it with the model's SQL")
    };
    AssertUnwindSafe(work).catch_unwind().await.map_err(describe)?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[tokio::test]
    async fn a_panic_becomes_an_error_with_its_message() {
        let row = 7;
        let error = contain_panic::<()>(async { panic!("no row {row}") }).await.unwrap_err();
        assert_eq!((error.kind(), error.message()), (ErrorKind::Internal, "incx panicked: no row 7"));
    }
}
