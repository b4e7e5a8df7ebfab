//! Rows that wait in a temporary file until the last has shown which unit their times need in Parquet.
//!
//! Many tools read only microseconds, and nanoseconds end in 2262, so a column has nanoseconds only if a value does.
//! Offsets from UTC go to columns of their own, and intervals to structs, as in a table's files.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::scan::adapt;
use crate::{Error, Result};
use incx_storage::format::{ColumnType, offsets_column};
use incx_storage::time::{self, WITH_OFFSET};

pub struct Held {
    schema: SchemaRef,
    rows: StreamWriter<BufWriter<File>>,
    /// For each column, whether a value has had nanoseconds.
    nanos: Vec<bool>,
}

impl Held {
    pub fn is_needed(schema: &Schema) -> bool {
        let is_changed = |leaf: &DataType| time::has_nanos(leaf) || matches!(leaf, DataType::Interval(_));
        schema.fields().iter().any(|field| time::holds(field.data_type(), is_changed))
    }

    pub fn new(schema: &SchemaRef) -> Result<Self> {
        let rows = StreamWriter::try_new_buffered(tempfile::tempfile().map_err(no_room)?, schema)?;
        Ok(Self { schema: schema.clone(), rows, nanos: vec![false; schema.fields().len()] })
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        for (nanos, values) in self.nanos.iter_mut().zip(batch.columns()) {
            *nanos = *nanos || !time::fits_micros(values);
        }
        Ok(self.rows.write(batch)?)
    }

    /// The file's columns, and its rows.
    pub fn release(self) -> Result<(SchemaRef, impl Iterator<Item = Result<RecordBatch>>)> {
        let Self { schema, rows, nanos } = self;
        let mut file = rows.into_inner()?.into_inner().map_err(|error| no_room(error.into_error()))?;
        file.rewind().map_err(no_room)?;
        let schema = for_file(&RecordBatch::new_empty(schema), &nanos)?.schema();
        Ok((schema, StreamReader::try_new_buffered(file, None)?.map(move |batch| for_file(&batch?, &nanos))))
    }
}

fn for_file(batch: &RecordBatch, nanos: &[bool]) -> Result<RecordBatch> {
    let (mut columns, mut offsets) = (Vec::new(), Vec::new());
    for (field, values, nanos) in itertools::izip!(batch.schema_ref().fields(), batch.columns(), nanos) {
        let to = time::map_types(values.data_type(), &|leaf| time::in_file(leaf, *nanos));
        let to = ColumnType::with_interval_parts(&to);
        let plain = adapt(values, &to).and_then(|values| time::to_arrow(&values));
        let plain = plain.map_err(|error| error.context(format!("column `{}`", field.name())))?;
        columns.push((field.name().clone(), plain, true));
        if *values.data_type() == WITH_OFFSET {
            offsets.push((offsets_column(field.name()), Arc::new(time::offsets(values)) as ArrayRef, true));
        }
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().chain(offsets))?)
}

fn no_room(error: std::io::Error) -> Error {
    Error::storage(format!("cannot use a temporary file: {error}")).with_hint("set TMPDIR to a folder with room")
}
