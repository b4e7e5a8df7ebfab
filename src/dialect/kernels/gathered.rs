//! Aggregates that need all of a group's rows at once: percentiles, modes, and those whose order matters.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, ListArray, StringViewBuilder, UInt32Array, new_empty_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{FilterBuilder, SortOptions, concat, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Accumulator, AggregateUDF, EmitTo, GroupsAccumulator};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::aggregate::{Aggregate, aggregate_of, passing};
use super::percentile::{Fraction, Percentile};
use super::sliding::chosen;
use crate::engine::operators::sort_keys::{Grouped, SortKeys};
use crate::write::{detach_array, items, size_of_array};
use crate::{Error, Result};

/// Rows that cannot be chosen are dropped once there are this many, and several for each group.
const DROPPED_AT: usize = 1 << 16;

/// The result that is computed from a group's values, once they are in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Summary {
    First,
    Last,
    /// A list of the first few values.
    Leading(usize),
    /// The value by which a share of the values is reached.
    Reaching(Fraction),
    Interpolated(Percentile),
    /// Of the commonest values, the first.
    Mode,
    Entropy,
    /// The values' texts, with a separator between them.
    Joined(String),
}

/// An aggregate of a value and then its sort keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gathered {
    pub summary: Summary,
    /// The direction of each key. Rows that tie stay in the order in which they came.
    pub order: Vec<SortOptions>,
    pub distinct: bool,
}

impl Aggregate for Arc<Gathered> {
    fn state(&self, inputs: &[FieldRef]) -> Vec<DataType> {
        inputs.iter().map(|input| DataType::new_list(input.data_type().clone(), true)).collect()
    }

    fn start(&self, inputs: &[FieldRef], _: &DataType, moving: bool) -> Box<dyn Accumulator> {
        Box::new(Rows { moving, count: 1, ..Rows::new(self, inputs) })
    }

    fn start_groups(&self, inputs: &[FieldRef], _: &DataType) -> Box<dyn GroupsAccumulator> {
        Box::new(Rows::new(self, inputs))
    }
}

/// Whether an aggregate's state is all its rows.
pub(crate) fn is_holistic(function: &AggregateUDF) -> bool {
    aggregate_of::<Arc<Gathered>>(function).is_some_and(|gathered| !gathered.chooses_one())
}

impl Gathered {
    fn chooses_one(&self) -> bool {
        matches!(self.summary, Summary::First | Summary::Last) && !self.distinct
    }

    /// Whether, of two rows, the one that came later is the one to choose.
    fn later_wins(&self, columns: &[ArrayRef]) -> Result<impl Fn(u32, u32) -> bool + use<>> {
        let (keys, is_first) =
            (SortKeys::new(&columns[1..], &self.order, columns[0].len())?, self.summary == Summary::First);
        Ok(move |earlier, later| keys.compare(later, earlier).is_lt() == is_first)
    }

    pub(super) fn over_frames(&self, args: &[ArrayRef], frames: &[Range<usize>]) -> Result<Option<ArrayRef>> {
        self.chooses_one().then(|| chosen(&args[0], frames, self.later_wins(args)?)).transpose()
    }

    /// Each group's rows in order, or only those of them that can count.
    fn arranged(&self, columns: &[ArrayRef], groups: &[u32], count: usize) -> Result<Grouped> {
        if self.chooses_one() {
            let (later_wins, mut winners) = (self.later_wins(columns)?, vec![None; count]);
            for (row, &group) in (0..).zip(groups) {
                let winner = &mut winners[group as usize];
                *winner = winner.filter(|earlier| !later_wins(*earlier, row)).or(Some(row));
            }
            return Ok(regrouped(winners.into_iter()));
        }
        let mut rows = Grouped::new(groups.iter().map(|&group| group as usize), count);
        if !self.order.is_empty() {
            rows.sort(&SortKeys::new(&columns[1..], &self.order, groups.len())?);
        }
        if self.distinct {
            let mut is_first = vec![false; rows.places.len()];
            tally(&columns[0], &rows)?.into_iter().flatten().for_each(|(first, _)| is_first[first] = true);
            rows = regrouped(rows.ranges().map(|group| group.filter(|&at| is_first[at]).map(|at| rows.places[at])));
        }
        Ok(match self.summary {
            Summary::Leading(most) if most < rows.places.len() => {
                regrouped(rows.ranges().map(|group| rows.places[group].iter().copied().take(most)))
            }
            _ => rows,
        })
    }

    fn summarise(&self, values: &ArrayRef, rows: &Grouped) -> Result<ArrayRef> {
        let picked = |picks: &mut dyn Iterator<Item = Option<usize>>| {
            Ok(take(values, &picks.map(|at| at.map(|at| rows.places[at])).collect::<UInt32Array>(), None)?)
        };
        match &self.summary {
            Summary::First => picked(&mut rows.ranges().map(|mut group| group.next())),
            Summary::Last => picked(&mut rows.ranges().map(|mut group| group.next_back())),
            Summary::Reaching(share) => {
                picked(&mut rows.ranges().map(|mut group| group.nth(share.reached_at(group.len()))))
            }
            Summary::Mode => {
                let commonest =
                    |all: Vec<(usize, usize)>| all.into_iter().min_by_key(|(first, count)| (!count, *first));
                picked(&mut tally(values, rows)?.into_iter().map(|all| commonest(all).map(|(first, _)| first)))
            }
            Summary::Leading(_) => lists(values, rows, Some(rows.ranges().map(|group| !group.is_empty()).collect())),
            Summary::Interpolated(percentile) => Ok(percentile.of(values, rows)?),
            Summary::Entropy => {
                let each = tally(values, rows)?.into_iter().zip(rows.ranges()).map(|(counts, group)| {
                    let (all, counts) = (group.len() as f64, counts.into_iter().map(|(_, count)| count as f64));
                    (all > 0.0).then(|| counts.map(|count| count / all * (all / count).log2()).sum())
                });
                Ok(Arc::new(each.collect::<Float64Array>()))
            }
            Summary::Joined(separator) => {
                let (texts, mut joined, mut text) = (values.as_string_view(), StringViewBuilder::new(), String::new());
                for group in rows.ranges() {
                    text.clear();
                    for &row in &rows.places[group.clone()] {
                        text.push_str(separator);
                        text.push_str(texts.value(row as usize));
                    }
                    match text.get(separator.len()..).filter(|_| !group.is_empty()) {
                        Some(text) => joined.try_append_value(text)?,
                        None => joined.append_null(),
                    }
                }
                Ok(Arc::new(joined.finish()))
            }
        }
    }
}

fn regrouped(groups: impl Iterator<Item = impl IntoIterator<Item = u32>>) -> Grouped {
    let mut rows = Grouped::adjacent(vec![0]);
    for group in groups {
        rows.places.extend(group);
        rows.starts.push(rows.places.len() as u32);
    }
    rows
}

/// For each group's different values, where each first is among the places, and how often it occurs.
fn tally(values: &ArrayRef, rows: &Grouped) -> Result<impl IntoIterator<Item = Vec<(usize, usize)>>> {
    let keys = SortKeys::new(&[take(values, &rows.indices(), None)?], &[SortOptions::default()], rows.places.len())?;
    let mut by_value = Grouped::adjacent(rows.starts.clone());
    by_value.sort(&keys);
    Ok(rows.ranges().map(move |group| {
        let runs = by_value.places[group].chunk_by(|a, b| keys.compare(*a, *b).is_eq());
        runs.map(|run| (run[0] as usize, run.len())).collect()
    }))
}

fn lists(values: &ArrayRef, rows: &Grouped, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    i32::try_from(rows.places.len()).map_err(|_| Error::data("an aggregate's lists have over 2 billion items"))?;
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(rows.ranges().map(|group| group.len()));
    Ok(Arc::new(ListArray::try_new(item, offsets, take(values, &rows.indices(), None)?, nulls)?))
}

/// The rows of some groups. As a plain accumulator, it has one.
#[derive(Debug)]
struct Rows {
    gathered: Arc<Gathered>,
    /// Whether rows also leave, so that none may be dropped.
    moving: bool,
    /// The rows so far, in at least one chunk. A chunk has an array for each argument.
    chunks: Vec<Vec<ArrayRef>>,
    /// Each row's group, and how many groups there are.
    groups: Vec<u32>,
    count: usize,
    bytes: usize,
}

impl Rows {
    fn new(gathered: &Arc<Gathered>, inputs: &[FieldRef]) -> Self {
        let chunks = vec![inputs.iter().map(|input| new_empty_array(input.data_type())).collect()];
        Self { gathered: gathered.clone(), moving: false, chunks, groups: Vec::new(), count: 0, bytes: 0 }
    }

    fn push(&mut self, columns: Vec<ArrayRef>, groups: impl Iterator<Item = usize>, count: usize) -> Result<()> {
        self.bytes += columns.iter().map(size_of_array).sum::<usize>();
        self.chunks.push(columns);
        self.groups.extend(groups.map(|group| group as u32));
        self.count = count;
        let most = match self.gathered.summary {
            Summary::Leading(most) => most,
            _ => {
                if self.gathered.chooses_one() {
                    1
                } else {
                    usize::MAX
                }
            }
        };
        // A window gives its rows one at a time, and asks for a result after each.
        let is_due = self.groups.len() > DROPPED_AT || self.chunks.len() == 2 && count == 1;
        if is_due && !self.moving && self.groups.len() / 4 > most.saturating_mul(count) {
            let columns = self.columns()?;
            let kept = self.gathered.arranged(&columns, &self.groups, count)?;
            self.keep(&columns, &kept)?;
        }
        Ok(())
    }

    fn columns(&mut self) -> Result<Vec<ArrayRef>> {
        if self.chunks.len() > 1 {
            let column = |at: usize| concat(&self.chunks.iter().map(|chunk| chunk[at].as_ref()).collect_vec());
            self.chunks = vec![(0..self.chunks[0].len()).map(column).try_collect()?];
        }
        Ok(self.chunks[0].clone())
    }

    fn keep(&mut self, columns: &[ArrayRef], rows: &Grouped) -> Result<()> {
        let kept = columns.iter().map(|column| detach_array(&take(column, &rows.indices(), None)?));
        self.chunks = vec![kept.try_collect()?];
        self.bytes = self.chunks[0].iter().map(size_of_array).sum();
        self.groups = rows.ranges().zip(0..).flat_map(|(rows, group)| std::iter::repeat_n(group, rows.len())).collect();
        self.count = rows.ranges().len();
        Ok(())
    }

    /// The columns, and the rows that count in the groups that are asked for. Those groups are then forgotten.
    fn emit(&mut self, emit: Option<EmitTo>) -> Result<(Vec<ArrayRef>, Grouped)> {
        let columns = self.columns()?;
        let mut rows = self.gathered.arranged(&columns, &self.groups, self.count)?;
        if let Some(emit) = emit {
            let given = if let EmitTo::First(given) = emit { given } else { self.count };
            self.keep(&columns, &regrouped(rows.ranges().skip(given).map(|group| rows.places[group].iter().copied())))?;
            rows.starts.truncate(given + 1);
            rows.places.truncate(rows.starts[given] as usize);
        }
        Ok((columns, rows))
    }

    fn states(&mut self, emit: Option<EmitTo>) -> Result<Vec<ArrayRef>> {
        let (columns, rows) = self.emit(emit)?;
        columns.iter().map(|column| lists(column, &rows, None)).collect()
    }

    fn results(&mut self, emit: Option<EmitTo>) -> Result<ArrayRef> {
        let (columns, rows) = self.emit(emit)?;
        self.gathered.summarise(&columns[0], &rows)
    }
}

impl GroupsAccumulator for Rows {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DfResult<()> {
        let Some(passes) = filter else { return Ok(self.push(args.to_vec(), groups.iter().copied(), count)?) };
        let (kept, passes) = (passing(filter, groups.len()), FilterBuilder::new(passes).optimize().build());
        let columns = args.iter().map(|column| passes.filter(column)).try_collect()?;
        Ok(self.push(columns, kept.set_indices().map(|row| groups[row]), count)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        let lengths = states[0].as_list::<i32>().offsets().lengths();
        let groups = groups.iter().zip(lengths).flat_map(|(&group, rows)| std::iter::repeat_n(group, rows));
        Ok(self.push(states.iter().map(|lists| items(lists.as_list())).collect(), groups, count)?)
    }

    fn convert_to_state(&self, args: &[ArrayRef], filter: Option<&BooleanArray>) -> DfResult<Vec<ArrayRef>> {
        let kept = passing(filter, args[0].len());
        let rows = regrouped(kept.iter().zip(0..).map(|(is_kept, row)| is_kept.then_some(row)));
        Ok(args.iter().map(|column| lists(column, &rows, None)).collect::<Result<_>>()?)
    }

    fn state(&mut self, emit: EmitTo) -> DfResult<Vec<ArrayRef>> {
        Ok(self.states(Some(emit))?)
    }

    fn evaluate(&mut self, emit: EmitTo) -> DfResult<ArrayRef> {
        Ok(self.results(Some(emit))?)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes + size_of_val(self.groups.as_slice())
    }
}

impl Accumulator for Rows {
    fn update_batch(&mut self, args: &[ArrayRef]) -> DfResult<()> {
        Ok(self.push(args.to_vec(), std::iter::repeat_n(0, args[0].len()), 1)?)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> DfResult<()> {
        let (gone, left) = (args[0].len(), self.groups.len() - args[0].len());
        self.chunks = vec![self.columns()?.iter().map(|column| column.slice(gone, left)).collect()];
        self.groups.truncate(left);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.moving
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        self.states(None)?.iter().map(|lists| ScalarValue::try_from_array(lists, 0)).collect()
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        ScalarValue::try_from_array(&self.results(None)?, 0)
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
