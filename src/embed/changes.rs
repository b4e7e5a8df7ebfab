//! The net difference between two versions. The log says which rows came and went, and equal ones cancel out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;

use super::{RowStream, TableVersion};
use crate::write::{Multiset, Resources, Rows, Spool, Stored, compute, whole_rows};
use crate::{Error, Result};
use incx_storage::format::Version;

/// What turns one version of a table into a later one. An update is its old row removed and its new one added.
/// No row is in both streams, and both have the later version's columns.
#[derive(Debug)]
pub struct RowChanges {
    /// The rows that only the later version has.
    pub added: RowStream,
    /// The rows that only the earlier version has.
    pub removed: RowStream,
}

impl TableVersion {
    /// The changes from an earlier version to this one. Only rows that were written or deleted meanwhile are read,
    /// and compaction is no change.
    pub async fn changes_since(&self, version: u64) -> Result<RowChanges> {
        let Stored { snapshot, dataset, resources } = self.stored();
        let Some(parts) = snapshot.changes_since(Version(version)).await?.map(|changes| changes.rows) else {
            snapshot.check_retained(crate::Moment::Version(version))?;
            let name = snapshot.folder.name();
            let message = format!("`{name}`, or a column of it, was dropped or retyped since version {version}");
            return Err(Error::query(message).with_hint("read the whole of the later version"));
        };
        let may_cancel = !parts.added.is_empty() && !parts.removed.is_empty();
        let [added, removed] = [parts.added, parts.removed].map(|parts| self.read(dataset.of_parts(snapshot, parts)));
        let (added, removed) = (added?, removed?);
        if !may_cancel {
            return Ok(RowChanges { added: added.with_plain_times(), removed: removed.with_plain_times() });
        }
        let is_added = Arc::new(Field::new("is_added", DataType::Boolean, false));
        let marked = Arc::new(Schema::new([&dataset.schema.fields()[..], &[is_added]].concat()));
        let mut both = Spool::new(resources);
        for (mut rows, is_added) in [(added, true), (removed, false)] {
            while let Some(batch) = rows.next_batch().await? {
                let mark: ArrayRef = Arc::new(BooleanArray::from(vec![is_added; batch.num_rows()]));
                both.push(RecordBatch::try_new(marked.clone(), [batch.columns(), &[mark]].concat())?)?;
            }
        }
        let resources = resources.clone();
        let netted = compute(move || net(both, &resources)).await?;
        let [added, removed] =
            netted.map(|rows| RowStream::replay(dataset.schema.clone(), Arc::new(rows)).with_plain_times());
        Ok(RowChanges { added, removed })
    }
}

/// Equal rows share a slice, so each slice is netted by itself.
fn net(both: Spool, resources: &Arc<Resources>) -> Result<[Spool; 2]> {
    let keys = |rows: &Rows| whole_rows(&rows.batches.iter().map(|batch| unmarked(batch).0).collect_vec());
    let (mut added, mut removed) = (Spool::new(resources), Spool::new(resources));
    for slice in both.into_slices(resources.step_memory(), &keys)? {
        let batches = slice.load()?.batches.iter().map(unmarked).collect_vec();
        let gone = batches.iter().map(|(rows, is_added)| filter_record_batch(rows, &not(is_added)?));
        let mut gone = Multiset::new(gone.try_collect()?)?;
        for (rows, is_added) in &batches {
            added.push(gone.unmatched(&filter_record_batch(rows, is_added)?)?)?;
        }
        gone.rest()?.into_iter().try_for_each(|batch| removed.push(batch))?;
    }
    Ok([added, removed])
}

fn unmarked(batch: &RecordBatch) -> (RecordBatch, BooleanArray) {
    let mut rows = batch.clone();
    let is_added = rows.remove_column(batch.num_columns() - 1);
    (rows, is_added.as_boolean().clone())
}
