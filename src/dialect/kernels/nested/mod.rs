//! Kernels on values that hold other values: JSON, lists, structs and maps.
//!
//! JSON stays text. It is checked once, when text becomes JSON, and everything else skips through it without building a
//! tree. Snowflake's variants are also put in one spelling then, so that equal values are equal text.

pub(crate) mod each_row;
pub(crate) mod from_json;
pub(crate) mod json;
pub(crate) mod json_path;
pub(crate) mod json_reader;
pub(crate) mod keys;
pub(crate) mod lambda;
pub(crate) mod list_text;
pub(crate) mod lists;
pub(crate) mod render;
pub(crate) mod vectors;

use std::fmt;
use std::hash::{Hash, Hasher};

/// A kernel's state that cannot be compared, under a name that says all about it.
struct Named<T> {
    name: String,
    value: T,
}

impl<T> fmt::Debug for Named<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<T> PartialEq for Named<T> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<T> Eq for Named<T> {}

impl<T> Hash for Named<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
