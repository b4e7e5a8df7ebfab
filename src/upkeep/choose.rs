//! Which files are worth compacting. A healthy file is never rewritten to take in a few rows.
//!
//! Small files merge when that makes them several times larger, so a row is rewritten a few times in its life.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::Tuning;
use incx_storage::format::{DataFile, TableSchema, TableState};

/// For a build, a file is worn once this many of its rows in 100 are deleted.
const WORN_PERCENT: u64 = 30;
/// How many files of one size a build lets gather.
const FILES_PER_MERGE: u64 = 5;
/// The writer may close a file at this size, so it would cut a merge of such files apart again.
const SMALL_BYTES: u64 = 16 << 20;
/// A lookback sends a row again for about this many versions.
const LOOKBACK_VERSIONS: u64 = 8;

pub struct Policy {
    file_rows: u64,
    /// The most live rows to rewrite in one commit.
    budget: u64,
    /// Worn files wait until they have this many deleted rows between them.
    least_waste: u64,
    /// Do all that helps or that erases deleted rows, and not only what repays a build's time.
    is_thorough: bool,
    /// Files to leave alone, such as those that the next run may well replace.
    busy: HashSet<String>,
}

/// A file, and how many of its live rows are to move.
pub type Choice<'a> = (&'a DataFile, u64);

impl Policy {
    pub fn on_demand(tuning: &Tuning) -> Self {
        let file_rows = tuning.file_rows as u64;
        Self { file_rows, budget: file_rows.saturating_mul(8), least_waste: 0, is_thorough: true, busy: HashSet::new() }
    }

    /// Leaves the build's own files alone too, so that models downstream can still tell its rows from older ones.
    pub fn after_build(tuning: &Tuning, before: &TableState, after: &TableState) -> Self {
        let had: HashMap<_, _> = before.files.iter().map(|file| (&file.path, file.live_rows())).collect();
        let is_busy = |file: &DataFile| {
            let is_melting = had.get(&file.path).is_some_and(|had| file.live_rows() * 4 <= had * 3);
            file.added == after.changed || (is_melting && file.added.0 + LOOKBACK_VERSIONS > after.version.0)
        };
        let busy = after.files.iter().filter(|file| is_busy(file)).map(|file| file.path.clone()).collect();
        let written: u64 = after.files.iter().filter(|file| file.added > before.version).map(|file| file.rows).sum();
        let file_rows = tuning.file_rows as u64;
        let budget = file_rows.div_ceil(4).max(written);
        Self { file_rows, budget, least_waste: written / 2, is_thorough: false, busy }
    }

    /// Keeps a series of steps from going over its own work.
    pub fn leave_new_files(&mut self, before: &TableState, after: &TableState) {
        let old: HashSet<_> = before.paths().collect();
        self.busy.extend(after.paths().filter(|path| !old.contains(path)).cloned());
    }

    /// Under this many rows, the cost of a file or of a commit is all overhead.
    fn trifle(&self) -> u64 {
        self.file_rows.div_ceil(512)
    }

    fn is_worn(&self, file: &DataFile, table: &TableState) -> bool {
        let deleted = file.rows - file.live_rows();
        match self.is_thorough {
            true => deleted > 0 || table.schema().is_some_and(|schema| has_dropped_column(file, schema)),
            false => deleted * 100 >= file.rows * WORN_PERCENT && deleted >= self.trifle(),
        }
    }

    /// A date with 1/32 of a full file has a file to itself, which no merge would make larger.
    fn is_small(&self, file: &DataFile, is_one_date: bool) -> bool {
        file.live_rows() < self.file_rows / if is_one_date { 32 } else { 8 } && file.size < SMALL_BYTES
    }

    pub fn choose<'a>(&self, table: &'a TableState, is_one_date: &dyn Fn(&DataFile) -> bool) -> Vec<Choice<'a>> {
        let idle = table.files.iter().map(|file| &**file).filter(|file| !self.busy.contains(&file.path));
        let small = idle.clone().filter(|file| self.is_small(file, is_one_date(file)));
        let mut chosen = self.merge(small.sorted_by_key(|file| file.live_rows()).collect());
        let mut room = self.budget.saturating_sub(chosen.iter().map(|(_, rows)| rows).sum());
        let merged: HashSet<_> = chosen.iter().map(|(file, _)| &file.path).collect();
        let worn = idle.filter(|file| self.is_worn(file, table) && !merged.contains(&file.path)).collect_vec();
        if worn.iter().map(|file| file.rows - file.live_rows()).sum::<u64>() < self.least_waste {
            return chosen;
        }
        for file in worn {
            // A file that is over the whole budget is emptied a part at a time.
            if file.live_rows() <= room || chosen.is_empty() {
                let rows = file.live_rows().min(room);
                chosen.push((file, rows));
                room -= rows;
            }
        }
        chosen
    }

    /// The most of the smallest files that are worth one merge.
    fn merge<'a>(&self, small: Vec<&'a DataFile>) -> Vec<Choice<'a>> {
        let (mut rows, mut weight, mut count) = (0, 0, 0);
        for (taken, file) in (1..).zip(&small) {
            let largest = file.live_rows().max(self.trifle());
            (rows, weight) = (rows + file.live_rows(), weight + largest);
            let pays = match self.is_thorough {
                true => taken > 1,
                false => taken >= FILES_PER_MERGE && weight >= largest * (FILES_PER_MERGE - 1),
            };
            if pays && rows <= self.budget {
                count = taken as usize;
            }
        }
        small[..count].iter().map(|file| (*file, file.live_rows())).collect()
    }
}

fn has_dropped_column(file: &DataFile, schema: &TableSchema) -> bool {
    file.stats.keys().any(|id| schema.columns.iter().all(|column| column.id != *id))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use incx_storage::format::{Deletes, Version};

    fn file(path: String, rows: u64, deleted: u64, added: Version) -> Arc<DataFile> {
        let deletes = (deleted > 0).then(|| Deletes { path: String::new(), offset: 0, size: 0, rows: deleted });
        Arc::new(DataFile { path, size: rows * 20, rows, added, deletes, ..DataFile::default() })
    }

    /// Plays runs that each add files of these sizes. Gives the most files at a time, and the rows rewritten.
    fn play(runs: u64, sizes: &[u64]) -> (usize, u64) {
        let (mut table, mut most, mut rewritten) = (TableState::empty(uuid::Uuid::nil()), 0, 0);
        for run in (1..=runs).map(Version) {
            let before = table.clone();
            (table.version, table.changed) = (run, run);
            table.files.extend(sizes.iter().map(|&rows| file(format!("{run} {rows}"), rows, 0, run)));
            let chosen = Policy::after_build(&Tuning::default(), &before, &table).choose(&table, &|_| false);
            let rows = chosen.iter().map(|(_, rows)| rows).sum();
            let paths = chosen.iter().map(|(file, _)| file.path.clone()).collect_vec();
            table.files.retain(|file| !paths.contains(&file.path));
            table.files.extend((rows > 0).then(|| file(run.to_string(), rows, 0, before.version)));
            (most, rewritten) = (most.max(table.files.len()), rewritten + rows);
        }
        (most, rewritten)
    }

    #[test]
    fn tiny_runs_leave_a_handful_of_files() {
        assert!(play(1000, &[10]).0 <= 7);
        let (files, rewritten) = play(1000, &[1000]);
        assert!(files <= 16 && rewritten <= 4 * 1_000_000, "{files} {rewritten}");
    }

    #[test]
    fn late_rows_never_rewrite_a_large_file() {
        let (files, rewritten) = play(100, &[970_000, 30_000]);
        assert!(files <= 112 && rewritten <= 100 * 2 * 30_000, "{files} {rewritten}");
    }

    #[test]
    fn a_worn_file_waits_out_the_lookback_and_moves_within_the_budget() {
        let table = |version, deleted| TableState {
            version: Version(version),
            changed: Version(version),
            files: vec![file("day".into(), 2_000_000, deleted, Version(1))],
            ..TableState::empty(uuid::Uuid::nil())
        };
        let moved = |before: TableState, after: TableState| -> u64 {
            let policy = Policy::after_build(&Tuning::default(), &before, &after);
            policy.choose(&after, &|_| true).iter().map(|(_, rows)| rows).sum()
        };
        assert_eq!(moved(table(1, 0), table(2, 900_000)), 0);
        assert_eq!(moved(table(2, 500_000), table(3, 510_000)), 0);
        assert_eq!(moved(table(2, 900_000), table(3, 900_000)), 1 << 19);
    }
}
