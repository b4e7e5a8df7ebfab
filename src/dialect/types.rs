//! The dialects' type names, and the few Arrow types that stand for them.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, IntervalUnit, TimeUnit};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;

use super::declared::{UUID, enum_of, is_enum, labels, type_view};
use super::refusal::unsupported;
use super::syntax::type_names::MAP_FIELDS;
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
pub(super) use incx_storage::time::is_date_or_timestamp;
use incx_storage::time::{Kind, WITH_OFFSET, has_nanos, with_nanos};

pub(super) const TEXT: DataType = DataType::Utf8View;
/// DuckDB's `json`, and Snowflake's `variant`, `object` and `array`.
pub(super) const JSON: DataType = DataType::LargeUtf8;
pub(super) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(super) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(super) const MAX_DIGITS: i8 = DECIMAL128_MAX_PRECISION as i8;

pub(super) fn timestamp_tz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// A decimal with room for `whole` digits before the point, as far as 38 digits allow.
pub(super) fn decimal(whole: i8, scale: i8) -> DataType {
    DataType::Decimal128(whole.saturating_add(scale).clamp(1, MAX_DIGITS) as u8, scale)
}

/// The digits before and after the point of an exact number.
pub(super) fn digits(data_type: &DataType) -> Option<(i8, i8)> {
    match data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((*precision as i8 - scale, *scale)),
        _ => None,
    }
}

pub(super) fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(super) fn map_of(key: &DataType, value: &DataType) -> DataType {
    let pair = vec![Field::new("key", key.clone(), false), Field::new("value", value.clone(), true)];
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(pair.into()), false)), false)
}

/// The types of a map's keys and values.
pub(super) fn map_parts(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entry, _) = data_type else { return None };
    let DataType::Struct(pair) = entry.data_type() else { return None };
    pair.iter().map(|field| field.data_type()).collect_tuple()
}

/// The name that stands in for a field that has none. Places count from 1.
pub(super) fn tuple_field(place: usize) -> String {
    format!("element{place}")
}

pub(super) fn is_tuple(fields: &Fields) -> bool {
    fields.iter().zip(1..).all(|(field, place)| *field.name() == tuple_field(place))
}

/// The type that incx uses for values that DataFusion gives as `data_type`.
pub(super) fn canonical(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8 => TEXT,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::UInt8 | DataType::UInt16 | DataType::UInt32 | DataType::UInt64 => DataType::Int64,
        DataType::Time32(_) => TIME,
        DataType::Timestamp(..) => with_nanos(data_type, has_nanos(data_type)),
        other => other.clone(),
    }
}

/// A type's name in a message.
pub(super) fn describe(data_type: &DataType) -> String {
    let name = match data_type {
        _ if is_enum(data_type) => return spell(data_type).replacen("ENUM", "enum", 1),
        &UUID => "uuid",
        DataType::UInt8 => "utinyint",
        DataType::UInt16 => "usmallint",
        DataType::UInt32 => "uinteger",
        DataType::UInt64 => "ubigint",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "integer",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision}, {scale})"),
        DataType::Utf8View => "varchar",
        DataType::LargeUtf8 => "json",
        DataType::BinaryView => "binary",
        DataType::Date32 => "date",
        DataType::Time64(TimeUnit::Nanosecond) => "time_ns",
        DataType::Timestamp(TimeUnit::Nanosecond, None) => "timestamp_ns",
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => "timestamptz_ns",
        &WITH_OFFSET => "timestamp_tz",
        DataType::Time64(_) => "time",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(_, Some(_)) => "timestamp with time zone",
        DataType::Interval(_) => "interval",
        DataType::List(item) => return format!("{}[]", describe(item.data_type())),
        DataType::Struct(_) | DataType::Map(..) => return spell(data_type).to_lowercase(),
        other => return other.to_string().to_lowercase(),
    };
    name.to_owned()
}

/// A type's name as DuckDB's `typeof` gives it.
pub(super) fn spell(data_type: &DataType) -> String {
    let member = |field: &Arc<Field>| match field.name() {
        name if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            format!("{name} {}", spell(field.data_type()))
        }
        name => format!("\"{}\" {}", name.replace('"', "\"\""), spell(field.data_type())),
    };
    if let Some(labels) = labels(data_type) {
        return format!("ENUM({})", labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).join(", "));
    }
    match (data_type, map_parts(data_type)) {
        (_, Some((key, value))) => format!("MAP({}, {})", spell(key), spell(value)),
        (DataType::Struct(fields), _) if is_tuple(fields) => {
            format!("TUPLE({})", fields.iter().map(|field| spell(field.data_type())).join(", "))
        }
        (DataType::Struct(fields), _) => format!("STRUCT({})", fields.iter().map(member).join(", ")),
        (DataType::List(item), _) => format!("{}[]", spell(item.data_type())),
        (DataType::Null, _) => "\"NULL\"".to_owned(),
        (DataType::BinaryView, _) => "BLOB".to_owned(),
        (DataType::Map(..), _) => "MAP".to_owned(),
        _ => describe(data_type).to_uppercase().replace(", ", ","),
    }
}

/// Each type and its names, separated by commas. The first entry that has a name wins.
fn named_types(dialect: Dialect) -> Vec<(DataType, &'static str)> {
    let mut types = match dialect {
        Snowflake => vec![
            (DataType::Int64, "int,integer,bigint,smallint,tinyint,byteint"),
            (DataType::Decimal128(38, 0), "number,decimal,dec,numeric"),
            (DataType::Float64, "float,float4,real"),
            (TEXT, "varchar2,nvarchar2,nchar,nchar varying"),
            (TIMESTAMP, "timestamp_ntz,timestampntz"),
            (timestamp_tz(), "timestampltz,timestamp with local time zone"),
            (WITH_OFFSET, "timestamptz,timestamp with time zone"),
            (JSON, "variant,object,array"),
        ],
        DuckDb => vec![
            (DataType::Int8, "tinyint,int1"),
            (DataType::Int16, "smallint,int2,int16,short"),
            (DataType::Int32, "int,integer,int4,int32,signed,integral"),
            (DataType::Int64, "bigint,int8,int64,long,oid"),
            (DataType::UInt8, "utinyint,uint8"),
            (DataType::UInt16, "usmallint,uint16"),
            (DataType::UInt32, "uinteger,uint32"),
            (DataType::UInt64, "ubigint,uint64"),
            (DataType::Decimal128(38, 0), "hugeint,int128,uhugeint,uint128"),
            (DataType::Decimal128(18, 3), "decimal,dec,numeric"),
            (DataType::Float32, "float,float4,real"),
            (TEXT, "bpchar"),
            (DataType::Null, "\"null\""),
            (UUID, "guid"),
            (JSON, "json"),
            (DataType::Boolean, "logical"),
            (DataType::BinaryView, "blob,bytea"),
            (TIMESTAMP, "timestamp_us,timestamp_s,timestamp_ms"),
        ],
    };
    types.extend([
        (DataType::Boolean, "boolean,bool"),
        (DataType::Float64, "double,double precision,float8"),
        (TEXT, "varchar,text,string,char,character,nvarchar,char varying,character varying"),
        (UUID, "uuid"),
        (DataType::BinaryView, "binary,varbinary"),
        (DataType::Date32, "date"),
        (TIME, "time,time without time zone"),
        (TIMESTAMP, "timestamp,datetime,timestamp without time zone"),
        (timestamp_tz(), "timestamptz,timestamp with time zone,timestamp_ltz"),
        (WITH_OFFSET, "timestamp_tz"),
        (Kind::Naive.data_type(true), "timestamp_ns"),
        (Kind::Instant.data_type(true), "timestamptz_ns"),
        (Kind::TimeOfDay.data_type(true), "time_ns"),
        (INTERVAL, "interval"),
    ]);
    types
}

/// Types that a dialect has and incx lacks, which are not to be taken for misspellings.
const LACKING: &str = "variant,object,array,json,map,struct,enum,union,geography,geometry,vector,bit,bitstring,bignum,\
                       varint,decfloat,timetz,time with time zone";

/// How a type allows fewer values than the one that it is stored as.
#[derive(Clone, Copy, Debug)]
pub(super) enum Narrowing {
    /// The most characters of text.
    Length(usize),
    /// Digits after a time's seconds, fewer than 9.
    Fraction(u32),
    /// The largest value.
    Unsigned(i128),
    /// The length of a list.
    Items(usize),
    Uuid,
    Array,
    Object,
}

/// A type's name in lower case, and what it has in brackets.
fn name_and_sizes(written: &ast::DataType) -> (String, String) {
    let text = written.to_string().to_lowercase();
    match text.split_once('(').and_then(|(head, rest)| Some((head, rest.rsplit_once(')')?))) {
        Some((head, (sizes, tail))) => (format!("{head}{tail}"), sizes.to_owned()),
        None => (text, String::new()),
    }
}

/// What a cast to a type must do, once it has a value of the type that [`resolve`] gives.
pub(super) fn narrowing(written: &ast::DataType, resolved: &DataType, dialect: Dialect) -> Option<Narrowing> {
    if let ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(_, length)) = written {
        return length.map(|length| Narrowing::Items(length as usize));
    }
    let (name, size) = name_and_sizes(written);
    Some(match (name.as_str(), resolved, size.parse::<u32>().ok(), dialect) {
        ("array", ..) => Narrowing::Array,
        ("object", ..) => Narrowing::Object,
        ("uhugeint" | "uint128", ..) => Narrowing::Unsigned(10_i128.pow(38) - 1),
        ("timestamp_s", ..) => Narrowing::Fraction(0),
        ("timestamp_ms", ..) | (_, DataType::Timestamp(..), Some(1..=3), DuckDb) => Narrowing::Fraction(3),
        (_, DataType::Timestamp(..), Some(4..), DuckDb) => return None,
        (_, time, Some(digits @ ..9), _) if Kind::of(time).is_some() => Narrowing::Fraction(digits),
        ("char" | "character" | "nchar", _, None, Snowflake) => Narrowing::Length(1),
        (_, &TEXT, Some(length), Snowflake) => Narrowing::Length(length as usize),
        _ => return None,
    })
}

/// The type of a column that is declared with a type's name. Snowflake's times have nine digits unless they say.
pub(super) fn resolve_column(written: &ast::DataType, dialect: Dialect) -> Result<DataType> {
    let resolved = resolve(written, dialect)?;
    let has_nine_digits = dialect == Snowflake && name_and_sizes(written).1.is_empty();
    Ok(if has_nine_digits { with_nanos(&resolved, true) } else { resolved })
}

/// The type that stores the values of a type's name.
pub(super) fn resolve(written: &ast::DataType, dialect: Dialect) -> Result<DataType> {
    resolve_among(written, dialect, &mut |_| None)
}

/// The views that must define the names within a type, since the dialect has no such types.
pub(super) fn defining_views(written: &ast::DataType, dialect: Dialect) -> Vec<Vec<String>> {
    let mut views = Vec::new();
    let _ = resolve_among(written, dialect, &mut |view| {
        views.push(view);
        Some(DataType::Null)
    });
    views
}

/// Like [`resolve`], where `defined` gives the type that the view of a `create type` has.
pub(super) fn resolve_among(
    written: &ast::DataType,
    dialect: Dialect,
    defined: &mut dyn FnMut(Vec<String>) -> Option<DataType>,
) -> Result<DataType> {
    let (name, sizes) = name_and_sizes(written);
    let lacking = || unsupported(format!("the type `{}`", written.to_string().to_lowercase()));
    match written {
        ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(item, _)) => {
            return Ok(list_of(resolve_among(item, dialect, defined)?));
        }
        ast::DataType::Enum(members, None) if dialect == DuckDb => {
            let label = |member: &ast::EnumMember| {
                if let ast::EnumMember::Name(label) = member { Some(label.clone()) } else { None }
            };
            let labels: Vec<_> = members.iter().map(label).collect::<Option<_>>().ok_or_else(lacking)?;
            return match labels.iter().duplicates().next() {
                Some(label) => Err(Error::query(format!("the enum has '{label}' twice"))),
                None => Ok(enum_of(&labels)),
            };
        }
        ast::DataType::Struct(fields, _) if !fields.is_empty() => {
            let field = |field: &ast::StructField| {
                let name = field.field_name.as_ref().ok_or_else(lacking)?;
                Ok(Field::new(&name.value, resolve_among(&field.field_type, dialect, defined)?, true))
            };
            return Ok(match &fields.iter().map(field).collect::<Result<Vec<_>>>()?[..] {
                [key, value] if key.name() == MAP_FIELDS[0] => map_of(key.data_type(), value.data_type()),
                fields => DataType::Struct(fields.to_vec().into()),
            });
        }
        _ => {}
    }
    let known = named_types(dialect);
    let Some((data_type, _)) = known.iter().find(|(_, names)| names.split(',').any(|known| known == name)) else {
        if LACKING.split(',').any(|lacking| lacking == name) {
            return Err(lacking());
        }
        if let (ast::DataType::Custom(parts, _), DuckDb, "") = (written, dialect, sizes.as_str()) {
            let parts = parts.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone()));
            if let Some(found) = defined(type_view(parts.collect())) {
                return Ok(found);
            }
        }
        let names = known.iter().flat_map(|(_, names)| names.split(','));
        return Err(Error::query(format!("unknown type `{}`", written.to_string().to_lowercase()))
            .with_suggestion(&name, names));
    };
    let sizes = sizes.split_terminator(',').map(|size| size.trim().parse::<i64>().map_err(|_| lacking()));
    match (data_type, sizes.collect::<Result<Vec<_>>>()?.as_slice()) {
        (_, []) | (DataType::Utf8View | DataType::BinaryView, [_]) => Ok(data_type.clone()),
        (DataType::Timestamp(..) | DataType::Time64(_) | &WITH_OFFSET, [digits @ 0..=9]) => {
            Ok(with_nanos(data_type, *digits > 6))
        }
        (DataType::Decimal128(..), [precision @ 1..=38]) => Ok(DataType::Decimal128(*precision as u8, 0)),
        (DataType::Decimal128(..), [precision @ 1..=38, scale @ 0..=38]) if scale <= precision => {
            Ok(DataType::Decimal128(*precision as u8, *scale as i8))
        }
        (DataType::Decimal128(..), _) => Err(lacking().with_hint("use 1 to 38 digits, and a scale no larger")),
        _ => Err(lacking()),
    }
}
