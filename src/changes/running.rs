//! Running totals and ranks. A change alters only the rows after it, and all that those need of the earlier rows is one
//! total for each partition.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::{NullEquality, ScalarValue};
use datafusion::functions_aggregate::count::{count, count_udaf};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_window::{rank::rank_udwf, row_number::row_number_udwf};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Join, JoinConstraint, JoinType, LogicalPlan, Operator, SortExpr, WindowFrameBound,
    WindowFunctionDefinition, binary_expr, cast, ident, lit, when,
};
use itertools::Itertools;

use super::keys::KeyValues;
use super::lookup::Ask;
use super::plans::{columns, filtered, numbered, shaped};
use super::rows::{Era, Part, Rows, then};
use super::tree::Node;
use super::{Outcome, Propagation};
use crate::Result;
use crate::dialect::sensitivity::is_exact_sum;
use crate::scan::{Among, KeyColumn, KeySet, Keys};
use incx_storage::time::{WITH_OFFSET, is_date_or_timestamp};

/// Partitions are put in bands by how early their change is: the earliest in so many, and so on. That way a few late
/// rows do not set back the others.
const BANDS: [usize; 3] = [usize::MAX, 100, 10];

/// A window whose calls all run from the start of the partition, in one rising order.
pub struct Running {
    partition: Vec<Expr>,
    /// The order's first key.
    order: SortExpr,
    /// For each call, the aggregate of the earlier rows, and how that and the call's value make the whole.
    totals: Vec<(Expr, Operator)>,
}

impl Running {
    pub fn of(node: &Node) -> Option<Self> {
        let LogicalPlan::Window(window) = &node.plan else { return None };
        let calls = window.window_expr.iter().map(|call| match call.clone().unalias_nested().data {
            Expr::WindowFunction(call) => Some(call),
            _ => None,
        });
        let calls: Vec<_> = calls.collect::<Option<_>>()?;
        let mut layouts = calls.iter().map(|call| (&call.params.partition_by, call.params.order_by.first()));
        let (partition, order) = layouts.all_equal_value().ok()?;
        let kind = order?.expr.get_type(window.input.schema()).ok()?;
        let is_time = kind.is_signed_integer() || (is_date_or_timestamp(&kind) && kind != WITH_OFFSET);
        let totals = calls.iter().map(|call| total(call)).collect::<Option<_>>()?;
        (is_time && order?.asc && node.is_stable() && !node.inputs[0].any(&|below| !below.ties.is_empty())).then(
            || Some(Self { partition: partition.iter().unique().cloned().collect(), order: order?.clone(), totals }),
        )?
    }

    /// The test that a row of a changed partition comes no earlier than its changes. The arrays are those of the
    /// changed rows: the order's key, and then the partition's.
    fn later_rows(&self, changed: &[ArrayRef]) -> Result<Option<Expr>> {
        let (KeyColumn::Int(times), 0) = (KeyColumn::new(&changed[0])?, changed[0].null_count()) else {
            return Ok(None);
        };
        let leaders = match &changed[1..] {
            [] => vec![0; times.len()],
            keys => KeySet::new(Keys::new(keys)?).leaders,
        };
        let by_time = (0..times.len() as u32).sorted_unstable_by_key(|row| times.value(*row as usize));
        let firsts = by_time.unique_by(|row| leaders[*row as usize]).collect_vec();
        let starts = BANDS.iter().map(|share| firsts.len() / share).chain([firsts.len()]).dedup();
        let mut tests = Vec::new();
        for (start, end) in starts.tuple_windows() {
            let mut test =
                self.order.expr.clone().gt_eq(lit(ScalarValue::try_from_array(&changed[0], firsts[start] as usize)?));
            if end < firsts.len() {
                let rows = UInt32Array::from(firsts[..end].to_vec());
                let keys = changed[1..].iter().map(|part| take(part, &rows, None)).try_collect()?;
                test = test.and(Among::new(keys)?.call(self.partition.clone()));
            }
            tests.push(test);
        }
        tests.extend((!self.order.nulls_first).then(|| self.order.expr.clone().is_null()));
        Ok(tests.into_iter().reduce(Expr::or))
    }

    fn totals_of(&self, earlier: LogicalPlan) -> Result<LogicalPlan> {
        let keys = self.partition.iter().enumerate().map(|(at, key)| key.clone().alias(format!("__partition_{at}")));
        let totals =
            self.totals.iter().enumerate().map(|(at, (total, _))| total.clone().alias(format!("__earlier_{at}")));
        Ok(LogicalPlan::Aggregate(Aggregate::try_new(earlier.into(), keys.collect(), totals.collect())?))
    }

    /// The window's rows, from those that it gives for the later rows alone.
    fn continued(&self, later: LogicalPlan, totals: &LogicalPlan) -> Result<LogicalPlan> {
        let (like, mut values) = (later.schema().clone(), columns(&later));
        let first = values.len() - self.totals.len();
        for (at, (value, (_, op))) in values[first..].iter_mut().zip(&self.totals).enumerate() {
            let (own, earlier) =
                (value.clone(), cast(ident(format!("__earlier_{at}")), like.field(first + at).data_type().clone()));
            let both = match op {
                Operator::Plus => cast(own.clone() + earlier.clone(), like.field(first + at).data_type().clone()),
                _ => when(binary_expr(own.clone(), *op, earlier.clone()), own.clone()).otherwise(earlier.clone())?,
            };
            *value = when(earlier.clone().is_null(), own.clone()).when(own.is_null(), earlier).otherwise(both)?;
        }
        let on = self.partition.iter().cloned().zip(columns(totals)).collect();
        let (kind, nulls) = (JoinType::Left, NullEquality::NullEqualsNull);
        let joined =
            Join::try_new(later.into(), totals.clone().into(), on, None, kind, JoinConstraint::On, nulls, false)?;
        shaped(numbered(LogicalPlan::Join(joined), values)?, &like)
    }
}

fn total(WindowFunction { fun, params }: &WindowFunction) -> Option<(Expr, Operator)> {
    let frame = &params.window_frame;
    let is_running = frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
    match fun {
        WindowFunctionDefinition::WindowUDF(own) => {
            [row_number_udwf(), rank_udwf()].contains(own).then(|| (count(lit(1_i64)), Operator::Plus))
        }
        WindowFunctionDefinition::AggregateUDF(own) if is_running && !params.distinct => {
            let op = match own {
                _ if is_exact_sum(own) || *own == count_udaf() => Operator::Plus,
                _ if *own == min_udaf() => Operator::Lt,
                _ if *own == max_udaf() => Operator::Gt,
                _ => return None,
            };
            let call = AggregateFunction::new_udf(
                own.clone(),
                params.args.clone(),
                false,
                params.filter.clone(),
                vec![],
                None,
            );
            Some((Expr::AggregateFunction(call), op))
        }
        WindowFunctionDefinition::AggregateUDF(_) => None,
    }
}

impl Propagation<'_> {
    /// The window's exact change, from its input's and the partitions that this has. `None` if the rule does not hold.
    pub(super) async fn running_change(
        &mut self,
        node: &Node,
        change: &Rows,
        partitions: &KeyValues,
    ) -> Outcome<Option<Rows>> {
        let is_plain = |kind: &DataType| !kind.is_nested() && *kind != WITH_OFFSET;
        let (input, mut own) =
            (&node.inputs[0], node.plan.schema().fields().iter().skip(node.inputs[0].plan.schema().fields().len()));
        let Some(running) = Running::of(node).filter(|running| {
            running.partition.iter().all(|key| partitions.parts.contains(key))
                && own.all(|field| is_plain(field.data_type()))
        }) else {
            return Ok(None);
        };
        let exprs = [running.order.expr.clone()].into_iter().chain(running.partition.clone()).collect_vec();
        let changed = self.values(&change.parts(), &exprs).await?;
        let Some(is_later) = changed.map(|changed| running.later_rows(&changed)).transpose()?.flatten() else {
            return Ok(None);
        };
        let later = self.lookup(input, &partitions.and(is_later.clone())?, Ask::BOTH).await?;
        let later = self.combine(node, vec![later], Ask::BOTH).await?;

        let earlier = then(&self.current(input).await?, |rows| {
            let totals = running.totals_of(filtered(rows, partitions.test().and(is_later.is_not_true()))?)?;
            Ok(self.session.state.optimize(&totals)?)
        })?;
        let earlier = self.hold(earlier.map(Part::paid)).await?;
        let [old, new] = [Era::Old, Era::New].map(|era| {
            let rows = later.in_era(era, node.plan.schema())?;
            earlier
                .as_ref()
                .map_or(Ok(rows.clone()), |totals| then(&rows, |rows| running.continued(rows, &totals.plan)))
        });
        Ok(Some(self.net(Rows::change(old?, new?)).await?))
    }
}
