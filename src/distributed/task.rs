//! One partition of a fragment, run on an executor by an engine of its own.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::codec::{Arrival, Codec};
use super::fragment::Sealed;
use super::functions::{Functions, PackedBinding};
use super::index::Index;
use super::protocol::{Failure, check_build};
use super::write::Write;
use crate::engine::execute::fit_for_process;
use crate::engine::runtime::{roomy, with_room};
use crate::scan::{Batches, PackedShare, Progress, batch_of};
use crate::wire::{Blob, from_json};
use crate::write::{Resources, detach};
use crate::{Engine, Error, ErrorKind, Result, Tuning};
use incx_storage::format::RelationName;
use incx_storage::store::{Address, Place};
use incx_storage::table::Folder;

/// What an executor lends its tasks.
pub struct Host {
    pub id: String,
    /// Any place that has the process's settings for S3.
    pub store: Place,
    pub task_cores: usize,
    pub task_memory: usize,
}

/// What all tasks of a job have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    pub lake: Address,
    pub table: RelationName,
    /// The caller's tuning. An executor replaces its memory limit with its own.
    pub tuning: Tuning,
    pub is_deep: bool,
    /// What the names of the job's data files start with.
    pub mark: String,
}

#[derive(Serialize, Deserialize)]
pub struct Body {
    pub setting: Setting,
    pub bindings: Vec<PackedBinding>,
    /// A plan of one partition.
    pub operators: Blob,
    /// For each input, whether its rows are shares of a scan.
    pub is_scan: Vec<bool>,
    pub ending: Ending,
}

/// What becomes of the operators' rows.
#[derive(Serialize, Deserialize)]
pub enum Ending {
    /// The rows are the fragment's output.
    Rows,
    Write(Box<Write>),
    /// The operators are one scan, whose files are indexed.
    Index(Index),
}

pub struct Task {
    pub host: Arc<Host>,
    pub engine: Engine,
    pub codec: Codec,
    pub folder: Folder,
    pub setting: Setting,
    pub progress: Progress,
}

impl Task {
    pub fn run(
        host: Arc<Host>,
        sealed: Arc<Sealed>,
        inputs: Vec<SendableRecordBatchStream>,
        schema: SchemaRef,
        progress: Progress,
    ) -> impl Stream<Item = DfResult<RecordBatch>> {
        // Ballista must get its own error back untouched, to know which input to compute again.
        let input_error = Arc::new(Mutex::new(None));
        let keeping_error = |rows: SendableRecordBatchStream| -> SendableRecordBatchStream {
            let kept = input_error.clone();
            let keep = move |error| {
                kept.lock().get_or_insert(error);
                DataFusionError::Execution("an input of the task failed".to_owned())
            };
            Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.map_err(keep)))
        };
        let inputs = inputs.into_iter().map(keeping_error).collect();
        let id = host.id.clone();
        let rows = stream::once(roomy(Self::start(host, sealed, inputs, progress))).try_flatten();
        rows.map(move |batch| sendable(&batch?, &schema)).map_err(move |error| {
            input_error.lock().take().unwrap_or_else(|| Failure::from(explain(error, &id)).of_task())
        })
    }

    async fn start(
        host: Arc<Host>,
        sealed: Arc<Sealed>,
        inputs: Vec<SendableRecordBatchStream>,
        progress: Progress,
    ) -> Result<Batches> {
        check_build("the caller", &sealed.build).map_err(|error| error.context(format!("on executor {}", host.id)))?;
        let Body { setting, bindings, operators, is_scan, ending } = from_json(&sealed.body)?;
        let tuning = Tuning { memory_limit: Some(host.task_memory), ..setting.tuning.clone() };
        let engine = Engine::at(host.store.reach(&setting.lake)?, Resources::on_cores(host.task_cores, tuning))?;
        let mut arrivals = Vec::new();
        for (rows, is_scan) in inputs.into_iter().zip(is_scan) {
            let arrival =
                if is_scan { Arrival::Shares(shares(rows).await?, progress.clone()) } else { Arrival::Rows(rows) };
            arrivals.push(arrival);
        }
        let codec = Codec::new(&engine, Functions::of_task(engine.state.clone(), bindings)?, arrivals);
        let operators = codec.operators(&operators)?;
        let task = Self { folder: engine.lake.folder(&setting.table)?, host, engine, codec, setting, progress };
        let rows = || -> Result<Batches> {
            let plan = fit_for_process(operators.clone(), task.setting.is_deep, &task.engine.state)?;
            Ok(with_room(|| plan.execute(0, task.engine.state.task_ctx()))?.err_into().boxed())
        };
        match ending {
            Ending::Rows => rows(),
            Ending::Write(write) => write.run(&task, &operators.schema(), rows()?).await,
            Ending::Index(index) => index.run(&task, &operators).await,
        }
    }
}

async fn shares(mut rows: SendableRecordBatchStream) -> Result<Vec<PackedShare>> {
    let mut shares = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        for share in batch.column(0).as_string::<i32>().iter().flatten() {
            shares.push(from_json(share)?);
        }
    }
    Ok(shares)
}

/// A copy to shuffle. Arrow's file format would store the text of every row that shares a buffer with the batch.
fn sendable(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    batch_of(schema.clone(), detach(batch)?.columns().to_vec(), batch.num_rows())
}

/// Names the executor in an error that may be that executor's own fault.
fn explain(error: Error, executor: &str) -> Error {
    let hint = match error.kind() {
        ErrorKind::Memory => "raise the executors' `--memory-limit`, or lower their `--tasks`",
        ErrorKind::Damaged => "each executor must see the lake at the same path as the caller",
        ErrorKind::Storage => return error.context(format!("on executor {executor}")),
        _ => return error,
    };
    error.context(format!("on executor {executor}")).with_hint(hint)
}
