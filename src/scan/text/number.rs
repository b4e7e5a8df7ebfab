//! What files add to the plain spelling of a number, and tests of whether a float holds one without rounding.

use std::fmt::LowerExp;

const CURRENCY_SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

/// Reads what [`Decimal`](incx_storage::decimal::Decimal) does, and `NaN` and `inf`. A number past a double's range is not one.
pub fn float(text: &str) -> Option<f64> {
    text.parse::<f64>().ok().filter(|value| value.is_finite() || !text.contains(|c: char| c.is_ascii_digit()))
}

/// Whether the float that was read from `text` is written with the same digits again.
pub fn is_written_back(text: &str, value: impl LowerExp) -> bool {
    significant_digits(text) == significant_digits(&format!("{value:e}"))
}

/// Whether reading `text` as this float rounded nothing. A float may be written at length, as `0.10000000000000001`.
pub fn is_held(text: &str, value: impl LowerExp + Copy) -> bool {
    is_written_back(text, value) || {
        let digits = significant_digits(text);
        digits == significant_digits(&format!("{value:.*e}", digits.len().clamp(1, 800) - 1))
    }
}

/// Whether `text` has so few digits that a double surely holds it.
pub fn is_short(text: &str) -> bool {
    text.len() <= f64::DIGITS as usize && !text.contains(['e', 'E'])
}

fn significant_digits(text: &str) -> String {
    let digits = text.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit);
    let mut digits: String = digits.skip_while(|&digit| digit == '0').collect();
    digits.truncate(digits.trim_end_matches('0').len());
    digits
}

/// Whether `text` is a code such as `00501`, which would lose its zeros as a number.
pub fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'-' | b'+', b'0', b'0'..=b'9', ..])
}

/// `text` without the currency sign, percent sign and thousands separators that dbt ignores.
/// Commas stay unless they group by three, since `1,5` is not fifteen.
pub fn undecorated(text: &str, commas_group: bool) -> String {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let text = text.trim_end_matches('%').trim_matches(CURRENCY_SIGNS).trim();
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    match commas_group && is_grouped(whole, ',') {
        true => [sign, &whole.replace(',', ""), fraction].concat(),
        false => [sign, text].concat(),
    }
}

/// Whether any marks in `text` could separate thousands.
pub fn is_grouped(text: &str, mark: char) -> bool {
    let mut groups = text.split(mark);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len())) && groups.all(|group| group.len() == 3)
}

/// Whether `text` is a number in some country's spelling, such as `1,5`, `1.234,56`, `(12)` or `5 €`.
pub fn is_number_somewhere(text: &str) -> bool {
    let is_mark = |c: char| ".,'’ \u{a0}\u{202f}%()+-−".contains(c) || CURRENCY_SIGNS.contains(&c);
    let is_signed_within = text.trim_matches(is_mark).contains(['-', '(', ')']);
    text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || is_mark(c))
        && !is_signed_within
        && (text.contains(',') || text.matches('.').count() < 2 || is_grouped(text, '.'))
}
