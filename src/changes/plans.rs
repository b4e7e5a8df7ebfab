//! Small pieces of plans. Columns are followed by position.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{EmptyRelation, Expr, Filter, LogicalPlan, Projection, Union, cast, lit};
use itertools::Itertools;

use crate::Result;
use crate::engine::plans::inline;

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// A node that has one input, with another.
pub fn over(node: &LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let mut input = Some(input);
    Ok(node.clone().map_children(|own| Ok(Transformed::yes(input.take().unwrap_or(own))))?.data)
}

pub fn filtered(input: LogicalPlan, test: Expr) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Filter(Filter::try_new(test, Arc::new(input))?))
}

pub fn no_rows(like: &LogicalPlan) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: like.schema().clone() })
}

pub fn place_name(at: usize) -> String {
    format!("__{at}")
}

/// Values, each named for its place.
pub fn numbered(input: LogicalPlan, values: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let named = values.into_iter().enumerate().map(|(at, value)| value.unalias().alias(place_name(at)));
    Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), Arc::new(input))?))
}

/// The plan's first columns, under the names and in the types of `like`.
pub fn shaped(input: LogicalPlan, like: &DFSchema) -> Result<LogicalPlan> {
    let values = converted(&input, like).into_iter().zip(like.iter()).map(|(value, (table, field))| match &value {
        Expr::Column(own) if own.relation.as_ref() == table && own.name == *field.name() => value,
        _ => value.alias_qualified(table.cloned(), field.name()),
    });
    Ok(LogicalPlan::Projection(Projection::try_new(values.collect(), Arc::new(input))?))
}

/// The plan's first columns, in the types of `like`.
pub fn converted(input: &LogicalPlan, like: &DFSchema) -> Vec<Expr> {
    let pairs = input.schema().iter().zip(like.fields());
    let values = pairs.map(|(own, wanted)| match wanted.data_type() {
        kind if kind == own.1.data_type() => own.into(),
        DataType::Null => lit(ScalarValue::Null),
        kind => cast(own.into(), kind.clone()),
    });
    values.collect()
}

/// The rows of all the plans, of which there is at least one, under the names of `like`.
pub fn all_of(mut plans: Vec<LogicalPlan>, like: &DFSchema) -> Result<LogicalPlan> {
    if plans.len() == 1 {
        let only = plans.remove(0);
        return if only.schema().columns() == like.columns() { Ok(only) } else { shaped(only, like) };
    }
    let sides = plans.into_iter().map(|plan| {
        let values = converted(&plan, like);
        numbered(plan, values).map(Arc::new)
    });
    shaped(LogicalPlan::Union(Union::try_new_with_loose_types(sides.try_collect()?)?), like)
}

/// An expression over a node as one over its input, given those of the node's first columns that have a definition there.
pub fn lowered(expr: &Expr, node: &DFSchema, definitions: &[Option<Expr>]) -> Option<Expr> {
    let is_defined = |at: usize| definitions.get(at).is_some_and(Option::is_some);
    expr.column_refs()
        .into_iter()
        .all(|column| node.maybe_index_of_column(column).is_some_and(is_defined))
        .then_some(())?;
    let definitions = definitions.iter().cloned().map(Option::unwrap_or_default).collect_vec();
    Some(inline(expr, node, &definitions)?.unalias_nested().data)
}

/// An expression in terms of some values, each given with what stands for it. `None` if it reads anything else.
pub fn raised(expr: &Expr, values: &[(Expr, Expr)]) -> Option<Expr> {
    let mut is_whole = true;
    let raised = expr.clone().transform_down(|part| {
        Ok(match values.iter().find(|(value, _)| *value == part) {
            Some((_, name)) => Transformed::new(name.clone(), true, TreeNodeRecursion::Jump),
            None => {
                is_whole &= !matches!(part, Expr::Column(_));
                Transformed::no(part)
            }
        })
    });
    raised.ok().filter(|_| is_whole).map(|raised| raised.data)
}
