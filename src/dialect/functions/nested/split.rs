//! Lists that are made from text, or by counting.

use arrow::datatypes::DataType::{Int64, Interval};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Unnest;
use regex::Regex;

use super::As::{Integer, Text};
use super::{arguments, each_row};
use crate::dialect::functions::regexp::{group_names, options};
use crate::dialect::functions::{Binding, Call, DUCKDB, SNOWFLAKE};
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow};
use crate::dialect::kernels::shift::Calendar;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::time::{as_timestamp, clock_of};
use crate::dialect::meaning::unify::unify;
use crate::dialect::types::{JSON, TEXT, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::{DuckDb, Snowflake};
use incx_storage::time::{Time, is_finite};

/// The most items that one generated list may have.
const MAX_SERIES: usize = 10_000_000;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "split", 2..=2, |c| pieces(arguments(&c, &[Text])?).cast(&JSON, Snowflake)),
    (SNOWFLAKE, "strtok_to_array", 1..=2, |c| tokens(arguments(&c, &[Text])?).cast(&JSON, Snowflake)),
    (DUCKDB, "string_split str_split string_to_array split", 2..=2, |c| {
        each_row(&c, &[Text], list_of(TEXT), |row| match (row.text(0)?, row.text(1)) {
            (text, None) | (text @ "", _) => texts([text]),
            (text, Some("")) => texts(text.split_inclusive(|_| true)),
            (text, Some(separator)) => texts(text.split(separator)),
        })
    }),
    (DUCKDB, "regexp_split_to_array string_split_regex str_split_regex", 2..=3, |c| split_by_regex(&c)),
    (DUCKDB, "regexp_split_to_table", 2..=2, |c| {
        Ok(Typed::new(Expr::Unnest(Unnest::new(split_by_regex(&c)?.expr)), TEXT))
    }),
    (DUCKDB, "regexp_extract_all", 2..=4, extract_all),
    (SNOWFLAKE, "regexp_substr_all regexp_extract_all", 2..=6, substr_all),
    (DUCKDB, "range", 1..=3, |c| series(&c, false)),
    (DUCKDB, "generate_series", 1..=3, |c| series(&c, true)),
];

fn texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Option<Cell<'a>> {
    Cell::several(texts.into_iter().map(Cell::text))
}

/// Snowflake's pieces of text between a separator.
pub(super) fn pieces(args: Vec<Typed>) -> Typed {
    let split = PerRow::nullable("pieces", |row| match (row.text(0)?, row.text(1)?) {
        (text, "") => texts([text]),
        (text, separator) => texts(text.split(separator)),
    });
    Typed::kernel(split, args, list_of(TEXT))
}

/// Snowflake's pieces of text between any of some characters, without the empty ones.
pub(super) fn tokens(args: Vec<Typed>) -> Typed {
    let split = PerRow::nullable("tokens", |row| {
        let separators = if row.width() > 1 { row.text(1)? } else { " " };
        texts(row.text(0)?.split(|c| separators.contains(c)).filter(|token| !token.is_empty()))
    });
    Typed::kernel(split, args, list_of(TEXT))
}

fn regex(call: &Call, options_at: usize) -> Result<Regex> {
    Ok(options(call, options_at)?.compile(call.constant_text(1)?)?.regex().clone())
}

fn split_by_regex(call: &Call) -> Result<Typed> {
    let regex = regex(call, 2)?;
    let split = PerRow::nullable(format!("split at {regex}"), move |row| texts(split_at(row.text(0)?, &regex)));
    Ok(Typed::kernel(split, [call.text(0)?], list_of(TEXT)))
}

/// A match of nothing at the start of the rest splits off one character.
fn split_at<'a>(mut text: &'a str, regex: &Regex) -> Vec<&'a str> {
    let mut pieces = Vec::new();
    while let Some(found) = regex.find(text).filter(|_| !text.is_empty()) {
        let first = text.ceil_char_boundary(1);
        let (end, next) = if found.end() == 0 { (first, first) } else { (found.start(), found.end()) };
        if found.end() == 0 && first == text.len() {
            break;
        }
        pieces.push(&text[..end]);
        text = &text[next..];
    }
    pieces.push(text);
    pieces
}

/// One group of every match, or a struct of its first groups under some names.
fn extract_all(call: Call) -> Result<Typed> {
    if call.args.iter().any(|arg| arg.data_type.is_null()) {
        return Ok(Typed::null().plain_cast(&list_of(TEXT)));
    }
    let regex = regex(&call, 3)?;
    let (names, group) = match group_names(&call)? {
        Some(names) => (names, 0),
        None => (Vec::new(), call.constant_integer_or(2, 0_i64)?),
    };
    let fields = names.iter().map(|name| (name.clone(), Typed::text(""))).collect();
    let item = if names.is_empty() { TEXT } else { Typed::structure(fields, None)?.data_type };
    let all = PerRow::nullable(format!("every {group} {names:?} of {regex}"), move |row| {
        let (text, mut at, mut found) = (row.text(0)?, 0, Vec::new());
        while let Some(groups) = (at <= text.len() && group >= 0).then(|| regex.captures_at(text, at)).flatten() {
            if group as usize >= groups.len() {
                return Cell::fail(Error::data(format!("the pattern has no group {group}")));
            }
            let cell = |group: usize| Cell::text(groups.get(group)?.as_str());
            found.push(if names.is_empty() {
                cell(group as usize)
            } else {
                Cell::several((1..=names.len()).map(cell))
            });
            let end = groups.get_match().end();
            at = if end > at { end } else { at + text[at..].chars().next().map_or(1, char::len_utf8) };
        }
        Cell::several(found)
    });
    Ok(Typed::kernel(all, [call.text(0)?], list_of(item)))
}

/// Snowflake's matches from a position and an occurrence on. A group that the pattern lacks gives NULL.
fn substr_all(call: Call) -> Result<Typed> {
    if call.args.iter().any(|arg| arg.data_type.is_null()) {
        return Ok(Typed::null().plain_cast(&JSON));
    }
    let pattern = options(&call, 4)?.compile(call.constant_text(1)?)?;
    let first_group = usize::from(call.constant_text_or(4, "")?.contains('e') && pattern.has_groups());
    let group = call.constant_integer_or(5, first_group)?;
    let (position @ 1.., occurrence @ 1..) =
        (call.constant_integer_or(2, 1_usize)?, call.constant_integer_or(3, 1_usize)?)
    else {
        return Err(Error::query("a regular expression's position and its matches count from 1"));
    };
    let name = format!("every {group} of {:?} from {position} and {occurrence}", pattern.regex().as_str());
    let all = PerRow::nullable(name, move |row| {
        let text = row.text(0).filter(|_| group < pattern.regex().captures_len())?;
        let text = &text[text.char_indices().nth(position - 1).map_or(text.len(), |(byte, _)| byte)..];
        Cell::several(pattern.groups(text).skip(occurrence - 1).map(|groups| Cell::text(&text[groups[group].clone()?])))
    });
    Typed::kernel(all, [call.text(0)?], list_of(TEXT)).cast(&JSON, Snowflake)
}

/// Integers or timestamps from a start, by a step, up to an end that may be included.
pub(super) fn series(call: &Call, inclusive: bool) -> Result<Typed> {
    if !matches!(call.arg(2).data_type, Interval(_)) {
        if call.dialect == DuckDb && call.args.iter().any(|arg| !arg.data_type.is_numeric() && !arg.data_type.is_null())
        {
            return Err(call.mismatch());
        }
        let mut args = arguments(call, &[Integer])?;
        if args.len() == 1 {
            args.insert(0, Typed::literal(0_i64));
        }
        let integers = PerRow::nullable(format!("series {inclusive}"), move |row| {
            let step = if row.width() > 2 { row.integer(2)? } else { 1 };
            count(row, step.signum(), inclusive, |value| value.checked_add(step))
        });
        return Ok(Typed::kernel(integers, args, list_of(Int64)));
    }
    let ends = [as_timestamp(call.time(0)?), as_timestamp(call.time(1)?)].map(|end| end.instant().in_micros(DuckDb));
    let ends = unify(ends.into(), DuckDb)?;
    let calendar = Calendar(clock_of(&ends[0].data_type));
    let times = PerRow::nullable(format!("series of times {inclusive} {:?}", calendar.0), move |row| {
        let step = row.interval(2)?;
        if !is_finite(row.integer(0)?) || !is_finite(row.integer(1)?) {
            return Cell::fail(Error::data("a series cannot start or end at infinity"));
        }
        let signs = [i64::from(step.months), i64::from(step.days), step.nanoseconds].map(i64::signum);
        if (signs.contains(&1) && signs.contains(&-1)) || signs == [0; 3] {
            return Cell::fail(Error::data("the step of a series must go one way"));
        }
        count(row, signs.iter().sum::<i64>().signum(), inclusive, |micros| {
            let next =
                calendar.add(Time::of_micros(micros), step.months.into(), step.days.into(), step.nanoseconds.into());
            Some(next.ok()?.micros)
        })
    });
    let returns = list_of(ends[0].data_type.clone());
    Ok(Typed::kernel(times, ends.into_iter().map(|end| end.plain_cast(&Int64)).chain([call.arg(2)]), returns))
}

fn count(
    row: &NullableRow,
    direction: i64,
    inclusive: bool,
    next: impl Fn(i64) -> Option<i64>,
) -> Option<Cell<'static>> {
    let (start, end) = (row.integer(0)?, row.integer(1)?);
    let is_within =
        |value: &i64| direction != 0 && (end.cmp(value) as i64 == direction || (inclusive && *value == end));
    let values = std::iter::successors(Some(start), |value| next(*value)).take_while(is_within);
    let values: Vec<_> = values.take(MAX_SERIES + 1).map(|value| Some(Cell::Integer(value))).collect();
    too_long(values.len()).or(Some(Cell::Several(values)))
}

/// The failure for a generated list of this length, if it is over the limit.
pub(super) fn too_long(length: usize) -> Option<Cell<'static>> {
    Cell::fail((length > MAX_SERIES).then(|| Error::data(format!("a generated list has at most {MAX_SERIES} items")))?)
}
