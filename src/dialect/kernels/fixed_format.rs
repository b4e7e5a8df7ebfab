//! Formats such as `%d/%m/%Y %H:%M`, in which every byte has a fixed place. Most are, and chrono takes far longer.

use chrono::format::{Item, Numeric, Pad};

use super::civil::{Civil, split};
use incx_storage::time::WrittenTime;
use incx_storage::time::parse::number;

/// The fields, from the year to the second.
const FIELDS: [Numeric; 6] =
    [Numeric::Year, Numeric::Month, Numeric::Day, Numeric::Hour, Numeric::Minute, Numeric::Second];
const WIDTHS: [usize; 6] = [4, 2, 2, 2, 2, 2];

pub(super) struct FixedFormat {
    /// The text, with zeros for its fields.
    template: Vec<u8>,
    /// Where each field starts, if it is there.
    starts: [Option<usize>; 6],
    /// The places of the bytes that are in no field.
    literals: Vec<usize>,
}

impl FixedFormat {
    pub fn of(items: &[Item<'static>]) -> Option<Self> {
        let mut format = Self { template: Vec::new(), starts: [None; 6], literals: Vec::new() };
        for item in items {
            let start = format.template.len();
            match item {
                Item::Numeric(field, Pad::Zero) => {
                    let at = FIELDS.iter().position(|known| known == field)?;
                    format.starts[at].replace(start).is_none().then_some(())?;
                    format.template.resize(start + WIDTHS[at], b'0');
                }
                Item::OwnedLiteral(text) | Item::OwnedSpace(text) => {
                    format.template.extend(text.bytes());
                    format.literals.extend(start..format.template.len());
                }
                _ => return None,
            }
        }
        Some(format)
    }

    /// `None` for text that lacks a whole date, or is not just as the format would write it.
    #[inline]
    pub fn read(&self, text: &[u8]) -> Option<WrittenTime> {
        if text.len() != self.template.len() || self.literals.iter().any(|&at| text[at] != self.template[at]) {
            return None;
        }
        let field = |at: usize| match self.starts[at] {
            Some(start) => number(&text[start..start + WIDTHS[at]]),
            None => (at >= 3).then_some(0),
        };
        let date = Civil { year: field(0)?, month: field(1)?, day: field(2)? };
        WrittenTime::of_fields(date, [field(3)?, field(4)?, field(5)?])
    }

    /// `None` for a year that does not have four digits.
    #[inline]
    pub fn write(&mut self, micros: i64) -> Option<&str> {
        let (day, micros) = split(micros);
        let (Civil { year: year @ 0..10_000, month, day }, seconds) = (Civil::of(day), micros / 1_000_000) else {
            return None;
        };
        let values = [year, month, day, seconds / 3_600, seconds / 60 % 60, seconds % 60].map(|value| value as u32);
        for ((start, width), mut value) in self.starts.into_iter().zip(WIDTHS).zip(values) {
            let Some(start) = start else { continue };
            for digit in self.template[start..start + width].iter_mut().rev() {
                (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
            }
        }
        str::from_utf8(&self.template).ok()
    }
}
