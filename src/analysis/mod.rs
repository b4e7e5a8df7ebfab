//! Facts about a query's plan, on which saving work rests. When a fact is in doubt, it is not reported.
//!
//! `identity` says whether a query is the one that ran before, and `row_wise` whether it can run on new files alone.
//! `window` finds the bound by which a batch selects its rows, and `assertion` what a data test claims.
//!
//! This module uses the engine, and the engine does not use it.

mod assertion;
mod identity;
mod row_wise;
pub(crate) mod window;

pub(crate) use crate::engine::plans::{any_node, scans, under_projections};
pub(crate) use assertion::{Assertion, UniqueColumn, counted_rows, without_rows_of};
pub(crate) use identity::{Identified, reads_clock};
pub(crate) use row_wise::RowWise;
pub(crate) use window::{Floor, instant, label};
