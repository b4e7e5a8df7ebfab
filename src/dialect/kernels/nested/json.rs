//! A view of JSON text that has been checked. On any other text its answers mean nothing, but it never fails.

use std::borrow::Cow;

use itertools::Itertools;

use incx_storage::format::Dialect;

/// Snowflake's spelling of SQL's NULL within an array.
pub(in crate::dialect) const UNDEFINED: &str = "undefined";

/// JSON's own null.
pub(in crate::dialect) const NULL: Json = Json("null");

/// One value's text, without the space around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::dialect) struct Json<'a>(pub &'a str);

/// What kind of value some JSON is, in the order in which variants sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::dialect) enum Shape {
    Boolean,
    Number,
    Text,
    Object,
    Array,
    Null,
    Undefined,
}

impl<'a> Json<'a> {
    pub(in crate::dialect) fn shape(self) -> Shape {
        match self.0.as_bytes() {
            [b'{', ..] => Shape::Object,
            [b'[', ..] => Shape::Array,
            [b'"', ..] => Shape::Text,
            [b't' | b'f', ..] => Shape::Boolean,
            [b'n', b'u', ..] => Shape::Null,
            [b'u', ..] | [] => Shape::Undefined,
            _ => Shape::Number,
        }
    }

    /// The value, if it has that shape.
    pub(in crate::dialect) fn only(self, shape: Shape) -> Option<Self> {
        (self.shape() == shape).then_some(self)
    }

    /// The value, unless it stands for SQL's NULL.
    pub(in crate::dialect) fn defined(self) -> Option<Self> {
        (self.shape() != Shape::Undefined).then_some(self)
    }

    /// The value, unless it is a null of either kind.
    pub(in crate::dialect) fn present(self) -> Option<Self> {
        (!matches!(self.shape(), Shape::Null | Shape::Undefined)).then_some(self)
    }

    pub(in crate::dialect) fn is_nested(self) -> bool {
        matches!(self.shape(), Shape::Array | Shape::Object)
    }

    pub(in crate::dialect) fn is_integer(self) -> bool {
        self.shape() == Shape::Number && self.0.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
    }

    /// Whether the value is a number that is written with an exponent, or is not finite.
    pub(in crate::dialect) fn is_double(self) -> bool {
        self.shape() == Shape::Number && self.0.bytes().any(|byte| byte.is_ascii_alphabetic())
    }

    /// A string's characters, or any other value's JSON.
    #[inline]
    pub(in crate::dialect) fn text(self) -> Cow<'a, str> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(body) => unescape(body).unwrap_or(Cow::Borrowed(body)),
            None => Cow::Borrowed(self.0),
        }
    }

    /// An array's items. Other values have none.
    pub(in crate::dialect) fn items(self) -> impl Iterator<Item = Json<'a>> + Clone {
        Parts(self.0.strip_prefix('[').unwrap_or_default())
    }

    /// An object's keys and values. Other values have none.
    pub(in crate::dialect) fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        Parts(self.0.strip_prefix('{').unwrap_or_default()).tuples()
    }

    /// An array's items, or an object's values.
    pub(in crate::dialect) fn children(self) -> impl Iterator<Item = Json<'a>> {
        self.items().chain(self.members().map(|(_, value)| value))
    }

    /// The value of the first member with a key.
    pub(in crate::dialect) fn member(self, wanted: &str) -> Option<Self> {
        let mut parts = Parts(self.0.strip_prefix('{')?);
        loop {
            let (key, value) = (parts.next()?, parts.next()?);
            let body = key.0.as_bytes().get(1..key.0.len() - 1).unwrap_or_default();
            // An escape is longer than what it stands for.
            let is_escaped = body.len() >= wanted.len() && body.contains(&b'\\');
            if if is_escaped { key.text() == wanted } else { body == wanted.as_bytes() } {
                return Some(value);
            }
        }
    }

    /// An item counted from 0, or back from -1.
    pub(in crate::dialect) fn item(self, index: i64) -> Option<Self> {
        let index = if index < 0 { index + self.items().count() as i64 } else { index };
        self.items().nth(usize::try_from(index).ok()?)
    }

    /// The byte at which this value starts in the text of a value that holds it.
    pub(in crate::dialect) fn offset_in(self, whole: Json) -> usize {
        self.0.as_ptr().addr() - whole.0.as_ptr().addr()
    }
}

/// The keys and values in the rest of one array or object.
#[derive(Clone)]
struct Parts<'a>(&'a str);

impl<'a> Iterator for Parts<'a> {
    type Item = Json<'a>;

    #[inline]
    fn next(&mut self) -> Option<Json<'a>> {
        let start = self.0.bytes().position(|byte| !is_separator(byte))?;
        let rest = &self.0[start..];
        let (part, rest) = rest.split_at_checked(value_length(rest.as_bytes()))?;
        self.0 = rest;
        (!part.is_empty()).then_some(Json(part))
    }
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b' ' | b'\n' | b'\t' | b'\r')
}

/// The length of the number or word that the bytes start with.
pub(super) fn word_length(bytes: &[u8]) -> usize {
    bytes.iter().position(|&byte| is_separator(byte) || matches!(byte, b']' | b'}')).unwrap_or(bytes.len())
}

/// The length of the string that the bytes start with, quotes included, unless it never ends.
#[inline]
pub(super) fn string_length(bytes: &[u8]) -> Option<usize> {
    let (quote, mut at) = (*bytes.first()?, 1);
    loop {
        at += plain_length(bytes.get(at..)?, quote);
        match *bytes.get(at)? {
            b'\\' => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// How many bytes come before the first quote, backslash or control character. Eight are tested at a time, with no
/// call, since most strings are short.
#[inline]
pub(super) fn plain_length(bytes: &[u8], quote: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, rest) = bytes.as_chunks::<8>();
    for (at, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let is = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = is(quote) | is(b'\\') | below(word, b' '.into());
        if found != 0 {
            return 8 * at + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|&&byte| byte != quote && byte != b'\\' && byte >= b' ').count()
}

#[inline]
fn value_length(bytes: &[u8]) -> usize {
    if !matches!(bytes.first(), Some(b'"' | b'[' | b'{')) {
        return word_length(bytes);
    }
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at += string_length(&bytes[at..]).unwrap_or(bytes.len() - at) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            break;
        }
    }
    at
}

/// How many keys and values start in a stretch of JSON that begins and ends between them.
pub(in crate::dialect) fn count_values(text: &str) -> i64 {
    let (mut bytes, mut count) = (text.as_bytes(), 0);
    while let Some(start) = bytes.iter().position(|&byte| !is_separator(byte) && !matches!(byte, b']' | b'}')) {
        let length = if matches!(bytes[start], b'[' | b'{') { 1 } else { value_length(&bytes[start..]) };
        (bytes, count) = (&bytes[start + length..], count + 1);
    }
    count
}

/// The characters between a string's quotes, unless an escape is wrong.
#[inline]
pub(super) fn unescape(body: &str) -> Option<Cow<'_, str>> {
    if body.bytes().all(|byte| byte != b'\\') {
        return Some(Cow::Borrowed(body));
    }
    serde_json::from_str(&format!("\"{body}\"")).ok().map(Cow::Owned)
}

/// Text as a JSON string.
pub(in crate::dialect) fn quote(text: &str, dialect: Dialect) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            '\u{8}' => quoted.push_str("\\b"),
            '\u{c}' => quoted.push_str("\\f"),
            ..' ' if dialect == Dialect::DuckDb => quoted.push_str(&format!("\\u{:04X}", c as u32)),
            ..' ' => quoted.push_str(&format!("\\u{:04x}", c as u32)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// An array of items that are JSON already.
pub(in crate::dialect) fn array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    enclose('[', items, ']')
}

/// An object of keys and values that are JSON already.
pub(in crate::dialect) fn object(members: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    enclose('{', members.into_iter().map(|(key, value)| [key.as_ref(), value.as_ref()].join(":")), '}')
}

fn enclose(open: char, parts: impl IntoIterator<Item = impl AsRef<str>>, close: char) -> String {
    let mut text = String::from(open);
    for part in parts {
        text.extend((text.len() > 1).then_some(','));
        text.push_str(part.as_ref());
    }
    text.push(close);
    text
}

impl AsRef<str> for Json<'_> {
    fn as_ref(&self) -> &str {
        self.0
    }
}
