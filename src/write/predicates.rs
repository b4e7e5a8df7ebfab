//! `incremental_predicates`: conditions that a stored row, and the batch row beside it, must meet to match.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use futures::TryStreamExt;
use itertools::Itertools;

use super::matches::{Matches, Pairs};
use super::rows::Rows;
use crate::Result;
use crate::scan::{Formula, Pruner};

#[derive(Clone, Debug)]
pub struct Predicates {
    /// All the predicates as one formula, over the table's columns followed by the batch's.
    pub condition: Formula,
    /// Rules out files by the predicates that read only the table.
    pub pruner: Pruner,
}

impl Predicates {
    /// The matches that meet the condition. A position may come several times, with different batch rows.
    pub async fn filter(&self, matches: Matches, batch: &Rows) -> Result<Matches> {
        let schema = batch.batches[0].schema();
        let width = schema.fields().len();
        let (stored, sent): (Vec<_>, Vec<_>) = self.condition.columns.iter().partition(|&&column| column < width);
        let sent = sent.into_iter().map(|column: usize| column - width).collect_vec();
        let mut pairs = matches.read(Arc::new(schema.project(&stored)?), batch, &sent).await?;
        let mut kept = Matches::none(matches.file.clone());
        while let Some(Pairs { first, len, stored, new }) = pairs.try_next().await? {
            let columns = [stored, new].concat();
            let column = |at: usize| columns[self.condition.columns.partition_point(|&other| other < at)].clone();
            let met = self.condition.evaluate_with(len, &column)?;
            for at in (0..len).filter(|&at| met.is_valid(at) && met.as_boolean().value(at)) {
                kept.push(matches.positions[first + at], matches.rows[first + at]);
            }
        }
        Ok(kept)
    }
}
