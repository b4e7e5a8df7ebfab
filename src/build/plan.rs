//! What a build is to do with one table. A build executes this value, and `incx plan` prints it.

use std::sync::Arc;

use super::materializations::{History, Increment, Maintenance, Reads, Replacement, Seed, WindowReplacement};
use super::model::Pass;
use super::notices::Lookback;
use crate::commit::{Action, LateRows};
use crate::write::Checks;
use incx_storage::format::{Definition, Query};

pub struct BuildPlan<'a> {
    pub step: Step<'a>,
    /// Why that step was chosen.
    pub reason: String,
    /// What the node's Jinja was told, and the query that it gave. A seed has no query.
    pub pass: Pass,
    pub query: Option<Query>,
    /// The contract's constraints on each new row.
    pub checks: Option<Arc<Checks>>,
    pub notices: Vec<String>,
    /// How an incremental batch selects its rows.
    pub lookback: Lookback,
    /// The new input rows that the lookback leaves out.
    pub late: Option<LateRows>,
    /// Set when an incremental model's stored rows came from other SQL.
    pub is_sql_stale: bool,
    /// Whether the table's readers must expect other rows afterwards.
    pub may_change: bool,
}

pub enum Step<'a> {
    /// The table is current.
    Skip,
    View(Definition),
    Seed(Seed<'a>),
    Replace(Box<Replacement>),
    Increment(Box<Increment>),
    /// One batch of a microbatch model.
    Window(Box<WindowReplacement>),
    /// A run of a dbt snapshot.
    History(Box<History<'a>>),
    Maintain(Box<Maintenance>),
}

impl<'a> BuildPlan<'a> {
    /// A plan that skips, until it is given a step.
    pub fn new(pass: Pass) -> Self {
        let (query, checks, notices, lookback, late, is_sql_stale, may_change) = Default::default();
        let (step, reason) = (Step::Skip, "nothing that it depends on has changed".to_owned());
        Self { step, reason, pass, query, checks, notices, lookback, late, is_sql_stale, may_change }
    }

    pub fn choose(&mut self, step: Step<'a>, reason: impl Into<String>) {
        (self.step, self.reason, self.may_change) = (step, reason.into(), true);
    }

    pub fn action(&self) -> Action {
        match &self.step {
            Step::Skip => Action::Current,
            Step::View(_) => Action::View,
            Step::Seed(_) | Step::Replace(_) => Action::Full,
            Step::Window(_) if !self.pass.is_incremental => Action::Full,
            Step::History(history) if history.is_first() => Action::Full,
            Step::Increment(_) | Step::Window(_) | Step::History(_) => Action::Incremental,
            Step::Maintain(maintenance) => maintenance.action(),
        }
    }

    /// The queries that the step runs. `None` if it opens no input.
    pub fn reads(&self) -> Option<Reads> {
        Some(match &self.step {
            Step::Skip | Step::View(_) | Step::Seed(_) => return None,
            Step::Replace(replacement) => Reads::of([&replacement.plan]),
            Step::Increment(increment) => increment.reads(),
            Step::Window(window) => Reads::of([&window.plan]),
            Step::History(history) => history.reads(),
            Step::Maintain(maintenance) => maintenance.reads(),
        })
    }
}
