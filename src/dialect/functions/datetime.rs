//! The clock, time zones, and dates and times made from others.

use arrow::datatypes::DataType::{self, Date32, Float64, Int32, Int64, Timestamp};
use arrow::datatypes::TimeUnit;
use datafusion::functions::datetime;

use super::conversion::since_epoch;
use super::date_parts::extract;
use super::{BOTH, Binding, Call, DUCKDB, SNOWFLAKE};
use crate::Result;
use crate::dialect::date_part::{DatePart, MICROS_PER_DAY};
use crate::dialect::kernels::arithmetic::Checked;
use crate::dialect::kernels::calendar;
use crate::dialect::kernels::per_row::Row;
use crate::dialect::kernels::time_format::TimeFormat;
use crate::dialect::kernels::zones::CastInZone;
use crate::dialect::meaning::arithmetic::{arithmetic, combine, units};
use crate::dialect::meaning::time::{as_timestamp, shift};
use crate::dialect::meaning::unify::case;
use crate::dialect::meaning::{self, Typed};
use crate::dialect::types::{INTERVAL, TEXT, TIME, TIMESTAMP, decimal, timestamp_tz};
use incx_storage::time::{Kind, TimeZone, WITH_OFFSET, has_nanos, with_nanos};

pub(super) const BINDINGS: &[Binding] = &[
    (BOTH, "current_timestamp", 0..=1, clock),
    (SNOWFLAKE, "localtimestamp getdate systimestamp", 0..=1, clock),
    (DUCKDB, "now get_current_timestamp transaction_timestamp", 0..=0, clock),
    (SNOWFLAKE, "sysdate", 0..=0, |_| Ok(now().plain_cast(&Int64).plain_cast(&TIMESTAMP))),
    (DUCKDB, "localtimestamp current_localtimestamp", 0..=0, |_| Ok(now().plain_cast(&TIMESTAMP))),
    (BOTH, "current_date", 0..=0, |_| Ok(now().plain_cast(&Date32))),
    (DUCKDB, "today", 0..=0, |_| Ok(now().plain_cast(&Date32))),
    (SNOWFLAKE, "current_time localtime", 0..=1, |call| Ok(clock(call)?.plain_cast(&TIME))),
    (DUCKDB, "localtime current_localtime", 0..=0, |_| Ok(now().plain_cast(&TIME))),
    (DUCKDB, "ago", 1..=1, |call| Ok(shift(now(), Checked::Subtract, call.cast(0, &INTERVAL)?))),
    (SNOWFLAKE, "dayname", 1..=1, |call| formatted(&call, "DY")),
    (SNOWFLAKE, "monthname", 1..=1, |call| formatted(&call, "MON")),
    (DUCKDB, "dayname", 1..=1, |call| formatted(&call, "%A")),
    (DUCKDB, "monthname", 1..=1, |call| formatted(&call, "%B")),
    (DUCKDB, "date_add", 2..=2, |call| arithmetic(call.time_or_clock(0)?, Checked::Add, call.arg(1), call.dialect)),
    (SNOWFLAKE, "add_months", 2..=2, |call| {
        let (time, returns) = (call.time(0)?, call.time(0)?.data_type);
        let step = call.compute(vec![time.clone().plain_cast(&Date32), call.integer(1)?], calendar::add_months);
        Ok(shift(time, Checked::Add, step).plain_cast(&returns))
    }),
    (SNOWFLAKE, "months_between", 2..=2, |call| {
        let months = call.compute(vec![call.wall_clock(0)?, call.wall_clock(1)?], calendar::months_between);
        months.cast(&decimal(21, 6), call.dialect)
    }),
    (DUCKDB, "age", 1..=2, age),
    (SNOWFLAKE, "next_day", 2..=2, |call| named_day(&call, calendar::next_day)),
    (SNOWFLAKE, "previous_day", 2..=2, |call| named_day(&call, calendar::previous_day)),
    (SNOWFLAKE, "time_slice", 3..=4, time_slice),
    (DUCKDB, "time_bucket", 2..=3, time_bucket),
    (SNOWFLAKE, "date_from_parts datefromparts", 3..=3, |call| of_parts(&call, calendar::date_from_parts, &Date32)),
    (SNOWFLAKE, "time_from_parts timefromparts", 3..=4, |call| {
        with_nanoseconds(&call, 3, calendar::time_from_parts, &TIME)
    }),
    (SNOWFLAKE, "timestamp_from_parts timestampfromparts", 2..=7, timestamp_from_parts),
    (SNOWFLAKE, "timestamp_ntz_from_parts timestampntzfromparts", 2..=7, timestamp_from_parts),
    (SNOWFLAKE, "timestamp_ltz_from_parts timestampltzfromparts", 6..=7, |call| {
        zoned(call, 7, timestamp_from_parts, Kind::Instant)
    }),
    (SNOWFLAKE, "timestamp_tz_from_parts timestamptzfromparts", 6..=8, |call| {
        zoned(call, 7, timestamp_from_parts, Kind::WithOffset)
    }),
    (DUCKDB, "make_date", 1..=3, |call| match call.args.len() {
        1 => Ok(call.cast(0, &Int32)?.plain_cast(&Date32)),
        2 => Err(call.mismatch()),
        _ => of_parts(&call, calendar::make_date, &Date32),
    }),
    (DUCKDB, "make_time", 3..=3, |c| Ok(c.per_row(&[Int64, Int64, Float64], calendar::make_time)?.plain_cast(&TIME))),
    (DUCKDB, "make_timestamp", 1..=6, |call| make_timestamp(call, calendar::make_timestamp)),
    (DUCKDB, "make_timestamptz", 1..=7, |call| match call.args.len() {
        1 => since_epoch(&call, 6, &timestamp_tz()),
        _ => zoned(call, 6, |call| make_timestamp(call, calendar::make_carried_timestamp), Kind::Instant),
    }),
    (DUCKDB, "make_timestamp_ms", 1..=1, |call| since_epoch(&call, 3, &TIMESTAMP)),
    (DUCKDB, "make_timestamp_ns", 1..=1, |call| since_epoch(&call, 9, &Kind::Naive.data_type(true))),
    (BOTH, "utc_timestamp", 1..=1, utc_timestamp),
    (SNOWFLAKE, "convert_timezone", 2..=3, convert_timezone),
    (
        DUCKDB,
        "timezone",
        1..=2,
        |call| if call.has(1) { at_time_zone(call) } else { extract(&call, DatePart::Offset, 0) },
    ),
];

fn now() -> Typed {
    let now = Typed::new(datetime::expr_fn::now(), Timestamp(TimeUnit::Nanosecond, None));
    now.arrow_cast(&TIMESTAMP).arrow_cast(&timestamp_tz())
}

/// The present, to as many digits of a second as the argument says.
fn clock(call: Call) -> Result<Typed> {
    let step = match call.constant_integer_or(0, 6_u32)? {
        6.. => return Ok(now()),
        digits => Typed::literal(10_i64.pow(6 - digits)),
    };
    let cut = |row: Row| Ok(row.integer(0) - row.integer(0) % row.integer(1));
    Ok(call.compute(vec![now(), step], cut).plain_cast(&timestamp_tz()))
}

fn age(call: Call) -> Result<Typed> {
    let today = now().plain_cast(&Date32);
    let [end, start] = if call.has(1) { [call.time(0)?, call.time(1)?] } else { [today, call.time(0)?] };
    let pair = [end, start].map(|time| as_timestamp(time).in_micros(call.dialect).wall_clock().finite());
    Ok(call.compute(pair.into(), calendar::age))
}

fn formatted(call: &Call, format: &str) -> Result<Typed> {
    Ok(Typed::kernel(TimeFormat::for_writing(format, call.dialect)?, [call.wall_clock(0)?.finite()], TEXT))
}

fn named_day(call: &Call, find: fn(Row) -> Result<i64>) -> Result<Typed> {
    Ok(call.compute(vec![call.time(0)?.plain_cast(&Date32), call.text(1)?], find).plain_cast(&Date32))
}

/// The start of a bucket, by the microseconds of the second argument, whose type it has.
fn bucket(call: &Call, args: Vec<Typed>) -> Typed {
    let returns = args[1].data_type.clone();
    call.compute(args, calendar::bucket).plain_cast(&returns)
}

/// Slices count from the start of 1970, or for weeks from the Monday before it.
fn time_slice(call: Call) -> Result<Typed> {
    let (time, part) = (call.time(0)?, call.date_part(2)?);
    if time.data_type == Date32 && !part.is_of_day() {
        return Err(call.not_constant(2, "a day or longer, for a date"));
    }
    let width = units(part, call.arg(1), call.dialect)?;
    let origin = Typed::literal(if part == DatePart::Week { -3 * MICROS_PER_DAY } else { 0 });
    let start = bucket(&call, vec![width.clone(), call.wall_clock(0)?, origin]);
    let returns = with_nanos(&time.data_type, false);
    match call.constant_text_or(3, "start")?.to_lowercase().as_str() {
        "start" => Ok(start.plain_cast(&returns)),
        "end" => Ok(shift(start, Checked::Add, width).plain_cast(&returns)),
        _ => Err(call.not_constant(3, "'START' or 'END'")),
    }
}

/// The third argument is an offset, an origin or a time zone. Without a zone, instants go by UTC whatever the session's.
fn time_bucket(mut call: Call) -> Result<Typed> {
    // A time of day is one on the first day of 1970.
    if call.args[1].time_kind() == Some(Kind::TimeOfDay) {
        for index in 1..call.args.len() {
            if call.args[index].data_type != INTERVAL {
                call.args[index] = call.cast(index, &TIME)?.plain_cast(&Int64).plain_cast(&TIMESTAMP);
            }
        }
        return Ok(time_bucket(call)?.plain_cast(&TIME));
    }
    let own = call.time(1)?.instant().in_micros(call.dialect);
    let (width, time, third) = (call.cast(0, &INTERVAL)?, as_timestamp(own.clone()), call.arg(2));
    let start = match third.data_type {
        _ if !call.has(2) => bucket(&call, vec![width, time]),
        INTERVAL => {
            let retyped = |time: Typed, to: &DataType| time.plain_cast(&Int64).plain_cast(to);
            let earlier = shift(retyped(time.clone(), &TIMESTAMP), Checked::Subtract, third.clone());
            retyped(shift(bucket(&call, vec![width, earlier]), Checked::Add, third), &time.data_type)
        }
        TEXT if time.data_type != TIMESTAMP => {
            // Days and months go by the zone's clocks. A shorter width is counted as it passes.
            let is_short = call.compute(vec![width.clone()], |row| Ok(row.interval(0).nanoseconds != 0));
            let origin = Typed::literal(calendar::DEFAULT_ORIGIN).plain_cast(&TIMESTAMP);
            let origin = in_zone(&call, origin, third.clone(), Kind::Instant);
            let passed = bucket(&call, vec![width.clone(), time.clone(), origin]);
            let local = bucket(&call, vec![width, in_zone(&call, time, third.clone(), Kind::Naive)]);
            case(None, vec![(is_short.expr, passed)], in_zone(&call, local, third, Kind::Instant), call.dialect)?
        }
        _ => bucket(&call, vec![width, time.clone(), call.cast(2, &time.data_type)?]),
    };
    Ok(start.plain_cast(&own.data_type))
}

fn of_parts(call: &Call, build: fn(Row) -> Result<i64>, returns: &DataType) -> Result<Typed> {
    Ok(call.per_row(&[Int64], build)?.plain_cast(returns))
}

/// A time from the first arguments, plus the nanoseconds that the argument `last` may have.
fn with_nanoseconds(call: &Call, last: usize, build: fn(Row) -> Result<i64>, returns: &DataType) -> Result<Typed> {
    let whole = of_parts(&Call { args: call.args[..last].to_vec(), ..call.clone() }, build, returns)?;
    if !call.has(last) {
        return Ok(whole);
    }
    let is_fine = call.args[last].as_integer().is_none_or(|nanos| nanos % 1_000 != 0);
    let step = units(DatePart::Nanosecond, call.arg(last), call.dialect)?;
    Ok(shift(whole.plain_cast(&with_nanos(returns, is_fine)), Checked::Add, step))
}

fn timestamp_from_parts(call: Call) -> Result<Typed> {
    match call.args.len() {
        2 => {
            Ok(combine(call.cast(0, &Date32)?, call.arg(1).convert_in_full(&TIME, call.dialect, false)?, call.dialect))
        }
        6.. => with_nanoseconds(&call, 6, calendar::timestamp_from_parts, &TIMESTAMP),
        _ => Err(call.mismatch()),
    }
}

fn make_timestamp(call: Call, build: fn(Row) -> Result<i64>) -> Result<Typed> {
    let types = [Int64, Int64, Int64, Int64, Int64, Float64];
    match call.args.len() {
        1 => since_epoch(&call, 6, &TIMESTAMP),
        6 => Ok(call.per_row(&types, build)?.plain_cast(&TIMESTAMP)),
        _ => Err(call.mismatch()),
    }
}

/// A timestamp as one of another kind, in the zone that an expression names.
fn in_zone(call: &Call, time: Typed, zone: Typed, kind: Kind) -> Typed {
    let returns = kind.data_type(has_nanos(&time.data_type));
    Typed::kernel(CastInZone(call.dialect), [time, zone], returns)
}

/// A wall clock from the first arguments, in the zone that the argument `zone` may name, or else in the session's.
fn zoned(mut call: Call, zone: usize, build: fn(Call) -> Result<Typed>, kind: Kind) -> Result<Typed> {
    let name = call.has(zone).then(|| call.text(zone)).transpose()?;
    call.args.truncate(zone);
    let wall = build(call.clone())?;
    let returns = kind.data_type(has_nanos(&wall.data_type));
    Ok(match name {
        Some(name) => in_zone(&call, wall, name, kind),
        None => wall.plain_cast(&returns),
    })
}

/// What the clocks show in UTC, whatever the session's zone. A time with no zone is taken to be in UTC.
fn utc_timestamp(call: Call) -> Result<Typed> {
    meaning::time::in_zone(TimeZone::default(), call.dialect, || {
        let time = if call.args[0].data_type == TEXT { call.cast(0, &timestamp_tz())? } else { call.time(0)? };
        Ok(time.instant().plain_cast(&TIMESTAMP))
    })
}

fn convert_timezone(call: Call) -> Result<Typed> {
    if call.has(2) {
        let wall = call.time(2)?.convert_in_full(&TIMESTAMP, call.dialect, false)?;
        return Ok(in_zone(&call, in_zone(&call, wall, call.text(0)?, Kind::Instant), call.text(1)?, Kind::Naive));
    }
    let instant = call.arg(1).convert_in_full(&timestamp_tz(), call.dialect, false)?;
    Ok(Typed::kernel(CastInZone(call.dialect), [instant, call.text(0)?], WITH_OFFSET))
}

fn at_time_zone(call: Call) -> Result<Typed> {
    match call.args[1].time_kind() {
        Some(Kind::Date | Kind::Naive) => Ok(in_zone(&call, call.arg(1), call.text(0)?, Kind::Instant)),
        Some(Kind::Instant | Kind::WithOffset) => Ok(in_zone(&call, call.arg(1).instant(), call.text(0)?, Kind::Naive)),
        _ => Err(call.mismatch()),
    }
}
