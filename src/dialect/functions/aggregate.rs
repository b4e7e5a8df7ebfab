//! Counts, sums and extremes, and the ways to build an aggregate. Each is also a window function.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, Boolean, Decimal256, Float64, Int8, Int64};
use datafusion::functions::core;
use datafusion::functions_aggregate::{bit_and_or_xor, count, grouping, min_max, sum};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};

use super::ordered::by_key;
use super::statistics::statistic;
use super::{BOTH, Binding, Call, Clauses, DUCKDB, MANY, SNOWFLAKE};
use crate::Result;
use crate::dialect::kernels::arithmetic::Checked;
use crate::dialect::kernels::floats::Doubles;
use crate::dialect::kernels::intervals;
use crate::dialect::kernels::numbers::quotient_to_even;
use crate::dialect::kernels::per_row::{Cell, PerRow, Row};
use crate::dialect::kernels::statistics::Statistic;
use crate::dialect::kernels::sum::EXACT_SUM;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::arithmetic;
use crate::dialect::meaning::unify::case;
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{INTERVAL, JSON, MAX_DIGITS, TEXT, decimal, digits, is_date_or_timestamp};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "count", 0..=MANY, count),
    (DUCKDB, "count_star", 0..=0, count),
    (BOTH, "approx_count_distinct", 1..=MANY, count_distinct),
    (SNOWFLAKE, "hll approximate_count_distinct", 1..=MANY, count_distinct),
    (BOTH, "grouping grouping_id", 1..=MANY, |call| {
        Ok(Typed::new(grouping::grouping_udaf().call(call.args.into_iter().map(|arg| arg.expr).collect()), Int64))
    }),
    (BOTH, "count_if", 1..=1, count_if),
    (DUCKDB, "countif", 1..=1, count_if),
    (BOTH, "min", 1..=2, |call| extreme(call, min_max::min_udaf(), true)),
    (BOTH, "max", 1..=2, |call| extreme(call, min_max::max_udaf(), false)),
    (BOTH, "sum", 1..=1, |call| match call.args[0].data_type {
        Boolean => total(&call, call.cast(0, &Int8)?),
        _ => total(&call, term(&call)?),
    }),
    (BOTH, "avg", 1..=1, average),
    (DUCKDB, "mean", 1..=1, average),
    (DUCKDB, "decimal_average", 1..=1, |call| {
        let own @ DataType::Decimal128(..) = call.arg(0).data_type else { return Err(call.mismatch()) };
        let count = count_of(&call, call.arg(0)).plain_cast(&decimal(19, 0));
        let args = [total(&call, call.arg(0))?, count, Typed::literal(0_i64)];
        Ok(Typed::kernel(PerRow::new(call.name, DuckDb, quotient_to_even), args, own))
    }),
    (DUCKDB, "weighted_avg wavg", 2..=2, |mut call| {
        skip_nulls(&mut call, 0);
        let weighted = total(&call, arithmetic(call.number(0)?, Checked::Multiply, call.number(1)?, DuckDb)?)?;
        arithmetic(weighted, Checked::Divide, total(&call, call.number(1)?)?, DuckDb)
    }),
    (SNOWFLAKE, "booland_agg", 1..=1, |call| of_booleans(&call, true)),
    (SNOWFLAKE, "boolor_agg", 1..=1, |call| of_booleans(&call, false)),
    (SNOWFLAKE, "boolxor_agg", 1..=1, |call| {
        let trues = aggregate(&call, sum::sum_udaf(), vec![call.cast(0, &Boolean)?.plain_cast(&Int64)], Int64);
        Ok(Typed::boolean(trues.expr.eq(Typed::literal(1_i64).expr)))
    }),
    (DUCKDB, "bool_and", 1..=1, |call| of_booleans(&call, true)),
    (DUCKDB, "bool_or", 1..=1, |call| of_booleans(&call, false)),
    (SNOWFLAKE, "bitand_agg bit_and_agg bitandagg bit_andagg", 1..=1, |call| {
        of_bits(&call, bit_and_or_xor::bit_and_udaf())
    }),
    (SNOWFLAKE, "bitor_agg bit_or_agg bitoragg bit_oragg", 1..=1, |call| of_bits(&call, bit_and_or_xor::bit_or_udaf())),
    (SNOWFLAKE, "bitxor_agg bit_xor_agg bitxoragg bit_xoragg", 1..=1, |call| {
        of_bits(&call, bit_and_or_xor::bit_xor_udaf())
    }),
    (DUCKDB, "bit_and", 1..=1, |call| of_bits(&call, bit_and_or_xor::bit_and_udaf())),
    (DUCKDB, "bit_or", 1..=1, |call| of_bits(&call, bit_and_or_xor::bit_or_udaf())),
    (DUCKDB, "bit_xor", 1..=1, |call| {
        let value = of_bits(&call, bit_and_or_xor::bit_xor_udaf())?;
        refuse_distinct(&call).map(|()| value)
    }),
];

/// An aggregate whose result does not depend on the order of its rows, under the call's clauses.
pub(in crate::dialect) fn aggregate(
    call: &Call,
    function: Arc<AggregateUDF>,
    args: Vec<Typed>,
    returns: DataType,
) -> Typed {
    let (args, clauses) = (args.into_iter().map(|arg| arg.expr).collect(), &call.clauses);
    let expr = match &clauses.over {
        Some(over) => over.call(WindowFunctionDefinition::AggregateUDF(function), args, clauses, over.running_frame()),
        None => {
            let filter = clauses.filter.clone().map(Box::new);
            Expr::AggregateFunction(AggregateFunction::new_udf(function, args, clauses.distinct, filter, vec![], None))
        }
    };
    Typed::new(expr, returns)
}

/// Whether rows leave the call's frame as well as join it.
pub(in crate::dialect) fn is_moving(call: &Call) -> bool {
    call.clauses.over.as_ref().and_then(|over| over.frame.as_ref()).is_some_and(|frame| !frame.is_ever_expanding())
}

pub(in crate::dialect) fn refuse_moving(call: &Call) -> Result<()> {
    if is_moving(call) { Err(unsupported(format!("`{}` over a moving frame", call.name))) } else { Ok(()) }
}

pub(super) fn refuse_distinct(call: &Call) -> Result<()> {
    if call.clauses.distinct { Err(unsupported(format!("`distinct` in `{}`", call.name))) } else { Ok(()) }
}

pub(in crate::dialect) fn skip_nulls(call: &mut Call, index: usize) {
    let present = call.arg(index).expr.is_not_null();
    call.clauses.filter = Some(call.clauses.filter.take().into_iter().fold(present, Expr::and));
}

/// The number that is summed. Snowflake reads text as a float here, and as a decimal elsewhere.
fn term(call: &Call) -> Result<Typed> {
    if call.dialect == Snowflake && call.args[0].data_type == TEXT { call.cast(0, &Float64) } else { call.number(0) }
}

fn count(mut call: Call) -> Result<Typed> {
    // Snowflake does not count JSON's null.
    for arg in call.args.iter_mut().filter(|arg| arg.data_type == JSON && call.dialect == Snowflake) {
        let present = PerRow::nullable("present", |row| Cell::text(row.json(0)?.present()?.0));
        *arg = Typed::kernel(present, [arg.clone()], JSON);
    }
    let counted = match call.args.len() {
        0 => Typed::literal(1_i64),
        1 if call.args[0].data_type.is_null() => call.integer(0)?,
        1 if call.clauses.distinct && call.args[0].data_type == INTERVAL => call.arg(0).key(),
        1 if call.clauses.distinct && call.args[0].data_type.is_floating() => {
            Typed::kernel(Doubles::Comparable, [call.cast(0, &Float64)?], Float64)
        }
        1 => call.arg(0).instant(),
        _ if call.dialect == DuckDb => return Err(call.mismatch()),
        columns => {
            (0..columns).for_each(|index| skip_nulls(&mut call, index));
            Typed::builtin(core::r#struct(), call.args.iter().cloned().map(Typed::instant).collect())?
        }
    };
    Ok(count_of(&call, counted))
}

/// DuckDB gives NULL when no condition is known. Snowflake does so only with no rows: its manual says otherwise,
/// but see the live results in https://github.com/tobymao/sqlglot/issues/7833.
fn count_if(call: Call) -> Result<Typed> {
    let condition = call.cast(0, &Boolean)?;
    let ones = match call.dialect {
        DuckDb => condition.plain_cast(&Int64),
        Snowflake => case(None, vec![(condition.expr, Typed::literal(1_i64))], Typed::literal(0_i64), Snowflake)?,
    };
    Ok(aggregate(&call, sum::sum_udaf(), vec![ones], Int64))
}

fn extreme(mut call: Call, function: Arc<AggregateUDF>, ascending: bool) -> Result<Typed> {
    if call.has(1) && call.dialect == Snowflake {
        return Err(call.mismatch());
    }
    if call.has(1) || call.args[0].data_type == INTERVAL {
        call.args.insert(1, call.arg(0));
        return by_key(call, ascending);
    }
    let returns = call.args[0].data_type.clone();
    if !returns.is_floating() {
        return Ok(aggregate(&call, function, vec![call.arg(0)], returns));
    }
    // DataFusion's extremes of floats start from the largest finite ones, and lose their place at a NaN.
    let rank = Typed::kernel(Doubles::ToRank, [call.arg(0).plain_cast(&Float64)], Int64);
    Ok(Typed::kernel(Doubles::FromRank, [aggregate(&call, function, vec![rank], Int64)], Float64).plain_cast(&returns))
}

fn count_distinct(mut call: Call) -> Result<Typed> {
    call.clauses.distinct = true;
    count(call)
}

pub(super) fn count_of(call: &Call, value: Typed) -> Typed {
    aggregate(call, count::count_udaf(), vec![value], Int64)
}

/// The sum of numbers: of exact ones with 38 digits, and of others as a double.
pub(super) fn total(call: &Call, value: Typed) -> Result<Typed> {
    if call.clauses.distinct {
        refuse_moving(call)?;
    }
    let Some((whole, scale)) = digits(&value.data_type) else {
        let doubles = vec![value.plain_cast(&Float64)];
        return match is_moving(call) {
            true => statistic(call, Statistic::Sum, doubles),
            false => {
                Ok(Typed::kernel(Doubles::PositiveNan, [aggregate(call, sum::sum_udaf(), doubles, Float64)], Float64))
            }
        };
    };
    let returns = decimal(MAX_DIGITS, scale);
    if !call.clauses.distinct {
        let value = if value.data_type.is_integer() { value.plain_cast(&Int64) } else { value };
        return Ok(aggregate(call, EXACT_SUM.clone(), vec![value], returns));
    }
    // DataFusion's sums wrap, and have ten more digits than their argument. So distinct values are summed as decimals
    // that really have that room, which no table is long enough to fill.
    let (of, sum) = match whole + scale + 10 <= MAX_DIGITS {
        true => (decimal(whole, scale), decimal(whole + 10, scale)),
        false => (Decimal256(66, scale), Decimal256(76, scale)),
    };
    Ok(aggregate(call, sum::sum_udaf(), vec![value.plain_cast(&of)], sum).plain_cast(&returns))
}

pub(super) fn mean(call: &Call, value: Typed) -> Result<Typed> {
    arithmetic(total(call, value.clone())?, Checked::Divide, count_of(call, value), call.dialect)
}

fn average(call: Call) -> Result<Typed> {
    match &call.args[0].data_type {
        &INTERVAL if !call.clauses.distinct => {
            let sum_of = |name, field: fn(Row) -> Result<i64>| {
                total(&call, Typed::kernel(PerRow::new(name, call.dialect, field), [call.arg(0)], Int64))
            };
            let sums = vec![
                sum_of("months", |row| Ok(row.interval(0).months.into()))?,
                sum_of("days", |row| Ok(row.interval(0).days.into()))?,
                sum_of("microseconds", |row| Ok(row.interval(0).nanoseconds / 1_000))?,
                count_of(&call, call.arg(0)),
            ];
            Ok(call.compute(sums, intervals::mean))
        }
        time if is_date_or_timestamp(time) && call.dialect == DuckDb => call.arg(0).through_counts(|counts| {
            let parts = [total(&call, counts.clone())?, count_of(&call, counts).plain_cast(&decimal(19, 0))];
            Ok(Typed::kernel(Checked::Divide, parts, decimal(MAX_DIGITS, 0)))
        }),
        exact if call.dialect == Snowflake && digits(exact).is_some() && has_short_mean(&call) => short_mean(&call),
        _ => mean(&call, term(&call)?),
    }
}

/// Whether the call has a window, other than a range that runs between the current row and an end of the partition.
fn has_short_mean(call: &Call) -> bool {
    call.clauses.over.as_ref().is_some_and(|over| {
        let frame = over.frame.clone().unwrap_or_else(|| over.running_frame());
        let is_running = match (&frame.start_bound, &frame.end_bound) {
            (WindowFrameBound::CurrentRow, end) | (end, WindowFrameBound::CurrentRow) => end.is_unbounded(),
            _ => false,
        };
        frame.units != WindowFrameUnits::Range || !is_running
    })
}

/// Snowflake's mean over most windows has three more places than its exact numbers, and is not rounded.
fn short_mean(call: &Call) -> Result<Typed> {
    let sum = total(call, call.arg(0))?;
    let returns = decimal(MAX_DIGITS, digits(&sum.data_type).map_or(0, |(_, scale)| (scale + 3).min(MAX_DIGITS)));
    let parts = [sum.plain_cast(&returns), count_of(call, call.arg(0)).plain_cast(&decimal(19, 0))];
    Ok(Typed::kernel(Checked::Quotient, parts, returns))
}

/// `bool_and` or `bool_or` as `min` or `max`, which also work over a moving frame.
fn of_booleans(call: &Call, all: bool) -> Result<Typed> {
    let extreme = if all { min_max::min_udaf() } else { min_max::max_udaf() };
    Ok(aggregate(call, extreme, vec![call.cast(0, &Boolean)?.plain_cast(&Int8)], Int8).plain_cast(&Boolean))
}

/// `distinct` is dropped: repeats count only in `xor`, and Snowflake counts them there even with `distinct`.
fn of_bits(call: &Call, function: Arc<AggregateUDF>) -> Result<Typed> {
    refuse_moving(call)?;
    let call = &Call { clauses: Clauses { distinct: false, ..call.clauses.clone() }, ..call.clone() };
    let value = if call.args[0].data_type.is_integer() { call.arg(0) } else { call.integer(0)? };
    let returns = value.data_type.clone();
    Ok(aggregate(call, function, vec![value], returns))
}
