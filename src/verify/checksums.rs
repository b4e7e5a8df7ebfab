//! The first pass of a verification. Rows fall in cells by date and identity, and each cell adds the query's hashes and
//! takes away the table's. Whatever the order of the rows, a cell ends at zero if both sides have the same ones.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;

use super::sides::Reader;
use super::terms::Terms;
use crate::Result;
use crate::write::Day;

/// A filter with more ranges than this costs more than it saves.
const MAX_RANGES: usize = 32;

pub struct Cells {
    by_date: bool,
    sums: HashMap<Day, Vec<u64>>,
}

impl Cells {
    /// The cells that differ, and the number of rows on each side.
    pub async fn of(reader: Reader<'_>, sides: [&[LogicalPlan]; 2], by_date: bool) -> Result<(Self, [u64; 2])> {
        let cells = Arc::new(Mutex::new(Self { by_date, sums: HashMap::new() }));
        let [query, stored] = [(sides[0], 1), (sides[1], u64::MAX)].map(|(plans, sign)| {
            let cells = cells.clone();
            let add = move |terms: &Terms, rows: RecordBatch| {
                let ((identities, hashes), days) = (terms.fingerprints(&rows)?, days_for(by_date, terms, &rows)?);
                cells.lock().add(&days, &identities, &hashes, sign);
                Ok(rows.num_rows() as u64)
            };
            reader.each(plans, Arc::new(add)).try_fold(0, |total, rows| std::future::ready(Ok(total + rows)))
        });
        let rows = futures::try_join!(query, stored)?;
        let mut sums = std::mem::take(&mut cells.lock().sums);
        sums.retain(|_, sums| sums.iter().any(|sum| *sum != 0));
        Ok((Self { by_date, sums }, rows.into()))
    }

    fn bits(&self) -> u32 {
        if self.by_date { 8 } else { 16 }
    }

    fn add(&mut self, days: &[Day], identities: &[u64], hashes: &[u64], sign: u64) {
        let (bits, mut start) = (self.bits(), 0);
        for run in days.chunk_by(|a, b| a == b) {
            let sums = self.sums.entry(run[0]).or_insert_with(|| vec![0; 1 << bits]);
            for (identity, hash) in identities[start..start + run.len()].iter().zip(&hashes[start..]) {
                let sum = &mut sums[(identity >> (64 - bits)) as usize];
                *sum = sum.wrapping_add(hash.wrapping_mul(sign));
            }
            start += run.len();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    /// For each row, whether its cell differs.
    pub fn hold(&self, terms: &Terms, rows: &RecordBatch, identities: &[u64]) -> Result<Vec<bool>> {
        let (days, mut held) = (days_for(self.by_date, terms, rows)?, Vec::with_capacity(identities.len()));
        for run in days.chunk_by(|a, b| a == b) {
            let (sums, these) = (self.sums.get(&run[0]), &identities[held.len()..][..run.len()]);
            held.extend(these.iter().map(|at| sums.is_some_and(|sums| sums[(at >> (64 - self.bits())) as usize] != 0)));
        }
        Ok(held)
    }

    /// A few ranges that hold every date that differs, if cells go by date.
    pub fn ranges(&self) -> Option<Vec<RangeInclusive<Day>>> {
        let days = self.sums.keys().copied().filter(|day| *day != Day::MAX).sorted().collect_vec();
        let mut gaps = days.iter().tuple_windows().map(|(a, b)| b.abs_diff(*a)).sorted().rev();
        let bridged = gaps.nth(MAX_RANGES).unwrap_or(1);
        let ranges = days.chunk_by(|a, b| b.abs_diff(*a) <= bridged).map(|run| run[0]..=run[run.len() - 1]);
        let null = self.sums.contains_key(&Day::MAX).then_some(Day::MAX..=Day::MAX);
        self.by_date.then(|| ranges.chain(null).collect())
    }
}

fn days_for(by_date: bool, terms: &Terms, rows: &RecordBatch) -> Result<Vec<Day>> {
    if by_date { terms.days(rows) } else { Ok(vec![0; rows.num_rows()]) }
}
