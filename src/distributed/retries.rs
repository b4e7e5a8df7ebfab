//! Keeps Ballista's retries from doubling rows, or hanging.
//!
//! When a running stage loses an input, Ballista runs all its tasks again, but the next stage still reads what the
//! first attempt had finished too. So each task's list of files is cut down to those that count. A job that has been
//! retried is also audited, and starts again from nothing if its tasks do not add up to one run.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::Result as BallistaResult;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::{MultiTaskDefinition, SuccessfulTask, job_status, task_status};
use ballista_core::serde::scheduler::ExecutorMetadata;
use ballista_scheduler::state::execution_graph::ExecutionGraph;
use ballista_scheduler::state::execution_stage::{ExecutionStage, TaskInfo};
use ballista_scheduler::state::executor_manager::ExecutorManager;
use ballista_scheduler::state::task_manager::{TaskLauncher, TaskManager};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use itertools::Itertools;

use super::fragment::FragmentCodec;
use crate::Result;

pub type Stages = HashMap<usize, ExecutionStage>;

/// A task's output, by its executor and the random number that the executor gave it.
pub type Output = (String, Option<u64>);

fn success(task: &TaskInfo) -> Option<&SuccessfulTask> {
    if let task_status::Status::Successful(success) = &task.task_status { Some(success) } else { None }
}

/// The outputs of the tasks that count.
pub fn outputs(stage: &ExecutionStage) -> HashSet<Output> {
    let tasks = stage.task_infos().unwrap_or_default().iter().filter_map(success);
    tasks.filter_map(|task| Some((task.executor_id.clone(), task.partitions.first()?.file_id))).collect()
}

fn was_retried(stages: &Stages) -> bool {
    stages.values().any(|stage| match stage {
        ExecutionStage::Running(stage) => stage.stage_attempt_num > 0 || stage.task_infos.len() > stage.partitions,
        ExecutionStage::Successful(stage) => stage.stage_attempt_num > 0 || stage.task_infos.len() > stage.partitions,
        _ => false,
    })
}

/// Sends tasks to executors, without the input files that no longer count.
#[derive(Default)]
pub struct Launcher(pub OnceLock<TaskManager<LogicalPlanNode, PhysicalPlanNode>>);

#[async_trait]
impl TaskLauncher for Launcher {
    async fn launch_tasks(
        &self,
        executor: &ExecutorMetadata,
        mut tasks: Vec<MultiTaskDefinition>,
        executors: &ExecutorManager,
    ) -> BallistaResult<HashSet<JobId>> {
        let (jobs, mut refused) = (self.0.get().map(TaskManager::get_running_job_cache), HashSet::new());
        for task in &mut tasks {
            let id = JobId::from(task.job_id.clone());
            let Some(job) = jobs.as_ref().and_then(|jobs| jobs.get(&id)) else { continue };
            let graph = job.execution_graph.read().await;
            if was_retried(graph.stages()) {
                match without_stale_inputs(&task.plan, graph.stages()) {
                    Ok(plan) => task.plan = plan,
                    Err(_) => drop(refused.insert(id)),
                }
            }
        }
        tasks.retain(|task| !refused.contains(&JobId::from(task.job_id.clone())));
        // An executor knows where its scheduler is.
        refused.extend(executors.launch_multi_task(&executor.id, tasks, "scheduler".to_owned()).await?);
        Ok(refused)
    }
}

fn without_stale_inputs(plan: &[u8], stages: &Stages) -> Result<Vec<u8>> {
    let plan = FragmentCodec::decode(plan)?.transform_up(|node| {
        let Some(reader) = node.downcast_ref::<ShuffleReaderExec>() else { return Ok(Transformed::no(node)) };
        let counted = stages.get(&reader.stage_id).map(outputs).unwrap_or_default();
        let mut files = reader.partition.clone();
        for files in &mut files {
            files.retain(|file| counted.contains(&(file.executor_meta.id.clone(), file.file_id)));
        }
        let partitioning = reader.properties().partitioning.clone();
        let reader = ShuffleReaderExec::try_new(reader.stage_id, files, reader.schema(), partitioning)?;
        Ok(Transformed::yes(Arc::new(reader)))
    });
    FragmentCodec::encode(plan?.data)
}

/// Why a job must start again, if it must.
pub fn fault(job: &dyn ExecutionGraph) -> Option<&'static str> {
    let stages = job.stages();
    let is_running = matches!(job.status().status, Some(job_status::Status::Running(_)));
    let has_work = stages.values().any(|stage| matches!(stage, ExecutionStage::Resolved(_)))
        || job.available_tasks() + job.running_tasks().len() > 0;
    if is_running && !has_work {
        // A stale file on a lost executor can leave a stage waiting for an input that nobody will compute.
        return Some("it has stalled");
    }
    // A task that runs again may break a tie the other way, and send a row to another reader than before.
    let is_mixed = |stage: &ExecutionStage| {
        let mut readers = stage.output_links().iter().filter_map(|reader| stages.get(reader)?.task_infos());
        readers.any(|readers| began_before(readers, stage.task_infos().unwrap_or_default()))
    };
    (was_retried(stages) && stages.values().any(|stage| is_mixed(stage) || !is_whole(stage, stages)))
        .then_some("its tasks do not add up to one run")
}

/// Whether a task of the first stage, whose result counts, was handed out before such a task of the second had ended.
fn began_before(readers: &[TaskInfo], writers: &[TaskInfo]) -> bool {
    let counts = |task: &&TaskInfo| success(task).is_some();
    let first_read = readers.iter().filter(counts).map(|task| task.scheduled_time).min();
    let last_written = writers.iter().filter(counts).map(|task| task.finish_time).max();
    first_read.zip(last_written).is_some_and(|(read, written)| read < written)
}

/// Whether a stage that has ended did each partition once, and was told of every output that counts.
fn is_whole(stage: &ExecutionStage, stages: &Stages) -> bool {
    let ExecutionStage::Successful(stage) = stage else { return true };
    let done = stage.task_infos.iter().filter(|task| success(task).is_some());
    done.flat_map(|task| task.global_input_partition_ids.iter().copied()).sorted().eq(0..stage.partitions)
        && stage.inputs.iter().all(|(input, files)| {
            let files = files.partition_locations.values().flatten();
            let known: HashSet<_> = files.map(|file| (file.executor_meta.id.clone(), file.file_id)).collect();
            stages.get(input).is_some_and(|input| outputs(input).is_subset(&known))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(scheduled_time: u128, finish_time: u128, counts: bool) -> TaskInfo {
        let task_status = match counts {
            true => task_status::Status::Successful(Default::default()),
            false => task_status::Status::Failed(Default::default()),
        };
        let task = ballista_scheduler::state::execution_graph::create_task_info(String::new(), 0);
        TaskInfo { scheduled_time, finish_time, task_status, ..task }
    }

    #[test]
    fn only_a_kept_reader_that_is_older_than_a_kept_writer_has_read_another_input() {
        let writers = [task(0, 10, true), task(0, 12, false), task(30, 40, true)];
        assert!(began_before(&[task(12, 20, true), task(40, 50, true)], &writers));
        assert!(!began_before(&[task(12, 20, false), task(40, 50, true)], &writers));
        assert!(!began_before(&[task(12, 20, true)], &writers[..2]));
    }
}
