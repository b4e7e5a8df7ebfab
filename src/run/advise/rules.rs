//! The rules of advice. Each gives nothing unless its figures call for a change.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::{Advice, Evidence, Topic};
use crate::build::Obstacle;
use crate::commit::Action;
use incx_dbt::project::{Incremental, Materialization, Strategy, UpdateColumns};
use incx_storage::format::{Bound, ColumnStats, Operation};

const SMALL_ROWS: u64 = 1_000_000;
const LARGE_ROWS: u64 = 100_000_000;
const SLOW_REBUILD_SECONDS: f64 = 300.0;
/// A daily job, with room for it to start late.
const DAILY_SECONDS: f64 = 30.0 * 3600.0;
/// Fewer runs than this show no habit.
const RUNS_NEEDED: usize = 3;
/// With fewer files than this, pruning has little to save.
const MANY_FILES: u64 = 8;
/// History is worth a word once it is this many times the table's size.
const MANY_COPIES: u64 = 8;

pub fn all(evidence: &Evidence) -> Vec<Advice> {
    let Materialization::Incremental(config) = evidence.materialization else {
        return evidence.outgrown().into_iter().chain(evidence.hoarding()).collect();
    };
    let single = [
        evidence.duplicating(config),
        evidence.late(config),
        evidence.too_wide(),
        evidence.rewriting(config),
        evidence.small(config).or_else(|| evidence.churning(config)),
        evidence.self_maintaining(config),
        evidence.hoarding(),
    ];
    single.into_iter().flatten().chain(evidence.unclustered()).collect()
}

impl Evidence<'_> {
    fn advice(&self, topic: Topic, suggestion: String, reason: String, figures: Json) -> Option<Advice> {
        let Json::Object(figures) = figures else { return None };
        Some(Advice { node: self.node.id, topic, suggestion, reason, figures })
    }

    fn rows(&self) -> u64 {
        self.table.state.live_rows()
    }

    fn seconds(&self, action: Action) -> Option<f64> {
        median(self.runs.iter().filter(|run| run.action == Some(action)).map(|run| run.seconds))
    }

    fn rebuild_time(&self) -> String {
        self.seconds(Action::Full).map(|seconds| format!(", and a rebuild takes {}", span(seconds))).unwrap_or_default()
    }

    /// The sums of inserted, updated, deleted and unchanged rows, and the number of runs, if there were enough.
    fn batches(&self) -> Option<([u64; 4], usize)> {
        let runs = self.runs.iter().filter(|run| run.action == Some(Action::Incremental));
        let counts = runs.map(|run| [run.rows.inserted, run.rows.updated, run.rows.deleted, run.rows.unchanged]);
        let counts = counts.filter(|counts| counts[..3] != [0; 3]).collect_vec();
        let sums = [0, 1, 2, 3].map(|at| counts.iter().map(|counts| counts[at]).sum());
        (counts.len() >= RUNS_NEEDED).then_some((sums, counts.len()))
    }

    /// The date or timestamp column whose ranges in the files overlap least.
    fn time_column(&self) -> Option<&str> {
        let state = &self.table.state;
        let times = state.schema()?.columns.iter();
        let times = times.filter(|column| incx_storage::time::is_date_or_timestamp(&column.kind.arrow()));
        let spread = times.filter_map(|column| {
            let ranges = state.files.iter().filter_map(|file| match file.stats.get(&column.id)? {
                ColumnStats { min: Some(Bound::Int(min)), max: Some(Bound::Int(max)), .. } => {
                    Some((*min as f64, *max as f64))
                }
                _ => None,
            });
            let (low, high, covered) = ranges.fold((f64::MAX, f64::MIN, 0.0), |(low, high, covered), (min, max)| {
                (low.min(min), high.max(max), covered + max - min)
            });
            (high > low).then(|| (covered / (high - low), column.name.as_str()))
        });
        spread.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
    }

    fn outgrown(&self) -> Option<Advice> {
        let rebuilds = self.commits.iter().filter(|commit| commit.operation == Operation::Replace).collect_vec();
        let gaps = rebuilds.iter().tuple_windows().map(|(one, next)| (next.time - one.time).as_seconds_f64());
        let gap = median(gaps).filter(|_| rebuilds.len() >= RUNS_NEEDED);
        let (rows, seconds) = (self.rows(), self.seconds(Action::Full));
        let is_worth_it = rows > LARGE_ROWS
            || gap.is_some_and(|gap| gap <= DAILY_SECONDS)
            || seconds.is_some_and(|seconds| seconds >= SLOW_REBUILD_SECONDS);
        if rows < SMALL_ROWS || !is_worth_it {
            return None;
        }
        let (key, time) = (self.unique_column.as_deref(), self.time_column());
        let strategy = match (key, time) {
            (Some(key), Some(time)) => {
                format!("`merge`, `unique_key='{key}'`, `cluster_by=['{time}']` and a window on `{time}`")
            }
            (Some(key), None) => format!("`merge` and `unique_key='{key}'`"),
            (None, Some(time)) => format!("`insert_overwrite`, `partition_by='{time}'` and a window of whole days"),
            (None, None) => "a watermark".to_owned(),
        };
        let is_off = self.node.is_maintained().is_ok_and(|is_on| !is_on);
        let (remedy, cause) = match &self.hindrance {
            Some(hindrance) => ("change that", hindrance.as_str()),
            None if is_off => ("remove that config", "its `maintain` config is false"),
            None => return None,
        };
        let cadence = gap.map(|gap| format!(", about every {}", span(gap))).unwrap_or_default();
        self.advice(
            Topic::Materialization,
            format!("{cause}, so it is not maintained: {remedy}, or make it `incremental`, with {strategy}"),
            format!("all its {rows} rows are written on each build{cadence}{}", self.rebuild_time()),
            json!({ "rows": rows, "rebuild_seconds": seconds, "seconds_between_builds": gap }),
        )
    }

    fn hoarding(&self) -> Option<Advice> {
        let (state, retained) = (&self.table.state, self.retained_bytes);
        let (bytes, versions) =
            (state.all_files().map(|file| file.size).sum::<u64>(), state.version.0 - state.oldest.version.0);
        (retained >= MANY_COPIES * bytes).then_some(())?;
        self.advice(
            Topic::Retention,
            "build it with a shorter `--retention`, such as 1d, and run `incx vacuum`".to_owned(),
            format!(
                "its {versions} earlier versions retain {retained} bytes, {} times its own {bytes}",
                retained / bytes.max(1)
            ),
            json!({ "bytes": bytes, "retained_bytes": retained, "earlier_versions": versions }),
        )
    }

    /// Whether a rebuild is allowed, and gives the same rows: that is not so for a model that keeps stored values.
    fn may_rebuild(config: &Incremental) -> bool {
        config.full_refresh != Some(false)
            && !matches!(&config.strategy, Strategy::Merge(_, update) if *update != UpdateColumns::All)
    }

    fn small(&self, config: &Incremental) -> Option<Advice> {
        let (rows, seconds) = (self.rows(), self.seconds(Action::Full));
        // A small table can be costly to make.
        let scanned =
            self.runs.iter().filter(|run| run.action == Some(Action::Full)).map(|run| run.rows_read).next_back();
        let is_cheap =
            seconds.is_none_or(|seconds| seconds < SLOW_REBUILD_SECONDS) && scanned.unwrap_or(0) < 10 * SMALL_ROWS;
        (rows < SMALL_ROWS && is_cheap && Self::may_rebuild(config) && self.node.calls_is_incremental).then_some(())?;
        self.advice(
            Topic::Materialization,
            "make it a `table`, if its inputs keep their history".to_owned(),
            format!("it has {rows} rows, under a million{}", self.rebuild_time()),
            json!({ "rows": rows, "rebuild_seconds": seconds }),
        )
    }

    fn churning(&self, config: &Incremental) -> Option<Advice> {
        let (([inserted, updated, ..], runs), rows) = (self.batches()?, self.rows());
        let written = (inserted + updated) / runs as u64;
        (2 * written > rows && Self::may_rebuild(config)).then_some(())?;
        self.advice(
            Topic::Materialization,
            "make it a `table`, if its inputs keep their history, or else narrow its window".to_owned(),
            format!("its last {runs} runs each wrote about {written} of its {rows} rows{}", self.rebuild_time()),
            json!({ "rows": rows, "runs": runs, "rows_written_per_run": written }),
        )
    }

    fn self_maintaining(&self, config: &Incremental) -> Option<Advice> {
        let is_filtered = self.node.calls_is_incremental || matches!(config.strategy, Strategy::Microbatch(_));
        (self.hindrance.is_none() && is_filtered && Self::may_rebuild(config)).then_some(())?;
        let (rows, late) =
            (self.rows(), self.runs.iter().filter_map(|run| run.late).map(|late| late.rows).sum::<u64>());
        let missed = if late > 0 { format!(", and its window has missed {late}") } else { String::new() };
        self.advice(
            Topic::SelfMaintaining,
            format!(
                "make it a `materialized_view`, which needs no window, if `incx verify --select {}` finds no extra rows",
                self.node.listed_name()
            ),
            format!("its query can be maintained from its inputs' changes; it has {rows} rows{missed}"),
            json!({ "rows": rows, "late_rows": late }),
        )
    }

    fn duplicating(&self, config: &Incremental) -> Option<Advice> {
        let next = self.forecast.as_ref().filter(|next| next.overlaps && config.strategy == Strategy::Append)?;
        let key =
            self.unique_column.as_ref().map_or("a `unique_key`".to_owned(), |key| format!("`unique_key='{key}'`"));
        self.advice(
            Topic::Strategy,
            format!("use `merge` or `delete+insert`, with {key}"),
            format!(
                "it appends, and its window ({}) reaches back to its watermark ({}), so stored rows are added again",
                next.windows.join(", "),
                next.watermarks.join(", ")
            ),
            json!({ "windows": next.windows, "watermarks": next.watermarks }),
        )
    }

    fn rewriting(&self, config: &Incremental) -> Option<Advice> {
        let (([inserted, _, deleted, _], runs), key) = (self.batches()?, self.unique_column.as_ref()?);
        (matches!(config.strategy, Strategy::Overwrite(_)) && self.rows() >= SMALL_ROWS && 2 * deleted > inserted)
            .then_some(())?;
        self.advice(
            Topic::Strategy,
            format!("use `delete+insert` with `unique_key='{key}'`, which leaves equal rows alone, if rows never leave its inputs"),
            format!("of the {inserted} rows that its last {runs} runs wrote, {deleted} only replaced stored ones"),
            json!({ "runs": runs, "rows_written": inserted, "rows_replaced": deleted }),
        )
    }

    fn late(&self, config: &Incremental) -> Option<Advice> {
        // An edit may have widened the window, and a full refresh is how one is followed up.
        let since = self.runs.iter().rposition(|run| run.action == Some(Action::Full)).map_or(0, |at| at + 1);
        let late = self.runs[since..].iter().filter_map(|run| run.late).collect_vec();
        let (rows, runs) = (late.iter().map(|late| late.rows).sum::<u64>(), self.runs.len() - since);
        let most = late.iter().filter_map(|late| late.seconds).max();
        (rows > 0).then_some(())?;
        let by = most.map(|most| format!(" by {}", whole_span(most))).unwrap_or_default();
        let key = if config.strategy == Strategy::Append { ", with a `unique_key` and `merge`" } else { "" };
        let earliest = most.map(|most| format!(", by up to {}", span(most as f64))).unwrap_or_default();
        self.advice(
            Topic::Lookback,
            format!("widen its lookback{by}{key}; `incx lateness {}` measures all rows", self.node.listed_name()),
            format!("in {} of its last {runs} run(s), {rows} new row(s) fell before its window{earliest}", late.len()),
            json!({ "runs": runs, "runs_with_late_rows": late.len(), "late_rows": rows, "seconds_before_window": most }),
        )
    }

    fn too_wide(&self) -> Option<Advice> {
        let ([inserted, updated, _, unchanged], runs) = self.batches()?;
        let (changed, is_missing_rows) = (inserted + updated, self.runs.iter().any(|run| run.late.is_some()));
        (unchanged > 20 * changed && unchanged / runs as u64 >= SMALL_ROWS && !is_missing_rows).then_some(())?;
        self.advice(
            Topic::Lookback,
            format!("narrow its lookback; `incx lateness {}` says how far", self.node.listed_name()),
            format!("its last {runs} runs compared {unchanged} unchanged rows to write {changed}"),
            json!({ "runs": runs, "rows_unchanged": unchanged, "rows_written": changed }),
        )
    }

    fn unclustered(&self) -> Vec<Advice> {
        let inputs = self.forecast.iter().flat_map(|next| &next.inputs).filter(|input| input.total.files >= MANY_FILES);
        let found = inputs.flat_map(|input| input.obstacles.iter().map(move |obstacle| (input, obstacle)));
        let advice = found.filter_map(|(input, obstacle)| {
            let Obstacle::NotClustered(column) = obstacle else { return None };
            let is_windowed = |window: &String| window.split_once(" >").is_some_and(|(on, _)| on == column);
            self.forecast.as_ref()?.windows.iter().any(is_windowed).then_some(())?;
            self.advice(
                Topic::Clustering,
                format!("store `{}` with `cluster_by=['{column}']`", input.name),
                format!("the window on `{column}` prunes none of its {} files, of {} bytes", input.total.files, input.total.bytes),
                json!({ "input": input.name, "column": column, "files": input.total.files, "bytes": input.total.bytes }),
            )
        });
        advice.collect()
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    sorted.get(sorted.len() / 2).copied()
}

fn span(seconds: f64) -> String {
    let units = [(2.0 * 86_400.0, 86_400.0, "days"), (7200.0, 3600.0, "hours"), (120.0, 60.0, "minutes")];
    let unit = units.into_iter().find(|(from, ..)| seconds >= *from);
    unit.map_or_else(|| format!("{seconds:.2} seconds"), |(_, size, unit)| format!("{:.1} {unit}", seconds / size))
}

/// Rounded up to hours or days, as a lookback is written.
fn whole_span(seconds: i64) -> String {
    match seconds.unsigned_abs().div_ceil(3600).max(1) {
        1 => "1 hour".to_owned(),
        hours @ ..48 => format!("{hours} hours"),
        hours => format!("{} days", hours.div_ceil(24)),
    }
}
