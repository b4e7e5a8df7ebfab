//! The plan nodes that incx adds to DataFusion's, one file apiece.
//!
//! `latest` and `window` stand in for window operators that would hold all their input. `barrier` and `stack_guard`
//! pass rows on unchanged. `once`, `recursion` and `sort` feed plans from a `stream_source`. The scan is in `crate::scan`.

mod barrier;
pub(super) mod latest;
pub(crate) mod once;
mod operator;
pub(crate) mod recursion;
mod sort;
pub(super) mod stack_guard;
mod stream_source;
pub(super) mod window;

pub(crate) use barrier::Barrier;
pub(crate) use latest::Ranking;
pub(crate) use operator::{Node, Operator, Plan};
pub(crate) use stream_source::StreamSource;
