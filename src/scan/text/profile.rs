//! What all the values of a column have in common, and so its type.
//!
//! Every value of every file is looked at, and only rules types out, so no late value can misfit.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::dates::{self, LOCAL_FORMATS, is_date_somewhere, time_of_day};
use super::json::MAX_FIELDS;
use super::layout::Findings;
use super::number::{float, has_leading_zero, is_grouped, is_number_somewhere, is_short, is_written_back, undecorated};
use incx_storage::decimal::Decimal;
use incx_storage::format::{Bound, ColumnStats, ColumnType, find_name};
use incx_storage::time::{MICROS_PER_DAY, TimeZone, WrittenTime, is_finite};

/// Something that all of a column's values may be.
type Trait = u64;

const INTEGER: Trait = 1;
/// A number of up to 38 digits.
const EXACT: Trait = 1 << 1;
const FLOAT: Trait = 1 << 2;
/// With no exponent, and neither NaN nor infinite.
const IN_FULL: Trait = 1 << 3;
const NUMBERS: Trait = INTEGER | EXACT | FLOAT | IN_FULL | THOUSANDS;
/// A number whose point may separate thousands.
const THOUSANDS: Trait = 1 << 4;
const BOOLEAN: Trait = 1 << 5;
/// ISO 8601, or in a format that the user gave.
const INSTANT: Trait = 1 << 6;
const NO_TIME: Trait = 1 << 7;
const NO_ZONE: Trait = 1 << 8;
/// One of the two spellings that dbt takes for a timestamp.
const DBT_TIMESTAMP: Trait = 1 << 9;
const DATE_SOMEWHERE: Trait = 1 << 10;
const NUMBER_SOMEWHERE: Trait = 1 << 11;
/// Not a code with a leading zero.
const NO_CODE: Trait = 1 << 12;
/// With a space in front, as in `a, b`.
const INDENTED: Trait = 1 << 13;
/// A time of day by the 24-hour clock.
const TIME: Trait = 1 << 14;
/// A number whose digits a double gives back. Only a load checks for this.
const DOUBLE_DIGITS: Trait = 1 << 15;
/// A time with no digit past the sixth of a second.
const IN_MICROS: Trait = 1 << 16;
/// A timestamp that is in UTC, or has no zone.
const NO_OFFSET: Trait = 1 << 17;
/// A timestamp that has a zone.
const ZONED: Trait = 1 << 18;
/// The first of a run of traits, one for each of [`LOCAL_FORMATS`].
const LOCAL_DATE: Trait = 1 << 19;
const LOCAL_DATES: Trait = (LOCAL_DATE << LOCAL_FORMATS.len()) - LOCAL_DATE;
/// A string in JSON.
const STRING: Trait = LOCAL_DATE << LOCAL_FORMATS.len();

/// A double holds every whole number of this many digits.
const FLOAT_DIGITS: i64 = 15;
const EXAMPLE_CHARS: usize = 60;

/// How a file writes its values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spelling {
    /// Types are chosen as dbt does for a seed, and not as DuckDB does for a file.
    pub is_seed: bool,
    /// The rows are being loaded into a table, and so must stay as they are written.
    pub is_load: bool,
    /// Fields are separated by semicolons, as they are where commas mark decimals.
    pub has_semicolons: bool,
    pub decimal_comma: bool,
    /// chrono's formats of dates and timestamps.
    pub formats: Vec<String>,
    /// The zone of an instant that is written with no offset.
    pub time_zone: TimeZone,
    /// Timestamps with offsets from UTC are given a type that keeps them.
    pub keeps_offsets: bool,
}

impl Spelling {
    /// The text of a number as Rust would write it.
    pub fn plain<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self {
            Self { is_seed: true, .. } => undecorated(text, !self.has_semicolons).into(),
            // With decimal commas, a point makes it no number.
            Self { decimal_comma: true, .. } => text.replace('.', "?").replace(',', ".").into(),
            _ => text.into(),
        }
    }

    pub fn time(&self, text: &str) -> Option<WrittenTime> {
        self.formats.iter().find_map(|format| dates::formatted(text, format)).or_else(|| dates::iso(text))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// The values that are neither NULL nor blank.
    pub values: u64,
    blanks: u64,
    ruled_out: Trait,
    /// The most digits before and after a point.
    digits: (i64, i64),
    /// The least and greatest value, as integers or as microseconds.
    range: Option<(i64, i64)>,
    /// How many values are numbers, and how many are dates.
    typed: (u64, u64),
    /// The first value that is neither a number nor a date.
    odd: Option<String>,
    /// The first value that is a number only without its signs and separators, or that has a point.
    marked: Option<String>,
    /// The profile of the items in a JSON column's arrays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<Box<Profile>>,
    /// The profile of each field in a JSON column's objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<(String, Profile)>,
    /// How many values are arrays, and how many are objects.
    pub nested: (u64, u64),
    /// Set when a JSON column has a value that no other type than JSON holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_json: bool,
    /// What reading a CSV file has shown. Only the profile of a whole file has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Findings,
    /// For a field, the number of the last object that had it.
    #[serde(skip)]
    pub last_object: u64,
}

impl Profile {
    fn may_be(&self, traits: Trait) -> bool {
        traits & !self.ruled_out != 0
    }

    /// Takes a CSV field that is not NULL.
    pub fn observe(&mut self, cell: &str, spelling: &Spelling) {
        let text = cell.trim();
        if text.is_empty() {
            self.blanks += 1;
            return;
        }
        let traits = self.as_number(text, spelling).unwrap_or_else(|| {
            // Postgres writes `t` and `f`. A column of `F` alone is more likely a code.
            let is_letter = !spelling.is_seed && matches!(text, "t" | "f");
            let is_boolean = is_letter || text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
            let is_number = self.may_be(NUMBER_SOMEWHERE) && is_number_somewhere(text);
            self.as_date(text, spelling) | when(is_boolean, BOOLEAN) | when(is_number, NUMBER_SOMEWHERE) | NO_CODE
        });
        // Infinity is a number, and a date too.
        let is_infinite = traits & FLOAT != 0 && text.ends_with(['y', 'Y']) && !spelling.is_seed;
        let traits = if is_infinite { traits | self.as_date(text, spelling) } else { traits };
        self.count(traits | when(cell.starts_with(' '), INDENTED));
    }

    /// Takes a JSON string, which is never a number.
    pub fn observe_string(&mut self, text: &str, spelling: &Spelling) {
        if text.trim().is_empty() {
            (self.blanks, self.ruled_out) = (self.blanks + 1, Trait::MAX);
            return;
        }
        if text == dates::EPOCH {
            self.widen((0, 0));
            return self.count(INSTANT | NO_TIME | IN_MICROS | NO_OFFSET | NO_ZONE | ZONED | STRING);
        }
        let traits = self.as_date(if text.contains(':') { text.trim_end() } else { text }, spelling);
        self.count(traits | STRING);
    }

    /// Takes a value that only its own text can hold, unless all the others are arrays or objects too.
    pub fn observe_other(&mut self) {
        self.count(0);
    }

    /// Takes a value that only JSON can hold.
    pub fn observe_json(&mut self) {
        self.count(0);
        self.needs_json = true;
    }

    /// Rules out every type but text.
    pub fn keep_text(&mut self) {
        self.ruled_out = Trait::MAX;
    }

    fn count(&mut self, traits: Trait) {
        self.values += 1;
        self.ruled_out |= !traits;
    }

    fn as_number(&mut self, text: &str, spelling: &Spelling) -> Option<Trait> {
        let plain = spelling.plain(text);
        let (whole, mut traits) = (plain.parse::<i64>().ok(), FLOAT | NUMBER_SOMEWHERE | NO_CODE);
        if let Some(number) = Decimal::parse(&plain).filter(|number| number.is_short()) {
            self.digits = (self.digits.0.max(number.whole_digits()), self.digits.1.max(number.scale));
            let is_whole = || number.exact(0).is_some_and(|whole| i64::try_from(whole).is_ok());
            if number.whole_digits() >= f64::MAX_10_EXP.into() {
                float(&plain)?;
            }
            traits |= EXACT | when(whole.is_some() || (spelling.is_seed && is_whole()), INTEGER);
        } else {
            float(&plain)?;
            self.digits.0 = self.digits.0.max(plain.find(['.', 'e', 'E']).unwrap_or(plain.len()) as i64);
        }
        self.typed.0 += 1;
        if has_leading_zero(&plain) {
            return Some(0);
        }
        let is_kept = || is_short(&plain) || float(&plain).is_some_and(|value| is_written_back(&plain, value));
        traits |= when(!spelling.is_load || (self.may_be(DOUBLE_DIGITS) && is_kept()), DOUBLE_DIGITS);
        whole.inspect(|&whole| self.widen((whole, whole)));
        let is_marked = if spelling.is_seed && !spelling.has_semicolons { plain != text } else { whole.is_none() };
        if self.marked.is_none() && (is_marked || plain != text) {
            self.marked = Some(example(text));
        }
        let groups = spelling.has_semicolons && self.may_be(THOUSANDS) && is_grouped(text.trim_start_matches('-'), '.');
        let in_full = whole.is_some() || !plain.bytes().any(|byte| byte.is_ascii_alphabetic());
        Some(traits | when(in_full, IN_FULL) | when(groups && (whole.is_some() || !text.starts_with("0.")), THOUSANDS))
    }

    fn as_date(&mut self, text: &str, spelling: &Spelling) -> Trait {
        let precision = |time: WrittenTime| {
            let zone = time.utc_offset.map_or(NO_ZONE | NO_OFFSET, |offset| ZONED | when(offset == 0, NO_OFFSET));
            let clock = time.clock.map_or(NO_TIME | IN_MICROS, |nanos| when(nanos % 1_000 == 0, IN_MICROS));
            zone | when(time.is_infinite(), ZONED) | clock | DATE_SOMEWHERE
        };
        if let Some(time) = spelling.time(text)
            && let Some(utc) = time.in_utc()
        {
            self.typed.1 += 1;
            self.widen((utc.micros, utc.micros));
            let in_seconds =
                || time.utc_offset.is_none() && text.split(':').nth(2).is_some_and(|seconds| seconds.len() <= 2);
            let is_dbts = time.clock.is_some() && (text.as_bytes().get(10) == Some(&b'T') || in_seconds());
            return INSTANT | precision(time) | when(is_dbts, DBT_TIMESTAMP);
        }
        if self.odd.is_none() {
            self.odd = Some(example(text));
        }
        if self.may_be(TIME)
            && !spelling.is_seed
            && text.ends_with(|c: char| c.is_ascii_digit())
            && let Some(nanos) = time_of_day(text)
        {
            return TIME | when(nanos % 1000 == 0, IN_MICROS);
        }
        let mut traits = 0;
        for (at, format) in LOCAL_FORMATS.iter().enumerate().filter(|_| self.may_be(LOCAL_DATES)) {
            if self.may_be(LOCAL_DATE << at)
                && spelling.formats.is_empty()
                && let Some(time) = dates::local(text, format)
            {
                traits |= LOCAL_DATE << at | precision(time);
            }
        }
        traits | when(traits == 0 && self.may_be(DATE_SOMEWHERE) && is_date_somewhere(text), DATE_SOMEWHERE)
    }

    fn widen(&mut self, (low, high): (i64, i64)) {
        self.range = Some(self.range.map_or((low, high), |(min, max)| (min.min(low), max.max(high))));
    }

    /// The profile of a field of this column's objects. `guess` is where it may be.
    pub fn field(&mut self, name: &str, guess: usize) -> &mut Self {
        let known = self.fields.get(guess).is_some_and(|(own, _)| own == name).then_some(guess);
        let known = known.or_else(|| find_name(self.fields.iter().map(|(name, _)| name.as_str()), name));
        let at = known.unwrap_or_else(|| {
            self.fields.push((name.to_owned(), Self::default()));
            self.fields.len() - 1
        });
        &mut self.fields[at].1
    }

    /// Takes in the same column of another file.
    pub fn merge(&mut self, other: &Self) {
        (self.values, self.blanks) = (self.values + other.values, self.blanks + other.blanks);
        self.ruled_out |= other.ruled_out;
        self.digits = (self.digits.0.max(other.digits.0), self.digits.1.max(other.digits.1));
        self.typed = (self.typed.0 + other.typed.0, self.typed.1 + other.typed.1);
        self.nested = (self.nested.0 + other.nested.0, self.nested.1 + other.nested.1);
        self.needs_json |= other.needs_json;
        self.odd = self.odd.take().or_else(|| other.odd.clone());
        self.marked = self.marked.take().or_else(|| other.marked.clone());
        if let Some(items) = &other.items {
            self.items.get_or_insert_default().merge(items);
        }
        for (at, (name, field)) in other.fields.iter().enumerate() {
            self.field(name, at).merge(field);
        }
    }

    /// The one local spelling that all the column's dates have. `01/02/2024` alone has two.
    pub fn local_format(&self) -> Option<&'static str> {
        let fitting = LOCAL_DATES & !self.ruled_out;
        (fitting.count_ones() == 1).then(|| LOCAL_FORMATS[(fitting / LOCAL_DATE).trailing_zeros() as usize])
    }

    /// The decimal that holds all the column's values, if they are numbers of up to 38 digits.
    pub fn decimal(&self) -> Option<ColumnType> {
        let (whole, scale) = self.digits;
        (self.may_be(EXACT) && whole + scale <= 38).then_some(ColumnType::Decimal(38, scale as i8))
    }

    /// Whether the column has numbers with more digits than a double or a decimal has, and that a decimal could hold.
    pub fn outgrows(&self, kind: &ColumnType) -> bool {
        match (kind, self.decimal()) {
            (ColumnType::Float64, Some(_)) => !self.may_be(DOUBLE_DIGITS),
            (ColumnType::Decimal(38, own), Some(ColumnType::Decimal(_, needed))) => needed > *own,
            _ => false,
        }
    }

    /// The type of a JSON source's column. It and its fields have none until they have had a value.
    pub fn open_kind(&self, kind: ColumnType) -> ColumnType {
        match (kind, &self.items) {
            _ if self.values + self.blanks == 0 => ColumnType::Null,
            (ColumnType::List(item), items) => {
                ColumnType::List(Box::new(items.as_ref().map_or(ColumnType::Null, |items| items.open_kind(*item))))
            }
            (ColumnType::Struct(fields), _) => {
                let fields = fields.into_iter().zip(&self.fields);
                ColumnType::Struct(fields.map(|((name, kind), (_, field))| (name, field.open_kind(kind))).collect())
            }
            (kind, _) => kind,
        }
    }

    /// The same type, but in nanoseconds if it is a time and a value has some.
    pub fn with_all_digits(&self, kind: ColumnType) -> ColumnType {
        let is_fine = self.may_be(INSTANT | TIME | LOCAL_DATES) && !self.may_be(IN_MICROS);
        match (kind, &self.items) {
            (ColumnType::List(item), Some(items)) => ColumnType::List(Box::new(items.with_all_digits(*item))),
            (kind, _) if is_fine && !kind.has_nanos() => kind.in_unit(true),
            (kind, _) => kind,
        }
    }

    /// The first type that holds every value unchanged.
    pub fn kind(&self, spelling: &Spelling) -> ColumnType {
        let is_utc = self.may_be(NO_OFFSET) && spelling.time_zone.is_utc();
        match self.kind_in_micros(spelling) {
            ColumnType::TimestampTz if spelling.keeps_offsets && !is_utc => ColumnType::TimestampOffset,
            kind => self.with_all_digits(kind),
        }
    }

    /// The type of a list's items or a struct's field, which have no room for offsets.
    fn part_kind(&self, spelling: &Spelling) -> ColumnType {
        self.with_all_digits(self.kind_in_micros(spelling))
    }

    fn kind_in_micros(&self, spelling: &Spelling) -> ColumnType {
        use ColumnType::{Boolean, Date, Decimal, Float64, Int64, List, Struct, Text, Timestamp, TimestampTz};
        let ((whole, scale), is_seed) = (self.digits, spelling.is_seed);
        let is_exact = self.decimal().is_some();
        // The word `epoch` is a date only among others.
        let is_dated = (self.may_be(INSTANT) && self.typed.1 > 0) || (!is_seed && self.local_format().is_some());
        match self.nested {
            _ if self.values == 0 && !is_seed => Text,
            _ if self.needs_json => ColumnType::Json,
            _ if self.may_be(INTEGER) => Int64,
            _ if is_exact && is_seed => Decimal(if whole + scale <= 18 { 18 } else { 38 }, scale as i8),
            _ if is_exact && self.may_be(IN_FULL) && whole > FLOAT_DIGITS => Decimal(38, scale as i8),
            _ if self.outgrows(&Float64) => Decimal(38, scale as i8),
            // A 40-digit id would lose its last digits.
            _ if self.may_be(FLOAT) && (!self.may_be(IN_FULL) || (!is_seed && whole <= FLOAT_DIGITS)) => Float64,
            _ if self.may_be(BOOLEAN) => Boolean,
            _ if self.may_be(TIME) => ColumnType::Time,
            _ if is_dated && self.may_be(NO_TIME) => Date,
            _ if is_seed && self.may_be(DBT_TIMESTAMP) => Timestamp,
            _ if is_dated && !is_seed && self.may_be(NO_ZONE) => Timestamp,
            _ if self.mixes_zones() => Text,
            _ if is_dated && !is_seed => TimestampTz,
            (arrays, _) if arrays == self.values + self.blanks => {
                List(Box::new(self.items.as_ref().map_or(Text, |items| items.part_kind(spelling))))
            }
            (_, objects) if objects == self.values + self.blanks && (1..=MAX_FIELDS).contains(&self.fields.len()) => {
                Struct(self.fields.iter().map(|(name, field)| (name.clone(), field.part_kind(spelling))).collect())
            }
            (0, 0) => Text,
            _ => ColumnType::Json,
        }
    }

    /// Whether the column is JSON in which only some timestamps have an offset. DuckDB gives a zone to the others only
    /// in CSV.
    fn mixes_zones(&self) -> bool {
        self.may_be(STRING) && self.may_be(INSTANT) && !self.may_be(ZONED | NO_ZONE)
    }

    /// What the file's author may not expect of the type that [`Self::kind`] gives, worded to follow the column's name.
    pub fn remark(&self, spelling: &Spelling) -> Option<String> {
        let advice = |option: &str| if spelling.is_seed { String::new() } else { format!("; set `{option}`") };
        if self.kind(spelling) != ColumnType::Text {
            let text = self.marked.as_ref().filter(|_| self.may_be(NUMBERS))?;
            let plain = spelling.plain(text);
            return match self.may_be(THOUSANDS) && !self.may_be(INTEGER) {
                true => Some(format!("is read with the point in `{text}` as a decimal point, and not for thousands")),
                false => {
                    (spelling.is_seed && plain != *text).then(|| format!("is read as numbers, so `{text}` is {plain}"))
                }
            };
        }
        if self.mixes_zones() {
            return Some(format!("stays text, since only some of its timestamps have an offset{}", advice("columns")));
        }
        if self.values > 1 && self.may_be(INDENTED) {
            return Some("keeps the space that each of its values has after the separator".to_owned());
        }
        let (text, (numbers, dates)) = (self.odd.as_ref()?.escape_debug(), self.typed);
        let cause = if self.may_be(DATE_SOMEWHERE) && !spelling.is_seed && self.may_be(LOCAL_DATES) {
            format!("`{text}` may have its day or its month first{}", advice("dateformat"))
        } else if self.may_be(DATE_SOMEWHERE) {
            format!("`{text}` is not written as YYYY-MM-DD{}", advice("dateformat"))
        } else if self.may_be(NUMBER_SOMEWHERE) && self.odd.as_ref()?.contains(',') {
            format!("the comma in `{text}` may or may not be a decimal point{}", advice("decimal_separator"))
        } else if self.may_be(NUMBER_SOMEWHERE) || (2 * numbers >= self.values && self.may_be(NO_CODE)) {
            format!("`{text}` is not a number")
        } else if 2 * dates >= self.values {
            format!("`{text}` is not a date")
        } else {
            return None;
        };
        Some(format!("stays text, since {cause}"))
    }

    /// The statistics of a file of `rows` rows with this profile, when the column is read as `kind`.
    pub fn statistics(&self, rows: u64, kind: &ColumnType) -> ColumnStats {
        let nulls = rows.saturating_sub(self.values + if *kind == ColumnType::Text { self.blanks } else { 0 });
        let unit = match kind {
            ColumnType::Int64 if self.may_be(INTEGER) => Some(1),
            // The range is in UTC, and these types keep the time as it is written.
            ColumnType::Date | ColumnType::Timestamp if !self.may_be(NO_ZONE) => None,
            ColumnType::Date if self.may_be(INSTANT) => Some(MICROS_PER_DAY),
            ColumnType::Timestamp | ColumnType::TimestampTz if self.may_be(INSTANT) => Some(1),
            _ => None,
        };
        let range = self.range.filter(|(min, max)| *kind == ColumnType::Int64 || (is_finite(*min) && is_finite(*max)));
        // A time with no offset is in the zone of whoever reads it, which is less than a day from UTC.
        let slack = if *kind == ColumnType::TimestampTz && !self.may_be(ZONED) { MICROS_PER_DAY } else { 0 };
        let range = range.map(|(min, max)| (min.saturating_sub(slack), max.saturating_add(slack)));
        let bounds = range.zip(unit).map(|((min, max), unit)| (min.div_euclid(unit), max.div_euclid(unit)));
        let (min, max) = bounds.map(|(min, max)| (Bound::Int(min), Bound::Int(max))).unzip();
        // A blank is NULL in CSV's JSON columns, and a string in JSON's.
        let nulls = (!matches!(kind, ColumnType::Json | ColumnType::Binary) || self.blanks == 0).then_some(nulls);
        ColumnStats { min, max, nulls, loose_min: slack > 0, loose_max: slack > 0, ..ColumnStats::default() }
    }
}

fn when(holds: bool, traits: Trait) -> Trait {
    if holds { traits } else { 0 }
}

fn is_default(findings: &Findings) -> bool {
    *findings == Findings::default()
}

fn example(text: &str) -> String {
    text.chars().take(EXAMPLE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::scan::text::Reading;

    fn seeded(cells: &[&str]) -> String {
        let (mut profile, spelling) = (Profile::default(), Spelling { is_seed: true, ..Spelling::default() });
        cells.iter().for_each(|cell| profile.observe(cell, &spelling));
        let reading = Reading::inferred(profile, &spelling);
        let values = reading.convert(&cells.iter().map(|cell| Some(*cell)).collect::<Vec<_>>(), &spelling).unwrap();
        let shown: Vec<_> = (0..values.len()).map(|row| array_value_to_string(&values, row).unwrap()).collect();
        format!("{}: {}", reading.kind, shown.join("|"))
    }

    #[test]
    fn numbers_keep_every_digit() {
        assert_eq!(seeded(&["9007199254740993", " -2 ", "", "1.0", "1e3"]), "bigint: 9007199254740993|-2||1|1000");
        assert_eq!(seeded(&["0.10", "-.5", "12"]), "decimal(18, 2): 0.10|-0.50|12.00");
        assert_eq!(seeded(&["9223372036854775808"]), "decimal(38, 0): 9223372036854775808");
        assert_eq!(seeded(&["$1,234", "-$5", "10%"]), "bigint: 1234|-5|10");
        assert_eq!(seeded(&["1.5", "NaN", "1e300"]), "double: 1.5|NaN|1e300");
        assert_eq!(seeded(&["", " "]), "bigint: |");
    }

    #[test]
    fn what_a_number_would_damage_stays_text() {
        let long = "1234567890".repeat(4);
        for text in ["00501", "-01", "1,5", "0,123", "12,34,567", "1.2.3", ".-5", "-", "$", "1e999", "1-2-3", &long] {
            assert_eq!(seeded(&[text, "1"]), format!("text: {text}|1"));
        }
    }

    #[test]
    fn dates_times_and_booleans_need_every_value_to_fit() {
        assert_eq!(seeded(&["2025-01-02", ""]), "date: 2025-01-02|");
        assert_eq!(seeded(&["2025-01-02", "2025-02-30"]), "text: 2025-01-02|2025-02-30");
        assert!(seeded(&["2025-01-02 03:04:05", "2025-01-02T03:00:00+02:00"]).ends_with("05|2025-01-02T03:00:00"));
        assert_eq!(seeded(&["TRUE", "false"]), "boolean: true|false");
        assert_eq!(seeded(&["true", "yes"]), "text: true|yes");
    }
}
