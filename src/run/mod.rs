//! Builds, tests and compiles a project on a lake.
//!
//! A node's failure is a result, not an error: its descendants are skipped and every other branch goes on.
//!
//! ```no_run
//! use incx::project::{Project, ProjectOptions};
//! use incx::run::{RunOptions, Runner};
//! use incx::{Engine, Tuning};
//!
//! # async fn build() -> incx::Result<()> {
//! let project = Project::load(&ProjectOptions::default())?;
//! let engine = Engine::open(&project.target().lake, Tuning::default())?;
//! let report = Runner::new(project, engine).run(&RunOptions::default(), &mut |_event| {}).await?;
//! assert!(report.succeeded());
//! # Ok(())
//! # }
//! ```

mod advise;
mod artifacts;
mod atomic;
mod compile;
mod empty;
mod freshness;
mod invocation;
mod lateness;
mod operation;
mod options;
mod page;
mod plan;
mod records;
mod rendering;
mod report;
mod results;
mod runner;
mod schedule;
mod seed;
pub(crate) mod starter;
mod task;
mod warehouse;
mod warnings;

pub use advise::{Advice, Topic};
pub use compile::Compiled;
pub use freshness::{SourceAge, SourceResult};
pub use invocation::{Invocation, Retry};
pub use lateness::{Lateness, LatenessBand, LatenessOptions, Lookback, Spread};
pub use operation::Operation;
pub use options::{Artifacts, Choice, Command, Deferral, RunOptions};
pub use plan::NodePlan;
pub use records::{RunRecord, RunRecords};
pub use report::{BatchResults, Event, Listener, NodeResult, OperationResult, Outcome, Publication, Report};
pub use runner::Runner;
pub use task::Verified;
pub use warnings::WarningRules;

pub use incx_storage::format::Window;
pub use tokio_util::sync::CancellationToken;
