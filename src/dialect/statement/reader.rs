//! The parser's tokens, read as words, names and lists.

use std::fmt::Display;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Spanned, Visit, Visitor};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::script::Offsets;
use super::{Name, Object, Statement};
use crate::dialect::limits::{MAX_CHAIN, too_deep};
use crate::dialect::refusal::{locate, position, unsupported};
use crate::dialect::syntax::{TableRef, expect_end, nesting, set_operations, syntax_error, word};
use crate::{Error, Position, Result};
use incx_storage::format::Dialect;

pub(super) struct Reader<'r, 'p> {
    pub parser: &'r mut Parser<'p>,
    pub sql: &'r str,
    pub dialect: Dialect,
    pub notices: Vec<String>,
    /// The constraints that have been read, until a `create table` takes them.
    pub constraints: Vec<incx_storage::format::Constraint>,
}

/// Bounds a part's depth at once, since it is copied before the query that it goes into is checked.
struct Depth(usize);

impl Depth {
    fn descend(&mut self, levels: usize) -> ControlFlow<()> {
        self.0 += levels;
        if self.0 > MAX_CHAIN { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.descend(1)
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.descend(set_operations(query))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.0 -= set_operations(query);
        ControlFlow::Continue(())
    }
}

impl<'p> Reader<'_, 'p> {
    /// Lets the parser read the next part.
    pub fn parse<T: Visit>(&mut self, part: impl FnOnce(&mut Parser<'p>) -> Result<T, ParserError>) -> Result<T> {
        let place = self.position();
        let part = part(self.parser).map_err(|error| syntax_error(error, self.sql))?;
        match part.visit(&mut Depth(0)) {
            ControlFlow::Continue(()) => Ok(part),
            ControlFlow::Break(()) => Err(too_deep(MAX_CHAIN, "operators in a chain").at_sql(place)),
        }
    }

    /// A token further on in lower case, or nothing if it is not an unquoted word.
    pub fn word_at(&self, ahead: usize) -> String {
        word(&self.parser.peek_nth_token_ref(ahead).token).unwrap_or_default()
    }

    pub fn word(&self) -> String {
        self.word_at(0)
    }

    /// Whether these words come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead) == word)
    }

    pub fn sees_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.sees(words))
    }

    pub fn sees_token(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    /// Takes these words, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.expected(&format!("`{words}`"))) }
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        self.parse(|parser| parser.expect_token(token)).map(drop)
    }

    pub fn expected(&self, what: &str) -> Error {
        let next = self.parser.peek_token_ref();
        let message = format!("Expected: {what}, found: {}{}", next.token, next.span.start);
        syntax_error(ParserError::ParserError(message), self.sql)
    }

    pub fn position(&self) -> Option<Position> {
        position(self.parser.peek_token_ref().span)
    }

    /// Refuses what comes next.
    pub fn refuse(&self, what: impl Display) -> Error {
        unsupported(what).at_sql(self.position())
    }

    pub fn is_at_end(&self) -> bool {
        self.sees_token(&Token::EOF)
    }

    /// Fails unless the statement ends here.
    pub fn finish(&self) -> Result<()> {
        match ["returning", "on conflict"].into_iter().find(|clause| self.sees(clause)) {
            Some(clause) => Err(self.refuse(format!("`{clause}`"))),
            None => expect_end(self.parser),
        }
    }

    fn skip_rest(&mut self) {
        while self.parser.next_token().token != Token::EOF {}
    }

    /// Passes over the rest of a statement. The notice has only `what`, since the text may hold a secret.
    pub fn skip(&mut self, what: impl Display) -> Statement {
        self.skip_rest();
        self.note_skipped(what);
        Statement::Skipped
    }

    pub fn note_skipped(&mut self, what: impl Display) {
        self.notices.push(format!("skipped `{what}`, which has no meaning in a lake"));
    }

    /// Passes over one value, or all that is within a pair of brackets.
    pub fn skip_value(&mut self) {
        let mut depth = 0;
        loop {
            let token = self.parser.next_token().token;
            depth += nesting(&token);
            if depth <= 0 || token == Token::EOF {
                return;
            }
        }
    }

    pub fn offset(&self) -> usize {
        self.position().map_or(self.sql.len(), |at| Offsets::new(self.sql).of(at))
    }

    /// Takes all that follows the last word. Blanks stand for what came before, so that errors keep their places.
    pub fn rest(&mut self) -> String {
        let end = self.parser.get_current_token().span.end;
        let end = Position { line: end.line as usize, column: end.column as usize };
        let (before, rest) = self.sql.split_at(Offsets::new(self.sql).of(end));
        self.skip_rest();
        before.chars().map(|c| if c == '\n' { c } else { ' ' }).chain(rest.chars()).collect()
    }

    pub fn expr(&mut self) -> Result<Expr> {
        self.parse(Parser::parse_expr)
    }

    /// An expression as it was written, for storing.
    pub fn expr_text(&mut self) -> Result<String> {
        let start = self.offset();
        self.expr()?;
        Ok(self.sql.get(start..self.offset()).unwrap_or_default().trim().to_owned())
    }

    /// A column's default as it was written. It ends before a `not null`, which the parser could take for an operator.
    pub fn default_text(&mut self) -> Result<String> {
        let start = self.offset();
        self.skip_value();
        let ends = ["not null", "comment", "primary key", "unique", "check", "constraint", "references", "collate"];
        while !self.sees_element_end() && !self.sees_any(&ends) {
            self.skip_value();
        }
        let text = self.sql.get(start..self.offset()).unwrap_or_default().trim();
        super::compose::expr(text, self.dialect)?;
        Ok(text.to_owned())
    }

    pub fn ident(&mut self) -> Result<Ident> {
        self.parse(Parser::parse_identifier)
    }

    /// A column's name. Whatever qualifies it is left out.
    pub fn column(&mut self) -> Result<Name> {
        let mut ident = self.ident()?;
        while self.eat_token(&Token::Period) {
            ident = self.ident()?;
        }
        Ok(Name { position: position(ident.span), parts: vec![ident.value] })
    }

    pub fn name(&mut self) -> Result<Name> {
        let written = self.parse(|parser| parser.parse_object_name(false))?;
        match TableRef::of(&written, None) {
            Ok(Some(TableRef::Named(parts))) => Ok(Name { parts, position: position(written.span()) }),
            _ => Err(locate(Error::query(format!("{written} is not a name in the lake")), &written)
                .with_hint("write `table`, `schema.table` or `database.schema.table`")),
        }
    }

    pub fn object(&mut self) -> Option<Object> {
        [Object::Table, Object::View, Object::Schema, Object::Database]
            .into_iter()
            .find(|object| self.eat(object.word()))
    }

    /// Items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) && !(self.dialect == Dialect::DuckDb && self.sees_token(&Token::RParen)) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// Whether a query starts here, in brackets or not.
    pub fn sees_query(&self) -> bool {
        let brackets = (0..).take_while(|&ahead| self.parser.peek_nth_token_ref(ahead).token == Token::LParen).count();
        matches!(self.word_at(brackets).as_str(), "select" | "with" | "from" | "values")
    }

    /// Whether brackets come next that hold a list, and not a query.
    pub fn sees_list(&self) -> bool {
        self.sees_token(&Token::LParen) && !self.sees_query()
    }
}
