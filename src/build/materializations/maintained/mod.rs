//! `table` and `materialized_view`: a table that equals its query, and is brought up to date from its inputs' changes.
//!
//! Whenever that cannot be done, or would cost more, the table is rebuilt, and the build says why. The changes are
//! computed as part of the decision, so a plan and its build agree.

mod apply;
mod cost;
mod rebuild;

use std::time::Instant;

use chrono::TimeDelta;
use datafusion::logical_expr::LogicalPlan;

use self::apply::Update;
use self::cost::Estimate;
pub(super) use self::cost::SMALL_ROWS;
use self::rebuild::Keeping;
pub(super) use self::rebuild::follow_inputs;
use super::{Reads, Replacement};
use crate::Result;
use crate::analysis::{Identified, reads_clock, under_projections};
use crate::build::model::inputs::{changed_inputs, identity, is_current, reads_itself};
use crate::build::model::{FIRST_BUILD, FULL_REFRESH, Model, WRITTEN_OTHERWISE};
use crate::changes::{DEPENDS_ON_ORDER, InputChanges, Node, Outcome, Propagation, Refusal};
use crate::commit::{Action, TableWrite};
use crate::engine::runtime::with_room;
use crate::engine::{Planned, Session};
use incx_dbt::project::Layout;
use incx_storage::format::{Computed, Operation, Query};

pub struct Maintenance {
    /// `None` if the table is rebuilt.
    update: Option<Update>,
    rebuild: Replacement,
    /// Set if a rebuild is to prepare for maintenance.
    keeping: Option<Keeping>,
    estimate: Estimate,
    is_table: bool,
}

/// A model's query, and what is known of it before its inputs' changes are.
struct Subject<'a> {
    model: &'a Model<'a>,
    query: Identified,
    identity: String,
    shape: String,
    /// Whether it is a `table`. A `materialized_view` asks to be maintained, so less stops that.
    is_table: bool,
}

impl Maintenance {
    /// Also gives the reason for the choice. `None` if the table is current.
    pub async fn decide(
        model: &Model<'_>,
        session: &mut Session,
        write: &TableWrite,
        (query, layout): (&Query, &Layout),
        is_table: bool,
    ) -> Result<Option<(Self, String)>> {
        let query = session.identify(query).await?;
        let identity = identity(&query.identity, &model.recorded_fingerprint());
        let may_skip = if is_table { model.may_skip() } else { !model.full_refresh };
        let is_current = may_skip && !reads_itself(session, write) && is_current(session, write, &identity);
        if is_current && query.varies.is_none() {
            return Ok(None);
        }
        let Planned { plan, watermarks } = session.prepare_afresh(query.plan.clone(), None).await?;
        let (shape, obstacle) = (shape(&query, &plan), obstacle(&query, &plan, reads_itself(session, write)));
        let recorded = write.state().origin.computed.as_ref();
        if is_current && obstacle.is_none() && recorded.is_some_and(|own| own.shape.as_ref() == Some(&shape)) {
            return Ok(None);
        }
        let subject = Subject { model, query, identity, shape, is_table };
        let mut rebuild = Replacement::decide(session, plan, layout, None).await?;
        let tree = match (obstacle, with_room(|| Node::of(&rebuild.plan, None))) {
            (Some(obstacle), _) => Err(obstacle.to_owned()),
            (_, Ok(tree)) => subject.hindrance(&tree, session).map_or(Ok(tree), Err),
            (_, Err(refusal)) => Err(refusal.reason()?),
        };
        let mut estimate = Estimate::new(session, write, is_table);
        let is_same_query = recorded.is_some_and(|own| own.query == subject.identity);
        let states = recorded.iter().filter(|_| is_same_query).flat_map(|own| &own.states);
        let mut needed: Vec<_> = states.filter(|state| state.is_needed).map(|state| state.step).collect();

        let changed = changed_inputs(session, write);
        let update = match (subject.must_rebuild(write, obstacle), &tree) {
            (Some(reason), _) => Err(reason.to_owned()),
            (_, Err(reason)) => Err(reason.clone()),
            _ if estimate.is_trifling => {
                Err(changed.iter().map(|names| format!("{names}, and ")).collect::<String>() + "its inputs are small")
            }
            (_, Ok(tree)) => match subject.update(session, write, (tree, &rebuild), &mut estimate).await {
                Ok(update) => Ok(update),
                Err(refusal) => {
                    needed.extend(if let Refusal::NeedsState(step, _) = refusal { Some(step) } else { None });
                    Err(refusal.reason()?)
                }
            },
        };
        if update.is_err() && write.state().origin.fingerprint == model.recorded_fingerprint() {
            estimate.note_share(session, &rebuild.plan, write).await;
        }
        rebuild.computed = obstacle.is_none().then(|| Computed {
            query: subject.identity,
            shape: (tree.is_ok() || subject.query.varies.is_some()).then_some(subject.shape),
            subqueries: watermarks.iter().map_while(|watermark| watermark.text()).filter(|_| tree.is_ok()).collect(),
            states: Vec::new(),
        });
        let keeping = tree.ok().filter(|tree| !estimate.is_trifling && tree.gap().is_none());
        let keeping = keeping.map(|tree| Keeping { tree, needed });
        let (update, reason) = match update {
            Ok(update) => (Some(update), changed.unwrap_or_else(|| "no input changed".into())),
            Err(reason) => (None, reason),
        };
        estimate.decided();
        Ok(Some((Self { update, rebuild, keeping, estimate, is_table }, reason)))
    }

    pub fn action(&self) -> Action {
        match self.update {
            Some(_) => Action::Maintained,
            None if self.is_table => Action::Full,
            None => Action::Rebuilt,
        }
    }

    /// A maintained table has read most of its inputs' rows by now.
    pub fn reads(&self) -> Reads {
        self.update.as_ref().map_or_else(
            || Reads::of([&self.rebuild.plan]),
            |update| Reads { has_begun: true, ..Reads::of(&update.patch.streamed) },
        )
    }

    pub async fn stage(self, model: &Model<'_>, session: &mut Session, write: &mut TableWrite) -> Result<Operation> {
        let (Self { update, rebuild, keeping, estimate, is_table }, began) = (self, Instant::now());
        if keeping.is_some() && (update.is_none() || estimate.was_trifling) {
            rebuild::follow_inputs(session, write).await;
        }
        let (is_kept_up, changes_rows) = (keeping.is_some(), update.as_ref().is_none_or(Update::changes_rows));
        let operation = match update {
            Some(update) => update.stage(rebuild, session, write).await?,
            None => rebuild::stage(rebuild, keeping, is_table, session, write).await?,
        };
        if is_kept_up && changes_rows {
            rebuild::index_tested_column(model, operation, session, write).await?;
        }
        if changes_rows {
            write.transaction.origin().costs = estimate.costs(operation, began.elapsed());
        }
        Ok(operation)
    }
}

impl Subject<'_> {
    /// Why no change of its inputs is followed.
    fn hindrance(&self, tree: &Node, session: &Session) -> Option<String> {
        let reasons = [
            (!self.model.is_maintained, "its `maintain` config is false"),
            (!session.engine.resources.tuning.maintenance, "`maintenance` is off"),
            (self.is_table && tree.depends_on_order(), DEPENDS_ON_ORDER),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, reason)| reason.to_owned())
    }

    /// Why the stored rows are of no use.
    fn must_rebuild(&self, write: &TableWrite, obstacle: Option<&'static str>) -> Option<&'static str> {
        let (model, origin) = (self.model, &write.state().origin);
        Some(match (obstacle, &origin.computed) {
            _ if !model.has_table(write) => FIRST_BUILD,
            _ if model.full_refresh => FULL_REFRESH,
            (Some(obstacle), _) => obstacle,
            (_, None) => WRITTEN_OTHERWISE,
            _ if origin.fingerprint != model.recorded_fingerprint() => "its SQL or config changed",
            (_, Some(recorded)) if recorded.query == self.identity => return None,
            _ if self.query.varies.is_some() => "the query depends on the clock, or a view that it reads changed",
            _ => "a view that it reads changed, or incx did",
        })
    }

    async fn update(
        &self,
        session: &mut Session,
        write: &TableWrite,
        (tree, rebuild): (&Node, &Replacement),
        estimate: &mut Estimate,
    ) -> Outcome<Update> {
        let (stored, state) = (write.stored(session).dataset, write.state());
        let refusal = |reason: &str| Refusal::Other(reason.to_owned());
        let recorded = state.origin.computed.as_ref().ok_or_else(|| refusal(WRITTEN_OTHERWISE))?;
        if state.schema() != Some(&rebuild.columns.schema) {
            return Err(refusal("its columns changed"));
        }
        let mut inputs = InputChanges::since(session, &rebuild.plan, &state.inputs).await?;
        let budget = estimate.budget(session, &mut inputs)?;
        let tree = match &recorded.shape {
            None => return Err(refusal("its last build did not prepare for maintenance")),
            Some(shape) if *shape == self.shape => tree.clone(),
            Some(shape) => {
                let then = Some((state.origin.clock, &recorded.subqueries[..]));
                let earlier = session.prepare_afresh(self.query.plan.clone(), then).await.ok();
                let earlier = earlier.filter(|earlier| self::shape(&self.query, &earlier.plan) == *shape);
                let earlier = earlier.ok_or_else(|| refusal("the value of a subquery changed"))?;
                with_room(|| Node::of(&rebuild.plan, Some(&earlier.plan)))?
            }
        };
        let order = apply::order(session, &rebuild.plan, state.live_rows(), self.is_table)?;
        let (propagation, states) = (Propagation::new(session, inputs, budget), &recorded.states[..]);
        let (folder, schema) = (write.transaction.folder(), &rebuild.columns.schema);
        let (patch, states) = Box::pin(propagation.run(tree, (folder, states), (&stored, schema))).await?;
        Ok(Update { patch, states, order })
    }
}

/// A hash of an optimised plan, which has the values of the clock and of its subqueries.
fn shape(query: &Identified, plan: &LogicalPlan) -> String {
    with_room(|| query.identity.clone().and_plan(plan)).finish()
}

/// Why the same plan and inputs might not give the same rows again. Optimising makes the clock a constant.
fn obstacle(query: &Identified, optimised: &LogicalPlan, reads_itself: bool) -> Option<&'static str> {
    let varies = query.varies.filter(|_| !query.varies_only_by_clock || reads_clock(optimised));
    varies.or(reads_itself.then_some("the query reads its own table"))
}

/// What in a query stops a `table` from being maintained, if anything does. It reads no rows but those of subqueries.
pub async fn why_not_maintained(session: &mut Session, query: &Query, this: &str) -> Result<Option<String>> {
    let query = session.identify(query).await?;
    let Planned { plan, watermarks } = session.prepare_afresh(query.plan.clone(), None).await?;
    let values: Vec<_> = watermarks.iter().map_while(|watermark| watermark.text()).collect();
    let later = session.state.execution_props().query_execution_start_time.map(|now| now + TimeDelta::seconds(1));
    if query.varies_only_by_clock
        && let Some((_, columns)) =
            under_projections(&session.prepare_afresh(query.plan.clone(), Some((later, &values))).await?.plan)
        && under_projections(&plan).is_some_and(|(_, now)| now != columns)
    {
        return Ok(Some("a column depends on the time of the build".to_owned()));
    }
    let reads_itself = session.catalog.datasets().any(|input| input.name == this);
    if let Some(obstacle) = obstacle(&query, &plan, reads_itself) {
        return Ok(Some(obstacle.to_owned()));
    }
    Ok(match with_room(|| Node::of(&plan, None)) {
        Ok(tree) if tree.depends_on_order() => Some(DEPENDS_ON_ORDER.to_owned()),
        Ok(tree) if tree.rows == 0 => Some("it reads no table and no file".to_owned()),
        Ok(tree) => tree.gap(),
        Err(refusal) => Some(refusal.reason()?),
    })
}
