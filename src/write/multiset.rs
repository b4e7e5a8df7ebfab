//! Whole rows, with their copies counted, that other rows are struck off against.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::compute::{cast, concat, filter_record_batch};
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;

use super::{KeySet, Keys};
use crate::Result;
use incx_storage::time::WITH_OFFSET;

pub struct Multiset {
    batches: Vec<RecordBatch>,
    /// Groups equal rows. `None` if there are no rows.
    set: Option<KeySet>,
    /// For the first copy of each row, how many copies are left.
    copies: Vec<u32>,
    pub left: u64,
}

impl Multiset {
    pub fn new(batches: Vec<RecordBatch>) -> Result<Self> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let set = (rows > 0).then(|| whole_rows(&batches).map(KeySet::new)).transpose()?;
        let mut copies = vec![0; rows];
        set.iter().flat_map(|set| &set.leaders).for_each(|&leader| copies[leader as usize] += 1);
        Ok(Self { batches, set, copies, left: rows as u64 })
    }

    /// Takes out a copy for each row of the batch that has one, and says which did.
    pub fn strike(&mut self, batch: &RecordBatch) -> Result<BooleanArray> {
        let mut struck = BooleanBufferBuilder::new(batch.num_rows());
        struck.append_n(batch.num_rows(), false);
        if let Some(set) = self.set.as_ref().filter(|_| self.left > 0) {
            set.find(&whole_rows(std::slice::from_ref(batch))?, &mut |row, leader| {
                if let Some(fewer) = self.copies[leader as usize].checked_sub(1) {
                    (self.copies[leader as usize], self.left) = (fewer, self.left - 1);
                    struck.set_bit(row, true);
                }
            });
        }
        Ok(BooleanArray::new(struck.finish(), None))
    }

    /// The rows of the batch that had no copy to take out.
    pub fn unmatched(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(filter_record_batch(batch, &arrow::compute::not(&self.strike(batch)?)?)?)
    }

    /// The rows that are left, in their order.
    pub fn rest(&self) -> Result<Vec<RecordBatch>> {
        let (mut copies, mut leaders) = (self.copies.clone(), self.set.iter().flat_map(|set| &set.leaders));
        let rest = self.batches.iter().map(|batch| {
            let is_left = |&leader: &u32| {
                let fewer = copies[leader as usize].checked_sub(1);
                fewer.map(|fewer| copies[leader as usize] = fewer).is_some()
            };
            let kept: Vec<_> = leaders.by_ref().take(batch.num_rows()).map(is_left).collect();
            Ok(filter_record_batch(batch, &kept.into())?)
        });
        rest.filter_ok(|batch| batch.num_rows() > 0).collect()
    }
}

/// Keys that are equal only when every value is: floats go by their bits, and nested values by an encoding.
pub fn whole_rows(batches: &[RecordBatch]) -> Result<Keys> {
    let column = |at: usize| -> Result<ArrayRef> {
        let values = match batches {
            [only] => only.column(at).clone(),
            _ => concat(&batches.iter().map(|batch| batch.column(at).as_ref()).collect_vec())?,
        };
        Ok(match values.data_type() {
            kind if kind.is_floating() => {
                let floats = cast(&values, &DataType::Float64)?;
                let bits: Int64Array = floats.as_primitive::<Float64Type>().unary(|value| value.to_bits() as i64);
                Arc::new(bits)
            }
            kind if Keys::supports(kind) && *kind != WITH_OFFSET => values,
            kind => {
                let encoded = RowConverter::new(vec![SortField::new(kind.clone())])?.convert_columns(&[values])?;
                Arc::new(encoded.try_into_binary()?)
            }
        })
    };
    if batches[0].num_columns() == 0 {
        return Keys::new(&[Arc::new(Int64Array::from_value(0, batches.iter().map(RecordBatch::num_rows).sum()))]);
    }
    Keys::new(&(0..batches[0].num_columns()).map(column).collect::<Result<Vec<_>>>()?)
}
