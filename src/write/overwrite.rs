//! `insert_overwrite`: the partitions that a batch has rows for, and the stored rows that are in them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use roaring::RoaringBitmap;

use super::{Key, KeySet, Keys, Stored};
use crate::Result;
use crate::scan::Dataset;

pub struct Partitions {
    pub key: Key,
    seen: Vec<Vec<ArrayRef>>,
}

/// Each value of a key once.
pub fn distinct(values: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let leaders = KeySet::new(Keys::new(values)?).leaders;
    let distinct = leaders.into_iter().zip(0..).filter(|(leader, row)| leader == row).map(|(leader, _)| leader);
    let distinct = UInt32Array::from_iter_values(distinct);
    Ok(take_arrays(values, &distinct, None)?)
}

impl Partitions {
    pub fn new(key: Key) -> Self {
        Self { key, seen: Vec::new() }
    }

    /// Notes the partitions with these batches of values of the key.
    pub fn add(&mut self, values: Vec<Vec<ArrayRef>>) {
        self.seen.extend(values);
    }

    /// The positions of their stored rows, by file. A file that lies within one partition is not opened.
    pub async fn stored_rows(&self, table: &Stored) -> Result<HashMap<String, RoaringBitmap>> {
        let set = Arc::new(KeySet::new(self.key.join(&self.seen)?));
        let (files, mut rows) = (&table.dataset, HashMap::new());
        let mut mixed = vec![true; files.files.len()];
        if let Some((lowest, within_one)) = self.partitions_of(files)? {
            set.find(&lowest, &mut |at, _| {
                if let Some(file) = files.files[at].stored().filter(|_| within_one[at]) {
                    rows.insert(file.path.clone(), files.files[at].positions());
                }
            });
            mixed = within_one.into_iter().map(|within_one| !within_one).collect();
        }
        let matches = table.locate(&files.selected(&mixed), &self.key, &set).await?;
        for found in matches {
            rows.insert(found.file.path(), found.bitmap()?);
        }
        Ok(rows)
    }

    /// Each file's lowest partition, and whether it is the file's only one.
    fn partitions_of(&self, files: &Dataset) -> Result<Option<(Keys, Vec<bool>)>> {
        let zones =
            self.key.parts.iter().map(|part| part.zones(&|column| files.pruning.then(|| files.zones(column))?));
        let Some(zones) = zones.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let (min, max): (Vec<_>, Vec<_>) = zones.iter().map(|zones| (zones.min.clone(), zones.max.clone())).unzip();
        let (lowest, highest) = (Keys::new(&min)?, Keys::new(&max)?);
        let is_bounded = |at: usize| zones.iter().all(|zones| zones.min.is_valid(at) && !zones.may_have_null(at));
        let within_one = (0..lowest.len).map(|at| is_bounded(at) && lowest.same(at, &highest, at)).collect();
        Ok(Some((lowest, within_one)))
    }
}
