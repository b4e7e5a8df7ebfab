//! `pivot`: each aggregate once for each value, over the rows that have that value.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::functions::core;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, OrderByExpr, PivotValueSource, TableFactor};
use futures::TryStreamExt;
use itertools::Itertools;

use super::arguments::{parts, positionals_of};
use super::from::{Qualifiers, Source};
use super::nodes::{build, project};
use super::rows::{Rows, has_aggregate, only_where};
use super::scope::Scope;
use super::select::sort;
use super::select_list::default_name;
use super::{Binder, Relation, values_of};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::compare;
use crate::dialect::meaning::unify::unify;
use crate::dialect::refusal::{locate, unsupported};
use crate::dialect::syntax::pivot::{GROUP_BY, USING};
use crate::dialect::types::TEXT;
use crate::engine::execute::execute;
use crate::engine::runtime::{blocking, multi_threaded};
use crate::{Error, Result};
use incx_storage::format::Dialect;

const MAX_VALUES: usize = 2_000;

/// What the pivoted columns hold in the rows of one new column, and that column's name.
type Heading = (Vec<Typed>, String);

impl Binder<'_> {
    /// The rows of a `pivot` or an `unpivot`, before its alias.
    pub(super) fn pivot(&self, factor: &TableFactor, outer: Option<&Scope>) -> Result<Relation> {
        let TableFactor::Pivot { table, aggregate_functions, value_column, value_source, default_on_null, .. } = factor
        else {
            return self.unpivot(factor, outer);
        };
        let source = self.table(table, &mut Qualifiers::around(outer), outer)?;
        let scope = &Scope { inputs: &source.inputs, outer, ..Scope::default() };
        let pivoted = self.exprs(value_column.iter().map(|written| listed(written).0), scope)?;
        let headings = self.headings(value_column, &pivoted, value_source, &source, scope)?;
        let (group_by, aggregates): (Vec<_>, Vec<_>) =
            aggregate_functions.iter().partition(|item| positionals_of(&item.expr, GROUP_BY).is_some());
        let totals: Vec<_> = aggregates.iter().map(|item| self.total(item, aggregates.len(), scope)).try_collect()?;

        let used = pivoted.iter().chain(totals.iter().map(|(total, _)| total));
        let used: HashSet<_> = used.flat_map(|value| value.expr.column_refs()).collect();
        let group_by = group_by.first().and_then(|by| positionals_of(&by.expr, GROUP_BY));
        let (keys, mut names): (Vec<_>, Vec<_>) = match group_by {
            Some(keys) => {
                keys.iter().map(|key| Ok((self.expr(key, scope)?.expr, default_name(key)))).collect::<Result<_>>()?
            }
            None => {
                let others = source.inputs.iter().filter(|input| input.value.expr.column_refs().is_disjoint(&used));
                others.map(|input| (input.value.expr.clone(), input.name.clone())).unzip()
            }
        };
        let default = default_on_null.as_ref().map(|value| self.expr(value, &Scope::default())).transpose()?;
        let mut columns = keys.clone();
        for ((values, heading), (total, suffix)) in itertools::iproduct!(&headings, &totals) {
            let tests = pivoted.iter().zip(values).map(|(column, value)| {
                compare(column.clone(), Operator::IsNotDistinctFrom, value.clone(), self.dialect).map(|test| test.expr)
            });
            let total =
                Typed { expr: only_where(total.expr.clone(), &tests.collect::<Result<Vec<_>>>()?)?, ..total.clone() };
            columns.push(match &default {
                Some(value) => Typed::builtin(core::coalesce(), unify(vec![total, value.clone()], self.dialect)?)?.expr,
                None => total.expr,
            });
            names.push(format!("{heading}{suffix}"));
        }
        if columns.is_empty() {
            return Err(Error::query("the pivot has no values, and so no columns"));
        }
        let rows = Rows::new(self, &source.inputs, source.plan.clone()).group(&keys.into(), columns.iter())?;
        Ok(Relation { plan: rows.project(columns, &names)?, names })
    }

    /// An aggregate, and what it adds to the name of a column.
    fn total(&self, item: &ExprWithAlias, count: usize, scope: &Scope) -> Result<(Typed, String)> {
        let written = positionals_of(&item.expr, USING).and_then(|args| args.first().copied()).unwrap_or(&item.expr);
        let total = self.expr(written, scope)?;
        if !has_aggregate(&total.expr) {
            return Err(locate(Error::query("a pivot needs an aggregate, such as `sum`"), written));
        }
        let name = item.alias.as_ref().map(|alias| alias.value.clone()).or((count > 1).then(|| written.to_string()));
        Ok((total, name.map(|name| format!("_{name}")).unwrap_or_default()))
    }

    fn headings(
        &self,
        written: &[ast::Expr],
        pivoted: &[Typed],
        values: &PivotValueSource,
        source: &Source,
        scope: &Scope,
    ) -> Result<Vec<Heading>> {
        let heading = |values: Vec<Typed>| {
            let names: Vec<_> = values.iter().map(|value| self.heading(value)).try_collect()?;
            Ok((values, names.join("_")))
        };
        match values {
            PivotValueSource::List(items) => items
                .iter()
                .map(|item| {
                    let values = self.exprs(parts(&item.expr), &Scope::default())?;
                    if values.len() != pivoted.len() {
                        let message = format!("each value of the pivot needs {} parts", pivoted.len());
                        return Err(locate(Error::query(message), &item.expr));
                    }
                    item.alias.as_ref().map_or(heading(values.clone()), |alias| Ok((values, alias.value.clone())))
                })
                .collect(),
            PivotValueSource::Subquery(query) => {
                self.look_up(self.query(query, None)?.plan)?.into_iter().map(|value| heading(vec![value])).collect()
            }
            PivotValueSource::Any(order) => {
                let each = written.iter().zip(pivoted).map(|(written, column)| match listed(written).1 {
                    Some(Listed::Values(values)) => self.exprs(values, &Scope::default()),
                    Some(Listed::Query(query)) => self.look_up(self.query(query, None)?.plan),
                    None => self.look_up(self.values_present(column, order, source, scope)?),
                });
                let each: Vec<_> = each.try_collect()?;
                check_count(each.iter().fold(1, |count: usize, values| count.saturating_mul(values.len())))?;
                each.into_iter().multi_cartesian_product().map(heading).collect()
            }
        }
    }

    /// The values that a pivot with no list finds in its rows. DuckDB leaves NULL out.
    fn values_present(
        &self,
        column: &Typed,
        order: &[OrderByExpr],
        from: &Source,
        scope: &Scope,
    ) -> Result<LogicalPlan> {
        if order.len() > 1 || self.exprs(order.iter().map(|key| &key.expr), scope)?.iter().any(|key| key != column) {
            return Err(unsupported("`any order by` anything but the pivoted column"));
        }
        let values = project(from.plan.clone(), [column.expr.clone()], &[self.make_up("value")])?;
        let value = values_of(&values).remove(0);
        let mut values = LogicalPlanBuilder::from(values).distinct();
        if self.dialect == Dialect::DuckDb {
            values = values.and_then(|values| values.filter(value.expr.clone().is_not_null()));
        }
        let options = order.first().map(|key| key.options).unwrap_or_default();
        build(values.and_then(|values| values.sort([sort(value, options, self.dialect)])))
    }

    /// Snowflake names a column by the value as SQL writes it.
    fn heading(&self, value: &Typed) -> Result<String> {
        let text = Typed::new(self.constant(value.clone().cast(&TEXT, self.dialect)?)?, TEXT);
        Ok(match text.as_text() {
            None => "NULL".to_owned(),
            Some(text) if self.dialect == Dialect::DuckDb || value.data_type.is_numeric() => text.to_owned(),
            Some(text) => format!("'{text}'"),
        })
    }

    /// The distinct values of a plan's first column. They decide the query's form, so the plan is run while this one is made.
    pub(super) fn look_up(&self, plan: LogicalPlan) -> Result<Vec<Typed>> {
        let (nth, mut pivots) = (self.pivots_bound.replace(self.pivots_bound.get() + 1), self.pivots.borrow_mut());
        if nth == pivots.len() {
            pivots.push(self.read_values(plan)?);
        }
        Ok(pivots[nth].iter().map(|value| Typed::literal(value.clone()).settled()).collect())
    }

    fn read_values(&self, plan: LogicalPlan) -> Result<Vec<ScalarValue>> {
        let runtime = multi_threaded()
            .ok_or_else(|| unsupported("a pivot with no list of values on a single-threaded runtime"))?;
        let values = async {
            let (mut rows, mut values) = (execute(self.state, &self.state.optimize(&plan)?).await?, Vec::new());
            while let Some(batch) = rows.try_next().await? {
                for row in 0..batch.num_rows() {
                    let value = ScalarValue::try_from_array(batch.column(0), row)?.compacted();
                    values.extend((!values.contains(&value)).then_some(value));
                    check_count(values.len())?;
                }
            }
            Ok(values)
        };
        blocking(|| runtime.block_on(values))
    }
}

fn check_count(values: usize) -> Result<()> {
    if values > MAX_VALUES {
        let error = Error::query(format!("the pivot has over {MAX_VALUES} values"));
        return Err(error.with_hint("list those that you need"));
    }
    Ok(())
}

enum Listed<'e> {
    Values(&'e [ast::Expr]),
    Query(&'e ast::Query),
}

/// The column and the values in DuckDB's `on column in (values)`.
fn listed(written: &ast::Expr) -> (&ast::Expr, Option<Listed<'_>>) {
    match written {
        ast::Expr::Nested(inner) => listed(inner),
        ast::Expr::InList { expr, list, negated: false } => (expr, Some(Listed::Values(list))),
        ast::Expr::InSubquery { expr, subquery, negated: false } => (expr, Some(Listed::Query(subquery))),
        other => (other, None),
    }
}
