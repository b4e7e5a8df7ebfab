//! Compares a table, row for row, with what a full refresh would give on the inputs of its last build.
//!
//! One pass over each side finds the cells that differ, and only their rows get a close look. Nothing is written
//! unless a repair is asked for, and that is one commit.

mod checksums;
mod drift;
mod repair;
mod report;
mod sides;
mod terms;
mod ties;
mod trace;

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, NaiveDate, Utc};
use datafusion::logical_expr::LogicalPlan;
use futures::{FutureExt, TryStreamExt};

use self::checksums::Cells;
use self::drift::Drift;
use self::repair::Repair;
pub use self::report::{DateDrift, DriftCounts, DriftedRow, DriftedValue, LeftOut, Repaired, Verification};
use self::sides::Reader;
use self::terms::Terms;
use self::trace::{CLOCK, NUMBERING, Trace};
use crate::build::{Model, Pass, around, quoted, reads_itself, vouch, window_condition};
use crate::commit::{Publish, TableWrite, abandon, finish, retry};
use crate::engine::{Progress, Recorded, Session};
use crate::scan::Dataset;
use crate::write::Day;
use crate::{Error, Result};
use incx_dbt::project::{Feed, Incremental, Layout, Strategy};
use incx_storage::format::{Query, TableSchema, TableState};
use itertools::Itertools;

/// What to compare, and what to do about drift.
#[derive(Clone, Copy, Debug, Default)]
pub struct VerifyOptions {
    /// Compares only the rows of this date and later.
    pub since: Option<NaiveDate>,
    /// Adds missing rows and corrects different ones.
    pub repair: bool,
    /// Lets a repair delete extra rows too.
    pub delete_extra: bool,
}

/// What a verification needs to know beside the model.
pub(crate) struct Check<'a> {
    pub options: &'a VerifyOptions,
    /// An incremental model's config, or a maintained one's.
    pub config: Result<&'a Incremental, &'a Layout>,
    pub event_time: Option<&'a str>,
    /// A post-hook that changes the table's rows.
    pub rewriting_hook: Option<&'a str>,
    /// Renders the query as a run at another time would, if Jinja may tell the time.
    pub render_later: Option<&'a (dyn Fn(Pass) -> Result<Query> + Sync)>,
}

impl Check<'_> {
    fn strategy(&self) -> Option<&Strategy> {
        self.config.ok().map(|config| &config.strategy)
    }

    fn layout(&self) -> &Layout {
        self.config.map_or_else(|layout| layout, |config| &config.layout)
    }
}

/// The time of a table's last build.
pub(crate) fn clock_of(table: &TableState) -> DateTime<Utc> {
    table.origin.clock.unwrap_or(table.time)
}

pub(crate) async fn verify(model: &Model<'_>, check: &Check<'_>) -> Result<Verification> {
    retry(|attempt| async move {
        let ((mut session, mut write), mut report) = (model.begin(attempt).await?, Verification::default());
        let staged = examine(&mut session, &mut write, model, check, &mut report).boxed().await;
        if let Ok(false) = staged {
            abandon(vec![write]).await;
            return Ok(Publish::Done(report));
        }
        Ok(finish(&mut session, write, staged.map(drop)).await?.map(|built| {
            report.notes.extend(built.notices);
            let repaired = Repaired { version: built.version, rows: built.rows, bytes_written: built.bytes_written };
            Verification { repaired: Some(repaired), ..report }
        }))
    })
    .await
}

/// Whether a repair has been staged.
async fn examine(
    session: &mut Session,
    write: &mut TableWrite,
    model: &Model<'_>,
    check: &Check<'_>,
    report: &mut Verification,
) -> Result<bool> {
    let compared = Comparison::new(session, write, model, check, report).boxed().await?;
    if check.options.repair && matches!(check.strategy(), Some(Strategy::ApplyChanges(_))) {
        return Err(Error::query("a repair would not record a change feed's deletes").with_hint("use `--full-refresh`"));
    }
    let since = check.options.since.map(|date| date.to_epoch_days());
    if since.is_some() && compared.terms.date.is_none() {
        return Err(Error::query("`--since` needs a date for each row, and the model has none that is compared")
            .with_hint("make a date or a timestamp its first `cluster_by`, or its `event_time`"));
    }
    let drift = compared.find(session, since, report).boxed().await?;
    if since.is_none() && compared.has_all_columns && report.drift == DriftCounts::default() {
        vouch(model, write).await;
    }
    let fixable =
        drift.missing.rows + drift.changed[0].rows + if check.options.delete_extra { drift.extra.rows } else { 0 };
    if !check.options.repair || fixable == 0 {
        return Ok(false);
    }
    report.refusal =
        Repair { model, check, compared: &compared, drift: &drift }.stage(session, write, report).boxed().await?;
    Ok(report.refusal.is_none())
}

struct Comparison {
    terms: Arc<Terms>,
    /// Folded. A microbatch model has one for each batch.
    query: Vec<LogicalPlan>,
    stored: Dataset,
    trace: Trace,
    /// Whether the table has every column of the query.
    has_all_columns: bool,
}

impl Comparison {
    async fn new(
        session: &mut Session,
        write: &mut TableWrite,
        model: &Model<'_>,
        check: &Check<'_>,
        report: &mut Verification,
    ) -> Result<Self> {
        let Some((table, schema)) =
            model.base(write).and_then(|table| Some((table.clone(), table.state.schema()?.clone())))
        else {
            return Err(Error::query("the model has no table to verify").with_hint("build it first"));
        };
        let clock = clock_of(&table.state);
        report.version = table.state.version.0;
        session.catalog.recorded = Some(Recorded::of(&table));
        session.state.execution_props_mut().query_execution_start_time = Some(clock);
        let passes = match check.strategy() {
            Some(Strategy::Microbatch(batching)) => {
                let (size, begin) = (batching.batch_size, batching.batch_size.floor(batching.begin));
                let windows = size.windows((begin, size.ceiling(clock).max(size.shift(begin, 1))))?;
                windows.into_iter().map(|window| Pass { is_incremental: false, window: Some(window) }).collect()
            }
            _ => vec![Pass::default()],
        };
        let (mut query, mut trace) = (Vec::new(), Trace::default());
        model.run_hooks(session, write, &model.hooks.header, passes[0]).await?;
        for &pass in &passes {
            let rendered = model.render(session, write, None, pass)?;
            let contracted = model.contracted(session, rendered).await?;
            write.checks = contracted.checks;
            let plan = resolve(session, check, (contracted.query, pass), &schema).await?;
            if query.is_empty() {
                trace = Trace::of(&plan);
            }
            query.push(session.fold(plan).await?);
        }
        if let Some(render) = check.render_later {
            let later = model.contracted(session, render(passes[0])?).await?.query;
            let later = Trace::of(&resolve(session, check, (later, passes[0]), &schema).await?);
            let columns = trace.columns.iter_mut().zip(later.columns);
            columns
                .filter(|(now, later)| now.constants != later.constants)
                .for_each(|(now, _)| now.varies = Some(CLOCK));
        }
        write.notices.clear();
        if reads_itself(session, write) {
            report.notes.push("the query reads its own table even in a full refresh, and gets it as it is now".into());
        }
        let recorded = &table.state.origin.fingerprint;
        if !recorded.is_empty() && !recorded.starts_with(model.fingerprint) {
            report.notes.push("the model has changed since its last build, and its current SQL is used".into());
        }
        report.notes.extend(session.catalog.recorded.iter().flat_map(|inputs| inputs.notes.clone()));
        let sent = query[0].schema().clone();
        let terms = Terms::new(session, &schema, (sent.as_arrow(), &trace), check, report).await?;
        let has_all_columns = sent.fields().iter().all(|field| schema.position(field.name()).is_some());
        let stored =
            Dataset::of_table(write.this(), &table, model.engine.resources.tuning.pruning, Progress::default());
        Ok(Self { terms: Arc::new(terms), query, stored, trace, has_all_columns })
    }

    async fn find(&self, session: &Session, since: Option<Day>, report: &mut Verification) -> Result<Drift> {
        let (plain, placed) =
            ([self.stored.clone().into_plan("stored")?], [self.stored.with_places().into_plan("stored")?]);
        let bounded = since.map(|since| [since..=Day::MAX]);
        let mut reader = Reader { session, terms: &self.terms, days: bounded.as_ref().map(|days| &days[..]) };
        // A row that SQL leaves open may have another date in the second pass.
        let by_date = self.terms.date.is_some() && self.trace.open_rows.is_empty();
        let (cells, rows) = Cells::of(reader, [&self.query, &plain], by_date).await?;
        [report.rows_expected, report.rows_stored] = rows;
        if cells.is_empty() {
            return Ok(Drift::none(&session.engine.resources));
        }
        let (ranges, cells) = (cells.ranges(), Arc::new(cells));
        let suspects = Arc::new({
            let cells = cells.clone();
            move |terms: &Terms, rows: &RecordBatch, identities: &[u64]| cells.hold(terms, rows, identities)
        });
        let narrowed = Reader { days: ranges.as_deref().or(reader.days), ..reader };
        let mut drift = Drift::among(narrowed, [&self.query, &placed], suspects).await?;
        if let Some(since) = since.filter(|_| self.terms.key.is_some()) {
            let moved = self.moved_across(session, &plain, since, &drift).await?;
            if !moved.is_empty() {
                let suspects = Arc::new(move |terms: &Terms, rows: &RecordBatch, identities: &[u64]| {
                    let (held, days) = (cells.hold(terms, rows, identities)?, terms.days(rows)?);
                    let is_suspect = |((held, day), identity)| {
                        (held && (since..Day::MAX).contains(&day)) || moved.binary_search(identity).is_ok()
                    };
                    Ok(held.into_iter().zip(days).zip(identities).map(is_suspect).collect())
                });
                reader.days = None;
                drop(drift);
                drift = Drift::among(reader, [&self.query, &placed], suspects).await?;
            }
        }
        let mut open = self.trace.open_rows.clone();
        if open.contains(NUMBERING)
            && let Some(ties) = ties::set_aside(reader, &self.query, &mut drift).await?
        {
            open.remove(NUMBERING);
            let note =
                format!("{ties} row(s) differ only by {NUMBERING}, which is no drift; a further key would settle them");
            report.notes.extend((ties > 0).then_some(note));
        }
        report.tally(&self.terms, &drift)?;
        if drift.at_boundary > 0 {
            report.notes.push(format!(
                "{} row(s) differ only by one step of a rounded floating-point aggregate, which may be no drift",
                drift.at_boundary
            ));
        }
        if !report.is_right() {
            let note = |cause| format!("the differences may be no drift: rows depend on {cause}");
            report.notes.extend(open.iter().map(note));
        }
        // A value that identifies its row cannot be seen to differ: the row goes missing, and another is extra.
        let identifying = self.terms.key.as_ref().map_or_else(|| self.terms.exact.clone(), |key| key.columns());
        for (at, (column, cause)) in self.terms.table.names().zip(&self.terms.open).enumerate() {
            let differs = report.columns.contains_key(column) || (identifying.contains(&at) && !report.is_right());
            if let Some(cause) = cause.filter(|_| differs) {
                report.notes.push(format!("`{column}` may differ with no drift: it depends on {cause}"));
            }
        }
        Ok(drift)
    }

    /// The sorted identities of missing and extra rows that the other side has before `since`, or with no date. To
    /// add or delete such a row would double or lose its key. Only keys are read.
    async fn moved_across(
        &self,
        session: &Session,
        stored: &[LogicalPlan],
        since: Day,
        drift: &Drift,
    ) -> Result<Vec<u64>> {
        let (earlier, mut moved) = ([Day::MIN..=since - 1, Day::MAX..=Day::MAX], Vec::new());
        let reader = Reader { session, terms: &self.terms, days: None };
        let before = Reader { days: Some(&earlier), ..reader };
        for (alone, other) in [(&drift.missing, stored), (&drift.extra, &self.query[..])] {
            let mut wanted = Vec::new();
            for rows in alone.batches() {
                wanted.extend(self.terms.identities(&rows?)?);
            }
            if wanted.is_empty() {
                continue;
            }
            wanted.sort_unstable();
            let keys = other.iter().map(|plan| before.keys_of(plan)).collect::<Result<Vec<_>>>()?;
            let hits = Arc::new(move |terms: &Terms, rows: RecordBatch| {
                let identities = terms.identities(&rows)?.into_iter();
                Ok(identities.filter(|key| wanted.binary_search(key).is_ok()).collect::<Vec<_>>())
            });
            moved.extend(reader.each(&keys, hits).try_concat().await?);
        }
        moved.sort_unstable();
        Ok(moved)
    }
}

/// The plan of the rows that a full refresh would store in one pass.
async fn resolve(
    session: &mut Session,
    check: &Check<'_>,
    (query, pass): (Query, Pass),
    table: &TableSchema,
) -> Result<LogicalPlan> {
    const BATCH: &str = "dbt_internal_batch";
    if let Some(Strategy::ApplyChanges(feed)) = check.strategy() {
        let latest = around(&query, BATCH, latest_changes(feed, BATCH, table));
        return session.resolve(&latest).await.map_err(|error| error.at_sql(None).outside_ctes());
    }
    let Some((window, time)) = pass.window.zip(check.event_time) else { return session.resolve(&query).await };
    let time = table.position(time).map_or_else(|| time.to_owned(), |_| quoted(time));
    let inside = around(&query, BATCH, format!("select * from {BATCH} where {}", window_condition(&time, window)));
    session.resolve(&inside).await.map_err(|error| error.at_sql(None).outside_ctes())
}

/// The rows that a whole feed leaves.
fn latest_changes(feed: &Feed, changes: &str, table: &TableSchema) -> String {
    let sql = |text: &String| table.position(text.trim()).map_or_else(|| format!("{text}\n"), |_| quoted(text.trim()));
    let (key, order) = (feed.key.iter().map(sql).join(", "), feed.sequence_by.iter().map(sql).join(" desc, "));
    let is_delete = feed.delete_when.as_ref().map_or_else(|| "false".to_owned(), sql);
    format!(
        "select * from (select * from {changes} qualify row_number() over (partition by {key} order by {order} desc) = 1) \
         as latest where not coalesce({is_delete}, false)"
    )
}
