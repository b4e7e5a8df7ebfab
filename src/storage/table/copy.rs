//! Restores and clones: commits that take a whole state from elsewhere, and encode no rows.
//!
//! In a bucket, a clone borrows its original's files and pins them. On a disk it has hard links to them, which readers of
//! the Delta log can follow. From another lake, where no pin can be written, what cannot be linked is copied.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::Utc;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use uuid::Uuid;

use super::expiry::ago;
use super::pins::{ABANDONED_AFTER, Pin};
use super::{Folder, Publish, Snapshot, Transaction, retry};
use crate::format::{Copied, Definition, Moment, Operation, RowCounts, TableState, Version, checksum};
use crate::{Error, Result};

/// Each file that is copied is in memory meanwhile.
const FILES_AT_ONCE: usize = 4;

impl Folder {
    /// Makes the table what it was at a moment. Returns it, and the version that it went back to.
    pub async fn restore(&self, moment: Moment) -> Result<(Snapshot, Copied)> {
        retry(|_| async move {
            let latest = self.existing().await?;
            let (original, mut transaction) =
                (latest.at(moment).await?, Transaction::begin(self.clone(), Some(&latest)));
            let rows = transaction.take_state(&original.state);
            transaction.publish_copy(&original, Operation::Restore, rows).await
        })
        .await
    }

    /// Makes this table what `source` is now. `None` if it exists, and is not to be replaced.
    pub async fn clone_table(&self, source: &Self, replace: bool) -> Result<Option<(Snapshot, Copied)>> {
        if self.name() == source.name() {
            return Err(Error::project(format!("`{}` cannot be cloned onto itself", self.name())));
        }
        retry(|_| async move {
            let (existing, original) = futures::try_join!(self.latest(), source.existing())?;
            if original.state.is_dropped() {
                return Err(Error::query(format!("`{}` has been dropped", source.name())));
            }
            if existing.as_ref().is_some_and(|table| !table.state.is_dropped()) && !replace {
                return Ok(Publish::Done(None));
            }
            let mut transaction = Transaction::begin(self.clone(), existing.as_ref());
            match transaction.stage_clone(&original).await {
                Ok(rows) => Ok(transaction.publish_copy(&original, Operation::Clone, rows).await?.map(Some)),
                Err(error) => {
                    transaction.abandon().await;
                    original.unless_vacuumed(error).await
                }
            }
        })
        .await
    }

    /// Pins the files that this table's `version` is to borrow.
    async fn pin(&self, original: &Snapshot, version: Version) -> Result<()> {
        let (source, time) = (&original.folder, Utc::now());
        for (owner, paths) in original.state.paths().map(|path| source.owner(path)).into_group_map() {
            let paths = paths.into_iter().map(str::to_owned).collect();
            Pin { clone: self.name().clone(), version, time, paths }.write(&self.sibling(owner)).await?;
        }
        match source.existing().await?.state.oldest.version <= original.state.version
            && time > ago(ABANDONED_AFTER / 24)
        {
            true => Ok(()),
            false => Err(Error::damaged(format!("`{}` was vacuumed while it was being cloned", source.name()))),
        }
    }

    /// Gives this folder each of a table's files. The names are new, so that no vacuum or rival has a claim on them.
    async fn take_files(&self, Snapshot { folder: source, state }: &Snapshot) -> Result<HashMap<String, String>> {
        let data = state.all_files().map(|file| (&file.path, (file.size, file.checksum)));
        let known: HashMap<_, _> =
            data.chain(state.index.iter().map(|run| (&run.path, (run.sizes().1, run.checksum)))).collect();
        let take = |path: &String| {
            let (name, original, known) = (renamed(source.owner(path).1), source.join(path), known.get(path).copied());
            let path = path.clone();
            async move {
                self.begin_writing().await?;
                let place = self.draft(&name);
                if !place.link_to(&original).await? {
                    let pieces: Vec<_> = match known {
                        Some((size, _)) => original.pieces(0..size).try_collect().await?,
                        None => vec![original.get().await?],
                    };
                    if known.is_some_and(|(_, expected)| checksum(&pieces) != expected) {
                        return Err(original.mismatched());
                    }
                    place.put(pieces.into_iter().collect()).await?;
                }
                Ok((path, name))
            }
            .boxed()
        };
        let taken: Vec<_> = state.paths().unique().map(take).collect();
        let names: HashMap<String, String> = stream::iter(taken).buffer_unordered(FILES_AT_ONCE).try_collect().await?;
        for name in names.values().unique_by(|name| name.starts_with("data/")).collect_vec() {
            self.join(name).sync_folders().await?;
        }
        Ok(names)
    }
}

/// A path like this one, with another UUID.
fn renamed(path: &str) -> String {
    let (stem, extension) = path.rsplit_once('.').unwrap_or((path, ""));
    let kept = stem.get(..stem.len().saturating_sub(uuid::fmt::Hyphenated::LENGTH)).unwrap_or_default();
    format!("{kept}{}.{extension}", Uuid::now_v7())
}

/// A table's state with other paths.
fn with_paths(state: &TableState, other: impl Fn(&str) -> String) -> TableState {
    let (mut state, change) = (state.clone(), |path: &mut String| *path = other(path));
    for file in state.files.iter_mut().chain(state.origin.files_mut()).map(Arc::make_mut) {
        change(&mut file.path);
        file.deletes.iter_mut().for_each(|deletes| change(&mut deletes.path));
    }
    for run in state.index.iter_mut().map(Arc::make_mut) {
        change(&mut run.path);
        run.files.iter_mut().for_each(|file| change(&mut file.path));
    }
    state
}

impl Transaction {
    /// Stages a clone of a committed version, which must be published well within [`ABANDONED_AFTER`].
    pub async fn stage_clone(&mut self, original: &Snapshot) -> Result<RowCounts> {
        let (folder, source) = (self.folder().clone(), &original.folder);
        folder.check_writable()?;
        let mut state = if folder.place().is_remote() && !source.name().is_foreign() {
            folder.pin(original, self.state().version.next()).await?;
            with_paths(&original.state, |path| folder.borrow(source, path))
        } else {
            let names = folder.take_files(original).await?;
            with_paths(&original.state, |path| names.get(path).map_or(path, String::as_str).to_owned())
        };
        // The names in a view are those of its own lake.
        if let (Definition::View(view), true) = (&mut state.definition, source.name().is_foreign()) {
            (view.query, view.base_dir) = (format!("select * from {}", source.name().quoted()).as_str().into(), None);
        }
        Ok(self.take_state(&state))
    }

    fn take_state(&mut self, state: &TableState) -> RowCounts {
        let rows = difference(self.state(), state);
        self.copy(state);
        rows
    }

    async fn publish_copy(
        self,
        original: &Snapshot,
        operation: Operation,
        rows: RowCounts,
    ) -> Result<Publish<(Snapshot, Copied)>> {
        let copied = Copied { table: original.folder.name().clone(), version: original.state.version };
        let published =
            self.publish_as(operation, |commit| (commit.rows, commit.copied) = (rows, Some(copied.clone())));
        Ok(published.await?.map(|table| (table, copied)))
    }
}

/// The rows that come and go, judged file by file.
fn difference(before: &TableState, after: &TableState) -> RowCounts {
    let had: HashMap<_, _> = before.files.iter().map(|file| (&file.path, file.live_rows())).collect();
    let kept: u64 = after.files.iter().filter_map(|file| Some(file.live_rows().min(*had.get(&file.path)?))).sum();
    RowCounts { inserted: after.live_rows() - kept, deleted: before.live_rows() - kept, ..RowCounts::default() }
}
