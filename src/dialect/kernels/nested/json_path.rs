//! Paths into JSON: Snowflake's `a.b[0]`, and DuckDB's JSONPath and JSON pointers.

use super::json::Json;
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// The index that `[#]` stands for.
pub(in crate::dialect) const PAST_END: i64 = i64::MAX;

/// One step of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::dialect) enum Step {
    Key(String),
    /// An index from 0, or back from -1.
    Index(i64),
    /// A pointer's step, which is a key in an object and an index in an array.
    Either(String),
    EveryMember,
    EveryItem,
    /// The value and all those within it, level by level.
    EveryLevel,
    EveryChild,
}

/// The steps from a value to some of its parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::dialect) struct Path(pub Vec<Step>);

impl Path {
    pub(in crate::dialect) fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let steps = match (dialect, text.as_bytes().first()) {
            (_, None) => Some(Vec::new()),
            (Dialect::Snowflake, Some(b'[')) => steps(text, dialect),
            (Dialect::Snowflake, _) => steps(&format!(".{text}"), dialect),
            (Dialect::DuckDb, Some(b'$')) => steps(&text[1..], dialect),
            (Dialect::DuckDb, Some(b'/')) => {
                Some(text[1..].split('/').map(|key| Step::Either(key.replace("~1", "/").replace("~0", "~"))).collect())
            }
            (Dialect::DuckDb, _) => Some(vec![Step::Key(text.to_owned())]),
        };
        steps.map(Self).ok_or_else(|| Error::query(format!("cannot read the JSON path '{text}'")))
    }

    pub(in crate::dialect) fn has_wildcard(&self) -> bool {
        self.0.iter().any(|step| !matches!(step, Step::Key(_) | Step::Index(_) | Step::Either(_)))
    }

    /// The value at a path that has no wildcard.
    pub(in crate::dialect) fn find<'a>(&self, json: Json<'a>) -> Option<Json<'a>> {
        self.0.iter().try_fold(json, |json, step| step.take(json))?.defined()
    }

    /// Every value that the path matches.
    pub(in crate::dialect) fn find_all<'a>(&self, json: Json<'a>) -> Vec<Json<'a>> {
        self.0.iter().fold(vec![json], |found, step| match step {
            Step::EveryItem => found.into_iter().flat_map(Json::items).collect(),
            Step::EveryMember => found.into_iter().flat_map(Json::members).map(|(_, value)| value).collect(),
            Step::EveryChild => found.into_iter().flat_map(Json::children).collect(),
            Step::EveryLevel => found.into_iter().flat_map(levels).collect(),
            step => found.into_iter().filter_map(|json| step.take(json)).collect(),
        })
    }
}

impl Step {
    fn take<'a>(&self, json: Json<'a>) -> Option<Json<'a>> {
        match self {
            Self::Key(key) => json.member(key),
            Self::Index(index) => json.item(*index),
            Self::Either(key) => json.member(key).or_else(|| json.items().nth(pointer_index(key)?)),
            _ => None,
        }
    }
}

fn levels(json: Json<'_>) -> Vec<Json<'_>> {
    let below = |level: &Vec<_>| Some(level.iter().copied().flat_map(Json::children).collect::<Vec<_>>());
    std::iter::successors(Some(vec![json]), below).take_while(|level| !level.is_empty()).flatten().collect()
}

/// A pointer's step as an index, which has no sign and no leading zero.
pub(in crate::dialect) fn pointer_index(step: &str) -> Option<usize> {
    step.parse().ok().filter(|index: &usize| index.to_string() == step)
}

fn steps(mut text: &str, dialect: Dialect) -> Option<Vec<Step>> {
    let (mut steps, is_duckdb) = (Vec::new(), dialect == Dialect::DuckDb);
    while !text.is_empty() {
        let recursive = text.strip_prefix("..*").or(text.strip_prefix(".**")).filter(|_| is_duckdb);
        let (step, rest) = if recursive == Some("") {
            steps.push(Step::EveryLevel);
            (Step::EveryChild, "")
        } else if let Some(rest) = recursive {
            (Step::EveryLevel, rest)
        } else if is_duckdb && text.starts_with("..") {
            (Step::EveryLevel, &text[if text.starts_with("..[") { 2 } else { 1 }..])
        } else if let Some(rest) = text.strip_prefix(".\"") {
            quoted_key(rest, '"')?
        } else if let Some(rest) = text.strip_prefix('.').or(text.strip_prefix(':').filter(|_| !is_duckdb)) {
            let ends = |c| c == '.' || c == '[' || (c == ':' && !is_duckdb);
            match rest.split_at(rest.find(ends).unwrap_or(rest.len())) {
                ("", _) => return None,
                ("*", rest) if is_duckdb => (Step::EveryMember, rest),
                (key, rest) => (Step::Key(key.to_owned()), rest),
            }
        } else if !is_duckdb && (text.starts_with("['") || text.starts_with("[\"")) {
            let (step, rest) = quoted_key(&text[2..], char::from(text.as_bytes()[1]))?;
            (step, rest.strip_prefix(']')?)
        } else {
            match text.strip_prefix('[')?.split_once(']')? {
                ("*", rest) if is_duckdb => (Step::EveryItem, rest),
                ("#", rest) if is_duckdb => (Step::Index(PAST_END), rest),
                (index, rest) if is_duckdb => {
                    let index = index.trim_start_matches('#').parse::<i128>().ok()?;
                    (Step::Index(index.clamp((-PAST_END).into(), (PAST_END - 1).into()) as i64), rest)
                }
                (index, rest) => (Step::Index(index.parse::<u32>().ok()?.into()), rest),
            }
        };
        steps.push(step);
        text = rest;
    }
    Some(steps)
}

/// The key up to a closing quote, and the text after that.
fn quoted_key(text: &str, quote: char) -> Option<(Step, &str)> {
    let (mut key, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next()? {
            c if c == quote => return Some((Step::Key(key), chars.as_str())),
            '\\' if chars.as_str().starts_with([quote, '\\']) => key.push(chars.next()?),
            c => key.push(c),
        }
    }
}
