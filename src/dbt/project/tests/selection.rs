use super::*;
use crate::project::{Selection, Selectors};

fn project() -> Project {
    let properties = "
sources: [{name: raw, tables: [{name: t, columns: [{name: id, tests: [{unique: {name: raw_ok}}]}]}]}]
models:
  - name: a
    columns: [{name: id, tags: [key], tests: [{not_null: {name: a_ok}}]}]";
    load(&[
        ("models/s.yml", properties),
        ("seeds/s.csv", ""),
        ("models/staging/a.sql", "{{ source('raw', 't') }}"),
        (
            "models/marts/b.sql",
            "{{ config(materialized='incremental', tags=['daily'], meta={'by': 'x'}) }}{{ ref('a') }}",
        ),
        ("models/marts/c.sql", "{{ config(tags='daily') }}{{ ref('b') }} {{ ref('s') }}"),
        ("tests/c_ok.sql", "{{ ref('c') }} {{ ref('s') }}"),
    ])
}

fn select(project: &Project, select: &str, exclude: &str) -> Result<String> {
    let list = |terms: &str| Vec::from_iter((!terms.is_empty()).then(|| terms.to_owned()));
    let selection =
        project.selected(&Selectors { select: &list(select), exclude: &list(exclude), ..Default::default() })?;
    Ok(selection.nodes.iter().map(|&id| project.node(id).name.as_str()).collect::<Vec<_>>().join(" "))
}

fn selection(project: &Project, term: &str) -> Selection {
    project.selected(&Selectors { select: &[term.to_owned()], ..Default::default() }).unwrap()
}

#[test]
fn selectors_pick_nodes_and_their_tests() {
    let project = project();
    for (terms, exclude, expected) in [
        ("", "", "t s a b c c_ok a_ok raw_ok"),
        ("a", "", "a a_ok"),
        ("b s", "", "s b c_ok"),
        ("marts", "", "b c c_ok"),
        ("p.marts.b", "", "b"),
        ("[ab]", "", "a b a_ok"),
        ("marts.*", "", "b c c_ok"),
        ("*_ok", "", "c_ok a_ok raw_ok"),
        ("./models/marts/", "", "b c c_ok"),
        ("path:models/*/b.sql", "", "b"),
        ("b.sql", "", "b"),
        ("tag:dai*", "", "b c c_ok"),
        ("tag:key", "", "a_ok"),
        ("config.materialized:incremental", "", "b"),
        ("config.materialized:view", "", "a c c_ok a_ok"),
        ("config.meta.by:x", "", "b"),
        ("source:raw", "", "t raw_ok"),
        ("source:raw.t+1", "", "t a a_ok raw_ok"),
        ("+b", "", "t a b a_ok raw_ok"),
        ("1+b", "", "a b a_ok"),
        ("b+", "", "b c c_ok"),
        ("@b", "", "t s a b c c_ok a_ok raw_ok"),
        ("tag:daily,+b", "", "b"),
        ("a,test_type:generic", "", "a_ok"),
        ("test_type:singular test_name:unique", "", "c_ok raw_ok"),
        ("a+", "c", "a b a_ok"),
        ("", "resource_type:test resource_type:source", "s a b c"),
    ] {
        assert_eq!(select(&project, terms, exclude).unwrap(), expected, "{terms} less {exclude}");
    }
}

#[test]
fn every_node_is_picked_by_its_own_selector() {
    let project = project();
    for node in project.nodes() {
        assert!(selection(&project, &node.selector()).nodes.contains(&node.id), "{}", node.selector());
    }
}

#[test]
fn a_bad_selector_is_refused_and_an_idle_one_is_warned_of() {
    let project = project();
    for (terms, word) in [
        ("state:modified", "`--state`"),
        ("tags:daily", "did you mean `tag`"),
        ("resource_type:models", "`model`"),
        ("@a+", "`@`"),
        ("a, b", "missing"),
        ("a[", "selector `a[`"),
        (" ", "empty"),
    ] {
        assert_says(&select(&project, terms, "").unwrap_err(), &[word]);
    }
    assert_says(&selection(&project, "a_okk").unmatched[0], &["did you mean `a_ok`"]);
}

#[test]
fn a_node_whose_config_was_not_reached_is_not_missed_silently() {
    let project = load(&[
        ("models/early.sql", "{{ config(tags=['other']) }}{{ 1 + 'x' }}"),
        ("models/fine.sql", "{{ config(tags=['daily']) }}"),
        ("models/late.sql", "{{ 1 + 'x' }}{{ config(tags=['daily']) }}"),
    ]);
    let [warning] = &selection(&project, "tag:daily").unmatched[..] else { panic!() };
    assert_says(warning, &["may be missing `late`"]);
}
