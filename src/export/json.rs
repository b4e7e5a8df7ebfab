//! Rows as JSON, with the values that Arrow's own writer would lose or refuse.

use std::sync::Arc;

use arrow::array::{Array, AsArray, LargeStringArray, MapArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};

use super::rows::{self, Purpose};
use crate::scan::text::{JSON_NULL, is_json};

pub fn encode(batch: &RecordBatch, purpose: Purpose) -> Result<Vec<u8>, ArrowError> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Values(purpose)));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

/// Each value's JSON, for an export.
pub fn texts(field: &FieldRef, values: &dyn Array) -> Result<LargeStringArray, ArrowError> {
    let factory = Arc::new(Values(Purpose::Export));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(factory);
    let mut encoder = make_encoder(field, values, &options)?;
    Ok((0..values.len()).map(|row| values.is_valid(row).then(|| text_of(&mut encoder, row))).collect())
}

fn text_of(encoder: &mut NullableEncoder<'_>, row: usize) -> String {
    let mut bytes = Vec::new();
    encoder.encode(row, &mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Debug)]
struct Values(Purpose);

impl EncoderFactory for Values {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::LargeUtf8 => Box::new(Embedded(array.as_string(), self.0)),
            DataType::Map(..) => Box::new(Entries::new(array.as_map(), options)?),
            kind if kind.is_floating() => Box::new(Floats(rows::texts(array)?)),
            kind if kind.is_temporal() => Box::new(Strings(rows::texts(array)?)),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

fn push_string(out: &mut Vec<u8>, text: &str) {
    out.extend(serde_json::Value::from(text).to_string().bytes());
}

struct Strings(LargeStringArray);

impl Encoder for Strings {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        push_string(out, self.0.value(row));
    }
}

/// NaN and the infinities are bare words, as Python and DuckDB write them. Arrow would write `null`.
struct Floats(LargeStringArray);

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = match self.0.value(row) {
            "inf" => "Infinity",
            "-inf" => "-Infinity",
            other => other,
        };
        out.extend_from_slice(text.as_bytes());
    }
}

/// JSON and VARIANT values, which are Arrow's large strings, as JSON and not as text.
struct Embedded<'a>(&'a LargeStringArray, Purpose);

impl Encoder for Embedded<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0.value(row) {
            text if self.1 == Purpose::Export && text.trim_ascii() == "null" => out.extend(JSON_NULL.bytes()),
            // Valid JSON has line breaks only between its values.
            text if is_json(text) => out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r'))),
            text => push_string(out, text),
        }
    }
}

/// A map as an object, whatever the type of its keys.
struct Entries<'a> {
    offsets: &'a [i32],
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl<'a> Entries<'a> {
    fn new(map: &'a MapArray, options: &'a EncoderOptions) -> Result<Self, ArrowError> {
        let part = |at: usize| make_encoder(&map.entries().fields()[at], map.entries().column(at), options);
        Ok(Self { offsets: map.value_offsets(), keys: part(0)?, values: part(1)? })
    }
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (nth, entry) in (self.offsets[row] as usize..self.offsets[row + 1] as usize).enumerate() {
            out.extend((nth > 0).then_some(b','));
            match text_of(&mut self.keys, entry) {
                key if key.starts_with('"') => out.extend(key.bytes()),
                key => push_string(out, &key),
            }
            out.push(b':');
            match self.values.is_null(entry) {
                true => out.extend(b"null"),
                false => self.values.encode(entry, out),
            }
        }
        out.push(b'}');
    }
}
