//! Applies a query's changes to its table. Only rows that really differ are hidden or written.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat;
use datafusion::common::DFSchema;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::Reason;
use super::inputs::{Changes, in_memory};
use crate::Result;
use crate::analysis::any_node;
use crate::analysis::changes::{Exact, Region, Totals, ranges};
use crate::commit::batch::Batch;
use crate::commit::write::Job;
use crate::engine::runtime::with_room;
use crate::scan::{Dataset, Formula, Pruner, ScanFile};
use crate::write::{
    Clustering, Conform, Key, KeySet, Keys, Multiset, Stored, TableWriter, compute, in_parallel, size_of,
};
use incx_storage::format::TableSchema;

/// A large table is rebuilt when more than this share of its inputs' rows changed, or of its own rows would.
const MAX_INPUT_SHARE: f64 = 0.12;
const MAX_TABLE_SHARE: f64 = 0.2;
/// It is also rebuilt when the plan of its changes has more steps than a query may.
const MAX_STEPS: usize = 20_000;
const TOO_MUCH: &str = "so much changed that this is cheaper";

type Staged = Result<Result<(), Reason>>;
/// Live rows of the table, by file.
type Places = Vec<(Arc<ScanFile>, RoaringBitmap)>;

pub struct Patch<'a> {
    job: &'a mut Job,
    batch: Batch<'a>,
    changes: &'a Changes,
    table: Stored,
}

impl<'a> Patch<'a> {
    pub fn new(
        job: &'a mut Job,
        plan: &'a LogicalPlan,
        schema: &'a TableSchema,
        clustering: &'a Clustering,
        changes: &'a Changes,
    ) -> Self {
        Self { table: job.stored(), batch: Batch::new(plan, schema, clustering), job, changes }
    }

    pub async fn stage(self, totals: Option<&Totals>) -> Staged {
        let (Changes { inputs, is_small, share }, plan) = (self.changes, self.batch.plan);
        let exact = inputs.exact(plan)?;
        let only_adds = exact.as_ref().is_some_and(|exact| exact.removed.is_none());
        if !is_small && !only_adds && *share > MAX_INPUT_SHARE {
            return Ok(Err(TOO_MUCH.into()));
        }
        if let Some(exact) = exact {
            if self.job.rehearsal.is_some() {
                return self.rehearse([exact.added, exact.removed]);
            }
            return self.exactly(exact).await;
        }
        if let Some(totals) = totals
            && let Some(change) = inputs.exact(&self.job.session.state.optimize(totals.input())?)?
        {
            if self.job.rehearsal.is_some() {
                return self.rehearse([change.added, change.removed]);
            }
            return self.add_differences(totals, change).await;
        }
        let keys = match inputs.touched(plan) {
            Ok(Some((columns, values))) => match self.collect(&values, self.most_rows(), false).await? {
                Some(batches) => region(columns, &batches)?,
                None => return Ok(Err(TOO_MUCH.into())),
            },
            Ok(None) => None,
            Err(shape) => return Ok(Err(shape.message().to_owned())),
        };
        let Some(stale) = inputs.stale(plan, keys.as_ref(), &columns_of(plan)) else { return Ok(Ok(())) };
        let stale = self.job.session.state.optimize(&LogicalPlanBuilder::from(plan.clone()).filter(stale)?.build()?)?;
        if !is_small && self.is_everything(keys.as_ref()) {
            return Ok(Err("the change can reach every row".into()));
        }
        if self.job.rehearses([&stale]) {
            return Ok(Ok(()));
        }
        self.replace(keys, &stale, true).await
    }

    fn rehearse(self, plans: [Option<LogicalPlan>; 2]) -> Staged {
        let plans: Vec<_> = plans.iter().flatten().map(|plan| self.job.session.state.optimize(plan)).try_collect()?;
        self.job.rehearses(&plans);
        Ok(Ok(()))
    }

    fn is_everything(&self, keys: Option<&Region>) -> bool {
        let (inputs, plan) = (&self.changes.inputs, self.batch.plan);
        keys.is_some_and(|keys| keys.columns.is_empty())
            || inputs.stale(plan, None, &columns_of(plan)).is_some_and(|lost| lost.column_refs().is_empty())
    }

    /// Writes the added rows that no removed row cancels, and hides a stored copy of each removed row that is left.
    async fn exactly(self, Exact { added, removed }: Exact) -> Staged {
        let mut leaving = Vec::new();
        if let Some(removed) = removed {
            let Some(batches) = self.collect(&removed, self.most_rows(), true).await? else {
                return Ok(Err(TOO_MUCH.into()));
            };
            leaving = batches;
        }
        let (mut leaving, mut writer) = (compute(|| Multiset::new(leaving)).await?, self.batch.writer(self.job));
        let before = leaving.left;
        if let Some(added) = added {
            let mut rows = self.batch.rows(self.job, &self.job.session.state.optimize(&added)?).await?;
            while let Some(batch) = rows.try_next().await? {
                writer.write(leaving.unmatched(&batch)?).await?;
            }
        }
        let unchanged = before - leaving.left;
        let (hidden, _) = self.strike(self.candidates(&leaving.rest()?).await?, None, &mut leaving).await?;
        if leaving.left > 0 {
            self.table.snapshot.folder.discard(writer.finish().await?.into_iter().map(|file| file.path)).await;
            return Ok(Err("its table lacks rows that its old inputs give".into()));
        }
        self.finish(writer, hidden, unchanged).await
    }

    async fn add_differences(self, totals: &Totals, change: Exact) -> Staged {
        let Some(differences) = totals.differences(change)? else { return Ok(Ok(())) };
        let Some(batches) = self.collect(&differences, u64::MAX, true).await? else { return Ok(Err(TOO_MUCH.into())) };
        let keys = batches.iter().map(|batch| batch.project(&totals.key_columns())).collect::<Result<Vec<_>, _>>()?;
        let (Some(keys), Some(differences)) =
            (region(totals.key_columns(), &keys)?, in_memory(&self.table.dataset.schema, batches)?)
        else {
            return Ok(Ok(()));
        };
        let stored =
            LogicalPlanBuilder::scan("stored", provider_as_source(Arc::new(self.table.dataset.clone())), None)?;
        let stored = stored.filter(keys.holds(&self.own_columns()))?.build()?;
        let merged = totals.merged(stored, LogicalPlanBuilder::scan("differences", differences, None)?.build()?)?;
        let merged = self.job.session.state.optimize(&merged)?;
        self.replace(Some(keys), &merged, false).await
    }

    /// Makes the stored rows that are stale equal to the rows of a plan.
    async fn replace(self, keys: Option<Region>, fresh: &LogicalPlan, is_limited: bool) -> Staged {
        let most = if is_limited { self.most_rows() } else { u64::MAX };
        let Some(fresh) = self.collect(fresh, most, true).await? else { return Ok(Err(TOO_MUCH.into())) };
        let has_lost = self.changes.inputs.0.values().any(|change| !change.lost.is_empty());
        let (places, test) = match keys.as_ref().and_then(|keys| Some((&keys.columns, keys.set.as_ref()?))) {
            Some((columns, set)) if !has_lost => (self.locate(&self.table.dataset, columns, set).await?, None),
            _ => {
                let stale = self.changes.inputs.stale(self.batch.plan, keys.as_ref(), &self.own_columns());
                let stale = self.job.session.simplify(stale.unwrap_or_default(), &self.own_schema()?)?;
                let formula = Formula::new(&self.job.session.state, &stale, &self.own_schema()?)?;
                (whole(self.pruned(&[stale])?).await?, Some(formula))
            }
        };
        let mut fresh = compute(|| Multiset::new(fresh)).await?;
        let before = fresh.left;
        let (_, hidden) = self.strike(places, test, &mut fresh).await?;
        let mut writer = self.batch.writer(self.job);
        for batch in fresh.rest()? {
            writer.write(batch).await?;
        }
        self.finish(writer, hidden, before - fresh.left).await
    }

    async fn finish(self, writer: TableWriter, hidden: HashMap<String, RoaringBitmap>, unchanged: u64) -> Staged {
        let files = writer.finish().await?;
        self.job.rows.deleted = hidden.values().map(RoaringBitmap::len).sum();
        self.job.transaction.hide(hidden).await?;
        (self.job.rows.inserted, self.job.rows.unchanged) = (self.job.add(files), unchanged);
        Ok(Ok(()))
    }

    fn most_rows(&self) -> u64 {
        if self.changes.is_small {
            u64::MAX
        } else {
            (self.table.dataset.live_rows() as f64 * MAX_TABLE_SHARE) as u64 + 1
        }
    }

    /// A plan's rows, unless there are too many. They may be fitted to the table's columns.
    async fn collect(&self, plan: &LogicalPlan, most: u64, as_stored: bool) -> Result<Option<Vec<RecordBatch>>> {
        // Each join repeats its inputs in the plan of its changes, so a few dozen can make it too large to analyse.
        let mut steps = 0..MAX_STEPS;
        if with_room(|| any_node(plan, &mut |_| steps.next().is_none())) {
            return Ok(None);
        }
        let conform = as_stored.then(|| Conform::new(plan.schema().as_arrow(), self.batch.table));
        let mut rows = self.job.session.execute(&self.job.session.state.optimize(plan)?).await?;
        let (mut batches, mut count, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = rows.try_next().await? {
            (count, bytes) = (count + batch.num_rows() as u64, bytes + size_of(&batch));
            if count > most || !self.changes.is_small && bytes > self.table.resources.step_memory() {
                return Ok(None);
            }
            if batch.num_rows() > 0 {
                batches.push(conform.as_ref().map_or(Ok(batch.clone()), |conform| conform.apply(&batch))?);
            }
        }
        Ok(Some(batches))
    }

    fn own_schema(&self) -> Result<DFSchema> {
        Ok(DFSchema::try_from(self.table.dataset.schema.clone())?)
    }

    fn own_columns(&self) -> Vec<Expr> {
        self.batch.table.columns.iter().map(|column| ident(&column.name)).collect()
    }

    fn pruned(&self, tests: &[Expr]) -> Result<Dataset> {
        Ok(self.table.dataset.pruned(&Pruner::new(&self.job.session.state, tests, &self.own_schema()?)))
    }

    /// The stored rows that may equal some of these, found by the one column that tells them apart best.
    async fn candidates(&self, rows: &[RecordBatch]) -> Result<Places> {
        let Some(sample) = rows.iter().max_by_key(|batch| batch.num_rows()) else { return Ok(Vec::new()) };
        let usable =
            (0..sample.num_columns()).filter(|&at| Keys::supports(sample.column(at).data_type())).collect_vec();
        let (own, values) = (self.own_columns(), whole_columns(rows, &usable)?);
        let files = self
            .pruned(&usable.iter().zip(&values).filter_map(|(&at, values)| ranges(&own[at], values)).collect_vec())?;
        let merit = |values: &ArrayRef| {
            let distinct = Keys::new(&[values.slice(0, values.len().min(4096))]).map(|keys| KeySet::new(keys).distinct);
            (distinct.unwrap_or(0), values.data_type().is_integer())
        };
        match values.iter().zip(usable).rev().max_by_key(|(values, _)| merit(values)) {
            Some((values, at)) => {
                self.locate(&files, &[at], &Arc::new(KeySet::new(Keys::new(std::slice::from_ref(values))?))).await
            }
            None => whole(files).await,
        }
    }

    async fn locate(&self, files: &Dataset, columns: &[usize], set: &Arc<KeySet>) -> Result<Places> {
        let (own, schema) = (self.own_columns(), self.own_schema()?);
        let parts = columns.iter().map(|&at| Formula::new(&self.job.session.state, &own[at], &schema)).try_collect()?;
        let found = self.table.locate(files, &Key { parts, identity: String::new() }, set).await?;
        found.into_iter().map(|found| Ok((found.file.clone(), found.bitmap()?))).collect()
    }

    /// Strikes the stored rows that pass the test off the multiset. Gives those that had a copy there, and those that had not.
    async fn strike(&self, places: Places, test: Option<Formula>, multiset: &mut Multiset) -> Result<(Hidden, Hidden)> {
        let reads = places.into_iter().map(|(file, positions)| {
            let schema = self.table.dataset.schema.clone();
            async move {
                let batches: Vec<_> = file.open(false).await?.read(schema, &positions)?.try_collect().await?;
                Ok((file, positions, batches))
            }
            .boxed()
        });
        let (mut files, mut found) =
            (in_parallel(reads.collect(), self.table.resources.cores), [Hidden::new(), Hidden::new()]);
        while let Some((file, positions, batches)) = files.try_next().await? {
            let (mut positions, mut own) = (positions.into_iter(), [RoaringBitmap::new(), RoaringBitmap::new()]);
            for mut batch in batches {
                let mut at = positions.by_ref().take(batch.num_rows()).collect_vec();
                if let Some(test) = &test {
                    let passes = test.evaluate(&batch)?;
                    at = at
                        .into_iter()
                        .zip(passes.as_boolean())
                        .filter(|(_, passes)| *passes == Some(true))
                        .map(|(at, _)| at)
                        .collect();
                    batch = arrow::compute::filter_record_batch(&batch, passes.as_boolean())?;
                }
                for (at, struck) in at.into_iter().zip(multiset.strike(&batch)?.values()) {
                    own[usize::from(!struck)].insert(at);
                }
            }
            for (all, own) in found.iter_mut().zip(own).filter(|(_, own)| !own.is_empty()) {
                all.extend(file.stored().map(|file| (file.path.clone(), own)));
            }
        }
        Ok(found.into())
    }
}

type Hidden = HashMap<String, RoaringBitmap>;

async fn whole(files: Dataset) -> Result<Places> {
    let live = |file: Arc<ScanFile>| async move { Ok((file.clone(), file.positions() - file.deleted().await?)) };
    futures::future::try_join_all(files.files.into_iter().map(live)).await
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn whole_columns(batches: &[RecordBatch], columns: &[usize]) -> Result<Vec<ArrayRef>> {
    let column = |&at: &usize| concat(&batches.iter().map(|batch| batch.column(at).as_ref()).collect_vec());
    Ok(columns.iter().map(column).try_collect()?)
}

/// The rows whose `columns` have the values of some row of the batches. `None` if there is no such row.
fn region(columns: Vec<usize>, keys: &[RecordBatch]) -> Result<Option<Region>> {
    let values = |_| whole_columns(keys, &(0..columns.len()).collect_vec());
    keys.first().map(values).transpose()?.map(|values| Region::new(columns.clone(), values)).transpose()
}
