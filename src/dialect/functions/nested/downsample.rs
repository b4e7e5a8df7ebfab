//! DuckDB's `lttb`, which picks the points of a series that best keep its shape on a chart: Steinarsson's "largest
//! triangle, three buckets".

use arrow::datatypes::DataType::{Float64, Int64, Timestamp};
use itertools::Itertools;

use super::aggregate::collect;
use super::list::{places, select};
use crate::Result;
use crate::dialect::functions::aggregate::skip_nulls;
use crate::dialect::functions::{Binding, Call, DUCKDB};
use crate::dialect::kernels::per_row::PerRow;
use crate::dialect::meaning::Typed;
use crate::dialect::types::list_of;
use incx_storage::format::Dialect::DuckDb;

pub(super) const BINDINGS: &[Binding] = &[(DUCKDB, "lttb", 3..=3, downsample)];

fn downsample(mut call: Call) -> Result<Typed> {
    let wanted @ 2.. = call.constant_integer_or(2, 2_usize)? else { return Err(call.not_constant(2, "2 or more")) };
    let is_time = matches!(call.args[0].data_type, Timestamp(..));
    let float = |index| match call.number(index)? {
        number if number.data_type.is_floating() => Ok(number),
        number => number.cast(&Float64, DuckDb),
    };
    let x = if is_time { call.arg(0) } else { float(0)? };
    let point = Typed::structure(vec![("x".into(), x), ("y".into(), float(1)?)], None)?;
    (0..2).for_each(|index| skip_nulls(&mut call, index));
    let points = collect(&call, point)?;
    let axis = |name, to| points.clone().map_items(|point| Ok(point.field(name)?.plain_cast(to)));
    let axes = [axis("x", if is_time { &Int64 } else { &Float64 })?, axis("y", &Float64)?];
    let chosen = PerRow::nullable(format!("lttb {wanted}"), move |row| {
        // Times count from the first, since a double cannot hold their nanoseconds.
        let origin = row.items(0)?.next()?.integer(0);
        let points = row.items(0)?.zip(row.items(1)?).map(|(x, y)| {
            let x = x.double(0).or_else(|| Some(x.integer(0)?.saturating_sub(origin?) as f64))?;
            Some((x, y.double(0)?))
        });
        places(choose(&points.collect::<Option<Vec<_>>>()?, wanted).into_iter())
    });
    Ok(select(points, Typed::kernel(chosen, axes, list_of(Int64))))
}

/// The places of both ends, and of one point from each bucket between them: the one that makes the largest triangle
/// with the last choice and the middle of the next bucket.
fn choose(points: &[(f64, f64)], wanted: usize) -> Vec<usize> {
    if points.len() <= wanted {
        return (0..points.len()).collect();
    }
    let last = points.len() - 1;
    let starts = (0..wanted - 2).map(|bucket| 1 + bucket * (last - 1) / (wanted - 2)).chain([last, points.len()]);
    let mut chosen = vec![0];
    for (start, next, end) in starts.tuple_windows() {
        let (x, y) = points[chosen[chosen.len() - 1]];
        let (sum_x, sum_y) = points[next..end].iter().fold((0.0, 0.0), |sum, point| (sum.0 + point.0, sum.1 + point.1));
        let (across, up) = (sum_x / (end - next) as f64 - x, sum_y / (end - next) as f64 - y);
        let area = |at: usize| (across * (points[at].1 - y) - up * (points[at].0 - x)).abs();
        chosen.extend((start..next).reduce(|best, at| if area(at) > area(best) { at } else { best }));
    }
    chosen.push(last);
    chosen
}
