//! Percentiles, bands and a recommendation, from the number of rows at each lateness.

use serde::Serialize;

const HOUR: i64 = 60;
const DAY: i64 = 24 * HOUR;
/// Where bands start, in minutes.
const EDGES: [i64; 13] = [0, 1, 5, 15, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, 7 * DAY, 30 * DAY];

/// The lateness of some rows. Percentiles are exact, and interpolated as `percentile_cont` does.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Spread {
    /// The rows that were measured.
    pub rows: u64,
    /// The median.
    pub p50_minutes: f64,
    /// The 95th percentile.
    pub p95_minutes: f64,
    /// The 99th percentile.
    pub p99_minutes: f64,
    /// The greatest lateness.
    pub max_minutes: i64,
    /// Twice the 99th percentile, to the nearest hour, or past two days to the nearest day. At least an hour.
    pub recommended_minutes: i64,
    /// The rows that are later than the recommended window.
    pub rows_past_recommended: u64,
    /// The bands, from the first that has rows to the last.
    pub histogram: Vec<LatenessBand>,
}

/// The rows within a range of lateness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LatenessBand {
    /// The band's start. The band of rows that were loaded before their event has none.
    pub from_minutes: Option<i64>,
    /// The next band's start, if there is one.
    pub below_minutes: Option<i64>,
    /// How many rows the band has.
    pub rows: u64,
}

impl Spread {
    /// `counts` has the number of rows at each lateness, in minutes. `None` if it is empty.
    pub(super) fn of(mut counts: Vec<(i64, u64)>) -> Option<Self> {
        counts.sort_unstable();
        let (rows, max_minutes) = (counts.iter().map(|(_, rows)| rows).sum::<u64>(), counts.last()?.0);
        let nth = |place: u64| {
            let mut seen = 0;
            let found = counts.iter().find(|(_, rows)| {
                seen += rows;
                seen > place
            });
            found.map_or(max_minutes, |(minutes, _)| *minutes)
        };
        let percentile = |percent: u64| {
            let place = (rows - 1) * percent;
            let (low, high) = (nth(place / 100), nth(place / 100 + 1));
            (low * 100 + (high - low) * (place % 100) as i64) as f64 / 100.0
        };
        let within = |from: Option<i64>, below: Option<i64>| {
            let is_in = |at: i64| from.is_none_or(|from| at >= from) && below.is_none_or(|below| at < below);
            counts.iter().filter(|(minutes, _)| is_in(*minutes)).map(|(_, rows)| rows).sum()
        };
        let band_of = |minutes: i64| EDGES.partition_point(|edge| *edge <= minutes);
        let histogram = (band_of(nth(0))..=band_of(max_minutes)).map(|band| {
            let (from_minutes, below_minutes) = (band.checked_sub(1).map(|at| EDGES[at]), EDGES.get(band).copied());
            LatenessBand { from_minutes, below_minutes, rows: within(from_minutes, below_minutes) }
        });
        let twice = 2.0 * percentile(99);
        let unit = if twice > (2 * DAY) as f64 { DAY } else { HOUR };
        let recommended_minutes = ((twice / unit as f64).round() as i64).max(1) * unit;
        Some(Self {
            rows,
            p50_minutes: percentile(50),
            p95_minutes: percentile(95),
            p99_minutes: percentile(99),
            max_minutes,
            recommended_minutes,
            rows_past_recommended: within(Some(recommended_minutes + 1), None),
            histogram: histogram.collect(),
        })
    }
}
