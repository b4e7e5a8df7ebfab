//! A model's lookback window, read from its plan: the distance from its watermark to the bound that it filters by.
//!
//! Both are evaluated, so it does not matter how the SQL spells the subtraction.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use itertools::Itertools;
use serde::Serialize;

use super::{Sample, as_timestamp, integers, timestamp};
use crate::Result;
use crate::analysis::{inline, instant, scans, under_projections};
use crate::build::quoted;
use crate::engine::runtime::blocking;
use crate::engine::{Progress, Session};
use crate::run::{RunOptions, Runner};
use crate::scan::Dataset;
use incx_dbt::project::{Materialization, Microbatch, Node, NodeId, NodeKind, Rendering, Strategy};
use incx_storage::format::Query;
use incx_storage::time::{MICROS_PER_DAY, is_date_or_timestamp};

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
    /// Whether it filters by the load time, which no late event can miss.
    pub is_on_load_time: bool,
    /// The measured rows that it would miss, had a run just kept up with their load time. `None` if it filters by
    /// neither of the two times.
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

/// A filter's `value >= bound`, or `>`.
#[derive(PartialEq)]
struct Floor {
    bound: DateTime<Utc>,
    is_inclusive: bool,
    names: Vec<String>,
}

impl Runner {
    /// The node if it is incremental, or else the incremental models that read it, through views if need be.
    pub(super) fn windowed_readers(&self, id: NodeId) -> Vec<&Node> {
        let (mut found, mut pending, mut seen) = (Vec::new(), vec![id], BTreeSet::new());
        while let Some(node) = pending.pop().map(|id| self.project().node(id)) {
            match &node.kind {
                NodeKind::Model(Ok(Materialization::Incremental(_))) => found.push(node),
                kind if node.id == id
                    || matches!(kind, NodeKind::Model(Ok(Materialization::View | Materialization::Ephemeral))) =>
                {
                    pending.extend(node.children.iter().filter(|child| seen.insert(**child)));
                }
                _ => {}
            }
        }
        found.sort_by_key(|node| node.id);
        found
    }

    /// `None` if the model is not built, or has no watermark on a time.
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
        let mut session = Session::new(&self.engine, &self.scope(), Progress::default());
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
        let mut plans = Vec::new();
        for is_incremental in [false, true] {
            let rendering = Rendering { is_incremental, ..self.rendering(model.id, options) };
            let rendered = blocking(|| self.project().render(model.id, &rendering))?;
            plans.push(session.resolve(&rendered.query).await.map_err(|error| rendered.locate(error))?);
        }
        let always = floors(session, &session.fold(plans[0].clone()).await?)?;
        let own = floors(session, &session.fold(plans[1].clone()).await?)?;
        let own = own.into_iter().filter(|floor| !always.contains(floor)).collect_vec();
        // A watermark that Jinja fetched is in no plan, so the filtered columns are tried too.
        let filtered = own.iter().flat_map(|floor| floor.names.clone());
        let table = session.catalog.snapshot(&model.relation).await?;
        let Some(schema) = table.as_ref().and_then(|table| table.state.schema()) else { return Ok(None) };
        let columns = watermark_columns(&plans[1], &model.relation.folded().quoted())?.into_iter().chain(filtered);
        let columns = columns.filter_map(|name| Some(&schema.columns[schema.position(&name)?]));
        let mut columns = columns.filter(|column| is_date_or_timestamp(&column.kind.arrow()));
        let Some(column) = columns.next() else { return Ok(None) };
        let is_named = |floor: &Floor| floor.names.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
        let floor = own.into_iter().max_by_key(|floor| (is_named(floor), floor.bound));
        let (Some(Floor { bound, is_inclusive, mut names }), Some(watermark)) =
            (floor, newest(session, model, &column.name).await?)
        else {
            return Ok(None);
        };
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

/// The columns that an expression over a plan reads, by their names there and below its projections.
fn names_in(expr: &Expr, input: &LogicalPlan) -> Vec<String> {
    let below = under_projections(input).and_then(|(_, columns)| inline(expr, input.schema(), &columns));
    let columns = expr.column_refs().into_iter().chain(below.iter().flat_map(Expr::column_refs));
    columns.map(|column| column.name.clone()).sorted().dedup().collect()
}

/// The columns of a table whose maxima a plan takes.
fn watermark_columns(plan: &LogicalPlan, table: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Aggregate(aggregate) = node
            && scans(node).iter().any(|scan| Dataset::behind(&scan.source).is_some_and(|rows| rows.name == table))
        {
            let is_max = |expr: &Expr| Ok(matches!(expr, Expr::AggregateFunction(call) if call.func.name() == "max"));
            let maxima = aggregate.aggr_expr.iter().filter(|expr| expr.exists(is_max).unwrap_or(false));
            found.extend(maxima.flat_map(|expr| names_in(expr, &aggregate.input)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// The lower bounds on times in a folded plan's filters.
fn floors(session: &Session, plan: &LogicalPlan) -> Result<Vec<Floor>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Filter(filter) = node {
            let conditions = split_conjunction(&filter.predicate).into_iter();
            found.extend(conditions.filter_map(|condition| floor(session, condition, &filter.input)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn floor(session: &Session, condition: &Expr, input: &LogicalPlan) -> Option<Floor> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (value, limit) = match op {
        Operator::Gt | Operator::GtEq => (left, right),
        Operator::Lt | Operator::LtEq => (right, left),
        _ => return None,
    };
    // A watermark that is joined in has become a constant column.
    let limit = inline(limit, input.schema(), &under_projections(input)?.1)?;
    let limit = session.simplify(limit, &DFSchema::empty()).ok()?;
    let is_inclusive = matches!(op, Operator::GtEq | Operator::LtEq);
    Some(Floor { bound: instant(limit.as_literal()?)?, is_inclusive, names: names_in(value, input) })
}
