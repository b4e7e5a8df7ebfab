//! The operators between two exchanges, as one plan node that only an executor opens.
//!
//! Each partition of a fragment is a task. It reads the same partition of each input, or all of one that is whole.

use std::fmt;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::{BallistaPhysicalExtensionCodec, protobuf};
use datafusion::common::exec_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::protocol::Failure;
use super::task::{Host, Task};
use crate::scan::{Progress, properties};
use crate::wire::{Blob, from_json, to_json};
use crate::{Error, Result};

pub const ROWS_READ: &str = "incx_rows_read";
pub const ROWS_WRITTEN: &str = "incx_rows_written";

/// Tells a fragment from Ballista's own nodes, which are protobuf messages.
const TAG: &[u8] = b"\0incx";

#[derive(Serialize, Deserialize)]
pub struct Sealed {
    pub build: String,
    pub schema: Blob,
    /// For each input, whether every task reads all of it.
    pub is_whole: Vec<bool>,
    /// A [`super::task::Body`], as JSON.
    pub body: String,
}

#[derive(Clone)]
pub struct FragmentExec {
    pub sealed: Arc<Sealed>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    /// The executor that runs the fragment. `None` in the caller and the scheduler.
    host: Option<Arc<Host>>,
    progress: Progress,
    /// Ends the fragment's task, with an error.
    pub stop: CancellationToken,
}

impl FragmentExec {
    pub fn new(sealed: Arc<Sealed>, inputs: Vec<Plan>, host: Option<Arc<Host>>) -> Result<Self> {
        let divided = inputs.iter().zip(&sealed.is_whole).find(|(_, is_whole)| !**is_whole);
        let tasks = divided.map_or(1, |(input, _)| input.properties().partitioning.partition_count());
        let properties =
            properties(EquivalenceProperties::new(sealed.schema.schema()?), tasks, EmissionType::Incremental);
        Ok(Self { sealed, inputs, properties, host, progress: Progress::default(), stop: CancellationToken::new() })
    }
}

impl fmt::Debug for FragmentExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for FragmentExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for FragmentExec {
    fn name(&self) -> &str {
        "FragmentExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    /// Ballista gives each task all of an input that must be one partition.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let needed =
            |&is_whole| if is_whole { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution };
        InputDistributionRequirements::new(self.sealed.is_whole.iter().map(needed).collect())
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DfResult<Plan> {
        Ok(Arc::new(Self { stop: self.stop.clone(), ..Self::new(self.sealed.clone(), inputs, self.host.clone())? }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let metrics = ExecutionPlanMetricsSet::new();
        for (name, rows) in [(ROWS_READ, self.progress.rows_read()), (ROWS_WRITTEN, self.progress.rows_written())] {
            MetricBuilder::new(&metrics).counter(name, 0).add(rows as usize);
        }
        Some(metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let host = self.host.clone().ok_or_else(|| Error::internal("only an executor can run a fragment"))?;
        let start = |(input, &is_whole): (&Plan, &bool)| counted(input, if is_whole { 0 } else { partition }, &context);
        let inputs = self.inputs.iter().zip(&self.sealed.is_whole).map(start).collect::<DfResult<_>>()?;
        let schema = self.schema();
        let rows = Task::run(host, self.sealed.clone(), inputs, schema.clone(), self.progress.clone());
        let (rows, stop) = (rows.take_until(self.stop.clone().cancelled_owned()), self.stop.clone());
        let stopped = stream::once(async move { stop.is_cancelled().then(|| exec_err!("the task was cancelled")) });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows.chain(stopped.filter_map(std::future::ready)))))
    }
}

/// An input's rows, which end in an error unless they are as many as were sent.
fn counted(input: &Plan, partition: usize, context: &Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
    let rows = input.execute(partition, context.clone())?;
    let gathered = input.downcast_ref::<CoalescePartitionsExec>().map(CoalescePartitionsExec::input);
    let Some(shuffle) = gathered.unwrap_or(input).downcast_ref::<ShuffleReaderExec>() else { return Ok(rows) };
    let files = if gathered.is_some() { &shuffle.partition[..] } else { &shuffle.partition[partition..=partition] };
    let rows_in = |stats: protobuf::PartitionStats| stats.num_rows as usize;
    let sent: usize = files.iter().flatten().map(|file| rows_in(file.partition_stats.into())).sum();
    let checked = stream::try_unfold((rows, 0), move |(mut rows, seen)| async move {
        match rows.try_next().await.map_err(retryable)? {
            Some(batch) => Ok(Some((batch.clone(), (rows, seen + batch.num_rows())))),
            None if seen == sent => Ok(None),
            None => {
                Err(Failure::from(Error::storage(format!("a task got {seen} rows, and was sent {sent}"))).of_task())
            }
        }
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), checked)))
}

/// Ballista knows what to do when it cannot start to fetch a file, but fails the job if a fetch breaks off.
fn retryable(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::External(cause) if matches!(cause.downcast_ref(), Some(BallistaError::FetchFailed(..))) => {
            error
        }
        cause => Failure::from(Error::storage(format!("cannot fetch another task's rows: {cause}"))).of_task(),
    }
}

/// Ballista's codec, with fragments.
#[derive(Default)]
pub struct FragmentCodec {
    ballista: BallistaPhysicalExtensionCodec,
    host: Option<Arc<Host>>,
}

impl FragmentCodec {
    pub fn encode(plan: Plan) -> Result<Vec<u8>> {
        Ok(PhysicalPlanNode::try_from_physical_plan(plan, &Self::default())?.encode_to_vec())
    }

    pub fn decode(plan: &[u8]) -> Result<Plan> {
        Ok(PhysicalPlanNode::try_decode(plan)?.try_into_physical_plan(&TaskContext::default(), &Self::default())?)
    }

    pub fn on(host: Host) -> Self {
        Self { host: Some(Arc::new(host)), ..Self::default() }
    }
}

debug_by_name!(FragmentCodec);

impl PhysicalExtensionCodec for FragmentCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<Plan> {
        match bytes.strip_prefix(TAG) {
            Some(sealed) => Ok(Arc::new(FragmentExec::new(from_json(sealed)?, inputs.to_vec(), self.host.clone())?)),
            None => self.ballista.try_decode(bytes, inputs, context, converter),
        }
    }

    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<()> {
        let Some(fragment) = node.downcast_ref::<FragmentExec>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.extend([TAG, to_json(&fragment.sealed)?.as_bytes()].concat());
        Ok(())
    }
}
