//! Sizes, periods, and an off switch for each mechanism that saves work. No setting here changes a table's rows.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How the engine goes about its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    /// The bytes past which work spills to disk. The default is 60% of the machine's or the container's memory.
    pub memory_limit: Option<usize>,
    /// The most rows in a data file. A date with under 1/32 of this shares a file with others.
    pub file_rows: usize,
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// The rows that must gather before they join the key index. A table under 16 times this has no index.
    pub index_rows: u64,
    /// The rows that an incremental batch must read to be worth sending to a cluster.
    pub cluster_rows: u64,
    /// Skip files, row groups and pages by their statistics, and answer aggregates from them.
    pub pruning: bool,
    /// Leave a stored row alone when the batch sends it again unchanged.
    pub skip_unchanged: bool,
    /// Leave input files unread when their rows are provably stored.
    pub skip_stored_inputs: bool,
    /// Leave a table, a seed or a test alone when nothing that it depends on has changed.
    pub skip_current: bool,
    /// Bring a table up to date from its inputs' changes.
    pub maintenance: bool,
    /// Rebuild a table that could be maintained, when that should be cheaper.
    pub cost_choice: bool,
    /// Keep source files' statistics in the lake.
    pub source_cache: bool,
    /// Index keys that file ranges cannot prune.
    pub key_index: bool,
    /// Find the latest row of each key without a sort.
    pub hash_latest: bool,
    /// Choose the order of joins from statistics, and skip rows that a join cannot match.
    pub join_order: bool,
    /// Let a data test leave out the rows that are known to pass it.
    pub known_tests: bool,
    /// Let builds say when an incremental model is losing rows.
    pub notices: bool,
    /// Let builds merge small files and rewrite heavily deleted ones.
    pub compaction: bool,
    /// Keep a Delta Lake log beside each table, for other engines. When off, a commit removes that log.
    pub delta_log: bool,
    /// How long a replaced version stays readable. A build records it in its table. The default is what the table has
    /// recorded, else 7 days.
    pub retention: Option<Duration>,
    /// How long a vacuum leaves a file that no commit names. A write that takes longer may have to start again.
    pub grace: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memory_limit: None,
            file_rows: 1 << 21,
            row_group_rows: 1 << 17,
            index_rows: 1 << 18,
            cluster_rows: 50_000_000,
            pruning: true,
            skip_unchanged: true,
            skip_stored_inputs: true,
            skip_current: true,
            maintenance: true,
            cost_choice: true,
            source_cache: true,
            key_index: true,
            hash_latest: true,
            join_order: true,
            known_tests: true,
            notices: true,
            compaction: true,
            delta_log: true,
            retention: None,
            grace: Duration::from_hours(24),
        }
    }
}

impl Tuning {
    /// The fewest rows that are worth a file of their own.
    #[doc(hidden)]
    pub fn own_file_rows(&self) -> usize {
        (self.file_rows / 32).max(1)
    }

    /// Reads a period such as `7d`, `12h`, `30m` or `0s`.
    pub fn parse_period(text: &str) -> Result<Duration> {
        let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
        let in_unit =
            |(unit, seconds): (char, u64)| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds);
        let seconds = units.into_iter().find_map(in_unit);
        seconds.map(Duration::from_secs).ok_or_else(|| {
            Error::project(format!("`{text}` is not a whole number with a unit, such as 7d, 12h, 30m or 0s"))
        })
    }
}

/// Reads changes from the defaults, such as `file_rows=100,pruning=off`.
impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut tuning = Self::default();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let invalid = |wanted: &str| Error::project(format!("`{name}` must be {wanted}, not `{value}`"));
            let count = || value.parse().ok().filter(|&count: &usize| count > 0).ok_or_else(|| invalid("above 0"));
            let switch = || match value {
                "on" | "off" => Ok(value == "on"),
                _ => Err(invalid("`on` or `off`")),
            };
            match name {
                "memory_limit" => tuning.memory_limit = Some(count()?),
                "file_rows" => tuning.file_rows = count()?,
                "row_group_rows" => tuning.row_group_rows = count()?,
                "index_rows" => tuning.index_rows = count()? as u64,
                "cluster_rows" => tuning.cluster_rows = count()? as u64,
                "pruning" => tuning.pruning = switch()?,
                "skip_unchanged" => tuning.skip_unchanged = switch()?,
                "skip_stored_inputs" => tuning.skip_stored_inputs = switch()?,
                "skip_current" => tuning.skip_current = switch()?,
                "maintenance" => tuning.maintenance = switch()?,
                "cost_choice" => tuning.cost_choice = switch()?,
                "source_cache" => tuning.source_cache = switch()?,
                "key_index" => tuning.key_index = switch()?,
                "hash_latest" => tuning.hash_latest = switch()?,
                "join_order" => tuning.join_order = switch()?,
                "known_tests" => tuning.known_tests = switch()?,
                "notices" => tuning.notices = switch()?,
                "compaction" => tuning.compaction = switch()?,
                "delta_log" => tuning.delta_log = switch()?,
                "retention" => tuning.retention = Some(Self::parse_period(value)?),
                "grace" => tuning.grace = Self::parse_period(value)?,
                _ => return Err(Error::project(format!("unknown tuning setting `{name}`"))),
            }
        }
        Ok(tuning)
    }
}
