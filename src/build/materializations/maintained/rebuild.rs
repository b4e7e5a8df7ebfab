//! Writes all of a table's rows, and what lets later builds maintain it.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use futures::future::join_all;
use futures::{Stream, stream};
use itertools::Itertools;

use crate::build::materializations::Replacement;
use crate::build::model::Model;
use crate::changes::{Node, Tapped};
use crate::commit::{Batch, Columns, TableWrite};
use crate::engine::operators::tee::Tee;
use crate::engine::runtime::with_room;
use crate::engine::{FormulaBinder, Session};
use crate::write::{Conform, Key, Keys, TableWriter, keys_are_distinct};
use crate::{ErrorKind, Result};
use arrow::array::RecordBatch;
use incx_storage::format::{DataFile, Operation, State, TableSchema};
use incx_storage::table::Folder;

/// States that are neither small nor needed have at most this share of the table's number of values between them.
const LARGE_SHARE: f64 = 0.6;

pub struct Keeping {
    pub tree: Node,
    /// The steps that must keep state.
    pub needed: Vec<usize>,
}

pub async fn stage(
    mut rebuild: Replacement,
    keeping: Option<Keeping>,
    is_table: bool,
    session: &mut Session,
    write: &mut TableWrite,
) -> Result<Operation> {
    let Some(Keeping { tree, needed }) = keeping else { return rebuild.stage(session, write).await };
    // A tee works only within one process.
    let (is_remote, resources) =
        (session.engine.cluster.is_some() && needed.is_empty(), session.engine.resources.clone());
    let mut taps = Vec::new();
    let mut tap = |tapped: Tapped, plan: LogicalPlan| {
        let tee = Tee::new(&resources, tapped.most_rows);
        taps.push((tapped, plan.clone(), tee.clone()));
        Ok(if is_remote { plan } else { tee.on(plan) })
    };
    let few_rows = resources.tuning.row_group_rows as u64 / 32;
    let plan = with_room(|| tree.tapped((&needed, few_rows), false, &mut tap))?;
    if !taps.is_empty() && !is_remote {
        rebuild.plan = plan;
    }
    let operation = rebuild.stage(session, write).await?;
    let values = |rows: u64, schema: &TableSchema| rows as f64 * schema.columns.len() as f64;
    let (mut states, table) = (Vec::new(), write.state());
    let mut room = table.schema().map_or(0.0, |schema| LARGE_SHARE * values(table.live_rows(), schema));
    for (Tapped { step, is_needed, is_stable, small_rows, most_rows, schema }, plan, tee) in taps {
        let rows = tee.take();
        if let Some(rows) = rows.as_ref().map(|rows| rows.rows as u64).filter(|rows| !is_needed && *rows > small_rows) {
            if values(rows, &schema) > room {
                continue;
            }
            room -= values(rows, &schema);
        }
        let files = match rows {
            Some(rows) => {
                write_state(
                    session,
                    write.transaction.folder(),
                    &schema,
                    stream::iter((0..rows.len()).map(move |at| rows.get(at))),
                )
                .await
            }
            None if is_remote && is_stable && !is_table => {
                let columns = Columns::new(session, schema, &[]).await?;
                let batch = Batch::new(&plan, &columns);
                let destination = crate::write::Destination { checks: None, ..batch.destination(write) };
                batch.write(session, write, &destination, 0).await.map(|(files, _)| files)
            }
            None => continue,
        };
        match unless_lost(files)? {
            Some(files) if files.iter().map(|file| file.rows).sum::<u64>() <= most_rows as u64 => {
                states.push(State { step, is_needed, files: files.into_iter().map(Arc::new).collect() });
            }
            files => write.transaction.folder().discard(files.into_iter().flatten().map(|file| file.path)).await,
        }
    }
    write.proofs.computed.iter_mut().for_each(|computed| computed.states = std::mem::take(&mut states));
    Ok(operation)
}

/// Takes rows that have the state's columns by position.
pub async fn write_state(
    session: &Session,
    folder: &Folder,
    schema: &TableSchema,
    rows: impl Stream<Item = Result<RecordBatch>>,
) -> Result<Vec<DataFile>> {
    let (resources, conform) =
        (session.engine.resources.clone(), Conform::placing(&(0..schema.columns.len()).collect_vec(), 0, schema));
    let mut writer = TableWriter::of_state(folder.clone(), schema.clone(), resources);
    writer.write_all(futures::StreamExt::map(rows, |batch| conform.apply(&batch?))).await?;
    writer.finish().await
}

/// State that cannot be kept is no reason to fail a build.
pub fn unless_lost<T>(kept: Result<T>) -> Result<Option<T>> {
    match kept {
        Err(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Cancelled) => Err(error),
        kept => Ok(kept.ok()),
    }
}

/// Asks each input table to keep the versions that this one has yet to follow.
pub async fn follow_inputs(session: &Session, write: &TableWrite) {
    let tables = session.catalog.datasets().filter_map(|input| session.catalog.pinned(&input.name));
    let own = tables.filter(|table| table.folder.is_in(&session.engine.lake) && table.folder.name() != write.name());
    for error in join_all(own.map(|table| table.folder.add_follower(write.name())).collect_vec())
        .await
        .into_iter()
        .filter_map(Result::err)
    {
        tracing::warn!("an input's history may expire before this model has followed it: {error}");
    }
}

/// Keeps a key index for the column that has a `unique` test, so that the test need not read the stored values.
pub async fn index_tested_column(
    model: &Model<'_>,
    operation: Operation,
    session: &mut Session,
    write: &mut TableWrite,
) -> Result<()> {
    let Some((schema, name)) = write.state().schema().cloned().zip(model.unique_column.as_ref()) else { return Ok(()) };
    let Some(at) = schema.position(name).filter(|at| Keys::supports(&schema.columns[*at].kind.arrow())) else {
        return Ok(());
    };
    let binder = FormulaBinder::new(session, &schema)?;
    let key = Key::new(vec![binder.formula(&binder.schema().qualified_field(at).into())?]);
    write.index(session, &key).await?;
    if operation == Operation::Replace && keys_are_distinct(&write.stored(session), &key).await? {
        write.transaction.certify(schema.columns[at].id);
    }
    Ok(())
}
