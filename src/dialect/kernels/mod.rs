//! Computations on whole arrays. A kernel's arguments have the types that `meaning` and `functions` cast them to.

pub(super) mod aggregate;
pub(super) mod arithmetic;
pub(super) mod bins;
pub(super) mod calendar;
pub(super) mod encoding;
mod fixed_format;
pub(super) mod floats;
pub(super) mod framed;
pub(super) mod from_text;
pub(super) mod gathered;
pub(super) mod intervals;
pub(crate) mod nested;
pub(super) mod number_format;
pub(super) mod numbers;
pub(super) mod partition;
pub(super) mod parts;
pub(super) mod per_row;
pub(super) mod percentile;
pub(super) mod printf;
pub(super) mod regex;
pub(super) mod shift;
pub(super) mod similarity;
pub(super) mod sliding;
pub(super) mod statistics;
pub(super) mod sum;
pub(super) mod text;
pub(super) mod time_format;
pub(super) mod time_text;
pub(super) mod to_text;
pub(super) mod zones;

use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use super::types::describe;
use crate::scan::Order;
use crate::{Error, Result};
pub(super) use incx_storage::time::civil;

/// A pure function of each row. Its fields are its whole state, so that equal kernels give equal results.
pub(super) trait Kernel: Debug + Eq + Hash + Send + Sync + 'static {
    /// Whether a constant argument comes as an array of one value, whatever the length of the others.
    const TAKES_CONSTANTS: bool = false;

    /// Computes an array of type `returns` from arrays of one length.
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef>;

    /// DataFusion tells some expressions apart only by how they print, so the name shows the whole state.
    fn name(&self, returns: &DataType) -> String {
        format!("{self:?}::{returns}")
    }

    /// Set for a function of one time and some constants that keeps the order of times. Scans can prune through it.
    fn order(&self, _returns: &DataType) -> Option<Order> {
        None
    }

    /// The values of the only argument that give `result`, if they are one range. Scans can prune by that range.
    fn preimage(&self, _argument: &DataType, _result: &ScalarValue) -> Option<Range<ScalarValue>> {
        None
    }
}

/// A kernel's state that cannot be compared, such as a function. Two states of one name must be the same.
pub(super) struct Named<T, N = String> {
    pub name: N,
    pub value: T,
}

impl<T, N: AsRef<str>> Debug for Named<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_ref())
    }
}

impl<T, N: Eq> PartialEq for Named<T, N> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<T, N: Eq> Eq for Named<T, N> {}

impl<T, N: Hash> Hash for Named<T, N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

type Run = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;

/// A kernel that is only a function, under a name that no other has.
pub(super) type Stateless = Named<Run, &'static str>;

pub(super) const fn stateless(name: &'static str, run: Run) -> Stateless {
    Named { name, value: run }
}

impl Kernel for Stateless {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        (self.value)(args, returns)
    }
}

pub(super) fn udf(kernel: impl Kernel, returns: DataType) -> ScalarUDF {
    let (name, order) = (kernel.name(&returns), kernel.order(&returns));
    let function = Udf { name, kernel, returns, signature: Signature::variadic_any(Volatility::Immutable) }.into();
    match order {
        Some(order) => order.mark(function),
        None => function,
    }
}

/// Whether `expr` is a call of a kernel of type `K`. It is false for a kernel that has an [order](Kernel::order).
pub(super) fn is_call_of<K: Kernel>(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Udf<K>>())
}

/// The decimal places that a function rounds to, if it is the rounding kernel.
pub(crate) fn rounded_places(function: &ScalarUDF) -> Option<i32> {
    Some(function.inner().downcast_ref::<Udf<arithmetic::Round>>()?.kernel.places.into())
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
        let args = match K::TAKES_CONSTANTS {
            true => call.args.iter().map(|arg| arg.to_array(1)).collect(),
            false => ColumnarValue::values_to_arrays(&call.args),
        };
        let result = self.kernel.run(&args?, &self.returns).map_err(external)?;
        if call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(result))
    }

    fn preimage(
        &self,
        args: &[Expr],
        result: &Expr,
        context: &SimplifyContext,
    ) -> datafusion::error::Result<PreimageResult> {
        let ([argument], Some(result)) = (args, result.as_literal()) else { return Ok(PreimageResult::None) };
        let argument_type = context.get_data_type(argument).ok();
        let Some(range) = argument_type.and_then(|argument| self.kernel.preimage(&argument, result)) else {
            return Ok(PreimageResult::None);
        };
        let interval = Box::new(Interval::try_new(range.start, range.end)?);
        Ok(PreimageResult::Range { expr: argument.clone(), interval })
    }
}

/// The number of rows in arguments, some of which may be constants.
fn row_count(args: &[ArrayRef]) -> usize {
    args.iter().map(|arg| arg.len()).find(|rows| *rows != 1).unwrap_or(1)
}

/// The rows in which any argument is NULL, where some may be constants.
fn any_null(args: &[ArrayRef]) -> Option<NullBuffer> {
    let rows = row_count(args);
    args.iter().fold(None, |nulls, arg| match arg.logical_nulls().filter(|own| own.null_count() > 0) {
        Some(own) if own.len() != rows => Some(NullBuffer::new_null(rows)),
        own => NullBuffer::union(nulls.as_ref(), own.as_ref()),
    })
}

fn external(error: Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// Arrow's cast, with NULL for a value that does not fit. DataFusion takes its result to be nullable, and
/// infers no order or range through it.
pub(super) const OPAQUE: Stateless = stateless("Opaque", |args, returns| convert(&args[0], returns));

/// Gives its first argument, under a name. The optimiser knows nothing of the result, and the binder knows it by the
/// name.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Marked(pub String);

impl Kernel for Marked {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        Ok(args[0].clone())
    }

    fn name(&self, _: &DataType) -> String {
        self.0.clone()
    }
}

/// `coalesce` of arguments that are all computed.
pub(super) const FIRST_PRESENT: Stateless = stateless("FirstPresent", |args, returns| {
    let filled = args[1..].iter().try_fold(args[0].clone(), |values, next| match values.null_count() {
        0 => Ok(values),
        _ => zip(&is_not_null(&values)?, &values, next),
    });
    filled.map_err(|error| failed(error, returns))
});

/// Fails with the first text that it is given.
pub(super) const FAIL: Stateless =
    stateless("Fail", |args, returns| match args[0].as_string_view().iter().flatten().next() {
        Some(message) => Err(Error::data(message)),
        None => Ok(new_null_array(returns, args[0].len())),
    });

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
