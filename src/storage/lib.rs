//! incx's tables: the stored format, the files that hold it, and the log of commits. No query engine is needed here.
//!
//! This crate is a part of `incx`, which re-exports what is public. Each module imports only from those before it.

mod error;

mod tuning;

pub mod decimal;

pub mod time;

pub mod format;

pub mod store;

pub mod table;

pub use error::{Error, ErrorKind, Location, Position, Result};
pub use time::TimeZone;
pub use tuning::Tuning;
