//! Facts about a query's plan, on which saving work rests. When a fact is in doubt, it is not reported.
//!
//! `identity` says whether a query is the one that ran before, and `row_wise` whether it can run on new files alone.
//! `window` finds the bound by which a batch selects its rows, and `assertion` what a data test claims. `changes` turns
//! the changes of a query's inputs into plans for the changes of its rows.
//!
//! This module uses the engine, and the engine does not use it.

mod assertion;
pub(crate) mod changes;
mod identity;
mod row_wise;
pub(crate) mod window;

pub(crate) use crate::engine::plans::{any_node, scans, under_projections};
pub(crate) use assertion::{Assertion, UniqueColumn};
pub(crate) use identity::Identified;
pub(crate) use row_wise::RowWise;
pub(crate) use window::{Floor, instant, label};
