//! Aggregates that put their rows in order: percentiles, modes, joined text, and the choice of one row.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType::{self, Float32, Float64, Int64, LargeUtf8};
use datafusion::functions_aggregate::string_agg;
use datafusion::logical_expr::{SortExpr, lit};
use datafusion::scalar::ScalarValue;

use super::aggregate::{aggregate, count_of, skip_nulls};
use super::conditional::coalesce;
use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE};
use crate::dialect::kernels::aggregate::udaf;
use crate::dialect::kernels::gathered::{Gathered, Summary};
use crate::dialect::kernels::intervals::Intervals;
use crate::dialect::kernels::percentile::{Fraction, Percentile};
use crate::dialect::meaning::compare::sort_key;
use crate::dialect::meaning::unify::case;
use crate::dialect::meaning::{Typed, mismatch};
use crate::dialect::types::{INTERVAL, JSON, MAX_DIGITS, TEXT, TIME, TIMESTAMP, decimal, digits};
use crate::{Error, Result};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "median", 1..=1, |call| match call.args[0].data_type {
        TEXT | DataType::Boolean | DataType::BinaryView | DataType::List(_) | DataType::Struct(_)
            if call.dialect == DuckDb =>
        {
            discrete(&call, Fraction::HALF)
        }
        _ => continuous(&call, Fraction::HALF),
    }),
    (BOTH, "percentile_cont", 1..=1, |call| at_fractions(&within_group(call)?, false, continuous)),
    (BOTH, "percentile_disc", 1..=1, |call| at_fractions(&within_group(call)?, false, discrete)),
    (DUCKDB, "quantile_cont", 2..=2, |call| at_fractions(&call, true, continuous)),
    (DUCKDB, "quantile_disc quantile", 2..=2, |call| at_fractions(&call, true, discrete)),
    (DUCKDB, "reservoir_quantile", 2..=3, |call| at_fractions(&call, false, discrete)),
    (DUCKDB, "approx_quantile", 2..=2, |call| {
        at_fractions(&call, false, |call, fraction| match &call.args[0].data_type {
            DataType::Null => continuous(call, fraction),
            original => continuous(call, fraction)?.cast(original, DuckDb),
        })
    }),
    (SNOWFLAKE, "approx_percentile", 2..=2, |mut call| {
        call.args[0] = call.cast(0, &Float64)?;
        at_fractions(&call, false, continuous)
    }),
    (DUCKDB, "mad", 1..=1, |call| match call.args[0].data_type {
        DataType::Date32 | TIMESTAMP | TIME => {
            let time = if call.args[0].data_type == TIME { call.arg(0) } else { call.cast(0, &TIMESTAMP)? };
            let micros = of_micros(&call, time.plain_cast(&Int64).plain_cast(&decimal(19, 0)), Fraction::HALF, true);
            Ok(Typed::kernel(Intervals::FromMicros, [micros.plain_cast(&Int64)], INTERVAL))
        }
        _ => interpolate(&call, call.number(0)?, Fraction::HALF, true),
    }),
    (BOTH, "mode", 0..=1, |call| {
        let call = if call.has(0) { call } else { within_group(call)? };
        Ok(of_present(&call, Summary::Mode, call.arg(0), call.clauses.order_by.clone()))
    }),
    (DUCKDB, "entropy", 1..=1, |call| {
        coalesce(vec![of_present(&call, Summary::Entropy, call.arg(0), Vec::new()), Typed::literal(0.0)], DuckDb)
    }),
    (SNOWFLAKE, "listagg", 1..=2, |call| coalesce(vec![join(&call, "")?, Typed::text("")], Snowflake)),
    (DUCKDB, "string_agg listagg group_concat", 1..=2, |call| join(&call, ",")),
    (BOTH, "any_value", 1..=1, |mut call| {
        skip_nulls(&mut call, 0);
        pick(&call, Summary::First)
    }),
    (DUCKDB, "first arbitrary", 1..=1, |call| pick(&call, Summary::First)),
    (DUCKDB, "last", 1..=1, |call| pick(&call, Summary::Last)),
    (BOTH, "min_by", 2..=3, |call| by_key(call, true)),
    (BOTH, "max_by", 2..=3, |call| by_key(call, false)),
    (DUCKDB, "arg_min argmin", 2..=3, |call| by_key(call, true)),
    (DUCKDB, "arg_min_null", 2..=3, |call| by_present_key(call, true)),
    (DUCKDB, "arg_min_nulls_last", 2..=3, |call| by_any_key(call, true)),
    (DUCKDB, "arg_max argmax", 2..=3, |call| by_key(call, false)),
    (DUCKDB, "arg_max_null", 2..=3, |call| by_present_key(call, false)),
    (DUCKDB, "arg_max_nulls_last", 2..=3, |call| by_any_key(call, false)),
];

/// A sort key, and the type of the value that it stands for.
type Key = (SortExpr, DataType);

/// A summary of a value's rows in the order of some keys.
fn gather(call: &Call, summary: Summary, value: Typed, keys: Vec<Key>) -> Typed {
    let stored = |value: Typed| match value.data_type {
        DataType::Null => value.plain_cast(&Int64),
        _ => value,
    };
    let result_of = |item: &DataType| match summary {
        Summary::Entropy => Float64,
        Summary::Leading(_) => DataType::new_list(item.clone(), true),
        _ => item.clone(),
    };
    let order = keys.iter().map(|(key, _)| SortOptions::new(!key.asc, key.nulls_first)).collect();
    let keys = keys.into_iter().map(|(key, data_type)| Typed::new(key.expr, data_type));
    let args: Vec<_> = std::iter::once(value).chain(keys).map(stored).collect();
    let returns = result_of(&args[0].data_type);
    // DataFusion's rewrite of `distinct` would take the keys for values.
    let mut call = call.clone();
    let gathered = Gathered { summary, order, distinct: std::mem::take(&mut call.clauses.distinct) };
    aggregate(&call, udaf(Arc::new(gathered), returns.clone()), args, returns)
}

/// A list of a value's rows, in the call's order.
pub(in crate::dialect) fn listed(call: &Call, value: Typed) -> Typed {
    let returns = DataType::new_list(value.data_type.clone(), true);
    gather(call, Summary::Leading(usize::MAX), value, call.clauses.order_by.clone()).plain_cast(&returns)
}

/// Leaves out the rows in which the first argument is NULL.
fn of_present(call: &Call, summary: Summary, value: Typed, keys: Vec<Key>) -> Typed {
    let mut call = call.clone();
    skip_nulls(&mut call, 0);
    gather(&call, summary, value, keys)
}

/// Makes the value of `within group (order by ...)` the first argument.
fn within_group(mut call: Call) -> Result<Call> {
    let [(key, data_type)] = call.clauses.order_by.as_slice() else {
        return Err(Error::query(format!("`{}` needs `within group (order by ...)`, with one value", call.name)));
    };
    let value = Typed::new(key.expr.clone(), data_type.clone());
    // The sort keys of these types are not the values themselves.
    if matches!(value.data_type, INTERVAL | JSON | incx_storage::time::WITH_OFFSET) || value.data_type.is_nested() {
        return Err(mismatch(call.name, [&value]));
    }
    call.args.insert(0, value);
    Ok(call)
}

/// A percentile at the second argument, or a list of them at a list. With `is_signed`, a negative fraction counts
/// from the top.
fn at_fractions(call: &Call, is_signed: bool, percentile: fn(&Call, Fraction) -> Result<Typed>) -> Result<Typed> {
    let at = |written: Typed| {
        let refusal = || Error::query(format!("`{}` needs its fraction written as a number from 0 to 1", call.name));
        let mut call = call.clone();
        let fraction = match written.cast(&Float64, call.dialect)?.expr.as_literal() {
            Some(ScalarValue::Float64(Some(fraction))) if *fraction < 0.0 && is_signed => {
                call.clauses.order_by = vec![key(&call, 0, false)];
                Fraction::new(-fraction)
            }
            Some(ScalarValue::Float64(Some(fraction))) => Fraction::new(*fraction),
            _ => None,
        };
        percentile(&call, fraction.ok_or_else(refusal)?)
    };
    let Some(fractions) = call.written_list(1) else { return at(call.arg(1)) };
    let all = Typed::list(fractions.into_iter().map(at).collect::<Result<_>>()?, call.dialect)?;
    let values = count_of(call, Typed::boolean(call.arg(0).expr.is_not_null().or(lit(ScalarValue::Boolean(None)))));
    case(None, vec![(values.expr.gt(lit(0_i64)), all)], Typed::null(), call.dialect)
}

fn is_descending(call: &Call) -> bool {
    call.clauses.order_by.first().is_some_and(|(key, _)| !key.asc)
}

fn key(call: &Call, index: usize, ascending: bool) -> Key {
    (sort_key(call.arg(index).ordered(call.dialect)).sort(ascending, false), call.arg(index).data_type)
}

fn discrete(call: &Call, fraction: Fraction) -> Result<Typed> {
    Ok(of_present(call, Summary::Reaching(fraction), call.arg(0), vec![key(call, 0, !is_descending(call))]))
}

fn of_micros(call: &Call, micros: Typed, fraction: Fraction, of_deviations: bool) -> Typed {
    let percentile = Percentile { fraction, descending: is_descending(call), rounds: true, of_deviations };
    of_present(call, Summary::Interpolated(percentile), micros, Vec::new())
}

/// Times and intervals are interpolated as their microseconds.
fn continuous(call: &Call, fraction: Fraction) -> Result<Typed> {
    let of_micros = |micros: Typed| of_micros(call, micros, fraction, false);
    let value = call.arg(0);
    if value.data_type == INTERVAL {
        let micros = of_micros(Typed::kernel(Intervals::Length, [value], decimal(MAX_DIGITS, 0)));
        return Ok(Typed::kernel(Intervals::FromMicros, [micros.plain_cast(&Int64)], INTERVAL));
    }
    if value.time_kind().is_none() {
        return interpolate(call, call.number(0)?, fraction, false);
    }
    value.through_counts(|counts| Ok(of_micros(counts.plain_cast(&decimal(24, 0)))))
}

/// Snowflake gives exact numbers three more places. DuckDB keeps a decimal's type, and makes integers doubles.
fn interpolate(call: &Call, value: Typed, fraction: Fraction, of_deviations: bool) -> Result<Typed> {
    let is_float = value.data_type == Float32;
    let computed_as = match (digits(&value.data_type), call.dialect) {
        (Some((whole, scale)), Snowflake) => decimal(whole, (scale + 3).min(MAX_DIGITS)),
        // Wider whole decimals stand for `ubigint` and `hugeint`.
        (Some((..20, _) | (_, 1..)), DuckDb) if !value.data_type.is_integer() => value.data_type.clone(),
        _ => Float64,
    };
    let percentile =
        Percentile { fraction, descending: is_descending(call), rounds: call.dialect == Snowflake, of_deviations };
    let result = of_present(call, Summary::Interpolated(percentile), value.plain_cast(&computed_as), Vec::new());
    Ok(if is_float { result.plain_cast(&Float32) } else { result })
}

/// DataFusion's `string_agg` needs its input sorted, so one query could have only one order.
fn join(call: &Call, default_separator: &'static str) -> Result<Typed> {
    // With a NULL separator, no row counts.
    let (text, separator) = match call.has(1) && call.args[1].data_type.is_null() && call.dialect == DuckDb {
        true => (call.text(1)?, ""),
        false => (call.text(0)?, call.constant_text_or(1, default_separator)?),
    };
    if call.clauses.order_by.is_empty() && call.clauses.over.is_none() {
        let args = vec![text, Typed::literal(separator)];
        return Ok(aggregate(call, string_agg::string_agg_udaf(), args, LargeUtf8).plain_cast(&TEXT));
    }
    let mut call = call.clone();
    call.args[0] = text.clone();
    Ok(of_present(&call, Summary::Joined(separator.to_owned()), text, call.clauses.order_by.clone()))
}

/// The first argument, in the first or last row of the call's order.
fn pick(call: &Call, end: Summary) -> Result<Typed> {
    let mut call = call.clone();
    call.clauses.distinct = false;
    Ok(gather(&call, end, call.arg(0), call.clauses.order_by.clone()))
}

/// Like [`by_present_key`]. DuckDB also passes over the rows whose value is NULL.
pub(super) fn by_key(mut call: Call, ascending: bool) -> Result<Typed> {
    if call.dialect == DuckDb {
        skip_nulls(&mut call, 0);
    }
    by_present_key(call, ascending)
}

/// Like [`by_any_key`], among the rows whose key is not NULL.
fn by_present_key(mut call: Call, ascending: bool) -> Result<Typed> {
    skip_nulls(&mut call, 1);
    by_any_key(call, ascending)
}

/// The value in the row with the least or greatest key, or a list of the values in several such rows.
fn by_any_key(mut call: Call, ascending: bool) -> Result<Typed> {
    let key = key(&call, 1, ascending);
    call.clauses.order_by.insert(0, key);
    if !call.has(2) {
        return pick(&call, Summary::First);
    }
    let count = match call.constant_integer_or(2, 1)? {
        0 => return Err(call.not_constant(2, "1 or more")),
        count => count,
    };
    let leading = gather(&call, Summary::Leading(count), call.arg(0), call.clauses.order_by.clone());
    if call.dialect == Snowflake { leading.cast(&JSON, Snowflake) } else { Ok(leading) }
}
