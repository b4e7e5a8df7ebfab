//! What running in production brings: a full disk, a store that is away, and a process that is killed while it spills.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};
use std::{fs, io};

use libtest_mimic::Trial;

use super::ensure;
use super::processes::Running;
use super::server::{Site, on_minio};
use super::workload::{self, Model};
use crate::sandbox::binary;
use crate::{Checked, same};

const OUTAGE: Duration = Duration::from_secs(30);

/// It has a small disk to itself, which it fills before each step.
const ON_A_FULL_DISK: &str = r#"
mount -t tmpfs -o size=6m none disk
fill() { ! cat /dev/zero >> disk/filler; }
has_room() { head -c 500000 /dev/zero > disk/proof; rm disk/proof; }
rows="select md5(range::varchar) as noise from range(60000)"
"$0" query --dialect duckdb "create table t as $rows; create or replace table t as $rows; create table u as $rows"
fill
if "$0" query "create table more as select * from t" 2> said; then exit 1; fi
grep -q "incx vacuum" said
fill; "$0" vacuum --retention 0s; has_room
fill; "$0" query "drop table u"
fill; "$0" vacuum --retention 0s; has_room
fill; "$0" query --retention 0s "drop table t"; has_room
"$0" check
"#;

pub fn trials() -> Vec<Trial> {
    let can_mount = Command::new("unshare").args(["-rm", "mount", "-t", "tmpfs", "none", "/tmp"]).output();
    let full_disk = Trial::test("faults::vacuum_and_drop_free_a_full_disk", full_disk);
    let spills =
        Trial::test("faults::no_scratch_file_outlives_a_kill", scratch).with_ignored_flag(!cfg!(target_os = "linux"));
    let full_disk = can_mount.is_ok_and(|done| done.status.success()).then_some(full_disk);
    [spills, on_minio("a_build_waits_out_an_outage", outage)].into_iter().chain(full_disk).collect()
}

fn full_disk() -> Checked {
    let site = Site::local()?;
    fs::create_dir(site.sandbox.path("disk"))?;
    let mut shell = site.sandbox.command(Path::new("unshare"));
    shell.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("INCX_LAKE", "disk/lake");
    let done = shell.args(["-rm", "sh", "-exc", ON_A_FULL_DISK]).arg(binary()).output()?;
    ensure(done.status.success(), String::from_utf8_lossy(&done.stderr))
}

fn scratch() -> Checked {
    let (site, began) = (Site::local()?, Instant::now());
    let folder = site.sandbox.path("scratch");
    fs::create_dir(&folder)?;
    let sql = "create temporary table t as select 1 as n; select repeat('x', 999) || range as s from range(90000000) order by s";
    let mut command = site.incx(&["query", "--dialect", "duckdb", "--memory-limit", "100MB", sql]);
    let mut query = Running(command.env("TMPDIR", &folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let open_files = format!("/proc/{}/fd", query.0.id());
    let is_spill = |file: fs::DirEntry| fs::read_link(file.path()).is_ok_and(|target| target.parent() == Some(&folder));
    while !fs::read_dir(&open_files)?.flatten().any(is_spill) {
        ensure(!query.has_ended(), "the query never spilled")?;
        sleep(Duration::from_millis(10));
    }
    same(fs::read_dir(&folder)?.count(), 1)?;
    drop(query);
    // The limit only ends a test that would hang.
    while fs::read_dir(&folder)?.count() > 0 {
        ensure(began.elapsed() < Duration::from_secs(180), "a file was left")?;
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The store goes away in the middle of a build's first upload.
fn outage(mut site: Site) -> Checked {
    let (listener, began) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(OnceLock::<Instant>::new()));
    let store = site.env["AWS_ENDPOINT_URL"].trim_start_matches("http://").to_owned();
    site.env.insert("AWS_ENDPOINT_URL".into(), format!("http://{}", listener.local_addr()?));
    let clock = began.clone();
    spawn(move || {
        for client in listener.incoming().flatten() {
            let (store, clock) = (store.clone(), clock.clone());
            spawn(move || relay(client, &store, &clock));
        }
    });
    Model::Merge.write(&site.sandbox, "raw")?;
    workload::land(&site.sandbox, 1)?;
    let done = site.incx(&["build"]).output()?;
    ensure(done.status.success() && String::from_utf8_lossy(&done.stderr).contains("is not answering"), done)?;
    same((began.get().is_some(), Model::Merge.load_held(&site.open()?)?), (true, 1))
}

fn relay(mut client: TcpStream, store: &str, outage: &OnceLock<Instant>) -> io::Result<()> {
    let (mut store, mut bytes) = (TcpStream::connect(store)?, [0; 1 << 14]);
    let (mut answers, mut back) = (store.try_clone()?, client.try_clone()?);
    spawn(move || io::copy(&mut answers, &mut back));
    loop {
        let read = io::Read::read(&mut client, &mut bytes)?;
        if bytes[..read].windows(4).any(|word| word == b"PAR1") {
            outage.get_or_init(Instant::now);
        }
        if read == 0 || outage.get().is_some_and(|began| began.elapsed() < OUTAGE) {
            return client.shutdown(Shutdown::Both).and(store.shutdown(Shutdown::Both));
        }
        io::Write::write_all(&mut store, &bytes[..read])?;
    }
}
