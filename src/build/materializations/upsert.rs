//! Applies a batch that has a key.
//!
//! In general the batch is spooled, and compared with the stored rows. Two shortcuts need only its keys, so its rows are
//! written as they come; if the keys then show that the shortcut does not hold, those files are thrown away.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{StreamExt, TryStreamExt};

use super::Reads;
use super::apply_changes::BoundFeed;
use super::strategy::BoundStrategy;
use crate::Result;
use crate::analysis::{RowWise, under_projections};
use crate::commit::{Batch, TableWrite, write_remotely};
use crate::engine::Session;
use crate::scan::{Batches, ScanFile};
use crate::write::{Changes, Conform, Rule, Spool, Stored, Survey, Upsert};
use incx_dbt::project::Incremental;
use incx_storage::format::{Bound, DataFile};
use incx_storage::time::{Kind, counts};

type Staged = (Vec<DataFile>, Changes);

/// The shortcuts to try, in this order.
pub struct Shortcuts {
    split: Option<Split>,
    /// Set when a column holds the time of the run, and a row takes nothing from the one that it replaces.
    all_rows_differ: bool,
    row_wise: Option<RowWise>,
}

/// The query over the input files that are new, and over those whose rows are stored.
struct Split {
    new_files: LogicalPlan,
    old_files: LogicalPlan,
    /// Whether the old files' keys are proved distinct, and so need not be read.
    are_old_keys_distinct: bool,
}

impl Shortcuts {
    pub fn find(
        session: &mut Session,
        write: &TableWrite,
        batch: &Batch<'_>,
        strategy: &BoundStrategy,
        config: &Incremental,
    ) -> Result<Self> {
        let (row_wise, state, mut split) = (strategy.row_wise(batch.plan, config), write.state(), None);
        if let Some((query, stored)) = row_wise.as_ref().zip(state.origin.coverage.as_ref())
            && session.engine.resources.tuning.skip_stored_inputs
            && let Some([new_files, old_files]) = query.split(stored, &state.inputs)?
        {
            split = Some(Split { new_files, old_files, are_old_keys_distinct: stored.distinct });
        }
        let all_rows_differ = matches!(strategy, BoundStrategy::Upsert { rule, predicates: None, .. }
                if !matches!(rule, Rule::Merge { kept } if !kept.is_empty()))
            && state.schema() == Some(&batch.columns.schema)
            && has_later_time(batch, || write.stored(session));
        Ok(Self { split, all_rows_differ, row_wise })
    }

    /// `None` if the whole batch is read.
    pub fn reads(&self) -> Option<Reads> {
        let split = self.split.as_ref().filter(|split| split.are_old_keys_distinct)?;
        Some(Reads { plans: vec![split.new_files.clone()], skipped: Some(split.old_files.clone()), has_begun: false })
    }

    /// A feed's changes in the old files have been applied, and would change nothing.
    pub async fn stage_feed(
        self,
        session: &mut Session,
        write: &mut TableWrite,
        batch: &Batch<'_>,
        feed: BoundFeed,
    ) -> Result<()> {
        let changes = self.split.as_ref().map_or(batch.plan, |split| &split.new_files);
        feed.stage(session, write, (batch, changes), self.row_wise).await
    }

    pub async fn stage(
        self,
        session: &mut Session,
        write: &mut TableWrite,
        batch: &Batch<'_>,
        upsert: &Upsert,
    ) -> Result<()> {
        let (writer, mut staged) = (Upserter { session, write, batch, upsert }, None);
        if let Some(split) = &self.split {
            staged = writer.new_files_only(split).await?;
        }
        if staged.is_none() && self.all_rows_differ {
            staged = writer.write_through(batch.plan, &|changes| writer.is_plain(changes)).await?;
        }
        let (files, changes) = match staged {
            Some(staged) => staged,
            None => writer.general().await?,
        };
        write.rows = changes.counts;
        write.proofs.coverage = self.row_wise.map(|query| query.coverage(!changes.repeated_key && !changes.null_key));
        let files = upsert.certify(files, &changes);
        write.transaction.hide(changes.hidden).await?;
        write.add(files);
        write.index(session, &upsert.key).await
    }
}

/// Whether some column of the batch is one time, and later than any that the table has there.
fn has_later_time(batch: &Batch<'_>, mut table: impl FnMut() -> Stored) -> bool {
    let outputs = under_projections(batch.plan).map(|(_, outputs)| outputs).unwrap_or_default();
    (0..batch.columns.schema.columns.len()).any(|column| {
        match batch.conform.source_of(column).and_then(|at| outputs.get(at)) {
            Some(Expr::Literal(value, _)) if Kind::of(&value.data_type()) > Some(Kind::Date) => {
                let now = value.to_array().ok().and_then(|now| counts(&now).ok()?.iter().next()?).map(Bound::Int);
                let is_earlier = |file: &ScanFile| {
                    file.stats[column].max.as_ref().zip(now.as_ref()).is_some_and(|(max, now)| max < now)
                };
                let stored = table().dataset;
                value.data_type().equals_datatype(stored.schema.field(column).data_type())
                    && stored.files.iter().all(|file| is_earlier(file))
            }
            _ => false,
        }
    })
}

struct Upserter<'a> {
    session: &'a Session,
    write: &'a TableWrite,
    batch: &'a Batch<'a>,
    upsert: &'a Upsert,
}

impl Upserter<'_> {
    async fn general(&self) -> Result<Staged> {
        let Some((files, changes)) = self.write_remotely(self.batch.plan).await? else {
            return self.compare(self.batch.rows(self.session, self.batch.plan).await?).await;
        };
        if self.upsert.predicates.is_none() && changes.hidden.is_empty() && self.is_plain(&changes) {
            return Ok((files, changes));
        }
        let rows = self.session.execute(&self.scan_of(&files)?.build()?).await?;
        let compared = self.compare(rows.err_into().boxed()).await?;
        self.discard(files).await;
        Ok(compared)
    }

    async fn compare(&self, mut rows: Batches) -> Result<Staged> {
        let mut staged = Spool::new(&self.upsert.table.resources);
        while let Some(batch) = rows.try_next().await? {
            staged.push(batch)?;
        }
        let mut writer = self.write.writer(self.session, self.batch.columns);
        let changes = self.upsert.run(staged, &mut writer).await?;
        Ok((writer.finish().await?, changes))
    }

    /// Leaves input files unread if their rows are stored, and the new files bring only new keys.
    async fn new_files_only(&self, split: &Split) -> Result<Option<Staged>> {
        let mut repeated_key = false;
        if !split.are_old_keys_distinct {
            // Applying the old rows again would remove any other stored row with one of their keys.
            let old = self.survey(&split.old_files).await?;
            if old.counts.deleted > 0 || !self.is_plain(&old) {
                return Ok(None);
            }
            repeated_key = old.repeated_key;
        }
        // A new row with a stored key may share it with an old row, so then the old rows are needed too.
        let staged = self.write_through(&split.new_files, &|new| new.hidden.is_empty() && !new.null_key).await?;
        Ok(staged.map(|(files, new)| (files, Changes { repeated_key: repeated_key || new.repeated_key, ..new })))
    }

    /// Whether the model's own rule does just what a survey found.
    fn is_plain(&self, changes: &Changes) -> bool {
        let one_to_one = !changes.repeated_key && changes.counts.deleted == 0;
        !changes.null_key && (one_to_one || matches!(self.upsert.rule, Rule::DeleteInsert))
    }

    async fn write_through(
        &self,
        plan: &LogicalPlan,
        holds: &(dyn Fn(&Changes) -> bool + Sync),
    ) -> Result<Option<Staged>> {
        let (files, changes) = match self.write_remotely(plan).await? {
            Some(written) => written,
            None => self.write_here(plan).await?,
        };
        if holds(&changes) {
            return Ok(Some((files, changes)));
        }
        self.discard(files).await;
        Ok(None)
    }

    /// Writes every row, and surveys their keys.
    async fn write_here(&self, plan: &LogicalPlan) -> Result<Staged> {
        let (mut rows, mut writer) =
            (self.batch.rows(self.session, plan).await?, self.write.writer(self.session, self.batch.columns));
        let mut survey = Survey::new(&self.upsert.table, &self.upsert.key);
        while let Some(batch) = rows.try_next().await? {
            survey.push(&batch)?;
            writer.write(batch).await?;
        }
        futures::try_join!(writer.finish(), survey.finish())
    }

    /// The same on the cluster, if the plan is worth it. The keys are read back from its files.
    async fn write_remotely(&self, plan: &LogicalPlan) -> Result<Option<Staged>> {
        let (Upsert { table, key, .. }, session) = (self.upsert, self.session);
        let (destination, least_rows) = (self.batch.destination(self.write), table.resources.tuning.cluster_rows);
        let Some((files, _)) = write_remotely(session, self.write, plan, &destination, least_rows).await? else {
            return Ok(None);
        };
        let keys = session.state.optimize(&self.scan_of(&files)?.select(key.columns())?.build()?)?;
        let (mut keys, mut survey) = (session.execute(&keys).await?, Survey::new(table, key));
        while let Some(batch) = keys.try_next().await? {
            survey.push_keys(batch)?;
        }
        Ok(Some((files, survey.finish().await?)))
    }

    /// The rows of files that are not yet the table's.
    fn scan_of(&self, files: &[DataFile]) -> Result<LogicalPlanBuilder> {
        let Stored { snapshot, dataset, .. } = &self.upsert.table;
        let drafts = dataset.of_drafts(&snapshot.folder, &self.batch.columns.schema, files);
        Ok(LogicalPlanBuilder::scan("drafts", provider_as_source(Arc::new(drafts)), None)?)
    }

    async fn discard(&self, files: Vec<DataFile>) {
        self.upsert.table.snapshot.folder.discard(files.into_iter().map(|file| file.path)).await;
    }

    /// Surveys a plan's rows, computing only their key columns.
    async fn survey(&self, plan: &LogicalPlan) -> Result<Changes> {
        let Upsert { table, key, .. } = self.upsert;
        let columns = key.columns().into_iter().filter_map(|column| self.batch.conform.source_of(column));
        let narrow = LogicalPlanBuilder::from(plan.clone()).select(columns)?.build()?;
        let conform = Conform::new(narrow.schema().as_arrow(), &self.batch.columns.schema);
        let mut rows = self.session.execute(&self.session.state.optimize(&narrow)?).await?;
        let mut survey = Survey::new(table, key);
        while let Some(batch) = rows.try_next().await? {
            survey.push(&conform.apply(&batch)?)?;
        }
        survey.finish().await
    }
}
