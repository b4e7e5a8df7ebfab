//! Reading tables and sources. Both are a [`Dataset`]: a list of files with statistics, pinned when it is opened.
//!
//! Statistics only ever rule rows out. The query's own filter still decides on every row that is read.

mod adapt;
mod among;
mod batches;
mod dataset;
mod digest;
mod exec;
mod external;
mod formula;
mod join_filter;
mod key_set;
mod keys;
mod order;
mod parquet_file;
#[cfg(feature = "cluster")]
mod portable;
pub mod postgres;
mod progress;
mod prune;
mod shares;
mod source;
pub mod text;
mod zones;

pub use adapt::adapt;
pub use among::Among;
pub use batches::{BATCH_BYTES, BATCH_ROWS, Batches, batch_of, rows_per_batch};
pub use dataset::{Dataset, FileCounts, ScanFile};
pub use digest::Digest;
pub use exec::{ScanExec, properties};
pub use external::{Address, ExternalTable, TableAt, TableFormat};
pub use formula::{Formula, is_monotone};
pub use join_filter::JoinKeys;
pub use key_set::KeySet;
pub use keys::{KeyColumn, Keys};
pub use order::Order;
pub use parquet_file::ParquetFile;
#[cfg(feature = "cluster")]
pub use portable::PackedShare;
pub use progress::Progress;
pub use prune::{Pruner, Test};
pub use shares::{Share, Spread, in_step};
pub use source::{FileFormat, FileSet, Found, Source};
pub use zones::Zones;
