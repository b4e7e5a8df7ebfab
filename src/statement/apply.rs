//! Carries out the rows of a change's query: stored rows are hidden by their places, and new rows are written.
//!
//! The columns that an update leaves alone are read last, and only at the places of the rows that it changes.

use std::collections::HashMap;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::dialect::statement::{Effect, Step};
use crate::engine::Session;
use crate::scan::Dataset;
use crate::write::{Conform, Places, Rows, TableWriter, Update};
use crate::{Error, Result};
use incx_storage::format::{DataFile, RowCounts, TableSchema};

/// The query's columns before its values: a stored row's place, and the clause's number.
const PLACE: usize = 0;
const CLAUSE: usize = 1;

/// The new files, the positions to hide by their file's path, and the counts of rows.
pub type Applied = (Vec<DataFile>, HashMap<String, RoaringBitmap>, RowCounts);

pub struct Applier<'a> {
    stored: Dataset,
    schema: &'a TableSchema,
    writer: TableWriter,
    /// The bytes of updated rows that may wait for their other columns.
    memory: usize,
    lanes: Vec<Lane>,
    updated: Places,
    deleted: Places,
    inserted: u64,
}

/// The rows of one clause.
struct Lane {
    clause: i64,
    effect: Effect,
    message: String,
    conform: Conform,
    /// Set if the clause is an update that has no value for some of the table's columns.
    update: Option<Update>,
    /// Rows that lack the kept columns, with the places of the stored rows that they replace.
    waiting: Vec<RecordBatch>,
    places: Vec<i64>,
    bytes: usize,
}

impl<'a> Applier<'a> {
    pub fn new(stored: Dataset, schema: &'a TableSchema, writer: TableWriter, memory: usize) -> Self {
        let (updated, deleted) = (Places::none(&stored), Places::none(&stored));
        Self { stored, schema, writer, memory, lanes: Vec::new(), updated, deleted, inserted: 0 }
    }

    /// Runs a change's query.
    pub async fn run(&mut self, session: &Session, plan: LogicalPlan, steps: &[Step]) -> Result<()> {
        let plan = session.prepare(plan).await?.plan;
        let mut rows = session.execute(&plan).await?;
        self.follow(steps);
        while let Some(batch) = rows.try_next().await? {
            self.push(&batch).await?;
        }
        Ok(())
    }

    /// Opens a lane for each clause, which takes that clause's values from the query's columns.
    fn follow(&mut self, steps: &[Step]) {
        let mut first = CLAUSE + 1;
        for Step { clause, effect, columns, message } in steps {
            let conform = Conform::placing(columns, first, self.schema);
            let kept = (0..self.schema.columns.len()).filter(|at| !columns.contains(at)).collect_vec();
            let keeps_some = *effect == Effect::Update && !kept.is_empty();
            let update = keeps_some.then(|| Update::keeping(&kept, self.schema.arrow()));
            let (waiting, places, bytes) = Default::default();
            self.lanes.push(Lane {
                clause: *clause,
                effect: *effect,
                message: message.clone(),
                conform,
                update,
                waiting,
                places,
                bytes,
            });
            first += columns.len();
        }
    }

    async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let clauses = cast(batch.column(CLAUSE), &DataType::Int64)?;
        for at in 0..self.lanes.len() {
            let Lane { clause, effect, .. } = self.lanes[at];
            let rows = filter_record_batch(batch, &eq(&clauses, &Int64Array::new_scalar(clause))?)?;
            if effect == Effect::Error && rows.num_rows() > 0 {
                return Err(Error::data(match self.lanes[at].message.as_str() {
                    "" => "a row has met the merge's `error` clause",
                    message => message,
                }));
            }
            let places = match rows.column(PLACE).as_primitive_opt::<Int64Type>() {
                Some(places) if effect != Effect::Insert => &places.values()[..],
                _ => &[],
            };
            self.hide(places, effect)?;
            if effect == Effect::Delete || rows.num_rows() == 0 {
                continue;
            }
            let (share, lane) = (self.memory / self.lanes.len(), &mut self.lanes[at]);
            let new = lane.conform.apply(&rows)?;
            if lane.update.is_none() {
                self.inserted += if effect == Effect::Insert { new.num_rows() as u64 } else { 0 };
                self.writer.write(new).await?;
                continue;
            }
            lane.bytes += new.get_array_memory_size() + size_of_val(places);
            lane.places.extend(places);
            lane.waiting.push(new);
            if lane.bytes > share {
                self.complete(at).await?;
            }
        }
        Ok(())
    }

    /// A row may be deleted twice, but any other second change to it would make the result a matter of chance.
    fn hide(&mut self, places: &[i64], effect: Effect) -> Result<()> {
        let is_second_change = match effect {
            Effect::Delete => {
                self.deleted.insert(places);
                self.updated.contains_any(places)
            }
            _ => !self.updated.insert(places) || self.deleted.contains_any(places),
        };
        if is_second_change {
            return Err(Error::data("more than one source row would change the same row of the table")
                .with_hint("keep one source row for each key, for example with `qualify row_number() ... = 1`"));
        }
        Ok(())
    }

    /// Writes a lane's waiting rows, with the kept columns of the rows that they replace.
    async fn complete(&mut self, lane: usize) -> Result<()> {
        let Lane { update: Some(update), waiting, places, bytes, .. } = &mut self.lanes[lane] else { return Ok(()) };
        let (new, places) = (Rows::new(std::mem::take(waiting)), std::mem::take(places));
        *bytes = 0;
        update.write(&self.stored, &places, &new, &mut self.writer).await
    }

    pub async fn finish(mut self) -> Result<Applied> {
        for lane in 0..self.lanes.len() {
            self.complete(lane).await?;
        }
        let (updated, deleted) = (self.updated.count(), self.deleted.count());
        let hidden = self.updated.union(self.deleted).by_path(&self.stored);
        Ok((self.writer.finish().await?, hidden, RowCounts { inserted: self.inserted, updated, deleted, unchanged: 0 }))
    }
}
