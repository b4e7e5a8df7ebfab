//! Rows as an Excel workbook. A cell has its value's type where a spreadsheet holds that value, and is text otherwise.

use std::io;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use chrono::{NaiveDate, NaiveTime};
use itertools::Itertools;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::json;
use super::rows::texts;
use incx_storage::time::Kind;

const MOST_ROWS: u32 = 1_048_575;
const MOST_COLUMNS: usize = 16_384;
/// A spreadsheet rounds a number to this many digits.
const MOST_DIGITS: usize = 15;
/// In characters. A longer text is cut off on the screen only.
const MOST_WIDTH: usize = 60;
/// The number of 1970-01-01 in a spreadsheet.
const EPOCH: i32 = 25_569;
/// From March 1900, before which spreadsheets disagree by a day, to the end of 9999.
const DAYS: std::ops::RangeInclusive<i32> = 61..=2_958_465;

/// Rows wait in a temporary file.
pub struct Sheet {
    book: Workbook,
    columns: Vec<Column>,
    rows: u32,
    /// Text with this format stays text even when its cell is edited.
    as_text: Format,
}

struct Column {
    cell: Cell,
    format: Format,
    width: usize,
}

#[derive(Clone, Copy)]
enum Cell {
    Text,
    Boolean,
    /// An integer or a decimal.
    Exact,
    Float,
    Date,
    Time,
    Timestamp,
}

impl Sheet {
    pub fn new(schema: &Schema) -> io::Result<Self> {
        if schema.fields().len() > MOST_COLUMNS {
            return Err(io::Error::other(format!("a sheet holds {MOST_COLUMNS} columns; select fewer")));
        }
        let (mut book, bold) = (Workbook::new(), Format::new().set_bold());
        let mut begin = || {
            let sheet = book.add_worksheet_with_constant_memory()?.set_freeze_panes(1, 0)?;
            let mut names = schema.fields().iter().zip(0..);
            names.try_for_each(|(field, at)| sheet.write_string_with_format(0, at, field.name(), &bold).map(drop))
        };
        begin().map_err(io::Error::other)?;
        let columns = schema.fields().iter().map(|field| {
            let (cell, format) = Cell::of(field.data_type());
            Column { cell, width: field.name().len().max(format.len()), format: Format::new().set_num_format(format) }
        });
        Ok(Self { book, columns: columns.collect(), rows: 0, as_text: Format::new().set_num_format("@") })
    }

    /// Takes rows whose times are printed.
    pub fn push(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if self.rows as usize + batch.num_rows() > MOST_ROWS as usize {
            let message = format!("a sheet holds {MOST_ROWS} rows under its header; filter them, or write CSV");
            return Err(io::Error::other(message));
        }
        let fields = batch.schema_ref().fields();
        let columns = fields.iter().zip(batch.columns()).map(|(field, values)| match values.data_type().is_nested() {
            true => json::texts(field, values),
            false => texts(values),
        });
        let columns: Vec<_> = columns.try_collect().map_err(io::Error::other)?;
        let sheet = self.book.worksheet_from_index(0).map_err(io::Error::other)?;
        for row in 0..batch.num_rows() {
            self.rows += 1;
            for (at, (column, values)) in self.columns.iter_mut().zip(&columns).enumerate() {
                if values.is_valid(row) {
                    column.write(sheet, (self.rows, at as u16), values.value(row), &self.as_text).map_err(|error| {
                        io::Error::other(format!("row {} of column `{}`: {error}", self.rows, fields[at].name()))
                    })?;
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>, XlsxError> {
        let sheet = self.book.worksheet_from_index(0)?;
        for (column, at) in self.columns.iter().zip(0..) {
            sheet.set_column_width(at, column.width.min(MOST_WIDTH) as f64 + 2.0)?;
        }
        self.book.save_to_buffer()
    }
}

impl Column {
    fn write(
        &mut self,
        sheet: &mut Worksheet,
        (row, at): (u32, u16),
        text: &str,
        as_text: &Format,
    ) -> Result<(), XlsxError> {
        self.width = self.width.max(text.len());
        match (self.cell, self.cell.number(text)) {
            (Cell::Boolean, _) => sheet.write_boolean(row, at, text == "true"),
            (_, Some(number)) => sheet.write_number_with_format(row, at, number, &self.format),
            (_, None) => sheet.write_string_with_format(row, at, text, as_text),
        }
        .map(drop)
    }
}

impl Cell {
    /// A type's cells, and how a spreadsheet shows them.
    fn of(data_type: &DataType) -> (Self, String) {
        let (cell, format) = match (Kind::of(data_type), data_type) {
            (Some(Kind::Date), _) => (Self::Date, "yyyy-mm-dd"),
            (Some(Kind::TimeOfDay), _) => (Self::Time, "hh:mm:ss"),
            // A cell has no zone, so its format names it.
            (_, DataType::Timestamp(_, Some(zone))) => {
                return (Self::Timestamp, format!("yyyy-mm-dd hh:mm:ss \"{zone}\""));
            }
            (Some(Kind::Naive), _) => (Self::Timestamp, "yyyy-mm-dd hh:mm:ss"),
            (_, DataType::Boolean) => (Self::Boolean, "General"),
            (_, &DataType::Decimal128(_, scale @ 1..)) => {
                return (Self::Exact, format!("0.{}", "0".repeat((scale as usize).min(MOST_DIGITS))));
            }
            (None, own) if own.is_floating() => (Self::Float, "General"),
            (None, own) if own.is_numeric() => (Self::Exact, "0"),
            _ => (Self::Text, "@"),
        };
        (cell, format.to_owned())
    }

    /// A printed value as a spreadsheet's number, if one holds it. Times are counted in days.
    fn number(self, text: &str) -> Option<f64> {
        match self {
            Self::Text | Self::Boolean => None,
            Self::Exact => {
                let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
                text.parse().ok().filter(|_| digits <= MOST_DIGITS)
            }
            Self::Float => text.parse().ok().filter(|number: &f64| number.is_finite()),
            Self::Date => {
                let day = text.parse::<NaiveDate>().ok()?.to_epoch_days() + EPOCH;
                DAYS.contains(&day).then_some(day.into())
            }
            Self::Time => {
                let (clock, _offset) = NaiveTime::parse_and_remainder(text, "%H:%M:%S%.f").ok()?;
                Some((clock - NaiveTime::MIN).as_seconds_f64() / 86_400.0)
            }
            Self::Timestamp => {
                let (date, clock) = text.split_once(' ')?;
                // A spreadsheet rounds to the second, so the last moment of 9999 would show as an error.
                let days = Self::Date.number(date)? + Self::Time.number(clock)?;
                (days + 0.5 / 86_400.0 < f64::from(DAYS.end() + 1)).then_some(days)
            }
        }
    }
}
