//! Makes one table equal to one query: by a patch where there is one, and otherwise by writing all its rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::patch::Patch;
use super::{Reason, inputs};
use crate::analysis::changes::Totals;
use crate::build::materializations::{Reads, Replacement};
use crate::build::model::inputs::identity;
use crate::build::model::{FIRST_BUILD, WRITTEN_OTHERWISE};
use crate::commit::{Batch, TableWrite};
use crate::engine::Session;
use crate::engine::runtime::with_room;
use crate::scan::Digest;
use crate::{ErrorKind, Result};
use incx_dbt::project::Layout;
use incx_storage::format::Computed;

/// What a table is to hold, apart from the plan.
#[derive(Clone)]
pub struct Target<'a> {
    /// The identity of the query that the plan is from.
    pub source: Digest,
    pub fingerprint: String,
    /// What the table records of its query, if the same inputs would give the same rows again.
    pub identity: Option<String>,
    pub layout: &'a Layout,
    /// Why the table must be rebuilt whatever has changed.
    pub refusal: Option<Reason>,
}

impl Target<'_> {
    /// A hash of an optimised plan, with the values of its subqueries.
    pub fn shape(&self, plan: &LogicalPlan) -> String {
        identity(&with_room(|| self.source.clone().and_plan(plan)), &self.fingerprint)
    }
}

pub struct Refresh {
    patch: Result<Patch, Reason>,
    /// What is done if there is no patch, or if it proves too large.
    rebuild: Replacement,
}

impl Refresh {
    /// With `totals`, the table holds those totals.
    pub async fn decide(
        session: &mut Session,
        write: &TableWrite,
        plan: &LogicalPlan,
        target: Target<'_>,
        totals: Option<&Arc<Totals>>,
    ) -> Result<Self> {
        let plan = session.optimize_afresh(plan)?;
        let shape = target.shape(&plan);
        let mut rebuild = Replacement::decide(session, plan, target.layout, None).await?;
        let patch = match target.refusal.map_or_else(|| stored_shape(write, Some(&shape)), Err) {
            Err(reason) => Err(reason),
            Ok(()) if write.state().schema() != Some(&rebuild.columns.schema) => Err("its columns changed".into()),
            Ok(()) => or_rebuild(patch(session, write, &rebuild, totals).await)?,
        };
        rebuild.computed = target.identity.map(|query| Computed { query, shape: Some(shape) });
        Ok(Self { patch, rebuild })
    }

    pub fn rebuilds(&self) -> Option<&Reason> {
        self.patch.as_ref().err()
    }

    pub fn changes_nothing(&self) -> bool {
        self.patch.as_ref().is_ok_and(|patch| patch.reads().plans.is_empty())
    }

    pub fn reads(&self) -> Reads {
        self.patch.as_ref().map_or_else(|_| Reads::of([&self.rebuild.plan]), Patch::reads)
    }

    /// Gives the reason if the table was rebuilt.
    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<Option<Reason>> {
        let Self { patch, rebuild } = self;
        let patched = match patch {
            Ok(patch) => or_rebuild(patch.stage(session, write, Batch::new(&rebuild.plan, &rebuild.columns)).await)?,
            Err(reason) => Err(reason),
        };
        match patched {
            Ok(()) => write.proofs.computed = rebuild.computed,
            Err(_) => drop(rebuild.stage(session, write).await?),
        }
        Ok(patched.err())
    }
}

async fn patch(
    session: &mut Session,
    write: &TableWrite,
    Replacement { plan, .. }: &Replacement,
    totals: Option<&Arc<Totals>>,
) -> Result<Result<Patch, Reason>> {
    match inputs::changes(session, plan, &write.state().inputs).await? {
        Ok(changes) => Patch::decide(session, write.state(), plan, changes, totals).await,
        Err(reason) => Ok(Err(reason)),
    }
}

/// Old rows may be set beside new ones that they never met, so only the query itself can show a fault in its rows.
fn or_rebuild<T>(patched: Result<Result<T, Reason>>) -> Result<Result<T, Reason>> {
    patched.or_else(|error| match error.kind() {
        ErrorKind::Storage | ErrorKind::Damaged | ErrorKind::Cancelled => Err(error),
        _ => Ok(Err(format!("applying the changes failed: {}", error.message()))),
    })
}

/// Whether the stored rows are those of a plan of this shape, on the recorded inputs.
pub fn stored_shape(write: &TableWrite, shape: Option<&str>) -> Result<(), Reason> {
    match &write.state().origin.computed {
        _ if write.table().is_none_or(|table| table.state.schema().is_none()) => Err(FIRST_BUILD.into()),
        Some(Computed { shape: Some(stored), .. }) if Some(stored.as_str()) == shape => Ok(()),
        Some(_) => Err("its SQL or config changed, or incx or the value of a subquery did".into()),
        None => Err(WRITTEN_OTHERWISE.into()),
    }
}
