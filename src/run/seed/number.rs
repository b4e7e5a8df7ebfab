//! Numbers as seeds spell them, read without rounding.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

const CURRENCY_SIGNS: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];
const NARROW_DECIMAL_DIGITS: i64 = 18;

/// The number `digits` × 10^-`scale`, with the zeros that were written after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    digits: i128,
    scale: i64,
}

impl Number {
    /// Reads `-12`, `1.50` or `1e3`. It is `None` for anything else, and past 38 digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = [whole, fraction].concat().parse().ok()?;
        Some(Self { digits, scale: fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?) })
    }

    /// The number as a count of 10^-`scale`, if that is exact.
    pub fn at_scale(self, scale: i64) -> Option<i128> {
        let factor = 10_i128.checked_pow((scale - self.scale).unsigned_abs().try_into().ok()?)?;
        match scale >= self.scale {
            true => self.digits.checked_mul(factor),
            false => (self.digits % factor == 0).then(|| self.digits / factor),
        }
    }

    fn whole_digits(self) -> i64 {
        self.digits.unsigned_abs().checked_ilog10().map_or(0, |log| i64::from(log) + 1 - self.scale).max(0)
    }
}

/// The integer or decimal type that holds all of `numbers` exactly, if there is one.
pub(super) fn exact_type(numbers: &[Number]) -> Option<DataType> {
    if numbers.iter().all(|number| number.at_scale(0).is_some_and(|whole| i64::try_from(whole).is_ok())) {
        return Some(DataType::Int64);
    }
    let scale = numbers.iter().map(|number| number.scale).fold(0, i64::max);
    let digits = scale + numbers.iter().map(|number| number.whole_digits()).fold(0, i64::max);
    let precision =
        [NARROW_DECIMAL_DIGITS, DECIMAL128_MAX_PRECISION.into()].into_iter().find(|&most| digits <= most)?;
    Some(DataType::Decimal128(precision as u8, scale as i8))
}

/// Whether `text` is a code such as `00501`, which would lose its zeros as a number.
pub(super) fn has_leading_zero(text: &str) -> bool {
    matches!(text.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// `text` without the currency sign, percent sign and thousands separators that dbt ignores.
/// Commas stay unless they group by three, since `1,5` is not fifteen.
pub(super) fn undecorated(text: &str, commas_group: bool) -> String {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let text = text.trim_end_matches('%').trim_matches(CURRENCY_SIGNS).trim();
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let mut groups = whole.split(',');
    let is_grouped =
        groups.next().is_some_and(|first| (1..=3).contains(&first.len())) && groups.all(|group| group.len() == 3);
    match commas_group && is_grouped {
        true => [sign, &whole.replace(',', ""), fraction].concat(),
        false => [sign, text].concat(),
    }
}
