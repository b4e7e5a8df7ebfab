//! What lets the library run on any tokio runtime, whatever its flavour and the size of its stacks.

use std::future::poll_fn;

use tokio::runtime::{Handle, RuntimeFlavor};

/// Plans are walked recursively, and unoptimised frames are large. Only the pages that are touched take memory.
const NEEDED_BYTES: usize = 48 << 20;

/// Runs `work` on a stack that holds any plan within the limits: this one if it is deep enough, or else a new one.
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(NEEDED_BYTES, 2 * NEEDED_BYTES, work)
}

/// Polls a future [`with_room`].
pub fn roomy<F: Future>(work: F) -> impl Future<Output = F::Output> {
    let mut work = Box::pin(work);
    poll_fn(move |context| with_room(|| work.as_mut().poll(context)))
}

/// The runtime, if one of its threads can wait for work that the others do.
pub fn multi_threaded() -> Option<Handle> {
    Handle::try_current().ok().filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Runs work that may wait on [`multi_threaded`].
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    if multi_threaded().is_some() { tokio::task::block_in_place(work) } else { work() }
}
