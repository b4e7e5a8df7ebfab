//! The plan nodes that incx adds to DataFusion's.

mod barrier;
pub(super) mod latest;
pub(crate) mod once;
pub(crate) mod recursion;
mod sort;
pub(super) mod stack_guard;
pub(super) mod window;

pub(crate) use barrier::BarrierExec;
pub(crate) use latest::{LatestExec, Ranking};
