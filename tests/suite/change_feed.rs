//! However a feed is shuffled, split and repeated, each key has what the latest of its changes so far left it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use incx::Tuning;
use itertools::Itertools;
use libtest_mimic::Trial;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::faults::ensure;
use crate::faults::processes::setting;
use crate::sandbox::Sandbox;
use crate::{Checked, same};

const KEYS: [&str; 3] = ["'id'", "'name'", "['id // 4', 'id % 4']"];
const SEQUENCES: [&str; 2] = ["'lsn'", "['lsn // 7', 'lsn % 7']"];
const TUNINGS: [&str; 3] = ["notices=on", "file_rows=5,retention=0s,grace=0s", "pruning=off,key_index=off"];

#[derive(Clone, Copy)]
struct Change {
    id: i64,
    lsn: i64,
    /// `None` for a delete.
    value: Option<i64>,
}

pub fn trials() -> Vec<Trial> {
    let run = || {
        (0..setting("INCX_FEEDS", 6)?)
            .try_for_each(|seed| play(seed).map_err(|failure| format!("seed {seed}: {failure:?}").into()))
    };
    vec![Trial::test("change_feed::any_order_and_batching_give_the_latest_changes", run)]
}

fn play(seed: u64) -> Checked {
    let (draw, sandbox) = (&mut StdRng::seed_from_u64(seed), Sandbox::with_base_project()?);
    let (key, sequence) = (KEYS[seed as usize % 3], SEQUENCES[seed as usize % 2]);
    let config = format!(
        "incremental_strategy='apply_changes', unique_key={key}, sequence_by={sequence}, delete_when='is_gone'"
    );
    sandbox.write(
        "models/m.sql",
        &format!("{{{{ config(materialized='incremental', {config}) }}}} select * from 'raw/*.parquet'"),
    )?;
    let tuning: Tuning = TUNINGS.choose(draw).copied().unwrap_or_default().parse()?;
    let change =
        |lsn| Change { id: draw.random_range(0..60), lsn, value: draw.random_bool(0.6).then(|| draw.random()) };
    let mut feed = (0..300).map(change).collect_vec();
    feed.extend(feed.choose_multiple(draw, 150).copied().collect_vec());
    // Half of the feeds are only a little out of order, so that many deletes are applied and their files merged.
    feed.shuffle(draw);
    if draw.random() {
        feed.sort_by_cached_key(|change| change.lsn + draw.random_range(0..60));
    }
    let (mut latest, mut rest) = (BTreeMap::<i64, Change>::new(), &feed[..]);
    while !rest.is_empty() {
        let batch;
        (batch, rest) = rest.split_at(draw.random_range(0..35).min(rest.len()));
        // A batch takes the place of an earlier one, or lands beside those.
        sandbox.write_parquet(&format!("raw/{}.parquet", draw.random_range(0..6)), &rows(batch)?, 8)?;
        for change in batch {
            let known = latest.entry(change.id).or_insert(*change);
            *known = std::cmp::max_by_key(*known, *change, |change| change.lsn);
        }
        let session = sandbox.open(&tuning)?;
        let outcome = session.build("m", false)?;
        ensure(!outcome.is_failure(), outcome)?;
        let stored = session.query("select id, lsn, value from m order by id")?;
        let [ids, sequences, values] =
            [0, 1, 2].map(|at| stored.column(at).as_primitive::<Int64Type>().values().to_vec());
        let live = latest.values().filter_map(|change| Some((change.id, change.lsn, change.value?)));
        same(itertools::izip!(ids, sequences, values).collect_vec(), live.collect_vec())?;
    }
    ensure(sandbox.incx().arg("check").output()?.status.success(), "the check failed")
}

fn rows(changes: &[Change]) -> Checked<RecordBatch> {
    let numbers = |of: fn(&Change) -> Option<i64>| Arc::new(changes.iter().map(of).collect::<Int64Array>()) as ArrayRef;
    let names: StringArray = changes.iter().map(|change| Some(format!("key {}", change.id))).collect();
    let is_gone: BooleanArray = changes.iter().map(|change| change.value.is_none().then_some(true)).collect();
    Ok(RecordBatch::try_from_iter([
        ("id", numbers(|change| Some(change.id))),
        ("name", Arc::new(names)),
        ("lsn", numbers(|change| Some(change.lsn))),
        ("value", numbers(|change| change.value)),
        ("is_gone", Arc::new(is_gone)),
    ])?)
}
