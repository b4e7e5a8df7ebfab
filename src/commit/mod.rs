//! Staging and committing.

pub(crate) mod batch;
pub(crate) mod remote;
pub(crate) mod schema_change;
pub(crate) mod write;
