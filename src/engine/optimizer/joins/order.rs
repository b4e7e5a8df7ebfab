//! The cheapest order of a run of inner joins, found by trying every way to split every set of its inputs in two.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan};
use itertools::Itertools;

use super::estimate::{Domain, estimate, matching};
use super::{FEW_ROWS, under_picks, with_columns_of};

/// The search takes 3^n steps.
const MAX_INPUTS: usize = 10;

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
        let mut best: Vec<Option<Best>> = vec![None; 1 << self.inputs.len()];
        for set in 1..best.len() {
            best[set] = match set.is_power_of_two() {
                true => Some(Best { rows: estimates[set.trailing_zeros() as usize].rows, cost: 0.0, left: 0 }),
                false => best_split(set, &best, &keys),
            };
        }
        self.build(best.len() - 1, &best, &keys, &filters)
    }

    fn build(&self, set: Set, best: &[Option<Best>], keys: &[Key], filters: &[(&Expr, Set)]) -> Option<LogicalPlan> {
        if set.is_power_of_two() {
            return reorder(self.inputs[set.trailing_zeros() as usize].clone()).ok();
        }
        let left = best[set]?.left;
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

fn best_split(set: Set, best: &[Option<Best>], keys: &[Key]) -> Option<Best> {
    let parts = std::iter::successors(Some((set - 1) & set), |part| Some((part.checked_sub(1)?) & set));
    let splits = parts.filter(|&left| left != 0 && left < set - left).filter_map(|left| {
        let (a, b) = (best[left]?, best[set - left]?);
        let on = spanning(keys, left, set - left).map(|(a, b)| (a.domain, b.domain)).collect_vec();
        let rows = (a.rows * b.rows * matching(&on)).max(1.0);
        // A row costs about three times as much to hash, or to emit, as to look up.
        let cost = a.cost + b.cost + 3.0 * (a.rows.min(b.rows) + rows) + a.rows.max(b.rows);
        (!on.is_empty()).then_some(Best { rows, cost, left })
    });
    splits.min_by(|a, b| a.cost.total_cmp(&b.cost))
}
