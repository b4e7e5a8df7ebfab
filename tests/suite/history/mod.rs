//! Plays random histories of loads, edits and builds, and compares each build with a simple reference.
//!
//! The seed is fixed. `INCX_HISTORIES` sets how many histories each test plays, and `INCX_HISTORY_SEED` picks others.

mod cells;
mod generate;
mod model;
pub mod plan;
mod readers;
mod reference;
mod world;

use std::cell::RefCell;
use std::env;

use libtest_mimic::Trial;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::generate::Temper;
use crate::Checked;

const DEFAULT_HISTORIES: u32 = 36;

/// How many builds did each thing. A shortcut that is never taken would pass unchecked.
#[derive(Debug, Default)]
struct Seen {
    incremental_runs: u32,
    refusals: u32,
    skipped_inputs: u32,
    pruned_inputs: u32,
    pruned_table: u32,
    kept_unchanged: u32,
    replaced_rows: u32,
    had_key_index: u32,
    compacted: u32,
    restored: u32,
    on_executors: u32,
    skipped_current: u32,
    proved_passes: u32,
}

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("history::tidy", || {
            check(Temper::Tidy, None, |seen| {
                vec![seen.skipped_inputs, seen.pruned_table, seen.skipped_current, seen.proved_passes]
            })
        }),
        Trial::test("history::scattered", || check(Temper::Scattered, None, |seen| vec![seen.had_key_index])),
        Trial::test("history::unruly", || {
            check(Temper::Unruly, None, |seen| {
                vec![
                    seen.refusals,
                    seen.pruned_inputs,
                    seen.kept_unchanged,
                    seen.replaced_rows,
                    seen.compacted + seen.restored,
                ]
            })
        }),
    ]
}

/// Plays a quarter as many of each kind, with every batch on a cluster.
#[cfg(feature = "cluster")]
pub fn on_cluster(scheduler: &str) -> Checked {
    let tempers = [Temper::Tidy, Temper::Scattered, Temper::Unruly];
    tempers.into_iter().try_for_each(|temper| check(temper, Some(scheduler), |seen| vec![seen.on_executors]))
}

/// Each of the `common` counts must reach a twentieth of the incremental runs.
fn check(temper: Temper, cluster: Option<&str>, common: fn(&Seen) -> Vec<u32>) -> Checked {
    let config = Config {
        cases: env::var("INCX_HISTORIES").map_or(Ok(DEFAULT_HISTORIES), |count| count.parse())?
            / if cluster.is_some() { 4 } else { 1 },
        rng_seed: RngSeed::Fixed(env::var("INCX_HISTORY_SEED").map_or(Ok(1), |seed| seed.parse())?),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let seen = RefCell::default();
    let outcome = TestRunner::new(config).run(&temper.history(), |history| {
        let played = world::play(history, cluster, &mut seen.borrow_mut());
        played.map_err(|failure| TestCaseError::fail(failure.message().unwrap_or_default().to_owned()))
    });
    match (outcome, seen.into_inner()) {
        (Err(TestError::Fail(reason, history)), _) => Err(format!("{reason}\n{history:?}").into()),
        (Err(abort), _) => Err(abort.into()),
        (Ok(()), seen) if common(&seen).iter().all(|&count| count * 20 >= seen.incremental_runs.max(1)) => Ok(()),
        (Ok(()), seen) => Err(format!("the histories took too few paths: {seen:?}").into()),
    }
}
