//! Functions that need an `over` clause.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, Boolean, Float64, UInt64};
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition, WindowUDF};

use super::conditional::coalesce;
use super::{BOTH, Binding, Call};
use crate::format::Dialect;
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::meaning::unify::case;
use crate::{Error, Result};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "row_number", 0..=0, |call| window(&call, row_number::row_number_udwf(), vec![], UInt64)),
    (BOTH, "rank", 0..=0, |call| window(&call, rank::rank_udwf(), vec![], UInt64)),
    (BOTH, "dense_rank", 0..=0, |call| window(&call, rank::dense_rank_udwf(), vec![], UInt64)),
    (BOTH, "percent_rank", 0..=0, |call| window(&call, rank::percent_rank_udwf(), vec![], Float64)),
    (BOTH, "cume_dist", 0..=0, |call| window(&call, cume_dist::cume_dist_udwf(), vec![], Float64)),
    (BOTH, "ntile", 1..=1, |call| window(&call, ntile::ntile_udwf(), vec![positive(&call, 0)?], UInt64)),
    (BOTH, "lag", 1..=3, |call| neighbour(&call, lead_lag::lag_udwf())),
    (BOTH, "lead", 1..=3, |call| neighbour(&call, lead_lag::lead_udwf())),
    (BOTH, "first_value", 1..=1, |call| in_frame(&call, nth_value::first_value_udwf(), vec![call.arg(0)])),
    (BOTH, "last_value", 1..=1, |call| in_frame(&call, nth_value::last_value_udwf(), vec![call.arg(0)])),
    (BOTH, "nth_value", 2..=2, |c| in_frame(&c, nth_value::nth_value_udwf(), vec![c.arg(0), positive(&c, 1)?])),
];

/// Snowflake's default frame for these functions is the whole partition.
fn window(call: &Call, function: Arc<WindowUDF>, args: Vec<Typed>, returns: DataType) -> Result<Typed> {
    let over = call.clauses.over.as_ref().ok_or_else(|| Error::internal("a window function has no window"))?;
    let whole = call.dialect == Dialect::Snowflake && call.name.ends_with("_value");
    let frame = if whole { WindowFrame::new(None) } else { over.running_frame() };
    let args = args.into_iter().map(|arg| arg.expr).collect();
    Ok(Typed::new(over.call(WindowFunctionDefinition::WindowUDF(function), args, &call.clauses, frame), returns)
        .canonical())
}

fn in_frame(call: &Call, function: Arc<WindowUDF>, args: Vec<Typed>) -> Result<Typed> {
    window(call, function, args, call.args[0].data_type.clone())
}

fn positive(call: &Call, index: usize) -> Result<Typed> {
    match call.constant_integer_or(index, 1_i64)? {
        count @ 1.. => Ok(Typed::literal(count)),
        _ => Err(call.not_constant(index, "1 or more")),
    }
}

/// DataFusion takes only a literal as the default, so a second call finds the rows that have no such neighbour.
fn neighbour(call: &Call, function: Arc<WindowUDF>) -> Result<Typed> {
    let offset = Typed::literal(i64::from(call.constant_integer_or(1, 1_i32)?));
    let value = in_frame(call, function.clone(), vec![call.arg(0), offset.clone()])?;
    if !call.has(2) {
        return Ok(value);
    }
    let default = if call.dialect == Dialect::DuckDb { call.cast(2, &value.data_type)? } else { call.arg(2) };
    if call.clauses.ignore_nulls {
        return coalesce(vec![value, default], call.dialect);
    }
    let exists = window(call, function, vec![Typed::literal(true), offset], Boolean)?;
    case(None, vec![(exists.expr.is_not_null(), value)], default, call.dialect)
}
