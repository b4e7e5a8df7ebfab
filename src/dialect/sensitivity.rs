//! How far the result of an aggregate or a window function depends on the order in which its rows come.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::{bit_and_or_xor, count, min_max, sum};
use datafusion::functions_window::{cume_dist, rank};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFrameUnits, WindowFunctionDefinition};

use super::kernels::aggregate::aggregate_of;
use super::kernels::gathered::{Gathered, Summary};
use super::kernels::sum::EXACT_SUM;

#[derive(Clone, Debug, PartialEq)]
pub enum Sensitivity {
    None,
    /// Order matters only among rows that have the same values of these.
    Ties(Vec<Expr>),
    /// Any order gives a right answer, but not the same one, as with a sum of floats.
    Unstable,
    /// Order decides the answer.
    Order,
}

pub fn is_exact_sum(function: &AggregateUDF) -> bool {
    *function == **EXACT_SUM
}

pub fn of_aggregate(function: &AggregateUDF, args: &[Expr], is_filtered: bool, returns: &DataType) -> Sensitivity {
    if let Some(gathered) = aggregate_of::<Arc<Gathered>>(function) {
        return match gathered.summary {
            Summary::Reaching(_) | Summary::Interpolated(_) => Sensitivity::None,
            Summary::Mode | Summary::Entropy => Sensitivity::Unstable,
            // `any_value`, which filters out NULL, is mostly used where a group has one value.
            Summary::First if is_filtered => Sensitivity::Ties(args[1..].to_vec()),
            _ if gathered.order.is_empty() => Sensitivity::Order,
            _ => Sensitivity::Ties(args[1..].to_vec()),
        };
    }
    let exact = [
        count::count_udaf(),
        min_max::min_udaf(),
        min_max::max_udaf(),
        sum::sum_udaf(),
        EXACT_SUM.clone(),
        bit_and_or_xor::bit_and_udaf(),
        bit_and_or_xor::bit_or_udaf(),
        bit_and_or_xor::bit_xor_udaf(),
    ];
    match exact.iter().any(|known| **known == *function) {
        _ if returns.is_floating() => Sensitivity::Unstable,
        true => Sensitivity::None,
        false => Sensitivity::Order,
    }
}

pub fn of_window(WindowFunction { fun, params }: &WindowFunction, returns: &DataType) -> Sensitivity {
    let by_position = match &params.order_by[..] {
        [] => Sensitivity::Order,
        keys => Sensitivity::Ties(keys.iter().map(|key| key.expr.clone()).collect()),
    };
    let frame = &params.window_frame;
    let counts_rows =
        frame.units == WindowFrameUnits::Rows && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
    match fun {
        WindowFunctionDefinition::AggregateUDF(function) => {
            match (of_aggregate(function, &params.args, params.filter.is_some(), returns), counts_rows) {
                (Sensitivity::Order, _) | (Sensitivity::None, true) => by_position,
                (_, true) if by_position == Sensitivity::Order => by_position,
                (_, true) => Sensitivity::Unstable,
                (own, false) => own,
            }
        }
        WindowFunctionDefinition::WindowUDF(function) => {
            let ranks =
                [rank::rank_udwf(), rank::dense_rank_udwf(), rank::percent_rank_udwf(), cume_dist::cume_dist_udwf()];
            let aggregates = function.inner().downcast_ref::<super::kernels::framed::Framed>().is_some();
            match by_position {
                _ if ranks.contains(function) => Sensitivity::None,
                Sensitivity::Ties(_) if aggregates => Sensitivity::Unstable,
                other => other,
            }
        }
    }
}
