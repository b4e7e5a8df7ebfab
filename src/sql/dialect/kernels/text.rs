//! The text functions whose edge cases differ between DataFusion and a dialect.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::datatypes::{DataType, Int64Type};
use itertools::izip;

use super::Kernel;
use crate::Result;
use crate::format::Dialect::{self, DuckDb, Snowflake};

/// Text, a start that counts from 1 or back from the end, and a length.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) struct Substring(pub Dialect);

impl Kernel for Substring {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let [starts, lengths] = [1, 2].map(|index| args[index].as_primitive::<Int64Type>());
        let rows = izip!(args[0].as_string_view(), starts, lengths);
        let parts = rows.map(|(text, start, length)| Some(self.part(text?, start?, length?)));
        Ok(Arc::new(parts.collect::<StringViewArray>()))
    }
}

impl Substring {
    fn part<'a>(&self, text: &'a str, start: i64, length: i64) -> &'a str {
        let from = match (start, self.0) {
            (..0, _) => text.chars().count() as i64 + start,
            (0, Snowflake) => 0,
            _ => start - 1,
        };
        if self.0 == Snowflake && (from < 0 || length < 0) {
            return "";
        }
        let to = from.saturating_add(length);
        let byte = |index: i64| text.char_indices().nth(index.max(0) as usize).map_or(text.len(), |(byte, _)| byte);
        &text[byte(from.min(to))..byte(from.max(to))]
    }
}

/// Text, a separator, and the number of a part, which counts from 1 or back from the end.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) struct SplitPart(pub Dialect);

impl Kernel for SplitPart {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let rows = izip!(args[0].as_string_view(), args[1].as_string_view(), args[2].as_primitive::<Int64Type>());
        let parts = rows.map(|(text, separator, number)| {
            let (text, separator, number) = (text?, separator?, number?);
            let part = match (separator, self.0) {
                ("", Snowflake) => self.pick(std::iter::once(text), number),
                ("", DuckDb) => self.pick(text.split_inclusive(|_| true), number),
                _ => self.pick(text.split(separator), number),
            };
            Some(part.unwrap_or(""))
        });
        Ok(Arc::new(parts.collect::<StringViewArray>()))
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

/// DuckDB's change of case, which maps each character to exactly one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::sql::dialect) enum SimpleCase {
    Lower,
    Upper,
}

impl Kernel for SimpleCase {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let mut texts = StringViewBuilder::with_capacity(args[0].len());
        let mut changed = String::new();
        for text in args[0].as_string_view() {
            changed.clear();
            match (text.unwrap_or(""), self) {
                (text, _) if !text.is_ascii() => changed.extend(text.chars().map(|c| self.character(c))),
                (text, Self::Lower) => {
                    changed.push_str(text);
                    changed.make_ascii_lowercase();
                }
                (text, Self::Upper) => {
                    changed.push_str(text);
                    changed.make_ascii_uppercase();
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
