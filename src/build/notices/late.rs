//! Rows that have landed in an input since the last build, and that the window leaves out.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinType, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::{count as count_of, min};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit};
use futures::TryStreamExt;

use crate::Result;
use crate::analysis::instant;
use crate::analysis::window::Window;
use crate::commit::{LateRows, TableWrite};
use crate::engine::Session;
use crate::scan::{Dataset, Pruner};
use incx_dbt::project::{Incremental, Strategy};
use incx_storage::format::{Input, find_name};

/// The most rows that are not new, and are read to tell new rows from those that were only written again.
const OLD_ROWS_READ: u64 = 1 << 19;

pub async fn count(
    session: &Session,
    write: &TableWrite,
    window: &Window,
    config: &Incremental,
) -> Result<Option<LateRows>> {
    let (input, before) = (&window.input, [window.floor.fails()]);
    let then = write.state().inputs.0.get(&input.name);
    let Some(then) = then.filter(|then| **then != *input.state) else { return Ok(None) };
    let new = landed(input, then);
    let mut added = window.suspects(session, &new, &before)?;
    if added.files.is_empty() {
        return Ok(None);
    }
    let mut rewritten = 0;
    if !matches!(then, Input::Files(_)) {
        let Some([went, came]) = changed_rows(session, input, then).await? else { return Ok(None) };
        let went = window.suspects(session, &went, &before)?;
        if went.live_rows() > OLD_ROWS_READ {
            return Ok(None);
        }
        if !went.files.is_empty() {
            rewritten = tally(session, window, window.rows(went, &before)?).await?.0;
        }
        added = window.suspects(session, &came, &before)?;
    }
    let rows = window.rows(added, &before)?;
    let (count, mut earliest) = tally(session, window, rows.clone()).await?;
    let mut count = count.saturating_sub(rewritten);
    let mut has_earliest = rewritten == 0;
    if count == 0 {
        return Ok(None);
    }
    match unstored(session, write, window, config, rows, &earliest, &new)? {
        Some(unstored) => {
            let (missing, first) = tally(session, window, unstored).await?;
            (count, earliest, has_earliest) = (count.min(missing), first, has_earliest || missing <= count);
        }
        None if window.is_ranked => return Ok(None),
        None => {}
    }
    let times = instant(&window.floor.limit).zip(instant(&earliest)).filter(|_| has_earliest);
    Ok((count > 0)
        .then(|| LateRows { rows: count, seconds: times.map(|(start, first)| (start - first).num_seconds()) }))
}

/// The rows that have left a table and those that have come, if they are known.
async fn changed_rows(session: &Session, input: &Dataset, then: &Input) -> Result<Option<[Dataset; 2]>> {
    let Input::Table { id, version } = then else {
        let changes = input.external_changes(then).await?;
        return Ok(changes.map(|changes| changes.rows.each_ref().map(|parts| input.of_changed(parts))));
    };
    let Some(table) = session.catalog.pinned(&input.name).filter(|table| table.state.id == *id) else {
        return Ok(None);
    };
    let changes = table.changes_since(*version).await?;
    Ok(changes.map(|changes| [changes.rows.removed, changes.rows.added].map(|parts| input.of_parts(table, parts))))
}

/// The files that the input did not have. The old rows of a source file are gone once it is rewritten or removed, so
/// a rewritten file is left out, and so is every file if most of the old ones have gone.
fn landed(input: &Dataset, then: &Input) -> Dataset {
    match (then, &*input.state) {
        (Input::Files(old), Input::Files(now)) => {
            let kept = old.keys().filter(|path| now.contains_key(*path)).count();
            input.keeping(|file| 2 * kept >= old.len() && !old.contains_key(&file.path()))
        }
        _ => input.keeping(|file| !input.had(then, file)),
    }
}

/// The rows, but for those whose key is stored with the same time or a later one, or has a new row in the window.
/// `None` if the table does not have the input's key and time, or is too large to look through.
fn unstored(
    session: &Session,
    write: &TableWrite,
    window: &Window,
    config: &Incremental,
    rows: LogicalPlanBuilder,
    earliest: &ScalarValue,
    new: &Dataset,
) -> Result<Option<LogicalPlanBuilder>> {
    let (Strategy::DeleteInsert(matching) | Strategy::Merge(matching, _), Some(table), Expr::Column(time)) =
        (&config.strategy, &write.table(), &window.floor.value)
    else {
        return Ok(None);
    };
    let stored = Dataset::of_table(write.this(), table, true, Default::default());
    let pair = |name: &str| {
        let [own, other] = [&stored, &window.input].map(|rows| {
            let names = rows.schema.fields().iter().map(|field| field.name().as_str());
            find_name(names, name.trim().trim_matches('"')).map(|at| rows.schema.field(at))
        });
        own.zip(other).filter(|(own, other)| own.data_type() == other.data_type()).map(|(own, other)| {
            [("stored", own), ("landed", other)].map(|(side, field)| Column::new(Some(side), field.name()))
        })
    };
    let keys: Option<Vec<_>> = matching.key.iter().flat_map(|key| key.split(',')).map(pair).collect();
    let Some((keys, [stored_time, landed_time])) = keys.zip(pair(&time.name)) else { return Ok(None) };
    let recent = [ident(&stored_time.name).gt_eq(lit(earliest.clone()))];
    let stored = stored.pruned(&Pruner::new(&session.state, &recent, &DFSchema::try_from(stored.schema.clone())?));
    if stored.live_rows() > OLD_ROWS_READ {
        return Ok(None);
    }
    let stored = LogicalPlanBuilder::scan("stored", provider_as_source(Arc::new(stored)), None)?.build()?;
    let inside = [window.floor.passes()];
    let newer = window.rows(window.suspects(session, new, &inside)?, &inside)?.alias("newer")?.build()?;
    let is_newer = keys.iter().map(|[_, own]| Expr::from(own.clone()).eq(Column::new(Some("newer"), &own.name).into()));
    let rows = rows.join_on(newer, JoinType::LeftAnti, is_newer)?;
    let is_stored = keys.into_iter().map(|[own, other]| Expr::from(own).eq(other.into()));
    let is_stored = is_stored.chain([Expr::from(stored_time).gt_eq(landed_time.into())]);
    Ok(Some(rows.join_on(stored, JoinType::LeftAnti, is_stored)?))
}

/// How many rows there are, and the least of the window's values in them.
pub async fn tally(session: &Session, window: &Window, rows: LogicalPlanBuilder) -> Result<(u64, ScalarValue)> {
    let plan = rows.aggregate(Vec::<Expr>::new(), [count_of(lit(1)), min(window.floor.value.clone())])?.build()?;
    let batches: Vec<_> = session.execute(&session.state.optimize(&plan)?).await?.try_collect().await?;
    let Some(row) = batches.iter().find(|batch| batch.num_rows() > 0) else { return Ok((0, ScalarValue::Null)) };
    let count = i64::try_from(ScalarValue::try_from_array(row.column(0), 0)?)?;
    Ok((count.unsigned_abs(), ScalarValue::try_from_array(row.column(1), 0)?))
}
