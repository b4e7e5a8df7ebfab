//! One batch: afterwards the table's window holds just the query's rows in that window, and the rest is as it was.

use std::fmt;

use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};

use super::increment::delete_partitions;
use super::strategy::one_partition;
use crate::build::model::{around, quoted};
use crate::commit::{Batch, Columns, TableWrite};
use crate::engine::{FormulaBinder, Session};
use crate::scan::Formula;
use crate::write::{Destination, Partitions};
use crate::{Error, Result};
use incx_dbt::project::{BatchSize, Grain, Incremental, Microbatch as Batching};
use incx_storage::format::{CompleteWindows, Query, TableSchema, Window};
use incx_storage::time::is_date_or_timestamp;

const UNFILTERED: &str = "dbt_internal_batch";

/// The SQL condition that an event time is in a window.
pub fn window_condition(event_time: &str, (start, end): Window) -> String {
    let (time, [start, end]) = (format!("utc_timestamp({event_time})"), [start, end].map(|at| at.format("%F %T")));
    format!("{time} >= cast('{start}' as timestamp) and {time} < cast('{end}' as timestamp)")
}

/// The windows that the table has to their end. One that another strategy filled has those up to its last commit.
pub fn complete_windows(write: &TableWrite, batching: &Batching) -> CompleteWindows {
    write.state().origin.complete_windows.clone().unwrap_or_else(|| {
        let (size, mut complete) = (batching.batch_size, CompleteWindows::default());
        let (start, end) = (size.floor(batching.begin), size.floor(write.state().time));
        if write.state().live_rows() > 0 && start < end {
            complete.add((start, end));
        }
        complete
    })
}

/// One batch of a run.
#[derive(Clone, Copy)]
pub struct Microbatch<'a> {
    pub config: &'a Incremental,
    pub batching: &'a Batching,
    pub window: Window,
    pub is_first: bool,
    pub is_last: bool,
    /// Whether the batch adds to the table, or else replaces it.
    pub continues: bool,
    /// Whether the window is over, so that no later run need load it again.
    pub completes: bool,
    /// Whether the query itself is filtered to the window. That may spare reading other rows, which go uncounted.
    pub is_filtered: bool,
}

impl Microbatch<'_> {
    pub fn id(&self) -> String {
        self.batching.batch_size.id(self.window.0)
    }
}

impl fmt::Display for Microbatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {} to {}", self.batching.event_time, self.window.0.naive_utc(), self.window.1.naive_utc())
    }
}

pub struct WindowReplacement {
    pub plan: LogicalPlan,
    columns: Columns,
    continues: bool,
    is_inside: Formula,
    partition: Partitions,
    /// The table's complete windows afterwards.
    complete: CompleteWindows,
    /// The event time and the batch's id, for a notice.
    names: [String; 2],
}

impl WindowReplacement {
    pub async fn decide(
        session: &mut Session,
        write: &TableWrite,
        query: &Query,
        batch: Microbatch<'_>,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let Microbatch { config, batching, window, continues, .. } = batch;
        let (stored, event_time) = (write.state().schema().filter(|_| continues), &batching.event_time);
        let planned = if batch.is_filtered {
            let column = stored.and_then(|table| table.position(event_time)).map(|_| quoted(event_time));
            let condition = window_condition(column.as_ref().unwrap_or(event_time), window);
            let filtered = around(query, UNFILTERED, format!("select * from {UNFILTERED} where {condition}"));
            session.plan(&filtered).await.map_err(|error| error.at_sql(None).outside_ctes())?
        } else {
            session.plan(query).await?
        };
        // A table may keep a column that the query no longer gives, and then every row would be left out.
        let (sent, cluster_by) = (TableSchema::for_rows(planned.schema())?, &config.layout.cluster_by);
        FormulaBinder::new(session, &sent)?.expressions("event_time", event_time).await?;
        let columns = match stored {
            Some(stored) => {
                Columns::evolved(session, (stored, planned.schema()), config.on_schema_change, cluster_by, notices)
                    .await?
            }
            None => Columns::new(session, sent, cluster_by).await?,
        };
        let mut binder = FormulaBinder::new(session, &columns.schema)?;
        let time = bind_event_time(&mut binder, event_time).await?;
        let [start, end] = [window.0, window.1].map(timestamp);
        let is_inside = binder.formula(&time.clone().gt_eq(start.clone()).and(time.clone().lt(end)))?;
        let partition = one_partition(&binder, time, grain(batching.batch_size), start)?;
        let mut complete = if continues { complete_windows(write, batching) } else { CompleteWindows::default() };
        if batch.completes {
            complete.add(window)
        } else {
            complete.remove(window)
        }
        let names = [event_time.clone(), batch.id()];
        Ok(Self { plan: planned.plan, columns, continues, is_inside, partition, complete, names })
    }

    /// Returns how many rows were left out for being outside the window.
    pub async fn stage(self, session: &mut Session, write: &mut TableWrite) -> Result<u64> {
        match self.continues {
            true => self.columns.stage(session, write).await?,
            false => self.columns.replace(write, Vec::new()),
        }
        let (table, batch) = (write.stored(session), Batch::new(&self.plan, &self.columns));
        let destination = Destination { condition: Some(self.is_inside), ..batch.destination(write) };
        let (left_out, [event_time, id]) = (batch.append(session, write, &destination).await?.left_out, self.names);
        delete_partitions(write, &self.partition, &table).await?;
        write.transaction.origin().complete_windows = Some(self.complete);
        if left_out > 0 {
            write.notices.push(format!(
                "left out rows whose `{event_time}` is NULL or outside their batch, first {left_out} in batch {id}; set \
                 `event_time` on the inputs, so that each batch reads only its own rows"
            ));
        }
        Ok(left_out)
    }
}

async fn bind_event_time(binder: &mut FormulaBinder<'_>, text: &str) -> Result<Expr> {
    let is_time = |kind: DataType| kind.is_string() || is_date_or_timestamp(&kind);
    match &binder.expressions("event_time", text).await?[..] {
        [time] if is_time(time.get_type(binder.schema())?) => {
            binder.applied("event_time", text, |time| format!("utc_timestamp({time})")).await
        }
        _ => Err(Error::query(format!("`event_time` must be one date or timestamp, and `{text}` is not"))),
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
