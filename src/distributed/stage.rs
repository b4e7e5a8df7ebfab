//! Ballista's way of running a stage's task, but a cancelled task stops, no two attempts write to one file, and the
//! executor knows which jobs it is busy with.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result as BallistaResult;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_core::utils::GrpcClientConfig;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Plan;
use super::fragment::FragmentExec;
use super::lost_tasks::Busy;
use super::secret::Secret;

pub struct StageEngine {
    ballista: DefaultExecutionEngine,
    busy: Arc<Busy>,
}

impl StageEngine {
    pub fn new(busy: Arc<Busy>) -> Self {
        Self { ballista: DefaultExecutionEngine::with_client_pool(Arc::new(Peers::default())), busy }
    }
}

impl ExecutionEngine for StageEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        _task: usize,
        partitions: Vec<usize>,
        plan: Plan,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let mut stops = Vec::new();
        plan.apply(|node| {
            stops.extend(node.downcast_ref::<FragmentExec>().map(|fragment| fragment.stop.clone()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        // This number names the task's files. Ballista counts from 0 in each attempt at a stage, and a reader takes a
        // file of the right name from its own disk, whichever executor it was told of.
        let number = rand::random::<u64>() as usize;
        let _job = self.busy.with(job.clone());
        let task = self.ballista.create_query_stage_exec(job, stage, number, partitions, plan, work_dir, config)?;
        Ok(Arc::new(Stoppable { task, stops, _job }))
    }
}

/// Ballista cancels a task by dropping a future that only waits for it.
#[derive(Debug)]
struct Stoppable {
    task: Arc<dyn QueryStageExecutor>,
    stops: Vec<CancellationToken>,
    _job: Arc<JobId>,
}

impl fmt::Display for Stoppable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.task, f)
    }
}

#[async_trait]
impl QueryStageExecutor for Stoppable {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        let _guards: Vec<_> = self.stops.iter().cloned().map(CancellationToken::drop_guard).collect();
        self.task.execute_query_stage(task, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.task.collect_plan_metrics()
    }
}

/// One connection to each executor that rows are fetched from. Ballista's own pool is private to its engine.
#[derive(Default)]
struct Peers(Mutex<HashMap<(String, u16), BallistaClient>>);

debug_by_name!(Peers);

#[async_trait]
impl BallistaClientPool for Peers {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        _: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> BallistaResult<PooledClient> {
        let peer = (host.to_owned(), port);
        let known = self.0.lock().get(&peer).cloned();
        let client = match known {
            Some(client) => client,
            None => {
                let client = connect(host, port, config).await?;
                self.0.lock().entry(peer).or_insert(client).clone()
            }
        };
        Ok(PooledClient::new(client, Box::new(drop)))
    }

    async fn evict_idle(&self) {}
}

pub async fn connect(host: &str, port: u16, config: &GrpcClientConfig) -> BallistaResult<BallistaClient> {
    let (retries, wait) = (config.io_retries_times, config.io_retry_wait_time_ms);
    let (connection, stream) = (config.initial_connection_window_size, config.initial_stream_window_size);
    let secure = Secret::of_process().ok().flatten().map(|secret| Arc::new(|plain| secret.secure_grpc(plain)));
    let secure = secure.map(|secure| Arc::new(BallistaConfigGrpcEndpoint::new(secure)));
    BallistaClient::try_new(
        host,
        port,
        config.max_message_size,
        secure.is_some(),
        secure,
        retries,
        wait,
        connection,
        stream,
    )
    .await
}
