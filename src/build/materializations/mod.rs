//! The materializations.

pub(crate) mod dbt_snapshot;
pub(crate) mod increment;
pub(crate) mod maintained;
pub(crate) mod microbatch;
pub(crate) mod replace;
pub(crate) mod strategy;
pub(crate) mod upsert;
