//! A share of a scan as another process is told of it: the file as it was pinned, with its deletion vector.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::dataset::{Constants, FileKind};
use super::parquet_file::Mapped;
use super::text::{Parser, Reading, TextFormat};
use super::{ScanExec, ScanFile, Share};
use crate::wire::Blob;
use crate::{Error, Result};
use incx_storage::format::{ColumnStats, DataFile, RelationName};
use incx_storage::store::{Address, Listed};
use incx_storage::table::Lake;

const SMALL_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct PackedShare {
    part: (u64, u64, bool),
    rows: u64,
    /// The columns that are known to hold no NaN. No other statistic is needed once files have been chosen.
    without_nans: Vec<usize>,
    constants: Vec<(String, Blob)>,
    file: File,
}

#[derive(Serialize, Deserialize)]
enum File {
    Stored { table: RelationName, file: DataFile },
    Source { address: Address, size: u64, identity: String, text: Option<Text> },
    External { address: Address, size: u64, left_out: Vec<u8>, mapping: Option<Arc<[Mapped]>> },
}

#[derive(Serialize, Deserialize)]
struct Text {
    parser: Arc<Parser>,
    columns: Arc<[(String, Reading)]>,
}

impl ScanExec {
    /// Whether other processes should read the scan's files. They cannot see a temporary table, and need not see a
    /// small file, such as one in the project's folder.
    pub fn is_for_others(&self, lake: &Lake) -> bool {
        let files = &self.dataset().files;
        let is_small = self.partitions().len() == 1 && files.iter().map(|file| file.size()).sum::<u64>() <= SMALL_BYTES;
        files.iter().all(|file| match &file.kind {
            FileKind::Stored { folder, left_out, .. } => left_out.is_none() && folder.is_in(lake),
            FileKind::Source { file: Listed { place, .. }, .. } | FileKind::External { place, .. } => {
                place.is_remote() || !is_small
            }
        })
    }
}

impl PackedShare {
    /// Packs a share of a scan that [is for others](ScanExec::is_for_others).
    pub fn new(Share { file, part, of, is_striped }: &Share) -> Result<Self> {
        let packed = match &file.kind {
            FileKind::Stored { folder, file, .. } => File::Stored {
                table: folder.name().clone(),
                file: DataFile { stats: Default::default(), ..DataFile::clone(file) },
            },
            FileKind::Source { file: Listed { place, size, identity }, text } => {
                let text = text.clone().map(|TextFormat { parser, columns, constants: _ }| Text { parser, columns });
                File::Source { address: place.address(), size: *size, identity: identity.clone(), text }
            }
            FileKind::External { place, size, left_out: positions, mapping } => {
                let mut left_out = Vec::new();
                positions.serialize_into(&mut left_out).map_err(|error| Error::internal(error.to_string()))?;
                File::External { address: place.address(), size: *size, left_out, mapping: mapping.clone() }
            }
        };
        let constants = file.constants.iter().map(|(name, value)| Ok((name.clone(), Blob::of_value(value)?)));
        Ok(Self {
            part: (*part, *of, *is_striped),
            rows: file.rows,
            without_nans: (0..file.stats.len()).filter(|&at| file.stats[at].nans == Some(0)).collect(),
            constants: constants.collect::<Result<_>>()?,
            file: packed,
        })
    }

    /// The share of a dataset that has this many columns.
    pub fn unpack(self, lake: &Lake, columns: usize) -> Result<Share> {
        let Self { part: (part, of, is_striped), rows, without_nans, constants, file } = self;
        let constants = constants.into_iter().map(|(name, value)| Ok((name, value.value()?)));
        let constants = constants.collect::<Result<Constants>>()?;
        let kind = match file {
            File::Stored { table, file } => {
                FileKind::Stored { folder: Arc::new(lake.folder(&table)?), file: Arc::new(file), left_out: None }
            }
            File::Source { address, size, identity, text } => {
                let constants = constants.clone();
                let text = text.map(|Text { parser, columns }| TextFormat { parser, columns, constants });
                let file = Listed { place: lake.root().reach(&address)?, size, identity };
                file.check_unchanged().map_err(|_| {
                    Error::storage(format!("`{}` is absent, or is not the file that the caller listed", file.place))
                        .with_hint("keep sources on S3, or in a folder that every executor shares at the same path")
                })?;
                FileKind::Source { file, text }
            }
            File::External { address, size, left_out, mapping } => {
                let left_out = RoaringBitmap::deserialize_from(&left_out[..]);
                let left_out = left_out.map_err(|error| Error::internal(error.to_string()))?;
                FileKind::external(lake.root().reach(&address)?, (size, rows), left_out, mapping)?
            }
        };
        let stats = |at| ColumnStats { nans: without_nans.contains(&at).then_some(0), ..ColumnStats::default() };
        let stats = (0..columns).map(stats).collect();
        Ok(Share { file: ScanFile::new(rows, stats, kind, constants), part, of, is_striped })
    }
}
