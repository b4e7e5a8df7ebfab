//! Proves that a data test's assertion holds, reading only the files that are newer than its last proof.

use std::sync::Arc;

use arrow::compute::{filter_record_batch, is_not_null};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::analysis::{Assertion, UniqueColumn};
use crate::engine::plans::with_files;
use crate::engine::{FormulaBinder, Session};
use crate::scan::ScanFile;
use crate::write::{Key, Keys, Stored, Survey};
use incx_storage::format::{Coverage, Input, TableState, Version, envelope};
use incx_storage::table::Snapshot;

/// The record, in the lake's cache, that an assertion held at a version of its table.
#[derive(Serialize, Deserialize)]
struct Proof {
    coverage: Coverage,
    version: Version,
    commit: Option<Uuid>,
}

impl Proof {
    /// The commit's id tells a table's history from that of a copy which was put back in its place.
    fn holds_for(&self, asserted: &Coverage, table: &TableState) -> bool {
        let Some(age) = table.version.0.checked_sub(self.version.0) else { return false };
        self.coverage.includes(asserted)
            && table.recent.iter().rev().nth(age as usize).is_none_or(|commit| Some(*commit) == self.commit)
    }
}

/// Whether the assertion of the data test `test` is proved. If it is not, it may hold all the same.
pub(super) async fn prove(assertion: &Assertion<'_>, session: &mut Session, test: &str) -> Result<bool> {
    let Assertion { rows, table, coverage, unique, .. } = assertion;
    // Reading one row group costs less than keeping a record of it.
    if table.files.iter().map(|file| file.rows).sum::<u64>() <= session.engine.resources.tuning.row_group_rows as u64 {
        return Ok(false);
    }
    let Some(name) = table.files.first().and_then(|file| file.table()) else { return Ok(false) };
    let is_pinned = |own: &Snapshot| *table.state == Input::Table { id: own.state.id, version: own.state.changed };
    let Some(snapshot) = session.catalog.snapshot(name).await?.filter(is_pinned) else { return Ok(false) };
    let state = snapshot.state.clone();
    let record = format!("test-{:032x}.json", xxh3_128(format!("{} {test}", name.quoted()).as_bytes()));
    let record = session.engine.lake.cache(&record);
    let last = async { envelope::open::<(Uuid, Proof)>(&record.get_if_exists().await.ok()??).ok() }.await;
    let last = last.filter(|(id, proof)| *id == state.id && proof.holds_for(coverage, &state));
    let proved_at = last.map(|(_, proof)| proof.version).unwrap_or_default();
    let is_proved = |file: &ScanFile| file.stored().is_some_and(|file| file.added <= proved_at);

    let holds = match unique {
        Some(column) => is_unique(assertion, column, session, snapshot, &is_proved).await?,
        None => {
            let new = with_files((*rows).clone(), &table.keeping(|file| !is_proved(file)))?.data;
            session.execute(&new).await?.try_all(|batch| std::future::ready(batch.num_rows() == 0)).await?
        }
    };
    // Compaction takes a writer's proof of uniqueness from a file, so that kind is recorded even if nothing was read.
    if holds && proved_at < state.changed && (unique.is_some() || table.counts().read > 0) {
        let proof = Proof { coverage: coverage.clone(), version: state.version, commit: state.recent.last().copied() };
        if let Err(error) = record.put_unsynced(envelope::seal(&(state.id, proof))?.into()).await {
            tracing::warn!("the test's pass is not saved: {error}");
        }
    }
    Ok(holds)
}

/// Two rows cannot share a value if the last proof covers both, or if the later one's writer proved that. Any other
/// row is looked up as a merge would look it up.
async fn is_unique(
    Assertion { rows, table, .. }: &Assertion<'_>,
    column: &UniqueColumn,
    session: &mut Session,
    snapshot: Snapshot,
    is_proved: &(dyn Fn(&ScanFile) -> bool + Sync),
) -> Result<bool> {
    let schema = snapshot.state.schema().cloned().unwrap_or_default();
    let field = &schema.columns[column.in_table];
    let is_cleared =
        |file: &ScanFile| is_proved(file) || file.stored().is_some_and(|file| file.distinct == Some(field.id));
    // The proofs say nothing of NULL.
    if !column.excludes_null && table.files.iter().any(|file| file.stats[column.in_table].nulls != Some(0)) {
        return Ok(false);
    }
    let suspects = table.keeping(|file| !is_cleared(file));
    if suspects.files.is_empty() {
        return Ok(true);
    }
    if !Keys::supports(&field.kind.arrow()) {
        return Ok(false);
    }
    let binder = FormulaBinder::new(session, &schema)?;
    let formula = binder.formula(&Expr::Column(binder.schema().qualified_field(column.in_table).into()))?;
    let key = Key { identity: formula.identity.clone(), parts: Arc::from([formula]) };
    let resources = session.engine.resources.clone();
    let mut survey = Survey::new(&Stored { snapshot, dataset: table.keeping(is_cleared), resources }, &key);
    let values = LogicalPlanBuilder::from(with_files((*rows).clone(), &suspects)?.data);
    let mut values = session.execute(&values.project([Expr::Column(column.in_rows.clone())])?.build()?).await?;
    while let Some(batch) = values.try_next().await? {
        survey.push_keys(filter_record_batch(&batch, &is_not_null(batch.column(0))?)?)?;
    }
    let found = survey.finish().await?;
    Ok(!found.repeated_key && found.hidden.is_empty())
}
