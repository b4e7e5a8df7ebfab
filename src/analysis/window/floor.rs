//! A floor is a lower bound in a filter. An incremental model's window is one, once its watermark has a value.

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use xxhash_rust::xxh3::xxh3_128;

use incx_storage::format::{Bound, Condition};
use incx_storage::time::{date_times, is_date_or_timestamp};

/// `value > limit`, or `>=` when inclusive.
#[derive(Clone, Debug)]
pub struct Floor {
    pub value: Expr,
    pub limit: ScalarValue,
    pub is_inclusive: bool,
}

impl Floor {
    /// The floor that a condition sets with a literal.
    pub fn of(condition: &Expr) -> Option<Self> {
        Self::evaluating(condition, |limit| limit.as_literal().cloned())
    }

    /// The floor that a condition sets, if `constant` can give the value of its lower side.
    pub(super) fn evaluating(condition: &Expr, constant: impl Fn(&Expr) -> Option<ScalarValue>) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let (value, limit) = match op {
            Operator::Gt | Operator::GtEq => (left, right),
            Operator::Lt | Operator::LtEq => (right, left),
            _ => return None,
        };
        let limit = constant(limit).filter(|limit| !limit.is_null())?;
        Some(Self { value: Expr::clone(value), limit, is_inclusive: matches!(op, Operator::GtEq | Operator::LtEq) })
    }

    pub fn passes(&self) -> Expr {
        let (value, limit) = (self.value.clone(), lit(self.limit.clone()));
        if self.is_inclusive { value.gt_eq(limit) } else { value.gt(limit) }
    }

    pub fn fails(&self) -> Expr {
        let (value, limit) = (self.value.clone(), lit(self.limit.clone()));
        if self.is_inclusive { value.lt(limit) } else { value.lt_eq(limit) }
    }

    /// The floor as a commit records it for notices. `None` for a limit that a commit cannot hold, such as a float.
    pub fn recorded(&self) -> Option<Condition> {
        self.under(self.expression())
    }

    /// The floor as a commit records it, with `expression` as the hash that stands for its value.
    pub(in crate::analysis) fn under(&self, expression: String) -> Option<Condition> {
        let bound = Bound::from_array(&self.limit.to_array().ok()?).pop()?;
        let bound = bound.filter(|bound| !matches!(bound, Bound::Float(_)))?;
        Some(Condition::From { expression, bound, inclusive: self.is_inclusive })
    }

    /// A recorded floor, if it is on the same value as this one.
    pub fn sibling(&self, recorded: &Condition) -> Option<Self> {
        let Condition::From { expression, bound, inclusive } = recorded else { return None };
        let limit = Bound::to_array(&[Some(bound)], &self.limit.data_type()).ok();
        let limit = ScalarValue::try_from_array(&limit.filter(|_| *expression == self.expression())?, 0).ok()?;
        Some(Self { value: self.value.clone(), limit, is_inclusive: *inclusive })
    }

    fn expression(&self) -> String {
        label(&(&self.value, self.limit.data_type()))
    }
}

/// A hash of how a value prints, which outlives an upgrade. Only notices may rest on one, since two values can print alike.
pub fn label(value: &dyn std::fmt::Debug) -> String {
    format!("{:032x}", xxh3_128(format!("{value:?}").as_bytes()))
}

/// A date or a timestamp as an instant. One without a zone is taken to be in UTC.
pub fn instant(value: &ScalarValue) -> Option<DateTime<Utc>> {
    let value = value.to_array().ok().filter(|value| is_date_or_timestamp(value.data_type()))?;
    date_times(&value).ok()?.pop()?
}
