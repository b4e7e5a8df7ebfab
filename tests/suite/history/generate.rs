//! Random histories. A tidy one mostly appends rows with new keys, which is when incx takes its shortcuts; an unruly
//! one repeats keys, leaves them NULL, and changes everything that can change.

use incx::Dialect;
use incx::Tuning;
use incx::project::{NullKeys, OnSchemaChange};
use proptest::collection::vec;
use proptest::prelude::{BoxedStrategy, Just, Strategy as _};
use proptest::sample::select;
use proptest::{bool, option, prop_oneof};

use super::model::{Amount, Config, Predicate, Select, Strategy, Window};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Temper {
    Tidy,
    Unruly,
    /// Unruly, with enough random keys in each file that the table gets a key index.
    Scattered,
}

#[derive(Clone, Debug)]
pub struct History {
    pub config: Config,
    pub select: Select,
    pub tuning: Tuning,
    pub first_file: Vec<Arrival>,
    /// A build follows each list of changes.
    pub runs: Vec<Vec<Change>>,
}

/// A source row, before it has a place in time.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub id: Id,
    pub region: Option<i64>,
    pub hours_late: Option<i64>,
    pub amount: Option<i64>,
    pub note: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Id {
    New,
    Reused(i64),
    Null,
}

/// Files are picked by a number that wraps around.
#[derive(Clone, Debug)]
pub enum Change {
    AddFile {
        hours_later: i64,
        rows: Vec<Arrival>,
    },
    ReplaceFile {
        file: usize,
        rows: Vec<Arrival>,
    },
    RaiseAmounts {
        file: usize,
    },
    DeleteFile {
        file: usize,
    },
    Edit(Edit),
    Retune(Tuning),
    FullRefresh,
    /// Compacts the table and removes all that the retention allows.
    Tidy,
    /// Goes back this many builds, if that version is retained.
    Restore(usize),
    /// Replaces the table with a clone of its clone.
    CloneBack,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Window(Window),
    ToggleNote,
    ToggleExtra,
    Amount(Amount),
    Bump,
    BumpStaging,
    WithoutRegion(Option<i64>),
}

impl Temper {
    fn pick<T>(self, tidy: T, unruly: T) -> T {
        if self == Self::Tidy { tidy } else { unruly }
    }

    pub fn history(self) -> BoxedStrategy<History> {
        let runs = vec(vec(self.change(), 0..=self.pick(2, 4)), 3..=7);
        (self.config(), self.select(), self.tuning(), self.arrivals(), runs)
            .prop_map(|(config, select, tuning, first_file, runs)| History { config, select, tuning, first_file, runs })
            .boxed()
    }

    fn config(self) -> BoxedStrategy<Config> {
        use OnSchemaChange::{AppendNewColumns, Fail, Ignore, SyncAllColumns};
        let partial = vec![
            Strategy::MergeOnly(&["amount"]),
            Strategy::MergeOnly(&["at_time", "at_date", "amount"]),
            Strategy::MergeExcept(&["seq", "amount"]),
        ];
        let strategy = prop_oneof![
            6 => select(vec![Strategy::DeleteInsert, Strategy::Merge]),
            2 => select(partial),
            self.pick(1, 4) => select(vec![Strategy::Append, Strategy::OverwriteDays, Strategy::OverwriteRegions]),
        ];
        let mut keys = vec![&["uid"][..], &["region", "uid"]];
        if self != Self::Scattered {
            keys.extend([&["id"][..], &["id", "region"]]);
        }
        let choices = (
            select(vec![Dialect::Snowflake, Dialect::DuckDb]),
            strategy,
            select(keys),
            select(vec![NullKeys::Refuse, NullKeys::Match, NullKeys::Insert]),
            option::weighted(
                self.pick(0.05, 0.3),
                select(vec![Predicate::Recent, Predicate::RecentOrRegionOne, Predicate::BatchIsNewer]),
            ),
            select(vec![Ignore, Fail, AppendNewColumns, AppendNewColumns, SyncAllColumns, SyncAllColumns]),
            option::of(select(vec!["at_date", "at_time", "region"])),
        );
        choices
            .prop_map(|(dialect, strategy, key, null_keys, predicate, on_schema_change, cluster_by)| {
                let predicate = predicate.filter(|predicate| {
                    strategy != Strategy::DeleteInsert || !matches!(predicate, Predicate::BatchIsNewer)
                });
                Config { dialect, strategy, key, null_keys, predicate, on_schema_change, cluster_by }
            })
            .boxed()
    }

    fn select(self) -> BoxedStrategy<Select> {
        let amount = select(vec![Amount::Integer, Amount::Integer, Amount::FloatAndAHalf]);
        (window(), bool::weighted(self.pick(0.15, 0.45)), bool::ANY, amount, option::weighted(0.15, 0..3_i64))
            .prop_map(|(window, latest, has_note, amount, without_region)| Select {
                window,
                latest,
                has_note,
                has_extra: false,
                amount,
                bump: 0,
                staging_bump: 0,
                without_region,
            })
            .boxed()
    }

    fn tuning(self) -> BoxedStrategy<Tuning> {
        let (file_rows, index_rows) = if self == Self::Scattered { (16..48_usize, 1..2_u64) } else { (1..12, 1..8) };
        let sizes = (file_rows, 1..6_usize, index_rows, option::weighted(0.2, Just(64_000)));
        let retention = option::weighted(0.3, Just(std::time::Duration::ZERO));
        let switch = bool::weighted(self.pick(0.85, 0.65));
        (sizes, ([switch; 7], [switch; 6]), retention)
            .prop_map(|((file_rows, row_group_rows, index_rows, memory_limit), switches, retention)| {
                let [pruning, skip_unchanged, skip_stored_inputs, source_cache, key_index, hash_latest, compaction] =
                    switches.0;
                let [skip_current, join_order, known_tests, notices, delta_log, maintenance] = switches.1;
                // Every field is named, so that a new switch cannot be left out.
                Tuning {
                    memory_limit,
                    file_rows,
                    row_group_rows,
                    index_rows,
                    pruning,
                    skip_unchanged,
                    skip_stored_inputs,
                    source_cache,
                    key_index,
                    hash_latest,
                    compaction,
                    skip_current,
                    maintenance,
                    cost_choice: false,
                    join_order,
                    known_tests,
                    notices,
                    delta_log,
                    retention,
                    cluster_rows: Tuning::default().cluster_rows,
                    grace: Tuning::default().grace,
                }
            })
            .boxed()
    }

    fn arrivals(self) -> BoxedStrategy<Vec<Arrival>> {
        let id = prop_oneof![
            self.pick(100, 6) => Just(Id::New),
            self.pick(1, 6) => (0..16_i64).prop_map(Id::Reused),
            1 => Just(Id::Null),
        ];
        let id = match self {
            Self::Tidy => id.prop_map(|id| if matches!(id, Id::Null) { Id::New } else { id }).boxed(),
            _ => id.boxed(),
        };
        let hours_late = option::weighted(0.95, prop_oneof![3 => 0..12_i64, 1 => 0..120_i64]);
        let small = || option::weighted(0.8, 0..3_i64);
        let arrival = (id, small(), hours_late, small(), small())
            .prop_map(|(id, region, hours_late, amount, note)| Arrival { id, region, hours_late, amount, note });
        vec(arrival, if self == Self::Scattered { 8..40 } else { 0..12 }).boxed()
    }

    fn change(self) -> BoxedStrategy<Change> {
        let edit = prop_oneof![
            1 => window().prop_map(Edit::Window),
            4 => select(vec![Edit::ToggleNote, Edit::ToggleExtra, Edit::Bump, Edit::BumpStaging]),
            2 => select(vec![Amount::Integer, Amount::WholeFloat, Amount::FloatAndAHalf]).prop_map(Edit::Amount),
            1 => option::of(0..3_i64).prop_map(Edit::WithoutRegion),
        ];
        let add = (0..48_i64, self.arrivals()).prop_map(|(hours_later, rows)| Change::AddFile { hours_later, rows });
        prop_oneof![
            self.pick(40, 10) => add,
            1 => (0..8_usize, self.arrivals()).prop_map(|(file, rows)| Change::ReplaceFile { file, rows }),
            2 => (0..8_usize).prop_map(|file| Change::RaiseAmounts { file }),
            1 => (0..8_usize).prop_map(|file| Change::DeleteFile { file }),
            5 => edit.prop_map(Change::Edit),
            1 => self.tuning().prop_map(Change::Retune),
            1 => Just(Change::FullRefresh),
            4 => Just(Change::Tidy),
            2 => (0..3_usize).prop_map(Change::Restore),
            1 => Just(Change::CloneBack),
        ]
        .boxed()
    }
}

fn window() -> BoxedStrategy<Window> {
    prop_oneof![
        1 => Just(Window::Everything),
        1 => Just(Window::AfterNewest),
        2 => (0..72_i64).prop_map(Window::Hours),
        2 => (0..4_i64).prop_map(Window::Days),
    ]
    .boxed()
}
