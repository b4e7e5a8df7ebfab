//! A whole query: its CTEs, its body, and its limit.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Values, ident};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, SetOperator, SetQuantifier, TableAlias};
use itertools::Itertools;

use super::decorrelate::{outer_columns, subquery_of};
use super::from::Source;
use super::nodes::{build, project, projection, scan_of};
use super::recursion::{Halves, has_rows, needs_rows_of};
use super::rows::Rows;
use super::scope::{Output, Scope, same_name};
use super::select::sort;
use super::select_list::default_name;
use super::{Binder, Relation};
use crate::dialect::exprs::has_part;
use crate::dialect::limits::check_plan;
use crate::dialect::meaning::unify::unify_results;
use crate::dialect::refusal::{excerpt, locate, position, refuse_if, refuse_present, rejected, unsupported};
use crate::dialect::syntax::clauses::USING_KEY;
use crate::dialect::syntax::{may_recurse, reads_of, reads_recurring};
use crate::engine::operators::once::computed_once;
use crate::engine::plans::{any_node, scans};
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Binder<'_> {
    pub(super) fn query(&self, query: &ast::Query, outer: Option<&Scope>) -> Result<Relation> {
        let visible = self.ctes.borrow().len();
        let relation = self.query_with_ctes(query, outer).map_err(|error| locate(error, query.body.as_ref()));
        self.ctes.borrow_mut().truncate(visible);
        relation
    }

    fn query_with_ctes(&self, query: &ast::Query, outer: Option<&Scope>) -> Result<Relation> {
        refuse_present(&[
            (!query.locks.is_empty() || query.for_clause.is_some(), "`for` clauses"),
            (query.settings.is_some() || query.format_clause.is_some(), "`settings` or `format` clauses"),
            (!query.pipe_operators.is_empty(), "pipe operators"),
            (query.fetch.as_ref().is_some_and(|f| f.percent || f.with_ties), "`fetch` with `percent` or `with ties`"),
        ])?;
        if let Some(with) = &query.with {
            let mut aliases = with.cte_tables.iter().map(|cte| &cte.alias.name);
            if let Some(name) = aliases.by_ref().duplicates_by(|name| name.value.to_lowercase()).next() {
                return Err(Error::query(format!("two CTEs are named `{}`", name.value)).at_sql(position(name.span)));
            }
            for (at, cte) in with.cte_tables.iter().enumerate().filter(|(_, cte)| key_items(cte).is_none()) {
                let key = with.cte_tables.get(at + 1).and_then(key_items);
                let mut relation = self
                    .cte(cte, may_recurse(with, cte, self.dialect), key, outer)
                    .map_err(|error| locate(error, &cte.alias))?;
                if is_random(&relation.plan) && reads_of(query, &cte.alias.name.value) > 1 {
                    relation.plan = self.once(relation.plan)?;
                }
                self.ctes.borrow_mut().push((cte.alias.name.value.clone(), relation));
            }
        }
        let relation = match (query.body.as_ref(), &query.order_by) {
            (SetExpr::Select(select), order_by) => self.select(select, order_by.as_ref(), outer)?,
            (body, None) => self.body(body, outer)?,
            (body, Some(order_by)) => self.sort_result(self.body(body, outer)?, body, order_by.clone())?,
        };
        self.limited(relation, query)
    }

    /// The same rows, which every reader gets from one computation.
    pub(super) fn once(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        refuse_if(!outer_columns(&plan).is_empty(), "reading random values twice in a correlated subquery")?;
        let columns = plan.schema().columns();
        let names = columns.iter().map(|_| self.make_up("column")).collect_vec();
        let rows = computed_once(self.state, project(plan, columns.iter().cloned().map(Expr::Column), &names)?)?;
        let named = names.iter().zip(columns).map(|(name, own)| ident(name).alias_qualified(own.relation, own.name));
        projection(scan_of(self.make_up("once"), rows)?, named.collect())
    }

    /// Rows that are the same however often they are read.
    pub(super) fn repeatable(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if is_random(&plan) { self.once(plan) } else { Ok(plan) }
    }

    pub(super) fn body(&self, body: &SetExpr, outer: Option<&Scope>) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None, outer),
            SetExpr::Query(query) => self.query(query, outer),
            SetExpr::Values(values) => self.values(values, outer),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.set_operation(left, *op, *set_quantifier, right, outer)
            }
            other => Err(unsupported(excerpt(other)).with_hint("write a `select`")),
        }
        .map_err(|error| locate(error, body))
    }

    fn sort_result(&self, relation: Relation, body: &SetExpr, mut order_by: ast::OrderBy) -> Result<Relation> {
        if let (Dialect::DuckDb, ast::OrderByKind::Expressions(keys)) = (self.dialect, &mut order_by.kind) {
            for key in keys {
                let is_named = relation.names.iter().any(|name| same_name(name, &default_name(&key.expr)));
                if !(is_named && matches!(key.expr, ast::Expr::Identifier(_))
                    || matches!(key.expr, ast::Expr::Value(_)))
                    && let Some(item) = selected(body, &key.expr, false)
                {
                    key.expr = item;
                }
            }
        }
        let columns = relation.names.iter().cloned().zip(relation.values());
        let outputs = columns.map(|(name, value)| Output { name, value }).collect_vec();
        let keys = self.order_keys(&order_by, &Scope { aliases: &outputs, ..Scope::default() })?;
        let keys = keys.into_iter().map(|(key, options)| sort(key.value(&outputs), options, self.dialect));
        Ok(Relation { plan: build(LogicalPlanBuilder::from(relation.plan).sort(keys.collect_vec()))?, ..relation })
    }

    fn cte(
        &self,
        cte: &ast::Cte,
        recursive: bool,
        key: Option<&[SelectItem]>,
        outer: Option<&Scope>,
    ) -> Result<Relation> {
        let query = &cte.query;
        let is_plain = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
        let relation = match query.body.as_ref() {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                if recursive && is_plain && query.fetch.is_none() =>
            {
                let halves = Halves { cte, start: left, quantifier: *set_quantifier, step: right, key };
                match key.is_some() || (self.open_steps.get() == 0 && reads_recurring(right)) {
                    true => self.rounds(&halves, outer)?,
                    false => self.recursive_cte(&halves, outer)?,
                }
            }
            _ if key.is_some() => return Err(unsupported("`using key` on anything but a recursive `union`")),
            _ => self.query(query, outer)?,
        };
        check_plan(&relation.plan)?;
        relation.rename(&cte.alias)
    }

    /// Binds a recursive CTE. It is a plain union if the second half of the union does not read the CTE.
    fn recursive_cte(&self, halves: &Halves, outer: Option<&Scope>) -> Result<Relation> {
        let Halves { cte, start, quantifier, step, .. } = *halves;
        let first = self.body(start, outer)?;
        let start = first.clone().rename(&cte.alias)?;
        let names = start.names.clone();
        let start = start.into_result(self.dialect)?;
        let fields =
            start.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let name = self.make_up("recursion");
        let source = provider_as_source(Arc::new(CteWorkTable::new(&name, schema)));
        let plan = scan_of(name.clone(), source.clone())?;
        let own = vec![(cte.alias.name.value.clone(), Relation { plan, names: names.clone() })];
        let step = self.step(step, own, outer)?;
        // Only a scan within the step can still hold the work table.
        if Arc::strong_count(&source) == 1 {
            return self.combine(vec![first, step], SetOperator::Union, quantifier);
        }
        let reads = scans(&step.plan).into_iter().filter(|scan| scan.table_name.table() == name).count();
        // DataFusion does not run the step after an empty start, and DuckDB does.
        let outlives_start = self.dialect == Dialect::DuckDb && !has_rows(&start) && !needs_rows_of(&step.plan, &name);
        if (reads > 1 || outlives_start) && self.open_steps.get() == 0 {
            return self.rounds(halves, outer);
        }
        refuse_if(outlives_start, "a nested recursive CTE whose step gives rows without reading its own")?;
        let step = self.step_like(step, &start, quantifier)?;
        let plan = LogicalPlanBuilder::from(start).to_recursive_query(name, step, quantifier != SetQuantifier::All);
        Ok(Relation { plan: build(plan)?, names })
    }

    fn values(&self, values: &ast::Values, outer: Option<&Scope>) -> Result<Relation> {
        let mut columns = vec![Vec::new(); values.rows.first().map_or(0, |row| row.content.len())];
        for row in &values.rows {
            if row.content.len() != columns.len() || columns.is_empty() {
                let error = Error::query("every row of `values` must have the same number of values");
                return Err(error.at_sql(position(row.opening_token.0.span)));
            }
            for (column, value) in columns.iter_mut().zip(&row.content) {
                column.push(self.expr(value, &Scope { outer, ..Scope::default() })?);
            }
        }
        let mut rows = vec![Vec::new(); values.rows.len()];
        let mut fields = Vec::new();
        for (index, column) in columns.into_iter().enumerate() {
            let column = unify_results(column, self.dialect)?;
            let name =
                if self.dialect == Dialect::DuckDb { format!("col{index}") } else { format!("column{}", index + 1) };
            fields.push(Field::new(name, column[0].data_type.clone(), true));
            rows.iter_mut().zip(column).for_each(|(row, value)| row.push(value.expr));
        }
        // DataFusion computes a list of values before it has any row.
        let needs_row = |part: &Expr| subquery_of(part).is_some() || matches!(part, Expr::OuterReferenceColumn(..));
        if rows.iter().flatten().any(|value| has_part(value, needs_row)) {
            let names = fields.iter().map(|field| field.name().clone()).collect_vec();
            let row = |row| Rows::new(self, &[], Source::one_row()?.plan).project(row, &names).map(Relation::of);
            let mut rows: Vec<_> = rows.into_iter().map(row).try_collect()?;
            return if rows.len() == 1 {
                Ok(rows.remove(0))
            } else {
                self.combine(rows, SetOperator::Union, SetQuantifier::All)
            };
        }
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields)).map_err(rejected)?);
        Ok(Relation::of(LogicalPlan::Values(Values { schema, values: rows })))
    }
}

/// The items of the `using key` that a CTE stands for.
fn key_items(cte: &ast::Cte) -> Option<&[SelectItem]> {
    let select = cte.query.body.as_select().filter(|_| cte.alias.name.value.starts_with(USING_KEY))?;
    Some(&select.projection)
}

/// The position, or under `by name` the name, of the item that a sort key repeats from any side of a set operation.
fn selected(body: &SetExpr, key: &ast::Expr, by_name: bool) -> Option<ast::Expr> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::Query(query) => return selected(&query.body, key, by_name),
        SetExpr::SetOperation { left, right, set_quantifier, .. } => {
            let by_name = by_name || set_quantifier.to_string().contains("BY NAME");
            return selected(left, key, by_name).or_else(|| selected(right, key, by_name));
        }
        _ => return None,
    };
    let items = select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) => Some((expr, default_name(expr))),
        SelectItem::ExprWithAlias { expr, alias } => Some((expr, alias.value.clone())),
        _ => None,
    });
    let mut items = items.take_while(|(expr, _)| !is_spread(expr)).zip(1_usize..);
    let ((_, name), place) = items.find(|((expr, name), _)| {
        same_name(&expr.to_string(), &key.to_string())
            || matches!(key, ast::Expr::Identifier(key) if same_name(name, &key.value))
    })?;
    Some(match by_name {
        true => ast::Expr::Identifier(ast::Ident::with_quote('"', name)),
        false => ast::Expr::value(ast::Value::Number(place.to_string(), false)),
    })
}

/// Whether an item may stand for several columns.
fn is_spread(item: &ast::Expr) -> bool {
    let text = item.to_string().to_lowercase();
    text.contains("columns(") || text.starts_with("unnest(")
}

pub(super) fn is_random(plan: &LogicalPlan) -> bool {
    any_node(plan, &mut |node| node.expressions().iter().any(Expr::is_volatile))
}

impl Relation {
    /// Gives the first columns the names in `t(a, b)`.
    pub(super) fn rename(mut self, alias: &TableAlias) -> Result<Self> {
        if alias.columns.len() > self.names.len() {
            let (table, columns, names) = (&alias.name.value, self.names.len(), alias.columns.len());
            return Err(Error::query(format!("`{table}` is given {names} names for {columns} columns")));
        }
        self.names.iter_mut().zip(&alias.columns).for_each(|(name, column)| name.clone_from(&column.name.value));
        Ok(self)
    }
}
