//! The choice between maintaining a table and rebuilding it, from the size of the change and from its earlier builds.
//!
//! Sizes that the logs give are judged here, before any row is read. What a change reaches through joins and groups is
//! judged by the [`Budget`], before each lookup.

use std::time::{Duration, Instant};

use datafusion::logical_expr::LogicalPlan;

use crate::changes::{Budget, InputChange, InputChanges, Outcome, Refusal};
use crate::commit::TableWrite;
use crate::engine::Session;
use incx_storage::format::{Costs, Operation};

/// Inputs with fewer rows than this in all take about as long either way.
pub const SMALL_ROWS: u64 = 100_000;
/// About what it takes to compare one row of a table that was written afresh with those that it had.
const NANOS_TO_COMPARE: f64 = 50.0;
/// Trying to maintain a table may waste this share of a rebuild's time, and this many seconds.
const TOLERATED: (f64, f64) = (0.1, 0.03);
/// A table that was written afresh mostly has the rows that it had, if under this share of its inputs changed.
const STEADY_SHARE: f64 = 0.1;
const LONGEST_PAUSE: u32 = 15;

pub struct Estimate {
    /// Whether it is a `table` whose inputs are small, and whether it was at its last rebuild.
    pub is_trifling: bool,
    pub was_trifling: bool,
    input_rows: u64,
    /// The rows that a rebuild reads and writes, if the choice goes by cost.
    rebuild_rows: Option<u64>,
    earlier: Costs,
    share: Option<f64>,
    /// Set if changes were computed, or that was begun.
    began: Option<Instant>,
    spent: Duration,
    is_paused: bool,
}

impl Estimate {
    pub fn new(session: &Session, write: &TableWrite, is_table: bool) -> Self {
        let input_rows = session.catalog.datasets().map(|input| input.live_rows()).sum();
        let (chooses, earlier) =
            (session.engine.resources.tuning.cost_choice, write.state().origin.costs.unwrap_or_default());
        let [is_trifling, was_trifling] =
            [input_rows, earlier.rebuild_rows].map(|rows| is_table && chooses && rows < SMALL_ROWS);
        let rebuild_rows = (chooses && input_rows >= SMALL_ROWS).then(|| input_rows + write.state().live_rows());
        let (share, began, spent, is_paused) = Default::default();
        Self { is_trifling, was_trifling, input_rows, rebuild_rows, earlier, share, began, spent, is_paused }
    }

    fn rebuild_seconds(&self) -> f64 {
        let growth = self.input_rows as f64 / self.earlier.rebuild_rows.max(SMALL_ROWS) as f64;
        self.earlier.rebuild_millis as f64 / 1e3 * growth
    }

    /// What computing the changes may take, unless they are too large to try.
    pub fn budget(&mut self, session: &Session, inputs: &mut InputChanges) -> Outcome<Budget> {
        let (budget, rebuild) = (Budget::new(self.rebuild_rows, &session.engine.resources), self.rebuild_seconds());
        let (mut rows, mut share) = (0, 0.0);
        for (name, input) in &mut inputs.0 {
            let (own, is_rewritten) = share_of(session, name, input);
            let seconds = (input.added_rows() + input.removed_rows()) as f64 * NANOS_TO_COMPARE / 1e9;
            let is_cheap =
                seconds < TOLERATED.0 * rebuild + TOLERATED.1 || (own < STEADY_SHARE && seconds < 0.6 * rebuild);
            input.is_compared = is_rewritten && (is_cheap || self.rebuild_rows.is_none());
            // Rows that are only added may stream through.
            if input.removed_rows() > 0 && !input.is_compared {
                rows += input.added_rows() + input.removed_rows();
            }
            share += own;
        }
        self.share = Some(share);
        self.is_paused = self.rebuild_rows.is_some() && self.earlier.pause > 0 && share >= self.earlier.lost_at / 2.0;
        if self.is_paused {
            return Err(Refusal::Other("following such changes has lately taken longer".into()));
        }
        if rows > budget.step_rows {
            return Err(Refusal::TooMuch);
        }
        self.began = Some(Instant::now());
        Ok(budget)
    }

    /// Finds how much changed for a table that is rebuilt whatever that is, since its readers go by it.
    pub async fn note_share(&mut self, session: &Session, plan: &LogicalPlan, write: &TableWrite) {
        if self.share.is_none()
            && self.input_rows >= SMALL_ROWS
            && let Ok(inputs) = InputChanges::since(session, plan, &write.state().inputs).await
        {
            self.share = Some(inputs.0.iter().map(|(name, input)| share_of(session, name, input).0).sum());
        }
    }

    pub fn decided(&mut self) {
        self.spent = self.began.map_or(Duration::ZERO, |began| began.elapsed());
    }

    /// The record of this build, which took this long to stage.
    pub fn costs(&self, operation: Operation, staging: Duration) -> Option<Costs> {
        let mut costs = Costs { share: self.share.unwrap_or(1.0), ..self.earlier };
        let (waste, rebuild) = match operation {
            Operation::Maintain => {
                ((self.spent + staging).as_secs_f64() - self.rebuild_seconds(), self.rebuild_seconds())
            }
            _ => {
                (costs.rebuild_millis, costs.rebuild_rows) = (staging.as_millis() as u64, self.input_rows);
                (self.spent.as_secs_f64(), staging.as_secs_f64())
            }
        };
        if self.is_paused {
            costs.pause -= 1;
        } else if waste > TOLERATED.0 * rebuild + TOLERATED.1 {
            // One loss may be an odd day, so only the second in a row brings a pause.
            (costs.pause, costs.lost_at) = (((1 << costs.losses.min(8)) - 1).min(LONGEST_PAUSE), costs.share);
            costs.losses += 1;
        } else {
            (costs.losses, costs.lost_at, costs.pause) = Default::default();
        }
        (self.input_rows >= SMALL_ROWS).then_some(costs)
    }
}

/// About what share of an input's rows differ, and whether many were written again.
fn share_of(session: &Session, name: &str, input: &InputChange) -> (f64, bool) {
    let is_rewritten = input.removed_rows() > 0 && input.share() > 0.5;
    let origin =
        session.catalog.pinned(name).map(|table| &table.state.origin).filter(|origin| !origin.fingerprint.is_empty());
    let own = origin.and_then(|origin| origin.costs).filter(|_| is_rewritten);
    (own.map_or(input.share(), |costs| costs.share), is_rewritten)
}
