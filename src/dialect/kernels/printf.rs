//! DuckDB's `format` and `printf`. Their arguments are text, booleans, bigints and doubles.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::floats::{general, scientific};
use super::per_row::Row;
use super::to_text::shortest;
use crate::{Error, Result};

/// The greatest width or precision.
const MAX_WIDTH: usize = 10_000;

/// How to write one value.
#[derive(Default)]
struct Spec {
    fill: Option<char>,
    align: Option<char>,
    /// The character that stands before a number that is not negative.
    sign: Option<char>,
    shows_radix: bool,
    zeros: bool,
    width: usize,
    separator: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
    is_printf: bool,
}

/// The number of the argument to write, unless it is the next one, and how to write it.
type Placeholder = (Option<usize>, Spec);

/// The part of a format that is not yet read.
struct Rest<'a>(&'a str);

impl Rest<'_> {
    fn one_of(&mut self, chars: &str) -> Option<char> {
        let first = self.0.chars().next().filter(|c| chars.contains(*c))?;
        self.0 = &self.0[first.len_utf8()..];
        Some(first)
    }

    fn number(&mut self) -> Option<usize> {
        let (digits, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        let number = digits.parse().ok().filter(|number| *number <= MAX_WIDTH)?;
        self.0 = rest;
        Some(number)
    }

    fn precision(&mut self) -> Option<usize> {
        self.one_of(".").map(|_| self.number().unwrap_or(0))
    }

    /// What follows `{`, to the closing brace.
    fn braced(&mut self) -> Option<Placeholder> {
        let (index, mut spec) = (self.number(), Spec::default());
        if self.one_of(":").is_some() {
            if let Some((fill, '<' | '>' | '^')) = self.0.chars().next_tuple().filter(|(fill, _)| *fill != '}') {
                spec.fill = Some(fill);
                self.0 = &self.0[fill.len_utf8()..];
            }
            spec.align = self.one_of("<>^");
            spec.sign = self.one_of("+- ").filter(|sign| *sign != '-');
            spec.shows_radix = self.one_of("#").is_some();
            spec.zeros = self.one_of("0").is_some();
            spec.width = self.number().unwrap_or(0);
            spec.separator = self.one_of(",_");
            spec.precision = self.precision();
            spec.kind = self.one_of("sdxXobcfFeEgG");
        }
        self.one_of("}").map(|_| (index, spec))
    }

    /// What follows `%`.
    fn percent(&mut self) -> Option<Placeholder> {
        let mut numbered = Rest(self.0);
        let index = numbered.number().filter(|_| numbered.one_of("$").is_some());
        self.0 = if index.is_some() { numbered.0 } else { self.0 };
        let mut spec = Spec { align: Some('>'), is_printf: true, ..Spec::default() };
        while let Some(flag) = self.one_of("-+ #0,_") {
            match flag {
                '-' => spec.align = Some('<'),
                '#' => spec.shows_radix = true,
                '0' => spec.zeros = true,
                ',' | '_' => spec.separator = Some(flag),
                _ => spec.sign = spec.sign.filter(|sign| *sign == '+').or(Some(flag)),
            }
        }
        spec.width = self.number().unwrap_or(0);
        // A point with no digits after it separates an integer's thousands.
        let point = self.one_of(".");
        let places = point.and_then(|_| self.number());
        spec.precision = point.map(|_| places.unwrap_or(0));
        while self.one_of("lh").is_some() {}
        spec.kind = Some(self.one_of("sdixXocfFeEgG")?);
        if point.is_some() && places.is_none() && matches!(spec.kind, Some('d' | 'i')) {
            spec.separator = point;
        }
        (index != Some(0)).then(|| (index.map(|index| index - 1), spec))
    }
}

pub fn format(row: Row) -> Result<String> {
    fill_in(row, "{}", |rest, opener| if opener == '{' { rest.braced() } else { None })
}

pub fn printf(row: Row) -> Result<String> {
    fill_in(row, "%", |rest, _| rest.percent())
}

/// Each of the `special` characters stands for itself when it is doubled.
fn fill_in(row: Row, special: &str, read: fn(&mut Rest, char) -> Option<Placeholder>) -> Result<String> {
    let faulty = |fault: &str| Error::data(format!("the format '{}' {fault}", row.text(0)));
    let (mut text, mut rest, mut unused) = (String::new(), Rest(row.text(0)), 0..);
    while let Some(c) = rest.0.chars().next() {
        rest.0 = &rest.0[c.len_utf8()..];
        if !special.contains(c) || rest.one_of(c.encode_utf8(&mut [0; 4])).is_some() {
            text.push(c);
            continue;
        }
        let (index, spec) = read(&mut rest, c).ok_or_else(|| faulty("has a part that incx cannot read"))?;
        let index = index.or_else(|| unused.next()).map(|index| index + 1).filter(|index| row.has(*index));
        let written = spec.write(row, index.ok_or_else(|| faulty("needs another argument"))?);
        text += &written.ok_or_else(|| faulty("does not suit the type of a value"))?;
    }
    Ok(text)
}

impl Spec {
    fn write(&self, row: Row, index: usize) -> Option<String> {
        match (row.data_type(index)?, self.kind) {
            (DataType::Int64, _) => self.integer(row.integer(index)),
            (DataType::Float64, _) => self.double(row.double(index)),
            (DataType::Boolean, None | Some('s')) => Some(self.padded(&row.boolean(index).to_string(), '<')),
            (DataType::Boolean, _) => self.integer(row.boolean(index).into()),
            (_, None | Some('s')) => {
                let kept: String = row.text(index).chars().take(self.precision.unwrap_or(usize::MAX)).collect();
                Some(self.padded(&kept, '<'))
            }
            _ => None,
        }
    }

    fn integer(&self, value: i64) -> Option<String> {
        let is_unsigned = self.is_printf && matches!(self.kind, Some('x' | 'X' | 'o'));
        let size = if is_unsigned { value as u64 } else { value.unsigned_abs() };
        let (prefix, digits) = match self.kind {
            _ if self.precision.is_some() && !self.is_printf => return None,
            None | Some('d' | 'i') => ("", self.grouped(size.to_string())),
            Some('x') => ("0x", format!("{size:x}")),
            Some('X') => ("0X", format!("{size:X}")),
            Some('o') => ("0", format!("{size:o}")),
            Some('b') => ("0b", format!("{size:b}")),
            Some('c') => {
                return Some(self.padded(&char::from(u8::try_from(value).ok().filter(u8::is_ascii)?).to_string(), '<'));
            }
            _ => return None,
        };
        let digits = format!("{digits:0>0$}", self.precision.unwrap_or(0));
        Some(self.number(value < 0 && !is_unsigned, if self.shows_radix { prefix } else { "" }, &digits))
    }

    fn double(&self, value: f64) -> Option<String> {
        let (size, places) = (value.abs(), self.precision.unwrap_or(6));
        let digits = match self.kind.map(|kind| kind.to_ascii_lowercase()) {
            None | Some('f' | 'e' | 'g') if !size.is_finite() => shortest(size),
            None if self.precision.is_none() => shortest(size),
            None | Some('g') => general(size, places, self.kind.is_none() || self.shows_radix),
            Some('f') => format!("{size:.places$}"),
            Some('e') => {
                let (mantissa, exponent) = scientific(size, places);
                format!("{mantissa}e{exponent:+03}")
            }
            _ => return None,
        };
        let digits = if self.kind.is_some_and(char::is_uppercase) { digits.to_uppercase() } else { digits };
        Some(self.number(value.is_sign_negative(), "", &self.grouped(digits)))
    }

    fn grouped(&self, mut number: String) -> String {
        if let Some(separator) = self.separator {
            let whole = number.bytes().take_while(u8::is_ascii_digit).count();
            (1..whole).rev().filter(|at| (whole - at) % 3 == 0).for_each(|at| number.insert(at, separator));
        }
        number
    }

    fn number(&self, is_negative: bool, prefix: &str, digits: &str) -> String {
        let start: String = if is_negative { Some('-') } else { self.sign }.into_iter().chain(prefix.chars()).collect();
        let width = if self.zeros && self.align != Some('<') { self.width.saturating_sub(start.len()) } else { 0 };
        self.padded(&format!("{start}{digits:0>width$}"), '>')
    }

    fn padded(&self, text: &str, default_align: char) -> String {
        let room = self.width.saturating_sub(text.chars().count());
        let before = match self.align.unwrap_or(default_align) {
            '<' => 0,
            '^' => room / 2,
            _ => room,
        };
        let fill = |count| self.fill.unwrap_or(' ').to_string().repeat(count);
        fill(before) + text + &fill(room - before)
    }
}
