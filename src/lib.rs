//! incx builds dbt projects on its own Parquet tables, with no warehouse.
//!
#![doc = include_str!("../docs/embedding.md")]
#![warn(missing_docs)]
// The lower layers have hooks that only `cluster` uses. The lints run with it too.
#![cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]

// The lowest layers are the crates in `storage/` and `dbt/`. docs/architecture.md shows the rest.
mod analysis;
mod build;
mod changes;
mod commit;
mod dialect;
#[cfg(feature = "cluster")]
mod distributed;
mod embed;
mod engine;
mod export;
pub mod generate;
pub mod project;
pub mod run;
mod scan;
mod statement;
mod upkeep;
mod verify;
#[cfg(feature = "cluster")]
mod wire;
mod write;

#[cfg(feature = "cluster")]
pub mod cluster;

pub use arrow;
pub use datafusion;

pub use build::{Amount, Forecast, InputPlan, Obstacle};
pub use commit::{Action, Built, LateRows};
pub use embed::{RowChanges, RowStream, Table, TableVersion, Write};
pub use engine::{Engine, RelationKind, Scope};
pub use export::{ExportOptions, Exported, RowFormat, RowWriter};
pub use incx_dbt::packages;
pub use incx_dbt::project::{Attachment, AttachmentKind, NullKeys, OnSchemaChange};
pub use incx_storage::format::{Cte, Dialect, Moment, Operation, Query, RelationName, RowCounts};
pub use incx_storage::store::{Access, Requests};
pub use incx_storage::{Error, ErrorKind, Location, Position, Result, TimeZone, Tuning};
pub use scan::{FileCounts, FileFormat, Progress};
pub use statement::{Connection, Executed, LoadOptions, LoadReport, OnChange, Script, StatementText};
pub use upkeep::{Change, Checked, Compacted, Reproduced, Vacuumed};
pub use verify::{DateDrift, DriftCounts, DriftedRow, DriftedValue, LeftOut, Repaired, Verification, VerifyOptions};
