//! Groups rows by key, and finds other rows' keys among them. A group is known by its first row, its leader.

use arrow::array::{Array, Int64Array};

use super::keys::{KeyColumn, Keys};

/// Integers that span at most this many values a row are looked up in a bitmap, with no hashing.
const DENSE_SPAN_PER_ROW: u64 = 512;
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
            let mut slots = vec![u64::MAX; (keys.len * 2).max(2)];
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
        match (&self.lookup, &others.columns[..]) {
            (Lookup::Dense(dense), [KeyColumn::Int(values)]) => {
                for (row, &value) in values.values().iter().enumerate() {
                    if let Some(rank) = dense.rank(value)
                        && values.is_valid(row)
                    {
                        found(row, dense.leaders[rank]);
                    }
                }
            }
            (Lookup::Dense(_), _) => {}
            (Lookup::Hashed(slots), _) => {
                for (row, hash) in others.hashes().into_iter().enumerate() {
                    if let Ok(leader) = search(slots, hash, |leader| self.keys.same(leader as usize, others, row)) {
                        found(row, leader);
                    }
                }
            }
        }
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

/// The leader for a hash, or else the free slot where it belongs.
fn search(slots: &[u64], hash: u64, is_key: impl Fn(u32) -> bool) -> Result<u32, usize> {
    let mut at = (((hash >> 32) * slots.len() as u64) >> 32) as usize;
    loop {
        match slots[at] {
            u64::MAX => return Err(at),
            slot if (slot >> 32) as u32 == hash as u32 && is_key(slot as u32) => return Ok(slot as u32),
            _ => at = if at + 1 == slots.len() { 0 } else { at + 1 },
        }
    }
}

/// A bit for each integer from the smallest key to the largest. Rising keys walk through it in order.
struct Dense {
    min: i64,
    bits: Vec<u64>,
    /// The bits set before each word.
    before: Vec<u32>,
    /// By rank.
    leaders: Vec<u32>,
}

impl Dense {
    fn new(values: &Int64Array) -> Option<(Self, Vec<u32>)> {
        let (min, max) = (arrow::compute::min(values)?, arrow::compute::max(values)?);
        let span = max.abs_diff(min);
        if values.null_count() > 0 || span > (values.len() as u64 * DENSE_SPAN_PER_ROW).min(1 << 32) {
            return None;
        }
        let mut bits = vec![0_u64; span as usize / 64 + 1];
        for offset in values.values().iter().map(|value| value.abs_diff(min)) {
            bits[offset as usize / 64] |= 1 << (offset % 64);
        }
        let mut count = 0;
        let before = bits.iter().map(|word| {
            count += word.count_ones();
            count - word.count_ones()
        });
        let mut dense = Self { min, before: before.collect(), bits, leaders: vec![NONE; count as usize] };
        let lead = |(&value, row): (&i64, u32)| {
            let rank = dense.rank(value).unwrap_or_default();
            dense.leaders[rank] = dense.leaders[rank].min(row);
            dense.leaders[rank]
        };
        let leaders = values.values().iter().zip(0..).map(lead).collect();
        Some((dense, leaders))
    }

    #[inline]
    fn rank(&self, value: i64) -> Option<usize> {
        let offset = value.wrapping_sub(self.min) as u64;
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
    fn dense_sparse_and_null_keys_group_and_match_alike() {
        for other in [Some(70), Some(i64::MIN), Some(i64::MAX), None] {
            let set = KeySet::new(keys(&[Some(0), other, Some(0), other, Some(-3), Some(0)]));
            assert_eq!((&set.leaders[..], set.distinct), (&[0, 1, 0, 1, 4, 0][..], 3));
            assert_eq!(set.successors(), [2, 3, 5, NONE, NONE, NONE]);
            let mut found = Vec::new();
            set.find(&keys(&[Some(-4), other, Some(1), Some(-3), None]), &mut |row, leader| found.push((row, leader)));
            let null_match = other.is_none().then_some((4, 1));
            assert_eq!(found, [(1, 1), (3, 4)].into_iter().chain(null_match).collect::<Vec<_>>());
        }
    }
}
