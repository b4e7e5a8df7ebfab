//! A load never rounds a number. A column whose type an earlier load chose becomes a decimal with enough places.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::commit::write::Job;
use crate::engine::FormulaBinder;
use crate::scan::text::{ChosenBy, Profile, Reading, Spelling};
use crate::{Error, Result};
use incx_storage::format::{ColumnType, Definition, TableSchema};

/// Marks the new columns that a later load may widen, and says whether there are any.
pub fn mark_inferred(schema: &mut TableSchema, readings: &[(String, Reading)]) -> bool {
    let may_widen = |reading: &Reading| {
        reading.chosen == ChosenBy::Values && matches!(reading.kind, ColumnType::Float64 | ColumnType::Decimal(..))
    };
    let new = readings.iter().filter(|(_, reading)| may_widen(reading));
    let new = new.filter_map(|(name, _)| schema.position(name)).collect_vec();
    new.iter().for_each(|&at| schema.columns[at].inferred = true);
    !new.is_empty()
}

/// Widens the columns that would round a value of the files, and gives the table's schema if there are any.
pub async fn outgrown_columns(
    job: &mut Job,
    stored: &TableSchema,
    cluster_by: &[String],
    readings: &[(String, Reading)],
) -> Result<Option<TableSchema>> {
    let (mut schema, mut widened) = (stored.clone(), Vec::new());
    for (name, Reading { kind, chosen, profile }) in readings {
        let at = stored.position(name).filter(|&at| stored.columns[at].inferred && *chosen == ChosenBy::Table);
        if let Some(at) = at.filter(|_| profile.outgrows(kind))
            && let Some(wider) = with_stored(job, at, profile.clone()).await?.decimal()
        {
            job.notices.push(format!("retyped `{name}` from {kind} to {wider}, so that no number is rounded"));
            schema.columns[at].kind = wider;
            widened.push(at);
        }
    }
    if widened.is_empty() {
        return Ok(None);
    }
    let clustering = FormulaBinder::new(&mut job.session, &schema)?.clustering(cluster_by).await?;
    let (mut rows, mut writer) = (stored_rows(job, None).await?, job.writer(&schema, &clustering));
    while let Some(batch) = rows.try_next().await? {
        let mut columns = batch.columns().to_vec();
        for &at in &widened {
            columns[at] = as_decimals(&columns[at], &schema.columns[at].kind)?;
        }
        writer.write(RecordBatch::try_new(schema.arrow(), columns)?).await?;
    }
    job.transaction.remove(|_| true);
    job.transaction.define(Definition::Table { schema: schema.clone(), cluster_by: cluster_by.to_vec() });
    job.add(writer.finish().await?);
    Ok(Some(schema))
}

async fn stored_rows(job: &mut Job, columns: Option<Vec<usize>>) -> Result<SendableRecordBatchStream> {
    let table = provider_as_source(Arc::new(job.stored().dataset));
    job.session.execute(&LogicalPlanBuilder::scan("stored", table, columns)?.build()?).await
}

/// The profile of a column's new values and its stored ones together.
async fn with_stored(job: &mut Job, column: usize, mut profile: Profile) -> Result<Profile> {
    let (mut rows, spelling) = (stored_rows(job, Some(vec![column])).await?, Spelling::default());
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
