//! The one retry loop. Writers take no lock: one that finds its version taken starts again from what the winner left.

use std::time::Duration;

use uuid::Uuid;

use super::Snapshot;
use crate::format::RelationName;
use crate::{Error, ErrorKind, Result};

/// Some writer wins every race, so this is reached only when very many write to one table at once.
const MAX_ATTEMPTS: u32 = 50;

/// What came of an attempt to commit.
#[derive(Debug)]
pub enum Publish<T = Snapshot> {
    Done(T),
    /// Another writer committed to this table first, so what the attempt read is out of date.
    LostRace(RelationName),
}

impl<T> Publish<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Publish<U> {
        match self {
            Self::Done(value) => Publish::Done(convert(value)),
            Self::LostRace(table) => Publish::LostRace(table),
        }
    }
}

/// What the earlier attempts at a piece of work have shown.
#[derive(Clone, Copy, Default)]
pub struct Attempt {
    pub races_lost: u32,
    /// Set once an attempt has run out of memory, so that the next takes the slower plans that can spill.
    pub has_little_memory: bool,
}

/// Does `work` again after each lost race, and once more if it runs out of memory.
pub async fn retry<T, F: Future<Output = Result<Publish<T>>>>(mut work: impl FnMut(Attempt) -> F) -> Result<T> {
    let mut attempt = Attempt::default();
    loop {
        match work(attempt).await {
            Ok(Publish::Done(value)) => return Ok(value),
            Ok(Publish::LostRace(table)) if attempt.races_lost + 1 == MAX_ATTEMPTS => {
                let error = Error::storage(format!("other writers kept committing to `{table}` first"));
                return Err(error.with_hint("run it again"));
            }
            Ok(Publish::LostRace(_)) => {
                // The wait is random, up to a second, so that the losers of one race do not all meet in the next.
                let millis = Uuid::new_v4().as_u64_pair().1 % (8 << attempt.races_lost.min(7));
                tokio::time::sleep(Duration::from_millis(millis)).await;
                attempt.races_lost += 1;
            }
            Err(error) if error.kind() == ErrorKind::Memory && !attempt.has_little_memory => {
                attempt.has_little_memory = true
            }
            Err(error) => return Err(error),
        }
    }
}
