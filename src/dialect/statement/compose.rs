//! Pieces of syntax trees, from which the query behind a statement is put together.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, Expr, Ident, Query, Select, SetExpr, TableAlias, TableAliasColumnDef, TableFactor,
    TableWithJoins, Value,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use crate::Result;
use crate::dialect::syntax::{expect_end, syntax_error, with_parser};
use incx_storage::format::{Column, Dialect};

pub(super) fn fragment<T>(sql: &str, dialect: Dialect, part: fn(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let read = with_parser(sql, dialect, |parser| {
        let whole = part(parser).map_err(|error| syntax_error(error, sql))?;
        expect_end(parser).map(|()| whole)
    });
    read.map_err(|error| error.at_sql(None))
}

pub(super) fn expr(sql: &str, dialect: Dialect) -> Result<Expr> {
    fragment(sql, dialect, |parser| parser.parse_expr())
}

pub(super) fn one_row(dialect: Dialect) -> Result<Box<Query>> {
    fragment("select 1", dialect, |parser| parser.parse_query())
}

/// A `select`, with what `complete` adds to it.
pub(super) fn select(sql: &str, dialect: Dialect, complete: impl FnOnce(&mut Select)) -> Result<Box<Query>> {
    let mut query = fragment(sql, dialect, |parser| parser.parse_query())?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        complete(select);
    }
    Ok(query)
}

pub(super) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

pub(super) fn alias(name: Ident, columns: &[String]) -> Option<TableAlias> {
    let columns = columns.iter().map(TableAliasColumnDef::from_name).collect();
    Some(TableAlias { explicit: true, name, columns, at: None })
}

pub(super) fn derived(subquery: Box<Query>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

pub(super) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(super) fn column_of(table: &Ident, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), quoted(name)])
}

pub(super) fn number(number: usize) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(Expr::Nested(Box::new(right))) }
}

pub(super) fn case(branches: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    let conditions = branches.into_iter().map(|(condition, result)| CaseWhen { condition, result }).collect();
    let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
    Expr::Case { case_token, end_token, operand: None, conditions, else_result: None }
}

pub(super) fn default_of(column: &Column, dialect: Dialect) -> Result<Expr> {
    column.default.as_ref().map_or(Ok(Expr::value(Value::Null)), |text| expr(text, dialect))
}

/// Replaces the word `default` with the column's default.
pub(super) fn or_default(value: Expr, column: &Column, dialect: Dialect) -> Result<Expr> {
    match &value {
        Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") => {
            default_of(column, dialect)
        }
        _ => Ok(value),
    }
}
