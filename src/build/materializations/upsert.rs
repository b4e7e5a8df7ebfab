//! Chooses the cheapest exact way to apply a keyed batch.
//!
//! The general way stages the batch, and compares it with the stored rows. Two cases need only its keys, so its rows
//! are written as they come; if the keys then show that the case does not hold, those files are thrown away.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::analysis::{RowWise, under_projections};
use crate::commit::batch::Batch;
use crate::commit::remote;
use crate::commit::write::Job;
use crate::scan::{Batches, ScanFile};
use crate::write::{Changes, Conform, Rule, Spool, Stored, Survey, Upsert};
use incx_storage::format::{Bound, DataFile};
use incx_storage::time::{Kind, counts};

type Staged = (Vec<DataFile>, Changes);

pub async fn stage(job: &mut Job, batch: &Batch<'_>, upsert: &Upsert, row_wise: Option<RowWise>) -> Result<()> {
    let way = Way { job, batch, upsert };
    let mut staged = way.new_files_only(row_wise.as_ref()).await?;
    if staged.is_none() {
        staged = way.all_rows_differ().await?;
    }
    let (files, changes) = match staged {
        Some(staged) => staged,
        None => way.general().await?,
    };
    job.rows = changes.counts;
    job.coverage = row_wise.map(|query| query.coverage(!changes.repeated_key && !changes.null_key));
    let files = upsert.certify(files, &changes);
    job.transaction.hide(changes.hidden).await?;
    job.add(files);
    job.index(&upsert.key).await
}

struct Way<'a> {
    job: &'a Job,
    batch: &'a Batch<'a>,
    upsert: &'a Upsert,
}

impl Way<'_> {
    async fn general(&self) -> Result<Staged> {
        let Some((files, changes)) = self.write_remotely(self.batch.plan).await? else {
            return self.compare(self.batch.rows(self.job, self.batch.plan).await?).await;
        };
        if self.upsert.predicates.is_none() && changes.hidden.is_empty() && self.is_plain(&changes) {
            return Ok((files, changes));
        }
        let rows = self.job.session.execute(&self.scan_of(&files)?.build()?).await?;
        let compared = self.compare(rows.err_into().boxed()).await?;
        self.discard(files).await;
        Ok(compared)
    }

    async fn compare(&self, mut rows: Batches) -> Result<Staged> {
        let mut staged = Spool::new(&self.upsert.table.resources);
        while let Some(batch) = rows.try_next().await? {
            staged.push(batch)?;
        }
        let mut writer = self.batch.writer(self.job);
        let changes = self.upsert.run(staged, &mut writer).await?;
        Ok((writer.finish().await?, changes))
    }

    /// Leaves input files unread if their rows are stored, and the new files bring only new keys.
    async fn new_files_only(&self, query: Option<&RowWise>) -> Result<Option<Staged>> {
        let (table, state) = (&self.upsert.table, &self.upsert.table.snapshot.state);
        let stored = state.origin.coverage.as_ref().filter(|_| table.resources.tuning.skip_stored_inputs);
        let Some((query, stored)) = query.zip(stored) else { return Ok(None) };
        let Some([new_files, old_files]) = query.split(stored, &state.inputs)? else { return Ok(None) };
        let mut repeated_key = false;
        if !stored.distinct {
            // Applying the old rows again would remove any other stored row with one of their keys.
            let old = self.survey(&old_files).await?;
            if old.counts.deleted > 0 || !self.is_plain(&old) {
                return Ok(None);
            }
            repeated_key = old.repeated_key;
        }
        // A new row with a stored key may share it with an old row, so then the old rows are needed too.
        let staged = self.write_through(&new_files, &|new| new.hidden.is_empty() && !new.null_key).await?;
        Ok(staged.map(|(files, new)| (files, Changes { repeated_key: repeated_key || new.repeated_key, ..new })))
    }

    /// Skips the comparison when a column holds the time of the run, and a row takes nothing from the one it replaces.
    async fn all_rows_differ(&self) -> Result<Option<Staged>> {
        let Upsert { table, rule, predicates, .. } = self.upsert;
        let outputs = under_projections(self.batch.plan).map(|(_, outputs)| outputs).unwrap_or_default();
        let is_later_than_all =
            |column: usize| match self.batch.conform.source_of(column).and_then(|at| outputs.get(at)) {
                Some(Expr::Literal(value, _)) if Kind::of(&value.data_type()) > Some(Kind::Date) => {
                    let now = value.to_array().ok().and_then(|now| counts(&now).ok()?.iter().next()?).map(Bound::Int);
                    let is_earlier = |file: &ScanFile| {
                        file.stats[column].max.as_ref().zip(now.as_ref()).is_some_and(|(max, now)| max < now)
                    };
                    value.data_type().equals_datatype(table.dataset.schema.field(column).data_type())
                        && table.dataset.files.iter().all(|file| is_earlier(file))
                }
                _ => false,
            };
        let keeps_columns = matches!(rule, Rule::Merge { kept } if !kept.is_empty());
        if keeps_columns || predicates.is_some() || !(0..self.batch.table.columns.len()).any(is_later_than_all) {
            return Ok(None);
        }
        self.write_through(self.batch.plan, &|changes| self.is_plain(changes)).await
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
        let (mut rows, mut writer) = (self.batch.rows(self.job, plan).await?, self.batch.writer(self.job));
        let mut survey = Survey::new(&self.upsert.table, &self.upsert.key);
        while let Some(batch) = rows.try_next().await? {
            survey.push(&batch)?;
            writer.write(batch).await?;
        }
        futures::try_join!(writer.finish(), survey.finish())
    }

    /// The same on the cluster, if the plan is worth it. The keys are read back from its files.
    async fn write_remotely(&self, plan: &LogicalPlan) -> Result<Option<Staged>> {
        let (Upsert { table, key, .. }, session) = (self.upsert, &self.job.session);
        let (destination, least_rows) = (self.batch.destination(self.job), table.resources.tuning.cluster_rows);
        let Some((files, _)) = remote::write(self.job, plan, &destination, least_rows).await? else { return Ok(None) };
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
        let drafts = dataset.of_drafts(&snapshot.folder, self.batch.table, files);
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
        let conform = Conform::new(narrow.schema().as_arrow(), self.batch.table);
        let mut rows = self.job.session.execute(&self.job.session.state.optimize(&narrow)?).await?;
        let mut survey = Survey::new(table, key);
        while let Some(batch) = rows.try_next().await? {
            survey.push(&conform.apply(&batch)?)?;
        }
        survey.finish().await
    }
}
