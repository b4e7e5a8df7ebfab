//! A syntax tree to a plan. The names that SQL sees live in a `Scope`, apart from the names in DataFusion's schemas,
//! which need only be distinct.

mod access;
mod arguments;
mod asof;
mod call;
mod collation;
mod columns;
mod correlated;
pub(super) mod declared;
mod decorrelate;
mod expr;
mod frame;
mod from;
mod grouping;
mod instants;
mod join;
mod join_subquery;
mod lateral;
mod limit;
mod literal;
mod nodes;
mod operator;
mod pivot;
mod query;
mod recursion;
mod rows;
mod sample;
mod scope;
mod select;
mod select_list;
mod set_operation;
mod source_order;
mod special;
mod subquery;
mod table_function;
mod unnest;
mod unpivot;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource};

use self::nodes::{build, project};
use super::limits::{check_plan, with_stack};
use super::meaning::Typed;
use super::meaning::time::in_zone;
use super::syntax::{Explain, Parsed, TableRef};
use super::types::TEXT;
use crate::Result;
use incx_storage::format::Dialect;

/// The values that each pivot with no list of its own found in its rows, in the order of binding.
pub(crate) type PivotValues = Vec<Vec<ScalarValue>>;

pub(crate) struct Bound {
    pub plan: LogicalPlan,
    /// Set when the clock was folded into a constant, such as the end of a series, and so does not show in the plan.
    pub read_clock: bool,
}

/// Plans a query over `tables`, which has an entry for each of [`Parsed::tables`]. The plan is not optimised.
/// A pivot that `pivots` has no values for reads its rows, and adds them.
pub(crate) fn plan(
    state: &SessionState,
    parsed: Parsed,
    tables: &HashMap<TableRef, Arc<dyn TableSource>>,
    scope: &crate::Scope,
    pivots: &mut PivotValues,
) -> Result<Bound> {
    with_stack(0, move || {
        let binder = Binder {
            state,
            tables,
            namespace: scope.namespace.as_ref(),
            dialect: parsed.dialect,
            written: &parsed.query,
            ctes: RefCell::default(),
            open_steps: Cell::new(0),
            made_up: Cell::new(0),
            pivots: RefCell::new(std::mem::take(pivots)),
            pivots_bound: Cell::new(0),
            read_clock: Cell::new(false),
        };
        let bind = || binder.query(&parsed.query, None)?.into_result(parsed.dialect);
        let plan = in_zone(scope.time_zone, parsed.dialect, bind)?;
        *pivots = binder.pivots.take();
        check_plan(&plan)?;
        unnest::refuse_misplaced(&plan)?;
        let plan = match parsed.explain {
            Some(explain) => build(LogicalPlanBuilder::from(plan).explain(false, explain == Explain::Analyze))?,
            None => plan,
        };
        Ok(Bound { plan, read_clock: binder.read_clock.get() })
    })
}

struct Binder<'a> {
    state: &'a SessionState,
    tables: &'a HashMap<TableRef, Arc<dyn TableSource>>,
    /// The current database and schema.
    namespace: Option<&'a (String, String)>,
    dialect: Dialect,
    /// The whole query, for what only its spelling shows.
    written: &'a datafusion::sql::sqlparser::ast::Query,
    /// The CTEs that are visible, innermost last.
    ctes: RefCell<Vec<(String, Relation)>>,
    /// How many steps of recursive CTEs are being bound.
    open_steps: Cell<usize>,
    made_up: Cell<usize>,
    pivots: RefCell<PivotValues>,
    pivots_bound: Cell<usize>,
    read_clock: Cell<bool>,
}

impl Binder<'_> {
    /// A name for something that the query does not name.
    fn make_up(&self, kind: &str) -> String {
        self.made_up.set(self.made_up.get() + 1);
        format!("__{kind}_{}", self.made_up.get())
    }
}

/// The rows of a query or table, and SQL's names for their columns, which may repeat.
#[derive(Clone)]
struct Relation {
    plan: LogicalPlan,
    names: Vec<String>,
}

impl Relation {
    fn of(plan: LogicalPlan) -> Self {
        Self { names: plan.schema().fields().iter().map(|field| field.name().clone()).collect(), plan }
    }

    fn values(&self) -> Vec<Typed> {
        values_of(&self.plan)
    }

    /// The plan under its SQL names. A column of nothing but NULL gets the type that the dialect would store.
    fn into_result(self, dialect: Dialect) -> Result<LogicalPlan> {
        let stored = if dialect == Dialect::DuckDb { DataType::Int32 } else { TEXT };
        let values = self.values().into_iter();
        let values: Vec<_> = values.map(|v| if v.data_type.is_null() { v.plain_cast(&stored) } else { v }).collect();
        let is_named = |(value, name): (&Typed, &String)| value.expr.try_as_col().is_some_and(|c| c.name == *name);
        if values.iter().zip(&self.names).all(is_named) {
            return Ok(self.plan);
        }
        project(self.plan, values.into_iter().map(|value| value.expr), &self.names)
    }
}

fn values_of(plan: &LogicalPlan) -> Vec<Typed> {
    let fields = plan.schema().iter();
    fields.map(|field| Typed::new(Expr::Column(Column::from(field)), field.1.data_type().clone()).settled()).collect()
}

/// Numbers the later copies of a name, as DuckDB does: `a`, `a_1`, `a_2`.
fn distinct_names(names: &[String]) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct = names.iter().map(|name| {
        let mut candidates = std::iter::once(name.clone()).chain((1..).map(|number| format!("{name}_{number}")));
        candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
    });
    distinct.collect()
}
