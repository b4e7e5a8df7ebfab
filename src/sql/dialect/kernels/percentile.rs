//! Exact percentiles of doubles and decimals. DataFusion's own has no decimals, and interpolates to six digits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Field, FieldRef, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;

use crate::format::Dialect;

/// The aggregate that interpolates `fraction` of the way through its sorted argument, whose type it keeps.
pub(in crate::sql::dialect) fn percentile(fraction: f64, descending: bool, dialect: Dialect) -> Arc<AggregateUDF> {
    let signature = Signature::any(1, Volatility::Immutable);
    Arc::new(AggregateUDF::new_from_impl(Percentile {
        fraction_bits: fraction.to_bits(),
        descending,
        dialect,
        signature,
    }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Percentile {
    fraction_bits: u64,
    descending: bool,
    dialect: Dialect,
    signature: Signature,
}

impl AggregateUDFImpl for Percentile {
    fn name(&self) -> &str {
        "percentile"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let item = Field::new_list_field(args.return_type().clone(), true);
        Ok(vec![Arc::new(Field::new_list(format!("{}[values]", args.name), item, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let data_type = args.return_type().clone();
        Ok(match (&data_type, self.dialect) {
            (DataType::Float64, _) => {
                self.values::<Float64Type>(data_type, |low, high, share| low * (1.0 - share) + high * share)
            }
            (_, Dialect::Snowflake) => self.values::<Decimal128Type>(data_type, |low, high, share| {
                let step = (high as f64 - low as f64) * share;
                let below = low + step.floor() as i128;
                below + i128::from(step - step.floor() > 0.5 || (step - step.floor() == 0.5 && below >= 0))
            }),
            (_, Dialect::DuckDb) => self.values::<Decimal128Type>(data_type, |low, high, share| {
                (low as f64 + (high as f64 - low as f64) * share) as i128
            }),
        })
    }
}

impl Percentile {
    fn values<T: ArrowPrimitiveType + std::fmt::Debug>(
        &self,
        data_type: DataType,
        between: Between<T::Native>,
    ) -> Box<dyn Accumulator> {
        let fraction = f64::from_bits(self.fraction_bits);
        Box::new(Values::<T> { values: Vec::new(), data_type, fraction, descending: self.descending, between })
    }
}

/// The value that lies some share of the way from one value to the next.
type Between<N> = fn(N, N, f64) -> N;

#[derive(Debug)]
struct Values<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    data_type: DataType,
    fraction: f64,
    descending: bool,
    between: Between<T::Native>,
}

impl<T: ArrowPrimitiveType + std::fmt::Debug> Accumulator for Values<T> {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.values.extend(args[0].as_primitive::<T>().iter().flatten());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = PrimitiveArray::<T>::from_iter_values(self.values.iter().copied());
        let values = Arc::new(values.with_data_type(self.data_type.clone()));
        Ok(vec![SingleRowListArrayBuilder::new(values).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(last) = self.values.len().checked_sub(1) else { return ScalarValue::try_from(&self.data_type) };
        let order = |a: &T::Native, b: &T::Native| if self.descending { b.compare(*a) } else { a.compare(*b) };
        let place = last as f64 * self.fraction;
        let (_, low, later) = self.values.select_nth_unstable_by(place as usize, order);
        let value = match later.iter().copied().min_by(order) {
            Some(high) if place.fract() > 0.0 && high != *low => (self.between)(*low, high, place.fract()),
            _ => *low,
        };
        ScalarValue::new_primitive::<T>(Some(value), &self.data_type)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<T::Native>()
    }
}
