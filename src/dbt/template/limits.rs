//! What ends runaway Jinja. Work is counted for the thread, which runs one render at a time.

use std::cell::Cell;

use minijinja::value::{Value, ValueKind};

use crate::{Error, Result};

/// How much work a render may do. A step is one operation, or the handling of [`BYTES_PER_STEP`] bytes.
const MAX_STEPS: usize = 30_000_000;
const BYTES_PER_STEP: usize = 32;

/// The longest text, in bytes.
const MAX_TEXT: usize = 64 << 20;

/// The most items of a list or a dict, and the most rows of a query's result.
pub const MAX_ITEMS: usize = 1_000_000;

/// How deep lists and dicts may nest, when they are printed or compared.
const MAX_NESTING: usize = 100;

/// How deep macros may call each other.
pub(super) const MAX_CALLS: usize = 500;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
}

/// Starts counting for a new render.
pub(super) fn reset() {
    STEPS.set(0);
}

pub(super) fn spend(steps: usize) -> Result<()> {
    STEPS.set(STEPS.get().saturating_add(steps));
    if STEPS.get() > MAX_STEPS { Err(runaway(format!("this Jinja takes more than {MAX_STEPS} steps"))) } else { Ok(()) }
}

pub(super) fn check_text(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT {
        Err(runaway(format!("this Jinja makes a text of over {} MB", MAX_TEXT >> 20)))
    } else {
        Ok(())
    }
}

pub(super) fn check_items(items: usize) -> Result<()> {
    if items > MAX_ITEMS { Err(runaway(format!("this Jinja makes more than {MAX_ITEMS} items"))) } else { Ok(()) }
}

pub(super) fn spend_bytes(bytes: usize) -> Result<()> {
    spend(bytes / BYTES_PER_STEP)
}

/// Pays for reading or making a value, but not for what its items hold.
pub(super) fn spend_on(value: &Value) -> Result<()> {
    match (value.as_str(), value.kind()) {
        (Some(text), _) => check_text(text.len()).and_then(|()| spend_bytes(text.len())),
        (_, ValueKind::Seq | ValueKind::Map) => {
            let items = value.len().unwrap_or_default();
            check_items(items).and_then(|()| spend(items))
        }
        _ => Ok(()),
    }
}

/// Pays for all of a value. Whatever recurses through a value calls this first, and so cannot overflow the stack.
pub(super) fn spend_deeply(value: &Value) -> Result<()> {
    fn walk(value: &Value, depth: usize, bytes: &mut usize) -> Result<()> {
        spend_on(value)?;
        *bytes += value.as_str().map_or(0, str::len);
        check_text(*bytes)?;
        let Some(mut pairs) = value.as_object().and_then(|object| object.try_iter_pairs()) else { return Ok(()) };
        if depth == MAX_NESTING {
            return Err(Error::query(format!("a list or a dict holds itself, or nests more than {MAX_NESTING} deep")));
        }
        pairs.try_for_each(|(key, item)| walk(&key, depth + 1, bytes).and_then(|()| walk(&item, depth + 1, bytes)))
    }
    walk(value, 0, &mut 0)
}

/// Runs `work` on a stack that has room for one more level of a recursion.
pub(super) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 4 << 20, work)
}

fn runaway(message: String) -> Error {
    Error::query(message).with_hint("look for a loop or a recursion that is far larger than intended")
}
