//! Builds on a real scheduler and real executors, which are processes on loopback.

mod builds;
mod failures;
mod processes;
mod secret;

use libtest_mimic::Trial;

pub fn trials() -> Vec<Trial> {
    [builds::trials(), failures::trials(), secret::trials()].into_iter().flatten().collect()
}
