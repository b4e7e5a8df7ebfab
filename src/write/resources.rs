//! The memory and the cores that all writes of one engine share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::{Error, Result, Tuning};

#[derive(Debug)]
pub struct Resources {
    pub tuning: Tuning,
    pub cores: usize,
    pub memory_limit: usize,
    /// Bounds the row groups that wait to be encoded, and so slows the query to the writer's pace.
    pub encoders: Arc<Semaphore>,
    staging: Arc<dyn MemoryPool>,
}

impl Resources {
    pub fn new(tuning: Tuning) -> Self {
        Self::on_cores(rayon::current_num_threads(), tuning)
    }

    pub fn on_cores(cores: usize, tuning: Tuning) -> Self {
        let memory_limit = tuning.memory_limit.unwrap_or_else(|| machine_memory() / 10 * 6);
        let staging = Arc::new(GreedyMemoryPool::new(memory_limit / 3));
        Self { tuning, cores, memory_limit, encoders: Arc::new(Semaphore::new(cores + 1)), staging }
    }

    /// DataFusion's share of the memory. Its sorts and aggregates cannot even spill with less than the floor.
    pub fn query_memory(&self) -> usize {
        (self.memory_limit / 3).max(128 << 20)
    }

    /// The bytes of rows that one step may hold at once, beside what is staged.
    pub fn step_memory(&self) -> usize {
        (self.memory_limit / 8).max(1)
    }

    /// The bytes of rows that each core may hold at once, in a step that all of them work on.
    pub fn core_memory(&self) -> usize {
        (self.step_memory() / self.cores).max(1)
    }

    /// A claim on the memory for staged rows. Rows that it cannot grow to hold go to disk.
    pub fn reserve(&self) -> MemoryReservation {
        MemoryConsumer::new("staging").register(&self.staging)
    }
}

fn machine_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    system.total_memory().min(container) as usize
}

/// Starts CPU-bound work off the async threads, at once, and gives its result when awaited.
pub fn compute<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
    work: F,
) -> futures::future::BoxFuture<'static, Result<T>> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    rayon::spawn(move || {
        if let Ok(result) = catch_unwind(AssertUnwindSafe(work)) {
            drop(sender.send(result));
        }
    });
    Box::pin(async { receiver.await.unwrap_or_else(|_| Err(Error::internal("a worker thread panicked"))) })
}

/// Runs jobs as tasks of their own, `limit` at a time, and yields their results in order.
pub fn in_parallel<T: Send + 'static>(
    jobs: Vec<futures::future::BoxFuture<'static, Result<T>>>,
    limit: usize,
) -> BoxStream<'static, Result<T>> {
    stream::iter(jobs).map(SpawnedTask::spawn).buffered(limit).map(|joined| joined?).boxed()
}
