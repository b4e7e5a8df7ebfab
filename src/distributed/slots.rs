//! Counts an executor's free slots from the tasks that it is running.
//!
//! Ballista keeps a tally instead, and never gives back the slot of a task whose job failed or whose stage was rolled
//! back. A cluster would shrink with each failure, until its jobs hung.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::scheduler::ExecutorData;
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BoundTask, ClusterState, DistributionPolicy};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::Result;

pub struct FreeSlots(pub Arc<dyn ClusterState>);

debug_by_name!(FreeSlots);

#[async_trait]
impl DistributionPolicy for FreeSlots {
    /// Ballista's own round robin deals the tasks out, over a fresh tally. The stale one is held at 1, so that
    /// it goes on offering every live executor.
    async fn bind_tasks(
        &self,
        live: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        let (mut running, tally) = (HashMap::<String, u32>::new(), InMemoryClusterState::default());
        for job in jobs.values() {
            for task in job.execution_graph.read().await.running_tasks() {
                *running.entry(task.executor_id).or_default() += 1;
            }
        }
        for stale in live {
            stale.vcores = 1;
            let Ok(executor) = self.0.get_executor_metadata(&stale.executor_id).await else { continue };
            let (executor_id, total_vcores) = (executor.id.clone(), executor.specification.vcores);
            let available_vcores = total_vcores.saturating_sub(running.get(&executor_id).copied().unwrap_or(0));
            let slots = ExecutorData { executor_id, total_vcores, available_vcores };
            tally.register_executor(executor, slots).await.map_err(BallistaError::into_datafusion)?;
        }
        let bound = tally.bind_schedulable_tasks(TaskDistributionPolicy::RoundRobin, jobs, None).await;
        bound.map_err(BallistaError::into_datafusion)
    }

    fn name(&self) -> &str {
        "FreeSlots"
    }
}
