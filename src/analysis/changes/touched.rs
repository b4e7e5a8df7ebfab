//! The keys of the rows that a query may have gained or lost, found without computing any old aggregate or rank.
//!
//! Nothing here depends on which of several tied rows an earlier build chose, or on the order in which it added floats.

use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Window, lit};
use itertools::Itertools;

use super::{InputChanges, all_of, facing_left, is_row_wise, joined, over, reading, shaped, sharing, unsupported};
use crate::Result;
use crate::write::Keys;

/// Each row that came or went agrees with one of `rows` in all the `known` columns.
struct Touched {
    rows: Option<LogicalPlan>,
    known: Vec<bool>,
}

impl Touched {
    fn knows(&self, expr: &Expr, plan: &LogicalPlan) -> bool {
        expr.column_refs().into_iter().all(|at| plan.schema().maybe_index_of_column(at).is_none_or(|at| self.known[at]))
    }

    fn and_then(self, known: Vec<bool>, next: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { rows: self.rows.map(next).transpose()?, known })
    }
}

struct Search<'a> {
    changes: &'a InputChanges,
    /// Whether to read the other rows of a window's touched partitions, so that all their columns are known.
    reads_partitions: bool,
}

impl InputChanges {
    /// Some of the plan's columns, and their distinct values in the rows that may differ. With no columns, any row may.
    /// An error says which part of the query stands in the way.
    pub fn touched(&self, plan: &LogicalPlan) -> Result<Option<(Vec<usize>, LogicalPlan)>> {
        let keys = |reads_partitions| {
            let Touched { rows, known } = Search { changes: self, reads_partitions }.touched(plan)?;
            // JSON that is equal can be spelt in several ways.
            let is_key = |&at: &usize| {
                let kind = plan.schema().field(at).data_type();
                known[at] && Keys::supports(kind) && *kind != arrow::datatypes::DataType::LargeUtf8
            };
            Ok(((0..known.len()).filter(is_key).collect_vec(), rows))
        };
        let cheap: Result<_> = keys(false);
        let (columns, rows) =
            if cheap.as_ref().is_ok_and(|(columns, _)| !columns.is_empty()) { cheap } else { keys(true) }?;
        let Some(rows) = rows.map(LogicalPlanBuilder::from) else { return Ok(None) };
        let rows = match columns[..] {
            [] => rows.project([lit(true)])?.limit(0, Some(1))?,
            _ => rows.select(columns.clone())?.distinct()?,
        };
        Ok(Some((columns, rows.build()?)))
    }
}

impl Search<'_> {
    fn touched(&self, plan: &LogicalPlan) -> Result<Touched> {
        let width = plan.schema().fields().len();
        match plan {
            _ if !self.changes.reaches(plan) => Ok(Touched { rows: None, known: vec![true; width] }),
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                let sources = self.changes.of_scan(scan).into_iter().flat_map(|at| at.added.iter().chain(&at.removed));
                Ok(Touched { rows: all_of(sources.map(|rows| reading(scan, rows)), plan)?, known: vec![true; width] })
            }
            LogicalPlan::Union(union) => {
                let sides: Vec<_> = union.inputs.iter().map(|side| self.touched(side)).try_collect()?;
                let known = (0..width).map(|at| sides.iter().all(|side| side.known[at])).collect();
                Ok(Touched { rows: all_of(sides.into_iter().filter_map(|side| side.rows), plan)?, known })
            }
            LogicalPlan::Join(join) => {
                facing_left(join)?.map_or_else(|| self.join(join, plan), |left| self.touched(&left))
            }
            LogicalPlan::Aggregate(own) if !matches!(own.group_expr.first(), Some(Expr::GroupingSet(_))) => {
                let groups = self.computed(&own.group_expr, &own.input, plan)?;
                // One row of each group is enough, and a join above would multiply the rest.
                let known = groups.known.clone();
                groups.and_then(known, |rows| Ok(LogicalPlanBuilder::from(rows).distinct()?.build()?))
            }
            LogicalPlan::Window(window) => self.window(window, plan),
            _ if is_row_wise(plan) => self.row_wise(plan),
            LogicalPlan::Aggregate(_) => Err(unsupported("`rollup`, `cube` or `grouping sets`")),
            LogicalPlan::Limit(_) | LogicalPlan::Sort(_) | LogicalPlan::TableScan(_) => Err(unsupported("`limit`")),
            LogicalPlan::RecursiveQuery(_) => Err(unsupported("a recursive CTE")),
            _ => Err(unsupported("a query of this shape")),
        }
    }

    /// A node whose first columns are these expressions over its input.
    fn computed(&self, exprs: &[Expr], input: &LogicalPlan, plan: &LogicalPlan) -> Result<Touched> {
        let touched = self.touched(input)?;
        let values = exprs.iter().map(|expr| touched.knows(expr, input).then(|| expr.clone())).collect_vec();
        let known = values.iter().map(Option::is_some).pad_using(plan.schema().fields().len(), |_| false).collect();
        touched.and_then(known, |rows| shaped(rows, values, plan))
    }

    fn row_wise(&self, plan: &LogicalPlan) -> Result<Touched> {
        let input = plan.inputs()[0];
        if let LogicalPlan::Projection(projection) = plan {
            return self.computed(&projection.expr, input, plan);
        }
        let touched = self.touched(input)?;
        let known = touched.known.clone();
        match plan {
            LogicalPlan::Filter(filter) => {
                let tests = split_conjunction(&filter.predicate).into_iter().filter(|test| touched.knows(test, input));
                let test = conjunction(tests.cloned()).unwrap_or(lit(true));
                touched.and_then(known, |rows| Ok(LogicalPlanBuilder::from(rows).filter(test)?.build()?))
            }
            LogicalPlan::Unnest(_) if known.contains(&false) => Err(unsupported("unnesting beside an aggregate")),
            LogicalPlan::Unnest(_) => {
                touched.and_then(vec![true; plan.schema().fields().len()], |rows| over(plan, rows))
            }
            _ => touched.and_then(known, |rows| over(plan, rows)),
        }
    }

    /// A change can alter the window's values in every row of its partition.
    fn window(&self, window: &Window, plan: &LogicalPlan) -> Result<Touched> {
        let (input, touched) = (window.input.as_ref(), self.touched(&window.input)?);
        let partitions = window.window_expr.iter().map(|call| match call.clone().unalias_nested().data {
            Expr::WindowFunction(call) => call.params.partition_by,
            _ => Vec::new(),
        });
        let shared = partitions.reduce(|keys, other| keys.into_iter().filter(|key| other.contains(key)).collect());
        let keys = shared.unwrap_or_default().into_iter().filter(|key| touched.knows(key, input)).collect_vec();
        let columns = input.schema().columns().into_iter().map(Expr::Column).zip(&touched.known);
        let is_known =
            |column: &Expr, known: bool| known && !keys.is_empty() && (self.reads_partitions || keys.contains(column));
        let values = columns.map(|(column, &known)| is_known(&column, known).then_some(column)).collect_vec();
        let known = values.iter().map(Option::is_some).pad_using(plan.schema().fields().len(), |_| false).collect();
        touched.and_then(known, |rows| {
            let others =
                (self.reads_partitions && !keys.is_empty()).then(|| sharing(input, &keys, &rows)).transpose()?;
            shaped(all_of([rows.clone()].into_iter().chain(others), input)?.unwrap_or(rows), values, plan)
        })
    }

    fn join(&self, join: &Join, plan: &LogicalPlan) -> Result<Touched> {
        let (left, right, kind) = (self.touched(&join.left)?, self.touched(&join.right)?, join.join_type);
        if kind == JoinType::Full || join.null_aware {
            return Err(unsupported("a full join"));
        }
        // Leaving out a condition on an aggregate or a rank only finds more rows.
        let knows = |expr: &Expr| left.knows(expr, &join.left) && right.knows(expr, &join.right);
        let on = join.on.iter().filter(|(a, b)| knows(a) && knows(b)).cloned().collect_vec();
        let tests = join.filter.iter().flat_map(split_conjunction).collect_vec();
        let is_whole = on.len() == join.on.len() && tests.iter().all(|test| knows(test));
        if on.is_empty() && !join.on.is_empty() {
            return Err(unsupported("a join on an aggregate or a rank"));
        }
        let join =
            &Join { on, filter: conjunction(tests.into_iter().filter(|test| knows(test)).cloned()), ..join.clone() };
        let any_right = all_of([join.right.as_ref().clone()].into_iter().chain(right.rows.clone()), &join.right)?;
        let any_right = any_right.as_ref().unwrap_or(&join.right);
        let mut known = left.known;
        if matches!(kind, JoinType::Inner | JoinType::Left) {
            known.extend(right.known);
        }
        known.resize(plan.schema().fields().len(), false);
        if kind == JoinType::Inner {
            let by_left = left.rows.map(|rows| joined(join, kind, &rows, any_right)).transpose()?;
            let by_right = right.rows.map(|rows| joined(join, kind, &join.left, &rows)).transpose()?;
            return Ok(Touched { rows: all_of(by_left.into_iter().chain(by_right), plan)?, known });
        }
        let matched = right.rows.as_ref().map(|rows| joined(join, JoinType::LeftSemi, &join.left, rows)).transpose()?;
        let is_plain = matched.is_none() && is_whole;
        let lefts = Touched { rows: all_of(left.rows.into_iter().chain(matched), &join.left)?, known: Vec::new() };
        lefts.and_then(known, |lefts| {
            let own = lefts.schema().columns().into_iter().map(|column| Some(Expr::Column(column))).collect_vec();
            let unmatched = shaped(lefts.clone(), own, plan)?;
            let pairs = (kind == JoinType::Left).then(|| joined(join, kind, &lefts, any_right)).transpose()?;
            let rows = pairs.into_iter().chain((kind != JoinType::Left || !is_plain).then(|| unmatched.clone()));
            Ok(all_of(rows, plan)?.unwrap_or(unmatched))
        })
    }
}
