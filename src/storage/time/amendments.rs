//! Clock changes that are newer than chrono-tz's copy of the IANA database, which is release 2025b.

use chrono::{Datelike, NaiveDateTime};
use chrono_tz::Tz::{self, *};

/// In seconds since 1970. Any day on which the old rules and the new agree would do.
const JULY_2026: i64 = 1_782_864_000;
const JULY_2027: i64 = 1_814_400_000;
/// 01:00 UTC on 20 September 2026.
const MOROCCO_TAKES_UTC: i64 = 1_789_866_000;

/// The zone whose table has the clocks of `zone` at a time in UTC. `Etc/GMT+7` is seven hours behind.
pub(super) fn amended(zone: Tz, time: NaiveDateTime) -> Tz {
    let is_from = |start: i64| time.and_utc().timestamp() >= start;
    match zone {
        America__Vancouver | Canada__Pacific if is_from(JULY_2026) => Etc__GMTPlus7,
        America__Edmonton | America__Inuvik | America__Yellowknife | Canada__Mountain if is_from(JULY_2026) => {
            Etc__GMTPlus6
        }
        America__Winnipeg | America__Rainy_River | Canada__Central if is_from(JULY_2026) => Etc__GMTPlus5,
        America__Havana | Cuba if is_from(JULY_2026) && !is_from(JULY_2027) => Etc__GMTPlus4,
        Africa__Casablanca | Africa__El_Aaiun if is_from(MOROCCO_TAKES_UTC) => UTC,
        America__Tijuana | America__Ensenada | America__Santa_Isabel | Mexico__BajaNorte
            if matches!(time.year(), 1953 | 1961..=1975) =>
        {
            America__Los_Angeles
        }
        _ => zone,
    }
}
