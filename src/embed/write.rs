//! What a write does to the stored rows.

use crate::{Error, Result};
use incx_dbt::project::{
    Grain, Matching, NullKeys, OnSchemaChange, PartitionField, Partitioning, Strategy, UpdateColumns,
};

/// How [`Table::write`](super::Table::write) applies rows. Each way has the rules of the incremental strategy of its
/// name. Keys and partitions are columns, or SQL expressions over them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Write {
    strategy: Result<Strategy>,
    pub(super) on_schema_change: Option<OnSchemaChange>,
}

impl Write {
    /// Adds the rows.
    pub fn append() -> Self {
        Self::of(Ok(Strategy::Append))
    }

    /// Gives each stored row the values of the one new row with its key, and adds the others.
    pub fn merge(key: &[&str]) -> Self {
        Self::of(matching(key).map(|matching| Strategy::Merge(matching, UpdateColumns::All)))
    }

    /// Like [`Self::merge`], but a stored row takes only these columns.
    pub fn merge_columns(key: &[&str], update: &[&str]) -> Self {
        let update = listed("the columns to update", update).map(UpdateColumns::Only);
        Self::of(matching(key).and_then(|matching| Ok(Strategy::Merge(matching, update?))))
    }

    /// Replaces all stored rows that have a key with all new rows that have it.
    pub fn delete_insert(key: &[&str]) -> Self {
        Self::of(matching(key).map(Strategy::DeleteInsert))
    }

    /// Replaces every stored row, even with none.
    pub fn overwrite() -> Self {
        Self::of(Ok(Strategy::Overwrite(Partitioning::default())))
    }

    /// Replaces the partitions that the new rows fall in. A timestamp's partition is its date.
    pub fn overwrite_partitions(by: &[&str]) -> Self {
        Self::of(listed("the partitioning", by).map(|by| {
            let fields = by.into_iter().map(|field| PartitionField { field, grain: Grain::Value }).collect();
            Strategy::Overwrite(Partitioning { fields, listed: Vec::new() })
        }))
    }

    /// Says what a wholly NULL key means when a stored row has one too. By default the write fails.
    pub fn null_keys(mut self, rule: NullKeys) -> Self {
        match &mut self.strategy {
            Ok(Strategy::Merge(matching, _) | Strategy::DeleteInsert(matching)) => matching.null_keys = rule,
            Ok(_) => self.strategy = Err(Error::project("`null_keys` is only for a write that has a key")),
            Err(_) => {}
        }
        self
    }

    /// Lets the rows have other columns than the table. By default that is an error.
    pub fn on_schema_change(self, rule: OnSchemaChange) -> Self {
        Self { on_schema_change: Some(rule), ..self }
    }

    pub(super) fn strategy(&self) -> Result<&Strategy> {
        self.strategy.as_ref().map_err(Error::clone)
    }

    fn of(strategy: Result<Strategy>) -> Self {
        Self { strategy, on_schema_change: None }
    }
}

fn matching(key: &[&str]) -> Result<Matching> {
    Ok(Matching { key: listed("the key", key)?, predicates: Vec::new(), null_keys: NullKeys::default() })
}

fn listed(what: &str, parts: &[&str]) -> Result<Vec<String>> {
    if parts.is_empty() {
        return Err(Error::project(format!("{what} must name at least one column")));
    }
    Ok(parts.iter().map(|&part| part.to_owned()).collect())
}
