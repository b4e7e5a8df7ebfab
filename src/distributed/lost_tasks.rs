//! Runs again the tasks whose results never reached the scheduler.
//!
//! Ballista's executor sends a result once, and drops it if the connection breaks. The job would wait for ever. So
//! executors keep naming the jobs that they are busy with, and a job that none of them names has no running tasks.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ballista_core::JobId;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::{FailedTask, IoError, TaskStatus, UpdateTaskStatusParams, task_status};
use ballista_scheduler::state::execution_stage::ExecutionStage;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::retries::Stages;

/// An executor's side: the job of each task that it is running.
#[derive(Default)]
pub struct Busy(Mutex<Vec<Weak<JobId>>>);

impl Busy {
    /// The executor counts as busy with the job until the result is dropped.
    pub fn with(&self, job: JobId) -> Arc<JobId> {
        let job = Arc::new(job);
        self.0.lock().push(Arc::downgrade(&job));
        job
    }

    pub fn jobs(&self) -> Vec<JobId> {
        let mut tasks = self.0.lock();
        tasks.retain(|job| job.strong_count() > 0);
        tasks.iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone).unique().collect()
    }
}

/// The scheduler's side: how long nothing has been heard of one job's tasks.
pub struct LostTasks {
    job: JobId,
    named: broadcast::Receiver<JobId>,
    patience: Duration,
    running: Vec<UpdateTaskStatusParams>,
    heard: Instant,
}

impl LostTasks {
    pub fn new(job: JobId, named: broadcast::Receiver<JobId>, patience: Duration) -> Self {
        Self { job, named, patience, running: Vec::new(), heard: Instant::now() }
    }

    /// Takes what [`failures`] gives now, and gives it back if those tasks have been silent for too long.
    pub fn missing(&mut self, running: Vec<UpdateTaskStatusParams>) -> Vec<UpdateTaskStatusParams> {
        let mut is_alive = running != self.running;
        while !self.named.is_empty() {
            // A name that was dropped unread may have been ours.
            is_alive |= self.named.try_recv().map_or(true, |job| job == self.job);
        }
        self.running = running;
        if is_alive {
            self.heard = Instant::now();
        }
        if self.heard.elapsed() > self.patience { std::mem::take(&mut self.running) } else { Vec::new() }
    }
}

/// For each task that the scheduler takes to be running, the message that would make it try that task again.
pub fn failures(job: &JobId, stages: &Stages) -> Vec<UpdateTaskStatusParams> {
    let failed = FailedTask {
        error: "its result never arrived".to_owned(),
        retryable: true,
        count_to_failures: true,
        failed_reason: Some(FailedReason::IoError(IoError {})),
    };
    let mut failures = Vec::new();
    for stage in stages.values() {
        let ExecutionStage::Running(stage) = stage else { continue };
        for (task, stage_id, executor_id) in stage.running_tasks() {
            let status = TaskStatus {
                task_id: task as u32,
                job_id: job.to_string(),
                stage_id: stage_id as u32,
                stage_attempt_num: stage.stage_attempt_num as u32,
                status: Some(task_status::Status::Failed(failed.clone())),
                ..TaskStatus::default()
            };
            failures.push(UpdateTaskStatusParams { executor_id, task_status: vec![status] });
        }
    }
    failures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_are_missing_only_while_unchanged_and_unnamed() {
        let (names, named) = broadcast::channel(2);
        let mut lost_tasks = LostTasks::new(JobId::new("ours"), named, Duration::from_secs(1));
        let mut missing_after_a_while = |executor: &str, said: &[&str]| {
            lost_tasks.heard = Instant::now() - Duration::from_secs(2);
            said.iter().for_each(|job| drop(names.send(JobId::new(*job))));
            lost_tasks
                .missing(vec![UpdateTaskStatusParams { executor_id: executor.to_owned(), task_status: Vec::new() }])
                .len()
        };
        assert_eq!(missing_after_a_while("a", &[]), 0);
        assert_eq!(missing_after_a_while("a", &["other", "ours"]), 0);
        assert_eq!(missing_after_a_while("a", &["ours", "other", "other"]), 0);
        assert_eq!(missing_after_a_while("b", &[]), 0);
        assert_eq!(missing_after_a_while("b", &["other"]), 1);
    }
}
