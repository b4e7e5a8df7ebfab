//! How old a source's newest row may be.

use std::time::Duration;

use serde_json::Value as Json;

use super::as_count;
use crate::Result;
use crate::project::Node;

/// The `freshness` of a source's table, with what it inherits.
#[derive(Clone, Debug)]
pub struct Freshness {
    pub warn_after: Option<Threshold>,
    pub error_after: Option<Threshold>,
    /// A condition on the rows that count.
    pub filter: Option<String>,
    pub loaded_at_field: Option<String>,
    /// Jinja, in which `this` is the source.
    pub loaded_at_query: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub count: u32,
    pub period: &'static str,
    pub age: Duration,
}

const PERIODS: [(&str, u64); 3] = [("minute", 60), ("hour", 3600), ("day", 86_400)];

impl Node {
    /// The node's `freshness`, if it is a source with a threshold.
    #[doc(hidden)]
    pub fn freshness(&self) -> Result<Option<Freshness>> {
        let Some(written) = self.setting("freshness").filter(|_| self.resource_type() == "source") else {
            return Ok(None);
        };
        let written = written.as_object().ok_or_else(|| self.wrong_type("freshness", "a map"))?;
        let fault = |message: String| self.config_error("freshness", message);
        let keys = ["warn_after", "error_after", "filter"];
        if let Some(key) = written.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(fault(format!("`freshness` has no setting `{key}`")).with_suggestion(key, keys));
        }
        let threshold = |key: &str| {
            let is_unset =
                |value: &Json| value.is_null() || value.as_object().is_some_and(|map| map.values().all(Json::is_null));
            let Some(value) = written.get(key).filter(|value| !is_unset(value)) else { return Ok(None) };
            Threshold::read(value).map(Some).ok_or_else(|| {
                fault(format!("`{key}` cannot be {value}"))
                    .with_hint("give a whole `count`, and a `period` of minute, hour or day")
            })
        };
        let text = |text: Option<&str>| text.filter(|text| !text.trim().is_empty()).map(str::to_owned);
        let freshness = Freshness {
            warn_after: threshold("warn_after")?,
            error_after: threshold("error_after")?,
            filter: text(written.get("filter").and_then(Json::as_str)),
            loaded_at_field: text(self.text("loaded_at_field")?),
            loaded_at_query: text(self.text("loaded_at_query")?),
        };
        Ok(freshness.warn_after.or(freshness.error_after).map(|_| freshness))
    }
}

impl Threshold {
    fn read(written: &Json) -> Option<Self> {
        let count = as_count(&written["count"])?;
        let (period, seconds) = PERIODS.into_iter().find(|(name, _)| written["period"] == *name)?;
        Some(Self { count: count.try_into().ok()?, period, age: Duration::from_secs(count.checked_mul(seconds)?) })
    }
}
