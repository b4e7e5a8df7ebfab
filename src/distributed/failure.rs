//! An error keeps its kind and its hint on the way from an executor, though Ballista passes on only text.

use std::io;

use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};

use crate::wire::{from_json, to_json};
use crate::{Error, ErrorKind};

/// In a task's error, this marker comes before a [`Failure`] in hexadecimal, which no quoting changes.
const MARKER: &str = "incx-failure:";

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
