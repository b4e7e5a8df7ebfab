//! What is persisted, as pure types and codecs. `docs/format.md` describes the bytes.

mod name;
mod query;

pub use name::RelationName;
pub use query::{Cte, Dialect, Query};
