//! Functions that need an `over` clause.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, Boolean, Float64, Int64, UInt64};
use datafusion::functions_aggregate::count;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition, WindowUDF};

use super::aggregate::{aggregate, total};
use super::conditional::{coalesce, null_if};
use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE};
use crate::dialect::kernels::arithmetic::Checked;
use crate::dialect::kernels::partition::OverPartition;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::arithmetic;
use crate::dialect::meaning::unify::case;
use crate::{Error, Result};
use incx_storage::format::Dialect;

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "row_number", 0..=0, |call| numbering(&call, row_number::row_number_udwf(), vec![])),
    (BOTH, "rank", 0..=0, |call| numbering(&call, rank::rank_udwf(), vec![])),
    (BOTH, "dense_rank", 0..=0, |call| numbering(&call, rank::dense_rank_udwf(), vec![])),
    (DUCKDB, "rank_dense", 0..=0, |call| numbering(&call, rank::dense_rank_udwf(), vec![])),
    (BOTH, "percent_rank", 0..=0, |call| window(&call, rank::percent_rank_udwf(), vec![], Float64)),
    (BOTH, "cume_dist", 0..=0, |call| window(&call, cume_dist::cume_dist_udwf(), vec![], Float64)),
    (BOTH, "ntile", 1..=1, |call| numbering(&call, ntile::ntile_udwf(), vec![positive(&call, 0)?])),
    (BOTH, "lag", 1..=3, |call| neighbour(&call, lead_lag::lag_udwf(), OverPartition::Earlier)),
    (BOTH, "lead", 1..=3, |call| neighbour(&call, lead_lag::lead_udwf(), OverPartition::Later)),
    (BOTH, "first_value", 1..=1, |call| value_at(&call, nth_value::first_value_udwf(), vec![call.arg(0)])),
    (BOTH, "last_value", 1..=1, |call| value_at(&call, nth_value::last_value_udwf(), vec![call.arg(0)])),
    (BOTH, "nth_value", 2..=2, |c| value_at(&c, nth_value::nth_value_udwf(), vec![c.arg(0), positive(&c, 1)?])),
    (DUCKDB, "fill", 1..=1, fill),
    (SNOWFLAKE, "ratio_to_report", 1..=1, ratio_to_report),
    (SNOWFLAKE, "conditional_true_event", 1..=1, |call| {
        let event = (call.cast(0, &Boolean)?.expr, Typed::literal(1_i64));
        let events = case(None, vec![event], Typed::null(), call.dialect)?;
        Ok(aggregate(&framed(call, WindowFrame::new(Some(true))), count::count_udaf(), vec![events], Int64))
    }),
    (SNOWFLAKE, "conditional_change_event", 1..=1, |c| {
        window(&c, OverPartition::Changes.udwf(), vec![c.arg(0)], Int64)
    }),
];

fn framed(mut call: Call, frame: WindowFrame) -> Call {
    if let Some(over) = &mut call.clauses.over {
        over.frame = Some(frame);
    }
    call
}

fn fill(call: Call) -> Result<Typed> {
    let keys = call.clauses.over.as_ref().map_or(&[][..], |over| &over.order_by);
    let [key] = keys else { return Err(Error::query("`fill` needs exactly one key in its `order by`")) };
    if !call.args[0].data_type.is_numeric()
        && !matches!(call.args[0].data_type, DataType::Date32 | DataType::Timestamp(..))
    {
        return Err(call.mismatch());
    }
    in_frame(&call, OverPartition::Filled.udwf(), vec![call.arg(0), Typed::new(key.expr.clone(), DataType::Null)])
}

/// NULL where the partition sums to zero.
fn ratio_to_report(call: Call) -> Result<Typed> {
    let (value, dialect) = (call.number(0)?, call.dialect);
    let whole = total(&framed(call, WindowFrame::new(None)), value.clone())?;
    arithmetic(value, Checked::Divide, null_if(whole, Typed::literal(0_i8), dialect)?, dialect)
}

fn window(call: &Call, function: Arc<WindowUDF>, args: Vec<Typed>, returns: DataType) -> Result<Typed> {
    let over = call.clauses.over.as_ref().ok_or_else(|| Error::internal("a window function has no window"))?;
    let (function, args) = (WindowFunctionDefinition::WindowUDF(function), args.into_iter().map(|arg| arg.expr));
    Ok(Typed::new(over.call(function, args.collect(), &call.clauses, over.running_frame()), returns))
}

/// A function that numbers the rows. DataFusion's numbers are unsigned.
fn numbering(call: &Call, function: Arc<WindowUDF>, args: Vec<Typed>) -> Result<Typed> {
    window(call, function, args, UInt64).map(Typed::canonical)
}

/// The value at one place in the frame. Snowflake's default frame for these functions is the whole partition.
fn value_at(call: &Call, function: Arc<WindowUDF>, args: Vec<Typed>) -> Result<Typed> {
    let mut call = call.clone();
    if let (Some(over), Dialect::Snowflake) = (&mut call.clauses.over, call.dialect) {
        over.frame.get_or_insert(WindowFrame::new(None));
    }
    in_frame(&call, function, args)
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
fn neighbour(call: &Call, by_constant: Arc<WindowUDF>, by_column: OverPartition) -> Result<Typed> {
    let offset = call.integer_or(1, 1)?;
    let function = match offset.as_integer() {
        Some(rows) if i32::try_from(rows).is_ok() => by_constant,
        _ if call.clauses.ignore_nulls => return Err(call.not_constant(1, "a whole number, with `ignore nulls`")),
        _ => by_column.udwf(),
    };
    let value = in_frame(call, function.clone(), vec![call.arg(0), offset.clone()])?;
    if !call.has(2) {
        return Ok(value);
    }
    let default = if call.dialect == Dialect::DuckDb { call.cast(2, &value.data_type)? } else { call.arg(2) };
    if offset.as_integer() == Some(0) {
        return Ok(value);
    }
    if call.clauses.ignore_nulls {
        return coalesce(vec![value, default], call.dialect);
    }
    let has_no_offset = offset.expr.clone().is_null();
    let exists = window(call, function, vec![Typed::literal(true), offset], Boolean)?;
    case(None, vec![(exists.expr.is_not_null().or(has_no_offset), value)], default, call.dialect)
}
