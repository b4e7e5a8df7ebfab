//! The adapter that makes each aggregate of this folder a DataFusion function.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

/// An aggregate whose fields are its whole state.
pub trait Aggregate: Debug + Eq + Hash + Send + Sync + 'static {
    /// The types in which an unfinished result is passed on.
    fn state(&self, inputs: &[FieldRef]) -> Vec<DataType>;

    /// A new accumulator. With `moving`, it can also take back its oldest rows.
    fn start(&self, inputs: &[FieldRef], returns: &DataType, moving: bool) -> Box<dyn Accumulator>;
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

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.aggregate.start(args.expr_fields, &self.returns, true))
    }
}
