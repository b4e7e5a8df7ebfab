//! The immutable files of a table. A path is relative to the table's folder, or starts with `/` and the name of the
//! table that a clone borrows the file from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::key_index::Layout;
use super::{ColumnStats, FieldId, Version, blocks};

/// The key in the Parquet footer of a data file whose nanoseconds are packed.
pub const PACKED_NANOS: &str = "incx.packed_nanoseconds";

/// The name of the Parquet column that has the offsets of a column of timestamps, in minutes.
pub fn offsets_column(column: &str) -> String {
    format!("{column} (incx offset)")
}

/// The CRC-32 of a file that is in pieces.
pub fn checksum<'a>(pieces: impl IntoIterator<Item = &'a bytes::Bytes>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    pieces.into_iter().for_each(|piece| hasher.update(piece));
    hasher.finalize()
}

/// One Parquet file of a table's rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub size: u64,
    /// The CRC-32 of the whole file.
    pub checksum: u32,
    /// The bytes at the file's end that hold its block checksums, page index and footer.
    pub footer: u64,
    /// The CRC-32 of those bytes. A file from before format version 3 has none, and no block checksums.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footer_checksum: Option<u32>,
    /// Physical rows, deleted ones included.
    pub rows: u64,
    /// Each of the file's live rows was already a row of the table at this version.
    pub added: Version,
    /// One entry for each column that the file holds.
    pub stats: BTreeMap<FieldId, ColumnStats>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletes: Option<Deletes>,
    /// A column in which each of this file's values, NULL aside, was in no other row of the table when written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distinct: Option<FieldId>,
}

impl DataFile {
    /// The paths of the file and of its deletion vector.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.path).chain(self.deletes.as_ref().map(|deletes| &deletes.path))
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.deletes.as_ref().map_or(0, |deletes| deletes.rows)
    }
}

/// Where a data file's deletion vector is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletes {
    pub path: String,
    pub offset: u64,
    pub size: u64,
    pub rows: u64,
}

/// One file of the key index. It is never updated: an entry for a deleted row or a departed file is just ignored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexRun {
    pub path: String,
    /// What was hashed. A run serves only the key that it was built for.
    pub key: String,
    pub entries: u64,
    /// The CRC-32 of the whole file.
    pub checksum: u32,
    /// The data files that the run covers, in the order in which their rows are numbered.
    pub files: Vec<IndexedFile>,
    /// The seed of the block checksums that end the file. A run from before format version 3 has none of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_seed: Option<u32>,
}

impl IndexRun {
    /// The size of the arrays, and of the whole file.
    pub fn sizes(&self) -> (u64, u64) {
        let arrays = Layout::of(self.entries).words(0..self.entries).end;
        (arrays, arrays + self.block_seed.map_or(0, |_| blocks::table_size(arrays)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexedFile {
    pub path: String,
    pub rows: u64,
}

/// A file whose rows `incx load` has put in the table, or found there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedFile {
    /// An absolute path, or a URL.
    pub path: String,
    /// The file's size and ETag. While they stay the same, the file need not be read to know its content.
    pub identity: String,
    /// A hash of the file's bytes, decompressed.
    pub content: String,
    /// The `name=value` folders that gave the file's rows further columns.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub partition: String,
    /// Set when the file's rows were not added, since another file with the same content had been.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copy: bool,
}
