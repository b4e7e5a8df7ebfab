use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How far a piece of work has come. Clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    read: AtomicU64,
    to_read: AtomicU64,
    written: AtomicU64,
    executors: AtomicU64,
}

impl Progress {
    /// Rows that scans have produced.
    pub fn rows_read(&self) -> u64 {
        self.0.read.load(Relaxed)
    }

    /// Rows in the files that the scans planned so far will open.
    pub fn rows_to_read(&self) -> u64 {
        self.0.to_read.load(Relaxed)
    }

    /// Rows that have been encoded.
    pub fn rows_written(&self) -> u64 {
        self.0.written.load(Relaxed)
    }

    /// The most executors that one job on a cluster has had files from.
    pub(crate) fn executors(&self) -> u64 {
        self.0.executors.load(Relaxed)
    }

    pub(crate) fn note_executors(&self, executors: u64) {
        self.0.executors.fetch_max(executors, Relaxed);
    }

    pub(crate) fn add_read(&self, rows: u64) {
        self.0.read.fetch_add(rows, Relaxed);
    }

    pub(crate) fn add_to_read(&self, rows: u64) {
        self.0.to_read.fetch_add(rows, Relaxed);
    }

    pub(crate) fn add_written(&self, rows: u64) {
        self.0.written.fetch_add(rows, Relaxed);
    }
}
