//! The window of an incremental model: a [`Floor`] that its batch query has and its full query does not.
//!
//! [`Window`] ties such a floor to the scan of one input, in an optimised plan, so that a build can look for the rows
//! that it leaves out. [`TimeFloor`] takes it from any filter, as the SQL has it, and pairs it with the watermark's
//! column, so that `incx lateness` can say how far back it reaches.

mod floor;
mod lookback;

use std::fmt;

use arrow::util::display::array_value_to_string;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use itertools::Itertools;

pub use self::floor::{Floor, instant, label};
pub use self::lookback::TimeFloor;
use crate::Result;
use crate::engine::Session;
use crate::engine::plans::{any_node, lowered, scans};
use crate::scan::{Dataset, Pruner};
use incx_storage::format::Condition;

/// The floor by which a batch selects the rows of one input.
pub struct Window {
    pub input: Dataset,
    pub floor: Floor,
    /// Whether the floor follows a window function, so that a row below the floor may never have been wanted.
    pub is_ranked: bool,
    /// The query's other conditions on the input, which a row must meet to be wanted at all.
    others: Vec<Expr>,
}

/// The conditions that reach a scan, over its dataset's own columns.
pub fn conditions(scan: &TableScan) -> Vec<Expr> {
    scan.filters.iter().flat_map(split_conjunction).cloned().map(unnormalize_col).collect()
}

/// The lower bounds on a plan's inputs.
pub fn floors(plan: &LogicalPlan) -> Vec<Condition> {
    let (scans, ranked) = (scans(plan), after_ranking(plan).into_iter().map(|(_, condition)| condition));
    scans.iter().flat_map(conditions).chain(ranked).filter_map(|condition| Floor::of(&condition)?.recorded()).collect()
}

/// What `read` makes of each condition of each filter in a plan. It is also given the filter's input.
fn in_filters<T>(plan: &LogicalPlan, read: impl Fn(&Expr, &LogicalPlan) -> Option<T>) -> Vec<T> {
    let mut found = Vec::new();
    any_node(plan, &mut |node| {
        if let LogicalPlan::Filter(filter) = node {
            found.extend(split_conjunction(&filter.predicate).into_iter().filter_map(|own| read(own, &filter.input)));
        }
        false
    });
    found
}

/// The conditions that follow a window function, such as one that keeps each key's latest row, and so reach no scan.
/// Each comes with the name of a dataset, and is over that dataset's columns.
fn after_ranking(plan: &LogicalPlan) -> Vec<(String, Expr)> {
    in_filters(plan, |condition, input| on_ranked_scan(condition, input, false))
}

fn on_ranked_scan(condition: &Expr, plan: &LogicalPlan, is_ranked: bool) -> Option<(String, Expr)> {
    match lowered(condition, plan)? {
        (LogicalPlan::Filter(filter), condition) => on_ranked_scan(&condition, &filter.input, is_ranked),
        (LogicalPlan::Window(window), condition) => on_ranked_scan(&condition, &window.input, true),
        (LogicalPlan::TableScan(scan), condition) if is_ranked => {
            Some((Dataset::behind(&scan.source)?.name.clone(), unnormalize_col(condition)))
        }
        _ => None,
    }
}

impl Window {
    /// The windows of a batch's optimised plan. `fixed_floors` are the [`floors`] of the last full build, and `this` is
    /// the model's own table.
    ///
    /// An input that is read twice has no window, since one reading may take the rows that the other leaves.
    pub fn all(plan: &LogicalPlan, fixed_floors: &[Condition], this: &str) -> Vec<Self> {
        let (scans, mut windows) = (scans(plan), Vec::new());
        let inputs = scans.iter().filter_map(|scan| Some((scan, Dataset::behind(&scan.source)?))).collect_vec();
        let ranked = after_ranking(plan);
        let readings = inputs.iter().counts_by(|(_, input)| &input.name);
        let moving = |condition: &Expr| {
            Floor::of(condition).filter(|floor| floor.recorded().is_some_and(|own| !fixed_floors.contains(&own)))
        };
        for (scan, input) in inputs.iter().filter(|(_, input)| input.name != this && readings[&input.name] == 1) {
            let mut conditions = conditions(scan);
            let pushed = conditions.len();
            conditions.extend(ranked.iter().filter(|(of, _)| *of == input.name).map(|(_, own)| own.clone()));
            for (at, floor) in conditions.iter().enumerate().filter_map(|(at, own)| Some((at, moving(own)?))) {
                // Of two floors on one value, planning keeps only the higher.
                let lower = fixed_floors.iter().filter_map(|other| Some(floor.sibling(other)?.passes()));
                let others = conditions.iter().filter(|condition| moving(condition).is_none()).cloned().chain(lower);
                let (input, others) = (Dataset::clone(input), others.collect());
                windows.push(Self { input, floor, is_ranked: at >= pushed, others });
            }
        }
        windows
    }

    pub fn input_name(&self) -> String {
        format!("`{}`", self.input.label())
    }

    /// The files that may hold a wanted row that meets the conditions. Reading them adds to no file count.
    pub fn suspects(&self, session: &Session, files: &Dataset, conditions: &[Expr]) -> Result<Dataset> {
        let (filters, columns) = ([&self.others, conditions].concat(), DFSchema::try_from(files.schema.clone())?);
        Ok(files.pruned(&Pruner::new(&session.state, &filters, &columns)).uncounted())
    }

    /// The wanted rows in `files` that meet the conditions.
    pub fn rows(&self, files: Dataset, conditions: &[Expr]) -> Result<LogicalPlanBuilder> {
        let scan = LogicalPlanBuilder::from(files.into_plan("landed")?);
        Ok(scan.filter(conjunction([&self.others, conditions].concat()).unwrap_or_default())?)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Floor { value, limit, is_inclusive } = &self.floor;
        let columns = value.column_refs().into_iter().map(|column| &column.name).sorted().join(", ");
        write!(f, "{columns} {} {}", if *is_inclusive { ">=" } else { ">" }, shown(limit))
    }
}

/// A value as SQL would have it, without quotes.
pub fn shown(value: &ScalarValue) -> String {
    match (value, instant(value)) {
        (ScalarValue::Date32(_), Some(day)) => day.date_naive().to_string(),
        (_, Some(time)) => time.naive_utc().to_string(),
        _ if value.is_null() => "NULL".to_owned(),
        _ => value.to_array().ok().and_then(|array| array_value_to_string(&array, 0).ok()).unwrap_or_default(),
    }
}
