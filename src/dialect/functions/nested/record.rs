//! DuckDB's structs and maps. Those with named arguments are bound as syntax.

use std::collections::HashMap;

use arrow::datatypes::DataType::{Boolean, Decimal128, Int32, Int64, Map, Null, Struct};
use datafusion::logical_expr::{Expr, Operator};
use itertools::Itertools;

use super::access::{subscript, values_at};
use super::list::{as_list, concat, contains, places, select, zip};
use super::of_values;
use crate::dialect::exprs::has_part;
use crate::dialect::functions::{Binding, Call, DUCKDB, MANY};
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::meaning::unify::{case, unify, unless_null};
use crate::dialect::meaning::{Typed, chain};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{TEXT, is_tuple, list_of, spell};
use crate::{Error, Result};
use incx_storage::format::Dialect::DuckDb;

pub(super) const BINDINGS: &[Binding] =
    &[
        (DUCKDB, "typeof", 1..=1, |c| type_of(c.arg(0))),
        (DUCKDB, "row", 1..=MANY, |c| Typed::tuple(c.args)),
        (DUCKDB, "struct_extract struct_extract_at", 2..=2, |c| match c.args[0].data_type {
            Struct(_) => subscript(c.arg(0), c.arg(1)),
            _ => Err(c.mismatch()),
        }),
        (DUCKDB, "struct_concat", 1..=MANY, |c| {
            let members: Vec<_> = (0..c.args.len()).map(|at| fields(&c, at)).flatten_ok().try_collect()?;
            match c.args.iter().map(|arg| matches!(&arg.data_type, Struct(own) if is_tuple(own))).all_equal_value() {
                Ok(true) => Typed::tuple(members.into_iter().map(|(_, value)| value).collect()),
                Ok(false) => Typed::structure(members, None),
                Err(_) => Err(c.mismatch()),
            }
        }),
        (DUCKDB, "struct_keys", 1..=1, |c| {
            of_struct(&c, |fields| Typed::list(fields.iter().map(|(name, _)| Typed::text(name)).collect(), DuckDb))
        }),
        (DUCKDB, "struct_values", 1..=1, |c| {
            of_struct(&c, |fields| Typed::tuple(fields.into_iter().map(|(_, value)| value).collect()))
        }),
        (DUCKDB, "struct_position struct_indexof", 2..=2, |c| of_struct(&c, |fields| position(fields, c.arg(1)))),
        (DUCKDB, "struct_contains struct_has", 2..=2, |c| {
            let found = of_struct(&c, |fields| Ok(Typed::boolean(position(fields, c.arg(1))?.expr.is_not_null())))?;
            unless_null(&c.args[1], found, DuckDb)
        }),
        (DUCKDB, "map", 0..=2, from_lists),
        (DUCKDB, "map_from_entries", 1..=1, |c| {
            if c.args[0].data_type == Null { Ok(c.arg(0)) } else { c.arg(0).into_map() }
        }),
        (DUCKDB, "map_entries", 1..=1, |c| {
            of_map(&c, |map| map.entries().map_items(|entry| Typed::structure(entry.fields(), None)))
        }),
        (DUCKDB, "map_keys", 1..=1, |c| list_of_map(&c, |map| map.pluck("key"))),
        (DUCKDB, "map_values", 1..=1, |c| list_of_map(&c, |map| map.pluck("value"))),
        (DUCKDB, "map_extract element_at", 2..=2, |c| list_of_map(&c, |map| values_at(map, c.arg(1)))),
        (DUCKDB, "map_extract_value", 2..=2, |c| of_map(&c, |map| subscript(map, c.arg(1)))),
        (DUCKDB, "map_contains", 2..=2, |c| of_map(&c, |map| contains(map.pluck("key")?, c.arg(1)))),
        (DUCKDB, "map_contains_value", 2..=2, |c| of_map(&c, |map| contains(map.pluck("value")?, c.arg(1)))),
        (DUCKDB, "map_contains_entry", 3..=3, |c| {
            of_map(&c, |map| contains(map.entries(), Typed::tuple(c.args[1..].to_vec())?))
        }),
        (DUCKDB, "map_concat", 2..=MANY, concat_maps),
        (DUCKDB, "cardinality", 1..=1, |c| {
            of_map(&c, |map| Ok(of_values(&c, vec![map.entries()], Int64, |row| Cell::count(row.length(0)?))))
        }),
    ];

fn type_of(value: Typed) -> Result<Typed> {
    if incx_storage::time::holds(&value.data_type, |leaf| *leaf == Decimal128(38, 0)) {
        return Err(unsupported("`typeof` of a whole number of 38 digits, which may be a hugeint"));
    }
    let name = Typed::text(&spell(&value.data_type));
    // An aggregate makes its query one of groups, and `unnest` repeats its row, so neither can be dropped.
    if has_part(&value.expr, |part| matches!(part, Expr::AggregateFunction(_) | Expr::Unnest(_))) {
        return Ok(Typed::kernel(PerRow::nullable("typeof", |row| Cell::text(row.text(0)?)), [name, value], TEXT));
    }
    Ok(name)
}

fn fields(call: &Call, index: usize) -> Result<Vec<(String, Typed)>> {
    if matches!(call.args[index].data_type, Struct(_)) { Ok(call.args[index].fields()) } else { Err(call.mismatch()) }
}

/// A function of the first argument's fields, which is NULL where the struct is.
fn of_struct(call: &Call, function: impl FnOnce(Vec<(String, Typed)>) -> Result<Typed>) -> Result<Typed> {
    match call.args[0].data_type {
        Null => Ok(Typed::null()),
        _ => unless_null(&call.args[0], function(fields(call, 0)?)?, DuckDb),
    }
}

/// The place of the first field that is a value, NULL included. Text is not read as another type to match it.
fn position(fields: Vec<(String, Typed)>, sought: Typed) -> Result<Typed> {
    let branches = fields.into_iter().zip(1_i32..).filter_map(|((_, field), place)| {
        let types = [&field.data_type, &sought.data_type];
        let is_alike = types.contains(&&Null) || (*types[0] == TEXT) == (*types[1] == TEXT);
        let (a, b) =
            unify(vec![field, sought.clone()], DuckDb).ok().filter(|_| is_alike)?.into_iter().collect_tuple()?;
        Some((a.key().operate(Operator::IsNotDistinctFrom, b.key(), Boolean).expr, Typed::literal(place)))
    });
    let (branches, absent) = (branches.collect_vec(), Typed::null().plain_cast(&Int32));
    if branches.is_empty() { Ok(absent) } else { case(None, branches, absent, DuckDb) }
}

fn of_map(call: &Call, function: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
    match call.args[0].data_type {
        Null => Ok(Typed::null()),
        Map(..) => function(call.arg(0)),
        _ => Err(call.mismatch()),
    }
}

/// Like [`of_map`], for a function whose result is a list even if the map is an untyped NULL.
fn list_of_map(call: &Call, function: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
    if call.args[0].data_type == Null { as_list(call.arg(0)) } else { of_map(call, function) }
}

/// `map_concat`. A key keeps its first place, and takes its last value. The result is NULL only if every map is.
fn concat_maps(call: Call) -> Result<Typed> {
    let maps = unify(call.args.clone(), DuckDb)?;
    of_map(&Call { args: maps.clone(), ..call.clone() }, |_| {
        let entries = concat(maps.iter().cloned().map(Typed::entries).collect())?;
        let keys = entries.clone().map_items(|entry| Ok(entry.field("key")?.key()))?;
        let latest = of_values(&call, vec![keys], list_of(Int64), |row| {
            let keys = row.keys(0)?;
            let last: HashMap<_, _> = keys.iter().zip(0_usize..).collect();
            places(keys.iter().unique().map(|key| last[&key]))
        });
        let any = chain(maps.iter().map(|map| Typed::boolean(map.expr.clone().is_not_null())).collect(), Operator::Or);
        case(None, vec![(any.expr, select(entries, latest).into_map()?)], Typed::null(), DuckDb)
    })
}

fn from_lists(call: Call) -> Result<Typed> {
    let list = |at| match call.args.len() {
        0 => Typed::list(Vec::new(), DuckDb),
        1 => Err(call.mismatch()),
        _ => as_list(call.arg(at)),
    };
    // A key's type must be able to hold a value.
    let keys = list(0)
        .and_then(|keys| if keys.item_type().is_null() { keys.cast(&list_of(Int64), DuckDb) } else { Ok(keys) })?;
    let lists = vec![keys, list(1)?];
    let are_paired = of_values(&call, lists.clone(), Boolean, |row| match row.length(0)? == row.length(1)? {
        true => Cell::boolean(true),
        false => Cell::fail(Error::data("a map's lists of keys and of values differ in length")),
    });
    case(None, vec![(are_paired.expr, zip(lists, false)?.into_map()?)], Typed::null(), DuckDb)
}
