//! What is persisted, as pure types and codecs. `docs/format.md` describes the bytes.

pub mod blocks;
mod commit;
pub mod deletion_vector;
pub mod envelope;
mod file;
mod joint;
pub mod key_index;
pub mod leaves;
mod name;
mod origin;
mod query;
mod schema;
mod setting;
mod state;
mod statistics;

pub use commit::{Commit, Copied, Definition, Moment, Oldest, Operation, RowCounts, Version, View};
pub use file::{DataFile, Deletes, IndexRun, IndexedFile, LoadedFile, PACKED_NANOS, checksum, offsets_column};
pub use joint::{Decision, Joint, Member};
pub use name::RelationName;
pub use origin::{
    Basis, CompleteWindows, Computed, Condition, Costs, Coverage, Input, Inputs, Origin, State, Tombstones, Window,
};
pub use query::{Cte, Dialect, Query};
pub use schema::{Column, ColumnType, Constraint, DECLARED_TYPE, FieldId, TableSchema, find_name};
pub use setting::check_setting;
pub use state::TableState;
pub use statistics::{Bound, ColumnStats};
