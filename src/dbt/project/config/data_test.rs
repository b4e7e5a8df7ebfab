//! How a data test's failing rows are counted, judged and kept.

use super::as_count;
use crate::Result;
use crate::project::{Body, Node};

/// The config of a generic or a singular test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestConfig {
    /// The generic test that the node applies, such as `unique`. A singular test has none.
    pub generic: Option<String>,
    /// The SQL aggregate that counts failures.
    #[doc(hidden)]
    pub fail_calc: String,
    /// SQL to follow `fail_calc`. It is absent when the severity is `warn`.
    #[doc(hidden)]
    pub error_if: Option<String>,
    #[doc(hidden)]
    pub warn_if: String,
    /// The test's own choice of whether to store failures, which beats `--store-failures`.
    #[doc(hidden)]
    pub store_failures: Option<StoreFailures>,
    pub(crate) limit: Option<u64>,
}

/// What becomes of a test's failing rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreFailures {
    No,
    AsTable,
    AsView,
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
    /// The default `warn_if` and `error_if`.
    #[doc(hidden)]
    pub const ANY_FAILURE: &str = "!= 0";

    pub(super) fn read(node: &Node) -> Result<Self> {
        use StoreFailures::{AsTable, AsView, No};
        node.text("where")?;
        let sql = |key, default: &str| node.text(key).map(|sql| sql.unwrap_or(default).trim().to_owned());
        let can_fail = node.choice("severity", &[("error", true), ("warn", false)])?.unwrap_or(true);
        let stored_as = node.choice("store_failures_as", &[("table", AsTable), ("view", AsView), ("ephemeral", No)])?;
        let stored = node.flag("store_failures")?.map(|is_stored| if is_stored { AsTable } else { No });
        Ok(Self {
            generic: if let Body::Generic(test) = &node.body { Some(test.name.clone()) } else { None },
            fail_calc: sql("fail_calc", "count(*)")?,
            error_if: Some(sql("error_if", Self::ANY_FAILURE)?).filter(|_| can_fail),
            warn_if: sql("warn_if", Self::ANY_FAILURE)?,
            store_failures: stored_as.or(stored),
            limit: node.typed("limit", "a count of rows", as_count)?,
        })
    }
}
