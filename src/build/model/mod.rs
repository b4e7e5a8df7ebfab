//! What every kind of build has in common: rendering, hooks and the contract.

mod constraints;
pub mod contract;
pub mod inputs;
mod outer;
mod unique_keys;

use tokio::sync::SemaphorePermit;

use self::constraints::Constraints;
use self::contract::Contracted;
pub use self::outer::{INNER, around, quoted};
pub use self::unique_keys::unsound_keys;
use crate::commit::{Attempt, Built, TableWrite, begin};
use crate::engine::{Engine, Progress, Scope, Session};
use crate::statement::Connection;
use crate::{Error, ErrorKind, Result};
use incx_dbt::project::{Contract, ModelHook, ModelHooks};
use incx_storage::format::{Query, RelationName, Window};
use incx_storage::table::Snapshot;

/// Reasons for writing a whole table that hold for every materialization.
pub const FIRST_BUILD: &str = "this is its first build";
pub const FULL_REFRESH: &str = "a full refresh was asked for";
pub const WRITTEN_OTHERWISE: &str = "its table was last written some other way";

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
    /// Its `maintain` config.
    pub is_maintained: bool,
    /// A column that has a `unique` test.
    pub unique_column: Option<String>,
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

    /// Whether it has hooks that join its commit.
    fn has_inner_hooks(&self) -> bool {
        [&self.hooks.before, &self.hooks.header, &self.hooks.after].iter().any(|hooks| !hooks.is_empty())
    }

    /// A session for one attempt at the node's table, and an empty write to it. Hooks write to the session's own stage.
    pub(crate) async fn begin(&self, attempt: Attempt) -> Result<(Session, TableWrite)> {
        let stage = self.has_inner_hooks().then(|| self.engine.staged());
        let engine = stage.as_ref().unwrap_or(self.engine);
        let (session, write) = begin(engine, &self.scope, self.name, self.progress.clone(), attempt).await?;
        Ok((Session { has_own_stage: stage.is_some(), ..session }, write))
    }

    /// Models whose hooks change one table would keep undoing each other, so one that has lost a race goes alone.
    pub(crate) async fn take_turn(&self, attempt: Attempt) -> Option<SemaphorePermit<'_>> {
        self.has_inner_hooks().then_some(())?;
        self.engine.turns.acquire_many(if attempt.races_lost > 0 { Engine::TURNS } else { 1 }).await.ok()
    }

    /// The table or view that this run can build on.
    pub(crate) fn base(&self, write: &TableWrite) -> Option<Snapshot> {
        write.table().filter(|table| self.is_empty_run() || table.state.origin.fingerprint != EMPTY_FINGERPRINT)
    }

    pub(crate) fn has_table(&self, write: &TableWrite) -> bool {
        self.base(write).is_some_and(|table| table.state.schema().is_some())
    }

    pub(crate) fn is_incremental(&self, write: &TableWrite) -> bool {
        self.has_table(write) && !self.full_refresh
    }

    /// Renders a hook, or else the node's own query. Jinja's statements see the write, and join it.
    pub(crate) fn render(
        &self,
        session: &mut Session,
        write: &mut TableWrite,
        hook: Option<&ModelHook>,
        pass: Pass,
    ) -> Result<Query> {
        self.connection.borrowing(session, write, || (self.render)(hook, pass))
    }

    pub(crate) async fn contracted(&self, session: &mut Session, query: Query) -> Result<Contracted> {
        match &self.contract {
            Some(contract) => contract::enforce(session, contract, query).await,
            None => Ok(Contracted { query, checks: None, notices: Vec::new() }),
        }
    }

    /// Runs the hooks that follow the node's write, and holds the table to its constraints before and after them.
    pub(crate) async fn end(
        &self,
        session: &mut Session,
        write: &mut TableWrite,
        after: &[ModelHook],
        pass: Pass,
    ) -> Result<()> {
        let (constraints, checks) = (Constraints::of(self), write.checks.take());
        constraints.check_build(session, write, checks.as_deref()).await?;
        self.run_hooks(session, write, after, pass).await?;
        constraints.check_hooks(session, write, checks.as_deref()).await
    }

    pub(crate) async fn run_hooks(
        &self,
        session: &mut Session,
        write: &mut TableWrite,
        hooks: &[ModelHook],
        pass: Pass,
    ) -> Result<()> {
        for hook in hooks {
            let query = self.render(session, write, Some(hook), pass)?;
            if !query.sql.trim().is_empty() {
                self.connection.run_hook(session, write, &query).await.map_err(|error| in_hook(error, hook, &query))?;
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
