//! The SQL of a snapshot. Keys, times and hashes are computed in the project's dialect, so that they are dbt's.
//!
//! A key's versions follow one another: none ends before it begins, or begins before the last one ends. Where dbt's
//! times would break that, the time of the run is used.

use itertools::Itertools;

use crate::build::model::{INNER, around, quoted};
use crate::{Error, Result};
use incx_dbt::project::{Change, HardDeletes, MetaColumns, SnapshotConfig};
use incx_storage::format::{ColumnType, Cte, Query, TableSchema};

/// The query's rows, with their key and their time.
const SOURCE: &str = "dbt_internal_source_rows";
/// The table's current versions, with their key.
const CURRENT: &str = "dbt_internal_current_rows";
/// When the last of each key's ended versions ended.
const ENDED: &str = "dbt_internal_ended_rows";
/// The changed rows, with the version that each ends and the time at which it begins.
const CHANGED: &str = "dbt_internal_changed_rows";

pub struct Queries<'a> {
    pub config: &'a SnapshotConfig,
    pub query: &'a Query,
    /// The query's columns.
    pub source: &'a TableSchema,
    /// The table's name as SQL and its columns, unless this is the first build.
    pub stored: Option<(String, &'a TableSchema)>,
}

/// A column's name, given as SQL.
pub fn unquoted(name: &str) -> &str {
    name.trim_matches('"')
}

impl Queries<'_> {
    /// The columns that the table must have beside the query's.
    pub fn meta_columns(&self) -> Vec<&str> {
        let MetaColumns { scd_id, updated_at, valid_from, valid_to, is_deleted } = &self.config.columns;
        let always = [scd_id, updated_at, valid_from, valid_to].into_iter();
        always.chain(self.marks_deletions().then_some(is_deleted)).map(|name| unquoted(name)).collect()
    }

    /// Where the query has the columns whose change makes a new version.
    pub fn checked_columns(&self) -> Result<Vec<usize>> {
        let find = |name: &String| {
            self.source.position(unquoted(name)).ok_or_else(|| {
                Error::query(format!("`check_cols` names `{name}`, which is not a column of the query"))
                    .with_suggestion(name, self.source.names())
            })
        };
        match &self.config.change {
            Change::Timestamp => Ok(Vec::new()),
            Change::AnyColumn => Ok((0..self.source.columns.len()).collect()),
            Change::Columns(names) => names.iter().map(find).collect(),
        }
    }

    pub fn keys(&self) -> Query {
        self.over_source(format!("select {} from {SOURCE} s", self.key_of("s").join(", ")))
    }

    /// Every row, as a first version.
    pub fn first_versions(&self) -> Query {
        self.over_source(format!("select {} from {SOURCE} s", self.new_version("s.dbt_time")))
    }

    /// For each row that is new or has changed: whether it ends a version, the time, the stored columns that tell that
    /// version from others, and then the new version.
    pub fn changes(&self, telling: &[String]) -> Result<Query> {
        let MetaColumns { updated_at, valid_from, is_deleted, .. } = &self.config.columns;
        let differs = |at: usize| match &self.source.columns[at].name {
            name if self.stores(name) => format!("(t.{name} is distinct from s.{name})", name = quoted(name)),
            _ => "true".to_owned(),
        };
        let mut reasons = self.checked_columns()?.into_iter().map(differs).collect_vec();
        if self.config.change == Change::Timestamp {
            // A version that began later than its row was updated still gives way to any newer update.
            reasons.push(format!("t.{valid_from} < s.dbt_time or t.{updated_at} < s.dbt_time"));
            reasons.push(format!("t.{valid_from} is null and s.dbt_time is not null"));
        }
        reasons.extend(self.marks_deletions().then(|| format!("t.{is_deleted} = 'True'")));
        let changed = format!(
            "select s.*, t.dbt_present is not null as dbt_ends, t.{valid_from} as dbt_began, {} \
             from {SOURCE} s left join {CURRENT} t on {} where t.dbt_present is null or {}",
            ended_columns(telling),
            self.same_key(),
            any_of(&reasons),
        );
        let floor = "case when s.dbt_ends then s.dbt_began else t.dbt_last_end end";
        let start = format!(
            "case when s.dbt_time < {floor} or (s.dbt_time is null and not s.dbt_ends and {floor} is not null) \
             then {} else s.dbt_time end",
            self.not_before(floor),
        );
        let ended_columns = (0..telling.len()).map(|at| format!("s.dbt_ended_{at}")).join(", ");
        let mut query = self.over_both(format!(
            "select s.dbt_ends, {start} as dbt_start, {ended_columns}, {} from {CHANGED} s left join {ENDED} t on {}",
            self.new_version(&start),
            self.same_key(),
        ));
        query.ctes.push(Cte { name: CHANGED.to_owned(), sql: changed });
        Ok(query)
    }

    /// The same for each key that has left the query. There is a new version only if deletions are recorded.
    pub fn deletions(&self, telling: &[String]) -> Query {
        let MetaColumns { scd_id, valid_from, is_deleted, .. } = &self.config.columns;
        let end = format!("case when {now} < t.{valid_from} then t.{valid_from} else {now} end", now = self.now());
        let mut select = vec![format!("true as dbt_ends, {end} as dbt_start"), ended_columns(telling)];
        if self.config.hard_deletes == HardDeletes::NewRecord {
            select
                .extend(self.source.names().filter(|name| self.stores(name)).map(|name| format!("t.{}", quoted(name))));
            select.push(self.meta(&[format!("t.{scd_id}")], (&end, &end), "True"));
        }
        let is_live = self.marks_deletions().then(|| format!(" and (t.{is_deleted} is distinct from 'True')"));
        self.over_both(format!(
            "select {} from {CURRENT} t left join {SOURCE} s on {} where s.dbt_present is null{}",
            select.join(", "),
            self.same_key(),
            is_live.unwrap_or_default(),
        ))
    }

    /// The key of each current version, unless it is wholly NULL.
    pub fn current_keys(&self) -> Query {
        let key = self.key_of("t");
        let has_key = key.iter().map(|part| format!("{part} is not null")).join(" or ");
        self.over_both(format!("select {} from {CURRENT} t where {has_key}", key.join(", ")))
    }

    /// One row if a key's last version counts as ended and yet lasts into the future, as it does once
    /// `dbt_valid_to_current` has changed. Only a time can be in the future.
    pub fn left_open(&self) -> Option<Query> {
        let MetaColumns { valid_from, valid_to, .. } = &self.config.columns;
        let (table, _) = self.stored.as_ref().filter(|_| self.keeps_times())?;
        let sql = format!(
            "select 1 as dbt_found from (select {keyed} from {table}) t group by {key} \
             having count(case when {is_current} then 1 end) = 0 \
             and max({valid_to}) > max({valid_from}) and max({valid_to}) > {now} + interval '1 day' limit 1",
            keyed = self.keyed(),
            key = self.key_of("t").join(", "),
            is_current = self.is_current(),
            now = self.now(),
        );
        Some(sql.as_str().into())
    }

    /// The condition that a stored version has not ended.
    pub fn is_current(&self) -> String {
        let valid_to = &self.config.columns.valid_to;
        match &self.config.valid_to_current {
            Some(open) => format!("{valid_to} is null or {valid_to} = ({open}\n)"),
            None => format!("{valid_to} is null"),
        }
    }

    fn stores(&self, column: &str) -> bool {
        self.stored.as_ref().is_some_and(|(_, table)| table.position(column).is_some())
    }

    /// A table that has the mark keeps it right, whatever the config now says.
    fn marks_deletions(&self) -> bool {
        let name = unquoted(&self.config.columns.is_deleted);
        self.config.hard_deletes == HardDeletes::NewRecord
            || (self.stores(name) && self.source.position(name).is_none())
    }

    /// The type of the table's times.
    fn time_type(&self) -> Option<&ColumnType> {
        let (_, table) = self.stored.as_ref()?;
        Some(&table.columns.get(table.position(unquoted(&self.config.columns.valid_from))?)?.kind)
    }

    /// Whether the table's times can be compared with the clock. An `updated_at` may also be a counter, or text.
    fn keeps_times(&self) -> bool {
        self.time_type().map(ColumnType::arrow).is_some_and(|kind| !kind.is_numeric() && !kind.is_string())
    }

    /// The time of the run, as the table's times are typed.
    fn now(&self) -> String {
        let now = format!("({}\n)", self.config.clock);
        match self.time_type() {
            // To Snowflake, `timestamptz` is the type that keeps an offset.
            Some(ColumnType::TimestampTz) => format!("cast({now} as timestamp_ltz)"),
            Some(kind) => format!("cast({now} as {kind})"),
            None => now,
        }
    }

    /// The time of the run, or `floor` if that is later.
    fn not_before(&self, floor: &str) -> String {
        match self.keeps_times() {
            true => format!("case when {now} < {floor} then {floor} else {now} end", now = self.now()),
            false => floor.to_owned(),
        }
    }

    fn key_of(&self, alias: &str) -> Vec<String> {
        (0..self.config.key.len()).map(|part| format!("{alias}.dbt_key_{part}")).collect()
    }

    fn same_key(&self) -> String {
        // A key of one part is never NULL in the query.
        let equals = if self.config.key.len() == 1 { "=" } else { "is not distinct from" };
        self.key_of("s").iter().zip(self.key_of("t")).map(|(s, t)| format!("({s} {equals} {t})")).join(" and ")
    }

    fn new_version(&self, start: &str) -> String {
        let columns = self.source.names().map(|name| format!("s.{}", quoted(name))).join(", ");
        format!("{columns}, {}", self.meta(&self.key_of("s"), ("s.dbt_time", start), "False"))
    }

    fn meta(&self, identity: &[String], (updated, time): (&str, &str), deleted: &str) -> String {
        let MetaColumns { scd_id, updated_at, valid_from, valid_to, is_deleted } = &self.config.columns;
        let hashed = identity.iter().map(String::as_str).chain([time]);
        let hashed = hashed.map(|part| format!("coalesce(cast({part} as varchar), '')")).join(" || '|' || ");
        let end = match &self.config.valid_to_current {
            Some(open) => format!("coalesce(nullif({time}, {time}), {open}\n)"),
            None => format!("nullif({time}, {time})"),
        };
        let mark = if self.marks_deletions() { format!(", '{deleted}' as {is_deleted}") } else { String::new() };
        format!(
            "md5({hashed}) as {scd_id}, {updated} as {updated_at}, {time} as {valid_from}, {end} as {valid_to}{mark}"
        )
    }

    /// All of a relation's columns, and its key.
    fn keyed(&self) -> String {
        let key = self.config.key.iter().enumerate().map(|(part, sql)| format!("{sql}\n as dbt_key_{part}"));
        format!("*, true as dbt_present, {}", key.format(", "))
    }

    fn over_source(&self, sql: String) -> Query {
        let time = self.config.updated_at.clone().unwrap_or_else(|| self.now());
        let source = around(self.query, INNER, format!("select {}, {time}\n as dbt_time from {INNER}", self.keyed()));
        around(&source, SOURCE, sql)
    }

    fn over_both(&self, sql: String) -> Query {
        let mut query = self.over_source(sql);
        let Some((table, _)) = &self.stored else { return query };
        let (keyed, is_current, key) = (self.keyed(), self.is_current(), self.key_of("t").join(", "));
        let current = format!("select {keyed} from {table} where {is_current}");
        // A version that begins with the run can overlap only those that end later, and statistics rule out the rest.
        let valid_to = &self.config.columns.valid_to;
        let matters =
            if self.config.updated_at.is_some() { "true".into() } else { format!("{valid_to} > {}", self.now()) };
        let ended = format!(
            "select {key}, max({valid_to}) as dbt_last_end \
             from (select {keyed} from {table} where not ({is_current}) and {matters}) t group by {key}",
        );
        query.ctes.extend([(CURRENT, current), (ENDED, ended)].map(|(name, sql)| Cte { name: name.to_owned(), sql }));
        query
    }
}

/// The columns that tell a current version from others, under names that no query has.
fn ended_columns(telling: &[String]) -> String {
    telling.iter().enumerate().map(|(at, name)| format!("t.{} as dbt_ended_{at}", quoted(name))).join(", ")
}

/// Joins conditions as a balanced tree, since a wide table would nest too deep in a chain.
fn any_of(conditions: &[String]) -> String {
    match conditions.split_at(conditions.len() / 2) {
        ([], only) => only.concat(),
        (left, right) => format!("({}) or ({})", any_of(left), any_of(right)),
    }
}
