//! One open Parquet file. Rows are chosen by physical position, whether by pruning, deletion vectors or key lookup.

mod footer;
mod int96;
mod old_writers;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Type as Physical;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescPtr;
use roaring::RoaringBitmap;

use super::adapt::absent_column;
use super::dataset::{Constants, Dataset, positions_in};
use super::{Batches, Pruner, Zones, adapt, batch_of, rows_per_batch};
use crate::{Error, Result};
use incx_storage::format::{ColumnStats, ColumnType, PACKED_NANOS, find_name, offsets_column};
use incx_storage::store::Place;
use incx_storage::time::{self, Kind, WITH_OFFSET};

const GROUPS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct ParquetFile {
    place: Place,
    metadata: ArrowReaderMetadata,
    /// The schema as its writer gave it.
    written: SchemaDescPtr,
    /// Set for a table's file whose nanoseconds are packed already.
    is_packed: bool,
    constants: Constants,
}

/// Which rows of some row groups are wanted.
enum Selection {
    All,
    Runs(RowSelection),
    /// So few are left out that decoding them too costs less than skipping them.
    Most(BooleanBuffer),
}

impl ParquetFile {
    /// Reads the footer, expected in the last `footer` bytes, with page statistics if they are wanted.
    pub async fn open(place: &Place, size: u64, footer: u64, page_statistics: bool) -> Result<Self> {
        let reader = ParquetMetaDataReader::new()
            .with_prefetch_hint(Some(footer as usize))
            .with_offset_index_policy(PageIndexPolicy::Optional)
            .with_column_index_policy(if page_statistics { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip });
        let metadata = match reader.load_and_finish(&mut Fetch(place.clone()), size).await {
            Ok(metadata) => metadata,
            Err(error @ ParquetError::External(_)) => return Err(unreadable(place, error)),
            Err(error) => without_private_fields(place, size).await.ok_or_else(|| unreadable(place, error))?,
        };
        let data_end = match old_writers::has_short_chunks(&metadata) {
            true => footer_range(place, size).await.map(|footer| footer.start),
            false => None,
        };
        let metadata = old_writers::with_true_ranges(metadata, data_end);
        Self::new(place.clone(), metadata.map_err(|error| unreadable(place, error))?)
    }

    pub fn new(place: Place, metadata: ParquetMetaData) -> Result<Self> {
        let written = metadata.file_metadata().schema_descr_ptr();
        let is_packed =
            metadata.file_metadata().key_value_metadata().into_iter().flatten().any(|pair| pair.key == PACKED_NANOS);
        let metadata = footer::for_reader(metadata).map_err(|error| unreadable(&place, error))?;
        if metadata.metadata().file_metadata().num_rows() > i64::from(u32::MAX) {
            return Err(Error::data(format!("`{place}` has over {} rows", u32::MAX)).with_hint("split it"));
        }
        Ok(Self { place, metadata, written, is_packed, constants: Constants::default() })
    }

    pub(super) fn with_constants(self, constants: Constants) -> Self {
        Self { constants, ..self }
    }

    pub fn rows(&self) -> u64 {
        self.row_groups().last().map_or(0, |group| group.end.into())
    }

    /// The positions in each row group.
    pub fn row_groups(&self) -> Vec<Range<u32>> {
        consecutive(0, self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as u64))
    }

    /// Each column's name and the type that we read it as.
    pub fn columns(&self) -> Result<Vec<(String, ColumnType)>> {
        let column = |(field, kind): (&Arc<Field>, Option<ColumnType>)| {
            let (name, place) = (field.name(), &self.place);
            let unknown = || Error::data(format!("column `{name}` of `{place}` has a type that incx does not read"));
            let kind = self.offsets_of(name).map(|_| ColumnType::TimestampOffset).or(kind);
            Ok((name.clone(), kind.ok_or_else(unknown)?))
        };
        let decoded = self.metadata.schema();
        let offsets = decoded.fields().iter().filter_map(|field| self.offsets_of(field.name())).collect_vec();
        let all = decoded.fields().iter().zip(footer::kinds(decoded, &self.written)).enumerate();
        all.filter(|(at, _)| !offsets.contains(at)).map(|(_, own)| column(own)).collect()
    }

    /// Where the file has the offsets of a column of instants.
    fn offsets_of(&self, name: &str) -> Option<usize> {
        let decoded = self.metadata.schema();
        let instants = decoded.field(self.position(name)?);
        matches!(instants.data_type(), DataType::Timestamp(_, Some(_))).then_some(())?;
        decoded.fields().find(&offsets_column(instants.name())).map(|(at, _)| at)
    }

    /// Where the file has a column, unless a constant takes its place.
    fn position(&self, name: &str) -> Option<usize> {
        let at = find_name(self.metadata.schema().fields().iter().map(|field| field.name().as_str()), name);
        at.filter(|_| self.constants.iter().all(|(constant, _)| constant != name))
    }

    fn statistics_of(&self, field: &Field) -> Option<StatisticsConverter<'_>> {
        let name = self.metadata.schema().field(self.position(field.name())?).name();
        let converter =
            StatisticsConverter::try_new(name, self.metadata.schema(), self.metadata.parquet_schema()).ok()?;
        let leaf = converter.parquet_column_index()?;
        if converter.arrow_field().data_type().is_null() || footer::is_interval(self.written.column(leaf).self_type()) {
            return None;
        }
        // Early writers compared bytes, and unsigned numbers, as signed.
        let misordered = self.metadata.metadata().row_groups().iter().any(|group| {
            let old = group.column(leaf).statistics().is_some_and(|stats| stats.is_min_max_deprecated());
            let has_bounds = group.column(leaf).statistics().is_some_and(|stats| stats.min_bytes_opt().is_some());
            let bytes =
                matches!(group.column(leaf).column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
            old && has_bounds && (bytes || converter.arrow_field().data_type().is_unsigned_integer())
        });
        (!misordered).then(|| converter.with_missing_null_counts_as_zero(false))
    }

    fn bounds(&self, decoded: ParquetResult<ArrayRef>, field: &Field) -> Option<ArrayRef> {
        in_memory(&decoded.ok()?, None, self.is_packed, field).ok()
    }

    fn row_group_zones(&self, field: &Field) -> Option<Zones> {
        let (converter, groups) = (self.statistics_of(field)?, self.metadata.metadata().row_groups());
        Some(Zones {
            min: self.bounds(converter.row_group_mins(groups), field)?,
            max: self.bounds(converter.row_group_maxes(groups), field)?,
            nulls: converter.row_group_null_counts(groups).ok()?.iter().collect(),
            rows: groups.iter().map(|group| group.num_rows() as u64).collect(),
        })
    }

    fn page_zones(&self, field: &Field, group: usize) -> Option<Zones> {
        let (converter, file, group) = (self.statistics_of(field)?, self.metadata.metadata(), [group]);
        let (bounds, offsets) = (file.column_index()?, file.offset_index()?);
        let pages = offsets.get(group[0])?.get(converter.parquet_column_index()?)?.page_locations().len();
        if pages < 2 {
            return None;
        }
        let zones = Zones {
            min: self.bounds(converter.data_page_mins(bounds, offsets, &group), field)?,
            max: self.bounds(converter.data_page_maxes(bounds, offsets, &group), field)?,
            nulls: converter.data_page_null_counts(bounds, offsets, &group).ok()?.iter().collect(),
            rows: converter.data_page_row_counts(offsets, file.row_groups(), &group).ok()??.values().to_vec(),
        };
        ([zones.min.len(), zones.max.len(), zones.nulls.len(), zones.rows.len()] == [pages; 4]).then_some(zones)
    }

    /// A column's statistics for the whole file. A float has bounds only if it is known to hold no NaN.
    pub fn statistics(&self, field: &Field, nans: Option<u64>) -> ColumnStats {
        if field.data_type().is_null() {
            return ColumnStats::all_null(self.rows());
        }
        let (Some(converter), Some(zones)) = (self.statistics_of(field), self.row_group_zones(field)) else {
            return ColumnStats::default();
        };
        let groups = self.metadata.metadata().row_groups();
        let is_float = field.data_type().is_floating();
        if is_float && nans != Some(0) {
            return ColumnStats { nulls: zones.nulls.iter().copied().sum(), nans, ..ColumnStats::default() };
        }
        let is_exact = |flags: ParquetResult<BooleanArray>| {
            // A float's bound of zero may have either sign.
            move |zone: usize| !is_float && flags.as_ref().is_ok_and(|flags| flags.is_valid(zone) && flags.value(zone))
        };
        let min_exact = is_exact(converter.row_group_is_min_value_exact(groups));
        let max_exact = is_exact(converter.row_group_is_max_value_exact(groups));
        ColumnStats { nans, ..zones.total([&min_exact, &max_exact]) }
    }

    /// The positions in the given row groups that statistics do not rule out. `trusted` gives the fields to go by.
    pub fn prune<'a>(
        &self,
        groups: &[usize],
        pruner: &Pruner,
        trusted: &dyn Fn(usize) -> Option<&'a Field>,
    ) -> RoaringBitmap {
        let ranges = self.row_groups();
        let possible = pruner.may_match(ranges.len(), &|column| self.row_group_zones(trusted(column)?));
        let mut positions = RoaringBitmap::new();
        for &group in groups.iter().filter(|&&group| possible[group]) {
            positions.insert_range(ranges[group].clone());
            // Each column has its own page boundaries, so each is judged with the others unknown.
            for column in pruner.columns() {
                let Some(zones) = trusted(column).and_then(|field| self.page_zones(field, group)) else { continue };
                let possible = pruner.may_match(zones.rows.len(), &|other| (other == column).then(|| zones.clone()));
                let pages = consecutive(ranges[group].start, zones.rows.iter().copied());
                for (page, _) in pages.into_iter().zip(possible).filter(|(_, possible)| !possible) {
                    positions.remove_range(page);
                }
            }
        }
        positions
    }

    /// The rows at `positions`, in order, with the columns of `schema`. A column that the file lacks is NULL, or its constant.
    pub fn read(&self, schema: SchemaRef, positions: &RoaringBitmap) -> Result<Batches> {
        match schema.fields().iter().any(|field| self.wants_int96_nanos(field)) {
            true => self.read_int96_nanos(schema, positions),
            false => self.read_decoded(schema, positions),
        }
    }

    fn read_decoded(&self, schema: SchemaRef, positions: &RoaringBitmap) -> Result<Batches> {
        if !self.place.is_remote() {
            return self.read_in_turn(schema, positions);
        }
        // A reader fetches a row group only when it gets there, so each group gets its own, and several start at once.
        let groups = self.row_groups().into_iter().filter(|group| positions.range_cardinality(group.clone()) > 0);
        let readers = groups
            .map(|group| Ok(self.read_in_turn(schema.clone(), &(positions_in(group) & positions))?.into_future()));
        let started = stream::iter(readers.collect::<Result<Vec<_>>>()?).buffered(GROUPS_AT_ONCE);
        Ok(started.flat_map(|(first, rest)| stream::iter(first).chain(rest)).boxed())
    }

    fn read_in_turn(&self, schema: SchemaRef, positions: &RoaringBitmap) -> Result<Batches> {
        let wanted: Vec<_> = schema.fields().iter().map(|field| self.position(field.name())).collect();
        let offsets =
            |field: &Arc<Field>| (*field.data_type() == WITH_OFFSET).then(|| self.offsets_of(field.name()))?;
        let offsets = schema.fields().iter().map(offsets).collect_vec();
        let stored: Vec<_> = wanted.iter().chain(&offsets).flatten().copied().sorted().dedup().collect();
        let in_batch = |at: &Option<usize>| stored.binary_search(&(*at)?).ok();
        let decoded: Vec<_> = wanted.iter().map(in_batch).zip(offsets.iter().map(in_batch)).collect();
        for column in stored.iter().filter_map(|&at| self.written.root_schema().get_fields().get(at)) {
            if let Some((kind, _)) = footer::unread_type(column) {
                let (name, place) = (column.name(), &self.place);
                let message = format!("column `{name}` of `{place}` holds {kind} values, which incx does not read");
                return Err(Error::data(message).with_hint("leave the column out, or write it as text or JSON"));
            }
        }
        let (groups, selection) = self.select(positions);
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), stored);
        let mut reader =
            ParquetRecordBatchStreamBuilder::new_with_metadata(Fetch(self.place.clone()), self.metadata.clone())
                .with_batch_size(self.batch_rows(&groups, &projection))
                .with_projection(projection)
                .with_row_groups(groups);
        let mut kept = None;
        match selection {
            Selection::All => {}
            Selection::Runs(runs) => reader = reader.with_row_selection(runs),
            Selection::Most(mask) => kept = Some(mask),
        }
        let (place, constants, is_packed) = (self.place.clone(), self.constants.clone(), self.is_packed);
        let (mut places, mut unread) = (self.places(&schema, positions), positions.len());
        let decoder = reader.build().map_err(|error| unreadable(&place, error))?;
        // `None` marks the end, by which every row must have come.
        let batches = decoder.map(Some).chain(stream::iter([None])).map(move |batch| {
            let miscounted = || Error::damaged(format!("`{place}` does not have the rows that its footer counts"));
            let Some(batch) = batch else { return if unread == 0 { Ok(None) } else { Err(miscounted()) } };
            let mut batch = batch.map_err(|error| unreadable(&place, error))?;
            if let Some(mask) = &mut kept {
                let rows = batch.num_rows();
                let rest = mask.len().checked_sub(rows).ok_or_else(miscounted)?;
                batch = keep(&batch, &mask.slice(0, rows))?;
                *mask = mask.slice(rows, rest);
            }
            unread = unread.checked_sub(batch.num_rows() as u64).ok_or_else(miscounted)?;
            let column = |(field, (at, offsets)): (&Arc<Field>, &(Option<usize>, Option<usize>))| match at {
                Some(at) => in_memory(batch.column(*at), offsets.map(|at| batch.column(at)), is_packed, field)
                    .map_err(|error| error.context(format!("cannot read column `{}` of `{place}`", field.name()))),
                None => absent_column(field, &constants, batch.num_rows()),
            };
            let mut columns: Vec<ArrayRef> = schema.fields().iter().zip(&decoded).map(column).try_collect()?;
            if let Some((at, places)) = &mut places {
                columns[*at] = Arc::new(Int64Array::from(places.take(batch.num_rows()).collect_vec()));
            }
            batch_of(schema.clone(), columns, batch.num_rows()).map(Some)
        });
        Ok(batches.filter_map(|batch| std::future::ready(batch.transpose())).boxed())
    }

    /// How many rows of some columns make a batch, judged by the row group in which they are widest.
    fn batch_rows(&self, groups: &[usize], columns: &ProjectionMask) -> usize {
        let width = |&group: &usize| {
            let group = self.metadata.metadata().row_group(group);
            let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| columns.leaf_included(*leaf));
            let bytes = chunks
                .map(|(_, chunk)| chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()));
            bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
        };
        rows_per_batch(groups.iter().map(width).max().unwrap_or(0).max(0) as usize)
    }

    /// Where `schema` has the rows' places, if it does, and those places. The file's constant is that of its first row.
    fn places(&self, schema: &Schema, positions: &RoaringBitmap) -> Option<(usize, impl Iterator<Item = i64> + use<>)> {
        let (_, first) = self.constants.iter().find(|(name, _)| name == Dataset::PLACE_COLUMN)?;
        let &ScalarValue::Int64(Some(first)) = first else { return None };
        let (at, _) = schema.column_with_name(Dataset::PLACE_COLUMN)?;
        Some((at, positions.clone().into_iter().map(move |position| first + i64::from(position))))
    }

    /// The row groups that hold any of the positions and the rows within them.
    fn select(&self, positions: &RoaringBitmap) -> (Vec<usize>, Selection) {
        let holds = |(_, range): &(usize, Range<u32>)| positions.range_cardinality(range.clone()) > 0;
        let (groups, ranges): (Vec<_>, Vec<_>) = self.row_groups().into_iter().enumerate().filter(holds).unzip();
        let rows: usize = ranges.iter().map(Range::len).sum();
        let selection = match rows - positions.len() as usize {
            0 => Selection::All,
            left_out if left_out < rows / 4 => Selection::Most(mask(positions, &ranges)),
            _ => Selection::Runs(RowSelection::from_consecutive_ranges(runs(positions, &ranges).into_iter(), rows)),
        };
        (groups, selection)
    }
}

/// Decoded values, or bounds on them, in the form that their type has in memory.
fn in_memory(values: &ArrayRef, offsets: Option<&ArrayRef>, is_packed: bool, field: &Field) -> Result<ArrayRef> {
    let values = if is_packed { values } else { &time::from_arrow(values)? };
    match offsets {
        Some(offsets) => time::with_offsets(&adapt(values, &Kind::Instant.data_type(true))?, offsets),
        None => adapt(values, field.data_type()),
    }
}

/// The rows whose bit is set. Arrow's filter would copy each short run between deleted rows by itself.
fn keep(batch: &RecordBatch, mask: &BooleanBuffer) -> Result<RecordBatch> {
    let mut rows = Vec::with_capacity(mask.len());
    rows.extend(mask.set_indices_u32());
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    let rows = UInt32Array::from(rows);
    batch_of(batch.schema(), take_arrays(batch.columns(), &rows, None)?, rows.len())
}

/// The runs of positions, counted as if the ranges were all the file's rows.
fn runs(positions: &RoaringBitmap, ranges: &[Range<u32>]) -> Vec<Range<usize>> {
    let (mut runs, mut rows) = (Vec::new(), 0);
    for range in ranges {
        let mut wanted = positions.range(range.clone());
        let shifted = |position: u32| rows + (position - range.start) as usize;
        while let Some(run) = wanted.next_range() {
            runs.push(shifted(*run.start())..shifted(*run.end()) + 1);
        }
        rows += range.len();
    }
    runs
}

/// A bit for each row in the ranges, set if its position is wanted.
fn mask(positions: &RoaringBitmap, ranges: &[Range<u32>]) -> BooleanBuffer {
    let mut mask = BooleanBufferBuilder::new(0);
    for range in ranges {
        let (left_out, start) = (positions_in(range.clone()) - positions, mask.len());
        mask.append_n(range.len(), true);
        left_out.iter().for_each(|at| mask.set_bit(start + (at - range.start) as usize, false));
    }
    mask.finish()
}

async fn footer_range(place: &Place, size: u64) -> Option<Range<u64>> {
    let end = size.checked_sub(FOOTER_SIZE as u64)?;
    let tail = FooterTail::try_from(&place.get_range(end..size).await.ok()?[..]).ok()?;
    Some(end.checked_sub(tail.metadata_length() as u64)?..end)
}

/// The footer, if it can be read once a writer's private fields are hidden.
async fn without_private_fields(place: &Place, size: u64) -> Option<ParquetMetaData> {
    let mut footer = place.get_range(footer_range(place, size).await?).await.ok()?.to_vec();
    old_writers::hide_private_fields(&mut footer).then(|| ParquetMetaDataReader::decode_metadata(&footer).ok())?
}

fn consecutive(mut start: u32, lengths: impl Iterator<Item = u64>) -> Vec<Range<u32>> {
    let next = |length| {
        let range = start..start.saturating_add(length as u32);
        start = range.end;
        range
    };
    lengths.map(next).collect()
}

fn unreadable(place: &Place, error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) if cause.is::<Error>() => ParquetError::External(cause).into(),
        _ => Error::from(error).context(format!("cannot read `{place}`")),
    }
}

struct Fetch(Place);

impl AsyncFileReader for Fetch {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0.get_range(range).map_err(|error| ParquetError::External(Box::new(error))).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.0.get_ranges(&ranges).await.map_err(|error| ParquetError::External(Box::new(error))) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        futures::future::err(ParquetError::General("the footer is read when the file is opened".into())).boxed()
    }
}
