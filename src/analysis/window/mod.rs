//! The window of a batch: a lower bound on an input that the query of the last full build did not have.

mod floor;

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use itertools::Itertools;

pub use self::floor::{Floor, instant, label};
use crate::Result;
use crate::analysis::{any_node, inline, scans, under_projections};
use crate::engine::Session;
use crate::scan::{Dataset, Pruner};
use incx_storage::format::Condition;

pub struct Window {
    pub input: Dataset,
    pub floor: Floor,
    /// Whether it follows a window function, so that a row before it may never have been wanted.
    pub is_ranked: bool,
    /// What a row must meet to be wanted at all.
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

/// The conditions that follow a window function, such as one that keeps each key's latest row, and so reach no scan.
/// Each is over the columns of the dataset that is named.
fn after_ranking(plan: &LogicalPlan) -> Vec<(String, Expr)> {
    let mut found = Vec::new();
    any_node(plan, &mut |node| {
        if let LogicalPlan::Filter(filter) = node {
            let conditions = split_conjunction(&filter.predicate).into_iter();
            found.extend(conditions.filter_map(|condition| lowered(condition, &filter.input, false)));
        }
        false
    });
    found
}

fn lowered(condition: &Expr, plan: &LogicalPlan, is_ranked: bool) -> Option<(String, Expr)> {
    let (below, columns) = under_projections(plan)?;
    let condition = inline(condition, plan.schema(), &columns)?;
    match below {
        LogicalPlan::Filter(filter) => lowered(&condition, &filter.input, is_ranked),
        LogicalPlan::Window(window) => lowered(&condition, &window.input, true),
        LogicalPlan::TableScan(scan) if is_ranked => {
            Some((Dataset::behind(&scan.source)?.name.clone(), unnormalize_col(condition)))
        }
        _ => None,
    }
}

impl Window {
    /// An input that is read twice has none, since one reading may take the rows that the other leaves.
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
                windows.push(Self {
                    input: Dataset::clone(input),
                    is_ranked: at >= pushed,
                    others: others.collect(),
                    floor,
                });
            }
        }
        windows
    }

    pub fn input_name(&self) -> String {
        format!("`{}`", self.input.label())
    }

    /// The files that may hold a wanted row that meets the conditions. Reads of them are in no count.
    pub fn suspects(&self, session: &Session, files: &Dataset, conditions: &[Expr]) -> Result<Dataset> {
        let (filters, columns) = ([&self.others, conditions].concat(), DFSchema::try_from(files.schema.clone())?);
        Ok(files.pruned(&Pruner::new(&session.state, &filters, &columns)).uncounted())
    }

    /// Those rows.
    pub fn rows(&self, files: Dataset, conditions: &[Expr]) -> Result<LogicalPlanBuilder> {
        let scan = LogicalPlanBuilder::scan("landed", provider_as_source(Arc::new(files)), None)?;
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
        _ => {
            let text =
                value.to_array().ok().and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok());
            text.unwrap_or_default()
        }
    }
}
