//! The cheapest order of a run of inner joins, found by trying every way to split every set of its inputs in two.
//! In a longer run, the pair of parts that is cheapest to join is joined, again and again.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan};
use itertools::Itertools;

use super::estimate::{Domain, Estimate, estimate, matching};
use super::{FEW_ROWS, under_picks, with_columns_of};

/// The full search takes 3^n steps.
const MAX_SEARCHED: usize = 10;
const MAX_INPUTS: usize = 30;

/// Some of a run's inputs, with a bit for each.
type Set = usize;

/// Inner joins that follow one another.
#[derive(Default)]
struct Run {
    inputs: Vec<LogicalPlan>,
    equalities: Vec<(Expr, Expr)>,
    filters: Vec<Expr>,
}

/// One side of an equality.
struct Key {
    expr: Expr,
    reads: Set,
    domain: Domain,
    /// Keys that the equalities make equal, directly or not, have the same number.
    class: usize,
}

#[derive(Clone, Copy)]
struct Best {
    rows: f64,
    cost: f64,
    left: Set,
}

pub fn reorder(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut run = Run::default();
    run.gather(&plan);
    let reordered = (3..=MAX_INPUTS).contains(&run.inputs.len()).then(|| run.cheapest()).flatten();
    match reordered.and_then(|joined| with_columns_of(joined, &plan).ok()) {
        Some(reordered) => Ok(reordered),
        None => Ok(plan.map_children(|input| reorder(input).map(Transformed::yes))?.data),
    }
}

impl Run {
    fn gather(&mut self, plan: &LogicalPlan) {
        match under_picks(plan) {
            LogicalPlan::Join(join)
                if (join.join_type, join.null_equality) == (JoinType::Inner, NullEquality::NullEqualsNothing) =>
            {
                self.gather(&join.left);
                self.gather(&join.right);
                self.equalities.extend(join.on.iter().cloned());
                self.filters.extend(join.filter.iter().flat_map(split_conjunction).cloned());
            }
            _ => self.inputs.push(plan.clone()),
        }
    }

    /// The inputs that an expression reads. `None` if it is random, or two inputs have one of its columns.
    fn reads(&self, expr: &Expr) -> Option<Set> {
        let input = |column| self.inputs.iter().positions(|input| input.schema().has_column(column)).exactly_one().ok();
        let set = expr.column_refs().into_iter().try_fold(0, |set, column| Some(set | 1 << input(column)?));
        set.filter(|&set| set != 0 && !expr.is_volatile())
    }

    /// The run's joins in their cheapest order. `None` keeps the written order: the inputs are small, or nothing
    /// tells whether a join multiplies rows.
    fn cheapest(&self) -> Option<LogicalPlan> {
        let estimates = self.inputs.iter().map(estimate).collect_vec();
        if estimates.iter().all(|input| input.rows < FEW_ROWS) {
            return None;
        }
        let mut keys: Vec<Key> = Vec::new();
        for (class, pair) in self.equalities.iter().enumerate() {
            for expr in [&pair.0, &pair.1] {
                let reads = self.reads(expr).filter(|reads| reads.is_power_of_two())?;
                let at = reads.trailing_zeros() as usize;
                let earlier = keys.iter().find(|key| key.expr == *expr).map(|key| key.class);
                keys.iter_mut().filter(|key| Some(key.class) == earlier).for_each(|key| key.class = class);
                let domain = estimates[at].domain(expr, self.inputs[at].schema());
                keys.push(Key { expr: expr.clone(), reads, domain, class });
            }
        }
        if !keys.iter().tuples().all(|(left, right)| left.domain.is_known() || right.domain.is_known()) {
            return None;
        }
        let filters: Vec<_> = self.filters.iter().map(|test| Some((test, self.reads(test)?))).collect::<Option<_>>()?;
        if filters.iter().any(|(_, reads)| reads.is_power_of_two()) {
            return None;
        }
        let alone = |(at, input): (usize, &Estimate)| (1 << at, Best { rows: input.rows, cost: 0.0, left: 0 });
        let mut best = estimates.iter().enumerate().map(alone).collect();
        if self.inputs.len() <= MAX_SEARCHED {
            search_all(&mut best, &keys)
        } else {
            search_greedily(&mut best, &keys)
        }
        self.build((1 << self.inputs.len()) - 1, &best, &keys, &filters)
    }

    fn build(
        &self,
        set: Set,
        best: &HashMap<Set, Best>,
        keys: &[Key],
        filters: &[(&Expr, Set)],
    ) -> Option<LogicalPlan> {
        if set.is_power_of_two() {
            return reorder(self.inputs[set.trailing_zeros() as usize].clone()).ok();
        }
        let left = best.get(&set)?.left;
        let right = set - left;
        let written = keys.iter().tuples().flat_map(|(a, b)| [(a, b), (b, a)]);
        let mut on = written.filter(|(a, b)| a.reads & left != 0 && b.reads & right != 0).collect_vec();
        let implied = spanning(keys, left, right).filter(|(a, _)| on.iter().all(|(known, _)| known.class != a.class));
        on.extend(implied.collect_vec());
        let on = on.into_iter().map(|(a, b)| (a.expr.clone(), b.expr.clone())).collect();
        let is_due = |reads: Set| reads & !set == 0 && reads & left != 0 && reads & right != 0;
        let filter = conjunction(filters.iter().filter(|(_, reads)| is_due(*reads)).map(|&(test, _)| test.clone()));
        let side = |set| self.build(set, best, keys, filters).map(Arc::new);
        let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNothing);
        let join = Join::try_new(side(left)?, side(right)?, on, filter, kind, JoinConstraint::On, nulls, false);
        join.ok().map(LogicalPlan::Join)
    }
}

/// For each class that has keys in both sets, the one with the fewest values in each.
fn spanning(keys: &[Key], left: Set, right: Set) -> impl Iterator<Item = (&Key, &Key)> {
    (0..keys.len() / 2).filter_map(move |class| {
        let within = |set: Set| {
            let members = keys.iter().filter(|key| key.class == class && key.reads & set != 0);
            members.min_by_key(|key| key.domain.values() as u64)
        };
        within(left).zip(within(right))
    })
}

/// Adds the best way to join each set of the inputs that `best` starts with, where keys connect them.
fn search_all(best: &mut HashMap<Set, Best>, keys: &[Key]) {
    let mut known: Vec<_> = (0..1 << best.len()).map(|set| best.get(&set).copied()).collect();
    for set in (1..known.len()).filter(|set| !set.is_power_of_two()) {
        let parts = std::iter::successors(Some((set - 1) & set), |part| Some((part.checked_sub(1)?) & set));
        let splits = parts.filter(|&left| left != 0 && left < set - left);
        let ways = splits.filter_map(|left| joined((left, known[left]?), (set - left, known[set - left]?), keys));
        known[set] = ways.min_by(|a, b| a.cost.total_cmp(&b.cost));
        best.extend(known[set].map(|way| (set, way)));
    }
}

fn search_greedily(best: &mut HashMap<Set, Best>, keys: &[Key]) {
    let mut parts = best.iter().map(|(set, alone)| (*set, *alone)).sorted_by_key(|(set, _)| *set).collect_vec();
    loop {
        // The join that leaves the smallest share of its larger input's rows goes first.
        let ways = parts.iter().array_combinations().filter_map(|[a, b]| {
            joined(*a, *b, keys).map(|way| (way.rows / a.1.rows.max(b.1.rows).max(1.0), a.0 | b.0, way))
        });
        let Some((_, set, way)) = ways.min_by(|a, b| a.0.total_cmp(&b.0).then(a.2.rows.total_cmp(&b.2.rows))) else {
            return;
        };
        parts.retain(|(part, _)| part & set == 0);
        parts.push((set, way));
        best.insert(set, way);
    }
}

fn joined((left, a): (Set, Best), (right, b): (Set, Best), keys: &[Key]) -> Option<Best> {
    let on = spanning(keys, left, right)
        .map(|(own, other)| (own.domain.among(a.rows), other.domain.among(b.rows)))
        .collect_vec();
    let rows = (a.rows * b.rows * matching(&on)).max(1.0);
    // A row costs about three times as much to hash, or to emit, as to look up.
    let cost = a.cost + b.cost + 3.0 * (a.rows.min(b.rows) + rows) + a.rows.max(b.rows);
    (!on.is_empty()).then_some(Best { rows, cost, left })
}
