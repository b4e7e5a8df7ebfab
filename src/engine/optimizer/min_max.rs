//! `min`, `max` and `count` over a whole table, from file statistics.
//!
//! A bound still prunes after a delete, but it no longer answers: the row that set it may be gone, and a watermark
//! that is too high loses late rows. Then statistics only choose the few files that can hold the answer.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection};

use crate::engine::plans::{inline, under_projections, with_files};
use crate::scan::{Dataset, ScanFile, is_monotone};
use incx_storage::format::Bound;

enum Question {
    /// The number of rows, or of values in a column.
    Count(Option<usize>),
    /// The least or greatest value of a column or, if not `plain`, of an expression that keeps its order.
    Extreme { column: usize, greatest: bool, plain: bool },
}

pub fn use_statistics(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
    let Some((dataset, questions)) = questions(aggregate) else { return Ok(Transformed::no(plan)) };
    if let Some(answers) = questions.iter().map(|question| question.answer(dataset)).collect::<Option<Vec<_>>>() {
        let named = answers.into_iter().zip(aggregate.schema.iter());
        let values = named
            .map(|(value, (table, field))| Expr::Literal(value, None).alias_qualified(table.cloned(), field.name()));
        let row = LogicalPlanBuilder::empty(true).build()?;
        return Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(values.collect(), row.into())?)));
    }
    let mut needed = vec![false; dataset.files.len()];
    for question in questions {
        let Question::Extreme { column, greatest, .. } = question else { return Ok(Transformed::no(plan)) };
        contenders(dataset, column, greatest).into_iter().for_each(|at| needed[at] = true);
    }
    let files = dataset.selected(&needed);
    with_files(plan, &files)
}

fn questions(aggregate: &Aggregate) -> Option<(&Dataset, Vec<Question>)> {
    let (LogicalPlan::TableScan(scan), columns) = under_projections(&aggregate.input)? else { return None };
    let whole = aggregate.group_expr.is_empty() && scan.filters.is_empty() && scan.fetch.is_none();
    let dataset = Dataset::behind(&scan.source).filter(|dataset| whole && dataset.pruning)?;
    let question = |expr: &Expr| {
        let Expr::AggregateFunction(call) = inline(expr, aggregate.input.schema(), &columns)? else { return None };
        let ([argument], None, false) = (&call.params.args[..], &call.params.filter, call.params.distinct) else {
            return None;
        };
        let (function, plain) = (call.func.inner(), matches!(argument, Expr::Column(_)));
        if matches!(argument, Expr::Literal(value, _) if !value.is_null()) {
            return function.downcast_ref::<Count>().map(|_| Question::Count(None));
        }
        let column =
            argument.column_refs().into_iter().next().filter(|_| is_monotone(argument, &scan.projected_schema))?;
        let column = dataset.schema.index_of(&column.name).ok()?;
        if function.downcast_ref::<Count>().is_some() {
            return plain.then_some(Question::Count(Some(column)));
        }
        let greatest =
            function.downcast_ref::<Max>().map(|_| true).or(function.downcast_ref::<Min>().map(|_| false))?;
        Some(Question::Extreme { column, greatest, plain })
    };
    Some((dataset, aggregate.aggr_expr.iter().map(question).collect::<Option<_>>()?))
}

impl Question {
    fn answer(&self, dataset: &Dataset) -> Option<ScalarValue> {
        match *self {
            Self::Count(column) => {
                let count = |file: &ScanFile| match column.map_or(Some(0), |column| file.stats[column].nulls)? {
                    0 => Some(file.live_rows()),
                    nulls if nulls == file.rows => Some(0),
                    nulls => (file.live_rows() == file.rows).then(|| file.rows - nulls),
                };
                Some(ScalarValue::from(dataset.files.iter().map(|file| count(file)).sum::<Option<u64>>()? as i64))
            }
            Self::Extreme { column, greatest, plain } => {
                let files = contenders(dataset, column, greatest).into_iter().map(|at| &*dataset.files[at]);
                let best = files
                    .clone()
                    .filter_map(|file| exact(file, column, greatest))
                    .reduce(|a, b| if beats(b, a, greatest) { b } else { a });
                let is_settled = |file| {
                    outer(file, column, greatest).zip(best).is_some_and(|(bound, best)| !beats(bound, best, greatest))
                };
                let array = Bound::to_array(&[best], dataset.schema.field(column).data_type()).ok()?;
                ScalarValue::try_from_array(&array, 0).ok().filter(|_| plain && files.clone().all(is_settled))
            }
        }
    }
}

fn beats(a: &Bound, b: &Bound, greatest: bool) -> bool {
    if greatest { a > b } else { a < b }
}

/// The file's bound on a column. No value in the file is beyond it.
fn outer(file: &ScanFile, column: usize, greatest: bool) -> Option<&Bound> {
    if greatest { file.stats[column].max.as_ref() } else { file.stats[column].min.as_ref() }
}

/// The file's bound, if a live row has that very value.
fn exact(file: &ScanFile, column: usize, greatest: bool) -> Option<&Bound> {
    let stats = &file.stats[column];
    let loose = if greatest { stats.loose_max } else { stats.loose_min };
    if file.live_rows() == file.rows { outer(file, column, greatest).filter(|_| !loose) } else { stats.constant() }
}

/// The files that may hold the extreme: those whose bound reaches a value that some live row is sure to reach.
fn contenders(dataset: &Dataset, column: usize, greatest: bool) -> Vec<usize> {
    let files = dataset.files.iter().enumerate().filter(|(_, file)| file.stats[column].nulls != Some(file.rows));
    let reached = files.clone().filter_map(|(_, file)| {
        let any_live_value = outer(file, column, !greatest).filter(|_| file.stats[column].nulls == Some(0));
        exact(file, column, greatest).or(any_live_value)
    });
    let reached = reached.reduce(|a, b| if beats(b, a, greatest) { b } else { a });
    let falls_short = |file| {
        outer(file, column, greatest).zip(reached).is_some_and(|(bound, reached)| beats(reached, bound, greatest))
    };
    files.filter(|(_, file)| !falls_short(file)).map(|(at, _)| at).collect()
}
