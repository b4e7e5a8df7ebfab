//! Text to a syntax tree of bounded depth.

pub(super) mod clauses;
mod duckdb;
mod early_errors;
mod escapes;
pub(super) mod macros;
mod operators;
pub(super) mod pivot;
pub(super) mod sample;
mod substitution;
mod tables;
mod tokens;
pub(super) mod type_names;
mod walk;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{DescribeAlias, Query, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect as Grammar, SnowflakeDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError, Whitespace};
use itertools::Itertools;

use super::limits::{MAX_BRACKETS, MAX_CHAIN, MAX_DEPTH, too_deep, with_stack};
use super::refusal::{position, unsupported};
use super::types;
use crate::{Error, Position, Result};
use incx_storage::format::Dialect;

pub(crate) use macros::{Macro, Macros};
pub(super) use operators::LambdaUse;
pub(crate) use tables::TableRef;
pub(super) use tokens::{nesting, word};
pub(super) use walk::{
    RECURRING, may_recurse, reads_of, reads_recurring, recurring, set_operations, visit_outside_subqueries,
};

/// One query, with its dialect.
#[derive(Clone, Debug)]
pub(crate) struct Parsed {
    pub(super) query: Box<Query>,
    pub(super) dialect: Dialect,
    pub(super) explain: Option<Explain>,
    tables: Vec<(TableRef, Option<Position>)>,
}

/// What `explain` shows in place of the query's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Explain {
    Plan,
    Analyze,
}

impl Parsed {
    /// A query as [`with_parser`] gave it, or put together from such parts.
    pub(super) fn of(mut query: Box<Query>, dialect: Dialect) -> Result<Self> {
        let tables = walk::finish(&mut query, dialect)?;
        Ok(Self { query, dialect, explain: None, tables })
    }

    /// Every table that the query reads, once, with the place where it is first named.
    pub(crate) fn tables(&self) -> Vec<(TableRef, Option<Position>)> {
        self.tables.clone()
    }
}

/// Parses exactly one query, or `explain [analyze]` of one.
pub(crate) fn parse(sql: &str, dialect: Dialect) -> Result<Parsed> {
    with_parser(sql, dialect, |parser| {
        let first = parser.peek_token();
        if first.token == Token::EOF {
            return Err(Error::query("there is no SQL to run").with_hint("write a `select`"));
        }
        let statement = parser.parse_statement().map_err(|error| syntax_error(error, sql))?;
        let mut ended = false;
        while parser.consume_token(&Token::SemiColon) {
            ended = true;
        }
        let next = parser.peek_token();
        if ended && next.token != Token::EOF {
            return Err(Error::query("there is more than one statement").at_sql(position(next.span)));
        }
        expect_end(parser)?;
        let (statement, explain) = match statement {
            Statement::Explain { describe_alias: DescribeAlias::Explain, analyze, statement, .. } => {
                (*statement, Some(if analyze { Explain::Analyze } else { Explain::Plan }))
            }
            other => (other, None),
        };
        let Statement::Query(query) = statement else {
            let text = statement.to_string().to_lowercase();
            let name = text.split(' ').next().unwrap_or_default();
            return Err(unsupported(format!("`{name}` statements"))
                .with_hint("write a `select`")
                .at_sql(position(first.span)));
        };
        Ok(Parsed { explain, ..Parsed::of(query, dialect)? })
    })
}

/// The type that stores the values of the one that a dialect calls `name`.
pub(crate) fn parse_type(name: &str, dialect: Dialect) -> Result<DataType> {
    Ok(super::declared::stored(&parse_cast(name, dialect)?.0))
}

/// The type that a dialect calls `name`, and what a cast to that name must also check.
pub(super) fn parse_cast(name: &str, dialect: Dialect) -> Result<(DataType, Option<types::Narrowing>)> {
    with_parser(name, dialect, |parser| {
        let written = parser.parse_data_type().map_err(|error| syntax_error(error, name))?;
        expect_end(parser)?;
        let resolved = types::resolve(&written, dialect)?;
        let narrowing = types::narrowing(&written, &resolved, dialect);
        Ok((resolved, narrowing))
    })
    .map_err(|error| error.at_sql(None))
}

/// The one to three parts of a table's name, unquoted.
pub(crate) fn parse_name(name: &str, dialect: Dialect) -> Result<Vec<String>> {
    let table = with_parser(name, dialect, |parser| {
        let written = parser.parse_object_name(false).map_err(|error| syntax_error(error, name))?;
        expect_end(parser)?;
        TableRef::of(&written, None)
    });
    match table {
        Ok(Some(TableRef::Named(parts))) => Ok(parts),
        _ => Err(Error::project(format!("`{name}` is not a table's name"))
            .with_hint("write `table`, `schema.table` or `database.schema.table`, with double quotes as in SQL")),
    }
}

fn grammar(dialect: Dialect) -> &'static dyn Grammar {
    match dialect {
        Dialect::Snowflake => &SnowflakeDialect,
        Dialect::DuckDb => &duckdb::DuckDbGrammar,
    }
}

/// A text's tokens without spaces, comments and semicolons, and in lower case unless they are quoted.
pub(crate) fn words(sql: &str, dialect: Dialect) -> Option<Vec<String>> {
    let tokens = Tokenizer::new(grammar(dialect), sql).with_unescape(false).tokenize().ok()?;
    let words = tokens.into_iter().filter_map(|token| match token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        other => Some(other.to_string()),
    });
    Some(words.collect())
}

fn tokenize(sql: &str, dialect: Dialect) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    Tokenizer::new(grammar(dialect), sql).with_unescape(dialect == Dialect::DuckDb).tokenize_with_location()
}

/// Whether the text ends inside a string, a quoted name or a comment. sqlparser tells that only in its error's words.
pub(super) fn ends_within_token(sql: &str, dialect: Dialect) -> bool {
    tokenize(sql, dialect).is_err_and(|error| ["Unterminated", "EOF"].iter().any(|open| error.message.contains(open)))
}

/// Runs `work` on a parser of `sql`, whose nesting is bounded. Its queries must go through [`Parsed::of`].
pub(super) fn with_parser<T>(sql: &str, dialect: Dialect, work: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let grammar = grammar(dialect);
    let mut tokens = tokenize(sql, dialect).map_err(|error| syntax_error(error.into(), sql))?;
    if dialect == Dialect::DuckDb {
        spell_out(&mut tokens)?;
        operators::respell(&mut tokens);
    } else {
        escapes::read(&mut tokens)?;
    }
    drop_hints(&mut tokens);
    move_null_treatments(&mut tokens);
    prepare(&mut tokens)?;
    with_stack(tokens.len(), || {
        early_errors::check(&tokens, grammar).map_err(|error| syntax_error(error, sql))?;
        work(&mut Parser::new(grammar).with_recursion_limit(MAX_CHAIN).with_tokens_with_locations(tokens))
    })
}

/// Writes what only DuckDB's grammar has in forms that the parser reads.
fn spell_out(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    tokens.retain(|at| !matches!(at.token, Token::Char(c) if duckdb::is_invisible(c)));
    let is_mark = |token: &&TokenWithSpan| !matches!(token.token, Token::Whitespace(_));
    let mut rewritten = tokens.iter().filter(is_mark).cloned().collect_vec();
    pivot::spell_out(&mut rewritten);
    type_names::rewrite(&mut rewritten);
    clauses::rewrite(&mut rewritten)?;
    // The parser looks at spaces in a few places, so they are kept if nothing changed.
    if !rewritten.iter().eq(tokens.iter().filter(is_mark)) {
        *tokens = rewritten;
    }
    Ok(())
}

/// Blanks words that change no answer, and that the parser lacks: a CTE's `[not] materialized`, and the `from first`
/// of `nth_value`.
fn drop_hints(tokens: &mut [TokenWithSpan]) {
    let places = tokens.iter().positions(|at| !matches!(at.token, Token::Whitespace(_))).collect_vec();
    for near in places.windows(4) {
        let keywords = [0, 1, 2, 3].map(|at| match &tokens[near[at]].token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        });
        let opens = |at: usize| tokens[near[at]].token == Token::LParen;
        let hint = match keywords {
            [Keyword::AS, Keyword::MATERIALIZED, ..] if opens(2) => &near[1..2],
            [Keyword::AS, Keyword::NOT, Keyword::MATERIALIZED, _] if opens(3) => &near[1..3],
            [_, Keyword::FROM, Keyword::FIRST, Keyword::OVER | Keyword::IGNORE | Keyword::RESPECT] => &near[1..3],
            _ => continue,
        };
        hint.iter().for_each(|&at| tokens[at].token = Token::Whitespace(Whitespace::Space));
    }
}

/// Writes `lag(f(x) ignore nulls) over` as `lag(f(x)) ignore nulls over`. The parser would give the words to `f`.
fn move_null_treatments(tokens: &mut [TokenWithSpan]) {
    let places = tokens.iter().positions(|at| !matches!(at.token, Token::Whitespace(_))).collect_vec();
    for (inner, treatment, nulls, outer, over) in places.into_iter().tuple_windows() {
        let is = |at: usize, words: &[&str]| tokens::is(&tokens[at], words);
        let closes = |at: usize| tokens[at].token == Token::RParen;
        let has_words = || is(treatment, &["ignore", "respect"]) && is(nulls, &["nulls"]) && is(over, &["over"]);
        if closes(inner) && closes(outer) && has_words() {
            tokens[treatment..=outer].rotate_right(1);
        }
    }
}

/// Bounds the nesting of brackets and of `case`, and gives `||` its precedence.
fn prepare(tokens: &mut [TokenWithSpan]) -> Result<()> {
    let mut depth = 0_usize;
    let mut cases = 0_usize;
    let mut closed = 0;
    let mut tokens = tokens.iter_mut().filter(|at| !matches!(at.token, Token::Whitespace(_))).peekable();
    while let Some(TokenWithSpan { token, span }) = tokens.next() {
        let is_call = tokens.peek().is_some_and(|next| next.token == Token::LParen);
        let next =
            tokens.peek().and_then(|next| if let Token::Word(word) = &next.token { Some(word.keyword) } else { None });
        // `int[][][]` nests as deeply as `[[[1]]]`.
        closed = match token {
            Token::RBracket => closed + 1,
            Token::LBracket | Token::Number(..) => closed,
            _ => 0,
        };
        depth = depth.saturating_add_signed(nesting(token));
        match token {
            Token::Word(word) if word.keyword == Keyword::CASE => cases += 1,
            Token::Word(word) if word.keyword == Keyword::END => cases = cases.saturating_sub(1),
            // Both are common aliases, which the parser would take for the start of a table's version.
            Token::Word(word) if matches!(word.keyword, Keyword::BEFORE | Keyword::CHANGES) && !is_call => {
                word.keyword = Keyword::NoKeyword;
            }
            Token::Word(word) if word.keyword == Keyword::NCHAR && next == Some(Keyword::VARYING) => {
                word.keyword = Keyword::CHAR;
            }
            // The local time zone is UTC.
            Token::Word(word) if word.keyword == Keyword::LOCAL && next == Some(Keyword::TIME) => {
                *token = Token::Whitespace(Whitespace::Space);
            }
            Token::Pipe => return Err(unsupported("the operator `|`").at_sql(position(*span))),
            // The parser binds `||` as tightly as `*`, and `|` where `||` belongs. `walk` turns it back.
            Token::StringConcat => *token = Token::Pipe,
            _ => {}
        }
        if cases > MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH, "levels in an expression").at_sql(position(*span)));
        }
        if depth.max(closed) > MAX_BRACKETS {
            return Err(too_deep(MAX_BRACKETS, "levels of brackets").at_sql(position(*span)));
        }
    }
    Ok(())
}

pub(super) fn expect_end(parser: &Parser) -> Result<()> {
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(()),
        TokenWithSpan { token, span } => {
            Err(Error::query(format!("syntax error: did not expect `{token}` here")).at_sql(position(span)))
        }
    }
}

/// The parser's message ends in its place, unless that is the end of the text.
pub(super) fn syntax_error(error: ParserError, sql: &str) -> Error {
    let (ParserError::TokenizerError(message) | ParserError::ParserError(message)) = error else {
        return too_deep(MAX_DEPTH, "levels in an expression");
    };
    let placed = message.rsplit_once(" at Line: ").and_then(|(cause, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((cause, Position { line: line.parse().ok()?, column: column.parse().ok()? }))
    });
    let (cause, place) = placed.unwrap_or_else(|| {
        let lines = sql.trim_end().lines();
        let column = lines.clone().last().map_or(0, |line| line.chars().count()).max(1);
        (&message, Position { line: lines.count().max(1), column })
    });
    let cause =
        cause.replace("Expected:", "expected").replace("found: EOF", "found the end").replace("found:", "found");
    Error::query(format!("syntax error: {cause}")).at_sql(Some(place))
}
