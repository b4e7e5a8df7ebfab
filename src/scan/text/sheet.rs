//! The rows of a CSV file, seed or source, as they stream. What spreadsheets add is dropped, or is named to the user.

use std::collections::HashSet;
use std::io::{BufRead, Cursor, Read};

use arrow::array::ArrayRef;
use csv::StringRecord;
use itertools::Itertools;

use super::csv_records::Records;
use super::fault::{BYTE_ORDER_MARK, Fault, not_text};
use super::layout::{ESCAPED_NULL, Findings, Layout, QuotedText, has_header, index_columns, is_blank, sample};
use super::quotes::Syntax;
use super::{BATCH_ROWS, Input, Profile, Reading, Spelling};
use crate::Error;

const HEAD_BYTES: u64 = 1 << 16;

pub struct Sheet {
    /// Each column's field and name. A field with no name must be empty in every row.
    pub names: Vec<(usize, String)>,
    pub spelling: Spelling,
    /// The separator that most rows of a one-column seed have, though its first line does not.
    pub other_separator: Option<u8>,
    layout: Layout,
    syntax: Syntax,
    records: Records,
    quoted_text: QuotedText,
    first: Row,
    has_header: bool,
    unnamed: Vec<usize>,
    /// The blank lines, and then the row, that have been read and are still to come.
    ahead: (usize, Option<Row>),
    /// The batch, of which the first `filled` rows count.
    rows: Vec<Row>,
    filled: usize,
}

/// A blank line has no fields.
#[derive(Clone, Default)]
struct Row {
    fields: StringRecord,
    has_quotes: bool,
    /// The fields that would be NULL, but for their quotes.
    literal: Vec<usize>,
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
        let likeliest = layout.likeliest_separator(text);
        let syntax = layout.syntax(delimiter.unwrap_or(likeliest));
        let (rows, likely_rows) = (sample(text, syntax), sample(text, layout.syntax(likeliest)));
        let is_one_column = |rows: &[StringRecord]| rows.first().is_some_and(|first| first.len() == 1);
        let other_separator =
            (spelling.is_seed && is_one_column(&rows) && likeliest != syntax.delimiter).then_some(likeliest);
        if let Some(other) = other_separator.filter(|_| !is_one_column(&likely_rows)) {
            let (other, own) = (other.escape_ascii(), syntax.delimiter.escape_ascii());
            let error = Error::data(format!("the header is separated by `{other}`, but the delimiter is `{own}`"))
                .with_hint(format!("set the seed's config `delimiter: \"{other}\"`, or remove a title line"));
            return Err(Fault::at(start, error));
        }
        let has_header = layout.header.map_or_else(|| has_header(&rows, &layout.names), Ok);
        let mut sheet = Self {
            names: Vec::new(),
            spelling: Spelling { has_semicolons: syntax.delimiter == b';', ..spelling.clone() },
            other_separator,
            layout: layout.clone(),
            syntax,
            records: Records::new(Box::new(Cursor::new(text.to_vec()).chain(input)), syntax, start),
            quoted_text: QuotedText::default(),
            first: Row::default(),
            has_header: has_header.map_err(|error| Fault::at(start, error))?,
            unnamed: Vec::new(),
            ahead: (0, None),
            rows: Vec::new(),
            filled: 0,
        };
        sheet.read_first()?;
        sheet.name_columns(index_columns(&rows))?;
        if spelling.is_load {
            sheet.quoted_text = QuotedText::new(sheet.first.fields.len());
        }
        Ok(sheet)
    }

    fn read_first(&mut self) -> Result<(), Fault> {
        let mut first = Row::default();
        loop {
            self.read(&mut first)?;
            let is_null_row = !self.has_header && first.fields.len() > 1;
            if first.fields.is_empty() || is_null_row || !first.fields.iter().all(is_blank) {
                break;
            }
        }
        self.ahead.1 = (!self.has_header && !first.fields.is_empty()).then(|| first.clone());
        self.first = first;
        Ok(())
    }

    /// The first `indexes` columns get DuckDB's names for those that have none.
    fn name_columns(&mut self, indexes: usize) -> Result<(), Fault> {
        let (first, given, mut seen) = (&self.first.fields, &self.layout.names, HashSet::new());
        let width = first.len();
        if given.len() > width && width > 0 {
            let message = format!("{} columns are named, but this row has {width} field(s)", given.len());
            return Err(self.records.fault(first, width, Error::data(message)));
        }
        for (field, written) in first.iter().enumerate() {
            let name = match given.get(field) {
                Some(name) => name.clone(),
                None if self.has_header && field >= indexes => written.trim().to_owned(),
                None => format!("column{field:0digits$}", digits = (width - 1).to_string().len()),
            };
            if name.is_empty() {
                self.unnamed.push(field);
            } else if seen.insert(name.to_lowercase()) {
                self.names.push((field, name));
            } else {
                let error = Error::data(format!("two columns are named `{name}`")).with_hint("rename one");
                return Err(self.records.fault(first, field, error));
            }
        }
        Ok(())
    }

    /// Moves on to the next batch of rows, and returns their count. It is 0 at the end.
    pub fn advance(&mut self) -> Result<usize, Fault> {
        let (mut rows, mut filled) = (std::mem::take(&mut self.rows), 0);
        while filled < BATCH_ROWS {
            if filled == rows.len() {
                rows.push(Row::default());
            }
            if !self.next_row(&mut rows[filled])? {
                break;
            }
            filled += 1;
        }
        (self.rows, self.filled) = (rows, filled);
        Ok(filled)
    }

    /// Moves to the next row, and is false at the end. A blank line is a row only in a file of one column, where that
    /// is how a NULL is written.
    fn next_row(&mut self, row: &mut Row) -> Result<bool, Fault> {
        let width = self.first.fields.len();
        while let (0, None) = self.ahead {
            let blank_lines = self.read(row)?;
            let is_row = !row.fields.is_empty() && (row.fields.len() >= width || !row.fields.iter().all(is_blank));
            if is_row {
                self.check(row)?;
            }
            if width == 1 && blank_lines > 0 {
                self.ahead = (blank_lines, is_row.then(|| std::mem::take(row)));
            } else if is_row || row.fields.is_empty() {
                return Ok(is_row);
            }
        }
        let (blank_lines, held) = &mut self.ahead;
        *row = held.take_if(|_| *blank_lines == 0).unwrap_or_default();
        *blank_lines = blank_lines.saturating_sub(1);
        Ok(true)
    }

    /// Reads one record, and returns the count of blank lines above it.
    fn read(&mut self, row: &mut Row) -> Result<usize, Fault> {
        let (written, Layout { nulls, quoted_nulls, .. }) = (self.records.read(&mut row.fields)?, &self.layout);
        row.has_quotes = self.syntax.quote.is_some_and(|quote| written.bytes.contains(&quote));
        row.literal.clear();
        let quoted_nulls = quoted_nulls.unwrap_or(!self.spelling.is_load);
        let is_literal = |cell: &str| cell == ESCAPED_NULL || (!quoted_nulls && nulls.iter().any(|null| null == cell));
        if row.has_quotes && row.fields.iter().any(is_literal) {
            row.literal = self.syntax.quoted_fields(written.bytes);
            row.literal.retain(|&field| row.fields.get(field).is_some_and(is_literal));
        }
        self.quoted_text.see(&row.fields, nulls, || self.syntax.quoted_fields(written.bytes));
        Ok(written.blank_lines)
    }

    fn check(&self, Row { fields: row, has_quotes, .. }: &Row) -> Result<(), Fault> {
        let first = &self.first.fields;
        let (expected, found) = (first.len(), row.len());
        let skip = if self.spelling.is_seed { "" } else { " (or set `skip`)" };
        let error =
            |field, message: String, hint: String| self.records.fault(row, field, Error::data(message).with_hint(hint));
        let is_like_first = row.as_slice().trim_start_matches('\u{feff}') == first.as_slice()
            && row.iter().skip(1).eq(first.iter().skip(1))
            && *has_quotes == self.first.has_quotes;
        if self.has_header && expected > 1 && is_like_first {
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
                Err(self.records.fault(first, field, error))
            }
            None => Ok(()),
        }
    }

    /// The text of a field, or `None` for NULL.
    fn cell<'a>(&self, row: &'a Row, field: usize) -> Option<&'a str> {
        row.fields.get(field).filter(|cell| match self.spelling.is_seed {
            true => !is_blank(cell) && !cell.trim().eq_ignore_ascii_case("null"),
            false => self.layout.nulls.iter().all(|null| null != cell) || row.literal.contains(&field),
        })
    }

    /// One field of each row of the batch.
    fn cells(&self, field: usize) -> impl Iterator<Item = Option<&str>> {
        self.rows[..self.filled].iter().map(move |row| self.cell(row, field))
    }

    /// Reads all the rows that are left. Returns their count, and a profile whose fields are the columns.
    pub fn describe(&mut self) -> Result<(u64, Profile), Fault> {
        let (mut rows, mut null_rows, mut columns) = (0, 0, Profile::default());
        columns.fields = self.names.iter().map(|(_, name)| (name.clone(), Profile::default())).collect();
        while self.advance()? > 0 {
            rows += self.filled as u64;
            for ((field, _), (_, profile)) in self.names.iter().zip(&mut columns.fields) {
                self.cells(*field).flatten().for_each(|cell| profile.observe(cell, &self.spelling));
            }
            for row in &self.rows[..self.filled] {
                let mut cells = row.fields.iter().enumerate();
                null_rows += u64::from(cells.all(|(field, cell)| is_blank(cell) && self.cell(row, field).is_none()));
            }
        }
        for ((field, _), (_, profile)) in self.names.iter().zip(&mut columns.fields) {
            if self.quoted_text.fields.contains(field) {
                profile.keep_text();
            }
        }
        columns.findings = Findings { null_rows, ..self.layout.findings };
        Ok((rows, columns))
    }

    /// The batch's values in one of [`Self::names`]. `misfit` gives the error for a value that does not fit.
    pub fn column(&self, column: usize, reading: &Reading, misfit: &dyn Fn(&str) -> Error) -> Result<ArrayRef, Fault> {
        let (field, cells) = (self.names[column].0, self.cells(self.names[column].0).collect_vec());
        let values = reading.convert(&cells, &self.spelling);
        values.map_err(|row| self.records.fault(&self.rows[row].fields, field, misfit(cells[row].unwrap_or_default())))
    }
}
