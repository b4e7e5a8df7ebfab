//! Each window function, computed for many partitions at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;
use itertools::Itertools;

use super::frames::Sorted;
use super::portable::{Filtered, Forward};
use crate::Result;
use crate::dialect::{is_holistic, over_frames};
use crate::engine::operators::aggregate::Function;
use crate::engine::operators::operator::evaluate;

/// An aggregate that cannot slide is computed afresh for each frame, unless frames are longer than this on average.
const SHORT_FRAME: usize = 32;
/// How many rows of frames are copied out at a time for that.
const COPIED_ROWS: usize = 1 << 18;

type Expr = Arc<dyn PhysicalExpr>;

pub struct Call {
    pub stock: Arc<dyn WindowExpr>,
    /// `None` for a function that takes one partition at a time.
    kind: Option<Kind>,
}

enum Kind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    /// A value from another row, and whether rows in which it is NULL are passed over.
    Value(Expr, Place, bool),
    Aggregate(Aggregation),
}

#[derive(Clone, Copy)]
enum Place {
    /// So many rows after the current one.
    Offset(isize),
    /// After so many rows of the frame.
    Nth(usize),
    Last,
}

pub struct Aggregation {
    pub function: Function,
    filter: Option<Expr>,
}

impl Call {
    pub fn new(stock: &Arc<dyn WindowExpr>, input: &SchemaRef) -> Result<Self> {
        let plain = stock.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = stock.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
        let Some(call) = plain.or(sliding).filter(|call| !call.ignore_nulls()) else {
            return Ok(Self { stock: stock.clone(), kind: Kind::of(stock.as_ref()) });
        };
        let mut args = call.expressions();
        let (function, filter) = match call.fun().inner().downcast_ref() {
            Some(Filtered(function)) => (&**function, args.pop()),
            None => (call.fun(), None),
        };
        let function = Function::new(function, &args, input.clone(), call.is_distinct())?;
        Ok(Self { stock: stock.clone(), kind: Some(Kind::Aggregate(Aggregation { function, filter })) })
    }

    /// Set if the call is an aggregate of its whole partition, in no order.
    pub fn total(&self) -> Option<&Aggregation> {
        let (Some(Kind::Aggregate(aggregation)), frame) = (&self.kind, self.stock.get_window_frame()) else {
            return None;
        };
        let is_end = |bound: &WindowFrameBound| {
            bound.is_unbounded() || (*bound == WindowFrameBound::CurrentRow && frame.units == WindowFrameUnits::Range)
        };
        (self.stock.order_by().is_empty() && is_end(&frame.start_bound) && is_end(&frame.end_bound))
            .then_some(aggregation)
    }

    pub fn evaluate(&self, sorted: &Sorted<'_>) -> Result<ArrayRef> {
        if let Some(values) = self.at_once(sorted)? {
            return Ok(values);
        }
        let each =
            sorted.partitions.ranges().map(|rows| self.stock.evaluate(&sorted.rows.slice(rows.start, rows.len())));
        let each: Vec<_> = each.try_collect()?;
        Ok(concat(&each.iter().map(AsRef::as_ref).collect_vec())?)
    }

    fn at_once(&self, sorted: &Sorted<'_>) -> Result<Option<ArrayRef>> {
        let counts = |values: Vec<u64>| Ok(Some(Arc::new(UInt64Array::from(values)) as ArrayRef));
        let shares = |values: Vec<f64>| Ok(Some(Arc::new(Float64Array::from(values)) as ArrayRef));
        let frames = || sorted.frames(self.stock.get_window_frame());
        match &self.kind {
            None => Ok(None),
            Some(Kind::RowNumber) => counts(sorted.each_row(|all, row| (row - all.start + 1) as u64)),
            Some(Kind::Rank) => counts(sorted.each_peer(|all, peers, at| (peers[at].start - all.start + 1) as u64)),
            Some(Kind::DenseRank) => counts(sorted.each_peer(|_, _, at| at as u64 + 1)),
            Some(Kind::PercentRank) => shares(
                sorted.each_peer(|all, peers, at| (peers[at].start - all.start) as f64 / (all.len() - 1).max(1) as f64),
            ),
            Some(Kind::CumeDist) => {
                shares(sorted.each_peer(|all, peers, at| (peers[at].end - all.start) as f64 / all.len() as f64))
            }
            Some(Kind::Ntile(tiles)) => {
                counts(sorted.each_row(|all, row| tile(row - all.start, all.len(), *tiles) as u64))
            }
            Some(Kind::Value(value, place, skips_nulls)) => {
                let values = value.evaluate(sorted.rows)?.into_array(sorted.rows.num_rows())?;
                let kept = Kept::new(values.logical_nulls().filter(|_| *skips_nulls).as_ref().map(NullBuffer::inner));
                let picks = match *place {
                    Place::Offset(offset) => Some(sorted.each_row(|all, row| kept.neighbour(all, row, offset))),
                    Place::Nth(before) => {
                        frames().map(|all| all.iter().map(|frame| kept.within(frame).nth(before)).collect())
                    }
                    Place::Last => frames().map(|all| all.iter().map(|frame| kept.within(frame).next_back()).collect()),
                };
                let Some(picks) = picks else { return Ok(None) };
                let places = picks.iter().map(|pick| pick.map_or(0, |pick| kept.place(pick))).collect();
                let found = BooleanBuffer::collect_bool(picks.len(), |row| picks[row].is_some());
                Ok(Some(take(&values, &UInt32Array::new(places, Some(found.into())), None)?))
            }
            Some(Kind::Aggregate(aggregation)) => {
                frames().map_or(Ok(None), |frames| aggregation.over(sorted.rows, frames))
            }
        }
    }
}

impl Kind {
    fn of(stock: &dyn WindowExpr) -> Option<Self> {
        let call = stock.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
        let call = call.as_any().downcast_ref::<WindowUDFExpr>()?;
        let (function, skips_nulls) = match call.fun().inner().downcast_ref() {
            Some(Forward { function, ignores_nulls }) => (function, *ignores_nulls),
            None => (call.fun(), false),
        };
        let integer = |at: usize| {
            let value = call.args().get(at)?.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()?;
            isize::try_from(i64::try_from(value).ok()?).ok()
        };
        let positive = |at: usize| usize::try_from(integer(at)?).ok().filter(|count| *count > 0);
        let value = |place| {
            Some(Self::Value(call.args().first().filter(|_| call.args().len() < 3)?.clone(), place, skips_nulls))
        };
        match function {
            _ if *function == row_number::row_number_udwf() => Some(Self::RowNumber),
            _ if *function == rank::rank_udwf() => Some(Self::Rank),
            _ if *function == rank::dense_rank_udwf() => Some(Self::DenseRank),
            _ if *function == rank::percent_rank_udwf() => Some(Self::PercentRank),
            _ if *function == cume_dist::cume_dist_udwf() => Some(Self::CumeDist),
            _ if *function == ntile::ntile_udwf() => positive(0).map(Self::Ntile),
            _ if *function == lead_lag::lag_udwf() => value(Place::Offset(integer(1)?.checked_neg()?)),
            _ if *function == lead_lag::lead_udwf() => value(Place::Offset(integer(1)?)),
            _ if *function == nth_value::first_value_udwf() => value(Place::Nth(0)),
            _ if *function == nth_value::nth_value_udwf() => value(Place::Nth(positive(1)? - 1)),
            _ if *function == nth_value::last_value_udwf() => value(Place::Last),
            _ => None,
        }
    }
}

/// The first tiles have one row more than the others.
fn tile(row: usize, rows: usize, tiles: usize) -> usize {
    let (size, larger) = (rows / tiles, rows % tiles);
    1 + if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

/// The rows that count, numbered from 0. `None` if all do.
struct Kept(Option<(Vec<u32>, Vec<u32>)>);

impl Kept {
    fn new(mask: Option<&BooleanBuffer>) -> Self {
        Self(mask.map(|mask| {
            let mut before = vec![0];
            mask.iter().enumerate().for_each(|(row, is_kept)| before.push(before[row] + u32::from(is_kept)));
            (before, mask.set_indices_u32().collect())
        }))
    }

    #[inline]
    fn within(&self, rows: &Range<usize>) -> Range<usize> {
        self.0.as_ref().map_or(rows.clone(), |(before, _)| before[rows.start] as usize..before[rows.end] as usize)
    }

    #[inline]
    fn place(&self, number: usize) -> u32 {
        self.0.as_ref().map_or(number as u32, |(_, places)| places[number])
    }

    #[inline]
    fn neighbour(&self, partition: &Range<usize>, row: usize, offset: isize) -> Option<usize> {
        match offset {
            ..0 => self.within(&(partition.start..row)).nth_back(offset.unsigned_abs() - 1),
            0 => self.within(&(row..row + 1)).next(),
            1.. => self.within(&(row + 1..partition.end)).nth(offset.unsigned_abs() - 1),
        }
    }
}

impl Aggregation {
    pub fn arguments(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let filter = evaluate(self.filter.as_slice(), rows)?.pop().map(|filter| filter.as_boolean().clone());
        Ok((evaluate(&self.function.plain.expressions(), rows)?, filter))
    }

    /// `None` if the frames are long, and only the aggregate's own accumulator can follow them.
    fn over(&self, rows: &RecordBatch, mut frames: Vec<Range<usize>>) -> Result<Option<ArrayRef>> {
        let ((mut args, passes), plain) = (self.arguments(rows)?, &self.function.plain);
        if let Some(passes) = passes.filter(|passes| passes.true_count() < passes.len()) {
            let kept = Kept::new(Some(
                &passes.nulls().map_or(passes.values().clone(), |known| passes.values() & known.inner()),
            ));
            frames.iter_mut().for_each(|frame| *frame = kept.within(frame));
            args = args.iter().map(|values| filter(values, &passes)).try_collect()?;
        }
        if !self.function.is_distinct
            && let Some(values) = over_frames(plain.fun(), &args, &frames, plain.field().data_type())?
        {
            return Ok(Some(values));
        }
        let numbers =
            frames.chunk_by(PartialEq::eq).zip(0..).flat_map(|(same, at)| std::iter::repeat_n(at, same.len()));
        let numbers = UInt32Array::from(numbers.collect_vec());
        frames.dedup();
        if frames.iter().map(Range::len).sum::<usize>() > SHORT_FRAME * rows.num_rows() && !is_holistic(plain.fun()) {
            return Ok(None);
        }
        let (mut results, mut rest) = (Vec::new(), frames.into_iter().peekable());
        while rest.peek().is_some() {
            let (mut places, mut groups, mut count) = (Vec::new(), Vec::new(), 0);
            while let Some(frame) = rest.next_if(|_| places.len() < COPIED_ROWS) {
                places.extend(frame.map(|row| row as u32));
                groups.resize(places.len(), count);
                count += 1;
            }
            let (places, mut accumulating) = (UInt32Array::from(places), self.function.start_with(count)?);
            let copied: Vec<_> = args.iter().map(|values| take(values, &places, None)).try_collect()?;
            accumulating.update(&copied, &groups, None, count)?;
            results.push(accumulating.finish()?);
        }
        Ok(Some(take(&concat(&results.iter().map(AsRef::as_ref).collect_vec())?, &numbers, None)?))
    }
}
