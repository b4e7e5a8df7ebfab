//! Signs that an incremental model is losing rows. They never fail a build, and never change what it writes.
//!
//! Statistics raise a suspicion. Rows are read only then, to rule out a false alarm.

mod late;
mod lost_files;
mod partition;
mod sql_change;

use chrono::{TimeDelta, Utc};
use datafusion::common::ScalarValue;

pub(crate) use self::lost_files::{check_files, check_files_in_full};
pub(crate) use self::sql_change::{judge_sql, vouch};
use crate::Result;
use crate::analysis::instant;
use crate::analysis::window::{Window, shown};
use crate::commit::write::Job;
use crate::engine::Planned;
use incx_dbt::project::{Incremental, Strategy};

/// A local time that has no zone is up to this far ahead of UTC.
const ZONES_AHEAD: TimeDelta = TimeDelta::hours(14);

/// Adds the notices about a batch's window to the job. `name` selects the model.
pub(crate) async fn check_window(job: &mut Job, planned: &Planned, config: &Incremental, name: &str) {
    check_files(job, name);
    if job.session.engine.resources.tuning.notices
        && let Err(error) = check(job, planned, config, name).await
    {
        tracing::debug!("the window of `{name}` was not checked: {error}");
    }
}

async fn check(job: &mut Job, planned: &Planned, config: &Incremental, name: &str) -> Result<()> {
    let (fixed_floors, this) = (job.basis.as_ref().and_then(|basis| basis.floors.as_ref()), job.this());
    let windows = fixed_floors.map(|fixed| Window::all(&planned.plan, fixed, &this)).unwrap_or_default();
    let is_ahead = |value: &&ScalarValue| instant(value).is_some_and(|time| time > Utc::now() + ZONES_AHEAD);
    let watermarks = planned.watermarks_over(&this).map(|watermark| &watermark.value);
    if let Some(ahead) = watermarks.chain(windows.iter().map(|window| &window.floor.limit)).find(is_ahead) {
        job.notices.push(format!(
            "the watermark is in the future, at {}, so new rows are left out until then; correct or filter out the \
             rows that set it, and run `incx build --select {name} --full-refresh`",
            shown(ahead)
        ));
    }
    for window in &windows {
        if let Some(late) = late::count(job, window, config).await? {
            let (rows, verb) = if late.rows == 1 { ("row", "falls") } else { ("rows", "fall") };
            job.notices.push(format!(
                "{} newly landed {rows} of {} {verb} before the window ({window}), and will never be loaded; add what \
                 is missing with `incx verify --select {name} --repair`, and size the window with `incx lateness {name}`",
                late.rows,
                window.input_name(),
            ));
            job.late = job.late.into_iter().chain([late]).max_by_key(|late| late.seconds);
        }
        if let Strategy::Overwrite(partitioning) = &config.strategy
            && !planned.reads(&this)
            && let Some(start) = partition::cut_short(job, window, partitioning).await?
        {
            job.notices.push(format!(
                "the window ({window}) starts inside the partition from {}, so insert_overwrite drops that \
                 partition's earlier rows; make it start where a partition does, and bring them back with \
                 `incx verify --select {name} --repair`",
                shown(&start)
            ));
        }
    }
    Ok(())
}
