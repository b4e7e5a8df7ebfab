//! `on_schema_change`: the table's next columns, given the batch's.

use arrow::datatypes::Schema;
use itertools::Itertools;

use crate::{Error, Result};
use incx_dbt::project::OnSchemaChange;
use incx_storage::format::{Column, FieldId, TableSchema};
use incx_storage::time::{Kind, TimeZone};

pub struct Evolution {
    pub schema: TableSchema,
    /// Files that hold any of these must be rewritten, since other engines match columns by name and type.
    pub stale: Vec<FieldId>,
    pub notices: Vec<String>,
}

pub fn evolve(table: &TableSchema, batch: &Schema, rule: OnSchemaChange) -> Result<Evolution> {
    table.refuse_constraints()?;
    let sent = TableSchema::for_rows(batch)?;
    let (table, first_typed) = &with_first_types(table, &sent);
    let added = sent.columns.iter().filter(|column| table.position(&column.name).is_none()).collect_vec();
    let missing = table.columns.iter().filter(|column| sent.position(&column.name).is_none()).collect_vec();
    // A bare NULL has no type, so it fits any column.
    let typed = sent.columns.iter().zip(batch.fields()).filter(|(_, field)| !field.data_type().is_null());
    let paired = typed.filter_map(|(new, _)| Some((table.position(&new.name)?, new)));
    // A time that has more digits, or an offset, has not changed its type. The column makes room for it.
    let (mut widened, mut retyped) = (table.clone(), Vec::new());
    for (at, new) in paired {
        match table.columns[at].kind.finest(&new.kind) {
            Some(kind) => widened.columns[at].kind = kind,
            None => retyped.push((at, new)),
        }
    }
    let retypings =
        retyped.iter().map(|(at, new)| format!("`{}` from {} to {}", new.name, table.columns[*at].kind, new.kind));
    let (added_names, missing_names, retypings) = (names(&added), names(&missing), retypings.collect_vec().join(", "));
    let say = |parts: &[(&str, &String)]| {
        parts.iter().filter(|(_, list)| !list.is_empty()).map(|(verb, list)| format!("{verb} {list}")).join("; ")
    };

    let mut next = Evolution { schema: widened, stale: Vec::new(), notices: Vec::new() };
    let notice = match rule {
        OnSchemaChange::Ignore if !missing.is_empty() => {
            return Err(Error::query(format!("the model no longer gives {missing_names}, which the table has"))
                .with_hint(
                    "set on_schema_change to 'append_new_columns' or 'sync_all_columns', or run with `--full-refresh`",
                ));
        }
        OnSchemaChange::Ignore if added.is_empty() => String::new(),
        OnSchemaChange::Ignore => {
            format!(
                "left out the new column(s) {added_names}; to store them, set on_schema_change='append_new_columns'"
            )
        }
        OnSchemaChange::Fail => {
            match say(&[("adds", &added_names), ("drops", &missing_names), ("retypes", &retypings)]) {
                none if none.is_empty() => none,
                changes => {
                    return Err(Error::query(format!("on_schema_change is 'fail', and the model {changes}"))
                        .with_hint("run with `--full-refresh`, or choose another on_schema_change"));
                }
            }
        }
        OnSchemaChange::AppendNewColumns => {
            next.add(&added);
            say(&[("added", &added_names), ("new rows have NULL in", &missing_names)])
        }
        OnSchemaChange::SyncAllColumns => {
            for (at, new) in retyped {
                next.schema.columns[at].kind = new.kind.clone();
                next.stale.push(table.columns[at].id);
            }
            next.schema.columns.retain(|column| !missing.contains(&column));
            next.schema.dropped.extend(missing.into_iter().cloned());
            next.add(&added);
            say(&[("added", &added_names), ("dropped", &missing_names), ("retyped", &retypings)])
        }
    };
    // An enum gains labels with no change to the rows that store it.
    for column in &mut next.schema.columns {
        if let Some(new) = sent
            .position(&column.name)
            .map(|at| &sent.columns[at])
            .filter(|new| new.kind == column.kind && !new.untyped)
        {
            column.declared.clone_from(&new.declared);
        }
    }
    next.stale.extend(first_typed);
    next.notices.extend(Some(notice).filter(|notice| !notice.is_empty()));
    Ok(next)
}

/// The table once its untyped columns have the batch's types, as in a full refresh, and the columns that this retypes.
fn with_first_types(table: &TableSchema, sent: &TableSchema) -> (TableSchema, Vec<FieldId>) {
    let (mut table, mut retyped) = (table.clone(), Vec::new());
    for column in table.columns.iter_mut().filter(|column| column.untyped) {
        if let Some(new) = sent.position(&column.name).map(|at| &sent.columns[at]).filter(|new| !new.untyped) {
            retyped.extend((column.kind != new.kind).then_some(column.id));
            (column.kind, column.untyped) = (new.kind.clone(), false);
        }
    }
    (table, retyped)
}

impl Evolution {
    fn add(&mut self, columns: &[&Column]) {
        for column in columns {
            let namesakes =
                self.schema.dropped.iter().filter(|old| old.name.to_lowercase() == column.name.to_lowercase());
            self.stale.extend(namesakes.map(|old| old.id));
            let added = self.schema.add(&column.name, column.kind.clone());
            (added.untyped, added.declared) = (column.untyped, column.declared.clone());
        }
    }
}

fn names(columns: &[&Column]) -> String {
    columns.iter().map(|column| format!("`{}`", column.name)).join(", ")
}

/// Rows are fitted to a table in UTC, so in another zone a column must not need the zone to take its values.
pub fn refuse_zone_casts(stored: &TableSchema, table: &TableSchema, batch: &Schema, zone: TimeZone) -> Result<()> {
    for field in batch.fields().iter().filter(|_| !zone.is_utc()) {
        let [before, column] = [stored, table].map(|table| table.position(field.name()).map(|at| &table.columns[at]));
        let Some(column) = column else { continue };
        // Stored instants would all be given the offset of UTC.
        let column = before.filter(|before| before.kind.finest(&column.kind).is_some()).unwrap_or(column);
        let needs_zone = match (Kind::of(field.data_type()), Kind::of(&column.kind.arrow())) {
            (Some(from), Some(to)) => from != to && (from.is_zoned() || to.is_zoned()),
            (None, to) => field.data_type().is_string() && to.is_some_and(Kind::is_zoned),
            _ => false,
        };
        if needs_zone {
            let (name, kind) = (&column.name, &column.kind);
            return Err(Error::query(format!("column `{name}` is {kind}, and the model gives another kind of time"))
                .with_hint("cast it in the model, or retype the column with `--full-refresh`"));
        }
    }
    Ok(())
}
