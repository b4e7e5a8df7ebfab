//! Column mapping: a table that renames and drops columns knows them in its files by id, or by a name of their own.

use std::sync::Arc;

use itertools::Itertools;
use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use serde::{Deserialize, Serialize};

use super::footer::with_schema;

/// A column, or a member of a struct.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mapped {
    pub name: String,
    pub id: Option<i32>,
    /// Its names in files, where either has no id.
    pub stored_as: Vec<String>,
    /// The members of its struct, through any lists. A map has two, for its keys and its values.
    pub fields: Vec<Mapped>,
}

impl Mapped {
    pub fn of_map(in_key: Vec<Self>, in_value: Vec<Self>) -> Vec<Self> {
        [in_key, in_value].map(|fields| Self { fields, ..Self::default() }).into()
    }

    fn is(&self, stored: &Type) -> bool {
        let info = stored.get_basic_info();
        match self.id.filter(|_| info.has_id()) {
            Some(id) => id == info.id(),
            None => self.stored_as.iter().any(|name| name == info.name()),
        }
    }
}

/// A footer whose columns have the table's names. One that the table lacks gets a name that no column has.
pub fn renamed(metadata: ParquetMetaData, columns: &[Mapped]) -> Result<ParquetMetaData> {
    let (file, root) = (metadata.file_metadata(), metadata.file_metadata().schema());
    let has_ids = root.get_fields().iter().any(|field| field.get_basic_info().has_id());
    if !has_ids && columns.iter().all(|column| column.stored_as.is_empty()) {
        return Err(ParquetError::General("it has no field ids, and its table has no name mapping".into()));
    }
    let root = Type::GroupType { basic_info: root.get_basic_info().clone(), fields: members(root, columns)? };
    let rows = file.num_rows();
    Ok(with_schema(metadata, SchemaDescriptor::new(Arc::new(root)), rows))
}

fn members(group: &Type, mapped: &[Mapped]) -> Result<Vec<TypePtr>> {
    let member = |(at, stored): (usize, &TypePtr)| match mapped.iter().find(|field| field.is(stored)) {
        Some(field) => node(stored, &field.name, &field.fields),
        None => node(stored, &format!("\0{at}"), &[]),
    };
    group.get_fields().iter().enumerate().map(member).collect()
}

/// A value of any type, under a name.
fn node(stored: &Type, name: &str, mapped: &[Mapped]) -> Result<TypePtr> {
    let Type::GroupType { basic_info, fields } = stored else { return rebuilt(stored, name, Vec::new()) };
    let inner = match (basic_info.converted_type(), &fields[..]) {
        (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pairs]) if pairs.is_group() => {
            let parts = pairs.get_fields().iter().enumerate();
            let parts = parts.map(|(at, part)| node(part, part.name(), mapped.get(at).map_or(&[], |own| &own.fields)));
            vec![rebuilt(pairs, pairs.name(), parts.try_collect()?)?]
        }
        (ConvertedType::LIST, [repeated]) => match &**repeated {
            // Early writers have no group around a list's item.
            Type::GroupType { fields, .. } if fields.len() == 1 && !is_item(repeated) => {
                vec![rebuilt(repeated, repeated.name(), vec![node(&fields[0], fields[0].name(), mapped)?])?]
            }
            _ => vec![node(repeated, repeated.name(), mapped)?],
        },
        _ => members(stored, mapped)?,
    };
    rebuilt(stored, name, inner)
}

fn is_item(repeated: &Type) -> bool {
    repeated.name() == "array" || repeated.name().ends_with("_tuple")
}

fn rebuilt(stored: &Type, name: &str, fields: Vec<TypePtr>) -> Result<TypePtr> {
    let info = stored.get_basic_info();
    let repetition = if info.has_repetition() { info.repetition() } else { Repetition::OPTIONAL };
    let (converted, logical) = (info.converted_type(), info.logical_type_ref().cloned());
    Ok(Arc::new(match stored {
        Type::GroupType { .. } => Type::group_type_builder(name)
            .with_repetition(repetition)
            .with_converted_type(converted)
            .with_logical_type(logical)
            .with_fields(fields)
            .build()?,
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(name, *physical_type)
                .with_repetition(repetition)
                .with_converted_type(converted)
                .with_logical_type(logical)
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .build()?
        }
    }))
}
