//! Statistics of doubles over a moving frame. DataFusion's subtract the rows that leave, so those rows' rounding errors
//! and NaNs stay in every later result.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use datafusion::scalar::ScalarValue;

#[derive(Clone, Copy, Debug)]
pub(in crate::sql::dialect) enum Statistic {
    Sum,
    SampleVariance,
    PopulationVariance,
}

/// The window function for a statistic.
pub(in crate::sql::dialect) fn moving(statistic: Statistic) -> Arc<AggregateUDF> {
    let empty = Frame { statistic, older: Vec::new(), newer: Vec::new(), newer_moments: Moments::default() };
    Arc::new(create_udaf(
        &format!("Moving{statistic:?}"),
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(empty.clone()))),
        Arc::new(Vec::new()),
    ))
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    mean: f64,
    squared_deviations: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: 0.0 + value, mean: value, squared_deviations: 0.0 }
    }

    fn with(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let between = gap * gap * self.count * other.count / count;
        Self {
            count,
            sum: self.sum + other.sum,
            mean: self.mean + gap * other.count / count,
            squared_deviations: self.squared_deviations + other.squared_deviations + between,
        }
    }
}

/// A queue made of two stacks, so that a row costs a constant time and nothing is ever subtracted.
#[derive(Clone, Debug)]
struct Frame {
    statistic: Statistic,
    /// For each older row, the moments of it and the rows under it. The oldest is on top.
    older: Vec<Moments>,
    newer: Vec<f64>,
    newer_moments: Moments,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        for value in args[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_moments = self.newer_moments.with(Moments::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        for _ in args[0].null_count()..args[0].len() {
            if self.older.is_empty() {
                let mut under = Moments::default();
                self.older.extend(self.newer.drain(..).rev().map(|value| {
                    under = Moments::of(value).with(under);
                    under
                }));
                self.newer_moments = Moments::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.older.last().copied().unwrap_or_default().with(self.newer_moments);
        Ok(ScalarValue::Float64(match self.statistic {
            Statistic::Sum => (all.count > 0.0).then_some(all.sum),
            Statistic::SampleVariance => (all.count > 1.0).then(|| all.squared_deviations / (all.count - 1.0)),
            Statistic::PopulationVariance => (all.count > 0.0).then(|| all.squared_deviations / all.count),
        }))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is never split")
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of_val(self.older.as_slice()) + size_of_val(self.newer.as_slice())
    }
}
