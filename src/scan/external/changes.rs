//! The rows that came and went between two versions of another program's table. Its compaction is no change.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::{ExternalTable, REQUESTS_AT_ONCE, Step, hash};
use crate::Result;
use crate::scan::dataset::FileKind;
use crate::scan::{Dataset, ScanFile};
use incx_storage::format::Input;

/// Past this many compactions, telling their rows apart would cost more than it saves.
const MOST_SPANS: usize = 32;

type Files = Vec<Arc<ScanFile>>;

/// Each pair is the rows that left and those that came, as files that leave out their other rows.
pub struct Changes {
    /// A row may be in both.
    pub rows: [Files; 2],
    /// The same by position, in which a row that compaction moved has left and come again.
    pub places: [Files; 2],
    /// The positions of the rows that came, by their file's path.
    pub new_places: HashMap<String, RoaringBitmap>,
    /// The files of the earlier version.
    pub earlier: Files,
}

impl ExternalTable {
    /// `None` if the earlier state is of another table or other columns, or if a vacuum has removed its rows.
    async fn changes_since(&self, then: &Input) -> Result<Option<Arc<Changes>>> {
        let key = hash(then);
        if let Some(known) = self.changes.lock().get(&key) {
            return Ok(known.clone());
        }
        let changes = self.compare(then).await?.map(Arc::new);
        self.changes.lock().insert(key, changes.clone());
        Ok(changes)
    }

    /// Whether [`Self::changes_since`] has found that an earlier state had all of a file's rows.
    pub(in crate::scan) fn had(&self, then: &Input, file: &ScanFile) -> bool {
        let known = self.changes.lock().get(&hash(then)).cloned().flatten();
        *then == self.opened.state || known.is_some_and(|changes| !changes.new_places.contains_key(&file.path()))
    }

    async fn compare(&self, then: &Input) -> Result<Option<Changes>> {
        let (Input::External { version, identity }, log) = (then, &self.opened.log) else { return Ok(None) };
        if log.identity(*version).await?.as_ref() != Some(identity) {
            return Ok(None);
        }
        let whole = vec![(*version, self.opened.version)];
        let spans = log.steps(*version).await?.map_or(whole, |steps| spans(*version, &steps));
        // The earlier rows live on in the versions that differ from theirs only by compaction.
        let first = spans.first().map_or(self.opened.version, |(first, _)| *first);
        let Some(earlier) = log.files(first).await? else { return Ok(None) };
        let places = difference(&earlier, &self.files).await?;
        if !self.all_exist(&places).await? {
            return Ok(None);
        }
        let is_split = spans.len() <= MOST_SPANS && spans != [(first, self.opened.version)];
        let rows = if is_split { self.rows_of(&spans).await? } else { None };
        let mut new_places = HashMap::new();
        for part in &places[1] {
            new_places.insert(part.path(), part.positions() - part.deleted().await?);
        }
        Ok(Some(Changes { rows: rows.unwrap_or_else(|| places.clone()), places, new_places, earlier }))
    }

    async fn rows_of(&self, spans: &[(i64, i64)]) -> Result<Option<[Files; 2]>> {
        let (mut rows, log): ([Files; 2], _) = (Default::default(), &self.opened.log);
        for (from, to) in spans {
            let (Some(from), Some(to)) = (log.files(*from).await?, log.files(*to).await?) else { return Ok(None) };
            rows.iter_mut().zip(difference(&from, &to).await?).for_each(|(all, more)| all.extend(more));
        }
        Ok(self.all_exist(&rows).await?.then_some(rows))
    }

    async fn all_exist(&self, parts: &[Files; 2]) -> Result<bool> {
        let mut seen: HashSet<_> = self.files.iter().map(|file| file.path()).collect();
        let gone = parts.iter().flatten().filter(|part| seen.insert(part.path()));
        let checks = gone.filter_map(|part| match &part.kind {
            FileKind::External { place, .. } => Some(place.exists().boxed()),
            _ => None,
        });
        stream::iter(checks.collect_vec()).buffer_unordered(REQUESTS_AT_ONCE).boxed().try_all(std::future::ready).await
    }
}

/// The first and last version of each run of steps that change rows.
fn spans(mut last: i64, steps: &[Step]) -> Vec<(i64, i64)> {
    let mut spans: Vec<(i64, i64)> = Vec::new();
    for step in steps {
        match spans.last_mut() {
            _ if step.keeps_rows => {}
            Some((_, end)) if *end == last => *end = step.version,
            _ => spans.push((last, step.version)),
        }
        last = step.version;
    }
    spans
}

async fn difference(from: &Files, to: &Files) -> Result<[Files; 2]> {
    let mut parts: [Files; 2] = Default::default();
    for (parts, (own, others)) in parts.iter_mut().zip([(from, to), (to, from)]) {
        let others: HashMap<_, _> = others.iter().map(|file| (file.path(), file)).collect();
        for file in own {
            let part = match others.get(&file.path()) {
                Some(other) if Arc::ptr_eq(file, other) => continue,
                Some(other) => {
                    let in_other = other.positions() - other.deleted().await?;
                    Arc::new(file.leaving_out(file.deleted().await? | in_other))
                }
                None => file.clone(),
            };
            parts.extend((part.live_rows() > 0).then_some(part));
        }
    }
    Ok(parts)
}

impl Dataset {
    /// The changes since an earlier state, if this is a Delta or an Iceberg table and they are known.
    pub async fn external_changes(&self, then: &Input) -> Result<Option<Arc<Changes>>> {
        match &self.external {
            Some(table) => table.changes_since(then).await,
            None => Ok(None),
        }
    }

    /// Some of the files of [`Changes`]. Reads of those that the table still has count here.
    pub fn of_changed(&self, parts: &Files) -> Self {
        let now: HashMap<_, _> = self.files.iter().map(|file| (file.path(), &file.was_read)).collect();
        let counted = |part: &Arc<ScanFile>| {
            let was_read = now.get(&part.path()).copied().cloned().unwrap_or_default();
            Arc::new(ScanFile { was_read, ..ScanFile::clone(part) })
        };
        Self { files: parts.iter().map(counted).collect(), ..self.clone() }
    }
}
