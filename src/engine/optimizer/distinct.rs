//! `count(distinct x)` and its kin as two `group by`s, which can spill. DataFusion holds each group's values in memory.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, Join, JoinConstraint, JoinType, LogicalPlan, Projection, ident};
use itertools::Itertools;

/// For a lone aggregate, grouping twice reads the input no more often, and is the faster way.
pub fn group_twice_if_alone(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Aggregate(written) if written.aggr_expr.len() == 1 => group_twice(plan),
        _ => Ok(Transformed::no(plan)),
    }
}

/// Plain aggregates stay together. Each distinct aggregate reads the input again, and is joined on by the keys.
pub fn group_twice(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(written) = &plan else { return Ok(Transformed::no(plan)) };
    let distinct = written.aggr_expr.iter().map(|expr| match expr.clone().unalias() {
        Expr::AggregateFunction(call) if call.params.distinct && call.params.order_by.is_empty() => Some(call),
        _ => None,
    });
    let distinct = distinct.collect_vec();
    if distinct.iter().all(Option::is_none) || matches!(written.group_expr.first(), Some(Expr::GroupingSet(_))) {
        return Ok(Transformed::no(plan));
    }
    let total = |at: usize| format!("__total_{at}");
    let plain =
        distinct.iter().positions(Option::is_none).map(|at| written.aggr_expr[at].clone().unalias().alias(total(at)));
    let (plain, keys) = (plain.collect_vec(), named(&written.group_expr, "__key"));
    let mut parts = Vec::new();
    if !plain.is_empty() {
        parts.push(LogicalPlan::Aggregate(Aggregate::try_new(written.input.clone(), keys, plain)?));
    }
    for (at, call) in distinct.into_iter().enumerate().filter_map(|(at, call)| Some((at, call?))) {
        let prefix = if parts.is_empty() { "__key".to_owned() } else { format!("__key_of_{at}") };
        parts.push(over_values(written, call, &prefix, &total(at))?);
    }
    let keys_of =
        |part: &LogicalPlan| part.schema().columns().into_iter().take(written.group_expr.len()).map(Expr::Column);
    let first = parts.remove(0);
    let columns = keys_of(&first).chain((0..written.aggr_expr.len()).map(|at| ident(total(at)))).collect_vec();
    let joined = parts.into_iter().try_fold(first, |left, right| {
        let (on, nulls) = (keys_of(&left).zip(keys_of(&right)).collect(), NullEquality::NullEqualsNull);
        Join::try_new(left.into(), right.into(), on, None, JoinType::Inner, JoinConstraint::On, nulls, false)
            .map(LogicalPlan::Join)
    })?;
    let columns = columns
        .into_iter()
        .zip(written.schema.columns())
        .map(|(own, as_written)| own.alias_qualified(as_written.relation, as_written.name));
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(joined))?)))
}

/// The keys, and the aggregate over each group's distinct values.
fn over_values(written: &Aggregate, mut call: AggregateFunction, prefix: &str, name: &str) -> Result<LogicalPlan> {
    let params = &mut call.params;
    let mut keys = named(&written.group_expr, prefix);
    let outer = (0..keys.len()).map(|at| ident(format!("{prefix}_{at}"))).collect();
    let values =
        params.args.iter_mut().chain(params.filter.as_deref_mut()).filter(|value| value.as_literal().is_none());
    for (at, value) in values.enumerate() {
        let name = format!("__value_{at}");
        keys.push(std::mem::replace(value, ident(&name)).alias(name));
    }
    // Constants alone have one distinct value, which takes no memory.
    params.distinct = keys.len() == written.group_expr.len();
    let (rows, keys) = match params.distinct {
        true => (written.input.clone(), keys),
        false => (LogicalPlan::Aggregate(Aggregate::try_new(written.input.clone(), keys, Vec::new())?).into(), outer),
    };
    Aggregate::try_new(rows, keys, vec![Expr::AggregateFunction(call).alias(name)]).map(LogicalPlan::Aggregate)
}

fn named(exprs: &[Expr], prefix: &str) -> Vec<Expr> {
    exprs.iter().enumerate().map(|(at, expr)| expr.clone().unalias().alias(format!("{prefix}_{at}"))).collect()
}
