//! `object_store` never syncs local files, so we do.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::failure::failure_on_disk;
use crate::Result;

/// The folders whose entries change when `file` is written: its own, and the parent of each that must be made.
pub fn folders_to_sync(file: &Path) -> Vec<PathBuf> {
    folders_between(file, file.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(file))
}

/// The folders that hold `file`, up to and including `top`.
pub fn folders_between(file: &Path, top: &Path) -> Vec<PathBuf> {
    // Windows cannot open a folder, and journals its entries.
    if cfg!(windows) {
        return Vec::new();
    }
    file.ancestors().skip(1).take_while(|folder| folder.starts_with(top)).map(Path::to_owned).collect()
}

pub async fn sync(paths: Vec<PathBuf>) -> Result<()> {
    let sync_all = move || {
        paths.iter().try_for_each(|path| {
            let synced = File::options().read(true).write(cfg!(windows)).open(path).and_then(|file| file.sync_all());
            synced.map_err(|error| failure_on_disk(&error).context(format!("cannot sync `{}`", path.display())))
        })
    };
    tokio::task::spawn_blocking(sync_all).await?
}
