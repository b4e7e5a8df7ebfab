//! The rows of a CSV file, seed or source, as they stream. What spreadsheets add is dropped, or named in an error.

use std::collections::HashSet;
use std::io::{self, BufRead, Cursor, Read};

use arrow::array::ArrayRef;
use csv::StringRecord;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::dates::Instant;
use super::fault::{BYTE_ORDER_MARK, Fault, not_text};
use super::number::Number;
use super::quotes::{CheckedQuotes, Syntax};
use super::{BATCH_ROWS, Input, Profile, Reading, Spelling};
use crate::Error;

/// When several fit equally well, the last wins.
const SEPARATORS: [u8; 4] = *b"|\t;,";
const HEAD_BYTES: u64 = 1 << 16;
const HEAD_ROWS: usize = 50;

/// How a CSV file is laid out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// Without one, the file's first rows tell.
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
    /// Whether a row may lack its last fields.
    pub null_padding: bool,
}

impl Default for Layout {
    fn default() -> Self {
        let (names, nulls) = (Vec::new(), vec![String::new()]);
        Self {
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            skip: 0,
            header: None,
            names,
            nulls,
            null_padding: false,
        }
    }
}

pub struct Sheet {
    /// Each column's field and name. A field with no name must be empty in every row.
    pub names: Vec<(usize, String)>,
    pub spelling: Spelling,
    /// A seed's rows so far that have separators and no values, and how many of those are its last rows. dbt keeps
    /// them, as rows of NULLs. A source's are dropped.
    pub blank_rows: (usize, usize),
    /// The separator that most rows of a one-column seed have, though its first line does not.
    pub other_separator: Option<u8>,
    layout: Layout,
    syntax: Syntax,
    /// The byte of the file at which `reader` starts.
    start: u64,
    reader: csv::Reader<CheckedQuotes<io::Chain<Cursor<Vec<u8>>, Input>>>,
    first: StringRecord,
    first_is_data: bool,
    has_header: bool,
    unnamed: Vec<usize>,
    rows: Vec<StringRecord>,
    filled: usize,
}

impl Sheet {
    pub fn open(mut input: Input, layout: &Layout, spelling: &Spelling) -> Result<Self, Fault> {
        let (mut start, mut head) = (0, Vec::new());
        for _ in 0..layout.skip {
            match input.skip_until(b'\n')? {
                0 => break,
                bytes => start += bytes as u64,
            }
        }
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        // UTF-16 without a byte order mark is valid UTF-8 with NULs in it.
        if let Some(at) = head.iter().take_while(|&&byte| byte != b'\n').position(|&byte| byte == 0) {
            return Err(Fault::at(start + at as u64, not_text()));
        }
        let mut text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head);
        let mut delimiter = layout.delimiter;
        // Excel reads and writes such a line.
        if let [b's', b'e', b'p', b'=', mark, b'\r' | b'\n', rest @ ..] = text {
            (delimiter, text) = (Some(*mark), rest);
        }
        start += (head.len() - text.len()) as u64;
        let with = |delimiter| Syntax { delimiter, quote: layout.quote, escape: layout.escape };
        let likeliest = SEPARATORS.into_iter().max_by_key(|&mark| fitness(&sample(text, with(mark)))).unwrap_or(b',');
        let syntax = with(delimiter.unwrap_or(likeliest));
        let (rows, likely_rows) = (sample(text, syntax), sample(text, with(likeliest)));
        let is_one_column = |rows: &[StringRecord]| rows.first().is_some_and(|first| first.len() == 1);
        let other_separator =
            (spelling.is_seed && is_one_column(&rows) && likeliest != syntax.delimiter).then_some(likeliest);
        if let Some(other) = other_separator.filter(|_| !is_one_column(&likely_rows)) {
            let (other, own) = (other.escape_ascii(), syntax.delimiter.escape_ascii());
            let error = Error::data(format!("the header is separated by `{other}`, but the delimiter is `{own}`"))
                .with_hint(format!("set the seed's config `delimiter: \"{other}\"`, or remove a title line"));
            return Err(Fault::at(start, error));
        }
        let mut sheet = Self {
            names: Vec::new(),
            spelling: Spelling { has_semicolons: syntax.delimiter == b';', ..spelling.clone() },
            blank_rows: (0, 0),
            other_separator,
            layout: layout.clone(),
            syntax,
            start,
            reader: syntax.reader(CheckedQuotes::new(Cursor::new(text.to_vec()).chain(input), syntax, start)),
            first: StringRecord::new(),
            first_is_data: false,
            has_header: layout
                .header
                .map_or_else(|| has_header(&rows, &layout.names), Ok)
                .map_err(|error| Fault::at(start, error))?,
            unnamed: Vec::new(),
            rows: Vec::new(),
            filled: 0,
        };
        let mut first = StringRecord::new();
        if sheet.read_filled(&mut first)? {
            (sheet.first, sheet.first_is_data) = (first, !sheet.has_header);
            sheet.name_columns()?;
        }
        Ok(sheet)
    }

    fn name_columns(&mut self) -> Result<(), Fault> {
        let (width, given, mut seen) = (self.first.len(), &self.layout.names, HashSet::new());
        if given.len() > width {
            let message = format!("{} columns are named, but this row has {width} field(s)", given.len());
            return Err(self.fault(&self.first, width, Error::data(message)));
        }
        for (field, written) in self.first.iter().enumerate() {
            let name = match given.get(field) {
                Some(name) => name.clone(),
                None if self.has_header => written.trim().to_owned(),
                None => format!("column{field:0digits$}", digits = (width - 1).to_string().len()),
            };
            if name.is_empty() {
                self.unnamed.push(field);
            } else if seen.insert(name.to_lowercase()) {
                self.names.push((field, name));
            } else {
                let error = Error::data(format!("two columns are named `{name}`")).with_hint("rename one");
                return Err(self.fault(&self.first, field, error));
            }
        }
        Ok(())
    }

    /// Moves on to the next batch of rows, and returns their count. It is 0 at the end.
    pub fn advance(&mut self) -> Result<usize, Fault> {
        let (mut rows, mut filled) = (std::mem::take(&mut self.rows), 0);
        if std::mem::take(&mut self.first_is_data) {
            (rows, filled) = (vec![self.first.clone()], 1);
        }
        while filled < BATCH_ROWS {
            if filled == rows.len() {
                rows.push(StringRecord::new());
            }
            if !self.read_filled(&mut rows[filled])? {
                break;
            }
            self.check(&rows[filled])?;
            filled += 1;
        }
        (self.rows, self.filled) = (rows, filled);
        Ok(filled)
    }

    fn read_filled(&mut self, row: &mut StringRecord) -> Result<bool, Fault> {
        while self.reader.read_record(row).map_err(|error| self.unreadable(&error))? {
            // In a file of one column, `""` is the only way to write a NULL.
            let is_null = row.len() == 1 && self.first.len() == 1 && !self.spelling.is_seed;
            if is_null || !row.iter().all(is_blank) {
                self.blank_rows.1 = 0;
                return Ok(true);
            }
            if self.spelling.is_seed && row.len() > 1 && row.len() >= self.first.len() && !self.first.is_empty() {
                self.blank_rows = (self.blank_rows.0 + 1, self.blank_rows.1 + 1);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn check(&self, row: &StringRecord) -> Result<(), Fault> {
        let (expected, found) = (self.first.len(), row.len());
        let skip = if self.spelling.is_seed { "" } else { " (or set `skip`)" };
        let error = |field, message: String, hint: String| self.fault(row, field, Error::data(message).with_hint(hint));
        if self.has_header && expected > 1 && row.as_slice().trim_start_matches('\u{feff}') == self.first.as_slice() {
            return Err(error(0, "this row repeats the header".into(), "remove it".into()));
        }
        if (found < expected && !self.layout.null_padding) || !row.iter().skip(expected).all(is_blank) {
            let hint = match found > expected {
                true => {
                    format!("remove any title above the header{skip}, and quote a value that contains the delimiter")
                }
                false => "give every row a field for each column, even an empty one".to_owned(),
            };
            let first = if self.has_header { "header" } else { "first row" };
            let message = format!("this row has {found} field(s), but the {first} has {expected}");
            return Err(error(expected.min(found), message, hint));
        }
        match self.unnamed.iter().find(|&&field| !row.get(field).is_none_or(is_blank)) {
            Some(&field) => {
                let error = Error::data(format!("column {} has values but no name", field + 1))
                    .with_hint(format!("name it, or remove a title above the header{skip}"));
                Err(self.fault(&self.first, field, error))
            }
            None => Ok(()),
        }
    }

    /// One field of each row of the batch, with `None` for NULL.
    fn cells(&self, field: usize) -> impl Iterator<Item = Option<&str>> {
        let is_null = |cell: &str| match self.spelling.is_seed {
            true => is_blank(cell) || cell.trim().eq_ignore_ascii_case("null"),
            false => self.layout.nulls.iter().any(|null| null == cell),
        };
        self.rows[..self.filled].iter().map(move |row| row.get(field).filter(|cell| !is_null(cell)))
    }

    /// Reads all the rows that are left. Returns their count, and a profile whose fields are the columns.
    pub fn describe(&mut self) -> Result<(u64, Profile), Fault> {
        let (mut rows, mut columns) = (0, Profile::default());
        columns.fields = self.names.iter().map(|(_, name)| (name.clone(), Profile::default())).collect();
        while self.advance()? > 0 {
            rows += self.filled as u64;
            for ((field, _), (_, profile)) in self.names.iter().zip(&mut columns.fields) {
                self.cells(*field).flatten().for_each(|cell| profile.observe(cell, &self.spelling));
            }
        }
        Ok((rows, columns))
    }

    /// The batch's values in one of [`Self::names`]. `misfit` gives the error for a value that does not fit.
    pub fn column(&self, column: usize, reading: &Reading, misfit: &dyn Fn(&str) -> Error) -> Result<ArrayRef, Fault> {
        let (field, cells) = (self.names[column].0, self.cells(self.names[column].0).collect_vec());
        let values = reading.convert(&cells, &self.spelling);
        values.map_err(|row| self.fault(&self.rows[row], field, misfit(cells[row].unwrap_or_default())))
    }

    fn fault(&self, row: &StringRecord, field: usize, error: Error) -> Fault {
        Fault::in_field(self.start + row.position().map_or(0, csv::Position::byte), field, self.syntax, error)
    }

    fn unreadable(&self, error: &csv::Error) -> Fault {
        match error.kind() {
            csv::ErrorKind::Utf8 { pos: Some(row), err } => {
                Fault::in_field(self.start + row.byte(), err.field(), self.syntax, not_text())
            }
            csv::ErrorKind::Io(cause) => cause.into(),
            _ => Error::storage(error.to_string()).into(),
        }
    }
}

fn is_blank(cell: &str) -> bool {
    cell.trim_start().is_empty()
}

fn sample(head: &[u8], syntax: Syntax) -> Vec<StringRecord> {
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
fn has_header(rows: &[StringRecord], names: &[String]) -> Result<bool, Error> {
    let is_value = |cell: &str| Number::parse(cell.trim()).is_some() || Instant::iso(cell.trim()).is_some();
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
