//! The `csv` crate lets a stray quote swallow the rows after it. This reader fails on one instead.

use std::io::{self, Read};

use crate::Error;

#[derive(Clone, Copy, PartialEq)]
enum At {
    FieldStart,
    Plain,
    Quoted,
    /// Just after a quote within quotes, which either ends the value or is the first of a pair.
    Quote,
    /// In the spaces after a quoted value.
    Closed,
}

pub struct CheckedQuotes<R> {
    input: R,
    delimiter: u8,
    at: At,
    line: usize,
    opened_on: usize,
}

impl<R> CheckedQuotes<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, at: At::FieldStart, line: 1, opened_on: 1 }
    }

    fn step(&mut self, byte: u8) -> io::Result<()> {
        self.at = match (self.at, byte) {
            (At::Quoted, b'"') => At::Quote,
            (At::Quoted, _) | (At::Quote, b'"') => At::Quoted,
            (At::FieldStart, b'"') => {
                self.opened_on = self.line;
                At::Quoted
            }
            _ if byte == self.delimiter || byte == b'\n' || byte == b'\r' => At::FieldStart,
            (At::Quote | At::Closed, b' ') => At::Closed,
            (At::Quote | At::Closed, _) => return Err(self.unclosed()),
            (At::FieldStart | At::Plain, _) => At::Plain,
        };
        self.line += usize::from(byte == b'\n');
        Ok(())
    }

    fn unclosed(&self) -> io::Error {
        let message = format!("the quote that opens on line {} does not close at the end of a value", self.opened_on);
        io::Error::other(Error::data(message).with_hint("close it, and write a quote within a value as two"))
    }
}

impl<R: Read> Read for CheckedQuotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        match &buffer[..count] {
            [] if self.at == At::Quoted && !buffer.is_empty() => return Err(self.unclosed()),
            // With no quote in sight, only the last byte decides the state.
            bytes @ [rest @ .., last] if matches!(self.at, At::FieldStart | At::Plain) && !bytes.contains(&b'"') => {
                self.line += rest.iter().filter(|&&byte| byte == b'\n').count();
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
        for (text, line) in [
            ("a,b\n1,\"x\"\"y\n,z\" \r\n5\" nail,\"\"", None),
            ("a,b\n1,2\n3,\"x\n4,y\n", Some(3)),
            ("a,b\n1,\"x\n2,\"y\"\n", Some(2)),
        ] {
            for split in 0..text.len() {
                let (head, tail) = text.as_bytes().split_at(split);
                let outcome = CheckedQuotes::new(head.chain(tail), b',').read_to_end(&mut Vec::new());
                let is_on =
                    |line| outcome.as_ref().is_err_and(|error| error.to_string().contains(&format!("line {line} ")));
                assert!(line.map_or(outcome.is_ok(), is_on), "{text:?} at {split}: {outcome:?}");
            }
        }
    }
}
