use super::*;

#[test]
fn parents_come_first() {
    let project = load(&[
        ("models/a.sql", "{{ ref('p', 'b') }} {{ ref('s') }} {{ ref('b') }}"),
        ("models/b.sql", "-- depends_on: {{ ref('s') }}"),
        ("models/.hidden.sql", "{{"),
        ("models/old/ignored.sql", "{{"),
        (".dbtignore", "# drafts\nold/"),
        ("seeds/s.csv", ""),
    ]);
    let ids: Vec<_> = project.nodes().iter().map(|node| node.unique_id.as_str()).collect();
    assert_eq!(ids, ["seed.p.s", "model.p.b", "model.p.a"]);
    let [s, b, a] = ["s", "b", "a"].map(|name| node(&project, name));
    assert_eq!((&a.parents, &s.children), (&vec![s.id, b.id], &vec![b.id, a.id]));
}

#[test]
fn a_doubtful_graph_does_not_load() {
    let cases: [(Files, &[&str]); 8] = [
        (
            &[("models/orders.sql", ""), ("models/m.sql", "select 1\nfrom {{ ref('ordrs') }}")],
            &["model `m` refers to unknown model `ordrs`", "models/m.sql:2:9", "did you mean `orders`?"],
        ),
        (
            &[
                ("models/s.yml", "sources: [{name: raw, tables: [{name: t}]}]"),
                ("models/m.sql", "{{ source('rw', 't') }}"),
            ],
            &["unknown source `rw.t`", "`raw.t`"],
        ),
        (
            &[("models/a.sql", "{{ config(enabled=false) }}"), ("models/m.sql", "{{ ref('a') }}")],
            &["disabled model `a`"],
        ),
        (
            &[
                ("models/a.sql", "{{ ref('b') }}"),
                ("models/b.sql", "{{ ref('c') }}"),
                ("models/c.sql", "{{ ref('b') }}"),
            ],
            &["cycle: b -> c -> b", "models/b.sql:1:4"],
        ),
        (&[("models/a.sql", "{{ ref('a') }}")], &["cycle: a -> a", "{{ this }}"]),
        (&[("models/a.sql", ""), ("seeds/a.csv", "")], &["same name", "models/a.sql", "seeds/a.csv"]),
        (
            &[("models/a.sql", ""), ("models/b.sql", "{{ config(alias='A') }}")],
            &["both be built as", "models/b.sql:1:11"],
        ),
        (
            &[("macros/a.sql", "{% macro f() %}{% endmacro %}\n{% macro f() %}{% endmacro %}")],
            &["`f`", "macros/a.sql:2"],
        ),
    ];
    for (files, words) in cases {
        assert_says(&load_error(files), words);
    }
}

#[test]
fn a_disabled_model_may_share_a_name_and_refer_to_nothing() {
    let project = load(&[
        ("dbt_project.yml", "models: {p: {old: {+enabled: \"{{ target.name == 'prod' }}\"}}}"),
        ("models/new/m.sql", "new"),
        ("models/old/m.sql", "{{ ref('gone') }}"),
    ]);
    assert_eq!((project.nodes().len(), sql(&project, "m").as_str()), (1, "new"));
}

#[test]
fn a_ref_under_is_incremental_is_a_parent() {
    let text = "{{ config(materialized='incremental') }}{% if is_incremental() %}{{ ref('a') }} {{ this }}{% endif %}";
    let project = load(&[("models/a.sql", "-- is_incremental()"), ("models/m.sql", text), DUCKDB]);
    let (a, m) = (node(&project, "a"), node(&project, "m"));
    assert_eq!((a.calls_is_incremental, m.calls_is_incremental, &m.parents), (false, true, &vec![a.id]));
    assert_eq!(
        project
            .render(m.id, &crate::project::Rendering { is_incremental: true, ..Default::default() })
            .unwrap()
            .query
            .sql,
        r#""db"."main"."a" "db"."main"."m""#
    );
    assert_eq!(sql(&project, "m"), "");
}

#[test]
fn ephemeral_models_become_ctes_in_order() {
    let project = load(&[
        ("dbt_project.yml", "models: {p: {e: {+materialized: ephemeral}}}"),
        ("models/e/z.sql", "select 1"),
        ("models/e/y.sql", "from {{ ref('z') }}"),
        ("models/plain.sql", "from {{ ref('y') }}, {{ ref('z') }}"),
        ("models/own.sql", "/* with */ -- x\nWITH recursive r as (from {{ ref('z') }}) from r"),
    ]);
    assert_eq!(
        sql(&project, "plain"),
        "with __dbt__cte__z as ( select 1 ), __dbt__cte__y as ( from __dbt__cte__z ) from __dbt__cte__y, __dbt__cte__z"
    );
    assert_eq!(
        sql(&project, "own"),
        "/* with */ -- x WITH recursive __dbt__cte__z as ( select 1 ), r as (from __dbt__cte__z) from r"
    );
}

#[test]
fn the_project_can_name_its_own_relations() {
    let macros = "{% macro generate_schema_name(custom, node) %} {{ custom or node.fqn[1] }} {% endmacro %}
        {% macro generate_alias_name(custom=none, node=none) %}t_{{ node.name }}{% endmacro %}";
    let project = load(&[
        ("macros/n.sql", macros),
        ("models/x/a.sql", ""),
        ("models/b.sql", "{{ config(schema='s') }}{{ ref('a') }}"),
    ]);
    assert_eq!(
        (node(&project, "b").relation.to_string(), sql(&project, "b")),
        ("lake.s.t_b".into(), "lake.x.t_a".into())
    );
}

#[test]
fn a_long_chain_loads_in_order() {
    let texts: Vec<_> =
        (0..300).map(|n| (format!("models/m{n}.sql"), format!("{{{{ ref('m{}') }}}}", n + 1))).collect();
    let files: Vec<_> = texts.iter().map(|(name, text)| (&**name, &**text)).chain([("models/m300.sql", "")]).collect();
    let project = load(&files);
    assert!(project.nodes().iter().rev().enumerate().all(|(n, node)| node.name == format!("m{n}")));
}
