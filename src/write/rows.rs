//! Rows in memory, as the batches in which they arrived.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, interleave};
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::Result;
pub use crate::scan::BATCH_ROWS;
use crate::scan::batch_of;

/// Batches whose rows are numbered from the first to the last.
#[derive(Debug)]
pub struct Rows {
    pub batches: Vec<RecordBatch>,
    starts: Vec<u32>,
    pub len: usize,
}

impl Rows {
    pub fn new(batches: Vec<RecordBatch>) -> Self {
        let mut len = 0;
        let starts = batches.iter().map(|batch| {
            len += batch.num_rows();
            (len - batch.num_rows()) as u32
        });
        Self { starts: starts.collect(), batches, len }
    }

    /// One column of all the rows, of which there is at least one.
    pub fn column(&self, at: usize) -> Result<ArrayRef> {
        Ok(concat(&self.batches.iter().map(|batch| batch.column(at).as_ref()).collect_vec())?)
    }

    /// Some columns of the rows with these numbers.
    pub fn gather(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        // Only the batches in use are passed on, since `interleave` does work for each one that it is given.
        let (mut used, mut slots) = (Vec::new(), vec![usize::MAX; self.batches.len()]);
        let mut at = 0;
        let locate = |&row: &u32| {
            if row.wrapping_sub(self.starts[at]) as usize >= self.batches[at].num_rows() {
                at = self.starts.partition_point(|&start| start <= row) - 1;
            }
            if slots[at] == usize::MAX {
                slots[at] = used.len();
                used.push(&self.batches[at]);
            }
            (slots[at], (row - self.starts[at]) as usize)
        };
        let picks: Vec<_> = rows.iter().map(locate).collect();
        let gather = |&column: &usize| {
            interleave(&used.iter().map(|batch| batch.column(column).as_ref()).collect::<Vec<_>>(), &picks)
        };
        Ok(columns.iter().map(gather).try_collect()?)
    }

    /// The rows with these numbers, of which there is at least one.
    pub fn take(&self, rows: &[u32]) -> Result<RecordBatch> {
        let schema = self.batches[0].schema();
        let columns = self.gather(&(0..schema.fields().len()).collect::<Vec<_>>(), rows)?;
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// The bytes that a batch's values take. Arrow's own figure counts a shared buffer once for each batch that uses it.
pub fn size_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(size_of_array).sum()
}

pub fn size_of_array(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => 4 * array.len() + size_of_array(&items(array.as_list())),
        DataType::Struct(_) => array.as_struct().columns().iter().map(size_of_array).sum(),
        kind => match kind.primitive_width() {
            Some(width) => width * array.len(),
            None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size()),
        },
    }
}

/// The items of a slice of lists.
pub fn items(lists: &ListArray) -> ArrayRef {
    let (first, end) = (lists.value_offsets()[0], lists.value_offsets()[lists.len()]);
    lists.values().slice(first as usize, (end - first) as usize)
}

/// A copy whose text no longer keeps the buffers of other rows alive.
pub fn detach(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.schema(), batch.columns().iter().map(detach_array).try_collect()?, batch.num_rows())
}

pub fn detach_array(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View if !array.as_string_view().data_buffers().is_empty() => {
            Arc::new(array.as_string_view().gc())
        }
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(item) => {
            let lists = array.as_list::<i32>();
            let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
            Arc::new(ListArray::try_new(item.clone(), offsets, detach_array(&items(lists))?, lists.nulls().cloned())?)
        }
        DataType::Struct(fields) => {
            let parts = array.as_struct().columns().iter().map(detach_array).try_collect()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), parts, array.nulls().cloned(), array.len())?)
        }
        _ => array.clone(),
    })
}
