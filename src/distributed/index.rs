//! The fragment that writes runs of a key index, each task for a group of the table's files.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Plan;
use super::cut::{self, Cutter};
use super::packed::PackedFormula;
use super::task::{Ending, Task};
use super::write::{as_row, reports_schema};
use crate::Result;
use crate::scan::{Batches, Dataset, Pruner, ScanExec, ScanFile, Share};
use crate::wire::{garbled, to_json};
use crate::write::{Indexer, Key};
use incx_storage::format::key_index::MAX_ROWS;

#[derive(Serialize, Deserialize)]
pub struct Index {
    key: Vec<PackedFormula>,
}

/// The plan that indexes some of a table's files, and gives each run as a report. Fewer runs make lookups cheaper, so
/// a task has as many rows as one run can hold.
pub fn plan(cutter: &Cutter<'_>, table: &Dataset, files: &[Arc<ScanFile>], key: &Key) -> Result<Plan> {
    let total: u64 = files.iter().map(|file| file.rows).sum();
    let (even, mut groups) = (total.div_ceil(total.div_ceil(MAX_ROWS).max(1)), Vec::<(u64, Vec<Share>)>::new());
    for file in files {
        match groups.last_mut().filter(|(rows, _)| *rows < even && rows + file.rows <= MAX_ROWS) {
            Some((rows, group)) => {
                *rows += file.rows;
                group.push(Share::whole(file.clone()));
            }
            None => groups.push((file.rows, vec![Share::whole(file.clone())])),
        }
    }
    let groups = groups.into_iter().map(|(_, group)| group).collect();
    let scan: Plan = Arc::new(ScanExec::new(table.clone(), &key.columns(), Pruner::default(), groups)?);
    cutter.seal(&cut::scan(&scan)?, &reports_schema(), &|codec| {
        Ok(Ending::Index(Index { key: codec.pack_formulas(&key.parts)? }))
    })
}

impl Index {
    pub async fn run(self, task: &Task, scan: &Plan) -> Result<Batches> {
        let dataset = scan.downcast_ref::<ScanExec>().ok_or_else(|| garbled("no files to index"))?.dataset();
        let key = Key::new(task.codec.formulas(self.key)?);
        let indexer = Indexer { folder: &task.folder, resources: &task.engine.resources, dataset, key: &key };
        let runs = indexer.extend(Vec::new(), dataset.files.clone()).await?;
        log::info!("wrote {} index run(s) of {}", runs.len(), task.setting.table);
        Ok(stream::iter(runs).map(|run| as_row(to_json(&run)?, &reports_schema())).boxed())
    }
}
