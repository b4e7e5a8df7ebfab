//! What every kind of build has in common: rendering, hooks, the contract, and trying again.

pub(crate) mod constraints;
pub(crate) mod contract;
pub(crate) mod inputs;
pub(crate) mod outer;
pub(crate) mod unique_keys;

use self::constraints::Constraints;
use super::Built;
use crate::commit::write::Job;
use crate::engine::{Engine, Progress, Scope};
use crate::statement::Connection;
use crate::{Error, ErrorKind, Result};
use incx_dbt::project::{Contract, ModelHook, ModelHooks};
use incx_storage::format::{Query, RelationName, Window};
use incx_storage::table::{MAX_ATTEMPTS, Snapshot, back_off, outraced};

/// The fingerprint of a table that `--empty` built. The next real run starts it afresh.
pub(crate) const EMPTY_FINGERPRINT: &str = "empty";

/// A model, a seed or a snapshot, and the circumstances of its build.
pub(crate) struct Model<'a> {
    pub engine: &'a Engine,
    pub scope: Scope,
    /// Runs its hooks, and the queries of its Jinja.
    pub connection: &'a Connection,
    pub name: &'a RelationName,
    /// A hash of its text and config.
    pub fingerprint: &'a str,
    /// The name that selects it.
    pub label: &'a str,
    /// For an incremental model, a hash of the SQL of a full build.
    pub sql_hash: Option<String>,
    pub calls_is_incremental: bool,
    /// Whether it is built afresh, as the flag, its config and the project's `should_full_refresh` have it.
    pub full_refresh: bool,
    pub hooks: ModelHooks,
    pub contract: Option<Contract>,
    /// The parts of each unique index.
    pub unique_indexes: Vec<Vec<String>>,
    /// A seed's `quote_columns`.
    pub quotes_columns: bool,
    /// Renders a hook, or else the node's own query.
    pub render: &'a (dyn Fn(Option<&ModelHook>, Pass) -> Result<Query> + Sync),
    pub progress: Progress,
}

/// What a node's Jinja is told about its table.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pass {
    pub is_incremental: bool,
    /// The batch, in a microbatch model.
    pub window: Option<Window>,
}

impl Model<'_> {
    pub(crate) fn is_empty_run(&self) -> bool {
        self.fingerprint == EMPTY_FINGERPRINT
    }

    /// A contract is in the properties and not the config, yet a table is not current once it changes.
    pub(crate) fn recorded_fingerprint(&self) -> String {
        let seal = Constraints::of(self).seal().filter(|_| !self.is_empty_run());
        [self.fingerprint, &seal.unwrap_or_default()].concat()
    }

    /// Whether a table or a seed may be left alone if it is current.
    pub(crate) fn may_skip(&self) -> bool {
        !self.full_refresh && self.hooks.is_empty()
    }

    /// The table or view that this run can build on.
    pub(crate) fn base<'j>(&self, job: &'j Job) -> Option<&'j Snapshot> {
        job.existing.as_ref().filter(|table| self.is_empty_run() || table.state.origin.fingerprint != EMPTY_FINGERPRINT)
    }

    pub(crate) fn has_table(&self, job: &Job) -> bool {
        self.base(job).is_some_and(|table| table.state.schema().is_some())
    }

    pub(crate) fn is_incremental(&self, job: &Job) -> bool {
        self.has_table(job) && !self.full_refresh
    }

    /// Renders the node's query and then, as dbt does, runs what comes before it. A hook may drop the table, and then
    /// the pass is no longer incremental.
    pub(crate) async fn begin(&self, job: &mut Job, before: &[ModelHook], pass: &mut Pass) -> Result<Query> {
        let mut query = self.render(job, None, *pass)?;
        self.run_hooks(job, before, *pass).await?;
        self.run_hooks(job, &self.hooks.header, *pass).await?;
        if pass.is_incremental && !self.has_table(job) {
            pass.is_incremental = false;
            query = self.render(job, None, *pass)?;
        }
        Ok(query)
    }

    pub(crate) fn render(&self, job: &mut Job, hook: Option<&ModelHook>, pass: Pass) -> Result<Query> {
        let query = job.lend(self.connection, || (self.render)(hook, pass))?;
        if hook.is_none() {
            job.rendered = Some(query.clone());
        }
        Ok(query)
    }

    /// The query as its contract shapes it. From now on the job checks each row that it writes.
    pub(crate) async fn contracted(&self, job: &mut Job, query: Query) -> Result<Query> {
        match &self.contract {
            Some(contract) => contract::enforce(job, contract, query).await,
            None => Ok(query),
        }
    }

    /// Runs the hooks that follow the node's write, and holds the table to its constraints before and after them.
    pub(crate) async fn end(&self, job: &mut Job, after: &[ModelHook], pass: Pass) -> Result<()> {
        self.note_quoted(job);
        let (constraints, checks) = (Constraints::of(self), job.checks.take());
        constraints.check_build(job, checks.as_deref()).await?;
        self.run_hooks(job, after, pass).await?;
        constraints.check_hooks(job, checks.as_deref()).await
    }

    fn note_quoted(&self, job: &mut Job) {
        let state = job.transaction.snapshot().state;
        job.quoted = match (job.rendered.take(), state.schema()) {
            (Some(query), schema) => {
                let mut quoted = job.session.catalog.directory().quoted_columns(&query, self.scope.dialect);
                quoted.retain(|name| schema.is_none_or(|schema| schema.position(name).is_some()));
                quoted
            }
            (None, Some(schema)) if self.quotes_columns => schema.names().map(str::to_owned).collect(),
            (None, _) => Default::default(),
        };
    }

    pub(crate) async fn run_hooks(&self, job: &mut Job, hooks: &[ModelHook], pass: Pass) -> Result<()> {
        for hook in hooks {
            let query = self.render(job, Some(hook), pass)?;
            if !query.sql.trim().is_empty() {
                job.run_hook(self.connection, &query).await.map_err(|error| in_hook(error, hook, &query))?;
            }
        }
        Ok(())
    }

    /// Runs hooks that commit by themselves, and gives their notices.
    pub(crate) async fn run_alone(&self, hooks: &[ModelHook]) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for hook in hooks {
            let query = (self.render)(Some(hook), Pass::default())?;
            if query.sql.trim().is_empty() {
                continue;
            }
            notices.extend(self.connection.run_to_end(&query).await.map_err(|error| in_hook(error, hook, &query))?);
        }
        Ok(notices)
    }

    /// Runs the hooks that wait for the commit.
    pub(crate) async fn after_commit(&self, built: &mut Built) -> Result<()> {
        let ran = match self.run_alone(&self.hooks.after_commit).await {
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(vec![error.message().to_owned()]),
            ran => ran,
        };
        built
            .notices
            .extend(ran.map_err(|error| error.context(format!("after version {} was committed", built.version)))?);
        Ok(())
    }
}

/// A hook's text is in no file as it ran, so the message quotes the line at fault.
fn in_hook(error: Error, hook: &ModelHook, query: &Query) -> Error {
    let line = error.sql_position().filter(|_| error.cte().is_none()).map_or(0, |at| at.line - 1);
    let line = query.sql.lines().skip(line).map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let line: String = line.chars().take(80).collect();
    error.at_sql(None).outside_ctes().context(format!("in `{}`, at `{line}`", hook.config))
}

/// The tries at one commit.
#[derive(Default)]
pub(crate) struct Attempts {
    lost: u32,
    little_memory: bool,
}

impl Attempts {
    pub async fn start(&self, model: &Model<'_>) -> Result<Job> {
        let Model { engine, scope, name, progress, .. } = model;
        let mut job = Job::start(engine, scope, name, &model.recorded_fingerprint(), progress.clone()).await?;
        if self.little_memory {
            job.session.plan_for_little_memory();
        }
        Ok(job)
    }

    /// `None` if a new job must try again.
    pub async fn judge(&mut self, model: &Model<'_>, finished: Result<Option<Built>>) -> Result<Option<Built>> {
        match finished {
            Ok(None) if self.lost + 1 >= MAX_ATTEMPTS => return Err(outraced(model.name)),
            // The winner may have moved the watermark or made the table, so everything is done again.
            Ok(None) => {
                back_off(self.lost).await;
                self.lost += 1;
            }
            Err(error) if error.kind() == ErrorKind::Memory && !self.little_memory => self.little_memory = true,
            finished => {
                self.lost = 0;
                return finished;
            }
        }
        Ok(None)
    }
}
