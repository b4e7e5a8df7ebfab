//! Groups rows by key, and finds other rows' keys among them. A group is known by its first row, its leader.

use arrow::array::{Array, Int64Array};
use itertools::Itertools;

use super::keys::{KeyColumn, Keys};

/// Integers that span at most this many values a row are looked up in a bitmap, with no hashing.
const DENSE_SPAN_PER_ROW: u64 = 512;
/// Up to this many a row, or this many in all, they are places in a table.
const DIRECT_SPAN_PER_ROW: u64 = 4;
const DIRECT_SPAN: u64 = 1 << 14;
/// A table of up to this many slots is kept a quarter full, so that most misses end at their first slot.
const SPARSE_SLOTS: usize = 1 << 20;
const NONE: u32 = u32::MAX;

pub struct KeySet {
    pub keys: Keys,
    /// For each row, the first row with the same key.
    pub leaders: Vec<u32>,
    pub distinct: usize,
    lookup: Lookup,
}

enum Lookup {
    Dense(Dense),
    /// Open addressing. A slot holds a hash's low half, then a leader.
    Hashed(Vec<u64>),
}

impl KeySet {
    pub fn new(keys: Keys) -> Self {
        let dense = match &keys.columns[..] {
            [KeyColumn::Int(values)] => Dense::new(values),
            _ => None,
        };
        let (lookup, leaders) = dense.map(|(dense, leaders)| (Lookup::Dense(dense), leaders)).unwrap_or_else(|| {
            let mut slots = vec![u64::MAX; (keys.len * 2).max((keys.len * 4).clamp(2, SPARSE_SLOTS))];
            let insert = |(row, hash): (usize, u64)| {
                search(&slots, hash, |leader| keys.same(leader as usize, &keys, row)).unwrap_or_else(|free| {
                    slots[free] = hash << 32 | row as u64;
                    row as u32
                })
            };
            let leaders = keys.hashes().into_iter().enumerate().map(insert).collect();
            (Lookup::Hashed(slots), leaders)
        });
        let distinct = leaders.iter().zip(0..).filter(|(leader, row)| *leader == row).count();
        Self { keys, leaders, distinct, lookup }
    }

    /// Calls `found` with each row of `others` whose key is here, in order, and the key's leader.
    pub fn find(&self, others: &Keys, found: &mut dyn FnMut(usize, u32)) {
        let [rows, leaders] = self.matches(others);
        rows.into_iter().zip(leaders).for_each(|(row, leader)| found(row as usize, leader));
    }

    /// The same rows, and their leaders.
    pub fn matches(&self, others: &Keys) -> [Vec<u32>; 2] {
        match (&self.lookup, &others.columns[..]) {
            (Lookup::Dense(dense), [KeyColumn::Int(values)]) => dense.matches(values),
            (Lookup::Dense(_), _) => Default::default(),
            (Lookup::Hashed(slots), _) => found(self.find_hashed(slots, others)),
        }
    }

    /// Each step is a loop of its own over all rows, so that their cache misses overlap.
    fn find_hashed(&self, slots: &[u64], others: &Keys) -> Vec<u32> {
        let hashes = others.hashes();
        let firsts = hashes.iter().map(|&hash| slots[home(slots, hash)]).collect_vec();
        let likely = hashes.iter().zip(firsts).map(|(&hash, first)| match first {
            u64::MAX => NONE,
            _ if (first >> 32) as u32 == hash as u32 => first as u32,
            _ => search(slots, hash, |_| true).unwrap_or(NONE),
        });
        let mut leaders = likely.collect_vec();
        for row in self.keys.differing(&leaders, others) {
            let is_key = |leader: u32| self.keys.same(leader as usize, others, row);
            leaders[row] = search(slots, hashes[row], is_key).unwrap_or(NONE);
        }
        leaders
    }

    /// For each row, the next one with the same key, or `u32::MAX`.
    pub fn successors(&self) -> Vec<u32> {
        let mut next = vec![NONE; self.leaders.len()];
        for (row, &leader) in self.leaders.iter().enumerate().rev().filter(|(row, leader)| *row != **leader as usize) {
            next[row] = std::mem::replace(&mut next[leader as usize], row as u32);
        }
        next
    }
}

/// The rows that have a leader, and those leaders. The loop has no branch to mispredict.
fn found(mut leaders: Vec<u32>) -> [Vec<u32>; 2] {
    let (mut rows, mut count) = (vec![0; leaders.len()], 0);
    for row in 0..leaders.len() {
        let leader = leaders[row];
        (rows[count], leaders[count]) = (row as u32, leader);
        count += usize::from(leader != NONE);
    }
    rows.truncate(count);
    leaders.truncate(count);
    [rows, leaders]
}

fn home(slots: &[u64], hash: u64) -> usize {
    (((hash >> 32) * slots.len() as u64) >> 32) as usize
}

/// The leader for a hash, or else the free slot where it belongs.
fn search(slots: &[u64], hash: u64, is_key: impl Fn(u32) -> bool) -> Result<u32, usize> {
    let mut at = home(slots, hash);
    loop {
        match slots[at] {
            u64::MAX => return Err(at),
            slot if (slot >> 32) as u32 == hash as u32 && is_key(slot as u32) => return Ok(slot as u32),
            _ => at = if at + 1 == slots.len() { 0 } else { at + 1 },
        }
    }
}

/// The leader of each integer from the smallest key to the largest. Rising keys walk through it in order.
struct Dense {
    min: i64,
    /// Which integers are keys, if few are. The leaders are then those of the keys alone.
    ranks: Option<Ranks>,
    leaders: Vec<u32>,
}

struct Ranks {
    bits: Vec<u64>,
    /// The bits set before each word, and then in all.
    before: Vec<u32>,
}

impl Dense {
    fn new(values: &Int64Array) -> Option<(Self, Vec<u32>)> {
        let (min, max) = (arrow::compute::min(values)?, arrow::compute::max(values)?);
        let (span, rows) = (max.abs_diff(min), values.len() as u64);
        if values.null_count() > 0 || span > (rows * DENSE_SPAN_PER_ROW).clamp(DIRECT_SPAN, 1 << 32) {
            return None;
        }
        let offsets = values.values().iter().map(|value| value.abs_diff(min));
        let ranks = (span > DIRECT_SPAN.max(rows * DIRECT_SPAN_PER_ROW)).then(|| Ranks::new(offsets.clone(), span));
        let count = ranks.as_ref().map_or(span as usize + 1, |ranks| ranks.before[ranks.bits.len()] as usize);
        let mut dense = Self { min, ranks, leaders: vec![NONE; count] };
        let lead = |(offset, row): (u64, u32)| {
            let at = dense.ranks.as_ref().and_then(|ranks| ranks.of(offset)).unwrap_or(offset as usize);
            dense.leaders[at] = dense.leaders[at].min(row);
            dense.leaders[at]
        };
        let leaders = offsets.zip(0..).map(lead).collect();
        Some((dense, leaders))
    }

    fn matches(&self, values: &Int64Array) -> [Vec<u32>; 2] {
        let offsets = values.values().iter().map(|value| value.wrapping_sub(self.min) as u64);
        if let Some(ranks) = &self.ranks {
            let (mut rows, mut places) = (Vec::new(), Vec::new());
            for (row, offset) in offsets.enumerate() {
                if let Some(at) = ranks.of(offset).filter(|_| values.is_valid(row)) {
                    rows.push(row as u32);
                    places.push(at as u32);
                }
            }
            places.iter_mut().for_each(|at| *at = self.leaders[*at as usize]);
            return [rows, places];
        }
        let mut leaders = offsets.map(|offset| self.leaders.get(offset as usize).map_or(NONE, |at| *at)).collect_vec();
        if let Some(nulls) = values.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| leaders[row] = NONE);
        }
        found(leaders)
    }
}

impl Ranks {
    fn new(offsets: impl Iterator<Item = u64>, span: u64) -> Self {
        let mut bits = vec![0_u64; span as usize / 64 + 1];
        offsets.for_each(|offset| bits[offset as usize / 64] |= 1 << (offset % 64));
        let counts = bits.iter().scan(0, |count, word| {
            *count += word.count_ones();
            Some(*count)
        });
        Self { before: std::iter::once(0).chain(counts).collect(), bits }
    }

    #[inline]
    fn of(&self, offset: u64) -> Option<usize> {
        let (at, bit) = ((offset / 64) as usize, 1 << (offset % 64));
        let word = *self.bits.get(at)?;
        (word & bit != 0).then(|| (self.before[at] + (word & (bit - 1)).count_ones()) as usize)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn keys(values: &[Option<i64>]) -> Keys {
        Keys::new(&[Arc::new(Int64Array::from(values.to_vec()))]).unwrap()
    }

    #[test]
    fn keys_with_gaps_are_found_by_rank() {
        let set = KeySet::new(keys(&(0..1000).map(|at| Some(at % 500 * 100)).collect_vec()));
        assert!(matches!(set.lookup, Lookup::Dense(Dense { ranks: Some(_), .. })));
        assert_eq!(set.matches(&keys(&[Some(49_900), Some(150), None, Some(-1), Some(0)])), [[0, 4], [499, 0]]);
    }

    #[test]
    fn dense_sparse_and_null_keys_group_and_match_alike() {
        for other in [Some(70), Some(i64::MIN), Some(i64::MAX), None] {
            let set = KeySet::new(keys(&[Some(0), other, Some(0), other, Some(-3), Some(0)]));
            assert_eq!((&set.leaders[..], set.distinct), (&[0, 1, 0, 1, 4, 0][..], 3));
            assert_eq!(set.successors(), [2, 3, 5, NONE, NONE, NONE]);
            let [rows, leaders] = set.matches(&keys(&[Some(-4), other, Some(1), Some(-3), None]));
            let found = rows.into_iter().zip(leaders).collect_vec();
            let null_match = other.is_none().then_some((4, 1));
            assert_eq!(found, [(1, 1), (3, 4)].into_iter().chain(null_match).collect::<Vec<_>>());
        }
    }
}
