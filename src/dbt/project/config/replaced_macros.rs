//! The macros of dbt's materializations that incx does the work of itself. A node that would get another macro in
//! place of one of them is refused, since its rows could differ. Those that can be obeyed are in `run::task::own_macros`.

use crate::project::{Incremental, Materialization, Node, NodeId, OnSchemaChange, Project};
use crate::template::Globals;
use crate::{Dialect, Error, Result};

pub(super) const SEED: &str = "create_csv_table load_csv_rows reset_csv_table get_binding_char truncate_relation";
pub(super) const DATA_TEST: &str = "get_test_sql";
pub(super) const UNIT_TEST: &str = "get_unit_test_sql get_fixture_sql get_expected_sql format_row";
pub(crate) const SNAPSHOT: &str = "strategy_dispatch snapshot_timestamp_strategy snapshot_check_strategy \
    snapshot_check_all_get_existing_columns snapshot_hash_arguments snapshot_staging_table build_snapshot_staging_table \
    build_snapshot_table snapshot_merge_sql post_snapshot get_snapshot_table_column_names get_dbt_valid_to_current \
    unique_key_fields unique_key_join_on unique_key_is_null unique_key_is_not_null equals create_columns \
    get_columns_in_relation";

/// dbt-snowflake's parts of `create_table_as` and `create_view_as`.
const SNOWFLAKE_TABLE: &str = "create_table_info_schema_sql create_table_built_in_sql";
const SNOWFLAKE_BATCH: &str = "create_table_temporary_sql create_table_transient_sql create_view_as_with_temp_flag";
const SNOWFLAKE_VIEW: &str = "create_or_replace_view create_view_as_with_temp_flag";
const MAINTAINED: &str = "get_create_materialized_view_as_sql get_replace_materialized_view_sql \
    refresh_materialized_view materialized_view_get_build_sql get_create_dynamic_table_as_sql \
    get_replace_dynamic_table_sql create_dynamic_table_info_schema_sql replace_dynamic_table_info_schema_sql \
    refresh_dynamic_table dynamic_table_get_build_sql";
const INCREMENTAL: &str = "process_schema_changes incremental_validate_on_schema_change get_columns_in_relation";
const SCHEMA_CHANGE: &str = "check_for_schema_changes sync_column_schemas diff_columns diff_column_data_types \
    alter_relation_add_remove_columns alter_column_type";
const CONTRACT: &str =
    "get_select_subquery get_column_names get_table_columns_and_constraints table_columns_and_constraints";

/// Fails if the node would get another macro for one of `names`, which have spaces between them.
pub(super) fn refuse(node: &Node, globals: &Globals, names: &str) -> Result<()> {
    let replaced = names.split_whitespace().find_map(|name| globals.macros.replacement(node.package(), name));
    let Some((name, place)) = replaced else { return Ok(()) };
    let (kind, own) = (node.resource_type().replace('_', " "), &node.name);
    let message = format!("the macro `{name}` changes what dbt does for the {kind} `{own}`, and incx cannot run it");
    Err(Error::query(message)
        .at(place.location())
        .with_hint(format!("remove the macro if the rows do not depend on it, or `--exclude {own}`")))
}

/// Refuses a custom materialization, and the macros that every materialization runs its SQL with.
pub(super) fn refuse_materialization(node: &Node, globals: &Globals, name: &str) -> Result<()> {
    let lets_packages = globals.flags["require_explicit_package_overrides_for_builtin_materializations"] == false;
    if globals.macros.defines_materialization(name, lets_packages) {
        let message = format!("incx does not run custom materializations, and the project defines `{name}`");
        let hint = format!("remove that `materialization` block, or `--exclude {}`", node.name);
        return Err(node.config_error("materialized", message).with_hint(hint));
    }
    let has_hooks = node.resource.is_refable() && !node.model_hooks()?.is_empty();
    refuse(node, globals, if has_hooks { "statement run_hooks" } else { "statement" })
}

/// Refuses the macros of a model's materialization. Those of each strategy are in `materialization`.
pub(super) fn refuse_for_model(
    node: &Node,
    globals: &Globals,
    model: &Materialization,
    dialect: Dialect,
) -> Result<()> {
    let in_snowflake = |names| if dialect == Dialect::Snowflake { names } else { "" };
    let mut groups = match model {
        Materialization::Ephemeral => return Ok(()),
        Materialization::View => return refuse(node, globals, in_snowflake(SNOWFLAKE_VIEW)),
        Materialization::Maintained(_) => vec![MAINTAINED],
        Materialization::Table(_) => vec![in_snowflake(SNOWFLAKE_TABLE)],
        Materialization::Incremental(Incremental { on_schema_change, .. }) => {
            let changes = if *on_schema_change == OnSchemaChange::Ignore { "" } else { SCHEMA_CHANGE };
            vec![in_snowflake(SNOWFLAKE_TABLE), in_snowflake(SNOWFLAKE_BATCH), INCREMENTAL, changes]
        }
    };
    groups.extend(node.contract(dialect)?.map(|_| CONTRACT));
    groups.into_iter().try_for_each(|names| refuse(node, globals, names))
}

#[doc(hidden)]
impl Project {
    /// Whether a node gets a macro of the project or of a package in place of dbt's `name`.
    pub fn replaces(&self, id: NodeId, name: &str) -> bool {
        self.jinja.globals.macros.replacement(self.node(id).package(), name).is_some()
    }

    /// Fails if the root project has its own way to find how fresh a source is.
    pub fn refuse_own_freshness(&self, source: &Node) -> Result<()> {
        let is_own = source.package() == self.name();
        refuse(source, &self.jinja.globals, if is_own { "collect_freshness collect_freshness_custom_sql" } else { "" })
    }
}
