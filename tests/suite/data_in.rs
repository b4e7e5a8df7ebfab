//! What scripts cannot reach of loading and testing: races, other folders, compression, and random histories.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use libtest_mimic::Trial;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::sandbox::Sandbox;
use crate::{Checked, same};

const HISTORIES: u64 = 8;
const STEPS: usize = 20;

const PROPERTIES: &str = "
models:
  - name: m
    columns:
      - {name: id, tests: [unique, not_null]}
      - {name: code, tests: [unique, {unique: {name: unique_in_a, config: {where: \"kind = 'a'\"}}}]}
      - {name: kind, tests: [{accepted_values: {values: [a, c]}}]}
";
const MODEL: &str = "
{{ config(materialized='incremental', unique_key=var('key'), incremental_strategy=var('strategy'), null_keys='insert') }}
select * from read_csv('batch.csv', types = {'id': 'bigint', 'code': 'varchar'})
";

pub fn trials() -> Vec<Trial> {
    let history = |seed| Trial::test(format!("data_in::proved_passes_change_no_count::{seed}"), move || history(seed));
    let loads = Trial::test("data_in::racing_loaders_in_other_folders_load_each_file_once", racing_loaders);
    (0..HISTORIES).map(history).chain([loads]).collect()
}

fn output(command: &mut Command) -> Checked<String> {
    let output = command.output()?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

fn racing_loaders() -> Checked {
    let sandbox = Sandbox::empty()?;
    let lake = sandbox.path("lake");
    let load = |folder: &str, files: &str| {
        let mut command = sandbox.incx();
        command.current_dir(sandbox.path(folder)).env("INCX_LAKE", &lake).args(["load", "raw.t", files]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    };
    for file in 1..=6 {
        sandbox.write(&format!("in/{file}.csv"), &format!("id\n{file}\n"))?;
    }
    let mut zipped = GzEncoder::new(File::create(sandbox.path("in/1.csv.gz"))?, Compression::fast());
    zipped.write_all(b"id\n1\n")?;
    zipped.finish()?;
    let calls = [(".", "in/[1-3].csv"), ("in", "[2-5].csv"), ("in", "../in/*"), (".", "./in/6.csv"), ("in", "*.gz")];
    let loaders: Vec<_> = calls.into_iter().map(|(folder, files)| load(folder, files)).try_collect()?;
    for mut loader in loaders {
        same(loader.wait()?.success(), true)?;
    }
    let sql = "select count(*) as n, sum(id) as total from raw.t";
    same(output(sandbox.incx().args(["query", "--format", "csv", sql]))?.as_str(), "n,total\n6,21\n")
}

/// Writes to a table in every way, mostly soundly, and tests it now and then with the shortcuts on and off.
fn history(seed: u64) -> Checked {
    let (sandbox, random) = (Sandbox::with_base_project()?, &mut StdRng::seed_from_u64(seed));
    sandbox.write("models/schema.yml", PROPERTIES)?;
    sandbox.write("models/m.sql", MODEL)?;
    let tuning = format!("skip_current=off,row_group_rows=1,file_rows=64,index_rows={}", [1, 1000][seed as usize % 2]);
    let incx = |tuning: &str, arguments: &[&str]| output(sandbox.incx().env("INCX_TUNING", tuning).args(arguments));
    let (mut story, mut spared) = (Vec::new(), false);
    for step in 0..STEPS {
        sandbox.write("batch.csv", &batch(random))?;
        let strategy = ["merge", "merge", "delete+insert", "append"].choose(random).unwrap_or(&"merge");
        let vars = format!("{{key: {}, strategy: {strategy}}}", if random.random_bool(0.85) { "id" } else { "code" });
        let (version, id) = (random.random_range(1..=step + 1).to_string(), random.random_range(0..30));
        let update = format!("update m set id = id + 1, code = 'c{id}' where id = {}", random.random_range(0..30));
        let delete = format!("delete from m where kind = 'b' or id is null or id % 3 = {id} % 3");
        let arguments: &[&str] = match random.random_range(0..16) {
            choice if step == 0 || choice < 8 => &["run", "--vars", &vars],
            8 => &["run", "--full-refresh", "--vars", &vars],
            9 | 10 => &["restore", "m", "--version", &version],
            11 => &["optimize", "m"],
            12 => &["query", &update],
            _ => &["query", &delete],
        };
        story.push(format!("{arguments:?}: {}", incx(&tuning, arguments)?));
        if random.random_bool(0.7) || step == 0 {
            let test = |switch| incx(&format!("{tuning},known_tests={switch}"), &["test", "--vars", &vars]);
            let (on, off) = (test("on")?, test("off")?);
            if verdicts(&on) != verdicts(&off) || verdicts(&on).len() != 5 {
                return Err(format!("{}\nwith shortcuts:\n{on}\nwithout:\n{off}", story.concat()).into());
            }
            let unread = |lines: &str| lines.matches("read 0 of").count();
            spared |= unread(&on) > unread(&off);
        }
    }
    same(spared, true)
}

fn batch(random: &mut StdRng) -> String {
    let rows = (0..random.random_range(2..5)).map(|_| {
        let id = random.random_range(0..30);
        let code = if random.random_bool(0.9) { id } else { random.random_range(0..30) };
        let kind = if random.random_bool(0.04) { "b" } else { ["a", "c"][id % 2] };
        format!("{},c{code},{kind}\n", if random.random_bool(0.03) { String::new() } else { id.to_string() })
    });
    format!("id,code,kind\n{}", rows.collect::<String>())
}

/// Each test's line, without the work and the time that it took.
fn verdicts(output: &str) -> Vec<&str> {
    let lines = output.lines().filter(|line| line.starts_with("pass") || line.starts_with("FAIL"));
    let lines = lines.filter_map(|line| line.split(" (").next()?.split(" read ").next());
    lines.map(|line| line.trim_end_matches([':', ';'])).sorted().collect()
}
