//! Sets a model's lookback window, the distance from its watermark to its floor, against the lateness of its rows.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::logical_expr::LogicalPlan;
use serde::Serialize;

use super::{Sample, as_timestamp, integers, timestamp};
use crate::Result;
use crate::analysis::window::TimeFloor;
use crate::build::quoted;
use crate::engine::Session;
use crate::engine::runtime::blocking;
use crate::run::plan::is_inlined;
use crate::run::{RunOptions, Runner};
use incx_dbt::project::{Materialization, Microbatch, Node, NodeId, NodeKind, Rendering, Strategy};
use incx_storage::format::Query;
use incx_storage::time::MICROS_PER_DAY;

const MICROS_PER_MINUTE: f64 = 60e6;

/// An incremental model's window, set against the lateness of its rows.
#[derive(Clone, Debug, Serialize)]
pub struct Lookback {
    /// The model's name.
    pub model: String,
    /// The column whose maximum is the watermark.
    pub column: String,
    /// How far before the watermark the window starts.
    pub minutes: f64,
    /// Whether the model filters by the load time, which no late event can miss.
    pub is_on_load_time: bool,
    /// The measured rows that the window would miss, had a run just kept up with their load time. `None` if the model
    /// filters by neither of the two times.
    pub rows_missed: Option<u64>,
    /// The stored rows inside the window, which the next run selects again.
    pub rows_read_again: u64,
    /// All the stored rows.
    pub rows_stored: u64,
}

/// Where the next run's window starts.
struct Start {
    column: String,
    watermark: DateTime<Utc>,
    bound: DateTime<Utc>,
    is_inclusive: bool,
    /// The names by which the filtered value goes.
    names: Vec<String>,
    /// The unit in which the filter tells times apart, and the most of them that a row may be late by.
    allowance: (String, i64),
}

impl Runner {
    /// The node if it is incremental, or else the incremental models that read it, through views if need be.
    pub(super) fn windowed_readers(&self, id: NodeId) -> Vec<&Node> {
        let (mut found, mut pending, mut seen) = (Vec::new(), vec![id], BTreeSet::new());
        while let Some(node) = pending.pop().map(|id| self.project().node(id)) {
            if matches!(node.kind, NodeKind::Model(Ok(Materialization::Incremental(_)))) {
                found.push(node);
            } else if node.id == id || is_inlined(node) {
                pending.extend(node.children.iter().filter(|child| seen.insert(**child)));
            }
        }
        found.sort_by_key(|node| node.id);
        found
    }

    /// The window of an incremental model. `None` if the model is not built, or has no watermark on a time.
    pub(super) async fn lookback(
        &self,
        model: &Node,
        sample: &mut Sample,
        options: &RunOptions,
    ) -> Result<Option<Lookback>> {
        let NodeKind::Model(Ok(Materialization::Incremental(config))) = &model.kind else { return Ok(None) };
        if !self.real_table(model).await? {
            return Ok(None);
        }
        let mut session = self.session();
        let start = match &config.strategy {
            Strategy::Microbatch(batching) => batches_start(&mut session, model, batching).await?,
            _ => self.filter_start(&mut session, model, options).await?,
        };
        let Some(Start { column, watermark, bound, is_inclusive, names, allowance: (unit, most) }) = start else {
            return Ok(None);
        };
        let is = |time: &str| {
            let mut words = time.split(|c: char| !c.is_alphanumeric() && c != '_');
            words.any(|word| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
        };
        let is_on_load_time = is(&sample.loaded_at);
        let rows_missed = match (is_on_load_time, is(&sample.event_time)) {
            (true, _) => Some(0),
            (_, true) => {
                let late = format!("count(case when {} > {most} then 1 end)", sample.delay(&unit));
                Some(count(&sample.select(&late, "").await?))
            }
            _ => None,
        };
        let (table, test) = (model.relation.quoted(), if is_inclusive { ">=" } else { ">" });
        let all = format!("select count(*) from {table}");
        let inside = format!("{all} where {} {test} {}", as_timestamp(&quoted(&column)), timestamp(bound));
        Ok(Some(Lookback {
            model: model.listed_name(),
            column,
            minutes: (watermark.timestamp_micros() - bound.timestamp_micros()) as f64 / MICROS_PER_MINUTE,
            is_on_load_time,
            rows_missed,
            rows_read_again: count(&integers(&mut session, &inside.as_str().into()).await?),
            rows_stored: count(&integers(&mut session, &all.as_str().into()).await?),
        }))
    }

    async fn filter_start(&self, session: &mut Session, model: &Node, options: &RunOptions) -> Result<Option<Start>> {
        let mut plans = [LogicalPlan::default(), LogicalPlan::default()];
        for (plan, is_incremental) in plans.iter_mut().zip([false, true]) {
            let rendering = Rendering { is_incremental, ..self.rendering(model.id, options) };
            let rendered = blocking(|| self.project().render(model.id, &rendering))?;
            *plan = session.resolve(&rendered.query).await.map_err(|error| rendered.locate(error))?;
        }
        let table = session.catalog.snapshot(&model.relation).await?;
        let Some(schema) = table.as_ref().and_then(|table| table.state.schema()) else { return Ok(None) };
        let found = TimeFloor::of(session, &plans, &model.relation.folded().quoted(), schema).await?;
        let Some((TimeFloor { start: bound, is_inclusive, mut names }, column)) = found else { return Ok(None) };
        let Some(watermark) = newest(session, model, &column.name).await? else { return Ok(None) };
        names.push(column.name.clone());
        let reach = watermark.timestamp_micros() - bound.timestamp_micros() - i64::from(!is_inclusive);
        let allowance = match column.kind.arrow() {
            DataType::Date32 => ("day".to_owned(), reach.div_euclid(MICROS_PER_DAY)),
            _ => ("microsecond".to_owned(), reach),
        };
        Ok(Some(Start { column: column.name.clone(), watermark, bound, is_inclusive, names, allowance }))
    }
}

async fn batches_start(session: &mut Session, model: &Node, batching: &Microbatch) -> Result<Option<Start>> {
    let (size, column) = (batching.batch_size, batching.event_time.clone());
    let watermark = newest(session, model, &column).await?.map(|newest| size.floor(newest));
    Ok(watermark.map(|watermark| Start {
        bound: size.shift(watermark, -(batching.lookback as i32)),
        watermark,
        is_inclusive: true,
        names: vec![column.clone()],
        column,
        allowance: (format!("{size:?}").to_lowercase(), batching.lookback.into()),
    }))
}

async fn newest(session: &mut Session, model: &Node, column: &str) -> Result<Option<DateTime<Utc>>> {
    let sql = format!("select max({}) from {}", quoted(column), model.relation.quoted());
    let found = integers(session, &Query::from(sql.as_str())).await?;
    Ok(found[0].first().copied().flatten().and_then(DateTime::from_timestamp_micros))
}

fn count(columns: &[Vec<Option<i64>>]) -> u64 {
    columns[0].first().copied().flatten().unwrap_or(0) as u64
}
