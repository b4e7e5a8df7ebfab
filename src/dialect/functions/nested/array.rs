//! Snowflake's arrays. They count from 0, and hold SQL's NULL as `undefined`.

use arrow::datatypes::DataType::{Boolean, Int64};
use itertools::Itertools;

use super::As::{Document, Flag, Integer, Text, Value};
use super::split::series;
use super::{RowFunction, each_row, json_literal, of_values};
use crate::dialect::functions::{Binding, Call, MANY, SNOWFLAKE};
use crate::dialect::kernels::nested::json::{Json, Shape, UNDEFINED, array};
use crate::dialect::kernels::nested::keys::variant_key;
use crate::dialect::kernels::per_row::{Cell, NullableRow};
use crate::dialect::meaning::Typed;
use crate::dialect::types::{JSON, TEXT, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::Snowflake;

const MISSING: Json = Json(UNDEFINED);
/// The longest gap that `array_insert` may leave.
const MAX_GAP: usize = 1_000_000;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "array_construct", 0..=MANY, |c| construct(&c, |row| of((0..row.width()).map(|arg| item(row, arg))))),
    (SNOWFLAKE, "array_construct_compact", 0..=MANY, |c| {
        construct(&c, |row| of((0..row.width()).filter_map(|arg| row.json(arg))))
    }),
    (SNOWFLAKE, "array_size", 1..=1, |c| each_row(&c, &[Document], Int64, |row| Cell::count(items(row, 0)?.count()))),
    (SNOWFLAKE, "array_contains", 2..=2, |c| {
        each_row(&c, &[Value, Document], Boolean, |row| {
            let found = items(row, 1)?.any(equal_to(item(row, 0)));
            (found || row.json(0).is_some()).then_some(Cell::Boolean(found))
        })
    }),
    (SNOWFLAKE, "array_position", 2..=2, |c| {
        each_row(&c, &[Value, Document], Int64, |row| Cell::count(items(row, 1)?.position(equal_to(item(row, 0)))?))
    }),
    (SNOWFLAKE, "array_append", 2..=2, |c| with_item(&c, |row| of(items(row, 0)?.chain([item(row, 1)])))),
    (SNOWFLAKE, "array_prepend", 2..=2, |c| with_item(&c, |row| of([item(row, 1)].into_iter().chain(items(row, 0)?)))),
    (SNOWFLAKE, "array_cat", 2..=2, |c| of_arrays(&c, |row| of(items(row, 0)?.chain(items(row, 1)?)))),
    (SNOWFLAKE, "array_insert", 3..=3, |c| each_row(&c, &[Document, Integer, Value], JSON, insert)),
    (SNOWFLAKE, "array_slice", 3..=3, |c| {
        each_row(&c, &[Document, Integer], JSON, |row| {
            let place = |arg| Some(from_start(row.integer(arg)?, items(row, 0)?.count()).max(0) as usize);
            of(items(row, 0)?.take(place(2)?).skip(place(1)?))
        })
    }),
    (SNOWFLAKE, "array_remove", 2..=2, |c| {
        with_item(&c, |row| {
            let is_removed = equal_to(row.json(1)?);
            of(items(row, 0)?.filter(|item| !is_removed(*item)))
        })
    }),
    (SNOWFLAKE, "array_remove_at", 2..=2, |c| {
        each_row(&c, &[Document, Integer], JSON, |row| {
            let removed = from_start(row.integer(1)?, items(row, 0)?.count());
            of(items(row, 0)?.zip(0..).filter(|(_, place)| *place != removed).map(|(item, _)| item))
        })
    }),
    (SNOWFLAKE, "array_compact", 1..=1, |c| of_arrays(&c, |row| of(items(row, 0)?.filter_map(Json::present)))),
    (SNOWFLAKE, "array_distinct", 1..=1, |c| {
        of_arrays(&c, |row| of(items(row, 0)?.unique_by(|item| variant_key(*item))))
    }),
    (SNOWFLAKE, "array_reverse", 1..=1, |c| of_arrays(&c, |row| of(items(row, 0)?.collect_vec().into_iter().rev()))),
    (SNOWFLAKE, "array_sort", 1..=3, |c| each_row(&c, &[Document, Flag], JSON, sort)),
    (SNOWFLAKE, "array_min", 1..=1, |c| {
        of_arrays(&c, |row| {
            Cell::text(items(row, 0)?.filter_map(Json::defined).min_by_key(|item| variant_key(*item))?.0)
        })
    }),
    (SNOWFLAKE, "array_max", 1..=1, |c| {
        of_arrays(&c, |row| {
            Cell::text(items(row, 0)?.filter_map(Json::defined).max_by_key(|item| variant_key(*item))?.0)
        })
    }),
    (SNOWFLAKE, "array_flatten", 1..=1, |c| {
        of_arrays(&c, |row| match items(row, 0)?.find(|item| item.shape() != Shape::Array) {
            Some(other) => Cell::fail(Error::data(format!("{:.100} is not an array", other.present()?.0))),
            None => of(items(row, 0)?.flat_map(Json::items)),
        })
    }),
    (SNOWFLAKE, "array_intersection", 2..=2, |c| of_arrays(&c, |row| of(matched(row, true)?))),
    (SNOWFLAKE, "array_except", 2..=2, |c| of_arrays(&c, |row| of(matched(row, false)?))),
    (SNOWFLAKE, "arrays_overlap", 2..=2, |c| {
        each_row(&c, &[Document], Boolean, |row| Cell::boolean(matched(row, true)?.next().is_some()))
    }),
    (SNOWFLAKE, "array_to_string", 2..=2, |c| {
        let array = Document.convert(c.arg(0), Snowflake)?.cast(&list_of(TEXT), Snowflake)?;
        Ok(of_values(&c, vec![array, Text.convert(c.arg(1), Snowflake)?], TEXT, |row| {
            Cell::text(row.items(0)?.map(|item| item.text(0).unwrap_or_default()).join(row.text(1)?))
        }))
    }),
    (SNOWFLAKE, "array_generate_range", 2..=3, |c| series(&c, false)?.cast(&JSON, Snowflake)),
];

/// A variant that is made from arrays.
fn of_arrays(call: &Call, function: RowFunction) -> Result<Typed> {
    each_row(call, &[Document], JSON, function)
}

/// A variant that is made from an array and an item.
fn with_item(call: &Call, function: RowFunction) -> Result<Typed> {
    each_row(call, &[Document, Value], JSON, function)
}

fn construct(call: &Call, function: RowFunction) -> Result<Typed> {
    if call.args.is_empty() { Ok(json_literal("[]")) } else { each_row(call, &[Value], JSON, function) }
}

fn items<'a>(row: &NullableRow<'a>, arg: usize) -> Option<impl Iterator<Item = Json<'a>> + use<'a>> {
    Some(row.json(arg)?.only(Shape::Array)?.items())
}

/// An argument as an array holds it.
fn item<'a>(row: &NullableRow<'a>, arg: usize) -> Json<'a> {
    row.json(arg).unwrap_or(MISSING)
}

fn of<'a>(items: impl IntoIterator<Item = Json<'a>>) -> Option<Cell<'a>> {
    Cell::text(array(items))
}

fn equal_to(wanted: Json) -> impl Fn(Json) -> bool + use<> {
    let key = variant_key(wanted);
    move |item: Json| variant_key(item) == key
}

fn from_start(place: i64, length: usize) -> i64 {
    if place < 0 { place + length as i64 } else { place }
}

fn insert<'a>(row: &NullableRow<'a>) -> Option<Cell<'a>> {
    let mut items = items(row, 0)?.collect_vec();
    let place = from_start(row.integer(1)?, items.len());
    let gap = if place < 0 { place.unsigned_abs() as usize } else { (place as usize).saturating_sub(items.len()) };
    if gap > MAX_GAP {
        return Cell::fail(Error::data(format!("`array_insert` would leave a gap of over {MAX_GAP} items")));
    }
    let at = if place < 0 { 0 } else { items.len() };
    items.splice(at..at, vec![MISSING; gap]);
    items.insert(place.max(0) as usize, item(row, 2));
    of(items)
}

fn sort<'a>(row: &NullableRow<'a>) -> Option<Cell<'a>> {
    let flag = |arg, default| if arg < row.width() { row.boolean(arg) } else { Some(default) };
    let (mut known, nulls): (Vec<_>, Vec<_>) = items(row, 0)?.partition(|item| item.defined().is_some());
    known.sort_by_cached_key(|item| variant_key(*item));
    let ascending = flag(1, true)?;
    if !ascending {
        known.reverse();
    }
    of(if flag(2, !ascending)? { [nulls, known] } else { [known, nulls] }.concat())
}

/// The first array's items that can each be paired with one of the second's, or else the others.
fn matched<'a>(row: &NullableRow<'a>, paired: bool) -> Option<impl Iterator<Item = Json<'a>> + use<'a>> {
    let mut unpaired = items(row, 1)?.map(variant_key).counts();
    Some(items(row, 0)?.filter(move |item| {
        let count = unpaired.get_mut(&variant_key(*item)).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some() == paired
    }))
}
