//! Recognises a query that works on one input row by row, so that each of its files can be run, or skipped, alone.
//!
//! Such a query is projections, filters, and joins to other inputs. It is reduced to its outputs and conditions over
//! the input's own columns, so that a first build and later runs compare equal but for their windows.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Volatility};
use itertools::Itertools;

use super::Floor;
use crate::Result;
use crate::engine::plans::{any_node, inline, is_subquery, scans, with_files};
use crate::scan::{Dataset, Digest};
use incx_storage::format::{Condition, Coverage, Inputs};

pub struct RowWise {
    plan: LogicalPlan,
    /// The input whose rows drive the query.
    driver: Dataset,
    others: Vec<Dataset>,
    coverage: Coverage,
}

#[derive(Default)]
struct Reduced {
    outputs: Vec<Expr>,
    conditions: Vec<Expr>,
    joins: Vec<String>,
}

impl RowWise {
    /// `config` is all else that decides how the plan's rows are stored.
    pub fn of(plan: &LogicalPlan, config: Digest) -> Option<Self> {
        if any_node(plan, &mut |node| !node.expressions().iter().all(is_repeatable)) {
            return None;
        }
        let mut others: Vec<_> =
            scans(plan).iter().map(|scan| Dataset::behind(&scan.source).cloned()).collect::<Option<_>>()?;
        let largest =
            others.iter().position_max_by_key(|input| input.files.iter().map(|file| file.rows).sum::<u64>())?;
        let driver = others.remove(largest);
        if others.iter().any(|other| other.name == driver.name) {
            return None;
        }
        let Reduced { outputs, conditions, joins } = reduce(plan, &driver.name)?;
        let names = plan.schema().fields().iter().map(|field| field.name()).collect_vec();
        let inputs = [&driver].into_iter().chain(&others).map(|input| &input.name).collect_vec();
        let shape = config.and(&(inputs, names, joins)).and_exprs(&outputs).finish();
        let coverage = Coverage { shape, window: conditions.iter().map(condition).collect(), distinct: false };
        Some(Self { plan: plan.clone(), driver, others, coverage })
    }

    /// The query's input, if it has only one.
    pub fn only_input(&self) -> Option<&Dataset> {
        self.others.is_empty().then_some(&self.driver)
    }

    /// Whether the query leaves out some rows.
    pub fn has_filter(&self) -> bool {
        !self.coverage.window.is_empty()
    }

    /// What a table holds once the query's rows are stored in it.
    pub fn coverage(self, distinct: bool) -> Coverage {
        Coverage { distinct, ..self.coverage }
    }

    /// Splits the plan in two: over the driver's new files, and over those whose rows `stored` proves to be in the
    /// table. `inputs` are the ones that `stored` was recorded with.
    pub fn split(&self, stored: &Coverage, inputs: &Inputs) -> Result<Option<[LogicalPlan; 2]>> {
        let unchanged = |other: &Dataset| inputs.0.get(&other.name) == Some(&*other.state);
        let before = inputs.0.get(&self.driver.name);
        let Some(before) = before.filter(|_| stored.includes(&self.coverage) && self.others.iter().all(unchanged))
        else {
            return Ok(None);
        };
        let over = |old: bool| {
            with_files(self.plan.clone(), &self.driver.keeping(|file| self.driver.had(before, file) == old))
        };
        Ok(Some([over(false)?.data, over(true)?.data]))
    }
}

/// Whether the expression says all about its value. The clock has been folded to literals by now.
fn is_repeatable(expr: &Expr) -> bool {
    let varies = expr.exists(|expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
            _ => is_subquery(expr),
        })
    });
    matches!(varies, Ok(false))
}

fn reduce(plan: &LogicalPlan, driver: &str) -> Option<Reduced> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.fetch.is_none() && Dataset::behind(&scan.source)?.name == driver => {
            Some(Reduced { outputs: leaves(plan, 0), ..Reduced::default() })
        }
        LogicalPlan::SubqueryAlias(alias) => reduce(&alias.input, driver),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => reduce(&sort.input, driver),
        LogicalPlan::Projection(projection) => {
            let input = reduce(&projection.input, driver)?;
            let outputs = projection.expr.iter().map(|expr| inline(expr, projection.input.schema(), &input.outputs));
            Some(Reduced { outputs: outputs.collect::<Option<_>>()?, ..input })
        }
        LogicalPlan::Filter(filter) => {
            let mut input = reduce(&filter.input, driver)?;
            let predicate = inline(&filter.predicate, filter.input.schema(), &input.outputs)?;
            input.conditions.extend(split_conjunction(&predicate).into_iter().cloned());
            Some(input)
        }
        LogicalPlan::Join(join) => reduce_join(join, driver),
        _ => None,
    }
}

/// A join is row by row on a side if no row of the other side is given for want of a match.
fn reduce_join(join: &Join, driver: &str) -> Option<Reduced> {
    use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
    let on_left = reduce(&join.left, driver).filter(|_| matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti));
    let on_right =
        || reduce(&join.right, driver).filter(|_| matches!(join.join_type, Inner | Right | RightSemi | RightAnti));
    let is_left = on_left.is_some();
    let mut reduced = on_left.or_else(on_right)?;
    let other = if is_left { &join.right } else { &join.left };
    let (own, joined) = (std::mem::take(&mut reduced.outputs), leaves(other, reduced.joins.len() + 1));
    let columns = if is_left { [own, joined] } else { [joined, own] }.concat();
    let schema = join.left.schema().join(join.right.schema()).ok()?;
    let inlined = |expr: &Expr| inline(expr, &schema, &columns);
    let terms = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
    let terms: Vec<_> = terms.map(inlined).collect::<Option<_>>()?;
    let kind = Digest::of(&(join.join_type, join.null_equality, join.null_aware, is_left, join.on.len()));
    reduced.joins.push(kind.and_exprs(&terms).and_plan(other).finish());
    reduced.outputs = join.schema.columns().into_iter().map(|column| inlined(&column.into())).collect::<Option<_>>()?;
    Some(reduced)
}

/// A plan's columns, under names that include their types and the input's number.
fn leaves(plan: &LogicalPlan, input: usize) -> Vec<Expr> {
    let names = plan.schema().iter().map(|(table, field)| {
        Digest::of(&(input, table.filter(|_| input > 0), field.name(), field.data_type())).finish()
    });
    names.map(|name| Column::new_unqualified(name).into()).collect()
}

fn condition(expr: &Expr) -> Condition {
    let proved = |floor: Floor| floor.under(Digest::of(&floor.limit.data_type()).and_exprs([&floor.value]).finish());
    Floor::of(expr).and_then(proved).unwrap_or_else(|| Condition::Other(Digest::of("").and_exprs([expr]).finish()))
}
