//! Paths, subscripts and slices.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringBuilder, StringViewBuilder};
use arrow::datatypes::DataType::{self, Boolean, Int64, List, Map, Null, Struct};
use datafusion::functions_nested::extract::array_element_udf;
use datafusion::logical_expr::lit;

use super::list::{positions_of, select};
use super::{As, is_semi_structured};
use crate::dialect::kernels::nested::json::{Json, Shape};
use crate::dialect::kernels::nested::json_index;
use crate::dialect::kernels::nested::json_path::{Path, Step};
use crate::dialect::kernels::nested::json_reader::spelt;
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow, array_of};
use crate::dialect::limits::check_expr;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::unify::case;
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{JSON, TEXT, describe, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

/// The form in which the JSON that a path finds is returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Json,
    Text,
    Scalar,
    Type,
    Keys,
    Length,
    Exists,
}

impl Reading {
    fn data_type(self) -> DataType {
        match self {
            Self::Json => JSON,
            Self::Text | Self::Scalar | Self::Type => TEXT,
            Self::Keys => list_of(TEXT),
            Self::Length => Int64,
            Self::Exists => Boolean,
        }
    }

    fn read(self, found: Option<Json<'_>>, dialect: Dialect) -> Option<Cell<'_>> {
        match self {
            Self::Json => Cell::text(spelt(found?, dialect)),
            Self::Text => Cell::text(text_of(found?, dialect)?),
            Self::Scalar if found?.is_nested() => None,
            Self::Scalar => Cell::text(spelt(found?.present()?, dialect)),
            Self::Type => Cell::text(duckdb_type(found?)),
            Self::Keys => Cell::several(found?.members().map(|(key, _)| Cell::text(key.text()))),
            Self::Length => Cell::count(found?.items().count()),
            Self::Exists => Cell::boolean(found.is_some()),
        }
    }
}

#[inline]
fn text_of(json: Json<'_>, dialect: Dialect) -> Option<Cow<'_, str>> {
    Some(if json.shape() == Shape::Text { json.text() } else { spelt(json.present()?, dialect) })
}

pub(super) fn duckdb_type(json: Json) -> &'static str {
    match json.shape() {
        Shape::Number if json.0.parse::<u64>().is_ok() => "UBIGINT",
        Shape::Number if json.0.parse::<i64>().is_ok() => "BIGINT",
        Shape::Number => "DOUBLE",
        Shape::Boolean => "BOOLEAN",
        Shape::Text => "VARCHAR",
        Shape::Object => "OBJECT",
        Shape::Array => "ARRAY",
        Shape::Null | Shape::Undefined => "NULL",
    }
}

/// Reads a document at a path that is known when the query is planned. A wildcard gives a list.
pub(super) fn at_steps(document: Typed, path: Path, reading: Reading, dialect: Dialect) -> Result<Typed> {
    let name = format!("{dialect} {reading:?} {path:?}");
    if path.has_wildcard() {
        let all = PerRow::nullable(name, move |row| {
            Cell::several(path.find_all(row.json(0)?).into_iter().map(|found| reading.read(Some(found), dialect)))
        });
        return Ok(Typed::kernel(all, [As::Document.convert(document, dialect)?], list_of(reading.data_type())));
    }
    // Indexing checks text too.
    let is_text = dialect == DuckDb && document.data_type == TEXT;
    let document = if is_text { document } else { As::Document.convert(document, dialect)? };
    let indexed = Struct(json_index::fields(&document.data_type));
    let read = move |args: &[ArrayRef], returns: &DataType| {
        let found = json_index::find(&args[0], &path);
        // The two common readings go straight into their arrays.
        match reading {
            Reading::Json => {
                let mut texts = LargeStringBuilder::with_capacity(args[0].len(), 16 * args[0].len());
                found.for_each(|found| texts.append_option(found.flatten().map(|json| spelt(json, dialect))));
                Ok(Arc::new(texts.finish()) as ArrayRef)
            }
            Reading::Text => {
                let mut texts = StringViewBuilder::with_capacity(args[0].len());
                found.for_each(|found| texts.append_option(found.flatten().and_then(|json| text_of(json, dialect))));
                Ok(Arc::new(texts.finish()) as ArrayRef)
            }
            _ => array_of(found.map(|found| reading.read(found?, dialect)).collect(), returns),
        }
    };
    let indexed = Typed::kernel(json_index::INDEX, [document], indexed);
    Ok(Typed::kernel(PerRow { name, value: Box::new(read) }, [indexed], reading.data_type()))
}

/// Reads a document at a path, an index, or each of a list of paths.
pub(super) fn at_path(document: Typed, path: Typed, reading: Reading, dialect: Dialect) -> Result<Typed> {
    if let Some(text) = path.as_text() {
        return at_steps(document, Path::parse(text, dialect)?, reading, dialect);
    }
    let (document, name) = (As::Document.convert(document, dialect)?, format!("{dialect} {reading:?}"));
    if let List(_) = path.data_type {
        let each = PerRow::nullable(name + " at each", move |row| {
            let json = row.json(0)?;
            let mut cells = Vec::new();
            for path in row.items(1)? {
                match path.text(0).and_then(|path| read_at(json, path, reading, dialect)) {
                    failure @ Some(Cell::Failure(_)) => return failure,
                    cell => cells.push(cell),
                }
            }
            Cell::several(cells)
        });
        return Ok(Typed::kernel(each, [document, path.cast(&list_of(TEXT), dialect)?], list_of(reading.data_type())));
    }
    let to = if path.data_type.is_integer() { Int64 } else { TEXT };
    let one = PerRow::nullable(name, move |row| match row.integer(1) {
        Some(index) => reading.read(row.json(0)?.item(index), dialect),
        None => read_at(row.json(0)?, row.text(1)?, reading, dialect),
    });
    Ok(Typed::kernel(one, [document, path.cast(&to, dialect)?], reading.data_type()))
}

fn read_at<'a>(json: Json<'a>, path: &str, reading: Reading, dialect: Dialect) -> Option<Cell<'a>> {
    match Path::parse(path, dialect) {
        Ok(path) if path.has_wildcard() => Cell::fail(Error::data("only a constant JSON path can have a wildcard")),
        Ok(path) => reading.read(path.find(json), dialect),
        Err(error) => Cell::fail(error),
    }
}

/// Snowflake's `value[a][b]`, where each step is a key or an index from 0. Constant steps are taken in one pass.
pub(in crate::dialect) fn variant_path(mut value: Typed, steps: Vec<Typed>) -> Result<Typed> {
    let mut known = Vec::new();
    let take_known = |value: Typed, known: Vec<Step>| match known.is_empty() {
        true => As::Document.convert(value, Snowflake),
        false => at_steps(value, Path(known), Reading::Json, Snowflake),
    };
    for step in steps {
        let fields = if known.is_empty() { value.fields() } else { Vec::new() };
        match (step.as_text(), step.as_integer()) {
            // A struct's other fields need not become JSON.
            (Some(key), _) => match fields.into_iter().find(|(name, _)| name == key) {
                Some((_, field)) if is_semi_structured(&field.data_type) => value = field,
                Some((_, field)) => value = field.cast(&JSON, Snowflake)?,
                None => known.push(Step::Key(key.to_owned())),
            },
            (_, Some(index @ 0..)) => known.push(Step::Index(index)),
            _ => {
                let args = [take_known(value, std::mem::take(&mut known))?, As::Value.convert(step, Snowflake)?];
                value = Typed::kernel(PerRow::nullable("get", variant_step), args, JSON);
            }
        }
    }
    take_known(value, known)
}

fn variant_step<'a>(row: &NullableRow<'a>) -> Option<Cell<'a>> {
    let (json, step) = (row.json(0)?, row.json(1)?);
    let found = match step.0.parse::<i64>() {
        Ok(index @ 0..) => json.item(index),
        Ok(index) => return Cell::fail(Error::data(format!("an array's index cannot be negative, as {index} is"))),
        Err(_) => json.member(&step.only(Shape::Text)?.text()),
    };
    Cell::text(found?.defined()?.0)
}

/// DuckDB's `value[index]`, and its `value.name`.
pub(in crate::dialect) fn subscript(value: Typed, index: Typed) -> Result<Typed> {
    match (&value.data_type, index.as_text(), index.as_integer()) {
        (Null, ..) => Ok(value),
        (Struct(_), Some(name), _) => value.field(name),
        (Struct(_), _, Some(place @ 1..)) => match value.fields().into_iter().nth(place as usize - 1) {
            Some((_, field)) => Ok(field),
            None => Err(Error::query(format!("the struct has no field {place}"))),
        },
        (List(_), ..) if value.item_type() == Null => Ok(Typed::null()),
        (List(_), ..) => {
            let returns = value.item_type();
            Ok(Typed::new(array_element_udf().call(vec![value.expr, index.cast(&Int64, DuckDb)?.expr]), returns))
        }
        (Map(..), ..) => subscript(values_at(value, index)?, Typed::literal(1_i64)),
        (&JSON, ..) => at_path(value, index, Reading::Json, DuckDb),
        (&TEXT, ..) => slice(value, [Some(index.clone()), Some(index), None]),
        (other, ..) => Err(unsupported(format!("this subscript of {}", describe(other)))),
    }
}

/// A list of the value that a map has for a key, or an empty one.
pub(super) fn values_at(map: Typed, key: Typed) -> Result<Typed> {
    check_expr(&map.expr)?;
    Ok(select(map.clone().pluck("value")?, positions_of(map.pluck("key")?, key)?))
}

/// DuckDB's `value[first:last:step]` of a list or text. Places count from 1, or back from -1.
pub(in crate::dialect) fn slice(value: Typed, [first, last, step]: [Option<Typed>; 3]) -> Result<Typed> {
    let step = step.unwrap_or_else(|| Typed::literal(1_i64)).cast(&Int64, DuckDb)?;
    // A bound that is left out is the end at which the step starts, or the one that it goes to.
    let bound = |written: Option<Typed>, forward: i64| match (written, step.as_integer()) {
        (Some(written), _) => written.cast(&Int64, DuckDb),
        (None, Some(step)) => Ok(Typed::literal(if step < 0 { -forward } else { forward })),
        (None, None) => {
            let backward = (step.expr.clone().lt(lit(0_i64)), Typed::literal(-forward));
            case(None, vec![backward], Typed::literal(forward), DuckDb)
        }
    };
    let args = [value.clone(), bound(first, 1)?, bound(last, -1)?, step.clone()];
    match value.data_type {
        Null => Ok(value),
        List(_) => {
            let places = PerRow::nullable("slice", |row| match row.integer(3)? {
                0 => Cell::fail(Error::data("a slice's step cannot be zero")),
                _ => Cell::several(places(row, row.length(0)?)?.into_iter().map(Cell::count)),
            });
            Ok(select(value, Typed::kernel(places, args, list_of(Int64))))
        }
        TEXT if args[3].as_integer() == Some(1) => {
            let characters = PerRow::nullable("slice of text", |row| {
                let characters: Vec<_> = row.text(0)?.chars().collect();
                Cell::text(places(row, characters.len())?.into_iter().map(|at| characters[at]).collect::<String>())
            });
            Ok(Typed::kernel(characters, args, TEXT))
        }
        DataType::BinaryView if args[3].as_integer() == Some(1) => {
            let bytes = PerRow::nullable("slice of binary", |row| {
                let bytes = row.bytes(0)?;
                Some(Cell::Bytes(places(row, bytes.len())?.into_iter().map(|at| bytes[at]).collect()))
            });
            Ok(Typed::kernel(bytes, args, DataType::BinaryView))
        }
        other => Err(unsupported(format!("this slice of {}", describe(&other)))),
    }
}

fn places(row: &NullableRow, length: usize) -> Option<Vec<usize>> {
    let (length, step) = (length as i64, row.integer(3)?);
    let from_start = |place: i64| if place < 0 { place + length + 1 } else { place };
    let (first, last) = (from_start(row.integer(1)?), from_start(row.integer(2)?));
    let (low, high) = if step < 0 { (last, first) } else { (first, last) };
    let (range, stride) = (low.max(1) as usize - 1..high.clamp(0, length) as usize, step.unsigned_abs() as usize);
    Some(if step < 0 { range.rev().step_by(stride).collect() } else { range.step_by(stride).collect() })
}
