//! How a data test's failing rows are judged.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::node::{Body, Node};
use super::validate::refuse_config;
use crate::Result;

/// The config of a generic or a singular test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestConfig {
    /// The generic test that it applies, such as `unique`. A singular test has none.
    pub generic: Option<String>,
    /// Absent when the severity is `warn`.
    error_if: Option<Threshold>,
    warn_if: Threshold,
    pub(super) limit: Option<u64>,
}

/// The outcome of a test that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing is wrong.
    Pass,
    /// Something is wrong, but the build goes on.
    Warn,
    /// What depends on the tested nodes must not be built.
    Fail,
}

impl TestConfig {
    pub(super) fn read(node: &Node) -> Result<Self> {
        if node.text("fail_calc")?.is_some_and(|sql| !sql.replace(' ', "").eq_ignore_ascii_case("count(*)")) {
            return Err(refuse_config(node, "fail_calc", "a `fail_calc` other than `count(*)`"));
        }
        match (node.text("store_failures_as")?, node.flag("store_failures")?) {
            (None, Some(true)) => return Err(refuse_config(node, "store_failures", "`store_failures`")),
            (None | Some("ephemeral"), _) => {}
            _ => return Err(refuse_config(node, "store_failures_as", "`store_failures_as`")),
        }
        node.text("where")?;
        let can_fail = node.choice("severity", &[("error", true), ("warn", false)])?.unwrap_or(true);
        let limit = node.setting("limit").map(|limit| {
            limit
                .as_u64()
                .or_else(|| limit.as_str()?.parse().ok())
                .ok_or_else(|| node.wrong_type("limit", "a count of rows"))
        });
        Ok(Self {
            generic: if let Body::Generic(test) = &node.body { Some(test.name.clone()) } else { None },
            error_if: Some(Threshold::read(node, "error_if")?).filter(|_| can_fail),
            warn_if: Threshold::read(node, "warn_if")?,
            limit: limit.transpose()?,
        })
    }

    /// Judges the number of rows that the test's query gave.
    pub fn verdict(&self, failures: u64) -> Verdict {
        match &self.error_if {
            Some(error_if) if error_if.holds(failures) => Verdict::Fail,
            _ if self.warn_if.holds(failures) => Verdict::Warn,
            _ => Verdict::Pass,
        }
    }
}

/// Comparisons with a number, all of which must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Threshold(Vec<(&'static [Ordering], u64)>);

const OPERATORS: [(&str, &[Ordering]); 8] = [
    ("!=", &[Less, Greater]),
    ("<>", &[Less, Greater]),
    (">=", &[Equal, Greater]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
];

impl Threshold {
    fn read(node: &Node, key: &str) -> Result<Self> {
        let condition = node.text(key)?.unwrap_or("!= 0");
        Self::parse(&condition.trim().to_lowercase()).ok_or_else(|| {
            node.config_error(key, format!("incx cannot evaluate the `{key}` condition `{condition}`"))
                .with_hint("compare with a whole number, as in `>10` or `between 1 and 5`")
        })
    }

    fn parse(condition: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse().ok();
        if let Some(bounds) = condition.strip_prefix("between") {
            let (low, high) = bounds.split_once("and")?;
            return Some(Self(vec![(&[Equal, Greater], number(low)?), (&[Less, Equal], number(high)?)]));
        }
        let (operator, orderings) = OPERATORS.into_iter().find(|(operator, _)| condition.starts_with(operator))?;
        Some(Self(vec![(orderings, number(&condition[operator.len()..])?)]))
    }

    fn holds(&self, failures: u64) -> bool {
        self.0.iter().all(|(orderings, bound)| orderings.contains(&failures.cmp(bound)))
    }
}
