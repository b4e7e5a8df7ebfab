//! Functions of an enum's labels.

use arrow::datatypes::DataType::{Int32, Int64};
use datafusion::logical_expr::Operator;

use super::conditional::coalesce;
use super::nested::access::{slice, subscript};
use super::{Binding, Call, DUCKDB};
use crate::Result;
use crate::dialect::declared::{is_enum, labels};
use crate::dialect::meaning::Typed;
use incx_storage::format::Dialect::DuckDb;

pub(super) const BINDINGS: &[Binding] = &[
    (DUCKDB, "enum_range", 1..=1, |call| all_labels(&call)),
    (DUCKDB, "enum_first", 1..=1, |call| subscript(all_labels(&call)?, Typed::literal(1_i64))),
    (DUCKDB, "enum_last", 1..=1, |call| subscript(all_labels(&call)?, Typed::literal(-1_i64))),
    (DUCKDB, "enum_code", 1..=1, |call| code(&call, 0)),
    (DUCKDB, "enum_range_boundary", 2..=2, |call| {
        let bound = |index, unbounded: i64| {
            let place = code(&call, index)?.plain_cast(&Int64).operate(Operator::Plus, Typed::literal(1_i64), Int64);
            coalesce(vec![place, Typed::literal(unbounded)], DuckDb).map(Some)
        };
        slice(all_labels(&call)?, [bound(0, 1)?, bound(1, -1)?, None])
    }),
];

fn all_labels(call: &Call) -> Result<Typed> {
    let labels = call.args.iter().find_map(|arg| labels(&arg.data_type)).ok_or_else(|| call.mismatch())?;
    Typed::list(labels.iter().map(|label| Typed::text(label)).collect(), DuckDb)
}

/// The place of an argument's label, from 0.
fn code(call: &Call, index: usize) -> Result<Typed> {
    match call.arg(index) {
        value if value.data_type.is_null() => Ok(value.plain_cast(&Int32)),
        value if is_enum(&value.data_type) => subscript(value, Typed::literal(1_i64)),
        _ => Err(call.mismatch()),
    }
}
