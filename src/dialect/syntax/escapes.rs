//! Snowflake's escapes in quoted text. The tokenizer lacks those by number, and has some that Snowflake does not.

use std::str::Chars;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::refusal::position;
use crate::{Error, Result};

/// Gives each string and quoted name, which the tokenizer left as written, the text that it stands for.
pub(super) fn read(tokens: &mut [TokenWithSpan]) -> Result<()> {
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => {
                *text = unescaped(text).ok_or_else(|| {
                    Error::query("syntax error: `\\x` takes two hex digits, and `\\u` the four of a character")
                        .with_hint("write `\\\\` for a backslash")
                        .at_sql(position(*span))
                })?;
            }
            Token::Word(word) if word.quote_style == Some('"') => word.value = word.value.replace("\"\"", "\""),
            _ => {}
        }
    }
    Ok(())
}

fn unescaped(written: &str) -> Option<String> {
    // In UTF-16, since a character past U+FFFF is written as two escapes.
    let (mut units, mut rest) = (Vec::new(), written.chars());
    while let Some(first) = rest.next() {
        let octal = if first == '\\' { number(&mut rest, 3, 8) } else { None };
        let character = match (first, octal) {
            (_, Some(code)) => char::from_u32(code.into())?,
            ('\'', _) => rest.next()?,
            ('\\', _) => match rest.next()? {
                kind @ ('x' | 'u') => {
                    units.push(number(&mut rest, if kind == 'x' { 2 } else { 4 }, 16)?);
                    continue;
                }
                '0' => '\0',
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            (other, _) => other,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

/// Takes a number of exactly so many digits, if one comes next.
fn number(rest: &mut Chars, digits: usize, radix: u32) -> Option<u16> {
    let (written, after) = rest.as_str().split_at_checked(digits)?;
    let code = u16::from_str_radix(written, radix).ok().filter(|_| !written.starts_with('+'))?;
    *rest = after.chars();
    Some(code)
}
