//! Synthetic event loads, for benchmarks.
//!
//! A row is a pure function of its number, the seed and the rows in a day. So any part of a history can be made alone
//! and on any core, and the files hold exactly the rows that `generate_events` gives in SQL.

mod events;
mod files;
mod rows;
mod table_function;
#[cfg(test)]
mod tests;

pub use events::{EventKeys, Events};
pub(crate) use table_function::register;
