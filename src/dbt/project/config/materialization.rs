//! How a model is stored: its config, validated into types with no invalid state.

use crate::project::Microbatch;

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
            Self::Merge(..) => "merge",
            Self::Overwrite(_) => "insert_overwrite",
            Self::Microbatch(_) => "microbatch",
        }
    }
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
