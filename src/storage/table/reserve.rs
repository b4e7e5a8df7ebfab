//! A file of ballast in a local lake. Freeing space takes a commit, for which a full disk would otherwise have no room.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_64;

use super::Lake;
use crate::format::TableState;
use crate::{ErrorKind, Result};

const LEAST_BYTES: u64 = 256 << 10;
/// Room for a table's checkpoint, for each of its files and columns.
const BYTES_EACH: u64 = 160;
/// What a new file may take beyond its size, with its folder.
const SLACK_BYTES: u64 = 16 << 10;

impl Lake {
    /// Makes commits keep a reserve, if the lake is local.
    pub fn with_reserve(self) -> Self {
        Self { has_reserve: true, ..self }
    }

    fn reserve(&self) -> Option<PathBuf> {
        self.root.join("_incx/reserve").local_path().filter(|_| self.has_reserve)
    }

    /// Makes the reserve large enough to vacuum a table, as far as there is room.
    pub(super) async fn fill_reserve(&self, table: &TableState) {
        let parts: usize = table.all_files().map(|file| 4 + file.stats.len()).sum();
        let wanted = LEAST_BYTES + (BYTES_EACH * parts as u64).next_power_of_two().max(LEAST_BYTES / 4);
        let has = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
        let Some(path) = self.reserve().filter(|path| has(path) < wanted) else { return };
        let fill = move || {
            // Some file systems would compress zeros away.
            let noise = (has(&path) / 8..wanted / 8).flat_map(|at| xxh3_64(&at.to_le_bytes()).to_le_bytes());
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            File::options().create(true).append(true).open(&path)?.write_all(&noise.collect::<Vec<_>>())
        };
        spawn_blocking(fill).await.ok();
    }

    /// Writes a file of this size. If that fails, and the write leads to freeing space, the reserve makes room for it.
    pub(super) async fn with_room<T, F: Future<Output = Result<T>>>(
        &self,
        (bytes, frees_space): (usize, bool),
        write: impl Fn() -> F,
    ) -> Result<T> {
        let draw = |path: PathBuf| -> io::Result<()> {
            let file = File::options().write(true).open(path)?;
            file.set_len(file.metadata()?.len().saturating_sub(bytes as u64 + SLACK_BYTES))?;
            file.sync_all()
        };
        match write().await {
            Err(error) if frees_space && error.kind() == ErrorKind::Storage => match self.reserve().map(draw) {
                Some(Ok(())) => write().await,
                _ => Err(error),
            },
            outcome => outcome,
        }
    }
}
