//! incx builds dbt projects on its own Parquet tables, with no warehouse.
//!
#![doc = include_str!("../docs/embedding.md")]
#![warn(missing_docs)]
// The lower layers have hooks that only `cluster` uses. The lints run with it too.
#![cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]

// The modules are layers, and each imports only from those listed before it.

mod error;

mod tuning;

mod time;

mod format;

mod store;

mod table;

mod template;

pub mod project;

pub mod packages;

#[cfg(feature = "cluster")]
mod wire;

mod scan;

mod write;

pub mod generate;

mod sql;

#[cfg(feature = "cluster")]
pub mod cluster;

mod maintain;

mod export;

mod materialize;

mod embed;

pub mod run;

pub use arrow;
pub use datafusion;

pub use embed::{RowChanges, RowStream, Table, TableVersion, Write};
pub use error::{Error, ErrorKind, Location, Position, Result};
pub use export::{ExportOptions, Exported, RowFormat, RowWriter};
pub use format::{Cte, Dialect, Moment, Operation, Query, RelationName, RowCounts};
pub use maintain::{Change, Checked, Compacted, Reproduced, Vacuumed};
pub use materialize::{Action, Built, Connection, Executed, LateRows, Script, StatementText};
pub use materialize::{Amount, Forecast, InputPlan, Obstacle};
pub use materialize::{
    DateDrift, DriftCounts, DriftedRow, DriftedValue, LeftOut, Repaired, Verification, VerifyOptions,
};
pub use materialize::{LoadOptions, LoadReport, OnChange};
pub use project::{NullKeys, OnSchemaChange};
pub use scan::{FileCounts, FileFormat, Progress};
pub use sql::{Engine, RelationKind, Scope};
pub use store::{Access, Requests};
pub use time::TimeZone;
pub use tuning::Tuning;
