//! Joins, and the columns that they leave in scope.

use std::sync::Arc;

use datafusion::functions::core;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder, Operator, lit};
use datafusion::sql::sqlparser::ast::{Ident, Join, JoinConstraint, JoinOperator, ObjectName, TableWithJoins};
use itertools::Itertools;

use super::from::{Qualifiers, Source};
use super::rows::forbid_aggregates;
use super::scope::{Input, Scope, find_input, same_name, unknown_column};
use super::{Binder, build};
use crate::format::Dialect;
use crate::sql::dialect::limits::{MAX_DEPTH, too_deep};
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::meaning::compare::compare;
use crate::sql::dialect::meaning::unify::unify;
use crate::sql::dialect::refusal::{excerpt, locate, unsupported};
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn source(&self, from: &[TableWithJoins], outer: Option<&Scope>) -> Result<Source> {
        let Some((first, others)) = from.split_first() else {
            return Ok(Source { plan: build(Ok(LogicalPlanBuilder::empty(true)))?, inputs: Vec::new() });
        };
        if from.iter().map(|item| 1 + item.joins.len()).sum::<usize>() > MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH, "joins"));
        }
        let taken = &mut Qualifiers::around(outer);
        others.iter().try_fold(self.joins(first, taken, outer)?, |left, item| {
            let right = self.joins(item, taken, outer)?;
            self.join(left, right, JoinType::Inner, &JoinConstraint::None, outer)
        })
    }

    pub(super) fn joins(&self, item: &TableWithJoins, taken: &mut Qualifiers, outer: Option<&Scope>) -> Result<Source> {
        item.joins.iter().try_fold(self.table(&item.relation, taken, outer)?, |left, join| {
            let right = self.table(&join.relation, taken, outer)?;
            let joined =
                kind(join, self.dialect).and_then(|(kind, constraint)| self.join(left, right, kind, constraint, outer));
            joined.map_err(|error| locate(error, &join.relation))
        })
    }

    fn join(
        &self,
        left: Source,
        right: Source,
        kind: JoinType,
        constraint: &JoinConstraint,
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
        let mut merged = Vec::new();
        for name in &shared {
            let (left, right) = inputs.split_at(left_width);
            let (left, right) = (place(left, name)?, left_width + place(right, name)?);
            let pair = [left, right].map(|index| inputs[index].value.clone());
            conditions.push(compare(pair[0].clone(), Operator::Eq, pair[1].clone(), self.dialect)?.expr);
            let value = match kind {
                JoinType::Full => Typed::builtin(core::coalesce(), unify(pair.to_vec(), self.dialect)?)?,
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
        let builder = LogicalPlanBuilder::from(left.plan);
        let plan = match conditions.into_iter().reduce(Expr::and) {
            None if kind == JoinType::Inner => builder.cross_join(right.plan),
            condition => builder.join_on(right.plan, kind, [condition.unwrap_or(lit(true))]),
        };
        Ok(Source { plan: build(plan)?, inputs })
    }
}

fn kind(join: &Join, dialect: Dialect) -> Result<(JoinType, &JoinConstraint)> {
    Ok(match &join.join_operator {
        // The parser takes the first word of `positional join` for an alias.
        JoinOperator::Join(JoinConstraint::None) if dialect == Dialect::DuckDb => {
            return Err(
                unsupported("a join with neither `on` nor `using`").with_hint("for every pair, write `cross join`")
            );
        }
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinType::Inner, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
        JoinOperator::FullOuter(on) => (JoinType::Full, on),
        JoinOperator::Semi(on) => (JoinType::LeftSemi, on),
        JoinOperator::Anti(on) => (JoinType::LeftAnti, on),
        _ => return Err(unsupported(excerpt(join.to_string().trim()))),
    })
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
