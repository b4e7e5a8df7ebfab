//! One Parquet file. Its row groups, and their columns, are encoded in parallel and then joined in order.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Fields, Float32Type, Float64Type, Schema, SchemaRef};
use itertools::{Itertools, izip};
use object_store::{PutPayload, PutPayloadMut};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding, Type as Physical, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;
use uuid::Uuid;

use super::Keys;
use super::rows::BATCH_ROWS;
use crate::Result;
use crate::scan::{ParquetFile, adapt};
use incx_storage::format::{
    ColumnStats, ColumnType, DataFile, PACKED_NANOS, TableSchema, blocks, checksum, leaves, offsets_column,
};
use incx_storage::table::Folder;
use incx_storage::time::{self, WITH_OFFSET, fits_micros};

/// A column gets a dictionary if this many of its first values repeat enough.
const SAMPLE_ROWS: usize = 4096;
/// The mean lengths of runs of one value that only a dictionary stores as runs.
const SHORT_RUNS: std::ops::Range<usize> = 8..128;
const LONG_TEXT_BYTES: usize = 40;
/// A file that starts with this many rows tries each column's compression on a batch of them.
const TRIAL_FROM_ROWS: usize = 4 * BATCH_ROWS;

pub struct FileEncoder {
    writer: SerializedFileWriter<Blocks>,
    pub groups: Arc<GroupEncoder>,
}

pub struct GroupEncoder {
    factory: ArrowRowGroupWriterFactory,
    pub layout: Layout,
    /// How many Parquet columns each table column is stored as.
    leaves: Vec<usize>,
}

pub struct RowGroup {
    columns: Vec<EncodedColumn>,
}

struct EncodedColumn {
    chunks: Vec<ArrowColumnChunk>,
    nans: u64,
}

impl FileEncoder {
    /// Chooses each column's encoding from the file's first rows.
    pub fn new(table: &TableSchema, first: &[RecordBatch]) -> Result<Self> {
        let layout = Layout::new(table, first);
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
            .set_write_batch_size(BATCH_ROWS)
            .set_data_page_row_count_limit(2 * BATCH_ROWS);
        if layout.nanos.contains(&true) {
            properties = properties.set_key_value_metadata(Some(vec![KeyValue::new(PACKED_NANOS.to_owned(), None)]));
        }
        let Some(sample) = first.iter().max_by_key(|batch| batch.num_rows()) else {
            return Self::with_properties(layout, properties);
        };
        for (field, values) in layout.schema.fields().iter().zip(&layout.columns(sample)?) {
            properties = choose_encoding(properties, ColumnPath::new(vec![field.name().clone()]), values)?;
        }
        if first.iter().map(RecordBatch::num_rows).sum::<usize>() >= TRIAL_FROM_ROWS {
            let trial =
                Self::with_properties(layout.clone(), properties.clone())?.groups.encode(vec![sample.clone()])?;
            for chunk in trial.columns.iter().flat_map(|column| &column.chunks).map(|chunk| &chunk.close().metadata) {
                if !is_worth_compressing(chunk) {
                    properties =
                        properties.set_column_compression(chunk.column_path().clone(), Compression::UNCOMPRESSED);
                }
            }
        }
        Self::with_properties(layout, properties)
    }

    fn with_properties(layout: Layout, properties: WriterPropertiesBuilder) -> Result<Self> {
        let schema = layout.schema.clone();
        // Polars takes a column that is marked as JSON for binary, unless Arrow's schema says that it is text.
        let has_json = leaves::json_leaves(&schema).contains(&true);
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(!has_json);
        let options = options.with_parquet_schema(leaves::parquet_schema(&schema)?);
        let blocks = Blocks(PutPayloadMut::new().with_block_size(256 << 10));
        let (writer, factory) =
            ArrowWriter::try_new_with_options(blocks, schema.clone(), options)?.into_serialized_writer()?;
        let stored = writer.schema_descr();
        let leaves = (0..stored.num_columns()).map(|leaf| stored.get_column_root_idx(leaf)).dedup_with_count();
        let leaves = leaves.map(|(count, _)| count).collect();
        Ok(Self { writer, groups: Arc::new(GroupEncoder { factory, layout, leaves }) })
    }

    /// The file's description and its bytes, which are not yet stored.
    pub fn finish(
        mut self,
        groups: Vec<RowGroup>,
        table: &TableSchema,
        folder: &Folder,
        mark: &str,
    ) -> Result<(DataFile, PutPayload)> {
        let mut nans = vec![0; self.groups.leaves.len()];
        for group in groups {
            let mut writer = self.writer.next_row_group()?;
            for (column, nans) in group.columns.into_iter().zip(&mut nans) {
                *nans += column.nans;
                column.chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut writer))?;
            }
            writer.close()?;
        }
        self.writer.flush().map_err(ParquetError::from)?;
        let data = std::mem::take(&mut self.writer.inner_mut().0).freeze();
        self.writer.write_all(&blocks::table(&data, 0)).map_err(ParquetError::from)?;
        let metadata = self.writer.finish()?;
        let tail = std::mem::take(&mut self.writer.inner_mut().0).freeze();
        let bytes: PutPayload = data.iter().chain(&tail).cloned().collect();

        let path = format!("data/{mark}{}.parquet", Uuid::now_v7());
        let parquet = ParquetFile::new(folder.join(&path), metadata)?;
        let Layout { schema, nanos } = &self.groups.layout;
        let stats = izip!(&table.columns, schema.fields(), nans, nanos).map(|(column, field, nans, nanos)| {
            let stats = parquet.statistics(field, field.data_type().is_floating().then_some(nans));
            (column.id, ColumnStats { nanos: *nanos, ..stats })
        });
        let (size, rows, stats) = (bytes.content_length() as u64, parquet.rows(), stats.collect());
        let (footer, footer_checksum) = (tail.content_length() as u64, Some(checksum(&tail)));
        let file = DataFile { path, size, footer, footer_checksum, rows, stats, ..DataFile::default() };
        Ok((DataFile { checksum: checksum(&bytes), ..file }, bytes))
    }
}

impl GroupEncoder {
    pub fn encode(&self, batches: Vec<RecordBatch>) -> Result<RowGroup> {
        let batches: Vec<_> = join_small(batches)?.iter().map(|batch| self.layout.columns(batch)).try_collect()?;
        let mut writers = self.factory.create_column_writers(0)?.into_iter();
        let writers: Vec<Vec<_>> = self.leaves.iter().map(|&count| writers.by_ref().take(count).collect()).collect();
        let columns = writers.into_par_iter().enumerate().map(|(at, mut writers)| {
            let mut nans = 0;
            for values in batches.iter().map(|columns| &columns[at]) {
                nans += count_nans(values);
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(self.layout.schema.field(at), values)?) {
                    writer.write(&leaf)?;
                }
            }
            let mut chunks: Vec<_> = writers.into_iter().map(|writer| writer.close()).try_collect()?;
            if nans > 0 {
                chunks.iter_mut().try_for_each(drop_bounds)?;
            }
            Ok(EncodedColumn { chunks, nans })
        });
        Ok(RowGroup { columns: columns.collect::<Result<_>>()? })
    }
}

impl RowGroup {
    pub fn size(&self) -> usize {
        let chunks = self.columns.iter().flat_map(|column| &column.chunks);
        chunks.map(|chunk| chunk.close().bytes_written as usize).sum()
    }
}

/// Parquet's bounds leave NaN out, so a reader that trusts them would miss it under a filter such as `x > 100`.
fn drop_bounds(chunk: &mut ArrowColumnChunk) -> Result<()> {
    let closed = chunk.close_mut();
    let nulls = closed.metadata.statistics().and_then(Statistics::null_count_opt);
    let unbounded = match closed.metadata.column_type() {
        Physical::FLOAT => Statistics::float(None, None, None, nulls, false),
        Physical::DOUBLE => Statistics::double(None, None, None, nulls, false),
        _ => return Ok(()),
    };
    closed.metadata = closed.metadata.clone().into_builder().set_statistics(unbounded).build()?;
    closed.column_index = None;
    Ok(())
}

/// Late rows come a few at a time, and each write has a fixed cost.
fn join_small(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let is_small = |batch: &RecordBatch| batch.num_rows() < BATCH_ROWS / 16;
    let joined = batches.chunk_by(|a, b| is_small(a) && is_small(b)).map(|run| match run {
        [only] => Ok(only.clone()),
        _ => concat_batches(run[0].schema_ref(), run),
    });
    Ok(joined.try_collect()?)
}

fn choose_encoding(
    properties: WriterPropertiesBuilder,
    path: ColumnPath,
    values: &ArrayRef,
) -> Result<WriterPropertiesBuilder> {
    let encoding = match values.data_type() {
        DataType::Utf8View | DataType::LargeUtf8 | DataType::BinaryView => Encoding::DELTA_LENGTH_BYTE_ARRAY,
        DataType::Decimal128(..=18, _) => Encoding::DELTA_BINARY_PACKED,
        kind if kind.is_integer() || kind.is_temporal() => Encoding::DELTA_BINARY_PACKED,
        DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => Encoding::PLAIN,
        _ => return Ok(properties),
    };
    let sample = values.slice(0, values.len().min(SAMPLE_ROWS));
    let hashes = || Keys::new(std::slice::from_ref(&sample)).map(|keys| keys.hashes());
    let dictionary = match encoding {
        // Integers pack about as well without a dictionary, and much faster, unless each is in a few rows together.
        Encoding::DELTA_BINARY_PACKED if sample.len() < SAMPLE_ROWS => false,
        Encoding::DELTA_BINARY_PACKED => {
            let known =
                hashes()?.into_iter().enumerate().filter(|(row, _)| sample.is_valid(*row)).map(|(_, hash)| hash);
            SHORT_RUNS.contains(&((sample.len() - sample.null_count()) / known.dedup().count().max(1)))
        }
        _ => hashes()?.into_iter().collect::<HashSet<_>>().len() * 4 <= sample.len() * 3,
    };
    // Bounds on long, varied text, such as JSON, cost a comparison a row and never prune.
    let is_long =
        sample.as_string_view_opt().is_some_and(|text| text.total_buffer_bytes_used() > LONG_TEXT_BYTES * text.len());
    let is_json = *values.data_type() == ColumnType::Json.arrow();
    let statistics =
        if is_json || (is_long && !dictionary) { EnabledStatistics::None } else { EnabledStatistics::Page };
    let properties = properties.set_column_statistics_enabled(path.clone(), statistics);
    Ok(properties.set_column_dictionary_enabled(path.clone(), dictionary).set_column_encoding(path, encoding))
}

/// Undoing compression takes longer than unpacking bits, so it must save a quarter of the bytes, and two bits a value.
fn is_worth_compressing(chunk: &ColumnChunkMetaData) -> bool {
    let saved = chunk.uncompressed_size() - chunk.compressed_size();
    // A sample that is all one value says little of later rows, and only integers stay packed whatever those are.
    let is_integer = matches!(chunk.column_type(), Physical::INT32 | Physical::INT64);
    let is_blank = chunk.uncompressed_size() * 8 < chunk.num_values() && !is_integer;
    is_blank || 4 * saved >= chunk.uncompressed_size().max(chunk.num_values())
}

fn count_nans(values: &ArrayRef) -> u64 {
    let count = match values.data_type() {
        DataType::Float32 => values.as_primitive::<Float32Type>().iter().flatten().filter(|v| v.is_nan()).count(),
        DataType::Float64 => values.as_primitive::<Float64Type>().iter().flatten().filter(|v| v.is_nan()).count(),
        DataType::Struct(_) => return values.as_struct().columns().iter().map(count_nans).sum(),
        _ => 0,
    };
    count as u64
}

/// A file's bytes, in blocks that are never moved as it grows.
struct Blocks(PutPayloadMut);

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The Parquet columns that one file has for its table's.
///
/// Times are in microseconds unless the file's values need more, since Delta Lake has no other unit. A timestamp that
/// keeps its offset is a column of instants, which is all that other engines read, and a column of offsets at the end.
#[derive(Clone)]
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
