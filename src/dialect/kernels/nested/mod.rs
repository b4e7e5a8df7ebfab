//! Kernels on values that hold other values: JSON, lists, structs and maps.
//!
//! JSON stays text. It is checked once, when text becomes JSON, and everything else skips through it without building a
//! tree. Snowflake's variants are also put in one spelling then, so that equal values are equal text.

pub(crate) mod from_json;
pub(crate) mod json;
pub(crate) mod json_index;
pub(crate) mod json_path;
mod json_plain;
pub(crate) mod json_reader;
pub(crate) mod keys;
pub(crate) mod lambda;
pub(crate) mod list_text;
pub(crate) mod lists;
pub(crate) mod render;
pub(crate) mod vectors;
