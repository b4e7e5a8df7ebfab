//! Decides from bounds alone which zones cannot hold a row that passes a filter.
//!
//! A comparison prunes through any expression that keeps its column's order, since such an expression
//! turns the column's bounds into its own. That is how a window on `timestamp::date` reaches the files.

use arrow::array::{Array, ArrayRef, BooleanArray, Datum, Scalar};
use arrow::compute::kernels::cmp;
use arrow::error::ArrowError;
use datafusion::catalog::Session;
use datafusion::common::utils::{normalize_float_zero, normalize_float_zero_scalar};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::formula::local_steps;
use super::{Among, Formula, Zones};
use incx_storage::time::WITH_OFFSET;

/// What a zone must allow. Parts of the filter that bounds cannot judge are left out.
#[derive(Clone, Debug, Default)]
pub struct Pruner {
    pub tests: Vec<Test>,
}

#[derive(Clone, Debug)]
pub enum Test {
    /// The comparison holds between the formula and at least one of the values.
    Compare(Formula, Operator, Vec<ScalarValue>),
    Among(Formula, Among),
    IsNull(Formula),
    IsNotNull(Formula),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Pruner {
    pub fn new(session: &dyn Session, filters: &[Expr], schema: &DFSchema) -> Self {
        let conditions = filters.iter().flat_map(split_conjunction);
        Self { tests: conditions.filter_map(|condition| Test::new(session, condition, schema)).collect() }
    }

    pub(super) fn and_between(mut self, formula: &Formula, low: ScalarValue, high: ScalarValue) -> Self {
        let bounds = [(Operator::GtEq, low), (Operator::LtEq, high)];
        self.tests.extend(bounds.map(|(op, value)| Test::Compare(formula.clone(), op, vec![value])));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// For each of `count` zones, whether it may hold a matching row.
    pub fn may_match(&self, count: usize, zones: &dyn Fn(usize) -> Option<Zones>) -> Vec<bool> {
        combine(&self.tests, true, count, zones)
    }

    /// The columns whose bounds the pruner looks at.
    pub fn columns(&self) -> Vec<usize> {
        self.tests.iter().flat_map(Test::columns).sorted().dedup().collect()
    }
}

impl Test {
    fn new(session: &dyn Session, condition: &Expr, schema: &DFSchema) -> Option<Self> {
        let bounded = |expr: &Expr| local_steps(expr, schema).and_then(|_| Formula::new(session, expr, schema).ok());
        let formula = |expr: &Expr| bounded(expr).filter(|formula| formula.data_type != WITH_OFFSET);
        let exact = |expr: &Expr| bounded(expr).filter(|formula| formula.rises_with.is_some());
        let test = |expr: &Expr| Self::new(session, expr, schema);
        let literal = |expr: &Expr| expr.as_literal().cloned();
        Some(match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                Self::All([test(left), test(right)].into_iter().flatten().collect())
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Self::Any(vec![test(left)?, test(right)?])
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match literal(left) {
                Some(value) => Self::Compare(formula(right)?, op.swap()?, vec![value]),
                None => Self::Compare(formula(left)?, *op, vec![literal(right)?]),
            },
            Expr::InList(list) if !list.negated => {
                Self::Compare(formula(&list.expr)?, Operator::Eq, list.list.iter().map(literal).collect::<Option<_>>()?)
            }
            Expr::ScalarFunction(_) => match Among::of(condition)? {
                (keys, [key]) if keys.values()[0].null_count() == 0 => Self::Among(formula(key)?, keys.clone()),
                (keys, [key]) => Self::Among(exact(key).filter(|key| key.data_type != WITH_OFFSET)?, keys.clone()),
                _ => return None,
            },
            Expr::IsNull(expr) => Self::IsNull(exact(expr)?),
            Expr::IsNotNull(expr) => Self::IsNotNull(exact(expr)?),
            Expr::Column(_) => Self::Compare(formula(condition)?, Operator::Eq, vec![true.into()]),
            Expr::Not(flag) => Self::Compare(formula(flag)?, Operator::Eq, vec![false.into()]),
            _ => return None,
        })
    }

    fn columns(&self) -> Vec<usize> {
        match self {
            Self::Compare(formula, ..) | Self::Among(formula, _) => formula.columns.clone(),
            Self::IsNull(formula) | Self::IsNotNull(formula) => formula.columns.clone(),
            Self::All(tests) | Self::Any(tests) => tests.iter().flat_map(Self::columns).collect(),
        }
    }

    /// `None` when nothing can be ruled out.
    fn may_match(&self, count: usize, of: &dyn Fn(usize) -> Option<Zones>) -> Option<Vec<bool>> {
        Some(match self {
            Self::All(tests) => combine(tests, true, count, of),
            Self::Any(tests) => combine(tests, false, count, of),
            Self::Among(formula, keys) => keys.may_be_in(&formula.zones(of)?)?,
            Self::IsNull(formula) => formula.zones(of).map(|z| (0..count).map(|at| z.may_have_null(at)).collect())?,
            Self::IsNotNull(formula) => {
                formula.zones(of).map(|z| (0..count).map(|at| z.may_have_value(at)).collect())?
            }
            Self::Compare(formula, op, values) => {
                let zones = formula.zones(of)?;
                let mut possible = vec![false; count];
                for value in values {
                    let excluded =
                        exclusions(&zones, *op, &normalize_float_zero_scalar(value.clone()).to_scalar().ok()?)?;
                    for (zone, possible) in possible.iter_mut().enumerate() {
                        let ruled_out = excluded.iter().any(|test| test.is_valid(zone) && test.value(zone));
                        *possible |= !ruled_out && zones.may_have_value(zone);
                    }
                }
                possible
            }
        })
    }
}

/// Arrays that are true where a zone cannot hold anything that passes the comparison with `value`.
fn exclusions(zones: &Zones, op: Operator, value: &Scalar<ArrayRef>) -> Option<Vec<BooleanArray>> {
    type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;
    // These kernels tell the two zeros apart, and a filter does not.
    let (min, max) = (&normalize_float_zero(&zones.min), &normalize_float_zero(&zones.max));
    let tests: &[(Kernel, &ArrayRef)] = match op {
        Operator::Eq => &[(cmp::gt, min), (cmp::lt, max)],
        Operator::Gt => &[(cmp::lt_eq, max)],
        Operator::GtEq => &[(cmp::lt, max)],
        Operator::Lt => &[(cmp::gt_eq, min)],
        Operator::LtEq => &[(cmp::gt, min)],
        _ => return None,
    };
    tests.iter().map(|(compare, bounds)| compare(bounds, value).ok()).collect()
}

fn combine(tests: &[Test], all: bool, count: usize, zones: &dyn Fn(usize) -> Option<Zones>) -> Vec<bool> {
    tests.iter().fold(vec![all; count], |so_far, test| {
        let next = test.may_match(count, zones).unwrap_or_else(|| vec![true; count]);
        so_far.into_iter().zip(next).map(|(a, b)| if all { a && b } else { a || b }).collect()
    })
}
