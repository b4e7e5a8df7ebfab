//! Rows that arrive out of clustering order, put into it in bounded memory.
//!
//! They are sorted a memoryful at a time and cut into small pieces, at date boundaries where dates are large enough.
//! Reading the pieces back by their first key clusters them as well as a merge would, and compares no row again.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{OwnedRow, RowConverter, SortField};
use itertools::Itertools;

use super::clustering::Day;
use super::rows::{BATCH_ROWS, Rows, detach, size_of};
use super::{Clustering, Resources, Spool};
use crate::Result;

const MAX_UNSORTED_BYTES: usize = 256 << 20;

pub struct OutOfOrderRows {
    clustering: Clustering,
    unsorted: Vec<RecordBatch>,
    unsorted_bytes: usize,
    max_unsorted_bytes: usize,
    min_piece_rows: usize,
    sorted: Spool,
    pieces: Vec<Piece>,
}

pub struct Piece {
    first_key: OwnedRow,
    /// The number of the piece's batch in the spool.
    pub at: usize,
    pub rows: usize,
    /// The date of all its rows, if they share one.
    pub day: Option<Day>,
}

impl OutOfOrderRows {
    /// A date with `own_file_rows` is never put in one piece with another.
    pub fn new(clustering: Clustering, own_file_rows: usize, resources: &Arc<Resources>) -> Self {
        Self {
            clustering,
            unsorted: Vec::new(),
            unsorted_bytes: 0,
            max_unsorted_bytes: resources.step_memory().min(MAX_UNSORTED_BYTES),
            min_piece_rows: own_file_rows.min(256),
            sorted: Spool::new(resources),
            pieces: Vec::new(),
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.unsorted_bytes += size_of(&batch);
        self.unsorted.push(batch);
        if self.unsorted_bytes >= self.max_unsorted_bytes { self.sort() } else { Ok(()) }
    }

    fn sort(&mut self) -> Result<()> {
        let rows = Rows::new(std::mem::take(&mut self.unsorted));
        self.unsorted_bytes = 0;
        if rows.len == 0 {
            return Ok(());
        }
        let (order, days) = self.clustering.order(&rows)?;
        let day = |row: &u32| days.as_ref().map(|days| days[*row as usize]);
        let dates = order.chunk_by(|a, b| day(a) == day(b)).map(|rows| (rows.len(), rows.len() < self.min_piece_rows));
        let stretches = dates.coalesce(|a, b| if a.1 && b.1 { Ok((a.0 + b.0, true)) } else { Err((a, b)) });
        let mut rest = &order[..];
        for (len, _) in stretches.collect_vec() {
            for piece in rest[..len].chunks(BATCH_ROWS) {
                let batch = detach(&rows.take(piece)?)?;
                let first = self.clustering.sort_keys(&batch.slice(0, 1))?;
                let fields = first.iter().map(|key| SortField::new(key.data_type().clone())).collect();
                let first_key = RowConverter::new(fields)?.convert_columns(&first)?.row(0).owned();
                let day = day(&piece[0]).filter(|first| Some(*first) == day(&piece[piece.len() - 1]));
                self.pieces.push(Piece { first_key, at: self.sorted.len(), rows: piece.len(), day });
                self.sorted.push(batch)?;
            }
            rest = &rest[len..];
        }
        Ok(())
    }

    /// All the pieces in clustering order, and the spool that holds them.
    pub fn finish(mut self) -> Result<(Vec<Piece>, Spool)> {
        self.sort()?;
        self.pieces.sort_by(|a, b| (&a.first_key, a.day.is_none()).cmp(&(&b.first_key, b.day.is_none())));
        Ok((self.pieces, self.sorted))
    }
}
