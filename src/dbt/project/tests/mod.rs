//! Each test writes a few files, loads them, and compares a short text.

mod config;
mod data_tests;
mod graph;
mod jinja;
mod profiles;
mod selection;
mod sources;

use super::{Node, NodeKind, Project, ProjectOptions};
use crate::{Error, ErrorKind, Result};

type Files<'a> = &'a [(&'a str, &'a str)];

const DUCKDB: (&str, &str) = ("profiles.yml", "p: {target: dev, outputs: {dev: {type: duckdb, path: db.duckdb}}}");

/// Loads project `p`. A `dbt_project.yml` among `files` is added to its name and profile.
fn load_with(files: Files, options: ProjectOptions) -> Result<Project> {
    let folder = tempfile::tempdir().unwrap();
    let has_profile = files.iter().any(|(name, _)| *name == "profiles.yml");
    let head = if has_profile { "name: p\nprofile: p\n" } else { "name: p\nversion: '1'\n" };
    for (name, text) in [("dbt_project.yml", "")].iter().chain(files) {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let start = if *name == "dbt_project.yml" { head } else { "" };
        std::fs::write(path, [start, text].concat()).unwrap();
    }
    let env = [("PLACE", "it's"), ("DBT_ENV_SECRET_KEY", "hunter2")].map(|(name, value)| (name.into(), value.into()));
    Project::load(&ProjectOptions { project_dir: Some(folder.path().into()), env: Some(env.into()), ..options })
}

fn load(files: Files) -> Project {
    load_with(files, ProjectOptions::default()).unwrap()
}

fn load_error(files: Files) -> Error {
    let error = load_with(files, ProjectOptions::default()).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Project, "{error}");
    error
}

fn node<'a>(project: &'a Project, name: &str) -> &'a Node {
    project.nodes().iter().find(|node| node.name == name).unwrap_or_else(|| panic!("no node {name}"))
}

fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn sql(project: &Project, name: &str) -> String {
    squeeze(&project.render(node(project, name).id, &Default::default()).unwrap().compiled())
}

/// The error that a node fails with when it is selected.
fn node_error(project: &Project, name: &str) -> Error {
    let node = node(project, name);
    let error = match &node.kind {
        NodeKind::Seed(config) => config.clone().unwrap_err(),
        _ => project.render(node.id, &Default::default()).map(|rendered| rendered.query).unwrap_err(),
    };
    assert_eq!(error.kind(), ErrorKind::Query, "{error}");
    error
}

#[track_caller]
fn assert_says(error: &Error, words: &[&str]) {
    let said = error.to_string();
    assert!(words.iter().all(|word| said.contains(word)), "expected {words:?} in:\n{said}");
}

#[test]
fn a_project_can_be_shared_between_threads() {
    let project = std::sync::Arc::new(load(&[("models/m.sql", "select {{ 1 + 1 }}")]));
    assert_eq!(std::thread::spawn(move || sql(&project, "m")).join().unwrap(), "select 2");
}
