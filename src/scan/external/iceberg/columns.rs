//! An Iceberg schema as our columns, and what a manifest says of them in one file.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::{MappedField, NameMapping, NestedField, PrimitiveType, Schema, Type};
use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray, new_null_array};
use arrow::compute::cast;
use itertools::Itertools;

use super::Table;
use super::manifests::Entry;
use crate::scan::dataset::Constants;
use crate::scan::external::{Columns, constant, unsupported};
use crate::scan::parquet_file::Mapped;
use crate::{Error, Result};
use incx_storage::format::{ColumnStats, ColumnType};
use incx_storage::store::Place;

/// The names of fields in files that were written without ids.
type Names = HashMap<i32, Vec<String>>;

pub fn of(table: &Table, schema: &Schema) -> Result<Columns> {
    of_fields(table, schema.as_struct().fields().iter().map(|field| &**field))
}

pub fn of_fields<'a>(table: &Table, fields: impl Iterator<Item = &'a NestedField>) -> Result<Columns> {
    let mut names = Names::new();
    if let Some(text) = table.metadata.properties().get("schema.name-mapping.default") {
        let mapping: NameMapping = serde_json::from_str(text)
            .map_err(|error| Error::damaged(format!("the name mapping of `{}` is damaged: {error}", table.root)))?;
        mapping.fields().iter().for_each(|field| add_names(field, &mut names));
    }
    let columns = fields.map(|field| column(field, &names).map_err(|what| unsupported(&table.root, what)));
    let (kinds, fields): (Vec<_>, Vec<_>) = columns.process_results(|columns| columns.unzip())?;
    Ok(Columns { kinds, fields: fields.into() })
}

fn add_names(field: &MappedField, names: &mut Names) {
    names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
    field.fields().iter().for_each(|inner| add_names(inner, names));
}

/// The error is what is not read.
fn column(field: &NestedField, names: &Names) -> Result<(ColumnType, Mapped), String> {
    if field.initial_default.is_some() {
        return Err(format!("an `initial-default` for the column `{}`", field.name));
    }
    let (kind, fields) = match &*field.field_type {
        Type::Primitive(primitive) => (kind_of(primitive), Vec::new()),
        Type::List(list) => {
            let (item, element) = column(&list.element_field, names)?;
            (ColumnType::List(item.into()), element.fields)
        }
        Type::Map(map) => {
            let ((key, in_key), (value, in_value)) = (column(&map.key_field, names)?, column(&map.value_field, names)?);
            (ColumnType::Map(key.into(), value.into()), Mapped::of_map(in_key.fields, in_value.fields))
        }
        Type::Struct(members) => {
            let members: Vec<_> = members.fields().iter().map(|member| column(member, names)).try_collect()?;
            let kinds = members.iter().map(|(kind, member)| (member.name.clone(), kind.clone())).collect();
            (ColumnType::Struct(kinds), members.into_iter().map(|(_, member)| member).collect())
        }
        Type::Variant(_) => return Err(format!("the column `{}` of type variant", field.name)),
    };
    let stored_as = names.get(&field.id).cloned().unwrap_or_default();
    Ok((kind, Mapped { name: field.name.clone(), id: Some(field.id), stored_as, fields }))
}

fn kind_of(primitive: &PrimitiveType) -> ColumnType {
    match primitive {
        PrimitiveType::Boolean => ColumnType::Boolean,
        PrimitiveType::Int => ColumnType::Int32,
        PrimitiveType::Long => ColumnType::Int64,
        PrimitiveType::Float => ColumnType::Float32,
        PrimitiveType::Double => ColumnType::Float64,
        PrimitiveType::Decimal { precision, scale } => ColumnType::Decimal(*precision as u8, *scale as i8),
        PrimitiveType::Date => ColumnType::Date,
        PrimitiveType::Time => ColumnType::Time,
        PrimitiveType::Timestamp => ColumnType::Timestamp,
        PrimitiveType::Timestamptz => ColumnType::TimestampTz,
        PrimitiveType::TimestampNs => ColumnType::TimestampNs,
        PrimitiveType::TimestamptzNs => ColumnType::TimestampTzNs,
        PrimitiveType::String => ColumnType::Text,
        PrimitiveType::Uuid => ColumnType::Uuid,
        PrimitiveType::Fixed(_) | PrimitiveType::Binary => ColumnType::Binary,
    }
}

/// Names what the library cannot parse in a metadata file, if that is a newer format or type.
pub fn unread_feature(file: &Place, text: &[u8]) -> Option<Error> {
    let metadata: serde_json::Value = serde_json::from_slice(text).ok()?;
    if let Some(version) = metadata["format-version"].as_u64().filter(|version| *version > 3) {
        return Some(unsupported(file, format!("format version {version}")));
    }
    let schemas = metadata["schemas"].to_string();
    if schemas.contains("\"initial-default\":") {
        return Some(unsupported(file, "a column with an `initial-default`"));
    }
    let kind = ["geometry", "geography", "unknown"]
        .into_iter()
        .find(|kind| schemas.contains(&format!("\"type\":\"{kind}")))?;
    Some(unsupported(file, format!("a column of type {kind}")))
}

/// A data file's statistics for each column, and the values that its partition gives.
pub fn describe(entry: &Entry, columns: &Columns) -> Result<(Vec<ColumnStats>, Constants)> {
    let (mut all, mut constants) = (Vec::new(), Vec::new());
    for (kind, field) in columns.kinds.iter().zip(columns.fields.iter()) {
        let id = field.id.unwrap_or_default();
        let is_retyped = entry.dates.contains(&id) && *kind != ColumnType::Date;
        let stats = entry.stats.get(&id).filter(|_| !is_retyped && !kind.arrow().is_nested());
        all.push(match entry.constants.get(&id).and_then(|text| value_of(text.as_deref(), kind)) {
            Some(value) => {
                let (value, stats) = constant(&value, entry.rows)?;
                constants.push((field.name.clone(), value));
                stats
            }
            None => stats.cloned().unwrap_or_default(),
        });
    }
    Ok((all, constants.into()))
}

/// `None` leaves the column to the file.
fn value_of(text: Option<&str>, kind: &ColumnType) -> Option<ArrayRef> {
    let Some(text) = text else { return Some(new_null_array(&kind.arrow(), 1)) };
    let value: ArrayRef = match kind {
        ColumnType::TimestampNs | ColumnType::TimestampTzNs => return None,
        ColumnType::Text | ColumnType::Uuid => Arc::new(StringArray::from(vec![text])),
        ColumnType::Binary => Arc::new(BinaryArray::from_vec(vec![&hex::decode(text).ok()?])),
        ColumnType::Float32 | ColumnType::Float64 => Arc::new(Float64Array::from(vec![text.parse::<f64>().ok()?])),
        ColumnType::Decimal(..) => {
            Arc::new(Decimal128Array::from(vec![text.parse::<i128>().ok()?]).with_data_type(kind.arrow()))
        }
        _ => Arc::new(Int64Array::from(vec![text.parse::<i64>().ok()?])),
    };
    cast(&value, &kind.arrow()).ok()
}
