//! Configs and parts of YAML entries, cut down to the keys that the manifest's schema allows.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use crate::project::config::{as_list, decoded, hook_sql};
use crate::project::{Node, items};

/// `defaults`, with the values that `written` has for its keys.
pub(super) fn known_keys(written: &Json, mut defaults: Json) -> Json {
    for (key, slot) in defaults.as_object_mut().into_iter().flatten() {
        if let Some(value) = written.get(key).filter(|value| !value.is_null()) {
            *slot = value.clone();
        }
    }
    defaults
}

/// The keys that every entry has.
pub(super) fn identity(resource_type: &str, package: &str, name: &str, file: &str) -> Json {
    json!({
        "name": name,
        "resource_type": resource_type,
        "package_name": package,
        "path": file,
        "original_file_path": file,
        "unique_id": format!("{resource_type}.{package}.{name}"),
    })
}

pub(super) fn owner(written: &Json) -> Json {
    known_keys(written, json!({ "email": null, "name": null }))
}

pub(super) fn freshness(written: &Json) -> Json {
    let limit = |key: &str| known_keys(&written[key], json!({ "count": null, "period": null }));
    json!({ "warn_after": limit("warn_after"), "error_after": limit("error_after"), "filter": written["filter"] })
}

pub(super) fn time_spine(written: &Json) -> Option<Json> {
    let custom = items(&written["custom_granularities"]);
    let custom: Json = custom.map(|grain| known_keys(grain, json!({ "name": "", "column_name": null }))).collect();
    let column = written["standard_granularity_column"].as_str()?;
    Some(json!({ "standard_granularity_column": column, "custom_granularities": custom }))
}

/// A column's constraints, or with `columns` a model's.
pub(super) fn constraints(written: &Json, is_of_model: bool) -> Json {
    let mut defaults = json!({
        "type": "custom", "name": null, "expression": null, "warn_unenforced": true, "warn_unsupported": true,
        "to": null, "to_columns": [],
    });
    if is_of_model {
        defaults["columns"] = json!([]);
    }
    items(written).map(|constraint| known_keys(constraint, defaults.clone())).collect()
}

pub(super) fn columns(node: &Node) -> Json {
    let columns = node.columns.iter().map(|column| {
        let written = items(&node.properties["columns"]).find(|written| written["name"] == column.name.as_str());
        let written = written.unwrap_or(&Json::Null);
        let mut config = known_keys(&written["config"], known_keys(written, json!({ "meta": {}, "tags": [] })));
        if config["tags"].is_string() {
            config["tags"] = json!([config["tags"]]);
        }
        let entry = json!({
            "name": column.name,
            "description": column.description,
            "meta": config["meta"],
            "data_type": written["data_type"].as_str(),
            "constraints": constraints(&written["constraints"], false),
            "quote": written["quote"].as_bool(),
            "granularity": written["granularity"].as_str(),
            "tags": config["tags"],
            "config": config,
        });
        (column.name.as_str(), entry)
    });
    columns.collect()
}

/// The keys that only a unit test has.
pub(super) fn unit_test(written: &Json) -> Json {
    let rows = |fixture: &Json| known_keys(fixture, json!({ "rows": null, "format": "dict", "fixture": null }));
    let given = items(&written["given"]).map(|given| {
        let mut entry = rows(given);
        entry["input"] = given["input"].as_str().unwrap_or_default().into();
        entry
    });
    let overrides = written.get("overrides").filter(|overrides| !overrides.is_null());
    let versions = written.get("versions").filter(|versions| !versions.is_null());
    json!({
        "model": written["model"].as_str().unwrap_or_default(),
        "given": given.collect::<Json>(),
        "expect": rows(&written["expect"]),
        "overrides": overrides.map(|overrides| known_keys(overrides, json!({ "macros": {}, "vars": {}, "env_vars": {} }))),
        "versions": versions.map(|versions| known_keys(versions, json!({ "include": null, "exclude": null }))),
    })
}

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

/// A node's config, with dbt's defaults, and in the types that the schema allows.
pub(super) fn config(node: &Node) -> Json {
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
