//! The logical node that stands for [`Ranking`], and its planner.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::DFSchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore, Window,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::Ranking;
use crate::engine::execute::is_spread;
use crate::engine::operators::{Operator, Plan};
use crate::scan::Formula;
use crate::write::{Keys, Resources};

/// A window node that gives only the rows numbered 1.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Latest {
    pub window: Window,
    /// The same rows in the same order, with only the columns that rank them, if the input can be read twice.
    pub preview: Option<LogicalPlan>,
}

/// The window's call, if its only one is a `row_number()` over keys that can be hashed.
pub fn row_number(window: &Window) -> Option<Box<WindowFunction>> {
    let [only] = &window.window_expr[..] else { return None };
    let Expr::WindowFunction(call) = only.clone().unalias_nested().data else { return None };
    let is_key = |expr: &Expr| expr.get_type(window.input.schema()).is_ok_and(|kind| Keys::supports(&kind));
    let keys = &call.params.partition_by;
    (call.fun.name() == "row_number" && !keys.is_empty() && keys.iter().all(is_key)).then_some(call)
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

pub struct LatestPlanner(pub Arc<Resources>);

impl LatestPlanner {
    fn plan(
        &self,
        Latest { window, preview }: &Latest,
        inputs: &[Plan],
        session: &dyn Session,
    ) -> Result<Option<Plan>> {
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
            schema: window.schema.inner().clone(),
            key: call.params.partition_by.iter().map(formula).collect::<crate::Result<_>>()?,
            order: order.collect::<crate::Result<_>>()?,
            partitioned_by: match is_spread(session.config()) {
                true => Some(call.params.partition_by.iter().map(physical).collect::<Result<_>>()?),
                false => None,
            },
            resources: self.0.clone(),
        };
        ranking.over(inputs.to_vec()).map(Some)
    }
}

#[async_trait]
impl ExtensionPlanner for LatestPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        session: &dyn Session,
        _: &datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        node.as_any().downcast_ref::<Latest>().map_or(Ok(None), |latest| self.plan(latest, inputs, session))
    }
}
