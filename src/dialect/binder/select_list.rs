//! The items of a select list, with `*` written out.

use arrow::array::{Scalar, StringArray};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, FunctionArgExpr, Ident, RenameSelectItem, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use itertools::Itertools;

use super::Binder;
use super::arguments::idents;
use super::rows::{has_aggregate, has_window};
use super::scope::{Input, Output, Scope, ambiguous_column, matching, unknown_column};
use crate::dialect::limits::check_expr;
use crate::dialect::refusal::{excerpt, locate, position, refuse_if, refuse_present, unsupported};
use crate::{Error, Result};

impl Binder<'_> {
    /// Binds the items in order. Each can use the names of those before it.
    pub(super) fn select_list(&self, select: &ast::Select, scope: &Scope) -> Result<Vec<Output>> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            return self.star(&[], &WildcardAdditionalOptions::default(), scope);
        }
        let mut outputs = Vec::new();
        for item in &select.projection {
            let items = self.select_item(item, &Scope { aliases: &outputs, ..*scope });
            outputs.extend(items.map_err(|error| locate(error, item))?);
        }
        // Equal aggregates and window functions are computed once.
        let values = outputs.iter().map(|output| &output.value.expr);
        let mut drawn = values.filter(|value| value.is_volatile() && (has_aggregate(value) || has_window(value)));
        refuse_if(!drawn.all_unique(), "the same aggregate or window of a random value twice")?;
        if outputs.is_empty() {
            return Err(Error::query("the select list has no columns"));
        }
        Ok(outputs)
    }

    fn select_item(&self, item: &SelectItem, scope: &Scope) -> Result<Vec<Output>> {
        if let Some(outputs) = self.spread(item, scope)? {
            return Ok(outputs);
        }
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
            SelectItem::Wildcard(options) => return self.star(&[], options, scope),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                return self.star(&idents(table), options, scope);
            }
            other => return Err(unsupported(excerpt(other))),
        };
        if let Some(outputs) = self.each_column(expr, alias.as_deref(), scope)? {
            return Ok(outputs);
        }
        let value = self.expr(expr, scope)?;
        check_expr(&value.expr)?;
        Ok(vec![Output { name: alias.unwrap_or_else(|| default_name(expr)), value }])
    }

    /// The columns of a `*` among a call's arguments. Any other argument counts as a bare `*`.
    pub(super) fn star_argument(&self, arg: &FunctionArgExpr, scope: &Scope) -> Result<Vec<Output>> {
        match arg {
            FunctionArgExpr::WildcardWithOptions(options) => self.star(&[], options, scope),
            FunctionArgExpr::QualifiedWildcard(table) => self.star(&idents(table), &Default::default(), scope),
            _ => self.star(&[], &Default::default(), scope),
        }
    }

    pub(super) fn star(
        &self,
        table: &[Ident],
        options: &WildcardAdditionalOptions,
        scope: &Scope,
    ) -> Result<Vec<Output>> {
        refuse_present(&[
            (options.opt_except.is_some(), "`* except`"),
            (options.opt_alias.is_some(), "an alias for `*`"),
        ])?;
        let mut columns = scope.inputs.iter().filter(|input| input.is_in(table)).cloned().collect_vec();
        if columns.is_empty() {
            return Err(match table.last() {
                Some(name) => Scope { outer: None, ..*scope }.unknown(table, name),
                None => Error::query("`*` needs a `from` clause").at_sql(position(options.wildcard_token.0.span)),
            });
        }
        if let Some(ilike) = &options.opt_ilike {
            let pattern = Scalar::new(StringArray::from(vec![ilike.pattern.replace('\\', "\\\\")]));
            let names: StringArray = columns.iter().map(|column| Some(&column.name)).collect();
            let matches = arrow::compute::ilike(&names, &pattern)?;
            columns = columns.into_iter().zip(matches.values()).filter(|(_, kept)| *kept).map(|(at, _)| at).collect();
        }
        let excluded = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for name in excluded {
            if let Some((name, table)) = idents(name).split_last() {
                places(&columns, table, name)?.into_iter().rev().for_each(|index| drop(columns.remove(index)));
            }
        }
        for item in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let value = self.expr(&item.expr, scope)?;
            let index = only_place(&columns, &item.column_name)?;
            columns[index].value = value;
        }
        let renamed = match &options.opt_rename {
            Some(RenameSelectItem::Single(item)) => std::slice::from_ref(item),
            Some(RenameSelectItem::Multiple(items)) => items,
            None => &[],
        };
        let indices: Vec<_> = renamed.iter().map(|item| only_place(&columns, &item.ident)).try_collect()?;
        indices.into_iter().zip(renamed).for_each(|(index, item)| columns[index].name.clone_from(&item.alias.value));
        Ok(columns.into_iter().map(|Input { name, value, .. }| Output { name, value }).collect())
    }
}

fn places(columns: &[Input], table: &[Ident], name: &Ident) -> Result<Vec<usize>> {
    let candidates = columns.iter().enumerate().filter(|(_, column)| table.is_empty() || column.is_in(table));
    match matching(candidates, &name.value, |(_, column)| &column.name) {
        found if found.is_empty() => Err(unknown_column(name, columns.iter().map(|column| column.name.as_str()))),
        found => Ok(found.into_iter().map(|(index, _)| index).collect()),
    }
}

fn only_place(columns: &[Input], name: &Ident) -> Result<usize> {
    places(columns, &[], name)?.into_iter().exactly_one().map_err(|_| ambiguous_column(name))
}

/// A column keeps its name, and anything else is named by its SQL.
pub(super) fn default_name(expr: &ast::Expr) -> String {
    match expr {
        ast::Expr::Identifier(name) => name.value.clone(),
        ast::Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()).unwrap_or_default(),
        ast::Expr::Nested(inner) => default_name(inner),
        other => other.to_string(),
    }
}
