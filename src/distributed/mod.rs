//! Runs a build on a cluster: the caller, the scheduler and the executor. [`crate::cluster`] is the public part.
//!
//! The caller cuts its plan at every exchange of rows. Ballista sees those exchanges, and makes its stages, tasks and
//! shuffles from them. What lies between them travels as sealed fragments: Ballista would otherwise choose other joins,
//! and DataFusion's serialisation drops some operators' settings without a word.

/// Gives a type the `Debug` that Ballista's and DataFusion's traits ask for, though its fields have none.
macro_rules! debug_by_name {
    ($name:ident) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    };
}

mod caller;
mod client;
mod codec;
mod cut;
mod executor;
mod fidelity;
mod fragment;
mod functions;
mod gate;
mod index;
mod input_placeholder;
mod lost_tasks;
mod packed;
mod planning;
mod protocol;
mod retries;
mod scheduled_job;
mod scheduler;
mod secret;
mod slots;
mod stage;
mod task;
mod write;

pub(crate) use caller::Caller;
pub use executor::Executor;
pub use scheduler::Scheduler;

use crate::engine::operators::Plan;

/// The version and a hash of the source. All processes of a cluster must have the same.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("INCX_SOURCE_HASH"));
