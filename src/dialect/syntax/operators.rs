//! The tokens of DuckDB's operators that the parser lacks, or takes for something else.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace, Word};
use itertools::Itertools;

use super::tokens::word;

/// The arrow of a lambda, which is elsewhere the operator that reaches into JSON.
pub(super) const LAMBDA_ARROW: &str = "lambda ->";

/// What a function does with a list and a lambda.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::dialect) enum LambdaUse {
    Transform,
    Filter,
    Reduce,
}

impl LambdaUse {
    /// The use that a function with a lower-case name makes of its lambda, if it takes one.
    pub(in crate::dialect) fn of(function: &str) -> Option<Self> {
        match function.strip_prefix("list_").or(function.strip_prefix("array_")).unwrap_or(function) {
            "transform" | "apply" => Some(Self::Transform),
            "filter" => Some(Self::Filter),
            "reduce" => Some(Self::Reduce),
            _ => None,
        }
    }
}

pub(super) fn respell(tokens: &mut Vec<TokenWithSpan>) {
    let places = tokens.iter().positions(|at| !matches!(at.token, Token::Whitespace(_))).collect_vec();
    // For each open bracket, the number of commas to come before its lambda.
    let mut lambdas: Vec<Option<usize>> = Vec::new();
    let mut missing_wheres = Vec::new();
    for (index, &at) in places.iter().enumerate() {
        let near = |offset| {
            let place = index.checked_add_signed(offset).and_then(|index| places.get(index));
            place.map_or(&Token::EOF, |place| &tokens[*place].token)
        };
        let operator = match (near(0), near(1)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                let name = word(near(-1)).unwrap_or_default();
                if name == "filter" && *near(-2) == Token::RParen && word(near(1)).as_deref() != Some("where") {
                    missing_wheres.push(at + 1);
                }
                let is_first = *near(-2) == Token::Period || name == "columns";
                lambdas.push((LambdaUse::of(&name).is_some() || name == "columns").then_some(usize::from(!is_first)));
                continue;
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                lambdas.pop();
                continue;
            }
            (Token::Comma, _) => {
                lambdas.last_mut().into_iter().for_each(|commas| *commas = commas.and_then(|left| left.checked_sub(1)));
                continue;
            }
            // A method's name is no keyword, even if a function of that name has a syntax of its own.
            (Token::Word(method), Token::LParen) if *near(-1) == Token::Period => {
                tokens[at].token = Token::Word(Word { keyword: Keyword::NoKeyword, ..method.clone() });
                continue;
            }
            (Token::Word(word), _) if word.keyword == Keyword::LAMBDA => {
                lambdas.last_mut().into_iter().for_each(|commas| *commas = None);
                continue;
            }
            (Token::Arrow, _) if lambdas.last_mut().and_then(|commas| commas.take_if(|left| *left == 0)).is_some() => {
                LAMBDA_ARROW
            }
            (Token::Mul, Token::Mul) if places[index + 1] == at + 1 => {
                tokens[at + 1].token = Token::Whitespace(Whitespace::Space);
                "^"
            }
            (Token::Caret, _) => "^",
            (Token::Pipe, _) => "|",
            (Token::Overlap, _) => "&&",
            (Token::CaretAt, _) => "^@",
            (Token::TildeAsterisk, _) => "~*",
            (Token::ExclamationMarkTildeAsterisk, _) => "!~*",
            (not, glob)
                if word(not).as_deref() == Some("not")
                    && word(glob).as_deref() == Some("glob")
                    && matches!(near(2), Token::SingleQuotedString(_)) =>
            {
                tokens[places[index + 1]].token = Token::Whitespace(Whitespace::Space);
                "not glob"
            }
            (glob, Token::SingleQuotedString(_)) if word(glob).as_deref() == Some("glob") => "glob",
            // The parser knows only Snowflake's `asof` join, but keeps this word as a flag on any join.
            (Token::Word(asof), Token::Word(_)) if asof.keyword == Keyword::ASOF => {
                tokens[at].token = Token::make_keyword("GLOBAL");
                continue;
            }
            _ => continue,
        };
        tokens[at].token = Token::CustomBinaryOperator(operator.to_owned());
    }
    for at in missing_wheres.into_iter().rev() {
        tokens.insert(at, TokenWithSpan::new(Token::make_keyword("WHERE"), tokens[at - 1].span));
    }
}
