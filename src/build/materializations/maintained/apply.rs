//! Applies a patch to its table. Only rows that really differ are hidden or written.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::DFSchema;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::Reason;
use super::inputs::in_memory;
use super::patch::{Budget, Method, Patch, TOO_MUCH, region, whole_columns};
use crate::Result;
use crate::analysis::changes::{Exact, InputChanges, Region, Totals, ranges};
use crate::commit::{Batch, TableWrite};
use crate::engine::Session;
use crate::scan::{Dataset, Formula, Pruner, ScanFile};
use crate::write::{Conform, Key, KeySet, Keys, Multiset, Stored, TableWriter, compute, in_parallel};

type Staged = Result<Result<(), Reason>>;
/// Live rows of the table, by file.
type Places = Vec<(Arc<ScanFile>, RoaringBitmap)>;

impl Patch {
    /// `batch` is the table's whole query. Nothing is staged unless the patch succeeds.
    pub async fn stage(self, session: &mut Session, write: &mut TableWrite, batch: Batch<'_>) -> Staged {
        let Self { method, inputs, budget } = self;
        let patcher = Patcher { table: write.stored(session), session, write, batch, inputs, budget };
        match method {
            Method::Nothing => Ok(Ok(())),
            Method::Exact(exact) => patcher.exactly(exact).await,
            Method::Differences(totals, differences) => patcher.add_differences(&totals, &differences).await,
            Method::Recompute(keys, fresh) => patcher.replace(keys, &fresh, budget).await,
        }
    }
}

struct Patcher<'a> {
    session: &'a Session,
    write: &'a mut TableWrite,
    batch: Batch<'a>,
    inputs: InputChanges,
    budget: Budget,
    table: Stored,
}

impl Patcher<'_> {
    /// Writes the added rows that no removed row cancels, and hides a stored copy of each removed row that is left.
    async fn exactly(self, Exact { added, removed }: Exact) -> Staged {
        let mut leaving = Vec::new();
        if let Some(removed) = removed {
            let Some(batches) = self.collect(&removed, self.budget).await? else {
                return Ok(Err(TOO_MUCH.into()));
            };
            leaving = batches;
        }
        let (mut leaving, mut writer) =
            (compute(|| Multiset::new(leaving)).await?, self.write.writer(self.session, self.batch.columns));
        let before = leaving.left;
        if let Some(added) = added {
            let mut rows = self.batch.rows(self.session, &added).await?;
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

    async fn add_differences(self, totals: &Totals, differences: &LogicalPlan) -> Staged {
        let budget = Budget { rows: u64::MAX, ..self.budget };
        let Some(batches) = self.collect(differences, budget).await? else { return Ok(Err(TOO_MUCH.into())) };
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
        let merged = self.session.state.optimize(&merged)?;
        self.replace(Some(keys), &merged, budget).await
    }

    /// Makes the stored rows that are stale equal to the rows of a plan.
    async fn replace(self, keys: Option<Region>, fresh: &LogicalPlan, budget: Budget) -> Staged {
        let Some(fresh) = self.collect(fresh, budget).await? else { return Ok(Err(TOO_MUCH.into())) };
        let has_lost = self.inputs.0.values().any(|change| !change.lost.is_empty());
        let (places, test) = match keys.as_ref().and_then(|keys| Some((&keys.columns, keys.set.as_ref()?))) {
            Some((columns, set)) if !has_lost => (self.locate(&self.table.dataset, columns, set).await?, None),
            _ => {
                let stale = self.inputs.stale(self.batch.plan, keys.as_ref(), &self.own_columns());
                let stale = self.session.simplify(stale.unwrap_or_default(), &self.own_schema()?)?;
                let formula = Formula::new(&self.session.state, &stale, &self.own_schema()?)?;
                (whole(self.pruned(&[stale])?).await?, Some(formula))
            }
        };
        let mut fresh = compute(|| Multiset::new(fresh)).await?;
        let before = fresh.left;
        let (_, hidden) = self.strike(places, test, &mut fresh).await?;
        let mut writer = self.write.writer(self.session, self.batch.columns);
        for batch in fresh.rest()? {
            writer.write(batch).await?;
        }
        self.finish(writer, hidden, before - fresh.left).await
    }

    async fn finish(self, writer: TableWriter, hidden: HashMap<String, RoaringBitmap>, unchanged: u64) -> Staged {
        let files = writer.finish().await?;
        self.write.rows.deleted = hidden.values().map(RoaringBitmap::len).sum();
        self.write.transaction.hide(hidden).await?;
        (self.write.rows.inserted, self.write.rows.unchanged) = (self.write.add(files), unchanged);
        Ok(Ok(()))
    }

    /// A plan's rows in the table's columns, unless they pass the budget.
    async fn collect(&self, plan: &LogicalPlan, budget: Budget) -> Result<Option<Vec<RecordBatch>>> {
        let conform = Conform::new(plan.schema().as_arrow(), &self.batch.columns.schema);
        let batches = budget.collect(self.session, plan).await?;
        batches.map(|batches| batches.into_iter().map(|batch| conform.apply(&batch)).collect()).transpose()
    }

    fn own_schema(&self) -> Result<DFSchema> {
        Ok(DFSchema::try_from(self.table.dataset.schema.clone())?)
    }

    fn own_columns(&self) -> Vec<Expr> {
        self.batch.columns.schema.columns.iter().map(|column| ident(&column.name)).collect()
    }

    fn pruned(&self, tests: &[Expr]) -> Result<Dataset> {
        Ok(self.table.dataset.pruned(&Pruner::new(&self.session.state, tests, &self.own_schema()?)))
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
        let parts = columns.iter().map(|&at| Formula::new(&self.session.state, &own[at], &schema)).try_collect()?;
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
