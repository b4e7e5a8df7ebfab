//! Where each row's partition, peers and frame are, among sorted rows.

use std::cell::OnceCell;
use std::ops::Range;

use arrow::array::{RecordBatch, make_comparator};
use arrow::compute::kernels::numeric::{add, sub};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use crate::engine::operators::sort::Order;
use crate::engine::operators::sort_keys::{Grouped, SortKeys};

/// Rows in the order of their partition, and then of a window's keys.
pub struct Sorted<'a> {
    pub rows: &'a RecordBatch,
    /// Its places are those that the rows had in `keys`.
    pub partitions: &'a Grouped,
    keys: &'a SortKeys,
    order: &'a Order,
    peers: OnceCell<Vec<Range<usize>>>,
}

impl<'a> Sorted<'a> {
    pub fn new(rows: &'a RecordBatch, partitions: &'a Grouped, keys: &'a SortKeys, order: &'a Order) -> Self {
        Self { rows, partitions, keys, order, peers: OnceCell::new() }
    }

    /// A value for each row, from its partition and its place.
    pub fn each_row<T>(&self, mut value: impl FnMut(&Range<usize>, usize) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.rows.num_rows());
        for partition in self.partitions.ranges() {
            values.extend(partition.clone().map(|row| value(&partition, row)));
        }
        values
    }

    /// A value for each row, from its partition, that partition's groups of peers, and the number of its own group.
    pub fn each_peer<T: Clone>(&self, value: impl Fn(&Range<usize>, &[Range<usize>], usize) -> T) -> Vec<T> {
        let mut rest = &self.peers.get_or_init(|| self.partitions.peers(self.keys))[..];
        let mut values = Vec::with_capacity(self.rows.num_rows());
        for partition in self.partitions.ranges() {
            let groups;
            (groups, rest) = rest.split_at(rest.iter().take_while(|group| group.start < partition.end).count());
            for (at, group) in groups.iter().enumerate() {
                values.resize(group.end, value(&partition, groups, at));
            }
        }
        values
    }

    /// Each row's frame. `None` if an offset takes a key out of its type's range.
    pub fn frames(&self, frame: &WindowFrame) -> Option<Vec<Range<usize>>> {
        let (starts, ends) =
            (self.edges(frame.units, &frame.start_bound, 0)?, self.edges(frame.units, &frame.end_bound, 1)?);
        Some(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }

    /// For each row, the place of its frame's first row or, if `past` is 1, the place after its last.
    fn edges(&self, units: WindowFrameUnits, bound: &WindowFrameBound, past: usize) -> Option<Vec<usize>> {
        let (offset, is_later) = match bound {
            WindowFrameBound::Preceding(offset) => (Some(offset), false),
            WindowFrameBound::CurrentRow => (None, true),
            WindowFrameBound::Following(offset) => (Some(offset), true),
        };
        let count = match offset {
            _ if bound.is_unbounded() => {
                return Some(self.each_row(|all, _| if is_later { all.end } else { all.start }));
            }
            Some(offset) if units == WindowFrameUnits::Range => return self.edges_by_value(offset, is_later, past),
            Some(offset) => u64::try_from(offset.cast_to(&DataType::UInt64).ok()?).ok()? as usize,
            None => 0,
        };
        let moved = |from: usize| {
            if is_later { (from + past).saturating_add(count) } else { (from + past).saturating_sub(count) }
        };
        Some(match units {
            WindowFrameUnits::Rows => self.each_row(|all, row| moved(row).clamp(all.start, all.end)),
            _ => self.each_peer(|all, groups, at| groups.get(moved(at)).map_or(all.end, |group| group.start)),
        })
    }

    fn edges_by_value(&self, offset: &ScalarValue, is_later: bool, past: usize) -> Option<Vec<usize>> {
        let (keys, how) = (self.order.columns(self.rows).ok()?.into_iter().next()?, self.order.0[0].options);
        let offset = offset.to_scalar().ok()?;
        let limits = if is_later == how.descending { sub(&keys, &offset) } else { add(&keys, &offset) }.ok()?;
        let is_comparable = match (keys.data_type(), limits.data_type()) {
            (DataType::Decimal128(_, one), DataType::Decimal128(_, other)) => one == other,
            (one, other) => one == other,
        };
        let compare = make_comparator(&keys, &limits, how).ok().filter(|_| is_comparable)?;
        let is_before = |other: usize, row: usize| (compare(other, row) as i8) < past as i8;
        let mut edge = 0;
        Some(self.each_row(|all, row| {
            edge = edge.max(all.start);
            while edge < all.end && is_before(edge, row) {
                edge += 1;
            }
            // A month back from a later time can be an earlier one.
            while edge > all.start && !is_before(edge - 1, row) {
                edge -= 1;
            }
            edge
        }))
    }
}
