//! An error at a byte of a text file. Lines are not counted while all goes well: the file is read again to place it.

use std::io::{self, BufRead};

use super::quotes::{At, Syntax};
use crate::{Error, Position};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct Fault {
    pub error: Error,
    offset: Option<u64>,
    /// Set when `offset` is that of a CSV row, and the fault is in this field of the row.
    field: Option<(usize, Syntax)>,
}

impl Fault {
    pub fn at(offset: u64, error: Error) -> Self {
        Self { error, offset: Some(offset), field: None }
    }

    pub fn in_field(row_offset: u64, field: usize, syntax: Syntax, error: Error) -> Self {
        Self { error, offset: Some(row_offset), field: Some((field, syntax)) }
    }

    /// Of the faults that two ways of reading a file meet, the one that is further into the file.
    pub fn or_later(self, other: Self) -> Self {
        if other.offset > self.offset { other } else { self }
    }

    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// The fault's line and column, given the file from its start.
    pub fn position(&self, file: impl BufRead) -> Option<Position> {
        let (offset, mut bytes) = (self.offset?, file.bytes().map_while(Result::ok).peekable());
        let (mut position, mut first) = (Position { line: 1, column: 1 }, Vec::new());
        let (mut state, mut fields, mut in_row) = (At::FieldStart, 0, false);
        for at in 0.. {
            let Some(byte) = bytes.next() else { break };
            let is_break = matches!(byte, b'\n' | b'\r');
            match self.field {
                _ if at < offset => {}
                // A row's offset is before the line breaks that lead to it.
                Some(_) if is_break && !in_row => {}
                Some((field, syntax)) if fields < field && (!is_break || state == At::Quoted) => {
                    (state, in_row) = (syntax.next(state, byte).unwrap_or(At::Plain), true);
                    fields += usize::from(state == At::FieldStart);
                }
                _ => break,
            }
            // A character counts at its first byte.
            position.column += usize::from(byte & 0xC0 != 0x80);
            if byte == b'\n' || (byte == b'\r' && bytes.peek() != Some(&b'\n')) {
                position = Position { line: position.line + 1, column: 1 };
            }
            if at < BYTE_ORDER_MARK.len() as u64 {
                first.push(byte);
                position.column -= usize::from(first == BYTE_ORDER_MARK);
            }
        }
        Some(position)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, offset: None, field: None }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&io::Error> for Fault {
    fn from(error: &io::Error) -> Self {
        let ours = error.get_ref().and_then(|cause| {
            cause.downcast_ref::<Self>().cloned().or_else(|| cause.downcast_ref::<Error>().cloned().map(Self::from))
        });
        ours.unwrap_or_else(|| Error::storage(error.to_string()).into())
    }
}

pub fn not_text() -> Error {
    Error::data("this is not UTF-8 text")
        .with_hint("save the file as UTF-8, or \"CSV UTF-8\"; a compressed one must end in .gz, .zst, .bz2 or .xz")
}
