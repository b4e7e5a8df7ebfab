//! A seed's text as a header and rows of equal width. Whatever could be misread is an error with its place.

use std::path::Path;
use std::sync::Arc;

use csv::StringRecord;

use crate::{Error, Location, Position, Result};

const SEPARATORS: [(char, &str); 4] = [(',', ","), (';', ";"), ('\t', "\\t"), ('|', "|")];

/// The cells of a CSV file.
pub(super) struct Sheet<'a> {
    path: &'a Path,
    text: &'a str,
    /// The column names, without unnamed columns that are empty throughout.
    pub names: Vec<(usize, String)>,
    pub rows: Vec<StringRecord>,
    /// Rows that had separators and no values.
    pub blank_rows: usize,
}

impl<'a> Sheet<'a> {
    /// Splits `bytes`, the content of the file that errors call `path`.
    pub fn parse(path: &'a Path, bytes: &'a [u8], delimiter: u8) -> Result<Self> {
        let text = decode(path, bytes)?.trim_start_matches('\u{feff}');
        let mut sheet = Self { path, text, names: Vec::new(), rows: Vec::new(), blank_rows: 0 };
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
        let mut header = None;
        for record in reader.into_records() {
            let record = record.map_err(|error| sheet.error_at(0, error.to_string()))?;
            match &header {
                _ if record.iter().all(is_blank) => sheet.blank_rows += usize::from(record.len() > 1),
                None => {
                    sheet.check_separator(&record, delimiter)?;
                    sheet.check_quotes(&record)?;
                    header = Some(record);
                }
                Some(header) => {
                    sheet.check_quotes(&record)?;
                    sheet.check_row(header, &record)?;
                    sheet.rows.push(record);
                }
            }
        }
        let header = header
            .ok_or_else(|| sheet.error_at(0, "the seed is empty").with_hint("its first line names the columns"))?;
        sheet.name_columns(&header)?;
        Ok(sheet)
    }

    /// An error that points at one cell.
    pub fn error(&self, record: &StringRecord, column: usize, message: impl Into<String>) -> Error {
        let offset = self.cell_starts(record).take(column + 1).last().unwrap_or(0);
        self.error_at(offset, message)
    }

    fn error_at(&self, offset: usize, message: impl Into<String>) -> Error {
        let position = end_of(self.text.get(..offset).unwrap_or(self.text));
        let location = Location { path: self.path.into(), position: Some(position), text: Some(Arc::from(self.text)) };
        Error::data(message).at(location)
    }

    /// The byte at which each cell starts, which is right up to the first badly quoted one.
    fn cell_starts(&self, record: &StringRecord) -> impl Iterator<Item = usize> {
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let line_breaks = self.rest(start).bytes().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        record.iter().scan(start + line_breaks, |next, cell| {
            let start = *next;
            let quotes = if self.rest(start).starts_with('"') { 2 + cell.matches('"').count() } else { 0 };
            *next += cell.len() + quotes + 1;
            Some(start)
        })
    }

    fn rest(&self, offset: usize) -> &str {
        self.text.get(offset..).unwrap_or_default()
    }

    /// The CSV reader forgives a quote that is never closed, and would take the following rows as one value.
    fn check_quotes(&self, record: &StringRecord) -> Result<()> {
        for (start, cell) in self.cell_starts(record).zip(record) {
            if let Some(inside) = self.rest(start).strip_prefix('"')
                && !inside.strip_prefix(&cell.replace('"', "\"\"")).is_some_and(|after| after.starts_with('"'))
            {
                return Err(self
                    .error_at(start, "this quoted value is not closed where its field ends")
                    .with_hint("put the closing quote just before the separator, and write a quote inside it twice"));
            }
        }
        Ok(())
    }

    fn check_separator(&self, header: &StringRecord, delimiter: u8) -> Result<()> {
        let start = self.cell_starts(header).next().unwrap_or(0);
        let is_one_quoted_name = self.rest(start).starts_with(&format!("\"{}\"", &header[0]));
        let other = SEPARATORS.iter().find(|(other, _)| *other != char::from(delimiter) && header[0].contains(*other));
        match other {
            Some((_, other)) if header.len() == 1 && !is_one_quoted_name => {
                let delimiter = delimiter.escape_ascii();
                Err(self
                    .error_at(
                        start,
                        format!("the header is separated by `{other}`, but the delimiter is `{delimiter}`"),
                    )
                    .with_hint(format!("set the seed's config `delimiter: \"{other}\"`, or remove a title line")))
            }
            _ => Ok(()),
        }
    }

    fn check_row(&self, header: &StringRecord, row: &StringRecord) -> Result<()> {
        let (expected, found) = (header.len(), row.len());
        if expected > 1 && row == header {
            return Err(self.error(row, 0, "this row repeats the header").with_hint("remove it"));
        }
        if found < expected || !row.iter().skip(expected).all(is_blank) {
            let hint = match found > expected {
                true => "remove any title above the header, and put quotes around a value that contains the delimiter",
                false => "give every row a field for each column, even an empty one",
            };
            let message = format!("this row has {found} field(s), but the header has {expected}");
            return Err(self.error(row, expected.min(found), message).with_hint(hint));
        }
        Ok(())
    }

    fn name_columns(&mut self, header: &StringRecord) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        for (column, name) in header.iter().map(str::trim).enumerate() {
            if name.is_empty() {
                if self.rows.iter().all(|row| is_blank(&row[column])) {
                    continue;
                }
                let message = format!("column {} has values but no name", column + 1);
                return Err(self
                    .error(header, column, message)
                    .with_hint("name it, or remove a title above the header"));
            }
            if !seen.insert(name.to_lowercase()) {
                return Err(self
                    .error(header, column, format!("two columns are named `{name}`"))
                    .with_hint("rename one"));
            }
            self.names.push((column, name.to_owned()));
        }
        Ok(())
    }
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// UTF-16 without a byte order mark is valid UTF-8 with NULs in it, so a NUL ends the text too.
fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text = valid.split('\0').next().unwrap_or_default();
    if text.len() == bytes.len() {
        return Ok(text);
    }
    let location = Location { path: path.into(), position: Some(end_of(text)), text: None };
    Err(Error::data("the seed is not UTF-8 text").with_hint("save it as \"CSV UTF-8\"").at(location))
}

fn end_of(text: &str) -> Position {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Position { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
}
