//! Heavy builds on [Apache DataFusion Ballista](https://datafusion.apache.org/ballista/).
//!
//! Start a [`Scheduler`] and some [`Executor`]s, and give the scheduler's address to
//! [`Engine::with_cluster`](crate::Engine::with_cluster). The caller plans and commits. Executors scan, compute and
//! write files, which are no part of any table until the caller has heard of them all. Nothing is authenticated.
//!
//! ```no_run
//! # async fn example() -> incx::Result<()> {
//! use incx::project::{Project, ProjectOptions};
//! use incx::run::{RunOptions, Runner};
//! use incx::{Engine, Tuning};
//!
//! let engine = Engine::open("s3://bucket/lake", Tuning::default())?.with_cluster("127.0.0.1:50050").await?;
//! let runner = Runner::new(Project::load(&ProjectOptions::default())?, engine);
//! runner.run(&RunOptions { full_refresh: true, ..RunOptions::default() }, &mut |_| {}).await?;
//! # Ok(())
//! # }
//! ```

// The caller cuts its plan at every exchange of rows. Ballista sees those exchanges, and makes its stages, tasks and
// shuffles from them. What lies between them travels as sealed fragments: Ballista would otherwise choose other joins,
// and DataFusion's serialisation drops some operators' settings without a word.

mod caller;
mod client;
mod codec;
mod cut;
mod executor;
mod failure;
mod fidelity;
mod fragment;
mod functions;
mod hole;
mod index;
mod job;
mod packed;
mod planning;
mod protocol;
mod retries;
mod roll_call;
mod scheduler;
mod slots;
mod stage;
mod task;
mod window;
mod write;

pub(crate) use caller::Caller;
pub use executor::Executor;
pub use scheduler::Scheduler;

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;

/// The version and a hash of the source. All processes of a cluster must have the same.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("INCX_SOURCE_HASH"));
