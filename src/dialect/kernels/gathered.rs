//! Aggregates that need all of a group's rows at once: percentiles, modes, and those whose order matters.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::{SortColumn, SortOptions, concat, lexsort_to_indices, partition, take};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::aggregate::Aggregate;
use super::percentile::{Fraction, Percentile};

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
    /// The values' `LargeUtf8` texts, with a separator between them.
    Joined(String),
}

/// An aggregate of a value and then its sort keys. Text comes as `LargeUtf8`, as views would keep other rows alive.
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

    fn start(&self, inputs: &[FieldRef], returns: &DataType, moving: bool) -> Box<dyn Accumulator> {
        let chunks = vec![inputs.iter().map(|input| new_empty_array(input.data_type())).collect()];
        Box::new(Rows { gathered: self.clone(), returns: returns.clone(), moving, chunks, bytes: 0 })
    }
}

/// The places of rows when they are sorted by some keys, without moving those that tie.
fn sorted(keys: &[ArrayRef], order: &[SortOptions]) -> Result<UInt32Array> {
    let places: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..keys[0].len() as u32));
    let keys = keys.iter().zip(order).map(|(key, options)| SortColumn { values: key.clone(), options: Some(*options) });
    Ok(lexsort_to_indices(&keys.chain([SortColumn { values: places, options: None }]).collect_vec(), None)?)
}

/// For each different value, its first place and its count.
fn tally(values: &ArrayRef) -> Result<Vec<(u32, usize)>> {
    let places = sorted(std::slice::from_ref(values), &[SortOptions::default()])?;
    let runs = partition(&[take(values, &places, None)?])?.ranges();
    Ok(runs.into_iter().map(|run: Range<usize>| (places.value(run.start), run.len())).collect())
}

fn list(items: &ArrayRef) -> ScalarValue {
    SingleRowListArrayBuilder::new(items.clone()).build_list_scalar()
}

impl Gathered {
    fn summarise(&self, columns: &[ArrayRef]) -> Result<ScalarValue> {
        let mut values = columns[0].clone();
        if !self.order.is_empty() {
            values = take(&values, &sorted(&columns[1..], &self.order)?, None)?;
        }
        if self.distinct {
            let firsts = tally(&values)?.into_iter().map(|(first, _)| first).sorted_unstable();
            values = take(&values, &UInt32Array::from_iter_values(firsts), None)?;
        }
        let place = match &self.summary {
            Summary::First => 0,
            Summary::Last => values.len() - 1,
            Summary::Reaching(fraction) => fraction.reached_at(values.len()),
            Summary::Mode => {
                let commonest = tally(&values)?.into_iter().min_by_key(|(first, count)| (usize::MAX - count, *first));
                commonest.map_or(0, |(first, _)| first as usize)
            }
            Summary::Leading(count) => return Ok(list(&values.slice(0, values.len().min(*count)))),
            Summary::Interpolated(percentile) => return percentile.of(&values),
            Summary::Entropy => {
                let (all, counts) = (values.len() as f64, tally(&values)?.into_iter().map(|(_, count)| count as f64));
                return Ok(counts.map(|count| count / all * (all / count).log2()).sum::<f64>().into());
            }
            Summary::Joined(separator) => {
                return Ok(ScalarValue::LargeUtf8(Some(values.as_string::<i64>().iter().flatten().join(separator))));
            }
        };
        ScalarValue::try_from_array(&values, place)
    }
}

#[derive(Debug)]
struct Rows {
    gathered: Arc<Gathered>,
    returns: DataType,
    moving: bool,
    /// The rows so far, in at least one chunk. A chunk has an array for each argument.
    chunks: Vec<Vec<ArrayRef>>,
    bytes: usize,
}

fn bytes(columns: &[ArrayRef]) -> usize {
    const ARRAY_OVERHEAD: usize = 128;
    columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) + ARRAY_OVERHEAD).sum()
}

impl Rows {
    /// Joins the chunks into one. Of rows that never leave, only the one that may be chosen is kept.
    fn columns(&mut self) -> Result<&mut Vec<ArrayRef>> {
        if self.chunks.len() > 1 {
            let column = |at: usize| concat(&self.chunks.iter().map(|chunk| chunk[at].as_ref()).collect_vec());
            let mut columns: Vec<_> = (0..self.chunks[0].len()).map(column).try_collect()?;
            let Gathered { summary, order, .. } = self.gathered.as_ref();
            if let (Summary::First | Summary::Last, false, Some(last)) =
                (summary, self.moving, columns[0].len().checked_sub(1))
            {
                let rank = if *summary == Summary::First { 0 } else { last };
                let place = if order.is_empty() { rank as u32 } else { sorted(&columns[1..], order)?.value(rank) };
                columns =
                    columns.iter().map(|column| take(column, &UInt32Array::from(vec![place]), None)).try_collect()?;
            }
            self.bytes = bytes(&columns);
            self.chunks = vec![columns];
        }
        Ok(&mut self.chunks[0])
    }
}

impl Accumulator for Rows {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.bytes += bytes(args);
        self.chunks.push(args.to_vec());
        // A group can get its rows one at a time. Joining chunks as they outgrow the first copies each row few times.
        if self.chunks.len() > 16 + self.chunks[0][0].len() / 16 {
            self.columns()?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        for column in self.columns()? {
            *column = column.slice(args[0].len(), column.len() - args[0].len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.moving
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        (0..states[0].len()).try_for_each(|at| {
            self.update_batch(&states.iter().map(|lists| lists.as_list::<i32>().value(at)).collect_vec())
        })
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.columns()?.iter().map(list).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let columns = self.columns()?.clone();
        if columns[0].is_empty() { ScalarValue::try_from(&self.returns) } else { self.gathered.summarise(&columns) }
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}
