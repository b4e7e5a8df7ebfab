//! Whatever fails, a table is the old one or the right one.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libtest_mimic::Trial;

use super::processes::{Cluster, Logged, has, rows, with_facts};
use crate::faults::ensure;
use crate::faults::server::{Site, on_minio, pretend_store};
use crate::{Checked, same};

/// Each task writes files for a while, so that there is time to stop one.
const MANY: &str = "select f.id * 8 + k.kind as id, f.note from {{ ref('facts') }} f cross join {{ ref('kinds') }} k where k.kind < 13";
const MANY_ROWS: [&str; 2] = ["104000,104000,5408468000", "n,ids,total"];

/// The second shuffle depends on chance, so a reader that kept rows from before a retry would lose and double some.
const BY_CHANCE: &str = "with tossed as (select *, random() as toss from {{ ref('many') }}),
    counted as (select *, count(*) over (partition by toss) as alike from tossed)
select id, note, sum(alike) over (partition by id) as alike from counted";

pub fn trials() -> Vec<Trial> {
    vec![
        on_minio("cluster::a_killed_executor", killed_executor),
        on_minio("cluster::a_killed_caller", killed_caller),
        on_minio("cluster::executors_use_their_own_access", own_access),
        Trial::test("cluster::a_killed_executor_under_a_random_shuffle", killed_under_chance),
        Trial::test("cluster::a_lost_result", lost_result),
        Trial::test("cluster::a_lost_scheduler", lost_scheduler),
        Trial::test("cluster::a_fault_in_the_rows", bad_rows),
        Trial::test("cluster::no_scheduler_or_another_version", bad_schedulers),
    ]
}

/// A site whose table `m` has one row, and whose model `m` now gives many.
fn with_old_table(site: Site, sql: &str) -> Checked<Site> {
    let site = with_facts(site, "duckdb")?;
    site.sandbox.write("models/m.sql", "select 7 as id")?;
    site.run(&["build", "--select", "m"])?;
    site.sandbox.write("models/m.sql", sql)?;
    Ok(site)
}

fn is_old(site: &Site) -> Checked {
    same(rows(site, "select * from m")?, vec!["7".to_owned(), "id".to_owned()])
}

fn is_right(site: &Site) -> Checked {
    let found = rows(site, "select count(*) as n, count(distinct id) as ids, sum(id) as total from m")?;
    same(found, MANY_ROWS.map(str::to_owned).to_vec())?;
    site.run(&["check", "m"]).map(drop)
}

/// The files that no version of `m` has.
fn leftovers(site: &Site) -> Checked<usize> {
    Ok(site.run(&["vacuum", "m", "--dry-run", "--tuning", "grace=0s"])?.matches(".parquet").count())
}

/// Starts building `m`, and returns once the first executor has written some of it.
fn in_mid_build(site: &Site, cluster: &Cluster) -> Checked<Logged> {
    let mut build = cluster.build(site, &["--select", "m"])?;
    cluster.executors[0].says("file(s) of lake.main.m")?;
    ensure(!build.process.has_ended(), "the build ended too soon")?;
    Ok(build)
}

fn killed_executor(site: Site) -> Checked {
    let site = with_old_table(site, MANY)?;
    let mut cluster = Cluster::start(&site, 2)?;
    let build = in_mid_build(&site, &cluster)?;
    drop(cluster.executors.remove(0));
    // Ballista does the lost executor's tasks again, even those that had ended.
    has(&build.ends_with(0)?, "104000 inserted")?;
    same(cluster.scheduler.log().matches("started").count(), 1)?;
    is_right(&site)?;
    same(leftovers(&site)?, 0)
}

fn killed_under_chance() -> Checked {
    let site = with_old_table(Site::local()?, "select 7 as id")?;
    site.sandbox.write("models/many.sql", MANY)?;
    site.run(&["build", "--select", "many"])?;
    site.sandbox.write("models/m.sql", BY_CHANCE)?;
    let mut cluster = Cluster::start(&site, 2)?;
    let build = in_mid_build(&site, &cluster)?;
    drop(cluster.executors.remove(0));
    build.ends_with(0)?;
    is_right(&site)
}

fn killed_caller(site: Site) -> Checked {
    let site = with_old_table(site, MANY)?;
    let cluster = Cluster::start(&site, 2)?;
    drop(in_mid_build(&site, &cluster)?);
    cluster.scheduler.says("its caller is gone")?;
    is_old(&site)?;
    ensure(leftovers(&site)? > 0, "a vacuum would not remove the job's files")?;
    cluster.build(&site, &["--select", "m"])?.ends_with(0)?;
    is_right(&site)
}

/// Starts a relay to a scheduler, which breaks the first connection that carries a task's result. Gives its address.
fn unreliable_link(scheduler: &str) -> Checked<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, scheduler) = (listener.local_addr()?.to_string(), scheduler.to_owned());
    let has_broken = Arc::new(AtomicBool::new(false));
    let relay = move |mut from: TcpStream, mut to: TcpStream| {
        let (mut chunk, has_broken) = (vec![0; 1 << 16], has_broken.clone());
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut chunk) {
                let is_result = String::from_utf8_lossy(&chunk[..length]).contains("incx_rows_written");
                if is_result && !has_broken.swap(true, Ordering::Relaxed) || to.write_all(&chunk[..length]).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both).ok();
        });
    };
    std::thread::spawn(move || -> std::io::Result<()> {
        loop {
            let (near, far) = (listener.accept()?.0, TcpStream::connect(&scheduler)?);
            relay(near.try_clone()?, far.try_clone()?);
            relay(far, near);
        }
    });
    Ok(address)
}

fn lost_result() -> Checked {
    let site = with_old_table(Site::local()?, MANY)?;
    let mut cluster = Cluster::start(&site, 1)?;
    cluster.add_executor(&site, &unreliable_link(&cluster.address)?)?;
    cluster.build(&site, &["--select", "m"])?.ends_with(0)?;
    same(cluster.scheduler.log().matches("no result of a task").count(), 1)?;
    same(cluster.scheduler.log().matches("started").count(), 1)?;
    is_right(&site)?;
    same(leftovers(&site)?, 0)
}

fn lost_scheduler() -> Checked {
    let site = with_old_table(Site::local()?, MANY)?;
    let cluster = Cluster::start(&site, 1)?;
    let build = in_mid_build(&site, &cluster)?;
    let Cluster { address, mut executors, scheduler } = cluster;
    drop(scheduler);
    has(&build.ends_with(1)?, &format!("cannot reach the scheduler at {address}"))?;
    has(&executors.remove(0).ends_with(1)?, "lost touch with the scheduler")?;
    is_old(&site)
}

fn bad_rows() -> Checked {
    let site = with_old_table(Site::local()?, "select (9223372036854763000 + id) as id from {{ ref('facts') }}")?;
    let cluster = Cluster::start(&site, 2)?;
    let error =
        |log: String| log.lines().skip_while(|line| !line.starts_with("error")).take(3).collect::<Vec<_>>().join("\n");
    let here = error(Logged::start(&site, site.incx(&["build", "--select", "m"]))?.ends_with(1)?);
    has(&here, "overflow")?;
    same(error(cluster.build(&site, &["--select", "m"])?.ends_with(1)?), here)?;

    let column = "{name: kind, data_type: bigint, constraints: [{type: check, expression: 'kind <> 39'}]}";
    let contract = format!("models: [{{name: m, config: {{contract: {{enforced: true}}}}, columns: [{column}]}}]");
    site.sandbox.write("models/m.yml", &contract)?;
    site.sandbox.write("models/m.sql", "select kind from {{ ref('facts') }}")?;
    // The tasks that a failure cancels must give their slots back.
    for _ in 0..4 {
        has(&cluster.build(&site, &["--select", "m"])?.ends_with(1)?, "kind = 39")?;
    }
    is_old(&site)?;
    site.sandbox.write("models/copy.sql", "select * from {{ ref('facts') }}")?;
    has(&cluster.build(&site, &["--select", "copy"])?.ends_with(0)?, "written by 2")
}

fn own_access(site: Site) -> Checked {
    let site = with_old_table(site, "select * from {{ ref('kinds') }}")?;
    let mut stranger = Site::at_port(site.env["AWS_ENDPOINT_URL"].rsplit(':').next().unwrap_or_default().parse()?)?;
    stranger.env.insert("AWS_SECRET_ACCESS_KEY".into(), "not-the-key".into());
    let log =
        Cluster::start(&stranger, 1).and_then(|cluster| cluster.build(&site, &["--select", "m"])?.ends_with(1))?;
    has(&log, "on executor ").and(has(&log, "AWS_SECRET_ACCESS_KEY"))?;

    // This executor's store takes the files, and the caller's never sees them.
    site.sandbox.write("models/m.sql", "select 8 as id")?;
    let elsewhere = Site::at_port(pretend_store("200 OK")?)?;
    let log =
        Cluster::start(&elsewhere, 1).and_then(|cluster| cluster.build(&site, &["--select", "m"])?.ends_with(1))?;
    has(&log, "and it is not there")?;
    is_old(&site)
}

/// Starts a server that gives every request this body. Gives its address.
fn pretend_scheduler(body: &'static str) -> Checked<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).ok();
        }
    });
    Ok(address)
}

fn bad_schedulers() -> Checked {
    let site = with_old_table(Site::local()?, MANY)?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let stopped = Cluster::start(&site, 0)?.address;
    let older = pretend_scheduler(r#"{"build": "0.0.1+abc"}"#)?;
    let cases = [
        (stopped, "cannot reach the scheduler"),
        (silent.local_addr()?.to_string(), "cannot reach the scheduler"),
        (pretend_scheduler("<html>")?, "is not an incx scheduler"),
        (older.clone(), "runs incx 0.0.1+abc, not "),
        ("127.0.0.1".to_owned(), "must be `HOST:PORT`"),
    ];
    for (address, message) in cases {
        has(&Logged::start(&site, site.incx(&["build", "--cluster", &address]))?.ends_with(2)?, message)?;
    }
    let executor = Logged::start(&site, site.incx(&["cluster", "executor", "--scheduler", &older]))?;
    has(&executor.ends_with(2)?, "version mismatch")?;
    let idle = Cluster::start(&site, 0)?;
    has(&idle.build(&site, &["--select", "m"])?.ends_with(1)?, "has no executors")?;
    same(fs::read_dir(site.sandbox.path("lake/lake/main/m/data"))?.count(), 1)?;
    is_old(&site)
}
