//! A program's batches, staged so that they can be read again, and in types that mean to us what they mean to Arrow.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use serde::de::IgnoredAny;

use super::RowStream;
use crate::engine::operators::StreamSource;
use crate::scan::adapt;
use crate::write::{BATCH_ROWS, Resources, Spool};
use crate::{Error, Result};
use incx_storage::format::{ColumnType, TableSchema};
use incx_storage::time::from_arrow;

/// The columns as they go to a table. Text is JSON if the table's column is, or if a new one is marked `arrow.json`.
pub fn columns(sent: &Schema, table: &TableSchema) -> SchemaRef {
    let column = |field: &FieldRef| {
        let stored = table.position(field.name()).map(|at| table.columns[at].kind.arrow());
        let (own, json) = (plain(field.data_type()), ColumnType::Json.arrow());
        let kind = match stored {
            Some(stored) if stored == *field.data_type() || (stored == json && own.is_string()) => stored,
            None if own.is_string() && field.extension_type_name() == Some("arrow.json") => json,
            _ => own,
        };
        Field::new(field.name(), kind, true)
    };
    Arc::new(Schema::new(sent.fields().iter().map(column).collect_vec()))
}

/// Without encodings, and without the types that inside incx mean JSON and `timestamp_tz`.
pub fn plain(kind: &DataType) -> DataType {
    use DataType as A;
    let field = |field: &FieldRef| Arc::new(Field::new(field.name(), plain(field.data_type()), field.is_nullable()));
    match kind {
        A::LargeUtf8 => A::Utf8View,
        A::FixedSizeBinary(10) => A::BinaryView,
        A::Dictionary(_, values) => plain(values),
        A::RunEndEncoded(_, values) => plain(values.data_type()),
        A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) | A::ListView(item) | A::LargeListView(item) => {
            A::new_list(plain(item.data_type()), true)
        }
        A::Struct(fields) => A::Struct(fields.iter().map(field).collect()),
        A::Map(entries, sorted) => A::Map(field(entries), *sorted),
        other => other.clone(),
    }
}

/// Reads the rows to their end, and gives a plan that has them however often it is run.
pub async fn stage(mut rows: RowStream, table: &TableSchema, resources: &Arc<Resources>) -> Result<LogicalPlan> {
    let (sent, mut staged) = (rows.schema(), Spool::new(resources));
    let schema = columns(&sent, table);
    TableSchema::for_rows(&schema)?;
    while let Some(batch) = rows.next_batch().await? {
        if !batch.schema_ref().fields().iter().map(|field| field.name()).eq(sent.fields().iter().map(|f| f.name())) {
            return Err(Error::data("a batch has other columns than its stream's schema"));
        }
        for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
            let part = batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start));
            let arrays = itertools::izip!(part.columns(), sent.fields(), schema.fields()).map(|(values, from, to)| {
                convert(values, from.data_type(), to.data_type())
                    .map_err(|error| error.context(format!("column `{}`", to.name())))
            });
            staged.push(RecordBatch::try_new(schema.clone(), arrays.try_collect()?)?)?;
        }
    }
    let (columns, staged) = (schema.clone(), Arc::new(staged));
    let replay = move || SendableRecordBatchStream::from(RowStream::replay(columns.clone(), staged.clone()));
    Ok(LogicalPlanBuilder::scan("rows", StreamSource::new(schema, replay).into_table()?, None)?.build()?)
}

fn convert(values: &ArrayRef, declared: &DataType, to: &DataType) -> Result<ArrayRef> {
    if !values.data_type().equals_datatype(declared) {
        let found = values.data_type();
        return Err(Error::data(format!("a batch has type {found}, and its stream's schema {declared}")));
    }
    let values = from_arrow(&adapt(values, to)?)?;
    check_json(&values)?;
    Ok(values)
}

fn check_json(values: &ArrayRef) -> Result<()> {
    match values.data_type() {
        DataType::LargeUtf8 => values.as_string::<i64>().iter().flatten().try_for_each(|text| {
            let parsed = serde_json::from_str::<IgnoredAny>(text);
            parsed.map(drop).map_err(|error| Error::data(format!("a value is not JSON: {error}")))
        }),
        DataType::Struct(_) => values.as_struct().columns().iter().try_for_each(check_json),
        DataType::List(_) => values.as_list::<i32>().iter().flatten().try_for_each(|items| check_json(&items)),
        DataType::Map(..) => values.as_map().iter().flatten().try_for_each(|entries| check_json(entries.column(1))),
        _ => Ok(()),
    }
}
