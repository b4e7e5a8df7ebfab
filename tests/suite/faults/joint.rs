//! Commits of several tables under failed calls, kills and races. A reader sees all of each, or none.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use incx::run::RunOptions;
use incx::{Connection, Tuning};
use libtest_mimic::Trial;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::calls::InBucket;
use super::ensure;
use super::flaky::{Fault, Flaky};
use super::processes::{Running, setting};
use super::server::{Site, on_azurite, on_minio};
use super::workload::Model;
use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

/// Something that changes several tables, and a query of two numbers that are equal unless it is torn.
struct Work {
    name: &'static str,
    setup: &'static str,
    /// Statements, or else the models to build, and whether atomically.
    action: Result<&'static str, (&'static str, bool)>,
    probe: &'static str,
}

const WORKS: [Work; 6] = [
    Work {
        name: "swap",
        setup: "create table heads as select 0 as n; create table tails as select 1 as n",
        action: Ok("alter table heads swap with tails"),
        probe: "select heads.n::bigint, (1 - tails.n)::bigint from heads, tails",
    },
    Work {
        name: "schema_swap",
        setup: "create table blue.t as select 0 as n; create table green.t as select 1 as n; create view blue.v as select 1 as n",
        action: Ok("alter schema blue swap with green"),
        probe: "select b.n::bigint, (1 - g.n)::bigint from blue.t b, green.t g",
    },
    Work {
        name: "rename",
        setup: "create table one.t as select 1 as n",
        action: Ok("alter schema if exists one rename to two"),
        probe: "select max(iff(lower(table_schema) = 'two', 1, 0))::bigint, (1 - max(iff(lower(table_schema) = 'one', 1, 0)))::bigint
            from information_schema.tables",
    },
    Work {
        name: "transaction",
        setup: "create table credit as select 0 as n; create table debit as select 0 as n",
        action: Ok("begin; update credit set n = n + 1; insert into debit values (1); commit"),
        probe: "select (select n from credit)::bigint, (select sum(n) from debit)::bigint",
    },
    Work {
        name: "hooks",
        setup: "create table audit (n int)",
        action: Err(("hooked", false)),
        probe: "select (select count(*) from audit), (select max(n) from hooked)::bigint",
    },
    Work {
        name: "atomic_build",
        setup: "select 1",
        action: Err(("tally+", true)),
        probe: "select (select n from total)::bigint, (select max(n) from tally)::bigint",
    },
];

const TALLY: &str =
    "{% if is_incremental() %} select max(n) + 1 as n from {{ this }} {% else %} select 1 as n {% endif %}";

pub fn trials() -> Vec<Trial> {
    let in_memory = |work: &'static Work| {
        Trial::test(format!("faults::each_call::{}", work.name), || {
            fail_each_call(work, &|| Ok(Arc::new(InMemory::new())), 1)
        })
    };
    let mut trials: Vec<_> = WORKS.iter().map(in_memory).collect();
    trials.extend([
        Trial::test("faults::joint_calls", calls_on_disk),
        on_minio("joint_calls", calls_in_bucket),
        Trial::test("faults::joint_kills", || kills(Site::local()?)),
        on_minio("joint_kills", kills),
        on_azurite("joint_calls", calls_in_bucket),
        on_azurite("joint_kills", kills),
    ]);
    trials
}

fn write_models(sandbox: &Sandbox) -> Checked {
    let hook = "post_hook='insert into audit values (1)'";
    sandbox.write("models/hooked.sql", &format!("{{{{ config(materialized='incremental', {hook}) }}}} {TALLY}"))?;
    sandbox.write("models/tally.sql", &format!("{{{{ config(materialized='incremental') }}}} {TALLY}"))?;
    sandbox.write("models/total.sql", "{{ config(materialized='table') }} select count(*) as n from {{ ref('tally') }}")
}

fn execute(session: &Session, sql: &str) -> incx::Result<()> {
    let connection = Connection::new(&session.engine, &session.runner.project().target().into());
    session.runtime.block_on(connection.execute(&sql.into())).map(drop)
}

impl Work {
    fn prepare(&self, session: &Session) -> Checked {
        execute(session, self.setup)?;
        ensure(self.action.is_ok() || self.succeeds(session)?, self.name)
    }

    fn succeeds(&self, session: &Session) -> Checked<bool> {
        let (models, atomic) = match self.action {
            Ok(sql) => return Ok(execute(session, sql).is_ok()),
            Err(build) => build,
        };
        let mut options = RunOptions { atomic: Some(atomic), ..RunOptions::default() };
        options.nodes.select = vec![models.to_owned()];
        Ok(session.runtime.block_on(session.runner.run(&options, &mut |_| {}))?.succeeded())
    }

    fn arguments(&self) -> Vec<&str> {
        match self.action {
            Ok(sql) => vec!["query", sql],
            Err((models, atomic)) => vec!["build", "--select", models, if atomic { "--atomic" } else { "--no-atomic" }],
        }
    }

    /// A number that each success changes.
    fn progress(&self, session: &Session) -> Checked<i64> {
        let row = session.query(self.probe)?;
        let [one, other] = [0, 1].map(|at| row.column(at).as_primitive::<Int64Type>().value(0));
        same((self.name, one), (self.name, other)).map(|()| one)
    }
}

/// Makes an empty store.
type NewStore<'a> = &'a dyn Fn() -> Checked<Arc<dyn ObjectStore>>;

fn calls_on_disk() -> Checked {
    let root = tempfile::tempdir()?;
    fail_some_calls(&|| Ok(Arc::new(LocalFileSystem::new_with_prefix(tempfile::tempdir_in(&root)?.keep())?)))
}

fn calls_in_bucket(site: Site) -> Checked {
    fail_some_calls(&|| Ok(Arc::new(PrefixStore::new(site.client()?.0, uuid::Uuid::new_v4().to_string()))))
}

/// A real store is slow to fill, so only a sample of the calls fails unless all are asked for.
fn fail_some_calls(new_store: NewStore) -> Checked {
    let step = setting("INCX_CALL_STEP", 23)? as usize;
    WORKS.iter().try_for_each(|work| fail_each_call(work, new_store, step))
}

fn fail_each_call(work: &Work, new_store: NewStore, step: usize) -> Checked {
    let (world, tuning) = (InBucket::new(Model::Seed)?, Tuning::default());
    write_models(&world.sandbox)?;
    let first = world.open(world.files.clone(), &tuning)?;
    work.prepare(&first)?;
    let old = work.progress(&first)?;
    let survives = |files, flaky: &Flaky, fault: Fault| {
        let (victim, onlooker) = (world.open(Arc::new(flaky.clone()), &tuning)?, world.open(files, &tuning)?);
        let has_succeeded = scope(|threads| {
            let victim = threads.spawn(|| work.succeeds(&victim));
            while !victim.is_finished() {
                work.progress(&onlooker)?;
                sleep(Duration::from_millis(50));
            }
            victim.join().map_err(|_| "the work panicked")?
        })?;
        let now = work.progress(&onlooker)?;
        ensure(if has_succeeded { now == old + 1 } else { now == old || now == old + 1 && fault.lasts() }, now)?;
        ensure(work.succeeds(&onlooker)?, "the next run failed")?;
        ensure(work.progress(&onlooker)? != now || (work.name, now) == ("rename", 1), "the next run did nothing")?;
        for table in onlooker.runtime.block_on(onlooker.engine.tables())? {
            let problems = onlooker.runtime.block_on(onlooker.engine.check(&table))?.problems;
            ensure(problems.is_empty(), problems)?;
        }
        Checked::Ok(())
    };
    for fault in Fault::ALL {
        for at in (step / 4..).step_by(step) {
            let (from, files) = (&world.files, new_store()?);
            let to = &files;
            first.runtime.block_on(from.list(None).try_for_each_concurrent(8, |file| async move {
                to.put(&file.location, from.get(&file.location).await?.bytes().await?.into()).await.map(drop)
            }))?;
            let flaky = Flaky::new(files.clone(), fault, at);
            survives(files, &flaky, fault)
                .map_err(|why| format!("{}, {flaky}: {}", work.name, why.message().unwrap_or_default()))?;
            if !flaky.has_struck() {
                ensure(at >= 3, "the work made hardly any call")?;
                break;
            }
        }
    }
    Ok(())
}

/// Kills each kind of work at random moments, beside a reader, a vacuum and a rival atomic build.
fn kills(mut site: Site) -> Checked {
    site.env.insert("INCX_TUNING".into(), "retention=1h,grace=0s".into());
    write_models(&site.sandbox)?;
    let (session, works) = (site.open()?, WORKS.iter().filter(|work| work.name != "rename").collect::<Vec<_>>());
    works.iter().try_for_each(|work| work.prepare(&session))?;
    let is_over = AtomicBool::new(false);
    let until_over = |step: &dyn Fn() -> Checked| {
        let outcome = std::iter::repeat_with(step).take_while(|_| !is_over.load(SeqCst)).collect::<Checked>();
        is_over.store(true, SeqCst);
        outcome
    };
    let read = || works.iter().try_for_each(|work| work.progress(&session).map(drop));
    // Their pauses leave the others a chance to win.
    let paced = |arguments: &[&str]| {
        let began = Instant::now();
        site.run(arguments).map(|_| sleep(2 * began.elapsed()))
    };
    scope(|threads| {
        let others = [
            threads.spawn(|| until_over(&read)),
            threads.spawn(|| until_over(&|| paced(&["vacuum"]))),
            threads.spawn(|| until_over(&|| paced(&["build", "--atomic", "--select", "tally+"]))),
        ];
        let killed = kill_in_turn(&site, &works, &is_over);
        is_over.store(true, SeqCst);
        others.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?).and(killed)
    })?;
    for work in &works {
        let before = work.progress(&session)?;
        site.run(&work.arguments())?;
        ensure(work.progress(&session)? != before, work.name)?;
    }
    site.run(&["check"]).map(drop)
}

fn kill_in_turn(site: &Site, works: &[&Work], is_over: &AtomicBool) -> Checked {
    let (mut left, seed) = (setting("INCX_KILLS", 10)?, setting("INCX_KILL_SEED", 1)?);
    for (turn, work) in works.iter().cycle().enumerate() {
        if left == 0 || is_over.load(SeqCst) {
            break;
        }
        // A whole run shows that it recovers, and how long it takes. A transaction is not run again by itself.
        let (began, whole) = (Instant::now(), site.incx(&work.arguments()).stdin(Stdio::null()).output()?);
        let has_lost = work.name == "transaction" && String::from_utf8_lossy(&whole.stderr).contains("rolled back");
        ensure(whole.status.success() || has_lost, whole)?;
        // The commit is in a run's later part.
        let moment = 400 + xxh3_64_with_seed(&turn.to_le_bytes(), seed) % 600;
        let (span, mut victim) = (began.elapsed(), Running::start(site.incx(&work.arguments()))?);
        sleep(span * moment as u32 / 1000);
        left -= u64::from(!victim.has_ended());
    }
    Ok(())
}
