use super::*;

fn with_source(source: &str, table: &str) -> Project {
    let properties = format!("sources:\n- name: raw\n  {source}\n  tables:\n  - name: t\n    {table}");
    load(&[("models/s.yml", &properties), ("models/m.sql", "{{ source('raw', 't') }}")])
}

#[test]
fn a_source_is_files_or_a_table() {
    let shared = "meta: {external_location: 'in/{schema}/{name}/{identifier}/*.parquet'}";
    for (source, table, expected) in [
        ("", "", "lake.raw.t"),
        ("schema: s\n  database: d", "identifier: my-t", "d.s.\"my-t\""),
        (shared, "identifier: i", "read_parquet('in/raw/t/i/*.parquet')"),
        (shared, "config: {external_location: a.CSV.gz}", "read_csv('a.CSV.gz')"),
        ("config: {external_location: a.csv}", "meta: {external_location: b.jsonl}", "read_json('b.jsonl')"),
        ("", "config: {meta: {external_location: '{dir}/{a,b} (1).csv', dir: x}}", "read_csv('x/{a,b} (1).csv')"),
        ("", "meta: {external_location: \"{{ env_var('PLACE') }}/x.json\"}", "read_json('it''s/x.json')"),
        ("meta: {external_location: \"read_csv('{identifier}', x=1)\"}", "identifier: it's", "read_csv('it''s', x=1)"),
        ("", "meta: {external_location: \"f('%(name)s', {'a': 1})\", formatter: oldstyle}", "f('t', {'a': 1})"),
    ] {
        assert_eq!(sql(&with_source(source, table), "m"), expected);
    }
}

#[test]
fn a_source_that_cannot_be_read_fails_its_readers() {
    for (table, words) in [
        ("meta: {external_location: 'data/*'}", &["format of `data/*`", "models/s.yml:6"][..]),
        ("meta: {external_location: '{nme}.csv'}", &["placeholder `nme`"]),
        ("meta: {plugin: excel}", &["excel"]),
    ] {
        assert_says(&node_error(&with_source("", table), "m"), words);
    }
}

#[test]
fn a_sources_tests_have_dbts_names_and_its_tags() {
    let project = with_source("tags: [landed]", "columns: [{name: my id, quote: true, tests: [not_null]}]");
    let name = "source_not_null_raw_t__my_id_";
    assert_eq!(node(&project, name).tags, ["landed"]);
    assert_eq!(sql(&project, name), "select \"my id\" from lake.raw.t where (\"my id\") is null");
}
