//! Hands the keys that a join has hashed to the scans under its other side.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::engine::operators::{Aggregate, Barrier, Node, Operator, Plan};
use crate::scan::{JoinKeys, ScanExec};

/// A join that hashes more keys than this matches most rows anyway.
const MAX_KEYS: usize = 8 << 20;

pub fn pass_keys(plan: Plan, state: &SessionState) -> Result<Plan> {
    // A recursion runs its joins again, on other keys.
    if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
        return Ok(plan);
    }
    let passed = plan.transform_down(|node| {
        let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| drops_unmatched(join)) else {
            return Ok(Transformed::no(node));
        };
        let (mut hashed, mut streamed) = (join.left().clone(), join.right().clone());
        for (own, other) in join.on() {
            let keys = Arc::new(OnceLock::new());
            if JoinKeys::takes(&own.data_type(&hashed.schema())?)
                && let Some(column) = place(other)
                && let Some(filtered) = filter_scans(&streamed, column, &keys, state)?
            {
                let tap = Tap { key: own.clone(), keys, seen: Mutex::default() };
                (hashed, streamed) = (tap.over(vec![hashed])?, filtered);
            }
        }
        replace_children_if_necessary(node, vec![hashed, streamed]).map(Transformed::yes)
    });
    Ok(passed?.data)
}

fn drops_unmatched(join: &HashJoinExec) -> bool {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, RightSemi};
    matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi)
        && join.null_equality() == NullEquality::NullEqualsNothing
        && !join.null_aware
}

fn place(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// The plan, with a join filter on each scan that the column comes from. `None` if it comes from none.
fn filter_scans(
    plan: &Plan,
    column: usize,
    keys: &Arc<OnceLock<JoinKeys>>,
    state: &SessionState,
) -> Result<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(Some(Arc::new(scan.with_join_filter(state, column, keys.clone())?)));
    }
    let (mut children, mut found): (Vec<Plan>, _) = (plan.children().into_iter().cloned().collect(), false);
    for (child, column) in origins(plan, column).unwrap_or_default() {
        if let Some(filtered) = filter_scans(&children[child], column, keys, state)? {
            (children[child], found) = (filtered, true);
        }
    }
    found.then(|| replace_children_if_necessary(plan.clone(), children)).transpose()
}

/// The children and their columns, where dropping the rows with a value drops just the node's rows with that value.
fn origins(plan: &Plan, column: usize) -> Option<Vec<(usize, usize)>> {
    if plan.fetch().is_some() {
        return None;
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let column = join.projection.as_ref().map_or(column, |picked| picked[column]);
        let width = join.left().schema().fields().len();
        let (side, column) = match join.join_type() {
            JoinType::Inner | JoinType::Left if column < width => (0, column),
            JoinType::Inner | JoinType::Right if column >= width => (1, column - width),
            JoinType::LeftSemi | JoinType::LeftAnti if !join.null_aware => (0, column),
            JoinType::RightSemi | JoinType::RightAnti => (1, column),
            _ => return None,
        };
        return Some(vec![(side, column)]);
    }
    if plan.is::<UnionExec>() {
        return Some((0..plan.children().len()).map(|child| (child, column)).collect());
    }
    let column = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        place(&projection.expr()[column].expr)?
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        filter.projection().as_ref().map_or(column, |picked| picked[column])
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let is_plain = aggregate.group_expr().is_single() && aggregate.limit_options().is_none();
        place(&aggregate.group_expr().expr().get(column).filter(|_| is_plain)?.0)?
    } else if let Some(aggregate) = Aggregate::of(plan) {
        place(aggregate.key(column)?)?
    } else {
        let moves_rows = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>();
        (moves_rows || plan.is::<CooperativeExec>() || Barrier::of(plan).is_some() || Tap::of(plan).is_some())
            .then_some(column)?
    };
    Some(vec![(0, column)])
}

/// Passes on a join's hashed side, and hands its keys to the join filters when every partition has ended.
struct Tap {
    key: Arc<dyn PhysicalExpr>,
    keys: Arc<OnceLock<JoinKeys>>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    keys: Vec<ArrayRef>,
    rows: usize,
    ended: HashSet<usize>,
}

impl Operator for Tap {
    const NAME: &str = "TapExec";

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (tap, partitions) = (node.operator.clone(), node.inputs[0].output_partitioning().partition_count());
        let rows = node.inputs[0].execute(partition, context)?.map(Some).chain(stream::iter([None]));
        let tapped = rows.filter_map(move |batch| {
            let note = || -> Result<_> {
                let (batch, mut seen) = (batch.transpose()?, tap.seen.lock());
                match &batch {
                    Some(batch) if seen.rows <= MAX_KEYS => {
                        seen.rows += batch.num_rows();
                        seen.keys.push(tap.key.evaluate(batch)?.into_array(batch.num_rows())?);
                    }
                    Some(_) => seen.keys.clear(),
                    None => drop(seen.ended.insert(partition)),
                }
                if seen.ended.len() == partitions && seen.rows <= MAX_KEYS && tap.keys.get().is_none() {
                    drop(tap.keys.set(JoinKeys::new(&std::mem::take(&mut seen.keys))?));
                }
                Ok(batch)
            };
            std::future::ready(note().transpose())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), tapped)))
    }
}
