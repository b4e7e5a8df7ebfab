//! Values of any type as JSON, and nested values and intervals as DuckDB's text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use itertools::Itertools;

use super::json::{Json, UNDEFINED, array, object, quote};
use super::json_reader::{double, normalize, sorted_object, spelt};
use super::lists::items_of;
use crate::Result;
use crate::dialect::kernels::to_text::ToText;
use crate::dialect::kernels::{Kernel, Stateless, stateless};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{JSON, TEXT, describe, is_tuple};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::time::{Times, WITH_OFFSET};

type Texts = Vec<Option<String>>;

/// Writes values as JSON. Text becomes a string.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct ToJson(pub Dialect);

impl Kernel for ToJson {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(self.all(&args[0])?.into_iter().collect::<LargeStringArray>()))
    }
}

impl ToJson {
    fn all(&self, values: &ArrayRef) -> Result<Texts> {
        let dialect = self.0;
        let missing = if dialect == DuckDb { "null" } else { UNDEFINED };
        let or_missing = |texts: Texts| texts.into_iter().map(|text| text.unwrap_or_else(|| missing.to_owned()));
        match values.data_type() {
            DataType::List(_) => {
                let (lengths, items) = items_of(values)?;
                in_lists(lengths, or_missing(self.all(&items)?), |items| Ok(array(items)))
            }
            DataType::Map(..) => {
                let (lengths, entries) = items_of(values)?;
                let keys = each(&plain(entries.as_struct().column(0), dialect)?, |key| quote(key, dialect));
                let members = keys.into_iter().flatten().zip(or_missing(self.all(entries.as_struct().column(1))?));
                in_lists(lengths, members, |members| self.object(members))
            }
            DataType::Struct(fields) => {
                let keys = fields.iter().map(|field| quote(field.name(), dialect)).collect_vec();
                let columns = values.as_struct().columns().iter().map(|column| self.all(column).map(or_missing));
                in_structs(values, columns.try_collect()?, |row| match is_tuple(fields) {
                    true => Ok(array(row)),
                    false => self.object(keys.iter().cloned().zip(row).collect()),
                })
            }
            &JSON => Ok(each(values, |text| spelt(Json(text.trim_ascii()), dialect).into_owned())),
            DataType::Float32 | DataType::Float64 => self.doubles(values),
            DataType::Decimal128(..=15, _) if dialect == DuckDb => self.doubles(values),
            DataType::Decimal128(..) if dialect == Snowflake => {
                Ok(each(&cast(values, &TEXT)?, |text| normalize(text, dialect).unwrap_or_default()))
            }
            other if other.is_numeric() || *other == DataType::Boolean => {
                Ok(each(&cast(values, &TEXT)?, str::to_owned))
            }
            DataType::Timestamp(..) | DataType::Time64(_) | &WITH_OFFSET if dialect == Snowflake => {
                precise_times(values)
            }
            _ => Ok(each(&plain(values, dialect)?, |text| quote(text, dialect))),
        }
    }

    fn doubles(&self, values: &ArrayRef) -> Result<Texts> {
        let doubles = cast(values, &DataType::Float64)?;
        Ok(doubles.as_primitive::<Float64Type>().iter().map(|value| Some(double(value?, self.0))).collect())
    }

    /// Snowflake leaves out the members that are NULL.
    fn object(&self, members: Vec<(String, String)>) -> Result<String> {
        match self.0 {
            DuckDb => Ok(object(members)),
            Snowflake => {
                sorted_object(members.iter().filter_map(|(key, value)| Some((Json(key), Json(value).defined()?))))
            }
        }
    }
}

/// Snowflake's text for times, with further digits where a cast back would miss them.
fn precise_times(values: &ArrayRef) -> Result<Texts> {
    let shown = if matches!(values.data_type(), DataType::Time64(_)) { 1_000_000 } else { 1_000 };
    let (short, long, times) = (plain(values, Snowflake)?, plain(values, DuckDb)?, Times::of(values)?);
    let rows = times.iter().enumerate();
    let texts =
        rows.map(|(row, time)| text_at(if time?.total_nanos() % (shown * 1_000) == 0 { &short } else { &long }, row));
    Ok(texts.map(|text| Some(quote(text?, Snowflake))).collect())
}

/// Writes lists, structs, maps and intervals as DuckDB casts them to text.
pub(in crate::dialect) const NESTED_TO_TEXT: Stateless = stateless("NestedToText", |args, _| plain(&args[0], DuckDb));

/// The values cast to text.
fn plain(values: &ArrayRef, dialect: Dialect) -> Result<ArrayRef> {
    let texts: Texts = match values.data_type() {
        DataType::List(item) => {
            let (lengths, items) = items_of(values)?;
            let items = within(&items, *item.data_type() != JSON)?;
            in_lists(lengths, items, |items| Ok(format!("[{}]", items.join(", "))))?
        }
        DataType::Map(..) => {
            let (lengths, entries) = items_of(values)?;
            let (keys, values) = (entries.as_struct().column(0), entries.as_struct().column(1));
            let entries = within(keys, true)?.zip(within(values, true)?).map(|(key, value)| format!("{key}={value}"));
            in_lists(lengths, entries, |entries| Ok(format!("{{{}}}", entries.join(", "))))?
        }
        DataType::Struct(fields) => {
            let columns = values.as_struct().columns().iter().map(|column| within(column, true));
            in_structs(values, columns.try_collect()?, |row| Ok(struct_text(fields, &row)))?
        }
        DataType::Interval(_) => {
            values.as_primitive::<IntervalMonthDayNanoType>().iter().map(|value| value.map(interval_text)).collect()
        }
        &TEXT | &JSON | DataType::Null => return Ok(cast(values, &TEXT)?),
        other @ DataType::BinaryView => return Err(unsupported(format!("{} within JSON or text", describe(other)))),
        _ => return ToText(dialect).run(std::slice::from_ref(values), &TEXT),
    };
    Ok(Arc::new(texts.into_iter().collect::<StringViewArray>()))
}

/// The values' text within a list, a struct or a map, where it is quoted if it could be taken for something else.
fn within(values: &ArrayRef, may_quote: bool) -> Result<std::vec::IntoIter<String>> {
    let is_unclear = |text: &str| {
        let has_mark = text.contains(['"', '\'', '(', ')', ',', ':', '=', '[', ']', '{', '}', '\\']);
        has_mark || text.is_empty() || text != text.trim_ascii() || text.eq_ignore_ascii_case("null")
    };
    let may_quote = may_quote && !values.data_type().is_nested();
    let shown = |text: &str| if may_quote && is_unclear(text) { single_quoted(text) } else { text.to_owned() };
    let texts = each(&plain(values, DuckDb)?, shown);
    Ok(texts.into_iter().map(|text| text.unwrap_or_else(|| "NULL".to_owned())).collect_vec().into_iter())
}

fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

fn struct_text(fields: &Fields, row: &[String]) -> String {
    if is_tuple(fields) {
        return format!("({}{})", row.join(", "), if row.len() == 1 { "," } else { "" });
    }
    let members = fields.iter().zip(row).map(|(field, value)| format!("{}: {value}", single_quoted(field.name())));
    format!("{{{}}}", members.format(", "))
}

fn interval_text(interval: IntervalMonthDayNano) -> String {
    let counts = [(interval.months / 12, "year"), (interval.months % 12, "month"), (interval.days, "day")];
    let plural = |count: i32| if count.unsigned_abs() == 1 { "" } else { "s" };
    let counts = counts.into_iter().filter(|(count, _)| *count != 0);
    let mut parts = counts.map(|(count, unit)| format!("{count} {unit}{}", plural(count))).collect_vec();
    if interval.nanoseconds != 0 || parts.is_empty() {
        let (sign, micros) =
            (if interval.nanoseconds < 0 { "-" } else { "" }, interval.nanoseconds.unsigned_abs() / 1000);
        let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    }
    parts.join(" ")
}

fn text_at(array: &ArrayRef, index: usize) -> Option<&str> {
    match array.data_type() {
        _ if array.is_null(index) => None,
        DataType::LargeUtf8 => Some(array.as_string::<i64>().value(index)),
        _ => Some(array.as_string_view_opt()?.value(index)),
    }
}

fn each(texts: &ArrayRef, write: impl Fn(&str) -> String) -> Texts {
    (0..texts.len()).map(|row| text_at(texts, row).map(&write)).collect()
}

fn in_lists<T>(
    lengths: Vec<Option<usize>>,
    mut items: impl Iterator<Item = T>,
    write: impl Fn(Vec<T>) -> Result<String>,
) -> Result<Texts> {
    lengths
        .into_iter()
        .map(|length| length.map(|length| write(items.by_ref().take(length).collect())).transpose())
        .collect()
}

fn in_structs(
    structs: &ArrayRef,
    mut columns: Vec<impl Iterator<Item = String>>,
    write: impl Fn(Vec<String>) -> Result<String>,
) -> Result<Texts> {
    let written = (0..structs.len()).map(|row| {
        let fields = columns.iter_mut().filter_map(Iterator::next).collect();
        structs.is_valid(row).then(|| write(fields)).transpose()
    });
    written.collect()
}
