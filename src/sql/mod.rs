//! SQL text to rows.

mod dialect;
