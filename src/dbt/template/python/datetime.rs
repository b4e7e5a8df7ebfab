//! Python's `datetime` and `pytz`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use chrono::{
    DateTime, Datelike, FixedOffset, Local, NaiveDate, NaiveDateTime, NaiveTime, Offset, SubsecRound, TimeDelta,
    TimeZone, Timelike, Utc,
};
use chrono_tz::Tz;
use minijinja::value::{DynObject, Object, ObjectRepr, Value};

use super::operators::{binary, float};
use super::strftime::{days_and_rest, from_iso, strptime};
use super::{Arguments, Given, Sequence, type_name};
use crate::template::syntax::Operator;
use crate::{Error, Result};

const FIELDS: [&str; 8] = ["year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo"];

/// The years that Python has.
const YEARS: std::ops::RangeInclusive<i32> = 1..=9999;

#[derive(Clone, Copy, Debug)]
pub(in crate::template) enum Zone {
    Named(Tz),
    Fixed(FixedOffset),
}

impl Zone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    fn of(value: &Value) -> Result<Option<Self>> {
        match (value.given(), value.downcast_object_ref()) {
            (None, _) => Ok(None),
            (_, Some(Temporal::Zone(zone))) => Ok(Some(*zone)),
            _ => Err(Error::query(format!("expected a time zone, but got {}", type_name(value)))),
        }
    }

    /// The time in this zone, at a time in UTC.
    pub fn at(self, utc: NaiveDateTime) -> Temporal {
        let offset = match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&utc).fix(),
            Self::Fixed(offset) => offset,
        };
        Temporal::Moment(utc.checked_add_offset(offset).unwrap_or(utc), Some((offset, self)))
    }

    /// A time on this zone's clocks. As in pytz, one that is repeated or skipped is taken as standard time.
    fn localize(self, local: NaiveDateTime) -> Temporal {
        let offset = match self {
            Self::Named(zone) => {
                let before_gap = || zone.offset_from_utc_datetime(&(local - TimeDelta::days(1)));
                zone.offset_from_local_datetime(&local).latest().unwrap_or_else(before_gap).fix()
            }
            Self::Fixed(offset) => offset,
        };
        Temporal::Moment(local, Some((offset, self)))
    }

    pub(super) fn abbreviation(self, local: &NaiveDateTime) -> String {
        match self {
            Self::Named(zone) => {
                zone.offset_from_local_datetime(local).latest().map(|at| at.to_string()).unwrap_or_default()
            }
            Self::Fixed(offset) if offset.local_minus_utc() == 0 => "UTC".to_owned(),
            Self::Fixed(offset) => format!("UTC{offset}"),
        }
    }
}

/// A `date`, `time`, `datetime`, `timedelta` or `tzinfo`.
#[derive(Clone, Copy, Debug)]
pub(in crate::template) enum Temporal {
    Date(NaiveDate),
    Time(NaiveTime),
    /// The time on the clock, and the clock's offset and zone if it has them.
    Moment(NaiveDateTime, Option<(FixedOffset, Zone)>),
    Span(TimeDelta),
    Zone(Zone),
}

impl From<Temporal> for Value {
    fn from(temporal: Temporal) -> Self {
        Self::from_object(temporal)
    }
}

/// A `datetime` in UTC.
pub(crate) fn utc_value(at: DateTime<Utc>) -> Value {
    Zone::UTC.at(at.naive_utc().trunc_subsecs(6)).into()
}

fn out_of_range() -> Error {
    Error::query("a date or a time in this Jinja is out of range")
}

fn span(microseconds: f64) -> Result<Temporal> {
    let span = (microseconds.abs() < 9e18).then(|| TimeDelta::microseconds(microseconds.round_ties_even() as i64));
    span.map(Temporal::Span).ok_or_else(out_of_range)
}

fn microseconds(span: &TimeDelta) -> f64 {
    span.num_microseconds().unwrap_or(i64::MAX) as f64
}

fn temporal(value: &Value) -> Result<NaiveDateTime> {
    let at = value.downcast_object_ref().and_then(Temporal::naive);
    at.ok_or_else(|| Error::query(format!("expected a date or a time, but got {}", type_name(value))))
}

/// Calls `datetime.<class>` or one of its class methods, or `pytz.timezone`.
pub(in crate::template) fn call(name: &str, arguments: &Arguments) -> Result<Value> {
    let (class, constructor) = name.split_once('.').unwrap_or((name, ""));
    let in_zone = |utc: DateTime<Utc>, zone: &Value| -> Result<Temporal> {
        let local = || Temporal::Moment(utc.with_timezone(&Local).naive_local(), None);
        Ok(match Zone::of(zone)? {
            _ if constructor.starts_with("utc") => Temporal::Moment(utc.naive_utc(), None),
            zone => zone.map_or_else(local, |zone| zone.at(utc.naive_utc())),
        })
    };
    let made = match (class, constructor) {
        ("pytz", _) => {
            let [name] = arguments.bind(["zone"])?;
            let name = name.string()?;
            let zone = chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
            Temporal::Zone(Zone::Named(zone.ok_or_else(|| Error::query(format!("there is no time zone `{name}`")))?))
        }
        ("timezone", _) => {
            let offset = match arguments.bind(["offset", "name"])?[0].downcast_object_ref() {
                Some(Temporal::Span(span)) => span.num_seconds().try_into().ok().and_then(FixedOffset::east_opt),
                _ => None,
            };
            Temporal::Zone(Zone::Fixed(offset.ok_or_else(out_of_range)?))
        }
        ("timedelta", _) => {
            let amounts =
                arguments.bind(["days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks"])?;
            let parts = amounts.iter().zip([864e8, 1e6, 1.0, 1e3, 6e7, 36e8, 6048e8]).map(|(amount, unit)| {
                let amount = if amount.is_undefined() { Some(0.0) } else { float(amount) }
                    .ok_or_else(|| Error::query(format!("`timedelta()` takes numbers, but got {}", type_name(amount))));
                Ok(amount? * unit)
            });
            span(parts.sum::<Result<f64>>()?)?
        }
        ("time", "") => {
            let [hour, minute, second, micro] = arguments.bind(["hour", "minute", "second", "microsecond"])?;
            from_fields(&[1.into(), 1.into(), 1.into(), hour, minute, second, micro, ().into()])?
        }
        (_, "") => from_fields(&arguments.bind(FIELDS)?)?,
        (_, "now" | "today" | "utcnow") => in_zone(Utc::now().trunc_subsecs(6), &arguments.bind(["tz"])?[0])?,
        (_, "fromtimestamp" | "utcfromtimestamp") => {
            let [seconds, zone] = arguments.bind(["timestamp", "tz"])?;
            let utc =
                float(&seconds).and_then(|seconds| DateTime::from_timestamp_micros((seconds * 1e6).round() as i64));
            in_zone(utc.filter(|utc| YEARS.contains(&utc.year())).ok_or_else(out_of_range)?, &zone)?
        }
        (_, "fromordinal") => {
            let date =
                arguments.bind(["n"])?[0].integer()?.try_into().ok().and_then(NaiveDate::from_num_days_from_ce_opt);
            Temporal::Moment(date.filter(|date| YEARS.contains(&date.year())).ok_or_else(out_of_range)?.into(), None)
        }
        (_, "fromisoformat") => from_iso(arguments.bind(["text"])?[0].string()?)?,
        (_, "strptime") => {
            let [text, format] = arguments.bind(["text", "format"])?;
            strptime(text.string()?, format.string()?)?
        }
        (_, "strftime") => {
            let [at, format] = arguments.bind(["value", "format"])?;
            let at = at.downcast_object_ref().copied().unwrap_or(Temporal::Moment(temporal(&at)?, None));
            return at.strftime(format.string()?).map(Value::from);
        }
        _ => {
            let [date, time, zone] = arguments.bind(["date", "time", "tzinfo"])?;
            moment(temporal(&date)?.date().and_time(temporal(&time)?.time()), &zone)?
        }
    };
    Ok(made.narrowed(class).into())
}

fn moment(local: NaiveDateTime, zone: &Value) -> Result<Temporal> {
    Ok(Zone::of(zone)?.map_or(Temporal::Moment(local, None), |zone| zone.localize(local)))
}

fn from_fields(fields: &[Value; 8]) -> Result<Temporal> {
    let part = |index: usize| u32::try_from(fields[index].integer_or(0)?).map_err(|_| out_of_range());
    let year = i32::try_from(part(0)?).ok().filter(|year| YEARS.contains(year)).ok_or_else(out_of_range)?;
    let date = NaiveDate::from_ymd_opt(year, part(1)?, part(2)?).ok_or_else(out_of_range)?;
    moment(date.and_hms_micro_opt(part(3)?, part(4)?, part(5)?, part(6)?).ok_or_else(out_of_range)?, &fields[7])
}

impl Temporal {
    pub(super) fn naive(&self) -> Option<NaiveDateTime> {
        match *self {
            Self::Date(date) => Some(date.into()),
            Self::Time(time) => Some(NaiveDate::from_ymd_opt(1900, 1, 1)?.and_time(time)),
            Self::Moment(at, _) => Some(at),
            Self::Span(_) | Self::Zone(_) => None,
        }
    }

    /// Only the date or the time, if `class` is one of those.
    fn narrowed(self, class: &str) -> Self {
        match (class, self) {
            ("date", Self::Moment(at, _)) => Self::Date(at.date()),
            ("time", Self::Moment(at, _)) => Self::Time(at.time()),
            _ => self,
        }
    }

    /// The same instant in UTC. A time with no zone is taken as this machine's.
    fn utc(&self) -> Option<NaiveDateTime> {
        match self {
            Self::Moment(at, Some((offset, _))) => at.checked_sub_offset(*offset),
            _ => Some(Local.from_local_datetime(&self.naive()?).earliest()?.naive_utc()),
        }
    }

    fn difference(&self, other: &Self) -> Option<TimeDelta> {
        match (self, other) {
            (Self::Date(a), Self::Date(b)) => Some(*a - *b),
            (Self::Time(a), Self::Time(b)) => Some(*a - *b),
            (Self::Span(a), Self::Span(b)) => a.checked_sub(b),
            (Self::Moment(a, None), Self::Moment(b, None)) => Some(*a - *b),
            (Self::Moment(_, Some(_)), Self::Moment(_, Some(_))) => Some(self.utc()? - other.utc()?),
            _ => None,
        }
    }

    pub(super) fn order(&self, other: &Self) -> Option<Ordering> {
        self.difference(other).map(|difference| difference.cmp(&TimeDelta::zero()))
    }

    fn shifted(&self, by: TimeDelta) -> Option<Result<Self>> {
        let add = |at: NaiveDateTime, by| {
            at.checked_add_signed(by).filter(|at| YEARS.contains(&at.year())).ok_or_else(out_of_range)
        };
        Some(match *self {
            Self::Date(date) => add(date.into(), TimeDelta::days(days_and_rest(by).0)).map(|at| Self::Date(at.date())),
            Self::Moment(at, zone) => add(at, by).map(|at| Self::Moment(at, zone)),
            Self::Span(own) => span(microseconds(&own) + microseconds(&by)),
            Self::Time(_) | Self::Zone(_) => return None,
        })
    }

    /// Applies an operator, if it has a meaning for the two values.
    pub(super) fn apply(operator: Operator, left: &Value, right: &Value) -> Option<Result<Value>> {
        let result = match (operator, left.downcast_object_ref::<Self>(), right.downcast_object_ref::<Self>()) {
            (Operator::Add, Some(at), Some(Self::Span(by))) | (Operator::Add, Some(Self::Span(by)), Some(at)) => {
                at.shifted(*by)?
            }
            (Operator::Sub, Some(at @ Self::Date(_)), Some(Self::Span(by))) => {
                at.shifted(-TimeDelta::days(days_and_rest(*by).0))?
            }
            (Operator::Sub, Some(at), Some(Self::Span(by))) => at.shifted(-*by)?,
            (Operator::Sub, Some(a), Some(b)) => Ok(Self::Span(a.difference(b)?)),
            (Operator::Mul, Some(Self::Span(by)), None) => span(microseconds(by) * float(right)?),
            (Operator::Mul, None, Some(Self::Span(by))) => span(microseconds(by) * float(left)?),
            (Operator::Div | Operator::FloorDiv, Some(Self::Span(by)), None) => span(microseconds(by) / float(right)?),
            (Operator::Div | Operator::FloorDiv, Some(Self::Span(a)), Some(Self::Span(b))) => {
                return Some(binary(operator, &a.num_microseconds()?.into(), &b.num_microseconds()?.into()));
            }
            _ => return None,
        };
        Some(result.map(Value::from))
    }

    fn field(&self, name: &str) -> Option<Value> {
        Some(match (self, name) {
            (Self::Span(span), "days") => days_and_rest(*span).0.into(),
            (Self::Span(span), "seconds") => days_and_rest(*span).1.num_seconds().into(),
            (Self::Span(span), "microseconds") => days_and_rest(*span).1.subsec_micros().into(),
            (Self::Zone(_), "zone") => self.spell("").into(),
            (Self::Moment(_, zone), "tzinfo") => zone.map(|(_, zone)| Self::Zone(zone)).into(),
            (Self::Time(_), "year" | "month" | "day")
            | (Self::Date(_), "hour" | "minute" | "second" | "microsecond") => return None,
            (_, "year") => self.naive()?.year().into(),
            (_, "month") => self.naive()?.month().into(),
            (_, "day") => self.naive()?.day().into(),
            (_, "hour") => self.naive()?.hour().into(),
            (_, "minute") => self.naive()?.minute().into(),
            (_, "second") => self.naive()?.second().into(),
            (_, "microsecond") => (self.naive()?.nanosecond() / 1000).into(),
            _ => return None,
        })
    }

    pub(super) fn method(&self, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        let first = arguments.first();
        let utc = |of: &Self| of.utc().ok_or_else(out_of_range);
        Ok(Some(match (self, name, self.naive()) {
            (Self::Span(span), "total_seconds", _) => (microseconds(span) / 1e6).into(),
            (Self::Zone(zone), "localize", _) => zone.localize(temporal(&first)?).into(),
            (Self::Zone(zone), "normalize", _) => zone.at(utc(first.downcast_object_ref().unwrap_or(self))?).into(),
            (Self::Moment(..), "astimezone", _) => {
                Zone::of(&first)?.unwrap_or(Zone::Fixed(Local::now().offset().fix())).at(utc(self)?).into()
            }
            (Self::Moment(..), "timestamp", _) => (utc(self)?.and_utc().timestamp_micros() as f64 / 1e6).into(),
            (Self::Moment(..), "date" | "time", _) => self.narrowed(name).into(),
            (Self::Moment(_, zone), "utcoffset", _) => {
                zone.map(|(offset, _)| Self::Span(TimeDelta::seconds(offset.local_minus_utc().into()))).into()
            }
            (Self::Moment(at, zone), "tzname", _) => zone.map(|(_, zone)| zone.abbreviation(at)).into(),
            (_, "strftime", Some(_)) => self.strftime(first.string()?)?.into(),
            (_, "isoformat", Some(_)) => self.iso(arguments)?.into(),
            (_, "weekday", Some(at)) => at.weekday().num_days_from_monday().into(),
            (_, "isoweekday", Some(at)) => at.weekday().number_from_monday().into(),
            (_, "toordinal", Some(at)) => at.num_days_from_ce().into(),
            (_, "timetuple", Some(at)) => {
                let date = [at.year().unsigned_abs(), at.month(), at.day()];
                let rest = [at.hour(), at.minute(), at.second(), at.weekday().num_days_from_monday(), at.ordinal()];
                let names = ["tm_year", "tm_mon", "tm_mday", "tm_hour", "tm_min", "tm_sec", "tm_wday", "tm_yday"];
                Sequence::named(&names.map(Value::from).into(), date.into_iter().chain(rest).map(Value::from).collect())
            }
            (_, "isocalendar", Some(at)) => {
                let (week, weekday) = (at.iso_week(), at.weekday().number_from_monday());
                let parts = vec![week.year().into(), week.week().into(), weekday.into()];
                Sequence::named(&["year", "week", "weekday"].map(Value::from).into(), parts)
            }
            (_, "replace", Some(at)) => {
                let (class, whole) = match self {
                    Self::Date(_) => ("date", Self::Moment(at, None)),
                    Self::Time(_) => ("time", Self::Moment(at, None)),
                    _ => ("datetime", *self),
                };
                let given = arguments.bind(FIELDS)?;
                let fields = std::array::from_fn(|index| match &given[index] {
                    unset if unset.is_undefined() => whole.field(FIELDS[index]).unwrap_or_default(),
                    set => set.clone(),
                });
                from_fields(&fields)?.narrowed(class).into()
            }
            _ => return Ok(None),
        }))
    }

    fn iso(&self, arguments: &Arguments) -> Result<String> {
        let [separator, precision] = arguments.bind(["sep", "timespec"])?;
        let separator = separator.string_or("T")?;
        let clock = match precision.string_or("auto")? {
            "hours" => "%H",
            "minutes" => "%R",
            "seconds" => "%T",
            "milliseconds" => "%T%.3f",
            "microseconds" => "%T%.6f",
            _ => return Ok(self.spell(separator)),
        };
        Ok(match self {
            Self::Moment(at, zone) => {
                let offset = zone.map(|(offset, _)| offset.to_string()).unwrap_or_default();
                format!("{}{separator}{}{offset}", at.date(), at.format(clock))
            }
            _ => self.strftime(clock)?,
        })
    }
}

impl Object for Temporal {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.field(key.as_str()?)
    }

    fn is_true(self: &Arc<Self>) -> bool {
        !matches!(**self, Self::Span(span) if span.is_zero())
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        self.order(other.downcast_ref()?)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spell(" "))
    }
}
