//! Numbers as files spell them, read without rounding.

use std::fmt::LowerExp;

const CURRENCY_SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

/// The number `digits` × 10^-`scale`, with the zeros that were written after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    digits: i128,
    pub scale: i64,
}

impl Number {
    /// Reads `-12`, `1.50` or `1e3`. It is `None` for anything else, and past 38 digits.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mut digits, mut count, mut point, mut exponent) = (0_i128, 0, None, 0);
        for (at, byte) in unsigned.bytes().enumerate() {
            match byte {
                b'0'..=b'9' if digits < 10_i128.pow(37) => {
                    (digits, count) = (digits * 10 + i128::from(byte - b'0'), count + 1);
                }
                b'.' if point.is_none() => point = Some(count),
                b'e' | b'E' => {
                    exponent = unsigned[at + 1..].parse::<i32>().ok()?;
                    break;
                }
                _ => return None,
            }
        }
        let digits = if text.starts_with('-') { -digits } else { digits };
        (count > 0).then(|| Self { digits, scale: count - point.unwrap_or(count) - i64::from(exponent) })
    }

    /// The number as a count of 10^-`scale`, if that is exact.
    pub fn at_scale(self, scale: i64) -> Option<i128> {
        let factor = 10_i128.checked_pow((scale - self.scale).unsigned_abs().try_into().ok()?)?;
        match scale >= self.scale {
            true => self.digits.checked_mul(factor),
            false => (self.digits % factor == 0).then(|| self.digits / factor),
        }
    }

    /// Like [`Self::at_scale`], with halves rounded away from zero.
    pub fn rounded(self, scale: i64) -> Option<i128> {
        if scale >= self.scale {
            return self.at_scale(scale);
        }
        let tenths = 10_i128.checked_pow((self.scale - scale - 1).try_into().ok()?).map_or(0, |by| self.digits / by);
        Some((tenths + 5 * tenths.signum()) / 10)
    }

    pub fn whole_digits(self) -> i64 {
        self.digits.unsigned_abs().checked_ilog10().map_or(0, |log| i64::from(log) + 1 - self.scale).max(0)
    }
}

/// Reads what [`Number`] does, however long, and `NaN` and `inf`. A number past a double's range is not one.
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
