//! Real processes that are killed, interrupted, denied disk space, or made to race.
//!
//! `INCX_KILLS` and `INCX_RACES` set how many kills and rounds there are, and `INCX_KILL_SEED` picks other moments.

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ensure;
use super::server::{Site, on_azurite, on_minio};
use super::workload::{self, Model};
use crate::{Checked, same};

const RACERS: usize = 4;
/// Vacuums take all that they can, and builds expire versions too.
const NO_MERCY: &str = "retention=0s,grace=0s";
/// Each build adds exactly one row, so a lost or repeated commit shows.
const TALLY: &str = "{{ config(materialized='incremental') }}
{% if is_incremental() %} select max(n) + 1 as n from {{ this }} {% else %} select 1::bigint as n {% endif %}";

pub fn trials() -> Vec<Trial> {
    let on_unix = |name, test: fn() -> Checked| Trial::test(name, test).with_ignored_flag(!cfg!(unix));
    vec![
        Trial::test("faults::kills", || kills(Site::local()?)),
        Trial::test("faults::races", || races(Site::local()?)),
        on_unix("faults::ctrl_c", || signalled("INT", 130)),
        on_unix("faults::sigterm", || signalled("TERM", 143)),
        on_unix("faults::full_disk", full_disk),
        on_minio("kills", kills),
        on_minio("races", races),
        on_azurite("kills", kills),
        on_azurite("races", races),
    ]
}

pub fn setting(name: &str, default: u64) -> Checked<u64> {
    Ok(std::env::var(name).map_or(Ok(default), |value| value.parse())?)
}

fn land(site: &Site, number: i64) -> Checked {
    if number == 1 {
        Model::ALL.iter().try_for_each(|model| model.write(&site.sandbox, "raw"))?;
    }
    workload::write_seed(&site.sandbox, number)?;
    workload::land(&site.sandbox, number)
}

fn loads_held(site: &Site) -> Checked<Vec<i64>> {
    let session = site.open()?;
    Model::ALL.iter().map(|model| model.load_held(&session)).collect()
}

/// A process that does not outlive a failed test.
pub struct Running(pub Child);

impl Running {
    pub fn start(mut command: Command) -> Checked<Self> {
        Ok(Self(command.arg("--quiet").stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    pub fn ends_with(mut self, code: i32) -> Checked {
        let errors = std::io::read_to_string(self.0.stderr.take().ok_or("no pipe")?)?;
        let status = self.0.wait()?;
        ensure(status.code() == Some(code), (status, errors))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn kills(mut site: Site) -> Checked {
    let (wanted, seed) = (setting("INCX_KILLS", 12)?, setting("INCX_KILL_SEED", 1)?);
    site.env.insert("INCX_TUNING".into(), NO_MERCY.into());
    let verbs = ["build", "build", "optimize", "build", "build", "vacuum"];
    let (mut landed, mut killed, mut held) = (0, 0, Vec::new());
    while killed < wanted {
        // A whole run of each command shows that it recovers, and how long the next ones will take.
        landed += 1;
        land(&site, landed)?;
        let mut spans = std::collections::HashMap::new();
        for verb in ["build", "optimize", "vacuum"] {
            let started = Instant::now();
            site.run(&[verb])?;
            spans.insert(verb, started.elapsed());
        }
        held.splice(.., loads_held(&site)?);
        same(&held[..], &[landed; Model::ALL.len()])?;
        for (turn, verb) in verbs.into_iter().enumerate() {
            if verb == "build" {
                landed += 1;
                land(&site, landed)?;
            }
            let moment = xxh3_64_with_seed(format!("{landed} {turn}").as_bytes(), seed) % 1000;
            let mut victim = Running::start(site.incx(&[verb]))?;
            sleep(spans[verb] * moment as u32 / 1000);
            match victim.has_ended() {
                true => victim.ends_with(0)?,
                false => (_, killed) = (drop(victim), killed + 1),
            }
            let now = loads_held(&site)?;
            ensure(now.iter().zip(&held).all(|(now, before)| (*before..=landed).contains(now)), (&held, &now))?;
            held = now;
        }
    }
    site.run(&["build"])?;
    same(&loads_held(&site)?[..], &[landed; Model::ALL.len()])?;
    site.run(&["check"]).map(drop)
}

fn races(mut site: Site) -> Checked {
    let rounds = setting("INCX_RACES", 4)? as i64;
    site.sandbox.write("models/tally.sql", TALLY)?;
    for round in 1..=rounds {
        // A reader needs its version kept, so it joins only the rounds in which vacuums spare old ones.
        let has_reader = round % 2 == 0;
        site.env.insert("INCX_TUNING".into(), if has_reader { "retention=1h,grace=0s" } else { NO_MERCY }.into());
        land(&site, round)?;
        let mut builds = (0..RACERS).map(|_| Running::start(site.incx(&["build"]))).collect::<Checked<Vec<_>>>()?;
        while round > 1 && !builds.iter_mut().all(Running::has_ended) {
            let vacuum = Running::start(site.incx(&["vacuum"]))?;
            if has_reader {
                let held = loads_held(&site)?;
                ensure(held.iter().all(|&load| load >= round - 1), held)?;
            }
            vacuum.ends_with(0)?;
        }
        builds.into_iter().try_for_each(|build| build.ends_with(0))?;
        same(&loads_held(&site)?[..], &[round; Model::ALL.len()])?;
        let tally = site.run(&["query", "--format", "csv", "select n from tally order by n"])?;
        same(
            tally.lines().skip(1).map(str::parse).collect::<Result<Vec<i64>, _>>()?,
            (1..=round * RACERS as i64).collect(),
        )?;
    }
    site.run(&["check"]).map(drop)
}

fn signalled(signal: &str, code: i32) -> Checked {
    let site = Site::local()?;
    let model = |days| {
        format!("{{{{ config(materialized='table') }}}} select * from generate_events(0, {days}, 1000, 1, 'integer')")
    };
    let files = || WalkDir::new(&site.lake).into_iter().count();
    site.sandbox.write("models/long.sql", &model(1))?;
    site.run(&["build"])?;
    site.sandbox.write("models/long.sql", &model(50_000))?;
    let before = files();
    let mut build = Running::start(site.incx(&["build", "--tuning", "file_rows=1000"]))?;
    while files() == before && !build.has_ended() {
        sleep(Duration::from_millis(5));
    }
    Command::new("sh").args(["-c", "kill -$0 $1", signal, &build.0.id().to_string()]).status()?;
    build.ends_with(code)?;
    same(&*site.run(&["query", "--format", "csv", "select count(*) as n from long"])?, "n\n1000\n")
}

/// A limit on the size of a file fails a write part of the way through, as a full disk does.
fn full_disk() -> Checked {
    let site = Site::local()?;
    land(&site, 1)?;
    site.run(&["build"])?;
    land(&site, 2)?;
    for blocks in 0.. {
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"trap "" XFSZ; ulimit -f $1; exec "$0" build"#, env!("CARGO_BIN_EXE_incx")]);
        let done = limited.arg(blocks.to_string()).env_clear().current_dir(site.sandbox.path("")).output()?;
        let held = loads_held(&site)?;
        if done.status.success() {
            return same((blocks > 1, &held[..]), (true, &[2; Model::ALL.len()]));
        }
        let names_the_file = String::from_utf8_lossy(&done.stderr).contains("cannot write `");
        ensure(done.status.code() == Some(1) && names_the_file && held.contains(&1), (held, done))?;
    }
    Ok(())
}
