//! What has happened to a model's inputs since its last build.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use futures::TryStreamExt;
use itertools::Itertools;

use super::Reason;
use crate::Result;
use crate::analysis::changes::{InputChange, InputChanges};
use crate::analysis::scans;
use crate::build::model::inputs::compare;
use crate::engine::Session;
use crate::scan::Dataset;
use crate::write::Multiset;
use incx_storage::format::Inputs;

/// Inputs with fewer rows than this in all are always maintained.
const SMALL_ROWS: u64 = 100_000;
/// An input that is written afresh is compared with its old self, up to this many rows.
const COMPARED_ROWS: u64 = 2_000_000;

#[derive(Default)]
pub struct Changes {
    pub inputs: InputChanges,
    pub is_small: bool,
    /// The changed rows of each input as a share of its rows, summed.
    pub share: f64,
}

pub async fn changes(session: &Session, plan: &LogicalPlan, recorded: &Inputs) -> Result<Result<Changes, Reason>> {
    let mut read = BTreeMap::<_, (Dataset, Vec<usize>)>::new();
    for scan in scans(plan) {
        if let Some(dataset) = Dataset::behind(&scan.source) {
            let columns = scan.projection.clone().unwrap_or_else(|| (0..dataset.schema.fields().len()).collect());
            read.entry(dataset.name.clone()).or_insert_with(|| (dataset.clone(), Vec::new())).1.extend(columns);
        }
    }
    let rows: u64 = read.values().map(|(dataset, _)| dataset.live_rows()).sum();
    let mut changes = Changes { is_small: rows < SMALL_ROWS, ..Changes::default() };
    for (name, (now, columns)) in read {
        let Some(then) = recorded.0.get(&name) else { return Ok(Err(format!("it did not read {name} before"))) };
        if then == &*now.state {
            continue;
        }
        let Some([before, added, removed]) = compare(session, &now, then).await? else {
            return Ok(Err(history_is_gone(&name)));
        };
        let lost = session.catalog.sources().find(|source| source.dataset.name == name).map(|source| source.lost(then));
        let (size, mut count) =
            (now.live_rows().max(before.live_rows()).max(1), added.live_rows() + removed.live_rows());
        let [added, removed] = if removed.live_rows() > size / 20 && count <= 2 * COMPARED_ROWS && !columns.is_empty() {
            let batches = net(session, [added, removed], &columns.into_iter().unique().collect_vec()).await?;
            count = batches.iter().flatten().map(|batch| batch.num_rows() as u64).sum();
            let [added, removed] = batches.map(|batches| in_memory(&now.schema, batches));
            [added?, removed?]
        } else {
            [added, removed].map(|rows| (!rows.files.is_empty()).then(|| provider_as_source(Arc::new(rows))))
        };
        let lost = lost.unwrap_or_default();
        changes.share += count as f64 / size as f64 + lost.len() as f64 / (now.files.len() + lost.len()).max(1) as f64;
        if added.is_some() || removed.is_some() || !lost.is_empty() {
            changes.inputs.0.insert(name, InputChange { before, added, removed, lost });
        }
    }
    Ok(Ok(changes))
}

pub fn history_is_gone(input: &str) -> Reason {
    format!("the history of {input} is gone, or its columns changed")
}

/// The added and the removed rows, but for those that are equal in the columns that are read. The others are NULL.
async fn net(session: &Session, sides: [Dataset; 2], columns: &[usize]) -> Result<[Vec<RecordBatch>; 2]> {
    let schema = sides[0].schema.clone();
    let mut read = Vec::new();
    for rows in sides {
        let scan = LogicalPlanBuilder::scan("changes", provider_as_source(Arc::new(rows)), Some(columns.to_vec()))?;
        read.push(session.execute(&scan.build()?).await?.try_collect::<Vec<_>>().await?);
    }
    let mut removed = Multiset::new(read.pop().unwrap_or_default())?;
    let added = read.iter().flatten().map(|batch| removed.unmatched(batch)).collect::<Result<Vec<_>>>()?;
    let widen = |batch: RecordBatch| {
        let column = |(at, field): (usize, &arrow::datatypes::FieldRef)| match columns.iter().position(|own| *own == at)
        {
            Some(own) => batch.column(own).clone(),
            None => new_null_array(field.data_type(), batch.num_rows()),
        };
        Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().enumerate().map(column).collect())?)
    };
    let [added, removed] = [added, removed.rest()?]
        .map(|batches| batches.into_iter().filter(|batch| batch.num_rows() > 0).map(widen).collect::<Result<_>>());
    Ok([added?, removed?])
}

pub fn in_memory(schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<Option<Arc<dyn TableSource>>> {
    let table = (!batches.is_empty()).then(|| MemTable::try_new(schema.clone(), vec![batches])).transpose()?;
    Ok(table.map(|table| provider_as_source(Arc::new(table))))
}
