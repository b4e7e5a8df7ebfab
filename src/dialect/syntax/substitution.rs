//! Puts a call's arguments in a macro's body, so that no name in the body changes what an argument means.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Ident, OneOrManyWithParens, Query, Visit, VisitMut, Visitor, VisitorMut, visit_expressions,
};

use super::macros::after_dots;
use crate::dialect::limits::{MAX_DEPTH, too_deep};
use crate::dialect::refusal::{excerpt, unsupported};
use crate::{Error, Result};

/// The most nodes that macros may write. A parameter that is used twice doubles its argument, at each level of calls.
const MAX_NODES: usize = 500_000;

/// How much the macros of one query have written.
#[derive(Default)]
pub(super) struct Size {
    nodes: usize,
    depth: usize,
}

impl Size {
    pub(super) fn add(&mut self, sql: &impl Visit) -> Result<()> {
        sql.visit(self).break_value().map_or(Ok(()), Err)
    }
}

impl Visitor for Size {
    type Break = Error;

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        (self.nodes, self.depth) = (self.nodes + 1, self.depth + 1);
        if self.nodes > MAX_NODES {
            return ControlFlow::Break(too_deep(MAX_NODES, "expressions from macros"));
        }
        if self.depth > MAX_DEPTH {
            return ControlFlow::Break(too_deep(MAX_DEPTH, "levels in an expression"));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

pub(super) fn substitute(body: &mut impl VisitMut, arguments: Vec<(String, Expr)>, size: &mut Size) -> Result<()> {
    let parameters = arguments.len();
    let mut substitution = Substitution { names: arguments, parameters, queries: 0, fields: HashSet::new(), size };
    body.visit(&mut substitution).break_value().map_or(Ok(()), Err)
}

struct Substitution<'a> {
    /// The macro's parameters, and then those of the lambdas around, each with what replaces it.
    names: Vec<(String, Expr)>,
    parameters: usize,
    /// How many of the body's queries are around.
    queries: usize,
    fields: HashSet<*const Expr>,
    size: &'a mut Size,
}

impl Substitution<'_> {
    fn place(&self, name: &Ident) -> Option<usize> {
        self.names.iter().rposition(|(known, _)| known.eq_ignore_ascii_case(&name.value))
    }

    fn replace(&mut self, expr: &mut Expr) -> Result<()> {
        let is_field = self.fields.remove(&std::ptr::from_ref(&*expr));
        let parts = match &*expr {
            Expr::Lambda(lambda) => {
                self.names.truncate(self.names.len() - lambda.params.len());
                return Ok(());
            }
            Expr::Function(call) if call.name.0.len() > 1 => {
                return match call.name.0[0].as_ident().and_then(|first| self.place(first)) {
                    Some(_) => {
                        Err(unsupported(format!("`{}` in a macro", call.name)).with_hint("write `f(x)` for `x.f()`"))
                    }
                    None => Ok(()),
                };
            }
            Expr::Identifier(name) if !is_field => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) if !is_field => parts.as_slice(),
            _ => return Ok(()),
        };
        let Some(place) = parts.first().and_then(|first| self.place(first)) else { return Ok(()) };
        let value = &self.names[place].1;
        if place < self.parameters && self.queries > 0 && names_column(value) {
            return Err(unsupported(format!("{} as an argument that a macro reads in a query", excerpt(value)))
                .with_hint("pass a constant, or write the subquery in place of the call"));
        }
        self.size.add(value)?;
        let access_chain: Vec<_> = parts[1..].iter().cloned().map(Expr::Identifier).map(AccessExpr::Dot).collect();
        let nested = || Expr::Nested(Box::new(value.clone()));
        *expr = match value {
            _ if !access_chain.is_empty() => Expr::CompoundFieldAccess { root: Box::new(nested()), access_chain },
            Expr::Value(_) | Expr::Array(_) => value.clone(),
            _ => nested(),
        };
        Ok(())
    }
}

/// Whether an argument has a name, which a table in the macro's own query could also have.
fn names_column(argument: &Expr) -> bool {
    let found = visit_expressions(argument, |part| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        Expr::Function(call) if call.name.0.len() > 1 => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

impl VisitorMut for Substitution<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.fields.extend(after_dots(expr));
        if let Expr::Lambda(lambda) = expr {
            for parameter in lambda_names(&mut lambda.params) {
                self.size.nodes += 1;
                let fresh = format!("{} {}", parameter.name.value, self.size.nodes);
                let written = std::mem::replace(&mut parameter.name.value, fresh);
                self.names.push((written, Expr::Identifier(parameter.name.clone())));
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.replace(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

fn lambda_names<T>(names: &mut OneOrManyWithParens<T>) -> &mut [T] {
    match names {
        OneOrManyWithParens::One(name) => std::slice::from_mut(name),
        OneOrManyWithParens::Many(names) => names,
    }
}
