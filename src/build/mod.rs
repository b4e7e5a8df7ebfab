//! A node is built in three steps: [`decide`] gives a [`BuildPlan`], [`execute`] stages it, and [`commit`] publishes it.
//! A dry run stops after the first, and a build that fails commits nothing.
//!
//! Each module imports only those before it: `model`, `notices`, `materializations`, `plan`, `decide`, `execute`, `run`,
//! `batches`, `dry_run`.
//!
//! [`decide`]: decide::decide
//! [`BuildPlan`]: plan::BuildPlan
//! [`execute`]: execute::execute
//! [`commit`]: crate::commit::commit

mod batches;
mod decide;
mod dry_run;
mod execute;
mod materializations;
mod model;
mod notices;
mod plan;
mod run;

pub(crate) use self::batches::{Request, build_batches};
pub(crate) use self::decide::Content;
pub(crate) use self::dry_run::dry_run;
pub use self::dry_run::{Amount, Forecast, InputPlan, Obstacle};
pub(crate) use self::materializations::{BoundStrategy, Increment, bind_key, why_not_maintained, window_condition};
pub(crate) use self::model::inputs::reads_itself;
pub(crate) use self::model::{EMPTY_FINGERPRINT, Model, Pass, around, quoted, unsound_keys};
pub(crate) use self::notices::vouch;
pub(crate) use self::run::build;
