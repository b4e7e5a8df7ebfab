//! The rows of a binary `copy` as Arrow batches. A value that our type cannot hold unchanged is an error.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BinaryViewBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder,
    Float64Builder, Int16Builder, Int32Builder, Int64Builder, IntervalMonthDayNanoBuilder, LargeStringBuilder,
    ListArray, NullBufferBuilder, RecordBatch, StringArray, StringBuilder, StringViewArray, Time64MicrosecondBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, IntervalMonthDayNano, SchemaRef};
use uuid::Uuid;

use super::types::Column;
use crate::scan::{BATCH_BYTES, BATCH_ROWS, batch_of};
use crate::{Error, Result};
use incx_storage::format::ColumnType;
use incx_storage::time::{INFINITY, MICROS_PER_DAY};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// Postgres counts from 2000.
const EPOCH_DAYS: i32 = 10_957;
/// A `numeric` has digits in base 10,000, and one of these signs unless it is NaN or infinite.
const SIGNS: [u16; 2] = [0, 0x4000];

pub struct Decoder {
    schema: SchemaRef,
    columns: Vec<(Values, ColumnType)>,
    rows: usize,
    bytes: usize,
    has_begun: bool,
    has_ended: bool,
}

enum Fault {
    Malformed,
    /// A value is too large, too fine or not finite.
    Unfit,
    Dimensions(usize),
}

pub fn cut_short() -> Error {
    Error::storage("the server's rows ended early, or are not in Postgres' binary format")
}

impl Decoder {
    pub fn new<'a>(schema: SchemaRef, columns: impl Iterator<Item = &'a Column>) -> Self {
        let columns = columns.map(|column| (Values::new(&column.kind, column.has_version), column.kind.clone()));
        Self { schema, columns: columns.collect(), rows: 0, bytes: 0, has_begun: false, has_ended: false }
    }

    pub fn is_full(&self) -> bool {
        self.has_ended || self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes one message, which holds whole rows.
    pub fn push(&mut self, mut message: &[u8]) -> Result<()> {
        let input = &mut message;
        if !std::mem::replace(&mut self.has_begun, true) {
            skip_header(input).map_err(|_| cut_short())?;
        }
        self.bytes += input.len();
        while !input.is_empty() {
            match take(input).map(i16::from_be_bytes) {
                Ok(-1) => self.has_ended = true,
                Ok(count) if count as usize == self.columns.len() => {
                    for (at, (values, kind)) in self.columns.iter_mut().enumerate() {
                        values.push(input).map_err(|fault| explain(fault, self.schema.field(at).name(), kind))?;
                    }
                    self.rows += 1;
                }
                _ => return Err(cut_short()),
            }
        }
        Ok(())
    }

    /// The rows so far, unless there are none.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        let (rows, _) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.bytes));
        let columns = self.columns.iter_mut().zip(self.schema.fields());
        let columns =
            columns.map(|((values, kind), own)| values.finish().map_err(|why| explain(why, own.name(), kind)));
        (rows > 0).then(|| batch_of(self.schema.clone(), columns.collect::<Result<_>>()?, rows)).transpose()
    }
}

#[cold]
fn explain(fault: Fault, column: &str, kind: &ColumnType) -> Error {
    let what = match fault {
        Fault::Malformed => return cut_short().context(format!("column `{column}`")),
        Fault::Unfit => "a value".to_owned(),
        Fault::Dimensions(count) => format!("an array of {count} dimension(s)"),
    };
    Error::data(format!("column `{column}` is read as {kind}, and has {what} that this cannot hold unchanged"))
        .with_hint("read it through a Postgres view that casts it to `text`, or to a `numeric` with a scale")
}

fn skip_header(input: &mut &[u8]) -> Result<(), Fault> {
    *input = input.strip_prefix(SIGNATURE).ok_or(Fault::Malformed)?;
    let (_flags, extension) = (take::<4>(input)?, u32::from_be_bytes(take(input)?));
    input.split_off(..extension as usize).map(drop).ok_or(Fault::Malformed)
}

#[inline]
fn take<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (first, rest) = input.split_first_chunk().ok_or(Fault::Malformed)?;
    *input = rest;
    Ok(*first)
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| Fault::Unfit)
}

enum Values {
    Boolean(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    /// With the scale, and the least number of too many digits.
    Decimal(Decimal128Builder, i32, i128),
    /// A batch is checked for UTF-8 all at once.
    Text(BinaryBuilder),
    /// With the bytes before the text.
    Json(LargeStringBuilder, usize),
    Uuid(StringBuilder),
    Binary(BinaryViewBuilder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Interval(IntervalMonthDayNanoBuilder),
    List {
        items: Box<Values>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
}

impl Values {
    fn new(kind: &ColumnType, has_version: bool) -> Self {
        match kind {
            ColumnType::Boolean => Self::Boolean(Default::default()),
            ColumnType::Int16 => Self::Int16(Default::default()),
            ColumnType::Int32 => Self::Int32(Default::default()),
            ColumnType::Int64 => Self::Int64(Default::default()),
            ColumnType::Float32 => Self::Float32(Default::default()),
            ColumnType::Float64 => Self::Float64(Default::default()),
            ColumnType::Decimal(digits, scale) => Self::Decimal(
                Decimal128Builder::new().with_data_type(kind.arrow()),
                (*scale).into(),
                10_i128.pow((*digits).into()),
            ),
            ColumnType::Json => Self::Json(Default::default(), has_version.into()),
            ColumnType::Uuid => Self::Uuid(Default::default()),
            ColumnType::Binary => Self::Binary(Default::default()),
            ColumnType::Date => Self::Date(Default::default()),
            ColumnType::Time => Self::Time(Default::default()),
            ColumnType::Timestamp | ColumnType::TimestampTz => {
                Self::Timestamp(TimestampMicrosecondBuilder::new().with_data_type(kind.arrow()))
            }
            ColumnType::Interval => Self::Interval(Default::default()),
            ColumnType::List(item) => Self::List {
                items: Self::new(item, has_version).into(),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            },
            _ => Self::Text(Default::default()),
        }
    }

    /// Takes a value's length, and then its bytes unless it is NULL.
    #[inline]
    fn push(&mut self, input: &mut &[u8]) -> Result<(), Fault> {
        let bytes = match usize::try_from(i32::from_be_bytes(take(input)?)) {
            Ok(length) => Some(input.split_off(..length).ok_or(Fault::Malformed)?),
            Err(_) => None,
        };
        macro_rules! add {
            ($values:ident, |$own:ident| $value:expr) => {
                match bytes {
                    Some(mut $own) => {
                        let $own = &mut $own;
                        $values.append_value($value)
                    }
                    None => $values.append_null(),
                }
            };
        }
        match self {
            Self::Boolean(values) => add!(values, |own| take(own)? != [0]),
            Self::Int16(values) => add!(values, |own| i16::from_be_bytes(take(own)?)),
            Self::Int32(values) => add!(values, |own| i32::from_be_bytes(take(own)?)),
            Self::Int64(values) => add!(values, |own| i64::from_be_bytes(take(own)?)),
            // NaN may come with either sign, and Arrow would put a negative one below every number.
            Self::Float32(values) => {
                add!(values, |own| Some(f32::from_be_bytes(take(own)?)).filter(|x| !x.is_nan()).unwrap_or(f32::NAN))
            }
            Self::Float64(values) => {
                add!(values, |own| Some(f64::from_be_bytes(take(own)?)).filter(|x| !x.is_nan()).unwrap_or(f64::NAN))
            }
            Self::Decimal(values, scale, limit) => add!(values, |own| decimal(own, *scale, *limit)?),
            Self::Text(values) => add!(values, |own| own),
            Self::Json(values, before) => add!(values, |own| text(own.get(*before..).ok_or(Fault::Malformed)?)?),
            Self::Uuid(values) => {
                add!(values, |own| Uuid::from_bytes(take(own)?).hyphenated().encode_lower(&mut [0; 36]))
            }
            Self::Binary(values) => add!(values, |own| own),
            Self::Date(values) => add!(values, |own| date(i32::from_be_bytes(take(own)?))),
            Self::Time(values) => add!(values, |own| i64::from_be_bytes(take(own)?)),
            Self::Timestamp(values) => add!(values, |own| timestamp(i64::from_be_bytes(take(own)?))?),
            Self::Interval(values) => add!(values, |own| interval(own)?),
            Self::List { lengths, nulls, .. } => match bytes {
                Some(mut array) => self.push_array(&mut array)?,
                None => {
                    lengths.push(0);
                    nulls.append_null();
                }
            },
        }
        Ok(())
    }

    /// An array has its number of dimensions, two words that are not needed, and each one's length and first index.
    fn push_array(&mut self, input: &mut &[u8]) -> Result<(), Fault> {
        let (count, _) = (u32::from_be_bytes(take(input)?) as usize, take::<8>(input)?);
        let lengths = (0..count).map(|_| Ok((u64::from_be_bytes(take(input)?) >> 32) as usize));
        match lengths.collect::<Result<Vec<_>, _>>()? {
            lengths if lengths.is_empty() => self.push_items(&[0], input),
            lengths if count == self.depth() => self.push_items(&lengths, input),
            _ => Err(Fault::Dimensions(count)),
        }
    }

    fn push_items(&mut self, dimensions: &[usize], input: &mut &[u8]) -> Result<(), Fault> {
        let (Self::List { items, lengths, nulls }, [length, inner @ ..]) = (&mut *self, dimensions) else {
            return self.push(input);
        };
        lengths.push(*length);
        nulls.append_non_null();
        (0..*length).try_for_each(|_| items.push_items(inner, input))
    }

    fn depth(&self) -> usize {
        if let Self::List { items, .. } = self { 1 + items.depth() } else { 0 }
    }

    fn finish(&mut self) -> Result<ArrayRef, Fault> {
        Ok(match self {
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Int16(values) => Arc::new(values.finish()),
            Self::Int32(values) => Arc::new(values.finish()),
            Self::Int64(values) => Arc::new(values.finish()),
            Self::Float32(values) => Arc::new(values.finish()),
            Self::Float64(values) => Arc::new(values.finish()),
            Self::Decimal(values, ..) => Arc::new(values.finish()),
            Self::Text(values) => {
                let room = BinaryBuilder::with_capacity(values.offsets_slice().len(), values.values_slice().len());
                let texts = StringArray::try_from_binary(std::mem::replace(values, room).finish());
                Arc::new(StringViewArray::from(&texts.map_err(|_| Fault::Unfit)?))
            }
            Self::Json(values, _) => Arc::new(values.finish()),
            Self::Uuid(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Date(values) => Arc::new(values.finish()),
            Self::Time(values) => Arc::new(values.finish()),
            Self::Timestamp(values) => Arc::new(values.finish()),
            Self::Interval(values) => Arc::new(values.finish()),
            Self::List { items, lengths, nulls } => {
                let (items, offsets) = (items.finish()?, OffsetBuffer::from_lengths(lengths.drain(..)));
                let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Arc::new(ListArray::new(item, offsets, items, nulls.finish()))
            }
        })
    }
}

fn date(days: i32) -> i32 {
    match days {
        i32::MAX => i32::MAX,
        i32::MIN => -i32::MAX,
        _ => days.saturating_add(EPOCH_DAYS),
    }
}

fn timestamp(micros: i64) -> Result<i64, Fault> {
    match micros {
        i64::MAX => Ok(INFINITY),
        i64::MIN => Ok(-INFINITY),
        _ => micros.checked_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY).ok_or(Fault::Unfit),
    }
}

fn interval(input: &mut &[u8]) -> Result<IntervalMonthDayNano, Fault> {
    let nanos = i64::from_be_bytes(take(input)?).checked_mul(1000).ok_or(Fault::Unfit)?;
    let (days, months) = (i32::from_be_bytes(take(input)?), i32::from_be_bytes(take(input)?));
    Ok(IntervalMonthDayNano::new(months, days, nanos))
}

/// A `numeric` has its count of digits, the power of 10,000 of the first, its sign and its printed scale.
fn decimal(input: &mut &[u8], scale: i32, limit: i128) -> Result<i128, Fault> {
    let (_count, weight) = (take::<2>(input)?, i16::from_be_bytes(take(input)?));
    let (sign, _printed) = (u16::from_be_bytes(take(input)?), take::<2>(input)?);
    let (mut units, mut power) = (0_i128, 4 * i32::from(weight) + scale);
    for digit in input.as_chunks::<2>().0.iter().map(|digit| u16::from_be_bytes(*digit)) {
        let part = match power {
            _ if digit == 0 => Some(0),
            0..=14 => Some((i64::from(digit) * 10_i64.pow(power as u32)).into()),
            15.. => 10_i128.checked_pow(power as u32).and_then(|unit| unit.checked_mul(digit.into())),
            -3..0 => Some(10_u16.pow(power.unsigned_abs()))
                .filter(|unit| digit % unit == 0)
                .map(|unit| (digit / unit).into()),
            _ => None,
        };
        (units, power) = (part.and_then(|part| units.checked_add(part)).ok_or(Fault::Unfit)?, power - 4);
    }
    match SIGNS.contains(&sign) && units < limit {
        true => Ok(if sign == 0 { units } else { -units }),
        false => Err(Fault::Unfit),
    }
}
