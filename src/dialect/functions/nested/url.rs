//! Snowflake's `parse_url`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::As::{Flag, Text};
use super::each_row;
use crate::Error;
use crate::dialect::functions::{Binding, SNOWFLAKE};
use crate::dialect::kernels::per_row::Cell;
use crate::dialect::types::JSON;

const NO_SCHEME: &str = "scheme not specified";

pub(super) const BINDINGS: &[Binding] = &[(SNOWFLAKE, "parse_url", 1..=2, |c| {
    each_row(&c, &[Text, Flag], JSON, |row| match parts(row.text(0)?) {
        Some(parts) => Cell::text(parts.to_string()),
        None if row.boolean(1) == Some(true) => Cell::text(json!({ "error": NO_SCHEME }).to_string()),
        None => Cell::fail(Error::data(format!("cannot read '{:.100}' as a URL: {NO_SCHEME}", row.text(0)?))),
    })
})];

/// The parts as they are written, with sorted keys as in every variant. A user's name stays with the host.
fn parts(url: &str) -> Option<Value> {
    let (scheme, rest) = url.split_once(':')?;
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    if !scheme.starts_with(|c: char| c.is_ascii_alphabetic()) || !scheme.chars().all(in_scheme) {
        return None;
    }
    let (rest, fragment) = cut(rest, '#');
    let (rest, query) = cut(rest, '?');
    let (host, port, path) = match rest.strip_prefix("//").map(|rest| cut(rest, '/')) {
        Some((server, path)) => match server.rsplit_once(':') {
            Some((host, port)) if port.bytes().all(|digit| digit.is_ascii_digit()) => (Some(host), Some(port), path),
            _ => (Some(server), None, path),
        },
        None => (None, None, Some(rest)),
    };
    let pairs = query.map(|query| query.split('&').filter(|pair| !pair.is_empty()).map(|pair| cut(pair, '=')));
    Some(json!({
        "fragment": fragment,
        "host": host,
        "parameters": pairs.map(BTreeMap::from_iter),
        "path": path,
        "port": port,
        "query": query,
        "scheme": scheme,
    }))
}

fn cut(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}
