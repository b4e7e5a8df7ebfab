//! Statistics of doubles that a few running numbers decide.
//!
//! Over a moving frame, DataFusion's subtract the rows that leave, so those rows' rounding errors and NaNs stay in
//! every later result. Here summaries are only ever joined.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::scalar::ScalarValue;

use super::aggregate::{Aggregate, passing};
use super::floats::positive_nan;
use super::sliding::slide;
use incx_storage::format::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Sum,
    Product,
    SampleVariance,
    PopulationVariance,
    StandardError,
    Skewness,
    SampleKurtosis,
    PopulationKurtosis,
    /// A statistic of `y` and `x`, in the rows that have both.
    Paired(Paired),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Paired {
    SampleCovariance,
    PopulationCovariance,
    Correlation(Dialect),
    Slope(Dialect),
    Intercept,
    Determination,
    MeanOfX,
    MeanOfY,
    SquaresOfX,
    SquaresOfY,
    Products,
}

/// The count of some rows, and then: a sum and its rounding error; a product; a mean and the sums of the second to
/// fourth powers of deviations; or the means of `y` and `x` and the sums of the deviations' products `yy`, `xx`, `xy`.
type Summary = [f64; 6];

impl Statistic {
    #[inline]
    fn join(self, a: Summary, b: Summary) -> Summary {
        let (left, right, n, gap) = (a[0], b[0], a[0] + b[0], b[1] - a[1]);
        if left == 0.0 || right == 0.0 {
            return if left == 0.0 { b } else { a };
        }
        let (weight, mean) = (left * right / n, a[1] + gap * right / n);
        match self {
            Self::Sum => {
                let sum = a[1] + b[1];
                let added = sum - a[1];
                [n, sum, a[2] + b[2] + (a[1] - (sum - added)) + (b[1] - added), 0.0, 0.0, 0.0]
            }
            Self::Product => [n, a[1] * b[1], 0.0, 0.0, 0.0, 0.0],
            Self::Paired(_) => {
                let x_gap = b[2] - a[2];
                let joined = |at: usize, product: f64| a[at] + b[at] + product * weight;
                [
                    n,
                    mean,
                    a[2] + x_gap * right / n,
                    joined(3, gap * gap),
                    joined(4, x_gap * x_gap),
                    joined(5, gap * x_gap),
                ]
            }
            _ => {
                let (step, between) = (gap / n, gap * gap * weight);
                let cubes = between * step * (left - right) + 3.0 * step * (left * b[2] - right * a[2]);
                let fourths = between * step * step * (left * left - left * right + right * right)
                    + 6.0 * step * step * (left * left * b[2] + right * right * a[2])
                    + 4.0 * step * (left * b[3] - right * a[3]);
                [n, mean, a[2] + b[2] + between, a[3] + b[3] + cubes, a[4] + b[4] + fourths, 0.0]
            }
        }
    }

    fn finish(self, summary: Summary) -> Option<f64> {
        let [n, first, squares, cubes, fourths, _] = summary;
        let (varies, excess) = (squares != 0.0, n * fourths / (squares * squares) - 3.0);
        match self {
            _ if n == 0.0 => None,
            Self::Sum if first.is_finite() => Some(first + summary[2]),
            Self::Sum | Self::Product => Some(first),
            Self::SampleVariance => (n > 1.0).then(|| squares / (n - 1.0)),
            Self::PopulationVariance => Some(squares / n),
            Self::StandardError => Some((squares / n).sqrt() / n.sqrt()),
            Self::Skewness => (n > 2.0 && varies).then(|| n * (n - 1.0).sqrt() / (n - 2.0) * cubes / squares.powf(1.5)),
            Self::SampleKurtosis => {
                (n > 3.0 && varies).then(|| (n - 1.0) * ((n + 1.0) * excess + 6.0) / ((n - 2.0) * (n - 3.0)))
            }
            Self::PopulationKurtosis => varies.then_some(excess),
            Self::Paired(paired) => paired.finish(summary),
        }
    }
}

impl Paired {
    /// Where a side is constant, DuckDB's correlation and slope are NaN, and Snowflake's NULL.
    fn finish(self, [n, y, x, yy, xx, xy]: Summary) -> Option<f64> {
        let correlation = xy / n / ((xx / n).sqrt() * (yy / n).sqrt());
        match self {
            Self::SampleCovariance => (n > 1.0).then(|| xy / (n - 1.0)),
            Self::PopulationCovariance => Some(xy / n),
            Self::Correlation(dialect) => {
                (dialect == Dialect::DuckDb || (xx != 0.0 && yy != 0.0)).then_some(correlation)
            }
            Self::Slope(dialect) => (dialect == Dialect::DuckDb || xx != 0.0).then(|| xy / xx),
            Self::Intercept => (xx != 0.0).then(|| y - xy / xx * x),
            Self::Determination => (xx != 0.0).then_some(if yy == 0.0 { 1.0 } else { correlation * correlation }),
            Self::MeanOfX => Some(x),
            Self::MeanOfY => Some(y),
            Self::SquaresOfX => Some(xx),
            Self::SquaresOfY => Some(yy),
            Self::Products => Some(xy),
        }
    }
}

impl Aggregate for Statistic {
    fn state(&self, _: &[FieldRef]) -> Vec<DataType> {
        vec![DataType::Float64; Summary::default().len()]
    }

    fn start(&self, _: &[FieldRef], _: &DataType, moving: bool) -> Box<dyn Accumulator> {
        let newer_rows = moving.then(Vec::new);
        Box::new(Frame { statistic: *self, older: Vec::new(), newer_rows, newer: Summary::default() })
    }

    fn start_groups(&self, _: &[FieldRef], _: &DataType) -> Box<dyn GroupsAccumulator> {
        Box::new(Groups { statistic: *self, summaries: Vec::new() })
    }
}

impl Statistic {
    pub(super) fn over_frames(self, args: &[ArrayRef], frames: &[Range<usize>]) -> ArrayRef {
        self.results(slide(frames, Summary::default(), summaries(args), |a, b| self.join(a, b)))
    }

    fn results(self, summaries: impl Iterator<Item = Summary>) -> ArrayRef {
        Arc::new(summaries.map(|summary| self.finish(summary).map(positive_nan)).collect::<Float64Array>())
    }
}

struct Groups {
    statistic: Statistic,
    summaries: Vec<Summary>,
}

fn columns(summaries: &[Summary]) -> Vec<ArrayRef> {
    let column = |at: usize| Arc::new(Float64Array::from_iter_values(summaries.iter().map(|own| own[at]))) as ArrayRef;
    (0..Summary::default().len()).map(column).collect()
}

fn from_columns(states: &[ArrayRef]) -> impl Iterator<Item = Summary> {
    let states: [_; 6] = std::array::from_fn(|at| states[at].as_primitive::<Float64Type>().values());
    (0..states[0].len()).map(move |row| states.map(|values| values[row]))
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.summaries.resize(count, Summary::default());
        let summary = summaries(args);
        for row in passing(filter, groups.len()).set_indices() {
            self.summaries[groups[row]] = self.statistic.join(self.summaries[groups[row]], summary(row));
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.summaries.resize(count, Summary::default());
        for (&group, part) in groups.iter().zip(from_columns(states)) {
            self.summaries[group] = self.statistic.join(self.summaries[group], part);
        }
        Ok(())
    }

    fn convert_to_state(&self, args: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (kept, summary) = (passing(filter, args[0].len()), summaries(args));
        let each =
            kept.iter().enumerate().map(|(row, is_kept)| if is_kept { summary(row) } else { Summary::default() });
        Ok(columns(&each.collect::<Vec<_>>()))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(columns(&emit.take_needed(&mut self.summaries)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(self.statistic.results(emit.take_needed(&mut self.summaries).into_iter()))
    }

    fn size(&self) -> usize {
        self.summaries.capacity() * size_of::<Summary>()
    }
}

/// A queue made of two stacks, so that a row costs a constant time and nothing is ever subtracted.
#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    /// For each older row, the summary of it and the rows under it. The oldest is on top.
    older: Vec<Summary>,
    /// The summary of each newer row. They are kept only if rows can leave the frame.
    newer_rows: Option<Vec<Summary>>,
    newer: Summary,
}

/// The summary of one row, which is empty if the row has a NULL.
fn summaries(args: &[ArrayRef]) -> impl Fn(usize) -> Summary {
    let (first, second) = (args[0].as_primitive::<Float64Type>(), args.get(1).map(|x| x.as_primitive::<Float64Type>()));
    move |row| match first.is_valid(row) && second.is_none_or(|second| second.is_valid(row)) {
        true => [1.0, 0.0 + first.value(row), second.map_or(0.0, |second| second.value(row)), 0.0, 0.0, 0.0],
        false => Summary::default(),
    }
}

fn rows(args: &[ArrayRef]) -> impl Iterator<Item = Summary> {
    (0..args[0].len()).map(summaries(args))
}

impl Accumulator for Frame {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.newer = rows(args).fold(self.newer, |all, row| self.statistic.join(all, row));
        if let Some(kept) = &mut self.newer_rows {
            kept.extend(rows(args));
        }
        Ok(())
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        for _ in rows(args) {
            if self.older.is_empty() {
                let mut under = Summary::default();
                self.older.extend(self.newer_rows.iter_mut().flat_map(|rows| rows.drain(..).rev()).map(|row| {
                    under = self.statistic.join(row, under);
                    under
                }));
                self.newer = Summary::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.newer_rows.is_some()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.statistic.join(self.older.last().copied().unwrap_or_default(), self.newer);
        Ok(ScalarValue::Float64(self.statistic.finish(all).map(positive_nan)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.newer.map(ScalarValue::from).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.newer = from_columns(states).fold(self.newer, |all, part| self.statistic.join(all, part));
        Ok(())
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of_val(self.older.as_slice()) + self.newer_rows.as_deref().map_or(0, size_of_val)
    }
}
