//! The data and delete files of a snapshot, in a form that the lake's cache can hold.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ::iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Datum, Literal, Manifest, ManifestFile, ManifestList, PartitionSpec,
    PrimitiveLiteral, PrimitiveType, SnapshotRef, Transform,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Memo, Table, unreadable};
use crate::Result;
use crate::scan::external::{REQUESTS_AT_ONCE, unsupported};
use incx_storage::format::{Bound, ColumnStats};
use incx_storage::store::Place;

/// The live entries of manifests, by their paths.
pub struct Manifests(Memo<Vec<Entry>>);

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub size: u64,
    pub rows: u64,
    pub content: Content,
    pub sequence: i64,
    /// The spec's id and the values, as text. `None` if the spec has no fields.
    pub partition: Option<String>,
    /// The values that identity partitions give, by field id.
    pub constants: BTreeMap<i32, Option<String>>,
    /// The one data file that a delete file is for, if it says.
    pub referenced: Option<String>,
    pub stats: BTreeMap<i32, ColumnStats>,
    /// The fields that were dates when the file was written. They may since have become timestamps.
    pub dates: Vec<i32>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Content {
    Data,
    PositionDeletes,
    /// With the ids of the fields that are compared.
    EqualityDeletes(Vec<i32>),
    DeletionVector {
        offset: u64,
        size: u64,
    },
}

impl Manifests {
    pub fn new(saved: HashMap<String, Arc<Vec<Entry>>>) -> Self {
        Self(Memo::new(saved))
    }

    pub fn used(&self) -> (HashMap<String, Arc<Vec<Entry>>>, bool) {
        self.0.used()
    }

    pub async fn entries(&self, table: &Table, snapshot: &SnapshotRef) -> Result<Vec<Arc<Vec<Entry>>>> {
        if snapshot.encryption_key_id().is_some() {
            return Err(unsupported(&table.root, "encrypted files"));
        }
        let place = table.place(snapshot.manifest_list())?;
        let list = ManifestList::parse_with_version(&place.get().await?, table.metadata.format_version());
        let list = list.map_err(|error| unreadable(&place, &error))?;
        let manifests = list.consume_entries().into_iter().map(|manifest| self.read(table, manifest).boxed());
        stream::iter(manifests.collect_vec()).buffered(REQUESTS_AT_ONCE).boxed().try_collect().await
    }

    async fn read(&self, table: &Table, listed: ManifestFile) -> Result<Arc<Vec<Entry>>> {
        let key = format!("{} {}", listed.manifest_path, listed.sequence_number);
        if let Some(known) = self.0.get(&key) {
            return Ok(known);
        }
        let (place, root) = (table.place(&listed.manifest_path)?, table.root.clone());
        let bytes = place.get().await?;
        let entries = tokio::task::spawn_blocking(move || {
            let manifest = Manifest::parse_avro(&bytes).map_err(|error| unreadable(&place, &error))?;
            let spec = (listed.partition_spec_id, manifest.metadata().partition_spec());
            let live = manifest.entries().iter().filter(|entry| entry.is_alive());
            live.map(|own| entry(&root, own.data_file(), own.sequence_number().unwrap_or(listed.sequence_number), spec))
                .collect::<Result<Vec<_>>>()
        });
        Ok(self.0.keep(&key, Arc::new(entries.await??)))
    }
}

fn entry(table: &Place, file: &DataFile, sequence: i64, (spec_id, spec): (i32, &PartitionSpec)) -> Result<Entry> {
    let vector = file.content_offset().zip(file.content_size_in_bytes());
    let content = match (file.content_type(), file.file_format(), vector) {
        _ if file.key_metadata().is_some() => return Err(unsupported(table, "encrypted files")),
        (DataContentType::PositionDeletes, DataFileFormat::Puffin, Some((offset, size))) => {
            Content::DeletionVector { offset: offset.unsigned_abs(), size: size.unsigned_abs() }
        }
        (DataContentType::Data, DataFileFormat::Parquet, _) => Content::Data,
        (DataContentType::PositionDeletes, DataFileFormat::Parquet, _) => Content::PositionDeletes,
        (DataContentType::EqualityDeletes, DataFileFormat::Parquet, _) => {
            Content::EqualityDeletes(file.equality_ids().unwrap_or_default().into_iter().sorted().collect())
        }
        (_, format, _) => return Err(unsupported(table, format!("files in the format `{format}`"))),
    };
    let values = file.partition().iter().map(|value| value.and_then(text)).collect_vec();
    let identities = spec.fields().iter().zip(&values).filter(|(field, _)| field.transform == Transform::Identity);
    let bounds = || file.lower_bounds().iter().chain(file.upper_bounds());
    let stats = |id: &i32| {
        let nans = file.nan_value_counts().get(id).copied();
        let [min, max] = [file.lower_bounds(), file.upper_bounds()].map(|bounds| bound(bounds.get(id)?, nans));
        let nulls = file.null_value_counts().get(id).copied();
        (*id, ColumnStats { min, max, loose_min: true, loose_max: true, nulls, nans, nanos: false })
    };
    Ok(Entry {
        path: file.file_path().to_owned(),
        size: file.file_size_in_bytes(),
        rows: file.record_count(),
        sequence,
        partition: (!spec.is_unpartitioned()).then(|| serde_json::json!([spec_id, values]).to_string()),
        constants: identities.map(|(field, value)| (field.source_id, value.clone())).collect(),
        referenced: file.referenced_data_file(),
        stats: bounds()
            .map(|(id, _)| id)
            .chain(file.null_value_counts().keys())
            .filter(|_| content == Content::Data)
            .unique()
            .map(stats)
            .collect(),
        dates: bounds()
            .filter(|(_, bound)| *bound.data_type() == PrimitiveType::Date)
            .map(|(id, _)| *id)
            .unique()
            .collect(),
        content,
    })
}

fn bound(datum: &Datum, nans: Option<u64>) -> Option<Bound> {
    let float = |value: f64| (nans == Some(0) && value.is_finite()).then_some(Bound::Float(value));
    match (datum.literal(), datum.data_type()) {
        (_, PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs) => None,
        (PrimitiveLiteral::Int(value), _) => Some(Bound::Int((*value).into())),
        (PrimitiveLiteral::Long(value), _) => Some(Bound::Int(*value)),
        (PrimitiveLiteral::Int128(value), _) => i64::try_from(*value).ok().map(Bound::Int),
        (PrimitiveLiteral::Float(value), _) => float(value.0.into()),
        (PrimitiveLiteral::Double(value), _) => float(value.0),
        (PrimitiveLiteral::String(value), _) => Some(Bound::Text(value.clone())),
        _ => None,
    }
}

/// A partition's value. Times and decimals are counts of their units.
fn text(value: &Literal) -> Option<String> {
    Some(match value.as_primitive_literal()? {
        PrimitiveLiteral::Boolean(value) => u8::from(value).to_string(),
        PrimitiveLiteral::Int(value) => value.to_string(),
        PrimitiveLiteral::Long(value) => value.to_string(),
        PrimitiveLiteral::Int128(value) => value.to_string(),
        PrimitiveLiteral::Float(value) => f64::from(value.0).to_string(),
        PrimitiveLiteral::Double(value) => value.0.to_string(),
        PrimitiveLiteral::String(value) => value,
        PrimitiveLiteral::Binary(value) => hex::encode(value),
        PrimitiveLiteral::UInt128(value) => Uuid::from_u128(value).to_string(),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    })
}
