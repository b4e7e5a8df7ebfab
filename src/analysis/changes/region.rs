//! The part of a query's result that is computed again, as a filter that the optimiser can push towards the scans.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use itertools::Itertools;

use super::InputChanges;
use crate::Result;
use crate::write::{KeyColumn, KeySet, Keys};
use incx_storage::format::Bound;

/// Values are sorted into this many equal parts of their span, to find the widest gaps between them.
const PARTS: usize = 1024;
const MAX_RANGES: usize = 8;

/// The rows that have one of a set of keys.
pub struct Region {
    /// The places of the key's columns. With none, the region is every row.
    pub columns: Vec<usize>,
    values: Vec<ArrayRef>,
    pub set: Option<Arc<KeySet>>,
}

impl Region {
    pub fn new(columns: Vec<usize>, values: Vec<ArrayRef>) -> Result<Self> {
        let set = (!columns.is_empty()).then(|| Keys::new(&values).map(KeySet::new)).transpose()?;
        Ok(Self { columns, values, set: set.map(Arc::new) })
    }

    /// The test that a row is in the region, given all the columns of the row.
    pub fn holds(&self, row: &[Expr]) -> Expr {
        let Some(set) = &self.set else { return lit(true) };
        let keys = self.columns.iter().map(|&at| row[at].clone()).collect_vec();
        let bounds = keys.iter().zip(&self.values).filter_map(|(key, values)| ranges(key, values)).collect_vec();
        let among = ScalarUDF::new_from_impl(Among(set.clone(), Signature::variadic_any(Volatility::Immutable)));
        bounds.into_iter().fold(among.call(keys), |test, bounds| bounds.and(test))
    }
}

impl InputChanges {
    /// Whether a row of the plan, with these columns, has one of the keys or may have come from a lost file.
    pub fn stale(&self, plan: &LogicalPlan, keys: Option<&Region>, row: &[Expr]) -> Option<Expr> {
        keys.map(|keys| keys.holds(row)).into_iter().chain(self.confined(plan, row)).reduce(Expr::or)
    }
}

/// A few ranges that hold all the values, by which files can be pruned.
pub fn ranges(column: &Expr, values: &ArrayRef) -> Option<Expr> {
    let kind = values.data_type();
    let ends = match KeyColumn::new(values).ok().filter(|_| Keys::supports(kind) && !kind.is_floating())? {
        KeyColumn::Int(numbers) if *kind != DataType::Boolean => spans(&numbers).into_iter().map(Bound::Int).collect(),
        KeyColumn::Bytes(text) if *kind == DataType::Utf8View => {
            let ends = [arrow::compute::min_binary_view(&text), arrow::compute::max_binary_view(&text)];
            ends.into_iter().flatten().map(|end| Bound::Text(String::from_utf8_lossy(end).into_owned())).collect_vec()
        }
        _ => return None,
    };
    let ends =
        Bound::to_array(&ends.iter().map(Some).collect_vec(), kind).ok().filter(|ends| ends.null_count() == 0)?;
    let ends: Vec<_> = (0..ends.len()).map(|at| ScalarValue::try_from_array(&ends, at).map(lit)).try_collect().ok()?;
    let within = ends.into_iter().tuples().map(|(low, high)| column.clone().gt_eq(low).and(column.clone().lt_eq(high)));
    within.chain((values.null_count() > 0).then(|| column.clone().is_null())).reduce(Expr::or)
}

/// The ends of each range in turn.
fn spans(numbers: &arrow::array::Int64Array) -> Vec<i64> {
    let Some((low, high)) = arrow::compute::min(numbers).zip(arrow::compute::max(numbers)) else { return Vec::new() };
    let shift = (high.abs_diff(low) / PARTS as u64).checked_ilog2().map_or(0, |bits| bits + 1);
    let mut parts = [(i64::MAX, i64::MIN); PARTS];
    for number in numbers.iter().flatten() {
        let part = &mut parts[(number.abs_diff(low) >> shift) as usize];
        *part = (part.0.min(number), part.1.max(number));
    }
    let gaps = parts.into_iter().filter(|(low, high)| low <= high).tuple_windows().map(|(a, b)| (a.1, b.0));
    let wide = gaps.filter(|(end, start)| start.abs_diff(*end) > 4 << shift);
    let widest = wide.k_largest_by_key(MAX_RANGES - 1, |(end, start)| start.abs_diff(*end));
    widest.flat_map(<[i64; 2]>::from).chain([low, high]).sorted().collect()
}

struct Among(Arc<KeySet>, Signature);

impl fmt::Debug for Among {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Among({} keys)", self.0.distinct)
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
        "among_changed_keys"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let parts: Vec<_> = call.args.iter().map(|part| part.to_array(call.number_rows)).try_collect()?;
        let mut found = BooleanBufferBuilder::new(call.number_rows);
        found.append_n(call.number_rows, false);
        self.0.find(&Keys::new(&parts)?, &mut |row, _| found.set_bit(row, true));
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(found.finish(), None))))
    }
}
