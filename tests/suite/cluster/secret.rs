//! With a secret, every port speaks TLS, and only to those who know it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use libtest_mimic::Trial;

use super::processes::{Cluster, Logged, has, rows, with_facts};
use crate::faults::ensure;
use crate::faults::server::Site;
use crate::{Checked, same};

const VARIABLE: &str = "INCX_CLUSTER_SECRET";
const SECRET: &str = "a secret that only this test's processes know";
const OTHER: &str = "another secret, which is just as long as that";
/// The type of a TLS record that ends a handshake with a refusal.
const ALERT: u8 = 21;

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("cluster::beyond_loopback_needs_a_secret", required),
        Trial::test("cluster::without_the_secret_nothing_can_be_done", enforced),
    ]
}

fn required() -> Checked {
    let site = Site::local()?;
    for verb in [&["scheduler", "--port", "0"][..], &["executor", "--scheduler", "127.0.0.1:9"]] {
        for (secret, words) in [("", "needs a shared secret"), ("hunter2", "at least 32")] {
            let mut command = site.incx(&[&["cluster"], verb, &["--bind", "0.0.0.0"]].concat());
            command.env(VARIABLE, secret);
            let log = Logged::start(&site, command)?.ends_with(2)?;
            ensure(log.contains(words) && !log.contains("hunter2"), log)?;
        }
    }
    Ok(())
}

fn enforced() -> Checked {
    let mut site = with_facts(Site::local()?, "duckdb")?;
    site.env.insert(VARIABLE.into(), SECRET.into());
    let mut cluster = Cluster::start(&site, 1)?;
    let held = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let [tasks, shuffle] = held.map(|socket| socket.local_addr().map_or(0, |address| address.port()).to_string());
    let join = ["cluster", "executor", "--scheduler", &cluster.address, "--tasks", "1"];
    let fixed = [&join[..], &["--bind", "0.0.0.0", "--port", &tasks, "--shuffle-port", &shuffle]].concat();
    let executor = Logged::start(&site, site.incx(&fixed))?;
    executor.says("joined the scheduler")?;

    site.sandbox.write("models/m.sql", "select id % 997 as part, count(*) as n from {{ ref('facts') }} group by 1")?;
    let build = ["build", "--cluster", &cluster.address, "--select", "m"];
    for secret in ["", OTHER] {
        for arguments in [&build[..], &join] {
            let mut command = site.incx(arguments);
            command.env(VARIABLE, secret);
            has(&Logged::start(&site, command)?.ends_with(2)?, "scheduler")?;
        }
    }
    ensure(!cluster.scheduler.log().contains("job"), cluster.scheduler.log())?;
    for address in [cluster.address.clone(), format!("127.0.0.1:{tasks}"), format!("127.0.0.1:{shuffle}")] {
        let (mut plain, mut answer) = (TcpStream::connect(&address)?, Vec::new());
        plain.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
        plain.read_to_end(&mut answer).ok();
        ensure(answer.first().is_none_or(|first| *first == ALERT), (&address, answer))?;
        // A client that takes any certificate gets as far as having none of its own.
        let client = reqwest::Client::builder().no_proxy().danger_accept_invalid_certs(true).build()?;
        let answer = tokio::runtime::Runtime::new()?
            .block_on(async { client.get(format!("https://{address}/incx")).send().await });
        ensure(answer.is_err(), answer)?;
    }

    cluster.executors.push(executor);
    has(&cluster.build(&site, &["--select", "m"])?.ends_with(0)?, "executor(s)")?;
    same(
        rows(&site, "select * from m")?,
        rows(&site, "select id % 997 as part, count(*) as n from facts group by 1")?,
    )?;
    let mut logs = cluster.executors.iter().chain([&cluster.scheduler]);
    ensure(logs.all(|process| !process.log().contains(SECRET)), "a log has the secret")
}
