//! The plan node that reads a dataset. It carries its files and their deletion vectors, and opens none until it runs.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Statistics};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ident;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::dataset::FileKind;
use super::join_filter::{JoinFilter, Wanted, passing};
use super::{Batches, Dataset, Formula, JoinKeys, Pruner, Share, Test};
use crate::Result;

#[derive(Debug)]
pub struct ScanExec {
    reader: Arc<Reader>,
    partitions: Vec<Vec<Share>>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Debug)]
struct Reader {
    dataset: Dataset,
    output: SchemaRef,
    pruner: Pruner,
    join_filters: Vec<Arc<JoinFilter>>,
}

/// The properties of a node whose rows end, and are divided among its partitions in no known way.
pub fn properties(
    equivalences: EquivalenceProperties,
    partitions: usize,
    emission: EmissionType,
) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(equivalences, partitioning, emission, Boundedness::Bounded))
}

impl ScanExec {
    /// `partitions` holds, for each partition, the shares of the dataset's files that it reads.
    pub fn new(dataset: Dataset, projection: &[usize], pruner: Pruner, partitions: Vec<Vec<Share>>) -> Result<Self> {
        let output = Arc::new(dataset.schema.project(projection)?);
        let properties =
            properties(EquivalenceProperties::new(output.clone()), partitions.len(), EmissionType::Incremental);
        let listed = pruner.tests.iter().filter_map(|test| {
            let Test::Among(key, keys) = test else { return None };
            let column = projection.iter().position(|column| key.plain == Some(*column))?;
            Some(Arc::new(JoinFilter::new(column, Wanted::Listed(keys.clone()))))
        });
        let reader = Arc::new(Reader { join_filters: listed.collect(), dataset, output, pruner });
        Ok(Self { reader, partitions, properties })
    }

    pub fn dataset(&self) -> &Dataset {
        &self.reader.dataset
    }

    pub fn pruner(&self) -> &Pruner {
        &self.reader.pruner
    }

    pub fn partitions(&self) -> &[Vec<Share>] {
        &self.partitions
    }

    /// The same scan, which may leave out the rows whose value in a column is not one of the keys.
    pub fn with_join_filter(
        &self,
        session: &dyn Session,
        column: usize,
        keys: Arc<OnceLock<JoinKeys>>,
    ) -> Result<Self> {
        let mut reader = Reader::clone(&self.reader);
        let columns = DFSchema::try_from(reader.dataset.schema.clone())?;
        let formula = Formula::new(session, &ident(reader.output.field(column).name()), &columns)?;
        reader.join_filters.push(Arc::new(JoinFilter::new(column, Wanted::Hashed(formula, keys))));
        Ok(Self { reader: Arc::new(reader), partitions: self.partitions.clone(), properties: self.properties.clone() })
    }
}

impl Reader {
    async fn read(self: Arc<Self>, share: Share) -> Result<Batches> {
        let file = share.file.clone();
        let pruner = self.join_filters.iter().try_fold(self.pruner.clone(), |pruner, filter| filter.narrow(pruner))?;
        if pruner.tests.len() > self.pruner.tests.len() && !self.dataset.may_match(&file, &pruner) {
            return Ok(stream::empty().boxed());
        }
        let batches = match &file.kind {
            FileKind::Source { file: listed, text: Some(format) } => {
                file.was_read.store(true, Relaxed);
                passing(format.read(listed, self.output.clone()), self.join_filters.clone())
            }
            _ => self.read_parquet(&share, &pruner).await.unwrap_or_else(|error| stream::iter([Err(error)]).boxed()),
        };
        // A file that changed under us explains any failure, and makes even a success worthless.
        let check = move || match &file.kind {
            FileKind::Source { file, .. } => file.check_unchanged(),
            _ => Ok(()),
        };
        let (progress, explain) = (self.dataset.progress.clone(), check.clone());
        let counted = batches.inspect_ok(move |batch| progress.add_read(batch.num_rows() as u64));
        let at_end = stream::once(async move { check().err().map(Err) }).filter_map(std::future::ready);
        Ok(counted.map_err(move |error| explain().err().unwrap_or(error)).chain(at_end).boxed())
    }

    async fn read_parquet(&self, share: &Share, pruner: &Pruner) -> Result<Batches> {
        let file = &share.file;
        let (parquet, deleted) = futures::try_join!(file.open(!pruner.is_empty()), file.deleted())?;
        let groups = share.groups(&parquet.row_groups());
        let trusted = |column: usize| {
            let field = self.dataset.schema.field(column);
            (!field.data_type().is_floating() || file.stats[column].nans == Some(0)).then_some(field)
        };
        let positions = parquet.prune(&groups, pruner, &trusted) - deleted;
        parquet.read_passing(self.output.clone(), &positions, &self.join_filters)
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
