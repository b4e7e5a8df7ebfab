//! Stages the writes that take a table's drift away, unless they could lose or double a row.
//!
//! The commit records the inputs that were compared, and no proof: the next build reads its whole window.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;

use super::drift::Drift;
use super::sides::Reader;
use super::terms::Terms;
use super::{Check, Comparison, Verification};
use crate::build::{Model, Pass, unsound_keys};
use crate::commit::{Columns, TableWrite};
use crate::engine::{FormulaBinder, Progress, Session};
use crate::write::{Places, Update};
use crate::{Error, Result};
use incx_dbt::project::Strategy;
use incx_storage::format::{Operation, RowCounts};

pub struct Repair<'a> {
    pub model: &'a Model<'a>,
    pub check: &'a Check<'a>,
    pub compared: &'a Comparison,
    pub drift: &'a Drift,
}

impl Repair<'_> {
    /// Gives the reason if it must not be committed.
    pub async fn stage(
        &self,
        session: &mut Session,
        write: &mut TableWrite,
        report: &Verification,
    ) -> Result<Option<Error>> {
        if let Some(refusal) = self.refusal(session, report).await? {
            return Ok(Some(refusal));
        }
        let (options, terms) = (self.check.options, &self.compared.terms);
        let is_behind = session.catalog.recorded.as_ref().is_some_and(|inputs| inputs.is_behind);
        let has_watermark = self.check.strategy().is_some_and(|strategy| !matches!(strategy, Strategy::Microbatch(_)));
        let mut next = Session::new(self.model.engine, &self.model.scope, Progress::default());
        let before = match has_watermark && (is_behind || options.since.is_some()) {
            true => Some(self.next_batch(session, write, &mut next).await?),
            false => None,
        };
        self.write(session, write).await?;
        if let Some(before) = before {
            let after = self.next_batch(session, write, &mut next).await?;
            let reader = Reader { session: &next, terms, days: None };
            if before != after
                && would_lose(reader, before, [after, write.stored(session).dataset.into_plan("stored")?]).await?
            {
                let error = Error::data("a repair would move the watermark past rows that have not been loaded");
                return Ok(Some(error.with_hint("build the model first, and then repair it")));
            }
        }
        if let Some(key) = &terms.indexed {
            write.index(session, key).await?;
        }
        self.model.end(session, write, &[], Pass::default()).await?;
        let is_whole =
            options.since.is_none() && write.rows.deleted == report.drift.extra && self.compared.has_all_columns;
        let origin = write.transaction.origin();
        if let Some((basis, sql)) = origin.basis.as_mut().zip(self.model.sql_hash.as_ref()).filter(|_| is_whole) {
            basis.sql.clone_from(sql);
        }
        let fingerprint = if is_whole { self.model.recorded_fingerprint() } else { origin.fingerprint.clone() };
        write.record(session, Operation::Repair, &fingerprint);
        Ok(None)
    }

    async fn refusal(&self, session: &mut Session, report: &Verification) -> Result<Option<Error>> {
        let (options, terms) = (self.check.options, &self.compared.terms);
        let refuse = |message: &str, hint: &str| Ok(Some(Error::data(message).with_hint(hint)));
        if let Some(hook) = self.check.rewriting_hook {
            let message = format!("a repair would undo what the post-hook `{hook}` does to the rows");
            return refuse(&message, "move that change into the query, or rebuild the model with `--full-refresh`");
        }
        if let Some(keys) = self.repeated_keys(session).await? {
            let message = format!("a full refresh would repeat the `unique_key` of this merge: {keys}");
            return refuse(&message, "keep one row for each key, for example with `qualify row_number() ... = 1`");
        }
        let counts = report.dates.iter().map(|date| date.rows).chain(report.dated_by.is_none().then_some(report.drift));
        if terms.key.is_none() && !options.delete_extra && { counts }.any(|rows| rows.missing > 0 && rows.extra > 0) {
            return refuse(
                "with no `unique_key`, a missing row may be an extra row that has changed, and adding it would double it",
                "add `--delete-extra`, with `--since` to spare older rows",
            );
        }
        let inputs = session.catalog.recorded.as_ref();
        if options.delete_extra && report.drift.extra > 0 && inputs.is_some_and(|inputs| inputs.has_replaced_files) {
            return refuse(
                "source files have both changed and landed since the last build, so the extra rows may only have moved",
                "build the model first, and then repair it",
            );
        }
        Ok(None)
    }

    async fn repeated_keys(&self, session: &mut Session) -> Result<Option<String>> {
        let Comparison { terms, query, .. } = self.compared;
        let (Some(Strategy::Merge(matching, _)), Some(_), [plan]) = (self.check.strategy(), &terms.key, &query[..])
        else {
            return Ok(None);
        };
        let (mut binder, mut bound) = (FormulaBinder::new(session, &terms.table)?, Vec::new());
        for text in &matching.key {
            bound.extend(binder.expressions("unique_key", text).await?);
        }
        let reader = Reader { session, terms, days: None };
        let parts = bound.into_iter().map(|part| reader.over(plan, part)).collect::<Result<Vec<_>>>()?;
        let has_key = parts.iter().cloned().map(Expr::is_not_null).reduce(Expr::or).unwrap_or(lit(true));
        let named = parts.into_iter().enumerate().map(|(at, part)| part.alias(format!("key_{at}")));
        unsound_keys(session, LogicalPlanBuilder::from(plan.clone()).filter(has_key)?.project(named)?).await
    }

    async fn write(&self, session: &mut Session, write: &mut TableWrite) -> Result<()> {
        let (Comparison { terms, stored, .. }, drift) = (self.compared, self.drift);
        let columns = Columns::new(session, terms.table.clone(), &self.check.layout().cluster_by).await?;
        let (mut writer, width) = (write.writer(session, &columns), terms.table.columns.len());
        let (update, mut places) = (Update::keeping(&terms.kept, terms.table.arrow()), Places::none(stored));
        let mut hide = |rows: &RecordBatch| _ = places.insert(rows.column(width).as_primitive::<Int64Type>().values());
        for rows in drift.missing.batches() {
            writer.write(RecordBatch::try_new(terms.table.arrow(), rows?.columns()[..width].to_vec())?).await?;
        }
        for pair in drift.pairs() {
            let [new, old] = pair?;
            hide(&old);
            writer.write(update.apply(&old, &new)?).await?;
        }
        let (inserted, updated) = (drift.missing.rows as u64, drift.changed[0].rows as u64);
        write.rows = RowCounts { inserted, updated, ..RowCounts::default() };
        if self.check.options.delete_extra {
            drift.extra.batches().try_for_each(|rows| rows.map(|rows| hide(&rows)))?;
            write.rows.deleted = drift.extra.rows as u64;
        }
        let hidden = places.by_path(stored);
        write.transaction.hide(hidden).await?;
        write.add(writer.finish().await?);
        Ok(())
    }

    /// What the next build would select from today's inputs, were the table as it is staged.
    async fn next_batch(
        &self,
        session: &mut Session,
        write: &mut TableWrite,
        next: &mut Session,
    ) -> Result<LogicalPlan> {
        let query = self.model.render(session, write, None, Pass { is_incremental: true, window: None })?;
        next.catalog.pin(&write.transaction.snapshot());
        let resolved = next.resolve(&query).await?;
        next.fold(resolved).await
    }
}

/// Whether a plan has a row that none of the others has.
async fn would_lose(reader: Reader<'_>, due: LogicalPlan, others: [LogicalPlan; 2]) -> Result<bool> {
    let hashes = Arc::new(|terms: &Terms, rows: RecordBatch| Ok(terms.fingerprints(&rows)?.1));
    let mut due: Vec<u64> = reader.each(&[due], hashes.clone()).try_concat().await?;
    due.sort_unstable();
    due.dedup();
    let (mut is_safe, mut batches) = (vec![false; due.len()], reader.each(&others, hashes));
    while is_safe.contains(&false)
        && let Some(hashes) = batches.try_next().await?
    {
        hashes.iter().filter_map(|hash| due.binary_search(hash).ok()).for_each(|at| is_safe[at] = true);
    }
    Ok(is_safe.contains(&false))
}
