//! The steps between `from` and the select list: filters, aggregates and windows.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, GroupingSet, LogicalPlan, SortExpr, Window, WindowFrame,
    WindowFunctionDefinition, ident, lit,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::Binder;
use super::correlated::Place;
use super::grouping::Groups;
use super::instants::needs_key;
use super::nodes::{extend, project};
use super::scope::Input;
use super::source_order::{Order, order_window};
use crate::dialect::exprs::{has_part, replace_parts};
use crate::dialect::functions::{Clauses, Over};
use crate::dialect::kernels::Marked;
use crate::dialect::limits::check_expr;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::sort_key;
use crate::dialect::refusal::{refuse_if, rejected};
use crate::scan::Dataset;
use crate::{Error, Position, Result};

/// A plan, and the expressions over `from` that it has already made into columns.
pub(super) struct Rows<'a> {
    binder: &'a Binder<'a>,
    inputs: &'a [Input],
    plan: LogicalPlan,
    computed: Vec<(Expr, Expr)>,
    is_grouped: bool,
    order: &'a Order,
}

impl<'a> Rows<'a> {
    pub(super) fn new(binder: &'a Binder<'a>, inputs: &'a [Input], plan: LogicalPlan) -> Self {
        Self { binder, inputs, plan, computed: Vec::new(), is_grouped: false, order: &[] }
    }

    pub(super) fn in_order(self, order: &'a Order) -> Self {
        Self { order, ..self }
    }

    pub(super) fn filter(mut self, condition: Expr) -> Result<Self> {
        check_expr(&condition)?;
        let mut condition = self.over_plan(condition)?;
        if has_window(&condition) {
            return Err(Error::query("a window function cannot be used in `having`").with_hint("use `qualify`"));
        }
        self.join_subqueries([&mut condition], Place::Row)?;
        let filter = Filter::try_new(condition, Arc::new(self.plan)).map_err(rejected)?;
        Ok(Self { plan: LogicalPlan::Filter(filter), ..self })
    }

    pub(super) fn into_plan(self) -> LogicalPlan {
        self.plan
    }

    /// Groups the rows, if the query asks for that or `later` has an aggregate.
    pub(super) fn group<'e>(mut self, groups: &Groups, later: impl Iterator<Item = &'e Expr>) -> Result<Self> {
        let mut aggregates = find_aggregate_exprs(later);
        if !groups.is_asked && aggregates.is_empty() {
            return Ok(self);
        }
        let is_grouping =
            |call: &mut Expr| matches!(call, Expr::AggregateFunction(call) if call.func.name() == "grouping");
        for call in aggregates.extract_if(.., is_grouping).collect_vec() {
            if let Expr::AggregateFunction(AggregateFunction { params, .. }) = &call {
                self.computed.push((call.clone(), groups.left_out(&params.args)?));
            }
        }
        if groups.keys.is_empty() && aggregates.is_empty() {
            aggregates.push(count(lit(1_i64)));
        }
        let (mut keys, mut samples) = (Vec::new(), Vec::new());
        for key in &groups.keys {
            let Some(data_type) = key.get_type(self.plan.schema()).ok().filter(needs_key) else {
                keys.push(self.name(key.clone(), "group"));
                continue;
            };
            refuse_if(groups.sets.is_some(), "a `timestamp_tz` or an interval as a key of grouping sets")?;
            let name = self.binder.make_up("aggregate");
            keys.push(sort_key(Typed::new(key.clone(), data_type)).alias(self.binder.make_up("group")));
            self.computed.push((key.clone(), ident(&name)));
            samples.push(min(key.clone()).alias(name));
        }
        let mut aggregates =
            aggregates.into_iter().map(|aggregate| self.name(aggregate, "aggregate")).chain(samples).collect_vec();
        self.join_subqueries(keys.iter_mut().chain(&mut aggregates), Place::Total)?;
        if let Some(sets) = &groups.sets {
            keys = vec![self.grouping_sets(&groups.keys, keys, sets)?];
        }
        let aggregate = Aggregate::try_new(Arc::new(self.plan), keys, aggregates).map_err(rejected)?;
        Ok(Self { plan: LogicalPlan::Aggregate(aggregate), is_grouped: true, order: &[], ..self })
    }

    /// A set blanks the keys that it leaves out, so each key gets a column of its own, apart from what is aggregated.
    fn grouping_sets(&mut self, keys: &[Expr], named: Vec<Expr>, sets: &[Vec<usize>]) -> Result<Expr> {
        let names = keys.iter().map(|_| self.binder.make_up("set")).collect_vec();
        self.plan =
            extend(self.plan.clone(), named.into_iter().zip(&names).map(|(key, name)| key.unalias().alias(name)))?;
        // DataFusion would take keys that are constant or equal in the input for the same in every set, and not sort by them.
        let in_its_set = |name: &String| {
            let data_type = ident(name).get_type(self.plan.schema()).map_err(rejected)?;
            let args =
                [ident(name), ident(Aggregate::INTERNAL_GROUPING_ID)].map(|arg| Typed::new(arg, data_type.clone()));
            Ok(Typed::kernel(Marked(name.clone()), args, data_type).expr)
        };
        let values = names.iter().map(in_its_set).collect::<Result<Vec<_>>>()?;
        self.computed.splice(0..0, keys.iter().cloned().zip(values));
        let sets = sets.iter().map(|set| set.iter().map(|&at| ident(&names[at])).collect());
        Ok(Expr::GroupingSet(GroupingSet::GroupingSets(sets.collect())))
    }

    fn join_subqueries<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>, place: Place) -> Result<()> {
        self.binder.join_subqueries(&mut self.plan, exprs.into_iter().collect(), place)
    }

    /// Computes the window functions in `later`, with one node for each way of sorting.
    pub(super) fn window<'e>(self, later: impl Iterator<Item = &'e Expr>) -> Result<Self> {
        self.window_calls(find_window_exprs(later))
    }

    /// A call within the arguments of another, as in `conditional_true_event`, is computed first.
    fn window_calls(mut self, mut calls: Vec<Expr>) -> Result<Self> {
        let arguments = calls.iter().flat_map(|call| match call {
            Expr::WindowFunction(call) => &call.params.args[..],
            _ => &[],
        });
        let inner = find_window_exprs(arguments);
        if !inner.is_empty() {
            self = self.window_calls(inner)?;
            calls.retain(|call| self.computed.iter().all(|(computed, _)| computed != call));
        }
        let order = self.order;
        let sorting = |call: &Expr| match call {
            Expr::WindowFunction(call) => {
                let mut call = call.clone();
                order_window(&mut call, order);
                Some((call.params.partition_by, call.params.order_by))
            }
            _ => None,
        };
        while let Some(first) = calls.first().map(sorting) {
            let mut named = Vec::new();
            for call in calls.extract_if(.., |call| sorting(call) == first) {
                let name = self.binder.make_up("window");
                let mut over_plan = self.over_plan(call.clone())?;
                if let Expr::WindowFunction(call) = &mut over_plan {
                    order_window(call, self.order);
                }
                named.push(over_plan.alias(&name));
                self.computed.push((call, ident(name)));
            }
            self.join_subqueries(&mut named, Place::Total)?;
            self.compute_window_keys(&mut named)?;
            self.plan = LogicalPlan::Window(Window::try_new(named, Arc::new(self.plan)).map_err(rejected)?);
        }
        Ok(self)
    }

    /// Makes each key a column. DataFusion cannot tell that rows are sorted by an expression whose range it fails to
    /// work out, such as `abs(a - b)`, and then rejects its own plan.
    fn compute_window_keys(&mut self, named: &mut [Expr]) -> Result<()> {
        let mut keys = IndexMap::new();
        for alias in named {
            let Expr::Alias(alias) = alias else { continue };
            let Expr::WindowFunction(call) = &mut *alias.expr else { continue };
            let params = &mut call.params;
            let all = params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|sort| &mut sort.expr));
            for key in all.filter(|key| !matches!(key, Expr::Column(_) | Expr::Literal(..))) {
                *key = ident(&*keys.entry(key.clone()).or_insert_with(|| self.binder.make_up("key")));
            }
        }
        if !keys.is_empty() {
            self.plan = extend(self.plan.clone(), keys.into_iter().map(|(key, name)| key.alias(name)))?;
        }
        Ok(())
    }

    pub(super) fn project(mut self, columns: Vec<Expr>, names: &[String]) -> Result<LogicalPlan> {
        let mut columns: Vec<_> = columns.into_iter().map(|column| self.over_plan(column)).try_collect()?;
        self.join_subqueries(&mut columns, Place::Row)?;
        project(self.plan, columns, names)
    }

    /// DataFusion's own names leave out casts, so different expressions would share one.
    fn name(&mut self, expr: Expr, kind: &str) -> Expr {
        if let Expr::Column(_) = expr {
            self.computed.push((expr.clone(), expr.clone()));
            return expr;
        }
        let name = self.binder.make_up(kind);
        if expr.as_literal().is_none() {
            self.computed.push((expr.clone(), ident(&name)));
        }
        expr.alias(name)
    }

    /// Rewrites an expression over `from` as one over the plan.
    fn over_plan(&self, expr: Expr) -> Result<Expr> {
        if self.computed.is_empty() && !self.is_grouped {
            return Ok(expr);
        }
        let mut ungrouped = None;
        let rewritten = replace_parts(expr, |part| {
            let found = self.computed.iter().find(|(computed, _)| computed == part);
            if found.is_none() && self.is_grouped && ungrouped.is_none() {
                ungrouped = part.try_as_col().cloned();
            }
            found.map(|(_, column)| column.clone())
        });
        ungrouped.map_or(rewritten, |column| Err(self.not_grouped(&column)))
    }

    fn not_grouped(&self, column: &Column) -> Error {
        let input = self.inputs.iter().find(|input| input.value.expr.try_as_col() == Some(column));
        let error = match input.map_or(&column.name, |input| &input.name).as_str() {
            // The query behind an `update` or a `merge` selects each row's place, which only an aggregate can spoil.
            Dataset::PLACE_COLUMN => {
                Error::query("an aggregate cannot be used here").with_hint("compute it in a subquery")
            }
            name => Error::query(format!("`{name}` is neither grouped nor aggregated"))
                .with_hint("add it to `group by`, or put it in an aggregate such as `any_value`"),
        };
        let start = column.spans().first().map(|span| span.start);
        error.at_sql(start.map(|start| Position { line: start.line as usize, column: start.column as usize }))
    }
}

pub(super) fn row_number(partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    let frame = WindowFrame::new((!order_by.is_empty()).then_some(true));
    let function = WindowFunctionDefinition::WindowUDF(row_number_udwf());
    Over { partition_by, order_by, frame: None }.call(function, Vec::new(), &Clauses::default(), frame)
}

/// The expression, with its aggregates taking only the rows that pass the tests.
pub(super) fn only_where(expr: Expr, tests: &[Expr]) -> Result<Expr> {
    let filtered = expr.transform_up(|expr| {
        let Expr::AggregateFunction(mut call) = expr else { return Ok(Transformed::no(expr)) };
        let tests = tests.iter().cloned().chain(call.params.filter.take().map(|own| *own));
        call.params.filter = tests.reduce(Expr::and).map(Box::new);
        Ok(Transformed::yes(Expr::AggregateFunction(call)))
    });
    Ok(filtered.map_err(rejected)?.data)
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    has_part(expr, |part| matches!(part, Expr::AggregateFunction(_)))
}

pub(super) fn has_window(expr: &Expr) -> bool {
    has_part(expr, |part| matches!(part, Expr::WindowFunction(_)))
}

pub(super) fn forbid_aggregates(expr: &Expr, place: &str) -> Result<()> {
    if has_window(expr) {
        return Err(Error::query(format!("a window function cannot be used in {place}"))
            .with_hint("filter on it with `qualify`, or compute it in a subquery"));
    }
    if has_aggregate(expr) {
        return Err(Error::query(format!("an aggregate cannot be used in {place}"))
            .with_hint("filter on it with `having`, or compute it in a subquery"));
    }
    Ok(())
}
