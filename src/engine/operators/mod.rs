//! The plan nodes that incx adds to DataFusion's, or puts in their place.
//!
//! `aggregate`, `window`, `join` and `sort` work on `buckets`, and so spill. `latest` keeps each key's first row.
//! `filter` bounds its batches in bytes. `barrier`, `stack_guard` and `tee` pass rows on unchanged. `once` and
//! `recursion` feed plans from a `stream_source`. The scan is in `crate::scan`.

mod aggregate;
mod barrier;
mod buckets;
mod filter;
mod join;
pub(super) mod latest;
pub(crate) mod once;
mod operator;
pub(crate) mod recursion;
mod sort;
pub(crate) mod sort_keys;
pub(super) mod stack_guard;
mod stream_source;
pub(crate) mod tee;
mod window;

pub(crate) use aggregate::Aggregate;
pub(crate) use barrier::Barrier;
pub(crate) use filter::Filter;
pub(crate) use join::Join;
pub(crate) use latest::Ranking;
pub(crate) use operator::{Node, Operator, Plan, column_of};
pub(crate) use sort::Sort;
pub(crate) use stream_source::StreamSource;
pub(crate) use window::{Window, portable};
