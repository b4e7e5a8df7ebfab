//! The values of events, a column at a time. Each is drawn by hashing the row's number.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewBuilder, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use itertools::iproduct;
use uuid::fmt::Hyphenated;

use super::events::{EventKeys, Events, Slot, mix};
use crate::Result;
use crate::scan::batch_of;

pub const BATCH_ROWS: u64 = 8192;

const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;
const DAY_MS: u64 = 24 * HOUR_MS;
/// 2024-01-01, in days since 1970.
pub const DAY_ZERO: u64 = 19_723;

/// Lateness is exponential, and 99% of it is under this.
const USUAL_LATENESS_MS: f64 = 3.2 * HOUR_MS as f64;
/// One event in this many is instead late by any time up to the maximum.
const STRAGGLER_ODDS: u64 = 1000;
const MAX_LATENESS_MS: u64 = 48 * HOUR_MS;

const USERS: u64 = 5_000_000;
const NAMES: [&str; 10] =
    ["page_view", "page_view", "page_view", "click", "click", "scroll", "search", "add_to_cart", "login", "purchase"];

/// Every start and every end of `event_properties`, so that a row costs two copies.
static PROPERTIES: LazyLock<[Vec<String>; 2]> = LazyLock::new(|| {
    let starts = iproduct!(0..2000, ["ios", "android", "web"]);
    [
        starts.map(|(page, device)| format!(r#"{{"page":"/p/{page}","device":"{device}","#)).collect(),
        (0..900).map(|ms| format!(r#""ms":{ms}}}"#)).collect(),
    ]
});

#[derive(Clone, Copy, Debug)]
pub enum Column {
    EventId,
    UserId,
    Name,
    Properties,
    Timestamp,
    LoadedAt,
}

impl Column {
    pub const ALL: [Self; 6] =
        [Self::EventId, Self::UserId, Self::Name, Self::Properties, Self::Timestamp, Self::LoadedAt];

    fn field(self, keys: EventKeys) -> Field {
        let time = DataType::Timestamp(TimeUnit::Microsecond, None);
        let (name, kind) = match self {
            Self::EventId => ("event_id", if keys == EventKeys::Uuid { DataType::Utf8View } else { DataType::Int64 }),
            Self::UserId => ("user_id", DataType::Int64),
            Self::Name => ("event_name", DataType::Utf8View),
            Self::Properties => ("event_properties", DataType::Utf8View),
            Self::Timestamp => ("event_timestamp", time),
            Self::LoadedAt => ("_loaded_at", time),
        };
        Field::new(name, kind, true)
    }
}

/// What is drawn for each row. Draws are independent of each other.
#[derive(Clone, Copy)]
enum Draw {
    KeyHigh,
    KeyLow,
    User,
    Name,
    PageAndDevice,
    Duration,
    IsStraggler,
    Lateness,
}

impl Events {
    pub(super) fn schema(&self, columns: &[Column]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(|column| column.field(self.keys)).collect::<Vec<_>>()))
    }

    pub(super) fn batch(&self, slots: &[Slot], columns: &[Column]) -> Result<RecordBatch> {
        let arrays = columns.iter().map(|&column| self.column(column, slots)).collect();
        batch_of(self.schema(columns), arrays, slots.len())
    }

    fn column(&self, column: Column, slots: &[Slot]) -> ArrayRef {
        match column {
            Column::EventId if self.keys == EventKeys::Integer => integers(slots, |slot| self.number(slot)),
            Column::EventId => texts(slots, Hyphenated::LENGTH, |slot, text| {
                let bits = u128::from(self.bits(Draw::KeyHigh, slot)) << 64 | u128::from(self.bits(Draw::KeyLow, slot));
                let key = uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid();
                text.push_str(key.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]));
            }),
            Column::UserId => integers(slots, |slot| self.below(USERS, Draw::User, slot)),
            Column::Name => texts(slots, 0, |slot, text| text.push_str(self.pick(&NAMES, Draw::Name, slot))),
            Column::Properties => {
                let [starts, ends] = &*PROPERTIES;
                texts(slots, 48, |slot, text| {
                    text.push_str(self.pick(starts, Draw::PageAndDevice, slot));
                    text.push_str(self.pick(ends, Draw::Duration, slot));
                })
            }
            Column::Timestamp => times(slots, |slot| self.arrival_ms(slot) - self.lateness_ms(slot)),
            Column::LoadedAt => times(slots, |slot| self.arrival_ms(slot) / MINUTE_MS * MINUTE_MS),
        }
    }

    fn number(&self, slot: Slot) -> u64 {
        slot.day * self.rows_per_day + slot.row
    }

    fn arrival_ms(&self, slot: Slot) -> u64 {
        (DAY_ZERO + slot.day) * DAY_MS + slot.row * DAY_MS / self.rows_per_day
    }

    fn lateness_ms(&self, slot: Slot) -> u64 {
        if self.below(STRAGGLER_ODDS, Draw::IsStraggler, slot) == 0 {
            return self.below(MAX_LATENESS_MS, Draw::Lateness, slot);
        }
        // This many steps keep the longest tail under the maximum.
        let steps = 1 << 32;
        let share_later = (self.below(steps, Draw::Lateness, slot) + 1) as f64 / steps as f64;
        (share_later.ln() * (USUAL_LATENESS_MS / 0.01_f64.ln())) as u64
    }

    fn bits(&self, draw: Draw, slot: Slot) -> u64 {
        mix(mix(mix(self.seed) ^ draw as u64).wrapping_add(self.number(slot)))
    }

    fn below(&self, limit: u64, draw: Draw, slot: Slot) -> u64 {
        ((u128::from(self.bits(draw, slot)) * u128::from(limit)) >> 64) as u64
    }

    fn pick<'a>(&self, choices: &'a [impl AsRef<str>], draw: Draw, slot: Slot) -> &'a str {
        choices[self.below(choices.len() as u64, draw, slot) as usize].as_ref()
    }
}

fn integers(slots: &[Slot], value: impl Fn(Slot) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(slots.iter().map(|&slot| value(slot) as i64)))
}

fn times(slots: &[Slot], ms: impl Fn(Slot) -> u64) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter_values(slots.iter().map(|&slot| ms(slot) as i64 * 1000)))
}

/// `room` is the bytes to set aside for each value that is too long to sit in its view.
fn texts(slots: &[Slot], room: usize, write: impl Fn(Slot, &mut String)) -> ArrayRef {
    let block = (slots.len() * room).max(1) as u32;
    let (mut array, mut text) =
        (StringViewBuilder::with_capacity(slots.len()).with_fixed_block_size(block), String::new());
    for &slot in slots {
        text.clear();
        write(slot, &mut text);
        array.append_value(&text);
    }
    Arc::new(array.finish())
}
