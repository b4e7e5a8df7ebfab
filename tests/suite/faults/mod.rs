//! Tables under faults: failed store calls, kills, races and damaged files, on disk and on S3.

mod calls;
mod damage;
mod export;
mod flaky;
mod joint;
mod operations;
pub mod processes;
mod s3;
pub mod server;
mod workload;

use libtest_mimic::Trial;

pub use flaky::{Fault, Flaky};

pub fn trials() -> Vec<Trial> {
    [
        calls::trials(),
        damage::trials(),
        export::trials(),
        joint::trials(),
        operations::trials(),
        processes::trials(),
        s3::trials(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn ensure(holds: bool, otherwise: impl std::fmt::Debug) -> crate::Checked {
    if holds { Ok(()) } else { Err(format!("{otherwise:?}").into()) }
}
