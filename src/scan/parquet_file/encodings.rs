//! Parquet's common encodings, each decoded a whole page at a time. `None` means that the bytes are not as expected.

use arrow::array::StringArray;
use arrow::buffer::{Buffer, OffsetBuffer};
use bytes::Bytes;

/// Packed values are read this many at a time.
const GROUP: usize = 32;
/// The bytes of the widest group, and room to load a whole word at its last value.
const WINDOW: usize = 8 * GROUP + 16;

/// The bytes that are not yet read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn varint(&mut self) -> Option<u64> {
        if let [small @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Some(u64::from(*small));
        }
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    fn zigzag(&mut self) -> Option<i64> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    #[inline]
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }
}

#[inline]
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// Fills `out` from values of `width` bits, which is at most 64. Bytes past the end count as zeros.
#[inline(always)]
fn unpack<T>(bytes: &[u8], width: usize, out: &mut [T; GROUP], mut value: impl FnMut(u64) -> T) {
    let mut padded;
    let window: &[u8; WINDOW] = match bytes.first_chunk() {
        Some(window) => window,
        None => {
            padded = [0; WINDOW];
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        }
    };
    // With a constant width, each value is a load, a shift and a mask.
    macro_rules! by_width {
        ($($known:literal)*) => {
            match width {
                $($known => for (eighth, out) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                    let bytes = &window[eighth * $known..];
                    for (at, out) in out.iter_mut().enumerate() {
                        let word = bytes[at * $known / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
                        *out = value(word >> (at * $known % 8) & ((1 << $known) - 1));
                    }
                },)*
                0 => out.fill_with(|| value(0)),
                _ => for (at, out) in out.iter_mut().enumerate() {
                    let word = window[at * width / 8 % (8 * GROUP)..].first_chunk().map_or(0, |word| u128::from_le_bytes(*word));
                    *out = value((word >> (at * width % 8)) as u64 & u64::MAX >> (64 - width));
                },
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

/// A bit for each row, set if it has a value, from definition levels that are 0 or 1. Later bits mean nothing.
pub fn levels(bytes: &[u8], rows: usize) -> Option<Vec<u64>> {
    let (mut input, mut words, mut at) = (Input(bytes), vec![0_u64; rows / 64 + 2], 0);
    let mut set = |at: usize, bits: u64| {
        let bits = u128::from(bits) << (at % 64);
        words[at / 64] |= bits as u64;
        words[at / 64 + 1] |= (bits >> 64) as u64;
    };
    while at < rows {
        let header = input.varint()?;
        let count = usize::try_from(header >> 1).ok()?.min(rows - at);
        if header & 1 == 1 {
            for packed in input.take(count.min((rows - at).div_ceil(8)))?.chunks(8) {
                set(at, if let [only] = packed { u64::from(*only) } else { little_endian(packed) });
                at += 8 * packed.len();
            }
            continue;
        }
        match input.take(1)? {
            [0] => {}
            [1] if (1..64).contains(&count) => set(at, (1 << count) - 1),
            [1] => (0..count)
                .step_by(64)
                .for_each(|done| set(at + done, u64::MAX >> 64_usize.saturating_sub(count - done))),
            _ => return None,
        }
        at += count;
    }
    Some(words)
}

/// Places in a dictionary of `size` values.
pub fn codes(bytes: &[u8], count: usize, size: usize) -> Option<Vec<u32>> {
    let (&width, rest) = bytes.split_first().filter(|(width, _)| **width <= 32)?;
    let (width, mut input, mut codes, mut at) = (usize::from(width), Input(rest), vec![0; count + GROUP], 0);
    while at < count {
        let header = input.varint()?;
        let length = usize::try_from(header >> 1).ok()?.min(count);
        if header & 1 == 0 {
            let code = little_endian(input.take(width.div_ceil(8))?) as u32;
            // Filling whole groups has fewer branches, and the next run writes over the excess.
            for done in (at..count.min(at + length)).step_by(GROUP) {
                *codes[done..].first_chunk_mut()? = [code; GROUP];
            }
            at += length;
            continue;
        }
        let (packed, length) = (input.0, (8 * length).min(count - at));
        input.take((length * width).div_ceil(8))?;
        for done in (0..length).step_by(GROUP) {
            unpack(&packed[done * width / 8..], width, codes[at + done..].first_chunk_mut()?, |code| code as u32);
        }
        at += length;
    }
    codes.truncate(count);
    let size = u32::try_from(size).ok()?;
    codes.iter().fold(true, |are_known, code| are_known & (*code < size)).then_some(codes)
}

/// Integers that are stored as their differences, and the bytes after them.
#[inline(always)]
pub fn deltas<T: Copy + Default>(bytes: &[u8], count: usize, narrow: impl Fn(i64) -> T) -> Option<(Vec<T>, &[u8])> {
    let mut input = Input(bytes);
    let (block, parts, total, mut last) = (input.varint()?, input.varint()?, input.varint()?, input.zigzag()?);
    let part = usize::try_from(block.checked_div(parts)?).ok()?;
    if total != count as u64 || !(1..=1 << 20).contains(&part) || !part.is_multiple_of(GROUP) {
        return None;
    }
    let (mut values, mut at) = (vec![T::default(); count + GROUP], 1);
    values[0] = narrow(last);
    while at < count {
        let least = input.zigzag()?;
        for width in input.take(usize::try_from(parts).ok()?)?.iter().map(|width| usize::from(*width)) {
            if at >= count {
                break;
            }
            let packed = Some(input.0).filter(|_| width <= 64)?;
            input.take(part * width / 8)?;
            for done in (0..part.min(count - at)).step_by(GROUP) {
                unpack(&packed[done * width / 8..], width, values[at + done..].first_chunk_mut()?, |delta| {
                    last = last.wrapping_add(least.wrapping_add(delta as i64));
                    narrow(last)
                });
            }
            at += part;
        }
    }
    values.truncate(count);
    Some((values, input.0))
}

pub fn plain<T, const N: usize>(bytes: &[u8], count: usize, read: impl Fn([u8; N]) -> T) -> Option<Vec<T>> {
    Some(bytes.as_chunks().0.get(..count)?.iter().map(|value| read(*value)).collect())
}

/// Texts that each follow their length.
pub fn plain_texts(bytes: &[u8], count: usize) -> Option<StringArray> {
    let mut text = Vec::with_capacity(bytes.len().checked_sub(4 * count)?);
    let (mut input, mut ends) = (Input(bytes), Vec::with_capacity(count + 1));
    ends.push(0);
    for _ in 0..count {
        let length = u32::from_le_bytes(*input.take(4)?.first_chunk()?);
        text.extend_from_slice(input.take(length as usize)?);
        ends.push(i32::try_from(text.len()).ok()?);
    }
    StringArray::try_new(OffsetBuffer::new(ends.into()), Buffer::from_vec(text), None).ok()
}

/// Texts that follow all their lengths.
pub fn texts_after_lengths(bytes: &Bytes, count: usize) -> Option<StringArray> {
    let (lengths, text) = deltas(bytes, count, |length| length as u32)?;
    let total: usize = lengths.iter().map(|length| *length as usize).sum();
    let text = bytes.slice_ref(text.get(..total).filter(|_| i32::try_from(total).is_ok())?);
    StringArray::try_new(OffsetBuffer::from_lengths(lengths.iter().map(|length| *length as usize)), text.into(), None)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are the examples in Parquet's `Encodings.md`, padded to whole miniblocks of 32 values.
    #[test]
    fn the_formats_examples_decode() {
        assert_eq!(codes(&[3, 0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010], 8, 8).unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
        let header = [0x80, 1, 4, 8, 14];
        let block = [3, 2, 0, 0, 0, 0b1100_0000, 0b0011_1111, 0, 0, 0, 0, 0, 0];
        let bytes = [&header[..], &block, b"rest"].concat();
        assert_eq!(deltas(&bytes, 8, |value| value).unwrap(), (vec![7, 5, 3, 1, 2, 3, 4, 5], &b"rest"[..]));
    }

    #[test]
    fn a_code_outside_its_dictionary_and_bytes_that_end_early_are_not_decoded() {
        assert_eq!(codes(&[3, 0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010], 8, 7), None);
        assert_eq!(codes(&[3, 0b11, 0b1000_1000], 8, 8), None);
        assert_eq!(levels(&[6, 1], 4), None);
        assert_eq!(deltas(&[0x80, 1, 4, 8, 14, 3, 2, 0, 0, 0, 0], 8, |value| value), None);
    }
}
