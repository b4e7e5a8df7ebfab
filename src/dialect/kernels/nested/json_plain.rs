//! A quick walk over JSON in the plain form that programs write. It proves the text to be JSON, and reports its tokens.
//! The reader judges all other text.

use super::json::plain_length;

/// Is told where each key and value is, in order.
pub(super) trait Visitor {
    fn leaf(&mut self, _start: usize, _end: usize) {}
    fn open(&mut self, _start: usize) {}
    fn close(&mut self, _end: usize) {}
}

impl Visitor for () {}

/// False for text that has an escape in a key or is over 63 levels deep, as well as for what is not standard JSON.
pub(super) fn is_plain(bytes: &[u8], visitor: &mut impl Visitor) -> bool {
    end_of_value(bytes, visitor).is_some_and(|end| token(bytes, end).is_none())
}

/// The next byte that is not space, and where it is.
#[inline(always)]
fn token(bytes: &[u8], mut at: usize) -> Option<(usize, u8)> {
    loop {
        match *bytes.get(at)? {
            b' ' | b'\n' | b'\t' | b'\r' => at += 1,
            byte => return Some((at, byte)),
        }
    }
}

/// Where the value starts that follows the next key.
#[inline(always)]
fn past_key(bytes: &[u8], at: usize, visitor: &mut impl Visitor) -> Option<usize> {
    let (start, _) = token(bytes, at).filter(|(_, byte)| *byte == b'"')?;
    let last = start + 1 + plain_length(&bytes[start + 1..], b'"');
    (*bytes.get(last)? == b'"').then(|| visitor.leaf(start, last + 1))?;
    token(bytes, last + 1).filter(|(_, byte)| *byte == b':').map(|(colon, _)| colon + 1)
}

#[inline(always)]
fn end_of_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    let code = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |code, digit| Some(code * 16 + char::from(*digit).to_digit(16)?))
    };
    loop {
        at += plain_length(&bytes[at..], b'"');
        at += match bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            _ => match code(at)? {
                0xd800..0xdc00 => matches!(code(at + 6)?, 0xdc00..0xe000).then_some(12)?,
                0xdc00..0xe000 => return None,
                _ => 6,
            },
        };
    }
}

#[inline(always)]
fn end_of_number(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |start: usize| {
        let count = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    };
    let whole = start + usize::from(bytes[start] == b'-');
    let end = digits(whole).filter(|end| bytes[whole] != b'0' || *end == whole + 1)?;
    let end = if bytes.get(end) == Some(&b'.') { digits(end + 1)? } else { end };
    match bytes[end..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits(end + 2),
        [b'e' | b'E', ..] => digits(end + 1),
        _ => Some(end),
    }
}

fn end_of_value(bytes: &[u8], visitor: &mut impl Visitor) -> Option<usize> {
    // Under the highest set bit, each open level has a bit that is set for an object.
    let (mut open, mut at) = (1_u64, 0);
    loop {
        let (start, first) = token(bytes, at)?;
        at = match first {
            b'"' => end_of_string(bytes, start + 1)?,
            b'[' | b'{' => match token(bytes, start + 1)? {
                // Each closing bracket is two after its opening one in ASCII.
                (end, next) if next == first + 2 => end + 1,
                _ => {
                    visitor.open(start);
                    open = open.checked_mul(2)? | u64::from(first == b'{');
                    at = if first == b'{' { past_key(bytes, start + 1, visitor)? } else { start + 1 };
                    continue;
                }
            },
            b'-' | b'0'..=b'9' => end_of_number(bytes, start)?,
            _ => {
                start + ["true", "false", "null"].iter().find(|word| bytes[start..].starts_with(word.as_bytes()))?.len()
            }
        };
        visitor.leaf(start, at);
        loop {
            if open == 1 {
                return Some(at);
            }
            match (token(bytes, at)?, open & 1 == 1) {
                ((comma, b','), true) => break at = past_key(bytes, comma + 1, visitor)?,
                ((comma, b','), false) => break at = comma + 1,
                ((end, b'}'), true) | ((end, b']'), false) => (open, at) = (open >> 1, end + 1),
                _ => return None,
            }
            visitor.close(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn agrees_with_serde(parts: &[&str], most: usize, around: &str) {
        for run in (1..=most).flat_map(|count| vec![parts; count].into_iter().multi_cartesian_product()) {
            let text = format!("{around}{}{around}", run.into_iter().join(""));
            let is_json = serde_json::from_str::<serde_json::Value>(&text).is_ok();
            assert_eq!(is_plain(text.as_bytes(), &mut ()), is_json, "{text}");
        }
    }

    #[test]
    fn agrees_with_serde_on_every_short_run_of_tokens() {
        agrees_with_serde(&["{", "}", "[", "]", ",", ":", "\"a\"", "\"", "0", "12", "-", ".", "null", " "], 5, "");
        agrees_with_serde(&["0", "1", "-", "+", ".", "e", "E"], 4, "");
        agrees_with_serde(&["\\", "\"", "n", "x", "u", "00e9", "\\ud83d", "\\ude00", "\n", "é"], 4, "\"");
    }
}
