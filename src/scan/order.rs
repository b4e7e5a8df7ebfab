//! Functions that keep the order of times, so that bounds on a column give bounds on the function.

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

/// What a function of one time and some constants does to the order of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The function never falls as the time rises, and is NULL only where the time is.
    Kept,
    /// The function never falls from one time to another that is over a day later. It may where clocks go back.
    Local,
}

impl Order {
    /// The same function, for which [`Self::of`] returns this order.
    pub fn mark(self, function: ScalarUDF) -> ScalarUDF {
        Ordered(self, function).into()
    }

    /// DataFusion's own `date_trunc` comes from programs that embed incx.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let marked = function.inner().downcast_ref::<Ordered>().map(|Ordered(order, _)| *order);
        marked.or(function.inner().is::<DateTruncFunc>().then_some(Self::Kept))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Ordered(Order, ScalarUDF);

impl ScalarUDFImpl for Ordered {
    fn name(&self) -> &str {
        self.1.name()
    }

    fn signature(&self) -> &Signature {
        self.1.signature()
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        self.1.return_type(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.1.inner().invoke_with_args(call)
    }

    fn preimage(&self, args: &[Expr], result: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        self.1.inner().preimage(args, result, context)
    }
}
