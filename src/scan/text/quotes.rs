//! The `csv` crate lets a stray quote swallow the rows after it. This reader fails on one instead.

use std::io::{self, Read};

use super::fault::Fault;
use crate::Error;

/// The marks of a CSV file.
#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// What may stand before a quote within quotes, besides another quote.
    pub escape: Option<u8>,
    /// Set when the user did not ask for `escape`, which then must not swallow a backslash that is part of a value.
    pub escape_is_guess: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum At {
    FieldStart,
    Plain,
    Quoted,
    Escaped,
    /// Just after a quote within quotes, which either ends the value or is the first of a pair.
    Quote,
    /// In the spaces after a quoted value.
    Closed,
}

impl Syntax {
    pub fn reader<R: Read>(self, input: R) -> csv::Reader<R> {
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).flexible(true).delimiter(self.delimiter).buffer_capacity(1 << 16);
        reader.quoting(self.quote.is_some()).quote(self.quote.unwrap_or(b'"')).escape(self.escape).from_reader(input)
    }

    /// The state after one more byte. `None` if a quoted value goes on after its closing quote.
    pub fn next(self, at: At, byte: u8) -> Option<At> {
        let is_quote = Some(byte) == self.quote;
        Some(match at {
            At::Quoted if is_quote => At::Quote,
            At::Quoted if Some(byte) == self.escape => At::Escaped,
            At::Quoted | At::Escaped => At::Quoted,
            At::Quote | At::FieldStart if is_quote => At::Quoted,
            _ if byte == self.delimiter || byte == b'\n' || byte == b'\r' => At::FieldStart,
            At::Quote | At::Closed if byte == b' ' => At::Closed,
            At::Quote | At::Closed => return None,
            At::FieldStart | At::Plain => At::Plain,
        })
    }

    /// Which fields of a row, as it is written, are in quotes.
    pub fn quoted_fields(self, row: &[u8]) -> Vec<usize> {
        let (mut at, mut field, mut quoted) = (At::FieldStart, 0, Vec::new());
        for &byte in row {
            let next = self.next(at, byte).unwrap_or(At::Plain);
            quoted.extend((at == At::FieldStart && next == At::Quoted).then_some(field));
            (at, field) = (next, field + usize::from(next == At::FieldStart));
        }
        quoted
    }
}

pub struct CheckedQuotes<R> {
    input: R,
    syntax: Syntax,
    at: At,
    offset: u64,
    opened_at: u64,
}

impl<R> CheckedQuotes<R> {
    /// `input` starts at the byte `offset` of its file.
    pub fn new(input: R, syntax: Syntax, offset: u64) -> Self {
        Self { input, syntax, at: At::FieldStart, offset, opened_at: offset }
    }

    fn step(&mut self, byte: u8) -> io::Result<()> {
        let Syntax { quote, escape, escape_is_guess, .. } = self.syntax;
        if self.at == At::FieldStart {
            self.opened_at = self.offset;
        } else if self.at == At::Escaped && escape_is_guess && ![quote, escape].contains(&Some(byte)) {
            let error =
                Error::data("backslashes escape this file's quotes, but this one stands before another character")
                    .with_hint("write it twice, or set the option `escape` to a backslash to leave it out");
            return Err(io::Error::other(Fault::at(self.offset - 1, error)));
        }
        self.at = self.syntax.next(self.at, byte).ok_or_else(|| self.unclosed())?;
        self.offset += 1;
        Ok(())
    }

    fn unclosed(&self) -> io::Error {
        let error = Error::data("this quoted value is not closed where its field ends")
            .with_hint("put the closing quote just before the separator, and write a quote inside it twice");
        io::Error::other(Fault::at(self.opened_at, error))
    }
}

impl<R: Read> Read for CheckedQuotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let has_quote = |bytes: &[u8]| self.syntax.quote.is_some_and(|quote| bytes.contains(&quote));
        match &buffer[..count] {
            [] if matches!(self.at, At::Quoted | At::Escaped) && !buffer.is_empty() => return Err(self.unclosed()),
            // With no quote in sight, only the last byte decides the state.
            bytes @ [rest @ .., last] if matches!(self.at, At::FieldStart | At::Plain) && !has_quote(bytes) => {
                self.offset += rest.len() as u64;
                self.step(*last)?;
            }
            bytes => bytes.iter().try_for_each(|&byte| self.step(byte))?,
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_quote_is_found_wherever_the_reads_end() {
        let syntax = Syntax { delimiter: b',', quote: Some(b'"'), escape: None, escape_is_guess: false };
        for (text, place) in [
            ("a,b\n1,\"x\"\"y\n,z\" \r\n5\" nail,\"\"", None),
            ("a,b\n1,2\n3,\"x\n4,y\n", Some((3, 3))),
            ("a,b\r10,\"x\r2,\"y\"\r", Some((2, 4))),
        ] {
            for split in 0..text.len() {
                let (head, tail) = text.as_bytes().split_at(split);
                let outcome = CheckedQuotes::new(head.chain(tail), syntax, 0).read_to_end(&mut Vec::new());
                let found = outcome.err().and_then(|error| Fault::from(error).position(text.as_bytes()));
                assert_eq!(found.map(|at| (at.line, at.column)), place, "{text:?} at {split}");
            }
        }
    }
}
