//! Which columns keep their case in Snowflake, where a name that was not written in quotes is upper case.
//!
//! incx finds a column in any case, so this matters only where a name becomes a value: for a macro, or in a listing.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::directory::Directory;
use crate::dialect::words;
use incx_storage::format::{Dialect, Query};

/// The words after which a bare name is a column.
const BEFORE_COLUMN: [&str; 6] = ["select", "distinct", "as", ",", ".", "("];

impl Directory {
    /// The names that a query writes in quotes, and those that it takes unnamed from the pinned tables that have them so.
    pub fn quoted_columns(&self, query: &Query, dialect: Dialect) -> BTreeSet<String> {
        let texts = query.ctes.iter().map(|cte| &cte.sql).chain([&query.sql]);
        let tables =
            || self.pinned.iter().filter_map(|(name, table)| Some((name, &table.as_ref()?.state.origin.quoted)));
        let may_have_any = texts.clone().any(|sql| sql.contains('"')) || tables().any(|(_, own)| !own.is_empty());
        if dialect != Dialect::Snowflake || !may_have_any {
            return BTreeSet::new();
        }
        let words = texts.flat_map(|sql| words(sql, dialect).unwrap_or_default()).chain([String::new()]).collect_vec();
        let (mut quoted, mut inherited) = (BTreeSet::new(), BTreeSet::<String>::new());
        let (mut bare, mut aliases) = (BTreeSet::new(), BTreeSet::new());
        for (before, word, after) in words.iter().map(String::as_str).tuple_windows() {
            let name = word.trim_matches('"');
            let named = tables().filter(|(table, _)| table.name.eq_ignore_ascii_case(name)).collect_vec();
            if after == "." {
                continue;
            }
            if !named.is_empty() && matches!(before, "from" | "join" | "." | ",") {
                inherited.extend(named.into_iter().flat_map(|(_, own)| own.iter().cloned()));
            } else if name != word {
                quoted.insert(name.to_owned());
            } else if BEFORE_COLUMN.contains(&before) && after != "(" {
                bare.insert(name);
                aliases.extend((before == "as").then_some(name));
            }
        }
        quoted.retain(|name| !aliases.contains(name.as_str()));
        quoted.extend(inherited.into_iter().filter(|name| !bare.contains(name.to_lowercase().as_str())));
        quoted.retain(|name| *name != name.to_uppercase());
        quoted
    }
}
