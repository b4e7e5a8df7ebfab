//! What it takes to bind a query again in another process, and so to get its functions there.
//!
//! A dialect's functions are made for each call, from closures and typed state, and cannot be serialised. But they
//! depend only on the query's text and its tables' columns.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowFunctionDefinition, WindowUDF};
use indexmap::IndexSet;

use super::Scope;
use crate::Result;
use crate::dialect::{self, PivotValues};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Scalar(Arc<ScalarUDF>),
    Aggregate(Arc<AggregateUDF>),
    Window(Arc<WindowUDF>),
}

#[derive(Debug)]
pub struct Binding {
    pub sql: String,
    pub scope: Scope,
    pub clock: Option<DateTime<Utc>>,
    /// The columns of each table that the query reads, in order.
    pub tables: Vec<SchemaRef>,
    pub pivots: PivotValues,
    pub functions: OnceLock<Result<IndexSet<Function>>>,
}

impl Function {
    pub fn name(&self) -> &str {
        match self {
            Self::Scalar(function) => function.name(),
            Self::Aggregate(function) => function.name(),
            Self::Window(function) => function.name(),
        }
    }

    pub fn into_scalar(self) -> Option<Arc<ScalarUDF>> {
        if let Self::Scalar(function) = self { Some(function) } else { None }
    }

    pub fn into_aggregate(self) -> Option<Arc<AggregateUDF>> {
        if let Self::Aggregate(function) = self { Some(function) } else { None }
    }

    pub fn into_window(self) -> Option<Arc<WindowUDF>> {
        if let Self::Window(function) = self { Some(function) } else { None }
    }

    fn called_by(expr: &Expr) -> Option<Self> {
        Some(match expr {
            Expr::ScalarFunction(call) => Self::Scalar(call.func.clone()),
            Expr::AggregateFunction(call) => Self::Aggregate(call.func.clone()),
            Expr::WindowFunction(call) => match &call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => Self::Aggregate(function.clone()),
                WindowFunctionDefinition::WindowUDF(function) => Self::Window(function.clone()),
            },
            _ => return None,
        })
    }
}

impl Binding {
    /// Every function that the query calls, in an order that is the same in each process. No rows are read.
    pub fn functions(&self, state: &SessionState) -> Result<&IndexSet<Function>> {
        self.functions.get_or_init(|| self.bind_again(state.clone())).as_ref().map_err(Clone::clone)
    }

    fn bind_again(&self, mut state: SessionState) -> Result<IndexSet<Function>> {
        state.execution_props_mut().query_execution_start_time = self.clock;
        let parsed = dialect::parse(&self.sql, self.scope.dialect)?;
        let empty = self.tables.iter().map(|columns| provider_as_source(Arc::new(EmptyTable::new(columns.clone()))));
        let tables: HashMap<_, _> = parsed.tables().into_iter().map(|(table, _)| table).zip(empty).collect();
        let plan = dialect::plan(&state, parsed, &tables, &self.scope, &mut self.pivots.clone())?.plan;
        let (plan, mut functions) = (dialect::in_stored_types(plan)?, IndexSet::new());
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| {
                expr.apply(|part| {
                    functions.extend(Function::called_by(part));
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        Ok(functions)
    }
}
