//! The plan node that reads a dataset. It carries its files and their deletion vectors, and opens none until it runs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::dataset::FileKind;
use super::{Dataset, Pruner, ScanFile};
use crate::Result;

/// Fewer rows than this are not worth a core of their own.
const ROWS_PER_CORE: u64 = 1 << 16;

#[derive(Debug)]
pub struct ScanExec {
    reader: Arc<Reader>,
    /// Every partition moves through the files in order, so that rows come out nearly in the order they were stored.
    partitions: Vec<Vec<Share>>,
    properties: Arc<PlanProperties>,
}

#[derive(Debug)]
struct Reader {
    dataset: Dataset,
    output: SchemaRef,
    pruner: Pruner,
}

/// The row groups whose middle row falls in one of `of` equal parts of a file.
#[derive(Clone, Debug)]
struct Share {
    file: Arc<ScanFile>,
    part: u64,
    of: u64,
}

impl Share {
    fn rows(&self) -> u64 {
        self.file.live_rows() / self.of
    }
}

impl ScanExec {
    pub fn new(dataset: Dataset, projection: &[usize], pruner: Pruner, cores: usize) -> Result<Self> {
        let rows: u64 = dataset.files.iter().map(|file| file.live_rows()).sum();
        let count = (rows / ROWS_PER_CORE).clamp(1, cores as u64);
        let mut partitions = vec![(0, Vec::new()); count as usize];
        for (at, file) in dataset.files.iter().enumerate() {
            let splits = !matches!(file.kind, FileKind::Source { text: Some(_), .. });
            let of = if splits { (file.rows / ROWS_PER_CORE).clamp(1, count) } else { 1 };
            // Row groups split unevenly in the same way in each file, so partitions take turns at each part.
            for share in (0..of).map(|part| Share { file: file.clone(), part: (part + at as u64) % of, of }) {
                if let Some((load, shares)) = partitions.iter_mut().min_by_key(|(load, _)| *load) {
                    *load += share.rows();
                    shares.push(share);
                }
            }
        }
        let output = Arc::new(dataset.schema.project(projection)?);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(output.clone()),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            reader: Arc::new(Reader { dataset, output, pruner }),
            partitions: partitions.into_iter().map(|(_, shares)| shares).collect(),
            properties: Arc::new(properties),
        })
    }
}

impl Reader {
    async fn read(self: Arc<Self>, share: Share) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let file = share.file.clone();
        let batches = match &file.kind {
            FileKind::Source { file: listed, text: Some(format) } => {
                file.was_read.store(true, Relaxed);
                format.read(listed, self.output.clone())
            }
            _ => self.read_parquet(&share).await.unwrap_or_else(|error| stream::iter([Err(error)]).boxed()),
        };
        // A file that changed under us explains any failure, and makes even a success worthless.
        let check = move || match &file.kind {
            FileKind::Source { file, .. } => file.check_unchanged(),
            FileKind::Stored { .. } => Ok(()),
        };
        let (progress, explain) = (self.dataset.progress.clone(), check.clone());
        let counted = batches.inspect_ok(move |batch| progress.add_read(batch.num_rows() as u64));
        let at_end = stream::once(async move { check().err().map(Err) }).filter_map(std::future::ready);
        Ok(counted.map_err(move |error| explain().err().unwrap_or(error)).chain(at_end).boxed())
    }

    async fn read_parquet(&self, share: &Share) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let file = &share.file;
        let (parquet, deleted) = futures::try_join!(file.open(!self.pruner.is_empty()), file.deleted())?;
        let groups = parquet.row_groups().into_iter().enumerate().filter(|(_, rows)| {
            !rows.is_empty() && u64::from(rows.start.midpoint(rows.end)) * share.of / file.rows == share.part
        });
        let groups: Vec<_> = groups.map(|(group, _)| group).collect();
        let trusted = |column: usize| {
            let field = self.dataset.schema.field(column);
            (!field.data_type().is_floating() || file.stats[column].nans == Some(0)).then_some(field)
        };
        parquet.read(self.output.clone(), &(parquet.prune(&groups, &self.pruner, &trusted) - deleted))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Dataset { name, files, .. } = &self.reader.dataset;
        write!(f, "ScanExec: {name}, files={}", files.len())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Estimates only: DataFusion would answer aggregates from exact ones, and knows nothing of deleted rows.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> DfResult<Arc<Statistics>> {
        let partitions = args.partition().map_or(&self.partitions[..], |at| &self.partitions[at..=at]);
        let rows = partitions.iter().flatten().map(Share::rows).sum::<u64>() as usize;
        let fields = self.reader.output.fields().iter();
        let width: usize = fields.map(|field| field.data_type().primitive_width().unwrap_or(32)).sum();
        let unknown = Statistics::new_unknown(&self.reader.output);
        Ok(Arc::new(
            unknown.with_num_rows(Precision::Inexact(rows)).with_total_byte_size(Precision::Inexact(rows * width)),
        ))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (reader, shares) = (self.reader.clone(), self.partitions[partition].clone());
        reader.dataset.progress.add_to_read(shares.iter().map(Share::rows).sum());
        let batches = stream::iter(shares).map(move |share| reader.clone().read(share)).buffered(2).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.reader.output.clone(), batches.map_err(Into::into))))
    }
}
