//! How a dataset's files are divided among the partitions of a scan.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::dataset::FileKind;
use super::{Dataset, ScanFile};

/// Fewer rows than this are not worth a core of their own.
const ROWS_PER_CORE: u64 = 1 << 16;

/// One of `of` parts of a file's row groups.
#[derive(Clone, Debug)]
pub struct Share {
    pub file: Arc<ScanFile>,
    pub part: u64,
    pub of: u64,
    /// Whether the parts take turns, or each has a run of neighbouring groups.
    pub is_striped: bool,
}

/// Its presence in a session's config says that the partitions of a plan will run in different processes.
#[derive(Debug)]
pub struct Spread {
    /// The fewest rows that are worth a task.
    pub task_rows: u64,
}

impl Share {
    pub fn whole(file: Arc<ScanFile>) -> Self {
        Self { file, part: 0, of: 1, is_striped: false }
    }

    /// The numbers of the share's row groups, given the rows of all the file's.
    pub(super) fn groups(&self, all: &[Range<u32>]) -> Vec<usize> {
        let part = |at: usize, rows: &Range<u32>| match self.is_striped {
            true => at as u64 % self.of,
            false => u64::from(rows.start.midpoint(rows.end)) * self.of / self.file.rows,
        };
        (0..all.len()).filter(|&at| !all[at].is_empty() && part(at, &all[at]) == self.part).collect()
    }

    pub fn rows(&self) -> u64 {
        self.file.live_rows() / self.of
    }
}

fn splits(file: &ScanFile) -> bool {
    !matches!(file.kind, FileKind::Source { text: Some(_), .. })
}

/// Every partition moves through the files in order, so that rows come out nearly in the order they were stored.
pub fn in_step(dataset: &Dataset, cores: usize) -> Vec<Vec<Share>> {
    let count = (dataset.live_rows() / ROWS_PER_CORE).clamp(1, cores as u64);
    let mut partitions = vec![(0, Vec::new()); count as usize];
    for (at, file) in dataset.files.iter().enumerate() {
        let of = if splits(file) { (file.rows / ROWS_PER_CORE).clamp(1, count) } else { 1 };
        // Row groups split unevenly in the same way in each file, so partitions take turns at each part.
        for share in
            (0..of).map(|part| Share { file: file.clone(), part: (part + at as u64) % of, of, is_striped: true })
        {
            if let Some((load, shares)) = partitions.iter_mut().min_by_key(|(load, _)| *load) {
                *load += share.rows();
                shares.push(share);
            }
        }
    }
    partitions.into_iter().map(|(_, shares)| shares).collect()
}

impl Spread {
    /// Each partition has a run of neighbouring files, and so whole dates, which it can write by itself.
    pub(super) fn in_runs(&self, dataset: &Dataset, tasks: usize) -> Vec<Vec<Share>> {
        let rows = dataset.live_rows();
        let count = (rows / self.task_rows).clamp(1, tasks as u64);
        let each = rows.div_ceil(count).max(1);
        let (mut partitions, mut before) = (vec![Vec::new(); count as usize], 0);
        for file in &dataset.files {
            let of = if splits(file) { file.live_rows().div_ceil(each).max(1) } else { 1 };
            for share in (0..of).map(|part| Share { file: file.clone(), part, of, is_striped: false }) {
                let middle = before + share.rows() / 2;
                before += share.rows();
                partitions[(middle / each).min(count - 1) as usize].push(share);
            }
        }
        let used = partitions.into_iter().filter(|shares| !shares.is_empty());
        used.pad_using(1, |_| Vec::new()).collect()
    }
}
