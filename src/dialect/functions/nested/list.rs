//! DuckDB's lists. Most functions work out places from the items' keys, and then select the items at those places.

use std::collections::HashSet;

use arrow::datatypes::DataType::{self, Boolean, Float32, Float64, Int32, Int64, List, Null};
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use super::access::{slice, subscript};
use super::split::too_long;
use super::{RowFunction, of_values, summarize};
use crate::dialect::functions::{Binding, Call, DUCKDB, MANY};
use crate::dialect::kernels::nested::lists::Reshape;
use crate::dialect::kernels::nested::vectors::Measure;
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow};
use crate::dialect::limits::check_expr;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::unify::{case, common_type, unify, unless_null};
use crate::dialect::types::{TEXT, describe, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::DuckDb;

pub(super) const BINDINGS: &[Binding] = &[
    (DUCKDB, "list_value list_pack array_value", 0..=MANY, |c| Typed::list(c.args, DuckDb)),
    (DUCKDB, "list_extract list_element array_extract", 2..=2, |c| subscript(c.arg(0), c.arg(1))),
    (DUCKDB, "list_first", 1..=1, |c| subscript(list(&c, 0)?, Typed::literal(1_i64))),
    (DUCKDB, "list_last", 1..=1, |c| subscript(list(&c, 0)?, Typed::literal(-1_i64))),
    (DUCKDB, "list_slice array_slice", 3..=4, |c| slice(c.arg(0), [1, 2, 3].map(|at| c.args.get(at).cloned()))),
    (DUCKDB, "array_pop_back", 1..=1, |c| slice(list(&c, 0)?, [None, Some(Typed::literal(-2_i64)), None])),
    (DUCKDB, "array_pop_front", 1..=1, |c| slice(list(&c, 0)?, [Some(Typed::literal(2_i64)), None, None])),
    (DUCKDB, "array_length", 1..=2, |c| match c.constant_integer_or(1, 1)? {
        1 => Ok(of_values(&c, vec![list(&c, 0)?], Int64, |row| Cell::count(row.length(0)?))),
        _ => Err(c.not_constant(1, "1")),
    }),
    (DUCKDB, "list_concat list_cat array_concat array_cat", 1..=MANY, |c| {
        if c.args.iter().all(|arg| arg.data_type == Null) { Ok(Typed::null()) } else { concat(c.args) }
    }),
    (DUCKDB, "list_resize array_resize", 2..=3, resize),
    (DUCKDB, "list_append array_append array_push_back", 2..=2, |c| concat(vec![c.arg(0), single(c.arg(1))?])),
    (DUCKDB, "list_prepend array_prepend", 2..=2, |c| concat(vec![single(c.arg(0))?, c.arg(1)])),
    (DUCKDB, "array_push_front", 2..=2, |c| concat(vec![single(c.arg(1))?, c.arg(0)])),
    (DUCKDB, "flatten", 1..=1, |c| flatten(list(&c, 0)?)),
    (DUCKDB, "list_contains list_has array_contains array_has", 2..=2, |c| contains(list(&c, 0)?, c.arg(1))),
    (DUCKDB, "list_position list_indexof array_position array_indexof", 2..=2, |c| {
        Ok(of_values(&c, with_sought(list(&c, 0)?, c.arg(1))?, Int32, |row| {
            Cell::count(row.items(0)?.position(|item| item.bytes(0) == row.bytes(1))? + 1)
        }))
    }),
    (DUCKDB, "list_has_any array_has_any", 2..=2, |c| {
        Ok(of_values(&c, keys_of(&both(&c)?)?, Boolean, |row| {
            Cell::boolean(!present(row, 0)?.is_disjoint(&present(row, 1)?))
        }))
    }),
    (DUCKDB, "list_has_all array_has_all", 2..=2, |c| {
        Ok(of_values(&c, keys_of(&both(&c)?)?, Boolean, |row| {
            Cell::boolean(present(row, 0)?.is_superset(&present(row, 1)?))
        }))
    }),
    (DUCKDB, "list_intersect array_intersect", 2..=2, |c| {
        by_keys(&c, &both(&c)?, |row| {
            let mut others = present(row, 1).unwrap_or_default();
            places(row.keys(0)?.into_iter().positions(|key| key.is_some_and(|key| others.remove(key))))
        })
    }),
    (DUCKDB, "list_distinct array_distinct", 1..=1, |c| distinct(list(&c, 0)?)),
    (DUCKDB, "list_unique array_unique list_approx_count_distinct", 1..=1, |c| {
        Ok(of_values(&c, keys_of(&[list(&c, 0)?])?, Int64, |row| Cell::count(present(row, 0)?.len())))
    }),
    (DUCKDB, "list_sort array_sort", 1..=3, |c| {
        Ok(select(list(&c, 0)?, sorted_places(&c, c.constant_text_or(1, "asc")?, 2)?))
    }),
    (DUCKDB, "list_grade_up array_grade_up grade_up", 1..=3, |c| {
        let places = sorted_places(&c, c.constant_text_or(1, "asc")?, 2)?;
        places.map_items(|place| Ok(place.operate(Operator::Plus, Typed::literal(1_i64), Int64)))
    }),
    (DUCKDB, "list_reverse_sort array_reverse_sort", 1..=2, |c| {
        Ok(select(list(&c, 0)?, sorted_places(&c, "desc", 1)?))
    }),
    (DUCKDB, "list_reverse array_reverse", 1..=1, |c| slice(list(&c, 0)?, [None, None, Some(Typed::literal(-1_i64))])),
    (DUCKDB, "list_select array_select", 2..=2, |c| {
        let wanted = of_values(&c, vec![c.cast(1, &list_of(Int64))?], list_of(Int64), |row| {
            match row.items(0)?.map(|place| place.integer(0)).collect::<Option<Vec<_>>>() {
                Some(places) => Cell::several(places.into_iter().map(|at| Some(Cell::Integer(at.checked_sub(1)?)))),
                None => Cell::fail(Error::data("a place in a list cannot be NULL")),
            }
        });
        Ok(select(list(&c, 0)?, wanted))
    }),
    (DUCKDB, "list_where array_where", 2..=2, |c| Ok(keep(list(&c, 0)?, c.cast(1, &list_of(Boolean))?))),
    (DUCKDB, "list_zip array_zip", 1..=MANY, |mut c| {
        let flag = if c.has(1) { c.args.pop_if(|last| last.data_type == Boolean) } else { None };
        if flag.as_ref().is_some_and(|flag| flag.expr.as_literal().is_none()) {
            return Err(c.not_constant(c.args.len(), "true or false"));
        }
        zip((0..c.args.len()).map(|at| list(&c, at)).try_collect()?, flag == Some(Typed::literal(true)))
    }),
    (DUCKDB, "array_to_string array_to_string_comma_default", 1..=2, |c| {
        Ok(of_values(&c, vec![list(&c, 0)?.cast(&list_of(TEXT), DuckDb)?, c.text(1)?], TEXT, |row| {
            let texts = row.items(0)?.filter_map(|item| item.text(0)).collect_vec();
            (!texts.is_empty() || row.length(0)? == 0)
                .then_some(Cell::Text(texts.join(row.text(1).unwrap_or(",")).into()))
        }))
    }),
    (DUCKDB, "list_aggregate list_aggr array_aggregate array_aggr aggregate", 2..=MANY, |c| {
        summarize(list(&c, 0)?, &c.constant_text(1)?.to_lowercase(), &c.args[2..])
    }),
    (DUCKDB, "list_sum list_avg list_min list_max list_count list_median list_any_value", 1..=1, aggregate),
    (DUCKDB, "list_bool_and list_bool_or list_string_agg", 1..=1, aggregate),
    (DUCKDB, "list_stddev_pop list_stddev_samp list_var_pop list_var_samp", 1..=1, aggregate),
    (DUCKDB, "list_mode list_mad list_entropy list_histogram list_product list_sem", 1..=1, aggregate),
    (DUCKDB, "list_skewness list_kurtosis list_kurtosis_pop list_bit_and list_bit_or list_bit_xor", 1..=1, aggregate),
    (DUCKDB, "list_distance array_distance", 2..=2, |c| measure(&c, Measure::Distance)),
    (DUCKDB, "list_inner_product list_dot_product", 2..=2, |c| measure(&c, Measure::InnerProduct)),
    (DUCKDB, "array_inner_product array_dot_product", 2..=2, |c| measure(&c, Measure::InnerProduct)),
    (DUCKDB, "list_negative_inner_product list_negative_dot_product", 2..=2, |c| {
        measure(&c, Measure::NegativeInnerProduct)
    }),
    (DUCKDB, "array_negative_inner_product array_negative_dot_product", 2..=2, |c| {
        measure(&c, Measure::NegativeInnerProduct)
    }),
    (DUCKDB, "array_cross_product", 2..=2, cross_product),
    (DUCKDB, "list_cosine_similarity array_cosine_similarity", 2..=2, |c| measure(&c, Measure::CosineSimilarity)),
    (DUCKDB, "list_cosine_distance array_cosine_distance", 2..=2, |c| measure(&c, Measure::CosineDistance)),
];

fn aggregate(call: Call) -> Result<Typed> {
    summarize(list(&call, 0)?, call.name.trim_start_matches("list_"), &[])
}

/// The type of a vector function's result: a 32-bit float for vectors of such floats, and else a double.
fn vector_item(call: &Call) -> Result<DataType> {
    Ok(if both(call)?[0].item_type() == Float32 { Float32 } else { Float64 })
}

fn measure(call: &Call, measure: Measure) -> Result<Typed> {
    Ok(Typed::kernel(measure, call.all_as(&list_of(Float64))?, Float64).plain_cast(&vector_item(call)?))
}

fn cross_product(call: Call) -> Result<Typed> {
    let axes =
        [0, 1, 2].map(|axis| measure(&call, Measure::CrossProduct(axis))).into_iter().collect::<Result<Vec<_>>>()?;
    unless_null(&axes[0].clone(), Typed::list(axes, DuckDb)?, DuckDb)
}

/// The list, cut to a length or filled to it. A NULL length is 0.
fn resize(call: Call) -> Result<Typed> {
    let list = list(&call, 0)?;
    let filler = if list.item_type() == Null { call.arg(2) } else { call.cast(2, &list.item_type())? };
    let wanted = of_values(&call, vec![list.clone(), call.integer(1)?], list_of(Int64), |row| {
        let length = row.length(0)?;
        match usize::try_from(row.integer(1).unwrap_or(0)) {
            Ok(size) => too_long(size).or_else(|| places((0..size).map(|at| at.min(length)))),
            Err(_) => Cell::fail(Error::data("a list's length cannot be negative")),
        }
    });
    Ok(select(concat(vec![list, single(filler)?])?, wanted))
}

/// A list's items, a number of times over.
pub(in crate::dialect) fn repeat(call: &Call) -> Result<Typed> {
    let wanted = of_values(call, vec![call.arg(0), call.integer(1)?], list_of(Int64), |row| {
        let length = row.length(0)?;
        let size = length.saturating_mul(row.integer(1)?.max(0) as usize);
        too_long(size).or_else(|| places((0..size).map(|at| at % length)))
    });
    Ok(select(call.arg(0), wanted))
}

/// The list with the first copy of each item, and without NULLs.
pub(super) fn distinct(list: Typed) -> Result<Typed> {
    let firsts = PerRow::nullable("first places", |row| {
        let mut seen = HashSet::new();
        places(row.keys(0)?.into_iter().positions(|key| key.is_some() && seen.insert(key)))
    });
    Ok(select(list.clone(), Typed::kernel(firsts, keys_of(&[list])?, list_of(Int64))))
}

fn list(call: &Call, index: usize) -> Result<Typed> {
    as_list(call.arg(index)).map_err(|_| call.mismatch())
}

/// A value that must be a list, or NULL.
pub(in crate::dialect) fn as_list(value: Typed) -> Result<Typed> {
    match &value.data_type {
        List(_) => Ok(value),
        Null => Ok(value.plain_cast(&list_of(Null))),
        other => Err(Error::query(format!("a list is needed, not {}", describe(other)))),
    }
}

fn single(item: Typed) -> Result<Typed> {
    Typed::list(vec![item], DuckDb)
}

/// Two lists of one type.
fn both(call: &Call) -> Result<Vec<Typed>> {
    unify(vec![list(call, 0)?, list(call, 1)?], DuckDb)
}

pub(super) fn keys_of(lists: &[Typed]) -> Result<Vec<Typed>> {
    lists.iter().map(|list| list.clone().map_items(|item| Ok(item.key()))).collect()
}

fn present<'a>(row: &NullableRow<'a>, arg: usize) -> Option<HashSet<&'a [u8]>> {
    Some(row.items(arg)?.filter_map(|item| item.bytes(0)).collect())
}

pub(super) fn places(places: impl Iterator<Item = usize>) -> Option<Cell<'static>> {
    Cell::several(places.map(Cell::count))
}

/// The items at a list of places, which count from 0.
pub(super) fn select(list: Typed, places: Typed) -> Typed {
    let returns = list.data_type.clone();
    Typed::kernel(Reshape::Select, [list, places], returns)
}

/// The first list's items at the places that a function finds from the lists' keys.
fn by_keys(call: &Call, lists: &[Typed], function: RowFunction) -> Result<Typed> {
    Ok(select(lists[0].clone(), of_values(call, keys_of(lists)?, list_of(Int64), function)))
}

/// The items whose flag is true.
pub(in crate::dialect) fn keep(list: Typed, flags: Typed) -> Typed {
    let kept =
        PerRow::nullable("true places", |row| places(row.items(0)?.positions(|flag| flag.boolean(0) == Some(true))));
    select(list, Typed::kernel(kept, [flags], list_of(Int64)))
}

/// The keys of a list's items, and the key of a value, in one type.
fn with_sought(list: Typed, sought: Typed) -> Result<Vec<Typed>> {
    let common = common_type(&list.item_type(), &sought.data_type, DuckDb)?;
    Ok(vec![list.map_items(|item| Ok(item.cast(&common, DuckDb)?.key()))?, sought.cast(&common, DuckDb)?.key()])
}

/// The places at which a list has a value.
pub(super) fn positions_of(list: Typed, sought: Typed) -> Result<Typed> {
    let found = PerRow::nullable("equal places", |row| {
        let sought = row.bytes(1);
        places(row.items(0)?.positions(|item| sought.is_some() && item.bytes(0) == sought))
    });
    Ok(Typed::kernel(found, with_sought(list, sought)?, list_of(Int64)))
}

pub(super) fn contains(list: Typed, sought: Typed) -> Result<Typed> {
    let any = PerRow::nullable("contains", |row| match row.bytes(1) {
        Some(sought) => Cell::boolean(row.items(0)?.any(|item| item.bytes(0) == Some(sought))),
        None => (row.length(0)? == 0).then_some(Cell::Boolean(false)),
    });
    Ok(Typed::kernel(any, with_sought(list, sought)?, Boolean))
}

fn flatten(lists: Typed) -> Result<Typed> {
    let lists = lists.map_items(as_list)?;
    let returns = lists.item_type();
    Ok(Typed::kernel(Reshape::Flatten, [lists], returns))
}

/// The lists' items in turn. A NULL list has none.
pub(in crate::dialect) fn concat(lists: Vec<Typed>) -> Result<Typed> {
    flatten(Typed::list(lists.into_iter().map(as_list).try_collect()?, DuckDb)?)
}

/// `a || b`, which is NULL if either list is.
pub(in crate::dialect) fn concat_operator(lists: Vec<Typed>) -> Result<Typed> {
    lists.iter().try_for_each(|list| check_expr(&list.expr))?;
    let nulls = lists.iter().map(|list| (list.expr.clone().is_null(), Typed::null())).collect();
    case(None, nulls, concat(lists)?, DuckDb)
}

/// A list of tuples of the lists' items, as long as the longest, or with `truncates` the shortest.
pub(super) fn zip(lists: Vec<Typed>, truncates: bool) -> Result<Typed> {
    let items = lists.iter().map(|list| Typed::new(list.expr.clone(), list.item_type())).collect();
    let returns = list_of(Typed::tuple(items)?.data_type);
    Ok(Typed::kernel(Reshape::Zip { truncates }, lists, returns))
}

fn sorted_places(call: &Call, direction: &str, nulls_at: usize) -> Result<Typed> {
    let order = format!("{direction} {}", call.constant_text_or(nulls_at, "nulls last")?).to_lowercase();
    let (descending, nulls_first) = match order.split_whitespace().collect_vec()[..] {
        [direction @ ("asc" | "desc"), "nulls", end @ ("first" | "last")] => (direction == "desc", end == "first"),
        _ => return Err(Error::query(format!("'{order}' is not an order")).with_hint("write 'desc' or 'nulls first'")),
    };
    let sorted = PerRow::nullable(format!("sort {order}"), move |row| {
        let keys = row.keys(0)?;
        places((0..keys.len()).sorted_by(|&a, &b| match (keys[a], keys[b]) {
            (Some(a), Some(b)) if descending => b.cmp(a),
            (Some(a), Some(b)) => a.cmp(b),
            (a, b) => (a.is_some() == nulls_first).cmp(&(b.is_some() == nulls_first)),
        }))
    });
    Ok(Typed::kernel(sorted, keys_of(&[list(call, 0)?])?, list_of(Int64)))
}
