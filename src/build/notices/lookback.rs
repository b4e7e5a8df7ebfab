//! How an incremental batch selects its rows, and the signs that it selects too few.

use chrono::{TimeDelta, Utc};
use datafusion::common::ScalarValue;

use super::{late, partition};
use crate::Result;
use crate::analysis::instant;
use crate::analysis::window::{Window, shown};
use crate::commit::{LateRows, TableWrite};
use crate::engine::{Planned, Session};
use incx_dbt::project::{Incremental, Strategy};
use incx_storage::format::RowCounts;

/// A local time that has no zone is up to this far ahead of UTC.
const ZONES_AHEAD: TimeDelta = TimeDelta::hours(14);

#[derive(Default)]
pub struct Lookback {
    /// The values of the subqueries over the model's own table.
    pub watermarks: Vec<ScalarValue>,
    pub windows: Vec<Window>,
    /// Whether the query reads its own table for more than watermarks.
    reads_table: bool,
}

impl Lookback {
    pub fn of(batch: &Planned, write: &TableWrite) -> Self {
        let fixed_floors = write.state().origin.basis.as_ref().and_then(|basis| basis.floors.as_ref());
        let this = write.this();
        Self {
            watermarks: batch.watermarks_over(&this).map(|watermark| watermark.value.clone()).collect(),
            windows: fixed_floors.map(|fixed| Window::all(&batch.plan, fixed, &this)).unwrap_or_default(),
            reads_table: batch.reads(&this),
        }
    }

    /// Whether the window takes rows that the last run took, and nothing else looks at the stored rows.
    pub fn overlaps(&self) -> bool {
        let reaches = |Window { floor, .. }: &Window| {
            let mut marks = self.watermarks.iter().filter_map(|mark| mark.cast_to(&floor.limit.data_type()).ok());
            marks.any(|mark| floor.limit < mark || (floor.is_inclusive && floor.limit == mark))
        };
        self.windows.iter().any(reaches) && !self.reads_table
    }

    /// The notice for a batch that had no rows because a watermark is NULL.
    pub fn loaded_nothing(&self, rows: RowCounts) -> Option<String> {
        (self.watermarks.iter().any(ScalarValue::is_null) && rows.inserted + rows.updated + rows.unchanged == 0)
            .then(|| "the watermark is NULL, so no row was loaded; give it a default with coalesce()".to_owned())
    }

    /// Adds the notices about the windows, and gives the rows that are latest. `name` selects the model.
    pub async fn check(
        &self,
        session: &Session,
        write: &TableWrite,
        (config, name): (&Incremental, &str),
        notices: &mut Vec<String>,
    ) -> Option<LateRows> {
        let mut latest = None;
        if !session.engine.resources.tuning.notices {
            return latest;
        }
        let is_ahead = |value: &&ScalarValue| instant(value).is_some_and(|time| time > Utc::now() + ZONES_AHEAD);
        if let Some(ahead) =
            self.watermarks.iter().chain(self.windows.iter().map(|own| &own.floor.limit)).find(is_ahead)
        {
            notices.push(format!(
                "the watermark is in the future, at {}, so new rows are left out until then; correct or filter out \
                 the rows that set it, and run `incx build --select {name} --full-refresh`",
                shown(ahead)
            ));
        }
        let checked: Result<()> = async {
            for window in &self.windows {
                if let Some(late) = late::count(session, write, window, config).await? {
                    notices.push(late_notice(late, window, name));
                    latest = latest.into_iter().chain([late]).max_by_key(|late: &LateRows| late.seconds);
                }
                if let (Strategy::Overwrite(partitioning), false) = (&config.strategy, self.reads_table)
                    && let Some(start) = partition::cut_short(session, write.state(), window, partitioning).await?
                {
                    notices.push(format!(
                        "the window ({window}) starts inside the partition from {}, so insert_overwrite drops that \
                         partition's earlier rows; make it start where a partition does, and bring them back with \
                         `incx verify --select {name} --repair`",
                        shown(&start)
                    ));
                }
            }
            Ok(())
        }
        .await;
        if let Err(error) = checked {
            tracing::debug!("the window of `{name}` was not checked: {error}");
        }
        latest
    }
}

fn late_notice(late: LateRows, window: &Window, name: &str) -> String {
    let (rows, verb) = if late.rows == 1 { ("row", "falls") } else { ("rows", "fall") };
    format!(
        "{} newly landed {rows} of {} {verb} before the window ({window}), and will never be loaded; add what is \
         missing with `incx verify --select {name} --repair`, and size the window with `incx lateness {name}`",
        late.rows,
        window.input_name(),
    )
}
