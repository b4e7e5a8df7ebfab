//! The grammar of selectors.
//!
//! On the command line, terms separated by spaces are a union, and criteria joined by commas an intersection.

use std::str::FromStr;

use crate::project::config::choose;
use crate::{Error, Result};

/// Which tests come with the nodes that a criterion picks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Indirect {
    /// The tests that read any picked node.
    #[default]
    Eager,
    /// The tests that read only picked nodes.
    Cautious,
    /// The tests that read only picked nodes, their ancestors and sources.
    Buildable,
    /// No tests.
    Empty,
}

impl FromStr for Indirect {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let modes = [
            ("eager", Self::Eager),
            ("cautious", Self::Cautious),
            ("buildable", Self::Buildable),
            ("empty", Self::Empty),
        ];
        choose(word, &modes).map_err(|hint| Error::project(format!("there is no indirect selection `{word}`: {hint}")))
    }
}

/// A set of nodes.
#[derive(Clone, Debug)]
pub(super) enum Expression {
    Criterion(Criterion),
    Group(Operator, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Union,
    Intersection,
    /// The first, less the others.
    Difference,
}

/// A pattern with its graph operators.
#[derive(Clone, Debug, Default)]
pub(super) struct Criterion {
    /// How messages name the criterion.
    pub text: String,
    pub method: String,
    pub value: String,
    /// How many edges up and down the criterion reaches.
    pub parents: usize,
    pub children: usize,
    /// `@`: also the descendants, and all their ancestors.
    pub with_inputs: bool,
    /// The criterion's own indirect selection, in place of the command's.
    pub indirect: Option<Indirect>,
}

impl Expression {
    pub fn parse(arguments: &[impl AsRef<str>]) -> Result<Self> {
        let intersection = |term: &str| {
            let criteria = term.split(',').map(|text| Criterion::parse(text).map(Self::Criterion));
            Ok(Self::Group(Operator::Intersection, criteria.collect::<Result<_>>()?))
        };
        let terms = arguments.iter().flat_map(|terms| terms.as_ref().split_whitespace());
        Ok(Self::Group(Operator::Union, terms.map(intersection).collect::<Result<_>>()?))
    }
}

impl Criterion {
    fn parse(whole: &str) -> Result<Self> {
        let depth =
            |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse().unwrap_or(usize::MAX));
        let with_inputs = whole.starts_with('@');
        let text = whole.strip_prefix('@').unwrap_or(whole);
        let leading = text.split_once('+').filter(|(_, rest)| !rest.is_empty());
        let (parents, text) = leading.and_then(|(digits, rest)| Some((depth(digits)?, rest))).unwrap_or((0, text));
        let trailing = text.rsplit_once('+').and_then(|(rest, digits)| Some((depth(digits)?, rest)));
        let (children, pattern) = trailing.unwrap_or((0, text));
        let is_file = |name: &str| [".sql", ".py", ".csv"].iter().any(|end| name.to_lowercase().ends_with(end));
        let (method, value) = match pattern.split_once(':') {
            Some(split) => split,
            None if pattern.contains('/') => ("path", pattern),
            None if is_file(pattern) => ("file", pattern),
            None => ("fqn", pattern),
        };
        let (text, method, value) = (whole.to_owned(), method.to_owned(), value.to_owned());
        let criterion = Self { text, method, value, parents, children, with_inputs, indirect: None };
        let error = match (pattern.is_empty(), with_inputs, trailing) {
            (true, ..) => Error::project("a name is missing").with_hint("put no space around `,`, `+` or `@`"),
            (_, true, Some(_)) => Error::project("`@` already selects descendants").with_hint("remove the last `+`"),
            _ => return Ok(criterion),
        };
        Err(criterion.blame(error))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.context(format!("in the selector `{}`", self.text))
    }
}
