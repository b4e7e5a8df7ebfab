//! Numbers the distinct keys of common types. Each key is packed into a few words, which are hashed and compared whole.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, StringViewArray, UInt32Array, make_array, make_view};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, take_arrays};
use arrow::datatypes::DataType;
use itertools::{Itertools, izip};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;

/// Keys are packed this many at a time, to stay in the fastest cache.
const CHUNK_ROWS: usize = 512;
/// A text of up to this many bytes is all in its view.
const INLINE_BYTES: u32 = 12;
const BLOCK_BYTES: usize = 1 << 20;
const EMPTY: u64 = u64::MAX;

pub struct Packed {
    fields: Vec<Field>,
    /// The words in a key. The low half of the first has a bit for each field that is NULL.
    width: usize,
    /// Each group's key.
    keys: Vec<u64>,
    slots: Slots,
}

struct Field {
    kind: DataType,
    /// The field's place and length in a key, in halves of words.
    start: usize,
    halves: usize,
    long_texts: LongTexts,
}

/// A field's values in some rows.
enum Values {
    Half(ScalarBuffer<u32>),
    Word(ScalarBuffer<u64>),
    Double(ScalarBuffer<u128>),
}

impl Packed {
    /// `None` for floats, nested values and the like. A lone text gains nothing.
    pub fn new(types: &[DataType]) -> Option<Self> {
        if types.len() > 32 || types == [DataType::Utf8View] {
            return None;
        }
        let (mut fields, mut spare, mut end) = (Vec::new(), Some(1), 2);
        for kind in types {
            let halves = match kind {
                DataType::Utf8View | DataType::Decimal128(..) => 4,
                DataType::Boolean => 1,
                DataType::Interval(_) => return None,
                _ if kind.is_integer() || kind.is_temporal() => kind.primitive_width()?.div_ceil(4),
                _ => return None,
            };
            let start = spare.take_if(|_| halves == 1).unwrap_or_else(|| {
                let start = end;
                end += halves.max(2);
                spare = spare.or((halves == 1).then_some(start + 1));
                start
            });
            fields.push(Field { kind: kind.clone(), start, halves, long_texts: LongTexts::default() });
        }
        Some(Self { fields, width: end / 2, keys: Vec::new(), slots: Slots::default() })
    }

    pub fn count(&self) -> usize {
        self.slots.count
    }

    pub fn size(&self) -> usize {
        8 * (self.keys.len() + self.slots.all.len())
            + self.fields.iter().map(|own| own.long_texts.size()).sum::<usize>()
    }

    /// Gives each row's group in `groups`.
    pub fn add(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let rows = columns[0].len();
        // A wide key that neighbouring rows share, as an order's lines share its customer, is looked up once for them all.
        let has_runs = self.width > 4 && rows >= CHUNK_ROWS && 3 * self.changes(columns, 64)?.count_set_bits() < 64;
        if !has_runs {
            return self.add_each(columns, groups);
        }
        let changes = self.changes(columns, rows)?;
        let mut of_runs = Vec::new();
        self.add_each(
            &take_arrays(columns, &UInt32Array::from_iter_values(changes.set_indices_u32()), None)?,
            &mut of_runs,
        )?;
        let mut runs = 0;
        groups.clear();
        groups.extend(changes.iter().map(|is_new| {
            runs += usize::from(is_new);
            of_runs[runs - 1]
        }));
        Ok(())
    }

    /// Which of the first rows may have another key than the row before.
    fn changes(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        fn mark<T: PartialEq>(changes: &mut [bool], values: &[T]) {
            izip!(&mut changes[1..], &values[1..], values).for_each(|(differs, own, last)| *differs |= own != last);
        }
        let mut changes = vec![false; rows];
        changes[0] = true;
        for (field, column) in self.fields.iter().zip(columns) {
            match field.raw(column)? {
                Values::Half(values) => mark(&mut changes, &values),
                Values::Word(values) => mark(&mut changes, &values),
                Values::Double(values) => mark(&mut changes, &values),
            }
            if let Some(known) = column.nulls().map(NullBuffer::inner) {
                (&known.slice(0, rows - 1) ^ &known.slice(1, rows - 1))
                    .set_indices()
                    .for_each(|at| changes[at + 1] = true);
            }
        }
        Ok(BooleanBuffer::collect_bool(rows, |row| changes[row]))
    }

    fn add_each(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let values: Vec<_> =
            self.fields.iter_mut().zip(columns).map(|(own, column)| own.values(column)).try_collect()?;
        let (rows, width, mut chunk) = (columns[0].len(), self.width, Vec::new());
        groups.clear();
        for start in (0..rows).step_by(CHUNK_ROWS) {
            let count = CHUNK_ROWS.min(rows - start);
            chunk.clear();
            chunk.resize(count * width, 0);
            for (at, (field, values)) in self.fields.iter().zip(&values).enumerate() {
                field.pack(values, start, &mut chunk, width);
                let Some(nulls) = columns[at].nulls().filter(|nulls| nulls.null_count() > 0) else { continue };
                for row in (!&nulls.inner().slice(start, count)).set_indices() {
                    let key = &mut chunk[row * width..];
                    (field.start..field.start + field.halves)
                        .for_each(|half| key[half / 2] &= u64::MAX >> 32 << (32 - half % 2 * 32));
                    key[0] |= 1 << at;
                }
            }
            // A width that is known to the compiler unrolls the loops over words.
            match width {
                1 => self.number(&chunk, 1, groups),
                2 => self.number(&chunk, 2, groups),
                3 => self.number(&chunk, 3, groups),
                4 => self.number(&chunk, 4, groups),
                _ => self.number(&chunk, width, groups),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, chunk: &[u64], width: usize, groups: &mut Vec<usize>) {
        let mut hashes = [0; CHUNK_ROWS];
        hashes.iter_mut().zip(chunk.chunks_exact(width)).for_each(|(hash, key)| *hash = hash_of(key));
        let hashes = &hashes[..chunk.len() / width];
        self.slots.prepare(hashes);
        groups.extend(hashes.iter().zip(chunk.chunks_exact(width)).map(|(&hash, key)| {
            let differing =
                |group: usize| self.keys[group * width..][..width].iter().zip(key).fold(0, |bits, (a, b)| bits | a ^ b);
            self.slots.find(hash, |group| differing(group) == 0).unwrap_or_else(|new| {
                self.keys.extend_from_slice(key);
                new
            })
        }));
    }

    pub fn into_keys(self) -> Result<Vec<ArrayRef>> {
        let (keys, width, count) = (&self.keys, self.width, self.slots.count);
        let any_null = keys.chunks_exact(width).fold(0, |flags, key| flags | key[0]);
        let column = |(at, field): (usize, Field)| {
            let known = || BooleanBuffer::collect_bool(count, |group| keys[group * width] >> at & 1 == 0);
            field.unpack(keys, width, (any_null >> at & 1 == 1).then(|| known().into()))
        };
        self.fields.into_iter().enumerate().map(column).collect()
    }
}

#[inline(always)]
fn hash_of(key: &[u64]) -> u32 {
    let mixed = key.iter().fold(0x243f_6a88_85a3_08d3, |hash, word| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    });
    (mixed.wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}

impl Field {
    /// The type in which the field is packed.
    fn widened(&self) -> &DataType {
        if self.halves == 1 && self.kind.primitive_width() != Some(4) { &DataType::Int32 } else { &self.kind }
    }

    fn values(&mut self, column: &ArrayRef) -> Result<Values> {
        match column.as_string_view_opt() {
            Some(texts) => Ok(Values::Double(self.long_texts.views(texts))),
            None => self.raw(column),
        }
    }

    /// The values as they are in memory, where equal texts may differ.
    fn raw(&self, column: &ArrayRef) -> Result<Values> {
        if let Some(texts) = column.as_string_view_opt() {
            return Ok(Values::Double(texts.views().clone()));
        }
        let data = cast(column, self.widened())?.to_data();
        let (buffer, start, count) = (data.buffers()[0].clone(), data.offset(), data.len());
        Ok(match self.halves {
            1 => Values::Half(ScalarBuffer::new(buffer, start, count)),
            2 => Values::Word(ScalarBuffer::new(buffer, start, count)),
            _ => Values::Double(ScalarBuffer::new(buffer, start, count)),
        })
    }

    fn pack(&self, values: &Values, start: usize, chunk: &mut [u64], width: usize) {
        let (keys, at, shift) = (chunk.chunks_exact_mut(width), self.start / 2, self.start % 2 * 32);
        match values {
            Values::Half(all) => keys.zip(&all[start..]).for_each(|(key, own)| key[at] |= u64::from(*own) << shift),
            Values::Word(all) => keys.zip(&all[start..]).for_each(|(key, own)| key[at] = *own),
            Values::Double(all) => keys.zip(&all[start..]).for_each(|(key, own)| {
                (key[at + 1], key[at]) = ((own >> 64) as u64, *own as u64);
            }),
        }
    }

    fn unpack(self, keys: &[u64], width: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let (keys, at, shift) = (keys.chunks_exact(width), self.start / 2, self.start % 2 * 32);
        let count = keys.len();
        let values = match self.halves {
            1 => Buffer::from_vec(keys.map(|key| (key[at] >> shift) as u32).collect_vec()),
            2 => Buffer::from_vec(keys.map(|key| key[at]).collect_vec()),
            _ => Buffer::from_vec(keys.map(|key| u128::from(key[at + 1]) << 64 | u128::from(key[at])).collect_vec()),
        };
        if self.kind == DataType::Utf8View {
            let blocks = self.long_texts.blocks.into_iter().map(Buffer::from_vec).collect_vec();
            return Ok(Arc::new(StringViewArray::try_new(values.into(), blocks, nulls)?));
        }
        let data = ArrayData::builder(self.widened().clone()).len(count).add_buffer(values).nulls(nulls).build()?;
        Ok(cast(&make_array(data), &self.kind)?)
    }
}

/// One copy of each text that does not fit its view, so that equal texts have equal views.
#[derive(Default)]
struct LongTexts {
    blocks: Vec<Vec<u8>>,
    views: Vec<u128>,
    slots: Slots,
    bytes: usize,
}

impl LongTexts {
    fn size(&self) -> usize {
        self.bytes + 16 * self.views.len() + 8 * self.slots.all.len()
    }

    fn views(&mut self, texts: &StringViewArray) -> ScalarBuffer<u128> {
        if texts.data_buffers().is_empty() {
            return texts.views().clone();
        }
        // Texts from a dictionary or a join repeat their views, and such a view is looked up only once.
        let (given, mut recent) = (texts.views(), [0_u32; 1 << 11]);
        let mut views = given.to_vec();
        for (row, &view) in given.iter().enumerate().filter(|(_, view)| **view as u32 > INLINE_BYTES) {
            let place = ((view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53;
            let earlier = std::mem::replace(&mut recent[place as usize], row as u32) as usize;
            let is_repeat = earlier < row && given[earlier] == view;
            views[row] = if is_repeat { views[earlier] } else { self.view(texts.value(row).as_bytes()) };
        }
        views.into()
    }

    fn view(&mut self, text: &[u8]) -> u128 {
        let hash = xxh3_64(text) as u32;
        self.slots.prepare(&[hash]);
        let is_same = |at: usize| {
            let view = self.views[at];
            self.blocks[(view >> 64) as u32 as usize][(view >> 96) as usize..][..view as u32 as usize] == *text
        };
        let found = self.slots.find(hash, is_same).unwrap_or_else(|new| {
            if self.blocks.last().is_none_or(|block| block.len() >= BLOCK_BYTES) {
                self.blocks.push(Vec::new());
            }
            let last = self.blocks.len() - 1;
            self.views.push(make_view(text, last as u32, self.blocks[last].len() as u32));
            self.blocks[last].extend_from_slice(text);
            self.bytes += text.len();
            new
        });
        self.views[found]
    }
}

/// Open addressing. A slot holds a hash, and then the number that its key was given.
#[derive(Default)]
struct Slots {
    all: Vec<u64>,
    count: usize,
}

impl Slots {
    #[inline]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.all.len() as u64) >> 32) as usize
    }

    /// Makes room for more keys, and reads their slots in a loop whose cache misses overlap.
    #[inline]
    fn prepare(&mut self, hashes: &[u32]) {
        if 2 * (self.count + hashes.len()) > self.all.len() {
            self.grow(self.count + hashes.len());
        }
        if self.all.len() > 1 << 14 {
            std::hint::black_box(hashes.iter().fold(0, |all, hash| all ^ self.all[self.home(*hash)]));
        }
    }

    #[cold]
    fn grow(&mut self, keys: usize) {
        let factor = if keys < 1 << 14 { 8 } else { 4 };
        for slot in
            std::mem::replace(&mut self.all, vec![EMPTY; factor * keys]).into_iter().filter(|slot| *slot != EMPTY)
        {
            let mut at = self.home((slot >> 32) as u32);
            while self.all[at] != EMPTY {
                at = if at + 1 == self.all.len() { 0 } else { at + 1 };
            }
            self.all[at] = slot;
        }
    }

    /// The number of a key that is known, or else the one that it is now given.
    #[inline(always)]
    fn find(&mut self, hash: u32, is_same: impl Fn(usize) -> bool) -> Result<usize, usize> {
        let mut at = self.home(hash);
        loop {
            match self.all[at] {
                EMPTY => break,
                slot if (slot >> 32) as u32 == hash && is_same(slot as u32 as usize) => return Ok(slot as u32 as usize),
                _ => at = if at + 1 == self.all.len() { 0 } else { at + 1 },
            }
        }
        self.all[at] = u64::from(hash) << 32 | self.count as u64;
        self.count += 1;
        Err(self.count - 1)
    }
}
