//! Version ranges as dbt writes them: a bare version is exact, and all the bounds of a list must hold.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use itertools::Itertools;
use semver::Version;
use serde_json::Value as Json;

use crate::project::spelled;

const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Equal, Greater]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("", &[Equal]),
];

/// The versions that a requirement allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub written: String,
    bounds: Vec<(&'static [Ordering], Version)>,
}

impl Range {
    /// Reads a bound, a list of them, or a text of them between commas.
    pub fn read(value: &Json) -> Option<Self> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let written = items.iter().map(spelled).join(", ");
        let bounds = written.split(',').map(str::trim).map(|bound| {
            let (operator, orderings) = OPERATORS.into_iter().find(|(operator, _)| bound.starts_with(operator))?;
            Some((orderings, parse(&bound[operator.len()..])?))
        });
        Some(Self { bounds: bounds.collect::<Option<_>>()?, written })
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.bounds.iter().all(|(orderings, bound)| orderings.contains(&version.cmp_precedence(bound)))
    }

    pub fn names_a_prerelease(&self) -> bool {
        self.bounds.iter().any(|(_, bound)| !bound.pre.is_empty())
    }
}

/// Reads a version as the hub has them: `v1.2.3`, `1.2` and `1.0.0b1` are all in use.
pub(super) fn parse(text: &str) -> Option<Version> {
    let text = text.trim().trim_start_matches('v');
    let (numbers, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    let dash = if rest.starts_with(char::is_alphabetic) { "-" } else { "" };
    Version::parse(&[numbers, &padding, dash, rest].concat()).ok()
}
