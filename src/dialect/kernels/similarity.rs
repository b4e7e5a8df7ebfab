//! How alike two texts are.

use std::collections::HashSet;

use super::per_row::Row;
use crate::{Error, Result};

/// The edit distance, which is at most the third argument if there is one.
pub fn levenshtein(row: Row) -> Result<i64> {
    Ok((strsim::levenshtein(row.text(0), row.text(1)) as i64).min(row.integer_or(2, i64::MAX).max(0)))
}

pub fn damerau_levenshtein(row: Row) -> Result<i64> {
    Ok(strsim::damerau_levenshtein(row.text(0), row.text(1)) as i64)
}

fn not_empty(row: Row<'_>) -> Result<(&str, &str)> {
    match (row.text(0), row.text(1)) {
        ("", _) | (_, "") => Err(Error::data("cannot measure the likeness of empty text")),
        pair => Ok(pair),
    }
}

pub fn hamming(row: Row) -> Result<i64> {
    let (a, b) = not_empty(row)?;
    strsim::hamming(a, b).map(|count| count as i64).map_err(|_| Error::data("the texts must have the same length"))
}

pub fn jaccard(row: Row) -> Result<f64> {
    let (a, b) = not_empty(row)?;
    let [a, b] = [a, b].map(|text| text.chars().collect::<HashSet<_>>());
    Ok(a.intersection(&b).count() as f64 / a.union(&b).count() as f64)
}

/// DuckDB's measure, which is 0 for empty text and below the third argument.
fn with_cutoff(row: Row, measure: fn(&str, &str) -> f64) -> f64 {
    let likeness = not_empty(row).map_or(0.0, |(a, b)| measure(a, b));
    if row.has(2) && likeness < row.double(2) { 0.0 } else { likeness }
}

pub fn jaro(row: Row) -> Result<f64> {
    Ok(with_cutoff(row, strsim::jaro))
}

pub fn jaro_winkler(row: Row) -> Result<f64> {
    Ok(with_cutoff(row, strsim::jaro_winkler))
}

/// Snowflake's measure: a whole percentage, regardless of case, which is 100 only for equal text. The results in its
/// manual count more of a common prefix than Winkler's four characters.
pub fn jaro_winkler_percent(row: Row) -> Result<i64> {
    let (a, b) = (row.text(0).to_lowercase(), row.text(1).to_lowercase());
    if a == b {
        return Ok(if a.is_empty() { 0 } else { 100 });
    }
    let jaro = strsim::jaro(&a, &b);
    let prefix = if jaro > 0.7 { a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count() } else { 0 };
    Ok((((jaro + 0.1 * prefix as f64 * (1.0 - jaro)) * 100.0 + 1e-9) as i64).min(99))
}

/// The first character and three digits. With `repeats_first`, a second letter that sounds like the first counts.
pub fn soundex(text: &str, repeats_first: bool) -> String {
    let digit = |c: char| {
        let sounds = ["BFPV", "CGJKQSXZ", "DT", "L", "MN", "R"];
        sounds.iter().position(|letters| letters.contains(c.to_ascii_uppercase())).map(|at| (b'1' + at as u8) as char)
    };
    let mut chars = text.chars();
    let first = chars.next().unwrap_or('0');
    let mut previous = digit(first).filter(|_| !repeats_first);
    let heard = chars.filter(|c| c.is_ascii_alphabetic() && !matches!(c.to_ascii_uppercase(), 'H' | 'W'));
    let digits = heard.map(digit).filter(|now| std::mem::replace(&mut previous, *now) != *now).flatten();
    format!("{first}{:0<3}", digits.take(3).collect::<String>())
}
