//! Editing an incremental model does not rebuild it, so a table keeps the hash of the SQL that its rows came from.

use crate::analysis::label;
use crate::build::{Model, Pass};
use crate::commit::write::Job;
use incx_storage::format::{Basis, TableState};
use incx_storage::store::Place;
use incx_storage::table::Lake;

/// In place of a hash, once the rows are from more than one query. Undoing the edit does not mend those.
const MIXED: &str = "mixed";

/// Sets what the job records of its SQL, and says if stored rows are from another. Its own rows are staged by now.
pub async fn judge_sql(job: &mut Job, model: &Model<'_>, pass: Pass) {
    let stored = job.basis.take();
    let Some(sql) = model.sql_hash.clone() else {
        job.basis = stored.filter(|_| pass.is_incremental);
        return;
    };
    let Some(mut basis) = stored.filter(|_| pass.is_incremental) else {
        // A table that something else filled is taken as it is. Its fixed floors are unknown, and so is its window.
        job.basis = Some(Basis { sql, floors: job.floors.take() });
        return;
    };
    let (written, table) = (job.rows.inserted + job.rows.updated, job.transaction.snapshot());
    let is_all_new = written + job.rows.unchanged >= table.state.live_rows();
    if basis.sql == sql || is_all_new || is_vouched_for(job, &sql).await {
        basis.sql = sql;
    } else {
        if written > 0 {
            MIXED.clone_into(&mut basis.sql);
        }
        if job.session.engine.resources.tuning.notices {
            job.notices.push(format!(
                "the model's SQL has changed since its stored rows were built, and older rows stay as they were; run \
                 `incx build --select {0} --full-refresh`, or `incx verify --select {0} --repair`",
                model.label
            ));
        }
    }
    job.basis = Some(basis);
}

async fn is_vouched_for(job: &Job, sql: &str) -> bool {
    let Some(table) = &job.base else { return false };
    let found = voucher(&job.session.engine.lake, &table.state).get_if_exists().await;
    matches!(found, Ok(Some(said)) if said == statement(&table.state, sql))
}

/// Notes that the job's table is as the model's SQL would have it, for the next build to record. It makes no commit.
pub async fn vouch(job: &Job, model: &Model<'_>) {
    let lake = &job.session.engine.lake;
    if let Some((table, sql)) = job.base.as_ref().zip(model.sql_hash.as_ref())
        && job.basis.as_ref().is_some_and(|basis| basis.sql != *sql)
        && let Err(error) = voucher(lake, &table.state).put_unsynced(statement(&table.state, sql).into()).await
    {
        tracing::debug!("the verification was not noted: {error}");
    }
}

fn voucher(lake: &Lake, table: &TableState) -> Place {
    lake.cache(&format!("verified-{}", table.id))
}

fn statement(table: &TableState, sql: &str) -> String {
    label(&(table.changed, sql))
}
