//! What is checked and rewritten in a template's tokens before minijinja parses them.

use std::ops::Range;

use minijinja::Value;
use minijinja::machinery::{Span, Token, parse_expr, tokenize};

use crate::{Error, Result};

/// How many tokens an expression may have between commas, and how many `elif`s a template may have.
const MAX_CHAIN: usize = 2_000;

/// Refuses `a ~ b ~ ...` that is so long that its tree could overflow the stack.
pub(super) fn check_chains(source: &str) -> Result<()> {
    if source.len() <= MAX_CHAIN {
        return Ok(());
    }
    // For each open bracket, the length of the chain that it interrupts.
    let (mut length, mut interrupted, mut branches) = (0, vec![0], 0);
    for (token, _) in tokenize(source, false, Default::default()).map_while(|token| token.ok()) {
        match token {
            Token::VariableEnd | Token::BlockEnd => length = 0,
            Token::Comma => length = interrupted.last().copied().unwrap_or_default(),
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => interrupted.push(length),
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                length = interrupted.pop().unwrap_or_default() + 1;
            }
            Token::Ident("elif") => branches += 1,
            _ => length += 1,
        }
        if length > MAX_CHAIN {
            let message = format!("a Jinja expression has more than {MAX_CHAIN} names, values and operators");
            return Err(Error::query(message).with_hint("split it with `{% set %}`"));
        }
        if branches > MAX_CHAIN {
            let message = format!("this Jinja has more than {MAX_CHAIN} `elif` branches");
            return Err(Error::query(message).with_hint("look the values up in a dict"));
        }
    }
    Ok(())
}

/// Rewrites what Jinja allows and minijinja does not, moving no byte: `do` with any expression, a colon that ends a
/// tag, a unary plus and a tuple with no brackets. Each `{% do x %}` becomes `{{ x }}`, and their ranges are returned.
pub(super) fn respell(source: &str) -> (String, Vec<Range<usize>>) {
    let tokens: Vec<_> = tokenize(source, false, Default::default()).map_while(|token| token.ok()).collect();
    let (mut text, mut discarded) = (source.to_owned(), Vec::new());
    let mut put = |at: usize, new: &str| text.replace_range(at..at + new.len(), new);
    let start = |span: &Span| span.start_offset as usize;
    for tag in tokens.split_inclusive(|(token, _)| matches!(token, Token::BlockEnd | Token::VariableEnd)) {
        let tag = &tag[tag.iter().take_while(|(token, _)| matches!(token, Token::TemplateData(_))).count()..];
        if let [(Token::BlockStart, open), (Token::Ident("do"), keyword), .., (Token::BlockEnd, close)] = tag {
            put(start(open), "{{");
            put(start(keyword), "  ");
            put(close.end_offset as usize - 2, "}}");
            discarded.push(start(open)..close.end_offset as usize);
        }
        if let [.., (Token::Colon, colon), (Token::BlockEnd, _)] = tag {
            put(start(colon), " ");
        }
        for [(before, _), (token, span)] in tag.array_windows() {
            if matches!(token, Token::Plus) && awaits_operand(before) {
                put(start(span), " ");
            }
        }
        if let Some([open, close]) =
            bare_tuple(tag).filter(|ends| ends.iter().all(|&at| source.as_bytes()[at].is_ascii_whitespace()))
        {
            put(open, "(");
            put(close, ")");
        }
    }
    (text, discarded)
}

/// The value of a string literal with an escape that Python reads differently from minijinja.
pub(super) fn reread_escapes(literal: &str) -> Option<Value> {
    let respell = |part: &str| {
        let mut pieces = part.split(r"\U");
        let first = pieces.next().unwrap_or_default().to_owned();
        let wide = |piece: &str| {
            Some(format!("{}{}", char::from_u32(u32::from_str_radix(piece.get(..8)?, 16).ok()?)?, &piece[8..]))
        };
        let whole = pieces.fold(first, |whole, piece| whole + &wide(piece).unwrap_or_else(|| format!(r"\U{piece}")));
        whole.replace(r"\a", r"\x07").replace(r"\v", r"\x0b").replace(r"\/", r"\\/")
    };
    let respelt = literal.contains('\\').then(|| literal.split(r"\\").map(respell).collect::<Vec<_>>().join(r"\\"))?;
    parse_expr(&respelt).ok()?.as_const()
}

fn awaits_operand(token: &Token) -> bool {
    use Token::*;
    matches!(token, VariableStart | ParenOpen | BracketOpen | Comma | Assign | Colon | Plus | Minus | Mul | Tilde | Eq)
}

/// The offsets just outside the `a, b` of `{{ a, b }}`, `{% do a, b %}` or `{% for x in a, b %}`.
fn bare_tuple(tag: &[(Token, Span)]) -> Option<[usize; 2]> {
    let inner = match tag {
        [(Token::VariableStart, _), inner @ .., _] | [_, (Token::Ident("do"), _), inner @ .., _] => inner,
        [_, (Token::Ident("for"), _), inner @ .., _] => {
            inner.split(|(token, _)| matches!(token, Token::Ident("in" | "if" | "recursive"))).nth(1)?
        }
        _ => return None,
    };
    let mut depth = 0;
    let has_comma = inner.iter().any(|(token, _)| {
        depth += i32::from(matches!(token, Token::ParenOpen | Token::BracketOpen | Token::BraceOpen));
        depth -= i32::from(matches!(token, Token::ParenClose | Token::BracketClose | Token::BraceClose));
        depth == 0 && matches!(token, Token::Comma)
    });
    let ends = [inner.first()?.1.start_offset as usize - 1, inner.last()?.1.end_offset as usize];
    (has_comma && depth == 0).then_some(ends)
}
