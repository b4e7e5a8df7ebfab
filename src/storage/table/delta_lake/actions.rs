//! A table's states as Delta's actions, one JSON object a line.

use std::collections::HashSet;

use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::{schema, statistics};
use crate::format::{DataFile, Deletes, TableSchema, TableState};

/// A writer must refuse a table with a writer feature that it does not know. A reader ignores it.
const READ_ONLY: &str = "incxReadOnly";

/// A version that Delta can express.
pub struct Mirrored<'a> {
    state: &'a TableState,
    schema: &'a TableSchema,
    schema_string: String,
}

impl<'a> Mirrored<'a> {
    /// The error says why there is none, and what to do.
    pub fn new(state: &'a TableState, schema: &'a TableSchema) -> Result<Self, String> {
        let schema_string = schema::describe(schema)?;
        let has_nanos = |id| state.files.iter().any(|file| file.stats.get(id).is_some_and(|stats| stats.nanos));
        if let Some(column) = schema.columns.iter().find(|column| column.kind.has_nanos() && has_nanos(&column.id)) {
            return Err(format!(
                "column `{}` has nanoseconds, and Delta has none; cast it to `timestamp(6)`",
                column.name
            ));
        }
        // Polars follows neither a relative nor an absolute path out of the table's folder.
        if state.files.iter().flat_map(|file| file.paths()).any(|path| path.starts_with('/')) {
            return Err("it borrows files from the table that it was cloned or renamed from; a full refresh, or \
                        `create or replace table t as select * from t`, gives it its own"
                .into());
        }
        Ok(Self { state, schema, schema_string })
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
            let remove = json!({ "path": file.path, "deletionTimestamp": time, "dataChange": is_change });
            actions.push(json!({ "remove": with_vector(remove, file) }));
        }
        let new = state.files.iter().filter(|file| !had.contains(&identity(file)));
        actions.extend(new.map(|file| self.add(file, is_change)));
        actions.iter().map(|action| format!("{action}\n")).collect()
    }

    fn metadata(&self) -> Json {
        json!({ "metaData": {
            "id": self.state.id,
            "format": { "provider": "parquet", "options": {} },
            "schemaString": self.schema_string,
            "partitionColumns": [],
            "configuration": { "delta.enableDeletionVectors": "true" },
        } })
    }

    fn add(&self, file: &DataFile, is_change: bool) -> Json {
        let add = json!({
            "path": file.path,
            "partitionValues": {},
            "size": file.size,
            "modificationTime": self.state.time.timestamp_millis(),
            "dataChange": is_change,
            "stats": statistics::describe(file, self.schema),
        });
        json!({ "add": with_vector(add, file) })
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

fn with_vector(mut action: Json, file: &DataFile) -> Json {
    if let Some(Deletes { path, offset, size, rows }) = &file.deletes {
        // A path of another form is given as it is, so that a reader fails rather than show deleted rows.
        action["deletionVector"] = json!({
            "storageType": "u",
            "pathOrInlineDv": vector_name(path).as_ref().unwrap_or(path),
            "offset": offset,
            "sizeInBytes": size,
            "cardinality": rows,
        });
    }
    action
}

/// `<folder>/deletion_vector_<uuid>.bin` is written as the folder and then the UUID in Z85.
fn vector_name(path: &str) -> Option<String> {
    let (folder, id) = path.strip_suffix(".bin")?.split_once("/deletion_vector_")?;
    Some(format!("{folder}{}", z85::encode(Uuid::parse_str(id).ok()?.as_bytes())))
}
