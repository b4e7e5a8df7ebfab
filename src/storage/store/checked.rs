//! Reads that are widened to whole blocks, and checked against those blocks' checksums before any byte is given.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;

use super::Place;
use crate::format::blocks::{self, BLOCK_BYTES, TableBuilder};
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub struct Checksums {
    /// How many of the file's bytes are in blocks. Their table comes next.
    pub covered: u64,
    pub seed: u32,
    /// The table and all that follows it, if those are known to be sound. Otherwise each read fetches its share of the
    /// table, in which damage can only make a sound block fail.
    pub tail: Option<Bytes>,
}

impl Place {
    pub(crate) fn checked_by(self, checksums: Checksums) -> Self {
        Self { checksums: Some(Arc::new(checksums)), ..self }
    }

    /// A range that must have this CRC-32.
    pub(crate) async fn get_matching(&self, range: Range<u64>, checksum: u32) -> Result<Bytes> {
        self.past_damaged_cache(|| async {
            let bytes = self.get_range(range.clone()).await?;
            if crc32fast::hash(&bytes) == checksum { Ok(bytes) } else { Err(self.mismatched()) }
        })
        .await
    }

    /// Reads a whole file that must have this CRC-32, and gives a table of its blocks.
    pub async fn check_whole(&self, size: u64, checksum: u32) -> Result<Vec<u8>> {
        let (mut pieces, mut whole, mut table) = (self.pieces(0..size), crc32fast::Hasher::new(), TableBuilder::new(0));
        while let Some(piece) = pieces.try_next().await? {
            whole.update(&piece);
            table.push(&piece);
        }
        if whole.finalize() == checksum { Ok(table.finish()) } else { Err(self.mismatched()) }
    }

    pub(super) async fn get_checked(&self, checksums: &Checksums, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.past_damaged_cache(|| self.get_blocks(checksums, ranges)).await
    }

    async fn get_blocks(&self, checksums: &Checksums, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (&Checksums { covered, seed, .. }, tail) = (checksums, &checksums.tail);
        let is_in_blocks = |range: &&Range<u64>| range.start < range.end && range.end <= covered;
        let widen = |range: &Range<u64>| {
            range.start - range.start % BLOCK_BYTES..range.end.next_multiple_of(BLOCK_BYTES).min(covered)
        };
        let mut wanted: Vec<_> = ranges.iter().filter(is_in_blocks).map(widen).collect();
        let span = wanted.iter().cloned().reduce(|all, more| all.start.min(more.start)..all.end.max(more.end));
        let share =
            span.filter(|_| tail.is_none()).map(|span| blocks::table_size(span.start)..blocks::table_size(span.end));
        wanted.extend(share.iter().map(|share| covered + share.start..covered + share.end));
        let mut fetched = if wanted.is_empty() { Vec::new() } else { self.get_unchecked(&wanted).await? };
        let (first, table) = match share {
            Some(share) => (share.start, fetched.pop().unwrap_or_default()),
            None => (0, tail.clone().unwrap_or_default()),
        };
        let mut fetched = wanted.iter().zip(fetched);
        let give = |range: &Range<u64>| {
            let within = |start: u64, bytes: &Bytes| {
                let (from, to) = (range.start.checked_sub(start)? as usize, range.end.checked_sub(start)? as usize);
                (to <= bytes.len()).then(|| bytes.slice(from..to))
            };
            if !is_in_blocks(&range) {
                return if range.is_empty() { Some(Bytes::new()) } else { within(covered, tail.as_ref()?) };
            }
            let (widened, bytes) = fetched.next()?;
            let expected = table.get((blocks::table_size(widened.start) - first) as usize..)?;
            within(widened.start, &bytes).filter(|_| expected.starts_with(&blocks::table([&bytes], seed)))
        };
        ranges.iter().map(give).collect::<Option<_>>().ok_or_else(|| self.mismatched())
    }

    /// Damage may be only in the local copy of a remote file.
    async fn past_damaged_cache<T, F: Future<Output = Result<T>>>(&self, read: impl Fn() -> F) -> Result<T> {
        match (read().await, self.cached()) {
            (Err(error), Some(cached)) if error.kind() == ErrorKind::Damaged => {
                cached.forget().await;
                read().await
            }
            (outcome, _) => outcome,
        }
    }

    pub(crate) fn mismatched(&self) -> Error {
        Error::damaged(format!("`{self}` is damaged: the checksum does not match"))
    }
}
