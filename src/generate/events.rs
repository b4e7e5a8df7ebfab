//! Which events to make, and in what order.

use std::ops::Range;
use std::str::FromStr;

use crate::{Error, Result};

/// With these two limits, no row number or time overflows.
const MAX_DAYS: u64 = 50_000;
const MAX_ROWS_PER_DAY: u64 = 1_000_000_000;
/// A prime above any day's rows, so that its multiples reach each of them once.
const STRIDE: u64 = 2_654_435_761;

/// The type of `event_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKeys {
    /// The row's number, which grows with its arrival.
    Integer,
    /// A random UUID, as text.
    Uuid,
}

impl FromStr for EventKeys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "integer" => Ok(Self::Integer),
            "uuid" => Ok(Self::Uuid),
            _ => Err(Error::project(format!("keys are `integer` or `uuid`, not `{text}`"))),
        }
    }
}

/// The events that arrive on some consecutive days. Day 0 is 2024-01-01.
#[derive(Clone, Debug)]
pub struct Events {
    pub(super) days: Range<u64>,
    pub(super) rows_per_day: u64,
    pub(super) seed: u64,
    pub(super) keys: EventKeys,
}

/// A day, and a place in the order of that day's arrivals.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub day: u64,
    pub row: u64,
}

impl Events {
    /// Checks the sizes. Nothing is made yet.
    pub fn new(first_day: u64, days: u64, rows_per_day: u64, seed: u64, keys: EventKeys) -> Result<Self> {
        let end = first_day.saturating_add(days);
        if days == 0 || end > MAX_DAYS {
            return Err(Error::project(format!("cannot generate {days} days from day {first_day}"))
                .with_hint(format!("ask for at least one day, and for none past day {}", MAX_DAYS - 1)));
        }
        if !(1..=MAX_ROWS_PER_DAY).contains(&rows_per_day) {
            return Err(Error::project(format!("a day has 1 to {MAX_ROWS_PER_DAY} rows, not {rows_per_day}")));
        }
        Ok(Self { days: first_day..end, rows_per_day, seed, keys })
    }

    /// Where a slot's event comes from when all days are mixed. No two slots get the same one.
    pub(super) fn shuffle(&self, slot: Slot) -> Slot {
        let Range { start, end } = self.days;
        let shift = mix(slot.row) % (end - start);
        Slot { day: start + (slot.day + shift) % (end - start), row: slot.row * STRIDE % self.rows_per_day }
    }
}

/// Cuts a range into pieces of at most `length`.
pub(super) fn pieces(whole: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    whole.clone().step_by(length as usize).map(move |start| start..whole.end.min(start + length))
}

/// The output function of SplitMix64: a one-to-one scrambling of a counter.
pub(super) fn mix(counter: u64) -> u64 {
    let bits = counter.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}
