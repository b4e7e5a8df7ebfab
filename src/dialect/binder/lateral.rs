//! Items of a `from` clause that read the row before them.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType::UInt64;
use datafusion::common::TableReference;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, ident};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, JoinConstraint, TableFactor};
use itertools::Itertools;

use super::decorrelate::outer_columns;
use super::from::{Qualifiers, Source};
use super::nodes::{column_exprs, extend, numbered, projection};
use super::rows::forbid_aggregates;
use super::scope::{Input, Scope, same_name};
use super::table_function::TableCall;
use super::unnest::unnest;
use super::{Binder, Relation, distinct_names, values_of};
use crate::dialect::exprs::replace_parts;
use crate::dialect::functions::nested::rows::{Parts, Rows, parameters, rows};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{excerpt, unsupported};
use crate::engine::plans;
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Binder<'_> {
    /// The call, if it is one that makes rows from a row's values. A series of constants needs no row.
    pub(super) fn expansion<'f>(&self, factor: &'f TableFactor) -> Option<TableCall<'f>> {
        let call = TableCall::of(factor).filter(|call| parameters(&call.name, self.dialect).is_some())?;
        let is_constant =
            |arg| self.table_argument(arg).is_ok_and(|arg| arg.as_literal().is_some_and(|arg| !arg.is_null()));
        let is_series = matches!(call.name.as_str(), "range" | "generate_series");
        (!is_series || call.with_ordinality || has_subquery(factor) || !call.args.iter().all(is_constant))
            .then_some(call)
    }

    /// Each row of `left`, with each row that the function makes from it. A left join's condition must be true.
    pub(super) fn expand(
        &self,
        left: Source,
        call: &TableCall,
        (kind, constraint): (JoinType, &JoinConstraint),
        outer: Option<&Scope>,
    ) -> Result<Source> {
        let args = self.expansion_arguments(call, &Scope { inputs: &left.inputs, outer, ..Scope::default() })?;
        let (item, number, own) = (self.make_up("item"), self.make_up("row"), column_exprs(&left.plan));
        let parts = Parts { item: ident(&item), row_number: Typed::new(ident(&number), UInt64).canonical() };
        let Rows { list, columns } = rows(&call.name, args, parts, call.with_ordinality)?;
        let mut plan = left.plan;
        if self.dialect == Dialect::Snowflake {
            // The optimiser drops this unless `seq` is read.
            plan = numbered(plan, Vec::new(), Vec::new(), &number)?;
        }
        let plan = unnest(extend(plan, [list.expr.alias(&item)])?, &[item], kind == JoinType::Left)?;

        let (names, values): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let (table, width) = (Some(TableReference::bare(self.make_up("table"))), own.len());
        let made = values.into_iter().zip(&names).map(|(value, name)| value.expr.alias_qualified(table.clone(), name));
        let mut made = Relation { plan: projection(plan, own.into_iter().chain(made).collect())?, names };
        if let Some(alias) = call.alias {
            made = made.rename(alias)?;
        }
        let table: Arc<[String]> = [call.alias.map_or(&call.name, |alias| &alias.name.value).clone()].into();
        let made_inputs = distinct_names(&made.names).into_iter().zip(values_of(&made.plan).split_off(width));
        let made_inputs = made_inputs.map(|(name, value)| Input { table: table.clone(), name, value, replaced: false });
        let inputs = left.inputs.into_iter().chain(made_inputs).collect_vec();

        let mut plan = made.plan;
        if let (JoinType::Inner, JoinConstraint::On(condition)) = (kind, constraint) {
            let condition = self.predicate(condition, &Scope { inputs: &inputs, outer, ..Scope::default() })?;
            forbid_aggregates(&condition, "`on`")?;
            plan = self.filtered(plan, condition)?;
        }
        Ok(Source { plan, inputs })
    }

    /// The arguments in the order of the function's parameters.
    fn expansion_arguments(&self, call: &TableCall, scope: &Scope) -> Result<Vec<Option<Typed>>> {
        let names = parameters(&call.name, self.dialect).unwrap_or_default();
        let mut args = vec![None; names.len()];
        for (place, arg) in call.args.iter().enumerate() {
            let (place, value) = match arg {
                FunctionArg::Named { name, arg, .. } if self.dialect == Dialect::Snowflake => {
                    (names.iter().position(|known| same_name(known, &name.value)), Some(arg))
                }
                FunctionArg::Unnamed(arg) => (Some(place), Some(arg)),
                _ => (None, None),
            };
            let (Some(slot @ None), Some(FunctionArgExpr::Expr(value))) =
                (place.and_then(|place| args.get_mut(place)), value)
            else {
                return Err(unsupported(format!("the argument {} of `{}`", excerpt(arg), call.name)));
            };
            let value = self.expr(value, scope)?;
            forbid_aggregates(&value.expr, "`from`")?;
            *slot = Some(value);
        }
        if args[0].is_none() {
            return Err(Error::query(format!("`{}` needs its argument `{}`", call.name, names[0])));
        }
        Ok(args)
    }

    /// The right side of a join. If it reads the left, it is made for all the left's rows, with a condition to pair them.
    pub(super) fn beside(
        &self,
        left: &mut Source,
        factor: &TableFactor,
        kind: JoinType,
        taken: &mut Qualifiers,
        outer: Option<&Scope>,
    ) -> Result<(Source, Option<Expr>)> {
        let may_read_left = !matches!(kind, JoinType::Right | JoinType::Full);
        match factor {
            // DuckDB needs no `lateral`.
            TableFactor::Derived { lateral, .. } if may_read_left && (*lateral || self.dialect == Dialect::DuckDb) => {}
            _ if may_read_left && self.expansion(factor).is_some() => {}
            TableFactor::Derived { lateral: true, .. } => return Err(unsupported("`lateral` in a right or full join")),
            _ => return Ok((self.table(factor, taken, outer)?, None)),
        }
        let right = self.table(factor, taken, Some(&Scope { inputs: &left.inputs, outer, ..Scope::default() }))?;
        if !outer_columns(&right.plan).iter().any(|column| left.plan.schema().has_column(column)) {
            return Ok((right, None));
        }
        if kind == JoinType::Inner
            && let Some(values) = computed_from(&right.plan, &left.plan)
        {
            let named = values.into_iter().zip(right.plan.schema().columns());
            let named = named.map(|(value, column)| value.alias_qualified(column.relation, column.name));
            left.plan = extend(left.plan.clone(), named)?;
            return Ok((Source { inputs: right.inputs, ..Source::one_row()? }, None));
        }
        left.plan = self.repeatable(left.plan.clone())?;
        let (keyed, condition) = self.lateral_join(&left.plan, right.plan)?;
        Ok((Source { plan: keyed.plan, inputs: right.inputs }, Some(condition)))
    }
}

/// The values of a subquery that has no `from`, as expressions over the rows that it reads.
fn computed_from(subquery: &LogicalPlan, rows: &LogicalPlan) -> Option<Vec<Expr>> {
    let LogicalPlan::SubqueryAlias(alias) = subquery else { return None };
    let LogicalPlan::Projection(own) = alias.input.as_ref() else { return None };
    let is_one_row = matches!(own.input.as_ref(), LogicalPlan::EmptyRelation(empty) if empty.produce_one_row);
    let over_rows = |part: &Expr| match part {
        Expr::OuterReferenceColumn(_, column) if rows.schema().has_column(column) => Some(column.clone().into()),
        _ => None,
    };
    let values = own.expr.iter().map(|value| replace_parts(value.clone().unalias(), over_rows).ok());
    (is_one_row && !own.expr.iter().any(plans::has_subquery)).then(|| values.collect()).flatten()
}

/// An item with a subquery is not bound on trial, which would double the work for each one within it.
pub(super) fn has_subquery(factor: &TableFactor) -> bool {
    let found = ast::visit_expressions(factor, |expr| match expr {
        ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}
