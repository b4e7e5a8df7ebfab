//! How a model is stored: its config, validated into types with no invalid state.

use serde_json::{Map, Value as Json};

use super::validate::refuse_config;
use super::{MergeClause, choose, merge_clauses, replaced_macros};
use crate::project::{Microbatch, Node};
use crate::template::Globals;
use crate::{Dialect, Result};

/// What a model becomes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Materialization {
    /// A query kept in the lake.
    View,
    /// A query that its readers inline.
    Ephemeral,
    /// A table that every run replaces.
    Table(Layout),
    /// A table that every run brings up to date from the changes of its inputs.
    Maintained(Layout),
    /// A table that every run adds to.
    Incremental(Incremental),
}

/// How rows are grouped into files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Columns or SQL expressions: `cluster_by`, or else the fields of `partition_by`.
    pub cluster_by: Vec<String>,
}

/// The config of an incremental model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incremental {
    /// How rows are grouped into files.
    pub layout: Layout,
    /// Which stored rows a batch replaces.
    pub strategy: Strategy,
    /// What happens when the batch's columns differ from the table's.
    pub on_schema_change: OnSchemaChange,
    /// The model's own `full_refresh`, which beats `--full-refresh`.
    pub full_refresh: Option<bool>,
}

/// Which stored rows a batch replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    /// No row. `merge` and `delete+insert` without a key are this too.
    Append,
    /// Every row whose key is in the batch.
    DeleteInsert(Matching),
    /// Rows whose key is in the batch take its values.
    Merge(Matching, UpdateColumns),
    /// Those that the clauses of a merge choose. With no key, no row matches.
    Clauses(Matching, Vec<MergeClause>),
    /// Those whose key has a later change in the batch.
    ApplyChanges(Feed),
    /// Every row of the batch's partitions.
    Overwrite(Partitioning),
    /// Every row of a window of event time. A run is several batches.
    Microbatch(Microbatch),
}

impl Strategy {
    /// As `incremental_strategy` spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::DeleteInsert(_) => "delete+insert",
            Self::Merge(..) | Self::Clauses(..) => "merge",
            Self::ApplyChanges(_) => "apply_changes",
            Self::Overwrite(_) => "insert_overwrite",
            Self::Microbatch(_) => "microbatch",
        }
    }
}

/// How a batch's rows are changes to keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Feed {
    /// `unique_key`.
    pub key: Vec<String>,
    /// Columns or SQL expressions that order a key's changes.
    pub sequence_by: Vec<String>,
    /// The SQL condition that a change is a delete.
    pub delete_when: Option<String>,
}

/// How a batch row finds stored rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matching {
    /// `unique_key` as written: at least one column, SQL expression or comma list of those.
    pub key: Vec<String>,
    /// `incremental_predicates`: SQL conditions that a stored row must also meet.
    pub predicates: Vec<String>,
    /// What a wholly NULL key means.
    pub null_keys: NullKeys,
}

/// What happens when both the batch and the table have a wholly NULL key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NullKeys {
    /// The run fails.
    #[default]
    Refuse,
    /// The two NULL keys count as equal.
    Match,
    /// The batch's rows are added.
    Insert,
}

/// The columns that a merge changes in a stored row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum UpdateColumns {
    /// Every column that the batch has.
    All,
    /// `merge_update_columns`.
    Only(Vec<String>),
    /// `merge_exclude_columns`.
    Except(Vec<String>),
}

/// The unit that `insert_overwrite` replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Partitioning {
    /// `partition_by`. With none, the whole table is one partition.
    pub fields: Vec<PartitionField>,
    /// `partitions`: SQL values of partitions that are replaced even when the batch has no row for them.
    pub listed: Vec<String>,
}

/// One part of `partition_by`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionField {
    /// A column or a SQL expression.
    pub field: String,
    /// Which of its values share a partition.
    pub grain: Grain,
}

/// Which values share a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grain {
    /// Equal values; timestamps share their date's partition.
    Value,
    /// Times in one hour.
    Hour,
    /// Times in one day.
    Day,
    /// Times in one month.
    Month,
    /// Times in one year.
    Year,
    /// Integers in one step of a range. All values outside the range share a partition.
    Range {
        /// The first value.
        start: i64,
        /// The first value past the range.
        end: i64,
        /// The step, above zero.
        interval: i64,
    },
}

/// What happens when a batch's columns differ from the table's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnSchemaChange {
    /// New columns are left out, and a missing one is an error.
    #[default]
    Ignore,
    /// Any difference is an error.
    Fail,
    /// New columns are added, and missing ones are kept.
    AppendNewColumns,
    /// The table takes the batch's columns and types.
    SyncAllColumns,
}

#[derive(Clone, Copy, PartialEq)]
enum Named {
    Append,
    DeleteInsert,
    Merge,
    Overwrite,
    Microbatch,
    ApplyChanges,
}

const STRATEGIES: [(&str, Named); 6] = [
    ("append", Named::Append),
    ("delete+insert", Named::DeleteInsert),
    ("merge", Named::Merge),
    ("insert_overwrite", Named::Overwrite),
    ("microbatch", Named::Microbatch),
    ("apply_changes", Named::ApplyChanges),
];

const SCHEMA_CHANGES: [(&str, OnSchemaChange); 4] = [
    ("ignore", OnSchemaChange::Ignore),
    ("fail", OnSchemaChange::Fail),
    ("append_new_columns", OnSchemaChange::AppendNewColumns),
    ("sync_all_columns", OnSchemaChange::SyncAllColumns),
];

const GRANULARITIES: [(&str, Grain); 4] =
    [("hour", Grain::Hour), ("day", Grain::Day), ("month", Grain::Month), ("year", Grain::Year)];

/// The configs that hold SQL, in which `this` and `ref()` can appear.
pub(crate) const SQL_CONFIGS: [&str; 7] = [
    "incremental_predicates",
    "predicates",
    "partitions",
    "merge_update_condition",
    "merge_insert_condition",
    "merge_update_set_expressions",
    "merge_clauses",
];

pub(super) fn layout(node: &Node) -> Result<Layout> {
    let mut cluster_by = expressions(node, "cluster_by")?;
    let partition_by = partition_fields(node)?;
    if cluster_by.is_empty() {
        cluster_by = partition_by.into_iter().map(|part| part.field).collect();
    }
    Ok(Layout { cluster_by })
}

pub(super) fn incremental(node: &Node, dialect: Dialect, globals: &Globals) -> Result<Incremental> {
    let named = match (node.text("incremental_strategy")?, dialect) {
        (None | Some("default"), Dialect::Snowflake) => Named::Merge,
        (None | Some("default"), Dialect::DuckDb) => Named::DeleteInsert,
        (Some(_), _) => node.choice("incremental_strategy", &STRATEGIES)?.unwrap_or(Named::Append),
    };
    check_unchanged(node, named, dialect, globals)?;
    let (matching, columns) = (matching(node, named)?, update_columns(node)?);
    let clauses = if named == Named::Merge { merge_clauses::read(node, &columns)? } else { None };
    let strategy = match (named, matching) {
        (_, matching) if clauses.is_some() => Strategy::Clauses(matching, clauses.unwrap_or_default()),
        (Named::ApplyChanges, matching) => Strategy::ApplyChanges(feed(node, matching, &columns)?),
        (Named::Overwrite, _) => Strategy::Overwrite(partitioning(node)?),
        (Named::Microbatch, _) => Strategy::Microbatch(Microbatch::read(node)?),
        (named, matching) if named == Named::Append || matching.key.is_empty() => Strategy::Append,
        (Named::DeleteInsert, matching) => Strategy::DeleteInsert(matching),
        (_, matching) => Strategy::Merge(matching, columns),
    };
    let mut layout = layout(node)?;
    if let (Strategy::Microbatch(batches), true) = (&strategy, layout.cluster_by.is_empty()) {
        layout.cluster_by.push(batches.event_time.clone());
    }
    Ok(Incremental {
        layout,
        strategy,
        on_schema_change: node.choice("on_schema_change", &SCHEMA_CHANGES)?.unwrap_or_default(),
        full_refresh: node.flag("full_refresh")?,
    })
}

/// Refuses the configs and macros by which a project changes the statements of a strategy.
fn check_unchanged(node: &Node, named: Named, dialect: Dialect, globals: &Globals) -> Result<()> {
    let (configs, macros) = match (named, dialect) {
        (Named::Append, _) => ("", "get_incremental_append_sql get_insert_into_sql"),
        (Named::DeleteInsert, _) => ("", "get_incremental_delete_insert_sql get_delete_insert_merge_sql"),
        (Named::Merge, Dialect::DuckDb) => {
            ("", "get_incremental_merge_sql get_merge_sql merge_join_clause merge_clause_defaults")
        }
        (Named::Merge, Dialect::Snowflake) => {
            ("", "get_incremental_merge_sql get_merge_sql get_merge_update_columns get_merge_unique_key_match equals")
        }
        (Named::Overwrite, _) => (
            "overwrite_columns",
            "get_incremental_insert_overwrite_sql get_insert_overwrite_merge_sql insert_overwrite_get_sql",
        ),
        (Named::Microbatch, _) => ("", "get_incremental_microbatch_sql"),
        (Named::ApplyChanges, _) => ("", "get_incremental_apply_changes_sql"),
    };
    if let Some(key) = configs.split_whitespace().find(|key| node.setting(key).is_some()) {
        return Err(refuse_config(node, key, &format!("`{key}`")));
    }
    if matches!(node.text("incremental_strategy")?, None | Some("default")) {
        replaced_macros::refuse(node, globals, "get_incremental_default_sql")?;
    }
    replaced_macros::refuse(node, globals, macros)
}

fn feed(node: &Node, matching: Matching, columns: &UpdateColumns) -> Result<Feed> {
    let fault = |message: &str| node.config_error("incremental_strategy", format!("`apply_changes` {message}"));
    let sequence_by = expressions(node, "sequence_by")?;
    if matching.key.is_empty() || sequence_by.is_empty() {
        return Err(fault("needs a `unique_key` and a `sequence_by`")
            .with_hint("set `sequence_by` to what orders a key's changes, such as a log position"));
    }
    if !matching.predicates.is_empty() || *columns != UpdateColumns::All {
        return Err(fault("replaces whole rows wherever they are, so it takes no predicates and no list of columns"));
    }
    Ok(Feed { key: matching.key, sequence_by, delete_when: node.text("delete_when")?.map(str::to_owned) })
}

fn matching(node: &Node, named: Named) -> Result<Matching> {
    let using = if named == Named::Merge { node.texts("merge_on_using_columns")? } else { Vec::new() };
    let key = if using.is_empty() { node.texts("unique_key")? } else { using };
    let mut predicates = node.texts("predicates")?;
    if predicates.is_empty() {
        predicates = node.texts("incremental_predicates")?;
    }
    let null_keys = node.choice("null_keys", &[("match", NullKeys::Match), ("insert", NullKeys::Insert)])?;
    Ok(Matching { key, predicates, null_keys: null_keys.unwrap_or_default() })
}

fn update_columns(node: &Node) -> Result<UpdateColumns> {
    match (node.texts("merge_update_columns")?, node.texts("merge_exclude_columns")?) {
        (only, except) if only.is_empty() && except.is_empty() => Ok(UpdateColumns::All),
        (only, except) if except.is_empty() => Ok(UpdateColumns::Only(only)),
        (only, except) if only.is_empty() => Ok(UpdateColumns::Except(except)),
        _ => Err(node
            .config_error("merge_exclude_columns", "`merge_update_columns` and `merge_exclude_columns` are both set")
            .with_hint("keep one of them")),
    }
}

fn partitioning(node: &Node) -> Result<Partitioning> {
    let fields = partition_fields(node)?;
    let listed = match node.setting("partitions") {
        Some(Json::Array(values)) if values.iter().all(Json::is_number) => values.iter().map(Json::to_string).collect(),
        _ => node.texts("partitions")?,
    };
    if !listed.is_empty() && fields.len() != 1 {
        return Err(node.config_error("partitions", "`partitions` needs a `partition_by` of exactly one field"));
    }
    Ok(Partitioning { fields, listed })
}

fn partition_fields(node: &Node) -> Result<Vec<PartitionField>> {
    match node.setting("partition_by") {
        Some(Json::Object(dict)) if dict.is_empty() => Ok(Vec::new()),
        Some(Json::Object(dict)) => Ok(vec![partition_dict(node, dict)?]),
        _ => {
            let fields = expressions(node, "partition_by")?;
            Ok(fields.into_iter().map(|field| PartitionField { field, grain: Grain::Value }).collect())
        }
    }
}

fn partition_dict(node: &Node, dict: &Map<String, Json>) -> Result<PartitionField> {
    let fault = |message: &str| node.config_error("partition_by", format!("in `partition_by`, {message}"));
    let get = |key| dict.get(key).filter(|value| !value.is_null());
    let text =
        |key| get(key).map(|value| value.as_str().ok_or_else(|| fault(&format!("`{key}` must be text")))).transpose();
    let field = text("field")?.ok_or_else(|| fault("`field` is missing"))?.to_owned();
    if get("time_ingestion_partitioning").is_some_and(|on| on != false) {
        return Err(fault("incx does not support `time_ingestion_partitioning`"));
    }
    let data_type = text("data_type")?.unwrap_or("date").to_lowercase();
    let grain = if let Some(range) = get("range") {
        match ["start", "end", "interval"].map(|key| range.get(key).and_then(Json::as_i64)) {
            [Some(start), Some(end), Some(interval)] if start < end && interval > 0 => {
                Grain::Range { start, end, interval }
            }
            _ => return Err(fault("`range` needs integers: a `start` below its `end`, and an `interval` above 0")),
        }
    } else if data_type.starts_with("date") || data_type.starts_with("timestamp") {
        let word = text("granularity")?.unwrap_or("day");
        choose(word, &GRANULARITIES).map_err(|hint| fault(&format!("`{word}` is not a granularity")).with_hint(hint))?
    } else {
        Grain::Value
    };
    Ok(PartitionField { field, grain })
}

/// A list of SQL expressions, any item of which may itself be a comma list.
pub(super) fn expressions(node: &Node, key: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for text in node.texts(key)? {
        let (mut depth, mut quote) = (0, None);
        let items = text.split(|c| {
            match (quote, c) {
                (None, '\'' | '"') => quote = Some(c),
                (None, '(' | '[') => depth += 1,
                (None, ')' | ']') => depth -= 1,
                (Some(open), _) if open == c => quote = None,
                _ => {}
            }
            c == ',' && depth == 0 && quote.is_none()
        });
        found.extend(items.map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned));
    }
    Ok(found)
}
