//! Builds on a real scheduler and real executors, which are processes on loopback.

mod builds;
mod failures;
mod processes;

use libtest_mimic::Trial;

pub fn trials() -> Vec<Trial> {
    [builds::trials(), failures::trials()].into_iter().flatten().collect()
}
