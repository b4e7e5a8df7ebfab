//! A Delta checkpoint: the actions of a whole version, as the rows of one Parquet file.

use std::sync::Arc;

use arrow::datatypes::DataType::{Boolean, Int32, Int64, Utf8};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::Value as Json;

use crate::{Error, Result};

pub fn encode(actions: &[Json]) -> Result<Vec<u8>> {
    let write = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let schema = Arc::new(schema());
        let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
        decoder.serialize(actions)?;
        let plain =
            WriterProperties::builder().set_dictionary_enabled(false).set_statistics_enabled(EnabledStatistics::None);
        let options = ArrowWriterOptions::new().with_properties(plain.build()).with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?;
        decoder.flush()?.iter().try_for_each(|rows| writer.write(rows))?;
        Ok(writer.into_inner()?)
    };
    write().map_err(|error| Error::internal(format!("cannot encode a Delta checkpoint: {error}")))
}

fn record(fields: &[(&str, &DataType)]) -> DataType {
    DataType::Struct(fields.iter().map(|(name, kind)| Field::new(*name, DataType::clone(kind), true)).collect())
}

/// No `remove` is kept: those are for Delta's vacuum, which is shut out.
fn schema() -> Schema {
    let texts = DataType::List(Arc::new(Field::new("element", Utf8, true)));
    let (key, value) = (Field::new("key", Utf8, false), Field::new("value", Utf8, true));
    let map = Field::new_map("", "key_value", key, value, false, true).data_type().clone();
    let protocol = record(&[
        ("minReaderVersion", &Int32),
        ("minWriterVersion", &Int32),
        ("readerFeatures", &texts),
        ("writerFeatures", &texts),
    ]);
    let metadata = record(&[
        ("id", &Utf8),
        ("name", &Utf8),
        ("format", &record(&[("provider", &Utf8), ("options", &map)])),
        ("schemaString", &Utf8),
        ("partitionColumns", &texts),
        ("configuration", &map),
    ]);
    let vector = record(&[
        ("storageType", &Utf8),
        ("pathOrInlineDv", &Utf8),
        ("offset", &Int32),
        ("sizeInBytes", &Int32),
        ("cardinality", &Int64),
    ]);
    let add = record(&[
        ("path", &Utf8),
        ("partitionValues", &map),
        ("size", &Int64),
        ("modificationTime", &Int64),
        ("dataChange", &Boolean),
        ("stats", &Utf8),
        ("deletionVector", &vector),
    ]);
    let columns = [("protocol", protocol), ("metaData", metadata), ("add", add)];
    Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec())
}
