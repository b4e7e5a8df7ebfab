//! `materialized_view`: a table that is brought up to date from its inputs' changes, and always equals its query.
//!
//! Whenever that cannot be done, or would cost more, the table is rebuilt, and the build says why.

mod inputs;
mod patch;

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlan;

pub(crate) use self::inputs::compare;
use self::patch::Patch;
use super::replace;
use crate::analysis::Identified;
use crate::analysis::changes::{InputChange, InputChanges, Totals};
use crate::build::Action;
use crate::build::model::inputs::{identity, is_current};
use crate::commit::write::Job;
use crate::engine::runtime::with_room;
use crate::engine::{FormulaBinder, Session};
use crate::scan::{Dataset, Digest};
use crate::{ErrorKind, Result};
use incx_dbt::project::Layout;
use incx_storage::format::{Computed, Operation, Query, RelationName, TableSchema};
use incx_storage::table::{MAX_ATTEMPTS, outraced};

/// The schema of the tables that hold models' totals, in each model's database.
const TOTALS_SCHEMA: &str = "_incx_totals";

/// Why a model must be rebuilt.
type Reason = String;

pub(crate) fn totals_table(model: &RelationName) -> RelationName {
    RelationName::new(&model.database, TOTALS_SCHEMA, format!("{}.{}", model.schema, model.name)).folded()
}

pub async fn stage(job: &mut Job, query: &Query, layout: &Layout, full_refresh: bool) -> Result<Operation> {
    let Identified { plan: resolved, identity: source, varies } = job.session.identify(query).await?;
    let obstacle = varies.or(job.reads_itself().then_some("the query reads its own table"));
    let query = identity(job, &source);
    if obstacle.is_none() && !full_refresh && is_current(job, &query) {
        return Ok(job.keep());
    }
    let folded = job.session.fold(resolved).await?;
    let mut refusal = obstacle.or(full_refresh.then_some("a full refresh was asked for")).map(Reason::from);
    let plan = match Totals::of(&folded).filter(|_| obstacle.is_none()) {
        Some(totals) => {
            let (table, rebuilt) = keep_totals(job, &source, &totals, refusal.clone()).await?;
            refusal = refusal.or(rebuilt);
            // A dry run has made no table of totals.
            if table.schema.fields().is_empty() {
                let first = job.existing.is_none().then(|| "this is its first build".into());
                job.reason = refusal.or(first).or_else(|| Some("it has no table of totals".into()));
                return Ok(Operation::Replace);
            }
            totals.read_by(folded, table)?
        }
        None => folded,
    };
    let plan = job.session.optimize_afresh(&plan)?;
    let operation = refresh(job, &source, &plan, layout, None, refusal).await?;
    job.computed = job.computed.take().filter(|_| obstacle.is_none()).map(|computed| Computed { query, ..computed });
    Ok(operation)
}

/// Whether a model with this query would be maintained, whichever of its inputs gained rows. It reads no rows but
/// those of subqueries.
pub(crate) async fn is_maintainable(session: &mut Session, query: &Query, model: &RelationName) -> Result<bool> {
    let (resolved, this) = (session.identify(query).await?, model.folded().quoted());
    let inputs: Vec<_> = session.catalog.datasets().cloned().collect();
    if resolved.varies.is_some() || inputs.is_empty() || inputs.iter().any(|input| input.name == this) {
        return Ok(false);
    }
    let folded = session.fold(resolved.plan).await?;
    let plan = session.optimize_afresh(&folded)?;
    let grown = |input: Dataset| {
        let added = Some(provider_as_source(Arc::new(input.clone())));
        (input.name.clone(), InputChange { before: input, added, removed: None, lost: Vec::new() })
    };
    let inputs = InputChanges(inputs.into_iter().map(grown).collect());
    Ok(Totals::of(&folded).is_some()
        || inputs.exact(&plan)?.is_some()
        || matches!(inputs.touched(&plan), Ok(Some((keys, _))) if !keys.is_empty()))
}

/// Brings the totals up to date, in a commit of their own, with the inputs that the model has pinned. The model
/// reads them like any input, so it is right even if it then fails to commit.
async fn keep_totals(
    job: &mut Job,
    source: &Digest,
    totals: &Totals,
    refusal: Option<Reason>,
) -> Result<(Dataset, Option<Reason>)> {
    let (name, plan) = (totals_table(job.name()), job.session.optimize_afresh(&totals.over(totals.input())?)?);
    for _ in 0..MAX_ATTEMPTS {
        let mut own = Job::start(&job.session.engine, &job.session.scope, &name, "totals", Default::default()).await?;
        let existed = own.existing.is_some();
        std::mem::swap(&mut own.session, &mut job.session);
        own.session.catalog.pin(&own.transaction.snapshot());
        own.rehearsal = job.rehearsal.take();
        let staged = refresh(&mut own, source, &plan, &Layout::default(), Some(totals), refusal.clone()).await;
        if own.rehearsal.is_some() {
            std::mem::swap(&mut own.session, &mut job.session);
            let table = Dataset::of_table(name.quoted(), &own.transaction.snapshot(), true, Default::default());
            job.rehearsal = own.rehearsal;
            return staged.map(|_| (table, own.reason.filter(|_| existed)));
        }
        let built = own.commit(staged).await;
        std::mem::swap(&mut own.session, &mut job.session);
        if let Some(built) = built? {
            return Ok((
                job.session.catalog.table(&name, &own.transaction.snapshot()),
                built.reason.filter(|_| existed),
            ));
        }
    }
    Err(outraced(&name))
}

/// Stages whatever makes the job's table equal to an optimised plan, which is from the query with the identity `source`.
async fn refresh(
    job: &mut Job,
    source: &Digest,
    plan: &LogicalPlan,
    layout: &Layout,
    totals: Option<&Totals>,
    refusal: Option<Reason>,
) -> Result<Operation> {
    let shape = identity(job, &with_room(|| source.clone().and_plan(plan)));
    let outcome = match refusal {
        Some(reason) => Err(reason),
        None => match maintain(job, plan, &shape, layout, totals).await {
            Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Damaged | ErrorKind::Cancelled) => {
                return Err(error);
            }
            // Old rows may be set beside new ones that they never met, so only the query itself can show a fault.
            Err(error) => Err(format!("applying the changes failed: {}", error.message())),
            Ok(outcome) => outcome,
        },
    };
    let operation = match outcome {
        Ok(()) => {
            job.action = Some(Action::Maintained);
            Operation::Maintain
        }
        Err(reason) => {
            (job.action, job.reason) = (Some(Action::Rebuilt), Some(reason));
            replace::stage_plan(job, plan, layout, None).await?
        }
    };
    job.computed = Some(Computed { query: String::new(), shape: Some(shape) });
    Ok(operation)
}

/// Stages nothing unless it succeeds.
async fn maintain(
    job: &mut Job,
    plan: &LogicalPlan,
    shape: &str,
    layout: &Layout,
    totals: Option<&Totals>,
) -> Result<Result<(), Reason>> {
    let schema = TableSchema::for_rows(plan.schema().as_arrow())?;
    let changes = match basis(job, shape).and(Ok(job.existing.clone())) {
        Ok(Some(table)) if table.state.schema() == Some(&schema) => {
            inputs::changes(job, plan, &table.state.inputs).await?
        }
        other => Err(other.err().unwrap_or_else(|| "its columns changed".into())),
    };
    let Ok(changes) = changes else { return Ok(changes.map(drop)) };
    let clustering = FormulaBinder::new(&mut job.session, &schema)?.clustering(&layout.cluster_by).await?;
    Patch::new(job, plan, &schema, &clustering, &changes).stage(totals).await
}

/// Whether the stored rows are those of the same plan, on the recorded inputs.
fn basis(job: &Job, shape: &str) -> Result<(), Reason> {
    let Some(table) = job.existing.as_ref().filter(|table| table.state.schema().is_some()) else {
        return Err("this is its first build".into());
    };
    match &table.state.origin.computed {
        Some(Computed { shape: Some(stored), .. }) if stored == shape => Ok(()),
        Some(_) => Err("its SQL or config changed, or incx or the value of a subquery did".into()),
        None => Err("its table was last written some other way".into()),
    }
}
