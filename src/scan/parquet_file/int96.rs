//! The nanoseconds of INT96 timestamps. Arrow's reader gives either microseconds, in any year, or nanoseconds that wrap
//! round outside 1678 to 2261. So a column that has nanoseconds is decoded both ways, and the two are joined.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef, TimestampNanosecondType};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use roaring::RoaringBitmap;

use super::ParquetFile;
use crate::Result;
use crate::scan::Batches;
use incx_storage::format::{ColumnType, leaves};
use incx_storage::time::{self, Time, Times};

impl ParquetFile {
    fn has_int96(&self, name: &str) -> bool {
        let is_int96 = |leaf: usize| self.written.column(leaf).physical_type() == Physical::INT96;
        let mut int96 = (0..self.written.num_columns()).filter(|leaf| is_int96(*leaf));
        int96.any(|leaf| self.position(name) == Some(self.written.get_column_root_idx(leaf)))
    }

    pub(super) fn wants_int96_nanos(&self, field: &Field) -> bool {
        time::holds(field.data_type(), time::has_nanos) && self.has_int96(field.name())
    }

    /// Gives the finer type to the columns whose INT96 values have nanoseconds, which only reading the values can show.
    pub async fn find_int96_nanos(&self, columns: &mut [(String, ColumnType)]) {
        let mut keys = self.metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        // Spark has no nanoseconds to write.
        let is_from_spark = keys.any(|pair| pair.key.starts_with("org.apache.spark"));
        for (name, kind) in columns.iter_mut().filter(|(name, _)| !is_from_spark && self.has_int96(name)) {
            let schema = Arc::new(Schema::new(vec![kind.in_unit(true).field(name)]));
            let all = self.row_groups().into_iter().flatten().collect();
            let Ok(batches) = self.read(schema, &all) else { continue };
            // A year that nanoseconds cannot hold is an error here, and leaves the column in microseconds.
            if batches.try_any(|batch| std::future::ready(!time::fits_micros(batch.column(0)))).await.unwrap_or(false) {
                *kind = kind.in_unit(true);
            }
        }
    }

    pub(super) fn read_int96_nanos(&self, schema: SchemaRef, positions: &RoaringBitmap) -> Result<Batches> {
        let fine = schema.fields().iter().positions(|field| self.wants_int96_nanos(field)).collect_vec();
        let in_micros = schema.fields().iter().enumerate().map(|(at, field)| match fine.contains(&at) {
            true => {
                Field::new(field.name(), time::map_types(field.data_type(), &|leaf| time::in_file(leaf, false)), true)
            }
            false => field.as_ref().clone(),
        });
        let whole = self.read_decoded(Arc::new(Schema::new(in_micros.collect::<Fields>())), positions, &[])?;
        let wrapped = self.wrapping()?.read_decoded(Arc::new(schema.project(&fine)?), positions, &[])?;
        let join = move |(whole, wrapped): (Result<RecordBatch>, Result<RecordBatch>)| {
            let mut columns = whole?.columns().to_vec();
            for (&at, wrapped) in fine.iter().zip(wrapped?.columns()) {
                columns[at] = joined(&columns[at], wrapped)?;
            }
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        };
        Ok(whole.zip(wrapped).map(join).boxed())
    }

    /// The same file, whose INT96 values are decoded to nanoseconds and left as they come.
    fn wrapping(&self) -> Result<Self> {
        let mut columns = self.written.columns().iter();
        let fields = leaves::retyped(self.metadata.schema().fields(), &mut |leaf| {
            let is_int96 = columns.next().is_some_and(|column| column.physical_type() == Physical::INT96);
            if is_int96 { time::with_nanos(leaf, true) } else { leaf.clone() }
        });
        let options =
            ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(Arc::new(Schema::new(fields)));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?;
        Ok(Self { metadata, is_packed: true, ..self.clone() })
    }
}

fn joined(whole: &ArrayRef, wrapped: &ArrayRef) -> Result<ArrayRef> {
    if let Some(counts) = wrapped.as_primitive_opt::<TimestampNanosecondType>() {
        let with_nanos = |time: Time, count: i64| {
            let nanos =
                u16::try_from(count.wrapping_sub(time.micros.wrapping_mul(1_000))).ok().filter(|nanos| *nanos < 1_000);
            Time { nanos: nanos.unwrap_or(0), ..time }
        };
        let times = Times::of(whole)?;
        let times =
            times.iter().zip(counts.values()).map(|(time, count)| Ok(time.map(|time| with_nanos(time, *count))));
        return time::collect(times, wrapped.data_type());
    }
    let (whole, wrapped) = (whole.to_data(), wrapped.to_data());
    let parts = whole.child_data().iter().zip(wrapped.child_data());
    let parts =
        parts.map(|(whole, wrapped)| Ok(joined(&make_array(whole.clone()), &make_array(wrapped.clone()))?.to_data()));
    let parts = parts.collect::<Result<_>>()?;
    Ok(make_array(wrapped.into_builder().child_data(parts).build()?))
}
