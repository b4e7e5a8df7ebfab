//! A table's states as Delta's actions, one JSON object a line.

use std::collections::HashSet;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::statistics;
use crate::format::{ColumnType, DataFile, Deletes, TableSchema, TableState};
use crate::table::Folder;

/// A writer must refuse a table with a writer feature that it does not know. A reader ignores it.
const READ_ONLY: &str = "incxReadOnly";
/// Spark before Delta 3.1 vacuums whatever the writer features say. It spares files that are younger than this.
const SPARED_FOR: &str = "interval 36500 days";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b':').remove(b'-').remove(b'_').remove(b'.');

/// A version that Delta can express.
pub struct Mirrored<'a> {
    folder: &'a Folder,
    state: &'a TableState,
    schema: &'a TableSchema,
    schema_string: String,
}

impl<'a> Mirrored<'a> {
    /// The error says why there is none, and what to do.
    pub fn new(folder: &'a Folder, state: &'a TableState, schema: &'a TableSchema) -> Result<Self, String> {
        let schema_string = schema_string(schema)?;
        let has_nanos = |id| state.files.iter().any(|file| file.stats.get(id).is_some_and(|stats| stats.nanos));
        if let Some(column) = schema.columns.iter().find(|column| column.kind.has_nanos() && has_nanos(&column.id)) {
            return Err(format!(
                "column `{}` has nanoseconds, and Delta has none; cast it to `timestamp(6)`",
                column.name
            ));
        }
        Ok(Self { folder, state, schema, schema_string })
    }

    /// What a checkpoint holds.
    pub fn all_actions(&self) -> Vec<Json> {
        let adds = self.state.files.iter().map(|file| self.add(file, false));
        [protocol(), self.metadata()].into_iter().chain(adds).collect()
    }

    /// The log entry that leads here.
    pub fn entry(&self, before: Option<&Self>) -> String {
        let (state, time) = (self.state, self.state.time.timestamp_millis());
        let is_change = before.is_none() || state.changed == state.version;
        let operation = if is_change { "WRITE" } else { "OPTIMIZE" };
        let mut actions =
            vec![json!({ "commitInfo": { "timestamp": time, "operation": operation, "engineInfo": "incx" } })];
        actions.extend(before.is_none().then(protocol));
        if before.is_none_or(|before| (before.state.id, &before.schema_string) != (state.id, &self.schema_string)) {
            actions.push(self.metadata());
        }
        let old = before.map_or(&[][..], |before| &before.state.files);
        let had: HashSet<_> = old.iter().map(|file| identity(file)).collect();
        let has: HashSet<_> = state.files.iter().map(|file| identity(file)).collect();
        for file in old.iter().filter(|file| !has.contains(&identity(file))) {
            let remove = json!({ "path": self.path(&file.path), "deletionTimestamp": time, "dataChange": is_change });
            actions.push(json!({ "remove": self.with_vector(remove, file) }));
        }
        let new = state.files.iter().filter(|file| !had.contains(&identity(file)));
        actions.extend(new.map(|file| self.add(file, is_change)));
        actions.iter().map(|action| format!("{action}\n")).collect()
    }

    fn metadata(&self) -> Json {
        json!({ "metaData": {
            "id": self.state.id,
            "name": self.folder.name().name,
            "format": { "provider": "parquet", "options": {} },
            "schemaString": self.schema_string,
            "partitionColumns": [],
            "configuration": { "delta.enableDeletionVectors": "true", "delta.deletedFileRetentionDuration": SPARED_FOR },
        } })
    }

    fn add(&self, file: &DataFile, is_change: bool) -> Json {
        let add = json!({
            "path": self.path(&file.path),
            "partitionValues": {},
            "size": file.size,
            "modificationTime": self.state.time.timestamp_millis(),
            "dataChange": is_change,
            "stats": statistics::describe(file, self.schema),
        });
        json!({ "add": self.with_vector(add, file) })
    }

    /// A file that is borrowed from another table has its whole URL.
    fn path(&self, path: &str) -> String {
        if !path.starts_with('/') {
            return path.to_owned();
        }
        let place = self.folder.join(path);
        let scheme = if place.is_remote() { "" } else { "file://" };
        format!("{scheme}{}", utf8_percent_encode(&place.to_string(), ESCAPED))
    }

    fn with_vector(&self, mut action: Json, file: &DataFile) -> Json {
        if let Some(Deletes { path, offset, size, rows }) = &file.deletes {
            let name = vector_name(path).filter(|_| !path.starts_with('/'));
            action["deletionVector"] = json!({
                "storageType": if name.is_some() { "u" } else { "p" },
                "pathOrInlineDv": name.unwrap_or_else(|| self.path(path)),
                "offset": offset,
                "sizeInBytes": size,
                "cardinality": rows,
            });
        }
        action
    }
}

/// The same for every table, so that no schema change has to alter it.
fn protocol() -> Json {
    json!({ "protocol": {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": ["deletionVectors", "timestampNtz"],
        "writerFeatures": ["deletionVectors", "timestampNtz", READ_ONLY],
    } })
}

/// To Delta, a file with another deletion vector is another file.
fn identity(file: &DataFile) -> (&str, Option<(&str, u64)>) {
    (&file.path, file.deletes.as_ref().map(|deletes| (deletes.path.as_str(), deletes.offset)))
}

/// `<folder>/deletion_vector_<uuid>.bin` is written as the folder and then the UUID in Z85.
fn vector_name(path: &str) -> Option<String> {
    let (folder, id) = path.strip_suffix(".bin")?.split_once("/deletion_vector_")?;
    Some(format!("{folder}{}", z85::encode(Uuid::parse_str(id).ok()?.as_bytes())))
}

/// Our columns as Delta's `schemaString`, or why Delta cannot express them. Readers match them to a file's by name.
fn schema_string(schema: &TableSchema) -> Result<String, String> {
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
