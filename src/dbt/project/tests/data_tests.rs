use super::*;

/// A project whose column `m.c` has the one test `test`.
fn with_test(test: &str, macros: &str) -> (Project, String) {
    let properties = format!("models:\n- name: m\n  columns:\n  - name: c\n    data_tests:\n    - {test}");
    let project =
        load(&[("models/m.sql", ""), ("models/o.sql", ""), ("models/s.yml", &properties), ("macros/t.sql", macros)]);
    let name = project.nodes()[2].name.clone();
    (project, name)
}

#[test]
fn generic_tests_have_dbts_names() {
    for (test, expected) in [
        ("unique", "unique_m_c"),
        ("not_null:", "not_null_m_c"),
        ("accepted_values: {values: [a b, 1], quote: false}", "accepted_values_m_c__False__a_b__1"),
        (
            "relationships: {arguments: {to: ref('o'), field: id}, config: {severity: warn}}",
            "relationships_m_c__id__ref_o_",
        ),
        ("{test_name: unique, name: mine}", "mine"),
        ("dbt_utils.at_least_one", "dbt_utils_at_least_one_m_c"),
    ] {
        assert_eq!(with_test(test, "").1, expected);
    }
}

#[test]
fn generic_tests_select_what_is_wrong() {
    for (test, expected) in [
        ("not_null", "select c from lake.main.m where (c) is null"),
        (
            "not_null: {where: d > 1, config: {limit: 5}}",
            "(select * from lake.main.m where d > 1 ) dbt_subquery where (c) is null limit 5",
        ),
        ("accepted_values: {values: [Y, \"it's\", \"o''c\", 1]}", "not in ('Y', 'it''s', 'o''c', '1')"),
        ("accepted_values: {values: \"{{ var('v', [1, 2]) }}\", quote: false}", "not in (1, 2)"),
        ("relationships: {to: ref('o'), field: id}", "left join (select id as known_value from lake.main.o)"),
    ] {
        let (project, name) = with_test(test, "");
        assert!(sql(&project, &name).contains(expected), "{}", sql(&project, &name));
    }
    let (project, name) = with_test("relationships: {to: ref('o'), field: id}", "");
    assert_eq!(node(&project, &name).parents.len(), 2);
}

#[test]
fn a_projects_own_generic_test_has_refs_and_default_config() {
    let macros = "{% test above(model, column_name, n=0) %}{{ config(severity='warn') }}
        from {{ model }}, {{ ref('o') }} where {{ column_name }} <= {{ n }} {% endtest %}";
    for (test, can_fail) in [("above: {n: 3}", false), ("above: {n: 3, severity: error}", true)] {
        let (project, name) = with_test(test, macros);
        assert_eq!(sql(&project, &name), "from lake.main.m, lake.main.o where c <= 3");
        let NodeKind::Test(Ok(config)) = &node(&project, &name).kind else { panic!("{test}") };
        assert_eq!(config.error_if.is_some(), can_fail);
    }
}

#[test]
fn a_test_that_cannot_run_fails_by_name() {
    for (test, word) in [
        ("uniqe", "did you mean `unique`"),
        ("dbt_utils.at_least_one", "dbt_utils.at_least_one"),
        ("accepted_values", "needs `values`"),
        ("relationships: {to: ref('o')}", "`field`"),
        ("unique: {sevrity: warn}", "sevrity"),
        ("unique: {severity: fatal}", "fatal"),
        ("unique: {limit: some}", "limit"),
        ("unique: {store_failures_as: file}", "store_failures_as"),
    ] {
        let (project, name) = with_test(test, "");
        assert_says(&node_error(&project, &name), &[word, "models/s.yml:6"]);
    }
}

#[test]
fn a_test_of_something_absent_is_left_out() {
    let project = load(&[
        ("models/idle.sql", "{{ config(enabled=false) }}"),
        ("models/s.yml", "models: [{name: idle, tests: [{unique: {column_name: c}}]}]"),
        ("tests/t.sql", "from {{ ref('gone') }}"),
    ]);
    assert!(project.nodes().is_empty());
    assert_eq!(project.warnings().len(), 1);
    assert_says(&project.warnings()[0], &["`gone`", "tests/t.sql:1:9"]);
}
