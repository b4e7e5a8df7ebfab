//! One run of the key index: key hashes grouped into buckets, in three little-endian arrays.
//!
//! | Array | Item | Read |
//! |---|---|---|
//! | starts | `u32` for each bucket, and one more: where its entries begin | by every lookup |
//! | tags | `u16` for each entry: the hash's low 16 bits | by every lookup |
//! | words | `u64` for each entry: the hash's high 38 bits, then a 26-bit row number | when a tag matches |
//!
//! So proving a key absent reads 2.25 bytes a row at most, and the rest of the file only for one key in 4,000.

use std::ops::Range;

const ROW_BITS: u32 = 26;
/// The most rows that one run can number.
pub const MAX_ROWS: u64 = 1 << ROW_BITS;
/// A run is built in this many parts, by the top bits of the hash. Each part is a whole number of buckets.
pub const PARTS: usize = 256;
const ENTRIES_PER_BUCKET: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(2))]
pub struct Entry {
    pub word: u64,
    pub tag: u16,
}

impl Entry {
    pub fn new(hash: u64, row: u32) -> Self {
        Self { word: hash, tag: hash as u16 }.with_row(row)
    }

    pub fn with_row(self, row: u32) -> Self {
        Self { word: (self.word >> ROW_BITS << ROW_BITS) | u64::from(row), tag: self.tag }
    }

    pub fn row(self) -> u32 {
        (self.word % MAX_ROWS) as u32
    }

    /// The key's hash, with zeros for the bits that are not kept.
    pub fn hash(self) -> u64 {
        self.with_row(self.tag.into()).word
    }

    /// Whether the entry may be for a key with this hash.
    pub fn may_be(self, hash: u64) -> bool {
        self == Self::new(hash, self.row())
    }
}

/// The part that a hash, or an entry's word, belongs to.
pub fn part(hash: u64) -> usize {
    (hash >> 56) as usize
}

/// Where things are in a run of a given size.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub entries: u64,
    pub buckets: u64,
}

impl Layout {
    pub fn of(entries: u64) -> Self {
        Self { entries, buckets: (entries / ENTRIES_PER_BUCKET).max(1).next_multiple_of(PARTS as u64) }
    }

    /// The bucket of a hash, or of an entry's word. A larger hash never has an earlier bucket.
    pub fn bucket(self, hash: u64) -> u64 {
        ((hash >> 32) * self.buckets) >> 32
    }

    /// The bytes that hold the starts of these buckets, and the end of the last.
    pub fn starts(self, buckets: Range<u64>) -> Range<u64> {
        buckets.start * 4..(buckets.end + 1) * 4
    }

    pub fn tags(self, entries: Range<u64>) -> Range<u64> {
        let base = self.starts(0..self.buckets).end;
        base + entries.start * 2..base + entries.end * 2
    }

    pub fn words(self, entries: Range<u64>) -> Range<u64> {
        let base = self.tags(0..self.entries).end;
        base + entries.start * 8..base + entries.end * 8
    }

    /// The three arrays' bytes for one part, whose entries are numbered from `first`.
    pub fn encode_part(self, part: usize, entries: &[Entry], first: u32) -> [Vec<u8>; 3] {
        let buckets = self.buckets as usize / PARTS;
        let local = |entry: &Entry| self.bucket(entry.word) as usize - part * buckets;
        let mut next = vec![0_u32; buckets + 1];
        entries.iter().for_each(|entry| next[local(entry) + 1] += 1);
        (0..buckets).for_each(|bucket| next[bucket + 1] += next[bucket]);
        let listed = if part + 1 == PARTS { &next[..] } else { &next[..buckets] };
        let starts = listed.iter().flat_map(|start| (first + start).to_le_bytes()).collect();
        let (mut tags, mut words) = (vec![[0; 2]; entries.len()], vec![[0; 8]; entries.len()]);
        for entry in entries {
            let slot = &mut next[local(entry)];
            (tags[*slot as usize], words[*slot as usize]) = (entry.tag.to_le_bytes(), entry.word.to_le_bytes());
            *slot += 1;
        }
        [starts, tags.into_flattened(), words.into_flattened()]
    }
}

/// The entries whose tags and words these are.
pub fn decode_entries<'a>(tags: &'a [u8], words: &'a [u8]) -> impl Iterator<Item = Entry> + 'a {
    let pairs = tags.as_chunks().0.iter().zip(words.as_chunks().0);
    pairs.map(|(tag, word)| Entry { word: u64::from_le_bytes(*word), tag: u16::from_le_bytes(*tag) })
}
