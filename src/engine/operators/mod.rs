//! The plan nodes that incx adds to DataFusion's.

pub(crate) mod barrier;
pub(crate) mod latest;
pub(crate) mod once;
pub(crate) mod recursion;
pub(crate) mod sort;
pub(crate) mod stack_guard;
pub(crate) mod window;

pub(crate) use barrier::BarrierExec;
pub(crate) use latest::{LatestExec, Ranking};
