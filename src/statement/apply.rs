//! Carries out the rows of a change's query: stored rows are hidden by their places, and new rows are written.
//!
//! The columns that an update leaves alone are read last, and only at the places of the rows that it changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::dialect::statement::{Effect, Step};
use crate::scan::Dataset;
use crate::write::{Conform, Rows, TableWriter};
use crate::{Error, Result};
use incx_storage::format::{DataFile, RowCounts, TableSchema};

/// The query's columns before its values: a stored row's place, and the clause's number.
const PLACE: usize = 0;
const CLAUSE: usize = 1;

pub struct Applier<'a> {
    stored: Dataset,
    schema: &'a TableSchema,
    writer: TableWriter,
    /// The bytes of updated rows that may wait for their other columns.
    memory: usize,
    lanes: Vec<Lane>,
    /// Positions by the number of their file.
    updated: BTreeMap<usize, RoaringBitmap>,
    deleted: BTreeMap<usize, RoaringBitmap>,
    inserted: u64,
}

/// The rows of one clause.
struct Lane {
    clause: i64,
    effect: Effect,
    conform: Conform,
    /// The table's columns that an update has no value for.
    kept: Vec<usize>,
    /// Rows that lack those, with the places of the rows that they replace.
    waiting: Vec<RecordBatch>,
    places: Vec<i64>,
    bytes: usize,
}

impl<'a> Applier<'a> {
    pub fn new(stored: Dataset, schema: &'a TableSchema, writer: TableWriter, memory: usize) -> Self {
        let (lanes, updated, deleted) = Default::default();
        Self { stored, schema, writer, memory, lanes, updated, deleted, inserted: 0 }
    }

    /// Learns what the query's columns are for.
    pub fn follow(&mut self, steps: &[Step]) {
        let mut first = CLAUSE + 1;
        for Step { clause, effect, columns } in steps {
            let conform = Conform::placing(columns, first, self.schema);
            let kept = (0..self.schema.columns.len()).filter(|at| *effect == Effect::Update && !columns.contains(at));
            let (waiting, places, bytes) = Default::default();
            self.lanes.push(Lane {
                clause: *clause,
                effect: *effect,
                conform,
                kept: kept.collect(),
                waiting,
                places,
                bytes,
            });
            first += columns.len();
        }
    }

    pub async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let clauses = cast(batch.column(CLAUSE), &DataType::Int64)?;
        for at in 0..self.lanes.len() {
            let Lane { clause, effect, .. } = self.lanes[at];
            let rows = filter_record_batch(batch, &eq(&clauses, &Int64Array::new_scalar(clause))?)?;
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
            if lane.kept.is_empty() {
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
        let (own, other) = match effect {
            Effect::Delete => (&mut self.deleted, &self.updated),
            _ => (&mut self.updated, &self.deleted),
        };
        for run in places.chunk_by(|a, b| Dataset::split_place(*a).0 == Dataset::split_place(*b).0) {
            let file = Dataset::split_place(run[0]).0;
            let (own, other) = (own.entry(file).or_default(), other.get(&file));
            for position in run.iter().map(|place| Dataset::split_place(*place).1) {
                let is_second = !own.insert(position) && effect != Effect::Delete;
                if is_second || other.is_some_and(|other| other.contains(position)) {
                    return Err(Error::data("more than one source row would change the same row of the table")
                        .with_hint(
                            "keep one source row for each key, for example with `qualify row_number() ... = 1`",
                        ));
                }
            }
        }
        Ok(())
    }

    /// Writes a lane's waiting rows, in the order of the rows that they replace.
    async fn complete(&mut self, lane: usize) -> Result<()> {
        let lane = &mut self.lanes[lane];
        let (new, places) = (Rows::new(std::mem::take(&mut lane.waiting)), std::mem::take(&mut lane.places));
        lane.bytes = 0;
        let order = (0..places.len() as u32).sorted_unstable_by_key(|&row| places[row as usize]).collect_vec();
        let place_of = |row: &u32| Dataset::split_place(places[*row as usize]);
        let given = (0..self.schema.columns.len()).filter(|at| !lane.kept.contains(at)).collect_vec();
        let (kept, whole) = (Arc::new(self.stored.schema.project(&lane.kept)?), self.schema.arrow());
        for mut rows in order.chunk_by(|a, b| place_of(a).0 == place_of(b).0).collect_vec() {
            let file = self.stored.files[place_of(&rows[0]).0].open(false).await?;
            let positions: RoaringBitmap = rows.iter().map(|row| place_of(row).1).collect();
            let mut stored = file.read(kept.clone(), &positions)?;
            while let Some(old) = stored.try_next().await? {
                let these =
                    rows.split_off(..old.num_rows()).ok_or_else(|| Error::internal("a file gave too many rows"))?;
                let values = given.iter().zip(new.gather(&given, these)?);
                let columns =
                    values.chain(lane.kept.iter().zip(old.columns().iter().cloned())).sorted_by_key(|(at, _)| **at);
                let columns = columns.map(|(_, values)| values).collect();
                self.writer.write(RecordBatch::try_new(whole.clone(), columns)?).await?;
            }
        }
        Ok(())
    }

    /// The new files, the positions that leave by their file's path, and the tally.
    pub async fn finish(mut self) -> Result<(Vec<DataFile>, HashMap<String, RoaringBitmap>, RowCounts)> {
        for lane in 0..self.lanes.len() {
            self.complete(lane).await?;
        }
        let [updated, deleted] = [&self.updated, &self.deleted].map(|rows| rows.values().map(RoaringBitmap::len).sum());
        let mut hidden: HashMap<_, RoaringBitmap> = HashMap::new();
        for (file, positions) in self.updated.into_iter().chain(self.deleted) {
            if let Some(file) = self.stored.files[file].stored() {
                *hidden.entry(file.path.clone()).or_default() |= positions;
            }
        }
        Ok((self.writer.finish().await?, hidden, RowCounts { inserted: self.inserted, updated, deleted, unchanged: 0 }))
    }
}
