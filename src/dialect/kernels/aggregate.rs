//! The adapter that makes each aggregate of this folder a DataFusion function.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};

/// An aggregate whose fields are its whole state.
pub trait Aggregate: Debug + Eq + Hash + Send + Sync + 'static {
    /// The types in which an unfinished result is passed on.
    fn state(&self, inputs: &[FieldRef]) -> Vec<DataType>;

    /// A new accumulator. With `moving`, it can also take back its oldest rows.
    fn start(&self, inputs: &[FieldRef], returns: &DataType, moving: bool) -> Box<dyn Accumulator>;

    /// A new accumulator of many groups.
    fn start_groups(&self, inputs: &[FieldRef], returns: &DataType) -> Box<dyn GroupsAccumulator>;
}

/// The aggregate behind a function, if it is of this type.
pub fn aggregate_of<A: Aggregate>(function: &AggregateUDF) -> Option<&A> {
    Some(&function.inner().downcast_ref::<Udaf<A>>()?.aggregate)
}

/// The rows that a filter keeps, or all of them.
pub fn passing(filter: Option<&BooleanArray>, rows: usize) -> BooleanBuffer {
    filter.map_or(BooleanBuffer::new_set(rows), |filter| match filter.nulls() {
        Some(known) => filter.values() & known.inner(),
        None => filter.values().clone(),
    })
}

pub fn udaf(aggregate: impl Aggregate, returns: DataType) -> Arc<AggregateUDF> {
    let (name, signature) = (format!("{aggregate:?}"), Signature::variadic_any(Volatility::Immutable));
    Arc::new(AggregateUDF::new_from_impl(Udaf { name, aggregate, returns, signature }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udaf<A> {
    name: String,
    aggregate: A,
    returns: DataType,
    signature: Signature,
}

impl<A: Aggregate> AggregateUDFImpl for Udaf<A> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = self.aggregate.state(args.input_fields).into_iter().enumerate();
        Ok(types.map(|(at, data_type)| Arc::new(Field::new(format!("{}[{at}]", args.name), data_type, true))).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.aggregate.start(args.expr_fields, &self.returns, false))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.aggregate.start_groups(args.expr_fields, &self.returns))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.aggregate.start(args.expr_fields, &self.returns, true))
    }
}
