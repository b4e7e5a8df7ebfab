//! Chooses how the changes of a query's inputs become changes of its table.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::Itertools;

use super::Reason;
use super::inputs::Changes;
use crate::analysis::any_node;
use crate::analysis::changes::{Exact, InputChanges, Region, Totals};
use crate::build::materializations::Reads;
use crate::dialect::MAX_PLAN_NODES;
use crate::engine::Session;
use crate::engine::runtime::with_room;
use crate::write::size_of;
use crate::{Error, Result};
use incx_storage::format::TableState;

/// A large table is rebuilt when more than this share of its inputs' rows changed, or of its own rows would.
const MAX_INPUT_SHARE: f64 = 0.12;
const MAX_TABLE_SHARE: f64 = 0.2;
pub const TOO_MUCH: &str = "so much changed that this is cheaper";

pub struct Patch {
    pub(super) method: Method,
    pub(super) inputs: InputChanges,
    pub(super) budget: Budget,
}

/// Its plans are optimised.
pub enum Method {
    /// No change reaches the table.
    Nothing,
    /// The rows that come and those that go.
    Exact(Exact),
    /// What to add to the stored totals.
    Differences(Arc<Totals>, LogicalPlan),
    /// The keys that the changes reach, and the query's rows that have them or came from a lost file.
    Recompute(Option<Region>, LogicalPlan),
}

/// How many changed rows a patch may hold.
#[derive(Clone, Copy)]
pub struct Budget {
    pub rows: u64,
    pub bytes: usize,
}

impl Patch {
    pub async fn decide(
        session: &Session,
        table: &TableState,
        plan: &LogicalPlan,
        Changes { inputs, is_small, share }: Changes,
        totals: Option<&Arc<Totals>>,
    ) -> Result<Result<Self, Reason>> {
        let rows = (table.live_rows() as f64 * MAX_TABLE_SHARE) as u64 + 1;
        let budget = match is_small {
            true => Budget { rows: u64::MAX, bytes: usize::MAX },
            false => Budget { rows, bytes: session.engine.resources.step_memory() },
        };
        let (exact, optimize) = (inputs.exact(plan)?, |plan: LogicalPlan| optimized(session, &plan));
        let only_adds = exact.as_ref().is_some_and(|exact| exact.removed.is_none());
        let method = if !is_small && !only_adds && share > MAX_INPUT_SHARE {
            Err(TOO_MUCH.into())
        } else if let Some(Exact { added, removed }) = exact {
            let [added, removed] = [added, removed].map(|rows| rows.map(optimize).transpose());
            Ok(Method::Exact(Exact { added: added?, removed: removed? }))
        } else if let Some(totals) = totals
            && let Some(change) = inputs.exact(&session.state.optimize(totals.input())?)?
        {
            let differences = totals.differences(change)?.map(optimize).transpose()?;
            Ok(differences.map_or(Method::Nothing, |differences| Method::Differences(totals.clone(), differences)))
        } else {
            recompute(session, plan, &inputs, budget, is_small).await?
        };
        Ok(method.map(|method| Self { method, inputs, budget }))
    }

    pub fn reads(&self) -> Reads {
        match &self.method {
            Method::Nothing => Reads::of([]),
            Method::Exact(Exact { added, removed }) => Reads::of(added.iter().chain(removed)),
            Method::Differences(_, plan) | Method::Recompute(_, plan) => Reads::of([plan]),
        }
    }
}

async fn recompute(
    session: &Session,
    plan: &LogicalPlan,
    inputs: &InputChanges,
    budget: Budget,
    is_small: bool,
) -> Result<Result<Method, Reason>> {
    let keys = match inputs.touched(plan) {
        Ok(Some((columns, values))) => match budget.collect(session, &optimized(session, &values)?).await? {
            Some(batches) => region(columns, &batches)?,
            None => return Ok(Err(TOO_MUCH.into())),
        },
        Ok(None) => None,
        Err(refusal) => return Ok(Err(refusal.message().to_owned())),
    };
    let row = plan.schema().columns().into_iter().map(Expr::Column).collect_vec();
    let Some(stale) = inputs.stale(plan, keys.as_ref(), &row) else { return Ok(Ok(Method::Nothing)) };
    let reaches_all = keys.as_ref().is_some_and(|keys| keys.columns.is_empty())
        || inputs.stale(plan, None, &row).is_some_and(|lost| lost.column_refs().is_empty());
    if reaches_all && !is_small {
        return Ok(Err("the change can reach every row".into()));
    }
    Ok(Ok(Method::Recompute(
        keys,
        optimized(session, &LogicalPlanBuilder::from(plan.clone()).filter(stale)?.build()?)?,
    )))
}

/// Each join repeats its inputs in the plan of its changes, so a few dozen can make that too large to optimise.
fn optimized(session: &Session, changes: &LogicalPlan) -> Result<LogicalPlan> {
    let mut steps = 0..MAX_PLAN_NODES;
    if with_room(|| any_node(changes, &mut |_| steps.next().is_none())) {
        return Err(Error::query(format!("their plan has more than {MAX_PLAN_NODES} steps")));
    }
    Ok(session.state.optimize(changes)?)
}

impl Budget {
    /// An optimised plan's rows, unless there are too many.
    pub async fn collect(self, session: &Session, plan: &LogicalPlan) -> Result<Option<Vec<RecordBatch>>> {
        let (mut rows, mut batches, mut count, mut bytes) = (session.execute(plan).await?, Vec::new(), 0, 0);
        while let Some(batch) = rows.try_next().await? {
            (count, bytes) = (count + batch.num_rows() as u64, bytes + size_of(&batch));
            if count > self.rows || bytes > self.bytes {
                return Ok(None);
            }
            batches.extend((batch.num_rows() > 0).then_some(batch));
        }
        Ok(Some(batches))
    }
}

pub fn whole_columns(batches: &[RecordBatch], columns: &[usize]) -> Result<Vec<ArrayRef>> {
    let column = |&at: &usize| concat(&batches.iter().map(|batch| batch.column(at).as_ref()).collect_vec());
    Ok(columns.iter().map(column).try_collect()?)
}

/// The rows whose `columns` have the values of some row of the batches. `None` if there is no such row.
pub fn region(columns: Vec<usize>, keys: &[RecordBatch]) -> Result<Option<Region>> {
    let values = |_| whole_columns(keys, &(0..columns.len()).collect_vec());
    keys.first().map(values).transpose()?.map(|values| Region::new(columns.clone(), values)).transpose()
}
