use super::*;
use crate::Position;

const MACROS: &str = "{# {% macro commented() %} #}
{% macro _twice(x, by=2) -%} {{ x * by }} {%- endmacro %}
{% macro names(n) %}{{ return(range(n) | map('string') | list) }} never {% endmacro %}
{% macro total(n) %}{{ return(n + total(n - 1) if n else 0) }}{% endmacro %}
{% macro around() %}({{ caller() }} {{ this.name }}){% endmacro %}
{% macro endless() %}{{ endless() }}{% endmacro %}
{% macro unused() %}{% macro inner() %}{% endmacro %}{% endmacro %}
{% macro broken() %}{% if %}'%}'{% endmacro %}";

fn with_model(text: &str) -> Result<Project> {
    let vars =
        "vars: {a: 1, b: 1, c: 1, p: {b: 2, c: 2}, other: {a: 9}, to: \"{{ ref('o') }}\", me: \"{{ var('me') }}\"}";
    load_with(
        &[("dbt_project.yml", vars), ("macros/m.sql", MACROS), ("models/o.sql", ""), ("models/m.sql", text)],
        ProjectOptions { vars: Some("c: 3".into()), ..ProjectOptions::default() },
    )
}

#[test]
fn dbts_names_and_the_projects_macros_render() {
    for (text, expected) in [
        ("{{ var('a') }} {{ var('b') }} {{ var('c') }} {{ var('d', 4) }} {{ var('d', none) }}", "1 2 3 4 None"),
        ("{{ tojson({'b': '<é', 'a': [1, none]}, sort_keys=true) }}", r#"{"a": [1, null], "b": "<\u00e9"}"#),
        ("{{ 'a' is sequence }} {{ none is iterable }} {{ zip([1], [2]) | list }}", "True False [(1, 2)]"),
        ("{{ var('to') }}", "lake.main.o"),
        ("{{ env_var('PLACE') }} {{ env_var('UNSET', 'x') }} {{ env_var('UNSET', '2') | as_number + 1 }}", "it's x 3"),
        ("{{ target.name }} {{ target.type }} {{ target.schema }} {{ execute }}", "default snowflake main True"),
        (
            "{{ this.schema }} {{ this.include(database=false) }} {{ model.name }} {{ this ~ '!' }}",
            "main main.m m lake.main.m!",
        ),
        (
            "{{ config(alias='a b') }}{{ this }} {{ config.get('alias') }} {{ config.get('x', 1) }}",
            "lake.main.\"a b\" a b 1",
        ),
        ("{{ _twice(2) }} {{ p._twice(2, by=3) }} {{ names(3) | join('+') }} {{ total(4) }}", "4 6 0+1+2 10"),
        ("{% set x = 1 %}{% call around() %}{{ x }}{% endcall %}", "(1 m)"),
        (
            "{{ 'A,b'.lower().split(',') }} {% for k, v in {'k': 1}.items() %}{{ k }}{{ v }}{% endfor %}",
            "['a', 'b'] k1",
        ),
        (
            "{{ range(5, 0, -2) | list }} {{ fromjson(tojson({'a': [1]})).a }} {{ should_full_refresh() }}",
            "[5, 3, 1] [1] False",
        ),
        ("\u{feff}{{ nothing }}{{ nothing is defined }}", "False"),
    ] {
        assert_eq!(sql(&with_model(text).unwrap(), "m"), expected);
    }
}

#[test]
fn jinja_that_cannot_run_fails_its_node_at_its_place() {
    for (text, words) in [
        ("\n{{ var('missing') }}", &["var `missing`", "models/m.sql:2:4"][..]),
        ("\n{{ var('missing') + 1 }}", &["var `missing`", "models/m.sql:2"]),
        ("{{ var('me') }}", &["refers to itself", "models/m.sql:1:4"]),
        ("{{ totl(1) }}", &["`totl` is not defined", "did you mean `total`"]),
        ("{% if execute %}{{ run_query('x') }}{% endif %}", &["queries the lake", "models/m.sql:1:20"]),
        ("{{ adapter.dispatch('x')() }}", &["`default__x`"]),
        ("\n{{ pkg.f(\n[ref('o')],\nx=1) }}", &["`pkg` is not defined", "models/m.sql:2:"]),
        ("{{ target.user }}", &["`target.user`"]),
        ("{% if execute %}{{ ref('o') }}{% endif %}", &["depends_on: {{ ref('o') }}"]),
        ("{% if execute %}{{ exceptions.raise_compiler_error('no') }}{% endif %}", &["no\n"]),
        ("{{ broken() }}", &["syntax error", "macros/m.sql:8"]),
        ("{{ endless() }}", &["recursion", "macros/m.sql:6"]),
        ("{{ range(10 ** 12) }}", &["more than 1000000"]),
    ] {
        assert_says(&node_error(&with_model(text).unwrap(), "m"), words);
    }
}

#[test]
fn what_stops_dbt_from_parsing_stops_the_load() {
    for (text, words) in [
        ("select\n{% if x %}{{ 1 + }}", &["syntax error", "models/m.sql:2:18"][..]),
        ("{{ env_var('UNSET') }}", &["`UNSET` is not set", "models/m.sql:1:4"]),
        ("{{ env_var('DBT_ENV_SECRET_KEY') }}", &["is a secret"]),
        ("{{ config(enabled='maybe') }}", &["`enabled`"]),
    ] {
        assert_says(&load_error(&[("models/m.sql", text)]), words);
    }
}

#[test]
fn only_messages_for_the_user_are_logged() {
    let project = with_model("{{ log('quiet') }}{{ log('a', info=true) }}{% do exceptions.warn('b') %}").unwrap();
    assert_eq!(project.render(node(&project, "m").id, &Default::default()).unwrap().logs, ["a", "b"]);
}

#[test]
fn engine_errors_are_placed_in_the_models_own_file() {
    let text = "{{ config(
    materialized='incremental',
    unique_key='id',
) }}
select {% for c in ['a', 'b'] -%}
    {{ c }}_é, looped,
{%- endfor %}
{% if false %}
    skipped
{% endif %} 'é', after
from {{ ref('e') }}";
    let project =
        load(&[("models/m.sql", text), ("models/e.sql", "{{ config(\nmaterialized='ephemeral') -}}\n\n  inner")]);
    let rendered = project.render(node(&project, "m").id, &Default::default()).unwrap();
    let at = |sql: &str, word| {
        let before = &sql[..sql.rfind(word).unwrap()];
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        Error::query("bad").at_sql(Some(Position { line: before.matches('\n').count() + 1, column }))
    };
    for (word, place) in [("select", "5:1"), ("looped", "6:16"), ("after", "10:18"), ("cte__e", "11:9")] {
        assert_says(&rendered.locate(at(&rendered.query.sql, word)), &[&format!("models/m.sql:{place}")]);
    }
    let in_cte = at(&rendered.query.ctes[0].sql, "inner").in_cte("__dbt__cte__e");
    assert_says(&rendered.locate(in_cte), &["models/e.sql:4:3"]);
    assert_says(&rendered.locate(Error::query("`unique_key` names no column")), &["models/m.sql:3:5"]);
    assert_says(&rendered.locate(Error::query("needs `partition_by`")), &["models/m.sql:2:5"]);
    assert!(rendered.locate(Error::storage("disk full")).to_string().ends_with("models/m.sql"));
    assert_says(&rendered.locate(Error::query("end").at_sql(Some(Position { line: 99, column: 99 }))), &["m.sql:11"]);
}

#[test]
fn an_expression_can_be_long_but_not_endless() {
    let chain = |link: &str, links| with_model(&format!("{{{{ var('a'){} }}}}", link.repeat(links))).unwrap();
    assert_eq!(sql(&chain(" + 1", 990), "m"), "991");
    assert_eq!(sql(&chain("|abs", 990), "m"), "1");
    assert_says(&node_error(&chain(" + 1", 50_000), "m"), &["more than 2000", "models/m.sql"]);
}
