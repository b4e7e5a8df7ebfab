use std::fmt;

use chrono::{DateTime, Utc};

use crate::time::{Grammar, WrittenTime};
use crate::{Error, Result};

/// A point in a table's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    /// Just after the commit with this number.
    Version(u64),
    /// Just after the last commit that was made by this time.
    Time(DateTime<Utc>),
}

impl Moment {
    /// Reads a date or a timestamp, which is in UTC unless it has an offset.
    pub fn parse_time(text: &str) -> Result<Self> {
        let time = WrittenTime::parse(text, Grammar::File).and_then(WrittenTime::in_utc);
        let time = time.and_then(|time| DateTime::from_timestamp_micros(time.micros));
        time.map(Self::Time).ok_or_else(|| Error::query(format!("`{text}` is not a time such as 2025-03-01 14:30:00")))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => write!(f, "version {version}"),
            Self::Time(time) => time.fmt(f),
        }
    }
}
