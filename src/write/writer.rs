//! Streams rows into clustered files, and returns only their descriptions: committing is the caller's job.
//!
//! Input is usually nearly in date order. So a few dates at a time have a file open, and their rows go straight to it,
//! with no sort. Thin dates, with too few rows for a file, share files. Only rows of other dates are put aside, and
//! sorted at the end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use datafusion::common::runtime::SpawnedTask;
use futures::future::{BoxFuture, try_join_all};
use futures::{Stream, StreamExt};

use super::clustering::Day;
use super::encoder::{FileEncoder, RowGroup};
use super::out_of_order::OutOfOrderRows;
use super::rows::{BATCH_ROWS, Rows, detach, size_of};
use super::{Checks, Clustering, Resources, Spool, compute};
use crate::scan::Progress;
use crate::{Error, Result};
use incx_storage::format::{DataFile, TableSchema};
use incx_storage::table::Folder;

const MAX_OPEN_DAYS: usize = 5;
const MAX_FILE_BYTES: usize = 256 << 20;
const MAX_ROW_GROUP_BYTES: usize = 96 << 20;
const MAX_UPLOADS: usize = 2;

pub struct TableWriter {
    files: Files,
    /// The dates that have a lane of their own. The one that last led a batch is at the back.
    days: VecDeque<(Day, Lane)>,
    /// The lane for thin dates, and for all rows of a table that is not clustered by date.
    shared: Lane,
    out_of_order: OutOfOrderRows,
    checks: Option<Arc<Checks>>,
    /// Set if another writer takes the rows that would make small files. A date that came out of order is handed on
    /// unless it has this many rows.
    hands_on_below: Option<usize>,
}

/// What all lanes have in common.
struct Files {
    folder: Folder,
    schema: Arc<TableSchema>,
    clustering: Clustering,
    resources: Arc<Resources>,
    progress: Progress,
    /// What the files' names start with.
    mark: Arc<str>,
    uploads: VecDeque<SpawnedTask<Result<DataFile>>>,
    done: Vec<DataFile>,
}

/// Rows on their way into a sequence of files.
#[derive(Default)]
struct Lane {
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
    file: Option<OpenFile>,
}

struct OpenFile {
    encoder: FileEncoder,
    groups: Vec<BoxFuture<'static, Result<RowGroup>>>,
    rows: usize,
    bytes: Arc<AtomicUsize>,
}

impl TableWriter {
    pub fn new(
        folder: Folder,
        schema: TableSchema,
        clustering: Clustering,
        resources: Arc<Resources>,
        progress: Progress,
    ) -> Self {
        let (schema, mark, uploads) = (Arc::new(schema), Arc::default(), VecDeque::new());
        let files = Files { folder, schema, clustering, resources, progress, mark, uploads, done: Vec::new() };
        let out_of_order = OutOfOrderRows::new(files.clustering.clone(), files.own_file_rows(), &files.resources);
        Self { files, days: VecDeque::new(), shared: Lane::default(), out_of_order, checks: None, hands_on_below: None }
    }

    /// A writer of a maintained model's state.
    pub fn of_state(folder: Folder, schema: TableSchema, resources: Arc<Resources>) -> Self {
        Self::new(folder, schema, Clustering::default(), resources, Progress::default()).among_others("state-", None)
    }

    /// Makes [`Self::write`] refuse rows that fail the checks.
    pub fn checking(self, checks: Option<Arc<Checks>>) -> Self {
        Self { checks, ..self }
    }

    /// Makes the writer one of many, whose files' names start with `mark`. With `hands_on_below`, it keeps thin dates
    /// for [`Self::finish_with_rest`].
    pub fn among_others(mut self, mark: &str, hands_on_below: Option<usize>) -> Self {
        self.files.mark = mark.into();
        Self { hands_on_below, ..self }
    }

    /// Takes rows that have the table's columns and types.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.check(&batch)?;
        if self.files.clustering.parts.is_empty() {
            return self.shared.push(batch, &mut self.files).await;
        }
        let Some(days) = self.files.clustering.days(&batch)? else { return self.out_of_order.push(batch) };
        if let Some(day) = leading_day(&days) {
            self.open(day).await?;
        }
        let mut left = BooleanBuffer::new_set(days.len());
        for (day, lane) in self.days.iter_mut().rev() {
            if !left.has_true() {
                return Ok(());
            }
            let mine = BooleanBuffer::collect_bool(days.len(), |row| days[row] == *day);
            if mine.has_true() {
                left = &left & &!&mine;
                lane.push(select(&batch, mine)?, &mut self.files).await?;
            }
        }
        if left.has_true() { self.out_of_order.push(select(&batch, left)?) } else { Ok(()) }
    }

    /// Writes every batch of a stream.
    pub async fn write_all(&mut self, batches: impl Stream<Item = Result<RecordBatch>>) -> Result<()> {
        let mut batches = std::pin::pin!(batches);
        while let Some(batch) = batches.next().await {
            self.write(batch?).await?;
        }
        Ok(())
    }

    /// Like [`Self::write`], but holds the rows until the end, when it is known which dates can fill a file.
    pub async fn write_sorted(&mut self, batch: RecordBatch) -> Result<()> {
        if self.files.clustering.parts.is_empty() {
            return self.write(batch).await;
        }
        self.check(&batch)?;
        self.out_of_order.push(batch)
    }

    fn check(&self, batch: &RecordBatch) -> Result<()> {
        let mut columns = self.files.schema.columns.iter().zip(batch.columns());
        if let Some((column, _)) = columns.find(|(column, values)| column.required && values.null_count() > 0) {
            return Err(Error::data(format!("column `{}` is `not null`, and a row has NULL in it", column.name)));
        }
        self.checks.as_ref().map_or(Ok(()), |checks| checks.apply(batch))
    }

    async fn open(&mut self, day: Day) -> Result<()> {
        let open = self.days.iter().position(|(open, _)| *open == day).and_then(|at| self.days.remove(at));
        self.days.push_back(open.unwrap_or_else(|| (day, Lane::default())));
        if self.days.len() > MAX_OPEN_DAYS
            && let Some((_, oldest)) = self.days.pop_front()
        {
            for batch in oldest.close_unless_thin(&mut self.files).await? {
                match self.hands_on_below {
                    Some(_) => self.out_of_order.push(batch)?,
                    None => self.shared.push(batch, &mut self.files).await?,
                }
            }
        }
        Ok(())
    }

    /// Returns once every file is durable.
    pub async fn finish(self) -> Result<Vec<DataFile>> {
        Ok(self.finish_with_rest().await?.0)
    }

    /// Like [`Self::finish`], but also returns the rows that are handed on to another writer.
    pub async fn finish_with_rest(self) -> Result<(Vec<DataFile>, Spool)> {
        let Self { mut files, days, mut shared, mut out_of_order, hands_on_below, .. } = self;
        for (_, lane) in days {
            lane.close_unless_thin(&mut files).await?.into_iter().try_for_each(|batch| out_of_order.push(batch))?;
        }
        let ((pieces, mut spool), mut rest) = (out_of_order.finish()?, Spool::new(&files.resources));
        let hands_on_dates = hands_on_below.is_some() && files.clustering.is_by_date();
        let thick_rows = hands_on_below.unwrap_or(files.own_file_rows());
        for date in pieces.chunk_by(|a, b| a.day == b.day) {
            let is_thick = date[0].day.is_some() && date.iter().map(|piece| piece.rows).sum::<usize>() >= thick_rows;
            let mut own = Lane::default();
            for piece in date {
                match spool.take(piece.at)? {
                    rows if is_thick => own.push(rows, &mut files).await?,
                    rows if hands_on_dates => rest.push(rows)?,
                    rows => shared.push(rows, &mut files).await?,
                }
            }
            own.close(&mut files).await?;
        }
        match hands_on_below {
            Some(_) => shared.close_unless_thin(&mut files).await?.into_iter().try_for_each(|rows| rest.push(rows))?,
            None => shared.close(&mut files).await?,
        }
        files.await_uploads(0).await?;
        Ok((files.done, rest))
    }
}

/// A date that has a good share of a batch, judged from a sample.
fn leading_day(days: &[Day]) -> Option<Day> {
    let mut sample: Vec<_> = days.iter().step_by(days.len() / 32 + 1).copied().collect();
    sample.sort_unstable();
    let commonest = sample.chunk_by(|a, b| a == b).max_by_key(|same| same.len())?;
    (commonest.len() * 3 >= sample.len()).then_some(commonest[0])
}

fn select(batch: &RecordBatch, rows: BooleanBuffer) -> Result<RecordBatch> {
    let selected = filter_record_batch(batch, &BooleanArray::new(rows, None))?;
    if selected.num_rows() * 4 < batch.num_rows() { detach(&selected) } else { Ok(selected) }
}

impl Files {
    fn own_file_rows(&self) -> usize {
        self.resources.tuning.own_file_rows()
    }

    async fn upload(&mut self, OpenFile { encoder, groups, .. }: OpenFile) -> Result<()> {
        let (schema, folder, mark) = (self.schema.clone(), self.folder.clone(), self.mark.clone());
        self.uploads.push_back(SpawnedTask::spawn(async move {
            let (file, bytes) = encoder.finish(try_join_all(groups).await?, &schema, &folder, &mark)?;
            folder.put_draft(&file.path, bytes).await?;
            Ok(file)
        }));
        self.await_uploads(MAX_UPLOADS + self.resources.cores / 2).await
    }

    async fn await_uploads(&mut self, leave: usize) -> Result<()> {
        while self.uploads.len() > leave
            && let Some(upload) = self.uploads.pop_front()
        {
            self.done.push(upload.await??);
        }
        Ok(())
    }
}

impl Lane {
    async fn push(&mut self, mut batch: RecordBatch, files: &mut Files) -> Result<()> {
        let Resources { tuning, memory_limit, .. } = &*files.resources.clone();
        while batch.num_rows() > 0 {
            let room = tuning.row_group_rows.min(tuning.file_rows - self.file.as_ref().map_or(0, |file| file.rows));
            let rows = batch.num_rows().min(room - self.waiting_rows);
            let part = batch.slice(0, rows);
            batch = batch.slice(rows, batch.num_rows() - rows);
            self.waiting_rows += rows;
            self.waiting_bytes += size_of(&part);
            self.waiting.push(part);
            let max_group_bytes = (memory_limit / 64).clamp(4 << 20, MAX_ROW_GROUP_BYTES);
            if self.waiting_rows == room || self.waiting_bytes >= max_group_bytes {
                self.encode(files).await?;
            }
            let max_bytes = (memory_limit / 32).clamp(16 << 20, MAX_FILE_BYTES);
            let is_full = |file: &OpenFile| file.rows >= tuning.file_rows || file.bytes.load(Relaxed) >= max_bytes;
            if self.file.as_ref().is_some_and(is_full) {
                std::mem::take(self).close(files).await?;
            }
        }
        Ok(())
    }

    /// Starts encoding the waiting rows as a row group.
    async fn encode(&mut self, files: &mut Files) -> Result<()> {
        let (mut batches, rows) = (std::mem::take(&mut self.waiting), self.waiting_rows);
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        if let Some(full) = self.file.take_if(|file| !file.encoder.groups.layout.holds(&batches)) {
            files.upload(full).await?;
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let encoder = FileEncoder::new(&files.schema, &batches)?;
                none.insert(OpenFile { encoder, groups: Vec::new(), rows: 0, bytes: Arc::default() })
            }
        };
        let turn =
            files.resources.encoders.clone().acquire_owned().await.map_err(|e| Error::internal(e.to_string()))?;
        let (encoder, bytes) = (file.encoder.groups.clone(), file.bytes.clone());
        let (clustering, progress) = (files.clustering.clone(), files.progress.clone());
        file.rows += rows;
        file.groups.push(compute(move || {
            if clustering.parts.len() > 1 {
                let unsorted = Rows::new(batches);
                let (order, _) = clustering.order(&unsorted)?;
                batches = order.chunks(BATCH_ROWS).map(|rows| unsorted.take(rows)).collect::<Result<_>>()?;
            }
            let group = encoder.encode(batches)?;
            bytes.fetch_add(group.size(), Relaxed);
            progress.add_written(rows as u64);
            drop(turn);
            Ok(group)
        }));
        Ok(())
    }

    /// Gives the rows back if they are too few for a file of their own.
    async fn close_unless_thin(self, files: &mut Files) -> Result<Vec<RecordBatch>> {
        if self.file.is_none() && self.waiting_rows < files.own_file_rows() {
            return Ok(self.waiting);
        }
        self.close(files).await.map(|()| Vec::new())
    }

    async fn close(mut self, files: &mut Files) -> Result<()> {
        if self.waiting_rows > 0 {
            self.encode(files).await?;
        }
        match self.file {
            Some(file) => files.upload(file).await,
            None => Ok(()),
        }
    }
}
