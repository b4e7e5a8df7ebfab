//! What is checked and rewritten in a template's tokens before minijinja parses them.

use std::ops::Range;

use super::syntax::Spanned;
use super::syntax::Token::{BlockEnd, BlockStart, PrintEnd, PrintStart, Symbol, Text, Word};
use crate::{Error, Result};

/// How many tokens an expression may have between commas, and how many `elif`s a template may have.
const MAX_CHAIN: usize = 2_000;

/// Refuses `a ~ b ~ ...` that is so long that its tree could overflow the stack.
pub(super) fn check_chains<'a>(source: &str, tokens: impl Iterator<Item = Spanned<'a>>) -> Result<()> {
    if source.len() <= MAX_CHAIN {
        return Ok(());
    }
    // For each open bracket, the length of the chain that it interrupts.
    let (mut length, mut interrupted, mut branches) = (0, vec![0], 0);
    for (token, _) in tokens {
        match token {
            PrintEnd | BlockEnd => length = 0,
            Symbol(",") => length = interrupted.last().copied().unwrap_or_default(),
            Symbol("(" | "[" | "{") => interrupted.push(length),
            Symbol(")" | "]" | "}") => length = interrupted.pop().unwrap_or_default() + 1,
            Word("elif") => branches += 1,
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
pub(super) fn respell(source: &str, tokens: &[Spanned]) -> (String, Vec<Range<usize>>) {
    let (mut text, mut discarded) = (source.to_owned(), Vec::new());
    let mut put = |at: usize, new: &str| text.replace_range(at..at + new.len(), new);
    for tag in tokens.split_inclusive(|(token, _)| matches!(token, BlockEnd | PrintEnd)) {
        let tag = &tag[tag.iter().take_while(|(token, _)| matches!(token, Text)).count()..];
        if let [(BlockStart, open), (Word("do"), keyword), .., (BlockEnd, close)] = tag {
            put(open.start, "{{");
            put(keyword.start, "  ");
            put(close.end - 2, "}}");
            discarded.push(open.start..close.end);
        }
        if let [.., (Symbol(":"), colon), (BlockEnd, _)] = tag {
            put(colon.start, " ");
        }
        for [(before, _), (token, span)] in tag.array_windows() {
            let is_unary =
                matches!(before, PrintStart | Symbol("(" | "[" | "," | "=" | ":" | "+" | "-" | "*" | "~" | "=="));
            if *token == Symbol("+") && is_unary {
                put(span.start, " ");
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

/// Rewrites a string literal that has escapes, so that minijinja reads them as Python does.
pub(super) fn respell_escapes(literal: &str) -> Option<String> {
    let respell = |part: &str| {
        let mut pieces = part.split(r"\U");
        let first = pieces.next().unwrap_or_default().to_owned();
        let wide = |piece: &str| {
            Some(format!("{}{}", char::from_u32(u32::from_str_radix(piece.get(..8)?, 16).ok()?)?, &piece[8..]))
        };
        let whole = pieces.fold(first, |whole, piece| whole + &wide(piece).unwrap_or_else(|| format!(r"\U{piece}")));
        whole.replace(r"\a", r"\x07").replace(r"\v", r"\x0b").replace(r"\/", r"\\/")
    };
    literal.contains('\\').then(|| literal.split(r"\\").map(respell).collect::<Vec<_>>().join(r"\\"))
}

/// The offsets just outside the `a, b` of `{{ a, b }}`, `{% do a, b %}` or `{% for x in a, b %}`.
fn bare_tuple(tag: &[Spanned]) -> Option<[usize; 2]> {
    let inner = match tag {
        [(PrintStart, _), inner @ .., _] | [_, (Word("do"), _), inner @ .., _] => inner,
        [_, (Word("for"), _), inner @ .., _] => {
            inner.split(|(token, _)| matches!(token, Word("in" | "if" | "recursive"))).nth(1)?
        }
        _ => return None,
    };
    let mut depth = 0;
    let has_comma = inner.iter().any(|(token, _)| {
        depth += i32::from(matches!(token, Symbol("(" | "[" | "{")));
        depth -= i32::from(matches!(token, Symbol(")" | "]" | "}")));
        depth == 0 && matches!(token, Symbol(","))
    });
    let ends = [inner.first()?.1.start - 1, inner.last()?.1.end];
    (has_comma && depth == 0).then_some(ends)
}
