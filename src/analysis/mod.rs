//! Facts about a query's plan, on which saving work rests. When a fact is in doubt, it is not reported.

pub(crate) mod changes;
pub(crate) mod identity;
pub(crate) mod plans;
mod row_wise;
pub(crate) mod window;

pub(crate) use identity::Identified;
pub(crate) use plans::{any_node, inline, scans, under_projections};
pub(crate) use row_wise::RowWise;
pub(crate) use window::{Floor, instant, label};
