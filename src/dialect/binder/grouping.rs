//! `group by`, with `rollup`, `cube` and `grouping sets` written out as sets of keys.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Aggregate, Expr, Operator, binary_expr, cast, ident, lit};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};
use itertools::Itertools;

use super::Binder;
use super::arguments::{arguments_of, parts, positional};
use super::rows::{forbid_aggregates, has_aggregate, has_window};
use super::scope::{Scope, find_input};
use crate::dialect::refusal::{locate, refuse_if};
use crate::{Error, Result};

const MAX_SETS: usize = 4096;
/// DataFusion marks the keys that a set leaves out with bits of one integer.
const MAX_KEYS_IN_SETS: usize = 48;

#[derive(Default)]
pub(super) struct Groups {
    pub keys: Vec<Expr>,
    /// Whether the rows are grouped even with no aggregate. `group by ()` asks for that with no key.
    pub is_asked: bool,
    /// Places in `keys`, when the rows are grouped in more ways than one.
    pub sets: Option<Vec<Vec<usize>>>,
}

impl From<Vec<Expr>> for Groups {
    fn from(keys: Vec<Expr>) -> Self {
        Self { is_asked: !keys.is_empty(), keys, sets: None }
    }
}

impl Groups {
    /// The value of `grouping(arguments)`: a bit for each argument, set where the row's set leaves it out.
    pub(super) fn left_out(&self, arguments: &[Expr]) -> Result<Expr> {
        arguments.iter().try_fold(lit(0_i64), |bits, argument| {
            let at = self.keys.iter().position(|key| key == argument);
            let at = at.ok_or_else(|| Error::query("`grouping` takes only the keys of `group by`"))?;
            if self.sets.is_none() {
                return Ok(bits);
            }
            let marks = cast(ident(Aggregate::INTERNAL_GROUPING_ID), DataType::Int64);
            let shifted = binary_expr(marks, Operator::BitwiseShiftRight, lit((self.keys.len() - 1 - at) as i64));
            Ok(bits * lit(2_i64) + (shifted & lit(1_i64)))
        })
    }
}

impl Binder<'_> {
    pub(super) fn groups(&self, group_by: &GroupByExpr, scope: &Scope) -> Result<Groups> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
        refuse_if(!modifiers.is_empty(), "modifiers of `group by`")?;
        let GroupByExpr::Expressions(items, _) = group_by else {
            let exprs = scope.aliases.iter().map(|output| &output.value.expr);
            let has_aggregates = exprs.clone().any(has_aggregate);
            let keys =
                exprs.filter(|e| !has_aggregate(e) && !has_window(e) && (e.any_column_refs() || !has_aggregates));
            return Ok(keys.unique().cloned().collect_vec().into());
        };
        let mut sets = vec![Vec::new()];
        for item in items {
            let choices = written_out(item);
            if choices.len() * sets.len() > MAX_SETS {
                return Err(locate(Error::query(format!("`group by` has over {MAX_SETS} grouping sets")), item));
            }
            let choices =
                choices.into_iter().map(|keys| keys.into_iter().map(|key| self.group_key(key, scope)).collect());
            let choices: Vec<Vec<_>> = choices.collect::<Result<_>>()?;
            sets = itertools::iproduct!(&sets, &choices).map(|(set, more)| [&set[..], more].concat()).collect();
        }
        // DataFusion numbers the keys in the order in which the sets first name them.
        let keys = sets.iter().flatten().unique().cloned().collect_vec();
        if sets.len() == 1 {
            return Ok(Groups { keys, is_asked: !items.is_empty(), sets: None });
        }
        refuse_if(keys.is_empty() || keys.len() > MAX_KEYS_IN_SETS, "grouping sets of no key, or of over 48")?;
        let sets =
            sets.iter().map(|set| set.iter().unique().filter_map(|key| keys.iter().position(|at| at == key)).collect());
        Ok(Groups { sets: Some(sets.collect()), is_asked: true, keys })
    }

    fn group_key(&self, written: &ast::Expr, scope: &Scope) -> Result<Expr> {
        let is_column = matches!(written, ast::Expr::Identifier(name) if matches!(find_input(scope.inputs, &[], name), Ok(Some(_))));
        let key =
            if is_column { self.expr(written, scope)? } else { self.key(written, scope)?.value(scope.aliases) }.expr;
        forbid_aggregates(&key, "`group by`").map_err(|error| locate(error, written))?;
        Ok(key)
    }
}

/// The sets that one item stands for, and one more if there are too many.
fn written_out(item: &ast::Expr) -> Vec<Vec<&ast::Expr>> {
    match item {
        ast::Expr::Rollup(keys) => rollup(keys.iter().map(Vec::as_slice).collect()),
        ast::Expr::Cube(keys) => cube(keys.iter().map(Vec::as_slice).collect()),
        ast::Expr::GroupingSets(sets) => sets.iter().flat_map(|set| inner_sets(set)).take(MAX_SETS + 1).collect(),
        other => vec![parts(other).iter().collect()],
    }
}

/// Within `grouping sets`, the parser takes `rollup` and `cube` for calls.
fn inner_sets(set: &[ast::Expr]) -> Vec<Vec<&ast::Expr>> {
    let keys_of = |function| {
        let args = arguments_of(set.iter().exactly_one().ok()?, function)?;
        Some(args.iter().filter_map(positional).map(parts).collect())
    };
    keys_of("rollup").map(rollup).or_else(|| keys_of("cube").map(cube)).unwrap_or_else(|| vec![set.iter().collect()])
}

fn rollup(keys: Vec<&[ast::Expr]>) -> Vec<Vec<&ast::Expr>> {
    (0..=keys.len()).rev().map(|count| keys[..count].iter().copied().flatten().collect()).collect()
}

fn cube(keys: Vec<&[ast::Expr]>) -> Vec<Vec<&ast::Expr>> {
    keys.into_iter().powerset().take(MAX_SETS + 1).map(|some| some.into_iter().flatten().collect()).collect()
}
