//! A merge with clauses of the model's own, which runs as a `merge` statement on the staged batch.

use itertools::Itertools;

use super::strategy::{bind_key, kept_columns};
use crate::build::model::quoted;
use crate::commit::{Batch, TableWrite};
use crate::engine::{FormulaBinder, Session};
use crate::scan::Dataset;
use crate::statement::Merge;
use crate::write::Destination;
use crate::{Error, Result};
use incx_dbt::project::{Matching, MergeAction, MergeClause, NullKeys, When};
use incx_storage::format::{DataFile, TableSchema};

const TABLE: &str = "DBT_INTERNAL_DEST";
const BATCH: &str = "DBT_INTERNAL_SOURCE";
const NULL_KEYS: &str =
    "both the new rows and the table have a row whose `unique_key` is NULL; filter such rows out, or set `null_keys`";

pub struct BoundClauses {
    /// The key's columns.
    key: Vec<usize>,
    matching: Matching,
    clauses: Vec<MergeClause>,
}

impl BoundClauses {
    pub async fn new(
        session: &mut Session,
        table: &TableSchema,
        matching: &Matching,
        clauses: &[MergeClause],
    ) -> Result<Self> {
        let key = bind_key(&mut FormulaBinder::new(session, table)?, "unique_key", &matching.key).await?;
        let key: Option<_> = key.parts.iter().map(|part| part.plain).collect();
        let key = key
            .ok_or_else(|| Error::query("a merge with clauses or conditions needs a `unique_key` of plain columns"))?;
        Ok(Self { key, matching: matching.clone(), clauses: clauses.to_vec() })
    }

    /// Fails as a later run would, and reads no row.
    pub async fn check(&self, session: &mut Session, write: &TableWrite, batch: &Batch<'_>) -> Result<()> {
        self.merge(session, write, batch, &[]).await.map(drop)
    }

    pub async fn stage(&self, session: &mut Session, write: &mut TableWrite, batch: &Batch<'_>) -> Result<()> {
        // As files, the batch has the table's types and tells the optimizer its size. Only the rows that stay are checked.
        let unchecked = TableWrite::new(write.transaction.folder().clone(), None);
        let destination = Destination { checks: None, ..batch.destination(write) };
        let (files, _) = batch.write(session, &unchecked, &destination, u64::MAX).await?;
        let (merge, writer) = (self.merge(session, write, batch, &files).await?, write.writer(session, batch.columns));
        let (added, hidden, rows) = merge.run(session, writer).await?;
        write.transaction.folder().discard(files.into_iter().map(|file| file.path)).await;
        write.rows = rows;
        write.transaction.hide(hidden).await?;
        write.add(added);
        Ok(())
    }

    async fn merge<'a>(
        &self,
        session: &mut Session,
        write: &TableWrite,
        batch: &'a Batch<'_>,
        files: &[DataFile],
    ) -> Result<Merge<'a>> {
        let (schema, stored) = (&batch.columns.schema, write.stored(session).dataset);
        let rows = Dataset { name: BATCH.to_owned(), ..stored.of_drafts(write.transaction.folder(), schema, files) };
        // A join on `=` can prune the table, and means the same where the batch has no NULL.
        let has_nulls = |at: &usize| rows.files.iter().any(|file| file.stats[*at].nulls != Some(0));
        let sql = self.sql(write, batch, self.key.iter().any(has_nulls))?;
        let locals = [(BATCH.to_lowercase(), rows.into_source())].into();
        let planned = Merge::plan(session, &sql, locals, stored, schema).await;
        planned.map_err(|error| error.at_sql(None).context("in the merge's clauses"))
    }

    fn sql(&self, write: &TableWrite, batch: &Batch<'_>, has_nulls: bool) -> Result<String> {
        let key = self.key.iter().map(|&at| quoted(&batch.columns.schema.columns[at].name)).collect_vec();
        let equals = if has_nulls { "is not distinct from" } else { "=" };
        let all = |conditions: &[String]| conditions.iter().map(|condition| format!(" and ({condition}\n)")).join("");
        let same = key.iter().map(|column| format!("{BATCH}.{column} {equals} {TABLE}.{column}"));
        let (mut on, mut clauses) = (same.collect_vec(), String::new());
        let is_null = key.iter().map(|column| format!("{BATCH}.{column} is null")).join(" and ");
        match self.matching.null_keys {
            _ if self.key.is_empty() => on.push("false".to_owned()),
            _ if !has_nulls => {}
            NullKeys::Refuse => clauses = format!(" when matched and {is_null} then error '{NULL_KEYS}'"),
            NullKeys::Insert => on.push(format!("not ({is_null})")),
            NullKeys::Match => {}
        }
        for MergeClause { when, conditions, action } in &self.clauses {
            let when = match when {
                When::Matched => "matched",
                When::NotMatched => "not matched",
                When::NotMatchedBySource => "not matched by source",
            };
            clauses += &format!(" when {when}{} then {}", all(conditions), action_sql(action, batch)?);
        }
        let (table, on, predicates) = (write.this(), all(&on), all(&self.matching.predicates));
        Ok(format!("merge into {table} as {TABLE} using {BATCH} on true{on}{predicates}{clauses}"))
    }
}

fn action_sql(action: &MergeAction, batch: &Batch<'_>) -> Result<String> {
    let table = &batch.columns.schema;
    let sent = (0..table.columns.len()).filter(|at| batch.conform.source_of(*at).is_some());
    let from_batch =
        |at: usize| (quoted(&table.columns[at].name), format!("{BATCH}.{}", quoted(&table.columns[at].name)));
    Ok(match action {
        MergeAction::Update(columns, set) => {
            let mut kept = kept_columns(table, columns)?;
            kept.extend(set.iter().filter_map(|(column, _)| table.position(column.trim_matches('"'))));
            let values = sent.filter(|at| !kept.contains(at)).map(from_batch).chain(set.iter().cloned());
            format!("update set {}", values.map(|(column, value)| format!("{column} = {value}\n")).join(", "))
        }
        MergeAction::Insert(listed) => {
            let (columns, values) = listed.clone().unwrap_or_else(|| sent.map(from_batch).unzip());
            format!("insert ({}) values ({}\n)", columns.join(", "), values.join("\n, "))
        }
        MergeAction::Delete => "delete".to_owned(),
        MergeAction::Nothing => "do nothing".to_owned(),
        // A backslash escapes in one dialect and not in the other.
        MergeAction::Error(message) => format!("error '{}'", message.replace('\\', "/").replace('\'', "''")),
    })
}
