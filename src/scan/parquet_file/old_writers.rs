//! Footers from writers that broke the format, in ways that other engines read and the `parquet` crate does not.

use itertools::Itertools;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

const MAX_DEPTH: usize = 32;
const LIST: u8 = 9;
/// The Thrift field ids that lead to a column chunk's `bloom_filter_length`.
const BLOOM_FILTER_LENGTH: [u64; 4] = [4, 1, 3, 15];

/// Before it recorded its version, parquet-mr left a dictionary page's header out of a chunk's size.
pub fn has_short_chunks(metadata: &ParquetMetaData) -> bool {
    metadata.file_metadata().created_by() == Some("parquet-mr")
}

/// Corrects where the column chunks lie. `data_end` is where the footer starts, if they are short.
pub fn with_true_ranges(metadata: ParquetMetaData, data_end: Option<u64>) -> Result<ParquetMetaData> {
    let chunks = || metadata.row_groups().iter().flat_map(|group| group.columns());
    if data_end.is_none() && chunks().all(|chunk| chunk.dictionary_page_offset() != Some(0)) {
        return Ok(metadata);
    }
    // Others write an offset of 0 for no dictionary.
    let dictionary = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().filter(|&offset| offset != 0);
    let start = |chunk: &ColumnChunkMetaData| dictionary(chunk).unwrap_or(chunk.data_page_offset());
    let starts = chunks().map(start).sorted().collect_vec();
    let mut builder = metadata.into_builder();
    let mut groups = builder.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        let next = starts.get(starts.partition_point(|&other| other <= start(chunk))).copied();
        let size = match data_end {
            Some(end) => next.unwrap_or(end as i64).saturating_sub(start(chunk)),
            None => chunk.compressed_size(),
        };
        let moved = chunk.clone().into_builder().set_dictionary_page_offset(dictionary(chunk));
        *chunk = moved.set_total_compressed_size(size).build()?;
    }
    Ok(builder.set_row_groups(groups).build())
}

/// Dremio kept a list of its own under the field id that later became `bloom_filter_length`. This gives such lists
/// an id that readers skip, and says whether the footer had any.
pub fn hide_private_fields(footer: &mut [u8]) -> bool {
    let mut walk = Thrift { bytes: footer, at: 0, path: Vec::new(), found: Vec::new() };
    let found = walk.fields().map(|()| walk.found).unwrap_or_default();
    found.iter().for_each(|&header| footer[header] = 0xf0 | LIST);
    !found.is_empty()
}

/// A walk over Thrift's compact protocol. Each step gives `None` if the bytes are not that.
struct Thrift<'a> {
    bytes: &'a [u8],
    at: usize,
    path: Vec<u64>,
    found: Vec<usize>,
}

impl Thrift<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.at = self.at.checked_add(1)?;
        self.bytes.get(self.at - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn fields(&mut self) -> Option<()> {
        let mut id = 0_u64;
        while let header @ 1.. = self.byte()? {
            let (step, kind) = (u64::from(header >> 4), header & 0xf);
            id = if step == 0 { self.varint()? >> 1 } else { id.checked_add(step)? };
            self.path.push(id);
            if step > 0 && kind == LIST && self.path == BLOOM_FILTER_LENGTH {
                self.found.push(self.at - 1);
            }
            // A field's header holds a boolean's value.
            if kind > 2 {
                self.value(kind, self.path.len())?;
            }
            self.path.pop();
        }
        Some(())
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.byte().map(drop),
            4..=6 => self.varint().map(drop),
            7 | 8 => {
                let length = if kind == 7 { 8 } else { self.varint()?.try_into().ok()? };
                self.at = self.at.checked_add(length).filter(|&end| end <= self.bytes.len())?;
                Some(())
            }
            LIST => {
                let header = self.byte()?;
                let count = if header >> 4 == 0xf { self.varint()? } else { u64::from(header >> 4) };
                (0..count).try_for_each(|_| self.value(header & 0xf, depth + 1))
            }
            12 => self.fields(),
            _ => None,
        }
    }
}
