//! The records of a CSV file, with what the `csv` crate leaves unsaid: blank lines, and which fields have quotes.

use std::io::{self, Read};

use csv::StringRecord;

use super::fault::{Fault, not_text};
use super::quotes::{CheckedQuotes, Syntax};
use crate::Error;

pub struct Records {
    syntax: Syntax,
    /// The byte of the file at which `reader` starts.
    start: u64,
    reader: csv::Reader<Recorded>,
    ended_in_return: bool,
}

/// The bytes from which a record was read.
pub struct Written<'a> {
    /// How many blank lines lie just above the record, or above the end of the file.
    pub blank_lines: usize,
    pub bytes: &'a [u8],
}

/// Keeps the bytes that it has passed on, until their record is read.
struct Recorded {
    input: CheckedQuotes<Box<dyn Read + Send>>,
    bytes: Vec<u8>,
    used: usize,
}

impl Read for Recorded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.bytes.drain(..std::mem::take(&mut self.used));
        self.bytes.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

impl Records {
    /// `input` starts at the byte `start` of its file.
    pub fn new(input: Box<dyn Read + Send>, syntax: Syntax, start: u64) -> Self {
        let input = Recorded { input: CheckedQuotes::new(input, syntax, start), bytes: Vec::new(), used: 0 };
        Self { syntax, start, reader: syntax.reader(input), ended_in_return: false }
    }

    /// Fills in the next record, which has no fields at the end of the file.
    pub fn read(&mut self, record: &mut StringRecord) -> Result<Written<'_>, Fault> {
        let before = self.reader.position().byte();
        if !self.reader.read_record(record).map_err(|error| self.unreadable(&error))? {
            record.clear();
        }
        let (count, recorded) = ((self.reader.position().byte() - before) as usize, self.reader.get_mut());
        recorded.used += count;
        let (mut bytes, mut blank_lines) = (&recorded.bytes[recorded.used - count..recorded.used], 0);
        while let [byte @ (b'\r' | b'\n'), rest @ ..] = bytes {
            blank_lines += usize::from(*byte == b'\r' || !self.ended_in_return);
            (self.ended_in_return, bytes) = (*byte == b'\r', rest);
        }
        self.ended_in_return = bytes.ends_with(b"\r");
        Ok(Written { blank_lines, bytes })
    }

    pub fn fault(&self, record: &StringRecord, field: usize, error: Error) -> Fault {
        Fault::in_field(self.start + record.position().map_or(0, csv::Position::byte), field, self.syntax, error)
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
