//! What a node is, once its config is validated.

use std::path::PathBuf;

use super::{Materialization, SnapshotConfig, TestConfig, UnitTest};
use crate::{Error, Result};

/// What a node is. An error is a bad config, or something that incx cannot do: the node fails with it when selected.
#[derive(Clone, Debug)]
pub enum NodeKind {
    /// A query to store.
    Model(Result<Materialization>),
    /// A CSV file to store.
    Seed(Result<SeedConfig>),
    /// A query whose rows are failures.
    Test(Result<TestConfig>),
    /// A query whose rows' history is kept.
    Snapshot(Result<Box<SnapshotConfig>>),
    /// A check of a model's query on given rows.
    UnitTest(Result<Box<UnitTest>>),
    /// Data that the project reads but does not build.
    Source,
    /// Something that is described and never run, such as an analysis or an exposure.
    Declared,
}

impl NodeKind {
    /// Why the node cannot run.
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Model(Err(error))
            | Self::Seed(Err(error))
            | Self::Test(Err(error))
            | Self::Snapshot(Err(error))
            | Self::UnitTest(Err(error)) => Some(error),
            _ => None,
        }
    }
}

/// How to read a seed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeedConfig {
    /// The CSV file, as an absolute path.
    pub file: PathBuf,
    /// Headers, with the SQL type that each is given.
    pub column_types: Vec<(String, String)>,
    /// What separates fields.
    pub delimiter: u8,
}
