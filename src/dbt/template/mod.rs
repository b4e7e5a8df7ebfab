//! Jinja as dbt speaks it.
//!
//! A node is rendered twice: once while parsing, to learn its references and config, and once to run it. Both happen
//! in a `Session`, which supplies dbt's names and records what the text asked for.
//!
//! Stock minijinja supplies the values, and `parser` has it parse templates into the trees of `syntax`. Its virtual
//! machine has no `return`, no `kwargs` and no way to change an operator, so `eval` walks those trees, with the
//! meanings in `python` and the names in `dbt`.

mod dbt;
mod environment;
mod eval;
mod limits;
mod macros;
mod parser;
mod python;
mod scan;
mod session;
mod source;
mod syntax;
mod tokens;

pub(crate) use dbt::{DBT_VERSION, Record, Relation, quoted};
pub use dbt::{INVOCATION, sql_identifier};
pub(crate) use environment::{Globals, Jinja, env_vars};
pub use limits::MAX_ITEMS;
pub(crate) use macros::{Definition, Macros};
pub(crate) use python::datetime::utc_value;
pub(crate) use python::json::{from_json, python_json};
pub(crate) use python::set_entry;
pub(crate) use scan::{blocks, calls, references_in_code};
pub use session::{Answer, Warehouse};
pub(crate) use session::{
    Host, NodeContext, Observed, Overrides, Phase, Reference, Session, has_jinja, reword, with_kind,
};
pub(crate) use source::{Excerpt, SourceFile, SourceMap, SourcePlace};
