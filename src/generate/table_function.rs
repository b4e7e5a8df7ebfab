//! `generate_events(first_day, days, rows_per_day, seed, 'integer' | 'uuid' [, 'shuffled'])` in SQL.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::future::BoxFuture;
use futures::stream;
use itertools::Itertools;

use super::events::{Events, Slot, pieces};
use super::rows::{BATCH_ROWS, Column};
use crate::engine::operators::StreamSource;
use crate::{Error, Result};

const USAGE: &str = "`generate_events` takes the first day, the days, the rows in a day and a seed, as whole numbers \
                     from 0; then 'integer' or 'uuid'; and, to mix the days, 'shuffled'";

/// Gives a session the table function.
pub(crate) fn register(mut state: SessionState) -> SessionState {
    state.register_udtf("generate_events", Arc::new(GenerateEvents));
    state
}

#[derive(Debug)]
struct GenerateEvents;

impl TableFunctionImpl for GenerateEvents {
    fn call_with_args(&self, args: TableFunctionArgs) -> DfResult<Arc<dyn TableProvider>> {
        let table = Generated::of(args.exprs())
            .map_err(|error| DataFusionError::Plan([error.message()].into_iter().chain(error.hint()).join(": ")))?;
        Ok(Arc::new(table))
    }
}

#[derive(Clone, Debug)]
struct Generated {
    events: Events,
    shuffled: bool,
}

impl Generated {
    fn of(args: &[Expr]) -> Result<Self> {
        let usage = || Error::query(USAGE);
        let text = |at: usize| args[at].as_literal().and_then(|value| value.try_as_str()?).ok_or_else(usage);
        let number = |at: usize| match args[at].as_literal() {
            Some(ScalarValue::Int64(Some(number))) => u64::try_from(*number).map_err(|_| usage()),
            _ => Err(usage()),
        };
        let shuffled = match args.len() {
            5 => false,
            6 if text(5)? == "shuffled" => true,
            _ => return Err(usage()),
        };
        Ok(Self { events: Events::new(number(0)?, number(1)?, number(2)?, number(3)?, text(4)?.parse()?)?, shuffled })
    }

    fn plan(&self, columns: &[Column], cores: usize, limit: Option<usize>) -> DfResult<Arc<dyn ExecutionPlan>> {
        let schema = self.events.schema(columns);
        let shares = (0..cores).map(|first| {
            let (table, columns) = (self.clone(), columns.to_vec());
            let read = move || stream::iter(table.clone().share(columns.clone(), first, cores));
            Arc::new(StreamSource::new(schema.clone(), read)) as Arc<dyn PartitionStream>
        });
        Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), shares.collect(), None, None, false, limit)?))
    }

    /// Batches are dealt out in turn, so that all partitions move through the days together.
    fn share(self, columns: Vec<Column>, first: usize, cores: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let (rows_per_day, days) = (self.events.rows_per_day, self.events.days.clone());
        let all = days.flat_map(move |day| pieces(0..rows_per_day, BATCH_ROWS).map(move |rows| (day, rows)));
        all.skip(first).step_by(cores).map(move |(day, rows)| {
            let slots = rows.map(|row| Slot { day, row });
            let slots = slots.map(|slot| if self.shuffled { self.events.shuffle(slot) } else { slot });
            self.events.batch(&slots.collect_vec(), &columns)
        })
    }
}

impl TableProvider for Generated {
    fn schema(&self) -> SchemaRef {
        self.events.schema(&Column::ALL)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn scan<'a: 'future, 'b: 'future, 'c: 'future, 'd: 'future, 'future>(
        &'a self,
        session: &'b dyn Session,
        projection: Option<&'c Vec<usize>>,
        _filters: &'d [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'future, DfResult<Arc<dyn ExecutionPlan>>> {
        let columns = projection.map_or(Column::ALL.to_vec(), |kept| kept.iter().map(|&at| Column::ALL[at]).collect());
        Box::pin(std::future::ready(self.plan(&columns, session.config().target_partitions(), limit)))
    }
}
