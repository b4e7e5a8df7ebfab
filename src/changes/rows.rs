//! Some rows of a step, in the last build's era and in this one's. They stay a plan until they must be held.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::DFSchema;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::Itertools;

use super::plans::{all_of, numbered, place_name, shaped};
use super::{Outcome, Propagation, Refusal};
use crate::Result;
use crate::engine::optimizer::drop_unused_columns;
use crate::scan::{BATCH_ROWS, Formula, batch_of};
use crate::write::{Multiset, detach, size_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Old,
    New,
}

#[derive(Clone)]
pub struct Part {
    pub plan: LogicalPlan,
    /// The plan's rows, once they are held. There is at least one.
    batches: Option<Arc<[RecordBatch]>>,
    /// The input rows behind it that the budget has not been charged for.
    pub unpaid: u64,
}

/// As a change, `old` is among the step's old rows and `new` among its new ones, and `kept` is empty.
#[derive(Clone, Default)]
pub struct Rows {
    /// The rows that all the eras in question have.
    pub kept: Option<Part>,
    pub old: Option<Part>,
    pub new: Option<Part>,
}

impl Part {
    pub fn lazy(plan: LogicalPlan) -> Self {
        Self { plan, batches: None, unpaid: 0 }
    }

    pub fn held(batches: impl IntoIterator<Item = RecordBatch>, like: &DFSchema) -> Result<Option<Self>> {
        let field =
            |(at, field): (usize, &Arc<Field>)| Field::clone(field).with_name(place_name(at)).with_nullable(true);
        let schema = Arc::new(Schema::new(like.fields().iter().enumerate().map(field).collect::<Fields>()));
        let batches = batches.into_iter().filter(|batch| batch.num_rows() > 0);
        let batches: Vec<_> =
            batches.map(|batch| batch_of(schema.clone(), batch.columns().to_vec(), batch.num_rows())).try_collect()?;
        if batches.is_empty() {
            return Ok(None);
        }
        let cores = (count(&batches) as usize / (2 * BATCH_ROWS)).clamp(1, rayon::current_num_threads());
        let table =
            MemTable::try_new(schema, batches.chunks(batches.len().div_ceil(cores)).map(<[_]>::to_vec).collect())?;
        let scan = LogicalPlanBuilder::scan("held", provider_as_source(Arc::new(table)), None)?.build()?;
        Ok(Some(Self { plan: shaped(scan, like)?, batches: Some(batches.into()), unpaid: 0 }))
    }

    /// The rows of all the parts, under the names of `like`.
    pub fn all<'p>(parts: impl IntoIterator<Item = &'p Option<Self>>, like: &DFSchema) -> Result<Option<Self>> {
        let parts = parts.into_iter().flatten().collect_vec();
        if parts.iter().all(|part| part.batches.is_some()) {
            return Self::held(parts.iter().flat_map(|part| part.batches()).cloned(), like);
        }
        let plan = all_of(parts.iter().map(|part| part.plan.clone()).collect(), like)?;
        Ok(Some(Self { unpaid: parts.iter().map(|part| part.unpaid).sum(), ..Self::lazy(plan) }))
    }

    pub fn owing(self, unpaid: u64) -> Self {
        Self { unpaid, ..self }
    }

    pub fn paid(self) -> Self {
        self.owing(0)
    }

    pub fn then(&self, next: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { unpaid: self.unpaid, ..Self::lazy(next(self.plan.clone())?) })
    }

    /// The rows, if they are held.
    pub fn batches(&self) -> &[RecordBatch] {
        self.batches.as_deref().unwrap_or_default()
    }
}

pub fn count(batches: &[RecordBatch]) -> u64 {
    batches.iter().map(|batch| batch.num_rows() as u64).sum()
}

pub fn then(part: &Option<Part>, next: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Option<Part>> {
    part.as_ref().map(|part| part.then(next)).transpose()
}

impl Rows {
    pub fn of(kept: Option<Part>) -> Self {
        Self { kept, ..Self::default() }
    }

    pub fn change(old: Option<Part>, new: Option<Part>) -> Self {
        Self { kept: None, old, new }
    }

    pub fn differ(&self) -> bool {
        self.old.is_some() || self.new.is_some()
    }

    pub fn parts(&self) -> [&Option<Part>; 3] {
        [&self.kept, &self.old, &self.new]
    }

    pub fn map(&self, each: impl Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { kept: then(&self.kept, &each)?, old: then(&self.old, &each)?, new: then(&self.new, &each)? })
    }

    pub fn all(rows: &[Self], like: &DFSchema) -> Result<Self> {
        let [kept, old, new] = [0, 1, 2].map(|at| Part::all(rows.iter().map(|rows| rows.parts()[at]), like));
        Ok(Self { kept: kept?, old: old?, new: new? })
    }

    /// All the rows of one era.
    pub fn in_era(&self, era: Era, like: &DFSchema) -> Result<Option<Part>> {
        Part::all([&self.kept, if era == Era::Old { &self.old } else { &self.new }], like)
    }
}

impl Propagation<'_> {
    /// Runs a part's plan, unless it has run. `None` if it has no rows.
    pub(super) async fn hold(&mut self, part: Option<Part>) -> Outcome<Option<Part>> {
        self.hold_up_to(part, 2 * self.budget.step_rows).await
    }

    pub(super) async fn hold_up_to(&mut self, part: Option<Part>, most_rows: u64) -> Outcome<Option<Part>> {
        let Some(Part { plan, batches: None, unpaid }) = part else { return Ok(part) };
        self.budget.charge(unpaid)?;
        self.budget.charge_query()?;
        let (mut rows, mut batches, mut count) = (self.session.execute(&plan).await?, Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            count += batch.num_rows() as u64;
            if count > most_rows {
                return Err(Refusal::TooMuch);
            }
            self.budget.charge_bytes(size_of(&batch))?;
            // A few texts would keep their whole pages alive.
            batches.push(if batch.get_array_memory_size() > 4 * size_of(&batch) { detach(&batch)? } else { batch });
        }
        Ok(Part::held(batches, plan.schema())?)
    }

    pub(super) async fn hold_all(&mut self, Rows { kept, old, new }: Rows) -> Outcome<Rows> {
        Ok(Rows { kept: self.hold(kept).await?, old: self.hold(old).await?, new: self.hold(new).await? })
    }

    pub(super) async fn batches(&mut self, part: Option<Part>) -> Outcome<Vec<RecordBatch>> {
        Ok(self.hold(part).await?.map_or_else(Vec::new, |part| part.batches().to_vec()))
    }

    /// A change without the rows that both left and came.
    pub(super) async fn net(&mut self, change: Rows) -> Outcome<Rows> {
        if change.old.is_none() || change.new.is_none() {
            return Ok(change);
        }
        let held = self.hold_all(Rows { kept: None, ..change }).await?;
        let (Some(old), Some(new)) = (&held.old, &held.new) else { return Ok(held) };
        let (mut left, like) = (Multiset::new(old.batches().to_vec())?, new.plan.schema());
        let came: Vec<_> = new.batches().iter().map(|batch| left.unmatched(batch)).try_collect()?;
        Ok(Rows::change(Part::held(left.rest()?, like)?, Part::held(came, like)?))
    }

    /// Some expressions' values in all the parts' rows, as one array for each. `None` if there are no rows.
    pub(super) async fn values(&mut self, parts: &[&Option<Part>], exprs: &[Expr]) -> Outcome<Option<Vec<ArrayRef>>> {
        let (mut found, mut lazy) = (Vec::new(), Vec::new());
        for part in parts.iter().copied().flatten() {
            if part.batches.is_none() {
                lazy.push(Some(part.then(|plan| numbered(plan, exprs.iter().cloned()))?));
                continue;
            }
            let formulas: Vec<_> =
                exprs.iter().map(|expr| Formula::new(&self.session.state, expr, part.plan.schema())).try_collect()?;
            for batch in part.batches() {
                found.push(formulas.iter().map(|formula| formula.evaluate(batch)).collect::<Result<Vec<_>>>()?);
            }
        }
        if let Some(first) = lazy.iter().flatten().next() {
            let all = Part::all(&lazy, first.plan.schema())?;
            let narrow = then(&all, |plan| Ok(drop_unused_columns(plan, &self.session.state)?))?;
            found.extend(self.batches(narrow).await?.iter().map(|batch| batch.columns().to_vec()));
        }
        let whole = |at: usize| concat(&found.iter().map(|arrays| arrays[at].as_ref()).collect_vec());
        Ok((!found.is_empty()).then(|| (0..exprs.len()).map(whole).try_collect()).transpose()?)
    }
}
