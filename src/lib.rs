//! incx builds dbt projects on its own Parquet tables, with no warehouse.
//!
//! The modules are layers, and each imports only from those listed before it.

mod error;

pub mod format;

mod template;

pub mod project;

pub mod sql;

pub use error::{Error, ErrorKind, Location, Position, Result};
