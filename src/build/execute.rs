//! Stages the writes that a plan calls for.

use std::collections::BTreeSet;

use super::model::Model;
use super::notices::record_sql;
use super::plan::{BuildPlan, Step};
use crate::Result;
use crate::analysis::window::floors;
use crate::commit::{Action, LateRows, TableWrite};
use crate::engine::Session;
use incx_storage::format::{Operation, Query};

/// What was staged.
pub struct Executed {
    /// `None` if the table was left alone.
    pub operation: Option<Operation>,
    pub action: Action,
    /// Why a `table` or a `materialized_view` was maintained or rebuilt.
    pub reason: Option<String>,
    pub late: Option<LateRows>,
    /// How many of a microbatch's rows were outside its window.
    pub left_out: u64,
}

pub async fn execute(
    plan: BuildPlan<'_>,
    model: &Model<'_>,
    session: &mut Session,
    write: &mut TableWrite,
) -> Result<Executed> {
    let mut executed = Executed { operation: None, action: plan.action(), reason: None, late: plan.late, left_out: 0 };
    let (mut fixed_floors, is_batch) = (None, matches!(plan.step, Step::Window(_)));
    write.notices.extend(plan.notices);
    write.checks = plan.checks;
    executed.operation = Some(match plan.step {
        Step::Skip => return Ok(executed),
        Step::View(definition) => {
            write.rows.deleted = write.clear();
            write.transaction.define(definition);
            Operation::View
        }
        Step::Seed(seed) => seed.stage(session, write).await?,
        Step::Replace(replacement) => {
            fixed_floors = model.sql_hash.is_some().then(|| floors(&replacement.plan));
            replacement.stage(session, write).await?
        }
        Step::Increment(increment) => {
            let operation = increment.stage(session, write).await?;
            write.notices.extend(plan.lookback.loaded_nothing(write.rows));
            operation
        }
        Step::Window(window) => {
            executed.left_out = window.stage(session, write).await?;
            if plan.pass.is_incremental { Operation::Overwrite } else { Operation::Replace }
        }
        Step::History(history) => history.stage(session, write).await?,
        Step::Maintain(maintenance) => {
            executed.reason = Some(plan.reason);
            maintenance.stage(model, session, write).await?
        }
    });
    record_sql(model, write, plan.pass, plan.is_sql_stale, fixed_floors);
    write.transaction.origin().quoted = quoted_columns(model, plan.query.as_ref(), session, write);
    if !is_batch {
        write.transaction.origin().complete_windows = None;
    }
    Ok(executed)
}

/// The columns that keep their case in Snowflake.
fn quoted_columns(model: &Model<'_>, query: Option<&Query>, session: &Session, write: &TableWrite) -> BTreeSet<String> {
    match (query, write.state().schema()) {
        (Some(query), schema) => {
            let mut quoted = session.catalog.directory().quoted_columns(query, model.scope.dialect);
            quoted.retain(|name| schema.is_none_or(|schema| schema.position(name).is_some()));
            quoted
        }
        (None, Some(schema)) if model.quotes_columns => schema.names().map(str::to_owned).collect(),
        (None, _) => BTreeSet::new(),
    }
}
