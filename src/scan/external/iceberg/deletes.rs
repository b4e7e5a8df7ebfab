//! Position deletes, equality deletes and deletion vectors, as the positions that each data file has lost.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Fields, Int64Type, Schema};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::manifests::{Content, Entry};
use super::{Memo, Table, columns};
use crate::scan::dataset::{FileKind, SOURCE_FOOTER_BYTES};
use crate::scan::external::{Columns, REQUESTS_AT_ONCE, hash, unsupported};
use crate::scan::parquet_file::Mapped;
use crate::scan::{Batches, KeySet, Keys, ParquetFile, ScanFile, Zones};
use crate::{Error, Result};
use incx_storage::format::{ColumnType, deletion_vector};

const SCANS_AT_ONCE: usize = 8;

/// Deleted positions, encoded, by a hash of their file's path and of the delete files that apply to it.
pub struct Deletes(Memo<String>);

/// A data file whose deleted rows are not known yet.
struct Open<'a> {
    file: &'a Entry,
    deletes: Vec<&'a Entry>,
    positions: RoaringBitmap,
}

impl Deletes {
    pub fn new(saved: HashMap<String, Arc<String>>) -> Self {
        Self(Memo::new(saved))
    }

    pub fn used(&self) -> (HashMap<String, Arc<String>>, bool) {
        self.0.used()
    }

    /// For each data file, a hash of its deletes and the positions that they remove.
    pub async fn resolve(
        &self,
        table: &Table,
        data: &[&Entry],
        deletes: &[&Entry],
    ) -> Result<Vec<(String, RoaringBitmap)>> {
        let (of_files, others): (Vec<&Entry>, Vec<&Entry>) = deletes.iter().partition(|own| own.referenced.is_some());
        let of_files = of_files.into_iter().into_group_map_by(|own| own.referenced.as_ref());
        let of_partitions = others.into_iter().into_group_map_by(|own| own.partition.as_ref());
        let (mut resolved, mut open, mut places) = (Vec::with_capacity(data.len()), Vec::new(), Vec::new());
        for &file in data {
            let everywhere = file.partition.as_ref().and(of_partitions.get(&None));
            let candidates = [of_files.get(&Some(&file.path)), of_partitions.get(&file.partition.as_ref()), everywhere];
            let deletes = applying(file, candidates.into_iter().flatten().flatten().copied());
            let named = deletes.iter().map(|own| (&own.path, &own.content)).sorted_by_key(|(path, _)| *path);
            let mark = if deletes.is_empty() { String::new() } else { hash(&(&file.path, named.collect_vec())) };
            let known = self
                .0
                .get(&mark)
                .and_then(|text| RoaringBitmap::deserialize_from(&BASE64_STANDARD.decode(&**text).ok()?[..]).ok());
            if known.is_none() && !deletes.is_empty() {
                places.push(resolved.len());
                open.push(Open { file, deletes, positions: RoaringBitmap::new() });
            }
            resolved.push((mark, known.unwrap_or_default()));
        }
        by_position(table, &mut open).await?;
        by_equality(table, &mut open).await?;
        for (at, Open { mut positions, .. }) in places.into_iter().zip(open) {
            let mut bytes = Vec::new();
            positions.optimize();
            positions.serialize_into(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
            self.0.keep(&resolved[at].0, Arc::new(BASE64_STANDARD.encode(bytes)));
            resolved[at].1 = positions;
        }
        Ok(resolved)
    }
}

/// The delete files that are late enough for a data file. A deletion vector takes the place of position deletes.
fn applying<'a>(file: &Entry, candidates: impl Iterator<Item = &'a Entry>) -> Vec<&'a Entry> {
    let is_equality = |own: &Entry| matches!(own.content, Content::EqualityDeletes(_));
    let mut deletes =
        candidates.filter(|own| own.sequence >= file.sequence + i64::from(is_equality(own))).collect_vec();
    if deletes.iter().any(|own| matches!(own.content, Content::DeletionVector { .. })) {
        deletes.retain(|own| own.content != Content::PositionDeletes);
    }
    deletes
}

async fn by_position(table: &Table, open: &mut [Open<'_>]) -> Result<()> {
    let deletes = open.iter().flat_map(|file| file.deletes.iter().copied());
    let deletes = deletes.filter(|own| !matches!(own.content, Content::EqualityDeletes(_)));
    let reads = deletes
        .unique_by(|own| std::ptr::from_ref(*own).addr())
        .map(|own| positions_in(table, own).map(move |read| Ok::<_, Error>((own, read?))).boxed());
    let mut reads = stream::iter(reads.collect_vec()).buffer_unordered(REQUESTS_AT_ONCE).boxed();
    let places: HashMap<_, _> = open.iter().map(|open| open.file.path.as_str()).zip(0_usize..).collect();
    while let Some((delete, by_path)) = reads.try_next().await? {
        for (path, positions) in by_path {
            let Some(&at) = places.get(path.as_str()) else { continue };
            if open[at].deletes.iter().any(|own| std::ptr::eq(*own, delete)) {
                open[at].positions |= positions;
            }
        }
    }
    Ok(())
}

/// The positions that a file of position deletes or a deletion vector names, by their data file's path.
async fn positions_in(table: &Table, delete: &Entry) -> Result<HashMap<String, RoaringBitmap>> {
    let (place, mut found) = (table.place(&delete.path)?, HashMap::<String, RoaringBitmap>::new());
    if let Content::DeletionVector { offset, size } = delete.content {
        let positions = deletion_vector::decode(&place.get_range(offset..offset + size).await?);
        let positions = positions.map_err(|error| error.context(format!("cannot read `{place}`")))?;
        return Ok([(delete.referenced.clone().unwrap_or_default(), positions)].into());
    }
    let schema = Arc::new(Schema::new(vec![ColumnType::Text.field("file_path"), ColumnType::Int64.field("pos")]));
    let file = ParquetFile::open(&place, delete.size, SOURCE_FOOTER_BYTES, false).await?;
    let mut batches = file.read(schema, &(0..file.rows() as u32).collect())?;
    while let Some(batch) = batches.try_next().await? {
        if batch.columns().iter().any(|column| column.null_count() > 0) {
            return Err(Error::damaged(format!("`{place}` has a delete with no `file_path` or no `pos`")));
        }
        let rows =
            batch.column(0).as_string_view().iter().flatten().zip(batch.column(1).as_primitive::<Int64Type>().values());
        for (path, rows) in &rows.chunk_by(|(path, _)| *path) {
            found.entry(path.to_owned()).or_default().extend(rows.map(|(_, position)| *position as u32));
        }
    }
    Ok(found)
}

/// The rows of some equality delete files.
struct Deleted {
    keys: KeySet,
    /// For the first row of each key, the highest sequence number that deletes it.
    sequences: Vec<i64>,
}

/// The delete files of one partition and one list of fields are read once, and so is each data file for them all.
async fn by_equality(table: &Table, open: &mut [Open<'_>]) -> Result<()> {
    let mut groups = HashMap::<_, (Vec<&Entry>, Vec<usize>)>::new();
    for (at, file) in open.iter().enumerate() {
        for &delete in &file.deletes {
            let Content::EqualityDeletes(ids) = &delete.content else { continue };
            let (deletes, files) = groups.entry((ids, &delete.partition)).or_default();
            deletes.push(delete);
            files.extend((files.last() != Some(&at)).then_some(at));
        }
    }
    for ((ids, _), (deletes, files)) in groups {
        let columns = key_columns(table, ids)?;
        let deleted =
            Arc::new(deleted_keys(table, deletes.into_iter().unique_by(|own| &own.path).collect(), &columns).await?);
        let scans = files.iter().map(|&at| matching(table, open[at].file, &columns, deleted.clone()).boxed());
        let found: Vec<_> = stream::iter(scans.collect_vec()).buffered(SCANS_AT_ONCE).boxed().try_collect().await?;
        files.into_iter().zip(found).for_each(|(at, positions)| open[at].positions |= positions);
    }
    Ok(())
}

/// A field counts even once it has been dropped.
fn key_columns(table: &Table, ids: &[i32]) -> Result<Columns> {
    let schemas = table.metadata.schemas_iter().sorted_by_key(|schema| -schema.schema_id()).collect_vec();
    let field =
        |id: &i32| schemas.iter().find_map(|schema| schema.as_struct().fields().iter().find(|own| own.id == *id));
    let fields: Option<Vec<_>> = ids.iter().map(|id| field(id).map(|field| &**field)).collect();
    let fields = fields.filter(|fields| !fields.is_empty());
    let fields = fields.ok_or_else(|| unsupported(&table.root, "equality deletes by a nested field"))?;
    let Columns { kinds, fields } = columns::of_fields(table, fields.into_iter())?;
    if let Some(kind) = kinds.iter().find(|kind| !Keys::supports(&kind.arrow())) {
        return Err(unsupported(&table.root, format!("equality deletes by a column of type {kind}")));
    }
    // A dropped field may have had the name of a later one.
    let renamed = fields.iter().enumerate().map(|(at, field)| Mapped { name: at.to_string(), ..field.clone() });
    Ok(Columns { kinds, fields: renamed.collect() })
}

fn scan_file(table: &Table, entry: &Entry, columns: &Columns) -> Result<Arc<ScanFile>> {
    let (place, mapping) = (table.place(&entry.path)?, Some(columns.fields.clone()));
    let (stats, constants) = columns::describe(entry, columns)?;
    let kind = FileKind::external(place, (entry.size, entry.rows), RoaringBitmap::new(), mapping)?;
    Ok(ScanFile::new(entry.rows, stats, kind, constants))
}

async fn keys_in(file: &ScanFile, columns: &Columns) -> Result<Batches> {
    let fields = columns.kinds.iter().zip(columns.fields.iter()).map(|(kind, field)| kind.field(&field.name));
    file.open(false).await?.read(Arc::new(Schema::new(fields.collect::<Fields>())), &file.positions())
}

async fn deleted_keys(table: &Table, deletes: Vec<&Entry>, columns: &Columns) -> Result<Option<Deleted>> {
    let read = |delete: &Entry| {
        let file = scan_file(table, delete, columns);
        async move { keys_in(&*file?, columns).await?.try_collect::<Vec<RecordBatch>>().await }.boxed()
    };
    let reads = deletes.iter().map(|delete| read(delete)).collect_vec();
    let batches = stream::iter(reads).buffered(REQUESTS_AT_ONCE).boxed().try_concat().await?;
    let Some(first) = batches.first() else { return Ok(None) };
    let keys = KeySet::new(Keys::new(concat_batches(first.schema_ref(), &batches)?.columns())?);
    let (own, mut sequences) = (
        deletes.iter().flat_map(|own| std::iter::repeat_n(own.sequence, own.rows as usize)),
        vec![0; keys.leaders.len()],
    );
    for (&leader, sequence) in keys.leaders.iter().zip(own) {
        sequences[leader as usize] = sequence.max(sequences[leader as usize]);
    }
    Ok(Some(Deleted { keys, sequences }))
}

/// The positions of a data file's rows that a later delete has the key of.
async fn matching(
    table: &Table,
    entry: &Entry,
    columns: &Columns,
    deleted: Arc<Option<Deleted>>,
) -> Result<RoaringBitmap> {
    let (file, mut found) = (scan_file(table, entry, columns)?, RoaringBitmap::new());
    let Some(Deleted { keys, sequences }) = &*deleted else { return Ok(found) };
    let is_ruled_out = |((kind, stats), values): ((&ColumnType, _), _)| {
        let zones = Zones::of_files(&[(stats, file.rows)], &kind.arrow()).filter(|_| !kind.arrow().is_floating());
        zones.and_then(|zones| zones.may_hold_any(values)).is_some_and(|possible| !possible[0])
    };
    if columns.kinds.iter().zip(&file.stats).zip(&keys.keys.columns).any(is_ruled_out) {
        return Ok(found);
    }
    let (mut batches, mut seen) = (keys_in(&file, columns).await?, 0);
    while let Some(batch) = batches.try_next().await? {
        keys.find(&Keys::new(batch.columns())?, &mut |row, leader| {
            found.extend((sequences[leader as usize] > entry.sequence).then_some((seen + row) as u32));
        });
        seen += batch.num_rows();
    }
    Ok(found)
}
