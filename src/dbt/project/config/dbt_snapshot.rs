//! The config of a dbt snapshot, which keeps the history of a query's rows.

use super::materialization;
use crate::Result;
use crate::project::{Layout, Node};

/// How a snapshot keeps the history of its query's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotConfig {
    /// `unique_key`: at least one column or SQL expression.
    pub key: Vec<String>,
    /// What makes a row a new version.
    pub change: Change,
    /// The SQL for when a version began. Without it, that is the time of the run.
    pub updated_at: Option<String>,
    /// The SQL for the time of the run, which a run takes from the macro `snapshot_get_time`.
    pub clock: String,
    /// What becomes of a key that leaves the query.
    pub hard_deletes: HardDeletes,
    /// The SQL that a current version has for its end, in place of NULL.
    pub valid_to_current: Option<String>,
    /// The columns that the snapshot adds.
    pub columns: MetaColumns,
    /// How rows are grouped into files.
    pub layout: Layout,
}

/// What makes a row a new version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The row's `updated_at` is later than the start of the current version.
    Timestamp,
    /// One of these columns differs.
    Columns(Vec<String>),
    /// Any column differs.
    AnyColumn,
}

/// What becomes of a key that leaves a snapshot's query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HardDeletes {
    /// The key's version stays current.
    Ignore,
    /// The key's version ends.
    Invalidate,
    /// The key's version ends, and one that is marked as deleted begins.
    NewRecord,
}

/// The names of the columns that a snapshot adds, as SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetaColumns {
    /// `dbt_scd_id`.
    pub scd_id: String,
    /// `dbt_updated_at`.
    pub updated_at: String,
    /// `dbt_valid_from`.
    pub valid_from: String,
    /// `dbt_valid_to`.
    pub valid_to: String,
    /// `dbt_is_deleted`.
    pub is_deleted: String,
}

const META_COLUMNS: [&str; 5] = ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"];

impl SnapshotConfig {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let missing = |key: &str| node.config_error("strategy", format!("the snapshot needs the config `{key}`"));
        let sql = |key| node.text(key).map(|sql| sql.filter(|sql| !sql.trim().is_empty()).map(str::to_owned));
        let is_timed = node.choice("strategy", &[("timestamp", true), ("check", false)])?;
        let (key, updated_at) = (materialization::expressions(node, "unique_key")?, sql("updated_at")?);
        let checked = materialization::expressions(node, "check_cols")?;
        let change = match is_timed.ok_or_else(|| missing("strategy"))? {
            _ if key.is_empty() => return Err(missing("unique_key")),
            true if updated_at.is_none() => return Err(missing("updated_at")),
            true => Change::Timestamp,
            false if checked.is_empty() => return Err(missing("check_cols").with_hint("list columns, or write 'all'")),
            false if checked == ["all"] => Change::AnyColumn,
            false => Change::Columns(checked),
        };
        Ok(Self {
            key,
            change,
            updated_at,
            clock: "cast(current_timestamp as timestamp)".to_owned(),
            hard_deletes: hard_deletes(node)?,
            valid_to_current: sql("dbt_valid_to_current")?,
            columns: meta_columns(node)?,
            layout: materialization::layout(node)?,
        })
    }
}

fn hard_deletes(node: &Node) -> Result<HardDeletes> {
    use HardDeletes::{Ignore, Invalidate, NewRecord};
    let choices = [("ignore", Ignore), ("invalidate", Invalidate), ("new_record", NewRecord)];
    match (node.choice("hard_deletes", &choices)?, node.flag("invalidate_hard_deletes")?) {
        (Some(_), Some(true)) => Err(node
            .config_error("hard_deletes", "`hard_deletes` and `invalidate_hard_deletes` are both set")
            .with_hint("keep `hard_deletes`")),
        (None, Some(true)) => Ok(Invalidate),
        (chosen, _) => Ok(chosen.unwrap_or(Ignore)),
    }
}

fn meta_columns(node: &Node) -> Result<MetaColumns> {
    const KEY: &str = "snapshot_meta_column_names";
    let wrong = || node.wrong_type(KEY, "a map of dbt's column names to others");
    let mut names = META_COLUMNS.map(str::to_owned);
    let renamed = node.setting(KEY).map(|renamed| renamed.as_object().ok_or_else(wrong)).transpose()?;
    for (column, name) in renamed.into_iter().flatten().filter(|(_, name)| !name.is_null()) {
        let at = META_COLUMNS.iter().position(|known| known == column).ok_or_else(|| {
            node.config_error(KEY, format!("`{KEY}` names `{column}`, which snapshots do not add"))
                .with_suggestion(column, META_COLUMNS)
        })?;
        name.as_str().ok_or_else(wrong)?.trim().clone_into(&mut names[at]);
    }
    let [scd_id, updated_at, valid_from, valid_to, is_deleted] = names;
    Ok(MetaColumns { scd_id, updated_at, valid_from, valid_to, is_deleted })
}
