//! Text functions that also take binary. Each byte stands in as the character of its number, so that one
//! lowering serves both.

use arrow::datatypes::DataType::BinaryView;

use super::{Call, Lower};
use crate::Result;
use crate::dialect::kernels::per_row::{PerRow, Row};
use crate::dialect::meaning::Typed;
use crate::dialect::types::TEXT;
use incx_storage::format::Dialect::Snowflake;

const NAMES: &str = "charindex concat concat_ws contains endswith insert left lpad position reverse right rpad startswith substr substring";

pub(super) fn applies(call: &Call) -> bool {
    let names = if call.dialect == Snowflake { NAMES } else { "repeat" };
    call.args.iter().any(|arg| arg.data_type == BinaryView) && names.split(' ').any(|name| name == call.name)
}

/// Lowers a text function on binary arguments. Text and binary do not mix, and binary has no default padding.
pub(super) fn on_bytes(mut call: Call, lower: Lower) -> Result<Typed> {
    if call.args.iter().any(|arg| arg.data_type == TEXT) || (call.name.ends_with("pad") && !call.has(2)) {
        return Err(call.mismatch());
    }
    for arg in call.args.iter_mut().filter(|arg| arg.data_type == BinaryView) {
        *arg = Typed::kernel(PerRow::new("as_characters", Snowflake, as_characters), [arg.clone()], TEXT);
    }
    let result = lower(call)?;
    Ok(match result.data_type {
        TEXT => Typed::kernel(PerRow::new("as_bytes", Snowflake, as_bytes), [result], BinaryView),
        _ => result,
    })
}

fn as_characters(row: Row) -> Result<String> {
    Ok(row.bytes(0).iter().copied().map(char::from).collect())
}

fn as_bytes(row: Row) -> Result<Vec<u8>> {
    Ok(row.text(0).chars().map(|c| c as u8).collect())
}
