//! Checks text as JSON, and writes it in a dialect's own spelling.
//!
//! Both dialects allow a last comma, `NaN` and `Infinity`. Snowflake also allows single quotes, bare keys and gaps in
//! arrays. It sorts keys, refuses a repeated one, and keeps a number exact unless it has an exponent.

use std::borrow::Cow;

use itertools::Itertools;

use super::json::{Json, Shape, UNDEFINED, object, quote, string_length, unescape, word_length};
use super::json_plain::is_plain;
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

/// The deepest that arrays and objects may nest.
const MAX_DEPTH: usize = 500;

/// Why text is not JSON.
#[derive(Debug)]
pub(in crate::dialect) enum Fault {
    /// The cause, and the byte at which it was found.
    Malformed(Cow<'static, str>, usize),
    TooDeep,
}

impl Fault {
    /// The error for `text`, in which this fault was found.
    pub(in crate::dialect) fn error(&self, text: &str) -> Error {
        let shown: String = text.chars().take(60).collect();
        match self {
            Self::Malformed(cause, at) => Error::data(format!("malformed JSON: {cause} at byte {at} of '{shown}'")),
            Self::TooDeep => too_deep(),
        }
    }
}

fn too_deep() -> Error {
    Error::data(format!("JSON is nested too deeply: the limit is {MAX_DEPTH} levels"))
        .with_hint("keep such a value as text")
}

/// The depth of an array's or an object's children, for a walk over JSON that another program may have written.
pub(in crate::dialect) fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(too_deep()) }
}

/// Whether DuckDB takes the text for JSON.
pub(in crate::dialect) fn check(text: &str) -> Result<(), Fault> {
    if is_plain(text.as_bytes(), &mut ()) {
        return Ok(());
    }
    Reader { text, at: 0, dialect: DuckDb, out: None }.whole().map(drop)
}

/// The text without spaces, and with its strings and numbers as the dialect writes them.
pub(in crate::dialect) fn normalize(text: &str, dialect: Dialect) -> Result<String, Fault> {
    Reader { text, at: 0, dialect, out: Some(String::with_capacity(text.len())) }.whole()
}

/// A part of some JSON as the dialect gives it out. A variant's parts are in its spelling already.
#[inline]
pub(in crate::dialect) fn spelt(json: Json<'_>, dialect: Dialect) -> Cow<'_, str> {
    // Only space, escapes, fractions, exponents and -0 can be spelt otherwise.
    let is_settled = |byte: u8| byte > b' ' && !matches!(byte, b'\\' | b'.' | b'e' | b'E' | b'-');
    if dialect == Snowflake || json.0.bytes().all(is_settled) || (json.shape() == Shape::Text && !json.0.contains('\\'))
    {
        return Cow::Borrowed(json.0);
    }
    normalize(json.0, dialect).map_or(Cow::Borrowed(json.0), Cow::Owned)
}

/// A double as the dialect writes it in JSON.
pub(super) fn double(value: f64, dialect: Dialect) -> String {
    match dialect {
        _ if !value.is_finite() => value.to_string().replace("inf", "Infinity"),
        DuckDb if value != 0.0 && !(1e-6..1e21).contains(&value.abs()) => format!("{value:e}"),
        DuckDb if value.fract() == 0.0 => format!("{value}.0"),
        DuckDb => value.to_string(),
        Snowflake => {
            // Snowflake writes 16 digits, but it does not have to read the number back from them.
            let short = Some(format!("{value:.15e}")).filter(|text| text.parse() == Ok(value));
            let text = short.unwrap_or_else(|| format!("{value:.16e}"));
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
    }
}

/// Snowflake's object of these members: sorted by key, and with no key twice.
pub(in crate::dialect) fn sorted_object<'a>(members: impl Iterator<Item = (Json<'a>, Json<'a>)>) -> Result<String> {
    let members = members.sorted_by_cached_key(|(key, _)| key.text()).collect_vec();
    match members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Error::data(format!("duplicate key {}", pair[0].0.0))),
        None => Ok(object(members)),
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    dialect: Dialect,
    /// The text written so far. `None` if the input is only checked.
    out: Option<String>,
}

type Step = Result<(), Fault>;

impl Reader<'_> {
    fn whole(mut self) -> Result<String, Fault> {
        self.value(0)?;
        match self.peek() {
            Some(_) => Err(self.fault("more text after the value")),
            None => Ok(self.out.unwrap_or_default()),
        }
    }

    fn fault(&self, cause: impl Into<Cow<'static, str>>) -> Fault {
        Fault::Malformed(cause.into(), self.at)
    }

    fn push(&mut self, text: &str) {
        if let Some(out) = &mut self.out {
            out.push_str(text);
        }
    }

    fn peek(&mut self) -> Option<u8> {
        let rest = self.text.as_bytes()[self.at..].trim_ascii_start();
        self.at = self.text.len() - rest.len();
        rest.first().copied()
    }

    fn skip(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn value(&mut self, depth: usize) -> Step {
        match self.peek() {
            Some(b'[' | b'{') if depth == MAX_DEPTH => Err(Fault::TooDeep),
            Some(b'[') => self.array_or_object(b']', depth),
            Some(b'{') => {
                let start = self.out.as_ref().map_or(0, String::len);
                self.array_or_object(b'}', depth)?;
                self.sort_keys(start)
            }
            Some(b'"') => self.string(),
            Some(b'\'') if self.dialect == Snowflake => self.string(),
            Some(_) => self.word(),
            None => Err(self.fault("the text ends early")),
        }
    }

    fn array_or_object(&mut self, close: u8, depth: usize) -> Step {
        let is_object = close == b'}';
        self.at += 1;
        self.push(if is_object { "{" } else { "[" });
        let mut separator = "";
        while !self.skip(close) {
            self.push(std::mem::replace(&mut separator, ","));
            if is_object {
                self.key()?;
            }
            match self.peek() {
                Some(b',') if !is_object && self.dialect == Snowflake => self.push(UNDEFINED),
                _ => self.value(depth + 1)?,
            }
            if !self.skip(b',') && self.peek() != Some(close) {
                return Err(self.fault("a missing comma or bracket"));
            }
            if !is_object
                && self.dialect == Snowflake
                && self.text[..self.at].ends_with(',')
                && self.peek() == Some(close)
            {
                self.push(",undefined");
            }
        }
        self.push(if is_object { "}" } else { "]" });
        Ok(())
    }

    fn key(&mut self) -> Step {
        match (self.peek(), self.dialect) {
            (Some(b'"'), _) | (Some(b'\''), Snowflake) => self.string()?,
            (Some(b'a'..=b'z' | b'A'..=b'Z' | b'_'), Snowflake) => {
                let rest = &self.text[self.at..];
                let key = &rest[..word_length(rest.as_bytes())];
                self.at += key.len();
                self.push(&quote(key, Snowflake));
            }
            _ => return Err(self.fault("a missing key")),
        }
        self.push(":");
        if self.skip(b':') { Ok(()) } else { Err(self.fault("a missing colon")) }
    }

    /// Sorts the object that was written from `start`.
    fn sort_keys(&mut self, start: usize) -> Step {
        let (Some(out), Snowflake) = (&mut self.out, self.dialect) else { return Ok(()) };
        let sorted = sorted_object(Json(&out[start..]).members());
        let sorted = sorted.map_err(|error| Fault::Malformed(error.message().to_owned().into(), self.at))?;
        out.replace_range(start.., &sorted);
        Ok(())
    }

    fn string(&mut self) -> Step {
        let rest = &self.text[self.at..];
        let length = string_length(rest.as_bytes()).ok_or_else(|| self.fault("a string that never ends"))?;
        let (body, dialect) = (&rest[1..length - 1], self.dialect);
        if body.bytes().any(|byte| byte < b' ' && (dialect == DuckDb || byte == b'\n')) {
            return Err(self.fault("a control character in a string"));
        }
        if rest.starts_with('"') && !body.bytes().any(|byte| byte == b'\\' || byte < b' ') {
            self.push(&rest[..length]);
        } else {
            let body = if dialect == Snowflake { Cow::Owned(strict_escapes(body)) } else { Cow::Borrowed(body) };
            let text = unescape(&body).ok_or_else(|| self.fault("a wrong escape in a string"))?;
            self.push(&quote(&text, dialect));
        }
        self.at += length;
        Ok(())
    }

    fn word(&mut self) -> Step {
        let rest = &self.text[self.at..];
        let word = &rest[..word_length(rest.as_bytes())];
        let spelt = match (word, self.dialect) {
            ("true" | "false" | "null", _) => Some(Cow::Borrowed(word)),
            (_, Snowflake) => snowflake_word(word),
            (_, DuckDb) => duckdb_number(word, self.out.is_some()),
        };
        let spelt = spelt.ok_or_else(|| self.fault("an unexpected character"))?;
        self.push(&spelt);
        self.at += word.len();
        Ok(())
    }
}

/// The inside of a string that Snowflake allows, as the standard would have it.
fn strict_escapes(body: &str) -> String {
    let (mut strict, mut chars) = (String::new(), body.chars());
    while let Some(c) = chars.next() {
        match (c, (c == '\\').then(|| chars.next()).flatten()) {
            (_, Some('\'')) => strict.push('\''),
            (_, Some(escaped)) => strict.extend([c, escaped]),
            ('"' | ..' ', None) => strict.push_str(&format!("\\u{:04x}", c as u32)),
            _ => strict.push(c),
        }
    }
    strict
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn duckdb_number(word: &str, respell: bool) -> Option<Cow<'_, str>> {
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    if ["nan", "inf", "infinity"].iter().any(|special| special.eq_ignore_ascii_case(unsigned)) {
        return Some(Cow::Borrowed(word));
    }
    let mantissa = unsigned.split(['e', 'E']).next()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    if !is_digits(whole) || !is_digits(fraction) || (whole.len() > 1 && whole.starts_with('0')) {
        return None;
    }
    if whole == unsigned {
        return Some(Cow::Borrowed(if whole == "0" { whole } else { word }));
    }
    let value = word.parse::<f64>().ok()?;
    Some(if respell && value.is_finite() { Cow::Owned(double(value, DuckDb)) } else { Cow::Borrowed(word) })
}

fn snowflake_word(word: &str) -> Option<Cow<'_, str>> {
    if let Some(known) = ["true", "false", "null", UNDEFINED].iter().find(|known| known.eq_ignore_ascii_case(word)) {
        return Some(Cow::Borrowed(*known));
    }
    let value = word.parse::<f64>().ok()?;
    let unsigned = word.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    if word.bytes().any(|byte| byte.is_ascii_alphabetic()) || whole.len() + fraction.len() > 38 {
        return Some(Cow::Owned(double(value, Snowflake)));
    }
    let (sign, point) = (if value < 0.0 { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    Some(Cow::Owned([sign, if whole.is_empty() { "0" } else { whole }, point, fraction].concat()))
}
