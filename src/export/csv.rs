//! Rows as CSV. Arrow's own writer refuses lists and structs, and writes NULL and empty text alike.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use itertools::Itertools;

use super::json;
use super::rows::{Purpose, texts};
use crate::scan::text::is_number_or_boolean;

pub fn encode(batch: &RecordBatch, with_header: bool, purpose: Purpose) -> Result<Vec<u8>, ArrowError> {
    let (mut out, fields) = (String::new(), batch.schema_ref().fields());
    if with_header {
        fields.iter().for_each(|field| push_field(&mut out, field.name(), needs_quotes(field.name(), purpose)));
        end_line(&mut out);
    }
    let written = |(field, values): (&FieldRef, &ArrayRef)| match purpose {
        Purpose::Export if values.data_type().is_nested() => json::texts(field, values),
        _ => texts(values),
    };
    let columns: Vec<_> = fields.iter().zip(batch.columns()).map(written).try_collect()?;
    for row in 0..batch.num_rows() {
        for (field, column) in fields.iter().zip(&columns) {
            let text = column.value(row);
            // A row must not look like the header again, nor text like another type.
            let is_mistakable =
                || text == field.name() || (field.data_type().is_string() && is_number_or_boolean(text));
            let is_quoted = needs_quotes(text, purpose) || (purpose == Purpose::Export && is_mistakable());
            push_field(&mut out, text, is_quoted && column.is_valid(row));
        }
        end_line(&mut out);
    }
    Ok(out.into_bytes())
}

/// An export also quotes what a reader may take for another separator, a blank line or a NULL.
fn needs_quotes(text: &str, purpose: Purpose) -> bool {
    let may_mislead = || text.contains([';', '|', '\t']) || text.trim_start().is_empty() || text == "\\N";
    text.is_empty() || text.contains([',', '"', '\n', '\r']) || (purpose == Purpose::Export && may_mislead())
}

fn push_field(out: &mut String, text: &str, is_quoted: bool) {
    if is_quoted {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.push_str(text);
    }
    out.push(',');
}

fn end_line(out: &mut String) {
    out.pop();
    out.push('\n');
}
