//! DuckDB's JSON functions.

use arrow::datatypes::DataType::{self, Boolean};
use arrow::datatypes::Field;
use itertools::Itertools;

use super::As::{Document, Text, Value};
use super::access::{Reading, at_path};
use super::json_edit::rewrite;
use super::json_structure::describe_structure;
use super::object::{of_pairs, pairs};
use super::{each_row, json_literal};
use crate::dialect::declared::stored;
use crate::dialect::functions::{Binding, Call, DUCKDB, MANY};
use crate::dialect::kernels::nested::from_json::{FromJson, Misfit};
use crate::dialect::kernels::nested::json::{Json, NULL, Shape, array, object};
use crate::dialect::kernels::nested::json_reader::{Fault, check, normalize};
use crate::dialect::kernels::per_row::Cell;
use crate::dialect::limits::{MAX_BRACKETS, check_expr};
use crate::dialect::meaning::Typed;
use crate::dialect::syntax::parse_cast;
use crate::dialect::types::{JSON, TEXT, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::DuckDb;

pub(super) const BINDINGS: &[Binding] = &[
    (DUCKDB, "json_extract json_extract_path", 2..=2, |c| read(&c, Reading::Json)),
    (DUCKDB, "json_extract_string json_extract_path_text", 2..=2, |c| read(&c, Reading::Text)),
    (DUCKDB, "json_value", 2..=2, |c| read(&c, Reading::Scalar)),
    (DUCKDB, "json_exists", 2..=2, |c| read(&c, Reading::Exists)),
    (DUCKDB, "json_type", 1..=2, |c| read(&c, Reading::Type)),
    (DUCKDB, "json_keys", 1..=2, |c| read(&c, Reading::Keys)),
    (DUCKDB, "json_array_length", 1..=2, |c| read(&c, Reading::Length)),
    (DUCKDB, "json", 1..=1, |c| read(&c, Reading::Json)),
    (DUCKDB, "json_valid", 1..=1, |c| {
        each_row(&c, &[Text], Boolean, |row| match check(row.text(0)?) {
            Err(fault @ Fault::TooDeep) => Cell::fail(fault.error("")),
            checked => Cell::boolean(checked.is_ok()),
        })
    }),
    (DUCKDB, "to_json json_quote array_to_json row_to_json", 1..=1, |c| Value.convert(c.arg(0), DuckDb)),
    (DUCKDB, "json_array", 0..=MANY, |c| match c.args.is_empty() {
        true => Ok(json_literal("[]")),
        false => each_row(&c, &[Value], JSON, |row| {
            Cell::text(array((0..row.width()).map(|arg| row.json(arg).unwrap_or(NULL))))
        }),
    }),
    (DUCKDB, "json_object", 0..=MANY, |c| {
        if c.args.iter().step_by(2).any(|key| key.data_type != TEXT) {
            return Err(Error::query("the keys of `json_object` must be text"));
        }
        of_pairs(&c, |row| {
            match pairs(row).map(|(key, value)| Some((key?, value.unwrap_or(NULL)))).collect::<Option<Vec<_>>>() {
                Some(members) => Cell::text(object(members)),
                None => Cell::fail(Error::data("a JSON key cannot be NULL")),
            }
        })
    }),
    (DUCKDB, "json_structure", 1..=1, |c| rewrite(&c, describe_structure)),
    (DUCKDB, "json_contains", 2..=2, |c| {
        each_row(&c, &[Document], Boolean, |row| {
            // Reading both documents bounds their depth.
            let read = |text: &str| normalize(text, DuckDb).map_err(|fault| fault.error(text));
            match (read(row.text(0)?), read(row.text(1)?)) {
                (Ok(whole), Ok(part)) => Cell::boolean(contains(Json(&whole), Json(&part))),
                (Err(error), _) | (_, Err(error)) => Cell::fail(error),
            }
        })
    }),
    (DUCKDB, "from_json json_transform", 2..=2, |c| transform(&c, Misfit::Null)),
    (DUCKDB, "from_json_strict json_transform_strict", 2..=2, |c| transform(&c, Misfit::Error)),
];

fn read(call: &Call, reading: Reading) -> Result<Typed> {
    at_path(call.arg(0), if call.has(1) { call.arg(1) } else { Typed::text("$") }, reading, DuckDb)
}

/// Whether the value, or any within it, has all that the part has.
fn contains(whole: Json, part: Json) -> bool {
    let mut unseen = vec![whole];
    while let Some(value) = unseen.pop() {
        if covers(value, part) {
            return true;
        }
        unseen.extend(value.children());
    }
    false
}

fn covers(value: Json, part: Json) -> bool {
    match part.shape() {
        shape if shape != value.shape() => false,
        Shape::Array => part.items().all(|wanted| value.items().any(|item| covers(item, wanted))),
        Shape::Object => {
            part.members().all(|(key, wanted)| value.member(&key.text()).is_some_and(|own| covers(own, wanted)))
        }
        _ => value == part,
    }
}

fn transform(call: &Call, misfit: Misfit) -> Result<Typed> {
    let written = call.constant_text(1)?;
    check(written).map_err(|fault| fault.error(written))?;
    let returns = structure(Json(written.trim_ascii()), 0)?;
    let value = Typed::kernel(FromJson { dialect: DuckDb, misfit }, [call.cast(0, &JSON)?], stored(&returns));
    let or_null = misfit == Misfit::Null;
    narrowed(value.convert(&returns, DuckDb, or_null)?, Json(written.trim_ascii()), or_null)
}

/// Checks the parts whose type is stored as a wider one, such as `timestamp_s`.
fn narrowed(value: Typed, structure: Json, or_null: bool) -> Result<Typed> {
    check_expr(&value.expr)?;
    if let Some(item) = structure.items().next() {
        return value.map_items(|value| narrowed(value, item, or_null));
    }
    if structure.shape() == Shape::Text {
        let Some(narrowing) = parse_cast(&structure.text(), DuckDb)?.1 else { return Ok(value) };
        return value.narrow(narrowing, DuckDb, or_null);
    }
    let fields = value.fields().into_iter().zip(structure.children());
    let fields =
        fields.map(|((name, field), own)| Ok((name, narrowed(field, own, or_null)?))).collect::<Result<Vec<_>>>()?;
    if fields == value.fields() { Ok(value) } else { Typed::structure(fields, Some(value)) }
}

/// The type that JSON such as `{"a": ["INTEGER"]}` describes.
fn structure(json: Json, depth: usize) -> Result<DataType> {
    let fields = json.members().map(|(key, value)| Ok(Field::new(key.text(), structure(value, depth + 1)?, true)));
    match (json.shape(), json.items().exactly_one().ok()) {
        _ if depth > MAX_BRACKETS => Err(Error::query(format!("a JSON structure has at most {MAX_BRACKETS} levels"))),
        (Shape::Text, _) => Ok(parse_cast(&json.text(), DuckDb)?.0),
        (_, Some(item)) => Ok(list_of(structure(item, depth + 1)?)),
        (Shape::Object, _) if json.members().next().is_some() => {
            Ok(DataType::Struct(fields.collect::<Result<Vec<_>>>()?.into()))
        }
        _ => Err(Error::query(format!("{:.100} is not a type's name, an object, or an array of one item", json.0))),
    }
}
