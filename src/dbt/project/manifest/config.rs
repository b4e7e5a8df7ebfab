//! A node's config as the manifest has it: with dbt's defaults, and in the types that its schema allows.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use super::properties::{freshness, known_keys};
use crate::project::Node;
use crate::project::config::{as_list, decoded, hook_sql};

const NAMING: &str =
    r#""enabled": true, "alias": null, "schema": null, "database": null, "tags": [], "meta": {}, "group": null"#;
const STORING: &str = r#""materialized": "view", "incremental_strategy": null, "batch_size": null, "lookback": 1,
    "begin": null, "persist_docs": {}, "post-hook": [], "pre-hook": [], "quoting": {}, "column_types": {},
    "full_refresh": null, "unique_key": null, "on_schema_change": "ignore", "on_configuration_change": "apply",
    "grants": {}, "packages": [], "docs": {"show": true, "node_color": null},
    "contract": {"enforced": false, "alias_types": true}, "event_time": null, "concurrent_batches": null"#;
const SNAPSHOT: &str = r#""strategy": null, "target_schema": null, "target_database": null, "updated_at": null,
    "check_cols": null, "dbt_valid_to_current": null, "snapshot_meta_column_names": {"dbt_valid_to": null,
    "dbt_valid_from": null, "dbt_scd_id": null, "dbt_updated_at": null, "dbt_is_deleted": null}"#;
const TEST: &str = r#""schema": "dbt_test__audit", "materialized": "test", "severity": "ERROR", "store_failures": null,
    "store_failures_as": null, "where": null, "limit": null, "fail_calc": "count(*)", "warn_if": "!= 0", "error_if": "!= 0""#;
const SOURCE: &str = r#""event_time": null, "freshness": null, "loaded_at_field": null, "loaded_at_query": null"#;
const PLAIN: &str = r#""enabled": true, "tags": [], "meta": {}"#;

/// The configs that dbt reads as true or false even when Jinja gave them as text.
const FLAGS: [&str; 4] = ["enabled", "full_refresh", "store_failures", "quote_columns"];

static DEFAULTS: LazyLock<Json> = LazyLock::new(|| {
    let kinds: [(_, &[_]); 8] = [
        ("model", &[NAMING, STORING, r#""access": "protected""#]),
        ("seed", &[NAMING, STORING, r#""delimiter": ",", "quote_columns": null"#]),
        ("snapshot", &[NAMING, STORING, SNAPSHOT]),
        ("analysis", &[NAMING, STORING]),
        ("operation", &[NAMING, STORING]),
        ("test", &[NAMING, TEST]),
        ("source", &[PLAIN, SOURCE]),
        ("other", &[PLAIN]),
    ];
    let parse = |parts: &[&str]| serde_json::from_str::<Json>(&format!("{{{}}}", parts.join(","))).unwrap_or_default();
    kinds.into_iter().map(|(kind, parts)| (kind, parse(parts))).collect()
});

pub(super) fn defaults(resource_type: &str) -> &'static Json {
    DEFAULTS.get(resource_type).unwrap_or(&DEFAULTS["other"])
}

pub(super) fn of(node: &Node) -> Json {
    let mut config = defaults(node.resource_type()).clone();
    for (key, value) in node.config.iter().filter(|(_, value)| !value.is_null()) {
        let slot = &mut config[key];
        *slot = match (key.as_str(), value) {
            ("pre-hook" | "post-hook", hooks) => as_list(hooks).iter().filter_map(hook).collect(),
            ("tags", _) => json!(node.tags),
            ("docs" | "contract" | "snapshot_meta_column_names", _) if slot.is_object() => {
                known_keys(value, slot.take())
            }
            ("freshness", _) if node.resource_type() == "source" => freshness(value),
            ("limit", Json::String(text)) => json!(text.trim().parse::<i64>().ok()),
            (key, _) if FLAGS.contains(&key) => json!(node.flag(key).ok().flatten()),
            // The node fails with such a config, and must not also make the manifest unreadable.
            _ if slot.is_object() && !value.is_object() => continue,
            _ if slot.is_string() && !value.is_string() => value.to_string().into(),
            _ => value.clone(),
        };
    }
    config
}

fn hook(written: &Json) -> Option<Json> {
    let hook = decoded(written);
    Some(json!({ "sql": hook_sql(&hook)?, "transaction": hook["transaction"] != false, "index": null }))
}
