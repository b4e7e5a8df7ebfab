//! `source freshness`: how long ago each source's newest row was loaded, against its thresholds.

use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::Array;
use arrow::compute::concat_batches;
use chrono::{DateTime, Utc};
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::invocation::arguments;
use super::{OperationResult, RunOptions, Runner};
use crate::engine::runtime::blocking;
use crate::scan::FileCounts;
use crate::{Error, Result};
use incx_dbt::project::{Attachment, Freshness, HookTime, Node, NodeId, TextOf, Threshold, Verdict, timestamp};
use incx_storage::format::{ColumnType, Moment, Query};
use incx_storage::time::{date_times, is_date_or_timestamp};

const SOURCES_AT_ONCE: usize = 4;
/// What dbt reports for a source with no rows: the start of the year 1.
const NEVER_MICROS: i64 = -62_135_596_800_000_000;

/// The outcome of checking one source.
#[derive(Clone, Debug)]
pub struct SourceResult {
    /// The source's table.
    pub node: NodeId,
    /// An error means that it could not be checked.
    pub age: Result<SourceAge>,
    /// When the check began.
    pub started: DateTime<Utc>,
    /// How long it took.
    pub elapsed: Duration,
}

/// How fresh a source is.
#[derive(Clone, Copy, Debug)]
pub struct SourceAge {
    /// What its thresholds make of it.
    pub verdict: Verdict,
    /// When its newest row was loaded, unless it has none.
    pub loaded_at: Option<DateTime<Utc>>,
    /// The files that were read to find out.
    pub files: FileCounts,
}

impl SourceResult {
    /// dbt's word for it.
    pub fn status(&self) -> &'static str {
        match self.age.as_ref().map(|age| age.verdict) {
            Ok(Verdict::Pass) => "pass",
            Ok(Verdict::Warn) => "warn",
            Ok(Verdict::Fail) => "error",
            Err(_) => "runtime error",
        }
    }

    /// Whether the source is past its `error_after`, or could not be checked.
    pub fn is_failure(&self) -> bool {
        !self.age.as_ref().is_ok_and(|age| age.verdict != Verdict::Fail)
    }
}

impl Runner {
    /// Checks the chosen sources that have a `freshness`, between the project's hooks. A failed hook is an error.
    pub async fn freshness(
        &self,
        options: &RunOptions,
        warn: &mut (dyn FnMut(&Error) + Send),
    ) -> Result<Vec<SourceResult>> {
        let project = self.project();
        let chosen = options.select(project, warn)?.into_iter().map(|id| project.node(id));
        let chosen = chosen.filter_map(|node| Some((node, node.freshness().transpose()?))).collect_vec();
        if chosen.is_empty() {
            let nothing = Error::project("nothing to do: no selected source has a `freshness`");
            return options.weigh(project, &nothing.named("NothingToDo"), warn).map(|()| Vec::new());
        }
        let runner = self.prepared(options, &[], None, arguments(options, None)).await?;
        runner.freshness_hooks(HookTime::Start, options).await?;
        let checks = chosen.iter().map(|(node, rule)| runner.check_source(node, rule, options).boxed()).collect_vec();
        let results = stream::iter(checks).buffered(SOURCES_AT_ONCE).collect().await;
        runner.freshness_hooks(HookTime::End, options).await?;
        Ok(results)
    }

    /// Saves results as dbt's `sources.json`. A relative `file` is in the target folder.
    pub fn save_freshness(&self, results: &[SourceResult], file: Option<&Path>) -> Result<PathBuf> {
        let (project, now) = (self.project(), Utc::now());
        let artifact = json!({
            "metadata": project.artifact_metadata("sources/v3"),
            "results": results.iter().map(|result| entry(project.node(result.node), result)).collect_vec(),
            "elapsed_time": (now - results.first().map_or(now, |first| first.started)).as_seconds_f64(),
        });
        project.write_json(file.unwrap_or(Path::new("sources.json")), &artifact)
    }

    async fn freshness_hooks(&self, time: HookTime, options: &RunOptions) -> Result<()> {
        let mut failure = None;
        if self.project().flag("source_freshness_run_project_hooks") != false {
            let mut note = |hook: OperationResult| failure = failure.take().or(hook.outcome.and_then(Result::err));
            self.run_hooks(time, options, &[], &mut note).await;
        }
        failure.map_or(Ok(()), Err)
    }

    async fn check_source(&self, node: &Node, rule: &Result<Freshness>, options: &RunOptions) -> SourceResult {
        let started = Utc::now();
        let age = async {
            let rule = rule.as_ref().map_err(Error::clone)?;
            self.project().refuse_own_freshness(node)?;
            let (loaded_at, files) = match self.newest_row_query(node, rule, options)? {
                Some(query) => self.newest_row(node, &query).await?,
                None => (Some(self.last_change(node, options).await?), FileCounts::default()),
            };
            let is_past = |limit: Option<Threshold>| {
                limit.is_some_and(|limit| seconds_since(loaded_at, started) > limit.age.as_secs_f64())
            };
            let verdict = match (is_past(rule.error_after), is_past(rule.warn_after)) {
                (false, false) => Verdict::Pass,
                (false, true) => Verdict::Warn,
                _ => Verdict::Fail,
            };
            Ok(SourceAge { verdict, loaded_at, files })
        };
        let age = age.await.map_err(|error: Error| self.project().locate(node.id, error.at_sql(None)));
        SourceResult { node: node.id, age, started, elapsed: (Utc::now() - started).to_std().unwrap_or_default() }
    }

    /// A query in which `this` is the source.
    fn about_source(&self, node: &Node, text: &str, options: &RunOptions) -> Result<Query> {
        let text = format!("{{% set this = source({}, {}) %}}{text}", json!(node.source_name()), json!(node.name));
        let rendering = self.rendering(node.id, options);
        Ok(blocking(|| self.project().render_text(TextOf::Package(node.package()), &text, &rendering))?.query)
    }

    fn newest_row_query(&self, node: &Node, rule: &Freshness, options: &RunOptions) -> Result<Option<Query>> {
        let render = |text: &str| self.about_source(node, text, options);
        Ok(match (&rule.loaded_at_query, &rule.loaded_at_field) {
            (Some(query), _) => Some(render(query)?),
            (None, Some(field)) => {
                let (table, filter) = (render("{{ this }}")?.sql, rule.filter.as_deref().unwrap_or("true"));
                Some(format!("select max({field}\n) from {table} where {filter}").as_str().into())
            }
            (None, None) => None,
        })
    }

    async fn newest_row(&self, node: &Node, query: &Query) -> Result<(Option<DateTime<Utc>>, FileCounts)> {
        let (batches, files) = self.engine.query_test(&self.scope(), &node.unique_id, query).await?;
        let rows = batches.first().map(|first| concat_batches(first.schema_ref(), &batches)).transpose()?;
        let Some(rows) = rows.filter(|rows| rows.num_rows() > 0) else { return Ok((None, files)) };
        let ([time], 1) = (rows.columns(), rows.num_rows()) else {
            return Err(Error::query("`loaded_at_query` must give one row of one column"));
        };
        if time.logical_null_count() > 0 {
            return Ok((None, files));
        }
        if !is_date_or_timestamp(time.data_type()) {
            let kind =
                ColumnType::of(time.data_type()).map_or_else(|| time.data_type().to_string(), |it| it.to_string());
            return Err(Error::query(format!("the time of loading must be a timestamp, and it is {kind}"))
                .with_hint("cast it, as in `loaded_at_field: loaded_at::timestamp`"));
        }
        Ok((date_times(time)?.pop().flatten(), files))
    }

    /// When a table was last written to, upkeep aside.
    async fn last_change(&self, node: &Node, options: &RunOptions) -> Result<DateTime<Utc>> {
        let needs_field = |why: &str| Error::query(format!("{why}, so its freshness needs a `loaded_at_field`"));
        let is_attached = |database: &Attachment| database.alias() == node.relation.database.to_lowercase();
        if node.reads_files() || self.engine.attachments.iter().any(is_attached) {
            let mut session = self.session();
            session.resolve(&self.about_source(node, "select * from {{ this }}", options)?).await?;
            let only = session.catalog.datasets().exactly_one().ok().and_then(|only| only.external.as_ref());
            let what = if node.reads_files() { "this source is files" } else { "Postgres keeps no time of writing" };
            let table = only.ok_or_else(|| needs_field(what))?;
            return table.changed_at().ok_or_else(|| needs_field("this table has no known time of writing"));
        }
        let table = self.engine.lake.folder(&node.relation)?.existing().await?;
        match table.state.changed {
            _ if table.state.schema().is_none() => Err(needs_field("this source is a view")),
            changed if changed < table.state.oldest.version => Err(needs_field("this table's last write has expired")),
            changed => Ok(table.at(Moment::Version(changed.0)).await?.state.time),
        }
    }
}

fn or_never(time: Option<DateTime<Utc>>) -> DateTime<Utc> {
    time.or(DateTime::from_timestamp_micros(NEVER_MICROS)).unwrap_or_default()
}

fn seconds_since(time: Option<DateTime<Utc>>, now: DateTime<Utc>) -> f64 {
    (now - or_never(time)).as_seconds_f64()
}

fn entry(node: &Node, result: &SourceResult) -> Json {
    let (Ok(Some(rule)), Ok(age)) = (node.freshness(), &result.age) else {
        let error = result.age.as_ref().err().map(Error::message);
        return json!({ "unique_id": node.unique_id, "error": error, "status": result.status() });
    };
    let limit =
        |limit: Option<Threshold>| json!({ "count": limit.map(|it| it.count), "period": limit.map(|it| it.period) });
    let (started, completed) = (timestamp(result.started), timestamp(result.started + result.elapsed));
    json!({
        "unique_id": node.unique_id,
        "max_loaded_at": timestamp(or_never(age.loaded_at)),
        "snapshotted_at": started,
        "max_loaded_at_time_ago_in_s": seconds_since(age.loaded_at, result.started),
        "status": result.status(),
        "criteria": { "warn_after": limit(rule.warn_after), "error_after": limit(rule.error_after), "filter": rule.filter },
        "adapter_response": {},
        "timing": [{ "name": "execute", "started_at": started, "completed_at": completed }],
        "thread_id": "main",
        "execution_time": result.elapsed.as_secs_f64(),
    })
}
