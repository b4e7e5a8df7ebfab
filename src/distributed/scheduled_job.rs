//! One job on the scheduler, from its plan to its reports. It lasts only while its caller listens.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use ballista_core::JobId;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{JobStatus, PartitionLocation, job_status};
use ballista_core::utils::GrpcClientConfig;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::scheduler_server::SchedulerServer;
use ballista_scheduler::state::execution_graph::{ExecutionGraph, ExecutionGraphBox};
use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{RwLock, broadcast, mpsc};
use tonic::Request;

use super::fragment::{FragmentCodec, ROWS_READ, ROWS_WRITTEN};
use super::lost_tasks::{LostTasks, failures};
use super::protocol::{Failure, MAX_MESSAGE_BYTES, Update};
use super::retries::{Stages, fault, outputs};
use super::stage::connect;
use crate::wire::garbled;
use crate::{Error, Result};

const UPDATE_EVERY: Duration = Duration::from_millis(250);
const FETCHES_AT_ONCE: usize = 16;

pub struct Ballista {
    pub server: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    pub cluster: BallistaCluster,
    /// The jobs that executors say they are busy with.
    pub named: broadcast::Sender<JobId>,
}

pub struct ScheduledJob<'a> {
    ballista: &'a Ballista,
    id: JobId,
    /// The job's stages and tasks. Set once the job has been seen to run.
    graph: Option<Arc<RwLock<ExecutionGraphBox>>>,
    /// Notices of the job's status, used only to wake up: Ballista drops one when the channel is full.
    notices: mpsc::Receiver<JobStatus>,
    lost_tasks: LostTasks,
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

impl<'a> ScheduledJob<'a> {
    pub async fn submit(ballista: &'a Ballista, plan: &[u8]) -> Result<Self> {
        let session = Arc::new(SessionContext::new_with_config(settings()));
        let plan = FragmentCodec::decode(plan)?;
        let (subscriber, notices) = mpsc::channel(16);
        let id =
            ballista.server.submit_physical_plan("incx", session, plan, Some(subscriber)).await.map_err(garbled)?;
        log::info!("job {id} started");
        let patience = Duration::from_secs(2 * ballista.server.state.config.executor_timeout_seconds);
        let lost_tasks = LostTasks::new(id.clone(), ballista.named.subscribe(), patience);
        Ok(Self { ballista, id, graph: None, notices, lost_tasks })
    }

    /// Sends the caller every update but the last, which is returned.
    pub async fn follow(mut self, caller: &mpsc::Sender<Update>) -> Result<Update> {
        loop {
            tokio::select! {
                Some(_) = self.notices.recv() => {}
                () = tokio::time::sleep(UPDATE_EVERY) => {}
            }
            let jobs = &self.ballista.server.state.task_manager;
            if self.graph.is_none() {
                self.graph = jobs.get_running_job_cache().get(&self.id).map(|job| job.execution_graph.clone());
            }
            let status = jobs.get_job_status(&self.id).await.map_err(garbled)?;
            let status = status.and_then(|status| status.status);
            if let Some(job_status::Status::Failed(failed)) = status {
                let error = Error::from(Failure::of_job(&failed.error));
                log::warn!("job {} failed: {}", self.id, error.message());
                return Err(error);
            }
            let seen = self.inspect(|job| (progress(job.stages()), fault(job))).await;
            // A job has no stages to see while it is queued.
            let is_seen = seen.is_some();
            let (progress, fault) = seen.unwrap_or((Update::Progress { read: 0, written: 0 }, None));
            if caller.send(progress).await.is_err() {
                return self.give_up("its caller is gone").await;
            }
            if let Some(fault) = fault {
                return self.give_up(fault).await;
            }
            if let Some(job_status::Status::Successful(job)) = status.filter(|_| is_seen) {
                return self.deliver(job.partition_location, caller).await;
            }
            self.retry_missing_tasks().await?;
        }
    }

    async fn retry_missing_tasks(&mut self) -> Result<()> {
        let running = self.inspect(|job| failures(&self.id, job.stages())).await.unwrap_or_default();
        for failure in self.lost_tasks.missing(running) {
            log::warn!("job {} has had no result of a task from executor {}", self.id, failure.executor_id);
            self.ballista.server.update_task_status(Request::new(failure)).await.map_err(garbled)?;
        }
        Ok(())
    }

    /// Looks at the job's stages and tasks. A short job may have ended before it was seen to run.
    async fn inspect<T>(&self, look: impl FnOnce(&dyn ExecutionGraph) -> T) -> Option<T> {
        if let Some(graph) = &self.graph {
            return Some(look(graph.read().await.as_ref()));
        }
        Some(look(self.ballista.cluster.job_state().get_execution_graph(&self.id).await.ok()??.as_ref()))
    }

    async fn give_up(&self, reason: &str) -> Result<Update> {
        log::warn!("job {} is cancelled: {reason}", self.id);
        self.ballista.server.cancel_job(self.id.clone()).await.map_err(garbled)?;
        Ok(Update::Spoilt)
    }

    /// Passes on the last stage's rows, so that a caller need not reach the executors.
    async fn deliver(&self, mut results: Vec<PartitionLocation>, caller: &mpsc::Sender<Update>) -> Result<Update> {
        let last =
            |job: &dyn ExecutionGraph| job.stages().values().find(|stage| stage.output_links().is_empty()).map(outputs);
        let Some(counted) = self.inspect(last).await.flatten() else { return Ok(Update::Spoilt) };
        let executor = |result: &PartitionLocation| result.executor_meta.as_ref().map(|executor| executor.id.clone());
        results.retain(|result| counted.contains(&(executor(result).unwrap_or_default(), result.file_id)));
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
    let config = GrpcClientConfig::from(&settings().ballista_config());
    let mut client = connect(&executor.host, executor.port as u16, &config).await.map_err(garbled)?;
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
