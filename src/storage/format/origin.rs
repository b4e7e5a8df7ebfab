//! What a table's rows were computed from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Bound, DataFile, Dialect, TableSchema, Version};

/// The model behind a table's latest commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// A hash of the model's text and config.
    pub fingerprint: String,
    /// The dialect of the table's `cluster_by`.
    pub dialect: Dialect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// The windows that a microbatch model has loaded to their end.
    #[serde(rename = "loaded", default, skip_serializing_if = "Option::is_none")]
    pub complete_windows: Option<CompleteWindows>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub computed: Option<Computed>,
    /// What the clock said to the build's queries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub costs: Option<Costs>,
    /// In Snowflake's dialect, the columns that were named in quotes, and so keep their case.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub quoted: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tombstones: Option<Tombstones>,
}

impl Origin {
    /// The files that hold a maintained model's state, or a change feed's tombstones.
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        let states = self.computed.iter().flat_map(|computed| &computed.states);
        states.flat_map(|state| &state.files).chain(self.tombstones.iter().flat_map(|own| &own.files))
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut Arc<DataFile>> {
        let states = self.computed.iter_mut().flat_map(|computed| &mut computed.states);
        states.flat_map(|state| &mut state.files).chain(self.tombstones.iter_mut().flat_map(|own| &mut own.files))
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.files().flat_map(|file| file.paths())
    }
}

/// The key and the sequence of each delete that a change feed has applied, so that no earlier change undoes it. Unlike
/// state, they cannot be computed again, so they stay until the table's rows are all replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tombstones {
    pub schema: TableSchema,
    pub files: Vec<Arc<DataFile>>,
}

/// What a model's builds have cost. Only the choice between maintaining and rebuilding depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    /// How long the last rebuild took, and the rows that its inputs had.
    pub rebuild_millis: u64,
    pub rebuild_rows: u64,
    /// The changed share of each input's rows, summed, at the last build that changed the table.
    pub share: f64,
    /// How many builds in a row have lost time by trying to maintain it, and the share at the last of them.
    pub losses: u32,
    pub lost_at: f64,
    /// How many more builds with such a share do not try.
    pub pause: u32,
}

/// The query that an incremental model's stored rows came from. Only notices depend on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// A hash of the SQL of a full build.
    pub sql: String,
    /// The lower bounds that the last full build put on its inputs, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floors: Option<Vec<Condition>>,
}

/// A proof that the table holds just what a query gives on the recorded inputs or, for a snapshot, its history up
/// to those. Any other write must drop it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Computed {
    /// The query's identity, with the model's config.
    pub query: String,
    /// For a table that is maintained, a hash of the plan, with the clock's value and those of its subqueries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    /// Those values of its subqueries, as text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subqueries: Vec<Option<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub states: Vec<State>,
}

/// The rows of one step of a maintained model's plan. Losing them costs at most a rebuild.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The step's number, counting from the top of the plan, each before its inputs.
    pub step: usize,
    /// Set when the model cannot be maintained without it, so that a rebuild keeps it whatever its size.
    pub is_needed: bool,
    pub files: Vec<Arc<DataFile>>,
}

/// A proof that every row of the recorded inputs which passes `window` is in the table.
/// Any commit that changes rows must renew it or drop it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// A hash of the query without its window.
    pub shape: String,
    pub window: Vec<Condition>,
    /// Set when each covered row is also known to have a key of its own, which is not NULL.
    pub distinct: bool,
}

/// One condition of a filter. Expressions are known by a hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// `expression > bound`, or `>=` when inclusive.
    From {
        expression: String,
        bound: Bound,
        inclusive: bool,
    },
    Other(String),
}

impl Condition {
    fn implies(&self, weaker: &Self) -> bool {
        match (self, weaker) {
            (
                Self::From { expression, bound, inclusive },
                Self::From { expression: same, bound: earlier, inclusive: included },
            ) => expression == same && (bound > earlier || (bound == earlier && (*included || !inclusive))),
            _ => self == weaker,
        }
    }
}

impl Coverage {
    /// Whether every row that `next` selects from the same inputs is covered.
    pub fn includes(&self, next: &Self) -> bool {
        self.shape == next.shape && self.window.iter().all(|old| next.window.iter().any(|new| new.implies(old)))
    }
}

/// A span of event time. It holds its start and not its end.
pub type Window = (DateTime<Utc>, DateTime<Utc>);

/// The event times whose batch was loaded by a run that began after the batch's end.
/// The windows are in order and never touch, so a table with no gap has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompleteWindows(Vec<Window>);

impl CompleteWindows {
    pub fn covers(&self, (start, end): Window) -> bool {
        let at = self.0.partition_point(|known| known.1 < end);
        self.0.get(at).is_some_and(|known| known.0 <= start)
    }

    pub fn add(&mut self, (mut start, mut end): Window) {
        let touching = self.0.partition_point(|known| known.1 < start)..self.0.partition_point(|known| known.0 <= end);
        for known in &self.0[touching.clone()] {
            (start, end) = (start.min(known.0), end.max(known.1));
        }
        self.0.splice(touching, [(start, end)]);
    }

    pub fn remove(&mut self, (start, end): Window) {
        let parts = self.0.iter().flat_map(|&(from, to)| [(from, to.min(start)), (from.max(end), to)]);
        self.0 = parts.filter(|(from, to)| from < to).collect();
    }
}

/// The state of one input.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Table {
        id: Uuid,
        /// The last version that was not upkeep.
        version: Version,
    },
    /// Each file's size and ETag, by path. In a difference, an empty text marks a file that is gone.
    Files(BTreeMap<String, String>),
    /// A Delta or an Iceberg table.
    External {
        /// The number or the snapshot id of the last version that changed a row.
        version: i64,
        /// A hash of the table's id and columns, and of a Delta version's commit.
        identity: String,
    },
}

/// Every input of a run, by table name or by file pattern.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs(pub BTreeMap<String, Input>);

impl Inputs {
    /// These inputs, with each list of files cut down to what differs from `before`.
    pub fn difference(&self, before: &Self) -> Self {
        let changes = self.0.iter().map(|(name, input)| match (input, before.0.get(name)) {
            (Input::Files(now), Some(Input::Files(then))) => {
                let changed = now.iter().filter(|(path, identity)| then.get(*path) != Some(identity));
                let gone = then.keys().filter(|path| !now.contains_key(*path));
                let changed = changed.map(|(path, identity)| (path.clone(), identity.clone()));
                (name.clone(), Input::Files(changed.chain(gone.map(|path| (path.clone(), String::new()))).collect()))
            }
            _ => (name.clone(), input.clone()),
        });
        Self(changes.collect())
    }

    /// The inverse of [`Self::difference`].
    pub fn apply(&mut self, difference: Self) {
        let mut before = std::mem::replace(self, difference).0;
        for (name, input) in &mut self.0 {
            if let (Input::Files(changes), Some(Input::Files(mut files))) = (input, before.remove(name)) {
                for (path, identity) in std::mem::take(changes) {
                    if identity.is_empty() {
                        files.remove(&path)
                    } else {
                        files.insert(path, identity)
                    };
                }
                *changes = files;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(list: &[(&str, &str)]) -> Inputs {
        let files = list.iter().map(|(path, identity)| (path.to_string(), identity.to_string())).collect();
        Inputs([("raw".to_owned(), Input::Files(files))].into())
    }

    #[test]
    fn a_difference_lists_only_changes_and_restores_the_whole() {
        let mut before = files(&[("kept", "1"), ("rewritten", "1"), ("gone", "1")]);
        let after = files(&[("kept", "1"), ("rewritten", "2"), ("new", "1")]);
        let difference = after.difference(&before);
        assert_eq!(difference, files(&[("rewritten", "2"), ("new", "1"), ("gone", "")]));
        before.apply(difference);
        assert_eq!(before, after);
    }

    #[test]
    fn a_window_is_covered_only_if_it_does_not_widen() {
        let from = |bound, inclusive| Coverage {
            shape: "s".into(),
            window: vec![Condition::From { expression: "d".into(), bound: Bound::Int(bound), inclusive }],
            distinct: true,
        };
        let whole = Coverage { shape: "s".into(), window: Vec::new(), distinct: true };
        assert!(whole.includes(&from(5, true)) && !from(5, true).includes(&whole));
        assert!(from(5, true).includes(&from(5, false)) && !from(5, false).includes(&from(5, true)));
        assert!(from(5, false).includes(&from(6, true)) && !from(5, true).includes(&from(4, false)));
    }

    fn window(start: i64, end: i64) -> Window {
        (DateTime::from_timestamp(start, 0).unwrap(), DateTime::from_timestamp(end, 0).unwrap())
    }

    #[test]
    fn windows_that_touch_become_one_and_split_again() {
        let mut loaded = CompleteWindows::default();
        [window(4, 5), window(0, 2), window(7, 8)].into_iter().for_each(|window| loaded.add(window));
        assert!(loaded.covers(window(1, 2)) && !loaded.covers(window(1, 5)) && !loaded.covers(window(8, 9)));
        loaded.add(window(2, 4));
        assert_eq!(loaded.0, [window(0, 5), window(7, 8)]);
        loaded.remove(window(1, 3));
        assert_eq!(loaded.0, [window(0, 1), window(3, 5), window(7, 8)]);
    }
}
