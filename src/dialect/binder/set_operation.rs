//! `union`, `intersect` and `except`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;

use super::instants::{matching_rows, needs_keys};
use super::nodes::{numbered, project, qualify, union_of};
use super::scope::{Scope, matching};
use super::{Binder, Relation, values_of};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::peer_key;
use crate::dialect::meaning::unify::column_type;
use crate::dialect::refusal::rejected;
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn set_operation<'q>(
        &self,
        mut first: &'q SetExpr,
        op: SetOperator,
        quantifier: SetQuantifier,
        last: &'q SetExpr,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let mut bodies = vec![last];
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = first
            && (op, quantifier) == (SetOperator::Union, *set_quantifier)
        {
            bodies.push(right);
            first = left;
        }
        bodies.push(first);
        let relations: Vec<_> = bodies.into_iter().rev().map(|body| self.body(body, outer)).try_collect()?;
        self.combine(relations, op, quantifier)
    }

    /// Only a union takes more than two sides.
    pub(super) fn combine(
        &self,
        relations: Vec<Relation>,
        op: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation> {
        let by_name =
            matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName);
        let keeps_copies = matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName);
        let (names, mut plans) = self.align(relations, by_name)?;
        let plan = match op {
            SetOperator::Union => union_of(plans)?,
            _ => {
                let left = self.comparable_rows(plans.remove(0), keeps_copies)?;
                let right = self.comparable_rows(plans.remove(0), keeps_copies)?;
                let kept = match op {
                    SetOperator::Intersect if needs_keys(&left) => matching_rows(left, right, JoinType::LeftSemi)?,
                    _ if needs_keys(&left) => matching_rows(left, right, JoinType::LeftAnti)?,
                    SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, true).map_err(rejected)?,
                    _ => LogicalPlanBuilder::except(left, right, true).map_err(rejected)?,
                };
                let columns = values_of(&kept).into_iter().map(|value| value.expr);
                project(kept, columns, &names)?
            }
        };
        Ok(Relation { plan: if keeps_copies { plan } else { self.distinct(plan)? }, names })
    }

    /// DataFusion only looks for a row on the other side. Numbering the copies of each row makes it count them.
    fn comparable_rows(&self, mut plan: LogicalPlan, count_copies: bool) -> Result<LogicalPlan> {
        if count_copies {
            let columns = values_of(&plan).into_iter().map(peer_key).collect();
            plan = numbered(plan, columns, Vec::new(), &self.make_up("copy"))?;
        }
        qualify(plan, &self.make_up("side"))
    }

    /// Gives every side the same columns, of the same types.
    fn align(&self, relations: Vec<Relation>, by_name: bool) -> Result<(Vec<String>, Vec<LogicalPlan>)> {
        let mut names = relations[0].names.clone();
        let mut sides = Vec::new();
        for relation in &relations {
            if by_name {
                sides.push(in_named_order(relation, &mut names)?);
            } else if relation.names.len() == names.len() {
                sides.push(relation.values());
            } else {
                let (first, other) = (names.len(), relation.names.len());
                return Err(Error::query(format!("one side has {first} columns, and another has {other}")));
            }
        }
        let mut types = vec![DataType::Null; names.len()];
        for side in &mut sides {
            side.resize(names.len(), Typed::null());
            for ((common, value), name) in types.iter_mut().zip(&*side).zip(&names) {
                *common = column_type(common, &value.data_type, self.dialect)
                    .map_err(|error| error.context(format!("column `{name}`")))?;
            }
        }
        let plans = relations.into_iter().zip(sides).map(|(relation, side)| {
            let cast = side.into_iter().zip(&types).map(|(value, to)| value.cast(to, self.dialect).map(|v| v.expr));
            project(relation.plan, cast.collect::<Result<Vec<_>>>()?, &names)
        });
        let plans = plans.try_collect()?;
        Ok((names, plans))
    }
}

/// A side's columns in the order of `names`, which gains those that it lacks.
fn in_named_order(relation: &Relation, names: &mut Vec<String>) -> Result<Vec<Typed>> {
    if let Some(name) = relation.names.iter().duplicates_by(|name| name.to_lowercase()).next() {
        return Err(Error::query(format!("`by name` needs distinct names, and a side has `{name}` twice")));
    }
    let mut ordered = vec![Typed::null(); names.len()];
    for (name, value) in relation.names.iter().zip(relation.values()) {
        match matching(names.iter().enumerate(), name, |(_, known)| known).first().map(|(index, _)| *index) {
            Some(index) => ordered[index] = value,
            None => {
                names.push(name.clone());
                ordered.push(value);
            }
        }
    }
    Ok(ordered)
}
