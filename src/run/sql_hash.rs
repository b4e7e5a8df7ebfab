//! What an incremental model's SQL says, apart from its layout, its comments and its `is_incremental()` parts.

use super::Runner;
use crate::analysis::label;
use crate::dialect::words;
use incx_dbt::project::{Materialization, NodeId, NodeKind, invocation_id};

impl Runner {
    pub(super) fn sql_hash(&self, id: NodeId) -> Option<String> {
        let NodeKind::Model(Ok(Materialization::Incremental(_))) = &self.project().node(id).kind else { return None };
        let outline = self.project().outline(id)?;
        let mut words = words(&outline.sql.replace(&invocation_id().to_string(), ""), self.project().target().dialect)?;
        // A time that Jinja made, such as `run_started_at`, differs on every run.
        words.retain(|word| !has_date(word) || outline.written.contains(word.trim_matches('\'')));
        Some(label(&(words, outline.references)))
    }
}

fn has_date(text: &str) -> bool {
    let fits = |(byte, form): (&u8, &u8)| if *form == b'0' { byte.is_ascii_digit() } else { byte == form };
    text.as_bytes().windows(10).any(|part| part.iter().zip(b"0000-00-00").all(fits))
}
