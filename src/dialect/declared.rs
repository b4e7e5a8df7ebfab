//! Types that a query has and a table lacks: `uuid`, `enum` and unsigned integers. A table stores them as text or as
//! wider integers, which every engine reads, and records the type's name beside the column.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef};

use super::types::{TEXT, spell};

/// A uuid, as text in lower case with hyphens. Nothing else in a query has this Arrow type.
pub(super) const UUID: DataType = Utf8;

/// An enum is a struct of one field: the place of the label. The field's name is this, and then the labels as JSON.
const ENUM: &str = "enum of ";

/// What follows a type's name in that of the view which keeps its definition.
const TYPE_VIEW: &str = " (type)";

pub(super) fn enum_of(labels: &[String]) -> DataType {
    Struct(vec![Field::new(format!("{ENUM}{}", serde_json::json!(labels)), Int32, true)].into())
}

fn written_labels(data_type: &DataType) -> Option<&str> {
    let Struct(fields) = data_type else { return None };
    fields.first()?.name().strip_prefix(ENUM)
}

pub(super) fn is_enum(data_type: &DataType) -> bool {
    written_labels(data_type).is_some()
}

/// An enum's labels, in their order.
pub(super) fn labels(data_type: &DataType) -> Option<Vec<String>> {
    serde_json::from_str(written_labels(data_type)?).ok()
}

/// The largest value of an unsigned type.
pub(super) fn largest(data_type: &DataType) -> Option<u64> {
    let bytes = data_type.primitive_width().filter(|_| data_type.is_unsigned_integer())?;
    Some(u64::MAX >> (64 - 8 * bytes))
}

pub(super) fn is_declared(data_type: &DataType) -> bool {
    *data_type == UUID || data_type.is_unsigned_integer() || is_enum(data_type)
}

/// The type that stores a type's values.
pub(super) fn stored(data_type: &DataType) -> DataType {
    let part = |field: &FieldRef| FieldRef::new(field.as_ref().clone().with_data_type(stored(field.data_type())));
    match data_type {
        _ if *data_type == UUID || is_enum(data_type) => TEXT,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        List(item) => List(part(item)),
        Map(entries, sorted) => Map(part(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(part).collect()),
        other => other.clone(),
    }
}

/// The name to record for a column, if its type is or holds a declared type.
pub(super) fn recorded_name(data_type: &DataType) -> Option<String> {
    (stored(data_type) != *data_type).then(|| spell(data_type))
}

/// The name of the view that `create type` makes. Its one column has the type.
pub(super) fn type_view(mut name: Vec<String>) -> Vec<String> {
    name.last_mut().into_iter().for_each(|own| *own = format!("{}{TYPE_VIEW}", own.to_lowercase()));
    name
}

/// The type that a view of this name would define.
pub(crate) fn defined_by(view: &[String]) -> Option<&str> {
    view.last()?.strip_suffix(TYPE_VIEW)
}
