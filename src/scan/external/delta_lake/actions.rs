//! The parts of a Delta log that say which files a version has.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::scan::external::Columns;

/// One version.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub version: i64,
    pub definition: Arc<Definition>,
    /// By path.
    pub files: BTreeMap<String, Arc<Add>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub id: String,
    pub columns: Columns,
    /// For each column, its name in partition values and statistics.
    pub physical_names: Vec<String>,
    pub partitioned_by: Vec<usize>,
    /// Whether files name columns otherwise than the table does.
    pub is_mapped: bool,
}

/// An `add` action, or a `remove`, which need have no more than its path.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Add {
    pub path: String,
    pub size: Option<u64>,
    pub stats: Option<String>,
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
    pub deletion_vector: Option<Vector>,
    #[serde(skip_serializing)]
    pub data_change: Option<bool>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
}

pub struct Commit {
    /// A hash of its text.
    pub mark: String,
    pub millis: Option<i64>,
    /// Whether it leaves the metadata and the protocol alone.
    pub is_of_files: bool,
    pub keeps_rows: bool,
    added: Vec<Arc<Add>>,
    removed: Vec<Add>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<Add>,
    remove: Option<Add>,
    meta_data: Option<IgnoredAny>,
    protocol: Option<IgnoredAny>,
    commit_info: Option<serde_json::Value>,
}

impl Commit {
    pub fn parse(text: &[u8]) -> serde_json::Result<Self> {
        let (mark, millis, added, removed) = (format!("{:032x}", xxh3_128(text)), None, Vec::new(), Vec::new());
        let mut commit = Self { mark, millis, is_of_files: true, keeps_rows: true, added, removed };
        for action in serde_json::Deserializer::from_slice(text).into_iter() {
            let Action { add, remove, meta_data, protocol, commit_info } = action?;
            commit.is_of_files &= meta_data.is_none() && protocol.is_none();
            commit.keeps_rows &=
                meta_data.is_none() && add.iter().chain(&remove).all(|file| file.data_change == Some(false));
            commit.millis = commit_info.and_then(|info| info["timestamp"].as_i64()).or(commit.millis);
            commit.added.extend(add.map(Arc::new));
            commit.removed.extend(remove);
        }
        Ok(commit)
    }
}

impl Listing {
    /// The version that the next commits lead to.
    pub fn after(&self, commits: &[Arc<Commit>]) -> Self {
        let mut files = self.files.clone();
        for commit in commits {
            for gone in &commit.removed {
                let vector = |file: &Add| file.deletion_vector.clone().map(|own| (own.path_or_inline_dv, own.offset));
                if files.get(&gone.path).is_some_and(|file| vector(file) == vector(gone)) {
                    files.remove(&gone.path);
                }
            }
            files.extend(commit.added.iter().map(|file| (file.path.clone(), file.clone())));
        }
        Self { version: self.version + commits.len() as i64, definition: self.definition.clone(), files }
    }
}
