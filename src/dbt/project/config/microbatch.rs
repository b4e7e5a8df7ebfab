//! The `microbatch` strategy's config, and its calendar. All times are UTC.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc};

use super::as_count;
use super::validate::refuse_config;
use crate::project::Node;
use crate::{Error, Result};
use incx_storage::format::Window;

/// Over 28 years of hours.
const MAX_BATCHES: usize = 250_000;

/// How a model is cut into batches of event time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Microbatch {
    /// The column that says which batch a row is in.
    pub event_time: String,
    /// The time that the first batch holds.
    pub begin: DateTime<Utc>,
    /// The length of a batch.
    pub batch_size: BatchSize,
    /// How many batches before the current one each run loads again.
    pub lookback: u32,
}

/// The length of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BatchSize {
    /// An hour.
    Hour,
    /// A day.
    Day,
    /// A calendar month.
    Month,
    /// A calendar year.
    Year,
}

const SIZES: [(&str, BatchSize); 4] =
    [("hour", BatchSize::Hour), ("day", BatchSize::Day), ("month", BatchSize::Month), ("year", BatchSize::Year)];

impl Microbatch {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let missing = |key: &str| {
            node.config_error("incremental_strategy", format!("a microbatch model needs the config `{key}`"))
                .with_hint("set `event_time`, `begin` and `batch_size`")
        };
        for key in ["incremental_predicates", "predicates"] {
            if !node.texts(key)?.is_empty() {
                return Err(refuse_config(node, key, &format!("`{key}` in a microbatch model")));
            }
        }
        let (time, count) = ("a date such as '2025-01-31', or a date and a time", "a count of batches");
        Ok(Self {
            event_time: node.event_time()?.ok_or_else(|| missing("event_time"))?.to_owned(),
            begin: node.typed("begin", time, |begin| parse_time(begin.as_str()?))?.ok_or_else(|| missing("begin"))?,
            batch_size: node.choice("batch_size", &SIZES)?.ok_or_else(|| missing("batch_size"))?,
            lookback: node.typed("lookback", count, as_count)?.unwrap_or(1).min(MAX_BATCHES as u64) as u32,
        })
    }
}

impl Node {
    /// The column that microbatch models filter this node's rows by.
    #[doc(hidden)]
    pub fn event_time(&self) -> Result<Option<&str>> {
        Ok(self.text("event_time")?.map(str::trim).filter(|column| !column.is_empty()))
    }
}

/// Reads `begin`. As in dbt, a time zone is dropped and not converted.
fn parse_time(text: &str) -> Option<DateTime<Utc>> {
    let text = text.trim().replacen('T', " ", 1);
    let with_time = |format| NaiveDateTime::parse_and_remainder(&text, format).ok();
    let time = with_time("%F %T%.f").or_else(|| with_time("%F %R"));
    let time = time.filter(|(_, zone)| zone.is_empty() || zone.starts_with(['Z', '+', '-'])).map(|(time, _)| time);
    let time = time.or_else(|| Some(NaiveDate::parse_from_str(&text, "%F").ok()?.into()))?;
    (1..=9999).contains(&time.year()).then(|| time.and_utc())
}

#[doc(hidden)]
impl BatchSize {
    /// The start of the batch that holds a time.
    pub fn floor(self, time: DateTime<Utc>) -> DateTime<Utc> {
        let days = |count: u32| TimeDelta::days(count.into());
        let midnight = time.date_naive().and_time(NaiveTime::MIN).and_utc();
        match self {
            Self::Hour => midnight + TimeDelta::hours(time.hour().into()),
            Self::Day => midnight,
            Self::Month => midnight - days(time.day0()),
            Self::Year => midnight - days(time.ordinal0()),
        }
    }

    /// The first start of a batch that is not before a time.
    pub fn ceiling(self, time: DateTime<Utc>) -> DateTime<Utc> {
        if self.floor(time) == time { time } else { self.shift(self.floor(time), 1) }
    }

    /// The start of the batch that is some batches from the one at `start`.
    pub fn shift(self, start: DateTime<Utc>, batches: i32) -> DateTime<Utc> {
        let months = |each: u32| match Months::new(each * batches.unsigned_abs()) {
            months if batches < 0 => start.checked_sub_months(months),
            months => start.checked_add_months(months),
        };
        let shifted = match self {
            Self::Hour => start.checked_add_signed(TimeDelta::hours(batches.into())),
            Self::Day => start.checked_add_signed(TimeDelta::days(batches.into())),
            Self::Month => months(1),
            Self::Year => months(12),
        };
        shifted.unwrap_or(if batches < 0 { DateTime::<Utc>::MIN_UTC } else { DateTime::<Utc>::MAX_UTC })
    }

    /// The batches that hold any of a span.
    pub fn windows(self, (start, end): Window) -> Result<Vec<Window>> {
        let starts = std::iter::successors(Some(self.floor(start)), |&start| Some(self.shift(start, 1)));
        let windows = starts.take_while(|&start| start < end).map(|start| (start, self.shift(start, 1)));
        let windows: Vec<_> = windows.take(MAX_BATCHES + 1).collect();
        if windows.len() > MAX_BATCHES {
            return Err(Error::query(format!("there are over {MAX_BATCHES} batches from {start} to {end}"))
                .with_hint("use a later `begin`, a smaller `lookback` or a larger `batch_size`"));
        }
        Ok(windows)
    }

    /// dbt's name for the batch at `start`.
    pub fn id(self, start: DateTime<Utc>) -> String {
        let format = match self {
            Self::Hour => "%Y%m%dT%H",
            Self::Day => "%Y%m%d",
            Self::Month => "%Y%m",
            Self::Year => "%Y",
        };
        start.format(format).to_string()
    }
}
