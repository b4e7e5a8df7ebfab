//! Editing an incremental model does not rebuild it, so a table keeps the hash of the SQL that its rows came from.

use crate::analysis::label;
use crate::build::model::{Model, Pass};
use crate::commit::TableWrite;
use incx_storage::format::{Basis, Condition, TableState};
use incx_storage::store::Place;
use incx_storage::table::Lake;

/// In place of a hash, once the rows are from more than one query. Undoing the edit does not mend those.
const MIXED: &str = "mixed";

/// Whether the table has rows from other SQL than the model's, and no verification has found them right since.
pub async fn is_sql_stale(model: &Model<'_>, write: &TableWrite) -> bool {
    let Some((table, sql)) = built_otherwise(model, write).filter(|_| write.state().live_rows() > 0) else {
        return false;
    };
    let found = voucher(&model.engine.lake, table).get_if_exists().await;
    !matches!(found, Ok(Some(said)) if said == statement(table, sql))
}

pub fn stale_sql(model: &Model<'_>) -> Option<String> {
    model.engine.resources.tuning.notices.then(|| {
        format!(
            "the model's SQL has changed since its stored rows were built, and older rows stay as they were; run \
             `incx build --select {0} --full-refresh`, or `incx verify --select {0} --repair`",
            model.label
        )
    })
}

/// Records the SQL that the staged rows came from. `floors` are those of a full build's query.
pub fn record_sql(
    model: &Model<'_>,
    write: &mut TableWrite,
    pass: Pass,
    is_stale: bool,
    floors: Option<Vec<Condition>>,
) {
    let (stored, rows) = (write.state().origin.basis.clone().filter(|_| pass.is_incremental), write.rows);
    let keeps_old_rows = rows.inserted + rows.updated + rows.unchanged < write.state().live_rows();
    write.transaction.origin().basis = match (stored, model.sql_hash.clone()) {
        (stored, None) => stored,
        // A table that something else filled is taken as it is. Its fixed floors are unknown, and so is its window.
        (None, Some(sql)) => Some(Basis { sql, floors }),
        (Some(basis), Some(_)) if is_stale && keeps_old_rows => {
            write.notices.extend(stale_sql(model));
            Some(if rows.inserted + rows.updated > 0 { Basis { sql: MIXED.to_owned(), ..basis } } else { basis })
        }
        (Some(basis), Some(sql)) => Some(Basis { sql, ..basis }),
    };
}

/// Notes that the table is as the model's SQL would have it, for the next build to record. It makes no commit.
pub async fn vouch(model: &Model<'_>, write: &TableWrite) {
    if let Some((table, sql)) = built_otherwise(model, write)
        && let Err(error) = voucher(&model.engine.lake, table).put_unsynced(statement(table, sql).into()).await
    {
        tracing::debug!("the verification was not noted: {error}");
    }
}

/// The committed table and the hash of the model's SQL, if the table records another.
fn built_otherwise<'a>(model: &'a Model<'_>, write: &'a TableWrite) -> Option<(&'a TableState, &'a str)> {
    let (basis, sql) = (write.state().origin.basis.as_ref()?, model.sql_hash.as_deref()?);
    (basis.sql != sql).then_some((&write.base()?.state, sql))
}

fn voucher(lake: &Lake, table: &TableState) -> Place {
    lake.cache(&format!("verified-{}", table.id))
}

fn statement(table: &TableState, sql: &str) -> String {
    label(&(table.changed, sql))
}
