//! Reads a row group a column at a time: first the columns that join filters test, and then the others for the rows
//! that pass. A page that has none of those rows is not even decompressed.
//!
//! The library decodes nested columns, rare types and rare encodings, and reports any damage.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, concat};
use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use itertools::{Either, Itertools};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::page::{Form, Page};
use super::{ParquetFile, miscounted, unreadable, zstd_pages};
use crate::Result;
use crate::scan::join_filter::JoinFilter;

/// Under a join filter, up to this many batches' rows are read at once, since few of them are left.
const MOST_BATCHES: f64 = 8.0;

/// Some columns of some rows.
pub struct Decoded {
    pub columns: Vec<ArrayRef>,
    pub rows: Rows,
    /// The position in the file of the first row of their group.
    pub start: u32,
}

pub struct RowGroup {
    file: Arc<ParquetFile>,
    columns: Vec<Column>,
    start: u32,
    unread: Range<usize>,
    /// A bit for each row, unless all are wanted.
    wanted: Option<BooleanBuffer>,
    /// Each with the column that it tests.
    filters: Vec<(usize, Arc<JoinFilter>)>,
    batch_rows: usize,
}

/// Rows of a group, in order.
pub enum Rows {
    Run(Range<usize>),
    Picked(Vec<u32>),
}

impl RowGroup {
    /// Fetches the columns of a group that have these numbers.
    pub async fn fetch(
        file: Arc<ParquetFile>,
        (group, start): (usize, u32),
        roots: Vec<usize>,
        wanted: Option<BooleanBuffer>,
        filters: Vec<(usize, Arc<JoinFilter>)>,
    ) -> Result<Self> {
        let (stored, schema) = (file.metadata.metadata().row_group(group), file.metadata.parquet_schema());
        let projection = ProjectionMask::roots(schema, roots.iter().copied());
        let leaves = (0..schema.num_columns()).filter(|leaf| projection.leaf_included(*leaf)).collect_vec();
        let ranges = leaves.iter().map(|leaf| stored.column(*leaf).byte_range()).map(|(at, size)| at..at + size);
        let ranges = ranges.collect_vec();
        let fetched = if ranges.is_empty() { Vec::new() } else { file.place.get_ranges(&ranges).await? };
        let chunks = ranges.iter().map(|range| range.start).zip(fetched).collect_vec();
        let (rows, batch_rows) = (stored.num_rows() as usize, file.batch_rows(group, &projection));
        let column = |root: usize| {
            let own = leaves.iter().zip(&chunks).filter(|(leaf, _)| schema.get_column_root_idx(**leaf) == root);
            let (own, chunks): (Vec<usize>, Vec<_>) = own.map(|(leaf, chunk)| (*leaf, chunk.clone())).unzip();
            let source =
                Source { metadata: file.metadata.clone(), group, root, chunks: Chunks(chunks.into()), batch_rows };
            Column::new(source, own.first().copied(), rows)
        };
        Ok(Self {
            columns: roots.into_iter().map(column).collect(),
            file,
            start,
            unread: 0..rows,
            wanted,
            filters,
            batch_rows,
        })
    }

    fn next_rows(&mut self) -> Rows {
        let passing = self.filters.iter().filter_map(|(_, filter)| filter.share()).product::<f64>();
        let count = self.unread.len().min(self.batch_rows * passing.recip().min(MOST_BATCHES) as usize);
        let run = self.unread.start..self.unread.start + count;
        self.unread.start = run.end;
        let wanted = self.wanted.as_ref().map(|wanted| wanted.slice(run.start, count));
        match wanted.filter(|wanted| wanted.count_set_bits() < count) {
            Some(wanted) => Rows::Run(run).keep(&wanted),
            None => Rows::Run(run),
        }
    }

    fn read(&mut self, mut rows: Rows) -> Result<Decoded> {
        let (mut read, place): (Vec<Option<ArrayRef>>, _) = (vec![None; self.columns.len()], &self.file.place);
        let checked = |values: Result<_, _>| values.map_err(|error| unreadable(place, error));
        // A filter's share is of the rows that it is given, so this order settles only roughly.
        let filters = self.filters.iter().filter(|(_, filter)| filter.is_useful());
        for (at, filter) in filters.sorted_by_cached_key(|(_, filter)| filter.share().unwrap_or(0.0).to_bits()) {
            let mut passes = read[*at].as_ref().and_then(|values| filter.matching(values));
            let mut tested = BooleanBufferBuilder::new(rows.len());
            let kept = match &read[*at] {
                Some(_) => None,
                None => Some(checked(self.columns[*at].read(&rows, Some((filter, &mut tested))))?),
            };
            passes = passes.or_else(|| kept.is_some().then(|| tested.finish()));
            passes.iter().for_each(|passes| filter.note(passes));
            if let Some(passes) = passes.filter(|passes| passes.count_set_bits() < passes.len()) {
                rows = rows.keep(&passes);
                let passes = FilterBuilder::new(&BooleanArray::new(passes, None)).build();
                for values in read.iter_mut().flatten() {
                    *values = passes.filter(values)?;
                }
            }
            if let Some(kept) = kept {
                read[*at] = Some(kept.ok_or_else(|| miscounted(place))?);
            }
        }
        let columns = read.into_iter().zip(&mut self.columns).map(|(values, column)| match values {
            Some(values) => Ok(values),
            None => checked(column.read(&rows, None))?.ok_or_else(|| miscounted(place)),
        });
        Ok(Decoded { columns: columns.collect::<Result<_>>()?, rows, start: self.start })
    }
}

impl Iterator for RowGroup {
    type Item = Result<Decoded>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.unread.is_empty() {
            let rows = self.next_rows();
            match self.read(rows) {
                Ok(decoded) if decoded.rows.len() == 0 => {}
                decoded => return Some(decoded),
            }
        }
        None
    }
}

impl Rows {
    pub fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Picked(rows) => rows.len(),
        }
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        match self {
            Self::Run(run) => Either::Left(run.start as u32..run.end as u32),
            Self::Picked(rows) => Either::Right(rows.iter().copied()),
        }
    }

    fn keep(&self, passes: &BooleanBuffer) -> Self {
        let mut kept = Vec::with_capacity(passes.count_set_bits());
        match self {
            Self::Run(run) => kept.extend(passes.set_indices_u32().map(|at| run.start as u32 + at)),
            Self::Picked(rows) => kept.extend(passes.set_indices().map(|at| rows[at])),
        }
        Self::Picked(kept)
    }
}

/// What the library needs to read one column.
struct Source {
    metadata: ArrowReaderMetadata,
    group: usize,
    root: usize,
    chunks: Chunks,
    batch_rows: usize,
}

struct Column {
    source: Source,
    form: Form,
    /// `None` once the library has the column.
    pages: Option<SerializedPageReader<Chunks>>,
    /// The column's whole size, if its pages come compressed.
    zstd_bytes: Option<usize>,
    library: Option<ParquetRecordBatchReader>,
    dictionary: Option<ArrayRef>,
    /// For each entry of the dictionary, whether it passes a filter, and that filter.
    passing: Option<(Arc<JoinFilter>, Vec<bool>)>,
    page: Page,
}

impl Column {
    fn new(source: Source, leaf: Option<usize>, rows: usize) -> Self {
        let kind = source.metadata.schema().field(source.root).data_type().clone();
        let chunk = leaf.map(|leaf| source.metadata.metadata().row_group(source.group).column(leaf));
        let physical = chunk.map_or(parquet::basic::Type::BOOLEAN, |chunk| chunk.column_type());
        let width = chunk.map_or(0, |chunk| chunk.column_descr().type_length());
        let is_optional = chunk.is_some_and(|chunk| chunk.column_descr().max_def_level() > 0);
        let (page, form) = (Page::of(0, new_empty_array(&kind)), Form { physical, width, is_optional, kind });
        let chunk = chunk.filter(|_| form.is_simple());
        let stored = chunk.and_then(zstd_pages::as_stored);
        let zstd_bytes = stored.as_ref().map(|chunk| chunk.uncompressed_size().clamp(0, i32::MAX.into()) as usize);
        let pages = |chunk| SerializedPageReader::new(Arc::new(source.chunks.clone()), chunk, rows, None).ok();
        let pages = stored.as_ref().or(chunk).and_then(pages);
        Self { source, form, pages, zstd_bytes, library: None, dictionary: None, passing: None, page }
    }

    /// Rows that come after all those of earlier reads. `None` if the column ends before them.
    /// With a filter, only those that pass it are given, and a bit for each row says which those are.
    fn read(
        &mut self,
        rows: &Rows,
        mut filter: Option<(&Arc<JoinFilter>, &mut BooleanBufferBuilder)>,
    ) -> Result<Option<ArrayRef>, ParquetError> {
        let (mut parts, mut done) = (Vec::new(), 0);
        while done < rows.len() {
            let first = match rows {
                Rows::Run(run) => run.start + done,
                Rows::Picked(rows) => rows[done] as usize,
            };
            if !self.seek(first)? {
                return Ok(None);
            }
            let end = self.page.rows.end;
            let own = match rows {
                Rows::Run(run) => Rows::Run(first..run.end.min(end)),
                Rows::Picked(rows) => {
                    Rows::Picked(rows[done..rows.partition_point(|row| (*row as usize) < end)].to_vec())
                }
            };
            done += own.len();
            parts.push(match &mut filter {
                Some((filter, tested)) => self.passing(&own, filter, tested)?,
                None => self.in_page(&own)?,
            });
        }
        Ok(Some(match &parts[..] {
            [] => new_empty_array(&self.form.kind),
            [only] => only.clone(),
            _ => concat(&parts.iter().map(AsRef::as_ref).collect_vec())?,
        }))
    }

    fn in_page(&mut self, rows: &Rows) -> Result<ArrayRef, ParquetError> {
        Ok(match rows {
            Rows::Run(run) => self.page.run(run.clone(), &self.form)?,
            Rows::Picked(rows) => self.page.picked(rows, &self.form)?,
        })
    }

    /// Those of some rows in the page that pass. A dictionary is tested once, in place of its rows.
    fn passing(
        &mut self,
        rows: &Rows,
        filter: &Arc<JoinFilter>,
        tested: &mut BooleanBufferBuilder,
    ) -> Result<ArrayRef, ParquetError> {
        if let (Some(codes), Some(dictionary)) = (self.page.codes_of_all(), &self.dictionary) {
            if self.passing.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, filter)) {
                self.passing = filter.matching(dictionary).map(|passes| (filter.clone(), passes.iter().collect()));
            }
            if let Some((_, entries)) = &self.passing {
                let (start, passes) = (self.page.rows.start, |code: u32| entries[code as usize]);
                let passes = match rows {
                    Rows::Run(run) => {
                        BooleanBuffer::collect_bool(run.len(), |at| passes(codes[run.start - start + at]))
                    }
                    Rows::Picked(rows) => {
                        BooleanBuffer::collect_bool(rows.len(), |at| passes(codes[rows[at] as usize - start]))
                    }
                };
                tested.append_buffer(&passes);
                return self.in_page(&rows.keep(&passes));
            }
        }
        let values = self.in_page(rows)?;
        let passes = filter.matching(&values).unwrap_or_else(|| BooleanBuffer::new_set(values.len()));
        tested.append_buffer(&passes);
        Ok(arrow::compute::filter(&values, &BooleanArray::new(passes, None))?)
    }

    /// Goes on to the page that has a row, if one has.
    fn seek(&mut self, row: usize) -> Result<bool, ParquetError> {
        while self.pages.is_some() && row >= self.page.rows.end {
            if self.own_page(row).is_none() {
                (self.pages, self.page.rows) = (None, 0..0);
            }
        }
        while row >= self.page.rows.end {
            let library = match &mut self.library {
                Some(library) => library,
                none => none.insert(self.source.reader()?),
            };
            let Some(batch) = library.next() else { return Ok(false) };
            let batch = batch.map_err(|error| ParquetError::ArrowError(error.to_string()))?;
            self.page = Page::of(self.page.rows.end, batch.column(0).clone());
        }
        Ok(true)
    }

    /// Decodes the next page, or skips it if it ends before a row.
    fn own_page(&mut self, row: usize) -> Option<()> {
        let (pages, start) = (self.pages.as_mut()?, self.page.rows.end);
        let next = pages.peek_next_page().ok()??;
        let mut take = || match (pages.get_next_page().ok()??, self.zstd_bytes) {
            (page, Some(most_bytes)) => zstd_pages::decompressed(page, most_bytes),
            (page, None) => Some(page),
        };
        match next.num_levels.and_then(|rows| start.checked_add(rows)) {
            _ if next.is_dict => self.dictionary = Some(self.form.dictionary(take()?)?),
            Some(end) if end <= row => self.page.rows = pages.skip_next_page().ok().map(|()| end..end)?,
            _ => self.page = Page::decode(start, &take()?, &self.form, self.dictionary.as_ref())?,
        }
        Some(())
    }
}

impl Source {
    fn reader(&self) -> Result<ParquetRecordBatchReader, ParquetError> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.chunks.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [self.root]))
            .with_row_groups(vec![self.group])
            .with_batch_size(self.batch_rows)
            .build()
    }
}

/// Parts of a file, each with its offset.
#[derive(Clone)]
struct Chunks(Arc<[(u64, Bytes)]>);

impl Chunks {
    fn from(&self, start: u64, least: usize) -> Result<Bytes, ParquetError> {
        let within = self.0.iter().filter_map(|(first, bytes)| {
            let rest = bytes.get(usize::try_from(start.checked_sub(*first)?).ok()?..)?;
            (rest.len() >= least).then(|| bytes.slice(bytes.len() - rest.len()..))
        });
        within.max_by_key(Bytes::len).ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.iter().map(|(first, bytes)| first + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Chunks {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
