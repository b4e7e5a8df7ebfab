//! Expressions that know their types. Every conversion is written out as the dialect makes it, so DataFusion's own
//! coercion finds nothing left to decide.

pub(super) mod arithmetic;
mod cast;
pub(super) mod compare;
pub(super) mod declared;
mod nested;
pub(super) mod time;
pub(super) mod unify;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Cast, Expr, Operator, ReturnFieldArgs, ScalarUDF, binary_expr};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::kernels::{self, Kernel};
use super::refusal::rejected;
use super::types::{self, JSON, TEXT, describe};
use crate::{Error, Result};
use incx_storage::time::Kind;

/// An expression, and the type of its values.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
}

impl Typed {
    pub(super) fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type }
    }

    pub(super) fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub(super) fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let data_type = value.data_type();
        Self::new(Expr::Literal(value, None), data_type)
    }

    pub(super) fn text(text: &str) -> Self {
        Self::literal(ScalarValue::new_utf8view(text))
    }

    pub(super) fn null() -> Self {
        Self::literal(ScalarValue::Null)
    }

    pub(super) fn kernel(kernel: impl Kernel, args: impl IntoIterator<Item = Self>, returns: DataType) -> Self {
        let args = args.into_iter().map(|arg| arg.expr).collect();
        Self::new(kernels::udf(kernel, returns.clone()).call(args), returns)
    }

    /// A call of one of DataFusion's own functions.
    pub(super) fn builtin(function: Arc<ScalarUDF>, args: Vec<Self>) -> Result<Self> {
        let fields = args.iter().map(|arg| Arc::new(Field::new("", arg.data_type.clone(), true))).collect_vec();
        let arg_fields = &fields_with_udf(&fields, function.as_ref()).map_err(|_| mismatch(function.name(), &args))?;
        let scalar_arguments = &args.iter().map(|arg| arg.expr.as_literal()).collect_vec();
        let returns = function.return_field_from_args(ReturnFieldArgs { arg_fields, scalar_arguments });
        let returns = returns.map_err(rejected)?.data_type().clone();
        // DataFusion's long text has the type that stands for JSON here.
        let is_text = returns == JSON && args.iter().all(|arg| arg.data_type != JSON && arg.item_type() != JSON);
        let is_own = args.iter().any(|arg| arg.data_type == returns || arg.item_type() == returns);
        let value = Self::new(function.call(args.into_iter().map(|arg| arg.expr).collect()), returns);
        Ok(if is_text {
            value.plain_cast(&TEXT)
        } else if is_own {
            value.settled()
        } else {
            value.canonical()
        })
    }

    pub(super) fn canonical(self) -> Self {
        let to = types::canonical(&self.data_type);
        self.plain_cast(&to)
    }

    /// Arrow's cast, for where it agrees with the dialects. Between times it is ours, in the session's zone.
    pub(super) fn plain_cast(self, to: &DataType) -> Self {
        match Kind::of(&self.data_type).zip(Kind::of(to)) {
            _ if self.data_type == *to => self,
            Some(kinds) => self.cast_time(kinds, to),
            None => self.arrow_cast(to),
        }
    }

    /// Arrow's cast even between times, for DataFusion's own functions, whose nanoseconds are a plain count.
    pub(super) fn arrow_cast(self, to: &DataType) -> Self {
        match self.expr.as_literal().and_then(|value| value.cast_to(to).ok()) {
            Some(value) => Self::literal(value),
            None => Self::new(Expr::Cast(Cast::new(Box::new(self.expr), to.clone())), to.clone()),
        }
    }

    /// DataFusion's own operator.
    pub(super) fn operate(self, operator: Operator, right: Self, returns: DataType) -> Self {
        Self::new(binary_expr(self.expr, operator, right.expr), returns)
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        self.expr.as_literal().filter(|_| self.data_type != JSON)?.try_as_str()?
    }

    pub(super) fn as_integer(&self) -> Option<i64> {
        match self.expr.as_literal()? {
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => *value,
            _ => None,
        }
    }
}

/// Joins terms with an associative operator. Long chains are split in halves, which keeps them shallow.
pub(super) fn chain(mut terms: Vec<Typed>, operator: Operator) -> Typed {
    if terms.len() > 32 {
        let later = terms.split_off(terms.len() / 2);
        terms = vec![chain(terms, operator), chain(later, operator)];
    }
    let joined = terms.into_iter().reduce(|left, right| {
        let returns = right.data_type.clone();
        left.operate(operator, right, returns)
    });
    joined.unwrap_or_else(Typed::null)
}

pub(super) fn mismatch<'a>(name: &str, args: impl IntoIterator<Item = &'a Typed>) -> Error {
    let types = args.into_iter().map(|arg| describe(&arg.data_type)).join(" and ");
    Error::query(format!("`{name}` does not take {types}")).with_hint("cast a value to the type that you mean")
}
