//! A load never rounds a number. A column whose type an earlier load chose becomes a decimal with enough places.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::commit::{Columns, TableWrite};
use crate::engine::Session;
use crate::scan::text::{ChosenBy, Profile, Reading, Spelling};
use crate::{Error, Result};
use incx_storage::format::{ColumnType, TableSchema};

/// Marks the new columns that a later load may widen.
pub fn mark_inferred(schema: &mut TableSchema, readings: &[(String, Reading)]) {
    let may_widen = |reading: &Reading| {
        reading.chosen == ChosenBy::Values && matches!(reading.kind, ColumnType::Float64 | ColumnType::Decimal(..))
    };
    let new = readings.iter().filter(|(_, reading)| may_widen(reading));
    let new = new.filter_map(|(name, _)| schema.position(name)).collect_vec();
    new.iter().for_each(|&at| schema.columns[at].inferred = true);
}

/// Widens the columns that would round a value of the files, and gives the table's schema if there are any.
pub async fn outgrown_columns(
    session: &mut Session,
    write: &mut TableWrite,
    stored: &TableSchema,
    cluster_by: &[String],
    readings: &[(String, Reading)],
) -> Result<Option<TableSchema>> {
    let (mut schema, mut widened) = (stored.clone(), Vec::new());
    for (name, Reading { kind, chosen, profile }) in readings {
        let at = stored.position(name).filter(|&at| stored.columns[at].inferred && *chosen == ChosenBy::Table);
        if let Some(at) = at.filter(|_| profile.outgrows(kind))
            && let Some(wider) = with_stored(session, write, at, profile.clone()).await?.decimal()
        {
            write.notices.push(format!("retyped `{name}` from {kind} to {wider}, so that no number is rounded"));
            schema.columns[at].kind = wider;
            widened.push(at);
        }
    }
    if widened.is_empty() {
        return Ok(None);
    }
    let table = Columns::new(session, schema.clone(), cluster_by).await?;
    let (mut rows, mut writer) = (stored_rows(session, write, None).await?, write.writer(session, &table));
    while let Some(batch) = rows.try_next().await? {
        let mut columns = batch.columns().to_vec();
        for &at in &widened {
            columns[at] = as_decimals(&columns[at], &schema.columns[at].kind)?;
        }
        writer.write(RecordBatch::try_new(schema.arrow(), columns)?).await?;
    }
    write.transaction.remove(|_| true);
    write.transaction.define(table.definition());
    write.add(writer.finish().await?);
    Ok(Some(schema))
}

async fn stored_rows(
    session: &mut Session,
    write: &TableWrite,
    columns: Option<Vec<usize>>,
) -> Result<SendableRecordBatchStream> {
    let table = write.stored(session).dataset.into_source();
    session.execute(&LogicalPlanBuilder::scan("stored", table, columns)?.build()?).await
}

/// The profile of a column's new values and its stored ones together.
async fn with_stored(
    session: &mut Session,
    write: &TableWrite,
    column: usize,
    mut profile: Profile,
) -> Result<Profile> {
    let (mut rows, spelling) = (stored_rows(session, write, Some(vec![column])).await?, Spelling::default());
    while let Some(batch) = rows.try_next().await? {
        let texts = cast(batch.column(0), &DataType::Utf8View)?;
        texts.as_string_view().iter().flatten().for_each(|text| profile.observe(text, &spelling));
    }
    Ok(profile)
}

/// By way of text, since a double's shortest digits are those that its file had, and Arrow's cast makes up others.
fn as_decimals(values: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef> {
    let reading = Reading { kind: kind.clone(), chosen: ChosenBy::Table, profile: Profile::default() };
    let texts = cast(values, &DataType::Utf8View)?;
    let decimals = reading.convert(&texts.as_string_view().iter().collect_vec(), &Spelling::default());
    decimals.map_err(|_| Error::internal(format!("a stored number does not fit {kind}")))
}
