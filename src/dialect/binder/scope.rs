//! What a name means. Names match regardless of case, and an exact match wins.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{Ident, NamedWindowDefinition};
use itertools::Itertools;

use super::source_order::Order;
use crate::dialect::exprs::replace_parts;
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{position, unsupported};
use crate::{Error, Result};

/// A column of a `from` clause.
#[derive(Clone)]
pub(super) struct Input {
    /// The table's alias, or the parts of its name. The column that `using` makes of two has none.
    pub table: Arc<[String]>,
    pub name: String,
    pub value: Typed,
    /// Set when `using` has replaced the column, so that only a qualified name reaches it.
    pub replaced: bool,
}

impl Input {
    pub(super) fn is_in(&self, qualifier: &[Ident]) -> bool {
        let mut parts = self.table.iter().rev().zip(qualifier.iter().rev());
        match (self.table.len(), qualifier.len()) {
            (_, 0) => !self.replaced,
            (0, _) => false,
            _ => parts.all(|(part, written)| same_name(part, &written.value)),
        }
    }
}

/// An item of a select list.
#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub value: Typed,
}

/// The names that one expression can use.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    pub inputs: &'a [Input],
    /// The items of the select list that can be used again by name.
    pub aliases: &'a [Output],
    /// The keys of `group by`, in the clauses after it. An alias then wins over a column that is not one of them.
    pub groups: Option<&'a [Expr]>,
    /// The parameters of the lambdas around the expression, innermost last.
    pub parameters: &'a [Output],
    pub windows: &'a [NamedWindowDefinition],
    /// The order in which the rows of `from` come.
    pub order: &'a Order,
    /// The scope that this query is a subquery in.
    pub outer: Option<&'a Scope<'a>>,
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

/// The candidates with a name: those that match exactly, or else those that match in another case.
pub(super) fn matching<T>(candidates: impl Iterator<Item = T>, name: &str, name_of: impl Fn(&T) -> &str) -> Vec<T> {
    let mut found = candidates.filter(|candidate| same_name(name_of(candidate), name)).collect_vec();
    if found.iter().any(|candidate| name_of(candidate) == name) {
        found.retain(|candidate| name_of(candidate) == name);
    }
    found
}

pub(super) fn find_input<'a>(inputs: &'a [Input], qualifier: &[Ident], name: &Ident) -> Result<Option<&'a Input>> {
    match matching(inputs.iter().filter(|input| input.is_in(qualifier)), &name.value, |input| &input.name)[..] {
        [] => Ok(None),
        [input] => Ok(Some(input)),
        ref several => {
            let spelt = several.iter().map(|input| input.table.last().into_iter().chain([&input.name]).join("."));
            Err(ambiguous_column(name).with_hint(format!("it matches `{}`", spelt.format("` and `"))))
        }
    }
}

/// The place in a select list of the item with a name.
pub(super) fn find_output(outputs: &[Output], name: &Ident) -> Result<Option<usize>> {
    let found = matching(outputs.iter().enumerate(), &name.value, |(_, output)| &output.name);
    if found.iter().any(|(_, output)| output.value != found[0].1.value) {
        let message = format!("the name `{}` is ambiguous: the select list has it twice", name.value);
        return Err(Error::query(message).at_sql(position(name.span)));
    }
    Ok(found.first().map(|(index, _)| *index))
}

pub(super) fn ambiguous_column(name: &Ident) -> Error {
    Error::query(format!("the column name `{}` is ambiguous", name.value)).at_sql(position(name.span))
}

pub(super) fn unknown_column<'a>(name: &Ident, known: impl IntoIterator<Item = &'a str>) -> Error {
    Error::query(format!("unknown column `{}`", name.value))
        .with_suggestion(&name.value, known)
        .at_sql(position(name.span))
}

impl Output {
    /// The value for use in another clause, where it is computed again.
    pub(super) fn reuse(&self) -> Result<Typed> {
        if self.value.expr.is_volatile() {
            return Err(unsupported(format!("using `{}` again, since its value is random", self.name))
                .with_hint("compute it in a subquery"));
        }
        Ok(self.value.clone())
    }
}

impl Scope<'_> {
    /// A column of this query, else an alias, else a column of a query around it.
    pub(super) fn resolve(&self, qualifier: &[Ident], name: &Ident) -> Result<Option<Typed>> {
        let mut parameters = self.parameters.iter().filter(|_| qualifier.is_empty());
        if let Some(parameter) = parameters.rfind(|parameter| same_name(&parameter.name, &name.value)) {
            return Ok(Some(parameter.value.clone()));
        }
        let input = find_input(self.inputs, qualifier, name);
        let is_usable = |input: &Input| self.groups.is_none_or(|groups| groups.contains(&input.value.expr));
        let wants_alias = match &input {
            Ok(found) => !found.is_some_and(is_usable),
            Err(_) => self.groups.is_some(),
        };
        if wants_alias
            && qualifier.is_empty()
            && let Some(index) = find_output(self.aliases, name)?
        {
            return self.aliases[index].reuse().map(Some);
        }
        if let Some(input) = input? {
            return Ok(Some(input.value.clone()));
        }
        let Some(outer) = self.outer else { return Ok(None) };
        Scope { aliases: &[], parameters: &[], ..*outer }.resolve(qualifier, name)?.map(from_outside).transpose()
    }

    pub(super) fn unknown(&self, qualifier: &[Ident], name: &Ident) -> Error {
        let inputs = std::iter::successors(Some(self), |scope| scope.outer).flat_map(|scope| scope.inputs);
        let visible =
            inputs.clone().filter(|input| input.is_in(qualifier)).map(|input| input.name.as_str()).collect_vec();
        match qualifier.last() {
            Some(table) if visible.is_empty() => Error::query(format!("unknown table or alias `{}`", table.value))
                .with_suggestion(&table.value, inputs.filter_map(|input| input.table.last().map(String::as_str)))
                .at_sql(position(table.span)),
            Some(_) => unknown_column(name, visible),
            None => {
                unknown_column(name, visible.into_iter().chain(self.aliases.iter().map(|alias| alias.name.as_str())))
            }
        }
    }
}

/// An input's value as a subquery sees it. An input is a column, or a cast or `coalesce` of columns of its own type.
fn from_outside(Typed { expr, data_type }: Typed) -> Result<Typed> {
    let expr = replace_parts(expr, |part| Some(outer_reference(part.try_as_col()?, &data_type)))?;
    Ok(Typed::new(expr, data_type))
}

pub(super) fn outer_reference(column: &Column, data_type: &DataType) -> Expr {
    Expr::OuterReferenceColumn(Arc::new(Field::new(&column.name, data_type.clone(), true)), column.clone())
}
