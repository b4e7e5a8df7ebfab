//! The recursive CTEs that DataFusion's operator cannot run: those with a key, and those whose step reads the CTE twice
//! or reads all its rows so far. Each round runs plans over tables whose rows are replaced between rounds.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use futures::{StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;

use super::StreamSource;
use super::once::stage;
use crate::engine::runtime::roomy;
use crate::scan::Batches;
use crate::write::Spool;
use crate::{Error, Result};

/// No row is given before the last round, so a `limit` cannot end an endless recursion.
const MAX_ROUNDS: usize = 100_000;

/// A table whose rows change between rounds. The rows are read in the order in which they were added.
#[derive(Clone)]
pub struct Slot {
    schema: SchemaRef,
    parts: Arc<Mutex<Vec<Arc<Spool>>>>,
}

pub struct Recursion {
    pub start: LogicalPlan,
    pub step: LogicalPlan,
    /// Whether the step reads the CTE. If not, the step is run once.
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
    /// The plan that reduces `given` to one row for each key.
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
        let slot = self.clone();
        StreamSource::new(self.schema.clone(), move || slot.read()).into_table()
    }

    /// Whether a plan still holds one of the slot's tables.
    pub fn is_read(&self) -> bool {
        Arc::strong_count(&self.parts) > 1
    }

    fn set(&self, rows: &Arc<Spool>) {
        *self.parts.lock() = vec![rows.clone()];
    }

    fn add(&self, rows: &Arc<Spool>) {
        self.parts.lock().push(rows.clone());
    }

    fn read(&self) -> Batches {
        let (parts, schema) = (self.parts.lock().clone(), self.schema.clone());
        let batches = parts.into_iter().flat_map(|part| (0..part.len()).map(move |at| part.get(at)));
        stream::iter(batches.map(move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?)))
            .boxed()
    }
}

impl Recursion {
    /// A table of the result. Two readers would share the slots, so the caller must have it computed once.
    pub fn table(self, state: &SessionState) -> Result<Arc<dyn TableSource>> {
        let mut state = state.clone();
        // The order of a round's rows decides which is a key's last.
        state.config_mut().options_mut().execution.target_partitions = 1;
        let (schema, shared) = (self.total.schema.clone(), Arc::new((self, state)));
        let read = move || {
            let shared = shared.clone();
            async move { roomy(shared.0.run(&shared.1)).await }.try_flatten_stream()
        };
        StreamSource::new(schema, read).into_table()
    }

    async fn run(&self, state: &SessionState) -> Result<Batches> {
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
