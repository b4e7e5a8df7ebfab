//! A table's files as a bounded number of groups, from its log alone.

use std::cmp::Ordering;
use std::collections::HashMap;

use arrow::util::display::array_value_to_string;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::commit::Action;
use crate::run::RunRecord;
use crate::write::days_of;
use incx_storage::format::{Bound, Column, ColumnType, DataFile, Definition, Moment, TableState, Version};
use incx_storage::table::Snapshot;
use incx_storage::time::Kind;

/// A year of days fits, with a bar for each.
const MOST_GROUPS: usize = 400;

/// What files are ordered by: a column's values, or else the version that added them.
struct Axis<'a>(Option<&'a Column>);

/// A file, with its least and greatest place on the axis where those are known.
struct Placed<'a> {
    file: &'a DataFile,
    least: Option<Bound>,
    greatest: Option<Bound>,
}

/// The table's size, its groups of files, and what has happened to each since the run before the last.
pub(super) async fn map(table: &Snapshot, runs: &[RunRecord]) -> Result<Json> {
    let state = &*table.state;
    let (since, is_run) = baseline(state, runs);
    let is_retained = (state.oldest.version..state.changed).contains(&since);
    let before = if is_retained { Some(table.at(Moment::Version(since.0)).await?) } else { None };
    let earlier = before.iter().flat_map(|before| &before.state.files);
    let live_before: HashMap<&str, u64> = earlier.map(|file| (file.path.as_str(), file.live_rows())).collect();

    let axis = Axis::of(state);
    let mut files: Vec<_> = state.files.iter().map(|file| axis.place(file)).collect();
    files.sort_by(|a, b| order(&a.least, &b.least));
    let partitions: Vec<_> = files.chunk_by(|a, b| a.least == b.least).collect();
    let groups = partitions.chunks(partitions.len().div_ceil(MOST_GROUPS).max(1)).map(|group| {
        let files = || group.iter().flat_map(|partition| partition.iter());
        let sum = |of: &dyn Fn(&DataFile) -> u64| files().map(|placed| of(placed.file)).sum::<u64>();
        let lost = |file: &DataFile| live_before.get(&*file.path).map_or(0, |live| live.saturating_sub(file.live_rows()));
        json!({
            "from": axis.label(files().find_map(|placed| placed.least.as_ref())),
            "to": axis.label(files().map(|placed| &placed.greatest).max_by(|a, b| order(a, b)).and_then(Option::as_ref)),
            "files": files().count(),
            "bytes": sum(&|file| file.size),
            "rows": sum(&DataFile::live_rows),
            "deleted": sum(&|file| file.rows - file.live_rows()),
            "written": sum(&|file| u64::from(file.added > since)),
            "writtenBytes": sum(&|file| if file.added > since { file.size } else { 0 }),
            "lost": sum(&lost),
        })
    });
    Ok(json!({
        "version": state.version,
        "retainedBytes": table.retained_bytes().await?,
        "by": axis.0.map(|column| &column.name),
        "isRun": is_run,
        "groups": groups.collect::<Json>(),
    }))
}

/// The version before the last run, and `true`; or, if the last change was no recorded run's, the one before that.
fn baseline(state: &TableState, runs: &[RunRecord]) -> (Version, bool) {
    let before_change = Version(state.changed.0.saturating_sub(1));
    let mut built = runs.iter().rev().filter_map(|run| Some((Version(run.version?), run.action?)));
    match (built.next(), built.next()) {
        (Some((last, _)), _) if last < state.changed => (before_change, false),
        (Some((last, Action::Current)), _) => (last, true),
        (Some((_, Action::Full | Action::Rebuilt)), None) => (Version::default(), true),
        (Some(_), Some((previous, _))) => (previous, true),
        _ => (before_change, false),
    }
}

/// Bounds are never NaN.
fn order(a: &Option<Bound>, b: &Option<Bound>) -> Ordering {
    a.partial_cmp(b).unwrap_or(Ordering::Equal)
}

impl<'a> Axis<'a> {
    /// The first column that the table's clustering names.
    fn of(state: &'a TableState) -> Self {
        let Definition::Table { schema, cluster_by } = &state.definition else { return Self(None) };
        let mut names = cluster_by.iter().flat_map(|text| {
            let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            // Text in single quotes, such as `'day'`, is no column.
            let words = words.filter(move |word| !text.contains(&format!("'{word}'")));
            std::iter::once(text.trim().trim_matches('"')).chain(words)
        });
        Self(names.find_map(|name| schema.position(name)).map(|at| &schema.columns[at]))
    }

    fn is_timestamp(&self) -> bool {
        self.0.is_some_and(|column| Kind::of(&column.kind.arrow()) > Some(Kind::Date))
    }

    fn place<'f>(&self, file: &'f DataFile) -> Placed<'f> {
        let Some(column) = self.0 else {
            let added = i64::try_from(file.added.0).ok().map(Bound::Int);
            return Placed { file, least: added.clone(), greatest: added };
        };
        let stats = file.stats.get(&column.id);
        let unit = Kind::Naive.data_type(stats.is_some_and(|stats| stats.nanos));
        let placed = |bound: &Option<Bound>| match bound {
            Some(time) if self.is_timestamp() => {
                Some(Bound::Int(days_of(&Bound::to_array(&[Some(time)], &unit).ok()?).ok()?.pop()?.into()))
            }
            other => other.clone(),
        };
        let (least, greatest) = stats.map(|stats| (placed(&stats.min), placed(&stats.max))).unwrap_or_default();
        Placed { file, least, greatest }
    }

    fn label(&self, place: Option<&Bound>) -> Option<String> {
        let kind = match self.0 {
            Some(_) if self.is_timestamp() => &ColumnType::Date,
            Some(column) => &column.kind,
            None => &ColumnType::Int64,
        };
        array_value_to_string(&Bound::to_array(&[Some(place?)], &kind.arrow()).ok()?, 0).ok()
    }
}
