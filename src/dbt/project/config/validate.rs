//! What a node is, by its merged config. Whatever would change its result and is not built is refused.

use std::path::PathBuf;

use itertools::Itertools;

use super::materialization;
use super::replaced_macros::{self, DATA_TEST, SEED, SNAPSHOT, UNIT_TEST};
use crate::project::{Materialization, Node, OnSchemaChange, Resource, SnapshotConfig, Target, TestConfig, UnitTest};
use crate::template::Globals;
use crate::{Dialect, Error, Result};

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

/// dbt-snowflake's configs that decide which rows a reader sees.
const SNOWFLAKE_CONFIGS: [&str; 2] = ["row_access_policy", "immutable_where"];

/// The kind of a node, which fails with `problem` if it has one.
pub(crate) fn kind(node: &Node, problem: Option<Error>, target: &Target, globals: &Globals) -> NodeKind {
    let sound = problem.map_or(Ok(()), Err);
    let plain = |materialization, macros| {
        sound.clone()?;
        replaced_macros::refuse_materialization(node, globals, materialization)?;
        replaced_macros::refuse(node, globals, macros)?;
        if node.resource.is_test() { refuse_header(node, globals) } else { check_stored(node, target.dialect) }
    };
    match node.resource {
        Resource::Model => NodeKind::Model(sound.and_then(|()| model(node, target, globals))),
        Resource::Seed => NodeKind::Seed(plain("seed", SEED).and_then(|()| seed(node, target, globals))),
        Resource::Test => NodeKind::Test(plain("test", DATA_TEST).and_then(|()| TestConfig::read(node))),
        Resource::Snapshot => {
            NodeKind::Snapshot(plain("snapshot", SNAPSHOT).and_then(|()| SnapshotConfig::read(node)).map(Box::new))
        }
        Resource::UnitTest => {
            NodeKind::UnitTest(plain("unit", UNIT_TEST).and_then(|()| UnitTest::read(node)).map(Box::new))
        }
        Resource::Source => NodeKind::Source,
        _ => NodeKind::Declared,
    }
}

/// The refusal of a config that incx cannot honour.
pub(super) fn refuse_config(node: &Node, key: &str, what: &str) -> Error {
    node.config_error(key, format!("incx does not support {what} yet"))
        .with_hint(format!("remove `{key}` if the result does not depend on it, or `--exclude {}`", node.name))
}

/// dbt runs a test's `sql_header` only under a flag.
fn refuse_header(test: &Node, globals: &Globals) -> Result<()> {
    match test.setting("sql_header").filter(|_| globals.flags["require_sql_header_in_test_configs"] == true) {
        Some(_) => Err(refuse_config(test, "sql_header", "a test's `sql_header`")),
        None => Ok(()),
    }
}

fn model(node: &Node, target: &Target, globals: &Globals) -> Result<Materialization> {
    if node.is_ephemeral() {
        return Ok(Materialization::Ephemeral);
    }
    let name = node.text("materialized")?.unwrap_or("view");
    replaced_macros::refuse_materialization(node, globals, name)?;
    check_stored(node, target.dialect)?;
    let has_contract = node.contract(target.dialect)?.is_some();
    let model = match name {
        "view" => Materialization::View,
        "table" => Materialization::Table(materialization::layout(node)?),
        "materialized_view" | "dynamic_table" => Materialization::Maintained(materialization::layout(node)?),
        "incremental" => Materialization::Incremental(materialization::incremental(node, target.dialect, globals)?),
        _ => {
            return Err(node
                .config_error("materialized", format!("incx does not support the materialization `{name}`"))
                .with_hint("use `view`, `table`, `incremental`, `materialized_view` or `ephemeral`"));
        }
    };
    if let (true, Materialization::Incremental(config)) = (has_contract, &model)
        && !matches!(config.on_schema_change, OnSchemaChange::AppendNewColumns | OnSchemaChange::Fail)
    {
        let message = "with an enforced contract, `on_schema_change` must be 'append_new_columns' or 'fail'";
        return Err(node.config_error("on_schema_change", message));
    }
    replaced_macros::refuse_for_model(node, globals, &model, target.dialect).map(|()| model)
}

/// Checks the configs that any table or view can have.
fn check_stored(node: &Node, dialect: Dialect) -> Result<()> {
    let is_set = |key: &&str| node.setting(key).is_some_and(|value| value != "");
    if let Some(key) = SNOWFLAKE_CONFIGS.into_iter().find(is_set).filter(|_| dialect == Dialect::Snowflake) {
        return Err(refuse_config(node, key, &format!("`{key}`")));
    }
    node.unique_indexes(dialect)?;
    node.choice("on_error", &[("skip_children", ()), ("continue", ())]).map(drop)
}

fn seed(node: &Node, target: &Target, globals: &Globals) -> Result<SeedConfig> {
    let widens = target.dialect == Dialect::DuckDb && globals.flags["duckdb_float_as_double"] == true;
    let meant = |sql: &str| if widens && sql.trim().eq_ignore_ascii_case("float") { "double" } else { sql }.to_owned();
    let delimiter = node.text("delimiter")?.unwrap_or(",").bytes().exactly_one();
    let delimiter = delimiter.map_err(|_| node.wrong_type("delimiter", "one ASCII character"))?;
    let column_types = node.typed("column_types", "a map of columns to SQL types", |types| {
        types.as_object()?.iter().map(|(column, sql)| Some((column.clone(), meant(sql.as_str()?)))).collect()
    })?;
    Ok(SeedConfig { file: target.root.join(&node.path), column_types: column_types.unwrap_or_default(), delimiter })
}
