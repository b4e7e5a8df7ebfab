//! Names and types as each dialect's catalog shows them.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::dialect::types::{JSON, canonical, describe};
use incx_storage::format::Dialect;
use incx_storage::time::WITH_OFFSET;

/// Snowflake keeps a name that needs no quotes in upper case. Either spelling finds it here.
pub(crate) fn spell_name(name: &str, dialect: Dialect) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '$');
    if dialect == Dialect::Snowflake && is_plain { name.to_uppercase() } else { name.to_owned() }
}

/// A column's name, which keeps its case if it is among those that were `quoted`.
pub(crate) fn spell_column(name: &str, quoted: &BTreeSet<String>, dialect: Dialect) -> String {
    if quoted.contains(name) { name.to_owned() } else { spell_name(name, dialect) }
}

/// A type as `describe` shows it.
pub(crate) fn spell_type(kind: &DataType, dialect: Dialect) -> String {
    let kind = canonical(kind);
    let name = describe(&kind);
    let spelt = match (dialect, &kind) {
        (Dialect::Snowflake, &JSON) => "VARIANT",
        (Dialect::DuckDb, &JSON) => "JSON",
        (Dialect::Snowflake, DataType::Decimal128(digits, scale)) => return format!("NUMBER({digits},{scale})"),
        (Dialect::Snowflake, kind) if kind.is_integer() => "NUMBER(38,0)",
        (Dialect::Snowflake, kind) if kind.is_floating() => "FLOAT",
        (Dialect::Snowflake, DataType::Utf8View) => "VARCHAR(16777216)",
        (Dialect::Snowflake, DataType::BinaryView) => "BINARY(8388608)",
        (Dialect::Snowflake, DataType::Time64(_)) => "TIME(9)",
        (Dialect::Snowflake, DataType::Timestamp(_, None)) => "TIMESTAMP_NTZ(9)",
        (Dialect::Snowflake, DataType::Timestamp(..)) => "TIMESTAMP_LTZ(9)",
        (Dialect::Snowflake, &WITH_OFFSET) => "TIMESTAMP_TZ(9)",
        (Dialect::Snowflake, DataType::List(_)) => "ARRAY",
        (Dialect::Snowflake, DataType::Struct(_) | DataType::Map(..)) => "OBJECT",
        (_, DataType::Decimal128(digits, scale)) => return format!("DECIMAL({digits},{scale})"),
        (_, DataType::BinaryView) => "BLOB",
        (_, DataType::List(item)) => return format!("{}[]", spell_type(item.data_type(), dialect)),
        (_, DataType::Struct(fields)) => {
            let mut fields =
                fields.iter().map(|field| format!("{} {}", field.name(), spell_type(field.data_type(), dialect)));
            return format!("STRUCT({})", fields.join(", "));
        }
        (_, DataType::Map(entries, _)) => {
            let DataType::Struct(pair) = entries.data_type() else { return name };
            return format!("MAP({})", pair.iter().map(|part| spell_type(part.data_type(), dialect)).join(", "));
        }
        _ => return name.to_uppercase(),
    };
    spelt.to_owned()
}
