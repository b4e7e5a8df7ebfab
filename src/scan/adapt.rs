//! Values as another program wrote them, in the one Arrow form that we use for their type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use uuid::Uuid;

use crate::Result;

/// Casts, failing on a value that does not fit.
pub fn adapt(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let array: ArrayRef = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(array.clone()),
        // Arrow's cast would round times before 1970 up, and so could move them to the next date.
        (DataType::Timestamp(TimeUnit::Nanosecond, zone), DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            let nanos = array.as_primitive::<TimestampNanosecondType>();
            Arc::new(nanos.unary::<_, TimestampMicrosecondType>(|n| n.div_euclid(1000)).with_timezone_opt(zone.clone()))
        }
        (DataType::FixedSizeBinary(16), DataType::Utf8View) => {
            let ids = array.as_fixed_size_binary().iter().map(|id| Some(Uuid::from_slice(id?).ok()?.to_string()));
            Arc::new(ids.collect::<StringViewArray>())
        }
        _ => array.clone(),
    };
    Ok(cast_with_options(&array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
