//! Snowflake's variants: reading and writing them, and asking what they hold.

use arrow::datatypes::DataType::{self, Boolean, Decimal128, Float64, Int64};

use super::As::{Document, Text, Value};
use super::access::{Reading, at_path, duckdb_type, variant_path};
use super::each_row;
use crate::dialect::functions::{Binding, Call, SNOWFLAKE};
use crate::dialect::kernels::nested::json::{Json, Shape};
use crate::dialect::kernels::nested::json_reader::{Fault, normalize};
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::unify::unless_null;
use crate::dialect::types::{JSON, Narrowing, TEXT};
use crate::{Error, Result};
use incx_storage::format::Dialect::Snowflake;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "parse_json", 1..=1, |c| Ok(parse(c.text(0)?, false))),
    (SNOWFLAKE, "try_parse_json", 1..=1, |c| Ok(parse(c.text(0)?, true))),
    (SNOWFLAKE, "check_json", 1..=1, |c| {
        each_row(&c, &[Text], TEXT, |row| {
            let text = Some(row.text(0)?).filter(|text| !text.trim_ascii().is_empty())?;
            Cell::text(normalize(text, Snowflake).err()?.error(text).message().to_owned())
        })
    }),
    (SNOWFLAKE, "to_json", 1..=1, |c| Ok(Document.convert(c.arg(0), Snowflake)?.plain_cast(&TEXT))),
    (SNOWFLAKE, "to_variant", 1..=1, |c| c.cast(0, &JSON)),
    (SNOWFLAKE, "to_array", 1..=1, |c| c.cast(0, &JSON)?.narrow(Narrowing::Array, Snowflake, false)),
    (SNOWFLAKE, "to_object", 1..=1, |c| c.cast(0, &JSON)?.narrow(Narrowing::Object, Snowflake, false)),
    (SNOWFLAKE, "strip_null_value", 1..=1, |c| {
        each_row(&c, &[Value], JSON, |row| Cell::text(row.json(0)?.present()?.0))
    }),
    (SNOWFLAKE, "get", 2..=2, |c| variant_path(c.arg(0), vec![c.arg(1)])),
    (SNOWFLAKE, "get_path", 2..=2, |c| at_path(c.arg(0), c.text(1)?, Reading::Json, Snowflake)),
    (SNOWFLAKE, "get_ignore_case", 2..=2, |c| {
        each_row(&c, &[Document, Text], JSON, |row| {
            let (object, wanted) = (row.json(0)?, row.text(1)?);
            let alike =
                || object.members().filter(|(key, _)| key.text().to_lowercase() == wanted.to_lowercase()).last();
            Cell::text(object.member(wanted).or_else(|| Some(alike()?.1))?.0)
        })
    }),
    (SNOWFLAKE, "json_extract_path_text", 2..=2, |c| {
        let document = if c.args[0].data_type == TEXT { parse(c.arg(0), false) } else { c.arg(0) };
        at_path(document, c.text(1)?, Reading::Json, Snowflake)?.cast(&TEXT, Snowflake)
    }),
    (SNOWFLAKE, "typeof", 1..=1, |c| match time_kind(&c) {
        Some(kind) => unless_null(&c.args[0], Typed::text(kind), Snowflake),
        None => each_row(&c, &[Value], TEXT, |row| Cell::text(type_name(row.json(0)?))),
    }),
    (SNOWFLAKE, "is_array", 1..=1, |c| is_kind(&c, &["ARRAY"])),
    (SNOWFLAKE, "is_object", 1..=1, |c| is_kind(&c, &["OBJECT"])),
    (SNOWFLAKE, "is_boolean", 1..=1, |c| is_kind(&c, &["BOOLEAN"])),
    (SNOWFLAKE, "is_varchar is_char", 1..=1, |c| is_kind(&c, &["VARCHAR"])),
    (SNOWFLAKE, "is_null_value", 1..=1, |c| is_kind(&c, &["NULL_VALUE"])),
    (SNOWFLAKE, "is_integer", 1..=1, |c| is_kind(&c, &["INTEGER"])),
    (SNOWFLAKE, "is_decimal", 1..=1, |c| is_kind(&c, EXACT_NUMBERS)),
    (SNOWFLAKE, "is_double is_real", 1..=1, |c| is_kind(&c, NUMBERS)),
    (SNOWFLAKE, "as_array", 1..=1, |c| as_kind(&c, &["ARRAY"], &JSON)),
    (SNOWFLAKE, "as_object", 1..=1, |c| as_kind(&c, &["OBJECT"], &JSON)),
    (SNOWFLAKE, "as_boolean", 1..=1, |c| as_kind(&c, &["BOOLEAN"], &Boolean)),
    (SNOWFLAKE, "as_varchar as_char", 1..=1, |c| as_kind(&c, &["VARCHAR"], &TEXT)),
    (SNOWFLAKE, "as_integer", 1..=1, |c| as_kind(&c, &["INTEGER"], &Int64)),
    (SNOWFLAKE, "as_double as_real", 1..=1, |c| as_kind(&c, NUMBERS, &Float64)),
    (SNOWFLAKE, "as_decimal as_number", 1..=3, |c| {
        match (c.constant_integer_or(1, 38_u8)?, c.constant_integer_or(2, 0_u8)?) {
            (precision @ 1..=38, scale) if scale <= precision => {
                as_kind(&c, EXACT_NUMBERS, &Decimal128(precision, scale as i8))
            }
            _ => Err(Error::query("a number has 1 to 38 digits, and a scale no larger")),
        }
    }),
];

/// Text as a variant. Blank text is NULL, and with `or_null` so is text that is not JSON.
pub(in crate::dialect) fn parse(text: Typed, or_null: bool) -> Typed {
    let parser = PerRow::nullable(format!("parse_json {or_null}"), move |row| {
        let text = Some(row.text(0)?).filter(|text| !text.trim_ascii().is_empty())?;
        match normalize(text, Snowflake) {
            Ok(json) => Json(&json).defined().is_some().then(|| Cell::Text(json.into())),
            Err(Fault::Malformed(..)) if or_null => None,
            Err(fault) => Cell::fail(fault.error(text)),
        }
    });
    Typed::kernel(parser, [text], JSON)
}

/// Whether a function's result depends on the type of what a variant holds.
pub(in crate::dialect) fn asks_kind(function: &str) -> bool {
    matches!(function, "typeof" | "is_varchar" | "is_char" | "as_varchar" | "as_char")
}

/// How dates and times start in a variant, with a zero for each digit.
const TIME_SHAPES: [&str; 4] = [r#""0000-00-00""#, r#""00:00:00""#, r#""00:00:00."#, r#""0000-00-00 00:00:00.0"#];

/// The value, or an error if it is a variant's string that may have been a date or a time.
pub(in crate::dialect) fn refuse_times(value: Typed) -> Typed {
    if value.data_type != JSON {
        return value;
    }
    let checked = PerRow::nullable("refuse_times", |row| {
        let json = row.json(0)?;
        let shape: String = json.0.chars().take(22).map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
        if !TIME_SHAPES.iter().any(|time| shape.starts_with(time)) {
            return Cell::text(json.0);
        }
        let error = Error::data(format!("cannot tell whether the variant {:.100} was text or a date or time", json.0));
        Cell::fail(error.with_hint("cast it to `varchar`, or ask where it is parsed: `typeof(parse_json(s):a)`"))
    });
    Typed::kernel(checked, [value], JSON)
}

/// The type of a date or a time that has not yet become a variant's string.
fn time_kind(call: &Call) -> Option<&'static str> {
    match call.args[0].data_type {
        DataType::Date32 => Some("DATE"),
        DataType::Time64(_) => Some("TIME"),
        DataType::Timestamp(_, None) => Some("TIMESTAMP_NTZ"),
        DataType::Timestamp(..) => Some("TIMESTAMP_LTZ"),
        incx_storage::time::WITH_OFFSET => Some("TIMESTAMP_TZ"),
        _ => None,
    }
}

fn type_name(json: Json) -> &'static str {
    match json.shape() {
        Shape::Number if json.is_integer() => "INTEGER",
        Shape::Number if json.is_double() => "DOUBLE",
        Shape::Number => "DECIMAL",
        Shape::Null | Shape::Undefined => "NULL_VALUE",
        _ => duckdb_type(json),
    }
}

/// The types that a function such as `is_decimal` or `as_decimal` accepts, as [`type_name`] names them.
type Kinds = &'static [&'static str];

const EXACT_NUMBERS: Kinds = &["INTEGER", "DECIMAL"];
const NUMBERS: Kinds = &["INTEGER", "DECIMAL", "DOUBLE"];

fn is_kind(call: &Call, kinds: Kinds) -> Result<Typed> {
    if time_kind(call).is_some() {
        return unless_null(&call.args[0], Typed::literal(false), Snowflake);
    }
    let test = PerRow::nullable(call.name, move |row| Cell::boolean(kinds.contains(&type_name(row.json(0)?))));
    Ok(Typed::kernel(test, [call.cast(0, &JSON)?], Boolean))
}

fn as_kind(call: &Call, kinds: Kinds, to: &DataType) -> Result<Typed> {
    if time_kind(call).is_some() {
        return Ok(Typed::null().plain_cast(to));
    }
    let kept = PerRow::nullable(call.name, move |row| {
        Cell::text(row.json(0).filter(|json| kinds.contains(&type_name(*json)))?.0)
    });
    Typed::kernel(kept, [call.cast(0, &JSON)?], JSON).cast(to, Snowflake)
}
