//! The one walk over a new syntax tree: it bounds the depth, corrects the parser's grouping and lists the tables.

use std::mem;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Cte, Expr, Query, SetExpr, SetOperator, Spanned, TableFactor, Value, Visit, VisitMut, VisitorMut,
    With, visit_relations,
};

use super::TableRef;
use crate::dialect::limits::{MAX_CHAIN, too_deep};
use crate::dialect::refusal::{locate, position};
use crate::dialect::types::defining_views;
use crate::{Error, Position, Result};
use incx_storage::format::Dialect;

/// What qualifies a recursive CTE's name in DuckDB to mean all its rows so far.
pub(in crate::dialect) const RECURRING: &str = "recurring";

pub(super) fn finish(query: &mut Query, dialect: Dialect) -> Result<Vec<(TableRef, Option<Position>)>> {
    let mut walk = Walk { dialect, ..Walk::default() };
    VisitMut::visit(query, &mut walk).break_value().map_or(Ok(walk.tables), Err)
}

/// Whether a CTE's own name means the CTE within it. Snowflake needs no `recursive` for that.
pub(in crate::dialect) fn may_recurse(with: &With, cte: &Cte, dialect: Dialect) -> bool {
    let SetExpr::SetOperation { left, op: SetOperator::Union, right, .. } = cte.query.body.as_ref() else {
        return false;
    };
    let name = &cte.alias.name.value;
    with.recursive || (dialect == Dialect::Snowflake && reads_of(right, name) > 0 && reads_of(left, name) == 0)
}

/// How many times a query reads the table of this name.
pub(in crate::dialect) fn reads_of(query: &impl Visit, name: &str) -> usize {
    let (mut reads, name) = (0, name.to_lowercase());
    let _ = visit_relations(query, |table| {
        let only = if let [only] = &table.0[..] { only.as_ident() } else { None };
        reads += usize::from(only.is_some_and(|only| only.value.to_lowercase() == name));
        ControlFlow::<()>::Continue(())
    });
    reads
}

/// The `t` of `recurring.t`.
pub(in crate::dialect) fn recurring(name: &[String]) -> Option<&String> {
    name.get(1).filter(|_| name.len() == 2 && name[0].eq_ignore_ascii_case(RECURRING))
}

pub(in crate::dialect) fn reads_recurring(query: &impl Visit) -> bool {
    let found = visit_relations(query, |table| match &table.0[..] {
        [first, _] if first.to_string().eq_ignore_ascii_case(RECURRING) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// How many set operations a query's body has, each of which can be a level of its tree.
pub(in crate::dialect) fn set_operations(query: &Query) -> usize {
    let (mut count, mut open) = (0, vec![query.body.as_ref()]);
    while let Some(body) = open.pop() {
        if let SetExpr::SetOperation { left, right, .. } = body {
            count += 1;
            open.extend([left.as_ref(), right.as_ref()]);
        }
    }
    count
}

/// Visits each part of an expression that is not within a subquery, innermost first.
pub(in crate::dialect) fn visit_outside_subqueries(expr: &mut Expr, visit: impl FnMut(&mut Expr)) {
    let _ = VisitMut::visit(expr, &mut OutsideSubqueries { open: 0, visit });
}

struct OutsideSubqueries<F> {
    open: usize,
    visit: F,
}

impl<F: FnMut(&mut Expr)> VisitorMut for OutsideSubqueries<F> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.open += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.open -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.open == 0 {
            (self.visit)(expr);
        }
        ControlFlow::Continue(())
    }
}

#[derive(Default)]
struct Walk {
    dialect: Dialect,
    depth: usize,
    queries: Vec<OpenQuery>,
    tables: Vec<(TableRef, Option<Position>)>,
}

/// A query that the walk is inside. Its CTEs are the first queries that are walked within it.
struct OpenQuery {
    /// Each name, and whether the CTE sees itself.
    ctes: Vec<(String, bool)>,
    visible: usize,
    set_operations: usize,
}

impl Walk {
    fn descend(&mut self, levels: usize) -> ControlFlow<Error> {
        self.depth += levels;
        if self.depth > MAX_CHAIN {
            return ControlFlow::Break(too_deep(MAX_CHAIN, "operators in a chain"));
        }
        ControlFlow::Continue(())
    }

    fn is_cte(&self, table: &TableRef) -> bool {
        let (TableRef::Named(parts) | TableRef::At(parts, _)) = table else { return false };
        if let (Some(name), Dialect::DuckDb) = (recurring(parts), self.dialect) {
            let own = (name.to_lowercase(), true);
            return self.queries.iter().any(|query| query.ctes.get(query.visible) == Some(&own));
        }
        let [name] = parts.as_slice() else { return false };
        let name = name.to_lowercase();
        self.queries.iter().any(|query| {
            let mut ctes = query.ctes.iter().enumerate();
            ctes.any(|(at, (cte, sees_itself))| *cte == name && at < query.visible + usize::from(*sees_itself))
        })
    }
}

impl VisitorMut for Walk {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let ctes = query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |cte| (with, cte)));
        let set_operations = set_operations(query);
        let ctes = ctes.map(|(with, cte)| (cte.alias.name.value.to_lowercase(), may_recurse(with, cte, self.dialect)));
        self.queries.push(OpenQuery { ctes: ctes.collect(), visible: 0, set_operations });
        if query.with.as_ref().is_some_and(|with| with.cte_tables.len() > MAX_CHAIN) {
            return ControlFlow::Break(too_deep(MAX_CHAIN, "CTEs"));
        }
        self.descend(set_operations)
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= self.queries.pop().map_or(0, |query| query.set_operations);
        if let Some(parent) = self.queries.last_mut() {
            parent.visible += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<Error> {
        self.descend(1)
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.depth -= 1;
        if let TableFactor::Table { name, args, version, .. } = factor {
            match TableRef::at(name, args.as_ref(), version.as_ref()) {
                Ok(Some(table)) if !self.is_cte(&table) && self.tables.iter().all(|(seen, _)| *seen != table) => {
                    self.tables.push((table, position(name.span())));
                }
                Ok(_) => {}
                Err(error) => return ControlFlow::Break(locate(error, name)),
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.descend(1)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        if let Expr::BinaryOp { op: op @ BinaryOperator::BitwiseOr, .. } = expr {
            *op = BinaryOperator::StringConcat;
        }
        if let Expr::Cast { data_type, .. } = &*expr {
            for view in defining_views(data_type, self.dialect).into_iter().map(TableRef::Named) {
                if self.tables.iter().all(|(seen, _)| *seen != view) {
                    self.tables.push((view, position(expr.span())));
                }
            }
        }
        regroup(expr);
        ControlFlow::Continue(())
    }
}

fn logical_rank(expr: &Expr) -> Option<u8> {
    match expr {
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => Some(0),
        Expr::BinaryOp { op: BinaryOperator::And, .. } => Some(1),
        _ => None,
    }
}

/// The parser lets `a is distinct from b and c` take `b and c` as its right side. Wherever an operator's last operand
/// is a looser `and` or `or` without brackets, this lifts the looser one above it.
fn regroup(expr: &mut Expr) {
    let own_rank = logical_rank(expr).unwrap_or(u8::MAX);
    let Some(operand) = last_operand(expr) else { return };
    if logical_rank(operand).is_none_or(|rank| rank >= own_rank) {
        return;
    }
    let mut looser = mem::replace(operand, Expr::value(Value::Null));
    if let Expr::BinaryOp { left, .. } = &mut looser {
        mem::swap(operand, left);
        mem::swap(expr, left);
        regroup(left);
    }
    *expr = looser;
}

fn last_operand(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::IsDistinctFrom(_, operand)
        | Expr::IsNotDistinctFrom(_, operand)
        | Expr::BinaryOp { right: operand, .. }
        | Expr::UnaryOp { expr: operand, .. } => Some(operand),
        _ => None,
    }
}
