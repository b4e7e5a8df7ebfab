//! The stored rows that a change hides, and the rows that it adds. A row that stays the same is neither.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::keys::KeyValues;
use super::lookup::Ask;
use super::plans::{columns, converted, filtered};
use super::rows::{Part, Rows, count};
use super::rules::Change;
use super::tree::Node;
use super::{Outcome, Propagation, Refusal};
use crate::Result;
use crate::engine::ChangedRows;
use crate::engine::plans::inline;
use crate::scan::{Dataset, KeySet, Keys};
use crate::write::{Conform, Multiset, whole_rows};
use incx_storage::format::TableSchema;

/// Removed rows are looked up by this many of their columns.
const TELLING_COLUMNS: usize = 3;

/// Its rows have the stored types.
#[derive(Default)]
pub struct Patch {
    /// Positions, by their file's path.
    pub hidden: HashMap<String, RoaringBitmap>,
    pub rows: ChangedRows,
    /// Further new rows, which are not held since nothing is to be compared with them.
    pub streamed: Option<LogicalPlan>,
    /// Rows that were computed again, and found as they were.
    pub unchanged: u64,
}

/// The rows with the stale keys are computed again. The exact change holds for all others.
#[derive(Default)]
pub(super) struct Edit {
    pub exact: Rows,
    pub stale: Option<KeyValues>,
}

impl From<Change> for Edit {
    fn from(change: Change) -> Self {
        match change {
            Change::Exact(exact) => Self { exact, stale: None },
            Change::Touched(keys) => Self { exact: Rows::default(), stale: Some(keys) },
        }
    }
}

impl Patch {
    pub fn is_empty(&self) -> bool {
        self.hidden.is_empty() && self.rows.added.is_empty() && self.streamed.is_none()
    }

    fn hide(&mut self, stored: &Dataset, places: impl IntoIterator<Item = i64>) {
        let by_file = places.into_iter().map(Dataset::split_place).into_group_map();
        for (file, mut positions) in by_file {
            positions.sort_unstable();
            self.hidden.entry(stored.files[file].path()).or_default().extend(positions);
        }
    }
}

/// The last column of rows that were read with their places.
fn places(batch: &RecordBatch) -> &[i64] {
    batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values()
}

/// A scan of some stored columns, and then of each row's place.
fn with_places(stored: &Dataset, columns: &[usize]) -> Outcome<Node> {
    let projection = [columns, &[stored.schema.fields().len()]].concat();
    Node::of(&LogicalPlanBuilder::scan("stored", stored.with_places().into_source(), Some(projection))?.build()?, None)
}

impl Propagation<'_> {
    /// The new rows that have stale keys, or may have come from a lost file.
    pub(super) async fn fresh(
        &mut self,
        node: &Node,
        stale: &Option<KeyValues>,
        lost: &Option<Expr>,
    ) -> Outcome<Option<Part>> {
        let mut parts = Vec::new();
        if let Some(keys) = stale {
            parts.push(outside(&self.lookup(node, keys, Ask::FRESH).await?, lost)?.kept);
        }
        if let Some(lost) = lost {
            let rows = self.current(node).await?;
            parts.push(
                self.passing(&rows, lost.clone())?
                    .map(|rows| rows.owing(if lost.any_column_refs() { 0 } else { node.rows })),
            );
        }
        self.hold(Part::all(&parts, node.plan.schema())?).await
    }

    /// Turns an edit of a step's rows into one of the files that hold them.
    pub(super) async fn patch(&mut self, node: &Node, edit: Edit, stored: (&Dataset, &TableSchema)) -> Outcome<Patch> {
        let (Edit { exact, stale }, (stored, schema)) = (edit, stored);
        let (lost, all) = (self.inputs.confined(&node.plan), (0..schema.columns.len()).collect_vec());
        let conform = Conform::placing(&all, 0, schema);
        let conformed =
            |batches: &[RecordBatch]| batches.iter().map(|batch| conform.apply(batch)).collect::<Result<Vec<_>>>();
        let mut patch = Patch::default();

        let fresh = self.fresh(node, &stale, &lost).await?;
        let mut fresh = Multiset::new(conformed(fresh.as_ref().map_or(&[], Part::batches))?)?;
        patch.unchanged = fresh.left;
        for batch in self.stale_rows(node, &stale, &lost, stored).await? {
            let left = filter_record_batch(&batch, &not(&fresh.strike(&batch.project(&all)?)?)?)?;
            patch.hide(stored, places(&left).iter().copied());
            patch.rows.removed.push(left.project(&all)?);
        }
        patch.unchanged -= fresh.left;
        patch.rows.added = fresh.rest()?;

        let is_stale = stale.iter().map(KeyValues::test).chain(lost).reduce(Expr::or);
        let exact = self.net(outside(&exact, &is_stale)?).await?;
        let removed = conformed(&self.batches(exact.old).await?)?;
        let places = self.locate(&removed, stored).await?;
        patch.hide(stored, places);
        patch.rows.removed.extend(removed);
        match exact.new {
            Some(new) if new.batches().is_empty() => patch.streamed = Some(new.plan),
            new => patch.rows.added.extend(conformed(new.as_ref().map_or(&[], Part::batches))?),
        }
        patch.rows.removed.retain(|batch| batch.num_rows() > 0);
        Ok(patch)
    }

    /// The stored rows that [`Self::fresh`] replaces, with their places.
    async fn stale_rows(
        &mut self,
        node: &Node,
        stale: &Option<KeyValues>,
        lost: &Option<Expr>,
        stored: &Dataset,
    ) -> Outcome<Vec<RecordBatch>> {
        if stale.is_none() && lost.is_none() {
            return Ok(Vec::new());
        }
        let scan = with_places(stored, &(0..stored.schema.fields().len()).collect_vec())?;
        let values = converted(&scan.plan, node.plan.schema());
        let over_stored = |expr: &Expr| inline(expr, node.plan.schema(), &values);
        let unknown = || crate::Error::internal("a stale row is known by a column that is not stored");
        let lost = lost.as_ref().map(|lost| over_stored(lost).ok_or_else(unknown)).transpose()?;
        let mut parts = Vec::new();
        if let Some(keys) = stale {
            let keys = Some(keys.moved(|_, part| over_stored(part))?).filter(|own| own.has_all_parts_of(keys));
            parts.push(outside(&self.lookup(&scan, &keys.ok_or_else(unknown)?, Ask::NEW).await?, &lost)?.kept);
        }
        if let Some(lost) = lost {
            parts.push(self.passing(&Some(Part::lazy(scan.plan.clone())), lost)?);
        }
        self.batches(Part::all(&parts, scan.plan.schema())?).await
    }

    /// The places of stored copies of these rows.
    ///
    /// Text and wide numbers are costly to read, so rows are first compared without them. Where as many stored rows then match as are
    /// removed, those must be the ones.
    async fn locate(&mut self, removed: &[RecordBatch], stored: &Dataset) -> Outcome<Vec<i64>> {
        let Some(sample) = removed.iter().max_by_key(|batch| batch.num_rows()) else { return Ok(Vec::new()) };
        let (telling, compared) = telling_columns(sample);
        let narrow: Vec<_> = removed.iter().map(|batch| batch.project(&compared)).try_collect()?;
        let scan = with_places(stored, &compared)?;
        let own = columns(&scan.plan);
        let parts =
            compared.iter().zip(&own).filter(|(at, _)| telling.contains(at)).map(|(_, own)| (own.clone(), own.clone()));
        let like =
            datafusion::logical_expr::Projection::try_new(own[..compared.len()].to_vec(), Arc::new(scan.plan.clone()))?
                .schema;
        let keys = self.keys(&[&Part::held(narrow.clone(), &like)?], &parts.collect_vec(), 0).await?;
        let candidates = self.lookup(&scan, &keys.unwrap_or_default(), Ask::NEW).await?.kept;

        let set = KeySet::new(whole_rows(&narrow)?);
        let (mut surplus, mut matches) = (vec![0_i64; set.leaders.len()], Vec::new());
        set.leaders.iter().for_each(|leader| surplus[*leader as usize] -= 1);
        for batch in self.batches(candidates).await? {
            set.find(&whole_rows(&[batch.project(&(0..compared.len()).collect_vec())?])?, &mut |row, leader| {
                surplus[leader as usize] += 1;
                matches.push((places(&batch)[row], leader));
            });
        }
        let (mut found, doubtful): (Vec<_>, Vec<_>) =
            matches.into_iter().partition_map(|(place, leader)| match surplus[leader as usize] {
                0 => itertools::Either::Left(place),
                _ => itertools::Either::Right(Dataset::split_place(place)),
            });
        let mut leaders = set.leaders.iter();
        let unsettled = removed.iter().map(|batch| {
            let is_unsettled = leaders.by_ref().take(batch.num_rows()).map(|leader| surplus[*leader as usize] != 0);
            filter_record_batch(batch, &BooleanArray::from(is_unsettled.collect_vec()))
        });
        let mut unsettled = Multiset::new(unsettled.try_collect()?)?;
        for (file, positions) in doubtful.into_iter().into_group_map() {
            let positions = RoaringBitmap::from_iter(positions);
            let mut batches = stored.files[file].open(false).await?.read(stored.schema.clone(), &positions)?;
            let mut positions = positions.into_iter();
            while let Some(batch) = batches.try_next().await? {
                let struck = unsettled.strike(&batch)?;
                let own = struck.values().iter().zip(positions.by_ref()).filter(|(is_struck, _)| *is_struck);
                found.extend(own.map(|(_, position)| (file as i64) << 32 | i64::from(position)));
            }
        }
        match found.len() as u64 == count(removed) {
            true => Ok(found),
            false => Err(Refusal::Other("its table lacks rows that its old inputs give".into())),
        }
    }
}

fn outside(rows: &Rows, test: &Option<Expr>) -> Result<Rows> {
    test.as_ref().map_or(Ok(rows.clone()), |test| rows.map(|rows| filtered(rows, test.clone().is_not_true())))
}

/// The columns that tell these rows apart best, and those by which they are compared at first.
fn telling_columns(rows: &RecordBatch) -> (Vec<usize>, Vec<usize>) {
    let variety = |values: &ArrayRef| {
        let sample = Keys::supports(values.data_type()).then(|| Keys::new(&[values.slice(0, values.len().min(4096))]));
        sample.and_then(Result::ok).map_or(0, |keys| KeySet::new(keys).distinct)
    };
    let is_light = |at: &usize| match rows.column(*at).data_type() {
        DataType::Decimal128(digits, _) => *digits <= 18,
        kind => kind.is_integer() || kind.is_temporal(),
    };
    let varieties = rows.columns().iter().map(variety).collect_vec();
    // A whole number is often a key that files are in the order of, so it counts for more.
    let merit = |at: &usize| varieties[*at] * if rows.column(*at).data_type().is_integer() { 8 } else { 1 };
    let by_merit =
        (0..rows.num_columns()).filter(|at| varieties[*at] > 0).sorted_by_key(|at| std::cmp::Reverse(merit(at)));
    let telling = by_merit
        .enumerate()
        .filter(|(rank, at)| *rank == 0 || is_light(at))
        .map(|(_, at)| at)
        .take(TELLING_COLUMNS)
        .collect_vec();
    let compared = (0..rows.num_columns()).filter(|at| is_light(at) || telling.contains(at)).collect();
    (telling, compared)
}
