//! Sums of bigints and decimals, in 128 bits. DataFusion's own wrap.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::NullState;
use datafusion::scalar::ScalarValue;

use super::sliding::slide;
use super::{external, overflow};
use crate::dialect::types::{MAX_DIGITS, decimal, digits};

/// The sum has 38 digits at its argument's scale. It does not take `distinct`.
pub static EXACT_SUM: LazyLock<Arc<AggregateUDF>> =
    LazyLock::new(|| Arc::new(ExactSum(Signature::any(1, Volatility::Immutable)).into()));

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum(Signature);

impl AggregateUDFImpl for ExactSum {
    /// The optimiser knows that a function of this name can be applied to its own partial results.
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(decimal(MAX_DIGITS, digits(&args[0]).map_or(0, |(_, scale)| scale)))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[sum]", args.name), args.return_type().clone(), true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total { sum: 0, values: 0, returns: args.return_type().clone() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals { sums: Vec::new(), seen: NullState::new(), returns: args.return_type().clone() }))
    }
}

pub(super) fn over_frames(values: &ArrayRef, frames: &[Range<usize>], returns: &DataType) -> Result<ArrayRef> {
    let terms = match values.as_primitive_opt::<Int64Type>() {
        Some(integers) => integers.unary(i128::from),
        None => values.as_primitive::<Decimal128Type>().clone(),
    };
    // Each is a sum, whether it has a term, and whether it has wrapped.
    let term = |row: usize| if terms.is_valid(row) { (terms.value(row), true, false) } else { (0, false, false) };
    let add = |a: (i128, bool, bool), b: (i128, bool, bool)| {
        let (sum, wraps) = a.0.overflowing_add(b.0);
        (sum, a.1 | b.1, a.2 | b.2 | wraps)
    };
    let (mut sums, mut known, mut fits) = (Vec::with_capacity(frames.len()), Vec::with_capacity(frames.len()), true);
    for (sum, has_term, wraps) in slide(frames, (0, false, false), term, add) {
        sums.push(sum);
        known.push(has_term);
        fits &= !wraps && has_38_digits(sum);
    }
    check(fits, returns)?;
    Ok(Arc::new(Decimal128Array::new(sums.into(), Some(known.into())).with_data_type(returns.clone())))
}

fn check(fits: bool, returns: &DataType) -> Result<()> {
    if fits { Ok(()) } else { Err(external(overflow(returns))) }
}

fn has_38_digits(sum: i128) -> bool {
    sum.unsigned_abs() < 10_u128.pow(MAX_DIGITS as u32)
}

#[derive(Debug)]
struct Total {
    sum: i128,
    values: usize,
    returns: DataType,
}

impl Total {
    fn add(&mut self, values: &ArrayRef, sign: i128) -> Result<()> {
        let batch = match values.as_primitive_opt::<Int64Type>() {
            Some(integers) if integers.null_count() == 0 => {
                Some(integers.values().iter().map(|n| i128::from(*n)).sum())
            }
            Some(integers) => Some(integers.iter().flatten().map(i128::from).sum()),
            None => {
                arrow::compute::sum_checked(values.as_primitive::<Decimal128Type>()).ok().map(|sum| sum.unwrap_or(0))
            }
        };
        let sum = batch.and_then(|batch: i128| self.sum.checked_add(batch.checked_mul(sign)?));
        self.sum = sum.ok_or_else(|| external(overflow(&self.returns)))?;
        Ok(())
    }

    fn value(&self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<Decimal128Type>((self.values > 0).then_some(self.sum), &self.returns)
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.values += args[0].len() - args[0].null_count();
        self.add(&args[0], 1)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.values -= args[0].len() - args[0].null_count();
        self.add(&args[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        check(has_38_digits(self.sum), &self.returns)?;
        self.value()
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

struct Totals {
    sums: Vec<i128>,
    seen: NullState,
    returns: DataType,
}

impl Totals {
    fn array(&self, sums: Vec<i128>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(Decimal128Array::new(sums.into(), nulls).with_data_type(self.returns.clone()))
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, 0);
        let (sums, mut overflowed) = (self.sums.as_mut_slice(), false);
        match args[0].as_primitive_opt::<Int64Type>() {
            // No table has enough bigints to fill 128 bits.
            Some(integers) => self.seen.accumulate(groups, integers, filter, group_count, |group, value| {
                sums[group] += i128::from(value);
            }),
            None => {
                let decimals = args[0].as_primitive::<Decimal128Type>();
                self.seen.accumulate(groups, decimals, filter, group_count, |group, value| {
                    let (sum, wrapped) = sums[group].overflowing_add(value);
                    sums[group] = sum;
                    overflowed |= wrapped;
                });
            }
        }
        check(!overflowed, &self.returns)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(&self, args: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let kept = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
        let values = match args[0].as_primitive_opt::<Int64Type>() {
            Some(integers) => integers.values().iter().map(|value| i128::from(*value)).collect(),
            None => args[0].as_primitive::<Decimal128Type>().values().clone(),
        };
        let states = Decimal128Array::new(values, NullBuffer::union(args[0].nulls(), kept.as_ref()));
        Ok(vec![Arc::new(states.with_data_type(self.returns.clone()))])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (sums, nulls) = (emit.take_needed(&mut self.sums), self.seen.build(emit));
        Ok(vec![self.array(sums, nulls)])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (sums, nulls) = (emit.take_needed(&mut self.sums), self.seen.build(emit));
        check(sums.iter().copied().all(has_38_digits), &self.returns)?;
        Ok(self.array(sums, nulls))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.seen.size()
    }
}
