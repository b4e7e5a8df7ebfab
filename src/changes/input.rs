//! What has happened to a query's inputs since its last build, and reading them by key.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use futures::TryStreamExt;
use itertools::Itertools;

use super::keys::KeyValues;
use super::lookup::Ask;
use super::rows::{Era, Part, Rows, count};
use super::tree::Node;
use super::{Outcome, Propagation, Refusal};
use crate::Result;
use crate::engine::Session;
use crate::engine::plans::scans;
use crate::scan::{Among, Dataset, Formula, Pruner};
use incx_storage::format::{Bound, ColumnStats, Input, Inputs};

/// How many places in an input are sampled, and how many rows at each, to see how many a lookup would find.
const SAMPLES: u64 = 6;
const SAMPLE_ROWS: u64 = 4096;

/// The changed inputs, by their datasets' names.
#[derive(Default)]
pub struct InputChanges(pub BTreeMap<String, InputChange>);

pub struct InputChange {
    /// The rows that are in the same place as they were.
    pub(super) kept: Dataset,
    /// The other rows, then and now.
    pub(super) beside: [Source; 2],
    /// The rows that left and came. Compaction is no change.
    pub(super) changed: [Source; 2],
    /// For each source file whose rows can no longer be read, what is known of each column.
    pub(super) lost: Vec<Vec<ColumnStats>>,
    /// Whether the rows that left and came are compared however many they are, since few should differ.
    pub is_compared: bool,
}

/// Rows with all of an input's columns.
#[derive(Clone)]
pub(super) enum Source {
    Files(Dataset),
    Held(Vec<RecordBatch>),
}

impl InputChanges {
    pub async fn since(session: &Session, plan: &LogicalPlan, recorded: &Inputs) -> Outcome<Self> {
        let (scans, mut changes) = (scans(plan), Self::default());
        for now in scans.iter().filter_map(|scan| Dataset::behind(&scan.source)).unique_by(|input| &input.name) {
            let unread = || Refusal::Other(format!("it did not read {} before", now.name));
            let then = recorded.0.get(&now.name).ok_or_else(unread)?;
            if then != &*now.state {
                let gone = || Refusal::Other(format!("the history of {} is gone, or its columns changed", now.name));
                changes.0.insert(now.name.clone(), InputChange::since(session, now, then).await?.ok_or_else(gone)?);
            }
        }
        Ok(changes)
    }

    pub(super) fn of(&self, scan: &TableScan) -> Option<&InputChange> {
        self.0.get(&Dataset::behind(&scan.source)?.name)
    }
}

impl InputChange {
    pub(super) fn new(kept: Dataset, changed: [Source; 2]) -> Self {
        Self { kept, beside: changed.clone(), changed, lost: Vec::new(), is_compared: false }
    }

    /// `None` if the earlier state cannot be read.
    async fn since(session: &Session, now: &Dataset, then: &Input) -> Result<Option<Self>> {
        if let Input::External { .. } = &*now.state {
            let Some(changes) = now.external_changes(then).await? else { return Ok(None) };
            let [changed, beside] = [&changes.rows, &changes.places]
                .map(|parts| parts.each_ref().map(|parts| Source::Files(now.of_changed(parts))));
            return Ok(Some(Self { beside, ..Self::new(now.without(&changes.new_places).await?, changed) }));
        }
        let [kept, new] = [true, false].map(|was_there| now.keeping(|file| now.had(then, file) == was_there));
        let Input::Table { id, version } = then else {
            let source = session.catalog.sources().find(|source| source.dataset.name == now.name);
            let lost = source.map(|source| source.lost(then)).unwrap_or_default();
            return Ok(Some(Self { lost, ..Self::new(kept, [Source::Held(Vec::new()), Source::Files(new)]) }));
        };
        if let Some(rows) = session.engine.recent.between(then, &now.state)
            && count(&rows.added) == new.live_rows()
        {
            return Ok(Some(Self::new(kept, [&rows.removed, &rows.added].map(|rows| Source::Held(rows.clone())))));
        }
        let Some(table) = session.catalog.pinned(&now.name).filter(|table| table.state.id == *id) else {
            return Ok(None);
        };
        let Some(changes) = table.changes_since(*version).await? else { return Ok(None) };
        let new_places: HashMap<_, _> =
            changes.places.added.iter().map(|part| (part.file.path.clone(), part.positions.clone())).collect();
        let [changed, beside] = [changes.rows, changes.places]
            .map(|parts| [parts.removed, parts.added].map(|parts| Source::Files(now.of_parts(table, parts))));
        Ok(Some(Self { beside, ..Self::new(now.without(&new_places).await?, changed) }))
    }

    pub fn removed_rows(&self) -> u64 {
        self.changed[0].rows()
    }

    pub fn added_rows(&self) -> u64 {
        self.changed[1].rows()
    }

    /// The changed share of the input's rows.
    pub fn share(&self) -> f64 {
        let (rows, files) = (self.kept.live_rows() + self.beside[1].rows(), self.kept.files.len() + self.lost.len());
        self.added_rows().max(self.removed_rows()) as f64 / rows.max(1) as f64
            + self.lost.len() as f64 / files.max(1) as f64
    }
}

impl Source {
    fn rows(&self) -> u64 {
        match self {
            Self::Files(files) => files.live_rows(),
            Self::Held(batches) => count(batches),
        }
    }
}

/// The node's scan, which prunes by its filters only if they are as they were.
fn scan_of(node: &Node) -> Outcome<TableScan> {
    let LogicalPlan::TableScan(scan) = &node.plan else { return Err(crate::Error::internal("a scan is none").into()) };
    let filters = if node.earlier.is_some() { Vec::new() } else { scan.filters.clone() };
    Ok(TableScan { filters, fetch: None, ..scan.clone() })
}

impl Propagation<'_> {
    pub(super) async fn scan_change(&mut self, node: &Node) -> Outcome<Rows> {
        let scan = scan_of(node)?;
        let Some(input) = self.inputs.of(&scan) else { return Ok(Rows::default()) };
        let [old, new] = [0, 1].map(|at| self.read(&scan, &input.changed[at]));
        let (old, new) = (old?, new?);
        if !input.is_compared {
            return Ok(Rows::change(old, new));
        }
        let [old, new] = [old, new].map(|part| part.map(|part| part.paid()));
        let held = Rows::change(self.hold_up_to(old, u64::MAX).await?, self.hold_up_to(new, u64::MAX).await?);
        let net = self.net(held).await?;
        self.budget.charge(net.parts().into_iter().flatten().map(|part| count(part.batches())).sum())?;
        Ok(net)
    }

    /// At least the rows that have the keys. Without `ask`, the new rows are given as a plan that is not charged for.
    pub(super) async fn scan_rows(&mut self, node: &Node, keys: &KeyValues, ask: Option<Ask>) -> Outcome<Rows> {
        let mut scan = scan_of(node)?;
        scan.filters.extend(keys.scan_filters()?);
        let sources = match self.inputs.of(&scan) {
            Some(input) => [Source::Files(input.kept.clone()), input.beside[0].clone(), input.beside[1].clone()],
            None => {
                let whole = Dataset::behind(&scan.source).cloned().map_or(Source::Held(Vec::new()), Source::Files);
                [whole, Source::Held(Vec::new()), Source::Held(Vec::new())]
            }
        };
        let era = ask.map_or(Some(Era::New), |ask| ask.era);
        let is_asked = [true, era != Some(Era::New), era != Some(Era::Old)];
        let mut parts = [None, None, None];
        for (part, (source, _)) in parts.iter_mut().zip(sources.iter().zip(is_asked)).filter(|(_, (_, is))| *is) {
            *part = self.read(&scan, source)?;
            if let (Some(part), Some(_), Source::Files(_)) = (&part, ask, source) {
                let found = self.expected_rows(part, keys).await?;
                self.budget.charge(found)?;
            }
            *part = part.take().map(Part::paid);
        }
        let [kept, old, new] = parts;
        let rows = Rows { kept, old, new };
        Ok(if era.is_some() { Rows::of(Part::all(rows.parts(), &scan.projected_schema)?) } else { rows })
    }

    /// `None` if the scan's filters rule out every file.
    fn read(&self, scan: &TableScan, source: &Source) -> Result<Option<Part>> {
        let files = match source {
            Source::Held(batches) => {
                let picked =
                    |batch: &RecordBatch| scan.projection.as_ref().map_or(Ok(batch.clone()), |own| batch.project(own));
                return Part::held(batches.iter().map(picked).collect::<Result<Vec<_>, _>>()?, &scan.projected_schema);
            }
            Source::Files(files) => files,
        };
        let columns = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &files.schema)?;
        let files = files.pruned(&Pruner::new(&self.session.state, &scan.filters, &columns));
        let rows = files.live_rows();
        let plan = LogicalPlan::TableScan(TableScan { source: files.into_source(), ..scan.clone() });
        Ok((rows > 0).then(|| Part::lazy(plan).owing(rows)))
    }

    /// About how many rows of a scan have the keys: by the bounds of whole numbers, or else by a sample.
    async fn expected_rows(&self, part: &Part, keys: &KeyValues) -> Result<u64> {
        let (rows, limit) = (part.unpaid, self.budget.step_rows);
        let LogicalPlan::TableScan(scan) = &part.plan else { return Ok(rows) };
        let Some(files) = Dataset::behind(&scan.source).filter(|_| !keys.is_everything()) else { return Ok(rows) };
        let by_bounds = scan.filters.iter().filter_map(Among::of).filter_map(|(set, key)| {
            let at = files.schema.index_of(&key.first()?.try_as_col()?.name).ok()?;
            let ends = files.files.iter().map(|file| match (&file.stats[at].min, &file.stats[at].max) {
                (Some(Bound::Int(low)), Some(Bound::Int(high))) => Some((*low as f64, *high as f64)),
                _ => None,
            });
            let (low, high) = ends.reduce(|a, b| a.zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))))??;
            // Numbers that are far apart may still be few.
            (high - low < 2.0 * rows as f64).then(|| (rows as f64 * set.count() as f64 / (high - low + 1.0)) as u64)
        });
        match by_bounds.min().map(|found| found.min(rows)) {
            Some(found) if found <= limit / 3 => Ok(found),
            _ if rows <= limit / 3 => Ok(rows.min(keys.count() as u64)),
            // A key's expression may fail on a row that a later step would drop.
            _ => Ok(self
                .sample(files, &keys.test(), &scan.table_name)
                .await
                .map_or(rows / 16, |share| (rows as f64 * share) as u64)),
        }
    }

    /// The share of some rows, spread through the files, that pass a test.
    async fn sample(&self, files: &Dataset, test: &Expr, name: &datafusion::common::TableReference) -> Result<f64> {
        let test = Formula::new(
            &self.session.state,
            test,
            &DFSchema::try_from_qualified_schema(name.clone(), &files.schema)?,
        )?;
        let (total, schema) = (files.files.iter().map(|file| file.rows).sum::<u64>(), test.inputs.clone());
        let (mut seen, mut passed, mut start) = (0, 0, 0);
        let mut places = (0..SAMPLES).map(|at| total * (2 * at + 1) / (2 * SAMPLES)).peekable();
        for file in &files.files {
            let own = places.peeking_take_while(|place| *place < start + file.rows).map(|place| place - start);
            let own: roaring::RoaringBitmap =
                own.flat_map(|first| first as u32..(first + SAMPLE_ROWS).min(file.rows) as u32).collect();
            start += file.rows;
            if own.is_empty() {
                continue;
            }
            let mut batches = file.open(false).await?.read(schema.clone(), &own)?;
            while let Some(batch) = batches.try_next().await? {
                let passes = test.physical.evaluate(&batch)?.into_array(batch.num_rows())?;
                seen += batch.num_rows();
                passed += arrow::array::AsArray::as_boolean(&passes).true_count();
            }
        }
        Ok(passed as f64 / seen.max(1) as f64)
    }
}
