//! DuckDB's `columns(...)`, which repeats the expression around it for each column that it picks.

use std::ops::ControlFlow;

use datafusion::logical_expr::lit;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, visit_expressions, visit_expressions_mut,
};
use itertools::Itertools;
use regex::Regex;

use super::Binder;
use super::arguments::only_argument;
use super::scope::{Input, Output, Scope, find_input, same_name};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{excerpt, unsupported};
use crate::dialect::syntax::clauses::UNPACK;
use crate::dialect::syntax::visit_outside_subqueries;
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// The name that stands for the `columns(...)` call while one of its columns is bound.
const CURRENT: &str = "columns()";

impl Binder<'_> {
    /// The expression, bound once for each picked column. `None` if it has no `columns`. In an alias, `\1` is the first
    /// group of the pattern.
    pub(super) fn each_column(
        &self,
        written: &ast::Expr,
        alias: Option<&str>,
        scope: &Scope,
    ) -> Result<Option<Vec<Output>>> {
        if self.dialect != Dialect::DuckDb || first_picker(written).is_none() {
            return Ok(None);
        }
        // A `columns` in a subquery is that subquery's own.
        let (mut template, mut pickers) = (written.clone(), Vec::new());
        visit_outside_subqueries(&mut template, |expr| pickers.extend(picker(expr).cloned()));
        if pickers.is_empty() {
            return Ok(None);
        }
        if self.unpack(&mut template, scope)? {
            if let Some(outputs) = self.each_column(&template, alias, scope)? {
                return Ok(Some(outputs));
            }
            let name = alias.map_or_else(|| template.to_string(), str::to_owned);
            return Ok(Some(vec![Output { name, value: self.expr(&template, scope)? }]));
        }
        let picker =
            pickers.iter().all_equal_value().map_err(|_| unsupported("two different `columns` in one item"))?;
        let (columns, pattern) = self.picked(picker, scope)?;
        if columns.is_empty() {
            return Err(Error::query(format!("{} matches no column", excerpt(written))));
        }
        let each = columns.into_iter().map(|Output { mut name, value }| {
            let template = with_column(written, self.name_for(&name, &value, scope).unwrap_or(Ident::new(CURRENT)));
            let current = Input { table: [].into(), name: CURRENT.to_owned(), value, replaced: false };
            let inputs = [scope.inputs, &[current]].concat();
            if let Some(alias) = alias {
                let groups = pattern.as_ref().and_then(|pattern| pattern.captures(&name));
                let group = |at: usize| groups.as_ref().and_then(|groups| groups.get(at)).map_or("", |at| at.as_str());
                name =
                    (1..10).fold(alias.replace("\\0", &name), |name, at| name.replace(&format!("\\{at}"), group(at)));
            }
            Ok(Output { name, value: self.expr(&template, &Scope { inputs: &inputs, ..*scope })? })
        });
        each.collect::<Result<_>>().map(Some)
    }

    /// The name by which SQL reaches a picked column, if it has one.
    fn name_for(&self, name: &str, value: &Typed, scope: &Scope) -> Option<Ident> {
        let name = Ident::with_quote('"', name);
        find_input(scope.inputs, &[], &name).ok().flatten().is_some_and(|input| input.value == *value).then_some(name)
    }

    /// Writes out each `*columns(...)` among the arguments of a call or the items of a list. Tells whether there was one.
    fn unpack(&self, written: &mut ast::Expr, scope: &Scope) -> Result<bool> {
        let mut found = false;
        let mut unpacked = |item: ast::Expr| -> Result<Vec<ast::Expr>> {
            let Some(FunctionArgExpr::Expr(each)) = only_argument(&item, UNPACK) else { return Ok(vec![item]) };
            let picker =
                first_picker(each).ok_or_else(|| Error::query("`unpack` takes an expression with `columns`"))?;
            found = true;
            let columns = self.picked(&picker, scope)?.0.into_iter().map(|Output { name, value }| {
                let own = self.name_for(&name, &value, scope);
                Ok(with_column(each, own.ok_or_else(|| unsupported(format!("unpacking the column `{name}`")))?))
            });
            columns.collect()
        };
        let mut expand = |expr: &mut ast::Expr| -> Result<()> {
            match expr {
                ast::Expr::Array(ast::Array { elem: items, .. }) | ast::Expr::InList { list: items, .. } => {
                    *items = items.drain(..).map(&mut unpacked).flatten_ok().try_collect()?;
                }
                ast::Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
                    for arg in std::mem::take(&mut list.args) {
                        match arg {
                            FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => {
                                list.args
                                    .extend(unpacked(arg)?.into_iter().map(|arg| FunctionArg::Unnamed(arg.into())));
                            }
                            other => list.args.push(other),
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        };
        let stopped =
            visit_expressions_mut(written, |expr| expand(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue));
        stopped.break_value().map_or(Ok(found), Err)
    }

    fn picked(&self, picker: &FunctionArgExpr, scope: &Scope) -> Result<(Vec<Output>, Option<Regex>)> {
        if let FunctionArgExpr::QualifiedWildcard(_) = picker {
            // Without a `from` clause, the error is that of a bare `*`.
            self.star_argument(&FunctionArgExpr::Wildcard, scope)?;
        }
        let mut columns = self.star_argument(picker, scope)?;
        let text = |written: &ast::Expr| {
            let value = self.expr(written, &Scope::default())?;
            value.as_text().map(str::to_owned).ok_or_else(|| unsupported(format!("{} in `columns`", excerpt(written))))
        };
        match picker {
            FunctionArgExpr::Expr(ast::Expr::Array(list)) => {
                let names: Vec<_> = list.elem.iter().map(text).try_collect()?;
                if let Some(name) = names.iter().find(|name| !columns.iter().any(|at| same_name(&at.name, name))) {
                    return Err(Error::query(format!("unknown column `{name}`")));
                }
                columns.retain(|column| names.iter().any(|name| same_name(name, &column.name)));
            }
            FunctionArgExpr::Expr(ast::Expr::Lambda(test)) => {
                let mut kept = Vec::new();
                for column in columns {
                    let passes = self.lambda_body(test, &[Typed::text(&column.name)], &Scope::default())?;
                    kept.extend((self.constant(passes)? == lit(true)).then_some(column));
                }
                columns = kept;
            }
            FunctionArgExpr::Expr(pattern) => {
                let pattern = Regex::new(&text(pattern)?).map_err(|error| Error::query(error.to_string()))?;
                columns.retain(|column| pattern.is_match(&column.name));
                return Ok((columns, Some(pattern)));
            }
            _ => {}
        }
        Ok((columns, None))
    }
}

/// The expression with a column in place of each `columns`.
fn with_column(written: &ast::Expr, column: Ident) -> ast::Expr {
    let mut filled = written.clone();
    let _ = visit_expressions_mut(&mut filled, |expr| {
        if picker(expr).is_some() {
            *expr = ast::Expr::Identifier(column.clone());
        }
        ControlFlow::<()>::Continue(())
    });
    filled
}

fn picker(written: &ast::Expr) -> Option<&FunctionArgExpr> {
    only_argument(written, "columns")
}

fn first_picker(written: &ast::Expr) -> Option<FunctionArgExpr> {
    // Unboxed, the result would fill each of the visitor's frames, and deep expressions the stack.
    let boxed = |expr: &ast::Expr| picker(expr).cloned().map(Box::new);
    let found = visit_expressions(written, |expr| boxed(expr).map_or(ControlFlow::Continue(()), ControlFlow::Break));
    found.break_value().map(|found| *found)
}
