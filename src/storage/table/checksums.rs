//! Opens data files and index runs so that every byte that is read from them is checked.
//!
//! A file from before format version 3 has only a checksum of its whole. It is checked whole when it is first read, and
//! the checksums of its blocks are kept in the lake's cache.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_128;

use super::Folder;
use crate::Result;
use crate::format::{DataFile, IndexRun, blocks};
use crate::store::{Checksums, Place};

const MOST_TABLES: usize = 512;

/// The tables that this process has made or read, which spare it the work when the cache cannot be written.
pub type BlockTables = Mutex<HashMap<u128, Arc<OnceCell<Bytes>>>>;

impl Folder {
    pub async fn open_data(&self, file: &DataFile) -> Result<Place> {
        let (place, covered) = (self.join(&file.path), file.size - file.footer);
        let Some(checksum) = file.footer_checksum else {
            return self.open_whole(place, file.size, file.checksum).await;
        };
        let tail = Some(place.get_matching(covered..file.size, checksum).await?);
        Ok(place.checked_by(Checksums { covered, seed: 0, tail }))
    }

    pub async fn open_run(&self, run: &IndexRun) -> Result<Place> {
        let (place, (covered, _)) = (self.join(&run.path), run.sizes());
        match run.block_seed {
            Some(seed) => Ok(place.checked_by(Checksums { covered, seed, tail: None })),
            None => self.open_whole(place, covered, run.checksum).await,
        }
    }

    async fn open_whole(&self, place: Place, size: u64, checksum: u32) -> Result<Place> {
        let key = xxh3_128(format!("{} {size} {checksum}", place.name()).as_bytes());
        let known = {
            let mut tables = self.lake.shared.block_tables.lock();
            if tables.len() > MOST_TABLES {
                tables.clear();
            }
            tables.entry(key).or_default().clone()
        };
        let seal = |table: &[u8]| [table, &(crc32fast::hash(table) ^ checksum).to_le_bytes()].concat();
        let find = || async {
            let (cached, length) = (self.lake.cache(&format!("blocks-{key:032x}")), blocks::table_size(size) as usize);
            let saved = cached.get_if_exists().await.ok().flatten();
            if let Some(saved) = saved.filter(|saved| saved.get(..length).is_some_and(|table| seal(table) == *saved)) {
                return Ok(saved.slice(..length));
            }
            let table = place.check_whole(size, checksum).await?;
            if let Err(error) = cached.put_unsynced(seal(&table).into()).await {
                tracing::debug!("block checksums are not saved: {error}");
            }
            Ok::<_, crate::Error>(table.into())
        };
        let tail = Some(Box::pin(known.get_or_try_init(find)).await?.clone());
        Ok(place.checked_by(Checksums { covered: size, seed: 0, tail }))
    }
}
