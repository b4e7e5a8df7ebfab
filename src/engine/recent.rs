//! The rows that this process's latest commits removed and added, so that readers of a table need not find them again.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use crate::write::{Resources, size_of};
use incx_storage::format::Input;

const MOST_BYTES: usize = 256 << 20;

/// Rows with all their table's columns.
#[derive(Default)]
pub struct ChangedRows {
    pub removed: Vec<RecordBatch>,
    pub added: Vec<RecordBatch>,
}

#[derive(Default)]
pub struct RecentChanges(Mutex<VecDeque<Entry>>);

struct Entry {
    /// The table before and after.
    states: [Input; 2],
    rows: Arc<ChangedRows>,
    memory: MemoryReservation,
}

impl RecentChanges {
    /// The oldest changes make room.
    pub fn note(&self, states: [Input; 2], rows: Arc<ChangedRows>, resources: &Resources) {
        let (mut entries, memory) = (self.0.lock(), resources.reserve());
        if memory.try_grow(rows.removed.iter().chain(&rows.added).map(size_of).sum()).is_ok() {
            entries.push_back(Entry { states, rows, memory });
        }
        while entries.iter().map(|entry| entry.memory.size()).sum::<usize>()
            > MOST_BYTES.min(resources.step_memory() / 2)
        {
            entries.pop_front();
        }
    }

    pub fn between(&self, before: &Input, after: &Input) -> Option<Arc<ChangedRows>> {
        self.0.lock().iter().find(|entry| entry.states.iter().eq([before, after])).map(|entry| entry.rows.clone())
    }
}
