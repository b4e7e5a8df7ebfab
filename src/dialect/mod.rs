//! Snowflake's and DuckDB's SQL, as DataFusion plans that mean what the dialect means.
//!
//! DataFusion's own SQL planner has one meaning, which is neither dialect's, and it drops clauses that it does not
//! know. So names and types are resolved here, and whatever has no binding is refused by name. The layers are:
//!
//! - `syntax`: text to a checked syntax tree, and the tables that it reads;
//! - `kernels`: computations on arrays that DataFusion lacks, or does differently;
//!   `kernels/nested` has those on JSON, lists, structs and maps;
//! - `meaning`: typed expressions, with each dialect's casts and operators;
//! - `functions`: each function once, and the names that each dialect has for it;
//!   `functions/nested` has those on JSON, variants, lists, structs and maps;
//! - `binder`: the syntax tree to a plan;
//! - `statement`: statements other than queries.
//!
//! A plan carries its meaning in its nodes, so one session runs both dialects, even in one query.

mod binder;
mod date_part;
mod declared;
mod exprs;
mod functions;
mod kernels;
mod limits;
mod meaning;
mod refusal;
pub(crate) mod sensitivity;
pub(crate) mod statement;
mod syntax;
#[cfg(test)]
mod tests;
mod types;

pub(crate) use binder::declared::{
    checked_into_declared, declared_columns, declared_name, in_stored_types, with_declared_fraction,
};
pub(crate) use binder::{Bound, PivotValues, plan};
pub(crate) use declared::defined_by;
pub(crate) use exprs::evaluate_constant;
pub(crate) use functions::{start_of_unit, utc_date};
pub(crate) use kernels::gathered::is_holistic;
pub(crate) use kernels::rounded_places;
pub(crate) use kernels::sliding::over_frames;
pub(crate) use syntax::{Macro, Macros, TableRef, parse, parse_name, parse_type, words};
