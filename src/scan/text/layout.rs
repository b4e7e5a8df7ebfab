//! How a CSV file is laid out: what the user says, and what its first rows tell of the rest.

use csv::StringRecord;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::dates;
use super::number::float;
use super::quotes::Syntax;
use crate::Error;
use incx_storage::decimal::Decimal;

/// The separators that are tried. When several fit equally well, the last wins.
const SEPARATORS: [u8; 4] = *b"|\t;,";
const HEAD_ROWS: usize = 50;
/// How Postgres, MySQL, Hive and Snowflake write NULL.
pub const ESCAPED_NULL: &str = "\\N";

/// How a CSV file is laid out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The separator that the user gave. Without one, the file's first rows tell.
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Lines above the first row.
    pub skip: usize,
    /// Whether the first row names the columns, if the user has said.
    pub header: Option<bool>,
    /// Names for the first columns, in place of the header's.
    pub names: Vec<String>,
    /// The fields that are NULL.
    pub nulls: Vec<String>,
    /// Whether those fields are NULL in quotes too, if the user has said.
    pub quoted_nulls: Option<bool>,
    /// Whether a row may lack its last fields.
    pub null_padding: bool,
    /// What reading the whole file has shown, once one file has been described.
    pub findings: Findings,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            skip: 0,
            header: None,
            names: Vec::new(),
            nulls: vec![String::new(), ESCAPED_NULL.to_owned()],
            quoted_nulls: None,
            null_padding: false,
            findings: Findings::default(),
        }
    }
}

/// What reading a whole file has shown, which a later reading must know from the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// A quote within quotes is `\"`, as Spark writes it.
    pub has_backslashes: bool,
    /// How many rows have no values. They may be only the end of a spreadsheet's used range.
    pub null_rows: u64,
}

impl Findings {
    pub fn notice(&self) -> Option<String> {
        (self.null_rows > 0).then(|| format!("{} row(s) with no values are rows of NULLs", self.null_rows))
    }
}

/// Finds the columns that their writer marks as text, as R and `incx export` do: their first value is a number or a
/// boolean in quotes, in a row whose other values do not all have quotes.
#[derive(Default)]
pub struct QuotedText {
    /// The fields that have had no value yet.
    unseen: Vec<usize>,
    pub fields: Vec<usize>,
}

impl QuotedText {
    pub fn new(width: usize) -> Self {
        Self { unseen: (0..width).collect(), fields: Vec::new() }
    }

    /// `quoted` gives the row's fields that are in quotes.
    pub fn see(&mut self, row: &StringRecord, nulls: &[String], quoted: impl FnOnce() -> Vec<usize>) {
        // MySQL's tools quote every value, and write NULL bare.
        let is_value = |cell: &str| !is_blank(cell) && cell != "NULL" && nulls.iter().all(|null| null != cell);
        let has_value = |field: usize| row.get(field).is_some_and(is_value);
        let first_seen = self.unseen.extract_if(.., |field| has_value(*field)).collect_vec();
        if first_seen.is_empty() {
            return;
        }
        let quoted = quoted();
        if (0..row.len()).any(|field| has_value(field) && !quoted.contains(&field)) {
            let is_marked = |field: &usize| quoted.contains(field) && is_number_or_boolean(&row[*field]);
            self.fields.extend(first_seen.into_iter().filter(is_marked));
        }
    }
}

/// Whether a column of such text would be read as numbers or booleans.
pub fn is_number_or_boolean(text: &str) -> bool {
    let text = text.trim();
    float(text).is_some() || ["t", "f", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

impl Layout {
    pub fn syntax(&self, delimiter: u8) -> Syntax {
        let (quote, escape_is_guess) = (self.quote, self.findings.has_backslashes);
        let escape = if escape_is_guess { Some(b'\\') } else { self.escape.filter(|&escape| Some(escape) != quote) };
        Syntax { delimiter, quote, escape, escape_is_guess }
    }

    pub fn likeliest_separator(&self, head: &[u8]) -> u8 {
        SEPARATORS.into_iter().max_by_key(|&mark| fitness(&sample(head, self.syntax(mark)))).unwrap_or(b',')
    }
}

/// How many columns have no name because they are a data frame's index, as pandas and R write it.
pub fn index_columns(rows: &[StringRecord]) -> usize {
    let Some((header, rest)) = rows.split_first() else { return 0 };
    let is_filled = |field| !rest.is_empty() && rest.iter().all(|row| !row.get(field).is_none_or(is_blank));
    header.iter().enumerate().take_while(|(field, name)| is_blank(name) && is_filled(*field)).count()
}

pub fn is_blank(cell: &str) -> bool {
    cell.trim_start().is_empty()
}

pub fn sample(head: &[u8], syntax: Syntax) -> Vec<StringRecord> {
    let rows = syntax.reader(head).into_records().map_while(Result::ok);
    rows.filter(|row| !row.iter().all(is_blank)).take(HEAD_ROWS).collect()
}

/// How well a separator splits a file's first rows. Most must have one width, even if a title does not.
fn fitness(rows: &[StringRecord]) -> (bool, bool, usize, usize) {
    let first = rows.first().map_or(0, StringRecord::len);
    let widths = rows.iter().map(StringRecord::len).counts().into_iter().filter(|(width, _)| *width > 1);
    let usual = widths.map(|(width, count)| (count, width)).max().filter(|(count, _)| 2 * count > rows.len());
    let (count, width) = usual.unwrap_or_default();
    (first > 1 && first == width, first > 1, count, first)
}

/// Whether the first row names the columns, when the user has not said. A doubt is an error.
pub fn has_header(rows: &[StringRecord], names: &[String]) -> Result<bool, Error> {
    let is_value = |cell: &str| Decimal::parse(cell.trim()).is_some() || dates::iso(cell.trim()).is_some();
    let Some((first, rest)) = rows.split_first() else { return Ok(true) };
    let has_values = |field: usize| rest.iter().any(|row| row.get(field).is_some_and(is_value));
    let heads_values = first.iter().enumerate().any(|(at, cell)| !is_blank(cell) && !is_value(cell) && has_values(at));
    let has_a_name = first.iter().zip(names).any(|(cell, name)| cell.trim().eq_ignore_ascii_case(name));
    match (first.iter().any(is_value), names.is_empty()) {
        _ if has_a_name => Ok(true),
        (false, true) => Ok(true),
        (false, false) | (true, true) if heads_values => Ok(true),
        (true, false) if !heads_values => Ok(false),
        _ => Err(Error::data("the first row may be a header or a row of values")
            .with_hint("set the option `header` to true or false, and `skip` if there is a title")),
    }
}
