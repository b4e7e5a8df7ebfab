//! Aggregates whose stored groups can take a change without the rest of their rows.
//!
//! A sum is NULL, and a group is gone, when nothing is left of it, so the state has counts that the query may not show.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::{count, count_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min, min_udaf};
use datafusion::functions_aggregate::sum::{sum, sum_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::expr_to_columns;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, ExprSchemable, GroupingSet, LogicalPlan, Operator, binary_expr, cast, ident, lit,
    when,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::lookup::Ask;
use super::patch::Edit;
use super::plans::{columns, filtered, numbered, place_name, shaped};
use super::rows::{Era, Part, Rows, then};
use super::rules::{Change, carried};
use super::tree::Node;
use super::{Outcome, Propagation};
use crate::Result;
use crate::dialect::sensitivity::is_exact_sum;
use crate::engine::optimizer::drop_unused_columns;

pub struct Totals {
    /// The step's aggregate, with the further counts as its last calls.
    groups: Aggregate,
    /// How many columns tell the groups apart.
    keys: usize,
    calls: Vec<(AggregateFunction, Merge)>,
    /// The call that counts a group's rows.
    rows: usize,
}

/// How a stored value takes a change. A sum names the call that counts its terms.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Count,
    /// It changes by as much as the count among the rows that have a changed value.
    DistinctCount,
    Sum(usize),
    /// Taking a float away would leave its rounding behind, so a group that loses one is computed again.
    FloatSum(usize),
    /// A group that loses its minimum or maximum is computed again.
    Extreme,
}

/// The last column of the rows that are merged says what each is.
const STORED: i64 = 0;
const ADDED: i64 = 1;
const REMOVED: i64 = -1;

impl Totals {
    /// `None` unless every call of an aggregate can be merged.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::Aggregate(written) = plan else { return None };
        let (mut exprs, schema) = (written.aggr_expr.clone(), written.input.schema());
        let keys = Some(written.group_expr_len().ok()?).filter(|keys| *keys < 63)?;
        let rows = place_of(&mut exprs, count(lit(1_i64)), "__rows".to_owned());
        let mut calls = Vec::new();
        while let Some(expr) = exprs.get(calls.len()).cloned() {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return None };
            let mut terms = || {
                let terms = Expr::AggregateFunction(AggregateFunction { func: count_udaf(), ..call.clone() });
                place_of(&mut exprs, terms, format!("__terms of {}", expr.schema_name()))
            };
            let merge = match (call.params.distinct, expr.get_type(schema).ok()?) {
                _ if call.func == min_udaf() || call.func == max_udaf() => Merge::Extreme,
                (false, _) if call.func == count_udaf() => Merge::Count,
                (true, _) if call.func == count_udaf() && call.params.args.len() == 1 => Merge::DistinctCount,
                (false, _) if is_exact_sum(&call.func) => Merge::Sum(terms()),
                (false, DataType::Int64) if call.func == sum_udaf() => Merge::Sum(terms()),
                (false, DataType::Float64) if call.func == sum_udaf() => Merge::FloatSum(terms()),
                _ => return None,
            };
            calls.push((call, merge));
        }
        let groups = Aggregate::try_new(written.input.clone(), written.group_expr.clone(), exprs).ok()?;
        Some(Self { groups, keys, calls, rows })
    }

    /// The totals of rows that are like the input's.
    pub fn over(&self, rows: LogicalPlan) -> LogicalPlan {
        let mut groups = self.groups.clone();
        groups.input = Arc::new(rows);
        LogicalPlan::Aggregate(groups)
    }

    /// What some rows add to, or take from, the calls that `counts` picks.
    fn difference(
        &self,
        rows: LogicalPlan,
        sign: i64,
        counts: impl Fn(&AggregateFunction, Merge) -> bool,
    ) -> Result<LogicalPlan> {
        let totals = self.over(rows);
        let mut values = columns(&totals);
        for (value, (call, merge)) in values[self.keys..].iter_mut().zip(&self.calls) {
            *value = match merge {
                Merge::Count | Merge::DistinctCount if !counts(call, *merge) => lit(0_i64),
                _ if !counts(call, *merge) => lit(ScalarValue::try_from(value.get_type(totals.schema())?)?),
                Merge::Count | Merge::DistinctCount | Merge::Sum(_) if sign == REMOVED => -value.clone(),
                _ => value.clone(),
            };
        }
        numbered(totals, values.into_iter().chain([lit(sign)]))
    }

    /// Each group's new totals, whether it still has rows, and whether it must be computed again.
    fn merged(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let own = columns(&rows);
        let (value, sign) = (|at: usize| own[self.keys + at].clone(), &own[own.len() - 1]);
        let (mut calls, mut totals, mut is_stale) = (Vec::new(), Vec::new(), lit(false));
        let mut merge = |call: Expr| {
            let name = format!("merged_{}", calls.len());
            calls.push(call.alias(&name));
            ident(name)
        };
        for (at, (call, kind)) in self.calls.iter().enumerate() {
            let same = call.func.call(vec![value(at)]);
            totals.push(match *kind {
                Merge::Count | Merge::DistinctCount => merge(sum(value(at))),
                Merge::Sum(terms) | Merge::FloatSum(terms) => {
                    if matches!(kind, Merge::FloatSum(_)) {
                        is_stale = is_stale.or(merge(min(value(terms))).lt(lit(0_i64)));
                    }
                    when(merge(sum(value(terms))).gt(lit(0_i64)), merge(same)).end()?
                }
                Merge::Extreme => {
                    let mut among = |rows: Expr| same.clone().filter(rows).build().map(&mut merge);
                    let best = among(sign.clone().not_eq(lit(REMOVED)))?;
                    let [added, removed] = [ADDED, REMOVED].map(|own| among(sign.clone().eq(lit(own))));
                    let is_replaced = binary_expr(added?, Operator::IsNotDistinctFrom, best.clone());
                    is_stale = is_stale.or(removed?.eq(best.clone()).is_true().and(!is_replaced));
                    best
                }
            });
        }
        let keys = own[..self.keys].to_vec();
        let is_left = totals[self.rows].clone().gt(lit(0_i64)).or(self.is_grand_total(&keys));
        let groups = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), keys.clone(), calls)?);
        numbered(groups, keys.into_iter().chain(totals).chain([is_left, is_stale]))
    }

    /// Whether a group is by no key, and so has a row even when its input has none.
    fn is_grand_total(&self, keys: &[Expr]) -> Expr {
        match (&self.groups.group_expr[..], keys.last()) {
            ([Expr::GroupingSet(GroupingSet::GroupingSets(_))], Some(left_out)) => {
                let all = lit((1_i64 << (keys.len() - 1)) - 1);
                (cast(left_out.clone(), DataType::Int64) & all.clone()).eq(all)
            }
            _ => lit(keys.is_empty()),
        }
    }
}

/// Where a list has a call. It is added under this name if need be.
fn place_of(calls: &mut Vec<Expr>, call: Expr, name: String) -> usize {
    calls.iter().position(|own| own.clone().unalias_nested().data == call).unwrap_or_else(|| {
        calls.push(call.alias(name));
        calls.len() - 1
    })
}

impl Propagation<'_> {
    /// The rows with NULL for each column that none of the expressions reads, so that it is not read.
    fn reading_only(&self, rows: LogicalPlan, exprs: &[&Expr]) -> Result<LogicalPlan> {
        let (like, mut used) = (rows.schema().clone(), HashSet::new());
        for expr in exprs {
            expr_to_columns(expr, &mut used)?;
        }
        let values = like.iter().map(|own| match used.contains(&own.into()) {
            true => Ok(own.into()),
            false => ScalarValue::try_from(own.1.data_type()).map(lit),
        });
        let blanked = numbered(rows, values.collect::<Result<Vec<_>, _>>()?)?;
        shaped(drop_unused_columns(blanked, &self.session.state)?, &like)
    }

    /// How the stored totals must change. `node` computes them, and `stored` reads them.
    pub(super) async fn merge_totals(&mut self, node: &Node, totals: &Totals, stored: &Node) -> Outcome<Edit> {
        let input = &node.inputs[0];
        let change = self.change(input).await?;
        // The exact change would read all the rows of these groups too.
        if let Some(keys) = carried(node, 0, &change)? {
            return Ok(Change::Touched(keys).into());
        }
        let change = self.exact(input, change).await?;
        let mut change = self.net(change).await?;
        let is_distinct = |(_, merge): &&(AggregateFunction, Merge)| *merge == Merge::DistinctCount;
        let counted =
            totals.calls.iter().filter(is_distinct).map(|(call, _)| &call.params.args[0]).unique().collect_vec();
        if !counted.is_empty() {
            change = self.hold_all(change).await?;
        }
        let mut differences = Vec::new();
        for (rows, sign) in [(&change.old, REMOVED), (&change.new, ADDED)] {
            let rows = then(rows, |rows| totals.difference(rows, sign, |_, merge| merge != Merge::DistinctCount))?;
            differences.push(rows.map(Part::paid));
        }
        for value in counted {
            let parts = [value.clone()].into_iter().chain(node.definitions(0).into_iter().flatten());
            let parts = parts.map(|part| (part.clone(), part)).collect_vec();
            let Some(keys) = self.keys(&change.parts(), &parts, 1).await? else { continue };
            let rows = self.lookup(input, &keys, Ask::BOTH).await?;
            let used =
                totals.groups.group_expr.iter().chain(
                    totals.calls.iter().filter(is_distinct).filter_map(|(call, _)| call.params.filter.as_deref()),
                );
            let kept = then(&rows.kept, |rows| self.reading_only(rows, &used.chain([value]).collect_vec()))?;
            let rows = Rows { kept: self.hold(kept).await?, ..rows };
            let counts =
                |call: &AggregateFunction, merge| merge == Merge::DistinctCount && call.params.args[0] == *value;
            for (era, sign) in [(Era::Old, REMOVED), (Era::New, ADDED)] {
                differences
                    .push(then(&rows.in_era(era, input.plan.schema())?, |rows| totals.difference(rows, sign, counts))?);
            }
        }
        let Some(like) = differences.iter().flatten().next().map(|first| first.plan.schema().clone()) else {
            return Ok(Edit::default());
        };
        let narrow = |plan| Ok(drop_unused_columns(plan, &self.session.state)?);
        let differences = then(&Part::all(&differences, &like)?, narrow)?;
        let differences = self.hold(differences).await?;

        let keys = (0..totals.keys).map(|at| ident(place_name(at))).zip(columns(&node.plan)).collect_vec();
        let Some(groups) = self.keys(&[&differences], &keys, 0).await? else { return Ok(Edit::default()) };
        let old = self.lookup(stored, &groups, Ask::NEW).await?.kept;
        let old = self.hold(old).await?;
        let signed = then(&old, |rows| numbered(rows.clone(), columns(&rows).into_iter().chain([lit(STORED)])))?;
        let merged = then(&Part::all([&signed, &differences], &like)?, |rows| totals.merged(rows))?;
        let merged = self.hold(merged).await?;
        let [is_left, is_stale] = [0, 1].map(|at| ident(place_name(totals.keys + totals.calls.len() + at)));
        let stale = self.keys(&[&then(&merged, |rows| filtered(rows, is_stale))?], &keys, 0).await?;
        let new = then(&merged, |rows| shaped(filtered(rows, is_left)?, node.plan.schema()))?;
        let shared = node.carried(0);
        // Groups can be computed again only by the keys that every grouping set has.
        let stale =
            stale.map(|keys| keys.moved(|_, part| shared.iter().any(|(_, own)| own == part).then(|| part.clone())));
        Ok(Edit { exact: Rows::change(old, new), stale: stale.transpose()? })
    }
}
