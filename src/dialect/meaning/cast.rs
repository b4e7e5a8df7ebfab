//! `cast` and `try_cast`.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType::{self, *};
use datafusion::scalar::ScalarValue;

use super::Typed;
use super::time::session_zone;
use super::unify::case;
use crate::dialect::declared::{UUID, is_declared, stored};
use crate::dialect::kernels::arithmetic::{Round, Rounding};
use crate::dialect::kernels::from_text::FromText;
use crate::dialect::kernels::intervals::day_to_second;
use crate::dialect::kernels::nested::from_json::{FromJson, Misfit};
use crate::dialect::kernels::nested::json_reader::{Fault, check};
use crate::dialect::kernels::nested::render::{NESTED_TO_TEXT, ToJson};
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::kernels::shift::Difference;
use crate::dialect::kernels::to_text::ToText;
use crate::dialect::kernels::{Kernel, OPAQUE, is_call_of};
use crate::dialect::refusal::{rejected, unsupported};
use crate::dialect::types::{JSON, TEXT, decimal, describe, digits, is_tuple};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::time::{Kind, WITH_OFFSET, has_nanos, with_nanos};

impl Typed {
    pub(in crate::dialect) fn cast(self, to: &DataType, dialect: Dialect) -> Result<Self> {
        self.convert(to, dialect, false)
    }

    /// A cast that gives NULL, with `or_null`, for a value that it cannot convert.
    pub(in crate::dialect) fn convert(self, to: &DataType, dialect: Dialect, or_null: bool) -> Result<Self> {
        let from = &self.data_type.clone();
        let is_scalar = |t: &DataType| t.is_numeric() || *t == Boolean || Kind::of(t).is_some();
        let value = match (from, to) {
            _ if from == to => return Ok(self),
            (Null, _) => return Ok(self.plain_cast(to)),
            (&UUID, BinaryView) => return Ok(self.uuid_as_binary()),
            (BinaryView, &UUID) => return Ok(self.binary_as_uuid(or_null)),
            (&UUID, Decimal128(..)) | (Decimal128(..), &UUID) => {
                return Err(unsupported("a cast between a uuid and a number"));
            }
            _ if is_declared(from) => return self.undeclared().convert(to, dialect, or_null),
            _ if is_declared(to) => return self.declare(to, dialect, or_null),
            (_, Utf8View | &JSON) if stored(from) != *from => {
                return self.cast(&stored(from), dialect)?.convert(to, dialect, or_null);
            }
            (&JSON, _) if stored(to) != *to => {
                return self.convert(&stored(to), dialect, or_null)?.convert(to, dialect, or_null);
            }
            (Utf8View, &JSON) if dialect == DuckDb => return Ok(self.checked_as_json(or_null)),
            (_, &JSON) => return Ok(Self::kernel(ToJson(dialect), [self.labelled()], JSON)),
            (&JSON, Utf8View) if dialect == DuckDb => self,
            (&JSON, &WITH_OFFSET) => return self.cast(&TEXT, dialect)?.convert(to, dialect, or_null),
            // Snowflake reads a variant's number as an instant, and then takes the session's clock.
            (&JSON, Timestamp(_, None)) if dialect == Snowflake && !session_zone().is_utc() => {
                let is_text = self.clone().plain_cast(&TEXT).expr.like(Self::text("\"%").expr);
                let written = self.clone().cast(&TEXT, dialect)?.convert(to, dialect, or_null)?;
                let counted = self.convert(&Kind::Instant.data_type(has_nanos(to)), dialect, or_null)?.plain_cast(to);
                return case(None, vec![(is_text, written)], counted, dialect);
            }
            (&JSON, _) if is_scalar(to) || to.is_nested() || matches!(to, Utf8View | Interval(_)) => {
                let misfit = if or_null { Misfit::Null } else { Misfit::StrictError };
                return Ok(Self::kernel(FromJson { dialect, misfit }, [self], session_zone().label(to)).plain_cast(to));
            }
            (List(_) | Struct(_) | Map(..) | Interval(_), Utf8View) if dialect == DuckDb => {
                return Ok(Self::kernel(NESTED_TO_TEXT, [self.labelled()], TEXT));
            }
            // A literal's text would depend on the fields that it is written with.
            (Interval(_), Utf8View) if self.is_difference_or_column() => {
                return Ok(Self::kernel(PerRow::new("day_to_second", dialect, day_to_second), [self], TEXT));
            }
            (List(_) | Struct(_) | Map(..), Utf8View) => return self.cast(&JSON, dialect)?.cast(to, dialect),
            (Utf8View, List(_) | Struct(_) | Map(..)) if dialect == DuckDb => {
                return self.read_nested(to, or_null);
            }
            (Struct(fields), Map(..)) if !is_tuple(fields) => return self.fields_as_map(to, or_null),
            (Utf8View, BinaryView) => return Ok(to_binary(self, dialect, or_null)),
            (BinaryView, Utf8View) => return Ok(from_binary(self, dialect)),
            (List(_), List(_)) | (Struct(_), Struct(_)) | (Map(..), Map(..)) => {
                return self.convert_parts(to, dialect, or_null);
            }
            (Utf8View, _) if is_scalar(to) || matches!(to, Interval(_)) => {
                return self.read(FromText { dialect, or_null, format: None }, to);
            }
            (_, Utf8View) if is_scalar(from) => return Ok(Self::kernel(ToText(dialect), [self.labelled()], TEXT)),
            (_, Timestamp(..) | &WITH_OFFSET) if digits(from).is_some() && dialect == Snowflake => {
                return self.since_epoch(0, to, dialect);
            }
            (Date32 | Timestamp(..), Timestamp(..))
                if or_null && dialect == DuckDb && has_nanos(to) && !has_nanos(from) =>
            {
                self.plain_cast(&with_nanos(to, false)).within_nanos()?
            }
            _ if has_nanos(from) && !has_nanos(to) && is_plain(from, to) && dialect == DuckDb => {
                self.in_micros(dialect)
            }
            (Float32 | Float64, _) if to.is_integer() => match dialect {
                Snowflake => self.round(Rounding::HalfAwayFromZero, 0),
                DuckDb => self.round(Rounding::HalfToEven, 0),
            },
            (Decimal128(..), _) if digits(to).is_some() => {
                self.round(Rounding::HalfAwayFromZero, digits(to).map_or(0, |(_, scale)| scale))
            }
            // Arrow rounds twice, once the digits are more than a double holds.
            (Decimal128(16.., 1..), Float64) if self.expr.as_literal().is_some() => {
                return self.plain_cast(&TEXT).convert(to, dialect, or_null);
            }
            (Boolean, Decimal128(..)) => self.plain_cast(&Int8),
            (Decimal128(..), Boolean) => self.plain_cast(&Float64),
            _ if is_plain(from, to) => self,
            _ => return Err(unsupported(format!("a cast from {} to {}", describe(from), describe(to)))),
        };
        if or_null && to.is_numeric() {
            return Ok(Self::kernel(OPAQUE, [value], to.clone()));
        }
        Ok(value.plain_cast(to))
    }

    fn is_difference_or_column(&self) -> bool {
        self.expr.any_column_refs() || is_call_of::<Difference>(&self.expr)
    }

    /// DuckDB's JSON is the text as it was written.
    fn checked_as_json(self, or_null: bool) -> Self {
        let checked = PerRow::nullable(format!("check_json {or_null}"), move |row| match check(row.text(0)?) {
            Ok(()) => Cell::text(row.text(0)?),
            Err(Fault::Malformed(..)) if or_null => None,
            Err(fault) => Cell::fail(fault.error(row.text(0)?)),
        });
        Self::kernel(checked, [self], JSON)
    }

    /// Reads text as another type. A literal is read at once, so that its error has a place.
    pub(in crate::dialect) fn read(self, reader: FromText, to: &DataType) -> Result<Self> {
        let labelled = session_zone().label(to);
        if *to == WITH_OFFSET {
            let zone = Self::text(&session_zone().to_string());
            return self.read_in(reader, Some(zone), to);
        }
        Ok(self.read_in(reader, None, &labelled)?.plain_cast(to))
    }

    /// A type that keeps offsets has no label, so the kernel is given the name of the zone.
    fn read_in(self, reader: FromText, zone: Option<Self>, to: &DataType) -> Result<Self> {
        let args = [self].into_iter().chain(zone).collect::<Vec<_>>();
        let Some(texts) = args.iter().map(Self::as_text).collect::<Option<Vec<_>>>() else {
            return Ok(Self::kernel(reader, args, to.clone()));
        };
        let texts: Vec<_> =
            texts.into_iter().map(|text| Arc::new(StringViewArray::from(vec![text])) as ArrayRef).collect();
        let values = reader.run(&texts, to).map_err(|error| match error.hint() {
            Some(hint) => Error::query(error.message()).with_hint(hint),
            None => Error::query(error.message()),
        })?;
        ScalarValue::try_from_array(&values, 0).map(Self::literal).map_err(rejected)
    }

    /// Rounds a number to `places` after the point. A decimal loses the digits after those.
    pub(in crate::dialect) fn round(self, rounding: Rounding, places: i8) -> Self {
        let round = Round { rounding, places };
        match digits(&self.data_type) {
            None => Self::kernel(round, [self.plain_cast(&Float64)], Float64),
            Some((_, scale)) if scale <= places => self,
            Some((whole, scale)) => {
                Self::kernel(round, [self.plain_cast(&decimal(whole, scale))], decimal(whole + 1, places.max(0)))
            }
        }
    }
}

/// Whether Arrow's cast is the dialects', once any rounding is done.
fn is_plain(from: &DataType, to: &DataType) -> bool {
    let is_number = |t: &DataType| t.is_numeric() || *t == Boolean;
    match Kind::of(from).zip(Kind::of(to)) {
        Some((from, Kind::TimeOfDay)) => from != Kind::Date,
        Some((from, _)) => from != Kind::TimeOfDay,
        None => is_number(from) && is_number(to),
    }
}

/// As text, Snowflake's binary is hex digits, and DuckDB's is ASCII with `\xFF` for other bytes.
fn to_binary(text: Typed, dialect: Dialect, or_null: bool) -> Typed {
    let read = PerRow::nullable(format!("{dialect} to binary {or_null}"), move |row| {
        let text = row.text(0)?;
        match if dialect == Snowflake { hex::decode(text).ok() } else { unescape(text) } {
            None if !or_null => Cell::fail(Error::data(format!("cannot read '{text:.100}' as binary"))),
            bytes => bytes.map(Cell::Bytes),
        }
    });
    Typed::kernel(read, [text], BinaryView)
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut pieces = Some(text).filter(|text| text.is_ascii())?.split('\\');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.strip_prefix('x')?.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?.into_iter().chain(rest.bytes()));
    }
    Some(bytes)
}

fn from_binary(bytes: Typed, dialect: Dialect) -> Typed {
    let escaped = |byte: &u8| match byte {
        b' '..=b'~' if !matches!(byte, b'\\' | b'\'' | b'"') => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02X}"),
    };
    let write = PerRow::nullable(format!("{dialect} from binary"), move |row| match dialect {
        Snowflake => Cell::text(hex::encode_upper(row.bytes(0)?)),
        DuckDb => Cell::text(row.bytes(0)?.iter().map(escaped).collect::<String>()),
    });
    Typed::kernel(write, [bytes], TEXT)
}
