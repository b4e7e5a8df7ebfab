//! `materialized_view`: a table that is brought up to date from its inputs' changes, and always equals its query.
//!
//! Whenever that cannot be done, or would cost more, the table is rebuilt, and the build says why.

mod apply;
mod inputs;
mod patch;
mod refresh;

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlan;

use self::inputs::history_is_gone;
use self::refresh::{Refresh, Target, stored_shape};
use super::Reads;
use crate::Result;
use crate::analysis::changes::{InputChange, InputChanges, Totals};
use crate::build::model::inputs::{identity, is_current, obstacle};
use crate::build::model::{FULL_REFRESH, Model};
use crate::commit::{Publish, TableWrite, finish};
use crate::engine::Session;
use crate::scan::Dataset;
use crate::statement::totals_table;
use incx_dbt::project::Layout;
use incx_storage::format::{Operation, Query, RelationName};

/// Why a model must be rebuilt.
type Reason = String;

/// In place of a model's fingerprint, in its table of totals.
const TOTALS_FINGERPRINT: &str = "totals";
static UNCLUSTERED: Layout = Layout { cluster_by: Vec::new() };

pub enum Maintenance<'a> {
    Direct(Box<Refresh>),
    ThroughTotals(Box<ThroughTotals<'a>>),
}

/// The totals are brought up to date first, in a commit of their own. The model then reads them like any input, so it
/// is right even if it fails to commit.
pub struct ThroughTotals<'a> {
    write: TableWrite,
    refresh: Refresh,
    totals: Arc<Totals>,
    /// The model's query, with its subqueries folded.
    plan: LogicalPlan,
    /// Its patch waits for the totals' changes, unless it has a refusal.
    model: Target<'a>,
}

impl<'a> Maintenance<'a> {
    /// `None` if the table is current.
    pub async fn decide(
        model: &Model<'_>,
        session: &mut Session,
        write: &TableWrite,
        query: &Query,
        layout: &'a Layout,
    ) -> Result<Option<Self>> {
        let (query, fingerprint) = (session.identify(query).await?, model.recorded_fingerprint());
        let (obstacle, identity) = (obstacle(&query, session, write), identity(&query.identity, &fingerprint));
        let refusal = obstacle.or(model.full_refresh.then_some(FULL_REFRESH)).map(Reason::from);
        if refusal.is_none() && is_current(session, write, &identity) {
            return Ok(None);
        }
        let identity = obstacle.is_none().then_some(identity);
        let mut target = Target { source: query.identity, fingerprint, identity, layout, refusal };
        let plan = session.fold(query.plan).await?;
        let Some(totals) = Totals::of(&plan).filter(|_| obstacle.is_none()).map(Arc::new) else {
            return Ok(Some(Self::Direct(Box::new(Refresh::decide(session, write, &plan, target, None).await?))));
        };

        let own = TableWrite::begin(session, &totals_table(write.name())).await?;
        let (fingerprint, identity) = (TOTALS_FINGERPRINT.to_owned(), Some(String::new()));
        let of_totals = Target { fingerprint, identity, layout: &UNCLUSTERED, ..target.clone() };
        let refresh = Refresh::decide(session, &own, &totals.over(totals.input())?, of_totals, Some(&totals)).await?;
        if target.refusal.is_none() {
            target.refusal = match (own.table(), refresh.rebuilds()) {
                (None, _) if write.state().inputs.0.contains_key(&own.this()) => Some(history_is_gone(&own.this())),
                (None, _) => stored_shape(write, None).err(),
                (Some(_), Some(reason)) => Some(reason.clone()),
                (Some(_), None) => {
                    let table = own.stored(session).dataset;
                    let plan = session.optimize_afresh(&totals.read_by(plan.clone(), table.clone())?)?;
                    let refusal = || refusal_after(&changed(table, true), &plan).filter(|_| !refresh.changes_nothing());
                    stored_shape(write, Some(&target.shape(&plan))).err().or_else(refusal)
                }
            };
        }
        Ok(Some(Self::ThroughTotals(Box::new(ThroughTotals { write: own, refresh, totals, plan, model: target }))))
    }

    /// Why all the table's rows are written, if they are.
    pub fn rebuilds(&self) -> Option<&Reason> {
        match self {
            Self::Direct(refresh) => refresh.rebuilds(),
            Self::ThroughTotals(through) => through.model.refusal.as_ref(),
        }
    }

    pub fn reads(&self) -> Reads {
        match self {
            Self::Direct(refresh) => refresh.reads(),
            Self::ThroughTotals(through) => through.refresh.reads(),
        }
    }

    /// Gives the reason if the table was rebuilt. Changes may prove too large only as they are computed.
    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Publish<Option<Reason>>> {
        let ThroughTotals { write: mut own, refresh, totals, plan, mut model } = match self {
            Self::Direct(refresh) => return refresh.stage(session, write).await.map(Publish::Done),
            Self::ThroughTotals(through) => *through,
        };
        let staged = refresh.stage(session, &mut own).await.map(|rebuilt| {
            let operation = if rebuilt.is_some() { Operation::Replace } else { Operation::Maintain };
            own.record(session, operation, TOTALS_FINGERPRINT);
            model.refusal = model.refusal.take().or(rebuilt);
        });
        if let Publish::LostRace(table) = finish(session, own, staged).await? {
            return Ok(Publish::LostRace(table));
        }
        let table = TableWrite::begin(session, &totals_table(write.name())).await?.stored(session).dataset;
        let refresh = Refresh::decide(session, write, &totals.read_by(plan, table)?, model, None).await?;
        refresh.stage(session, write).await.map(Publish::Done)
    }
}

/// Whether a model with this query would be maintained, whichever of its inputs gained rows. It reads no rows but
/// those of subqueries.
pub async fn is_maintainable(session: &mut Session, query: &Query, model: &RelationName) -> Result<bool> {
    let (resolved, this) = (session.identify(query).await?, model.folded().quoted());
    let inputs: Vec<_> = session.catalog.datasets().cloned().collect();
    if resolved.varies.is_some() || inputs.is_empty() || inputs.iter().any(|input| input.name == this) {
        return Ok(false);
    }
    let folded = session.fold(resolved.plan).await?;
    let plan = session.optimize_afresh(&folded)?;
    let inputs = InputChanges(inputs.into_iter().flat_map(|input| changed(input, false).0).collect());
    Ok(Totals::of(&folded).is_some()
        || inputs.exact(&plan)?.is_some()
        || matches!(inputs.touched(&plan), Ok(Some((keys, _))) if !keys.is_empty()))
}

/// A made-up change to an input, to learn what the change rules can do with a plan.
fn changed(input: Dataset, loses_rows: bool) -> InputChanges {
    let added = Some(provider_as_source(Arc::new(input.clone())));
    let removed = added.clone().filter(|_| loses_rows);
    InputChanges([(input.name.clone(), InputChange { before: input, added, removed, lost: Vec::new() })].into())
}

/// Why no change rule takes such changes through a plan, if none does.
fn refusal_after(changes: &InputChanges, plan: &LogicalPlan) -> Option<Reason> {
    let is_exact = matches!(changes.exact(plan), Ok(Some(_)));
    if is_exact { None } else { changes.touched(plan).err().map(|refusal| refusal.message().to_owned()) }
}
