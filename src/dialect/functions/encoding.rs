//! Digests, identifiers, and conversions between text and binary.

use arrow::datatypes::DataType::{BinaryView, Int64};
use datafusion::functions::{crypto, string};
use itertools::Itertools;
use uuid::Uuid;

use super::numeric::chance;
use super::{BOTH, Binding, Call, DUCKDB, MANY, SNOWFLAKE};
use crate::Result;
use crate::dialect::kernels::encoding::{self, from_base64, from_digits, from_hex, md5_halves, utf8};
use crate::dialect::kernels::per_row::{Output, Row};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{TEXT, digits};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "md5", 1..=1, |call| Typed::builtin(crypto::md5(), vec![call.bytes(0)?])),
    (SNOWFLAKE, "md5_hex", 1..=1, |call| Typed::builtin(crypto::md5(), vec![call.bytes(0)?])),
    (SNOWFLAKE, "md5_binary", 1..=1, |call| of_bytes(&call, encoding::md5)),
    (SNOWFLAKE, "md5_number_upper64", 1..=1, |call| of_bytes(&call, |row| Ok(i128::from(md5_halves(row).0)))),
    (SNOWFLAKE, "md5_number_lower64", 1..=1, |call| of_bytes(&call, |row| Ok(i128::from(md5_halves(row).1)))),
    (DUCKDB, "md5_number_upper", 1..=1, |call| of_bytes(&call, |row| Ok(i128::from(md5_halves(row).0.swap_bytes())))),
    (DUCKDB, "md5_number_lower", 1..=1, |call| of_bytes(&call, |row| Ok(i128::from(md5_halves(row).1.swap_bytes())))),
    (BOTH, "sha1", 1..=1, |call| of_bytes(&call, |row| encoding::sha1(row).map(hex::encode))),
    (SNOWFLAKE, "sha1_hex", 1..=1, |call| of_bytes(&call, |row| encoding::sha1(row).map(hex::encode))),
    (SNOWFLAKE, "sha1_binary", 1..=1, |call| of_bytes(&call, encoding::sha1)),
    (SNOWFLAKE, "sha2 sha2_hex", 1..=2, |call| of_bytes(&call, |row| encoding::sha2(row).map(hex::encode))),
    (SNOWFLAKE, "sha2_binary", 1..=2, |call| of_bytes(&call, encoding::sha2)),
    (DUCKDB, "sha256", 1..=1, |call| of_bytes(&call, |row| encoding::sha2(row).map(hex::encode))),
    (BOTH, "hash", 0..=MANY, refuse_hash),
    (SNOWFLAKE, "hash_agg", 0..=MANY, refuse_hash),
    (SNOWFLAKE, "uuid_string", 0..=2, |call| match call.args.len() {
        0 => Typed::builtin(string::uuid(), Vec::new()),
        1 => Err(call.mismatch()),
        _ => call.per_row(&[TEXT], encoding::named_uuid),
    }),
    (DUCKDB, "uuid uuidv4 gen_random_uuid", 0..=0, |_| Typed::builtin(string::uuid(), Vec::new())),
    (DUCKDB, "uuidv7", 0..=0, |call| Ok(call.compute(vec![chance()?], |_| Ok(Uuid::now_v7().to_string())))),
    (DUCKDB, "uuid_extract_version", 1..=1, |call| call.per_row(&[TEXT], encoding::uuid_version)),
    (SNOWFLAKE, "hex_encode", 1..=2, |call| of_bytes(&call, encoding::to_hex)),
    (SNOWFLAKE, "base64_encode", 1..=3, |call| of_bytes(&call, encoding::to_base64)),
    (DUCKDB, "encode", 1..=1, |call| call.per_row(&[TEXT], |row| Ok(row.bytes(0).to_vec()))),
    (DUCKDB, "decode", 1..=1, |call| of_bytes(&call, |row| utf8(row.bytes(0).to_vec()))),
    (DUCKDB, "hex to_hex", 1..=1, |call| match digits(&call.args[0].data_type) {
        Some(_) => call.per_row(&[Int64], |row| Ok(format!("{:X}", row.integer(0)))),
        None => of_bytes(&call, encoding::to_hex),
    }),
    (DUCKDB, "bin to_binary", 1..=1, |call| match digits(&call.args[0].data_type) {
        Some(_) => call.per_row(&[Int64], |row| Ok(format!("{:b}", row.integer(0)))),
        None => of_bytes(&call, |row| Ok(row.bytes(0).iter().map(|byte| format!("{byte:08b}")).join(""))),
    }),
    (DUCKDB, "unhex from_hex", 1..=1, |call| call.per_row(&[TEXT], |row| from_digits(row.text(0), 4))),
    (DUCKDB, "unbin from_binary", 1..=1, |call| call.per_row(&[TEXT], |row| from_digits(row.text(0), 1))),
    (DUCKDB, "base64 to_base64", 1..=1, |call| of_bytes(&call, encoding::to_base64)),
    (DUCKDB, "from_base64", 1..=1, |call| call.per_row(&[TEXT], from_base64)),
    (DUCKDB, "to_base", 2..=3, |call| call.per_row(&[Int64], encoding::to_base)),
    (DUCKDB, "url_encode", 1..=1, |call| call.per_row(&[TEXT], encoding::url_encode)),
    (DUCKDB, "url_decode", 1..=1, |call| call.per_row(&[TEXT], encoding::url_decode)),
];

pub(super) const FALLIBLE: &[Binding] = &[
    (SNOWFLAKE, "hex_decode_binary", 1..=1, |call| call.per_row(&[TEXT], from_hex)),
    (SNOWFLAKE, "hex_decode_string", 1..=1, |call| call.per_row(&[TEXT], |row| utf8(from_hex(row)?))),
    (SNOWFLAKE, "base64_decode_binary", 1..=2, |call| call.per_row(&[TEXT], from_base64)),
    (SNOWFLAKE, "base64_decode_string", 1..=2, |call| call.per_row(&[TEXT], |row| utf8(from_base64(row)?))),
    (SNOWFLAKE, "to_binary", 1..=2, to_binary),
];

/// A function of binary or text, and perhaps of a number and further text.
fn of_bytes<R: Output + 'static>(call: &Call, function: fn(Row) -> Result<R>) -> Result<Typed> {
    call.per_row(&[call.bytes(0)?.data_type, Int64, TEXT], function)
}

fn refuse_hash(call: Call) -> Result<Typed> {
    Err(unsupported(format!("`{}`, since its values would not be the warehouse's", call.name))
        .with_hint("use `md5`, which gives the same values everywhere"))
}

/// The function for the encoding that the second argument names. Its kernel is named after that, so that two differ.
fn encoded<R: Output + 'static>(call: &Call, [hex, base64, utf8]: [fn(Row) -> Result<R>; 3]) -> Result<Typed> {
    let encoding = call.constant_text_or(1, "hex")?;
    let function = match encoding.to_lowercase().as_str() {
        "hex" => hex,
        "base64" => base64,
        "utf-8" | "utf8" => utf8,
        _ => return Err(call.not_constant(1, "'HEX', 'BASE64' or 'UTF-8'")),
    };
    let name = format!("{}_{encoding}", call.name);
    Ok(Call { name: &name, ..call.clone() }.compute(vec![call.bytes(0)?], function))
}

fn to_binary(call: Call) -> Result<Typed> {
    let decoded = encoded(&call, [from_hex, from_base64, |row| Ok(row.bytes(0).to_vec())])?;
    Ok(if call.args[0].data_type == BinaryView { call.arg(0) } else { decoded })
}

pub(super) fn binary_as_text(call: &Call) -> Result<Typed> {
    encoded(call, [encoding::to_hex, encoding::to_base64, |row| utf8(row.bytes(0).to_vec())])
}
