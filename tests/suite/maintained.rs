//! Random queries, kept up to date through random changes, always equal the query itself, and are seldom rebuilt.

use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use incx::run::Outcome;
use incx::{Access, Action, Connection, Moment, RelationName, Scope, Tuning};
use itertools::Itertools;
use libtest_mimic::Trial;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::faults::{Fault, Flaky};
use crate::history::plan;
use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

const STEPS: usize = 7;
const GAPS: [&str; 2] = ["keeps state from now on", "another plan"];
const SOURCES: &str = "sources: [{name: raw, schema: main, tables: [{name: a}, {name: b}, {name: src, meta: {external_location: 'raw/*.parquet'}}]}]";

/// Each has the columns `id`, `k`, `d`, `v` and `t`, and reads such rows from `@` and `#`. Ranks have no ties that show.
const SHAPES: [&str; 40] = [
    "select * from @ where v > 2 or v is null",
    "select id, (k + v) % 4 as k, d + 1 as d, v * 2 as v, upper(t) as t from @",
    "select * from @ union all select * from #",
    "select * from @ union select * from #",
    "select distinct k as id, k, d, v % 2 as v, t from @",
    "select count(*) as id, k, d, sum(v)::bigint as v, 'x' as t from @ group by k, d",
    "select count(v) as id, k, date '2025-01-01' as d, (avg(v) * 10)::bigint as v, t from @ group by all having count(*) > 1",
    "select count(*) as id, count_if(v > 3)::bigint as k, date '2025-01-01' as d, sum(v)::bigint as v, 'x' as t from @",
    "select count(distinct id) as id, k, d, max(v) as v, min(t) as t from @ group by k, d",
    "select min(id) as id, k, date_trunc('month', d)::date as d, median(v)::bigint as v, t from @ group by all",
    "select * from @ qualify row_number() over (partition by id order by d desc, k, v, t) = 1",
    "select id, k, d, sum(v) over (partition by k order by d)::bigint as v, t from @",
    "select id, k, d, rank() over (partition by k, lower(t) order by v)::bigint as v, t from @",
    "select x.id, x.k, x.d, x.v + y.v as v, y.t from @ x join # y on x.k = y.k and x.id % 3 = y.id % 3",
    "select x.id, x.k, x.d, y.v, y.t from @ x left join # y on x.k = y.k and y.v > 4",
    "select x.id, x.k, y.d, coalesce(y.v, -1) as v, x.t from # y right join @ x on x.k = y.k and x.d < y.d",
    "select x.* from @ x where exists (select 1 from # y where y.k = x.k and y.v > 6)",
    "select x.* from @ x where not exists (select 1 from # y where y.k = x.k and y.d = x.d)",
    "select x.* from @ x where v = 1 or k in (select k from # where v = 3)",
    "select x.id, x.k, x.d, y.n as v, x.t from @ x left join (select k, max(v) as n from # group by k) y using (k)",
    "select x.* from @ x where v >= (select max(v) from # y where y.k = x.k)",
    "select id, k, d, v, t from @ order by d",
    "select x.id, coalesce(x.k, y.k) as k, y.d, x.v, y.t from @ x full join # y on x.k = y.k and x.id = y.id",
    "select x.id, y.k, x.d, y.v, x.t from @ x full join # y on x.id < y.id - 9",
    "select * from @ order by v desc, id, k, d, t limit 4",
    "select * from @ order by id, k, d, v, t limit 3 offset 2",
    "select count(distinct id) as id, k, d, sum(v)::bigint as v, max(t) as t from @ group by rollup (k, d)",
    "select count(*) as id, k, min(d) as d, median(v)::bigint as v, t from @ group by grouping sets ((k, t), (k))",
    "select count(distinct id) as id, count(distinct k) as k, min(d) as d, max(v) as v, min(t) as t from @",
    "select count(*) as id, k, max(d) as d, sum(v / 4)::bigint as v, 'x' as t from @ group by k having sum(v / 4) > 1",
    "select x.* from @ x join (select k, count(*) as n from # group by k) y on x.id = y.n",
    "select x.* from @ x join (select k, rank() over (order by v) as r from #) y on x.id = y.r and x.k = y.k",
    "select * from @ where v >= (select avg(v) from #)",
    "select id, k, d, v - (select min(id) from #) as v, t from @",
    "select count(v) over (partition by k order by d nulls first) as id, k, d, max(v) over (partition by k order by d nulls first) as v, t from @",
    "select row_number() over (order by id, k, d, v, t) as id, k, d, v, t from @",
    "select * from @ except all select * from #",
    "select k as id, k, d, 1::bigint as v, t from @ intersect select k, k, d, 1, t from #",
    "select x.id, x.k, x.d, y.v, x.t from @ x asof join (select k, d, max(v) as v from # group by all) y match_condition (x.d >= y.d) on x.k = y.k",
    "select x.* from @ x where id not in (select v from # where k = 1)",
];

pub fn trials() -> Vec<Trial> {
    let cases = std::env::var("INCX_MAINTAINED_CASES")
        .ok()
        .and_then(|count| count.parse().ok())
        .unwrap_or(2 * SHAPES.len() as u64);
    (0..cases).map(|seed| Trial::test(format!("maintained::equals_its_query::{seed}"), move || play(seed))).collect()
}

struct World {
    sandbox: Sandbox,
    lake: Arc<InMemory>,
    draw: StdRng,
    tuning: Tuning,
    /// What has been done, for a failure's message.
    story: Vec<String>,
}

fn play(seed: u64) -> Checked {
    let mut world = World {
        sandbox: Sandbox::with_base_project()?,
        lake: Arc::default(),
        draw: StdRng::seed_from_u64(seed),
        // With the smaller row groups, only steps with very few rows keep state.
        tuning: Tuning {
            cost_choice: false,
            row_group_rows: [1 << 17, 64][seed as usize / SHAPES.len() % 2],
            ..Tuning::default()
        },
        story: Vec::new(),
    };
    world
        .play(seed)
        .map_err(|failure| format!("{}\n{}", world.story.join("\n"), failure.message().unwrap_or_default()).into())
}

impl World {
    fn play(&mut self, seed: u64) -> Checked {
        self.sandbox.write("models/sources.yml", SOURCES)?;
        // A model, a view or an ephemeral model lies between the inputs and the last model.
        let inner = *["materialized_view", "table", "view", "ephemeral"].choose(&mut self.draw).unwrap_or(&"view");
        let (first, last) =
            (self.shape(seed as usize, "{{ source('raw', '?') }}"), self.any_shape("{{ ref('inner') }}"));
        self.sandbox.write("models/inner.sql", &format!("{{{{ config(materialized='{inner}') }}}} {first}"))?;
        self.sandbox
            .write("models/m.sql", &format!("{{{{ config(materialized='table', cluster_by=['d']) }}}} {last}"))?;
        self.story.push(format!("{inner}: {first}\nm: {last}"));
        let plain = last
            .replace("{{ ref('inner') }}", &format!("({first})"))
            .replace("{{ source('raw', 'src') }}", "'raw/*.parquet'");
        let plain = plain.replace("{{ source('raw', '", "").replace("') }}", "");
        for table in ["a", "b"] {
            let rows = self.rows(12);
            self.execute(&format!("create table {table} cluster by (d) as {rows}"))?;
        }
        self.land(0)?;
        self.open(self.lake.clone())?.build("m", false)?;
        for _ in 0..STEPS {
            for _ in 0..self.draw.random_range(1..4) {
                self.change()?;
            }
            let session = self.open(self.lake.clone())?;
            let (planned, outcome) = (session.plan("m", false)?, session.build("m", false)?);
            plan::check(&planned, &outcome)?;
            let Outcome::Built(built) = outcome else { return Err(format!("{outcome:?}").into()) };
            same(sorted(&session, "select * from m")?, sorted(&session, &plain)?)?;
            let is_known_gap = built.reason.as_ref().is_some_and(|reason| GAPS.iter().any(|gap| reason.contains(gap)));
            if !matches!(built.action, Action::Maintained | Action::Current) && !is_known_gap {
                return Err(format!("it was rebuilt: {:?}", built.reason).into());
            }
        }
        Ok(())
    }

    fn any_shape(&mut self, input: &str) -> String {
        let at = self.draw.random_range(0..SHAPES.len());
        self.shape(at, input)
    }

    fn shape(&mut self, at: usize, input: &str) -> String {
        let mut table = || ["a", "b", "src"].choose(&mut self.draw).copied().unwrap_or_default();
        let (own, other) = (input.replace('?', table()), format!("{{{{ source('raw', '{}') }}}}", table()));
        SHAPES[at % SHAPES.len()].replace('@', &own).replace('#', &other)
    }

    fn rows(&mut self, count: usize) -> String {
        let mut row = || {
            let mut number = |below: i64| match self.draw.random_bool(0.12) {
                true => "null::bigint".to_owned(),
                false => format!("{}::bigint", self.draw.random_range(0..below)),
            };
            let (id, k, days, v, t) = (number(12), number(4), number(4), number(9), number(3));
            let late = if self.draw.random_bool(0.1) { 400 } else { 0 };
            format!("({id}, {k}, date '2025-01-30' + {days}::int - {late}, {v}, substr('aAb', {t} + 1, 1))")
        };
        format!("select * from (values {}) r(id, k, d, v, t)", (0..count).map(|_| row()).join(", "))
    }

    fn change(&mut self) -> Checked {
        let table = if self.draw.random_bool(0.5) { "a" } else { "b" };
        let (n, file) = (self.draw.random_range(0..4), self.draw.random_range(1..4));
        match self.draw.random_range(0..12) {
            0..3 => {
                let rows = self.rows(3);
                self.execute(&format!("insert into {table} {rows}"))
            }
            3 => self.execute(&format!("update {table} set v = nullif(v + 1, 4), d = d + 1 where id % 4 = {n}")),
            4 => self.execute(&format!("update {table} set k = nullif({n}, 0) where v % 4 = {n} or k is null")),
            5 => self.execute(&format!("delete from {table} where k = {n}")),
            6 | 7 => self.land(file),
            8 => {
                self.story.push(format!("remove {file}"));
                let path = self.sandbox.path(format!("raw/{file}.parquet"));
                Ok(if path.exists() { std::fs::remove_file(path) } else { Ok(()) }?)
            }
            9 | 10 => self.upkeep([table, table, "m"][file - 1], n),
            _ => {
                let flaky = Flaky::new(self.lake.clone(), Fault::FromThenOn, self.draw.random_range(0..60));
                self.story.push(format!("crash: {flaky}"));
                let _either_way = self.open(Arc::new(flaky))?.build("m", false);
                Ok(())
            }
        }
    }

    /// Compacts a table, or else takes it some versions back.
    fn upkeep(&mut self, table: &str, back: u64) -> Checked {
        self.story.push(format!("compact or restore {table}: {back}"));
        let (session, name) = (self.open(self.lake.clone())?, RelationName::new("lake", "main", table));
        session.runtime.block_on(async {
            let latest = session.engine.history(&name).await?.last().map_or(1, |entry| entry.version);
            if back < 2 {
                session.engine.optimize(&name).await?;
            } else {
                session.engine.restore(&name, Moment::Version(latest.saturating_sub(back - 1).max(1))).await?;
            }
            Ok(())
        })
    }

    fn land(&mut self, file: usize) -> Checked {
        let rows = self.rows(4);
        self.story.push(format!("land {file}: {rows}"));
        self.sandbox.write_parquet(&format!("raw/{file}.parquet"), &self.open(self.lake.clone())?.query(&rows)?, 100)
    }

    fn execute(&mut self, sql: &str) -> Checked {
        self.story.push(sql.to_owned());
        let session = self.open(self.lake.clone())?;
        let scope = Scope { namespace: Some(("lake".into(), "main".into())), ..Scope::default() };
        Ok(session.runtime.block_on(Connection::new(&session.engine, &scope).execute(&sql.into())).map(drop)?)
    }

    fn open(&self, store: Arc<dyn ObjectStore>) -> Checked<Session> {
        let access = Access { env: Some([("INCX_CACHE_MB".into(), "0".into())].into()), store: Some(store) };
        self.sandbox.open_lake(Some("s3://memory/lake"), &self.tuning, access)
    }
}

fn sorted(session: &Session, sql: &str) -> Checked<Vec<String>> {
    let rows = session.query(sql)?;
    let row = |at| rows.columns().iter().map(|column| array_value_to_string(column, at).unwrap_or_default()).join(",");
    Ok((0..rows.num_rows()).map(row).sorted().collect())
}
