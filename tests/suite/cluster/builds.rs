//! A cluster builds the tables that one process does.

use std::fs;

use incx::run::Outcome;
use itertools::Itertools;
use libtest_mimic::Trial;
use rand::SeedableRng;
use rand::rngs::StdRng;
use regex::{Captures, Regex};

use super::processes::{Cluster, SMALL_FILES, has, rows, with_facts};
use crate::faults::ensure;
use crate::faults::server::{Site, on_minio};
use crate::{Checked, history, joins, same};

/// A join, an aggregate and a window, over an input with deletion vectors.
const ENRICHED: &str = "{{ config(materialized='incremental', unique_key='id', cluster_by='happened') }}
with totals as (select kind, count(*) as rows_of_kind from {{ ref('facts') }} where id < 9000 group by kind)
select f.*, p.code, t.rows_of_kind, row_number() over (partition by f.person order by f.id) as visit
from {{ ref('facts') }} f left join {{ ref('people') }} p using (person) left join totals t using (kind)
{% if is_incremental() %} qualify f.id > (select max(id) from {{ this }}) or f.id % 13 = {{ var('load', 1) }} {% endif %}";

pub fn trials() -> Vec<Trial> {
    vec![
        on_minio("cluster::a_local_run_continues_a_table_that_two_executors_built", continues),
        on_minio("cluster::snowflake_queries", |site| queries(site, "snowflake")),
        Trial::test("cluster::duckdb_queries", || queries(Site::local()?, "duckdb")),
        Trial::test("cluster::large_batches_of_each_strategy", strategies),
        Trial::test("cluster::sources_of_each_format", sources),
        Trial::test("cluster::dates_get_whole_files", layout),
        Trial::test("cluster::random_joins", random_joins),
        Trial::test("cluster::random_histories", || {
            let site = Site::local()?;
            history::on_cluster(&Cluster::start(&site, 2)?.address)
        }),
    ]
}

fn same_tables(site: &Site, one: &str, other: &str) -> Checked {
    let (one, other) = (rows(site, &format!("select * from {one}"))?, rows(site, &format!("select * from {other}"))?);
    let difference = one.iter().zip_longest(&other).find(|pair| pair.clone().both().is_none_or(|(a, b)| a != b));
    ensure(difference.is_none(), (one.len(), other.len(), difference))
}

fn write_twice(site: &Site, name: &str, sql: &str) -> Checked {
    ["here", "there"]
        .iter()
        .try_for_each(|place| site.sandbox.write(&format!("models/{place}/{name}_{place}.sql"), sql))
}

fn line_of<'a>(log: &'a str, model: &str) -> Checked<&'a str> {
    let line = log.lines().find(|line| line.split_whitespace().nth(1) == Some(model));
    Ok(line.ok_or_else(|| format!("no line for {model} in:\n{log}"))?)
}

fn continues(site: Site) -> Checked {
    let site = with_facts(site, "snowflake")?;
    let objects = site.objects()?;
    ensure(objects.iter().any(|object| object.location.as_ref().contains("facts/data/deletion_vector")), "no vector")?;
    write_twice(&site, "m", ENRICHED)?;
    let cluster = Cluster::start(&site, 2)?;
    has(&cluster.build(&site, &["--select", "m_there"])?.ends_with(0)?, "written by 2 executor(s)")?;
    cluster.executors.iter().try_for_each(|executor| has(&executor.log(), "file(s) of lake.main.m_there"))?;
    site.run(&["build", "--select", "m_here"])?;
    same(rows(&site, "select count(*) as n from m_there")?, vec!["13000".to_owned(), "n".to_owned()])?;
    same_tables(&site, "m_here", "m_there")?;

    // A small batch stays here, even when there is a cluster.
    let jobs = cluster.scheduler.log();
    let log = cluster.build(&site, &["--select", "facts m_there", "--vars", "{load: 3}"])?.ends_with(0)?;
    has(line_of(&log, "m_there")?, "incremental: 1000 inserted")?;
    same(cluster.scheduler.log(), jobs)?;
    site.run(&["build", "--select", "m_here", "--vars", "{load: 3}", "--full-refresh"])?;
    same_tables(&site, "m_here", "m_there")?;
    site.run(&["check"]).map(drop)
}

fn queries(site: Site, dialect: &str) -> Checked {
    let site = with_facts(site, dialect)?;
    let (all, model, mut cases) =
        (fs::read_to_string(site.sandbox.path("queries.sql"))?, Regex::new(r"\b[FKP]\b")?, Vec::new());
    for (head, sql) in all.split("\n-- name: ").skip(1).filter_map(|query| query.split_once('\n')) {
        let words = head.split(' ').collect_vec();
        let reference = |letter: &Captures| match &letter[0] {
            "F" => "{{ ref('facts') }}",
            "K" => "{{ ref('kinds') }}",
            _ => "{{ ref('people') }}",
        };
        if [dialect, "both"].contains(&words[1]) {
            write_twice(&site, words[0], &model.replace_all(sql, reference))?;
            cases.push((words[0], words.contains(&"local")));
        }
    }
    let cluster = Cluster::start(&site, 2)?;
    let log = cluster.build(&site, &["--select", "there"])?.ends_with(0)?;
    site.run(&["build", "--select", "here"])?;
    for (name, is_local) in cases {
        let there = format!("{name}_there");
        let has_rows = !line_of(&log, &there)?.contains(": 0 inserted");
        let checked = same(log.contains(&format!("`{there}` is built here")), is_local)
            .and_then(|()| same(line_of(&log, &there)?.contains("written by"), has_rows && !is_local))
            .and_then(|()| same_tables(&site, &format!("{name}_here"), &there));
        checked.map_err(|failure| format!("{name}: {}\n{log}", failure.message().unwrap_or_default()))?;
    }
    Ok(())
}

fn strategies() -> Checked {
    let mut site = with_facts(Site::local()?, "snowflake")?;
    let recent = "{% if is_incremental() %} where id >= 11500 {% endif %}";
    let cases = [
        ("appended", "incremental_strategy='append'", recent),
        ("merged", "incremental_strategy='merge', unique_key='id'", ""),
        (
            "added",
            "incremental_strategy='merge', unique_key='id'",
            "where {{ 'id >= 13000' if is_incremental() else 'true' }}",
        ),
        ("replaced", "incremental_strategy='delete+insert', unique_key='person'", recent),
        ("random_keys", "incremental_strategy='merge', unique_key='code'", recent),
        (
            "overwritten",
            "incremental_strategy='insert_overwrite', partition_by={'field': 'kind', 'data_type': 'int64'}",
            recent,
        ),
        (
            "batched",
            "incremental_strategy='microbatch', event_time='happened', batch_size='day', begin='2025-03-01'",
            "",
        ),
    ];
    for (name, config, filter) in cases {
        let select = "select *, md5(id::text) as code from {{ ref('facts') }}";
        write_twice(&site, name, &format!("{{{{ config(materialized='incremental', {config}) }}}} {select} {filter}"))?;
    }
    site.env.insert("INCX_TUNING".into(), format!("{SMALL_FILES},cluster_rows=1"));
    let cluster = Cluster::start(&site, 2)?;
    let days = ["--event-time-start", "2025-03-08", "--event-time-end", "2025-03-11"];
    for load in ["{load: 2}", "{load: 3}"] {
        site.run(&[&["build", "--select", "facts here", "--vars", load], &days[..]].concat())?;
        let log = cluster.build(&site, &[&["--select", "there"], &days[..]].concat())?.ends_with(0)?;
        for (name, ..) in cases {
            has(line_of(&log, &format!("{name}_there"))?, "written by")?;
            same_tables(&site, &format!("{name}_here"), &format!("{name}_there"))?;
        }
    }
    has(
        &cluster.executors.iter().map(|executor| executor.log()).join(""),
        "index run(s) of lake.main.random_keys_there",
    )?;
    site.run(&["check"])?;
    same(site.run(&["vacuum", "--dry-run", "--tuning", "grace=0s"])?.contains(".parquet"), false)
}

fn sources() -> Checked {
    let site = with_facts(Site::local()?, "duckdb")?;
    let cluster = Cluster::start(&site, 2)?;
    for (name, ending, reader) in
        [("p", "parquet", "read_parquet"), ("c", "csv", "read_csv"), ("j", "json", "read_json")]
    {
        for part in 0..4 {
            let file = site.sandbox.place(format!("raw/{name}/part={part}/rows.{ending}"))?;
            let sql = format!("select * from facts where id % 4 = {part} and id < 2000");
            site.run(&["query", "--output", &file.display().to_string(), &sql])?;
        }
        let files = format!("{reader}('raw/{name}/*/*.{ending}', hive_partitioning = true, filename = true)");
        write_twice(&site, name, &format!("select * from {files} where part > 0"))?;
        site.run(&["build", "--select", &format!("{name}_here")])?;
        let log = cluster.build(&site, &["--select", &format!("{name}_there")])?.ends_with(0)?;
        has(&log, "1500 inserted, 0 updated, 0 deleted, 0 unchanged; read 3 of 4 input files; written by 2")?;
        same_tables(&site, &format!("{name}_here"), &format!("{name}_there"))?;
    }
    Ok(())
}

/// However rows reach the writers, a later run can prune by date, and opens no crowd of small files.
fn layout() -> Checked {
    let site = with_facts(Site::local()?, "duckdb")?;
    let cluster = Cluster::start(&site, 2)?;
    let cases = [
        ("shuffled", "select * from {{ ref('facts') }} qualify count(*) over (partition by person) > 0", "3 of 28"),
        ("thin", "select min(happened) as happened from {{ ref('facts') }} group by happened::date", "1 of 1"),
    ];
    for (name, sql, files) in cases {
        site.sandbox.write(&format!("models/{name}.sql"), &format!("{{{{ config(cluster_by='happened') }}}} {sql}"))?;
        cluster.build(&site, &["--select", name])?.ends_with(0)?;
        site.sandbox
            .write("models/one_day.sql", &format!("select * from {name} where happened::date = '2025-03-04'"))?;
        let built = site.incx(&["build", "--select", "one_day"]).output()?;
        has(&String::from_utf8([built.stdout, built.stderr].concat())?, &format!("read {files} input files"))?;
    }
    Ok(())
}

/// Through the library, with sides that are sent whole and sides that are shuffled.
fn random_joins() -> Checked {
    let (site, mut sandbox) = (Site::local()?, joins::tables()?);
    let cluster = Cluster::start(&site, 2)?;
    sandbox.cluster = Some(cluster.address.clone());
    for seed in 0..joins::count(12)? {
        let sql = joins::query(&mut StdRng::seed_from_u64(seed));
        sandbox.write("models/m.sql", &format!("{{{{ config(materialized='table') }}}} {sql}"))?;
        let session = sandbox.open(&["file_rows=3000", "file_rows=30000"][seed as usize % 2].parse()?)?;
        let is_remote = matches!(session.build("m", false)?, Outcome::Built(built) if built.executors == 1);
        let compared = same(session.query("select * from m")?.columns(), session.query(&sql)?.columns());
        same(is_remote, true)
            .and(compared)
            .map_err(|failure| format!("{sql}\n{}", failure.message().unwrap_or_default()))?;
    }
    Ok(())
}
