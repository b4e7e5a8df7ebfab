//! Restores and clones: commits that take a whole state from elsewhere, and write no rows.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::Utc;
use itertools::Itertools;

use super::expiry::ago;
use super::pins::{ABANDONED_AFTER, Pin};
use super::{Folder, Publish, Snapshot, Transaction, retry};
use crate::format::{Copied, Moment, Operation, RowCounts, TableState, Version};
use crate::{Error, Result};

impl Folder {
    /// Makes the table what it was at a moment. Returns it, and the version that it went back to.
    pub async fn restore(&self, moment: Moment) -> Result<(Snapshot, Copied)> {
        retry(|_| async move {
            let latest = self.existing().await?;
            self.publish_copy(Some(&latest), &latest.at(moment).await?, Operation::Restore).await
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
            let version = existing.as_ref().map(|table| table.state.version).unwrap_or_default().next();
            if !self.pin(&original, version).await? {
                return Ok(source.lost_race());
            }
            Ok(self.publish_copy(existing.as_ref(), &original, Operation::Clone).await?.map(Some))
        })
        .await
    }

    /// Pins the files that this table's `version` is to borrow. False if some may have gone already.
    async fn pin(&self, original: &Snapshot, version: Version) -> Result<bool> {
        let (source, time) = (&original.folder, Utc::now());
        for (owner, paths) in original.state.paths().map(|path| source.owner(path)).into_group_map() {
            let paths = paths.into_iter().map(str::to_owned).collect();
            Pin { clone: self.name().clone(), version, time, paths }.write(&self.sibling(owner)).await?;
        }
        Ok(source.existing().await?.state.oldest.version <= original.state.version && time > ago(ABANDONED_AFTER / 24))
    }

    async fn publish_copy(
        &self,
        base: Option<&Snapshot>,
        original: &Snapshot,
        operation: Operation,
    ) -> Result<Publish<(Snapshot, Copied)>> {
        let (mut transaction, state) = (Transaction::begin(self.clone(), base), self.borrow_state(original));
        let rows = difference(&transaction.snapshot().state, &state);
        transaction.copy(&state);
        let copied = Copied { table: original.folder.name().clone(), version: original.state.version };
        let published =
            transaction.publish_as(operation, |commit| (commit.rows, commit.copied) = (rows, Some(copied.clone())));
        Ok(published.await?.map(|table| (table, copied)))
    }

    /// A table's state, with its paths as this table writes them.
    fn borrow_state(&self, original: &Snapshot) -> TableState {
        let mut state = TableState::clone(&original.state);
        let borrow = |path: &mut String| *path = self.borrow(&original.folder, path);
        let kept = state.origin.computed.iter_mut().flat_map(|computed| &mut computed.states);
        for file in state.files.iter_mut().chain(kept.flat_map(|kept| &mut kept.files)).map(Arc::make_mut) {
            borrow(&mut file.path);
            file.deletes.iter_mut().for_each(|deletes| borrow(&mut deletes.path));
        }
        for run in state.index.iter_mut().map(Arc::make_mut) {
            borrow(&mut run.path);
            run.files.iter_mut().for_each(|file| borrow(&mut file.path));
        }
        state
    }
}

impl Transaction {
    /// Stages a clone of a committed version, which must be published well within [`ABANDONED_AFTER`].
    /// `None` if that version has expired meanwhile.
    pub async fn stage_clone(&mut self, original: &Snapshot) -> Result<Option<RowCounts>> {
        let Snapshot { folder, state: before } = self.snapshot();
        if !folder.pin(original, before.version.next()).await? {
            return Ok(None);
        }
        let state = folder.borrow_state(original);
        self.copy(&state);
        Ok(Some(difference(&before, &state)))
    }
}

/// The rows that come and go, judged file by file.
fn difference(before: &TableState, after: &TableState) -> RowCounts {
    let had: HashMap<_, _> = before.files.iter().map(|file| (&file.path, file.live_rows())).collect();
    let kept: u64 = after.files.iter().filter_map(|file| Some(file.live_rows().min(*had.get(&file.path)?))).sum();
    RowCounts { inserted: after.live_rows() - kept, deleted: before.live_rows() - kept, ..RowCounts::default() }
}
