//! The test that a key is one of a set. As a scan's filter, it prunes by every key and is tried as rows are decoded.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use itertools::Itertools;

use super::{JoinKeys, KeyColumn, KeySet, Keys, Zones};
use crate::{Error, Result};

/// NULL equals NULL here, so the test is never NULL.
#[derive(Clone)]
pub struct Among(Arc<Members>);

struct Members {
    /// One array for each part of the key.
    values: Vec<ArrayRef>,
    set: KeySet,
    /// The same keys as a bitmap, if they are whole numbers.
    bits: OnceLock<Option<JoinKeys>>,
    /// The same in order, if they count as integers.
    sorted: OnceLock<Vec<i64>>,
    signature: Signature,
}

impl Among {
    /// Takes at least one array, each of a [supported](Keys::supports) type.
    pub fn new(mut values: Vec<ArrayRef>) -> Result<Self> {
        let mut set = KeySet::new(Keys::new(&values)?);
        if set.distinct < set.keys.len {
            let leads = BooleanBuffer::collect_bool(set.keys.len, |row| set.leaders[row] as usize == row);
            let leads = BooleanArray::new(leads, None);
            values = values.iter().map(|part| arrow::compute::filter(part, &leads)).try_collect()?;
            set = KeySet::new(Keys::new(&values)?);
        }
        let signature = Signature::variadic_any(Volatility::Immutable);
        Ok(Self(Arc::new(Members { values, set, bits: OnceLock::new(), sorted: OnceLock::new(), signature })))
    }

    /// The set that a condition tests, and the key that it tests.
    pub fn of(condition: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = condition else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    pub fn call(&self, key: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self.clone()).call(key)
    }

    /// The distinct keys, as one array for each part.
    pub fn values(&self) -> &[ArrayRef] {
        &self.0.values
    }

    pub fn count(&self) -> usize {
        self.0.set.distinct
    }

    pub fn contains(&self, keys: &[ArrayRef]) -> Result<BooleanBuffer> {
        let is_alike = |(own, other): (&ArrayRef, &ArrayRef)| {
            own.data_type() == other.data_type() || (own.data_type().is_string() && other.data_type().is_string())
        };
        if !self.values().iter().zip(keys).all(is_alike) {
            return Err(Error::internal("keys are looked up among values of another type"));
        }
        let bits = self.0.bits.get_or_init(|| match self.values() {
            [only] if JoinKeys::takes(only.data_type()) && only.null_count() == 0 => JoinKeys::new(self.values()).ok(),
            _ => None,
        });
        if let Some(found) = bits.as_ref().and_then(|bits| bits.contains(&keys[0])) {
            return Ok(found);
        }
        let mut found = BooleanBufferBuilder::new(keys[0].len());
        found.append_n(keys[0].len(), false);
        self.0.set.find(&Keys::new(keys)?, &mut |row, _| found.set_bit(row, true));
        Ok(found.finish())
    }

    /// For each zone, whether it may hold a key. The keys have one part.
    pub(super) fn may_be_in(&self, zones: &Zones) -> Option<Vec<bool>> {
        let keys = Some(&self.0.set.keys.columns[0]).filter(|_| !zones.min.data_type().is_floating())?;
        let (KeyColumn::Int(numbers), KeyColumn::Int(min), KeyColumn::Int(max)) =
            (keys, KeyColumn::new(&zones.min).ok()?, KeyColumn::new(&zones.max).ok()?)
        else {
            return zones.may_hold_any(keys);
        };
        let sorted = self.0.sorted.get_or_init(|| numbers.iter().flatten().sorted_unstable().collect());
        let may_hold = |(zone, bounds): (usize, (Option<i64>, Option<i64>))| {
            let has_key =
                |(min, max)| sorted.get(sorted.partition_point(|key| *key < min)).is_some_and(|key| *key <= max);
            (numbers.null_count() > 0 && zones.may_have_null(zone))
                || (zones.may_have_value(zone) && bounds.0.zip(bounds.1).is_none_or(has_key))
        };
        Some(min.iter().zip(&max).enumerate().map(may_hold).collect())
    }
}

impl fmt::Debug for Among {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Among({} keys)", self.count())
    }
}

impl PartialEq for Among {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Among {}

impl Hash for Among {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl ScalarUDFImpl for Among {
    fn name(&self) -> &str {
        "among_keys"
    }

    fn signature(&self) -> &Signature {
        &self.0.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let parts: Vec<_> = call.args.iter().map(|part| part.to_array(call.number_rows)).try_collect()?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(self.contains(&parts)?, None))))
    }
}
