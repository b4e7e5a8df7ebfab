//! Aggregates that describe the spread of numbers, or how two of them vary together.

use arrow::datatypes::DataType::Float64;
use datafusion::functions::math;
use datafusion::functions_aggregate::variance;

use super::aggregate::{aggregate, count_of, is_moving, mean, refuse_distinct, skip_nulls, total};
use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE};
use crate::Result;
use crate::dialect::kernels::aggregate::udaf;
use crate::dialect::kernels::arithmetic::{Checked, Rounding};
use crate::dialect::kernels::floats::Real;
use crate::dialect::kernels::numbers::exact_variance;
use crate::dialect::kernels::per_row::PerRow;
use crate::dialect::kernels::statistics::Paired::{self, *};
use crate::dialect::kernels::statistics::Statistic::{self, *};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::arithmetic;
use crate::dialect::types::{MAX_DIGITS, decimal, digits};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "stddev stddev_samp", 1..=1, |call| deviation(&call, true)),
    (BOTH, "stddev_pop", 1..=1, |call| deviation(&call, false)),
    (BOTH, "variance var_samp", 1..=1, sample_variance),
    (BOTH, "var_pop", 1..=1, |call| variance(&call, false)),
    (SNOWFLAKE, "variance_samp", 1..=1, sample_variance),
    (SNOWFLAKE, "variance_pop", 1..=1, |call| variance(&call, false)),
    (DUCKDB, "sem", 1..=1, |call| of_doubles(&call, StandardError)),
    (SNOWFLAKE, "skew", 1..=1, |call| of_doubles(&call, Skewness)),
    (DUCKDB, "skewness", 1..=1, |call| of_doubles(&call, Skewness)),
    (BOTH, "kurtosis", 1..=1, |call| match of_doubles(&call, SampleKurtosis)? {
        value if call.dialect == DuckDb || call.args[0].data_type.is_floating() => Ok(value),
        value => value.cast(&decimal(MAX_DIGITS, 12), Snowflake),
    }),
    (DUCKDB, "kurtosis_pop", 1..=1, |call| of_doubles(&call, PopulationKurtosis)),
    (DUCKDB, "product", 1..=1, |call| of_doubles(&call, Product)),
    (DUCKDB, "fsum sumkahan kahan_sum", 1..=1, |call| of_doubles(&call, Sum)),
    (DUCKDB, "favg", 1..=1, |call| {
        arithmetic(of_doubles(&call, Sum)?, Checked::Divide, count_of(&call, call.cast(0, &Float64)?), DuckDb)
    }),
    (DUCKDB, "geomean geometric_mean", 1..=1, |call| {
        let logarithm = Typed::kernel(Real { name: "ln".into(), value: f64::ln }, call.all_as(&Float64)?, Float64);
        Typed::builtin(math::exp(), vec![mean(&call, logarithm)?])
    }),
    (BOTH, "covar_samp", 2..=2, |call| of_pairs(&call, SampleCovariance)),
    (BOTH, "covar_pop", 2..=2, |call| of_pairs(&call, PopulationCovariance)),
    (BOTH, "corr", 2..=2, |call| of_pairs(&call, Correlation(call.dialect))),
    (BOTH, "regr_slope", 2..=2, |call| of_pairs(&call, Slope(call.dialect))),
    (BOTH, "regr_intercept", 2..=2, |call| of_pairs(&call, Intercept)),
    (BOTH, "regr_r2", 2..=2, |call| of_pairs(&call, Determination)),
    (BOTH, "regr_avgx", 2..=2, |call| of_pairs(&call, MeanOfX)),
    (BOTH, "regr_avgy", 2..=2, |call| of_pairs(&call, MeanOfY)),
    (BOTH, "regr_sxx", 2..=2, |call| of_pairs(&call, SquaresOfX)),
    (BOTH, "regr_syy", 2..=2, |call| of_pairs(&call, SquaresOfY)),
    (BOTH, "regr_sxy", 2..=2, |call| of_pairs(&call, Products)),
    (BOTH, "regr_count", 2..=2, |mut call| {
        refuse_distinct(&call)?;
        skip_nulls(&mut call, 0);
        Ok(count_of(&call, call.number(1)?))
    }),
];

pub(super) fn statistic(call: &Call, statistic: Statistic, doubles: Vec<Typed>) -> Result<Typed> {
    refuse_distinct(call)?;
    Ok(aggregate(call, udaf(statistic, Float64), doubles, Float64))
}

fn of_doubles(call: &Call, wanted: Statistic) -> Result<Typed> {
    statistic(call, wanted, call.all_as(&Float64)?)
}

fn of_pairs(call: &Call, paired: Paired) -> Result<Typed> {
    of_doubles(call, Statistic::Paired(paired))
}

fn float_variance(call: &Call, of_sample: bool) -> Result<Typed> {
    if is_moving(call) || !call.clauses.distinct {
        return of_doubles(call, if of_sample { SampleVariance } else { PopulationVariance });
    }
    let function = if of_sample { variance::var_samp_udaf() } else { variance::var_pop_udaf() };
    Ok(aggregate(call, function, call.all_as(&Float64)?, Float64))
}

/// Snowflake takes the root of the variance of exact numbers once that is rounded to its places.
fn deviation(call: &Call, of_sample: bool) -> Result<Typed> {
    let variance = match (float_variance(call, of_sample)?, digits(&call.args[0].data_type), call.dialect) {
        (variance, Some((_, scale)), Snowflake) => variance.round(Rounding::HalfAwayFromZero, variance_places(scale)),
        (variance, ..) => variance,
    };
    Typed::builtin(math::sqrt(), vec![variance])
}

fn variance_places(scale: i8) -> i8 {
    (2 * scale + 6).min(12).max(scale)
}

/// Over a window, Snowflake ignores `distinct`.
fn sample_variance(mut call: Call) -> Result<Typed> {
    call.clauses.distinct &= call.dialect == DuckDb || call.clauses.over.is_none();
    variance(&call, true)
}

/// Snowflake's variance of exact numbers is exact, with the scale of a square that is divided.
fn variance(call: &Call, of_sample: bool) -> Result<Typed> {
    let (Some((_, scale)), Snowflake) = (digits(&call.args[0].data_type), call.dialect) else {
        return float_variance(call, of_sample);
    };
    let places = variance_places(scale);
    let returns = decimal(MAX_DIGITS, places);
    // Distinct values can have equal squares, and many places leave the squares no room.
    if call.clauses.distinct || scale > 9 {
        return float_variance(call, of_sample)?.cast(&returns, Snowflake);
    }
    let value = call.arg(0).plain_cast(&decimal(MAX_DIGITS, scale));
    let squares = Typed::kernel(Checked::Multiply, [value.clone(), value.clone()], decimal(MAX_DIGITS, 2 * scale));
    let sums = [count_of(call, value.clone()), total(call, value)?, total(call, squares)?];
    let constants = [i64::from(of_sample), i64::from(places - 2 * scale)].map(Typed::literal);
    Ok(Typed::kernel(PerRow::new("variance", Snowflake, exact_variance), sums.into_iter().chain(constants), returns))
}
