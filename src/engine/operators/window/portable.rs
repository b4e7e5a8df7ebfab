//! A planned window call neither shows nor serialises its `ignore nulls`, its `filter`, or the fact that the planner has
//! turned it round. So each of those is first moved into the function itself.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{SortOptions, filter};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::function::{AccumulatorArgs, ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, PartitionEvaluator, ReversedUDWF, Signature,
    Volatility, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

/// A window function that is never turned round, and knows by itself whether it ignores NULLs.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Forward {
    pub function: Arc<WindowUDF>,
    pub ignores_nulls: bool,
}

/// An aggregate over a window, whose last argument is its `filter`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Filtered(pub Arc<AggregateUDF>);

pub fn make_portable(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Window(_)) {
        return Ok(Transformed::no(plan));
    }
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        let portable = expr.transform_up(|expr| match expr {
            Expr::WindowFunction(call) => Ok(Transformed::yes(portable(*call)?.into())),
            other => Ok(Transformed::no(other)),
        });
        Ok(portable?.update_data(|expr| name.restore(expr)))
    })
}

fn portable(WindowFunction { mut fun, mut params }: WindowFunction) -> Result<WindowFunction> {
    if let WindowFunctionDefinition::AggregateUDF(function) = &mut fun
        && let Some(filter) = params.filter.take()
    {
        *function = Arc::new(Filtered(function.clone()).into());
        params.args.push(*filter);
    }
    if let WindowFunctionDefinition::WindowUDF(function) = &mut fun {
        let ignores_nulls = params.null_treatment.take() == Some(NullTreatment::IgnoreNulls);
        if ignores_nulls || matches!(function.reverse_expr(), ReversedUDWF::Reversed(_)) {
            *function = Arc::new(Forward { function: function.clone(), ignores_nulls }.into());
        }
    }
    Ok(WindowFunction { fun, params })
}

impl WindowUDFImpl for Forward {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn expressions(&self, args: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.function.expressions(args)
    }

    fn partition_evaluator(&self, args: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let args = PartitionEvaluatorArgs::new(args.input_exprs(), args.input_fields(), false, self.ignores_nulls);
        self.function.partition_evaluator_factory(args)
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.function.field(args)
    }

    fn sort_options(&self) -> Option<SortOptions> {
        self.function.sort_options()
    }
}

fn but_last<T>(args: &[T]) -> &[T] {
    args.split_last().map_or(args, |(_, others)| others)
}

fn own_args(args: AccumulatorArgs<'_>) -> AccumulatorArgs<'_> {
    AccumulatorArgs { exprs: but_last(args.exprs), expr_fields: but_last(args.expr_fields), ..args }
}

impl AggregateUDFImpl for Filtered {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        self.0.return_type(but_last(args))
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(but_last(args))
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Filtering(self.0.accumulator(own_args(args))?)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Filtering(self.0.create_sliding_accumulator(own_args(args))?)))
    }
}

#[derive(Debug)]
struct Filtering(Box<dyn Accumulator>);

fn passing(args: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let passes = args[args.len() - 1].as_boolean();
    Ok(but_last(args).iter().map(|values| filter(values, passes)).collect::<Result<_, _>>()?)
}

impl Accumulator for Filtering {
    fn update_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&passing(args)?)
    }

    fn retract_batch(&mut self, args: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&passing(args)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }
}
