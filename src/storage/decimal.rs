//! The one parser of decimal numbers. Its callers differ only in whether they round or refuse digits that do not fit.

/// A number as it was written: `digits` × 10^-`scale`, with the zeros at the end of its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    /// The first 38 significant digits.
    digits: i128,
    pub scale: i64,
    /// Set if more than 38 were written.
    excess: Option<Excess>,
}

/// What the digits past the 38th are worth, against a unit of the 38th.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Excess {
    Zero,
    UnderHalf,
    HalfOrMore,
}

impl Excess {
    /// The excess so far, with one more digit.
    #[cold]
    fn with(so_far: Option<Self>, digit: u8) -> Self {
        match (so_far, digit) {
            (None, b'5'..) | (Some(Self::HalfOrMore), _) => Self::HalfOrMore,
            (None | Some(Self::Zero), b'0') => Self::Zero,
            _ => Self::UnderHalf,
        }
    }
}

impl Decimal {
    /// Reads `-12`, `1.50` or `1e3`.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mut digits, mut count, mut point, mut exponent) = (0_i128, 0, None, 0);
        let (mut dropped, mut excess) = (0, None);
        for (at, byte) in unsigned.bytes().enumerate() {
            match byte {
                b'0'..=b'9' if count < 38 || digits < 10_i128.pow(37) => {
                    (digits, count) = (digits * 10 + i128::from(byte - b'0'), count + 1);
                }
                b'0'..=b'9' => (dropped, count, excess) = (dropped + 1, count + 1, Some(Excess::with(excess, byte))),
                b'.' if point.is_none() => point = Some(count),
                b'e' | b'E' => {
                    exponent = unsigned[at + 1..].parse::<i16>().ok()?;
                    break;
                }
                _ => return None,
            }
        }
        let digits = if text.starts_with('-') { -digits } else { digits };
        let scale = count - dropped - point.unwrap_or(count) - i64::from(exponent);
        (count > 0).then_some(Self { digits, scale, excess })
    }

    /// Whether it was written with at most 38 significant digits.
    pub fn is_short(self) -> bool {
        self.excess.is_none()
    }

    /// The number as a count of 10^-`scale`, if that is exact.
    #[inline]
    pub fn exact(self, scale: i64) -> Option<i128> {
        let factor = || 10_i128.checked_pow((scale - self.scale).unsigned_abs().try_into().ok()?);
        match scale >= self.scale {
            _ if self.digits == 0 => Some(0),
            _ if self.excess > Some(Excess::Zero) => None,
            true if scale == self.scale => Some(self.digits),
            true => self.digits.checked_mul(factor()?),
            false => factor().filter(|factor| self.digits % factor == 0).map(|factor| self.digits / factor),
        }
    }

    /// The number as a count of 10^-`scale`, with halves rounded away from zero.
    #[inline]
    pub fn rounded(self, scale: i64) -> Option<i128> {
        match self.scale - scale {
            ..0 => self.exact(scale),
            0 if self.excess == Some(Excess::HalfOrMore) => Some(self.digits + self.digits.signum()),
            0 => Some(self.digits),
            places => {
                let tenths = 10_i128.checked_pow((places - 1).try_into().ok()?).map_or(0, |by| self.digits / by);
                Some((tenths + 5 * tenths.signum()) / 10)
            }
        }
    }

    /// The number of significant digits before the point.
    #[inline]
    pub fn whole_digits(self) -> i64 {
        self.digits.unsigned_abs().checked_ilog10().map_or(0, |log| i64::from(log) + 1 - self.scale).max(0)
    }
}
