//! Folds constants, and puts tests in the form that pruning and joins look for.
//!
//! Every rewrite holds for NULL as well. None asks whether a column can be NULL, which a schema does not always know.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{Exists, InList, InSubquery, ScalarFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::{conjunction, disjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::comparisons;
use crate::dialect::evaluate_constant;

/// These functions of DataFusion's have no evaluation of their own. They are only ever rewritten.
const REWRITTEN: [&str; 6] = ["coalesce", "nvl", "nvl2", "now", "current_date", "current_time"];

pub(super) fn simplify_node(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let columns = match (&plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() => {
            Arc::new(DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?)
        }
        (_, [input]) => input.schema().clone(),
        (LogicalPlan::Join(_), inputs) => Arc::new(merge_schema(inputs)),
        _ => Arc::new(DFSchema::empty()),
    };
    let context = SimplifyContext::builder()
        .with_schema(columns)
        .with_config_options(config.options())
        .with_query_execution_start_time(config.query_execution_start_time())
        .build();
    let names = NamePreserver::new(&plan);
    let named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(simplify(expr, &context)?.update_data(|expr| name.restore(expr)))
    };
    plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(named),
        _ => named(expr),
    })
}

/// For an expression that is not from an analysed plan, and so may lack the casts that its functions need.
pub fn simplify_untyped(expr: Expr, context: &SimplifyContext) -> Result<Expr> {
    let typed = ExprSimplifier::new(context.clone()).coerce(expr, context.schema())?;
    Ok(simplify(typed, context)?.data)
}

fn simplify(expr: Expr, context: &SimplifyContext) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| match (evaluate(&part, context), part) {
        (Some(value), _) => Ok(Transformed::yes(lit(value))),
        (None, part) => match rewrite(&part, context)? {
            Some(simpler) => Ok(Transformed::yes(simplify(simpler, context)?.data)),
            None => Ok(Transformed::no(part)),
        },
    })
}

/// The value of an operation on literals.
fn evaluate(expr: &Expr, context: &SimplifyContext) -> Option<ScalarValue> {
    let is_operation = match expr {
        Expr::ScalarFunction(_) => !expr.is_volatile_node(),
        Expr::BinaryExpr(_) | Expr::Like(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => true,
        Expr::Cast(_) | Expr::TryCast(_) | Expr::Not(_) | Expr::Negative(_) => true,
        Expr::IsNull(_) | Expr::IsTrue(_) | Expr::IsFalse(_) | Expr::IsUnknown(_) => true,
        Expr::IsNotNull(_) | Expr::IsNotTrue(_) | Expr::IsNotFalse(_) | Expr::IsNotUnknown(_) => true,
        _ => false,
    };
    let until_variable = |operand: &Expr| {
        Ok(if operand.as_literal().is_some() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    if !is_operation || expr.apply_children(until_variable).ok()? == TreeNodeRecursion::Stop {
        return None;
    }
    let mut settings = ExecutionProps::new();
    settings.config_options = Some(context.config_options().clone());
    evaluate_constant(expr, &settings)
}

/// One step, for an expression whose operands are simple already.
fn rewrite(expr: &Expr, context: &SimplifyContext) -> Result<Option<Expr>> {
    let null = || ScalarValue::try_new_null(&context.get_data_type(expr)?).map(lit);
    Ok(match expr {
        Expr::BinaryExpr(pair) if pair.op.returns_null_on_null() && (is_null(&pair.left) || is_null(&pair.right)) => {
            Some(null()?)
        }
        Expr::BinaryExpr(pair @ BinaryExpr { op: Operator::And | Operator::Or, .. }) => logic(pair),
        Expr::BinaryExpr(pair) => comparisons::rewrite(pair, context)?,
        Expr::Not(test) => negated(test),
        Expr::InList(test) => comparisons::rewrite_list(test, context)?,
        Expr::Between(test) if !test.expr.is_volatile() => {
            let within = test.expr.clone().gt_eq(*test.low.clone()).and(test.expr.clone().lt_eq(*test.high.clone()));
            Some(if test.negated { !within } else { within })
        }
        Expr::Case(case @ Case { expr: None, .. }) if case.when_then_expr.iter().any(|(test, _)| is_known(test)) => {
            Some(open_branches(case).map_or_else(null, Ok)?)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) if REWRITTEN.contains(&func.name()) => {
            match func.simplify(args.clone(), context)? {
                ExprSimplifyResult::Simplified(simpler) => Some(simpler),
                ExprSimplifyResult::Original(_) => None,
            }
        }
        _ => None,
    })
}

fn is_null(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(ScalarValue::is_null)
}

fn is_known(test: &Expr) -> bool {
    test.as_literal().is_some_and(|value| matches!(value.data_type(), DataType::Boolean | DataType::Null))
}

pub(super) fn truth(test: &Expr) -> Option<bool> {
    match test.as_literal()? {
        ScalarValue::Boolean(value) => *value,
        _ => None,
    }
}

/// A `case` without the branches that no row can take. `None` if it is always NULL.
fn open_branches(case: &Case) -> Option<Expr> {
    let taken = case.when_then_expr.iter().position(|(test, _)| truth(test) == Some(true));
    let otherwise = taken.map_or(case.else_expr.clone(), |at| Some(case.when_then_expr[at].1.clone()));
    let before = case.when_then_expr.iter().take(taken.unwrap_or(usize::MAX));
    match before.filter(|(test, _)| !is_known(test)).cloned().collect::<Vec<_>>() {
        branches if branches.is_empty() => otherwise.map(|value| *value),
        branches => Some(Expr::Case(Case::new(None, branches, otherwise))),
    }
}

fn logic(BinaryExpr { left, op, right }: &BinaryExpr) -> Option<Expr> {
    let decisive = *op == Operator::Or;
    match (truth(left), truth(right)) {
        (Some(value), _) | (_, Some(value)) if value == decisive => Some(lit(decisive)),
        (Some(_), _) => Some(*right.clone()),
        (_, Some(_)) => Some(*left.clone()),
        _ if decisive => factored(left, right),
        _ => None,
    }
}

/// `(a and b) or (a and c)` as `a and (b or c)`, so that `a` can be a join's key.
fn factored(left: &Expr, right: &Expr) -> Option<Expr> {
    let sides = [left, right].map(split_conjunction);
    let shared: Vec<_> = sides[0].iter().filter(|test| sides[1].contains(test) && !test.is_volatile()).collect();
    let common = conjunction(shared.iter().map(|test| (**test).clone()))?;
    let rests = sides.iter().map(|side| conjunction(side.iter().filter(|t| !shared.contains(t)).map(|t| (*t).clone())));
    Some(match rests.collect::<Option<Vec<_>>>().and_then(disjunction) {
        Some(either) => common.and(either),
        None => common,
    })
}

/// The opposite of a test, with the `not` moved inwards.
fn negated(test: &Expr) -> Option<Expr> {
    let not = |side: &Expr| Expr::Not(Box::new(side.clone()));
    Some(match test {
        Expr::Not(inner) => *inner.clone(),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => not(left).or(not(right)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => not(left).and(not(right)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => binary_expr(*left.clone(), op.negate()?, *right.clone()),
        Expr::IsNull(value) => Expr::IsNotNull(value.clone()),
        Expr::IsNotNull(value) => Expr::IsNull(value.clone()),
        Expr::InList(test) => Expr::InList(InList { negated: !test.negated, ..test.clone() }),
        Expr::Exists(test) => Expr::Exists(Exists { negated: !test.negated, ..test.clone() }),
        Expr::InSubquery(test) => Expr::InSubquery(InSubquery { negated: !test.negated, ..test.clone() }),
        _ => return None,
    })
}
