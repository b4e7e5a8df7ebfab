//! Joins, and the columns that they leave in scope.

use std::sync::Arc;

use datafusion::functions::core;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, Ident, Join, JoinConstraint, JoinOperator, ObjectName, TableFactor, TableWithJoins,
};
use itertools::Itertools;

use super::Binder;
use super::from::{Qualifiers, Source};
use super::lateral::has_subquery;
use super::nodes::build;
use super::rows::forbid_aggregates;
use super::scope::{Input, Scope, find_input, same_name, unknown_column};
use crate::dialect::limits::{MAX_DEPTH, too_deep};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::compare;
use crate::dialect::meaning::unify::unify_results;
use crate::dialect::refusal::{excerpt, locate, refuse_if, unsupported};
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// How a join pairs rows.
#[derive(Clone, Copy)]
struct Pairing<'a> {
    kind: JoinType,
    constraint: &'a JoinConstraint,
    asof: Option<Asof<'a>>,
}

/// Where an `asof` join has its inequality.
#[derive(Clone, Copy)]
enum Asof<'a> {
    /// Among the terms of `on`, or as the last column of `using`.
    InConstraint,
    Matching(&'a ast::Expr),
}

impl Binder<'_> {
    pub(super) fn source(&self, from: &[TableWithJoins], outer: Option<&Scope>) -> Result<Source> {
        if let Some(sample) = self.sampled(from, outer)? {
            return Ok(sample);
        }
        let Some((first, others)) = from.split_first() else {
            return Source::one_row();
        };
        if from.iter().map(|item| 1 + item.joins.len()).sum::<usize>() > MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH, "joins"));
        }
        let taken = &mut Qualifiers::around(outer);
        others.iter().try_fold(self.joins(first, taken, outer)?, |left, item| {
            let cross = Pairing { kind: JoinType::Inner, constraint: &JoinConstraint::None, asof: None };
            let mut factors = std::iter::once(&item.relation).chain(item.joins.iter().map(|join| &join.relation));
            if !item.joins.is_empty() && !factors.any(|factor| self.is_lateral(factor)) {
                return self.join(left, (self.joins(item, taken, outer)?, None), cross, outer);
            }
            // The item may read those before the comma, so it is joined to them one table at a time.
            let keeps_right = |join| {
                pairing(join, self.dialect).is_ok_and(|how| matches!(how.kind, JoinType::Right | JoinType::Full))
            };
            refuse_if(item.joins.iter().any(keeps_right), "a right or full join with a lateral item after a comma")?;
            let left = self.join_table(left, &item.relation, cross, taken, outer)?;
            self.join_all(left, &item.joins, taken, outer)
        })
    }

    fn is_always_true(&self, condition: &ast::Expr) -> bool {
        let known = self.condition(condition, &Scope::default()).and_then(|test| self.constant(Typed::boolean(test)));
        known.is_ok_and(|known| known == lit(true))
    }

    fn is_lateral(&self, factor: &TableFactor) -> bool {
        matches!(factor, TableFactor::Derived { lateral: true, .. }) || self.expansion(factor).is_some()
    }

    pub(super) fn joins(&self, item: &TableWithJoins, taken: &mut Qualifiers, outer: Option<&Scope>) -> Result<Source> {
        self.join_all(self.table(&item.relation, taken, outer)?, &item.joins, taken, outer)
    }

    fn join_all(&self, left: Source, joins: &[Join], taken: &mut Qualifiers, outer: Option<&Scope>) -> Result<Source> {
        joins.iter().try_fold(left, |left, join| {
            let how = pairing(join, self.dialect).map_err(|error| locate(error, &join.relation))?;
            self.join_table(left, &join.relation, how, taken, outer)
        })
    }

    fn join_table(
        &self,
        mut left: Source,
        factor: &TableFactor,
        how: Pairing,
        taken: &mut Qualifiers,
        outer: Option<&Scope>,
    ) -> Result<Source> {
        // Any other pairing is left to a join, which can hash.
        let repeats_rows = match (how.kind, how.constraint) {
            _ if how.asof.is_some() => false,
            (JoinType::Inner | JoinType::Left, JoinConstraint::None) => true,
            (JoinType::Left, JoinConstraint::On(condition)) => self.is_always_true(condition),
            (JoinType::Inner, JoinConstraint::On(_)) => true,
            _ => false,
        };
        let reads_row = || has_subquery(factor) || self.table(factor, &mut Qualifiers::around(outer), None).is_err();
        let joined = match self.expansion(factor).filter(|_| repeats_rows) {
            Some(call) if *how.constraint == JoinConstraint::None || reads_row() => {
                // Snowflake drops a row that its table function makes nothing of, even from a left join.
                let drops_rows = self.dialect == Dialect::Snowflake && *how.constraint == JoinConstraint::None;
                self.expand(left, &call, (if drops_rows { JoinType::Inner } else { how.kind }, how.constraint), outer)
            }
            _ => self
                .beside(&mut left, factor, how.kind, taken, outer)
                .and_then(|right| self.join(left, right, how, outer)),
        };
        joined.map_err(|error| locate(error, factor))
    }

    /// Joins two sources. `tie` is the condition that pairs a lateral right side with the left's rows.
    fn join(
        &self,
        left: Source,
        (mut right, tie): (Source, Option<Expr>),
        Pairing { kind, constraint, asof }: Pairing,
        outer: Option<&Scope>,
    ) -> Result<Source> {
        let left_width = left.inputs.len();
        let mut inputs = [left.inputs, right.inputs].concat();
        let shared = match constraint {
            JoinConstraint::Using(names) => {
                let ident = |name: &ObjectName| name.0.last()?.as_ident().cloned();
                names.iter().filter_map(ident).collect_vec()
            }
            JoinConstraint::Natural => common_names(inputs.split_at(left_width))?,
            _ => Vec::new(),
        };
        let mut conditions = Vec::new();
        if let JoinConstraint::On(condition) = constraint {
            conditions.push(self.predicate(condition, &Scope { inputs: &inputs, outer, ..Scope::default() })?);
            forbid_aggregates(&conditions[0], "`on`")?;
        }
        if let Some(Asof::Matching(condition)) = asof {
            conditions.push(self.condition(condition, &Scope { inputs: &inputs, outer, ..Scope::default() })?);
        }
        let mut merged = Vec::new();
        for (at, name) in shared.iter().enumerate() {
            let is_time = matches!(asof, Some(Asof::InConstraint)) && at + 1 == shared.len();
            let (left, right) = inputs.split_at(left_width);
            let (left, right) = (place(left, name)?, left_width + place(right, name)?);
            let pair = [left, right].map(|index| inputs[index].value.clone());
            let op = if is_time { Operator::GtEq } else { Operator::Eq };
            conditions.push(compare(pair[0].clone(), op, pair[1].clone(), self.dialect)?.expr);
            let value = match kind {
                JoinType::Full => Typed::builtin(core::coalesce(), unify_results(pair.to_vec(), self.dialect)?)?,
                _ => pair[usize::from(kind == JoinType::Right)].clone(),
            };
            merged.push((left, Input { table: Arc::new([]), value, ..inputs[left].clone() }));
            [left, right].into_iter().for_each(|index| inputs[index].replaced = true);
        }
        if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
            inputs.truncate(left_width);
        }
        // DuckDB leaves a shared column where the left side had it, and Snowflake moves it to the front.
        if self.dialect == Dialect::DuckDb {
            merged.sort_by_key(|(index, _)| *index);
        }
        for (index, input) in merged.into_iter().rev() {
            inputs.insert(if self.dialect == Dialect::DuckDb { index } else { 0 }, input);
        }
        if asof.is_some() {
            let (plan, is_closest) = self.closest(right.plan, kind, &conditions)?;
            right.plan = plan;
            conditions.push(is_closest);
        }
        conditions.extend(tie);
        let plan = match conditions.into_iter().reduce(Expr::and) {
            None if kind == JoinType::Inner => build(LogicalPlanBuilder::from(left.plan).cross_join(right.plan)),
            condition => self.join_on(left.plan, right.plan, kind, condition.unwrap_or(lit(true))),
        };
        Ok(Source { plan: plan?, inputs })
    }
}

fn pairing(join: &Join, dialect: Dialect) -> Result<Pairing<'_>> {
    let (kind, constraint) = match &join.join_operator {
        JoinOperator::AsOf { match_condition, constraint } => {
            return Ok(Pairing { kind: JoinType::Left, constraint, asof: Some(Asof::Matching(match_condition)) });
        }
        // The parser takes the first word of `positional join` for an alias.
        JoinOperator::Join(JoinConstraint::None) if dialect == Dialect::DuckDb => {
            let refusal = unsupported("a join with neither `on` nor `using`");
            return Err(refusal.with_hint("for every pair, write `cross join`"));
        }
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinType::Inner, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
        JoinOperator::FullOuter(on) => (JoinType::Full, on),
        JoinOperator::Semi(on) => (JoinType::LeftSemi, on),
        JoinOperator::Anti(on) => (JoinType::LeftAnti, on),
        _ => return Err(unsupported(excerpt(join.to_string().trim()))),
    };
    // DuckDB's `asof` is parsed as `global`.
    Ok(Pairing { kind, constraint, asof: (join.global && dialect == Dialect::DuckDb).then_some(Asof::InConstraint) })
}

fn common_names((left, right): (&[Input], &[Input])) -> Result<Vec<Ident>> {
    let in_right = |name: &str| right.iter().any(|input| !input.replaced && same_name(&input.name, name));
    let shared = left.iter().filter(|input| !input.replaced && in_right(&input.name));
    match shared.map(|input| Ident::new(&input.name)).collect_vec() {
        names if names.is_empty() => Err(Error::query("the sides of the natural join have no column name in common")),
        names => Ok(names),
    }
}

fn place(side: &[Input], name: &Ident) -> Result<usize> {
    let found = find_input(side, &[], name)?;
    let place = found.and_then(|found| side.iter().position(|input| std::ptr::eq(input, found)));
    place.ok_or_else(|| unknown_column(name, side.iter().map(|input| input.name.as_str())))
}
