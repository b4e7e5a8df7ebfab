//! Time zones, and what their clocks show.

use std::fmt;
use std::str::FromStr;

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDateTime, Offset, TimeDelta, TimeZone as _};
use chrono_tz::{TZ_VARIANTS, Tz};
use serde::{Deserialize, Serialize};

use super::amendments::amended;
use super::civil::{date_time, new_year, weekday};
use super::map_types;
use crate::{Error, Result};

/// The table of clock changes ends with this year.
const LAST_KNOWN_YEAR: i32 = 2099;
const NAMES_OF_UTC: [&str; 9] = ["UTC", "UCT", "Universal", "Zulu", "GMT", "GMT0", "GMT+0", "GMT-0", "Greenwich"];

/// Abbreviations that DuckDB takes for zones, and that the IANA database lacks.
const ABBREVIATED: [(&str, Tz); 25] = [
    ("ACT", Tz::Australia__Darwin),
    ("AET", Tz::Australia__Sydney),
    ("AGT", Tz::America__Argentina__Buenos_Aires),
    ("ART", Tz::Africa__Cairo),
    ("AST", Tz::America__Anchorage),
    ("BET", Tz::America__Sao_Paulo),
    ("BST", Tz::Asia__Dhaka),
    ("CAT", Tz::Africa__Maputo),
    ("CNT", Tz::America__St_Johns),
    ("CST", Tz::America__Chicago),
    ("CTT", Tz::Asia__Shanghai),
    ("EAT", Tz::Africa__Nairobi),
    ("ECT", Tz::Europe__Paris),
    ("IET", Tz::America__Indiana__Indianapolis),
    ("IST", Tz::Asia__Kolkata),
    ("JST", Tz::Asia__Tokyo),
    ("MIT", Tz::Pacific__Apia),
    ("NET", Tz::Asia__Yerevan),
    ("NST", Tz::Pacific__Auckland),
    ("PLT", Tz::Asia__Karachi),
    ("PNT", Tz::America__Phoenix),
    ("PRT", Tz::America__Puerto_Rico),
    ("PST", Tz::America__Los_Angeles),
    ("SST", Tz::Pacific__Guadalcanal),
    ("VST", Tz::Asia__Ho_Chi_Minh),
];

/// A zone of the IANA database. It is parsed from a name such as `America/New_York`, and the default is UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TimeZone(Tz);

impl TimeZone {
    /// Whether the zone is UTC, by any of its names.
    pub fn is_utc(self) -> bool {
        self.0 == Tz::UTC
    }

    /// A type with this zone's name on its instants, which is how whatever writes or reads them as text learns it.
    #[doc(hidden)]
    pub fn label(self, data_type: &DataType) -> DataType {
        map_types(data_type, &|leaf| match leaf {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(self.0.name().into())),
            other => other.clone(),
        })
    }

    /// The zone that a type is labelled with, or else UTC.
    #[doc(hidden)]
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Timestamp(_, Some(name)) => name.parse().unwrap_or_default(),
            _ => Self::default(),
        }
    }

    /// The seconds that the zone's clocks are ahead of UTC at an instant.
    #[doc(hidden)]
    pub fn offset_at(self, micros: i64) -> Result<i32> {
        if self.is_utc() {
            return Ok(0);
        }
        let time = within_table(micros)?;
        Ok(amended(self.0, time).offset_from_utc_datetime(&time).fix().local_minus_utc())
    }
}

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let in_any_case = || {
            let mut known = TZ_VARIANTS.iter().map(|zone| (zone.name(), *zone)).chain(ABBREVIATED);
            known.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, zone)| zone)
        };
        let zone = name.parse().ok().or_else(in_any_case).or_else(|| hours_from_utc(name)).ok_or_else(|| {
            Error::query(format!("unknown time zone '{name}'")).with_hint("use a name such as 'America/New_York'")
        })?;
        Ok(Self(if NAMES_OF_UTC.contains(&zone.name().trim_start_matches("Etc/")) { Tz::UTC } else { zone }))
    }
}

/// The zone of `UTC+5`, `UTC+0500` or `UTC+05:00`. The IANA database names it with the other sign.
fn hours_from_utc(name: &str) -> Option<Tz> {
    let offset = name.get(..3).filter(|start| start.eq_ignore_ascii_case("UTC")).and(name.get(3..))?;
    let digits = offset.strip_prefix(['+', '-'])?;
    let hours = match digits {
        "000" => "0",
        _ if digits.len() <= 2 => digits,
        _ => digits.strip_suffix(":00").or(digits.strip_suffix("00")).filter(|hours| hours.len() == 2)?,
    };
    format!("Etc/GMT{}{}", if offset.starts_with('-') { '+' } else { '-' }, hours.parse::<u8>().ok()?).parse().ok()
}

impl TryFrom<String> for TimeZone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<TimeZone> for String {
    fn from(zone: TimeZone) -> Self {
        zone.to_string()
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

/// A zone, and which instant is meant by a time that its clocks show twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WallClock {
    pub zone: TimeZone,
    pub takes_first: bool,
}

impl WallClock {
    /// The seconds that the clocks are ahead of UTC when they show a time. One that they skip has the offset from
    /// before the change.
    pub fn offset_of(self, micros: i64) -> Result<i32> {
        if self.zone.is_utc() {
            return Ok(0);
        }
        let time = within_table(micros)?;
        // The one amendment that moves a clock as it starts puts it back an hour, to UTC.
        let in_utc = time.checked_sub_signed(TimeDelta::hours(self.takes_first.into())).unwrap_or(time);
        let zone = amended(self.zone.0, in_utc);
        let offsets = zone.offset_from_local_datetime(&time);
        let offset = if self.takes_first { offsets.earliest() } else { offsets.latest() };
        let day_before = || zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time));
        Ok(offset.unwrap_or_else(day_before).fix().local_minus_utc())
    }
}

/// A time whose clock changes are in the table: past its end, the same time of a late year with the same calendar.
fn within_table(micros: i64) -> Result<NaiveDateTime> {
    let time = date_time(micros)?;
    if time.year() <= LAST_KNOWN_YEAR {
        return Ok(time);
    }
    let calendar = |year: i32| [year, year + 1].map(|year| weekday(new_year(year.into())));
    let twin = (LAST_KNOWN_YEAR - 28..=LAST_KNOWN_YEAR).rfind(|year| calendar(*year) == calendar(time.year()));
    Ok(twin.and_then(|year| time.with_year(year)).unwrap_or(time))
}
