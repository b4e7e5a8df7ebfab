//! Our columns as Delta's `schemaString`. Readers match them to a file's by name.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::format::{ColumnType, TableSchema};

/// The schema, or why Delta cannot express it.
pub fn describe(schema: &TableSchema) -> Result<String, String> {
    let fields = schema.columns.iter().map(|column| {
        let (name, kind) = (&column.name, &column.kind);
        field(name, kind).map_err(|lack| format!("column `{name}` has type {kind}, and Delta has no {lack}"))
    });
    Ok(json!({ "type": "struct", "fields": fields.collect::<Result<Vec<_>, _>>()? }).to_string())
}

/// Nullable even if required, since a constraint is of no use to a reader.
fn field(name: &str, kind: &ColumnType) -> Result<Json, &'static str> {
    Ok(json!({ "name": name, "type": delta_type(kind)?, "nullable": true, "metadata": {} }))
}

fn delta_type(kind: &ColumnType) -> Result<Json, &'static str> {
    Ok(match kind {
        ColumnType::Boolean => "boolean".into(),
        ColumnType::Int8 => "byte".into(),
        ColumnType::Int16 => "short".into(),
        ColumnType::Int32 | ColumnType::Null => "integer".into(),
        ColumnType::Int64 => "long".into(),
        ColumnType::Float32 => "float".into(),
        ColumnType::Float64 => "double".into(),
        ColumnType::Decimal(digits, scale) => format!("decimal({digits},{scale})").into(),
        ColumnType::Text | ColumnType::Json | ColumnType::Uuid => "string".into(),
        ColumnType::Binary => "binary".into(),
        ColumnType::Date => "date".into(),
        ColumnType::Interval => delta_type(&ColumnType::interval_parts())?,
        ColumnType::Time | ColumnType::TimeNs => return Err("time of day; cast it to text"),
        ColumnType::Timestamp | ColumnType::TimestampNs => "timestamp_ntz".into(),
        ColumnType::TimestampTz | ColumnType::TimestampTzNs | ColumnType::TimestampOffset => "timestamp".into(),
        ColumnType::List(item) => json!({ "type": "array", "elementType": delta_type(item)?, "containsNull": true }),
        ColumnType::Map(key, value) => json!({
            "type": "map", "keyType": delta_type(key)?, "valueType": delta_type(value)?, "valueContainsNull": true,
        }),
        ColumnType::Struct(fields) if !fields.iter().map(|(name, _)| name.to_lowercase()).all_unique() => {
            return Err("names that differ only in case; rename one");
        }
        ColumnType::Struct(fields) => {
            let fields: Vec<_> = fields.iter().map(|(name, kind)| field(name, kind)).try_collect()?;
            json!({ "type": "struct", "fields": fields })
        }
    })
}
