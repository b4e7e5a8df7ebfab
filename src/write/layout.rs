//! The Parquet columns that one file has for its table's.
//!
//! Times are in microseconds unless the file's values need more, since Delta Lake has no other unit. A timestamp that
//! keeps its offset is a column of instants, which is all that other engines read, and a column of offsets at the end.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::Result;
use crate::scan::adapt;
use incx_storage::format::{ColumnType, TableSchema, offsets_column};
use incx_storage::time::{self, WITH_OFFSET, fits_micros};

pub struct Layout {
    pub schema: SchemaRef,
    /// For each of the table's columns, whether it is stored in nanoseconds.
    pub nanos: Vec<bool>,
}

impl Layout {
    /// The layout for a file that starts with these rows.
    pub fn new(table: &TableSchema, first: &[RecordBatch]) -> Self {
        let nanos = (0..table.columns.len()).map(|at| needs_nanos(first, at)).collect_vec();
        let own = table.columns.iter().zip(&nanos).map(|(column, nanos)| {
            let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.0.to_string())]);
            let stored = ColumnType::with_interval_parts(&column.kind.in_unit(*nanos).arrow());
            Field::new(&column.name, stored, true).with_metadata(id)
        });
        let with_offsets = table.columns.iter().filter(|column| column.kind == ColumnType::TimestampOffset);
        let offsets = with_offsets.map(|column| Field::new(offsets_column(&column.name), DataType::Int16, true));
        Self { schema: Arc::new(Schema::new(own.chain(offsets).collect::<Fields>())), nanos }
    }

    pub fn holds(&self, rows: &[RecordBatch]) -> bool {
        self.nanos.iter().enumerate().all(|(at, nanos)| *nanos || !needs_nanos(rows, at))
    }

    /// The file's columns for rows that have the table's.
    pub fn columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let own = rows.columns().iter().zip(self.schema.fields()).map(|(values, field)| {
            match values.data_type() == field.data_type() {
                true => Ok(values.clone()),
                false => adapt(values, field.data_type()),
            }
        });
        let with_offsets = rows.columns().iter().filter(|values| *values.data_type() == WITH_OFFSET);
        own.chain(with_offsets.map(|values| Ok(Arc::new(time::offsets(values)) as ArrayRef))).collect()
    }
}

fn needs_nanos(rows: &[RecordBatch], column: usize) -> bool {
    !rows.iter().all(|batch| fits_micros(batch.column(column)))
}
