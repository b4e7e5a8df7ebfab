//! Window functions that are computed from a whole partition at once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt64Array, make_comparator};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, cast, is_not_null, take};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OverPartition {
    /// How often a value has changed so far. NULLs are passed over.
    Changes,
    /// A value from as many rows back as each row's second argument says.
    Earlier,
    Later,
    /// A value, or else the one on the line through the nearest that are known. The second argument is the sort key.
    Filled,
}

impl OverPartition {
    pub fn udwf(self) -> Arc<WindowUDF> {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Udwf { name: format!("{self:?}"), function: self, signature }))
    }
}

impl PartitionEvaluator for OverPartition {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let values = &args[0];
        if *self == Self::Filled {
            return filled(values, &args[1]);
        }
        if *self == Self::Changes {
            let (compare, nulls) = (make_comparator(values, values, SortOptions::default())?, values.logical_nulls());
            let (mut previous, mut changes) = (None, 0);
            return Ok(Arc::new(Int64Array::from_iter_values((0..rows).map(|at| {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
                    changes += i64::from(previous.replace(at).is_some_and(|previous| compare(previous, at).is_ne()));
                }
                changes
            }))));
        }
        let places = args[1].as_primitive::<Int64Type>().iter().zip(0_i64..).map(|(offset, at)| {
            let place = if *self == Self::Later { at.checked_add(offset?) } else { at.checked_sub(offset?) };
            u64::try_from(place?).ok().filter(|place| *place < rows as u64)
        });
        Ok(take(values, &places.collect::<UInt64Array>(), None)?)
    }
}

fn filled(values: &ArrayRef, keys: &ArrayRef) -> Result<ArrayRef> {
    let doubles = |array: &ArrayRef| match array.data_type().is_temporal() {
        true => cast(&cast(array, &DataType::Int64)?, &DataType::Float64),
        false => cast(array, &DataType::Float64),
    };
    let (xs, ys) = (doubles(keys)?, doubles(values)?);
    let (xs, ys) = (xs.as_primitive::<Float64Type>(), ys.as_primitive::<Float64Type>());
    let is_finite = |array: &Float64Array, row| array.is_valid(row) && array.value(row).is_finite();
    let known: Vec<_> = (0..xs.len()).filter(|&row| is_finite(xs, row) && is_finite(ys, row)).collect();
    let is_whole = values.data_type().is_integer() || values.data_type().is_temporal();
    let on_line = (0..xs.len()).map(|row| {
        let first = known.partition_point(|&other| other < row).saturating_sub(1).min(known.len().saturating_sub(2));
        let a = *known.get(first).filter(|_| is_finite(xs, row))?;
        let b = known.get(first + 1).copied().unwrap_or(a);
        let share = if xs.value(a) == xs.value(b) {
            0.0
        } else {
            (xs.value(row) / 2.0 - xs.value(a) / 2.0) / (xs.value(b) / 2.0 - xs.value(a) / 2.0)
        };
        let value = ys.value(a) + (ys.value(b) - ys.value(a)) * share;
        Some(if is_whole { value.round_ties_even() } else { value })
    });
    let on_line: ArrayRef = Arc::new(on_line.collect::<Float64Array>());
    let on_line = if is_whole { cast(&on_line, &DataType::Int64)? } else { on_line };
    Ok(zip(&is_not_null(values)?, values, &cast(&on_line, values.data_type())?)?)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udwf {
    name: String,
    function: OverPartition,
    signature: Signature,
}

impl WindowUDFImpl for Udwf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.function))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        let is_count = self.function == OverPartition::Changes;
        let data_type = if is_count { &DataType::Int64 } else { args.input_fields()[0].data_type() };
        Ok(Arc::new(Field::new(args.name(), data_type.clone(), true)))
    }
}
