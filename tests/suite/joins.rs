//! Random joins give the same rows in the order that they are written and in the order that incx chooses.

use libtest_mimic::Trial;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::sandbox::Sandbox;
use crate::{Checked, same};

/// Each has a unique `id`, and a `parent` that is NULL, or no id of the next table, in some rows.
const TABLES: [(&str, u32, u32); 4] =
    [("facts", 140_000, 2_100), ("orders", 2_000, 210), ("users", 200, 22), ("regions", 20, 5)];

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("joins::reordering_and_join_filters_change_no_answer", compare)]
}

/// A project whose tables are built.
pub fn tables() -> Checked<Sandbox> {
    let sandbox = Sandbox::with_base_project()?;
    for (name, rows, parents) in TABLES {
        let columns = format!("range as id, nullif(range * 7 % {parents}, 3) as parent, range % 10 as kind");
        sandbox.write(
            &format!("models/{name}.sql"),
            &format!("{{{{ config(materialized='table') }}}} select {columns} from range({rows})"),
        )?;
    }
    sandbox.open(&"file_rows=4000".parse()?)?.build("facts", false)?;
    Ok(sandbox)
}

pub fn count(default: u64) -> Checked<u64> {
    Ok(std::env::var("INCX_JOIN_QUERIES").map_or(Ok(default), |count| count.parse())?)
}

fn compare() -> Checked {
    let sandbox = tables()?;
    let (chosen, written) = (sandbox.open(&Default::default())?, sandbox.open(&"join_order=off".parse()?)?);
    for seed in 0..count(40)? {
        let sql = query(&mut StdRng::seed_from_u64(seed));
        let [ours, plain] = [&chosen, &written].map(|session| session.query(&sql));
        let compared = ours.and_then(|ours| same(ours.columns(), plain?.columns()));
        compared.map_err(|failure| format!("{sql}\n{}", failure.message().unwrap_or_default()))?;
    }
    Ok(())
}

pub fn query(draw: &mut StdRng) -> String {
    let pick = |draw: &mut StdRng, choices: &[&str]| choices.choose(draw).copied().unwrap_or_default().to_owned();
    let table = |draw: &mut StdRng, at: usize| {
        let forms = [
            "@",
            "@",
            "(select * from @ where kind < 2)",
            "(select * from @ where id < 15)",
            "(select * from @ where id % 97 = 1)",
            "(select id, max(parent) as parent, min(kind) as kind from @ group by id)",
            "(select * from @ order by id limit 150)",
            "(select * from @ qualify row_number() over (partition by kind order by id) < 9)",
        ];
        format!("{} as t{at}", pick(draw, &forms).replace('@', TABLES[at].0))
    };
    let (mut low, mut from, mut tests) = (draw.random_range(0..TABLES.len()), String::new(), vec!["true".to_owned()]);
    let mut high = low;
    from += &table(draw, low);
    while high - low + 1 < TABLES.len() {
        let goes_down = low > 0 && (high + 1 == TABLES.len() || draw.random_bool(0.5));
        (low, high) = if goes_down { (low - 1, high) } else { (low, high + 1) };
        let (next, child) = if goes_down { (low, low) } else { (high, high - 1) };
        let kind = pick(draw, &["inner", "inner", "inner", "inner", "inner", "inner", "left", "right", "full"]);
        let more = pick(draw, &["", "", "", " and @.kind = #.kind", " and @.kind <= #.kind"]);
        let on = format!("@.parent = #.id{more}")
            .replace('@', &format!("t{child}"))
            .replace('#', &format!("t{}", child + 1));
        from += &format!(" {kind} join {} on {on}", table(draw, next));
    }
    for _ in 0..draw.random_range(0..3) {
        let forms = [
            "@.id in (select parent from facts where kind = 3 and id < 900)",
            "@.parent not in (select id from regions where kind > 6)",
            "exists (select 1 from orders o where o.parent = @.id and o.kind <> @.kind)",
            "not exists (select 1 from facts f where f.parent = @.id and f.id < 500)",
            "(@.kind = 1 or @.id in (select id * 3 from users))",
            "@.kind < (select avg(kind) from facts f where f.parent = @.id)",
            "@.kind = t3.kind",
        ];
        tests.push(pick(draw, &forms).replace('@', &format!("t{}", draw.random_range(0..TABLES.len()))));
    }
    let sums = "count(*), sum(t0.id), sum(t1.id * t1.kind), sum(t2.parent), count(t3.id)";
    format!("select {sums} from {from} where {}", tests.join(" and "))
}
