//! Gives each test in or above a join its place: a key, a filter on one input, the join's own filter, or above it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{can_hash, conjunction, find_valid_equijoin_key_pair, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator};
use itertools::Itertools;

use super::push_filters::{filtered, is_movable};
use crate::engine::plans::has_subquery;

/// Returns the join, and those of the tests `above` it that must stay there.
pub fn place(mut join: Join, above: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
    let sides = [join.left.schema().clone(), join.right.schema().clone()];
    let side_for = |test: &Expr, open: [bool; 2]| (0..2).find(|&side| open[side] && reads_only(test, &sides, side));
    let only_output = match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti => Some(0),
        JoinType::RightSemi | JoinType::RightAnti => Some(1),
        _ => None,
    };
    let is_inner = join.join_type == JoinType::Inner;
    // An input takes a test of the output if no NULLs stand in for its rows, and one of the condition if its rows
    // matter only where they match.
    let whole = never_padded(join.join_type);
    let matched: [bool; 2] = join.join_type.on_lr_is_preserved().into();

    let (mut inputs, mut kept) = ([Vec::new(), Vec::new()], Vec::new());
    let mut condition = join.filter.take().map_or_else(Vec::new, split_conjunction_owned);
    for test in above {
        match only_output.or_else(|| side_for(&test, whole)) {
            Some(side) => inputs[side].push(test),
            None if is_inner && !has_subquery(&test) => condition.push(test),
            None => kept.push(test),
        }
    }
    let (condition, fixed): (Vec<_>, Vec<_>) = condition.into_iter().partition(is_movable);
    let condition = take_keys(&mut join, condition.into_iter().unique().collect())?;

    // These tests hold for every pair of rows that match.
    let known = inputs.iter().flatten().chain(&condition).filter(|test| !has_subquery(test)).cloned().collect_vec();
    let mut left_over = Vec::new();
    for test in condition {
        match side_for(&test, matched) {
            Some(side) => inputs[side].push(test),
            None => left_over.push(test),
        }
    }
    for side in 0..2 {
        let implied = kept.iter().filter(|_| whole[side]).chain(left_over.iter().filter(|_| matched[side]));
        inputs[side].extend(implied.filter_map(|test| part_on(test, &sides, side)));
        if matched[side] && !join.null_aware {
            inputs[side].extend(known.iter().filter_map(|test| through_keys(test, &join.on, &sides, side)));
        }
    }
    join.filter = conjunction(left_over.into_iter().chain(fixed));
    for (input, tests) in [&mut join.left, &mut join.right].into_iter().zip(inputs) {
        if !tests.is_empty() {
            *input = Arc::new(filtered(input.as_ref().clone(), tests)?);
        }
    }
    Ok((LogicalPlan::Join(join), kept))
}

fn never_padded(join_type: JoinType) -> [bool; 2] {
    match join_type {
        JoinType::Inner => [true, true],
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => [true, false],
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => [false, true],
        JoinType::Full => [false, false],
    }
}

/// The inputs of a semi join may share a name. A column that could be from either is from neither.
fn reads_only(test: &Expr, sides: &[DFSchemaRef; 2], side: usize) -> bool {
    test.column_refs().into_iter().all(|column| sides[side].has_column(column) && !sides[1 - side].has_column(column))
}

/// The comparison that a join makes of its keys.
pub fn key_operator(join: &Join) -> Operator {
    match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    }
}

/// The two sides of a test of equality, if one is from each input and they can be hashed.
pub fn as_key(test: &Expr, left: &DFSchema, right: &DFSchema) -> Option<(Operator, (Expr, Expr))> {
    let Expr::BinaryExpr(BinaryExpr { left: a, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right: b }) =
        test
    else {
        return None;
    };
    let key = find_valid_equijoin_key_pair(a, b, left, right).ok()??;
    let types = (key.0.get_type(left).ok()?, key.1.get_type(right).ok()?);
    (types.0 == types.1 && can_hash(&types.0) && !has_subquery(test)).then_some((*op, key))
}

/// Makes keys of the tests of equality, and returns the others. All the keys of a join treat NULLs alike.
fn take_keys(join: &mut Join, tests: Vec<Expr>) -> Result<Vec<Expr>> {
    let keys = tests.iter().map(|test| as_key(test, join.left.schema(), join.right.schema())).collect_vec();
    if join.on.is_empty() {
        let operators = keys.iter().flatten().map(|(operator, _)| *operator).collect_vec();
        let matches_nulls = !operators.is_empty() && !operators.contains(&Operator::Eq);
        join.null_equality = if matches_nulls { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
    }
    let mut others = Vec::new();
    for (test, key) in tests.into_iter().zip(keys) {
        match key.filter(|(operator, _)| *operator == key_operator(join)) {
            Some((_, key)) if join.on.contains(&key) => {}
            Some((_, key)) => join.on.push(key),
            None => others.push(test),
        }
    }
    Ok(others)
}

/// What an `or` over both inputs says of one of them.
fn part_on(test: &Expr, sides: &[DFSchemaRef; 2], side: usize) -> Option<Expr> {
    match test {
        _ if reads_only(test, sides, side) => Some(test.clone()).filter(|test| !has_subquery(test)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(part_on(left, sides, side)?.or(part_on(right, sides, side)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            conjunction([left, right].into_iter().filter_map(|part| part_on(part, sides, side)))
        }
        _ => None,
    }
}

/// A test of the other input's keys, as the same test of the keys of `side`.
fn through_keys(test: &Expr, keys: &[(Expr, Expr)], sides: &[DFSchemaRef; 2], side: usize) -> Option<Expr> {
    let keys = keys.iter().map(|(left, right)| if side == 0 { (right, left) } else { (left, right) });
    // Equal floats can differ in the sign of zero, and a key that is computed would be computed twice.
    let is_plain = |own: &Expr| {
        let bare = if let Expr::Cast(cast) = own { &cast.expr } else { own };
        bare.try_as_col().is_some() && own.get_type(&sides[side]).is_ok_and(|kind| !kind.is_floating())
    };
    let keys = keys.filter(|(_, own)| is_plain(own)).collect_vec();
    let moved = test.clone().transform_down(|part| {
        Ok(match keys.iter().find(|(other, _)| **other == part) {
            Some((_, own)) => Transformed::new((*own).clone(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    moved.ok().filter(|moved| moved.transformed && reads_only(&moved.data, sides, side)).map(|moved| moved.data)
}
