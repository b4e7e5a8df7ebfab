//! A dbt project as incx reads it: Jinja, the graph of nodes, and packages. No query engine is needed here.
//!
//! This crate is a part of `incx`, which re-exports what is public. Each module imports only from those before it.

pub mod template;

pub mod project;

pub mod packages;

use incx_storage::format::{Dialect, RelationName};
use incx_storage::{Error, ErrorKind, Location, Position, Result, TimeZone};
