//! One column of text to typed values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BinaryViewArray, LargeStringArray, PrimitiveArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type, Int64Type};
use serde::{Deserialize, Serialize};

use super::dates::{self, is_date_somewhere, time_of_day};
use super::number::{float, has_leading_zero, is_held, is_number_somewhere, is_short};
use super::profile::{Profile, Spelling};
use super::{is_json, json};
use crate::Error;
use incx_storage::decimal::Decimal;
use incx_storage::format::ColumnType;
use incx_storage::time::{self, Kind, MICROS_PER_DAY, Time, WallClock, WrittenTime};

/// Who chose a column's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChosenBy {
    Values,
    /// Values are cast to the user's type, and so may be rounded.
    User,
    /// A value is stored unchanged or not at all.
    Table,
}

/// How a column is read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub kind: ColumnType,
    pub chosen: ChosenBy,
    /// The profile of the column in all the files.
    pub profile: Profile,
}

/// The row of a value that does not fit.
type Converted = Result<ArrayRef, usize>;

impl Reading {
    pub fn inferred(profile: Profile, spelling: &Spelling) -> Self {
        Self { kind: profile.kind(spelling), chosen: ChosenBy::Values, profile }
    }

    /// What the user may not expect of the column.
    pub fn notice(&self, name: &str, spelling: &Spelling) -> Option<String> {
        let remark = self.profile.remark(spelling).filter(|_| self.chosen == ChosenBy::Values)?;
        Some(format!("column `{name}` {remark}"))
    }

    pub fn convert(&self, cells: &[Option<&str>], spelling: &Spelling) -> Converted {
        let is_exact = self.chosen == ChosenBy::Table || (self.chosen == ChosenBy::Values && spelling.is_load);
        // dbt ignores a currency sign only where it chooses the type.
        let plain = |text| match spelling.is_seed && self.chosen != ChosenBy::Values {
            true => Some(Cow::Borrowed(text)),
            false => Some(spelling.plain(text)).filter(|text| !(is_exact && has_leading_zero(text))),
        };
        if let Some(kind) = Kind::of(&self.kind.arrow()) {
            return self.times(cells, kind, is_exact, spelling);
        }
        let parsed: ArrayRef = match self.kind {
            ColumnType::Null => return Ok(arrow::array::new_null_array(&self.kind.arrow(), cells.len())),
            ColumnType::List(_) | ColumnType::Struct(_) | ColumnType::Map(..) => {
                return json::of_cells(&cells.iter().map(|cell| value(*cell)).collect::<Vec<_>>(), self, spelling);
            }
            ColumnType::Binary => {
                let read = if is_exact { hexadecimal } else { unescaped };
                let values =
                    cells.iter().enumerate().map(|(row, cell)| cell.map(|text| read(text).ok_or(row)).transpose());
                return Ok(Arc::new(values.collect::<Result<BinaryViewArray, _>>()?));
            }
            ColumnType::Text => return Ok(Arc::new(cells.iter().collect::<StringViewArray>())),
            ColumnType::Json => {
                let is_invalid = |cell| value(cell).is_some_and(|text| !is_json(text));
                let values = cells.iter().map(|cell| value(*cell)).collect::<LargeStringArray>();
                return cells.iter().copied().position(is_invalid).map_or(Ok(Arc::new(values)), Err);
            }
            ColumnType::Decimal(digits, scale) => {
                let values = parse::<Decimal128Type>(cells, |text| {
                    let (number, scale) = (Decimal::parse(&plain(text)?)?, scale.into());
                    let value = if is_exact { number.exact(scale) } else { number.rounded(scale) };
                    value.filter(|value| value.unsigned_abs() < 10_u128.pow(digits.into()))
                });
                return Ok(Arc::new(values?.with_data_type(self.kind.arrow())));
            }
            ColumnType::Float32 => Arc::new(parse::<Float32Type>(cells, |text| {
                let text = plain(text)?;
                let (value, wide) = (text.parse::<f32>().ok()?, float(&text)?);
                (value.is_finite() == wide.is_finite() && (!is_exact || is_held(&text, value))).then_some(value)
            })?),
            ColumnType::Float64 => Arc::new(parse::<Float64Type>(cells, |text| {
                let text = plain(text)?;
                float(&text).filter(|&value| !is_exact || is_short(&text) || is_held(&text, value))
            })?),
            _ if self.kind.integer_digits().is_some() => Arc::new(parse::<Int64Type>(cells, |text| {
                let text = plain(text)?;
                text.parse().ok().or_else(|| Decimal::parse(&text)?.exact(0)?.try_into().ok())
            })?),
            _ => Arc::new(cells.iter().map(|cell| value(*cell)).collect::<StringViewArray>()),
        };
        let values = cast(&parsed, &self.kind.arrow());
        let is_lost = |row: &usize| parsed.is_valid(*row) && !values.as_ref().is_ok_and(|values| values.is_valid(*row));
        match (0..cells.len()).find(is_lost) {
            Some(row) => Err(row),
            None => Ok(values.unwrap_or_else(|_| arrow::array::new_null_array(&self.kind.arrow(), cells.len()))),
        }
    }

    fn times(&self, cells: &[Option<&str>], kind: Kind, is_exact: bool, spelling: &Spelling) -> Converted {
        let (local_format, has_nanos) = (self.profile.local_format(), self.kind.has_nanos());
        let clock = WallClock { zone: spelling.time_zone, takes_first: kind == Kind::WithOffset };
        let of_kind = |written: WrittenTime| {
            // A type with no zone keeps the time as it is written, and so cannot keep an offset.
            let drops_offset = !kind.is_zoned() && written.utc_offset.is_some_and(|offset| offset != 0);
            let is_lossy = |time: &Time| {
                drops_offset || (kind == Kind::Date && time.is_finite() && time.micros % MICROS_PER_DAY != 0)
            };
            written.time(kind, clock).filter(|time| !(is_exact && is_lossy(time)))
        };
        let written = |text: &str| {
            let dated = spelling.time(text).or_else(|| dates::local(text, local_format?));
            dated.or_else(|| (text == dates::EPOCH).then_some(WrittenTime::EPOCH))
        };
        let read = |text: &str| {
            let time = match kind {
                Kind::TimeOfDay => Time::of_nanos(time_of_day(text)?.into()).ok()?,
                _ => of_kind(written(text)?)?,
            };
            match has_nanos {
                true => time::pack(time.micros, time.nanos).ok().map(|_| time),
                false => (!is_exact || time.nanos == 0).then_some(Time { nanos: 0, ..time }),
            }
        };
        let times =
            cells.iter().enumerate().map(|(row, cell)| value(*cell).map(|text| read(text).ok_or(row)).transpose());
        time::collect(times.collect::<Result<Vec<_>, _>>()?.into_iter().map(Ok), &self.kind.arrow()).map_err(|_| 0)
    }

    /// The error for a value that [`Self::convert`] refused.
    pub fn misfit(&self, column: &str, value: &str) -> Error {
        let (kind, shown) = (&self.kind, value.chars().take(100).collect::<String>().replace(['\r', '\n'], " "));
        let error = Error::data(match self.chosen {
            ChosenBy::User => format!("`{shown}` in column `{column}` is not a valid {kind}"),
            _ => format!("column `{column}` is {kind}, which cannot hold `{shown}` unchanged"),
        });
        let is_dated = time::is_date_or_timestamp(&kind.arrow());
        error.with_hint(match self.chosen {
            _ if is_dated && dates::iso(value).is_none() && is_date_somewhere(value) => {
                "say how dates are written with the option `dateformat` or `timestampformat`, such as '%d/%m/%Y'"
            }
            _ if kind.arrow().is_nested() => "write the value as JSON of this type, or read the column as text or json",
            ChosenBy::Table if *kind == ColumnType::Binary => {
                "write its bytes in hexadecimal, or cast text to `blob` with the option `types`"
            }
            _ if value.contains(',') && is_number_somewhere(value) => {
                "if the comma is a decimal point, set the option `decimal_separator` to ','"
            }
            ChosenBy::Table => "correct the value, retype the table's column, or cast with the option `types`",
            ChosenBy::Values => "choose the column's type with the option `types`",
            ChosenBy::User => "correct the value, name it in the option `nullstr`, or give the column another type",
        })
    }
}

/// In a column that is not text, spaces around a value do not count.
fn value(cell: Option<&str>) -> Option<&str> {
    cell.map(str::trim).filter(|text| !text.is_empty())
}

/// Bytes as `incx export` and Snowflake write them, or with Postgres' `\x` in front.
fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x").unwrap_or(text)).ok()
}

/// Bytes as DuckDB writes them: text, in which `\xFF` is one byte.
fn unescaped(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split("\\x");
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?.into_iter().chain(rest.bytes()));
    }
    Some(bytes)
}

fn parse<'a, T: ArrowPrimitiveType>(
    cells: &[Option<&'a str>],
    read: impl Fn(&'a str) -> Option<T::Native>,
) -> Result<PrimitiveArray<T>, usize> {
    let mut values = PrimitiveArray::<T>::builder(cells.len());
    for (row, cell) in cells.iter().enumerate() {
        values.append_option(value(*cell).map(|text| read(text).ok_or(row)).transpose()?);
    }
    Ok(values.finish())
}
