//! The rows that came and went between two versions of a table, found from its log alone. Compaction is no change.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::{REQUESTS_AT_ONCE, Snapshot, log, read_deletes};
use crate::Result;
use crate::format::{DataFile, Moment, Operation, TableState, Version};

/// Some rows of a data file.
#[derive(Clone)]
pub struct Part {
    pub file: Arc<DataFile>,
    pub positions: RoaringBitmap,
}

/// The later version has the earlier one's rows, plus `added`, minus `removed`. A row may be in both lists.
#[derive(Clone, Default)]
pub struct Difference {
    pub added: Vec<Part>,
    pub removed: Vec<Part>,
}

pub struct TableChanges {
    pub rows: Difference,
    /// The same by position, in which a row that compaction moved has left and come again.
    pub places: Difference,
}

impl Snapshot {
    /// `None` if the version has expired, or if a column that it had has been dropped or retyped since.
    pub async fn changes_since(&self, version: Version) -> Result<Option<TableChanges>> {
        if version > self.state.version {
            return Ok(None);
        }
        // A version that has expired lives on in those that differ from it only by upkeep.
        let first = self.at(Moment::Version(version.max(self.state.oldest.version).0)).await?.state;
        if first.changed > version {
            return Ok(None);
        }
        let (mut start, mut state, mut spans) = (first.clone(), first.clone(), Vec::new());
        let mut commits = log::commits(&self.folder, first.version.next(), self.state.version);
        while let Some(commit) = commits.try_next().await? {
            let moves_rows = commit.operation == Operation::Compact;
            if moves_rows {
                spans.push((start.clone(), state.clone()));
            }
            Arc::make_mut(&mut state).apply(commit);
            if moves_rows {
                start = state.clone();
            }
        }
        spans.push((start, state));
        let reads_as_now = |then: &TableState| {
            let columns = then.schema().zip(self.state.schema()).filter(|_| then.id == self.state.id);
            columns.is_some_and(|(then, now)| then.columns.iter().all(|column| now.columns.contains(column)))
        };
        if !spans.iter().all(|(from, to)| reads_as_now(from) && reads_as_now(to)) {
            return Ok(None);
        }
        let (mut rows, mut places) = (Difference::default(), Difference::default());
        for (from, to) in &spans {
            self.compare(from, to, &mut rows).await?;
        }
        match spans.len() {
            1 => places = rows.clone(),
            _ => self.compare(&first, &self.state, &mut places).await?,
        }
        Ok(Some(TableChanges { rows, places }))
    }

    async fn compare(&self, from: &TableState, to: &TableState, changes: &mut Difference) -> Result<()> {
        let mut earlier: HashMap<_, _> = from.files.iter().map(|file| (&file.path, file.clone())).collect();
        let mut pairs: Vec<_> = to.files.iter().map(|file| (earlier.remove(&file.path), Some(file.clone()))).collect();
        pairs.retain(|(old, new)| old.as_ref().map(|old| &old.deletes) != new.as_ref().map(|new| &new.deletes));
        pairs.extend(from.files.iter().filter_map(|file| Some((Some(earlier.remove(&file.path)?), None))));
        let compared = pairs.into_iter().map(|(old, new)| async move {
            let (was, is) = futures::try_join!(self.live(old.as_deref()), self.live(new.as_deref()))?;
            Ok::<_, crate::Error>([(new, &is - &was), (old, was - is)])
        });
        let mut compared = stream::iter(compared.collect::<Vec<_>>()).buffered(REQUESTS_AT_ONCE);
        while let Some(parts) = compared.try_next().await? {
            for ((file, positions), list) in parts.into_iter().zip([&mut changes.added, &mut changes.removed]) {
                list.extend(file.filter(|_| !positions.is_empty()).map(|file| Part { file, positions }));
            }
        }
        Ok(())
    }

    async fn live(&self, file: Option<&DataFile>) -> Result<RoaringBitmap> {
        let mut positions = RoaringBitmap::new();
        positions.insert_range(0..file.map_or(0, |file| file.rows as u32));
        match file.and_then(|file| file.deletes.as_ref()) {
            Some(deletes) => Ok(positions - read_deletes(&self.folder, deletes).await?),
            None => Ok(positions),
        }
    }
}
