//! The names that dbt gives to templates, and what they do.

mod adapter;
mod column;
mod functions;
mod names;
mod objects;
mod relation;
mod settings;
mod table;

pub(crate) use names::DBT_VERSION;
pub use names::INVOCATION;
pub(super) use objects::Cycler;
pub(crate) use objects::Record;
pub use relation::sql_identifier;
pub(crate) use relation::{Relation, quoted};
