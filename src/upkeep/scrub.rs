//! Rids a table's key index and state of deleted rows, so that no file of its latest version holds one.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;

use crate::Result;
use crate::engine::Engine;
use crate::scan::ParquetFile;
use crate::write::TableWriter;
use incx_storage::format::{DataFile, Deletes, Operation, RelationName, RowCounts, TableSchema};
use incx_storage::table::{Folder, Publish, Transaction, read_deletes};

pub async fn scrub(engine: &Engine, name: &RelationName) -> Result<Publish<()>> {
    let Some(table) = engine.lake.snapshot(name).await? else { return Ok(Publish::Done(())) };
    let mut transaction = Transaction::begin(table.folder.clone(), Some(&table));
    // The next build indexes the other files of a run again.
    let live: HashSet<_> = table.state.files.iter().map(|file| &file.path).collect();
    let whole = table.state.index.iter().filter(|run| run.files.iter().all(|file| live.contains(&file.path)));
    transaction.set_index(whole.cloned().collect());

    let folder = transaction.folder().clone();
    let states = async {
        for state in transaction.origin().computed.iter_mut().flat_map(|computed| &mut computed.states) {
            for file in std::mem::take(&mut state.files) {
                match &file.deletes {
                    Some(deletes) => state.files.extend(live_rows(engine, &folder, &file, deletes).await?),
                    None => state.files.push(file),
                }
            }
        }
        Ok(())
    };
    if let Err(error) = states.await {
        transaction.abandon().await;
        return table.unless_vacuumed(error).await;
    }
    Ok(transaction.publish(Operation::Compact, RowCounts::default()).await?.map(drop))
}

/// Writes a file of state again, with the columns that it has.
async fn live_rows(engine: &Engine, folder: &Folder, file: &DataFile, deletes: &Deletes) -> Result<Vec<Arc<DataFile>>> {
    let parquet = ParquetFile::open(&folder.open_data(file).await?, file.size, file.footer, false).await?;
    let mut schema = TableSchema::default();
    parquet.columns()?.into_iter().for_each(|(name, kind)| _ = schema.add(&name, kind));
    let positions = (0..file.rows as u32).collect::<roaring::RoaringBitmap>() - read_deletes(folder, deletes).await?;
    let (mut rows, resources) = (parquet.read(schema.arrow(), &positions)?, engine.resources.clone());
    let mut writer = TableWriter::of_state(folder.clone(), schema, resources);
    while let Some(batch) = rows.try_next().await? {
        writer.write(batch).await?;
    }
    Ok(writer.finish().await?.into_iter().map(Arc::new).collect())
}
