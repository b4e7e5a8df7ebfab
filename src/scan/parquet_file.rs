//! One open Parquet file. Rows are chosen by physical position, whether by pruning, deletion vectors or key lookup.

mod encodings;
mod footer;
mod int96;
mod mapping;
mod old_writers;
mod page;
mod reading;
mod row_group;
mod zstd_pages;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::basic::Type as Physical;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescPtr;
use roaring::RoaringBitmap;

pub use self::mapping::Mapped;
use super::dataset::{Constants, SOURCE_FOOTER_BYTES};
use super::{Pruner, Zones, adapt};
use crate::{Error, Result};
use incx_storage::format::{ColumnStats, ColumnType, PACKED_NANOS, find_name, offsets_column};
use incx_storage::store::Place;
use incx_storage::time::{self, Kind};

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

impl ParquetFile {
    /// Reads the footer, expected in the last `footer` bytes, with page statistics if they are wanted.
    pub async fn open(place: &Place, size: u64, footer: u64, page_statistics: bool) -> Result<Self> {
        Self::new(place.clone(), Self::footer(place, size, footer, page_statistics).await?)
    }

    /// Opens a file of a table that maps its columns.
    pub(super) async fn open_mapped(
        place: &Place,
        size: u64,
        page_statistics: bool,
        columns: &[Mapped],
    ) -> Result<Self> {
        let at_end = |size| Self::footer(place, size, SOURCE_FOOTER_BYTES, page_statistics);
        let footer = match at_end(size).await {
            Ok(footer) => footer,
            // Some writers record a file's size wrongly.
            Err(error) => at_end(place.size().await?.filter(|real| *real != size).ok_or(error)?).await?,
        };
        Self::new(place.clone(), mapping::renamed(footer, columns).map_err(|error| unreadable(place, error))?)
    }

    async fn footer(place: &Place, size: u64, footer: u64, page_statistics: bool) -> Result<ParquetMetaData> {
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
        old_writers::with_true_ranges(metadata, data_end).map_err(|error| unreadable(place, error))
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
}

/// Decoded values, or bounds on them, in the form that their type has in memory.
fn in_memory(values: &ArrayRef, offsets: Option<&ArrayRef>, is_packed: bool, field: &Field) -> Result<ArrayRef> {
    let values = if is_packed { values } else { &time::from_arrow(values)? };
    match offsets {
        Some(offsets) => time::with_offsets(&adapt(values, &Kind::Instant.data_type(true))?, offsets),
        None => adapt(values, field.data_type()),
    }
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

fn miscounted(place: &Place) -> Error {
    Error::damaged(format!("`{place}` does not have the rows that its footer counts"))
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
