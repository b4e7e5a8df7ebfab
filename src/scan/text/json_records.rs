//! The objects of a JSON file as they stream, whether each has a line, they span lines, or they are in an array.

use std::io::BufRead;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::fault::{BYTE_ORDER_MARK, Fault, not_text};
use super::{BATCH_ROWS, Input};
use crate::Error;

const MAX_RECORD_BYTES: usize = 256 << 20;
const BATCH_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 100;

/// How an export writes JSON's own null as a value. Other tools see `null`, and a load tells it from SQL's by the tab.
pub const JSON_NULL: &str = "null\t";
/// The values that Python, DuckDB and Snowflake write though JSON lacks them.
const BARE_WORDS: [&str; 3] = ["NaN", "Infinity", "undefined"];

/// The text with a number of the same length in place of each bare word, so that a strict parser takes it. `None` if
/// the text has no bare word.
fn masked(text: &str) -> Option<String> {
    let bytes = text.as_bytes();
    BARE_WORDS.iter().find(|word| memchr::memmem::find(bytes, word.as_bytes()).is_some())?;
    let is_in_token = |at: usize| bytes.get(at).is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'.');
    let (mut masked, mut in_string, mut escaped) = (None, false, false);
    for (at, &byte) in bytes.iter().enumerate() {
        match byte {
            _ if in_string => (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\'),
            b'"' => in_string = true,
            b'N' | b'I' | b'u' if !at.checked_sub(1).is_some_and(is_in_token) => {
                let word = BARE_WORDS.iter().find(|word| bytes[at..].starts_with(word.as_bytes()));
                if let Some(end) = word.map(|word| at + word.len()).filter(|&end| !is_in_token(end)) {
                    masked.get_or_insert_with(|| bytes.to_vec())[at..end].fill(b'1');
                }
            }
            _ => {}
        }
    }
    String::from_utf8(masked?).ok()
}

/// Whether `text` is one JSON value, in which bare words count as values.
pub fn is_json(text: &str) -> bool {
    let is_strict = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    is_strict(text) || masked(text).is_some_and(|text| is_strict(&text))
}

/// What may come next, outside an object.
#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    Anything,
    FirstItem,
    Item,
    Comma,
}

pub struct Records {
    input: Input,
    offset: u64,
    expecting: Expecting,
}

/// Some objects, whose brackets match and which may yet be invalid.
pub struct Batch {
    text: String,
    /// The text that the parser is shown, if `text` has bare words.
    masked: Option<String>,
    /// Where each record is in `text`, and in the file.
    records: Vec<(Range<usize>, u64)>,
}

impl Batch {
    fn new(text: String, records: Vec<(Range<usize>, u64)>) -> Self {
        Self { masked: masked(&text), text, records }
    }

    /// Values that are not a file's records. Each has its place in the list, times 2^32, as its offset.
    pub fn of_values<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let (mut text, mut records) = (String::new(), Vec::new());
        for (row, value) in (0_u64..).zip(values) {
            records.push((text.len()..text.len() + value.len(), row << 32));
            text.extend([value, "\n"]);
        }
        Self::new(text, records)
    }

    /// A part of a record, as the parser is to see it.
    pub fn to_parse<'a>(&'a self, part: &'a str) -> &'a str {
        self.masked.as_ref().map_or(part, |masked| &masked[span(part, &self.text)])
    }

    /// A part of what the parser saw, as it is written.
    pub fn as_written<'a>(&'a self, part: &'a str) -> &'a str {
        self.masked.as_ref().map_or(part, |masked| &self.text[span(part, masked)])
    }

    /// Whether a value in a record is [`JSON_NULL`].
    pub fn is_json_null(&self, value: &str) -> bool {
        self.text[span(value, &self.text).start..].starts_with(JSON_NULL)
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = &str> {
        self.records.iter().map(|(range, _)| &self.text[range.clone()])
    }

    /// An error at `part`, which is a slice of one of the records.
    pub fn fault(&self, part: &str, error: Error) -> Fault {
        fault_at(&self.records, span(part, &self.text).start, error)
    }
}

/// Where `part`, which is a slice of `whole`, is in it.
fn span(part: &str, whole: &str) -> Range<usize> {
    let start = (part.as_ptr() as usize).saturating_sub(whole.as_ptr() as usize);
    start..start + part.len()
}

fn fault_at(records: &[(Range<usize>, u64)], at: usize, error: Error) -> Fault {
    match records.iter().rfind(|(range, _)| range.start <= at) {
        Some((range, offset)) => Fault::at(offset + (at - range.start) as u64, error),
        None => error.into(),
    }
}

impl Records {
    pub fn new(mut input: Input) -> Result<Self, Fault> {
        let mark = if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        input.consume(mark);
        Ok(Self { input, offset: mark as u64, expecting: Expecting::Anything })
    }

    pub fn next_batch(&mut self) -> Result<Option<Batch>, Fault> {
        let (mut bytes, mut records) = (Vec::new(), Vec::new());
        while records.len() < BATCH_ROWS && bytes.len() < BATCH_BYTES && self.reach_object()? {
            let (start, offset) = (bytes.len(), self.offset);
            self.read_object(&mut bytes)?;
            records.push((start..bytes.len(), offset));
        }
        let text =
            String::from_utf8(bytes).map_err(|e| fault_at(&records, e.utf8_error().valid_up_to(), not_text()))?;
        Ok((!records.is_empty()).then(|| Batch::new(text, records)))
    }

    /// Moves to the start of the next object. False at the end of the file.
    fn reach_object(&mut self) -> Result<bool, Fault> {
        use Expecting::{Anything, Comma, FirstItem, Item};
        loop {
            let refusal =
                |message: &str| Error::data(message).with_hint("write one object a line, or an array of objects");
            self.expecting = match (self.input.fill_buf()?.first(), self.expecting) {
                (None, Anything) => return Ok(false),
                (None, _) => return Err(Fault::at(self.offset, refusal("the file ends within an array"))),
                (Some(b'{'), Anything) => return Ok(true),
                (Some(b'{'), FirstItem | Item) => {
                    self.expecting = Comma;
                    return Ok(true);
                }
                (Some(b' ' | b'\t' | b'\r' | b'\n'), same) => same,
                (Some(b'['), Anything) => FirstItem,
                (Some(b','), Comma) => Item,
                (Some(b']'), FirstItem | Comma) => Anything,
                (Some(0 | 0xfe | 0xff), _) => return Err(Fault::at(self.offset, not_text())),
                (_, Comma) => return Err(Fault::at(self.offset, refusal("expected `,` or `]`"))),
                _ => return Err(Fault::at(self.offset, refusal("expected a JSON object"))),
            };
            self.input.consume(1);
            self.offset += 1;
        }
    }

    /// A line that was cut short must not swallow the rest of the file, so this stops where no object could go on.
    fn read_object(&mut self, bytes: &mut Vec<u8>) -> Result<(), Fault> {
        let (start, mut depth, mut in_string, mut escaped, mut last) = (self.offset, 0, false, false, b'[');
        loop {
            let chunk = self.input.fill_buf()?;
            let end = chunk.iter().position(|&byte| {
                match byte {
                    b'\n' if in_string => return true,
                    _ if in_string => (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\'),
                    b' ' | b'\t' | b'\r' | b'\n' => return false,
                    b'"' => in_string = true,
                    b'{' if !matches!(last, b':' | b',' | b'[') => return true,
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
                last = byte;
                depth == 0 || depth > MAX_DEPTH
            });
            let count = end.map_or(chunk.len(), |end| end + 1);
            bytes.extend_from_slice(&chunk[..count]);
            self.input.consume(count);
            self.offset += count as u64;
            if depth > MAX_DEPTH || self.offset - start > MAX_RECORD_BYTES as u64 {
                let message =
                    format!("this object is over {} MB, or nested over {MAX_DEPTH} deep", MAX_RECORD_BYTES >> 20);
                return Err(Fault::at(start, Error::data(message)));
            }
            if depth > 0 && (end.is_some() || count == 0) {
                let error = Error::data("this object is not closed").with_hint("look for a missing quote or bracket");
                return Err(Fault::at(start, error));
            }
            if end.is_some() {
                return Ok(());
            }
        }
    }
}
