//! Reading and writing runs of tokens that have no spaces among them, for the rewrites that come before the parser.

use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

pub(super) type Tokens = [TokenWithSpan];

/// Whether a token is one of the words, without quotes.
pub(super) fn is(token: &TokenWithSpan, words: &[&str]) -> bool {
    matches!(&token.token, Token::Word(word)
        if word.quote_style.is_none() && words.iter().any(|wanted| word.value.eq_ignore_ascii_case(wanted)))
}

/// A word without quotes, in lower case.
pub(in crate::dialect) fn word(token: &Token) -> Option<String> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        _ => None,
    }
}

/// What a token adds to the number of open brackets.
pub(in crate::dialect) fn nesting(token: &Token) -> isize {
    match token {
        Token::LParen | Token::LBracket | Token::LBrace => 1,
        Token::RParen | Token::RBracket | Token::RBrace => -1,
        _ => 0,
    }
}

/// The tokens around a place.
#[derive(Clone, Copy)]
pub(super) struct Near<'t>(pub &'t Tokens, pub usize);

impl<'t> Near<'t> {
    fn get(self, offset: isize) -> Option<&'t TokenWithSpan> {
        self.0.get(self.1.checked_add_signed(offset)?)
    }

    pub(super) fn token(self, offset: isize) -> &'t Token {
        self.get(offset).map_or(&Token::EOF, |near| &near.token)
    }

    pub(super) fn is(self, offset: isize, words: &[&str]) -> bool {
        self.get(offset).is_some_and(|near| is(near, words))
    }
}

/// The first wanted place from `start` that is outside brackets, or else that of the bracket or the end that closes them.
pub(super) fn outermost_from(tokens: &Tokens, start: usize, wanted: impl Fn(Near) -> bool) -> usize {
    let mut depth = 0;
    let ends = |&at: &usize| {
        depth += nesting(&tokens[at].token);
        depth < 0 || depth == 0 && wanted(Near(tokens, at))
    };
    (start..tokens.len()).find(ends).unwrap_or(tokens.len())
}

pub(super) fn outermost(tokens: &Tokens, wanted: impl Fn(&TokenWithSpan) -> bool) -> usize {
    outermost_from(tokens, 0, |near| wanted(&near.0[near.1]))
}

/// The place after the bracket that closes the one at `open`.
pub(super) fn after_brackets(tokens: &Tokens, open: usize) -> usize {
    tokens.len().min(outermost_from(tokens, open + 1, |_| false) + 1)
}

/// The runs of tokens between the commas that are outside brackets.
pub(super) fn items(mut tokens: &Tokens) -> impl Iterator<Item = &Tokens> {
    std::iter::from_fn(move || {
        let (item, rest) = tokens.split_at(outermost(tokens, |token| token.token == Token::Comma));
        tokens = rest.get(1..).unwrap_or_default();
        (!item.is_empty()).then_some(item)
    })
}

/// The tokens of words and marks that have spaces between them.
pub(super) fn spell(text: &str, span: Span) -> Vec<TokenWithSpan> {
    let token = |word| match word {
        "(" => Token::LParen,
        ")" => Token::RParen,
        "," => Token::Comma,
        "*" => Token::Mul,
        ":" => Token::Colon,
        word => Token::make_keyword(word),
    };
    text.split(' ').map(|word| TokenWithSpan::new(token(word), span)).collect()
}

/// A name that no user can write without quotes, by which the binder knows what a rewrite stands for.
pub(super) fn marker(name: &str, span: Span) -> TokenWithSpan {
    TokenWithSpan::new(Token::make_word(name, None), span)
}

pub(super) fn call(name: &str, args: &Tokens, span: Span) -> Vec<TokenWithSpan> {
    [&[marker(name, span)][..], &spell("(", span), args, &spell(")", span)].concat()
}
