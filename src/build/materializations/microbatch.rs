//! One batch: afterwards the table's window holds just the query's rows in that window, and the rest is as it was.

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

use super::increment::{adopt_columns, delete_partitions};
use super::strategy::one_partition;
use crate::build::model::outer::{around, quoted};
use crate::commit::batch::Batch;
use crate::commit::write::Job;
use crate::engine::FormulaBinder;
use crate::write::Destination;
use crate::{Error, Result};
use incx_dbt::project::{BatchSize, Grain, Incremental, Microbatch};
use incx_storage::format::{Definition, Query, TableSchema, Window};
use incx_storage::time::is_date_or_timestamp;

const UNFILTERED: &str = "dbt_internal_batch";

/// The SQL condition that an event time is in a window.
pub(crate) fn window_condition(event_time: &str, (start, end): Window) -> String {
    let (time, [start, end]) = (format!("utc_timestamp({event_time})"), [start, end].map(|at| at.format("%F %T")));
    format!("{time} >= cast('{start}' as timestamp) and {time} < cast('{end}' as timestamp)")
}

pub struct Replacement<'a> {
    pub config: &'a Incremental,
    pub batching: &'a Microbatch,
    pub window: Window,
}

impl Replacement<'_> {
    /// Returns how many rows were left out for being outside the window. With `expects_strays` the query itself is
    /// filtered, which may spare reading them, and they are not counted.
    pub async fn stage(&self, job: &mut Job, query: &Query, continues: bool, expects_strays: bool) -> Result<u64> {
        let (layout, event_time) = (&self.config.layout, &self.batching.event_time);
        let base = job.existing.clone().filter(|_| continues);
        let stored = base.as_ref().and_then(|table| table.state.schema());
        let planned = if expects_strays {
            let column = stored.and_then(|table| table.position(event_time)).map(|_| quoted(event_time));
            let condition = window_condition(column.as_ref().unwrap_or(event_time), self.window);
            let filtered = around(query, UNFILTERED, format!("select * from {UNFILTERED} where {condition}"));
            job.session.plan(&filtered).await.map_err(|error| error.at_sql(None).outside_ctes())?
        } else {
            job.session.plan(query).await?
        };
        // A table may keep a column that the query no longer gives, and then every row would be left out.
        let sent = TableSchema::for_rows(planned.schema())?;
        FormulaBinder::new(&mut job.session, &sent)?.expressions("event_time", event_time).await?;
        let (schema, clustering) = match stored {
            Some(stored) => adopt_columns(job, stored, planned.schema(), self.config.on_schema_change, layout).await?,
            None => {
                let clustering = FormulaBinder::new(&mut job.session, &sent)?.clustering(&layout.cluster_by).await?;
                job.clear();
                job.transaction
                    .define(Definition::Table { schema: sent.clone(), cluster_by: layout.cluster_by.clone() });
                (sent, clustering)
            }
        };
        let mut binder = FormulaBinder::new(&mut job.session, &schema)?;
        let time = self.event_time(&mut binder).await?;
        let [start, end] = [self.window.0, self.window.1].map(timestamp);
        let is_inside = binder.formula(&time.clone().gt_eq(start.clone()).and(time.clone().lt(end)))?;
        let partition = one_partition(&binder, time, grain(self.batching.batch_size), start)?;
        let table = job.stored();

        let batch = Batch::new(&planned.plan, &schema, &clustering);
        let tally = batch.append(job, &Destination { condition: Some(is_inside), ..batch.destination(job) }).await?;
        delete_partitions(job, &partition, &table).await?;
        Ok(tally.left_out)
    }

    async fn event_time(&self, binder: &mut FormulaBinder<'_>) -> Result<Expr> {
        let text = &self.batching.event_time;
        let is_time = |kind: DataType| kind.is_string() || is_date_or_timestamp(&kind);
        match &binder.expressions("event_time", text).await?[..] {
            [time] if is_time(time.get_type(binder.schema())?) => {
                binder.applied("event_time", text, |time| format!("utc_timestamp({time})")).await
            }
            _ => Err(Error::query(format!("`event_time` must be one date or timestamp, and `{text}` is not"))),
        }
    }
}

fn timestamp(time: DateTime<Utc>) -> Expr {
    lit(ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), None))
}

fn grain(size: BatchSize) -> Grain {
    match size {
        BatchSize::Hour => Grain::Hour,
        BatchSize::Day => Grain::Day,
        BatchSize::Month => Grain::Month,
        BatchSize::Year => Grain::Year,
    }
}
