//! A checksum for each block of a file, so that a read of any part can be checked by itself.

use crc32fast::Hasher;

pub const BLOCK_BYTES: u64 = 4096;

/// The size of the table for so many bytes.
pub fn table_size(bytes: u64) -> u64 {
    4 * bytes.div_ceil(BLOCK_BYTES)
}

/// Makes the table: each block's CRC-32, continued from a seed, in 4 little-endian bytes.
pub struct TableBuilder {
    fresh: Hasher,
    block: Hasher,
    filled: usize,
    table: Vec<u8>,
}

impl TableBuilder {
    pub fn new(seed: u32) -> Self {
        let fresh = Hasher::new_with_initial(seed);
        Self { block: fresh.clone(), fresh, filled: 0, table: Vec::new() }
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (own, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES as usize - self.filled));
            self.block.update(own);
            (self.filled, bytes) = (self.filled + own.len(), rest);
            if self.filled == BLOCK_BYTES as usize {
                self.end_block();
            }
        }
    }

    fn end_block(&mut self) {
        self.table.extend(std::mem::replace(&mut self.block, self.fresh.clone()).finalize().to_le_bytes());
        self.filled = 0;
    }

    pub fn finish(mut self) -> Vec<u8> {
        if self.filled > 0 {
            self.end_block();
        }
        self.table
    }
}

/// The table of bytes that are in pieces.
pub fn table<'a>(pieces: impl IntoIterator<Item = &'a bytes::Bytes>, seed: u32) -> Vec<u8> {
    let mut builder = TableBuilder::new(seed);
    pieces.into_iter().for_each(|piece| builder.push(piece));
    builder.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of Python's `zlib.crc32`.
    #[test]
    fn blocks_are_cut_from_the_whole_and_not_from_its_pieces() {
        let pieces = [vec![0; 4000].into(), [&[0; 96], &b"123456789"[..]].concat().into()];
        assert_eq!(table(&pieces, 0), [0xc71c_0011_u32, 0xcbf4_3926].map(u32::to_le_bytes).concat());
    }
}
