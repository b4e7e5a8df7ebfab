//! DuckDB's macros. Each call is replaced by the macro's body, with the arguments in place of the parameters.
//!
//! A macro is kept as a view, whose one value is the statement that made it.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query, Select, SelectItem,
    TableAlias, TableFactor, Visit, VisitMut, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::substitution::{Size, substitute};
use super::{LambdaUse, Parsed, expect_end, syntax_error, with_parser};
use crate::dialect::functions::Function;
use crate::dialect::limits::{too_deep, with_stack};
use crate::dialect::refusal::{excerpt, refuse_if, unsupported};
use crate::{Error, Result};
use incx_storage::format::Dialect::DuckDb;

const MAX_NESTING: usize = 32;
/// The calls that the parser or the binder reads itself.
const SPECIAL: &str = "array columns current_catalog current_database current_schema generate_series generate_subscripts \
    invoke json_each json_tree parquet_scan range read_csv read_csv_auto read_json read_json_auto read_ndjson \
    read_ndjson_auto read_parquet struct_insert struct_pack struct_update switch try unlist unnest unpack";

/// Macros by the names of their views.
pub(crate) type Macros = HashMap<Vec<String>, Macro>;

pub(crate) struct Macro {
    /// The parameters, each with its default.
    parameters: Vec<(Ident, Option<Expr>)>,
    body: Body,
}

enum Body {
    Value(Box<Expr>),
    Table(Box<Query>),
}

/// The name of the view that keeps a macro.
pub(in crate::dialect) fn macro_view(mut name: Vec<String>) -> Vec<String> {
    name.last_mut().into_iter().for_each(|own| *own = format!("{} (macro)", own.to_lowercase()));
    name
}

pub(in crate::dialect) fn is_built_in(name: &str) -> bool {
    let name = name.to_lowercase();
    Function::exists(&name, DuckDb) || LambdaUse::of(&name).is_some() || SPECIAL.split(' ').any(|own| own == name)
}

fn view_of(call: &ObjectName) -> Option<Vec<String>> {
    let parts: Vec<_> = call.0.iter().map(|part| Some(part.as_ident()?.value.clone())).collect::<Option<_>>()?;
    (parts.len() <= 3 && !is_built_in(parts.last()?)).then(|| macro_view(parts))
}

/// The views of the macros that some SQL may call.
fn calls(sql: &impl Visit) -> Vec<Vec<String>> {
    struct Calls(Vec<Vec<String>>);
    impl Visitor for Calls {
        type Break = ();

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            if let Expr::Function(call) = expr {
                self.0.extend(view_of(&call.name));
            }
            ControlFlow::Continue(())
        }

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table { name, args: Some(_), .. } = factor {
                self.0.extend(view_of(name));
            }
            ControlFlow::Continue(())
        }
    }
    let mut found = Calls(Vec::new());
    let _ = sql.visit(&mut found);
    found.0
}

impl Macro {
    /// Reads a `create macro` statement.
    pub(crate) fn parse(sql: &str) -> Result<Self> {
        with_parser(sql, DuckDb, |parser| {
            let parsed = Self::read(parser).map_err(|error| syntax_error(error, sql))?;
            expect_end(parser)?;
            let mut size = Size::default();
            parsed.parameters.iter().try_for_each(|(_, default)| size.add(default))?;
            match &parsed.body {
                Body::Value(body) => size.add(body)?,
                Body::Table(body) => size.add(body)?,
            }
            Ok(parsed)
        })
    }

    fn read(parser: &mut Parser) -> Result<Self, ParserError> {
        while !matches!(parser.next_token().token, Token::LParen | Token::EOF) {}
        let parameter = |parser: &mut Parser| -> Result<_, ParserError> {
            let name = parser.parse_identifier()?;
            Ok((name, parser.consume_token(&Token::Assignment).then(|| parser.parse_expr()).transpose()?))
        };
        let parameters = parser.parse_comma_separated0(parameter, Token::RParen)?;
        parser.expect_token(&Token::RParen)?;
        parser.expect_keyword(Keyword::AS)?;
        let body = match parser.parse_keyword(Keyword::TABLE) {
            true => Body::Table(parser.parse_query()?),
            false => Body::Value(Box::new(parser.parse_expr()?)),
        };
        Ok(Self { parameters, body })
    }

    pub(crate) fn calls(&self) -> Vec<Vec<String>> {
        match &self.body {
            Body::Value(body) => calls(body),
            Body::Table(body) => calls(body),
        }
    }

    /// Each parameter's name and value in a call.
    fn arguments(&self, name: &ObjectName, args: &[FunctionArg]) -> Result<Vec<(String, Expr)>> {
        let mut given = vec![None; self.parameters.len()];
        for (index, arg) in args.iter().enumerate() {
            let (place, value) = match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (Some(index), value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                    (self.parameters.iter().position(|(own, _)| own.value.eq_ignore_ascii_case(&name.value)), value)
                }
                other => return Err(unsupported(format!("the argument {} of `{name}`", excerpt(other)))),
            };
            match place.and_then(|place| given.get_mut(place)) {
                Some(free @ None) => *free = Some(value),
                _ => return Err(Error::query(format!("the macro `{name}` has no parameter for {}", excerpt(arg)))),
            }
        }
        let each = self.parameters.iter().zip(given).map(|((own, default), value)| match value.or(default.as_ref()) {
            Some(value) => Ok((own.value.clone(), value.clone())),
            None => Err(Error::query(format!("the macro `{name}` needs a value for `{own}`"))),
        });
        each.collect()
    }
}

impl Parsed {
    /// The views of the macros that the query may call.
    pub(crate) fn calls(&self) -> Vec<Vec<String>> {
        if self.dialect == DuckDb { with_stack(0, || calls(&self.query)) } else { Vec::new() }
    }

    pub(crate) fn expanded(&self, macros: &Macros) -> Result<Self> {
        with_stack(0, || {
            let mut query = self.query.clone();
            Expansion { macros, nesting: 0, size: Size::default(), methods: HashSet::new() }.within(&mut query)?;
            Ok(Self { explain: self.explain, ..Self::of(query, self.dialect)? })
        })
    }
}

struct Expansion<'a> {
    macros: &'a Macros,
    nesting: usize,
    size: Size,
    /// The addresses of calls that follow a dot, whose first argument is not among their own.
    methods: HashSet<*const Expr>,
}

impl<'a> Expansion<'a> {
    fn within(&mut self, sql: &mut impl VisitMut) -> Result<()> {
        sql.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn called(&self, name: &ObjectName) -> Option<&'a Macro> {
        self.macros.get(&view_of(name)?)
    }

    fn body<T: Clone + Visit + VisitMut>(&mut self, body: &T, arguments: Vec<(String, Expr)>) -> Result<T> {
        if self.nesting >= MAX_NESTING {
            return Err(too_deep(MAX_NESTING, "macros within macros"));
        }
        let mut body = body.clone();
        substitute(&mut body, arguments, &mut self.size)?;
        self.nesting += 1;
        self.within(&mut body)?;
        self.nesting -= 1;
        self.size.add(&body)?;
        Ok(body)
    }

    fn value(&mut self, expr: &mut Expr) -> Result<()> {
        let is_method = self.methods.remove(&std::ptr::from_ref(&*expr));
        let Expr::Function(call) = &*expr else { return Ok(()) };
        let (Some(called), FunctionArguments::List(list), false) = (self.called(&call.name), &call.args, is_method)
        else {
            return Ok(());
        };
        let Body::Value(body) = &called.body else {
            return Err(Error::query(format!("`{}` is a table macro, so it belongs in `from`", call.name)));
        };
        let is_plain = list.clauses.is_empty() && list.duplicate_treatment.is_none() && call.within_group.is_empty();
        let is_plain = is_plain && call.over.is_none() && call.filter.is_none() && call.null_treatment.is_none();
        refuse_if(!is_plain, "an aggregate's clauses in a call of a macro")?;
        *expr = Expr::Nested(self.body(body, called.arguments(&call.name, &list.args)?)?);
        Ok(())
    }

    fn table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, args: Some(args), alias, sample, with_ordinality: false, version: None, .. } =
            &*factor
        else {
            return Ok(());
        };
        let Some(called @ Macro { body: Body::Table(body), .. }) = self.called(name) else { return Ok(()) };
        let subquery = self.body(body, called.arguments(name, &args.args)?)?;
        let own = name.0.last().and_then(|part| part.as_ident()).cloned();
        let own = own.map(|name| TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        *factor =
            TableFactor::Derived { lateral: false, subquery, alias: alias.clone().or(own), sample: sample.clone() };
        Ok(())
    }
}

impl VisitorMut for Expansion<'_> {
    type Break = Error;

    /// A column is named for the call, not for the body.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = &*item
                && calls(expr).iter().any(|view| self.macros.contains_key(view))
                && !expr.to_string().to_lowercase().contains("columns(")
            {
                *item =
                    SelectItem::ExprWithAlias { alias: Ident::with_quote('"', expr.to_string()), expr: expr.clone() };
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.methods.extend(after_dots(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.value(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.table(factor).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// The addresses of the fields and methods in `value.field.method()`, which a visitor meets as if they were values.
pub(super) fn after_dots(expr: &Expr) -> Vec<*const Expr> {
    let Expr::CompoundFieldAccess { access_chain, .. } = expr else { return Vec::new() };
    let parts = access_chain.iter();
    parts
        .filter_map(|part| if let AccessExpr::Dot(name) = part { Some(std::ptr::from_ref(name)) } else { None })
        .collect()
}
