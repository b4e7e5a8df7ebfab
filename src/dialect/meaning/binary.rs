//! Casts between text and binary. Snowflake's text is hex digits, and DuckDB's is ASCII with `\xFF` for other bytes.

use arrow::datatypes::DataType::BinaryView;

use super::Typed;
use crate::Error;
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::types::TEXT;
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

pub(super) fn to_binary(text: Typed, dialect: Dialect, or_null: bool) -> Typed {
    let read = PerRow::nullable(format!("{dialect} to binary {or_null}"), move |row| {
        let text = row.text(0)?;
        match if dialect == Snowflake { hex::decode(text).ok() } else { unescape(text) } {
            None if !or_null => Cell::fail(Error::data(format!("cannot read '{text:.100}' as binary"))),
            bytes => bytes.map(Cell::Bytes),
        }
    });
    Typed::kernel(read, [text], BinaryView)
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut pieces = Some(text).filter(|text| text.is_ascii())?.split('\\');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.strip_prefix('x')?.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?.into_iter().chain(rest.bytes()));
    }
    Some(bytes)
}

pub(super) fn from_binary(bytes: Typed, dialect: Dialect) -> Typed {
    let escaped = |byte: &u8| match byte {
        b' '..=b'~' if !matches!(byte, b'\\' | b'\'' | b'"') => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02X}"),
    };
    let write = PerRow::nullable(format!("{dialect} from binary"), move |row| match dialect {
        Snowflake => Cell::text(hex::encode_upper(row.bytes(0)?)),
        DuckDb => Cell::text(row.bytes(0)?.iter().map(escaped).collect::<String>()),
    });
    Typed::kernel(write, [bytes], TEXT)
}
