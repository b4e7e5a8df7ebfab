//! A text cut into its statements, each of which is read only when its turn comes.

use std::str::Chars;

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::dialect::refusal::position;
use crate::dialect::syntax::{ends_within_token, with_parser};
use crate::{Error, Position, Result};
use incx_storage::format::Dialect;

const START: Position = Position { line: 1, column: 1 };

/// One statement of a longer text.
#[derive(Clone, Copy, Debug)]
pub struct StatementText<'a> {
    pub(crate) sql: &'a str,
    start: Position,
    is_alone: bool,
}

impl StatementText<'_> {
    /// Moves an error's place from the statement to the whole text. Among several statements, one with no place
    /// gets the statement's start.
    pub fn locate(&self, error: Error) -> Error {
        let blanks = &self.sql[..self.sql.len() - self.sql.trim_start().len()];
        let column = 1 + blanks.chars().rev().take_while(|c| *c != '\n').count();
        let first = Position { line: 1 + blanks.matches('\n').count(), column };
        let Some(Position { line, column }) = error.sql_position().or((!self.is_alone).then_some(first)) else {
            return error;
        };
        let column = if line == 1 { self.start.column + column - 1 } else { column };
        let place = Position { line: self.start.line + line - 1, column };
        if error.cte().is_some() { error } else { error.at_sql(Some(place)) }
    }
}

/// Finds the bytes at places in a text, which are asked for in order.
pub(super) struct Offsets<'a> {
    length: usize,
    rest: Chars<'a>,
    at: Position,
}

impl<'a> Offsets<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { length: text.len(), rest: text.chars(), at: START }
    }

    pub fn of(&mut self, place: Position) -> usize {
        while (self.at.line, self.at.column) < (place.line, place.column) {
            match self.rest.next() {
                Some('\n') => self.at = Position { line: self.at.line + 1, column: 1 },
                Some(_) => self.at.column += 1,
                None => break,
            }
        }
        self.length - self.rest.as_str().len()
    }
}

/// Where each statement's text starts, and where its `;` is.
fn bounds(text: &str, dialect: Dialect) -> Result<Vec<(Position, Option<Position>)>> {
    with_parser(text, dialect, |parser| {
        let (mut bounds, mut start, mut is_empty) = (Vec::new(), START, true);
        loop {
            let next = parser.next_token();
            if !matches!(next.token, Token::EOF | Token::SemiColon) {
                is_empty = false;
                continue;
            }
            let end = position(next.span).filter(|_| next.token == Token::SemiColon);
            bounds.extend((!is_empty).then_some((start, end)));
            let Some(end) = end else { return Ok(bounds) };
            (start, is_empty) = (Position { column: end.column + 1, ..end }, true);
        }
    })
}

/// The statements of a text. Those that are empty, or only comments, are left out.
pub(crate) fn split(text: &str, dialect: Dialect) -> Result<Vec<StatementText<'_>>> {
    let mut offsets = Offsets::new(text);
    let statement = |(start, end): (Position, Option<Position>)| {
        let bytes = offsets.of(start)..end.map_or(text.len(), |end| offsets.of(end));
        StatementText { sql: &text[bytes], start, is_alone: false }
    };
    let mut statements: Vec<_> = bounds(text, dialect)?.into_iter().map(statement).collect();
    if let [only] = &mut statements[..] {
        only.is_alone = true;
    }
    Ok(statements)
}

/// Whether the text's last statement has its `;`, or the text has a fault that more of it cannot mend.
pub(crate) fn is_complete(text: &str, dialect: Dialect) -> bool {
    match bounds(text, dialect) {
        Ok(bounds) => bounds.last().is_none_or(|(_, end)| end.is_some()),
        Err(_) => !ends_within_token(text, dialect),
    }
}
