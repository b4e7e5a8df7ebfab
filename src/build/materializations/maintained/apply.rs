//! Stages a maintained table's patch, and those of its states.

use std::sync::Arc;

use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SortExpr, ident};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::rebuild::{unless_lost, write_state};
use crate::Result;
use crate::build::materializations::Replacement;
use crate::changes::{Outcome, Patch, Refusal, StatePatch, all_of, raised};
use crate::commit::{Batch, TableWrite};
use crate::engine::Session;
use crate::engine::plans::{inline, under_projections};
use incx_storage::format::{Computed, DataFile, Operation, State};
use incx_storage::table::{Folder, hide};

pub struct Update {
    pub patch: Patch,
    pub states: Vec<StatePatch>,
    /// The order in which all the rows are written again, if they are.
    pub order: Option<Vec<SortExpr>>,
}

/// The order of a `table` that ends in `order by`, while it is so small that a query reads it in that order.
pub fn order(session: &Session, plan: &LogicalPlan, rows: u64, is_table: bool) -> Outcome<Option<Vec<SortExpr>>> {
    let tuning = &session.engine.resources.tuning;
    let Some((mut base, mut values)) =
        under_projections(plan).filter(|_| is_table && rows < tuning.row_group_rows as u64)
    else {
        return Ok(None);
    };
    if let LogicalPlan::Limit(limit) = base
        && let Some((below, inner)) = under_projections(&limit.input)
        && let Some(outer) = values.iter().map(|value| inline(value, base.schema(), &inner)).collect()
    {
        (base, values) = (below, outer);
    }
    let LogicalPlan::Sort(sort) = base else { return Ok(None) };
    let stored = values.into_iter().zip(plan.schema().fields().iter().map(|field| ident(field.name()))).collect_vec();
    match sort.expr.iter().map(|key| Some(key.with_expr(raised(&key.expr, &stored)?))).collect() {
        None if tuning.cost_choice => Err(Refusal::Other("it is in the order of values that it does not hold".into())),
        order => Ok(order),
    }
}

impl Update {
    pub fn changes_rows(&self) -> bool {
        !self.patch.is_empty()
    }

    pub async fn stage(self, rebuild: Replacement, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        let Self { patch, states, order } = self;
        let order = order.filter(|_| !patch.is_empty());
        let Patch { mut hidden, rows, mut streamed, unchanged } = patch;
        let (before, stored) = (write.state().live_rows(), write.stored(session).dataset);
        let (deleted, mut held) = (hidden.values().map(|rows| rows.len()).sum(), rows.added.clone());
        if let Some(order) = order {
            let added = MemTable::try_new(stored.schema.clone(), vec![std::mem::take(&mut held)])?;
            let added = LogicalPlanBuilder::scan("added", provider_as_source(Arc::new(added)), None)?.build()?;
            let kept = stored.without(&std::mem::take(&mut hidden)).await?.into_plan("kept")?;
            let all = all_of([kept.clone(), added].into_iter().chain(streamed).collect(), kept.schema())?;
            streamed = Some(LogicalPlanBuilder::from(all).sort(order)?.build()?);
            write.clear();
        }

        let (session, folder) = (&*session, write.transaction.folder().clone());
        let (batch, mut writer) =
            (Batch::new(&rebuild.plan, &rebuild.columns), write.writer(session, &rebuild.columns));
        let files = async {
            writer.write_all(stream::iter(held.into_iter().map(Ok))).await?;
            if let Some(plan) = &streamed {
                writer.write_all(batch.rows(session, plan).await?).await?;
            }
            writer.finish().await
        };
        let states = try_join_all(states.into_iter().map(|state| stage_state(session, &folder, state)).collect_vec());
        let (files, (), states) = futures::try_join!(files, write.transaction.hide(hidden), states)?;
        write.add(files);
        let inserted = write.state().live_rows() + deleted - before;
        (write.rows.inserted, write.rows.deleted, write.rows.unchanged) = (inserted, deleted, unchanged);
        let states = states.into_iter().flatten().collect();
        write.proofs.computed = rebuild.computed.map(|computed| Computed { states, ..computed });
        write.proofs.changes = streamed.is_none().then(|| Arc::new(rows));
        Ok(Operation::Maintain)
    }
}

/// Small and worn files are written again with the new rows, so a state needs no other compaction. `None` if it is lost.
async fn stage_state(session: &Session, folder: &Folder, own: StatePatch) -> Result<Option<State>> {
    let StatePatch { mut state, schema, stored, patch } = own;
    if patch.is_empty() {
        return Ok(Some(state));
    }
    let few_rows = session.engine.resources.tuning.own_file_rows() as u64;
    let moves = |file: &DataFile| {
        let left = file.live_rows() - patch.hidden.get(&file.path).map_or(0, |rows| rows.len());
        left < few_rows || 2 * left < file.rows
    };
    state.files.retain(|file| !moves(file));
    let staged = async {
        let moved = stored.keeping(|file| file.stored().is_some_and(moves)).without(&patch.hidden).await?;
        let moved = session.execute(&moved.into_plan("moved")?).await?.err_into();
        let rows = moved.chain(stream::iter(patch.rows.added.iter().cloned().map(Ok)));
        let (files, ()) = futures::try_join!(
            write_state(session, folder, &schema, rows),
            hide(folder, &mut state.files, patch.hidden.clone())
        )?;
        Ok(files)
    };
    let files = unless_lost(staged.await)?;
    Ok(files.map(|files| State {
        files: state.files.into_iter().chain(files.into_iter().map(Arc::new)).collect(),
        ..state
    }))
}
