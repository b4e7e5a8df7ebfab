//! Finds a syntax error deep within calls such as `cast(cast(...))` before the parser does.
//!
//! When a keyword's own syntax fails, the parser reads the brackets again as a function's, which doubles the time for
//! each level. So deep calls are first parsed alone, innermost first.

use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::limits::MAX_CHAIN;

/// Calls that nest no deeper than this are left to the parser.
const SHALLOW: usize = 6;
const READ_TWICE: &[Keyword] =
    &[ARRAY, CAST, CEIL, CONVERT, EXTRACT, FLOOR, NOT, OVERLAY, POSITION, SUBSTR, SUBSTRING, TRIM, TRY_CAST];

pub(super) fn check(tokens: &[TokenWithSpan], grammar: &dyn Grammar) -> Result<(), ParserError> {
    // For each open bracket, the place of the keyword before it.
    let mut open: Vec<Option<usize>> = Vec::new();
    let close = |open: &mut Vec<Option<usize>>, end: usize| match open.pop().flatten() {
        Some(start) if open.iter().flatten().count() >= SHALLOW => {
            let parser = Parser::new(grammar).with_recursion_limit(MAX_CHAIN);
            parser.with_tokens_with_locations(tokens[start..end].to_vec()).parse_expr().map(drop)
        }
        _ => Ok(()),
    };
    let mut keyword = None;
    for (at, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        match token {
            Token::Whitespace(_) => continue,
            Token::LParen => open.push(keyword),
            Token::RParen => close(&mut open, at + 1)?,
            _ => {}
        }
        keyword = match token {
            // The brackets are only the start of a `case`.
            Token::Word(word) if word.keyword == CASE => Some(at + 1),
            Token::Word(word) if READ_TWICE.contains(&word.keyword) => Some(at),
            _ => None,
        };
    }
    (0..open.len()).try_for_each(|_| close(&mut open, tokens.len()))
}
