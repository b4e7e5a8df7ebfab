//! The functions on JSON, variants, lists, structs and maps.

pub(crate) mod access;
mod aggregate;
mod array;
mod downsample;
mod histogram;
mod json;
mod json_edit;
mod json_structure;
pub(crate) mod list;
pub(crate) mod object;
mod path;
mod record;
pub(crate) mod rows;
mod split;
mod url;
pub(crate) mod variant;

use arrow::datatypes::DataType::{self, Boolean, Int64, Null};

use super::{Binding, Call, Kind};
use crate::dialect::kernels::nested::render::ToJson;
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow};
use crate::dialect::meaning::Typed;
use crate::dialect::types::{JSON, TEXT, describe};
use crate::{Error, Result};
use incx_storage::format::Dialect;

pub(crate) use aggregate::summarize;

/// The functions of this module.
pub(crate) const TABLES: &[(Kind, &[Binding])] = &[
    (Kind::Aggregate, aggregate::BINDINGS),
    (Kind::Scalar, array::BINDINGS),
    (Kind::Aggregate, downsample::BINDINGS),
    (Kind::Aggregate, histogram::AGGREGATES),
    (Kind::Scalar, histogram::SCALARS),
    (Kind::Scalar, json::BINDINGS),
    (Kind::Scalar, json_edit::BINDINGS),
    (Kind::Scalar, list::BINDINGS),
    (Kind::Scalar, object::BINDINGS),
    (Kind::Scalar, path::BINDINGS),
    (Kind::Scalar, record::BINDINGS),
    (Kind::Scalar, split::BINDINGS),
    (Kind::Scalar, url::BINDINGS),
    (Kind::Scalar, variant::BINDINGS),
];

/// The function on lists that a name means when it is given one.
pub(crate) fn overload<'a>(name: &'a str, args: &[Typed], dialect: Dialect) -> &'a str {
    match (name, args.first().map(|arg| &arg.data_type), dialect) {
        ("len" | "length", Some(DataType::List(_)), Dialect::DuckDb) => "array_length",
        ("contains", Some(DataType::List(_)), Dialect::DuckDb) => "list_contains",
        ("contains", Some(DataType::Map(..)), Dialect::DuckDb) => "map_contains",
        ("concat", Some(DataType::List(_)), Dialect::DuckDb) => "list_concat",
        ("contains", Some(DataType::Struct(_)), Dialect::DuckDb) => "struct_contains",
        _ => name,
    }
}

/// The form to which an argument is converted.
#[derive(Clone, Copy)]
enum As {
    /// JSON to look into. DuckDB reads text as that, and Snowflake refuses it.
    Document,
    /// Any value as JSON, so that text is a string.
    Value,
    Text,
    Integer,
    Flag,
}

impl As {
    fn convert(self, value: Typed, dialect: Dialect) -> Result<Typed> {
        match self {
            Self::Document if dialect == Dialect::Snowflake && !is_semi_structured(&value.data_type) => {
                Err(Error::query(format!("a variant, object or array is needed, not {}", describe(&value.data_type)))
                    .with_hint("read text with `parse_json`, or cast a value to variant"))
            }
            Self::Value if value.data_type == TEXT || (value.data_type == JSON && dialect == Dialect::DuckDb) => {
                Ok(Typed::kernel(ToJson(dialect), [value], JSON))
            }
            Self::Document | Self::Value => value.cast(&JSON, dialect),
            Self::Text => value.cast(&TEXT, dialect),
            Self::Integer => value.cast(&Int64, dialect),
            Self::Flag => value.cast(&Boolean, dialect),
        }
    }
}

fn is_semi_structured(data_type: &DataType) -> bool {
    data_type.is_nested() || matches!(*data_type, JSON | Null)
}

/// The arguments, each converted to the next of `kinds`. The last kind serves for any further arguments.
fn arguments(call: &Call, kinds: &[As]) -> Result<Vec<Typed>> {
    let kinds = kinds.iter().chain(kinds.last().into_iter().cycle());
    call.args.iter().zip(kinds).map(|(arg, kind)| kind.convert(arg.clone(), call.dialect)).collect()
}

type RowFunction = for<'a> fn(&NullableRow<'a>) -> Option<Cell<'a>>;

/// A function of each row's arguments. One call has at most one, since it is known by the call's name.
fn each_row(call: &Call, kinds: &[As], returns: DataType, function: RowFunction) -> Result<Typed> {
    Ok(of_values(call, arguments(call, kinds)?, returns, function))
}

/// Like [`each_row`], on values made from the arguments.
fn of_values(call: &Call, values: Vec<Typed>, returns: DataType, function: RowFunction) -> Typed {
    Typed::kernel(PerRow::nullable(format!("{} {}", call.dialect, call.name), function), values, returns)
}

fn json_literal(text: &str) -> Typed {
    Typed::text(text).plain_cast(&JSON)
}
