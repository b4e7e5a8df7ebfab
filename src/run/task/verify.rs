//! `verify`: compares models' tables with a full refresh, and repairs them.
//!
//! A model's Jinja is told the time of its last build, and its hooks are read but not run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use futures::FutureExt;
use regex::RegexBuilder;
use uuid::Uuid;

use super::{Task, contain_panic};
use crate::build::Pass;
use crate::engine::Progress;
use crate::engine::runtime::roomy;
use crate::run::invocation::arguments;
use crate::run::{RunOptions, Runner};
use crate::verify::{Check, Verification, VerifyOptions, clock_of, verify};
use crate::{Error, Result};
use incx_dbt::project::{Materialization, ModelHook, NodeId, NodeKind, Rendering, TextOf};

/// The words by which Jinja learns of the run.
const CLOCK_NAMES: [&str; 3] = ["run_started_at", "invocation_id", "datetime"];
/// It changes every part of a time: 400 days, an hour, a minute and a second.
const LATER: TimeDelta = TimeDelta::seconds(400 * 86_400 + 3661);

/// The outcome of verifying one model.
#[derive(Clone, Debug)]
pub struct Verified {
    /// The model.
    pub node: NodeId,
    /// An error means that it could not be compared, and was not changed.
    pub outcome: Result<Verification>,
    /// How long it took.
    pub elapsed: Duration,
}

impl Runner {
    /// Verifies the chosen `incremental` and `materialized_view` models, one at a time and parents first. No hook
    /// runs. Each result also goes to `on_result` as it comes.
    pub async fn verify(
        &self,
        options: &RunOptions,
        wanted: &VerifyOptions,
        warn: &mut (dyn FnMut(&Error) + Send),
        on_result: &mut (dyn FnMut(&Verified) + Send),
    ) -> Result<Vec<Verified>> {
        use Materialization::{Incremental, Maintained};
        let project = self.project();
        let mut chosen = options.select(project, warn)?;
        chosen.retain(|&id| match &project.node(id).kind {
            NodeKind::Model(Ok(materialization)) => matches!(materialization, Incremental(_) | Maintained(_)),
            other => matches!(other, NodeKind::Model(_)),
        });
        if chosen.is_empty() {
            let nothing = Error::project("nothing to do: no incremental or materialized_view model is selected");
            options.weigh(project, &nothing.named("NothingToDo"), warn)?;
        }
        let runner = self.prepared(options, &chosen, Some(&chosen), arguments(options, None)).await?;
        let (options, mut results) = (Arc::new(options.clone()), Vec::new());
        for node in chosen {
            let began = Instant::now();
            let outcome = match runner.check_inputs(project.node(node), &[]).await {
                Ok(()) => roomy(Task::verify(&runner, node, &options, wanted)).await,
                Err(error) => Err(project.locate(node, error)),
            };
            let result = Verified { node, outcome, elapsed: began.elapsed() };
            on_result(&result);
            results.push(result);
        }
        Ok(results)
    }
}

impl Task {
    async fn verify(
        runner: &Runner,
        id: NodeId,
        options: &Arc<RunOptions>,
        wanted: &VerifyOptions,
    ) -> Result<Verification> {
        let table = runner.engine.lake.snapshot(&runner.project().node(id).relation).await?;
        let clock = table.map_or_else(Utc::now, |table| clock_of(&table.state));
        let at = |time: DateTime<Utc>, invocation: Option<Uuid>| {
            let mut runner = runner.clone();
            let names = Arc::make_mut(&mut runner.names);
            names.insert("run_started_at".to_owned(), time.to_rfc3339().into());
            names.extend(invocation.map(|id| ("invocation_id".to_owned(), id.to_string().into())));
            Self::new(runner, id, options.clone(), time, Progress::default())
        };
        let (task, later) = (at(clock, None), at(clock + LATER, Some(Uuid::new_v4())));
        contain_panic(task.verify_beside(&later, wanted).boxed()).await.map_err(|error| task.locate(error))
    }

    async fn verify_beside(&self, later: &Self, options: &VerifyOptions) -> Result<Verification> {
        let config = match &self.node().kind {
            NodeKind::Model(Ok(Materialization::Incremental(config))) => Ok(config),
            NodeKind::Model(Ok(Materialization::Maintained(layout))) => Err(layout),
            other => return Err(other.error().cloned().unwrap_or_else(|| Error::internal("it cannot be verified"))),
        };
        let render = |hook: Option<&ModelHook>, pass| self.render_part(hook, pass);
        let render_later = |pass: Pass| later.render_part(None, pass);
        let model = self.with_config(&render)?;
        let hooks = &model.hooks;
        let [before, after] =
            [[&hooks.before_begin, &hooks.before], [&hooks.after, &hooks.after_commit]].map(|lists| {
                let all = lists.into_iter().flatten().map(|hook| (hook, self.changes_own_rows(hook)));
                all.filter(|(_, changes)| *changes != Some(false)).collect::<Vec<_>>()
            });
        let rewriting_hook = after.iter().find(|(_, changes)| changes.is_some()).map(|(hook, _)| excerpt(hook));
        let tells_time = CLOCK_NAMES.iter().any(|name| self.runner.project().mentions(name));
        let check = Check {
            options,
            config,
            event_time: self.node().event_time()?,
            rewriting_hook: rewriting_hook.as_deref(),
            render_later: if tells_time { Some(&render_later) } else { None },
        };
        let mut report = verify(&model, &check).await?;
        if report.drift != Default::default() {
            report.notes.extend(before.iter().chain(&after).map(|(hook, changes)| {
                let verb = if changes.is_some() { "changes" } else { "may change" };
                format!(
                    "the {} `{}` {verb} the table's rows, which may explain differences",
                    hook.config,
                    excerpt(hook)
                )
            }));
        }
        Ok(report)
    }

    /// `None` if the hook cannot be rendered without running a query.
    fn changes_own_rows(&self, hook: &ModelHook) -> Option<bool> {
        const WRITES: &str =
            r"update|delete\s+from|(insert|merge)(\s+overwrite|\s+or\s+\w+)?\s+into|truncate(\s+table)?";
        let name = regex::escape(&self.node().relation.name);
        let pattern = format!(r#"\b({WRITES})\s+(\S+\.)?"?{name}"?([\s;(]|$)"#);
        let writes = RegexBuilder::new(&pattern).case_insensitive(true).build().ok()?;
        let mut changes = false;
        for is_incremental in [false, true] {
            let rendering = Rendering { is_incremental, warehouse: None, ..self.rendering(self.id) };
            changes |= writes.is_match(&self.render_text(TextOf::Node(self.id), &hook.text, &rendering).ok()?.sql);
        }
        Some(changes)
    }
}

fn excerpt(hook: &ModelHook) -> String {
    hook.text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(80).collect()
}
