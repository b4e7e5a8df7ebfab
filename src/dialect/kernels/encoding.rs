//! Digests, and bytes as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use md5::Md5;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use uuid::{Builder, Uuid};

use super::per_row::Row;
use crate::{Error, Result};

/// The last two digits of base64, and its padding.
const BASE64_SYMBOLS: &str = "+/=";
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

fn unreadable(text: &str, kind: &str) -> Error {
    Error::data(format!("cannot read '{text:.100}' as {kind}"))
}

pub fn md5(row: Row) -> Result<Vec<u8>> {
    Ok(Md5::digest(row.bytes(0)).to_vec())
}

/// The halves of the digest, as big-endian numbers.
pub fn md5_halves(row: Row) -> (u64, u64) {
    let digest = u128::from_be_bytes(Md5::digest(row.bytes(0)).into());
    ((digest >> 64) as u64, digest as u64)
}

pub fn sha1(row: Row) -> Result<Vec<u8>> {
    Ok(Sha1::digest(row.bytes(0)).to_vec())
}

pub fn sha2(row: Row) -> Result<Vec<u8>> {
    Ok(match row.integer_or(1, 256) {
        224 => Sha224::digest(row.bytes(0)).to_vec(),
        256 => Sha256::digest(row.bytes(0)).to_vec(),
        384 => Sha384::digest(row.bytes(0)).to_vec(),
        512 => Sha512::digest(row.bytes(0)).to_vec(),
        other => return Err(Error::data(format!("a SHA-2 digest has 224, 256, 384 or 512 bits, not {other}"))),
    })
}

fn uuid(row: Row) -> Result<Uuid> {
    Uuid::parse_str(row.text(0)).map_err(|_| unreadable(row.text(0), "a UUID"))
}

pub fn uuid_version(row: Row) -> Result<i64> {
    Ok(uuid(row)?.get_version_num() as i64)
}

/// The version 5 UUID of a namespace and a name.
pub fn named_uuid(row: Row) -> Result<String> {
    let digest = Sha1::digest([uuid(row)?.as_bytes(), row.bytes(1)].concat());
    Ok(Builder::from_sha1_bytes(std::array::from_fn(|at| digest[at])).into_uuid().to_string())
}

pub fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| Error::data("the bytes are not UTF-8 text"))
}

/// Hex digits, in capitals unless the second argument is 0.
pub fn to_hex(row: Row) -> Result<String> {
    match row.integer_or(1, 1) {
        0 => Ok(hex::encode(row.bytes(0))),
        1 => Ok(hex::encode_upper(row.bytes(0))),
        other => Err(Error::data(format!("hex digits take 0 for lower case or 1 for upper case, not {other}"))),
    }
}

pub fn from_hex(row: Row) -> Result<Vec<u8>> {
    hex::decode(row.text(0)).map_err(|_| unreadable(row.text(0), "hex"))
}

/// The bytes for digits of so many bits each. A first byte that is short of digits starts with zeros.
pub fn from_digits(text: &str, bits: usize) -> Result<Vec<u8>> {
    let byte = |digits: &[u8]| {
        let value = |byte: u32, digit: &u8| Some((byte << bits) + char::from(*digit).to_digit(1 << bits)?);
        digits.iter().try_fold(0, value).map(|byte| byte as u8)
    };
    let bytes = text.as_bytes().rchunks(8 / bits).rev().map(byte).collect::<Option<_>>();
    bytes.ok_or_else(|| unreadable(text, if bits == 4 { "hex" } else { "bits" }))
}

/// Swaps each of some characters for the one at its place among others.
fn swapped(text: &str, from: &str, to: &str) -> String {
    text.chars().map(|c| from.chars().zip(to.chars()).find(|(old, _)| *old == c).map_or(c, |(_, new)| new)).collect()
}

/// Takes bytes, and perhaps the length of a line and other symbols.
pub fn to_base64(row: Row) -> Result<String> {
    let text = BASE64_STANDARD.encode(row.bytes(0));
    let text = if row.has(2) { swapped(&text, BASE64_SYMBOLS, row.text(2)) } else { text };
    Ok(match row.integer_or(1, 0) {
        ..=0 => text,
        width => text.chars().chunks(width as usize).into_iter().map(String::from_iter).join("\n"),
    })
}

/// Takes text, which may be in lines, and perhaps other symbols.
pub fn from_base64(row: Row) -> Result<Vec<u8>> {
    let text = swapped(&row.text(0).replace(['\n', '\r'], ""), row.text_or(1, ""), BASE64_SYMBOLS);
    BASE64_STANDARD.decode(text).map_err(|_| unreadable(row.text(0), "base64"))
}

/// Takes a number, a radix, and perhaps the least number of digits.
pub fn to_base(row: Row) -> Result<String> {
    let (radix @ 2..=36, width @ 0..=64) = (row.integer(1), row.integer_or(2, 0)) else {
        return Err(Error::data("`to_base` takes a radix from 2 to 36, and a length up to 64"));
    };
    if row.integer(0) < 0 {
        return Err(Error::data("`to_base` does not take a negative number"));
    }
    let quotients = std::iter::successors(Some(row.integer(0)), |rest| Some(rest / radix).filter(|rest| *rest > 0));
    let digits = quotients.filter_map(|rest| char::from_digit((rest % radix) as u32, radix as u32)).collect_vec();
    Ok(format!("{:0>1$}", digits.iter().rev().collect::<String>().to_uppercase(), width as usize))
}

pub fn url_encode(row: Row) -> Result<String> {
    Ok(utf8_percent_encode(row.text(0), URL_RESERVED).to_string())
}

pub fn url_decode(row: Row) -> Result<String> {
    utf8(percent_decode_str(row.text(0)).collect())
}
