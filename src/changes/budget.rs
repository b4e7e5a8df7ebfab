//! How much work computing changes may take, past which a rebuild is cheaper.

use super::{Outcome, Refusal};
use crate::write::Resources;

/// One step may handle one in so many of the rows that a rebuild reads and writes, and all steps together one in so many.
const STEP_SHARE: u64 = 8;
const WHOLE_SHARE: u64 = 2;
/// A step of this many rows takes about as long as starting it.
const FEW_ROWS: u64 = 20_000;
/// Lookups repeat one another in a deep plan, so their number is bounded too.
const MOST_QUERIES: u32 = 5_000;

pub struct Budget {
    pub step_rows: u64,
    rows: u64,
    bytes: usize,
    queries: u32,
}

impl Budget {
    /// For a table whose rebuild reads and writes this many rows. With none, only memory is a limit.
    pub fn new(rebuild_rows: Option<u64>, resources: &Resources) -> Self {
        let share = |of: u64| rebuild_rows.map_or(u64::MAX / 4, |rows| rows / of);
        let (step_rows, rows) = (share(STEP_SHARE).max(FEW_ROWS), share(WHOLE_SHARE).max(8 * FEW_ROWS));
        Self { step_rows, rows, bytes: (2 * resources.step_memory()).max(16 << 20), queries: MOST_QUERIES }
    }

    /// Takes the rows that a step is about to handle.
    pub(super) fn charge(&mut self, rows: u64) -> Outcome<()> {
        self.rows = self.rows.checked_sub(rows).filter(|_| rows <= self.step_rows).ok_or(Refusal::TooMuch)?;
        Ok(())
    }

    pub(super) fn charge_bytes(&mut self, bytes: usize) -> Outcome<()> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(Refusal::TooMuch)?;
        Ok(())
    }

    pub(super) fn charge_query(&mut self) -> Outcome<()> {
        self.queries = self.queries.checked_sub(1).ok_or(Refusal::TooMuch)?;
        Ok(())
    }
}
