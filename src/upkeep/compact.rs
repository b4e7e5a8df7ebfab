//! Moves live rows to better files, in the table's clustering, as a commit that changes no answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::{Itertools, izip};
use roaring::RoaringBitmap;

use super::choose::{Choice, Policy};
use super::scrub::scrub;
use crate::engine::{Engine, FormulaBinder, Progress, Scope, Session};
use crate::scan::{Dataset, ParquetFile, ScanFile};
use crate::write::{Clustering, TableWriter, days_of};
use crate::{Error, Result};
use incx_storage::format::{DataFile, Definition, Operation, RelationName, RowCounts};
use incx_storage::table::{Publish, Snapshot, Transaction, retry};

const FILES_OPENED_AT_ONCE: usize = 16;

/// What compaction did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compacted {
    /// Files whose rows were moved.
    pub files_read: u64,
    /// The files that they are in now.
    pub files_written: u64,
    /// The rows.
    pub rows: u64,
}

impl Engine {
    /// Merges all of a table's small files and rewrites those that have deleted rows, in as many commits as it takes.
    pub async fn optimize(&self, table: &RelationName) -> Result<Compacted> {
        let (mut policy, mut total) = (Policy::on_demand(&self.resources.tuning), Compacted::default());
        while let Some((before, (after, more))) = retry(|_| self.next_step(table, &policy)).await? {
            policy.leave_new_files(&before.state, &after.state);
            total.files_read += more.files_read;
            total.files_written += more.files_written;
            total.rows += more.rows;
        }
        retry(|_| scrub(self, table)).await?;
        Ok(total)
    }

    /// A step on the latest version of a table, with that version.
    async fn next_step(&self, table: &RelationName, policy: &Policy) -> Result<Publish<Option<(Snapshot, Step)>>> {
        let Some(before) = self.lake.snapshot(table).await? else { return Ok(Publish::Done(None)) };
        Ok(step(self, &before, policy).await?.map(|step| Some(before).zip(step)))
    }
}

/// The table after one commit of compaction, and what that commit did.
type Step = (Snapshot, Compacted);

/// Makes at most one commit. `None` if nothing is worth doing.
pub async fn step(engine: &Engine, table: &Snapshot, policy: &Policy) -> Result<Publish<Option<Step>>> {
    let Definition::Table { schema, cluster_by } = &table.state.definition else { return Ok(Publish::Done(None)) };
    // Most builds have nothing to do, and can tell without binding the clustering.
    if policy.choose(&table.state, &|_| false).is_empty() {
        return Ok(Publish::Done(None));
    }
    let scope = Scope { dialect: table.state.origin.dialect, ..Scope::default() };
    let mut session = Session::new(engine, &scope, Progress::default());
    let clustering = FormulaBinder::new(&mut session, schema)?.clustering(cluster_by).await?;
    let dataset = Dataset::of_table(String::new(), table, false, Progress::default());
    let one_date = one_date_files(&dataset, &clustering)?;
    let chosen = policy.choose(&table.state, &|file| one_date.contains(&file.path));
    if chosen.is_empty() {
        return Ok(Publish::Done(None));
    }

    let mut transaction = Transaction::begin(table.folder.clone(), Some(table));
    let (folder, resources) = (transaction.folder().clone(), engine.resources.clone());
    let writer = TableWriter::new(folder, schema.clone(), clustering, resources, Progress::default());
    match rewrite(&dataset, &chosen, writer, &mut transaction).await {
        Ok(compacted) => {
            let published = transaction.publish(Operation::Compact, RowCounts::default()).await?;
            Ok(published.map(|after| Some((after, compacted))))
        }
        Err(error) => {
            transaction.abandon().await;
            table.unless_vacuumed(error).await
        }
    }
}

/// The files of a table clustered by date that are not known to span several dates.
fn one_date_files(table: &Dataset, clustering: &Clustering) -> Result<HashSet<String>> {
    let paths = table.files.iter().filter_map(|file| file.stored()).map(|file| file.path.clone());
    let Some(part) = clustering.parts.first().filter(|_| clustering.is_by_date()) else { return Ok(HashSet::new()) };
    let Some(zones) = part.zones(&|column| table.zones(column)) else { return Ok(paths.collect()) };
    let [first, last] = [zones.min, zones.max].map(|bounds| days_of(&bounds));
    Ok(izip!(paths, first?, last?).filter(|(_, first, last)| first == last).map(|(path, ..)| path).collect())
}

async fn rewrite(
    table: &Dataset,
    chosen: &[Choice<'_>],
    mut writer: TableWriter,
    transaction: &mut Transaction,
) -> Result<Compacted> {
    let counts: HashMap<_, _> = chosen.iter().map(|(file, rows)| (&file.path, *rows)).collect();
    let inputs = table.files.iter().filter_map(|file| Some((file.clone(), *counts.get(&file.stored()?.path)?)));
    let inputs: Vec<_> = inputs.map(|(file, rows)| open(file, rows)).collect();
    let (mut opened, mut parts) = (stream::iter(inputs).buffered(FILES_OPENED_AT_ONCE), HashMap::new());
    while let Some((file, parquet, positions)) = opened.try_next().await? {
        let mut batches = parquet.read(table.schema.clone(), &positions)?;
        while let Some(batch) = batches.try_next().await? {
            writer.write_sorted(batch).await?;
        }
        parts.extend(
            file.stored().filter(|file| positions.len() < file.live_rows()).map(|file| (file.path.clone(), positions)),
        );
    }
    let files = writer.finish().await?;
    let rows = files.iter().map(|file| file.rows).sum();
    if rows != counts.values().sum::<u64>() {
        return Err(Error::damaged("its files do not have the rows that the log says").with_hint("run `incx check`"));
    }
    let compacted = Compacted { files_read: chosen.len() as u64, files_written: files.len() as u64, rows };
    let distinct = chosen.iter().map(|(file, _)| file.distinct).all_equal_value().ok().flatten();
    let files = files.into_iter().map(|file| DataFile { distinct, ..file }).collect();
    transaction.add_since(chosen.iter().map(|(file, _)| file.added).max().unwrap_or_default(), files);
    transaction.remove(|file: &DataFile| counts.get(&file.path) == Some(&file.live_rows()));
    transaction.hide(parts).await?;
    Ok(compacted)
}

/// Opens a file, and finds its first live rows.
async fn open(file: Arc<ScanFile>, rows: u64) -> Result<(Arc<ScanFile>, ParquetFile, RoaringBitmap)> {
    let (parquet, deleted) = futures::try_join!(file.open(false), file.deleted())?;
    let mut positions = file.positions() - deleted;
    positions.remove_biggest(file.live_rows() - rows);
    Ok((file, parquet, positions))
}
