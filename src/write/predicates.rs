//! `incremental_predicates`: conditions that a stored row, and the batch row beside it, must meet to match.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::take;
use futures::TryStreamExt;
use itertools::Itertools;

use super::locate::Matches;
use super::rows::Rows;
use crate::Result;
use crate::scan::{Formula, Pruner};

#[derive(Clone, Debug)]
pub struct Predicates {
    /// Over the table's columns, followed by the batch's.
    pub condition: Formula,
    /// For the parts that read only the table.
    pub pruner: Pruner,
}

impl Predicates {
    /// The matches that meet the condition. A position may come several times, with different batch rows.
    pub async fn filter(&self, matches: Matches, batch: &Rows) -> Result<Matches> {
        let schema = batch.batches[0].schema();
        let width = schema.fields().len();
        let (stored, sent): (Vec<_>, Vec<_>) = self.condition.columns.iter().partition(|&&column| column < width);
        let sent = sent.into_iter().map(|column: usize| column - width).collect_vec();
        let parquet = matches.file.open(false).await?;
        let mut batches = parquet.read(Arc::new(schema.project(&stored)?), &matches.bitmap()?)?;
        let (mut kept, mut done) = (Matches::none(matches.file.clone()), 0);
        while let Some(old) = batches.try_next().await? {
            let repeats = matches.positions[done..].chunk_by(|a, b| a == b).take(old.num_rows());
            let picks = repeats.zip(0_u32..).flat_map(|(same, row)| same.iter().map(move |_| row));
            let picks = arrow::array::UInt32Array::from_iter_values(picks);
            let rows = &matches.rows[done..][..picks.len()];
            let mut columns: Vec<_> = old.columns().iter().map(|values| take(values, &picks, None)).try_collect()?;
            columns.extend(batch.gather(&sent, rows)?);
            let column = |at: usize| columns[self.condition.columns.partition_point(|&other| other < at)].clone();
            let met = self.condition.evaluate_with(rows.len(), &column)?;
            for at in (0..rows.len()).filter(|&at| met.is_valid(at) && met.as_boolean().value(at)) {
                kept.push(matches.positions[done + at], rows[at]);
            }
            done += rows.len();
        }
        Ok(kept)
    }
}
