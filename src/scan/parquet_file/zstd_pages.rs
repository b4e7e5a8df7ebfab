//! Decompresses pages with one context for each thread. The library makes two for each column of each row group, which
//! takes as long as reading a small one.

use std::cell::RefCell;

use parquet::basic::Compression;
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use zstd::zstd_safe::{DCtx, get_frame_content_size};

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// If the chunk is in zstd, one whose pages the library gives as they are stored.
pub fn as_stored(chunk: &ColumnChunkMetaData) -> Option<ColumnChunkMetaData> {
    matches!(chunk.compression(), Compression::ZSTD(_)).then_some(())?;
    chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build().ok()
}

/// `None` if the page is damaged, or has over `most_bytes`.
pub fn decompressed(mut page: Page, most_bytes: usize) -> Option<Page> {
    let (bytes, levels) = match &mut page {
        Page::DataPageV2 { is_compressed: false, .. } => return Some(page),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let (plain, packed) = bytes.split_at_checked(levels)?;
    // A writer that streams leaves the size out.
    let size = get_frame_content_size(packed).ok()?.map_or(most_bytes.min(4 << 20), |size| size as usize);
    let mut values = Vec::with_capacity(Some(size).filter(|size| *size <= most_bytes)?);
    CONTEXT.with_borrow_mut(|context| context.decompress(&mut values, packed)).ok()?;
    values.shrink_to_fit();
    *bytes = if plain.is_empty() { values } else { [plain, &values].concat() }.into();
    Some(page)
}
