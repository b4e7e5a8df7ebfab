//! Snowflake's formats for numbers, such as `$9,990.00MI`.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::Kernel;
use super::per_row::map_rows;
use crate::dialect::refusal::unsupported;
use crate::{Error, Result};
use incx_storage::format::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Element {
    /// `0` always shows a digit, and `9` leaves out a zero at either end.
    Digit {
        always: bool,
    },
    HexDigit,
    Group,
    Point,
    /// A sign, with what it shows for a number that is not negative.
    Sign(char),
    Dollar,
    /// `TM9`: as many digits as the number needs.
    Minimal,
    Literal(char),
}

use Element::*;

/// The elements of a format. Where one starts another, the longer is first.
const ELEMENTS: &[(&str, Element)] = &[
    ("TM9", Minimal),
    ("MI", Sign(' ')),
    ("S", Sign('+')),
    ("0", Digit { always: true }),
    ("9", Digit { always: false }),
    ("X", HexDigit),
    (",", Group),
    ("G", Group),
    (".", Point),
    ("D", Point),
    ("$", Dollar),
];

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct NumberFormat {
    elements: Vec<Element>,
    /// `FM`: no spaces in place of what is left out.
    is_compact: bool,
    /// `B`: no digit before the point for zero.
    blanks_zero: bool,
}

impl NumberFormat {
    pub fn new(written: &str) -> Result<Self> {
        let (mut format, mut rest) = (Self::default(), written);
        while let Some(first) = rest.chars().next() {
            let starts = |name: &str| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
            let length = if let Some((name, element)) = ELEMENTS.iter().find(|(name, _)| starts(name)) {
                format.elements.push(*element);
                name.len()
            } else if starts("FM") && format.elements.iter().all(|element| matches!(element, Literal(_))) {
                format.is_compact = true;
                2
            } else if starts("B") {
                format.blanks_zero = true;
                1
            } else if let Some((quoted, _)) = rest.strip_prefix('"').and_then(|quoted| quoted.split_once('"')) {
                format.elements.extend(quoted.chars().map(Literal));
                quoted.len() + 2
            } else if " ;:-=/()".contains(first) {
                format.elements.push(Literal(first));
                1
            } else {
                return Err(unsupported(format!("'{rest}' in the number format '{written}'")));
            };
            rest = &rest[length..];
        }
        let has_digits = format.has(Minimal) || format.has(HexDigit) || digits(&format.elements) > 0;
        if !has_digits || format.elements.iter().filter(|element| **element == Point).count() > 1 {
            return Err(Error::query(format!("the number format '{written}' needs digits, and at most one point")));
        }
        Ok(format)
    }

    fn has(&self, element: Element) -> bool {
        self.elements.contains(&element)
    }

    /// The elements before the point, and those from it on.
    fn halves(&self) -> (&[Element], &[Element]) {
        self.elements
            .split_at(self.elements.iter().position(|element| *element == Point).unwrap_or(self.elements.len()))
    }

    /// The places that a number must be rounded to before it is written, if any.
    pub fn places(&self) -> Result<Option<usize>> {
        if self.has(HexDigit) {
            return Err(unsupported("writing a number with 'X' in its format"));
        }
        Ok((!self.has(Minimal)).then(|| digits(self.halves().1)))
    }

    /// The digits that a number always has, before the point and after it.
    fn least_digits(&self) -> (usize, usize) {
        let ((before, after), is_forced) = (self.halves(), |element: &Element| *element == Digit { always: true });
        let whole =
            before.iter().position(is_forced).map_or(usize::from(!self.blanks_zero), |at| digits(&before[at..]));
        (whole, after.iter().rposition(is_forced).map_or(0, |at| digits(&after[..=at])))
    }

    /// Whether each comma in a whole part follows a digit, and stands where the format has one.
    fn allows_groups(&self, whole: &str) -> bool {
        let (before, _) = self.halves();
        whole.match_indices(',').all(|(at, _)| {
            let following = whole[at..].bytes().filter(u8::is_ascii_digit).count();
            let is_there = |place: usize| before[place] == Group && digits(&before[place..]) == following;
            whole[..at].ends_with(|c: char| c.is_ascii_digit()) && (0..before.len()).any(is_there)
        })
    }

    /// Lays out a number that is written as `-12.5`.
    fn write(&self, plain: &str) -> String {
        let (whole, all_places) =
            plain.trim_start_matches('-').split_once('.').unwrap_or((plain.trim_start_matches('-'), ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), all_places.trim_end_matches('0'));
        let is_negative = plain.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
        let (before, _) = self.halves();
        let overflows = whole.len() > digits(before);
        let (least, least_places) = self.least_digits();
        let mut blanks = digits(before).saturating_sub(whole.len().max(least));
        let places = fraction.len().max(least_places);
        let shown = format!("{whole:0>0$}{fraction:0<places$}", digits(before) - blanks);
        let mut shown = shown.chars();

        // The dollar and any sign but `MI` float: they are held back to stand just before the first digit.
        let has_sign = self.has(Sign(' ')) || self.has(Sign('+'));
        let space = if self.is_compact { "" } else { " " };
        let sign = |positive: char| match positive {
            _ if is_negative => "-",
            '+' => "+",
            _ => space,
        };
        let mut held = Some(String::from(if has_sign { "" } else { sign(' ') }));
        let mut text = String::new();
        for element in &self.elements {
            match (element, &mut held) {
                (Literal(c), _) => text.push(*c),
                (Sign(' '), _) => text += sign(' '),
                (Sign(positive), held) => *held.as_mut().unwrap_or(&mut text) += sign(*positive),
                (Dollar, held) => held.as_mut().unwrap_or(&mut text).push('$'),
                (Group, Some(_)) => text += space,
                (Digit { .. }, Some(_)) if blanks > 0 => {
                    blanks -= 1;
                    text += space;
                }
                (Minimal, held) => {
                    let fraction = if self.is_compact { fraction } else { all_places };
                    let point = if fraction.is_empty() { "" } else { "." };
                    text += &format!("{}{whole:0>1}{point}{fraction}", held.take().unwrap_or_default().trim_start());
                }
                (_, held) => {
                    text += &held.take().unwrap_or_default();
                    match element {
                        Group => text.push(','),
                        Point => text.push('.'),
                        _ if overflows => text.push('#'),
                        _ => text.extend(shown.next().or(space.chars().next())),
                    }
                }
            }
        }
        text + &held.unwrap_or_default()
    }

    /// Gives the number in text of this layout as `-12.5`. Group separators may be missing.
    fn read(&self, text: &str) -> Option<String> {
        let is_literal = |element: &&Element| matches!(element, Literal(_));
        let mut text = text.trim();
        for element in self.elements.iter().take_while(is_literal) {
            text = text.strip_prefix(|c| *element == Literal(c)).or((*element == Literal(' ')).then_some(text))?;
        }
        for element in self.elements.iter().rev().take_while(is_literal) {
            text = text.strip_suffix(|c| *element == Literal(c)).or((*element == Literal(' ')).then_some(text))?;
        }
        if self.has(HexDigit) {
            let fits = text.len() <= self.elements.len() && text.bytes().all(|digit| digit.is_ascii_hexdigit());
            return i128::from_str_radix(text, 16).ok().filter(|_| fits).map(|number| number.to_string());
        }
        let last = self.elements.iter().rev().find(|element| !is_literal(element));
        let unsigned = match last {
            Some(Sign(_)) => text.strip_suffix(['-', '+']),
            _ => text.strip_prefix(['-', '+']),
        };
        let sign = if unsigned.is_some() && text.contains('-') { "-" } else { "" };
        let text = unsigned.unwrap_or(text).trim();
        let text = if self.has(Dollar) { text.strip_prefix('$').or(text.strip_suffix('$'))? } else { text };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let whole = self.allows_groups(whole).then(|| whole.replace(',', ""))?;
        let ((before, after), (least, least_places)) = (self.halves(), self.least_digits());
        let fits = self.has(Minimal)
            || ((least.min(digits(before))..=digits(before)).contains(&whole.len())
                && (least_places..=digits(after)).contains(&fraction.len()));
        let are_digits = whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit());
        (fits && are_digits && whole.len() + fraction.len() > 0).then(|| format!("{sign}{whole}.{fraction}"))
    }
}

fn digits(elements: &[Element]) -> usize {
    elements.iter().filter(|element| matches!(element, Digit { .. })).count()
}

/// Turns numbers as plain text into a format's layout, or back.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    Write(NumberFormat),
    Read { format: NumberFormat, or_null: bool },
}

impl Kernel for Layout {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        map_rows(args, Dialect::Snowflake, |row| match self {
            Self::Write(format) => Ok(Some(format.write(row.text(0)))),
            Self::Read { format, or_null } => match format.read(row.text(0)) {
                None if !or_null => {
                    Err(Error::data(format!("cannot read '{:.100}' with its number format", row.text(0))))
                }
                plain => Ok(plain),
            },
        })
    }
}
