//! A reader that stops early, as `head` does, is no failure.

use std::io;

use libtest_mimic::Trial;

use crate::sandbox::Sandbox;
use crate::{Checked, same};

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("pipe::a_closed_pipe_is_quiet_and_does_not_stop_a_build", closed_pipe)]
}

fn closed_pipe() -> Checked {
    let sandbox = Sandbox::with_base_project()?;
    sandbox.write("models/first.sql", "{{ config(materialized='table') }} select 1 as id")?;
    sandbox.write("models/second.sql", "{{ config(materialized='table') }} select * from {{ ref('first') }}")?;
    let queries =
        ["table", "csv", "json", "parquet"].map(|format| vec!["query", "--format", format, "select * from second"]);
    for arguments in [vec!["build"], vec!["ls"]].iter().chain(&queries) {
        let (_, closed) = io::pipe()?;
        let done = sandbox.incx().args(arguments).stdout(closed).output()?;
        same((arguments, done.status.code(), String::from_utf8(done.stderr)?), (arguments, Some(0), String::new()))?;
    }
    Ok(())
}
