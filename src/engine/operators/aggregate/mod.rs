//! `group by`, with hash tables that fit a core's cache.
//!
//! Each partition aggregates its rows for as long as that makes them fewer. Its states, and the rows that it gave up
//! on, are dealt to buckets by key. Each bucket is then aggregated by itself.

mod packed;
mod partial;
mod table;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, PhysicalGroupBy, evaluate_group_by};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::{ExecutionPlanProperties, PlanProperties};
use futures::{FutureExt, StreamExt};
use indexmap::IndexSet;
use itertools::Itertools;

pub use self::table::{Accumulating, Function, Groups};
use super::buckets::{Bucket, Work, by_hash, sliced};
use super::operator::{adapted, all_at_once, column_of, evaluate, partitions, resources};
use super::{Node, Operator, Plan};
use crate::Result;
use crate::dialect::is_holistic;
use crate::scan::{Batches, batch_of, properties};

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Clone)]
pub struct Aggregate {
    schema: SchemaRef,
    group_by: PhysicalGroupBy,
    /// How many columns the keys have, with the number of the grouping set.
    keys: usize,
    /// The arguments and filters that are not constants. Rows are dealt as their keys and then these.
    values: Vec<Expr>,
    calls: Vec<Call>,
    /// Set when the input has the keys and then the states of a partial aggregate.
    takes_states: bool,
    /// The keys whose equal values arrive adjacent, in one partition.
    adjacent: Option<Vec<usize>>,
}

#[derive(Clone)]
struct Call {
    function: Function,
    args: Vec<Argument>,
    filter: Option<Argument>,
    states: Vec<FieldRef>,
}

#[derive(Clone)]
enum Argument {
    Column(usize),
    Constant(Expr),
}

impl Aggregate {
    /// The operator that gives `schema` from the input of `stock`, if it has keys and needs no order.
    pub fn like(stock: &AggregateExec, schema: SchemaRef) -> Result<Option<Self>> {
        let is_plain = stock.aggr_expr().iter().all(|call| call.order_bys().is_empty() && !call.ignore_nulls());
        let (keys, mut values) = (stock.group_expr().num_group_exprs(), IndexSet::new());
        if !is_plain || stock.group_expr().is_empty() || stock.limit_options().is_some() {
            return Ok(None);
        }
        let mut argument = |expr: &Expr| match expr.is::<Literal>() {
            true => Argument::Constant(expr.clone()),
            false => Argument::Column(keys + values.insert_full(expr.clone()).0),
        };
        let takes_states = stock.mode().input_mode() == AggregateInputMode::Partial;
        let calls = stock.aggr_expr().iter().zip(stock.filter_expr()).map(|(call, filter)| {
            let function = match call.is_distinct() && !takes_states {
                true => Function::new(call.fun(), &call.expressions(), stock.input_schema(), true)?,
                false => Function::whole(call.clone(), stock.input_schema()),
            };
            let (args, states) =
                (call.expressions().iter().map(&mut argument).collect(), function.plain.state_fields()?);
            Ok(Call { function, args, filter: filter.as_ref().map(&mut argument), states })
        });
        let calls = calls.collect::<Result<_>>()?;
        Ok(Some(Self {
            schema,
            group_by: stock.group_expr().clone(),
            keys,
            values: values.into_iter().collect(),
            calls,
            takes_states,
            adjacent: None,
        }))
    }

    /// The key at a position, unless some grouping set leaves it out.
    pub fn key(&self, at: usize) -> Option<&Expr> {
        self.group_by.expr().get(at).filter(|_| self.group_by.is_single()).map(|(key, _)| key)
    }

    /// The same without dealing, if the input's `adjacent` columns are among the keys.
    pub fn over_adjacent(&self, adjacent: &[usize]) -> Option<Self> {
        let place = |column: &usize| (0..self.keys).find(|&at| self.key(at).and_then(column_of) == Some(*column));
        let adjacent = adjacent.iter().map(place).collect::<Option<_>>().filter(|_| !self.takes_states)?;
        Some(Self { adjacent: Some(adjacent), ..self.clone() })
    }

    /// Whether the state of some aggregate is no smaller than its rows.
    pub fn needs_rows(&self) -> bool {
        self.calls.iter().any(|call| call.function.is_distinct || is_holistic(call.function.plain.fun()))
    }

    fn finish(&self, [states, rows]: [Bucket; 2]) -> Result<Batches> {
        if states.rows + rows.rows == 0 {
            return Ok(states.batches());
        }
        let mut table = self.table()?;
        states.pieces().try_for_each(|batch| table.merge(&batch?))?;
        rows.pieces().try_for_each(|batch| table.update(&batch?))?;
        let mut columns = table.groups.into_keys()?;
        for accumulating in table.accumulators {
            columns.push(accumulating.finish()?);
        }
        Ok(sliced(RecordBatch::try_new(self.schema.clone(), columns)?))
    }

    /// The groups of the sets that have no key, which exist even if there is no row.
    fn grand_totals(&self) -> Result<Table<'_>> {
        let (mut table, nulls, sets) = (self.table()?, self.group_by.null_expr(), self.group_by.groups());
        if self.group_by.is_single() {
            return Ok(table);
        }
        let all_null = PhysicalGroupBy::new(nulls.to_vec(), nulls.to_vec(), sets.to_vec(), true);
        let keys = evaluate_group_by(&all_null, &batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?)?;
        for (keys, _) in keys.iter().zip(sets).filter(|(_, left_out)| !left_out.contains(&false)) {
            table.groups.add(keys)?;
        }
        let count = table.groups.count();
        table.accumulators = self.calls.iter().map(|call| call.function.start_with(count)).try_collect()?;
        Ok(table)
    }

    fn table(&self) -> Result<Table<'_>> {
        let groups = Groups::new(self.schema.fields()[..self.keys].iter().map(|key| key.data_type().clone()))?;
        Ok(Table { of: self, groups, accumulators: self.calls.iter().map(|call| call.function.start()).try_collect()? })
    }
}

struct Table<'a> {
    of: &'a Aggregate,
    groups: Groups,
    accumulators: Vec<Accumulating>,
}

impl Table<'_> {
    fn update(&mut self, rows: &RecordBatch) -> Result<()> {
        self.groups.add(&rows.columns()[..self.of.keys])?;
        let values = |argument: &Argument| match argument {
            Argument::Column(at) => Ok(rows.column(*at).clone()),
            Argument::Constant(value) => value.evaluate(rows)?.into_array(rows.num_rows()),
        };
        for (call, accumulating) in self.of.calls.iter().zip(&mut self.accumulators) {
            let args: Vec<_> = call.args.iter().map(values).try_collect()?;
            let filter = call.filter.as_ref().map(values).transpose()?;
            let filter = filter.as_ref().map(|filter| filter.as_boolean());
            accumulating.update(&args, &self.groups.of_rows, filter, self.groups.count())?;
        }
        Ok(())
    }

    fn merge(&mut self, states: &RecordBatch) -> Result<()> {
        let (keys, mut rest) = states.columns().split_at(self.of.keys);
        self.groups.add(keys)?;
        for (call, accumulating) in self.of.calls.iter().zip(&mut self.accumulators) {
            accumulating.accumulator.merge_batch(
                &rest[..call.states.len()],
                &self.groups.of_rows,
                self.groups.count(),
            )?;
            rest = &rest[call.states.len()..];
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.groups.size() + self.accumulators.iter().map(|own| own.accumulator.size()).sum::<usize>()
    }

    fn into_states(self) -> Result<RecordBatch> {
        let mut columns = self.groups.into_keys()?;
        for mut accumulating in self.accumulators {
            columns.extend(accumulating.accumulator.state(EmitTo::All)?);
        }
        unnamed(columns)
    }
}

fn unnamed(columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|column| ("", column, true)))?)
}

impl Operator for Aggregate {
    const NAME: &str = "BucketAggregateExec";

    fn properties(&self, inputs: &[Plan]) -> DfResult<Arc<PlanProperties>> {
        let count = inputs[0].output_partitioning().partition_count();
        Ok(properties(EquivalenceProperties::new(self.schema.clone()), count, EmissionType::Final))
    }

    fn execute(node: &Node<Self>, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (this, resources, keys) = (node.operator.clone(), resources(&context)?, node.operator.keys);
        let (route, finishing) = (by_hash(move |rows| Ok(rows.columns()[..keys].to_vec())), this.clone());
        let on_bucket = Box::new(move |bucket| finishing.finish(bucket));
        let work = Arc::new(Work { routes: [route.clone(), route.clone()], held: 2, resources, on_bucket });
        if let Some(adjacent) = this.adjacent.clone() {
            let columns = this.group_by.input_exprs().into_iter().chain(this.values.clone()).collect_vec();
            let rows =
                node.inputs[0].execute(partition, context)?.map(move |rows| unnamed(evaluate(&columns, &rows?)?));
            return Ok(adapted(this.schema.clone(), work.over_adjacent(rows.boxed(), adjacent)));
        }
        node.share(partition, || {
            let deal = |rows| partial::deal(this.clone(), rows, route.clone(), work.resources.clone()).boxed();
            let dealt = all_at_once(partitions(&node.inputs[0], &context)?.into_iter().map(deal).collect());
            Ok(async move {
                let dealers: (Vec<_>, Vec<_>) = dealt.await?.into_iter().map(<(_, _)>::from).unzip();
                work.over(dealers.into())
            })
        })
    }
}
