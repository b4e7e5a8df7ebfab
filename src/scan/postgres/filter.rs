//! A condition for the server that every row passes which the query's filter passes.
//!
//! No expression is sent, since Postgres may mean something else by it. The pruner is asked which of a column's values
//! it can rule out, and the server gets bounds on the bare column, which an index can use. Text is compared only for
//! equality, since its order depends on a collation, and floats not at all.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array};
use arrow::compute::cast;
use chrono::{DateTime, NaiveDate};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use itertools::Itertools;
use uuid::Uuid;

use super::describe::Description;
use super::types::{Column, literal};
use crate::scan::{Pruner, Test, Zones};
use incx_storage::format::ColumnType;
use incx_storage::time::{INFINITY, MICROS_PER_DAY};

/// A longer list of values is sent as its range.
const MOST_VALUES: usize = 64;
/// Bounds on times are looked for within this many days of 1970, where no function of them overflows.
const DAYS: i128 = 100_000;

pub fn condition(pruner: &Pruner, table: &Description) -> Option<String> {
    of_test(&Test::All(pruner.tests.clone()), table)
}

fn joined(parts: Vec<String>, word: &str) -> Option<String> {
    (!parts.is_empty()).then(|| format!("({})", parts.join(word)))
}

/// `None` lets every row through.
fn of_test(test: &Test, table: &Description) -> Option<String> {
    match test {
        Test::All(tests) => joined(tests.iter().filter_map(|test| of_test(test, table)).collect(), " and "),
        Test::Any(tests) => joined(tests.iter().map(|test| of_test(test, table)).collect::<Option<_>>()?, " or "),
        Test::IsNull(formula) => Some(format!("{} is null", table.columns[formula.rises_with?].sql)),
        Test::IsNotNull(formula) => Some(format!("{} is not null", table.columns[formula.rises_with?].sql)),
        Test::Among(..) => None,
        Test::Compare(formula, operator, values) => {
            let column = &table.columns[formula.bounded_by?.0];
            match column.kind {
                ColumnType::Text | ColumnType::Uuid | ColumnType::Boolean => {
                    formula.plain.filter(|_| *operator == Operator::Eq)?;
                    let values = values.iter().map(|value| constant(value, column, table.is_utf8));
                    Some(format!("{} in {}", column.sql, joined(values.collect::<Option<_>>()?, ", ")?))
                }
                _ if values.len() > MOST_VALUES => range(test.clone(), column),
                _ => {
                    let each =
                        values.iter().map(|value| Test::Compare(formula.clone(), *operator, vec![value.clone()]));
                    joined(each.map(|test| range(test, column)).collect::<Option<_>>()?, " or ")
                }
            }
        }
    }
}

fn constant(value: &ScalarValue, column: &Column, is_utf8: bool) -> Option<String> {
    if let ScalarValue::Boolean(Some(flag)) = value {
        return Some(flag.to_string());
    }
    let text = value.try_as_str()??;
    match column.kind {
        ColumnType::Uuid => Some(literal(&Uuid::parse_str(text).ok()?.to_string())),
        _ => (!text.contains('\0') && (is_utf8 || text.is_ascii())).then(|| literal(text)),
    }
}

/// Leaves out the column's lowest and highest values, as far as the test rules them out.
fn range(test: Test, Column { kind, sql, .. }: &Column) -> Option<String> {
    // In the column's own units: the furthest value of all, and the furthest that is searched.
    let (end, searched): (i128, i128) = match kind {
        ColumnType::Int16 => (i16::MAX.into(), i16::MAX.into()),
        ColumnType::Int32 => (i32::MAX.into(), i32::MAX.into()),
        ColumnType::Int64 => (i64::MAX.into(), i64::MAX.into()),
        ColumnType::Decimal(digits, _) => (10_i128.pow((*digits).into()) - 1, 10_i128.pow((*digits).into()) - 1),
        ColumnType::Date => (i32::MAX.into(), DAYS),
        ColumnType::Timestamp | ColumnType::TimestampTz => (INFINITY.into(), DAYS * i128::from(MICROS_PER_DAY)),
        _ => return None,
    };
    let pruner = Pruner { tests: vec![test] };
    let is_empty = |a: i128, b: i128| {
        let zones = || {
            Some(Zones {
                min: value(a.min(b), kind)?,
                max: value(a.max(b), kind)?,
                nulls: vec![Some(0)],
                rows: vec![1],
            })
        };
        !pruner.may_match(1, &|_| zones())[0]
    };
    let bounds = [(-1, ">", "<"), (1, "<", ">")].into_iter().filter_map(|(side, inwards, outwards)| {
        let (start, outermost) =
            (side * searched, side * end - i128::from(side < 0 && kind.integer_digits().is_some()));
        // Every value from `start` to `out` is ruled out, and `maybe` is the nearest that is not known to be.
        let (mut out, mut maybe) = (is_empty(start, start).then_some(start)?, -start - side);
        while out.abs_diff(maybe) > 1 {
            let middle = out.midpoint(maybe);
            *(if is_empty(start, middle) { &mut out } else { &mut maybe }) = middle;
        }
        let bound = format!("{sql} {inwards} {}", spelt(out, kind)?);
        Some(if is_empty(outermost, start) {
            bound
        } else {
            format!("({bound} or {sql} {outwards} {})", spelt(start, kind)?)
        })
    });
    joined(bounds.collect_vec(), " and ")
}

fn value(units: i128, kind: &ColumnType) -> Option<ArrayRef> {
    match kind {
        ColumnType::Decimal(..) => Some(Arc::new(Decimal128Array::from(vec![units]).with_data_type(kind.arrow()))),
        _ => cast(&Int64Array::from(vec![i64::try_from(units).ok()?]), &kind.arrow()).ok(),
    }
}

fn spelt(units: i128, kind: &ColumnType) -> Option<String> {
    Some(match kind {
        ColumnType::Decimal(_, scale) => format!("{units}e-{scale}"),
        ColumnType::Date => format!("'{}'", NaiveDate::from_epoch_days(units.try_into().ok()?)?),
        // The session is in UTC.
        ColumnType::Timestamp | ColumnType::TimestampTz => {
            format!("'{}'", DateTime::from_timestamp_micros(units.try_into().ok()?)?.naive_utc())
        }
        _ => units.to_string(),
    })
}
