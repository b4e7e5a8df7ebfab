//! Inequalities between the sides of a join, such as `at between valid_from and valid_to`, as a binary search.
//!
//! The search only rules pairs out. The join's whole condition still decides on those that are left.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNullExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;
use itertools::Itertools;

use crate::engine::operators::sort_keys::{Grouped, SortKeys, integers, prefix};

type Expr = Arc<dyn PhysicalExpr>;

/// A built row's value that must be at most a probing row's, and one that must be at least a probing row's.
#[derive(Clone)]
pub struct Band([Option<Bound>; 2]);

#[derive(Clone)]
struct Bound {
    /// The built side's value and the probing side's.
    values: [Expr; 2],
    /// For each, whether a NULL passes, as it does in `at < until or until is null`.
    is_open: [bool; 2],
}

/// For each built row in its group's order, its first value and the greatest second value so far.
pub struct Bounds([Option<Vec<i64>>; 2]);

impl Band {
    pub fn of(filter: &JoinFilter) -> Option<Self> {
        let mut bounds = [None, None];
        for (at, bound) in split_conjunction(filter.expression()).into_iter().filter_map(|test| Bound::of(test, filter))
        {
            bounds[at].get_or_insert(bound);
        }
        bounds.iter().any(Option::is_some).then_some(Self(bounds))
    }

    /// Sorts each group of built rows. `None` if no value could be computed, which the condition may not mind.
    pub fn arrange(&self, rows: &RecordBatch, groups: &mut Grouped) -> Option<Bounds> {
        let [low, high] = self.codes(rows, 0);
        let key = low.as_ref().or(high.as_ref())?.iter().map(|code| (code ^ i64::MIN) as u64).collect();
        groups.sort(&SortKeys::Narrow(key));
        let [low, mut high] =
            [low, high].map(|codes| codes.map(|all| groups.places.iter().map(|&row| all[row as usize]).collect_vec()));
        if let Some(high) = &mut high {
            groups.ranges().flat_map(|group| group.skip(1)).for_each(|at| high[at] = high[at].max(high[at - 1]));
        }
        Some(Bounds([low, high]))
    }

    /// Narrows each probing row's candidates.
    pub fn narrow(&self, rows: &RecordBatch, Bounds([low, high]): &Bounds, found: &mut [(u32, Range<u32>)]) {
        let [most, least] = self.codes(rows, 1);
        if let Some((low, most)) = low.as_ref().zip(most) {
            for (row, group) in found.iter_mut() {
                let codes = &low[group.start as usize..group.end as usize];
                group.end = group.start + codes.partition_point(|code| *code <= most[*row as usize]) as u32;
            }
        }
        if let Some((high, least)) = high.as_ref().zip(least) {
            for (row, group) in found {
                // Periods seldom overlap, so the answer is nearly always among the last few.
                let (codes, least) = (&high[group.start as usize..group.end as usize], least[*row as usize]);
                let near = codes.len().checked_sub(3).filter(|&near| codes[near] < least).unwrap_or(0);
                group.start += (near + codes[near..].partition_point(|code| *code < least)) as u32;
            }
        }
    }

    /// One side's values, with NULL as the extreme that passes every test, or as the one that passes fewest.
    fn codes(&self, rows: &RecordBatch, side: usize) -> [Option<Vec<i64>>; 2] {
        [0, 1].map(|at| {
            let bound = self.0[at].as_ref()?;
            let values = bound.values[side].evaluate(rows).ok()?.into_array(rows.num_rows()).ok()?;
            let (mut codes, null) =
                (codes(&values)?, if (at == side) == bound.is_open[side] { i64::MIN } else { i64::MAX });
            if let Some(nulls) = values.nulls() {
                (!nulls.inner()).set_indices().for_each(|row| codes[row] = null);
            }
            Some(codes)
        })
    }
}

impl Bound {
    /// Also gives 0 if the built value must be the smaller, and 1 if the greater.
    fn of(test: &Expr, filter: &JoinFilter) -> Option<(usize, Self)> {
        let mut test = test.downcast_ref::<BinaryExpr>().filter(|_| !is_volatile(test))?;
        let mut may_be_null = None;
        if *test.op() == Operator::Or {
            let ways = [(test.left(), test.right()), (test.right(), test.left())];
            (test, may_be_null) = ways.into_iter().find_map(|(test, null)| {
                Some((test.downcast_ref::<BinaryExpr>()?, Some(null.downcast_ref::<IsNullExpr>()?.arg())))
            })?;
        }
        let mut operands = match test.op() {
            Operator::Lt | Operator::LtEq => [test.left(), test.right()],
            Operator::Gt | Operator::GtEq => [test.right(), test.left()],
            _ => return None,
        };
        let side = |value: &Expr| {
            collect_columns(value)
                .iter()
                .map(|column| filter.column_indices()[column.index()].side)
                .all_equal_value()
                .ok()
        };
        let at = match operands.map(side) {
            [Some(JoinSide::Left), Some(JoinSide::Right)] => 0,
            [Some(JoinSide::Right), Some(JoinSide::Left)] => 1,
            _ => return None,
        };
        operands.rotate_left(at);
        let is_open = operands.map(|value| may_be_null == Some(value));
        let [built, probing] = operands.map(|value| value.data_type(filter.schema()).ok());
        if built != probing || (may_be_null.is_some() && !is_open.contains(&true)) {
            return None;
        }
        let [built, probing] = operands.map(|value| {
            let over_side = value.clone().transform_up(|part| match part.downcast_ref::<Column>() {
                Some(own) => Ok(Transformed::yes(Arc::new(Column::new(
                    own.name(),
                    filter.column_indices()[own.index()].index,
                )) as Expr)),
                None => Ok(Transformed::no(part)),
            });
            over_side.ok().map(|value| value.data)
        });
        Some((at, Self { values: [built?, probing?], is_open }))
    }
}

/// Integers that never go against the values' order. Different values may share one.
fn codes(values: &ArrayRef) -> Option<Vec<i64>> {
    match values.data_type() {
        DataType::Decimal128(..) => {
            let near = |value: &i128| (*value).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            Some(values.as_primitive::<Decimal128Type>().values().iter().map(near).collect())
        }
        DataType::Utf8View => {
            let start = |text: Option<&str>| (prefix(text.unwrap_or_default().as_bytes()) >> 64) as i64 ^ i64::MIN;
            Some(values.as_string_view().iter().map(start).collect())
        }
        // Halving gives -0.0 the code of 0.0.
        kind if kind.is_floating() => Some(integers(values)?.iter().map(|code| code / 2).collect()),
        _ => integers(values).map(|codes| codes.to_vec()),
    }
}
