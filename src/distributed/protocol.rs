//! What incx and its scheduler say to each other, over HTTP on the port of Ballista's own service.

use serde::{Deserialize, Serialize};

use super::BUILD;
use super::failure::Failure;
use crate::{Error, Result};

/// `GET` gives a [`Status`].
pub const STATUS: &str = "/incx";
/// `POST` takes a plan, and gives an [`Update`] a line. The job is cancelled if the caller hangs up.
pub const JOBS: &str = "/incx/jobs";
/// `POST` takes the jobs that an executor is busy with.
pub const BUSY: &str = "/incx/busy";
/// A job must have this header, which also keeps web pages from posting one.
pub const BUILD_HEADER: &str = "incx-build";
/// The most bytes in a plan, or in any other message.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// The scheduler's status. Its form never changes, so that any two builds can tell that they differ.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub build: String,
    #[serde(default)]
    pub executors: usize,
    #[serde(default)]
    pub cores: usize,
    /// The seconds of silence after which an executor counts as lost.
    #[serde(default)]
    pub executor_timeout: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Update {
    /// The rows of the tasks that have ended.
    Progress {
        read: u64,
        written: u64,
    },
    /// What one task made.
    Report(String),
    Done,
    /// A lost executor left work that cannot be trusted, so the job must start again.
    Spoilt,
    Failed(Failure),
}

pub fn check_build(peer: &str, build: &str) -> Result<()> {
    if build == BUILD {
        return Ok(());
    }
    let shown: String = build.escape_debug().take(40).collect();
    Err(Error::project(format!("version mismatch: {peer} runs incx {shown}, not {BUILD}"))
        .with_hint("run the same build of incx as the caller, the scheduler and every executor"))
}
