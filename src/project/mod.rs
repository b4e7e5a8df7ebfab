//! A dbt project's files, as validated nodes.

mod materialization;

pub use materialization::*;
