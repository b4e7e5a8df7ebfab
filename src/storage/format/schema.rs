//! Column types are those that other engines read, and each has exactly one Arrow form in memory.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::time::{self, Kind, WITH_OFFSET};
use crate::{Error, Result};

/// The key under which a field of a query's result has the name for [`Column::declared`].
pub const DECLARED_TYPE: &str = "incx.declared_type";

/// The type of a stored column.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    /// A source's column that has had only NULLs, and so may yet have any type. No table stores it.
    #[default]
    Null,
    /// A source's column of uuids. A table stores them as text.
    Uuid,
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal(u8, i8),
    Text,
    /// JSON text, for `json` and `variant`. Nothing else is `LargeUtf8` in memory, so that type tells it from text.
    Json,
    Binary,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    TimeNs,
    TimestampNs,
    TimestampTzNs,
    /// Snowflake's `timestamp_tz`: an instant in nanoseconds, and an offset from UTC.
    TimestampOffset,
    /// Stored as a struct of months, days and nanoseconds, since Parquet's interval has neither signs nor microseconds.
    Interval,
    List(Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
    Map(Box<ColumnType>, Box<ColumnType>),
}

impl ColumnType {
    /// The type that stores values of an Arrow type, if there is one.
    pub fn of(arrow: &DataType) -> Option<Self> {
        use DataType as A;
        Some(match arrow {
            A::Boolean => Self::Boolean,
            A::Int8 => Self::Int8,
            A::Int16 | A::UInt8 => Self::Int16,
            A::Int32 | A::UInt16 | A::Null => Self::Int32,
            A::Int64 | A::UInt32 | A::UInt64 => Self::Int64,
            A::Float16 | A::Float32 => Self::Float32,
            A::Float64 => Self::Float64,
            A::Decimal32(digits, scale)
            | A::Decimal64(digits, scale)
            | A::Decimal128(digits, scale)
            | A::Decimal256(digits, scale) => {
                let scale_kept = (*scale).clamp(0, 38);
                let digits = digits.saturating_add((*scale).min(0).unsigned_abs());
                Self::Decimal(digits.clamp(scale_kept.unsigned_abs(), 38), scale_kept)
            }
            A::Utf8 | A::Utf8View => Self::Text,
            A::LargeUtf8 => Self::Json,
            &WITH_OFFSET => Self::TimestampOffset,
            // A file has room for the offsets of whole columns only.
            nested if time::holds(nested, |leaf| *leaf == WITH_OFFSET) => return None,
            A::Time64(TimeUnit::Nanosecond) => Self::TimeNs,
            A::Timestamp(TimeUnit::Nanosecond, None) => Self::TimestampNs,
            A::Timestamp(TimeUnit::Nanosecond, Some(_)) => Self::TimestampTzNs,
            A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => Self::Binary,
            A::Date32 | A::Date64 => Self::Date,
            A::Time32(_) | A::Time64(_) => Self::Time,
            A::Timestamp(_, None) => Self::Timestamp,
            A::Timestamp(_, Some(_)) => Self::TimestampTz,
            A::Interval(IntervalUnit::MonthDayNano) => Self::Interval,
            A::Dictionary(_, values) => Self::of(values)?,
            A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) => {
                Self::List(Box::new(Self::of(item.data_type())?))
            }
            A::Struct(fields) if !fields.is_empty() => Self::Struct(
                fields.iter().map(|f| Some((f.name().clone(), Self::of(f.data_type())?))).collect::<Option<_>>()?,
            ),
            A::Map(entries, _) => {
                let Self::Struct(pair) = Self::of(entries.data_type())? else { return None };
                let ((_, key), (_, value)) = pair.into_iter().collect_tuple()?;
                Self::Map(Box::new(key), Box::new(value))
            }
            _ => return None,
        })
    }

    /// Like [`Self::of`], with an error that names the column.
    pub fn of_field(field: &Field) -> Result<Self> {
        Self::of(field.data_type()).ok_or_else(|| {
            let (name, arrow) = (field.name(), field.data_type());
            Error::query(format!("column `{name}` has type {arrow}, which a table cannot store"))
                .with_hint("cast it to a number or to text")
        })
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Uuid => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal(digits, scale) => DataType::Decimal128(*digits, *scale),
            Self::Text => DataType::Utf8View,
            Self::Json => DataType::LargeUtf8,
            Self::Binary => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::TimeNs => Kind::TimeOfDay.data_type(true),
            Self::TimestampNs => Kind::Naive.data_type(true),
            Self::TimestampTzNs => Kind::Instant.data_type(true),
            Self::TimestampOffset => WITH_OFFSET,
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::List(item) => DataType::new_list(item.arrow(), true),
            Self::Struct(fields) => DataType::Struct(fields.iter().map(|(name, kind)| kind.field(name)).collect()),
            Self::Map(key, value) => {
                let pair = Fields::from(vec![key.field("key").with_nullable(false), value.field("value")]);
                DataType::Map(Arc::new(Field::new("entries", DataType::Struct(pair), false)), false)
            }
        }
    }

    pub fn field(&self, name: &str) -> Field {
        Field::new(name, self.arrow(), true)
    }

    /// The same type with its times in one unit, and with plain instants for those that keep an offset.
    pub fn in_unit(&self, nanos: bool) -> Self {
        let in_unit = |leaf: &DataType| time::in_file(leaf, nanos);
        let has_times = time::holds(&self.arrow(), |leaf| Kind::of(leaf).is_some());
        Self::of(&time::map_types(&self.arrow(), &in_unit)).filter(|_| has_times).unwrap_or_else(|| self.clone())
    }

    /// The struct that stands for an interval in a file.
    pub fn interval_parts() -> Self {
        let parts = [("months", Self::Int32), ("days", Self::Int32), ("nanoseconds", Self::Int64)];
        Self::Struct(parts.map(|(name, kind)| (name.to_owned(), kind)).into())
    }

    /// An Arrow type with that struct for each interval within it.
    pub fn with_interval_parts(arrow: &DataType) -> DataType {
        time::map_types(arrow, &|leaf| {
            if matches!(leaf, DataType::Interval(_)) { Self::interval_parts().arrow() } else { leaf.clone() }
        })
    }

    pub fn has_nanos(&self) -> bool {
        time::holds(&self.arrow(), time::has_nanos)
    }

    /// The type that holds the values of both, if they differ in nothing but what they keep of a time. A column can
    /// become that type with no change to its files.
    pub fn finest(&self, other: &Self) -> Option<Self> {
        (self.in_unit(false) == other.in_unit(false)).then(|| match (self, other) {
            (Self::TimestampOffset, _) | (_, Self::TimestampOffset) => Self::TimestampOffset,
            _ if self == other || !other.has_nanos() => self.clone(),
            _ => self.in_unit(true),
        })
    }

    /// The most digits that an integer type holds.
    pub fn integer_digits(&self) -> Option<u8> {
        match self {
            Self::Int8 => Some(3),
            Self::Int16 => Some(5),
            Self::Int32 => Some(10),
            Self::Int64 => Some(19),
            _ => None,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Uuid => "uuid",
            Self::Boolean => "boolean",
            Self::Int8 => "tinyint",
            Self::Int16 => "smallint",
            Self::Int32 => "integer",
            Self::Int64 => "bigint",
            Self::Float32 => "real",
            Self::Float64 => "double",
            Self::Text => "text",
            Self::Json => "json",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Time => "time",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::TimeNs => "time_ns",
            Self::TimestampNs => "timestamp_ns",
            Self::TimestampTzNs => "timestamptz_ns",
            Self::TimestampOffset => "timestamp_tz",
            Self::Interval => "interval",
            Self::Decimal(digits, scale) => return write!(f, "decimal({digits}, {scale})"),
            Self::List(item) => return write!(f, "{item}[]"),
            Self::Map(key, value) => return write!(f, "map({key}, {value})"),
            Self::Struct(fields) => {
                return write!(f, "struct({})", fields.iter().map(|(name, kind)| format!("{name} {kind}")).join(", "));
            }
        })
    }
}

/// Names a column for the life of a table. It is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FieldId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub id: FieldId,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// The digits of a second that a declared type such as `timestamp(3)` keeps of what statements store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fraction: Option<u32>,
    /// Set when the column is declared `not null`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// The SQL for a value that an `insert` leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// Set when `incx load` chose the type from the values, and so may widen it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
    /// Set while the column, or a part of it, has had only NULLs of no type. The first batch with a type retypes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untyped: bool,
    /// The DuckDB type that a query reads the column as, if that is or holds a `uuid`, an `enum` or an unsigned integer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub columns: Vec<Column>,
    /// Columns that left the table, and that older files may still hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Column>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<Constraint>,
}

/// What `create table` promised of a table's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Constraint {
    PrimaryKey(Vec<String>),
    Unique(Vec<String>),
    /// A condition in DuckDB's SQL.
    Check(String),
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PrimaryKey(key) => write!(f, "primary key ({})", key.join(", ")),
            Self::Unique(key) => write!(f, "unique ({})", key.join(", ")),
            Self::Check(condition) => write!(f, "check ({condition})"),
        }
    }
}

impl TableSchema {
    /// The schema of a new table that stores these rows.
    pub fn for_rows(rows: &Schema) -> Result<Self> {
        let mut schema = Self::default();
        for field in rows.fields() {
            if schema.position(field.name()).is_some() {
                return Err(Error::query(format!("two columns are named `{}`", field.name()))
                    .with_hint("give one of them another name with `as`"));
            }
            let column = schema.add(field.name(), ColumnType::of_field(field)?);
            (column.untyped, column.declared) =
                (super::leaves::has_untyped(field), field.metadata().get(DECLARED_TYPE).cloned());
        }
        if schema.columns.is_empty() {
            return Err(Error::query("a table needs at least one column"));
        }
        Ok(schema)
    }

    pub fn add(&mut self, name: &str, kind: ColumnType) -> &mut Column {
        let last = self.columns.iter().chain(&self.dropped).map(|column| column.id.0).max().unwrap_or(0);
        self.columns.push(Column { id: FieldId(last + 1), name: name.to_owned(), kind, ..Column::default() });
        let at = self.columns.len() - 1;
        &mut self.columns[at]
    }

    /// Fails for a table with constraints, before a write that would not check them.
    pub fn refuse_constraints(&self) -> Result<()> {
        let Some(constraint) = self.constraints.first() else { return Ok(()) };
        Err(Error::query(format!("the table has the constraint `{constraint}`, which only SQL statements check"))
            .with_hint("write to it with `insert` or `merge`, or create it without constraints"))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        find_name(self.names(), name)
    }

    pub fn arrow(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(|column| column.kind.field(&column.name)).collect::<Fields>()))
    }
}

/// Finds a name regardless of case. An exact match wins.
pub fn find_name<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let fold = |name: &'_ str| name.to_lowercase();
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = fold(wanted);
        names.map(fold).position(|name| name == wanted)
    })
}
