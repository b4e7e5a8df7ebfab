//! Snowflake's objects.

use itertools::Itertools;

use super::As::{Document, Flag, Value};
use super::{arguments, each_row, json_literal, of_values};
use crate::dialect::functions::{Binding, Call, MANY, SNOWFLAKE};
use crate::dialect::kernels::nested::json::{Json, NULL, Shape, array, object};
use crate::dialect::kernels::nested::json_reader::sorted_object;
use crate::dialect::kernels::per_row::{Cell, NullableRow};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::unsupported;
use crate::dialect::types::JSON;
use crate::{Error, Result};

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "object_construct", 0..=MANY, |c| {
        of_pairs(&c, |row| build(pairs(row).filter_map(|(key, value)| Some((key?, value?)))))
    }),
    (SNOWFLAKE, "object_construct_keep_null", 0..=MANY, |c| {
        of_pairs(&c, |row| build(pairs(row).filter_map(|(key, value)| Some((key?, value.unwrap_or(NULL))))))
    }),
    (SNOWFLAKE, "object_keys", 1..=1, |c| {
        each_row(&c, &[Document], JSON, |row| {
            with_object(row, |object| Cell::text(array(object.members().map(|(key, _)| key))))
        })
    }),
    (SNOWFLAKE, "object_insert", 3..=4, |c| {
        each_row(&c, &[Document, Value, Value, Flag], JSON, |row| {
            let (key, replaces) = (row.json(1).and_then(Json::present), row.boolean(3) == Some(true));
            with_object(row, |object| {
                build(object.members().filter(|(own, _)| !replaces || Some(*own) != key).chain(key.zip(row.json(2))))
            })
        })
    }),
    (SNOWFLAKE, "object_delete", 2..=MANY, |c| each_row(&c, &[Document, Value], JSON, |row| keep(row, false))),
    (SNOWFLAKE, "object_pick", 2..=MANY, |c| each_row(&c, &[Document, Value], JSON, |row| keep(row, true))),
    (SNOWFLAKE, "arrays_to_object", 2..=2, |c| {
        each_row(&c, &[Document], JSON, |row| {
            let (keys, values) = (row.json(0)?.only(Shape::Array)?.items(), row.json(1)?.only(Shape::Array)?.items());
            if keys.clone().count() != values.clone().count() {
                return Cell::fail(Error::data("the arrays of keys and of values differ in length"));
            }
            build(keys.zip(values).filter_map(|(key, value)| Some((key.present()?, value.defined().unwrap_or(NULL)))))
        })
    }),
];

/// A column's name as Snowflake keeps it: in upper case, unless it was given in quotes. A table does not record that.
pub(in crate::dialect) fn object_key(column: &str, query: &str) -> Result<Typed> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$');
    if !column.chars().all(in_name) || query.contains(&format!("\"{column}\"")) {
        return Ok(Typed::text(column));
    }
    let is_mixed = column != column.to_uppercase() && column != column.to_lowercase();
    if is_mixed && !query.split(|c| !in_name(c)).contains(&column) {
        return Err(unsupported(format!("`*` as an object's keys, since `{column}` may have been named in quotes"))
            .with_hint(format!("select it first, as `{column}` for a key in upper case or else as `\"{column}\"`")));
    }
    Ok(Typed::text(&column.to_uppercase()))
}

/// A function of keys and values in turn, which gives an empty object for none.
pub(super) fn of_pairs(call: &Call, function: super::RowFunction) -> Result<Typed> {
    match call.args.len() {
        0 => Ok(json_literal("{}")),
        count if count % 2 == 1 => Err(Error::query(format!("`{}` takes a value after each key", call.name))),
        _ => Ok(of_values(call, arguments(call, &[Value])?, JSON, function)),
    }
}

pub(super) fn pairs<'a>(row: &NullableRow<'a>) -> impl Iterator<Item = (Option<Json<'a>>, Option<Json<'a>>)> {
    (0..row.width()).map(|arg| row.json(arg)).tuples()
}

pub(super) fn build<'a>(members: impl Iterator<Item = (Json<'a>, Json<'a>)>) -> Option<Cell<'static>> {
    let members = members.collect_vec();
    match members.iter().find(|(key, _)| key.shape() != Shape::Text) {
        Some((key, _)) => Cell::fail(Error::data(format!("an object's key must be text, and {} is not", key.0))),
        None => Cell::text_or_fail(sorted_object(members.into_iter())),
    }
}

fn with_object<'a>(row: &NullableRow<'a>, work: impl FnOnce(Json<'a>) -> Option<Cell<'a>>) -> Option<Cell<'a>> {
    match row.json(0)?.present()? {
        object if object.shape() == Shape::Object => work(object),
        other => Cell::fail(Error::data(format!("{:.100} is not an object", other.0))),
    }
}

/// The members whose keys are, or are not, among the later arguments and their items.
fn keep<'a>(row: &NullableRow<'a>, listed: bool) -> Option<Cell<'a>> {
    let keys = (1..row.width()).filter_map(|arg| row.json(arg)).flat_map(|key| key.items().chain([key])).collect_vec();
    with_object(row, |whole| Cell::text(object(whole.members().filter(|(key, _)| keys.contains(key) == listed))))
}
