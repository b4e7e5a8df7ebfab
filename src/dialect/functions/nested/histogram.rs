//! DuckDB's aggregates that count each value. They collect a group's values in a list, and then tally its keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow::datatypes::DataType::{self, Float64, Int32, Int64, List};
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use super::aggregate::collect;
use super::list::{as_list, concat, keys_of, select, zip};
use super::rows::list_of_structs;
use crate::Result;
use crate::dialect::functions::aggregate::skip_nulls;
use crate::dialect::functions::{Binding, Call, DUCKDB};
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::compare;
use crate::dialect::meaning::unify::{common_type, unless_null};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{TEXT, describe, list_of};
use incx_storage::format::Dialect::DuckDb;

pub(super) const AGGREGATES: &[Binding] = &[
    (DUCKDB, "histogram", 1..=2, |c| match c.has(1) {
        true => binned(c, false),
        false => {
            let values = present(c)?;
            let counts =
                tally("tally", std::slice::from_ref(&values), |row| Some(counted(row)?.into_values().collect()))?;
            as_map(values, counts)
        }
    }),
    (DUCKDB, "histogram_exact", 2..=2, |c| binned(c, true)),
    (DUCKDB, "approx_top_k", 2..=2, |c| {
        let wanted @ 1.. = c.constant_integer_or(1, 1_usize)? else { return Err(c.not_constant(1, "1 or more")) };
        let values = present(c)?;
        let commonest = tally(&format!("commonest {wanted}"), std::slice::from_ref(&values), move |row| {
            let ranked = counted(row)?.into_values().sorted_by_key(|(first, count)| (Reverse(*count), *first));
            Some(ranked.take(wanted).collect())
        })?;
        Ok(select(values, commonest.pluck("place")?))
    }),
];

pub(super) const SCALARS: &[Binding] = &[(DUCKDB, "is_histogram_other_bin", 1..=1, |c| {
    let bin = bin_type(&c.args[0].data_type);
    compare(c.cast(0, &bin)?, Operator::Eq, other_bin(&bin)?, DuckDb)
})];

/// A place in a list, and how many values it stands for.
type Count = (usize, usize);

/// The list of a group's values that are not NULL, or NULL if there are none.
fn present(mut call: Call) -> Result<Typed> {
    skip_nulls(&mut call, 0);
    collect(&call, call.arg(0))
}

/// For each distinct key of the first list, in order: its first place and its count.
fn counted<'a>(row: &NullableRow<'a>) -> Option<BTreeMap<Option<&'a [u8]>, Count>> {
    let mut counts = BTreeMap::new();
    row.keys(0)?.into_iter().enumerate().for_each(|(at, key)| counts.entry(key).or_insert((at, 0)).1 += 1);
    Some(counts)
}

/// A list of counts, which a function makes from the keys of some lists.
fn tally(
    name: &str,
    lists: &[Typed],
    function: impl Fn(&NullableRow) -> Option<Vec<Count>> + Send + Sync + 'static,
) -> Result<Typed> {
    let each = PerRow::nullable(name, move |row| {
        Cell::several(function(row)?.into_iter().map(|(place, count)| Cell::several([place, count].map(Cell::count))))
    });
    Ok(Typed::kernel(each, keys_of(lists)?, list_of_structs(&[("place", Int64), ("count", Int64)])))
}

fn as_map(keys: Typed, counts: Typed) -> Result<Typed> {
    let part = |name| counts.clone().pluck(name);
    let map = zip(vec![select(keys, part("place")?), part("count")?], false)?.into_map()?;
    unless_null(&counts, map, DuckDb)
}

/// Counts the values up to each bound, or those that equal it. Any others go in one more bin.
fn binned(mut call: Call, is_exact: bool) -> Result<Typed> {
    let bounds = as_list(call.arg(1))?;
    if bounds.expr.any_column_refs() {
        return Err(call.not_constant(1, "a list of constants"));
    }
    let bin = bin_type(&common_type(&call.args[0].data_type, &bounds.item_type(), DuckDb)?);
    let bins = concat(vec![bounds.cast(&list_of(bin.clone()), DuckDb)?, Typed::list(vec![other_bin(&bin)?], DuckDb)?])?;
    call.args[0] = call.cast(0, &bin)?;
    let counts = tally(&format!("bins {is_exact}"), &[present(call)?, bins.clone()], move |row| {
        let keys = row.keys(1)?;
        let mut others = (keys.len() - 1, 0);
        let mut bins: BTreeMap<_, Count> = (0..others.0).filter_map(|at| Some((keys[at]?, (at, 0)))).collect();
        for key in row.keys(0)?.into_iter().flatten() {
            let bin = bins.range_mut(key..).next().filter(|(bound, _)| !is_exact || **bound == key);
            bin.map_or(&mut others, |(_, count)| count).1 += 1;
        }
        Some(bins.into_values().chain((others.1 > 0).then_some(others)).collect())
    })?;
    as_map(bins, counts)
}

fn bin_type(value: &DataType) -> DataType {
    match value {
        DataType::Null => Int32,
        number if number.is_numeric() && !number.is_integer() => Float64,
        other => other.clone(),
    }
}

/// The key of the bin for all other values.
fn other_bin(bin: &DataType) -> Result<Typed> {
    Ok(match bin {
        DataType::Int8 => Typed::literal(i8::MAX),
        DataType::Int16 => Typed::literal(i16::MAX),
        Int32 => Typed::literal(i32::MAX),
        Int64 => Typed::literal(i64::MAX),
        Float64 => Typed::literal(f64::INFINITY),
        &TEXT => Typed::text(""),
        List(_) => Typed::list(Vec::new(), DuckDb)?.cast(bin, DuckDb)?,
        other => return Err(unsupported(format!("bins of {}", describe(other)))),
    })
}
