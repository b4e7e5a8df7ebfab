//! One column of text to typed values. The first type that fits every value wins, in dbt's order: number, date,
//! timestamp, boolean, text.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Date32Type};
use chrono::{NaiveDate, NaiveDateTime, Utc};

use super::number::{Number, exact_type, has_leading_zero, undecorated};

/// A column's cells, with `None` for NULL.
pub(super) struct Cells<'a>(Vec<Option<&'a str>>);

/// A column whose type was inferred.
pub(super) struct Inferred {
    pub values: ArrayRef,
    /// What the user may not expect of it, to follow the column's name.
    pub remark: Option<String>,
}

/// Why a column cannot have its declared type.
pub(super) enum Misfit {
    /// Text never converts to that type.
    Type,
    /// The value in this row does not.
    Row(usize),
}

impl<'a> Cells<'a> {
    pub fn new(cells: impl Iterator<Item = &'a str>) -> Self {
        let is_null = |cell: &str| cell.is_empty() || cell.eq_ignore_ascii_case("null");
        Self(cells.map(|cell| (!is_null(cell.trim())).then_some(cell)).collect())
    }

    /// `commas_group` says that `1,234` is a thousand and more, as it is not where commas mark decimals.
    pub fn infer(&self, commas_group: bool) -> Inferred {
        if let Some(numbers) = self.numbers(commas_group) {
            let remark = self.values().map(|text| (text, undecorated(text, commas_group))).find(|(a, b)| a != b);
            let remark = remark.map(|(text, plain)| format!("is read as numbers, so `{text}` is {plain}"));
            return Inferred { values: numbers, remark };
        }
        let typed = (self.read(date).map(|days| Arc::new(Date32Array::from(days)) as ArrayRef))
            .or_else(|| self.read(timestamp).map(|times| Arc::new(TimestampMicrosecondArray::from(times)) as _))
            .or_else(|| self.read(boolean).map(|flags| Arc::new(BooleanArray::from(flags)) as _));
        match typed {
            Some(values) => Inferred { values, remark: None },
            None => Inferred { values: self.text(), remark: self.why_text() },
        }
    }

    /// Converts to a type named in `column_types`.
    pub fn convert(&self, to: &DataType) -> Result<ArrayRef, Misfit> {
        let spelling = |text: &str| match Number::parse(text).and_then(|number| number.at_scale(0)) {
            Some(whole) if to.is_integer() => whole.to_string(),
            _ => text.to_owned(),
        };
        let text = match to {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => self.text(),
            _ => Arc::new(self.0.iter().map(|cell| cell.map(|text| spelling(text.trim()))).collect::<StringArray>()),
        };
        let values = cast(&text, to).map_err(|_| Misfit::Type)?;
        match (0..text.len()).find(|&row| text.is_valid(row) && values.is_null(row)) {
            Some(row) => Err(Misfit::Row(row)),
            None => Ok(values),
        }
    }

    fn values(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flatten().map(|text| text.trim())
    }

    fn text(&self) -> ArrayRef {
        Arc::new(self.0.iter().collect::<StringArray>())
    }

    /// Every value as `parse` reads it, unless one does not fit.
    fn read<T>(&self, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<Option<T>>> {
        self.0.iter().map(|cell| cell.map_or(Some(None), |text| parse(text.trim()).map(Some))).collect()
    }

    fn numbers(&self, commas_group: bool) -> Option<ArrayRef> {
        let plain = |text: &str| Some(undecorated(text, commas_group)).filter(|text| !has_leading_zero(text));
        if let Some(numbers) = self.read(|text| Number::parse(&plain(text)?)) {
            let scaled = |scale: i8| numbers.iter().map(move |number| (*number)?.at_scale(scale.into()));
            match exact_type(&numbers.iter().flatten().copied().collect::<Vec<_>>()) {
                Some(decimal @ DataType::Decimal128(_, scale)) => {
                    return Some(Arc::new(scaled(scale).collect::<Decimal128Array>().with_data_type(decimal)));
                }
                Some(_) => {
                    return Some(Arc::new(scaled(0).map(|whole| whole?.try_into().ok()).collect::<Int64Array>()));
                }
                None => {}
            }
        }
        // Only what was written as a float becomes one: a 40-digit id would lose its last digits.
        let is_float = |text: &str| text.contains(['e', 'E']) || text.parse::<f64>().is_ok_and(|v| !v.is_finite());
        let float = |text: &str| text.parse::<f64>().ok().filter(|v| v.is_finite() || !text.contains(['e', 'E']));
        let floats = self.read(|text| float(&plain(text)?))?;
        self.values().any(is_float).then(|| Arc::new(Float64Array::from(floats)) as _)
    }

    /// Names a value of a text column that was probably meant to hold numbers or dates.
    fn why_text(&self) -> Option<String> {
        let (numbers, others): (Vec<_>, Vec<_>) = self.values().partition(|text| Number::parse(text).is_some());
        if numbers.len() > others.len() && !numbers.iter().any(|text| has_leading_zero(text)) {
            return others.first().map(|text| format!("stays text, since `{}` is not a number", text.escape_debug()));
        }
        let is_digits_and = |marks: &str| {
            self.values().all(|text| {
                text.contains(|c: char| c.is_ascii_digit())
                    && text.chars().all(|c| c.is_ascii_digit() || marks.contains(c))
            })
        };
        let is_local_date = |text: &&str| {
            let day = text.split(' ').next().unwrap_or_default();
            let formats = ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y"];
            formats.iter().any(|format| NaiveDate::parse_from_str(day, format).is_ok())
        };
        if is_digits_and("/.-: ") && self.values().all(|text| is_local_date(&text)) {
            return self.values().next().map(|text| format!("stays text, since `{text}` is not written as YYYY-MM-DD"));
        }
        let with_comma = self.values().find(|text| text.contains(',')).filter(|_| is_digits_and("-.,"))?;
        Some(format!("stays text, since the comma in `{with_comma}` may or may not be a decimal point"))
    }
}

/// chrono would take `1-2-3` for a date in the year 1.
fn starts_with_year(text: &str) -> bool {
    text.find('-') == Some(4)
}

fn date(text: &str) -> Option<i32> {
    let date = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok().filter(|_| starts_with_year(text))?;
    Some(Date32Type::from_naive_date(date))
}

fn timestamp(text: &str) -> Option<i64> {
    let time = match text.contains('T') {
        true => string_to_datetime(&Utc, text).ok()?,
        false => NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S").ok()?.and_utc(),
    };
    starts_with_year(text).then(|| time.timestamp_micros())
}

fn boolean(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;

    fn inferred(cells: &[&str]) -> String {
        let values = Cells::new(cells.iter().copied()).infer(true).values;
        let shown: Vec<_> = (0..values.len()).map(|row| array_value_to_string(&values, row).unwrap()).collect();
        format!("{}: {}", values.data_type(), shown.join("|"))
    }

    #[test]
    fn numbers_keep_every_digit() {
        assert_eq!(inferred(&["9007199254740993", " -2 ", "NULL", "1.0", "1e3"]), "Int64: 9007199254740993|-2||1|1000");
        assert_eq!(inferred(&["0.10", "-.5", "12"]), "Decimal128(18, 2): 0.10|-0.50|12.00");
        assert_eq!(inferred(&["9223372036854775808"]), "Decimal128(38, 0): 9223372036854775808");
        assert_eq!(inferred(&["$1,234", "-$5", "10%"]), "Int64: 1234|-5|10");
        assert_eq!(inferred(&["1.5", "NaN", "1e300"]), "Float64: 1.5|NaN|1e300");
        assert_eq!(inferred(&["", " "]), "Int64: |");
    }

    #[test]
    fn what_a_number_would_damage_stays_text() {
        let long = "1234567890".repeat(4);
        for text in ["00501", "-01", "1,5", "0,123", "12,34,567", "1.2.3", ".-5", "-", "$", "1e999", "1-2-3", &long] {
            assert_eq!(inferred(&[text, "1"]), format!("Utf8: {text}|1"));
        }
    }

    #[test]
    fn dates_times_and_booleans_need_every_value_to_fit() {
        assert_eq!(inferred(&["2025-01-02", ""]), "Date32: 2025-01-02|");
        assert_eq!(inferred(&["2025-01-02", "2025-02-30"]), "Utf8: 2025-01-02|2025-02-30");
        assert!(inferred(&["2025-01-02 03:04:05", "2025-01-02T03:00:00+02:00"]).ends_with("05|2025-01-02T01:00:00"));
        assert_eq!(inferred(&["TRUE", "false"]), "Boolean: true|false");
        assert_eq!(inferred(&["true", "yes"]), "Utf8: true|yes");
    }
}
