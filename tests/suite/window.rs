//! A 3-day window on 750 days of history reads under 1% of the source's files and of the table's.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::util::display::array_value_to_string;
use incx::run::Outcome;
use incx::{Built, Tuning};
use libtest_mimic::Trial;

use crate::sandbox::Sandbox;
use crate::{Checked, same};

const DAYS: i64 = 750;
const ROWS_A_DAY: i64 = 24;
const HOUR_MICROS: i64 = 3_600_000_000;

const STAGING: &str = "select id as event_id, happened_at as event_timestamp from {{ source('raw', 'src') }}";
const EVENTS: &str = "
{{ config(materialized='incremental', unique_key='event_id', incremental_strategy='delete+insert',
          cluster_by=['event_date']) }}
with staged as (select * from {{ ref('stg_events') }})
select event_id, event_timestamp, event_timestamp::date as event_date
from staged
{% if is_incremental() %}
where event_date >= (select max(event_date) from {{ this }}) - interval '3 days'
{% endif %}";

pub fn trials() -> Vec<Trial> {
    let trial = |name, skip_stored_inputs| Trial::test(name, move || three_days_of_750(skip_stored_inputs));
    vec![trial("window::by_pruning_alone", false), trial("window::skipping_stored_inputs", true)]
}

fn three_days_of_750(skip_stored_inputs: bool) -> Checked {
    let tuning = Tuning { file_rows: ROWS_A_DAY as usize, skip_stored_inputs, ..Tuning::default() };
    let sandbox = Sandbox::with_base_project()?;
    sandbox.write("models/stg_events.sql", STAGING)?;
    sandbox.write("models/events.sql", EVENTS)?;
    let ids = |day: i64| day * ROWS_A_DAY..(day + 1) * ROWS_A_DAY;
    for day in 0..DAYS {
        land(&sandbox, ids(day), 0)?;
    }
    same(build(&sandbox, &tuning)?.rows.inserted, (DAYS * ROWS_A_DAY) as u64)?;

    for (day, late_id) in [(DAYS, -1), (DAYS + 1, -2)] {
        land(&sandbox, ids(day), 0)?;
        land(&sandbox, late_id..late_id + 1, (day - 2) * ROWS_A_DAY)?;
        let built = build(&sandbox, &tuning)?;
        same((built.rows.inserted, built.rows.updated, built.rows.deleted), (ROWS_A_DAY as u64 + 1, 0, 0))?;
        for files in [&built.input_files, &built.table_files] {
            if files.total < DAYS as u64 || files.read * 100 >= files.total {
                return Err(format!("did not read under 1% of a file a day: {built:?}").into());
            }
        }
        // The staging view met the new files first, and the lake remembers all the others.
        same(built.files_described, 0)?;
        // The two new files, and without the shortcut the window's four days and the last run's late row.
        same(built.input_files.read, if skip_stored_inputs { 2 } else { 6 + (day - DAYS) as u64 })?;
    }
    let counts = sandbox.open(&tuning)?.query("select count(*), count(distinct event_id) from events")?;
    let expected = ((DAYS + 2) * ROWS_A_DAY + 2).to_string();
    counts.columns().iter().try_for_each(|count| same(&array_value_to_string(count, 0)?, &expected))
}

/// Lands a file with an event an hour, each at the hour of its id plus `shift`.
fn land(sandbox: &Sandbox, ids: Range<i64>, shift: i64) -> Checked {
    let times = TimestampMicrosecondArray::from_iter_values(ids.clone().map(|id| (id + shift) * HOUR_MICROS));
    let columns: [(_, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from_iter_values(ids.clone()))), ("happened_at", Arc::new(times))];
    let rows = RecordBatch::try_from_iter(columns)?;
    sandbox.write_parquet(&format!("raw/from_{}.parquet", ids.start), &rows, ROWS_A_DAY as usize)
}

fn build(sandbox: &Sandbox, tuning: &Tuning) -> Checked<Built> {
    match sandbox.open(tuning)?.build("events", false)? {
        Outcome::Built(built) => Ok(built),
        other => Err(format!("{other:?}").into()),
    }
}
