//! Work that is no node's: `on-run-start` and `on-run-end` hooks, and macros that are called by name.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Map, Value as Json, json};

use super::artifacts::Recorder;
use super::invocation::arguments;
use super::{Listener, NodeResult, OperationResult, Outcome, Report, RunOptions, Runner};
use crate::engine::runtime::blocking;
use crate::statement::Connection;
use crate::{Error, Result};
use incx_dbt::project::{HookTime, Rendering, TextOf};

/// A call of a macro.
#[derive(Clone, Debug)]
pub struct Operation {
    /// The macro's name, or `package.name`.
    pub name: String,
    /// Its keyword arguments.
    pub arguments: Map<String, Json>,
}

impl Operation {
    /// A call whose arguments are a YAML map.
    pub fn new(name: &str, arguments: Option<&str>) -> Result<Self> {
        let misshapen = |error| {
            Error::project(format!("the macro's arguments are not a YAML map: {error}"))
                .with_hint("for example, `{days: 3}`")
        };
        let arguments = arguments.map(serde_saphyr::from_str).transpose().map_err(misshapen)?;
        Ok(Self { name: name.to_owned(), arguments: arguments.unwrap_or_default() })
    }
}

impl Runner {
    /// Calls a macro. As in dbt, the text that it gives is not run, and neither are the project's hooks.
    pub async fn run_operation(
        &self,
        operation: &Operation,
        options: &RunOptions,
        on_event: Listener<'_>,
    ) -> Result<Report> {
        let (started, project) = (Instant::now(), self.project());
        let called = arguments(options, Some(operation));
        let runner = self.prepared(options, &[], None, called.clone()).await?;
        let mut recorder = Recorder::start(self, options, on_event);
        let rendering = runner.text_rendering(options, &self.connection());
        let rendered = blocking(|| project.call_macro(&operation.name, &operation.arguments, &rendering));
        let (package, name) = operation.name.split_once('.').unwrap_or((project.name(), &operation.name));
        recorder.operation(OperationResult {
            logs: rendered.as_ref().map_or_else(|error| error.logs().to_vec(), |rendered| rendered.logs.clone()),
            outcome: Some(rendered.map(drop)),
            elapsed: started.elapsed(),
            ..OperationResult::new(format!("macro.{package}.{name}"), operation.name.clone())
        });
        Ok(recorder.finish(called).await)
    }

    /// Runs the hooks of one time in order, on one connection. After a failure or a cancellation, the rest are skipped.
    pub(super) async fn run_hooks(
        &self,
        time: HookTime,
        options: &RunOptions,
        results: &[NodeResult],
        on_result: &mut (dyn FnMut(OperationResult) + Send),
    ) {
        let hooks = self.project().hooks(time);
        if hooks.is_empty() {
            return;
        }
        let connection = self.connection();
        let mut rendering = self.text_rendering(options, &connection);
        if matches!(time, HookTime::End) {
            rendering.extra.extend(self.end_names(results));
        }
        let mut has_failed = false;
        for hook in hooks {
            let (started, mut result) = (Instant::now(), OperationResult::new(hook.unique_id(time), hook.name(time)));
            if !has_failed && !options.cancel.is_cancelled() {
                let outcome = self.run_hook(&hook.package, &hook.sql, &rendering, &connection, &mut result).await;
                has_failed = outcome.is_err();
                (result.outcome, result.elapsed) = (Some(outcome), started.elapsed());
            }
            on_result(result);
        }
    }

    async fn run_hook(
        &self,
        package: &str,
        sql: &str,
        rendering: &Rendering,
        connection: &Connection,
        result: &mut OperationResult,
    ) -> Result<()> {
        let rendered = blocking(|| self.project().render_text(TextOf::Package(package), sql, rendering));
        let rendered = rendered.inspect_err(|error| result.logs = error.logs().to_vec())?;
        (result.logs, result.compiled) = (rendered.logs.clone(), Some(rendered.compiled()));
        if rendered.query.sql.trim().is_empty() {
            return Ok(());
        }
        result.logs.extend(connection.run_to_end(&rendered.query).await.map_err(|error| rendered.locate(error))?);
        Ok(())
    }

    /// `results`, and the `schemas` and `database_schemas` in which something was built.
    fn end_names(&self, results: &[NodeResult]) -> [(String, Json); 3] {
        let project = self.project();
        let built =
            results.iter().filter(|result| matches!(result.outcome, Outcome::Built(_) | Outcome::PartlyBuilt { .. }));
        let relations = built.map(|result| &project.node(result.node).relation);
        let database_schemas: BTreeSet<_> = relations.map(|relation| (&relation.database, &relation.schema)).collect();
        let schemas: BTreeSet<_> = database_schemas.iter().map(|&(_, schema)| schema).collect();
        let described = |result: &NodeResult| {
            let mut entry = result.entry(project);
            entry["node"] = project.manifest_entry(result.node);
            entry["node"]["compiled_code"] = json!(result.compiled);
            entry
        };
        [
            ("results".to_owned(), results.iter().map(described).collect()),
            ("schemas".to_owned(), json!(schemas)),
            ("database_schemas".to_owned(), json!(database_schemas)),
        ]
    }
}
