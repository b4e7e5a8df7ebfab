//! The text functions that DataFusion lacks, or whose edge cases differ in a dialect.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::per_row::{Row, map_rows};
use super::{Kernel, Stateless, stateless};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

/// Takes text, a start that counts from 1 or back from the end, and a length.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Substring(pub Dialect);

impl Kernel for Substring {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let constant = |index: usize| args[index].as_primitive::<Int64Type>().iter().exactly_one().ok().flatten();
        if let (Some(start), Some(length)) = (constant(1), constant(2)) {
            let parts = args[0].as_string_view().iter().map(|text| Some(self.part(text?, start, length)));
            return Ok(Arc::new(parts.collect::<StringViewArray>()));
        }
        map_rows(args, self.0, |row| Ok(self.part(row.text(0), row.integer(1), row.integer(2))))
    }
}

impl Substring {
    fn part<'a>(&self, text: &'a str, start: i64, length: i64) -> &'a str {
        if start > 0 && length >= 0 {
            let end = ((start - 1) as usize).saturating_add(length as usize).min(text.len());
            if text.as_bytes()[..end].is_ascii() {
                return &text[((start - 1) as usize).min(end)..end];
            }
        }
        self.among(|| text.char_indices().map(|(byte, _)| byte), text, start, length)
    }

    /// A part of text whose characters start at the bytes that `starts` gives.
    fn among<'a, I: Iterator<Item = usize>>(
        &self,
        starts: impl Fn() -> I,
        text: &'a str,
        start: i64,
        length: i64,
    ) -> &'a str {
        let from = match (start, self.0) {
            (..0, _) => starts().count() as i64 + start,
            (0, Snowflake) => 0,
            _ => start - 1,
        };
        if self.0 == Snowflake && (from < 0 || length < 0) {
            return "";
        }
        let to = from.saturating_add(length);
        let byte = |index: i64| starts().nth(index.max(0) as usize).unwrap_or(text.len());
        &text[byte(from.min(to))..byte(from.max(to))]
    }
}

/// Takes text, a separator, and the number of a part, which counts from 1 or back from the end.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct SplitPart(pub Dialect);

impl Kernel for SplitPart {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        map_rows(args, self.0, |row| {
            let (text, separator, number) = (row.text(0), row.text(1), row.integer(2));
            let part = match (separator, self.0) {
                ("", Snowflake) => self.pick(std::iter::once(text), number),
                ("", DuckDb) => self.pick(text.split_inclusive(|_| true), number),
                // Searching for a character needs no preparation.
                _ if separator.len() == 1 => self.pick(text.split(char::from(separator.as_bytes()[0])), number),
                _ => self.pick(text.split(separator), number),
            };
            Ok(part.unwrap_or(""))
        })
    }
}

impl SplitPart {
    fn pick<'a>(&self, mut parts: impl Iterator<Item = &'a str> + Clone, number: i64) -> Option<&'a str> {
        let index = match (number, self.0) {
            (..0, _) => parts.clone().count() as i64 + number,
            (0, Snowflake) => 0,
            _ => number - 1,
        };
        parts.nth(usize::try_from(index).ok()?)
    }
}

/// Takes a separator, and texts or lists of them to join without their NULLs. DataFusion's own fails when they are all
/// known to be NULL.
pub const JOIN_PRESENT: Stateless = stateless("JoinPresent", |args, _| {
    let columns = args[1..].iter().map(|arg| match arg.as_list_opt::<i32>() {
        Some(lists) => (lists.values().as_string_view(), Some(lists)),
        None => (arg.as_string_view(), None),
    });
    let columns = columns.collect_vec();
    let joined = args[0].as_string_view().iter().enumerate().map(|(row, separator)| {
        let mut texts = columns.iter().flat_map(|(texts, lists)| {
            let places = match lists {
                Some(lists) if lists.is_null(row) => 0..0,
                Some(lists) => lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize,
                None => row..row + 1,
            };
            places.filter(|at| texts.is_valid(*at)).map(|at| texts.value(at))
        });
        Some(texts.join(separator?))
    });
    Ok(Arc::new(joined.collect::<StringViewArray>()))
});

/// DuckDB's change of case, which maps each character to exactly one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum SimpleCase {
    Lower,
    Upper,
}

impl Kernel for SimpleCase {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let mut texts = StringViewBuilder::with_capacity(args[0].len());
        let mut changed = String::new();
        for text in args[0].as_string_view() {
            changed.clear();
            match text.unwrap_or("") {
                text if !text.is_ascii() => changed.extend(text.chars().map(|c| self.character(c))),
                text => {
                    changed.push_str(text);
                    if *self == Self::Lower { changed.make_ascii_lowercase() } else { changed.make_ascii_uppercase() }
                }
            }
            texts.append_option(text.map(|_| &changed));
        }
        Ok(Arc::new(texts.finish()))
    }
}

impl SimpleCase {
    fn character(&self, c: char) -> char {
        match self {
            Self::Lower => c.to_lowercase().next().unwrap_or(c),
            Self::Upper if c == 'ß' => 'ẞ',
            Self::Upper if c.to_uppercase().len() > 1 => c,
            Self::Upper => c.to_uppercase().next().unwrap_or(c),
        }
    }
}

fn graphemes(text: &str, start: i64, length: i64) -> String {
    Substring(DuckDb).among(|| text.grapheme_indices(true).map(|(byte, _)| byte), text, start, length).to_owned()
}

pub fn grapheme_count(row: Row) -> Result<i64> {
    Ok(row.text(0).graphemes(true).count() as i64)
}

pub fn substring_graphemes(row: Row) -> Result<String> {
    Ok(graphemes(row.text(0), row.integer(1), row.integer_or(2, i64::MAX)))
}

/// A negative length is the number to leave out.
fn kept_graphemes(row: Row) -> Result<i64> {
    let (all, wanted) = (grapheme_count(row)?, row.integer(1));
    Ok(if wanted < 0 { all + wanted } else { wanted }.clamp(0, all))
}

pub fn left_graphemes(row: Row) -> Result<String> {
    Ok(graphemes(row.text(0), 1, kept_graphemes(row)?))
}

pub fn right_graphemes(row: Row) -> Result<String> {
    let kept = kept_graphemes(row)?;
    Ok(graphemes(row.text(0), -kept, kept))
}

/// What is seen as one character stays whole, but DuckDB does not see a line break as one in ASCII text.
pub fn reverse_graphemes(row: Row) -> Result<String> {
    let text = row.text(0);
    Ok(if text.is_ascii() { text.chars().rev().collect() } else { text.graphemes(true).rev().collect() })
}

pub fn strip_accents(row: Row) -> Result<String> {
    Ok(row.text(0).nfd().filter(|c| !is_combining_mark(*c)).nfc().collect())
}

pub fn compose(row: Row) -> Result<String> {
    Ok(row.text(0).nfc().collect())
}

/// Takes text, and the characters that end a word.
pub fn initcap(row: Row) -> Result<String> {
    let delimiters = row.text_or(1, " \t\n\r\x0b\x0c!?@\"^#$&~_,.:;+-*%/|\\[](){}<>");
    let (mut text, mut starts_word) = (String::new(), true);
    for c in row.text(0).chars() {
        match (delimiters.contains(c), starts_word) {
            (true, _) => text.push(c),
            (false, true) => text.extend(c.to_uppercase()),
            (false, false) => text.extend(c.to_lowercase()),
        }
        starts_word = delimiters.contains(c);
    }
    Ok(text)
}

/// Takes text, characters that each end a token, and the number of a token.
pub fn strtok(row: Row) -> Result<Option<String>> {
    let (delimiters, number) = (row.text_or(1, " "), row.integer_or(2, 1));
    if number < 1 {
        return Err(Error::data("`strtok` counts its tokens from 1"));
    }
    let mut tokens = row.text(0).split(|c| delimiters.contains(c)).filter(|token| !token.is_empty());
    Ok(tokens.nth(number as usize - 1).map(str::to_owned))
}

/// Takes text, a position, the number of characters to take out there, and the text to put in.
pub fn splice(row: Row) -> Result<String> {
    let (text, position, added) = (row.text(0), row.integer(1), row.text(3));
    let removed = match row.integer(2) {
        ..0 if row.dialect() == DuckDb => added.chars().count() as i64,
        removed => removed,
    };
    let part = |start, length| Substring(row.dialect()).part(text, start, length);
    let rest = position.saturating_add(removed);
    let rest = if row.dialect() == DuckDb { rest.max(1) } else { rest };
    Ok([part(1, position.max(1) - 1), added, part(rest, i64::MAX)].concat())
}

/// Takes the text to find, the text to search, and the position from which to look.
pub fn position_from(row: Row) -> Result<i64> {
    let (text, skipped) = (row.text(1), row.integer(2).max(1) - 1);
    let start = text.char_indices().map(|(byte, _)| byte).chain([text.len()]).nth(skipped as usize);
    let found = start.and_then(|start| Some(&text[start..][..text[start..].find(row.text(0))?]));
    Ok(found.map_or(0, |passed| skipped + passed.chars().count() as i64 + 1))
}

/// A number of bytes, in powers of the second argument. Digits past the first after the point are dropped.
pub fn readable_size(row: Row) -> Result<String> {
    let (bytes, step) = (row.integer(0).unsigned_abs(), row.integer(1).unsigned_abs());
    let units = if step == 1_024 { ["KiB", "MiB", "GiB", "TiB", "PiB"] } else { ["kB", "MB", "GB", "TB", "PB"] };
    let sign = if row.integer(0) < 0 { "-" } else { "" };
    Ok(match bytes.max(1).ilog(step).min(5) {
        0 => format!("{sign}{bytes} byte{}", if bytes == 1 { "" } else { "s" }),
        power => {
            let smaller = bytes / step.pow(power - 1);
            format!("{sign}{}.{} {}", smaller / step, smaller % step * 10 / step, units[power as usize - 1])
        }
    })
}

/// A size such as `1.5 GiB`, in bytes.
pub fn read_size(row: Row) -> Result<i128> {
    let written = row.text(0).trim().to_lowercase();
    let number = written.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &written[number.len()..] {
        "b" | "byte" | "bytes" => Some(1.0),
        unit => ["kilo", "mega", "giga", "tera"].into_iter().zip(1..).find_map(|(prefix, power)| {
            match (unit.strip_prefix(prefix), unit.strip_prefix(&prefix[..1])) {
                (Some("byte" | "bytes"), _) | (_, Some("" | "b")) => Some(1_000_f64.powi(power)),
                (_, Some("ib")) => Some(1_024_f64.powi(power)),
                _ => None,
            }
        }),
    };
    let bytes = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit);
    let bytes = bytes.filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes as i128).ok_or_else(|| Error::data(format!("cannot read '{written:.100}' as a size")))
}

/// Takes a value, the ends of a range, and the width that the whole range takes. The bar grows by eighths of a
/// character.
pub fn bar(row: Row) -> Result<String> {
    let ([value, low, high], width) =
        ([0, 1, 2].map(|at| row.double(at)), if row.has(3) { row.double(3) } else { 80.0 });
    let length = match value {
        _ if [value, low, high].iter().any(|number| number.is_nan()) || value <= low => 0.0,
        _ if value >= high => width,
        _ => width * (value - low) / (high - low),
    };
    if !(1.0..=1_000.0).contains(&width) || !length.is_finite() {
        return Err(Error::data("a bar needs a finite length, and a width from 1 to 1000"));
    }
    let eighths = (length * 8.0) as usize;
    let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    Ok(format!("{bar:<0$}", width as usize))
}
