//! Reads everything that a table's retained versions need, and reports each file that is not what its commit says.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use crate::engine::Engine;
use crate::scan::ParquetFile;
use crate::write::in_parallel;
use crate::{Error, ErrorKind, Result};
use incx_storage::format::deletion_vector::{FRAME, decode};
use incx_storage::format::{DataFile, Deletes, IndexRun, RelationName, TableState};
use incx_storage::store::Place;
use incx_storage::table::{Folder, Snapshot, log, pins};

/// What a check found.
#[derive(Clone, Debug, Default)]
pub struct Checked {
    /// The retained versions that could be read.
    pub versions: u64,
    /// The data files, deletion vectors and index runs that they need.
    pub files: u64,
    /// Each names a file. There are none in a sound table.
    pub problems: Vec<Error>,
}

/// The sizes of files, by their places.
type Sizes = HashMap<String, u64>;
type Vectors = BTreeMap<u64, (Deletes, u64)>;

/// The files of all versions, by path.
#[derive(Default)]
struct Contents {
    /// Each with a schema that it has been read under.
    data: BTreeMap<String, (Arc<DataFile>, SchemaRef)>,
    /// The vectors in each file by their offset, each with the rows of its data file.
    vectors: BTreeMap<String, Vectors>,
    index: BTreeMap<String, Arc<IndexRun>>,
}

impl Engine {
    /// Verifies a table's log, its checkpoints, and every byte of every file that a retained version needs.
    pub async fn check(&self, table: &RelationName) -> Result<Checked> {
        loop {
            let table = match self.lake.folder(table)?.latest().await {
                Ok(Some(table)) => table,
                Ok(None) => return Ok(Checked::default()),
                Err(error) => return Ok(Checked { problems: vec![damage(error)?], ..Checked::default() }),
            };
            let checked = check(&table, self.resources.cores).await?;
            if checked.problems.is_empty() || !table.has_been_vacuumed().await {
                return Ok(checked);
            }
        }
    }
}

/// A store that cannot be reached says nothing about the table, and ends the check.
fn damage(error: Error) -> Result<Error> {
    if error.kind() == ErrorKind::Storage { Err(error) } else { Ok(error) }
}

async fn check(table: &Snapshot, cores: usize) -> Result<Checked> {
    let (mut checked, mut contents) = (Checked::default(), Contents::default());
    contents.note(&table.state);
    if let Err(error) = check_log(table, &mut contents, &mut checked).await {
        checked.problems.push(damage(error)?);
    }
    checked.problems.extend(table.delta_log_problems().await?);
    let pins = pins::all_paths(&table.folder).await;
    checked.problems.extend(pins.err().map(damage).transpose()?);

    let sizes = Arc::new(sizes(&table.folder, &contents).await?);
    let mut jobs: Vec<BoxFuture<'static, Result<()>>> = Vec::new();
    for (path, (file, schema)) in contents.data {
        jobs.push(check_data(table.folder.join(&path), file, schema, sizes.clone()).boxed());
    }
    for (path, vectors) in contents.vectors {
        jobs.push(check_vectors(table.folder.join(&path), vectors).boxed());
    }
    for (path, run) in contents.index {
        let (place, sizes) = (table.folder.join(&path), sizes.clone());
        let (_, size) = run.sizes();
        jobs.push(async move { check_bytes(&place, size, run.checksum, &sizes).await }.boxed());
    }
    checked.files = jobs.len() as u64;
    let jobs = jobs.into_iter().map(|job| job.map(|outcome| outcome.err().map(damage).transpose()).boxed());
    let problems: Vec<_> = in_parallel(jobs.collect(), cores + 1).try_collect().await?;
    checked.problems.extend(problems.into_iter().flatten());
    Ok(checked)
}

async fn check_log(table: &Snapshot, contents: &mut Contents, checked: &mut Checked) -> Result<()> {
    let (place, oldest) = (table.folder.place(), table.state.oldest.version);
    let listed = place.join(log::CHECKPOINTS).list().await?;
    let checkpoints: HashSet<_> = listed.iter().filter_map(|file| Some(log::version_of(&file.relative)?.0)).collect();
    let mut state = table.state_at(oldest).await?;
    let mut commits = log::commits(&table.folder, oldest, table.state.version);
    while let Some(commit) = commits.try_next().await? {
        if commit.version > oldest {
            log::advance(place, &mut state, commit)?;
        }
        contents.note(&state);
        checked.versions += 1;
        if checkpoints.contains(&state.version.0) {
            match log::read_checkpoint(place, state.version).await {
                Ok(saved) if saved == state => {}
                Ok(_) => checked.problems.push(bad(&log::checkpoint(place, state.version), "differs from the log")),
                Err(error) => checked.problems.push(damage(error)?),
            }
        }
    }
    Ok(())
}

impl Contents {
    fn note(&mut self, state: &TableState) {
        let schema = state.schema().cloned().unwrap_or_default().arrow();
        for (at, file) in state.all_files().enumerate() {
            // A model's state has columns that only its plan knows.
            let schema = if at < state.files.len() { schema.clone() } else { Arc::new(Schema::empty()) };
            self.data.entry(file.path.clone()).or_insert_with(|| (file.clone(), schema));
            if let Some(deletes) = &file.deletes {
                let vectors = self.vectors.entry(deletes.path.clone()).or_default();
                vectors.insert(deletes.offset, (deletes.clone(), file.rows));
            }
        }
        self.index.extend(state.index.iter().map(|run| (run.path.clone(), run.clone())));
    }
}

/// The size of every file in the folders that the table uses.
async fn sizes(folder: &Folder, contents: &Contents) -> Result<Sizes> {
    let owners: HashSet<_> =
        contents.data.keys().chain(contents.index.keys()).map(|path| folder.owner(path).0).collect();
    let mut sizes = HashMap::new();
    for owner in owners {
        sizes
            .extend(folder.sibling(owner).place().list().await?.iter().map(|file| (file.place.to_string(), file.size)));
    }
    Ok(sizes)
}

async fn check_bytes(place: &Place, size: u64, checksum: u32, sizes: &Sizes) -> Result<()> {
    match sizes.get(&place.to_string()) {
        None => return Err(bad(place, "is missing")),
        Some(found) if *found != size => return Err(bad(place, &format!("has {found} bytes, and should have {size}"))),
        Some(_) => {}
    }
    place.check_whole(size, checksum).await.map(drop)
}

async fn check_data(place: Place, file: Arc<DataFile>, schema: SchemaRef, sizes: Arc<Sizes>) -> Result<()> {
    check_bytes(&place, file.size, file.checksum, &sizes).await?;
    let parquet = ParquetFile::open(&place, file.size, file.footer, true).await?;
    let batches = parquet.read(schema, &(0..parquet.rows() as u32).collect())?;
    let rows = batches.try_fold(0, |rows, batch| std::future::ready(Ok(rows + batch.num_rows() as u64))).await?;
    let miscounted = || bad(&place, &format!("has {rows} rows, and should have {}", file.rows));
    if rows == file.rows { Ok(()) } else { Err(miscounted()) }
}

async fn check_vectors(place: Place, vectors: Vectors) -> Result<()> {
    let bytes = place.get().await?;
    let is_sound = |(deletes, rows): &(Deletes, u64)| {
        let framed = bytes.get(deletes.offset as usize..(deletes.offset + deletes.size + FRAME) as usize);
        let positions = framed.and_then(|framed| decode(framed).ok());
        positions.is_some_and(|found| found.len() == deletes.rows && found.max().map(u64::from) < Some(*rows))
    };
    if vectors.values().all(is_sound) { Ok(()) } else { Err(bad(&place, "has a damaged deletion vector")) }
}

fn bad(place: &Place, fault: &str) -> Error {
    Error::damaged(format!("`{place}` {fault}"))
}
