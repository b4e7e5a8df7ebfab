//! How a query's rows have changed, computed from how its inputs have. Nothing here writes.
//!
//! The plan is a `tree`, and a change goes up it in one of two forms: the exact rows that left and came, or the `keys`
//! outside which nothing changed. The `rules` keep to keys while they can, since each group is then computed once, at
//! the top. Where a rule needs rows that did not change, it makes a `lookup` by key down the tree.
//!
//! A step may keep its rows as state. It is patched first, and is then one more `input` to the steps above it. That is
//! how `totals` take differences, and how old rows are known where computing them again could give other ones.
//!
//! Any of this can end in a [`Refusal`], and the table is then rebuilt.

mod budget;
mod confined;
mod input;
mod join;
mod keys;
mod limit;
mod lookup;
mod moved;
mod patch;
mod plans;
mod readers;
mod rows;
mod rules;
mod running;
mod state;
mod totals;
mod tree;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

pub use self::budget::Budget;
pub use self::input::{InputChange, InputChanges};
pub use self::patch::Patch;
pub use self::plans::{all_of, raised};
pub use self::state::{StatePatch, Tapped};
pub use self::tree::Node;
use crate::engine::Session;
use crate::{Error, ErrorKind};

/// Why changes were not computed.
#[derive(Debug)]
pub enum Refusal {
    TooMuch,
    /// The step with this number must keep state, for this reason.
    NeedsState(usize, &'static str),
    Other(String),
    Failed(Error),
}

pub const DEPENDS_ON_ORDER: &str = "its result depends on the order of rows";

pub type Outcome<T> = Result<T, Refusal>;

/// The work of taking one set of changes through one tree.
pub struct Propagation<'a> {
    session: &'a Session,
    inputs: InputChanges,
    budget: Budget,
}

impl<'a> Propagation<'a> {
    pub fn new(session: &'a Session, inputs: InputChanges, budget: Budget) -> Self {
        Self { session, inputs, budget }
    }
}

impl Refusal {
    /// The reason in words. Only the query itself can show a fault in its rows or its files, so few errors are passed on.
    pub fn reason(self) -> crate::Result<String> {
        Ok(match self {
            Self::TooMuch => "so much changed that this is cheaper".to_owned(),
            Self::NeedsState(_, cause) => format!("{cause}, so it keeps state from now on"),
            Self::Other(reason) => reason,
            Self::Failed(error) if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Cancelled) => {
                return Err(error);
            }
            Self::Failed(error) => format!("applying the changes failed: {}", error.message()),
        })
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<DataFusionError> for Refusal {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<ArrowError> for Refusal {
    fn from(error: ArrowError) -> Self {
        Self::Failed(error.into())
    }
}
