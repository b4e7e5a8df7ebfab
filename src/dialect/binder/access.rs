//! Names, and the fields, subscripts, paths and methods after them.

use arrow::datatypes::DataType;
use datafusion::common::Span;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr as Sql, FunctionArg, FunctionArgExpr, Ident, JsonPath, JsonPathElem, Subscript,
};
use itertools::Itertools;

use super::Binder;
use super::arguments::arguments;
use super::scope::{Input, Scope, same_name};
use crate::dialect::functions::nested::access::{slice, subscript, variant_path};
use crate::dialect::limits::check_expr;
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{excerpt, unsupported};
use crate::dialect::syntax::parse_name;
use crate::dialect::types::JSON;
use crate::{Error, Result};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

impl Binder<'_> {
    /// `table.column`, or else `column.field`. The longest qualifier that fits wins, unless it has more parts than any
    /// table was named with.
    pub(super) fn column(&self, parts: &[Ident], scope: &Scope) -> Result<Typed> {
        let inputs = std::iter::successors(Some(scope), |scope| scope.outer).flat_map(|scope| scope.inputs);
        let is_written =
            |index: usize| inputs.clone().any(|input| input.table.len() >= index && input.is_in(&parts[..index]));
        let places = parts.iter().enumerate().rev().sorted_by_key(|(index, _)| *index > 1 && !is_written(*index));
        for (index, name) in places {
            let Some(mut value) = scope.resolve(&parts[..index], name)? else { continue };
            if let (Expr::Column(column), Some(span)) = (&mut value.expr, Span::try_from_sqlparser_span(name.span)) {
                column.spans_mut().add_span(span);
            }
            let has_members = self.dialect == DuckDb && matches!(value.data_type, JSON | DataType::Map(..));
            if index + 1 == parts.len()
                || has_members
                || matches!(value.data_type, DataType::Struct(_) | DataType::Null)
            {
                return parts[index + 1..].iter().try_fold(value, |value, name| self.member(value, name));
            }
        }
        let (name, qualifier) = parts.split_last().ok_or_else(|| Error::internal("a name has no parts"))?;
        let is_bare = parts.len() == 1 && name.quote_style.is_none();
        let found = match (name.value.to_lowercase().as_str(), self.dialect) {
            (clock @ ("current_timestamp" | "current_date" | "localtimestamp"), _) if is_bare => {
                Some(self.apply(clock, Vec::new())?)
            }
            ("current_schema", DuckDb) if is_bare => Some(self.current_name(self.namespace.map(|(_, schema)| schema))),
            (place, Snowflake) => place.strip_prefix('$').and_then(|place| {
                let mut columns = scope.inputs.iter().filter(|input| input.is_in(qualifier));
                Some(columns.nth(place.parse::<usize>().ok()?.checked_sub(1)?)?.value.clone())
            }),
            (_, DuckDb) if parts.len() > 1 && same_name(&parts[0].value, "alias") => {
                let aliased = Scope { inputs: &[], outer: None, ..*scope }.resolve(&[], &parts[1])?;
                let aliased = aliased.ok_or_else(|| scope.unknown(&[], &parts[1]))?;
                return parts[2..].iter().try_fold(aliased, |value, name| self.member(value, name));
            }
            (_, DuckDb) if is_bare && name.value.starts_with('#') => {
                let columns = scope.inputs.iter().filter(|input| !input.replaced).map(|input| &input.value);
                let mut columns =
                    columns.chain(scope.aliases.iter().filter(|_| scope.inputs.is_empty()).map(|output| &output.value));
                name.value[1..].parse::<usize>().ok().and_then(|place| columns.nth(place.checked_sub(1)?).cloned())
            }
            (_, DuckDb) => whole_row(&parts[0], scope)?.filter(|row| parts.len() == 1 || is_function_value(row, scope)),
        };
        let found = found.ok_or_else(|| scope.unknown(qualifier, name))?;
        parts[1..].iter().filter(|_| self.dialect == DuckDb).try_fold(found, |value, name| self.member(value, name))
    }

    fn member(&self, value: Typed, name: &Ident) -> Result<Typed> {
        match value.data_type {
            JSON | DataType::Map(..) if self.dialect == DuckDb => subscript(value, Typed::text(&name.value)),
            JSON => variant_path(value, vec![Typed::text(&name.value)]),
            // A source's column that has had only NULLs may yet have any field.
            DataType::Null => Ok(value),
            _ => value.field(&name.value),
        }
    }

    pub(super) fn access(&self, root: &Sql, steps: &[AccessExpr], scope: &Scope) -> Result<Typed> {
        let name_of = |step: &AccessExpr| match step {
            AccessExpr::Dot(Sql::Identifier(name)) => Some(name.clone()),
            _ => None,
        };
        let (value, steps) = match root {
            Sql::Identifier(first) => {
                let parts = std::iter::once(first.clone()).chain(steps.iter().map_while(name_of)).collect_vec();
                (self.column(&parts, scope)?, &steps[parts.len() - 1..])
            }
            other => (self.expr(other, scope)?, steps),
        };
        steps.iter().try_fold(value, |value, step| match step {
            AccessExpr::Dot(Sql::Identifier(name)) => self.member(value, name),
            AccessExpr::Dot(Sql::Function(method)) if self.dialect == DuckDb => {
                self.call_on(Some(value), method, scope)
            }
            AccessExpr::Subscript(Subscript::Index { index }) => subscript(value, self.expr(index, scope)?),
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                let bind = |bound: &Option<Sql>| bound.as_ref().map(|bound| self.expr(bound, scope)).transpose();
                check_expr(&value.expr)?;
                slice(value, [bind(lower_bound)?, bind(upper_bound)?, bind(stride)?])
            }
            other => Err(unsupported(excerpt(other))),
        })
    }

    /// Snowflake's `value:a.b[0]`.
    pub(super) fn path(&self, value: &Sql, path: &JsonPath, scope: &Scope) -> Result<Typed> {
        let steps = path.path.iter().map(|step| match step {
            JsonPathElem::Dot { key, .. } => Ok(Typed::text(key)),
            JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => self.expr(key, scope),
        });
        variant_path(self.expr(value, scope)?, steps.try_collect()?)
    }

    /// Snowflake's `identifier('name')`.
    pub(super) fn identifier(&self, call: &ast::Function, scope: &Scope) -> Result<Typed> {
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(name))] = arguments(call) else {
            return Err(unsupported(excerpt(call)));
        };
        let name = self.expr(name, scope)?;
        let name = name.as_text().ok_or_else(|| unsupported("`identifier` of anything but text in quotes"))?;
        self.column(&parse_name(name, Snowflake)?.into_iter().map(Ident::new).collect_vec(), scope)
    }
}

/// What a table's alias stands for in DuckDB: the one value of a function such as `unnest`, or else a struct of the row.
fn whole_row(alias: &Ident, scope: &Scope) -> Result<Option<Typed>> {
    let is_function = |input: &Input| matches!(input.name.as_str(), "unnest" | "range" | "generate_series");
    let is_own = |table: &[String]| table.last().is_some_and(|table| same_name(table, &alias.value));
    match scope.inputs.iter().filter(|input| is_own(&input.table)).collect_vec()[..] {
        [] => Ok(None),
        [only] if is_function(only) => Ok(Some(only.value.clone())),
        [only, number] if is_function(only) && number.name == "ordinality" => Ok(Some(only.value.clone())),
        ref columns => {
            Typed::structure(columns.iter().map(|input| (input.name.clone(), input.value.clone())).collect(), None)
                .map(Some)
        }
    }
}

fn is_function_value(row: &Typed, scope: &Scope) -> bool {
    scope.inputs.iter().any(|input| input.value == *row)
}
