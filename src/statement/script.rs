//! Statements in turn, and the transaction that they may have open.

use futures::FutureExt;

use super::staged::Staged;
use super::work::Work;
use super::{Connection, Executed};
use crate::commit::{Attempt, Publish, lost_race, retry, unless_vacuumed};
use crate::dialect::statement::{self, Statement, StatementText};
use crate::engine::runtime::roomy;
use crate::{Error, Result};
use incx_storage::format::{Cte, Dialect, Moment};

/// Runs statements one at a time, for a caller that wants each result or keeps a transaction open between them.
///
/// A statement that fails, or whose future is dropped, leaves the open transaction as it was.
pub struct Script {
    connection: Connection,
    moment: Option<Moment>,
    transaction: Option<Staged>,
}

impl Script {
    /// With a moment, tables are read as [`Engine::query_at`](crate::Engine::query_at) reads them, and none is written.
    pub fn new(connection: &Connection, moment: Option<Moment>) -> Self {
        Self { connection: connection.clone(), moment, transaction: None }
    }

    /// Cuts a text at each `;` that is not in quotes or in a comment.
    pub fn statements<'a>(&self, text: &'a str) -> Result<Vec<StatementText<'a>>> {
        statement::split(text, self.connection.scope().dialect)
    }

    /// Whether a text that is being typed has reached the `;` of its last statement.
    pub fn is_complete(text: &str, dialect: Dialect) -> bool {
        statement::is_complete(text, dialect)
    }

    /// Runs one statement. An error's SQL position is in the text that the statement was cut from.
    pub async fn run(&mut self, statement: &StatementText<'_>) -> Result<Executed> {
        self.run_with(statement, &[]).await
    }

    /// Ends the script. True if that threw away the writes of a transaction that was still open.
    pub async fn close(mut self) -> bool {
        let Some(staged) = self.transaction.take() else { return false };
        let had_writes = staged.has_changes();
        staged.abandon().await;
        had_writes
    }

    pub(super) async fn run_with(&mut self, text: &StatementText<'_>, ctes: &[Cte]) -> Result<Executed> {
        let outcome = async {
            let dialect = self.connection.scope().dialect;
            let (statement, mut notices) = statement::parse(text.sql, dialect)?;
            if self.moment.is_some() && statement.writes() {
                let error = Error::query("earlier versions cannot be written");
                return Err(error.with_hint("leave out `--version` and `--as-of`"));
            }
            if statement.writes() && self.connection.shared.lock().is_read_only {
                return Err(Error::query("a dry run cannot run a statement that writes")
                    .with_hint("move the statement from the model's Jinja to a hook"));
            }
            // Snowflake commits before any `create`, `alter` or `drop`.
            if matches!(statement, Statement::Commit) || (statement.defines() && dialect == Dialect::Snowflake) {
                self.commit(&mut notices).await?;
            }
            match statement {
                Statement::Begin => drop(self.transaction.get_or_insert_default()),
                Statement::Rollback => self.roll_back().await?,
                _ => {}
            }
            let (mut executed, staged) = retry(|attempt| self.attempt(&statement, text.sql, ctes, attempt)).await?;
            self.transaction = staged;
            executed.notices.splice(..0, notices);
            Ok(executed)
        };
        roomy(outcome).await.map_err(|error| text.locate(error))
    }

    /// One attempt at a statement. Inside a transaction, it also gives all that the transaction has staged by then.
    async fn attempt(
        &self,
        statement: &Statement,
        sql: &str,
        ctes: &[Cte],
        attempt: Attempt,
    ) -> Result<Publish<(Executed, Option<Staged>)>> {
        let mut work = Work::new(&self.connection, self.transaction.clone().unwrap_or_default(), ctes, self.moment);
        if attempt.has_little_memory {
            work.session.plan_for_little_memory();
        }
        let outcome = work.run(statement, sql).boxed().await;
        let Work { session, staged, .. } = work;
        match (outcome, &self.transaction) {
            (outcome, Some(before)) => {
                let executed = outcome?;
                Ok(staged.unless_overtaken(before).await?.map(|staged| (executed, Some(staged))))
            }
            (Ok(mut executed), None) => {
                Ok(staged.commit(&self.connection, &mut executed.notices).await?.map(|()| (executed, None)))
            }
            (Err(error), None) => {
                staged.abandon().await;
                unless_vacuumed(&session, error).await
            }
        }
    }

    /// Commits the open transaction, if there is one.
    pub(super) async fn commit(&mut self, notices: &mut Vec<String>) -> Result<()> {
        let Some(staged) = self.transaction.take() else { return Ok(()) };
        let Publish::LostRace(table) = staged.commit(&self.connection, notices).await? else { return Ok(()) };
        Err(lost_race(&table).context("the transaction was rolled back").with_hint("run it again"))
    }

    async fn roll_back(&mut self) -> Result<()> {
        let staged = self.transaction.take().ok_or_else(|| {
            Error::query("`rollback` can undo nothing, since no transaction is open").with_hint(
                "put `begin` and `rollback` in one hook or query; in Snowflake, `create`, `alter` and `drop` commit",
            )
        })?;
        staged.abandon().await;
        Ok(())
    }
}
