//! A dbt project's files, as validated nodes.
//!
//! Loading fails for what leaves the graph in doubt, such as bad YAML, an unknown `ref` or a cycle. A fault that
//! concerns one node, or a feature that incx lacks, is kept in that node and fails it only when it is selected.

pub use incx_dbt::project::{
    BatchSize, Change, Cleaned, Column, Feed, Grain, HardDeletes, HookTime, Incremental, Indirect, Layout, Manifest,
    Matching, Materialization, MergeAction, MergeClause, MetaColumns, Microbatch, Node, NodeId, NodeKind, NullKeys,
    OnSchemaChange, PartitionField, Partitioning, Project, ProjectHook, ProjectOptions, Rendered, Secrets, SeedConfig,
    Selection, Selectors, SnapshotConfig, State, Strategy, Target, TestConfig, UnitTest, UpdateColumns, Verdict, When,
    Workspace, invocation_id,
};

pub use crate::run::starter::create;
