//! Narrows a snapshot's run to the keys whose rows have changed since its last run. Any other key has the version that
//! run gave it, which another run would leave alone.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Volatility};
use itertools::Itertools;

use crate::Result;
use crate::analysis::reads_clock;
use crate::build::materializations::maintained::{SMALL_ROWS, follow_inputs};
use crate::build::model::Model;
use crate::build::model::inputs::{identity, reads_itself};
use crate::changes::{Budget, InputChanges, Node, Outcome, Propagation, Refusal};
use crate::commit::TableWrite;
use crate::engine::catalog::Locals;
use crate::engine::plans::inline;
use crate::engine::runtime::with_room;
use crate::engine::{FormulaBinder, Session};
use incx_dbt::project::SnapshotConfig;
use incx_storage::format::{Computed, Query, TableSchema};

/// The names under which a narrowed run reads the query's rows and the table's.
pub const SOURCE: &str = "dbt_internal_changed_source";
pub const HISTORY: &str = "dbt_internal_changed_history";

#[derive(Default)]
pub struct Changed {
    /// What the run records, if the next may be narrowed.
    computed: Option<Computed>,
    /// The two tables, if this one is.
    pub locals: Option<Locals>,
}

impl Changed {
    pub async fn find(
        model: &Model<'_>,
        session: &mut Session,
        write: &TableWrite,
        (query, config): (&Query, &SnapshotConfig),
        source: &TableSchema,
    ) -> Result<Self> {
        let (resources, query) = (session.engine.resources.clone(), session.identify(query).await?);
        let rows = session.catalog.datasets().map(|input| input.live_rows()).sum();
        let is_wanted = model.is_maintained
            && resources.tuning.maintenance
            && (rows >= SMALL_ROWS || !resources.tuning.cost_choice);
        if !is_wanted || reads_itself(session, write) || (query.varies.is_some() && !query.varies_only_by_clock) {
            return Ok(Self::default());
        }
        let plan = session.prepare_afresh(query.plan, None).await?.plan;
        let (key, times) = (bound(session, source, &config.key).await?, config.updated_at.as_slice());
        let all = [key.clone(), bound(session, source, times).await?].concat();
        let varies = |part: &Expr| {
            Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
        };
        if reads_clock(&plan) || all.iter().any(|expr| expr.exists(varies).unwrap_or(true)) {
            return Ok(Self::default());
        }
        let shape = Some(with_room(|| query.identity.clone().and_plan(&plan)).and_exprs(&all).finish());
        let computed =
            Computed { query: identity(&query.identity, &model.recorded_fingerprint()), shape, ..Computed::default() };
        let mut locals = None;
        if write.state().origin.computed.as_ref() == Some(&computed) {
            let budget = Budget::new(resources.tuning.cost_choice.then_some(rows), &resources);
            match narrowed(session, write, (&plan, source, key), config, budget).await {
                Ok(tables) => locals = Some(tables),
                Err(refusal) => drop(refusal.reason()?),
            }
        }
        Ok(Self { computed: Some(computed), locals })
    }

    pub async fn record(self, session: &Session, write: &mut TableWrite) {
        if self.computed.is_some() && self.locals.is_none() {
            follow_inputs(session, write).await;
        }
        write.proofs.computed = self.computed;
    }
}

/// Expressions over a table's columns.
async fn bound(session: &mut Session, table: &TableSchema, texts: &[String]) -> Result<Vec<Expr>> {
    let (mut binder, mut exprs) = (FormulaBinder::new(session, table)?, Vec::new());
    for text in texts {
        exprs.extend(binder.expressions("unique_key", text).await?);
    }
    Ok(exprs)
}

async fn narrowed(
    session: &mut Session,
    write: &TableWrite,
    (plan, source, key): (&LogicalPlan, &TableSchema, Vec<Expr>),
    config: &SnapshotConfig,
    budget: Budget,
) -> Outcome<Locals> {
    let unfit = || Refusal::Other("its key cannot be followed".into());
    let (table, stored) = (write.stored(session).dataset, write.state().schema().ok_or_else(unfit)?);
    let (history, stored_key) = (table.into_plan("history")?, bound(session, stored, &config.key).await?);
    let over = |key: Vec<Expr>, table: &TableSchema, plan: &LogicalPlan| {
        let (own, values) =
            (table.arrow().try_into().ok()?, plan.schema().columns().into_iter().map(Expr::Column).collect_vec());
        let parts = key.iter().map(|part| {
            let moved = inline(part, &own, &values)?;
            Some((
                moved.get_type(plan.schema()).ok().filter(|kind| part.get_type(&own).is_ok_and(|own| own == *kind))?,
                moved,
            ))
        });
        Some(parts.collect::<Option<Vec<_>>>()?.into_iter().unzip::<_, _, Vec<_>, Vec<_>>())
    };
    let ((types, key), (stored_types, stored_key)) =
        over(key, source, plan).zip(over(stored_key, stored, &history)).ok_or_else(unfit)?;
    let tree =
        Some(with_room(|| Node::of(plan, None))?).filter(|tree| types == stored_types && !tree.depends_on_order());
    let inputs = InputChanges::since(session, plan, &write.state().inputs).await?;
    let (mut propagation, key) =
        (Propagation::new(session, inputs, budget), key.into_iter().zip(stored_key).collect_vec());
    let (rows, is_changed) = Box::pin(propagation.rows_of_changed_keys(&tree.ok_or_else(unfit)?, &key)).await?;
    let history = LogicalPlanBuilder::from(history).filter(is_changed)?.build()?;
    let tables = [(SOURCE, rows), (HISTORY, history)];
    Ok(tables.map(|(name, plan)| (name.to_owned(), provider_as_source(Arc::new(ViewTable::new(plan, None))))).into())
}
