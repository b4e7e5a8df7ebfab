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

pub use crate::distributed::{BUILD, Executor, Scheduler};
