//! How long after their event time rows are loaded, and what that means for a lookback window.

mod spread;
mod window;

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use futures::TryStreamExt;
use serde::Serialize;

pub use self::spread::{LatenessBand, Spread};
pub use self::window::Lookback;
use super::{RunOptions, Runner};
use crate::build::{around, quoted};
use crate::engine::Session;
use crate::engine::runtime::{blocking, roomy};
use crate::{Error, Result};
use incx_dbt::project::{Node, NodeId};
use incx_storage::format::{Query, find_name};
use incx_storage::time::micros;

const ROWS: &str = "dbt_internal_rows";

/// Which rows [`Runner::lateness`] measures, and by which times.
#[derive(Clone, Debug)]
pub struct LatenessOptions {
    /// A column or an expression. The default is the nearest `event_time`, of the node or upstream.
    pub event_time: Option<String>,
    /// A column or an expression. The default is the nearest source's `loaded_at_field`.
    pub loaded_at: Option<String>,
    /// Only rows that were loaded within this many days of the newest load count. With 0, all do.
    pub days: u32,
}

impl Default for LatenessOptions {
    fn default() -> Self {
        Self { event_time: None, loaded_at: None, days: 30 }
    }
}

/// How late a node's rows arrive.
#[derive(Clone, Debug, Serialize)]
pub struct Lateness {
    /// The node whose rows were measured: the one asked for, or the nearest one upstream that has both times.
    pub measured: String,
    /// The event time that was used.
    pub event_time: String,
    /// The load time that was used.
    pub loaded_at: String,
    /// The earliest load time that counts, if there is a limit.
    pub loaded_from: Option<DateTime<Utc>>,
    /// The rows that were left out because a time is NULL.
    pub rows_without_time: u64,
    /// How lateness is distributed over the rows.
    #[serde(flatten)]
    pub spread: Spread,
    /// The window of the model, or else of each incremental model that reads the node.
    pub windows: Vec<Lookback>,
}

/// The rows that are measured, in one session, so that all figures are of the same rows.
struct Sample {
    session: Session,
    query: Query,
    event_time: String,
    loaded_at: String,
    condition: String,
}

impl Runner {
    /// Measures `datediff('minute', event time, load time)` in a source or a model, and changes nothing.
    ///
    /// A model is measured on its whole query, since its table lacks just the rows that came too late.
    pub async fn lateness(&self, id: NodeId, wanted: &LatenessOptions, options: &RunOptions) -> Result<Lateness> {
        roomy(self.measure_lateness(id, wanted, options)).await
    }

    async fn measure_lateness(&self, id: NodeId, wanted: &LatenessOptions, options: &RunOptions) -> Result<Lateness> {
        let (measured, mut sample) = self.sample(id, wanted, options).await?;
        let mut loaded_from = None;
        if wanted.days > 0 {
            let newest = sample.select(&format!("max({})", as_timestamp(&sample.loaded_at)), "").await?;
            let newest = newest[0].first().copied().flatten().and_then(DateTime::from_timestamp_micros);
            loaded_from = newest.and_then(|newest| newest.checked_sub_signed(TimeDelta::days(wanted.days.into())));
        }
        if let Some(from) = loaded_from.filter(|from| from.timestamp() > 0) {
            sample.condition = format!("{} >= {}", as_timestamp(&sample.loaded_at), timestamp(from));
        }
        let columns = sample.select(&format!("{}, count(*)", sample.delay("minute")), "group by 1").await?;
        let counts = columns[0].iter().zip(&columns[1]).map(|(minutes, rows)| (*minutes, rows.unwrap_or(0) as u64));
        let rows_without_time = counts.clone().filter(|(minutes, _)| minutes.is_none()).map(|(_, rows)| rows).sum();
        let spread = Spread::of(counts.filter_map(|(minutes, rows)| Some((minutes?, rows))).collect())
            .ok_or_else(|| Error::data(format!("`{measured}` has no row with both an event time and a load time")))?;
        let mut windows = Vec::new();
        for model in self.windowed_readers(id) {
            windows.extend(self.lookback(model, &mut sample, options).await?);
        }
        let Sample { event_time, loaded_at, .. } = sample;
        Ok(Lateness { measured, event_time, loaded_at, loaded_from, rows_without_time, spread, windows })
    }

    async fn sample(&self, id: NodeId, wanted: &LatenessOptions, options: &RunOptions) -> Result<(String, Sample)> {
        let (lineage, name) = (self.lineage(id), self.project().node(id).listed_name());
        let choices = |flag: &Option<String>, config: &str, option: &str| {
            let configured = lineage.iter().filter_map(|node| node.config.get(config)?.as_str().map(str::to_owned));
            let choices: Vec<_> = flag.clone().map_or_else(|| configured.collect(), |given| vec![given]);
            if choices.is_empty() {
                return Err(Error::project(format!("neither `{name}` nor anything that it reads has `{config}`"))
                    .with_hint(format!("name the column with `{option}`")));
            }
            Ok(choices)
        };
        let events = choices(&wanted.event_time, "event_time", "--event-time")?;
        let loads = choices(&wanted.loaded_at, "loaded_at_field", "--loaded-at")?;
        let mut failure = None;
        for node in &lineage {
            match self.sample_of(node, [&events, &loads], options).await {
                Ok(sample) => return Ok((node.listed_name(), sample)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let failure = failure.unwrap_or_else(|| Error::internal("a node is not in its own lineage"));
        Err(failure.at_sql(None).outside_ctes().context(format!("cannot measure `{name}`")))
    }

    /// Takes the first of each time's choices that the node's rows have.
    async fn sample_of(&self, node: &Node, times: [&[String]; 2], options: &RunOptions) -> Result<Sample> {
        let query = match node.resource_type() {
            "model" => blocking(|| self.project().render(node.id, &self.rendering(node.id, options)))?.query,
            _ => self.rows_query(node.id, options).await?.query,
        };
        let mut session = self.session();
        let columns = session.resolve(&query).await?.schema().inner().clone();
        let names = columns.fields().iter().map(|field| field.name().as_str());
        let mut found = [String::new(), String::new()];
        for (choices, found) in times.into_iter().zip(&mut found) {
            let mut chosen = Ok(());
            for choice in choices {
                let is_plain = choice.chars().all(|c| c.is_alphanumeric() || c == '_');
                let needs_quotes = !is_plain && find_name(names.clone(), choice).is_some();
                *found = if needs_quotes { quoted(choice) } else { choice.clone() };
                let probe = around(&query, ROWS, format!("select {} from {ROWS}", as_timestamp(found)));
                chosen = session.resolve(&probe).await.map(drop);
                if chosen.is_ok() {
                    break;
                }
            }
            chosen?;
        }
        let [event_time, loaded_at] = found;
        Ok(Sample { session, query, event_time, loaded_at, condition: "true".to_owned() })
    }

    /// A node and its ancestors, the nearest first.
    fn lineage(&self, id: NodeId) -> Vec<&Node> {
        let (mut nodes, mut seen, mut at) = (vec![self.project().node(id)], BTreeSet::new(), 0);
        while let Some(&node) = nodes.get(at) {
            let parents = node.parents.iter().filter(|parent| seen.insert(**parent));
            nodes.extend(parents.map(|&parent| self.project().node(parent)));
            at += 1;
        }
        nodes
    }
}

impl Sample {
    /// The SQL for a row's lateness.
    fn delay(&self, unit: &str) -> String {
        format!("datediff('{unit}', {}, {})", as_timestamp(&self.event_time), as_timestamp(&self.loaded_at))
    }

    /// The columns of a query over the rows, as integers. A time is in microseconds.
    async fn select(&mut self, list: &str, tail: &str) -> Result<Vec<Vec<Option<i64>>>> {
        let query = around(&self.query, ROWS, format!("select {list} from {ROWS} where {} {tail}", self.condition));
        integers(&mut self.session, &query).await
    }
}

async fn integers(session: &mut Session, query: &Query) -> Result<Vec<Vec<Option<i64>>>> {
    let mut rows = session.stream(query).await.map_err(|error| error.at_sql(None).outside_ctes())?;
    let mut columns = vec![Vec::new(); rows.schema().fields().len()];
    while let Some(batch) = rows.try_next().await? {
        for (column, values) in columns.iter_mut().zip(batch.columns()) {
            column.extend(&micros(values)?);
        }
    }
    Ok(columns)
}

fn as_timestamp(sql: &str) -> String {
    format!("utc_timestamp({sql})")
}

fn timestamp(time: DateTime<Utc>) -> String {
    as_timestamp(&time.format("'%F %T%.6f'").to_string())
}
