//! Iceberg tables. A version is a snapshot, and is known by its id.

mod columns;
mod deletes;
mod manifests;
mod metadata;
pub mod rest;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ::iceberg::spec::{Operation, SchemaRef, SnapshotRef, TableMetadata};
use chrono::DateTime;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;

use self::deletes::Deletes;
use self::manifests::{Content, Entry, Manifests};
use super::{
    Address, Cache, Columns, Log, Opened, Step, TableAt, hash, in_date_order, moment_of, named_by, unknown_option,
};
use crate::scan::ScanFile;
use crate::scan::dataset::FileKind;
use crate::{Error, Result};
use incx_storage::format::{Input, Moment};
use incx_storage::store::Place;

/// The version of a table before its first snapshot.
const EMPTY: i64 = -1;

/// A table's metadata, and where its files are.
struct Table {
    metadata: TableMetadata,
    /// The place of the metadata's `location`.
    root: Place,
    base_dir: PathBuf,
}

struct IcebergLog {
    table: Table,
    open: i64,
    columns: Columns,
    manifests: Manifests,
    deletes: Deletes,
    /// By path, and a hash of the deletes that apply.
    known: Mutex<HashMap<(String, String), Arc<ScanFile>>>,
}

pub async fn open(at: &TableAt<'_>, lake: &Place, cache: &Cache) -> Result<Opened> {
    let (mut moment, mut version, mut has_moved) = (at.moment, None, false);
    for option @ (name, value) in at.options {
        match (name.as_str(), value.parse()) {
            ("snapshot_from_id", Ok(id)) => moment = Some(Moment::Version(id)),
            ("snapshot_from_timestamp", _) => moment = Some(moment_of(value)?),
            ("version", _) => version = Some(value.as_str()).filter(|version| *version != "?"),
            ("allow_moved_paths", _) => has_moved = value.eq_ignore_ascii_case("true"),
            _ => {
                let known = "`snapshot_from_id`, `snapshot_from_timestamp`, `version` and `allow_moved_paths`";
                return Err(unknown_option("iceberg_scan", option, known));
            }
        }
    }
    let table = async {
        let (metadata, root) = match at.address {
            Address::Catalog(catalog, name) => {
                let missing =
                    || Error::query(format!("the catalog `{}` has no table `{}`", catalog.alias(), name.join(".")));
                let metadata = rest::load(catalog, name).await?.ok_or_else(missing)?;
                let root = lake.locate(metadata.location(), at.base_dir)?;
                (metadata, root)
            }
            Address::Path(_, path) => {
                let (metadata, folder) = metadata::find(&lake.locate(path, at.base_dir)?, version).await?;
                let root = if has_moved { folder } else { named_by(&folder, metadata.location(), at.base_dir)? };
                (metadata, root)
            }
        };
        Ok::<_, Error>(Table { metadata, root, base_dir: at.base_dir.to_owned() })
    };
    let (table, cached) = futures::join!(table, cache.load());
    let (table, (manifests, deletes)) = (table?, cached.unwrap_or_default());
    let (snapshot, schema) = table.at(moment)?;
    let (open, columns) = (snapshot.map_or(EMPTY, |own| own.snapshot_id()), columns::of(&table, &schema)?);
    let changed = table.last_change(open);
    let changed_at =
        table.metadata.snapshot_by_id(changed).and_then(|own| DateTime::from_timestamp_millis(own.timestamp_ms()));
    let (manifests, deletes) = (Manifests::new(manifests), Deletes::new(deletes));
    let log = IcebergLog { table, open, columns: columns.clone(), manifests, deletes, known: Mutex::default() };
    let state = Input::External { version: changed, identity: log.own_identity() };
    Ok(Opened { log: Box::new(log), columns, version: open, state, changed_at })
}

impl Table {
    /// The snapshot at a moment, with the columns that it had, or else the current ones.
    fn at(&self, moment: Option<Moment>) -> Result<(Option<&SnapshotRef>, SchemaRef)> {
        let metadata = &self.metadata;
        let Some(moment) = moment else { return Ok((metadata.current_snapshot(), metadata.current_schema().clone())) };
        let id = match moment {
            Moment::Version(id) => Some(id as i64),
            Moment::Time(time) => {
                let earlier = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= time.timestamp_millis());
                earlier.map(|entry| entry.snapshot_id)
            }
        };
        let snapshot = id.and_then(|id| metadata.snapshot_by_id(id));
        let snapshot = snapshot.ok_or_else(|| Error::query(format!("`{}` has no snapshot at {moment}", self.root)))?;
        let schema = snapshot.schema_id().and_then(|id| metadata.schema_by_id(id));
        Ok((Some(snapshot), schema.unwrap_or(metadata.current_schema()).clone()))
    }

    /// A snapshot and those before it, the latest first, each with its parent.
    fn ancestry(&self, id: i64) -> impl Iterator<Item = (Step, i64)> {
        let parent = |snapshot: &&SnapshotRef| self.metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
        // A damaged chain could be a ring.
        let snapshots = std::iter::successors(self.metadata.snapshot_by_id(id), parent);
        snapshots.take(self.metadata.snapshots().len()).map(|snapshot| {
            let parent = snapshot.parent_snapshot_id();
            let keeps_rows = snapshot.summary().operation == Operation::Replace && parent.is_some();
            (Step { version: snapshot.snapshot_id(), keeps_rows }, parent.unwrap_or(EMPTY))
        })
    }

    fn last_change(&self, id: i64) -> i64 {
        self.ancestry(id).take_while(|(step, _)| step.keeps_rows).last().map_or(id, |(_, parent)| parent)
    }

    /// The file at a location in the metadata.
    fn place(&self, location: &str) -> Result<Place> {
        let within = location.strip_prefix(self.metadata.location().trim_end_matches('/'));
        match within.and_then(|rest| rest.strip_prefix('/')) {
            Some(relative) => self.root.below(relative),
            None => named_by(&self.root, location, &self.base_dir),
        }
    }
}

impl IcebergLog {
    fn own_identity(&self) -> String {
        hash(&(self.table.metadata.uuid(), &self.columns))
    }

    async fn files_of(&self, snapshot: &SnapshotRef) -> Result<Vec<Arc<ScanFile>>> {
        let entries = self.manifests.entries(&self.table, snapshot).await?;
        let (data, deletes): (Vec<&Entry>, Vec<&Entry>) =
            entries.iter().flat_map(|manifest| manifest.iter()).partition(|entry| entry.content == Content::Data);
        if let Some(path) = data.iter().map(|entry| &entry.path).duplicates().next() {
            return Err(Error::damaged(format!("`{}` lists the file `{path}` twice", self.table.root)));
        }
        let deleted = self.deletes.resolve(&self.table, &data, &deletes).await?;
        let (mut files, mut known) = (Vec::with_capacity(data.len()), self.known.lock());
        for (entry, (mark, left_out)) in data.into_iter().zip(deleted) {
            let key = (entry.path.clone(), mark);
            if let Some(file) = known.get(&key) {
                files.push(file.clone());
                continue;
            }
            let (stats, constants) = columns::describe(entry, &self.columns)?;
            let (place, mapping) = (self.table.place(&entry.path)?, Some(self.columns.fields.clone()));
            let kind = FileKind::external(place, (entry.size, entry.rows), left_out, mapping)?;
            files.push(known.entry(key).or_insert(ScanFile::new(entry.rows, stats, kind, constants)).clone());
        }
        in_date_order(&mut files, &self.columns);
        Ok(files)
    }
}

impl Log for IcebergLog {
    fn files(&self, version: i64) -> BoxFuture<'_, Result<Option<Vec<Arc<ScanFile>>>>> {
        async move {
            let Some(snapshot) = self.table.metadata.snapshot_by_id(version) else {
                return Ok((version == EMPTY).then(Vec::new));
            };
            // An earlier version only saves work, and an expiry may have taken any part of it.
            let files = self.files_of(snapshot).await.map(Some);
            files.or_else(|error| if version == self.open { Err(error) } else { Ok(None) })
        }
        .boxed()
    }

    fn identity(&self, _: i64) -> BoxFuture<'_, Result<Option<String>>> {
        std::future::ready(Ok(Some(self.own_identity()))).boxed()
    }

    fn steps(&self, version: i64) -> BoxFuture<'_, Result<Option<Vec<Step>>>> {
        // Expiry takes a snapshot's parent from it, so one without may not be the first.
        let mut chain: Vec<_> = self.table.ancestry(self.open).collect();
        let count = chain.iter().position(|(_, parent)| *parent == version && version != EMPTY).map(|at| at + 1);
        let steps = count.map(|count| chain.drain(..count).rev().map(|(step, _)| step).collect());
        std::future::ready(Ok(steps)).boxed()
    }

    fn cache(&self) -> Option<Result<Vec<u8>>> {
        let (manifests, deletes) = (self.manifests.used(), self.deletes.used());
        (manifests.1 || deletes.1).then(|| Cache::seal(&(manifests.0, deletes.0)))
    }
}

/// What this run or an earlier one has worked out from files that never change.
struct Memo<T> {
    saved: HashMap<String, Arc<T>>,
    used: Mutex<HashMap<String, Arc<T>>>,
}

impl<T> Memo<T> {
    fn new(saved: HashMap<String, Arc<T>>) -> Self {
        Self { saved, used: Mutex::default() }
    }

    fn get(&self, key: &str) -> Option<Arc<T>> {
        let known = self.used.lock().get(key).cloned();
        known.or_else(|| Some(self.keep(key, self.saved.get(key)?.clone())))
    }

    fn keep(&self, key: &str, value: Arc<T>) -> Arc<T> {
        self.used.lock().entry(key.to_owned()).or_insert(value).clone()
    }

    /// What is worth saving, and whether any of it is new.
    fn used(&self) -> (HashMap<String, Arc<T>>, bool) {
        let used = self.used.lock().clone();
        let has_new = used.keys().any(|key| !self.saved.contains_key(key));
        (used, has_new)
    }
}

fn unreadable(place: &Place, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::damaged(format!("cannot read `{place}`: {error}"))
}
