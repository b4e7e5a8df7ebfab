//! Follows each column of a query to where its values come from, to learn how far two runs of it may differ.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, TableScan, Volatility, WindowFrameUnits, WindowFunctionDefinition,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::rounded_places;
use crate::scan::Dataset;
use incx_storage::format::Bound;

pub const CLOCK: &str = "the clock";
const CHANCE: &str = "chance";
pub const NUMBERING: &str = "ties in the order of `row_number()`";
const LAST_DIGITS: &str = "the last digits of a floating-point aggregate";

/// Parts of the names of aggregates that pick one row, or keep rows in an order.
const ORDERED: [&str; 10] =
    ["first", "last", "nth", "leading", "mode", "joined", "string_agg", "array_agg", "list", "object"];
const RANKS: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];

/// What a value depends on, beside the inputs' rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nature {
    /// What makes the value differ from run to run.
    pub varies: Option<&'static str>,
    /// What SQL leaves open, so that the value may differ.
    pub open: Option<&'static str>,
    /// Whether the value depends on the order in which floats are added.
    pub is_inexact: bool,
    /// The largest float that goes into the value, by the statistics.
    pub magnitude: f64,
    /// What an inexact value is rounded to a multiple of, or 0.
    pub step: f64,
    /// A hash of the value's constants, which shows whether Jinja wrote the time into the SQL.
    pub constants: u64,
}

impl Nature {
    fn with(self, other: Self) -> Self {
        Self {
            varies: self.varies.or(other.varies),
            open: self.open.or(other.open),
            is_inexact: self.is_inexact || other.is_inexact,
            magnitude: self.magnitude.max(other.magnitude),
            step: self.step.max(other.step),
            constants: self.constants.wrapping_mul(31).wrapping_add(other.constants),
        }
    }
}

#[derive(Default)]
pub struct Trace {
    pub columns: Vec<Nature>,
    /// What leaves open which rows there are.
    pub open_rows: BTreeSet<&'static str>,
}

impl Trace {
    /// Traces a plan that is resolved, and not yet folded.
    pub fn of(plan: &LogicalPlan) -> Self {
        let mut trace = Self::default();
        trace.columns = trace.plan(plan);
        trace
    }

    fn plan(&mut self, plan: &LogicalPlan) -> Vec<Nature> {
        let inputs: Vec<_> = plan.inputs().into_iter().map(|input| self.plan(input)).collect();
        let (below, width) = (inputs.concat(), plan.schema().fields().len());
        let schema = match &plan.inputs()[..] {
            [only] => DFSchema::clone(only.schema()),
            [left, right] => left.schema().join(right.schema()).unwrap_or_else(|_| DFSchema::empty()),
            _ => DFSchema::empty(),
        };
        let mut of = |exprs: &[Expr]| exprs.iter().map(|expr| self.expr(expr, &schema, &below)).collect::<Vec<_>>();
        let by_position = |rows: &[Vec<Nature>]| {
            let column = |at| rows.iter().filter_map(|row| row.get(at).copied()).fold(Nature::default(), Nature::with);
            (0..width).map(column).collect::<Vec<_>>()
        };
        let mut columns = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::Projection(projection) => of(&projection.expr),
            LogicalPlan::Window(window) => [below.clone(), of(&window.window_expr)].concat(),
            LogicalPlan::Aggregate(aggregate) => {
                let groups = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
                let mut columns = of(&groups.into_iter().cloned().collect::<Vec<_>>());
                columns.resize(width - aggregate.aggr_expr.len(), Nature::default());
                [columns, of(&aggregate.aggr_expr)].concat()
            }
            LogicalPlan::Values(values) => by_position(&values.values.iter().map(|row| of(row)).collect::<Vec<_>>()),
            LogicalPlan::Unnest(unnest) => unnest.dependency_indices.iter().map(|&at| below[at]).collect(),
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
                let conditions = of(&plan.expressions());
                let columns = of(&plan.schema().columns().into_iter().map(Expr::Column).collect::<Vec<_>>());
                for Nature { varies, open, .. } in conditions {
                    self.open_rows.extend(varies.filter(|cause| *cause != CLOCK).or(open));
                }
                columns
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let columns = of(&distinct.select_expr);
                self.open_rows.insert("ties in `distinct on`");
                columns
            }
            LogicalPlan::Limit(_) => {
                self.open_rows.insert("which rows a `limit` keeps");
                below.clone()
            }
            _ => by_position(&inputs),
        };
        columns.resize(width, Nature::default());
        columns
    }

    fn scan(&mut self, scan: &TableScan) -> Vec<Nature> {
        let Some(dataset) = Dataset::behind(&scan.source) else {
            // Random rows that are read twice are staged, and their plan is hidden.
            self.open_rows.extend(scan.table_name.table().starts_with("__once").then_some(CHANCE));
            return Vec::new();
        };
        let column = |at: usize| {
            let bounds = dataset.files.iter().flat_map(|file| [&file.stats[at].min, &file.stats[at].max]);
            let sizes = bounds.map(|bound| if let Some(Bound::Float(value)) = bound { value.abs() } else { 0.0 });
            Nature { magnitude: sizes.fold(0.0, f64::max), ..Nature::default() }
        };
        let all = (0..dataset.schema.fields().len()).collect();
        scan.projection.clone().unwrap_or(all).into_iter().map(column).collect()
    }

    fn expr(&mut self, expr: &Expr, schema: &DFSchema, columns: &[Nature]) -> Nature {
        let mut nature = Nature::default();
        let _ = expr.apply_children(|child| {
            nature = nature.with(self.expr(child, schema, columns));
            Ok(TreeNodeRecursion::Continue)
        });
        let kind = || expr.get_type(schema).unwrap_or(DataType::Null);
        match expr {
            Expr::Column(column) => schema.maybe_index_of_column(column).map_or(nature, |at| columns[at]),
            Expr::Alias(_) => nature,
            Expr::Literal(value, _) => Nature { constants: xxh3_64(value.to_string().as_bytes()), ..nature },
            Expr::ScalarSubquery(subquery) => self.plan(&subquery.subquery).into_iter().fold(nature, Nature::with),
            Expr::InSubquery(test) => self.plan(&test.subquery.subquery).into_iter().fold(nature, Nature::with),
            Expr::AggregateFunction(call) => aggregated(nature, call.func.name(), &kind()),
            Expr::WindowFunction(call) => windowed(nature, call, &kind()),
            Expr::ScalarFunction(call) => match call.func.signature().volatility {
                Volatility::Volatile => Nature { varies: Some(CHANCE), ..nature },
                Volatility::Stable if call.args.is_empty() => {
                    Nature { varies: nature.varies.or(Some(CLOCK)), ..nature }
                }
                _ if nature.is_inexact => computed(nature, rounded_places(&call.func), &kind()),
                _ => nature,
            },
            _ if nature.is_inexact => computed(nature, None, &kind()),
            _ => nature,
        }
    }
}

fn aggregated(nature: Nature, name: &str, kind: &DataType) -> Nature {
    let name = name.to_lowercase();
    match &*name {
        "min" | "max" => nature,
        "count" => Nature { is_inexact: false, step: 0.0, ..nature },
        _ if ORDERED.iter().any(|part| name.contains(part)) => {
            Nature { open: Some("the order of the rows in an aggregate"), ..nature }
        }
        _ => Nature { is_inexact: nature.is_inexact || kind.is_floating(), ..nature },
    }
}

fn windowed(nature: Nature, call: &WindowFunction, kind: &DataType) -> Nature {
    const TIES: Option<&str> = Some("ties in the order of a window");
    let frame = &call.params.window_frame;
    let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    // A window's order and partitions are no part of its value.
    let place = Nature { is_inexact: false, step: 0.0, ..nature };
    match (&call.fun, call.fun.name()) {
        (WindowFunctionDefinition::AggregateUDF(_), name) => {
            let open = nature.open.or(TIES.filter(|_| frame.units == WindowFrameUnits::Rows && !is_whole));
            aggregated(Nature { open, ..nature }, name, kind)
        }
        (_, "row_number") => Nature { open: Some(NUMBERING), ..place },
        (_, name) if RANKS.contains(&name) => {
            Nature { open: nature.open.or(nature.is_inexact.then_some(LAST_DIGITS)), ..place }
        }
        _ => Nature { open: TIES, ..if kind.is_floating() { nature } else { place } },
    }
}

/// The nature of a function of an inexact value.
fn computed(nature: Nature, places: Option<i32>, kind: &DataType) -> Nature {
    let places = places.or(match kind {
        DataType::Decimal128(_, scale) => Some((*scale).into()),
        _ => kind.is_integer().then_some(0),
    });
    match places {
        Some(places) if nature.step == 0.0 => Nature { step: 10_f64.powi(-places), ..nature },
        None if kind.is_floating() && nature.step == 0.0 => nature,
        // One step may have become any distance.
        _ if kind.is_numeric() => {
            let step = places.map_or(0.0, |places| 10_f64.powi(-places)).max(nature.step);
            Nature { step, open: nature.open.or(Some(LAST_DIGITS)), ..nature }
        }
        _ => Nature { is_inexact: false, step: 0.0, open: nature.open.or(Some(LAST_DIGITS)), ..nature },
    }
}
