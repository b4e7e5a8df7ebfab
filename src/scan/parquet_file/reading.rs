//! Chooses how a file's wanted rows are fetched and decoded, and gives them the columns that were asked for.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use roaring::RoaringBitmap;

use super::row_group::{Decoded, RowGroup, Rows};
use super::{Fetch, ParquetFile, footer, in_memory, miscounted, unreadable};
use crate::scan::adapt::absent_column;
use crate::scan::dataset::{Dataset, positions_in};
use crate::scan::join_filter::{JoinFilter, passing};
use crate::scan::{Batches, batch_of, rows_per_batch};
use crate::{Error, Result};
use incx_storage::time::WITH_OFFSET;

/// How many row groups are fetched at once, from another machine and from this one.
const REMOTE_AT_ONCE: usize = 4;
const LOCAL_AT_ONCE: usize = 2;
/// A local row group of more rows than this is not fetched ahead.
const AHEAD_ROWS: usize = 1 << 18;
/// If under one in so many of a group's rows are wanted, only their pages are fetched.
const SPARSE: usize = 8;

type Decoding = BoxStream<'static, Result<Decoded>>;

impl ParquetFile {
    /// The rows at `positions`, in order, with the columns of `schema`. A column that the file lacks is NULL, or its constant.
    pub fn read(&self, schema: SchemaRef, positions: &RoaringBitmap) -> Result<Batches> {
        self.read_passing(schema, positions, &[])
    }

    /// The same, but for rows that a join filter rules out.
    pub(in crate::scan) fn read_passing(
        &self,
        schema: SchemaRef,
        positions: &RoaringBitmap,
        filters: &[Arc<JoinFilter>],
    ) -> Result<Batches> {
        match schema.fields().iter().any(|field| self.wants_int96_nanos(field)) {
            true => Ok(passing(self.read_int96_nanos(schema, positions)?, filters.to_vec())),
            false => self.read_decoded(schema, positions, filters),
        }
    }

    pub(super) fn read_decoded(
        &self,
        schema: SchemaRef,
        positions: &RoaringBitmap,
        filters: &[Arc<JoinFilter>],
    ) -> Result<Batches> {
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
        let places = self.places(&schema);
        // A filter tests a column as it is decoded if that is its final type.
        let is_final = |filter: &Arc<JoinFilter>, at: &usize| {
            self.metadata.schema().field(stored[*at]).data_type() == schema.field(filter.column).data_type()
        };
        let (early, late): (Vec<_>, Vec<_>) = filters.iter().cloned().partition_map(|filter| {
            match decoded[filter.column].0.filter(|at| is_final(&filter, at)) {
                Some(at) => itertools::Either::Left((at, filter)),
                None => itertools::Either::Right(filter),
            }
        });
        let file = Arc::new(self.clone());
        let batches = file.decoding(stored, positions, early)?.map(move |rows| {
            let (Decoded { columns: read, rows, start }, Self { place, constants, is_packed, .. }) = (rows?, &*file);
            let column = |(field, (at, offsets)): (&Arc<Field>, &(Option<usize>, Option<usize>))| match at {
                Some(at) => in_memory(&read[*at], offsets.map(|at| &read[at]), *is_packed, field)
                    .map_err(|error| error.context(format!("cannot read column `{}` of `{place}`", field.name()))),
                None => absent_column(field, constants, rows.len()),
            };
            let mut columns: Vec<ArrayRef> = schema.fields().iter().zip(&decoded).map(column).try_collect()?;
            if let Some((at, first)) = places {
                let places = rows.numbers().map(|row| first + i64::from(start + row));
                columns[at] = Arc::new(Int64Array::from(places.collect_vec()));
            }
            batch_of(schema.clone(), columns, rows.len())
        });
        Ok(passing(batches.boxed(), late))
    }

    /// The file's columns that have these numbers.
    fn decoding(
        self: &Arc<Self>,
        roots: Vec<usize>,
        positions: &RoaringBitmap,
        filters: Vec<(usize, Arc<JoinFilter>)>,
    ) -> Result<Decoding> {
        let groups = self.row_groups().into_iter().enumerate();
        let groups = groups.filter(|(_, rows)| positions.range_cardinality(rows.clone()) > 0).collect_vec();
        let is_small = groups.iter().all(|(_, rows)| rows.len() <= AHEAD_ROWS);
        let at_once = if self.place.is_remote() {
            REMOTE_AT_ONCE
        } else if is_small {
            LOCAL_AT_ONCE
        } else {
            1
        };
        let (file, positions) = (self.clone(), positions.clone());
        let start = move |(group, rows): (usize, Range<u32>)| {
            let (file, roots, filters) = (file.clone(), roots.clone(), filters.clone());
            let (count, own) = (positions.range_cardinality(rows.clone()) as usize, positions_in(rows.clone()));
            let own = if count * SPARSE < rows.len() { own & &positions } else { own - &positions };
            async move {
                if count * SPARSE < rows.len() {
                    let (first, rest) = file.sparse(group, roots, &own, rows)?.into_future().await;
                    return Ok(stream::iter(first).chain(rest).boxed());
                }
                let (group, wanted) = ((group, rows.start), (count < rows.len()).then(|| all_but(&own, rows)));
                Ok::<_, Error>(stream::iter(RowGroup::fetch(file, group, roots, wanted, filters).await?).boxed())
            }
        };
        Ok(stream::iter(groups).map(start).buffered(at_once).try_flatten().boxed())
    }

    /// A few rows of one group, which the library reads.
    fn sparse(&self, group: usize, roots: Vec<usize>, positions: &RoaringBitmap, rows: Range<u32>) -> Result<Decoding> {
        let (mut wanted, own) = (positions.iter(), |position: u32| (position - rows.start) as usize);
        let runs = std::iter::from_fn(|| wanted.next_range()).map(|run| own(*run.start())..own(*run.end()) + 1);
        let (projection, place) = (ProjectionMask::roots(self.metadata.parquet_schema(), roots), self.place.clone());
        let reader = ParquetRecordBatchStreamBuilder::new_with_metadata(Fetch(place.clone()), self.metadata.clone())
            .with_batch_size(self.batch_rows(group, &projection))
            .with_projection(projection)
            .with_row_groups(vec![group])
            .with_row_selection(RowSelection::from_consecutive_ranges(runs, rows.len()));
        let (decoder, start) = (reader.build().map_err(|error| unreadable(&place, error))?, rows.start);
        let mut unread = positions.clone().into_iter().map(move |position| position - start);
        // `None` marks the end, by which every row must have come.
        let batches = decoder.map(Some).chain(stream::iter([None])).map(move |batch| {
            let Some(batch) = batch else {
                return if unread.next().is_none() { Ok(None) } else { Err(miscounted(&place)) };
            };
            let (_, columns, rows) = batch.map_err(|error| unreadable(&place, error))?.into_parts();
            let picked = Rows::Picked(unread.by_ref().take(rows).collect());
            if picked.len() == rows {
                Ok(Some(Decoded { columns, rows: picked, start }))
            } else {
                Err(miscounted(&place))
            }
        });
        Ok(batches.filter_map(|batch| std::future::ready(batch.transpose())).boxed())
    }

    /// How many rows of some columns make a batch in a row group.
    pub(super) fn batch_rows(&self, group: usize, columns: &ProjectionMask) -> usize {
        let group = self.metadata.metadata().row_group(group);
        let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| columns.leaf_included(*leaf));
        let bytes = chunks
            .map(|(_, chunk)| chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()));
        rows_per_batch((bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)).max(0) as usize)
    }

    /// Where `schema` has the rows' places, if it does, and the place of the file's first row.
    fn places(&self, schema: &Schema) -> Option<(usize, i64)> {
        let (_, first) = self.constants.iter().find(|(name, _)| name == Dataset::PLACE_COLUMN)?;
        let &ScalarValue::Int64(Some(first)) = first else { return None };
        Some((schema.column_with_name(Dataset::PLACE_COLUMN)?.0, first))
    }
}

/// A bit for each row, set unless its position is left out.
fn all_but(left_out: &RoaringBitmap, rows: Range<u32>) -> BooleanBuffer {
    let (mut mask, mut left_out) = (BooleanBufferBuilder::new(rows.len()), left_out.iter());
    mask.append_n(rows.len(), true);
    while let Some(run) = left_out.next_range() {
        run.for_each(|position| mask.set_bit((position - rows.start) as usize, false));
    }
    mask.finish()
}
