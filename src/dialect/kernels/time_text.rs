//! The layouts in which each dialect reads dates, times and intervals when it is given no format.

use std::sync::LazyLock;

use arrow::datatypes::IntervalMonthDayNano;
use itertools::iproduct;

use super::intervals::multiply_interval;
use super::time_format::TimeFormat;
use crate::dialect::date_part::DatePart;
use incx_storage::decimal::Decimal;
use incx_storage::format::Dialect;
use incx_storage::time::parse::Cursor;
use incx_storage::time::{Grammar, NANOS_PER_DAY as DAY, NANOS_PER_SECOND, WrittenTime};

/// Snowflake reads a count since 1970 as seconds below this, and as each finer unit below 1,000 times as much.
const SECONDS_LIMIT: i64 = 31_536_000_000;

/// The layouts that Snowflake detects and that start with the name of a day.
static NAMED_LAYOUTS: LazyLock<Vec<TimeFormat>> = LazyLock::new(|| {
    let mail = iproduct!(["HH24:MI:SS.FF", "HH12:MI:SS.FF AM"], [" TZHTZM", ""]);
    let layouts = mail.map(|(clock, offset)| format!("DY, DD MON YYYY {clock}{offset}"));
    let layouts = layouts.chain(["DY MON DD HH24:MI:SS TZHTZM YYYY".to_owned()]);
    layouts.filter_map(|layout| TimeFormat::for_reading(&layout, Dialect::Snowflake).ok()).collect()
});

pub(super) fn grammar(dialect: Dialect) -> Grammar {
    match dialect {
        Dialect::DuckDb => Grammar::DuckDb,
        Dialect::Snowflake => Grammar::Snowflake,
    }
}

/// A date or a timestamp in any of the dialect's layouts.
pub(super) fn date_and_time(text: &str, dialect: Dialect) -> Option<WrittenTime> {
    if let (Dialect::Snowflake, Ok(count)) = (dialect, text.parse::<i64>()) {
        let unit = match count.checked_abs()? / SECONDS_LIMIT {
            0 => NANOS_PER_SECOND,
            1..1_000 => 1_000_000,
            1_000..1_000_000 => 1_000,
            _ => 1,
        };
        let (day, clock) = (count.div_euclid(DAY / unit), count.rem_euclid(DAY / unit) * unit);
        return Some(WrittenTime { day, clock: Some(clock), utc_offset: None, is_count: true });
    }
    let with_names = || {
        let could_be = dialect == Dialect::Snowflake && text.starts_with(|c: char| c.is_ascii_alphabetic());
        could_be.then(|| NAMED_LAYOUTS.iter().find_map(|layout| layout.read(text)))?
    };
    let epoch = (dialect == Dialect::DuckDb && text.eq_ignore_ascii_case("epoch")).then_some(WrittenTime::EPOCH);
    WrittenTime::parse(text, grammar(dialect)).or_else(with_names).or(epoch)
}

/// Whether `text` is `24:00:00`, which is a time of day in DuckDB.
pub(super) fn is_end_of_day(text: &str) -> bool {
    let mut rest = Cursor(text.trim_ascii());
    rest.0.starts_with("24:") && rest.clock(Grammar::DuckDb) == Some(DAY)
}

/// Amounts and their units, such as `1 day, 2 hours` or `3d 04:30:00`. An amount with no unit is seconds.
pub(super) fn interval(text: &str, dialect: Dialect) -> Option<IntervalMonthDayNano> {
    let mut total = IntervalMonthDayNano::ZERO;
    let mut rest = Cursor(text);
    loop {
        let amount = rest.take(|c| c.is_ascii_digit() || b"-+.:".contains(c));
        rest.take(|c| *c == b' ');
        let term = match rest.take(u8::is_ascii_alphabetic) {
            "" if amount.contains(':') => {
                let mut clock = Cursor(amount.strip_prefix('-').unwrap_or(amount));
                let micros = clock.clock(grammar(dialect)).filter(|_| clock.0.is_empty())? / 1_000;
                IntervalMonthDayNano::new(0, 0, micros * if amount.starts_with('-') { -1_000 } else { 1_000 })
            }
            "" => interval_term(amount, DatePart::Second, dialect)?,
            unit => interval_term(amount, DatePart::parse(unit, dialect).ok()?, dialect)?,
        };
        total = total.checked_add(term)?;
        rest.take(|c| b" ,".contains(c));
        if rest.0.is_empty() {
            return Some(total);
        }
        if dialect == Dialect::DuckDb && rest.0.eq_ignore_ascii_case("ago") {
            return total.checked_neg();
        }
    }
}

/// A fraction of a month has no exact length. DuckDB takes a month for 30 days, and rounds a part of a quarter to
/// days, and of a year to months.
fn interval_term(amount: &str, part: DatePart, dialect: Dialect) -> Option<IntervalMonthDayNano> {
    const ONE: i128 = 10_i128.pow(15);
    let (unit, amount) = (part.unit().ok()?, Decimal::parse(amount)?.rounded(15)?);
    let (whole, fraction) = (multiply_interval(unit, i64::try_from(amount / ONE).ok()?)?, amount % ONE);
    if unit.months > 0 && fraction != 0 && dialect != Dialect::DuckDb {
        return None;
    }
    let (months, rounded) =
        (fraction * i128::from(unit.months), |parts: i128| ((parts + parts.signum() * ONE / 2) / ONE) as i32);
    let days = match unit.months {
        0 => unit.days,
        1 => 30,
        3 => return whole.checked_add(IntervalMonthDayNano::new((months / ONE) as i32, rounded(months % ONE * 30), 0)),
        _ => return whole.checked_add(IntervalMonthDayNano::new(rounded(months), 0, 0)),
    };
    let nanos = (fraction * i128::from(i64::from(days) * DAY + unit.nanoseconds) / ONE) as i64;
    // DuckDB rounds to microseconds, but drops a fraction that is written in them.
    let half = if part == DatePart::Microsecond { 0 } else { 500 };
    let nanos = if dialect == Dialect::DuckDb { (nanos + nanos.signum() * half) / 1_000 * 1_000 } else { nanos };
    whole.checked_add(IntervalMonthDayNano::new(0, (nanos / DAY) as i32, nanos % DAY))
}
