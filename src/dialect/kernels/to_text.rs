//! Casts to text. Surrogate keys hash these, so every character counts.

use std::fmt::{Display, LowerExp};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

use super::floats::{general, scientific};
use super::time_format::TimeFormat;
use super::{Kernel, convert};
use crate::Result;
use crate::dialect::types::TEXT;
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::time::{Kind, Style, WITH_OFFSET};

const SNOWFLAKE_TIMESTAMP: &str = "YYYY-MM-DD HH24:MI:SS.FF3";

/// Writes numbers, booleans, dates and times as the dialect does.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct ToText(pub Dialect);

impl Kernel for ToText {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let values = &args[0];
        let formatted = |format| TimeFormat::for_writing(format, self.0)?.run(args, &TEXT);
        match (values.data_type(), self.0) {
            (DataType::Float32, _) => Ok(self.floats(values.as_primitive::<Float32Type>().iter())),
            (DataType::Float64, _) => Ok(self.floats(values.as_primitive::<Float64Type>().iter())),
            (DataType::Timestamp(_, None), Snowflake) => formatted(SNOWFLAKE_TIMESTAMP),
            (DataType::Timestamp(..) | &WITH_OFFSET, Snowflake) => {
                TimeFormat::for_writing(SNOWFLAKE_TIMESTAMP, self.0)?.and_offset().run(args, &TEXT)
            }
            (DataType::Time64(_), Snowflake) => formatted("HH24:MI:SS"),
            (DataType::Date32, Snowflake) => Style::Printed.texts(values),
            (time, DuckDb) if Kind::of(time).is_some() => Style::DuckDb.texts(values),
            (DataType::Decimal128(precision, scale), DuckDb) if *precision as i8 == *scale => {
                let texts = convert(values, &TEXT)?;
                let texts = texts.as_string_view().iter().map(|text| Some(text?.replacen("0.", ".", 1)));
                Ok(Arc::new(texts.collect::<StringViewArray>()))
            }
            _ => convert(values, &TEXT),
        }
    }
}

impl ToText {
    fn floats<F: Display + LowerExp + Into<f64>>(&self, values: impl Iterator<Item = Option<F>>) -> ArrayRef {
        let write = |value: F| if self.0 == DuckDb { shortest(value) } else { snowflake_float(value.into()) };
        Arc::new(values.map(|value| value.map(write)).collect::<StringViewArray>())
    }
}

/// The shortest digits that read back as the same number.
pub(super) fn shortest(value: impl Display + LowerExp) -> String {
    let scientific = format!("{value:e}");
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(m, e)| (m, e.parse::<i32>())) else {
        return scientific.to_lowercase();
    };
    if !(-4..16).contains(&exponent) {
        return format!("{mantissa}e{exponent:+03}");
    }
    let plain = value.to_string();
    if plain.contains('.') { plain } else { plain + ".0" }
}

/// A float with nine places, within 10 to 15 significant digits.
fn snowflake_float(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string();
    }
    general(value, (scientific(value, 14).1 + 10).clamp(10, 15) as usize, false)
}
