//! The built side of a join in memory, and the rows that probing it gives.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::Join;
use super::band::Bounds;
use crate::Result;
use crate::engine::operators::buckets::{lazily, sliced};
use crate::engine::operators::filter::coalesced;
use crate::engine::operators::operator::evaluate;
use crate::engine::operators::sort_keys::Grouped;
use crate::scan::{BATCH_ROWS, Batches, batch_of};
use crate::write::{KeySet, Keys};

pub struct Table {
    join: Arc<Join>,
    rows: RecordBatch,
    /// `None` if the join has no keys, so that all rows are one group.
    keys: Option<KeySet>,
    /// The rows of each key, by its leader. `None` if each row is its own key's only one.
    groups: Option<Grouped>,
    bounds: Option<Bounds>,
    /// Which rows have been matched, if the join's kind asks.
    matched: Vec<AtomicBool>,
    /// How many streams are still probing.
    probing: AtomicUsize,
    _memory: Option<MemoryReservation>,
}

/// Which rows of a side go into a batch.
#[derive(Clone, Copy)]
enum Pick<'a> {
    All(&'a RecordBatch),
    Some(&'a RecordBatch, &'a UInt32Array),
    Nulls,
}

impl Table {
    pub fn new(join: Arc<Join>, rows: RecordBatch, memory: Option<MemoryReservation>) -> Result<Self> {
        let (mut keys, count) = (evaluate(&join.keys[0], &rows)?, rows.num_rows());
        let nulls = keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.nulls()));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0 && !join.nulls_match);
        let present = nulls.map(|nulls| UInt32Array::from_iter_values(nulls.inner().set_indices_u32()));
        if let Some(present) = &present {
            keys = keys.iter().map(|key| take(key, present, None)).try_collect()?;
        }
        let keys = (!keys.is_empty()).then(|| Keys::new(&keys).map(KeySet::new)).transpose()?;
        let mut groups = match &keys {
            None => Some(Grouped::adjacent(vec![0, count as u32])),
            Some(set) if set.distinct == count => None,
            Some(set) => Some(Grouped::new(set.leaders.iter().map(|&leader| leader as usize), set.leaders.len())),
        };
        if let Some((groups, present)) = groups.as_mut().zip(present) {
            groups.places.iter_mut().for_each(|place| *place = present.value(*place as usize));
        }
        let bounds = join.band.as_ref().zip(groups.as_mut()).and_then(|(band, groups)| band.arrange(&rows, groups));
        let matched = (0..if join.keeps(0).is_some() { count } else { 0 }).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { join, rows, keys, groups, bounds, matched, probing: AtomicUsize::new(0), _memory: memory })
    }

    /// The join's rows, in a stream for each probing one. The last to end gives the built rows that stand alone.
    pub fn probe(self, inputs: Vec<Batches>) -> Vec<Batches> {
        let table = Arc::new(Self { probing: inputs.len().into(), ..self });
        let joined = |input: Batches| {
            let (probed, last) = (table.clone(), table.clone());
            let rows =
                input.and_then(move |batch| std::future::ready(Probe::new(probed.clone(), batch).map(stream::iter)));
            let rest = lazily(move || {
                let is_last = last.probing.fetch_sub(1, AcqRel) == 1 && !last.matched.is_empty();
                let matched = || BooleanBuffer::collect_bool(last.matched.len(), |row| last.matched[row].load(Relaxed));
                let alone = if is_last { last.alone(0, &last.rows, matched())? } else { None };
                Ok(alone.map_or(stream::empty().boxed(), sliced))
            });
            coalesced(table.join.schema.clone(), rows.try_flatten().chain(rest).boxed())
        };
        inputs.into_iter().map(joined).collect()
    }

    /// What the join gives of one side's rows apart from pairs, once it is known which of them matched.
    fn alone(&self, side: usize, rows: &RecordBatch, matched: BooleanBuffer) -> Result<Option<RecordBatch>> {
        let Some(keeps) = self.join.keeps(side) else { return Ok(None) };
        let kept = keeps.map(|is_matched| if is_matched { matched.clone() } else { !&matched });
        let kept = kept.map(|kept| UInt32Array::from_iter_values(kept.set_indices_u32()));
        let (count, mut picks) = (kept.as_ref().map_or(rows.num_rows(), UInt32Array::len), [Pick::Nulls; 2]);
        picks[side] =
            kept.as_ref().filter(|_| count < rows.num_rows()).map_or(Pick::All(rows), |kept| Pick::Some(rows, kept));
        let marks: ArrayRef = Arc::new(BooleanArray::new(matched, None));
        (count > 0).then(|| assemble(&self.join.schema, &self.join.columns, picks, Some(marks), count)).transpose()
    }
}

/// One probing batch, whose pairs are given a batch at a time.
struct Probe {
    table: Arc<Table>,
    rows: RecordBatch,
    /// Each row that has candidates, and where they are among the table's groups.
    found: Vec<(u32, Range<u32>)>,
    /// How many of those are done.
    done: usize,
    /// In place of those, when no two built rows have one key: the built and the probing rows whose keys are equal.
    only: Option<[Vec<u32>; 2]>,
    /// Which rows have been matched. `None` once the batch is done with.
    matched: Option<Vec<bool>>,
}

impl Probe {
    fn new(table: Arc<Table>, rows: RecordBatch) -> Result<Self> {
        let (join, count) = (&table.join, rows.num_rows());
        let [probing, leaders] = match &table.keys {
            Some(set) => set.matches(&Keys::new(&evaluate(&join.keys[1], &rows)?)?),
            None => [(0..count as u32).collect(), vec![0; count]],
        };
        let (mut found, mut only, mut matched) = (Vec::new(), None, vec![false; count]);
        match &table.groups {
            None => only = Some([leaders, probing]),
            Some(Grouped { starts, .. }) => {
                let group = |leader: u32| starts[leader as usize]..starts[leader as usize + 1];
                found.extend(probing.into_iter().zip(leaders.into_iter().map(group)));
            }
        }
        if let Some((band, bounds)) = join.band.as_ref().zip(table.bounds.as_ref()) {
            band.narrow(&rows, bounds, &mut found);
        }
        if !join.gives_pairs() && join.filter.is_none() {
            for (row, group) in found.drain(..) {
                matched[row as usize] = true;
                if !table.matched.is_empty() && !table.matched[table.place(group.start) as usize].load(Relaxed) {
                    group.for_each(|at| table.matched[table.place(at) as usize].store(true, Relaxed));
                }
            }
        }
        Ok(Self { table, rows, found, done: 0, only, matched: Some(matched) })
    }

    fn is_done(&self) -> bool {
        self.only.is_none() && self.done == self.found.len()
    }

    /// The next built and probing rows whose keys are equal.
    fn candidates(&mut self) -> [Vec<u32>; 2] {
        let most = self.rows.num_rows().max(BATCH_ROWS);
        let (mut built, mut probing) = (Vec::with_capacity(most), Vec::with_capacity(most));
        while let Some((row, group)) = self.found.get_mut(self.done).filter(|_| built.len() < most) {
            for at in group.by_ref().take(most - built.len()) {
                built.push(self.table.place(at));
                probing.push(*row);
            }
            self.done += usize::from(group.start >= group.end);
        }
        [built, probing]
    }

    /// The next built and probing rows that match.
    fn pairs(&mut self) -> Result<[Vec<u32>; 2]> {
        let [built, probing] = self.only.take().unwrap_or_else(|| self.candidates());
        let table = &self.table;
        let Some(filter) = table.join.filter.as_ref().filter(|_| !built.is_empty()) else {
            return Ok([built, probing]);
        };
        let [built, probing] = [built, probing].map(UInt32Array::from);
        let picks = [Pick::Some(&table.rows, &built), Pick::Some(&self.rows, &probing)];
        let tested = assemble(filter.schema(), filter.column_indices(), picks, None, built.len())?;
        let passes = filter.expression().evaluate(&tested)?.into_array(built.len())?;
        let passes = passes.as_boolean();
        let passes = passes.nulls().map_or(passes.values().clone(), |known| passes.values() & known.inner());
        Ok([built, probing].map(|places| passes.set_indices().map(|at| places.value(at)).collect()))
    }

    fn step(&mut self) -> Result<Option<RecordBatch>> {
        let (table, count) = (self.table.clone(), self.rows.num_rows());
        let (join, mut is_first) = (&table.join, self.done == 0);
        while !self.is_done() {
            let [built, probing] = self.pairs()?;
            if !table.matched.is_empty() {
                // Other cores keep a line that is only read.
                let unmatched = built.iter().map(|&row| &table.matched[row as usize]).filter(|is| !is.load(Relaxed));
                unmatched.for_each(|is_matched| is_matched.store(true, Relaxed));
            }
            let is_done = self.is_done();
            let Some(matched) = &mut self.matched else { break };
            // When no row has two matches, the probing columns can be passed on as they are.
            let is_aligned = std::mem::take(&mut is_first)
                && is_done
                && (probing.len() == count || join.keeps(1).is_some())
                && probing.is_sorted_by(|a, b| a < b)
                && !matched.contains(&true);
            probing.iter().for_each(|&row| matched[row as usize] = true);
            if !join.gives_pairs() || built.is_empty() {
                continue;
            }
            if !is_aligned {
                let [built, probing] = [built, probing].map(UInt32Array::from);
                let picks = [Pick::Some(&table.rows, &built), Pick::Some(&self.rows, &probing)];
                return assemble(&join.schema, &join.columns, picks, None, built.len()).map(Some);
            }
            let mut places = built;
            if probing.len() < count {
                let built = std::mem::replace(&mut places, vec![0; count]);
                probing.iter().zip(built).for_each(|(&row, place)| places[row as usize] = place);
            }
            let places =
                UInt32Array::new(places.into(), (probing.len() < count).then(|| NullBuffer::new(bits(matched))));
            self.matched = None;
            let picks = [Pick::Some(&table.rows, &places), Pick::All(&self.rows)];
            return assemble(&join.schema, &join.columns, picks, None, count).map(Some);
        }
        self.matched
            .take()
            .filter(|_| join.keeps(1).is_some())
            .map_or(Ok(None), |matched| table.alone(1, &self.rows, bits(&matched)))
    }
}

impl Iterator for Probe {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step().transpose()
    }
}

impl Table {
    #[inline]
    fn place(&self, at: u32) -> u32 {
        self.groups.as_ref().map_or(at, |groups| groups.places[at as usize])
    }
}

impl Join {
    fn gives_pairs(&self) -> bool {
        matches!(self.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    /// Set if a side's rows are given apart from pairs: those that matched, those that did not, or else all.
    fn keeps(&self, side: usize) -> Option<Option<bool>> {
        match if side == 0 { self.kind } else { self.kind.swap() } {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => Some(Some(false)),
            JoinType::LeftSemi => Some(Some(true)),
            JoinType::LeftMark => Some(None),
            _ => None,
        }
    }
}

fn bits(flags: &[bool]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(flags.len(), |row| flags[row])
}

fn assemble(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    picks: [Pick<'_>; 2],
    marks: Option<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| {
        match (picks[usize::from(column.side == JoinSide::Right)], &marks) {
            (_, Some(marks)) if column.side == JoinSide::None => Ok(marks.clone()),
            (Pick::All(side), _) => Ok(side.column(column.index).clone()),
            (Pick::Some(side, places), _) => take(side.column(column.index), places, None),
            (Pick::Nulls, _) => Ok(new_null_array(field.data_type(), rows)),
        }
    });
    batch_of(schema.clone(), columns.try_collect()?, rows)
}
