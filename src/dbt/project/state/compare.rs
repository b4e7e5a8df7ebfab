//! What makes a node `state:modified`, told from two manifest entries.

use itertools::Itertools;
use serde_json::Value as Json;

use crate::project::items;
use crate::template::has_jinja;

/// A node as it was and as it is.
pub(super) struct Pair<'a> {
    pub old: &'a Json,
    pub new: &'a Json,
    /// Whether the old entry's checksums are of the same kind as ours.
    pub is_by_incx: bool,
}

type Aspect = fn(&Pair) -> bool;

/// The selectors of one kind of change, and whether a node has it.
pub(super) const ASPECTS: [(&str, Aspect); 5] = [
    ("modified.body", body),
    ("modified.configs", configs),
    ("modified.persisted_descriptions", persisted_descriptions),
    ("modified.relation", relation),
    ("modified.contract", contract),
];

const NAME_CONFIGS: [&str; 3] = ["database", "schema", "alias"];
/// Configs that say how a node is found and not what it holds. The rest are compared as the node's own keys.
const IDLE_CONFIGS: [&str; 6] = ["tags", "group", "enabled", "freshness", "loaded_at_field", "loaded_at_query"];

pub(super) fn anything(pair: &Pair) -> bool {
    let keys: &[_] = match pair.new["resource_type"].as_str() {
        Some("model") => &["latest_version", "access"],
        Some("source") => &["quoting", "freshness", "loaded_at_field", "loaded_at_query", "external"],
        Some("exposure") => &["type", "owner", "maturity", "url", "description", "label"],
        _ => &[],
    };
    // dbt respells the date, so only its day is compared.
    let deprecation =
        |entry: &Json| entry["deprecation_date"].as_str().and_then(|date| date.get(..10)).map(str::to_owned);
    let parents = |entry: &Json| items(&entry["depends_on"]["nodes"]).map(Json::to_string).sorted().collect_vec();
    ASPECTS.iter().any(|(_, differs)| differs(pair))
        || keys.iter().chain(&["fqn"]).any(|key| !same(&pair.old[key], &pair.new[key]))
        || deprecation(pair.old) != deprecation(pair.new)
        || (pair.new["resource_type"] == "exposure" && parents(pair.old) != parents(pair.new))
}

fn body(Pair { old, new, is_by_incx }: &Pair) -> bool {
    let code = |entry: &Json| entry["raw_code"].as_str().unwrap_or_default().to_owned();
    match new["resource_type"].as_str() {
        Some("unit_test") if !is_by_incx => {
            ["model", "given", "expect", "overrides"].iter().any(|key| !same(&old[key], &new[key]))
        }
        Some("seed" | "unit_test") => old["checksum"] != new["checksum"],
        // A generic test's arguments are in its id.
        _ if new.get("test_metadata").is_some() => false,
        _ => !same_text(&code(old), &code(new)),
    }
}

fn configs(pair: &Pair) -> bool {
    let set_keys = [pair.old, pair.new].into_iter().filter_map(|entry| entry["unrendered_config"].as_object());
    let mut keys = set_keys.flat_map(|config| config.keys()).map(String::as_str);
    keys.any(|key| !NAME_CONFIGS.contains(&key) && !IDLE_CONFIGS.contains(&key) && config_differs(pair, key))
}

/// A config that is written the same is unchanged, though another target or environment gives its Jinja another value.
fn config_differs(Pair { old, new, .. }: &Pair, key: &str) -> bool {
    let written = &new["unrendered_config"][key];
    // Hooks and maps add up over several places, and only the last of those is recorded.
    let tells_all = match written {
        Json::Null => false,
        Json::Object(_) => has_jinja(&written.to_string()),
        _ => true,
    };
    if tells_all && !key.ends_with("hook") && *written == old["unrendered_config"][key] {
        return false;
    }
    // A source's location may stand in its `meta`.
    let [was, is] = [old, new].map(|entry| entry["config"].get(key).unwrap_or(&entry["config"]["meta"][key]));
    !(same(was, is) || (key == "severity" && was.to_string().eq_ignore_ascii_case(&is.to_string())))
}

fn persisted_descriptions(Pair { old, new, .. }: &Pair) -> bool {
    let persists = |what: &str| new["config"]["persist_docs"][what] == true;
    (persists("relation") && old["description"] != new["description"])
        || (persists("columns") && !same_columns(old, new, &["description"]))
}

/// Whether the configs that name the node differ. The name itself differs from target to target.
fn relation(pair: &Pair) -> bool {
    match pair.new["resource_type"].as_str() {
        Some("source") => pair.old["identifier"] != pair.new["identifier"] || pair.old["schema"] != pair.new["schema"],
        Some("model" | "seed" | "snapshot") => NAME_CONFIGS.iter().any(|key| config_differs(pair, key)),
        _ => false,
    }
}

fn contract(Pair { old, new, .. }: &Pair) -> bool {
    match [old, new].map(|entry| entry["contract"]["enforced"] == true) {
        [true, true] => {
            !same_columns(old, new, &["data_type", "constraints"]) || !same(&old["constraints"], &new["constraints"])
        }
        [was, is] => was != is,
    }
}

fn same_columns(old: &Json, new: &Json, keys: &[&str]) -> bool {
    let (old, new) = (&old["columns"], &new["columns"]);
    let mut names = [old, new].into_iter().filter_map(Json::as_object).flat_map(|columns| columns.keys());
    names.all(|name| {
        old[name].is_null() == new[name].is_null() && keys.iter().all(|key| same(&old[name][key], &new[name][key]))
    })
}

/// Equality, for which an absent value, null and an empty list or map are alike.
fn same(old: &Json, new: &Json) -> bool {
    match (old, new) {
        (Json::Array(old), Json::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| same(old, new))
        }
        (Json::Array(list), Json::Null) | (Json::Null, Json::Array(list)) => list.is_empty(),
        (Json::Object(_) | Json::Null, Json::Object(_) | Json::Null) => {
            let keys = [old, new].into_iter().filter_map(Json::as_object).flat_map(|map| map.keys());
            keys.unique().all(|key| same(&old[key], &new[key]))
        }
        _ => old == new,
    }
}

/// Whether two texts differ only in their line ends and the space around them.
pub(super) fn same_text(old: &str, new: &str) -> bool {
    old.trim().lines().eq(new.trim().lines())
}
