//! What incx and its scheduler say to each other, over HTTP on the port of Ballista's own service.

use std::io;

use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};

use super::BUILD;
use crate::wire::{from_json, to_json};
use crate::{Error, ErrorKind, Result};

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

/// In a task's error, this marker comes before a [`Failure`] in hexadecimal, which no quoting changes.
const MARKER: &str = "incx-failure:";

/// An error that keeps its kind and its hint on the way from an executor, though Ballista passes on only text.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind(), message: error.message().to_owned(), hint: error.hint().map(str::to_owned) }
    }
}

impl From<Failure> for Error {
    fn from(Failure { kind, message, hint }: Failure) -> Self {
        hint.into_iter().fold(Self::new(kind, message), Self::with_hint)
    }
}

impl Failure {
    /// The failure that a failed job's message carries, or else one made of the message itself.
    pub fn of_job(message: &str) -> Self {
        let carried = message.split_once(MARKER).and_then(|(_, rest)| {
            let digits = rest.split(|next: char| !next.is_ascii_hexdigit()).next()?;
            from_json(hex::decode(digits).ok()?).ok()
        });
        carried.unwrap_or_else(|| {
            let error = Error::storage(format!("the cluster gave up: {}", message.trim()));
            error.with_hint("check that executors are running, and read their logs").into()
        })
    }

    /// The failure as a task's error. Ballista tries a task again after an error of input or output.
    pub fn of_task(self) -> DataFusionError {
        let text = format!("{MARKER}{}", hex::encode(to_json(&self).unwrap_or_default()));
        match self.kind {
            ErrorKind::Storage => DataFusionError::IoError(io::Error::other(text)),
            _ => DataFusionError::Execution(text),
        }
    }
}
