//! The leaves of a nested type. Arrow's and Parquet's are in the same order, so one schema can annotate the other.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use itertools::Itertools;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::LogicalType;
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::ColumnType;

/// The same fields, with the type that `change` gives each leaf in turn.
pub fn retyped(fields: &Fields, change: &mut dyn FnMut(&DataType) -> DataType) -> Fields {
    fields.iter().map(|field| retyped_field(field, change)).collect()
}

fn retyped_field(field: &FieldRef, change: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(retyped_field(item, change)),
        DataType::LargeList(item) => DataType::LargeList(retyped_field(item, change)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(retyped_field(item, change), *size),
        DataType::Map(entries, sorted) => DataType::Map(retyped_field(entries, change), *sorted),
        DataType::Struct(fields) => DataType::Struct(retyped(fields, change)),
        leaf => change(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// The same Parquet schema, but for the leaves that `annotation` gives another logical type, or none.
pub fn annotated(
    schema: &SchemaDescriptor,
    annotation: &mut dyn FnMut(&Type) -> Option<Option<LogicalType>>,
) -> Result<SchemaDescriptor> {
    Ok(SchemaDescriptor::new(annotated_node(&schema.root_schema_ptr(), annotation)?))
}

fn annotated_node(node: &TypePtr, annotation: &mut dyn FnMut(&Type) -> Option<Option<LogicalType>>) -> Result<TypePtr> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(|field| annotated_node(field, annotation)).try_collect()?,
        },
        Type::PrimitiveType { basic_info, physical_type, type_length, .. } => {
            let Some(logical) = annotation(node) else { return Ok(node.clone()) };
            Type::primitive_type_builder(basic_info.name(), *physical_type)
                .with_logical_type(logical)
                .with_length(*type_length)
                .with_repetition(basic_info.repetition())
                .with_id(basic_info.has_id().then(|| basic_info.id()))
                .build()?
        }
    }))
}

/// Whether a leaf has the type of a bare NULL.
pub(super) fn has_untyped(field: &FieldRef) -> bool {
    let mut found = false;
    retyped_field(field, &mut |leaf| {
        found |= leaf.is_null();
        leaf.clone()
    });
    found
}

/// Whether each leaf is JSON.
pub fn json_leaves(schema: &Schema) -> Vec<bool> {
    let mut flags = Vec::new();
    retyped(schema.fields(), &mut |leaf| {
        flags.push(*leaf == ColumnType::Json.arrow());
        leaf.clone()
    });
    flags
}

/// The Parquet schema for these rows, in which other engines see JSON as JSON.
pub fn parquet_schema(schema: &Schema) -> Result<SchemaDescriptor> {
    let mut is_json = json_leaves(schema).into_iter();
    annotated(&ArrowSchemaConverter::new().convert(schema)?, &mut |_| {
        is_json.next()?.then_some(Some(LogicalType::Json))
    })
}
