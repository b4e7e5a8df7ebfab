//! Dates, times and timestamps as Arrow arrays, and the one place that converts between them.
//!
//! Every type sorts, and is equal, as its integers or bytes do, so DataFusion needs to know none of this:
//!
//! - The largest integer of a date or a timestamp is infinity, and its negative is minus infinity, as in DuckDB.
//! - Timestamps in nanoseconds are packed, so that they reach the year 9999.
//! - A timestamp that keeps its offset from UTC is [`WITH_OFFSET`]. Two of one instant have different bytes, so
//!   whatever tests them for equality takes their instants first.
//!
//! Arrow's own casts and arithmetic know none of the three, and are not used on these types.

mod amendments;
pub mod civil;
mod convert;
mod interchange;
mod nanos;
pub mod parse;
mod text;
mod values;
mod zone;

use arrow::datatypes::{DataType, TimeUnit};

pub use convert::{cast, cast_exactly, date_times, days, micros, moved};
pub use interchange::{fits_micros, from_arrow, holds, map_batch, map_leaves, map_types, to_arrow};
pub use nanos::{EXACT_YEARS, pack};
pub use parse::{Grammar, WrittenTime};
pub use text::{Style, printed};
pub use values::{Time, Times, collect, counts, offsets, with_offsets};
pub use zone::{TimeZone, WallClock};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
pub const NANOS_PER_SECOND: i64 = 1_000 * MICROS_PER_SECOND;
pub const NANOS_PER_DAY: i64 = 1_000 * MICROS_PER_DAY;
pub const INFINITY: i64 = i64::MAX;

/// Snowflake's `timestamp_tz`: the packed nanoseconds of an instant and then an offset in minutes, both big-endian
/// with the sign bit flipped. Nothing else has this type in memory.
pub const WITH_OFFSET: DataType = DataType::FixedSizeBinary(10);

#[inline]
pub fn is_finite(micros: i64) -> bool {
    micros.unsigned_abs() < INFINITY as u64
}

/// What a type's values mean, whatever their unit. From `Date` on, each can hold the values of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    TimeOfDay,
    Date,
    /// What a clock shows, in no zone.
    Naive,
    Instant,
    WithOffset,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Time64(_) => Self::TimeOfDay,
            DataType::Date32 => Self::Date,
            DataType::Timestamp(_, None) => Self::Naive,
            DataType::Timestamp(_, Some(_)) => Self::Instant,
            &WITH_OFFSET => Self::WithOffset,
            _ => return None,
        })
    }

    pub fn is_zoned(self) -> bool {
        self >= Self::Instant
    }

    pub fn data_type(self, has_nanos: bool) -> DataType {
        let unit = if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        match self {
            Self::TimeOfDay => DataType::Time64(unit),
            Self::Date => DataType::Date32,
            Self::Naive => DataType::Timestamp(unit, None),
            Self::Instant => DataType::Timestamp(unit, Some("UTC".into())),
            Self::WithOffset => WITH_OFFSET,
        }
    }
}

pub fn is_date_or_timestamp(data_type: &DataType) -> bool {
    Kind::of(data_type) >= Some(Kind::Date)
}

pub fn has_nanos(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond) | &WITH_OFFSET
    )
}

/// The same kind of time in nanoseconds, or in microseconds. A type with no choice of unit stays as it is.
pub fn with_nanos(data_type: &DataType, has_nanos: bool) -> DataType {
    Kind::of(data_type).map_or_else(|| data_type.clone(), |kind| kind.data_type(has_nanos))
}

/// The type that a file has for one that is not nested: any time in one unit, and an instant without its offset.
pub fn in_file(data_type: &DataType, has_nanos: bool) -> DataType {
    Kind::of(data_type).map_or_else(|| data_type.clone(), |kind| kind.min(Kind::Instant).data_type(has_nanos))
}

/// The type that holds two dates or timestamps, or two times of day.
pub fn common_time(a: &DataType, b: &DataType) -> Option<DataType> {
    let (first, second) = Kind::of(a).zip(Kind::of(b))?;
    let is_alike = (first == Kind::TimeOfDay) == (second == Kind::TimeOfDay);
    is_alike.then(|| first.max(second).data_type(has_nanos(a) || has_nanos(b)))
}
