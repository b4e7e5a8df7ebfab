//! What a footer says of a file's rows and types, where Arrow's reader would take it otherwise than its writer meant.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataBuilder};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type};

use incx_storage::format::{ColumnType, leaves};

/// The footer as the reader needs it, with the Arrow types to decode to.
pub fn for_reader(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata> {
    let metadata = mended(metadata)?;
    let stored = metadata.file_metadata().schema_descr();
    let mut columns = stored.columns().iter();
    let fields = leaves::retyped(parquet_to_arrow_schema(stored, None)?.fields(), &mut |plain| {
        columns.next().map_or_else(|| plain.clone(), |column| decoded_form(plain, column.self_type()))
    });
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(Arc::new(metadata), options)
}

/// Some writers leave the total of rows at 0, and the reader would give none. It would also drop an interval's months,
/// so it is shown the interval's bytes.
fn mended(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let is_misplaced = |chunk: &ColumnChunkMetaData| {
        chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) < 0 || chunk.compressed_size() < 0
    };
    if groups.iter().any(|group| group.num_rows() < 0 || group.columns().iter().any(is_misplaced)) {
        return Err(ParquetError::General("its footer has a negative count or offset".into()));
    }
    let rows = groups.iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
    if rows == file.num_rows() && !file.schema_descr().columns().iter().any(|column| is_interval(column.self_type())) {
        return Ok(metadata);
    }
    let schema = leaves::annotated(file.schema_descr(), &mut |leaf| is_interval(leaf).then_some(None))?;
    Ok(with_schema(metadata, schema, rows))
}

/// A footer with another schema for the same leaves, and another total of rows.
pub fn with_schema(metadata: ParquetMetaData, schema: SchemaDescriptor, rows: i64) -> ParquetMetaData {
    let file = metadata.file_metadata();
    let (writer, orders) = (file.created_by().map(str::to_owned), file.column_orders().cloned());
    let file = FileMetaData::new(file.version(), rows, writer, None, Arc::new(schema), orders);
    let mut rest = metadata.into_builder();
    ParquetMetaDataBuilder::new(file)
        .set_row_groups(rest.take_row_groups())
        .set_column_index(rest.take_column_index())
        .set_offset_index(rest.take_offset_index())
        .build()
}

/// The Arrow type that is cheapest to decode a leaf to, and that holds all its values.
fn decoded_form(plain: &DataType, stored: &Type) -> DataType {
    match plain {
        DataType::Utf8 if is_marked(stored, ConvertedType::JSON, &LogicalType::Json) => ColumnType::Json.arrow(),
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary if is_marked(stored, ConvertedType::ENUM, &LogicalType::Enum) => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        // Nanoseconds would end in the year 2262.
        DataType::Timestamp(..) if stored.get_physical_type() == Physical::INT96 => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        other => other.clone(),
    }
}

/// The type that each column is read as, if a table can store it. `written` is the schema before it was mended.
pub fn kinds(decoded: &Schema, written: &SchemaDescriptor) -> Vec<Option<ColumnType>> {
    let mut columns = written.columns().iter();
    let kinds = decoded.fields().iter().map(|field| kind(field, &mut columns)).zip(written.root_schema().get_fields());
    kinds.map(|(kind, column)| unread_type(column).map(|(_, stand_in)| stand_in).or(kind)).collect()
}

/// The name of a type in this column that is not read, and a type to stand for it. Only a query that reads the column fails.
pub fn unread_type(column: &Type) -> Option<(&'static str, ColumnType)> {
    match column {
        _ if matches!(column.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_))) => {
            Some(("variant", ColumnType::Json))
        }
        Type::GroupType { fields, .. } => fields.iter().find_map(|field| unread_type(field)),
        _ => None,
    }
}

fn kind(field: &Field, columns: &mut std::slice::Iter<'_, ColumnDescPtr>) -> Option<ColumnType> {
    let parts = match field.data_type() {
        DataType::List(part) | DataType::Map(part, _) => std::slice::from_ref(part),
        DataType::Struct(fields) => &fields[..],
        leaf => return leaf_kind(leaf, columns.next()?.self_type()),
    };
    // Every part takes its leaves, even after one that has no type.
    let parts = parts.iter().map(|part| Some((part.name().clone(), kind(part, columns)?))).collect_vec();
    let mut parts: Vec<_> = parts.into_iter().collect::<Option<_>>()?;
    Some(match field.data_type() {
        DataType::List(_) => ColumnType::List(Box::new(parts.pop()?.1)),
        DataType::Map(..) => {
            let ColumnType::Struct(pair) = parts.pop()?.1 else { return None };
            let ((_, key), (_, value)) = pair.into_iter().collect_tuple()?;
            ColumnType::Map(Box::new(key), Box::new(value))
        }
        _ => ColumnType::Struct(parts),
    })
}

fn leaf_kind(decoded: &DataType, written: &Type) -> Option<ColumnType> {
    match decoded {
        _ if is_interval(written) => Some(ColumnType::Interval),
        _ if written.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid) => Some(ColumnType::Uuid),
        DataType::Null => Some(ColumnType::Null),
        DataType::FixedSizeBinary(_) => Some(ColumnType::Binary),
        DataType::UInt64 => Some(ColumnType::Decimal(20, 0)),
        _ => ColumnType::of(decoded),
    }
}

pub fn is_interval(leaf: &Type) -> bool {
    leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL
}

fn is_marked(leaf: &Type, old: ConvertedType, new: &LogicalType) -> bool {
    let info = leaf.get_basic_info();
    info.converted_type() == old || info.logical_type_ref() == Some(new)
}
