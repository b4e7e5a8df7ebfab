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
pub struct RecentChanges {
    entries: Mutex<VecDeque<Entry>>,
    /// Set for a staged engine's, whose versions' numbers mean something else unless they are published.
    below: Option<Arc<Self>>,
}

struct Entry {
    /// The table before and after.
    states: [Input; 2],
    rows: Arc<ChangedRows>,
    memory: MemoryReservation,
}

impl RecentChanges {
    pub fn over(below: &Arc<Self>) -> Self {
        Self { below: Some(below.clone()), ..Self::default() }
    }

    /// Passes a stage's changes down if it was published, and forgets them otherwise.
    pub fn end_stage(&self, is_published: bool, resources: &Resources) {
        for Entry { states, rows, memory } in std::mem::take(&mut *self.entries.lock()) {
            drop(memory);
            if let Some(below) = self.below.as_ref().filter(|_| is_published) {
                below.note(states, rows, resources);
            }
        }
    }

    /// The oldest changes make room.
    pub fn note(&self, states: [Input; 2], rows: Arc<ChangedRows>, resources: &Resources) {
        let (mut entries, memory) = (self.entries.lock(), resources.reserve());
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
        let is_wanted = |entry: &&Entry| entry.states.iter().eq([before, after]);
        let own = self.entries.lock().iter().find(is_wanted).map(|entry| entry.rows.clone());
        own.or_else(|| self.below.as_ref()?.between(before, after))
    }
}
