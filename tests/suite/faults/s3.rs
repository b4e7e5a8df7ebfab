//! What is particular to buckets: request counts, the cache, sources in a bucket, and errors that name their cause.

use std::net::TcpListener;

use arrow::array::AsArray;
use bytes::Bytes;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType as Compression;
use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt, stream};
use incx::{RelationName, Requests, Scope, Tuning};
use itertools::Itertools;
use libtest_mimic::Trial;
use object_store::{ObjectStore, ObjectStoreExt};

use super::calls::InBucket;
use super::ensure;
use super::server::{SECRET_KEY, Site, on_azurite, on_minio, pretend_store};
use super::workload::{self, Model};
use crate::sandbox::Session;
use crate::{Checked, same};

const EVENTS: &str = "
{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='id', cluster_by=['day']) }}
select * from read_parquet('s3://bucket/raw/*.parquet') where id >= batch * 6
{% if is_incremental() %} and day >= (select max(day) from {{ this }}) - 3 {% endif %}";

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("s3::requests_do_not_grow_with_history", requests),
        Trial::test("s3::the_cache_serves_reads_and_hides_no_damage", cache),
        Trial::test("s3::compressed_text_is_read_and_never_in_part", compressed),
        Trial::test("s3::an_object_is_loaded_once", load),
        Trial::test("s3::an_unfit_or_absent_server_is_named", unfit_servers),
        on_minio("a_wrong_bucket_or_key_is_named", wrong_settings),
        on_minio("every_command_works", |site| every_command(with_profile(site)?)),
        on_minio("sources_match_globs_and_may_not_change", sources),
        on_minio("globs_leave_out_leftovers_and_refuse_tables", leftovers),
        on_minio("a_large_file_goes_in_parts", large_file),
        on_azurite("a_wrong_container_or_key_is_named", wrong_azure_settings),
        on_azurite("every_command_works", every_command),
        on_azurite("sources_match_globs_and_may_not_change", sources),
        on_azurite("globs_leave_out_leftovers_and_refuse_tables", leftovers),
        on_azurite("a_large_file_goes_in_parts", large_file),
    ]
}

fn requests() -> Checked {
    let mut world = InBucket::new(Model::DeleteInsert)?;
    world.cache_megabytes = 100;
    world.sandbox.write("models/by_deleteinsert.sql", EVENTS)?;
    // A day fills a file, as in a real table of events.
    let tuning = Tuning { file_rows: 6, ..Tuning::default() };
    let run = |number| {
        world.land(number)?;
        let session = world.open(world.files.clone(), &tuning)?;
        let outcome = session.build(&Model::DeleteInsert.name(), false)?;
        ensure(!outcome.is_failure(), outcome).map(|()| session.engine.requests())
    };
    let counts: Vec<Requests> = (1..=50).map(run).try_collect::<_, _, libtest_mimic::Failed>()?;
    // Checkpoints give the counts a period of ten runs.
    same(&counts[20..30], &counts[40..50])?;
    // This run also folds eleven files of run records into one.
    same(counts[40], Requests { reads: 7 + 11, writes: 6 + 2, lists: 5, deletes: 11 })
}

fn cache() -> Checked {
    let (model, tuning) = (Model::Merge, Tuning::default());
    let mut world = InBucket::new(model)?;
    world.cache_megabytes = 100;
    for number in 1..=3 {
        world.land(number)?;
        world.open(world.files.clone(), &tuning)?.build(&model.name(), false)?;
    }
    let reads_of_a_scan = || -> Checked<u64> {
        let session = world.open(world.files.clone(), &tuning)?;
        same(model.load_held(&session)?, 3).map(|()| session.engine.requests().reads)
    };
    let written_through = reads_of_a_scan()?;
    std::fs::remove_dir_all(world.sandbox.path("cache"))?;
    let (cold, warm) = (reads_of_a_scan()?, reads_of_a_scan()?);
    // The log is always read: two pointers, and three commits.
    same((written_through, cold > 5, warm), (5, true, 5))?;

    world.land(4)?;
    let session = world.open(world.files.clone(), &tuning)?;
    session.build(&model.name(), true)?;
    let objects: Vec<_> = block_on(world.files.list(Some(&"lake".into())).try_collect())?;
    let data = objects.iter().filter(|object| object.location.extension() == Some("parquet"));
    let newest = data.max_by_key(|object| object.last_modified).ok_or("no data file")?;
    block_on(world.files.put(&newest.location, vec![0; newest.size as usize].into()))?;
    let checked = session.runtime.block_on(session.engine.check(&RelationName::new("lake", "main", model.name())))?;
    ensure(checked.problems.iter().any(|problem| problem.message().contains(newest.location.as_ref())), checked)
}

fn load() -> Checked {
    let world = InBucket::new(Model::Seed)?;
    let env =
        [("AWS_ENDPOINT_URL", "http://127.0.0.1:9"), ("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key")];
    let env = Some(env.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
    let access = incx::Access { env, store: Some(world.files.clone()) };
    let session = world.sandbox.open_lake(None, &Tuning::default(), access)?;
    let options = incx::LoadOptions { files: vec!["s3://bucket/in/**/*.csv".into()], ..Default::default() };
    let load_after_putting = |key: &str, text: &'static str| -> Checked<u64> {
        block_on(world.files.put(&object_store::path::Path::parse(key)?, text.into()))?;
        let table = RelationName::new("lake", "raw", "t");
        Ok(session.runtime.block_on(session.engine.load(&table, &options))?.files_loaded)
    };
    same(load_after_putting("in/day=1/a.csv", "id\n10\n")?, 1)?;
    same(load_after_putting("in/day=1/a.csv", "id\n10\n")?, 0)?;
    same(load_after_putting("in/day=2/a.csv", "id\n10\n")?, 1)?;
    let changed = load_after_putting("in/day=2/a.csv", "id\n20\n");
    ensure(format!("{changed:?}").contains("has changed since it was loaded"), changed)?;
    same(&*one_value(&session, "select sum(id + day)::varchar from raw.t")?, "23")
}

fn compressed() -> Checked {
    let world = InBucket::new(Model::Seed)?;
    let session = world.open(world.files.clone(), &Tuning::default())?;
    let texts = [
        ("csv", format!("id\n{}\n", (1..=2000).join("\n"))),
        ("jsonl", (1..=2000).map(|id| format!("{{\"id\": {id}}}\n")).join("")),
    ];
    let kinds =
        [("gz", Compression::GZIP), ("zst", Compression::ZSTD), ("bz2", Compression::BZIP2), ("xz", Compression::XZ)];
    for ((format, text), (ending, compression)) in texts.iter().cartesian_product(kinds) {
        let packed = |part: &str| {
            let plain = stream::iter([Ok(Bytes::from(part.to_owned()))]).boxed();
            block_on(compression.convert_to_compress_stream(plain)?.try_collect::<Vec<_>>()).map(|all| all.concat())
        };
        // Two streams in one file, as appending to it gives.
        let (head, tail) = text.split_at(text.len() / 2);
        let (name, whole) = (format!("ids.{format}.{ending}"), [packed(head)?, packed(tail)?].concat());
        for (bytes, is_whole) in [(&whole[..], true), (&whole[..whole.len() - 9], false)] {
            std::fs::write(world.sandbox.path(&name), bytes)?;
            world.put(&name, bytes.to_vec())?;
            for location in [name.clone(), format!("s3://bucket/{name}")] {
                match one_value(&session, &format!("select sum(id)::varchar from '{location}'")) {
                    Ok(sum) => same((&location, is_whole, &*sum), (&location, true, "2001000"))?,
                    Err(error) => ensure(!is_whole && error.message().is_some_and(|text| text.contains(&name)), error)?,
                }
            }
        }
    }
    Ok(())
}

fn one_value(session: &Session, sql: &str) -> Checked<String> {
    let text = arrow::compute::cast(session.query(sql)?.column(0), &arrow::datatypes::DataType::Utf8)?;
    Ok(text.as_string::<i32>().value(0).to_owned())
}

fn build_fails_with(site: &Site, cause: &str) -> Checked {
    site.sandbox.write("models/one.sql", "{{ config(materialized='table') }} select 1 as id")?;
    let done = site.incx(&["build"]).env("AWS_MAX_ATTEMPTS", "2").output()?;
    let said = String::from_utf8([done.stdout, done.stderr].concat())?;
    ensure(done.status.code() == Some(1) && said.contains(cause) && !said.contains(SECRET_KEY), said)
}

fn unfit_servers() -> Checked {
    build_fails_with(&Site::at_port(pretend_store("200 OK")?)?, "ignores conditional writes")?;
    build_fails_with(&Site::at_port(pretend_store("501 Not Implemented")?)?, "does not support conditional writes")?;
    let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    build_fails_with(&Site::at_port(closed)?, &format!("cannot reach http://127.0.0.1:{closed}"))
}

fn wrong_settings(mut site: Site) -> Checked {
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        let right = site.env.insert(name.into(), format!("{SECRET_KEY}-mistyped")).unwrap_or_default();
        build_fails_with(&site, "the credentials were refused")?;
        site.env.insert(name.into(), right);
    }
    site.lake = "s3://never-made/lake".into();
    build_fails_with(&site, "the bucket does not exist")
}

fn wrong_azure_settings(mut site: Site) -> Checked {
    let right = site.env.insert("AZURE_STORAGE_ACCOUNT_KEY".into(), "bWlzdHlwZWQ=".into()).unwrap_or_default();
    build_fails_with(&site, "access was denied")?;
    site.env.insert("AZURE_STORAGE_ACCOUNT_KEY".into(), right);
    site.lake = "az://never-made/lake".into();
    build_fails_with(&site, "the bucket does not exist")
}

/// Moves the keys and the endpoint to a profile.
fn with_profile(mut site: Site) -> Checked<Site> {
    let mut profile = "[profile test]\n".to_owned();
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"] {
        let setting = name.to_lowercase().replace("aws_endpoint", "endpoint");
        profile += &format!("{setting} = {}\n", site.env.remove(name).unwrap_or_default());
    }
    site.env.insert("AWS_PROFILE".into(), "test".into());
    site.sandbox.write(".aws/config", &profile).map(|()| site)
}

fn every_command(site: Site) -> Checked {
    site.sandbox.copy("data/demo", ".")?;
    let orders = |table| site.run(&["query", "--format", "csv", &format!("select * from {table} order by 1")]);
    site.run(&["build"])?;
    let first = orders("fct_orders")?;
    site.run(&["clone", "fct_orders", "\"Copy 100%\""])?;
    site.sandbox.copy("data/demo/next_load", "raw/load_2")?;
    for verb in ["seed", "run", "test", "compile", "optimize", "vacuum", "check"] {
        site.run(&[verb])?;
    }
    ensure(orders("fct_orders")? != first && site.run(&["history", "fct_orders"])?.lines().count() > 2, "no change")?;
    site.run(&["restore", "fct_orders", "--version", "1"])?;
    same([&orders("fct_orders")?, &orders("\"Copy 100%\"")?], [&first, &first])
}

fn sources(site: Site) -> Checked {
    let [(_, parquet), (_, csv)] = workload::files(1)?;
    let exact = site.put("day=1/a b+é%20.parquet", parquet.clone())?;
    site.put("day=2/deep/b.parquet", parquet)?;
    site.put("c.jsonl", b"{\"id\": 1}\n".into())?;
    let (text, session, raw) = (site.put("c.csv", csv.clone())?, site.open()?, format!("{}-raw", site.lake));
    let patterns =
        [("*/*.parquet", "6"), ("**/*.parquet", "12"), ("day=2/*/?.parquet", "6"), ("*.csv", "6"), ("c.jsonl", "1")];
    for (pattern, rows) in patterns {
        same(
            (pattern, &*one_value(&session, &format!("select count(id)::varchar from '{raw}/{pattern}'"))?),
            (pattern, rows),
        )?;
    }
    same(&*one_value(&session, &format!("select sum(id) from '{exact}'"))?, "51")?;
    let absent = session.query(&format!("select * from '{raw}/absent.csv'")).err();
    ensure(format!("{absent:?}").contains("no file matches"), absent)?;

    // The first batch is handed over before the last file is opened.
    (0..8).try_for_each(|number| site.put(&format!("a{number}.csv"), csv.clone()).map(drop))?;
    let query = format!("select id from '{raw}/*.csv'").as_str().into();
    let rows = session.runtime.block_on(session.engine.query(&Scope::default(), &query))?;
    site.put("c.csv", csv.iter().map(|&byte| if byte == b'7' { b'8' } else { byte }).collect())?;
    let outcome = session.runtime.block_on(rows.try_collect::<Vec<_>>());
    ensure(format!("{outcome:?}").contains(&format!("`{text}` changed while it was being read")), outcome)
}

fn leftovers(site: Site) -> Checked {
    let [(_, parquet), _] = workload::files(1)?;
    let parts = ["out.parquet/0", "out.parquet/_temporary/0/0", "out.parquet/.0", "delta/day=1/0", "iceberg/data/0"];
    parts.iter().try_for_each(|part| site.put(&format!("{part}.parquet"), parquet.clone()).map(drop))?;
    for log in
        ["out.parquet/_SUCCESS", "delta/_delta_log/00000000000000000000.json", "iceberg/metadata/v1.metadata.json"]
    {
        site.put(log, b"{}".into())?;
    }
    let session = site.open()?;
    let count = |pattern| format!("select count(id)::varchar from read_parquet('{}-raw/{pattern}')", site.lake);
    for pattern in ["out.parquet", "out.parquet/", "*.parquet", "out.parquet/*", "out.parquet/**/*.parquet"] {
        same((pattern, &*one_value(&session, &count(pattern))?), (pattern, "6"))?;
    }
    for (pattern, table) in [
        ("delta", "a Delta Lake table"),
        ("delta/day=1/*.parquet", "a Delta Lake table"),
        ("**/*.parquet", "a Delta Lake table"),
        ("iceberg/data/*.parquet", "an Iceberg table"),
    ] {
        let refusal = session.query(&count(pattern)).err();
        ensure(format!("{refusal:?}").contains(table), (pattern, refusal))?;
    }
    Ok(())
}

fn large_file(site: Site) -> Checked {
    let hashes = (0..32).map(|salt| format!("md5(event_id::varchar || '/{salt}')")).join(" || ");
    let rows = format!("select {hashes} as noise from generate_events(0, 1, 70000, 1, 'integer')");
    site.sandbox.write("models/large.sql", &format!("{{{{ config(materialized='table') }}}} {rows}"))?;
    site.run(&["build"])?;
    // On S3, the ETag of a multipart upload ends in the number of parts.
    let objects = site.objects()?;
    let has_parts = objects.iter().any(|object| object.e_tag.as_ref().is_some_and(|e_tag| e_tag.contains('-')));
    ensure(has_parts || site.lake.starts_with("az:"), objects)?;
    same(&*one_value(&site.open()?, "select sum(length(noise)) from large")?, "71680000")?;
    site.run(&["check"]).map(drop)
}
