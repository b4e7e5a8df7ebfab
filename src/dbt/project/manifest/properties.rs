//! Parts of YAML entries, cut down to the keys that the manifest's schema allows.

use serde_json::{Value as Json, json};

use crate::project::Node;
use crate::project::node::items;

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
