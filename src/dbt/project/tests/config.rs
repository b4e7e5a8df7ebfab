use serde_json::json;

use super::*;
use crate::project::{Grain, Incremental, Materialization, PartitionField, Strategy};

fn incremental(config: &str, profile: Files) -> Result<Incremental> {
    let text = format!("{{{{ config(materialized='incremental',\n{config}) }}}} select 1");
    match node(&load(&[&[("models/m.sql", text.as_str())], profile].concat()), "m").kind.clone() {
        NodeKind::Model(Ok(Materialization::Incremental(config))) => Ok(config),
        NodeKind::Model(Err(error)) => Err(error),
        other => panic!("{other:?}"),
    }
}

#[test]
fn later_configs_replace_add_to_or_merge_with_earlier_ones() {
    let settings = "
models:
  +tags: all
  +meta: {a: 1, b: 1}
  p:
    materialized: table
    +schema: top
    marts: {+schema: marts, +tags: [mart], +alias: from_project, +unknown: 1}";
    let project = load(&[
        ("dbt_project.yml", settings),
        ("models/marts/m.sql", "{{ config(tags=['own', 'all'], meta={'c': 3}, database='other') }} select 1"),
        ("models/s.yml", "models: [{name: m, config: {alias: from_yaml, meta: {b: 2}, database: no_use}}]"),
        ("models/plain.sql", "{{ config({'schema': none}) }} select 1"),
    ]);
    let m = node(&project, "m");
    assert_eq!(m.relation.to_string(), "other.main_marts.from_yaml");
    assert_eq!(m.tags, ["all", "mart", "own"]);
    assert_eq!(m.config["meta"], json!({"a": 1, "b": 2, "c": 3}));
    assert!(matches!(m.kind, NodeKind::Model(Ok(Materialization::Table(_)))));
    assert_eq!(node(&project, "plain").relation.to_string(), "lake.main.plain");
    assert!(project.warnings().is_empty());
}

#[test]
fn configs_and_properties_that_apply_to_nothing_are_warned_of() {
    let project = load(&[
        ("dbt_project.yml", "models: {p: {mart: {+materialized: table}}}"),
        ("models/marts/orders.sql", "select 1"),
        ("models/s.yml", "models:\n  - name: order"),
    ]);
    assert_says(&project.warnings()[0], &["models/s.yml:2:5", "did you mean `orders`"]);
    assert_says(&project.warnings()[1], &["dbt_project.yml:3", "did you mean `marts`"]);
}

#[test]
fn the_default_strategy_is_the_dialects() {
    assert!(matches!(incremental("unique_key='id'", &[]).unwrap().strategy, Strategy::Merge(..)));
    assert!(matches!(incremental("unique_key='id'", &[DUCKDB]).unwrap().strategy, Strategy::DeleteInsert(_)));
    for keyless in ["", "unique_key=''", "unique_key=[]", "unique_key='id', incremental_strategy='append'"] {
        assert_eq!(incremental(keyless, &[]).unwrap().strategy, Strategy::Append, "{keyless}");
    }
}

#[test]
fn predicates_see_the_models_final_name() {
    let config = "unique_key='id', alias='x', incremental_predicates=['no'], predicates='d in (from ' ~ this ~ ')'";
    let Strategy::Merge(matching, _) = incremental(config, &[]).unwrap().strategy else { panic!() };
    assert_eq!(matching.predicates, ["d in (from lake.main.x)"]);
}

#[test]
fn partition_by_takes_a_dict_a_text_or_a_list() {
    let range = Grain::Range { start: 0, end: 9, interval: 3 };
    for (written, expected) in [
        ("{'field': 'a'}", vec![("a", Grain::Day)]),
        ("{'field': 'a', 'data_type': 'TIMESTAMP', 'granularity': 'month'}", vec![("a", Grain::Month)]),
        ("{'field': 'a', 'data_type': 'int64', 'range': {'start': 0, 'end': 9, 'interval': 3}}", vec![("a", range)]),
        ("'a, f(b, c)'", vec![("a", Grain::Value), ("f(b, c)", Grain::Value)]),
        ("['a', 'b']", vec![("a", Grain::Value), ("b", Grain::Value)]),
    ] {
        let config =
            incremental(&format!("incremental_strategy='insert_overwrite', partition_by={written}"), &[]).unwrap();
        let Strategy::Overwrite(partitioning) = config.strategy else { panic!() };
        let fields: Vec<_> =
            expected.iter().map(|&(field, grain)| PartitionField { field: field.into(), grain }).collect();
        assert_eq!(partitioning.fields, fields);
        assert_eq!(config.layout.cluster_by, expected.iter().map(|(field, _)| *field).collect::<Vec<_>>());
    }
}

#[test]
fn a_bad_or_unbuilt_config_fails_its_node_at_its_line() {
    for (config, word) in [
        ("incremental_strategy='upsert'", "`delete+insert`"),
        ("incremental_strategy='microbatch'", "`event_time`"),
        ("on_schema_change='sync'", "`sync_all_columns`"),
        ("null_keys='drop'", "`match`"),
        ("unique_key=3", "not 3"),
        ("full_refresh='never'", "true or false"),
        ("merge_exclude_columns=['a'], merge_update_columns=['b']", "both"),
        ("partition_by={'field': 'a', 'granularity': 'week'}", "`week`"),
        ("partition_by={'data_type': 'date'}", "`field`"),
        ("merge_update_condition='a > 1', merge_clauses={'when_matched': [{'action': 'delete'}]}", "both"),
        ("merge_clauses={'when_matched': [{'action': 'insert'}]}", "`action`"),
        ("incremental_strategy='apply_changes', unique_key='id'", "`sequence_by`"),
        ("post_hook=[3]", "not a hook"),
        ("contract={'enforced': true}", "contract"),
    ] {
        assert_says(&incremental(config, &[]).unwrap_err(), &[word, "models/m.sql:2:1"]);
    }
    assert!(incremental("post_hook=[], pre_hook=' ', contract={'enforced': false}, file_format='x'", &[]).is_ok());
}

#[test]
fn what_is_not_built_is_refused_by_name_and_keeps_its_place_in_the_graph() {
    let properties = "
unit_tests: [{name: u, model: a}]
snapshots: [{name: s2, relation: ref('a')}]";
    let project = load(&[
        ("models/a.sql", "select 1"),
        ("models/s.yml", properties),
        ("models/py.py", "def model(dbt, session):\n    return dbt.ref(\"a\")"),
        ("models/external.sql", "{{ config(materialized='external') }} from {{ ref('a') }}"),
        ("models/own.sql", "{{ config(materialized='table') }} from {{ ref('a') }}"),
        ("macros/table.sql", "{% materialization table, default %}{% endmaterialization %}"),
        ("snapshots/s.sql", "{% snapshot s1 %} from {{ ref('a') }} {% endsnapshot %}"),
    ]);
    for (name, word) in [
        ("py", "Python"),
        ("external", "`external`"),
        ("own", "custom materializations"),
        ("s1", "`strategy`"),
        ("s2", "`strategy`"),
        ("u", "`given`"),
    ] {
        assert_says(&node_error(&project, name), &[word]);
        assert_eq!(node(&project, name).parents, [node(&project, "a").id], "{name}");
    }
    assert_eq!(sql(&project, "a"), "select 1");
}

#[test]
fn a_seed_has_its_types_and_delimiter() {
    let project = load(&[
        ("dbt_project.yml", "seed-paths: [./data]\nseeds: {p: {+delimiter: ';', s: {+column_types: {a: int}}}}"),
        ("data/s.csv", ""),
        ("data/s.yml", "seeds: [{name: s, config: {column_types: {b: text}}}]"),
    ]);
    let NodeKind::Seed(Ok(seed)) = &node(&project, "s").kind else { panic!() };
    assert_eq!((seed.delimiter, &seed.file), (b';', &project.target().root.join("data/s.csv")));
    assert_eq!(seed.column_types, [("a".into(), "int".into()), ("b".into(), "text".into())]);
}

#[test]
fn the_fingerprint_follows_only_the_macros_and_vars_that_are_used() {
    let fingerprint = |used, unused, vars| {
        let macros = format!("{{% macro a() %}}{used}{{% endmacro %}}{{% macro b() %}}{unused}{{% endmacro %}}");
        let model = ("models/m.sql", "{{ a() }} {{ var('x') }}");
        node(&load(&[model, ("macros/m.sql", &macros), ("dbt_project.yml", vars)]), "m").fingerprint.clone()
    };
    let first = fingerprint(1, 1, "vars: {x: 1, y: 1}");
    assert_eq!(first, fingerprint(1, 2, "vars: {x: 1, y: 2}"));
    assert_ne!(first, fingerprint(2, 1, "vars: {x: 1, y: 1}"));
    assert_ne!(first, fingerprint(1, 1, "vars: {x: 2, y: 1}"));
}

#[test]
fn the_fingerprint_follows_text_and_config() {
    let fingerprint =
        |text, settings| node(&load(&[("models/m.sql", text), ("dbt_project.yml", settings)]), "m").fingerprint.clone();
    assert_eq!(fingerprint("select 1", ""), fingerprint("select 1", "version: '2'"));
    assert_ne!(fingerprint("select 1", ""), fingerprint("select 2", ""));
    assert_ne!(fingerprint("select 1", ""), fingerprint("select 1", "models: {+unique_key: id}"));
}

#[test]
fn yaml_scalars_mean_what_they_do_to_dbt() {
    let vars =
        "base: &base {k: 1}\nvars: {v: [Y, n, yes, 'yes', Off, 1e3, 1.5, 007, ~, 2025-01-02], w: {<<: *base, 2: b}}";
    let project =
        load(&[("dbt_project.yml", vars), ("models/m.sql", "{{ var('v') }} {{ var('w').k }}{{ var('w')[2] }}")]);
    assert_eq!(sql(&project, "m"), "['Y', 'n', True, 'yes', False, '1e3', 1.5, '007', None, '2025-01-02'] 1b");
}

#[test]
fn bad_yaml_is_placed() {
    for (text, words) in [
        ("models:\n  - name: m\n   x: [", &["invalid YAML", "models/s.yml:3"][..]),
        ("models:\n  name: m", &["must be a list", "models/s.yml:2"]),
        ("models:\n  - description: é", &["needs a `name:`", "models/s.yml:2:5"]),
        ("models:\n  - name: m\n    description: \"{{ doc('x') }}\"", &["docs block `x`", "models/s.yml:3"]),
        ("models: [{name: m}, {name: m}]", &["also described"]),
    ] {
        assert_says(&load_error(&[("models/m.sql", ""), ("models/s.yml", text)]), words);
    }
    assert_says(&load_error(&[("models/s.yml", &"[".repeat(100_000))]), &["invalid YAML"]);
    assert!(load(&[("models/s.yml", "# nothing\n"), ("models/t.yml", "")]).nodes().is_empty());
}

#[test]
fn descriptions_take_docs_blocks() {
    let project = load(&[
        ("models/m.sql", ""),
        ("models/d.md", "A {brace}. {% docs d %}\nIt's {% raw %}{{ x }} {% enddocs %}{% endraw %}\n{% enddocs %}"),
        (
            "models/s.yml",
            "models: [{name: m, description: Plain, columns: [{name: c, description: '{{ doc(\"d\") }}'}]}]",
        ),
    ]);
    let m = node(&project, "m");
    assert_eq!((&*m.description, &*m.columns[0].description), ("Plain", "It's {{ x }} {% enddocs %}"));
}
