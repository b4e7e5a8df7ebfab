//! Recognises `row_number() over (partition by ... order by ...) = 1`, which needs only each key's first row.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Extension, LogicalPlan, Operator, Projection, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore, Window,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use itertools::Itertools;

use super::drop_unused_columns;
use crate::analysis::plans::{any_node, inline, under_projections};
use crate::engine::execute::is_spread;
use crate::engine::operators::latest::{LatestExec, Ranking};
use crate::scan::{Dataset, Formula};
use crate::write::{Keys, Resources};

/// A window node that gives only the rows numbered 1.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Latest {
    window: Window,
    /// The same rows in the same order, with only the columns that rank them, if the input can be read twice.
    preview: Option<LogicalPlan>,
}

/// Replaces the window under a filter that keeps only its first rows. The filter stays, with its other conditions.
pub fn replace_window(plan: LogicalPlan, state: &SessionState) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let Some((LogicalPlan::Window(window), columns)) = under_projections(&filter.input) else {
        return Ok(Transformed::no(plan));
    };
    let keeps_first = inline(&filter.predicate, filter.input.schema(), &columns)
        .is_some_and(|kept| split_conjunction(&kept).into_iter().any(|condition| keeps_only_first(condition, window)));
    let Some(call) = row_number(window).filter(|_| keeps_first) else { return Ok(Transformed::no(plan)) };
    let has_preview = can_read_twice(&window.input) && !is_spread(state.config());
    let preview = has_preview.then(|| preview(window, &call, state)).transpose()?;
    let node = Arc::new(Latest { window: window.clone(), preview: preview.filter(can_read_twice) });
    plan.transform_down(|plan| match plan {
        LogicalPlan::Window(_) => Ok(Transformed::new(
            LogicalPlan::Extension(Extension { node: node.clone() }),
            true,
            TreeNodeRecursion::Stop,
        )),
        above => Ok(Transformed::no(above)),
    })
    .map(|replaced| Transformed::yes(replaced.data))
}

/// Whether each run of the plan gives the same rows, in the same order, in the same partitions.
fn can_read_twice(plan: &LogicalPlan) -> bool {
    !any_node(plan, &mut |node| match node {
        LogicalPlan::TableScan(scan) => Dataset::behind(&scan.source).is_none() || scan.fetch.is_some(),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            node.expressions().iter().any(Expr::is_volatile)
        }
        _ => true,
    })
}

fn preview(window: &Window, call: &WindowFunction, state: &SessionState) -> Result<LogicalPlan> {
    let ranking = call.params.partition_by.iter().chain(call.params.order_by.iter().map(|sort| &sort.expr));
    let columns = ranking.flat_map(Expr::column_refs).unique().sorted().cloned().map(Expr::Column).collect();
    let narrow = LogicalPlan::Projection(Projection::try_new(columns, window.input.clone())?);
    // No other rule may run: one that pruned differently would put rows in other partitions.
    drop_unused_columns(narrow, state)
}

fn row_number(window: &Window) -> Option<Box<WindowFunction>> {
    let [only] = &window.window_expr[..] else { return None };
    let Expr::WindowFunction(call) = only.clone().unalias_nested().data else { return None };
    let is_key = |expr: &Expr| expr.get_type(window.input.schema()).is_ok_and(|kind| Keys::supports(&kind));
    let keys = &call.params.partition_by;
    (call.fun.name() == "row_number" && !keys.is_empty() && keys.iter().all(is_key)).then_some(call)
}

fn keeps_only_first(condition: &Expr, window: &Window) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return false };
    let (number, op, limit) = match left.as_literal() {
        Some(limit) => (right, op.swap(), Some(limit)),
        None => (left, Some(*op), right.as_literal()),
    };
    let number = if let Expr::Cast(cast) = &**number { &cast.expr } else { number };
    let position = number.try_as_col().and_then(|column| window.schema.index_of_column(column).ok());
    let limit = match limit {
        Some(ScalarValue::UInt64(Some(limit))) => i128::from(*limit),
        Some(ScalarValue::Int64(Some(limit))) => i128::from(*limit),
        _ => return false,
    };
    position == Some(window.input.schema().fields().len())
        && matches!((op, limit), (Some(Operator::Eq | Operator::LtEq), 1) | (Some(Operator::Lt), 2))
}

impl UserDefinedLogicalNodeCore for Latest {
    fn name(&self) -> &str {
        "Latest"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        [&*self.window.input].into_iter().chain(&self.preview).collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.window.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Latest: {}", self.window.window_expr[0])
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { window: Window { input: Arc::new(inputs.remove(0)), ..self.window.clone() }, preview: inputs.pop() })
    }
}

pub struct Planner(pub Arc<Resources>);

impl Planner {
    fn plan(
        &self,
        Latest { window, preview }: &Latest,
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(call) = row_number(window) else { return Ok(None) };
        let formula = |expr: &Expr| Formula::new(session, expr, preview.as_ref().unwrap_or(&window.input).schema());
        let order = call.params.order_by.iter().map(|sort| {
            Ok((
                formula(&sort.expr)?,
                arrow::compute::SortOptions { descending: !sort.asc, nulls_first: sort.nulls_first },
            ))
        });
        let physical = |expr: &Expr| session.create_physical_expr(expr.clone(), window.input.schema());
        let ranking = Ranking {
            key: call.params.partition_by.iter().map(formula).collect::<crate::Result<_>>()?,
            order: order.collect::<crate::Result<_>>()?,
            partitioned_by: match is_spread(session.config()) {
                true => Some(call.params.partition_by.iter().map(physical).collect::<Result<_>>()?),
                false => None,
            },
            resources: self.0.clone(),
        };
        Ok(Some(Arc::new(LatestExec::new(inputs.to_vec(), window.schema.inner().clone(), Arc::new(ranking)))))
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        node.as_any().downcast_ref::<Latest>().map_or(Ok(None), |latest| self.plan(latest, inputs, session))
    }
}
