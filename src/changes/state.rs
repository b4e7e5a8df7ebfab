//! The steps that keep their rows: which they are, how a rebuild copies those rows, and how a change passes them.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::input::{InputChange, Source};
use super::patch::Patch;
use super::plans::{columns, numbered, place_name, shaped};
use super::rows::{Era, Part};
use super::totals::Totals;
use super::tree::{Kind, Node};
use super::{Outcome, Propagation};
use crate::Result;
use crate::engine::Progress;
use crate::engine::optimizer::joins::estimate;
use crate::scan::Dataset;
use crate::write::Conform;
use incx_storage::format::{Definition, State, TableSchema, TableState};
use incx_storage::table::{Folder, Snapshot};

/// State that is not needed is kept if it has at most one row for so many that its step reads, and at most so many in all.
const INPUT_ROWS_EACH: u64 = 16;
const MOST_ROWS: u64 = 1 << 22;
/// Finding a window's winners again means reading its losers too, so many more of those are kept.
const MOST_WINNERS: u64 = 1 << 26;

/// A step whose rows a rebuild keeps, unless there are too many.
pub struct Tapped {
    pub step: usize,
    pub is_needed: bool,
    /// Whether computing the step again gives the same rows.
    pub is_stable: bool,
    /// Up to this many rows are always worth keeping, and up to `most_rows` may be.
    pub small_rows: u64,
    pub most_rows: usize,
    pub schema: TableSchema,
}

/// A state, and how it must change.
pub struct StatePatch {
    pub state: State,
    pub schema: TableSchema,
    pub stored: Dataset,
    pub patch: Patch,
}

impl Node {
    /// What the step stores, if it keeps state.
    fn stored_plan(&self) -> (LogicalPlan, Option<Totals>) {
        let totals = Totals::of(&self.plan).filter(|_| self.kind == Kind::Groups);
        (totals.as_ref().map_or_else(|| self.plan.clone(), |totals| totals.over(self.inputs[0].plan.clone())), totals)
    }

    /// The plan of a rebuild, in which `tap` is put on each step that may keep state, the lowest first. Such a step is
    /// one of the `needed`, or else may have `few_rows` whatever its input.
    pub fn tapped(
        &self,
        (needed, few_rows): (&[usize], u64),
        is_read_by_key: bool,
        tap: &mut dyn FnMut(Tapped, LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let is_looked_up = is_read_by_key || !matches!(self.kind, Kind::RowWise | Kind::Union);
        let inputs =
            self.inputs.iter().map(|input| input.tapped((needed, few_rows), is_looked_up, tap)).try_collect()?;
        let own = self.apply(Era::New, inputs)?;
        let is_needed = needed.contains(&self.number);
        let has_winners = is_read_by_key && self.has_winners();
        let small_rows = (self.rows / INPUT_ROWS_EACH).clamp(few_rows, MOST_ROWS.max(few_rows));
        let most_rows = if is_needed {
            u64::MAX
        } else if has_winners {
            MOST_WINNERS
        } else {
            small_rows
        };
        let totals = Totals::of(&own).filter(|_| self.kind == Kind::Groups);
        let helps =
            totals.is_some() || has_winners || self.is_unstable || (self.kind == Kind::Groups && is_read_by_key);
        let stored = totals.map_or_else(|| own.clone(), |totals| totals.over(own.inputs()[0].clone()));
        match schema_of(&stored) {
            Ok(schema) if is_needed || (helps && !self.has_more_groups_than(most_rows)) => {
                let is_stable = !self.any(&|node| node.is_unstable || !node.ties.is_empty());
                let tapped = Tapped {
                    step: self.number,
                    is_needed,
                    is_stable,
                    small_rows,
                    most_rows: most_rows as usize,
                    schema,
                };
                shaped(tap(tapped, numbered(stored.clone(), columns(&stored))?)?, self.plan.schema())
            }
            _ => Ok(own),
        }
    }

    /// Whether statistics suggest so.
    fn has_more_groups_than(&self, rows: u64) -> bool {
        let LogicalPlan::Aggregate(groups) = &self.plan else { return false };
        let input = estimate(&groups.input);
        let is_varied = |key: &Expr| {
            let domain = input.domain(key, groups.input.schema());
            domain.is_dense() && domain.values().min(input.rows) > 2.0 * rows as f64
        };
        groups.group_expr.iter().any(is_varied)
    }
}

fn schema_of(plan: &LogicalPlan) -> Result<TableSchema> {
    let fields = plan
        .schema()
        .fields()
        .iter()
        .enumerate()
        .map(|(at, own)| Field::new(place_name(at), own.data_type().clone(), true));
    TableSchema::for_rows(&Schema::new(fields.collect::<Fields>()))
}

impl Propagation<'_> {
    /// How a table that holds the tree's rows must change, and how its states must.
    pub async fn run(
        mut self,
        mut tree: Node,
        (folder, states): (&Folder, &[State]),
        stored: (&Dataset, &TableSchema),
    ) -> Outcome<(Patch, Vec<StatePatch>)> {
        let mut patches = Vec::new();
        self.settle(&mut tree, (folder, states), &mut patches).await?;
        let edit = self.change(&tree).await?.into();
        Ok((self.patch(&tree, edit, stored).await?, patches))
    }

    /// Patches each state, the lowest first, and puts a scan of it in its step's place.
    fn settle<'f>(
        &'f mut self,
        node: &'f mut Node,
        (folder, states): (&'f Folder, &'f [State]),
        patches: &'f mut Vec<StatePatch>,
    ) -> BoxFuture<'f, Outcome<()>> {
        async move {
            let before = patches.len();
            for input in &mut node.inputs {
                self.settle(input, (folder, states), patches).await?;
            }
            if patches.len() > before {
                node.plan = node.apply(Era::New, node.inputs.iter().map(|input| input.plan.clone()).collect())?;
                node.rows = node.inputs.iter().map(|input| input.rows).sum();
            }
            if let Some(state) = states.iter().find(|state| state.step == node.number) {
                let patch = self.patch_state(node, folder, state).await?;
                let scan = patch.stored.clone().into_plan("state")?;
                *node = Node::of(&shaped(scan, node.plan.schema())?, None)?;
                patches.push(patch);
            }
            Ok(())
        }
        .boxed()
    }

    async fn patch_state(&mut self, node: &Node, folder: &Folder, state: &State) -> Outcome<StatePatch> {
        let (plan, totals) = node.stored_plan();
        let (schema, name) = (schema_of(&plan)?, format!("state {}", state.step));
        let definition = Definition::Table { schema: schema.clone(), cluster_by: Vec::new() };
        let table = TableState { definition, files: state.files.clone(), ..TableState::default() };
        let table = Snapshot { folder: folder.clone(), state: Arc::new(table) };
        let stored =
            Dataset::of_table(name.clone(), &table, self.session.engine.resources.tuning.pruning, Progress::default());
        let reader = Node::of(&shaped(stored.clone().into_plan("state")?, plan.schema())?, None)?;
        let node = &Node { plan, ..node.clone() };
        let edit = match (&totals, &node.plan) {
            _ if node.earlier.is_some() => self.change(node).await?.into(),
            (Some(totals), _) => self.merge_totals(node, totals, &reader).await?,
            (_, LogicalPlan::Sort(sort)) if node.kind == Kind::Top => {
                self.merge_first_rows(node, sort, &reader).await?
            }
            _ => self.change(node).await?.into(),
        };
        let mut patch = self.patch(node, edit, (&stored, &schema)).await?;
        let conform = Conform::placing(&(0..schema.columns.len()).collect_vec(), 0, &schema);
        for batch in self.batches(patch.streamed.take().map(Part::lazy)).await? {
            patch.rows.added.push(conform.apply(&batch)?);
        }
        if !patch.is_empty() {
            let changed = [&patch.rows.removed, &patch.rows.added].map(|rows| Source::Held(rows.clone()));
            self.inputs.0.insert(name, InputChange::new(stored.without(&patch.hidden).await?, changed));
        }
        Ok(StatePatch { state: state.clone(), schema, stored, patch })
    }
}
