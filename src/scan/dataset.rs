//! A pinned list of files, as a DataFusion table.

use std::collections::HashMap;
use std::fmt;
use std::ops::{AddAssign, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableSource, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use roaring::RoaringBitmap;

use super::exec::ScanExec;
use super::parquet_file::Mapped;
use super::text::TextFormat;
use super::{ExternalTable, ParquetFile, Progress, Pruner, Spread, Zones, shares};
use crate::{Error, Result};
use incx_storage::format::{ColumnStats, DataFile, Deletes, Input, RelationName, TableSchema};
use incx_storage::store::{Listed, Place};
use incx_storage::table::{Folder, Part, Snapshot, read_deletes};

/// Enough for the footer of most files that other programs write.
pub(super) const SOURCE_FOOTER_BYTES: u64 = 64 << 10;

/// How many of some files a run opened for their rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileCounts {
    /// Files that rows were read from.
    pub read: u64,
    /// All the files.
    pub total: u64,
}

impl AddAssign for FileCounts {
    fn add_assign(&mut self, more: Self) {
        self.read += more.read;
        self.total += more.total;
    }
}

#[derive(Clone)]
pub struct Dataset {
    /// The table's name or the source's pattern.
    pub name: String,
    /// What a commit records of the dataset, as one of its inputs.
    pub state: Arc<Input>,
    pub schema: SchemaRef,
    /// By column, the name of the type that a query reads it as, where that is not the stored one.
    pub declared: HashMap<String, String>,
    pub files: Vec<Arc<ScanFile>>,
    pub pruning: bool,
    pub progress: Progress,
    /// The Delta or Iceberg table that the files are of.
    pub external: Option<Arc<ExternalTable>>,
}

/// Columns that a source's file does not hold, each with its value in every row.
pub(super) type Constants = Arc<[(String, ScalarValue)]>;

#[derive(Clone, Debug)]
pub struct ScanFile {
    /// The rows in the file, with those that are deleted.
    pub rows: u64,
    /// One for each column of the dataset.
    pub stats: Vec<ColumnStats>,
    pub(super) kind: FileKind,
    pub(super) constants: Constants,
    /// Shared with the parts and copies of the file whose reads count as its own.
    pub(super) was_read: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
pub(super) enum FileKind {
    /// `left_out` takes the place of the deletion vector when only some rows are wanted, live or not.
    Stored {
        folder: Arc<Folder>,
        file: Arc<DataFile>,
        left_out: Option<Arc<RoaringBitmap>>,
    },
    Source {
        file: Listed,
        text: Option<TextFormat>,
    },
    /// A file of a Delta or an Iceberg table, which never changes.
    External {
        place: Place,
        size: u64,
        left_out: Arc<RoaringBitmap>,
        mapping: Option<Arc<[Mapped]>>,
    },
}

impl FileKind {
    pub(super) fn external(
        place: Place,
        (size, rows): (u64, u64),
        deleted: RoaringBitmap,
        mapping: Option<Arc<[Mapped]>>,
    ) -> Result<Self> {
        if rows > u64::from(u32::MAX) || deleted.max().is_some_and(|last| u64::from(last) >= rows) {
            return Err(Error::damaged(format!(
                "`{place}` cannot have {rows} rows and the deletes that its table lists"
            )));
        }
        Ok(Self::External { place, size, left_out: deleted.into(), mapping })
    }
}

/// Every position in a range.
pub(super) fn positions_in(range: Range<u32>) -> RoaringBitmap {
    let mut positions = RoaringBitmap::new();
    positions.insert_range(range);
    positions
}

impl ScanFile {
    pub(super) fn new(rows: u64, stats: Vec<ColumnStats>, kind: FileKind, constants: Constants) -> Arc<Self> {
        Arc::new(Self { rows, stats, kind, constants, was_read: Arc::default() })
    }

    /// The table's record of the file, unless it is a source's.
    pub fn stored(&self) -> Option<&DataFile> {
        match &self.kind {
            FileKind::Stored { file, .. } => Some(file),
            _ => None,
        }
    }

    /// The table that the file belongs to.
    pub fn table(&self) -> Option<&RelationName> {
        match &self.kind {
            FileKind::Stored { folder, .. } => Some(folder.name()),
            _ => None,
        }
    }

    /// The file's path, as its table or its source records it.
    pub fn path(&self) -> String {
        match &self.kind {
            FileKind::Stored { file, .. } => file.path.clone(),
            FileKind::Source { file: Listed { place, .. }, .. } | FileKind::External { place, .. } => place.to_string(),
        }
    }

    pub fn size(&self) -> u64 {
        match &self.kind {
            FileKind::Stored { file, .. } => file.size,
            FileKind::Source { file: Listed { size, .. }, .. } | FileKind::External { size, .. } => *size,
        }
    }

    pub fn live_rows(&self) -> u64 {
        match &self.kind {
            FileKind::Stored { file, .. } => file.live_rows(),
            FileKind::Source { .. } => self.rows,
            FileKind::External { left_out, .. } => self.rows - left_out.len(),
        }
    }

    pub async fn open(&self, page_statistics: bool) -> Result<ParquetFile> {
        self.was_read.store(true, Relaxed);
        let (place, size, footer) = match &self.kind {
            FileKind::Stored { folder, file, .. } => (folder.open_data(file).await?, file.size, file.footer),
            FileKind::Source { file, .. } => (file.place.clone(), file.size, SOURCE_FOOTER_BYTES),
            FileKind::External { place, size, .. } => (place.clone(), *size, SOURCE_FOOTER_BYTES),
        };
        let opened = match &self.kind {
            FileKind::External { mapping: Some(columns), .. } => {
                ParquetFile::open_mapped(&place, size, page_statistics, columns).await?
            }
            _ => ParquetFile::open(&place, size, footer, page_statistics).await?,
        };
        if opened.rows() != self.rows {
            return Err(Error::damaged(format!("`{place}` has {} rows, and should have {}", opened.rows(), self.rows)));
        }
        Ok(opened.with_constants(self.constants.clone()))
    }

    pub async fn deleted(&self) -> Result<RoaringBitmap> {
        match &self.kind {
            FileKind::Stored { left_out: Some(left_out), .. } | FileKind::External { left_out, .. } => {
                Ok(RoaringBitmap::clone(left_out))
            }
            FileKind::Stored { folder, file, .. } => match &file.deletes {
                Some(deletes) => read_deletes(folder, deletes).await,
                None => Ok(RoaringBitmap::new()),
            },
            FileKind::Source { .. } => Ok(RoaringBitmap::new()),
        }
    }

    fn of_table(folder: &Arc<Folder>, schema: &TableSchema, file: Arc<DataFile>) -> Arc<Self> {
        let stats =
            schema.columns.iter().map(|column| Some(file.stats.get(&column.id)?.clone().in_unit_of(&column.kind)));
        let stats = stats.map(|stats| stats.unwrap_or_else(|| ColumnStats::all_null(file.rows))).collect();
        let (rows, kind) = (file.rows, FileKind::Stored { folder: folder.clone(), file, left_out: None });
        Self::new(rows, stats, kind, Constants::default())
    }

    /// The rows of a table's file that are not at these positions.
    pub(super) fn leaving_out(&self, left_out: RoaringBitmap) -> Self {
        let mut part = self.clone();
        let FileKind::Stored { folder, file, .. } = &self.kind else {
            if let FileKind::External { left_out: own, .. } = &mut part.kind {
                *own = left_out.into();
            }
            return part;
        };
        // The rows left out are recorded as deleted, so that nobody takes the file's bounds for exact.
        let deletes = Deletes { path: String::new(), offset: 0, size: 0, rows: left_out.len() };
        let file = Arc::new(DataFile { deletes: Some(deletes).filter(|own| own.rows > 0), ..DataFile::clone(file) });
        Self { kind: FileKind::Stored { folder: folder.clone(), file, left_out: Some(left_out.into()) }, ..part }
    }

    /// Every physical position.
    pub fn positions(&self) -> RoaringBitmap {
        positions_in(0..self.rows as u32)
    }
}

impl Dataset {
    /// The column with each row's place: the number of its file in the dataset, times 2^32, plus its position there.
    pub const PLACE_COLUMN: &str = "__incx_row";

    /// A place as the number of a file, and a position in it.
    pub fn split_place(place: i64) -> (usize, u32) {
        ((place >> 32) as usize, place as u32)
    }

    pub fn of_table(name: String, snapshot: &Snapshot, pruning: bool, progress: Progress) -> Self {
        let (table, folder) = (&snapshot.state, Arc::new(snapshot.folder.clone()));
        let schema = table.schema().cloned().unwrap_or_default();
        let files = table.files.iter().map(|file| ScanFile::of_table(&folder, &schema, file.clone()));
        let state = Arc::new(table.as_input());
        let declared =
            schema.columns.iter().filter_map(|column| Some((column.name.clone(), column.declared.clone()?))).collect();
        Self {
            name,
            state,
            schema: schema.arrow(),
            declared,
            files: files.collect(),
            pruning,
            progress,
            external: None,
        }
    }

    /// Some rows that the table has or had, with its columns.
    pub fn of_parts(&self, table: &Snapshot, parts: Vec<Part>) -> Self {
        let (folder, schema) = (Arc::new(table.folder.clone()), table.state.schema().cloned().unwrap_or_default());
        let now = self.by_path();
        let files = parts.into_iter().map(|Part { file, positions }| {
            let whole = now.get(&file.path).copied().cloned();
            let whole = whole.unwrap_or_else(|| ScanFile::of_table(&folder, &schema, file));
            Arc::new(whole.leaving_out(whole.positions() - positions))
        });
        Self { files: files.collect(), ..self.clone() }
    }

    /// The table without some of its live rows, which are given by their file's path.
    pub async fn without(&self, rows: &HashMap<String, RoaringBitmap>) -> Result<Self> {
        let files = self.files.iter().map(async |file| {
            Ok::<_, Error>(match rows.get(&file.path()) {
                Some(rows) if rows.len() == file.live_rows() => None,
                Some(rows) => Some(Arc::new(file.leaving_out(file.deleted().await? | rows))),
                None => Some(file.clone()),
            })
        });
        let files = futures::future::try_join_all(files.collect::<Vec<_>>()).await?;
        Ok(Self { files: files.into_iter().flatten().collect(), ..self.clone() })
    }

    /// Files that were written for the table and are not part of it. Reads of them are in no count.
    pub fn of_drafts(&self, folder: &Folder, schema: &TableSchema, files: &[DataFile]) -> Self {
        let folder = Arc::new(folder.clone());
        let files = files.iter().map(|file| ScanFile::of_table(&folder, schema, Arc::new(file.clone())));
        Self { files: files.collect(), progress: Progress::default(), ..self.clone() }
    }

    fn by_path(&self) -> HashMap<&String, &Arc<ScanFile>> {
        self.files.iter().filter_map(|file| Some((&file.stored()?.path, file))).collect()
    }

    pub fn live_rows(&self) -> u64 {
        self.files.iter().map(|file| file.live_rows()).sum()
    }

    /// The table with one more column, [`Self::PLACE_COLUMN`].
    pub fn with_places(&self) -> Self {
        let place = Arc::new(Field::new(Self::PLACE_COLUMN, DataType::Int64, true));
        let fields: Vec<_> = self.schema.fields().iter().cloned().chain([place]).collect();
        let located = |(file, number): (&Arc<ScanFile>, i64)| {
            let FileKind::Stored { .. } = &file.kind else { return file.clone() };
            let stats = [&file.stats[..], &[ColumnStats::default()]].concat();
            let first_place = (Self::PLACE_COLUMN.to_owned(), (number << 32).into());
            Arc::new(ScanFile { stats, constants: [first_place].into(), ..ScanFile::clone(file) })
        };
        let files = self.files.iter().zip(0..).map(located).collect();
        Self { schema: Arc::new(Schema::new(fields)), files, ..self.clone() }
    }

    pub fn into_source(self) -> Arc<dyn TableSource> {
        provider_as_source(Arc::new(self))
    }

    /// A plan of all the dataset's rows, under this name.
    pub fn into_plan(self, name: &str) -> Result<LogicalPlan> {
        Ok(LogicalPlanBuilder::scan(name, self.into_source(), None)?.build()?)
    }

    /// The dataset behind a plan's table, if it is one of ours.
    pub fn behind(source: &Arc<dyn TableSource>) -> Option<&Self> {
        source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// The same dataset with only some of its files. Reads of them still count here.
    pub fn keeping(&self, keep: impl Fn(&ScanFile) -> bool) -> Self {
        Self { files: self.files.iter().filter(|file| keep(file)).cloned().collect(), ..self.clone() }
    }

    /// The same files, whose reads are in no count.
    pub fn uncounted(&self) -> Self {
        let copy = |file: &Arc<ScanFile>| Arc::new(ScanFile { was_read: Arc::default(), ..ScanFile::clone(file) });
        Self { files: self.files.iter().map(copy).collect(), progress: Progress::default(), ..self.clone() }
    }

    /// The dataset's name, for a message.
    pub fn label(&self) -> String {
        self.name.replace('"', "")
    }

    /// Whether every live row of a file was already a row of this input when it was in the state `before`.
    pub fn had(&self, before: &Input, file: &ScanFile) -> bool {
        match (before, &*self.state, &file.kind) {
            (Input::Table { id, version }, Input::Table { id: same, .. }, FileKind::Stored { file, .. }) => {
                id == same && file.added <= *version
            }
            (Input::Files(identities), _, FileKind::Source { file, .. }) => {
                identities.get(&file.place.to_string()) == Some(&file.identity)
            }
            _ => self.external.as_ref().is_some_and(|table| table.had(before, file)),
        }
    }

    /// One column's statistics, file by file.
    pub fn zones(&self, column: usize) -> Option<Zones> {
        let files: Vec<_> = self.files.iter().map(|file| (&file.stats[column], file.rows)).collect();
        Zones::of_files(&files, self.schema.field(column).data_type())
    }

    /// The files that may hold a row that passes.
    pub fn pruned(&self, pruner: &Pruner) -> Self {
        let possible = pruner.may_match(self.files.len(), &|column| self.pruning.then(|| self.zones(column))?);
        self.selected(&possible)
    }

    pub(super) fn may_match(&self, file: &ScanFile, pruner: &Pruner) -> bool {
        let zones = |at: usize| Zones::of_files(&[(&file.stats[at], file.rows)], self.schema.field(at).data_type());
        pruner.may_match(1, &zones)[0]
    }

    /// The files whose flag is set.
    pub fn selected(&self, flags: &[bool]) -> Self {
        let files = self.files.iter().zip(flags).filter(|(_, flag)| **flag).map(|(file, _)| file.clone());
        Self { files: files.collect(), ..self.clone() }
    }

    /// The files that rows were read from.
    pub fn opened(&self) -> impl Iterator<Item = &Arc<ScanFile>> {
        self.files.iter().filter(|file| file.was_read.load(Relaxed))
    }

    /// Their whole size.
    pub fn bytes_opened(&self) -> u64 {
        self.opened().map(|file| file.size()).sum()
    }

    pub fn counts(&self) -> FileCounts {
        let read = self.opened().count();
        FileCounts { read: read as u64, total: self.files.len() as u64 }
    }

    /// The files that a scan with these filters would open, and the pruner that chose them.
    pub fn passing(&self, session: &dyn Session, filters: &[Expr]) -> Result<(Self, Pruner)> {
        let filters = if self.pruning { filters } else { &[] };
        let pruner = Pruner::new(session, filters, &DFSchema::try_from(self.schema.clone())?);
        Ok((self.pruned(&pruner), pruner))
    }

    /// Counts every file as read, which another process has done.
    pub fn mark_read(&self) {
        self.files.iter().for_each(|file| file.was_read.store(true, Relaxed));
    }

    fn plan(&self, session: &dyn Session, projection: Option<&Vec<usize>>, filters: &[Expr]) -> Result<ScanExec> {
        let ((passing, pruner), config) = (self.passing(session, filters)?, session.config());
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let partitions = match config.get_extension::<Spread>() {
            Some(spread) => spread.in_runs(&passing, config.target_partitions()),
            None => shares::in_step(&passing, config.target_partitions()),
        };
        ScanExec::new(passing, &projection, pruner, partitions)
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({})", self.name)
    }
}

impl TableProvider for Dataset {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    fn scan<'a: 'future, 'b: 'future, 'c: 'future, 'd: 'future, 'future>(
        &'a self,
        session: &'b dyn Session,
        projection: Option<&'c Vec<usize>>,
        filters: &'d [Expr],
        _limit: Option<usize>,
    ) -> futures::future::BoxFuture<'future, DfResult<Arc<dyn ExecutionPlan>>> {
        let plan = self.plan(session, projection, filters).map(|scan| Arc::new(scan) as Arc<dyn ExecutionPlan>);
        Box::pin(std::future::ready(plan.map_err(Into::into)))
    }
}
