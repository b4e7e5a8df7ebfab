//! Comparisons and patterns.

use arrow::datatypes::DataType;
use datafusion::functions::string;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use datafusion::scalar::ScalarValue;

use super::time::session_zone;
use super::unify::unify;
use super::{Typed, chain};
use crate::dialect::kernels::floats::Doubles;
use crate::dialect::kernels::intervals::Intervals;
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::types::{JSON, TEXT, decimal};
use crate::{Error, Result};
use incx_storage::format::Dialect;
use incx_storage::time::{Kind, has_nanos};

pub(in crate::dialect) fn compare(left: Typed, op: Operator, right: Typed, dialect: Dialect) -> Result<Typed> {
    let (left, mut right) = comparable(left, vec![right], dialect)?;
    Ok(Typed::boolean(binary_expr(left, op, right.remove(0))))
}

/// Brings a value, and those that it is compared with, to one type that Arrow orders as the dialect does.
pub(in crate::dialect) fn comparable(value: Typed, others: Vec<Typed>, dialect: Dialect) -> Result<(Expr, Vec<Expr>)> {
    let mut values: Vec<_> = std::iter::once(value).chain(others).map(Typed::instant).collect();
    // In UTC both kinds of timestamp compare alike, and a column that is left alone prunes best.
    let is_zoned = |value: &Typed| value.time_kind().is_some_and(Kind::is_zoned);
    let is_fixed = |value: &Typed| {
        value.data_type != TEXT && value.data_type != JSON && !(is_zoned(value) && value.expr.any_column_refs())
    };
    if session_zone().is_utc() && values.iter().all(is_fixed) {
        for value in values.iter_mut().filter(|value| is_zoned(value)) {
            *value = value.clone().plain_cast(&Kind::Naive.data_type(has_nanos(&value.data_type)));
        }
    }
    let mut keys: Vec<_> = unify(values, dialect)?.into_iter().map(|value| sort_key(value.ordered(dialect))).collect();
    Ok((keys.remove(0), keys))
}

/// Only literals stay in the list. DataFusion can take a `case` there for a constant.
pub(in crate::dialect) fn in_list(value: Expr, list: Vec<Expr>) -> Expr {
    let (mut items, others): (Vec<_>, Vec<_>) =
        list.into_iter().partition(|item| item.as_literal().is_some_and(|item| !item.is_null()));
    // A long list is searched by bits, and zero has two signs.
    let other_zeros = items.iter().filter_map(|item| match item.as_literal()? {
        zero @ (ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0))) => zero.arithmetic_negate().ok(),
        _ => None,
    });
    items.extend(other_zeros.map(lit).collect::<Vec<_>>());
    let listed = (!items.is_empty()).then(|| value.clone().in_list(items, false));
    let tests = listed.into_iter().chain(others.into_iter().map(|item| value.clone().eq(item)));
    chain(tests.map(Typed::boolean).collect(), Operator::Or).plain_cast(&DataType::Boolean).expr
}

/// Arrow orders intervals field by field, so that a day would be longer than 36 hours. It also puts the NULLs
/// within a list or a struct first, and tells timestamps of one instant apart by their offsets.
pub(in crate::dialect) fn sort_key(value: Typed) -> Expr {
    match value.data_type {
        DataType::Interval(_) => Typed::kernel(Intervals::Nanoseconds, [value], decimal(38, 0)).expr,
        DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => value.key().expr,
        _ => value.instant().expr,
    }
}

/// A key for sorting, where Arrow tells the two zeros apart, as it does not in a comparison.
pub(in crate::dialect) fn peer_key(value: Typed) -> Expr {
    let data_type = value.data_type.clone();
    if !data_type.is_floating() || value.expr.as_literal().is_some() {
        return sort_key(value);
    }
    let double = value.plain_cast(&DataType::Float64);
    Typed::kernel(Doubles::Comparable, [double], DataType::Float64).plain_cast(&data_type).expr
}

/// `like` or `ilike`. Neither dialect has an escape character unless one is given, and Arrow's is always `\`.
pub(in crate::dialect) fn like(
    text: Typed,
    pattern: Typed,
    escape: Option<char>,
    ignore_case: bool,
    dialect: Dialect,
) -> Result<Expr> {
    let pattern = pattern.cast(&TEXT, dialect)?;
    let pattern = match (pattern.as_text(), escape) {
        (Some(written), _) => Typed::text(&with_backslashes(written, escape)?),
        (None, None) => Typed::builtin(string::replace(), vec![pattern, Typed::text("\\"), Typed::text("\\\\")])?,
        (None, Some('\\')) => pattern,
        (None, Some(mark)) => {
            let rewrite = PerRow::nullable(format!("escape {mark}"), move |row| {
                Cell::text_or_fail(with_backslashes(row.text(0)?, escape))
            });
            Typed::kernel(rewrite, [pattern], TEXT)
        }
    };
    let text = Box::new(text.cast(&TEXT, dialect)?.expr);
    Ok(Expr::Like(Like::new(false, text, Box::new(pattern.expr), None, ignore_case)))
}

fn with_backslashes(written: &str, escape: Option<char>) -> Result<String> {
    let mut pattern = String::new();
    let mut chars = written.chars();
    while let Some(mut c) = chars.next() {
        let escaped = Some(c) == escape;
        if escaped {
            c = chars.next().ok_or_else(|| Error::query("the pattern ends with its escape character"))?;
        }
        if c == '\\' || (escaped && matches!(c, '%' | '_')) {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    Ok(pattern)
}
