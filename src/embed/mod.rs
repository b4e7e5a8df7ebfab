//! The API for programs that use a lake with no project: Arrow in and out, open tables, and a DataFusion catalog.

mod catalog;
mod changes;
mod intake;
mod stream;
mod table;
mod version;
mod write;

pub use changes::RowChanges;
pub use stream::RowStream;
pub use table::Table;
pub use version::TableVersion;
pub use write::Write;
