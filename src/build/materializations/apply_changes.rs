//! Binds a change feed to its table, and keeps its tombstones in the table's commits.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::TryStreamExt;
use itertools::Itertools;

use super::strategy::bind_key;
use crate::analysis::{RowWise, under_projections};
use crate::commit::{Batch, TableWrite};
use crate::engine::{FormulaBinder, Progress, Session};
use crate::scan::{Dataset, Formula};
use crate::write::{ChangeFeed, Conform, Sequenced, Spool, Stored, TableWriter};
use crate::{Error, Result};
use incx_dbt::project::Feed;
use incx_storage::format::{DataFile, Definition, TableSchema, TableState, Tombstones};
use incx_storage::table::Snapshot;

/// Once there are this many files of tombstones with fewer rows than this, they become one.
const SMALL_FILES: usize = 16;
const SMALL_ROWS: u64 = 1 << 19;

pub struct BoundFeed {
    in_table: Sequenced,
    is_delete: Option<Formula>,
    /// A tombstone has only the columns that the key and the sequence read, so that it keeps no deleted value.
    tombstone: TableSchema,
    in_tombstones: Sequenced,
}

impl BoundFeed {
    pub async fn new(session: &mut Session, table: &TableSchema, feed: &Feed) -> Result<Self> {
        let binder = &mut FormulaBinder::new(session, table)?;
        let (in_table, mut is_delete) = (sequenced(binder, feed).await?, None);
        if let Some(text) = &feed.delete_when {
            let condition = binder.applied("delete_when", text, |text| format!("({text})")).await?;
            let condition = Some(binder.formula(&condition)?).filter(|formula| formula.data_type == DataType::Boolean);
            is_delete = Some(condition.ok_or_else(|| {
                Error::query(format!("`{text}` in `delete_when` is not a condition"))
                    .with_hint("write one such as \"op = 'd'\"")
            })?);
        }
        let mut tombstone = TableSchema::default();
        for at in [&in_table.key, &in_table.sequence].into_iter().flat_map(|key| key.columns()).sorted().dedup() {
            tombstone.add(&table.columns[at].name, table.columns[at].kind.clone()).declared =
                table.columns[at].declared.clone();
        }
        let in_tombstones = sequenced(&mut FormulaBinder::new(session, &tombstone)?, feed).await?;
        Ok(Self { in_table, is_delete, tombstone, in_tombstones })
    }

    /// Differs between any two feeds that may read a row as different changes.
    pub fn identity(&self) -> String {
        let (Sequenced { key, sequence }, is_delete) = (&self.in_table, self.is_delete.as_ref());
        format!("{}; {}; {}", key.identity, sequence.identity, is_delete.map_or("", |formula| &formula.identity))
    }

    /// `changes` is the batch's plan, or the part of it that has not been applied. With `row_wise`, the next run can tell.
    pub async fn stage(
        self,
        session: &mut Session,
        write: &mut TableWrite,
        (batch, changes): (&Batch<'_>, &LogicalPlan),
        row_wise: Option<RowWise>,
    ) -> Result<()> {
        write.proofs.coverage = row_wise.map(|query| query.coverage(true));
        let (mut rows, mut spool) = (batch.rows(session, changes).await?, Spool::new(&session.engine.resources));
        while let Some(rows) = rows.try_next().await? {
            spool.push(rows)?;
        }
        let (mut files, key) = (self.kept_tombstones(session, write).await?, self.in_table.key.clone());
        // A constant, such as the time of the run, tells nothing of the change.
        let outputs = under_projections(batch.plan).map(|(_, outputs)| outputs).unwrap_or_default();
        let is_given = |column: &usize| {
            batch.conform.source_of(*column).is_some_and(|at| !matches!(outputs.get(at), Some(Expr::Literal(..))))
        };
        let feed = ChangeFeed {
            rows: (write.stored(session), self.in_table),
            tombstones: (stored(session, write, &self.tombstone, files.clone()), self.in_tombstones),
            to_tombstone: Conform::new(&batch.columns.schema.arrow(), &self.tombstone),
            is_delete: self.is_delete,
            compared: (0..batch.columns.schema.columns.len()).filter(is_given).collect(),
        };
        let (mut rows, mut deletes) = (write.writer(session, batch.columns), writer(session, write, &self.tombstone));
        let changes = feed.run(spool, &mut rows, &mut deletes).await?;
        let (rows, deletes) = futures::try_join!(rows.finish(), deletes.finish())?;
        files.extend(deletes.into_iter().map(Arc::new));
        write.transaction.origin().tombstones =
            (!files.is_empty()).then_some(Tombstones { schema: self.tombstone, files });
        write.rows += changes.counts;
        write.transaction.hide(changes.hidden).await?;
        // Each new row is now the only one with its key.
        let distinct = key.field(&batch.columns.schema);
        write.add(rows.into_iter().map(|file| DataFile { distinct, ..file }).collect());
        write.index(session, &key).await
    }

    /// The table's tombstones. They are written again if their columns have other types now, or if many files are small.
    async fn kept_tombstones(&self, session: &Session, write: &TableWrite) -> Result<Vec<Arc<DataFile>>> {
        let Some(Tombstones { schema, files }) = &write.state().origin.tombstones else { return Ok(Vec::new()) };
        if let Some(name) = self.tombstone.names().find(|name| schema.position(name).is_none()) {
            return Err(Error::query(format!(
                "`unique_key` or `sequence_by` now reads `{name}`, which the earlier deletes lack"
            ))
            .with_hint("rebuild the table from the whole feed with `--full-refresh`"));
        }
        let is_small = |file: &Arc<DataFile>| file.rows < SMALL_ROWS;
        let merges = files.iter().filter(|file| is_small(file)).count() >= SMALL_FILES;
        let (old, mut kept): (Vec<_>, Vec<_>) =
            files.iter().cloned().partition(|file| *schema != self.tombstone || (merges && is_small(file)));
        let (conform, mut writer) =
            (Conform::new(&schema.arrow(), &self.tombstone), writer(session, write, &self.tombstone));
        for file in stored(session, write, schema, old).dataset.files {
            let mut rows = file.open(false).await?.read(schema.arrow(), &file.positions())?;
            while let Some(rows) = rows.try_next().await? {
                writer.write(conform.apply(&rows)?).await?;
            }
        }
        kept.extend(writer.finish().await?.into_iter().map(Arc::new));
        Ok(kept)
    }
}

async fn sequenced(binder: &mut FormulaBinder<'_>, feed: &Feed) -> Result<Sequenced> {
    let key = bind_key(binder, "unique_key", &feed.key).await?;
    Ok(Sequenced { key, sequence: bind_key(binder, "sequence_by", &feed.sequence_by).await? })
}

/// Tombstones as a table.
fn stored(session: &Session, write: &TableWrite, schema: &TableSchema, files: Vec<Arc<DataFile>>) -> Stored {
    let definition = Definition::Table { schema: schema.clone(), cluster_by: Vec::new() };
    let state = Arc::new(TableState { definition, files, ..TableState::default() });
    let (snapshot, resources) =
        (Snapshot { folder: write.transaction.folder().clone(), state }, session.engine.resources.clone());
    let dataset = Dataset::of_table("tombstones".to_owned(), &snapshot, resources.tuning.pruning, Progress::default());
    Stored { snapshot, dataset, resources }
}

fn writer(session: &Session, write: &TableWrite, schema: &TableSchema) -> TableWriter {
    TableWriter::of_state(write.transaction.folder().clone(), schema.clone(), session.engine.resources.clone())
}
