//! DuckDB's grammar: the parser's own, with the parts that it leaves switched off or gets wrong.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{
    Array, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, LambdaFunction,
    LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, UnaryOperator,
};
use datafusion::sql::sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::operators::LAMBDA_ARROW;
use super::tokens::word;

/// Precedences on the parser's scale. All operators but arithmetic and comparisons share one, between those two.
const LAMBDA: u8 = 3;
const OTHER_OPERATOR: u8 = 22;
const POWER: u8 = 45;

type Parsed = Result<Expr, ParserError>;

#[derive(Debug)]
pub(super) struct DuckDbGrammar;

macro_rules! switch_on {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for DuckDbGrammar {
    fn dialect(&self) -> TypeId {
        DuckDbDialect.dialect()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        DuckDbDialect.is_identifier_start(c) || is_symbol(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        DuckDbDialect.is_identifier_part(c) || is_symbol(c)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::*;
        Some(Ok(match &parser.peek_token_ref().token {
            CustomBinaryOperator(symbol) => match symbol.as_str() {
                LAMBDA_ARROW => LAMBDA,
                "^" => POWER,
                "glob" | "not glob" => self.prec_value(Precedence::Like),
                _ => OTHER_OPERATOR,
            },
            Pipe | Ampersand | ShiftLeft | ShiftRight | Arrow | LongArrow | AtArrow | ArrowAt => OTHER_OPERATOR,
            Tilde | ExclamationMarkTilde => OTHER_OPERATOR,
            Colon => self.prec_unknown(),
            other if is_null_test(other) => self.prec_value(Precedence::Is),
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        let parse: fn(&mut Parser) -> Parsed =
            match (&parser.peek_token_ref().token, &parser.peek_nth_token_ref(1).token) {
                (Token::Word(word), Token::Word(_)) if word.keyword == Keyword::LAMBDA && starts_lambda(parser) => {
                    keyword_lambda
                }
                (Token::LBracket, next) if *next != Token::RBracket => list_or_comprehension,
                (Token::EscapedStringLiteral(_), _) => |parser| parser.parse_value().map(Expr::Value),
                (Token::Minus, _) => |parser| unary(parser, UnaryOperator::Minus, POWER),
                (Token::Tilde, _) => |parser| unary(parser, UnaryOperator::BitwiseNot, OTHER_OPERATOR),
                _ => return None,
            };
        Some(parse(parser))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        let is = |ahead, wanted| matches!(&parser.peek_nth_token_ref(ahead).token, Token::Word(word) if word.keyword == wanted);
        let negated = is(0, Keyword::NOT);
        // `in` before anything but a bracket searches a list.
        if is(usize::from(negated), Keyword::IN)
            && parser.peek_nth_token_ref(1 + usize::from(negated)).token != Token::LParen
        {
            (0..=usize::from(negated)).for_each(|_| parser.advance_token());
            let (expr, list) = (Box::new(left.clone()), parser.parse_subexpr(precedence));
            return Some(list.map(|list| Expr::InUnnest { expr, array_expr: Box::new(list), negated }));
        }
        if is_null_test(&parser.peek_token_ref().token) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        (precedence == LAMBDA).then(|| arrow_lambda(parser, left))
    }

    switch_on!(
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_select_wildcard_exclude,
        supports_select_wildcard_rename,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_table_versioning,
        supports_trailing_commas,
        supports_window_function_null_treatment_arg,
    );
}

/// Spaces that have no width, and that the tokenizer does not know for spaces.
pub(super) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

/// Beyond ASCII, all but spaces can be in a name.
fn is_symbol(c: char) -> bool {
    !c.is_ascii() && !c.is_whitespace() && !is_invisible(c)
}

fn is_null_test(token: &Token) -> bool {
    matches!(token, Token::Word(name) if name.value.len() == 6 && word(token).as_deref() == Some("isnull"))
}

/// Whether `lambda` is followed by names and a colon, and so is not a column.
fn starts_lambda(parser: &Parser) -> bool {
    let marks = (1..=4).map(|name| &parser.peek_nth_token_ref(2 * name).token);
    marks.into_iter().find(|mark| **mark != Token::Comma) == Some(&Token::Colon)
}

fn unary(parser: &mut Parser, op: UnaryOperator, precedence: u8) -> Parsed {
    parser.advance_token();
    Ok(Expr::UnaryOp { op, expr: Box::new(parser.parse_subexpr(precedence)?) })
}

fn lambda(names: Vec<Ident>, body: Expr) -> Expr {
    let params = names.into_iter().map(|name| LambdaFunctionParameter { name, data_type: None });
    let params = OneOrManyWithParens::Many(params.collect());
    Expr::Lambda(LambdaFunction { params, body: Box::new(body), syntax: LambdaSyntax::LambdaKeyword })
}

fn names(parser: &mut Parser) -> Result<Vec<Ident>, ParserError> {
    let mut names = vec![parser.parse_identifier()?];
    while parser.consume_token(&Token::Comma) {
        names.push(parser.parse_identifier()?);
    }
    Ok(names)
}

fn keyword_lambda(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    let names = names(parser)?;
    parser.expect_token(&Token::Colon)?;
    Ok(lambda(names, parser.parse_expr()?))
}

fn arrow_lambda(parser: &mut Parser, left: &Expr) -> Parsed {
    let written = match left {
        Expr::Tuple(names) => names.as_slice(),
        Expr::Nested(name) => std::slice::from_ref(name.as_ref()),
        name => std::slice::from_ref(name),
    };
    let names = written.iter().map(|name| if let Expr::Identifier(name) = name { Some(name.clone()) } else { None });
    let Some(names) = names.collect() else { return parser.expected("a lambda's parameters", parser.peek_token()) };
    parser.advance_token();
    Ok(lambda(names, parser.parse_expr()?))
}

/// `[a, b]`, or `[f(x) for x in list if test]` as the calls that it stands for.
fn list_or_comprehension(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    let first = parser.parse_expr()?;
    let list = if parser.parse_keyword(Keyword::FOR) {
        let names = names(parser)?;
        parser.expect_keyword_is(Keyword::IN)?;
        let list = parser.parse_expr()?;
        let each = |list, body| call("list_transform", vec![list, lambda(names.clone(), body)]);
        match parser.parse_keyword(Keyword::IF).then(|| parser.parse_expr()).transpose()? {
            Some(test) if names.len() == 1 => each(call("list_filter", vec![list, lambda(names.clone(), test)]), first),
            // Filtering first would renumber the items, so each gives a list of one value or none.
            Some(test) => {
                let listed = |elem| Expr::Array(Array { elem, named: false });
                call("flatten", vec![each(list, call("if", vec![test, listed(vec![first]), listed(Vec::new())]))])
            }
            None => each(list, first),
        }
    } else {
        let mut elem = vec![first];
        while parser.consume_token(&Token::Comma) && parser.peek_token_ref().token != Token::RBracket {
            elem.push(parser.parse_expr()?);
        }
        Expr::Array(Array { elem, named: false })
    };
    parser.expect_token(&Token::RBracket)?;
    Ok(list)
}

fn call(name: &str, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(arg.into())).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
