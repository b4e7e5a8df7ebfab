//! Window frames that DataFusion lacks: those with `exclude`, and those whose offsets differ from row to row.
//!
//! A whole partition is computed at once. A frame is up to three runs of rows, and an aggregate takes a long run from
//! the states of whole blocks, so that a row costs the logarithm of its frame's length.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array, make_comparator, new_empty_array};
use arrow::compute::{SortOptions, filter, partition, take};
use arrow::datatypes::{Field, FieldRef, Int64Type, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, PartitionEvaluator, Signature, Volatility, WindowFrameUnits, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::external;
use crate::Error;

/// The rows, or the blocks, that make one block of the next level.
const BLOCK: usize = 32;
/// The arguments before the sort keys: a filter, and two for each end of the frame.
const LEADING: usize = 5;

/// The rows of a frame that `exclude` leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exclusion {
    Nothing,
    CurrentRow,
    Group,
    Ties,
}

/// One end of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    Unbounded,
    Current,
    /// An offset from the current row. The edge's second argument is a bigint of rows or groups after that row. In a
    /// `range` it is the value at which the frame ends, and the first argument is the sort key in the same type.
    Offset,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub units: WindowFrameUnits,
    pub edges: [Edge; 2],
    pub exclusion: Exclusion,
    /// The direction of each sort key.
    pub order: Vec<SortOptions>,
}

/// The function that is computed from a frame's rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Computation {
    Aggregate {
        function: Arc<AggregateUDF>,
        distinct: bool,
    },
    /// The value in the row that so many others come before.
    Nth(usize),
    Last,
}

/// Takes a filter, the arguments of each edge, the sort keys, and then the computation's own arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Framed {
    name: String,
    signature: Signature,
    frame: Frame,
    computation: Computation,
}

impl Framed {
    pub fn udwf(frame: Frame, computation: Computation) -> Arc<WindowUDF> {
        let name = match &computation {
            Computation::Aggregate { function, distinct } => format!("{} {distinct} over {frame:?}", function.name()),
            other => format!("{other:?} over {frame:?}"),
        };
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Self { name, signature, frame, computation }))
    }
}

impl WindowUDFImpl for Framed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        let own = &args.input_fields()[LEADING + self.frame.order.len()..];
        let field = match &self.computation {
            Computation::Aggregate { function, .. } => function.return_field(own)?,
            _ => own[0].clone(),
        };
        Ok(Arc::new(Field::new(args.name(), field.data_type().clone(), true)))
    }
}

impl PartitionEvaluator for Framed {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (kept, (keys, values)) = (args[0].as_boolean(), args[LEADING..].split_at(self.frame.order.len()));
        let values: Vec<_> = values.iter().map(|values| filter(values, kept)).try_collect()?;
        let mut kept_before = vec![0];
        for (row, is_kept) in kept.iter().enumerate() {
            kept_before.push(kept_before[row] + usize::from(is_kept == Some(true)));
        }
        let frames = self.frame.runs(&args[1..LEADING], keys, rows)?.into_iter();
        let frames = frames.map(|runs| runs.map(|run| kept_before[run.start]..kept_before[run.end]));
        let places = frames.clone().map(|runs| runs.into_iter().flatten().map(|place| place as u64));
        let places: UInt64Array = match &self.computation {
            Computation::Aggregate { function, distinct } => {
                return Blocks::new(function, *distinct, values)?.over(frames);
            }
            Computation::Nth(before) => places.map(|mut places| places.nth(*before)).collect(),
            Computation::Last => places.map(|mut places| places.next_back()).collect(),
        };
        Ok(take(&values[0], &places, None)?)
    }
}

impl Frame {
    /// Each row's frame: the runs before what is excluded, within it and after it.
    fn runs(&self, edges: &[ArrayRef], keys: &[ArrayRef], rows: usize) -> Result<Vec<[Range<usize>; 3]>> {
        let groups = if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() };
        let (starts, ends) = (self.places(0, &edges[..2], &groups)?, self.places(1, &edges[2..], &groups)?);
        let peers = groups.iter().flat_map(|group| group.clone().map(move |row| (row, group)));
        let runs = peers.map(|(row, group)| {
            let (start, end) = (starts[row], ends[row].max(starts[row]));
            let within = |run: Range<usize>| run.start.clamp(start, end)..run.end.clamp(start, end);
            let (gap, spared) = match self.exclusion {
                Exclusion::Nothing => (0..0, 0..0),
                Exclusion::CurrentRow => (row..row + 1, 0..0),
                Exclusion::Group => (group.clone(), 0..0),
                Exclusion::Ties => (group.clone(), row..row + 1),
            };
            [within(0..gap.start), within(spared), within(gap.end..rows)]
        });
        Ok(runs.collect())
    }

    /// For each row, the place of its frame's first row or, if `past` is 1, the place after its last.
    fn places(&self, past: usize, args: &[ArrayRef], groups: &[Range<usize>]) -> Result<Vec<usize>> {
        let rows = args[0].len();
        let peers = groups.iter().enumerate().flat_map(|(group, rows)| rows.clone().map(move |row| (row, group)));
        let group_start = |group: usize| groups.get(group).map_or(rows, |group| group.start);
        let counted = |from: usize, row: usize| {
            (from + past).saturating_add_signed(args[1].as_primitive::<Int64Type>().value(row) as isize)
        };
        let is_range = self.units == WindowFrameUnits::Range;
        if self.edges[past] == Edge::Offset && args[1].null_count() > if is_range { args[0].null_count() } else { 0 } {
            return Err(external(Error::data("the offset of a window's frame cannot be NULL")));
        }
        Ok(match (self.edges[past], self.units) {
            (Edge::Unbounded, _) => vec![past * rows; rows],
            (Edge::Current, WindowFrameUnits::Rows) => (past..past + rows).collect(),
            (Edge::Current, _) => peers.map(|(_, group)| group_start(group + past)).collect(),
            (Edge::Offset, WindowFrameUnits::Rows) => (0..rows).map(|row| counted(row, row).min(rows)).collect(),
            (Edge::Offset, WindowFrameUnits::Groups) => {
                peers.map(|(row, group)| group_start(counted(group, row))).collect()
            }
            (Edge::Offset, WindowFrameUnits::Range) => {
                let compare = make_comparator(&args[0], &args[1], self.order[0])?;
                let is_before =
                    |other: usize, row| compare(other, row).is_lt() || (past == 1 && compare(other, row).is_eq());
                (0..rows).map(|row| group_start(groups.partition_point(|group| is_before(group.start, row)))).collect()
            }
        })
    }
}

/// An aggregate's arguments, and then its states for ever larger blocks of them.
struct Blocks {
    aggregate: AggregateFunctionExpr,
    levels: Vec<Vec<ArrayRef>>,
}

impl Blocks {
    fn new(function: &Arc<AggregateUDF>, distinct: bool, values: Vec<ArrayRef>) -> Result<Self> {
        let field = |(at, values): (usize, &ArrayRef)| Field::new(at.to_string(), values.data_type().clone(), true);
        let schema = Arc::new(Schema::new(values.iter().enumerate().map(field).collect_vec()));
        let columns = (0..values.len()).map(|at| Arc::new(Column::new(&at.to_string(), at)) as Arc<dyn PhysicalExpr>);
        let aggregate = AggregateExprBuilder::new(function.clone(), columns.collect()).schema(schema).alias("frame");
        let mut count = values[0].len() / BLOCK;
        let mut blocks = Self { aggregate: aggregate.with_distinct(distinct).build()?, levels: vec![values] };
        while count > 0 {
            let states = (0..count).map(|block| {
                let mut accumulator = blocks.aggregate.create_accumulator()?;
                blocks.add(accumulator.as_mut(), blocks.levels.len() - 1, block * BLOCK..(block + 1) * BLOCK)?;
                accumulator.state()
            });
            let states: Vec<_> = states.try_collect()?;
            let part = |at: usize| ScalarValue::iter_to_array(states.iter().map(|state| state[at].clone()));
            blocks.levels.push((0..states[0].len()).map(part).try_collect()?);
            count /= BLOCK;
        }
        Ok(blocks)
    }

    fn over(&self, frames: impl ExactSizeIterator<Item = [Range<usize>; 3]>) -> Result<ArrayRef> {
        if frames.len() == 0 {
            return Ok(new_empty_array(self.aggregate.field().data_type()));
        }
        let results = frames.map(|runs| {
            let mut accumulator = self.aggregate.create_accumulator()?;
            runs.into_iter().try_for_each(|run| self.add_largest(accumulator.as_mut(), 0, run))?;
            accumulator.evaluate()
        });
        ScalarValue::iter_to_array(results.collect::<Result<Vec<_>>>()?)
    }

    /// Adds a run in order, with its middle taken from the next level.
    fn add_largest(&self, accumulator: &mut dyn Accumulator, level: usize, run: Range<usize>) -> Result<()> {
        let whole = run.start.div_ceil(BLOCK)..run.end / BLOCK;
        if whole.is_empty() {
            return self.add(accumulator, level, run);
        }
        self.add(accumulator, level, run.start..whole.start * BLOCK)?;
        self.add_largest(accumulator, level + 1, whole.clone())?;
        self.add(accumulator, level, whole.end * BLOCK..run.end)
    }

    fn add(&self, accumulator: &mut dyn Accumulator, level: usize, run: Range<usize>) -> Result<()> {
        let slices = || self.levels[level].iter().map(|values| values.slice(run.start, run.len())).collect_vec();
        match level {
            _ if run.is_empty() => Ok(()),
            0 => accumulator.update_batch(&slices()),
            _ => accumulator.merge_batch(&slices()),
        }
    }
}
