//! The recursive CTEs that DataFusion's operator cannot run: those with a key, and those whose step reads the CTE twice
//! or reads all its rows so far. Each round runs plans over tables whose rows are replaced between rounds.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryFutureExt, stream};
use parking_lot::Mutex;

use super::once::stage;
use crate::engine::runtime::roomy;
use crate::write::Spool;
use crate::{Error, Result};

/// No row is given before the last round, so a `limit` cannot end an endless recursion.
const MAX_ROUNDS: usize = 100_000;

/// A table whose rows change between rounds. It is read in the order in which they were added.
#[derive(Clone)]
pub struct Slot {
    schema: SchemaRef,
    parts: Arc<Mutex<Vec<Arc<Spool>>>>,
}

pub struct Recursion {
    pub start: LogicalPlan,
    pub step: LogicalPlan,
    /// Whether the step reads the CTE. If not, it is run once.
    pub recurs: bool,
    /// What the step reads by the CTE's name.
    pub working: Slot,
    /// The CTE's rows so far.
    pub total: Slot,
    /// This round's rows or, with a key, the next total.
    pub fresh: Slot,
    /// For `union` without `all`, the fresh rows that the total lacks.
    pub changed: Option<LogicalPlan>,
    pub keyed: Option<Keyed>,
}

pub struct Keyed {
    /// The rows that the start and the step have given.
    pub given: Slot,
    /// Those rows, as one for each key.
    pub merge: LogicalPlan,
    /// Whether only a key's last row counts, so that the others can be forgotten.
    pub keeps_last: bool,
}

impl Slot {
    /// An empty table with a plan's columns.
    pub fn like(plan: &LogicalPlan) -> Self {
        let fields = plan.schema().fields().iter();
        let fields: Vec<_> = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect();
        Self { schema: Arc::new(Schema::new(fields)), parts: Arc::default() }
    }

    pub fn table(&self) -> Result<Arc<dyn TableSource>> {
        table_of(Arc::new(self.clone()))
    }

    /// Whether a table of it is still held, as by a plan.
    pub fn is_read(&self) -> bool {
        Arc::strong_count(&self.parts) > 1
    }

    fn set(&self, rows: &Arc<Spool>) {
        *self.parts.lock() = vec![rows.clone()];
    }

    fn add(&self, rows: &Arc<Spool>) {
        self.parts.lock().push(rows.clone());
    }

    fn read(&self) -> SendableRecordBatchStream {
        let (parts, schema) = (self.parts.lock().clone(), self.schema.clone());
        let batches = parts.into_iter().flat_map(|part| (0..part.len()).map(move |at| part.get(at)));
        let named = batches.map(move |batch| -> datafusion::error::Result<RecordBatch> {
            Ok(RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter(named)))
    }
}

impl Recursion {
    /// A table of the result. Two readers would share the slots, so it must be computed once.
    pub fn table(self, state: &SessionState) -> Result<Arc<dyn TableSource>> {
        let mut state = state.clone();
        // The order of a round's rows decides which is a key's last.
        state.config_mut().options_mut().execution.target_partitions = 1;
        table_of(Arc::new(Rounds(Arc::new((self, state)))))
    }

    async fn run(&self, state: &SessionState) -> Result<SendableRecordBatchStream> {
        let (start, step) = (state.optimize(&self.start)?, state.optimize(&self.step)?);
        let changed = self.changed.as_ref().map(|plan| state.optimize(plan)).transpose()?;
        let merge = self.keyed.as_ref().map(|keyed| state.optimize(&keyed.merge)).transpose()?;
        self.total.parts.lock().clear();
        self.keyed.iter().for_each(|keyed| keyed.given.parts.lock().clear());
        for round in 0..MAX_ROUNDS {
            let given = stage(state, if round == 0 { &start } else { &step }).await?;
            let mut fresh = given.clone();
            if let (Some(keyed), Some(merge)) = (&self.keyed, &merge) {
                keyed.given.add(&given);
                fresh = stage(state, merge).await?;
                if keyed.keeps_last {
                    keyed.given.set(&fresh);
                }
            }
            self.fresh.set(&fresh);
            let working = match &changed {
                Some(changed) => stage(state, changed).await?,
                None => given,
            };
            self.working.set(&working);
            match self.keyed {
                Some(_) => self.total.set(&fresh),
                None => self.total.add(&working),
            }
            // As in DuckDB, only a recursion with a key ends on an empty start.
            let has_ended = match (round, self.recurs) {
                (0, _) => self.recurs && self.keyed.is_some() && working.len() == 0,
                (_, recurs) => !recurs || working.len() == 0,
            };
            if has_ended {
                return Ok(self.total.read());
            }
            tokio::task::yield_now().await;
        }
        Err(Error::data(format!("a recursive CTE has not ended after {MAX_ROUNDS} rounds"))
            .with_hint("give its step a condition that ends it"))
    }
}

fn table_of(rows: Arc<dyn PartitionStream>) -> Result<Arc<dyn TableSource>> {
    Ok(provider_as_source(Arc::new(StreamingTable::try_new(rows.schema().clone(), vec![rows])?)))
}

struct Rounds(Arc<(Recursion, SessionState)>);

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Slot")
    }
}

impl fmt::Debug for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rounds")
    }
}

impl PartitionStream for Slot {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.read()
    }
}

impl PartitionStream for Rounds {
    fn schema(&self) -> &SchemaRef {
        &self.0.0.total.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let shared = self.0.clone();
        let rows = async move { roomy(shared.0.run(&shared.1)).await };
        let rows = rows.map_err(datafusion::error::DataFusionError::from).try_flatten_stream();
        Box::pin(RecordBatchStreamAdapter::new(self.schema().clone(), rows))
    }
}
