//! Recognises `row_number() over (partition by ... order by ...) = 1`, which needs only each key's first row.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchemaRef, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Extension, Filter, LogicalPlan, Operator, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore, Window,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::latest_exec::{LatestExec, Ranking};
use crate::scan::Formula;
use crate::write::{Keys, Resources};

/// A window node that gives only the rows numbered 1.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Latest(Window);

/// Replaces the window under a filter that keeps only its first rows. The filter stays, with its other conditions.
pub fn replace_window(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Filter(filter) = &plan
        && let LogicalPlan::Window(window) = &*filter.input
        && row_number(window).is_some()
        && split_conjunction(&filter.predicate).into_iter().any(|condition| keeps_only_first(condition, window))
    {
        let latest = LogicalPlan::Extension(Extension { node: Arc::new(Latest(window.clone())) });
        return Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), latest.into())?)));
    }
    Ok(Transformed::no(plan))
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

impl PartialOrd for Latest {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.0.partial_cmp(&other.0)
    }
}

impl UserDefinedLogicalNodeCore for Latest {
    fn name(&self) -> &str {
        "Latest"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.0.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Latest: {}", self.0.window_expr[0])
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self(Window { input: Arc::new(inputs.swap_remove(0)), ..self.0.clone() }))
    }
}

pub struct Planner(pub Arc<Resources>);

impl Planner {
    fn plan(
        &self,
        window: &Window,
        input: &Arc<dyn ExecutionPlan>,
        session: &dyn Session,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(call) = row_number(window) else { return Ok(None) };
        let formula = |expr: &Expr| Formula::new(session, expr, window.input.schema());
        let order = call.params.order_by.iter().map(|sort| {
            Ok((
                formula(&sort.expr)?,
                arrow::compute::SortOptions { descending: !sort.asc, nulls_first: sort.nulls_first },
            ))
        });
        let ranking = Ranking {
            key: call.params.partition_by.iter().map(formula).collect::<crate::Result<_>>()?,
            order: order.collect::<crate::Result<_>>()?,
            resources: self.0.clone(),
        };
        Ok(Some(Arc::new(LatestExec::new(input.clone(), window.schema.inner().clone(), Arc::new(ranking)))))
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
        node.as_any().downcast_ref::<Latest>().map_or(Ok(None), |latest| self.plan(&latest.0, &inputs[0], session))
    }
}
