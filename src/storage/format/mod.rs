//! What is persisted, as pure types and codecs. `docs/format.md` describes the bytes.

mod commit;
pub mod deletion_vector;
pub mod envelope;
mod file;
pub mod key_index;
pub mod leaves;
mod microbatch;
mod moment;
mod name;
mod origin;
mod query;
mod schema;
mod setting;
mod state;
mod statistics;

pub use commit::{Commit, Copied, Definition, Oldest, Operation, RowCounts, Version, View};
pub use file::{DataFile, Deletes, IndexRun, IndexedFile, LoadedFile, PACKED_NANOS, checksum, offsets_column};
pub use microbatch::{CompleteWindows, Window};
pub use moment::Moment;
pub use name::RelationName;
pub use origin::{Basis, Computed, Condition, Coverage, Input, Inputs, Origin};
pub use query::{Cte, Dialect, Query};
pub use schema::{Column, ColumnType, Constraint, DECLARED_TYPE, FieldId, TableSchema, find_name};
pub use setting::check_setting;
pub use state::TableState;
pub use statistics::{Bound, ColumnStats};
