//! DuckDB's many ways to write the size of a sample, such as `10%`, `5 rows (system)` and `reservoir(5 rows)`.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{Near, Tokens, after_brackets, spell};
use crate::Result;
use crate::dialect::refusal::{position, unsupported};

/// The call that comes first in a `from` clause whose rows are sampled. It takes the size, and whether that is a percentage.
pub(in crate::dialect) const USING_SAMPLE: &str = "using sample";

const METHODS: &[&str] = &["system", "bernoulli", "reservoir"];

pub(super) struct Sample {
    size: TokenWithSpan,
    is_percent: bool,
}

impl Sample {
    /// The sample that the tokens start with, and their number.
    pub(super) fn read(tokens: &Tokens) -> Result<Option<(usize, Self)>> {
        let near = |at| Near(tokens, at);
        let open = usize::from(near(0).is(0, METHODS));
        let is_bracketed = *near(open).token(0) == Token::LParen;
        let size = open + usize::from(is_bracketed);
        if !matches!(near(size).token(0), Token::Number(..)) {
            return Ok(None);
        }
        let is_percent = *near(size).token(1) == Token::Mod || near(size).is(1, &["percent"]);
        let mut end = size + 1 + usize::from(is_percent || near(size).is(1, &["rows"]));
        if is_bracketed && *near(end).token(0) != Token::RParen {
            return Ok(None);
        }
        end += usize::from(is_bracketed);
        if *near(end).token(0) == Token::LParen && near(end).is(1, METHODS) {
            end = after_brackets(tokens, end);
        }
        let has_seed = near(end).is(0, &["repeatable"]) || tokens[..end].iter().any(|at| at.token == Token::Comma);
        let refusal = match (has_seed, is_percent && (0..end).any(|at| near(at).is(0, &["reservoir"]))) {
            (true, _) => {
                unsupported("a sample with a seed").with_hint("for the same rows each time, filter on `md5` of a key")
            }
            (_, true) => unsupported("a `reservoir` sample of a percentage").with_hint("give a number of rows"),
            _ => return Ok(Some((end, Self { size: tokens[size].clone(), is_percent }))),
        };
        Err(refusal.at_sql(position(tokens[0].span)))
    }

    /// The sample as the parser reads it after `tablesample`.
    pub(super) fn in_brackets(self) -> Vec<TokenWithSpan> {
        let (span, unit) = (self.size.span, if self.is_percent { "percent )" } else { "rows )" });
        [spell("(", span), vec![self.size], spell(unit, span)].concat()
    }

    pub(super) fn as_arguments(&self) -> Vec<TokenWithSpan> {
        [vec![self.size.clone()], spell(&format!(", {}", self.is_percent), self.size.span)].concat()
    }
}
