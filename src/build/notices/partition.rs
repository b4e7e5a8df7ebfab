//! `insert_overwrite` replaces whole partitions, so a window that starts inside one drops the rows before its start.

use arrow::datatypes::DataType;
use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;

use super::late::tally;
use crate::Result;
use crate::analysis::window::Window;
use crate::analysis::{Floor, instant};
use crate::engine::Session;
use incx_dbt::project::{BatchSize, Grain, PartitionField, Partitioning};
use incx_storage::format::TableState;
use incx_storage::time::is_date_or_timestamp;

/// Where the partition starts, if it has rows on both sides of the window's start.
pub async fn cut_short(
    session: &Session,
    table: &TableState,
    window: &Window,
    partitioning: &Partitioning,
) -> Result<Option<ScalarValue>> {
    let Window { floor, input, .. } = window;
    let around = |field: &PartitionField| bounds(floor, grain(table, field)?);
    // The finest division decides: a partition by month and day starts each day.
    let all = partitioning.fields.iter().filter_map(around);
    let Some([start, end]) = all.reduce(|one, other| if other[0] > one[0] { other } else { one }) else {
        return Ok(None);
    };
    if floor.is_inclusive && start == floor.limit {
        return Ok(None);
    }
    let earlier = [floor.fails(), floor.value.clone().gt_eq(lit(start.clone()))];
    for side in [earlier, [floor.passes(), floor.value.clone().lt(lit(end))]] {
        let files = window.suspects(session, input, &side)?;
        if files.files.is_empty() || tally(session, window, window.rows(files, &side)?.limit(0, Some(1))?).await?.0 == 0
        {
            return Ok(None);
        }
    }
    Ok(Some(start))
}

/// A field that is divided by its values has a known grain only if it is a time.
fn grain(table: &TableState, field: &PartitionField) -> Option<Grain> {
    if field.grain != Grain::Value {
        return Some(field.grain);
    }
    let schema = table.schema()?;
    let kind = schema.columns[schema.position(field.field.trim().trim_matches('"'))?].kind.arrow();
    is_date_or_timestamp(&kind).then_some(Grain::Day)
}

/// The start and the end of the partition that holds the floor, in the floor's type.
fn bounds(floor: &Floor, grain: Grain) -> Option<[ScalarValue; 2]> {
    let of_time = |size: BatchSize| {
        let start = size.floor(instant(&floor.limit)?);
        let micros = |time: DateTime<Utc>| ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), None);
        let is_finer_than_dates =
            floor.limit.data_type() == DataType::Date32 && size.shift(start, 1) - start < TimeDelta::days(1);
        (!is_finer_than_dates).then(|| [start, size.shift(start, 1)].map(micros))
    };
    let [start, end] = match grain {
        Grain::Hour => of_time(BatchSize::Hour)?,
        Grain::Value | Grain::Day => of_time(BatchSize::Day)?,
        Grain::Month => of_time(BatchSize::Month)?,
        Grain::Year => of_time(BatchSize::Year)?,
        Grain::Range { start, end, interval } => {
            let limit = floor.limit.data_type().is_integer().then(|| floor.limit.cast_to(&DataType::Int64).ok())??;
            let limit = i64::try_from(limit).ok().filter(|limit| (start..end).contains(limit))?;
            let first = limit - limit.checked_sub(start)? % interval;
            [first, first.saturating_add(interval).min(end)].map(ScalarValue::from)
        }
    };
    let kind = floor.limit.data_type();
    Some([start.cast_to(&kind).ok()?, end.cast_to(&kind).ok()?])
}
