//! What is persisted, as pure types and codecs. `docs/format.md` describes the bytes.

mod commit;
pub(crate) mod deletion_vector;
pub(crate) mod envelope;
mod file;
pub(crate) mod key_index;
pub(crate) mod leaves;
mod loaded;
mod moment;
mod name;
mod origin;
mod query;
mod schema;
mod setting;
mod state;
mod statistics;

pub(crate) use commit::{Commit, Copied, Definition, Oldest, Version, View};
pub use commit::{Operation, RowCounts};
pub(crate) use file::{DataFile, Deletes, IndexRun, IndexedFile, LoadedFile, PACKED_NANOS, checksum, offsets_column};
pub(crate) use loaded::Loaded;
pub use loaded::Window;
pub use moment::Moment;
pub use name::RelationName;
pub(crate) use origin::{Basis, Computed, Condition, Coverage, Input, Inputs, Origin};
pub use query::{Cte, Dialect, Query};
pub(crate) use schema::{Column, ColumnType, FieldId, TableSchema, find_name};
pub(crate) use schema::{Constraint, DECLARED_TYPE};
pub(crate) use setting::check_setting;
pub(crate) use state::TableState;
pub(crate) use statistics::{Bound, ColumnStats};
