//! Nanoseconds in 64 bits end in 2262, yet a column of them often marks an open end with the year 9999.
//!
//! So only from 1680 through 2249 is a value its nanoseconds since 1970. The integers that are left at each end count
//! microseconds, which reaches from before the year 1 to past 14000. The last microsecond of 9999, which is another
//! common mark, has its nanoseconds too. Values keep their order, and each has one integer.

use std::cmp::Ordering;
use std::ops::Range;

use super::is_finite;
use crate::{Error, Result};

/// From the start of 1680 to that of 2250, in microseconds.
pub const EXACT_YEARS: Range<i64> = -9_151_488_000_000_000..8_835_955_200_000_000;
/// Those years in nanoseconds: the integers that mean what they mean to Arrow.
pub const PLAIN: Range<i64> = EXACT_YEARS.start * 1_000..EXACT_YEARS.end * 1_000;
const END_OF_9999: i64 = 253_402_300_799_999_999;
const PACKED_END_OF_9999: i64 = PLAIN.end + (END_OF_9999 - EXACT_YEARS.end);

/// The integer for some microseconds since 1970, and the nanoseconds after them.
#[inline]
pub fn pack(micros: i64, nanos: u16) -> Result<i64> {
    if EXACT_YEARS.contains(&micros) {
        return Ok(micros * 1_000 + i64::from(nanos));
    }
    pack_far(micros, nanos).ok_or_else(|| {
        let cause = match nanos {
            0 => "a timestamp in nanoseconds is out of range",
            _ => "a timestamp outside the years 1680 to 2249 cannot keep digits past the sixth of a second",
        };
        Error::data(cause).with_hint("cast it to `timestamp(6)`")
    })
}

fn pack_far(micros: i64, nanos: u16) -> Option<i64> {
    let packed = match micros.cmp(&END_OF_9999) {
        _ if !is_finite(micros) => return Some(micros),
        Ordering::Equal => PACKED_END_OF_9999 + i64::from(nanos),
        _ if nanos > 0 => return None,
        Ordering::Greater => (PACKED_END_OF_9999 + 999).checked_add(micros - END_OF_9999)?,
        Ordering::Less if micros > 0 => PLAIN.end + (micros - EXACT_YEARS.end),
        Ordering::Less => PLAIN.start.checked_add(micros - EXACT_YEARS.start)?,
    };
    Some(packed).filter(|packed| is_finite(*packed))
}

#[inline]
pub fn unpack(packed: i64) -> (i64, u16) {
    match packed {
        _ if PLAIN.contains(&packed) => (packed.div_euclid(1_000), packed.rem_euclid(1_000) as u16),
        _ if !is_finite(packed) => (packed, 0),
        ..0 => (EXACT_YEARS.start + (packed - PLAIN.start), 0),
        _ => match packed - PACKED_END_OF_9999 {
            nanos @ 0..1_000 => (END_OF_9999, nanos as u16),
            before @ ..0 => (END_OF_9999 + before, 0),
            after => (END_OF_9999 + after - 999, 0),
        },
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::time::civil::new_year;
    use crate::time::{INFINITY, MICROS_PER_DAY};

    #[test]
    fn packing_keeps_values_and_their_order() {
        let year = |year| new_year(year) * MICROS_PER_DAY;
        assert_eq!((EXACT_YEARS, END_OF_9999), (year(1680)..year(2250), year(10_000) - 1));
        let times = [
            (-INFINITY, 0),
            (year(1), 0),
            (year(1680) - 1, 0),
            (year(1680), 0),
            (-1, 999),
            (year(2250) - 1, 999),
            (year(2250), 0),
            (END_OF_9999 - 1, 0),
            (END_OF_9999, 0),
            (END_OF_9999, 999),
            (END_OF_9999 + 1, 0),
            (year(14_000), 0),
            (INFINITY, 0),
        ];
        let packed = times.map(|(micros, nanos)| pack(micros, nanos).unwrap());
        assert!(packed.iter().tuple_windows().all(|(a, b)| a < b));
        assert_eq!(packed.map(unpack), times);
        assert!(pack(year(2250), 1).is_err() && pack(year(20_000), 0).is_err());
    }
}
