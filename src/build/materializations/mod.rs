//! Each way to fill a table is a value: `decide` makes it and writes nothing, and `stage` carries it out.

mod apply_changes;
mod dbt_snapshot;
mod increment;
mod maintained;
mod merge_clauses;
mod microbatch;
mod replace;
mod seed;
mod strategy;
mod upsert;

use datafusion::logical_expr::LogicalPlan;

pub use self::dbt_snapshot::History;
pub use self::increment::Increment;
pub use self::maintained::{Maintenance, why_not_maintained};
pub use self::microbatch::{Microbatch, WindowReplacement, complete_windows, window_condition};
pub use self::replace::Replacement;
pub use self::seed::{Rows, Seed};
pub use self::strategy::{BoundStrategy, bind_key};

/// The optimised queries that staging a value runs.
pub struct Reads {
    pub plans: Vec<LogicalPlan>,
    /// The part of the node's query that is not run, since it is over input files whose rows are stored.
    pub skipped: Option<LogicalPlan>,
    /// Whether the files that the decision itself has read count too.
    pub has_begun: bool,
}

impl Reads {
    pub fn of<'a>(plans: impl IntoIterator<Item = &'a LogicalPlan>) -> Self {
        Self { plans: plans.into_iter().cloned().collect(), skipped: None, has_begun: false }
    }
}
