//! Facts about a query's plan, on which saving work rests. When a fact is in doubt, it is not reported.

pub(crate) mod changes;
mod identity;
mod row_wise;
pub(crate) mod window;

pub(crate) use crate::engine::plans::{any_node, inline, scans, under_projections};
pub(crate) use identity::Identified;
pub(crate) use row_wise::RowWise;
pub(crate) use window::{Floor, instant, label};
