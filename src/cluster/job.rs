//! One job on the scheduler, from its plan to its reports. It lasts only while its caller listens.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use ballista_core::JobId;
use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::{JobStatus, PartitionLocation, job_status, task_status};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::scheduler_server::SchedulerServer;
use ballista_scheduler::state::execution_stage::{ExecutionStage, TaskInfo};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::failure::Failure;
use super::fragment::{FragmentCodec, FragmentExec, ROWS_READ, ROWS_WRITTEN};
use super::protocol::{MAX_MESSAGE_BYTES, Update};
use crate::wire::garbled;
use crate::{Error, Result};

const UPDATE_EVERY: Duration = Duration::from_millis(250);
const FETCHES_AT_ONCE: usize = 16;

type Stages = HashMap<usize, ExecutionStage>;

pub struct Ballista {
    pub server: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    pub cluster: BallistaCluster,
}

pub struct Job<'a> {
    ballista: &'a Ballista,
    id: JobId,
    /// Only wakes us: Ballista drops a notice when the channel is full.
    notices: mpsc::Receiver<JobStatus>,
}

/// Each task runs one partition of the plan as it was sent.
fn settings() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_target_partitions(1)
        .with_repartition_file_scans(false)
        .set_str("ballista.scheduler.max_partitions_per_task", "1")
        .set_str("ballista.client.grpc_max_message_size", &MAX_MESSAGE_BYTES.to_string())
        .set_str("ballista.client.io_retry_wait_time_ms", "500")
}

impl<'a> Job<'a> {
    pub async fn submit(ballista: &'a Ballista, plan: &[u8]) -> Result<Self> {
        let session = Arc::new(SessionContext::new_with_config(settings()));
        let plan = PhysicalPlanNode::try_decode(plan)?
            .try_into_physical_plan(&session.task_ctx(), &FragmentCodec::default())?;
        let (subscriber, notices) = mpsc::channel(16);
        let id =
            ballista.server.submit_physical_plan("incx", session, plan, Some(subscriber)).await.map_err(garbled)?;
        log::info!("job {id} started");
        Ok(Self { ballista, id, notices })
    }

    /// Sends the caller every update but the last, which it gives.
    pub async fn follow(mut self, caller: &mpsc::Sender<Update>) -> Result<Update> {
        loop {
            tokio::select! {
                Some(_) = self.notices.recv() => {}
                () = tokio::time::sleep(UPDATE_EVERY) => {}
            }
            let status = self.ballista.server.state.task_manager.get_job_status(&self.id).await.map_err(garbled)?;
            let status = status.and_then(|status| status.status);
            if let Some(job_status::Status::Failed(failed)) = status {
                let error = Error::from(Failure::of_job(&failed.error));
                log::warn!("job {} failed: {}", self.id, error.message());
                return Err(error);
            }
            // A job is in neither of Ballista's lists while it is queued, nor for a moment when it ends.
            let seen = self.inspect(|stages| (progress(stages), is_spoilt(stages))).await;
            let (progress, is_spoilt) =
                seen.map_or((Update::Progress { read: 0, written: 0 }, None), |(progress, is)| (progress, Some(is)));
            if caller.send(progress).await.is_err() {
                return self.give_up("its caller is gone").await;
            }
            match (status, is_spoilt) {
                (_, Some(true)) => return self.give_up("a lost executor's work came out differently").await,
                (Some(job_status::Status::Successful(job)), Some(false)) => {
                    return self.deliver(job.partition_location, caller).await;
                }
                _ => {}
            }
        }
    }

    async fn inspect<T>(&self, look: impl FnOnce(&Stages) -> T) -> Option<T> {
        if let Some(job) = self.ballista.server.state.task_manager.get_running_job_cache().get(&self.id) {
            return Some(look(job.execution_graph.read().await.stages()));
        }
        Some(look(self.ballista.cluster.job_state().get_execution_graph(&self.id).await.ok()??.stages()))
    }

    async fn give_up(&self, reason: &str) -> Result<Update> {
        log::warn!("job {} is cancelled: {reason}", self.id);
        self.ballista.server.cancel_job(self.id.clone()).await.map_err(garbled)?;
        Ok(Update::Spoilt)
    }

    /// Passes on the last stage's rows, so that a caller need not reach the executors.
    async fn deliver(&self, results: Vec<PartitionLocation>, caller: &mpsc::Sender<Update>) -> Result<Update> {
        let fetched = stream::iter(results).map(fetch).buffered(FETCHES_AT_ONCE).try_concat().await;
        let Ok(reports) = fetched.inspect_err(|error| log::warn!("job {} lost its results: {error}", self.id)) else {
            return Ok(Update::Spoilt);
        };
        for report in reports {
            caller.send(Update::Report(report)).await.ok();
        }
        log::info!("job {} is done", self.id);
        Ok(Update::Done)
    }
}

async fn fetch(result: PartitionLocation) -> Result<Vec<String>> {
    let layout = result.layout();
    let (executor, partition) = result.executor_meta.zip(result.partition_id).ok_or_else(|| garbled("no location"))?;
    let client =
        BallistaClient::try_new(&executor.host, executor.port as u16, MAX_MESSAGE_BYTES, false, None, 3, 500, 0, 0);
    let mut client = client.await.map_err(garbled)?;
    let rows = client.fetch_partition(&executor.id, &partition.into(), result.file_id, layout, false).await;
    let (mut rows, mut reports) = (rows.map_err(garbled)?, Vec::new());
    while let Some(batch) = rows.try_next().await? {
        let texts = batch.columns().first().and_then(|texts| texts.as_string_opt::<i32>());
        reports.extend(texts.ok_or_else(|| garbled("no reports"))?.iter().flatten().map(str::to_owned));
    }
    Ok(reports)
}

fn progress(stages: &Stages) -> Update {
    let metrics = stages.values().flat_map(|stage| match stage {
        ExecutionStage::Running(stage) => stage.stage_metrics.as_deref().unwrap_or_default(),
        ExecutionStage::Successful(stage) => &stage.stage_metrics[..],
        _ => &[],
    });
    let total = |name| {
        let of_operator = |metrics: &MetricsSet| metrics.sum_by_name(name).map_or(0, |sum| sum.as_usize() as u64);
        metrics.clone().map(of_operator).sum()
    };
    Update::Progress { read: total(ROWS_READ), written: total(ROWS_WRITTEN) }
}

/// Whether a stage has kept tasks that read an input which was later computed again, and may have come out otherwise.
///
/// Ballista reruns only what was lost. If the rerun breaks a tie the other way, a row may go to another partition than
/// it did before, and so be missing or doubled.
fn is_spoilt(stages: &Stages) -> bool {
    let inputs = stages.values().filter_map(|stage| match stage {
        ExecutionStage::Running(stage) => Some((&stage.plan, &stage.task_infos, &stage.output_links)),
        ExecutionStage::Successful(stage) => Some((&stage.plan, &stage.task_infos, &stage.output_links)),
        _ => None,
    });
    inputs.into_iter().any(|(plan, tasks, readers)| {
        let varies =
            plan.exists(|node| Ok(node.downcast_ref::<FragmentExec>().is_some_and(|part| !part.sealed.repeats)));
        let readers = readers.iter().filter_map(|reader| stages.get(reader)?.task_infos());
        varies.unwrap_or(true) && readers.into_iter().any(|readers| began_before(readers, tasks))
    })
}

/// Whether a task of the first stage, whose result counts, was handed out before such a task of the second had ended.
fn began_before(readers: &[TaskInfo], writers: &[TaskInfo]) -> bool {
    let counts = |task: &&TaskInfo| matches!(task.task_status, task_status::Status::Successful(_));
    let first_read = readers.iter().filter(counts).map(|task| task.scheduled_time).min();
    let last_written = writers.iter().filter(counts).map(|task| task.finish_time).max();
    first_read.zip(last_written).is_some_and(|(read, written)| read < written)
}
