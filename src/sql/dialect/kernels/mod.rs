//! Computations on whole arrays. A kernel's arguments have the types that `meaning` and `functions` cast them to.

pub(super) mod arithmetic;
pub(super) mod calendar;
pub(super) mod floats;
pub(super) mod from_text;
pub(super) mod moving;
pub(super) mod percentile;
pub(super) mod regex;
pub(super) mod text;
pub(super) mod time_format;
pub(super) mod time_text;
pub(super) mod to_text;

use std::fmt::Debug;
use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;

use super::types::describe;
use crate::{Error, Result};

/// A pure function of each row. Its fields are its whole state, so that equal kernels give equal results.
pub(super) trait Kernel: Debug + Eq + Hash + Send + Sync + 'static {
    /// Computes an array of type `returns` from arrays of one length.
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef>;
}

pub(super) fn udf(kernel: impl Kernel, returns: DataType) -> ScalarUDF {
    // DataFusion tells some expressions apart only by how they print, so the name shows the whole state.
    let name = format!("{kernel:?}::{returns}");
    ScalarUDF::new_from_impl(Udf { name, kernel, returns, signature: Signature::variadic_any(Volatility::Immutable) })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Udf<K> {
    name: String,
    kernel: K,
    returns: DataType,
    signature: Signature,
}

impl<K: Kernel> ScalarUDFImpl for Udf<K> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let result =
            self.kernel.run(&arrays, &self.returns).map_err(|error| DataFusionError::External(error.into()))?;
        if call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(result))
    }
}

/// Arrow's cast, with NULL for a value that does not fit. The optimiser cannot see into it, where it would drop its own
/// `try_cast` from a comparison, or merge two `in` lists with no regard for NULL.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Opaque;

impl Kernel for Opaque {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        convert(&args[0], returns)
    }
}

/// `coalesce` of arguments that are all computed.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FirstPresent;

impl Kernel for FirstPresent {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let filled = args[1..].iter().try_fold(args[0].clone(), |values, next| match values.null_count() {
            0 => Ok(values),
            _ => zip(&is_not_null(&values)?, &values, next),
        });
        filled.map_err(|error| failed(error, returns))
    }
}

fn overflow(returns: &DataType) -> Error {
    Error::data(format!("overflow: a result does not fit {}", describe(returns)))
}

fn failed(error: ArrowError, returns: &DataType) -> Error {
    match error {
        ArrowError::DivideByZero => Error::data("division by zero").with_hint("divide by `nullif(divisor, 0)`"),
        ArrowError::ArithmeticOverflow(_) => overflow(returns).with_hint("cast an operand to a wider type"),
        other => Error::data(other.to_string()),
    }
}

/// An array of timestamps or times as counts of microseconds.
fn micros(array: &ArrayRef) -> Result<Int64Array> {
    Ok(convert(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn convert(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    arrow::compute::cast(array, to).map_err(|error| failed(error, to))
}
