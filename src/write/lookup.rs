//! Reads the rows that have one key, with no query plan. Footers and deletion vectors are kept between lookups.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{ident, lit};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::index_probe::probe;
use super::{Key, KeySet, Keys, Stored};
use crate::scan::{Formula, ParquetFile, Pruner, ScanFile};
use crate::{Error, Result};

const FILES_AT_ONCE: usize = 8;

pub struct Finder {
    pub table: Stored,
    /// The files that earlier lookups opened, by path.
    opened: Mutex<HashMap<String, Arc<Opened>>>,
}

struct Opened {
    parquet: ParquetFile,
    deleted: RoaringBitmap,
}

struct Wanted {
    key: Key,
    set: Arc<KeySet>,
    pruner: Pruner,
}

impl Finder {
    pub fn new(table: Stored) -> Self {
        Self { table, opened: Mutex::default() }
    }

    /// The live rows whose columns, given by position, have these values. Each array is one value of its column's type.
    pub async fn find(&self, session: &dyn Session, values: Vec<(usize, ArrayRef)>) -> Result<RecordBatch> {
        let schema = &self.table.dataset.schema;
        if values.iter().any(|(_, value)| value.null_count() > 0) {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let wanted = self.wanted(session, values)?;
        let files = self.table.dataset.pruned(&wanted.pruner);
        let mut indexed = probe(&self.table, &files, &wanted.key, &wanted.set).await?;
        let searches = files.files.iter().filter_map(|file| {
            let path = &file.stored()?.path;
            let positions = indexed.remove(path);
            positions.as_ref().is_none_or(|some| !some.is_empty()).then(|| self.search(file, path, positions, &wanted))
        });
        let found = stream::iter(searches.collect_vec()).buffered(FILES_AT_ONCE).try_concat().await?;
        Ok(concat_batches(schema, &found)?)
    }

    fn wanted(&self, session: &dyn Session, values: Vec<(usize, ArrayRef)>) -> Result<Wanted> {
        let Stored { snapshot, dataset, .. } = &self.table;
        let (columns, mut parts, mut filters) = (DFSchema::try_from(dataset.schema.clone())?, Vec::new(), Vec::new());
        for (at, value) in values {
            let (name, kind) = (dataset.schema.field(at).name(), value.data_type());
            if !Keys::supports(kind) {
                return Err(Error::query(format!("column `{name}` has type {kind}, which cannot be a key")));
            }
            // Bounds tell a float's two zeros apart, and keys do not.
            if dataset.pruning && !kind.is_floating() {
                filters.push(ident(name).eq(lit(ScalarValue::try_from_array(&value, 0)?)));
            }
            parts.push((Formula::new(session, &ident(name), &columns)?, value));
        }
        // The index hashes a key's parts in the order that it was built with.
        if let Some(run) = snapshot.state.index.first() {
            parts.sort_by_key(|(part, _)| run.key.find(&part.identity));
        }
        let (parts, values): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let set = Arc::new(KeySet::new(Keys::new(&values)?));
        Ok(Wanted { key: Key::new(parts), set, pruner: Pruner::new(session, &filters, &columns) })
    }

    /// Tests the keys at `indexed`, or else in the pages that statistics leave, and reads the rest of each match.
    async fn search(
        &self,
        file: &ScanFile,
        path: &str,
        indexed: Option<RoaringBitmap>,
        Wanted { key, set, pruner }: &Wanted,
    ) -> Result<Vec<RecordBatch>> {
        let (opened, schema) = (self.open(file, path).await?, &self.table.dataset.schema);
        let Opened { parquet, deleted } = &*opened;
        let positions = indexed.unwrap_or_else(|| {
            parquet.prune(&(0..parquet.row_groups().len()).collect_vec(), pruner, &|at| Some(schema.field(at)))
        });
        let mut keys = parquet.read(Arc::new(schema.project(&key.columns())?), &positions)?;
        let (mut matches, mut seen) = (RoaringBitmap::new(), 0);
        while let Some(batch) = keys.try_next().await? {
            set.find(&key.of_projected(&batch)?, &mut |row, _| matches.extend(positions.select((seen + row) as u32)));
            seen += batch.num_rows();
        }
        parquet.read(schema.clone(), &(matches - deleted))?.try_collect().await
    }

    async fn open(&self, file: &ScanFile, path: &str) -> Result<Arc<Opened>> {
        if let Some(opened) = self.opened.lock().get(path) {
            return Ok(opened.clone());
        }
        let (parquet, deleted) = futures::try_join!(file.open(true), file.deleted())?;
        let opened = Arc::new(Opened { parquet, deleted });
        self.opened.lock().insert(path.to_owned(), opened.clone());
        Ok(opened)
    }
}
