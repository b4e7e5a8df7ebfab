//! One `select`. Every clause is first bound over the columns of `from`, and then computed in SQL's order.

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SortExpr, ident, lit};
use datafusion::sql::sqlparser::ast::{self, Distinct, OrderByKind, OrderByOptions, TopQuantity};
use itertools::Itertools;

use super::nodes::{build, filter_rows, numbered, project};
use super::rows::{Rows, forbid_aggregates, has_aggregate};
use super::scope::{Output, Scope, find_output};
use super::unnest::has_unnest;
use super::{Binder, Relation, values_of};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::peer_key;
use crate::dialect::refusal::{locate, refuse_present};
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// What `order by` or `distinct on` names.
pub(super) enum Key {
    /// A place in the select list.
    Output(usize),
    Other(Typed),
}

impl Key {
    pub(super) fn value(self, outputs: &[Output]) -> Typed {
        match self {
            Self::Output(index) => outputs[index].value.clone(),
            Self::Other(value) => value,
        }
    }
}

/// DuckDB puts NULLs last both ways, and Snowflake sorts them as the largest values.
pub(super) fn sort(value: Typed, options: OrderByOptions, dialect: Dialect) -> SortExpr {
    let ascending = options.asc.unwrap_or(true);
    peer_key(value.ordered(dialect))
        .sort(ascending, options.nulls_first.unwrap_or(dialect == Dialect::Snowflake && !ascending))
}

impl Binder<'_> {
    pub(super) fn select(
        &self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        refuse_clauses(select)?;
        let source = self.source(&select.from, outer)?;
        let (source_rows, source_order) = self.with_source_order(source.plan)?;
        let windows = &select.named_window;
        let scope = Scope { inputs: &source.inputs, windows, order: &source_order, outer, ..Scope::default() };
        let outputs = self.select_list(select, &scope)?;
        let mut scope = Scope { aliases: &outputs, ..scope };

        let mut rows = Rows::new(self, &source.inputs, source_rows).in_order(&source_order);
        if let Some(written) = &select.selection {
            let condition = self.predicate(written, &scope)?;
            forbid_aggregates(&condition, "`where`").map_err(|error| locate(error, written))?;
            rows = rows.filter(condition)?;
        }
        let mut groups = self.groups(&select.group_by, &scope)?;
        groups.is_asked |= select.having.is_some();
        if groups.is_asked || outputs.iter().any(|output| has_aggregate(&output.value.expr)) {
            scope.groups = Some(&groups.keys);
        }
        let mut having = select.having.as_ref().map(|condition| self.predicate(condition, &scope)).transpose()?;
        let mut qualify = select.qualify.as_ref().map(|condition| self.predicate(condition, &scope)).transpose()?;
        let mut order = order_by.map(|order_by| self.order_keys(order_by, &scope)).transpose()?.unwrap_or_default();
        let distinct_on: Vec<_> = match &select.distinct {
            Some(Distinct::On(keys)) => {
                keys.iter().map(|key| self.keys(key, &scope, Self::key)).flatten_ok().try_collect()?
            }
            _ => Vec::new(),
        };
        let keeps_rows = scope.groups.is_none() && select.distinct != Some(Distinct::Distinct);
        // Sorting would mix up the rows that one list gave.
        let keeps_rows = keeps_rows && !outputs.iter().any(|output| has_unnest(&output.value.expr));
        if keeps_rows && (order.is_empty() || !distinct_on.is_empty()) {
            order.extend(source_order.iter().map(|(key, data_type)| {
                let options = OrderByOptions { asc: Some(key.asc), nulls_first: Some(key.nulls_first) };
                (Key::Other(Typed::new(key.expr.clone(), data_type.clone())), options)
            }));
        }

        // Keys that are not selected are computed as further columns, which are dropped after sorting.
        let mut columns = outputs.iter().map(|output| output.value.expr.clone()).collect_vec();
        let mut names = outputs.iter().map(|output| output.name.clone()).collect_vec();
        let mut place = |key: Key| match key {
            Key::Output(index) => index,
            Key::Other(value) => columns.iter().position(|column| *column == value.expr).unwrap_or_else(|| {
                columns.push(value.expr);
                names.push(self.make_up("key"));
                columns.len() - 1
            }),
        };
        let order = order.into_iter().map(|(key, options)| (place(key), options)).collect_vec();
        let distinct_on = distinct_on.into_iter().map(place).collect_vec();

        if groups.keys.iter().any(has_unnest) {
            let later = columns.iter_mut().chain(&mut having).chain(&mut qualify).collect();
            rows = Rows::new(self, &source.inputs, self.unnest_keys(rows.into_plan(), &mut groups.keys, later)?);
        }
        rows = rows.group(&groups, columns.iter().chain(&having).chain(&qualify))?;
        if let Some(condition) = having {
            rows = rows.filter(condition)?;
        }
        rows = rows.window(columns.iter().chain(&qualify))?;
        if let Some(condition) = qualify {
            rows = rows.filter(condition)?;
        }
        let mut plan = self.unnesting(columns, &names, |columns, names| rows.project(columns, names))?;
        if select.distinct == Some(Distinct::Distinct) {
            if names.len() > outputs.len() {
                return Err(Error::query("with `select distinct`, `order by` can only use what is selected"));
            }
            plan = self.distinct(plan)?;
        }
        names.truncate(outputs.len());
        let relation = Relation { plan: self.arrange(plan, &order, &distinct_on, &names)?, names };
        relation.limit(0, self.top(select)?)
    }

    /// Applies `distinct on` and `order by`, whose keys are places in `plan`, and keeps the columns in `names`.
    fn arrange(
        &self,
        mut plan: LogicalPlan,
        order: &[(usize, OrderByOptions)],
        distinct_on: &[usize],
        names: &[String],
    ) -> Result<LogicalPlan> {
        let values = values_of(&plan);
        let order =
            order.iter().map(|(index, options)| sort(values[*index].clone(), *options, self.dialect)).collect_vec();
        if !distinct_on.is_empty() {
            let keys = distinct_on.iter().map(|index| peer_key(values[*index].clone())).collect();
            let number = self.make_up("row");
            plan = filter_rows(numbered(plan, keys, order.clone(), &number)?, ident(number).eq(lit(1_u64)))?;
        }
        if !order.is_empty() {
            plan = build(LogicalPlanBuilder::from(plan).sort(order))?;
        }
        match plan.schema().fields().len() > names.len() {
            true => project(plan, values.into_iter().map(|value| value.expr), names),
            false => Ok(plan),
        }
    }

    fn top(&self, select: &ast::Select) -> Result<Option<usize>> {
        match select.top.as_ref().and_then(|top| top.quantity.as_ref()) {
            Some(TopQuantity::Constant(count)) => Ok(Some(*count as usize)),
            Some(TopQuantity::Expr(count)) => self.row_count(Some(count)),
            None => Ok(None),
        }
    }

    pub(super) fn order_keys(&self, order_by: &ast::OrderBy, scope: &Scope) -> Result<Vec<(Key, OrderByOptions)>> {
        match &order_by.kind {
            OrderByKind::All(options) => Ok((0..scope.aliases.len()).map(|i| (Key::Output(i), *options)).collect()),
            OrderByKind::Expressions(keys) => {
                let each = |key: &ast::OrderByExpr| {
                    let keys = self.keys(&key.expr, scope, Self::sort_key)?;
                    Ok(keys.into_iter().map(|one| (one, key.options)).collect_vec())
                };
                keys.iter().map(each).flatten_ok().collect()
            }
        }
    }

    /// A key for each column that `columns` picks, or else the one that `key` binds.
    fn keys(
        &self,
        written: &ast::Expr,
        scope: &Scope,
        key: fn(&Self, &ast::Expr, &Scope) -> Result<Key>,
    ) -> Result<Vec<Key>> {
        match self.each_column(written, None, scope)? {
            Some(picked) => Ok(picked.into_iter().map(|output| Key::Other(output.value)).collect()),
            None => Ok(vec![key(self, written, scope)?]),
        }
    }

    fn sort_key(&self, written: &ast::Expr, scope: &Scope) -> Result<Key> {
        let (plain, collation) = self.collation(written);
        Ok(match (self.key(plain, scope)?, collation) {
            (key, None) => key,
            (Key::Output(index), Some(name)) => Key::Other(self.collated(scope.aliases[index].reuse()?, name)?),
            (Key::Other(value), Some(name)) => Key::Other(self.collated(value, name)?),
        })
    }

    /// A number or a bare name means an item of the select list.
    pub(super) fn key(&self, written: &ast::Expr, scope: &Scope) -> Result<Key> {
        if let ast::Expr::Identifier(name) = written
            && let Some(index) = find_output(scope.aliases, name)?
        {
            return Ok(Key::Output(index));
        }
        let value = self.expr(written, scope)?;
        match value.as_integer().filter(|_| matches!(written, ast::Expr::Value(_))) {
            Some(number) if (1..=scope.aliases.len() as i64).contains(&number) => Ok(Key::Output(number as usize - 1)),
            Some(number) => Err(locate(Error::query(format!("the select list has no item {number}")), written)),
            None => Ok(Key::Other(value)),
        }
    }
}

fn refuse_clauses(select: &ast::Select) -> Result<()> {
    let is_distributed =
        !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty());
    refuse_present(&[
        (select.into.is_some(), "`select into`"),
        (select.top.as_ref().is_some_and(|top| top.percent || top.with_ties), "`top` with `percent` or `with ties`"),
        (!select.connect_by.is_empty(), "`connect by`"),
        (!select.lateral_views.is_empty(), "`lateral view`"),
        (select.prewhere.is_some(), "`prewhere`"),
        (select.exclude.is_some(), "`exclude` without `*`"),
        (is_distributed, "`cluster by`, `distribute by` or `sort by`"),
    ])
}
