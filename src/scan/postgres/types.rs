//! Postgres' types as ours. One that we lack is read as the text that Postgres prints.

use tokio_postgres::types::{Kind, Type};

use incx_storage::format::ColumnType;

const MOST_DIGITS: i32 = 38;
/// The scales that a `numeric` without one may get. They are few, so that its type seldom changes between runs.
const USUAL_SCALES: [i32; 2] = [9, 18];

/// How a column is read.
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    /// What a query selects for it.
    pub sql: String,
    /// Set for `jsonb`, whose text follows a byte with its version.
    pub has_version: bool,
}

/// What a column's values are, once any array and domain are set aside.
pub struct Element {
    pub base: Type,
    pub is_array: bool,
}

impl Element {
    pub fn of(declared: &Type) -> Self {
        match declared.kind() {
            Kind::Domain(inner) => Self::of(inner),
            // An array of a domain over an array has no form here.
            Kind::Array(inner) if !Self::of(inner).is_array && declared.name().starts_with('_') => {
                Self { is_array: true, ..Self::of(inner) }
            }
            _ => Self { base: declared.clone(), is_array: false },
        }
    }

    /// Our type, and the one that Postgres must cast to first. `decimal` is the type of a `numeric`, if one holds it.
    pub fn kind(&self, decimal: Option<ColumnType>) -> (ColumnType, Option<&'static str>) {
        let kind = match self.base {
            Type::BOOL => ColumnType::Boolean,
            Type::INT2 => ColumnType::Int16,
            Type::INT4 => ColumnType::Int32,
            Type::INT8 => ColumnType::Int64,
            Type::FLOAT4 => ColumnType::Float32,
            Type::FLOAT8 => ColumnType::Float64,
            Type::TEXT | Type::VARCHAR | Type::NAME => ColumnType::Text,
            Type::JSON | Type::JSONB => ColumnType::Json,
            Type::BYTEA => ColumnType::Binary,
            Type::UUID => ColumnType::Uuid,
            Type::DATE => ColumnType::Date,
            Type::TIME => ColumnType::Time,
            Type::TIMESTAMP => ColumnType::Timestamp,
            Type::TIMESTAMPTZ => ColumnType::TimestampTz,
            Type::INTERVAL => ColumnType::Interval,
            Type::OID => return (ColumnType::Int64, Some("int8")),
            Type::MONEY => return (ColumnType::Decimal(20, 3), Some("numeric")),
            _ => return decimal.map_or((ColumnType::Text, Some("text")), |decimal| (decimal, None)),
        };
        (kind, None)
    }
}

/// The type of a `numeric(p, s)`, from its modifier.
pub fn declared_decimal(modifier: i32) -> Option<ColumnType> {
    let packed = Some(modifier - 4).filter(|packed| *packed >= 0)?;
    // The scale has 11 bits and a sign, and may exceed the precision.
    let (precision, scale) = (packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024);
    let (digits, scale) = (precision.max(scale) - scale.min(0), scale.max(0));
    (digits <= MOST_DIGITS).then_some(ColumnType::Decimal(digits as u8, scale as i8))
}

/// A type for values with so many digits before and after the point.
pub fn sampled_decimal(whole: i32, fraction: i32) -> Option<ColumnType> {
    let mut scales = USUAL_SCALES.into_iter().chain([fraction]);
    let scale = scales.find(|scale| *scale >= fraction && whole + scale <= MOST_DIGITS)?;
    Some(ColumnType::Decimal(MOST_DIGITS as u8, scale as i8))
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Text as a constant, whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
